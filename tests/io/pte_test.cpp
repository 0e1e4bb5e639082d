#include "runtime/io/pte.h"

#include "runtime/io/arrays.h"
#include "tests/io/support.h"
#include "tests/support/expect.h"

namespace milrun::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

std::filesystem::path pte_file(std::string_view name) { return fixture(str("pte/", name, ".pte")); }

// By position, as an app calls it.
void expect_the_sources_outputs(std::string_view name, const std::string& method) {
  const auto program = load_model(pte_file(name));
  const Features arrays = read_npz(fixture(str("pte/", name, ".npz")));
  const auto array = [&](std::string_view side, size_t i) { return find_feature(arrays, str(method, side, i)); };
  Features inputs;
  for (const Feature& input : program->function(method).interface.inputs)
    inputs.push_back({input.name, array("_in_", inputs.size())->datum});
  const Features outputs = session_of(program, method).run(inputs);
  EXPECT_EQ(array("_out_", outputs.size()), nullptr) << name;
  for (size_t i = 0; i < outputs.size(); ++i) {
    EXPECT_THAT(outputs[i].tensor().to_vector(),
                ::testing::Pointwise(::testing::DoubleNear(0.01), array("_out_", i)->tensor().to_vector()))
        << name << " " << method << " " << i;
  }
}

TEST(Pte, AMethodThatIsOneCallRunsWithItsOwnOrderOfValues) {
  for (const std::string_view name : {"plain", "quantized", "state"}) expect_the_sources_outputs(name, "forward");
  EXPECT_EQ(load_model(pte_file("state"))->function().interface.states.size(), 1);
}

TEST(Pte, EachMethodIsAFunctionWhetherOrNotTheyShareAModel) {
  for (const std::string_view name : {"methods", "shared"}) {
    for (const std::string method : {"encode", "decode"}) expect_the_sources_outputs(name, method);
  }
}

TEST(Pte, OfAMethodWithOtherOpsOnlyThePartsOpen) {
  EXPECT_THAT([] { load_model(pte_file("split")); },
              ::testing::ThrowsMessage<Error>(AllOf(HasSubstr("aten::tanh"), HasSubstr("1 (forward.1)"))));
  EXPECT_EQ(load_model(pte_file("split"), {"1"})->function().interface.outputs[0].shape, (Shape{1, 3}));
  EXPECT_THROW(load_model(pte_file("split"), {"2"}), Error);
}

TEST(Pte, EveryTruncationIsRefused) {
  const std::string whole = read_file(pte_file("shared"));
  const ScratchFolder folder;
  for (size_t size = 8; size < whole.size(); size += 61) {
    write_file(folder / "cut.pte", whole.substr(0, size));
    EXPECT_THAT([&] { load_model(folder / "cut.pte"); }, ::testing::ThrowsMessage<Error>(HasSubstr("truncated")));
  }
}

}  // namespace
}  // namespace milrun::testing
