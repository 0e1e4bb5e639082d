#pragma once

#include <memory>
#include <mutex>

#include "runtime/exec/schedule.h"
#include "runtime/ir/mapping.h"

namespace milrun {

// The schedule of a function as it is written, which is what observers see, with the one that runtime/passes make of
// it.
class Plan : public Schedule {
 public:
  explicit Plan(const std::shared_ptr<const Program>& program, const PlanOptions& options = {});

  const MappedWeights& mapped_weights() const { return mapped_weights_; }

  // For runs that nobody observes. It is made on first use.
  const Schedule& optimized() const;
  // The same, but with the ops that are `watched`, by index, left as they are.
  std::unique_ptr<Schedule> optimized_around(const std::vector<bool>& watched) const;

 private:
  MappedWeights mapped_weights_;
  mutable std::once_flag optimized_once_;
  mutable std::unique_ptr<Schedule> optimized_;
};

}  // namespace milrun
