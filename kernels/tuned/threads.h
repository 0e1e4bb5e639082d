#pragma once

#include <algorithm>
#include <cstdint>

namespace milrun::tuned {

// The least work that repays waking a thread: elements of a memory-bound kernel, and multiply-adds.
inline constexpr int64_t kElementsPerThread = 1 << 15;
inline constexpr int64_t kMultiplyAddsPerThread = 1 << 17;

// The `grain` for items that each hold `work`.
constexpr int64_t grain_of(int64_t work, int64_t work_per_thread = kElementsPerThread) {
  return (work_per_thread - 1) / std::max<int64_t>(work, 1) + 1;
}

// How many threads the kernels called from this thread may use.
int thread_count();

// Sets `thread_count` for a scope. 0 stands for OpenMP's default, which is every core.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

 private:
  int previous_;
};

namespace detail {
void run_pieces(int64_t count, int pieces, void (*run)(const void*, int64_t, int64_t), const void* body);
}

// Calls `body(begin, end)` on disjoint ranges that cover [0, count), each at least `grain` long if there are several.
// The ranges depend on the thread count, so an item's result must not depend on them.
template <class Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  const int pieces = count < 2 * grain ? 1 : std::min<int64_t>(thread_count(), count / std::max<int64_t>(grain, 1));
  if (pieces <= 1) {
    if (count > 0) body(int64_t{0}, count);
    return;
  }
  detail::run_pieces(
      count, pieces,
      [](const void* erased, int64_t begin, int64_t end) { (*static_cast<const Body*>(erased))(begin, end); }, &body);
}

// For items that are parallel inside as well: where there are too few to go round, they run one after another.
template <class Body>
void parallel_for_outer(int64_t count, int64_t grain, const Body& body) {
  parallel_for(count, count < thread_count() ? count + 1 : grain, body);
}

}  // namespace milrun::tuned
