#pragma once

#include <functional>
#include <memory>

#include "golden/parity.h"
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

}  // namespace milrun::testing
