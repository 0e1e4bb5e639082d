#include "tests/support/run_op.h"

#include <cmath>

#include "runtime/exec/observer.h"
#include "runtime/ops/builder.h"
#include "runtime/ops/registry.h"
#include "runtime/session/session.h"

namespace milrun::testing {
namespace {

struct Recorder : Observer {
  void after(Call& call) override {
    for (int i = 0; i < std::ssize(call.results()); ++i) {
      results.push_back(std::get<Tensor>(call.results()[i]).as(call.result_dtype(i)));
    }
    if (call.op().def->open_behaviour) warning = call.op().def->open_behaviour(call);
  }

  std::vector<Tensor> results;
  std::string warning;
};

Recorder record(const OneOp& one, KernelSet kernels) {
  Builder builder(one.opset);
  const OpDef* def = find_op(one.type);
  std::vector<Argument> arguments;
  Features inputs;
  for (const auto& [name, value] : one.arguments) {
    const Parameter* parameter = def != nullptr ? def->find_parameter(name, one.opset) : nullptr;
    if (parameter == nullptr || parameter->wants_constant) {
      arguments.push_back({name, builder.constant(value)});
    } else {
      inputs.push_back({str(name, "_", inputs.size()), value});
      arguments.push_back({name, builder.input(inputs.back().name, value.dtype(), value.shape())});
    }
  }
  std::vector<ValueId> results = builder.multi_op(one.type, std::move(arguments));
  const auto program = std::make_shared<const Program>(std::move(builder).finish(std::move(results)));
  Session session(std::make_shared<const Plan>(
                      program, PlanOptions{.kernels = kernels, .weights = PlanOptions::Weights::kComputed}),
                  {.threads = 1});
  Recorder recorder;
  session.run(inputs, &recorder);
  return recorder;
}

std::string shown(const std::vector<Tensor>& tensors) {
  std::ostringstream text;
  text.precision(10);
  for (const Tensor& tensor : tensors) {
    text << tensor.dtype() << tensor.shape() << " {";
    for (const double value : tensor.to_vector()) text << ' ' << value;
    text << " } ";
  }
  return text.str();
}

class GivesMatcher {
 public:
  using is_gtest_matcher = void;

  GivesMatcher(std::vector<Tensor> expected, double tolerance)
      : expected_(std::move(expected)), tolerance_(tolerance) {}

  // NOLINTBEGIN(readability-identifier-naming): GoogleMock's interface.
  bool MatchAndExplain(const OneOp& one, std::ostream* explanation) const {
    for (const KernelSet kernels : {KernelSet::kReference, KernelSet::kTuned}) {
      const std::vector<Tensor> results = one.run(kernels);
      if (std::ranges::equal(results, expected_, [&](const Tensor& a, const Tensor& b) { return agree(a, b); }))
        continue;
      if (explanation != nullptr) *explanation << "the " << name_of(kernels) << " kernel gives " << shown(results);
      return false;
    }
    return true;
  }
  void DescribeTo(std::ostream* out) const { *out << "gives " << shown(expected_); }
  void DescribeNegationTo(std::ostream* out) const { *out << "does not give " << shown(expected_); }
  // NOLINTEND(readability-identifier-naming)

 private:
  bool agree(const Tensor& result, const Tensor& expected) const {
    const double tolerance = is_float(expected.dtype()) ? tolerance_ : 0;
    const auto close = [=](double got, double wanted) {
      if (!std::isfinite(wanted)) return got == wanted || (std::isnan(got) && std::isnan(wanted));
      return std::abs(got - wanted) <= tolerance * std::max(1.0, std::abs(wanted));
    };
    return result.dtype() == expected.dtype() && result.shape() == expected.shape() &&
           std::ranges::equal(result.to_vector(), expected.to_vector(), close);
  }

  std::vector<Tensor> expected_;
  double tolerance_;
};

}  // namespace

Tensor iota(const Shape& shape, DType dtype) {
  Tensor tensor = Tensor::zeros(dtype, shape);
  for (int64_t i = 0; i < tensor.count(); ++i) tensor.set(i, static_cast<double>(i));
  return tensor;
}

OneOp OneOp::with(const std::vector<Arg>& changes) const {
  OneOp changed = *this;
  for (const Arg& change : changes)
    std::erase_if(changed.arguments, [&](const Arg& a) { return a.name == change.name; });
  changed.arguments.insert(changed.arguments.end(), changes.begin(), changes.end());
  return changed;
}

std::vector<Tensor> OneOp::run(KernelSet kernels) const { return record(*this, kernels).results; }

std::string OneOp::warning() const { return record(*this, KernelSet::kReference).warning; }

std::ostream& operator<<(std::ostream& out, const OneOp& one) { return out << one.type << " in " << one.opset; }

::testing::Matcher<const OneOp&> GivesAll(std::vector<Tensor> expected, double tolerance) {
  return GivesMatcher(std::move(expected), tolerance);
}

::testing::Matcher<const OneOp&> Gives(Tensor expected, double tolerance) {
  return GivesAll({std::move(expected)}, tolerance);
}

}  // namespace milrun::testing
