#include "kernels/tuned/convert.h"

#include <cstring>

#include "kernels/reference/convert.h"
#include "kernels/tuned/scratch.h"
#include "kernels/tuned/targets.h"
#include "kernels/tuned/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tuned/convert.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tuned/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::tuned::HWY_NAMESPACE {
namespace {

using Half = hwy::float16_t;
using Conversion = void (*)(const void* source, void* target, int64_t count);

// Where C++ converts as `round_to` does.
template <class From, class To>
void cast(const void* source, void* target, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    static_cast<To*>(target)[i] =
        static_cast<To>(static_cast<const From*>(source)[i]);  // NOLINT(bugprone-signed-char-misuse)
  }
}

template <class From, class To>
void test_nonzero(const void* source, void* target, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) static_cast<To*>(target)[i] = static_cast<const From*>(source)[i] != 0 ? 1 : 0;
}

template <class To>
void widen_fp16(const void* source, void* target, int64_t count) {
  for_each_vector<To>(0, count, [=](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
    const auto single = load_widened(hn::Rebind<float, Tag<To>>(), static_cast<const Half*>(source) + i, extent);
    if constexpr (sizeof(To) == 4) {
      extent.store(single, static_cast<To*>(target) + i);
    } else {
      extent.store(hn::PromoteTo(Tag<To>(), single), static_cast<To*>(target) + i);
    }
  });
}

template <class From>
void narrow_to_fp16(const void* source, void* target, int64_t count) {
  const hn::Rebind<Half, Tag<From>> halves;
  for_each_vector<From>(0, count, [=](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
    const auto x = extent.load(Tag<From>(), static_cast<const From*>(source) + i);
    if constexpr (sizeof(From) == 4) {
      extent.store(hn::DemoteTo(halves, x), static_cast<Half*>(target) + i);
    } else {  // Rounded first, because the way through fp32 would round twice.
      const auto single = hn::DemoteTo(hn::Rebind<float, Tag<From>>(), round_to_fp16(x));
      extent.store(hn::DemoteTo(halves, single), static_cast<Half*>(target) + i);
    }
  });
}

// Vectors serve values within int32. Any other must wrap, which is rare enough to leave to the reference.
template <class From, class To, DType kTo>
void truncate(const void* source, void* target, int64_t count) {
  const auto* x = static_cast<const From*>(source);
  auto fits = hn::FirstN(Tag<From>(), kLanes<From>);
  for_each_vector<From>(0, count, [&](int64_t i, auto extent) MILRUN_INLINE_LAMBDA {
    fits = hn::And(fits, hn::Lt(hn::Abs(extent.load(Tag<From>(), x + i)), splat<Vector<From>>(0x1p31)));
  });
  if (!hn::AllTrue(Tag<From>(), fits)) return ref::convert(source, kDTypeOf<From>, target, kTo, count);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) static_cast<To*>(target)[i] = static_cast<To>(static_cast<int32_t>(x[i]));
}

template <class To>
Conversion conversion_to(DType from) {
  switch (from) {
    case kBool:
      return test_nonzero<uint8_t, To>;
    case kFp16:
      return widen_fp16<To>;
    case kFp32:
      return cast<float, To>;
    case kFp64:
      return cast<double, To>;
    case kInt8:
      return cast<int8_t, To>;
    case kUint8:
      return cast<uint8_t, To>;
    case kInt16:
      return cast<int16_t, To>;
    case kUint16:
      return cast<uint16_t, To>;
    case kInt32:
      return cast<int32_t, To>;
    default:
      return nullptr;
  }
}

template <class From>
Conversion conversion_from(DType to) {
  switch (to) {
    case kBool:
      return test_nonzero<From, uint8_t>;
    case kFp16:
      return narrow_to_fp16<From>;
    case kInt8:
    case kUint8:
      return truncate<From, uint8_t, kUint8>;
    case kInt16:
    case kUint16:
      return truncate<From, uint16_t, kUint16>;
    case kInt32:
      return truncate<From, int32_t, kInt32>;
    case kInt64:
      return truncate<From, int64_t, kInt64>;
    default:
      return nullptr;
  }
}

Conversion direct_conversion(DType from, DType to) {
  if (to == kFp32) return conversion_to<float>(from);
  if (to == kFp64) return conversion_to<double>(from);
  if (from == kFp32) return conversion_from<float>(to);
  if (from == kFp64) return conversion_from<double>(to);
  if (from == kBool && to == kInt32) return test_nonzero<uint8_t, int32_t>;
  return from == kInt32 && to == kBool ? test_nonzero<int32_t, uint8_t> : nullptr;
}

}  // namespace

// At most a tile, in whole bytes.
void convert_tile(const void* source, DType from, void* target, DType to, int64_t count, double* tile) {
  if (const Conversion direct = direct_conversion(from, to)) return direct(source, target, count);
  const Conversion widen = direct_conversion(from, kFp64);
  const Conversion narrow = direct_conversion(kFp64, to);
  if (widen == nullptr || narrow == nullptr) return ref::convert(source, from, target, to, count);
  widen(source, tile, count);
  narrow(tile, target, count);
}

}  // namespace milrun::tuned::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::tuned {
namespace {

HWY_EXPORT(convert_tile);

constexpr int64_t kTile = 2048;  // A multiple of 8, so that tiles of packed elements start on a byte.

// Calls `body(first, count)` on the tiles of [0, total).
template <class Body>
void for_each_tile(int64_t total, const Body& body) {
  parallel_for((total + kTile - 1) / kTile, kElementsPerThread / kTile, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kTile; first < end * kTile; first += kTile)
      body(first, std::min(kTile, total - first));
  });
}

bool is_aligned(const void* data, DType dtype) {
  return (reinterpret_cast<uintptr_t>(data) & (byte_size(dtype, 1) - 1)) == 0;
}

}  // namespace

void convert(const void* source, DType from, void* target, DType to, int64_t count) {
  if (from == kString || to == kString || !is_aligned(source, from) || !is_aligned(target, to)) {
    return ref::convert(source, from, target, to, count);
  }
  const bool is_copy = from == to && (is_float(to) || to == kInt32);
  for_each_tile(count, [&](int64_t first, int64_t size) {
    const void* x = skip_bytes(source, byte_size(from, first));
    void* y = skip_bytes(target, byte_size(to, first));
    double tile[kTile];
    if (is_copy) {
      std::memcpy(y, x, byte_size(to, size));
    } else {
      HWY_DYNAMIC_DISPATCH(convert_tile)(x, from, y, to, size, tile);
    }
  });
}

void round_in_place(void* data, DType held, DType declared, int64_t count) {
  for_each_tile(count, [&](int64_t first, int64_t size) {
    void* x = skip_bytes(data, byte_size(held, first));
    alignas(64) std::byte rounded[kTile * sizeof(double)];
    convert(x, held, rounded, declared, size);
    convert(rounded, declared, x, held, size);
  });
}

}  // namespace milrun::tuned
#endif
