#include "kernels/tuned/threads.h"

#include <omp.h>

namespace milrun::tuned {
namespace {

thread_local int current_limit = 1;

}  // namespace

int thread_count() { return current_limit; }

ThreadLimit::ThreadLimit(int threads) : previous_(current_limit) {
  current_limit = threads > 0 ? threads : omp_get_max_threads();
}

ThreadLimit::~ThreadLimit() { current_limit = previous_; }

void detail::run_pieces(int64_t count, int pieces, void (*run)(const void*, int64_t, int64_t), const void* body) {
#pragma omp parallel for num_threads(pieces) schedule(static, 1)
  for (int piece = 0; piece < pieces; ++piece) {
    const ThreadLimit no_nesting(1);
    run(body, count * piece / pieces, count * (piece + 1) / pieces);
  }
}

}  // namespace milrun::tuned
