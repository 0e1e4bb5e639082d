#include "kernels/tuned/threads.h"

#include <omp.h>

#include <exception>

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
  std::exception_ptr failure;  // An exception that left the parallel region would end the process.
#pragma omp parallel for num_threads(pieces) schedule(static, 1)
  for (int piece = 0; piece < pieces; ++piece) {
    const ThreadLimit no_nesting(1);
    try {
      run(body, count * piece / pieces, count * (piece + 1) / pieces);
    } catch (...) {
#pragma omp critical(milrun_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace milrun::tuned
