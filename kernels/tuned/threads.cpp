#include "kernels/tuned/threads.h"

#include <omp.h>
#include <pthread.h>

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace milrun::tuned {
namespace {

thread_local int current_limit = 1;

// A thread that runs one job at a time for another, which waits. It lasts as long as the process.
class StandIn {
 public:
  StandIn() { std::thread(&StandIn::serve, this).detach(); }

  void run(const std::function<void()>& job) {
    std::unique_lock lock(mutex_);
    job_ = &job;
    turn_.notify_one();
    turn_.wait(lock, [this] { return job_ == nullptr; });
  }

 private:
  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      turn_.wait(lock, [this] { return job_ != nullptr; });
      (*job_)();
      job_ = nullptr;
      turn_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable turn_;
  const std::function<void()>* job_ = nullptr;
};

// In GNU's OpenMP each thread that starts parallel work keeps a team, and a forked child waits for ever for the team
// that stayed with its parent. torch may have started that team, too. So the thread that came through a fork leaves
// its parallel work to a new one, which gets a new team.
thread_local bool came_through_fork = false;
thread_local StandIn* stand_in = nullptr;

void note_fork() {
  came_through_fork = true;
  stand_in = nullptr;
}
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, note_fork);

}  // namespace

int thread_count() { return current_limit; }

ThreadLimit::ThreadLimit(int threads) : previous_(current_limit) {
  current_limit = threads > 0 ? threads : omp_get_max_threads();
}

ThreadLimit::~ThreadLimit() { current_limit = previous_; }

void detail::run_pieces(int64_t count, int pieces, void (*run)(const void*, int64_t, int64_t), const void* body) {
  std::exception_ptr failure;  // An exception that left the parallel region would end the process.
  const auto run_team = [&] {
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
  };
  if (came_through_fork) {
    if (stand_in == nullptr) stand_in = new StandIn;
    stand_in->run(std::ref(run_team));
  } else {
    run_team();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace milrun::tuned
