#pragma once

#include <ATen/ATen.h>

#include <functional>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "runtime/ops/call.h"

// The oracle's rules are written from MIL's definitions. They share nothing with the runtime's ops, not even the
// defaults, so that a mistake on one side shows.
namespace milrun::golden::aten {

using Sizes = std::vector<int64_t>;
using Unary = at::Tensor (*)(const at::Tensor&);
using Name = std::string_view;
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A result and its slack, as in `Expectation`.
struct Estimate {
  Estimate(at::Tensor exact, at::Tensor allowed = {})  // NOLINT(google-explicit-constructor)
      : value(std::move(exact)), slack(std::move(allowed)) {}

  // Leaves open the elements that `mask` marks. It broadcasts.
  Estimate unless(const at::Tensor& mask) const;

  at::Tensor value;
  at::Tensor slack;
};

// Lets a rule return a tensor, an estimate, or several of either.
struct Results : std::vector<Estimate> {
  using vector::vector;
  Results(const Estimate& only) : vector{only} {}              // NOLINT(google-explicit-constructor)
  Results(const at::Tensor& only) : vector{Estimate(only)} {}  // NOLINT(google-explicit-constructor)
};

// An operation's arguments as written, and the limits of the arithmetic that its kernel may use.
class Arguments {
 public:
  explicit Arguments(const Call& call);

  const Call& call() const { return call_; }
  bool since(Opset opset) const { return call_.opset() >= opset; }
  bool has(Name name) const { return call_.op().find_argument(name) >= 0; }

  // Floats as float64; integers and bools as int64. They must not be written to.
  at::Tensor operator[](Name name) const { return tensor(name, 0); }
  std::vector<at::Tensor> all(Name name) const;
  at::Tensor tensor_or(Name name, double fallback) const;
  double real(Name name) const { return call_.real(name); }
  double real(Name name, float fallback) const { return has(name) ? real(name) : fallback; }
  int64_t integer(Name name) const { return call_.integer(name); }
  int64_t integer(Name name, int64_t fallback) const { return has(name) ? integer(name) : fallback; }
  bool flag(Name name, bool fallback = false) const { return integer(name, fallback ? 1 : 0) != 0; }
  // In lower case.
  std::string text(Name name, const char* fallback = "") const;
  Sizes integers(Name name, const Sizes& fallback = {}) const;
  // Counted from the front, in rising order. All of them if the argument is absent.
  Sizes axes(Name name, int64_t rank) const;

  // A few units in the last place of `scale`, in the working dtype.
  at::Tensor error(const at::Tensor& scale) const;
  // A value that is as accurate as its own size allows, or that size plus `scale`. Integers stay exact.
  Estimate near(const at::Tensor& value, const at::Tensor& scale = {}) const;
  // How many times `error` a sum of this many terms may be off.
  double growth(int64_t terms) const;
  // A sum of `terms` numbers whose magnitudes add up to `total`. It is open where a partial sum may overflow.
  Estimate sum(const at::Tensor& value, const at::Tensor& total, int64_t terms) const;
  // A rising function of an estimate that is not negative.
  Estimate rising(Unary function, const Estimate& x) const;
  at::Tensor rounded(const at::Tensor& value) const;
  at::Tensor overflows(const at::Tensor& intermediate) const;
  // Whether it is too small to keep all of its digits.
  at::Tensor underflows(const at::Tensor& intermediate) const;

 private:
  at::Tensor tensor(Name name, int nth) const;

  const Call& call_;
  DType working_;
  mutable std::map<const Tensor*, at::Tensor> widened_;
};
using Args = const Arguments&;

inline Sizes sizes_of(const Shape& shape) { return {shape.begin(), shape.end()}; }
// The absolute value, with NaN and infinities as 0: they decide a result outright, and add no rounding error to it.
at::Tensor magnitude(const at::Tensor& x);
// Integers stay integers, and give 0 for a divisor of 0.
at::Tensor quotient(const at::Tensor& x, const at::Tensor& y, const char* integer_rounding = "trunc");
// The first `count` fields of a bit stream.
at::Tensor unpack_bits(const at::Tensor& bytes, int64_t width, int64_t count);
// A vector laid along one axis, to broadcast against a tensor of this rank. A scalar stays one.
at::Tensor along(const at::Tensor& vector, int64_t axis, int64_t rank);

using Rule = std::function<Results(Args)>;
using Rules = std::map<Name, Rule>;

// Each is defined in the file of its name.
Rules elementwise_rules();
Rules layer_rules();
Rules image_rules();
Rules tensor_rules();
Rules weight_rules();

}  // namespace milrun::golden::aten
