#pragma once

// Include this before any Highway header. Each SIMD target costs its share of the compile time, so only these are
// built: AVX-512, AVX2 and SSE2 on x86, NEON on Arm, and Highway's portable one elsewhere.
#define HWY_DISABLED_TARGETS ~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR)
