#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <memory>

#include "golden/parity.h"
#include "golden/report/rules.h"
#include "runtime/ops/builder.h"

namespace milrun::testing {

// A source model of one input and one output that applies `formula` to each element.
class ElementwiseSource : public golden::SourceModel {
 public:
  explicit ElementwiseSource(std::function<double(double)> formula, DType dtype = kFp32)
      : formula_(std::move(formula)), dtype_(dtype) {}

  golden::Steps run(const golden::Steps& inputs) override {
    golden::Steps outputs;
    for (const Features& step : inputs) {
      std::vector<double> values = step[0].tensor().to_vector();
      std::ranges::transform(values, values.begin(), formula_);
      outputs.push_back({{"", Tensor::of(dtype_, step[0].tensor().shape(), values)}});
    }
    return outputs;
  }

 private:
  std::function<double(double)> formula_;
  DType dtype_;
};

// A program with the fp32 input `x` that works at `inner`, as coremltools would convert it.
inline std::shared_ptr<const Program> converted(DType inner, const Shape& shape,
                                                const std::function<ValueId(Builder&, ValueId)>& body) {
  Builder b;
  const ValueId x =
      b.op("cast", {{"x", b.input("x", kFp32, shape)}, {"dtype", b.text(std::string(name_of(inner)))}}, "x_inner");
  const ValueId y = body(b, x);
  return std::make_shared<const Program>(std::move(b).finish({y}));
}

inline golden::Steps one_input(const std::vector<double>& values) {
  return {{{"x", Tensor::of(kFp32, {std::ssize(values)}, values)}}};
}

inline ValueId with_scalar(Builder& b, const char* type, ValueId x, double y, const char* name = "") {
  return b.op(type, {{"x", x}, {"y", b.constant(Tensor::scalar(b.function()[x].type.dtype, y))}}, name);
}

inline std::shared_ptr<const Program> scaled_by(DType dtype, double factor, int64_t size = 64) {
  return converted(dtype, {size}, [&](Builder& b, ValueId x) { return with_scalar(b, "mul", x, factor, "scaled"); });
}

inline golden::Steps normal_input(int64_t size = 64) {
  Random random(1);
  std::vector<double> values(size);
  for (double& value : values) value = random.normal();
  return one_input(values);
}

inline golden::Report check(const std::shared_ptr<const Program>& program, ElementwiseSource source,
                            const golden::Steps& inputs, const golden::ParityOptions& options = {}) {
  return golden::check_parity(program, &source, inputs, options);
}

// Matches a finding by its rule, or by words of its sentence.
inline auto HasRule(golden::Rule rule) {  // NOLINT(readability-identifier-naming): named like GoogleMock's matchers.
  return ::testing::Field(&golden::Finding::rule, rule);
}
inline auto Says(const std::string& words) {  // NOLINT(readability-identifier-naming)
  return ::testing::ResultOf(golden::sentence, ::testing::HasSubstr(words));
}

}  // namespace milrun::testing

namespace milrun::golden {

inline void PrintTo(const Finding& finding, std::ostream* out) {
  *out << name_of(finding.rule) << ": " << sentence(finding);
}

}  // namespace milrun::golden
