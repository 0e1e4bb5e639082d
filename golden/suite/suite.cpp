#include "golden/suite/suite.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <list>
#include <utility>

#include "base/error.h"

namespace milrun::golden {
namespace {

using Clock = std::chrono::steady_clock;
using RunCase = std::function<CaseResult(size_t)>;

// A child process that is sent the number of a case, and answers with one line.
class Worker {
 public:
  Worker(const RunCase& run, const std::list<Worker>& siblings) {
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0, "cannot start a worker: ", std::strerror(errno));
    std::fflush(nullptr);
    pid_ = fork();
    if (pid_ == 0) {
      // Only the parent may hold these, so that every worker ends when it does.
      close(ends[0]);
      for (const Worker& sibling : siblings) close(sibling.channel_);
      serve(ends[1], run);
    }
    close(ends[1]);
    channel_ = ends[0];
    require(pid_ > 0, "cannot start a worker: ", std::strerror(errno));
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    close(channel_);
    if (pid_ > 0) stop();
  }

  int channel() const { return channel_; }
  size_t current() const { return current_; }
  double seconds_busy() const { return std::chrono::duration<double>(Clock::now() - started_).count(); }

  void start(size_t index) {
    current_ = index;
    started_ = Clock::now();
    answer_.clear();
    send(channel_, &index, sizeof index, MSG_NOSIGNAL);  // If the worker is gone, `receive` finds out.
  }

  // False if the worker is gone.
  bool receive() {
    char buffer[65536];
    const ssize_t size = recv(channel_, buffer, sizeof buffer, 0);
    if (size > 0) answer_.append(buffer, size);
    return size > 0 || (size < 0 && errno == EINTR);
  }
  bool has_answered() const { return answer_.ends_with('\n'); }
  const std::string& answer() const { return answer_; }

  // Says how the process ended.
  std::string stop() {
    kill(pid_, SIGKILL);
    int status = 0;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : str("exit status ", WEXITSTATUS(status));
  }

 private:
  [[noreturn]] static void serve(int channel, const RunCase& run) noexcept {
    size_t index = 0;
    while (recv(channel, &index, sizeof index, MSG_WAITALL) == sizeof index) {
      const std::string line = encode(run(index)) + '\n';
      if (send(channel, line.data(), line.size(), MSG_NOSIGNAL) != std::ssize(line)) break;
    }
    _exit(0);
  }

  pid_t pid_ = 0;
  int channel_ = -1;
  size_t current_ = 0;
  Clock::time_point started_;
  std::string answer_;
};

}  // namespace

std::vector<CaseResult> run_suite(std::span<const std::filesystem::path> cases,
                                  const std::function<CaseResult(const std::filesystem::path&)>& run,
                                  const SuiteOptions& options) {
  const RunCase run_numbered = [&](size_t index) { return run(cases[index]); };
  std::vector<CaseResult> results(cases.size());
  std::list<Worker> workers;
  size_t next = 0;
  while (next < cases.size() || !workers.empty()) {
    while (next < cases.size() && std::ssize(workers) < options.jobs)
      workers.emplace_back(run_numbered, workers).start(next++);

    std::vector<pollfd> channels;
    for (const Worker& worker : workers) channels.push_back({.fd = worker.channel(), .events = POLLIN});
    poll(channels.data(), channels.size(), /*timeout=*/100);

    auto channel = channels.begin();
    std::erase_if(workers, [&](Worker& worker) {
      const bool alive = channel++->revents == 0 || worker.receive();
      const bool answered = worker.has_answered();
      if (alive && !answered && worker.seconds_busy() < options.timeout_seconds) return false;

      CaseResult& result = results[worker.current()];
      if (answered) {
        result = decode_case_result(worker.answer());
      } else {
        result = {.name = cases[worker.current()].string(), .seconds = worker.seconds_busy()};
        result.problem = alive ? str("it ran past the limit of ", options.timeout_seconds, " seconds (--timeout)")
                               : str("it crashed: ", worker.stop());
      }
      if (options.on_result) options.on_result(result);
      const bool goes_on = answered && next < cases.size();
      if (goes_on) worker.start(next++);
      return !goes_on;
    });
  }
  return results;
}

}  // namespace milrun::golden
