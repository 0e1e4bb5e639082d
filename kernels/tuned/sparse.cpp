#include "kernels/tuned/sparse.h"

#include <bit>
#include <cstring>

#include "kernels/tuned/scratch.h"
#include "kernels/tuned/threads.h"

namespace milrun::tuned {
namespace {

constexpr int64_t kWordBits = 64;

// Bits beyond the mask's end are 0.
uint64_t word_of(const ref::StoredIn& mask, int64_t word) {
  const int64_t left = mask.count - word * kWordBits;
  uint64_t bits = 0;
  if (left >= kWordBits) {
    std::memcpy(&bits, skip_bytes(mask.data, word * 8), 8);
    return bits;
  }
  std::memcpy(&bits, skip_bytes(mask.data, word * 8), ceil_div(left, 8));
  return bits & ((uint64_t{1} << left) - 1);
}

template <int64_t kBytes>
void fill_words(const ref::StoredIn& mask, const void* values, void* y) {
  parallel_for(ceil_div(mask.count, kWordBits), grain_of(kWordBits), [&](int64_t begin, int64_t end) {
    int64_t next = 0;
    for (int64_t word = 0; word < begin; ++word) next += std::popcount(word_of(mask, word));
    for (int64_t word = begin; word < end; ++word) {
      void* target = skip_bytes(y, word * kWordBits * kBytes);
      std::memset(target, 0, std::min(kWordBits, mask.count - word * kWordBits) * kBytes);
      for (uint64_t bits = word_of(mask, word); bits != 0; bits &= bits - 1)
        std::memcpy(skip_bytes(target, std::countr_zero(bits) * kBytes), skip_bytes(values, next++ * kBytes), kBytes);
    }
  });
}

}  // namespace

void fill_sparse(const ref::StoredIn& mask, const ref::StoredIn& non_zero, void* y) {
  const int bits = bit_width(non_zero.dtype);
  (bits == 8 ? fill_words<1> : bits == 16 ? fill_words<2> : fill_words<4>)(mask, non_zero.data, y);
}

}  // namespace milrun::tuned
