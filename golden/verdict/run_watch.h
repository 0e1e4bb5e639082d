#pragma once

#include <map>
#include <vector>

#include "kernels/tuned/survey.h"
#include "runtime/exec/observer.h"

namespace milrun::golden {

tuned::Survey survey_of(const Tensor& tensor, std::span<double> sums = {});

// Whether it is a constant with what fp16 makes of a number such as `finfo.min`.
bool is_infinite_fp16(const Value& value);

// Whether a small change in an op's float arguments can change its result altogether.
bool decides_by_floats(const Function& function, const Operation& op);
// What those arguments go by among the small outputs of a sample.
inline std::string floats_name(const Function& function, const Operation& op) { return "before " + function.label(op); }

// What the verdict needs to know of a run besides its outputs.
class RunWatch : public Observer {
 public:
  explicit RunWatch(const Function& function);

  void before(const Operation& op, std::span<Datum> arguments) override;
  void after(Call& call) override;

  bool met_non_finite() const;
  // The ops that made an infinity or NaN of finite arguments, and more of them than in the run that `exact` watched.
  std::vector<const Operation*> overflows_beside(const RunWatch& exact) const;
  bool has_more_non_finite_than(const RunWatch& exact) const;

  const Operation* current = nullptr;
  int64_t elements_read = 0;
  bool met_decision = false;
  std::map<std::string, double> few_floats;  // The peaks of those before a decision, by `floats_name`.
  std::vector<const Operation*> origins;     // Of infinities and NaNs, whether or not fp64 has them too.

 private:
  const Function& function_;
  std::vector<int64_t> non_finite_;  // By operation.
};

}  // namespace milrun::golden
