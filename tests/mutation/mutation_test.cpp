#include <gtest/gtest.h>

#include "tests/mutation/campaign.h"
#include "tests/support/files.h"

namespace milrun::testing {
namespace {

TEST(Mutation, EveryFileIsReadOrRefused) {
  constexpr int kAttempts = 2000;
  const Campaign campaign({source_path("tests/fixtures")});
  for (const std::string_view reader : kReaders) {
    int accepted = 0;
    for (int seed = 0; seed < kAttempts; ++seed) {
      ASSERT_NO_THROW(accepted += campaign.attempt(reader, seed) == Campaign::Outcome::kAccepted)
          << reader << ", seed " << seed;
    }
    // Mutations that always or never break the file would test little.
    EXPECT_GT(accepted, kAttempts / 20) << reader;
    EXPECT_LT(accepted, kAttempts * 3 / 4) << reader;
  }
}

}  // namespace
}  // namespace milrun::testing
