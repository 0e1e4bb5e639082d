#pragma once

#include <cstdint>
#include <string_view>

#include "api/milrun/limits.h"

// Inside milrun, `limits()` are those of whoever asked for the work on this thread: see caller.h.
namespace milrun {

// Throws `LimitReached`, and names the option that raises the limit.
[[noreturn]] void reach_limit(std::string_view flag, std::string_view message);

// Refuses a size that one tensor may not have, even with no other beside it.
void require_tensor_size(uint64_t size_bytes);

// Refuses a `depth` above `limits().nesting`. `what` is a plural, such as "blocks".
void require_nesting(int depth, std::string_view what);

}  // namespace milrun
