#pragma once

namespace milrun::bench {

// Registers what one core can do at best: `limit/multiply_add`, `limit/copy`, `limit/fill` and `limit/read_memory`.
void register_limits();

// The SIMD target that the kernels use here.
const char* simd_target();

}  // namespace milrun::bench
