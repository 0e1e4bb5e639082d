#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "golden/report/report.h"

namespace milrun::golden {

// Words how far a verdict is, as one line.
class ProgressText {
 public:
  // `show` may be empty.
  explicit ProgressText(std::function<void(const std::string&)> show) : show_(std::move(show)) {}

  void tell_work(Work work) const;
  // `total` is 0 if it is unknown.
  void count_samples(int64_t done, int64_t total);
  void end_samples() { samples_.clear(); }
  void tell_verdict(const Report& report);

 private:
  std::function<void(const std::string&)> show_;
  std::string samples_;
  std::string verdict_;
  std::chrono::steady_clock::time_point second_sample_;  // The first one also packs the weights.
};

}  // namespace milrun::golden
