#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/exec/observer.h"
#include "runtime/session/plan.h"

namespace milrun {

// Keeps intermediate values of one run, in the dtypes that outputs would have. In a loop, the last trip's value stays.
class Recorder : public Observer {
 public:
  // The result of every op that runs.
  explicit Recorder(const Plan& plan);
  // The values of these names, constants too. An unknown name is refused.
  Recorder(const Plan& plan, std::span<const std::string> names);

  bool watches(const Operation& op) const override;
  void after(Call& call) override;

  // `outputs`, followed by the recorded values that are not among them.
  Features add_to(Features outputs) const;

 private:
  const Plan& plan_;
  std::vector<bool> wanted_;  // By value.
  std::vector<std::optional<Datum>> recorded_;
};

}  // namespace milrun
