#include "golden/verdict/candidates.h"

#include <cmath>
#include <set>

#include "kernels/tuned/copy.h"

namespace milrun::golden {
namespace {

// One for each channel, or one for all.
using Numbers = std::vector<double>;

// Empty if they do not fit together.
template <class Formula>
Numbers each_of(const Numbers& a, const Numbers& b, const Formula& formula) {
  if (a.empty() || b.empty() || (a.size() != b.size() && a.size() != 1 && b.size() != 1)) return {};
  Numbers result(std::max(a.size(), b.size()));
  for (size_t i = 0; i < result.size(); ++i) result[i] = formula(a[i % a.size()], b[i % b.size()]);
  return result;
}

struct Fold {
  Fold then(const Fold& next) const {
    return {each_of(scale, next.scale, std::multiplies()),
            each_of(each_of(bias, next.scale, std::multiplies()), next.bias, std::plus())};
  }
  Numbers scale{1};
  Numbers bias{0};
};

class Collector : public SourceListener {
 public:
  void add(const std::string& name, const Tensor& value) {
    if (value.count() == 1) return add(value.at(0));
    if (value.count() > 0 && seen_.insert({value.data(), value.count()}).second) found.push_back({name, value});
  }

  Id on_input(const Tensor& value) override { return announce({.shape = value.shape()}); }
  Id on_weight(const std::string& name, const Tensor& value) override {
    // A source may give a new copy each time, as of bfloat16.
    const Tensor& kept = name.empty() ? value : by_name_.try_emplace(name, value).first->second;
    const Tensor& same = kept.data() != value.data() && identical(kept, value) ? kept : value;
    add(name, same);
    return announce({value.shape(), same, name});
  }
  Id on_result(const SourceOp& op, const std::vector<Id>& arguments, const std::string& /*name*/,
               const Tensor& value) override {
    const std::string kind = op.kind();
    std::vector<const Node*> statics;
    std::vector<const Node*> computed;
    for (const Id id : arguments) {
      if (id >= 0 && id < std::ssize(nodes_)) (nodes_[id].value.defined() ? statics : computed).push_back(&nodes_[id]);
    }
    for (const double number : op.numbers) add(number);
    // A converter may multiply where the source divides, and add where it subtracts.
    if (kind == "div") add(each_of({1}, operand_of(op, statics, arguments.size() > 1), std::divides()));
    if (kind == "sub") add(each_of({0}, operand_of(op, statics, arguments.size() > 1), std::minus()));
    // These take only a shape or a dtype from their last tensor.
    const bool is_alike = kind.starts_with("new_") || kind.ends_with("_like") ||
                          (kind.ends_with("_as") && !statics.empty() && statics[0] == &nodes_[arguments[0]]);
    if (computed.empty() || is_alike) {
      const std::string name = statics.empty() ? "" : statics[0]->name;
      // A transposed matrix is found as it is, and a copy of each would double the source's size.
      const bool is_transposed = value.rank() == 2 && statics.size() == 1 && statics[0]->shape.rank() == 2 &&
                                 (kind == "t" || kind == "transpose" || kind == "permute");
      if (!is_transposed) add(name, value);
      return announce({value.shape(), is_transposed ? statics[0]->value : value, name});
    }
    if (kind.find("attention") != std::string::npos && computed[0]->shape.rank() > 0)
      add(1 / std::sqrt(static_cast<double>(computed[0]->shape[-1])));
    if (kind == "hardsigmoid" || kind == "hardswish") add(1.0 / 6);
    // A recurrent layer's two biases become one.
    for (size_t i = 1; (kind == "lstm" || kind == "gru" || kind.starts_with("rnn")) && i < statics.size(); ++i) {
      if (statics[i]->shape.rank() == 1 && statics[i - 1]->shape == statics[i]->shape)
        add(each_of(statics[i - 1]->value.to_vector(), statics[i]->value.to_vector(), std::plus()));
    }
    const bool comes_first = arguments[0] >= 0 && computed[0] == &nodes_[arguments[0]];
    Node result = computed.size() == 1 ? follow(op, *computed[0], comes_first, statics) : Node();
    result.shape = value.shape();
    return announce(std::move(result));
  }
  void on_output(Id /*id*/) override {}

  std::vector<Candidate> found;

 private:
  struct Node {
    Shape shape;
    Tensor value;  // If it depends on no input.
    std::string name;
    Tensor weight;  // If it is a product with this, and then `fold`.
    Fold fold;
  };

  Id announce(Node node) {
    nodes_.push_back(std::move(node));
    return static_cast<Id>(nodes_.size() - 1);
  }
  void add(double number) {
    if (std::isfinite(number) && numbers_.insert(number).second) found.push_back({"", Tensor::scalar(kFp32, number)});
  }
  void add(const Numbers& numbers) { add("", Tensor::of(kFp32, {std::ssize(numbers)}, numbers)); }

  static Numbers operand_of(const SourceOp& op, const std::vector<const Node*>& statics, bool is_tensor) {
    if (is_tensor) return statics.empty() ? Numbers() : statics.back()->value.to_vector();
    return op.numbers.empty() ? Numbers() : Numbers{op.numbers[0]};
  }

  // What an op does to its one computed argument, if that is to scale and shift it.
  static std::optional<Fold> as_fold(const SourceOp& op, bool comes_first, const std::vector<const Node*>& statics) {
    const std::string kind = op.kind();
    if (kind.find("batch_norm") != std::string::npos && statics.size() % 2 == 0 && !statics.empty() &&
        !op.numbers.empty()) {
      const auto part = [&](size_t from_end) { return statics[statics.size() - from_end]->value.to_vector(); };
      const auto over_deviation = [](double variance, double epsilon) { return 1 / std::sqrt(variance + epsilon); };
      const Fold centred{{1}, each_of({0}, part(2), std::minus())};
      const Fold normal = centred.then({each_of(part(1), {op.numbers.back()}, over_deviation)});
      return statics.size() == 4 ? normal.then({part(4), part(3)}) : normal;
    }
    if (kind != "mul" && kind != "div" && kind != "add" && kind != "sub" && kind != "rsub") return std::nullopt;
    const Numbers operand = operand_of(op, statics, !statics.empty());
    if (kind == "mul") return Fold{operand};
    if (kind == "add") return Fold{{1}, operand};
    if (kind == "div") return Fold{comes_first ? each_of({1}, operand, std::divides()) : Numbers()};
    return kind == "sub" && comes_first ? Fold{{1}, each_of({0}, operand, std::minus())} : Fold{{-1}, operand};
  }

  Node follow(const SourceOp& op, const Node& from, bool comes_first, const std::vector<const Node*>& statics) {
    if (op.only_rearranges()) return from;
    const std::optional<Fold> step = as_fold(op, comes_first, statics);
    Node result;
    if (!step) {
      for (const Node* each : statics) {
        if (each->shape.rank() == 1) result.fold.bias = each->value.to_vector();
        if (each->shape.rank() > 1) result = {.name = each->name, .weight = each->value, .fold = result.fold};
      }
      return result;
    }
    if (!from.weight.defined()) return result;
    result = {.name = from.name, .weight = from.weight, .fold = from.fold.then(*step)};
    add(result.fold.bias);
    const auto channels = std::ssize(result.fold.scale);
    const Shape& shape = from.weight.shape();
    // coremltools scales only a convolution's weight. Compression would hide that any other lacks its factor.
    if (result.fold.scale == from.fold.scale || channels == 0 || shape.rank() < 3) return result;
    if (channels == 1 || channels == shape[0]) found.push_back({from.name, from.weight, result.fold.scale});
    if (channels > 1 && channels == shape[1]) found.push_back({from.name, from.weight, result.fold.scale, false});
    return result;
  }

  std::vector<Node> nodes_;
  std::set<std::pair<const void*, int64_t>> seen_;
  std::set<double> numbers_;
  std::map<std::string, Tensor> by_name_;
};

}  // namespace

Tensor Candidate::head(int64_t count, bool transposed) const {
  if (!transposed && factors.empty()) return values.reshaped({count});
  const Shape& shape = values.shape();
  const int64_t row = shape.count(1, shape.rank());
  const Tensor read = count == values.count() ? values.as(kFp32) : values;
  Tensor result(kFp32, {count});
  if (count == values.count() && factors.empty()) {
    const Shape sizes{row, shape[0]};
    tuned::ViewCopy(sizes, {{1, row}}, {sizes.strides()}, sizeof(float))(read.data(), result.mutable_data());
    return result;
  }
  const std::span<float> elements = result.mutable_values<float>();
  for (int64_t i = 0, y = 0, x = 0; i < count; ++i) {
    const double value = read.dtype() == kFp32 ? read.values<float>()[y * row + x] : read.at(y * row + x);
    const int64_t channel = channels_are_rows ? y : x / (row / shape[1]);
    elements[i] = static_cast<float>(factors.empty() ? value : value * factors[factors.size() > 1 ? channel : 0]);
    if (transposed ? ++y == shape[0] : ++x == row)
      std::tie(y, x) = transposed ? std::pair(0L, x + 1) : std::pair(y + 1, 0L);
  }
  return result;
}

std::vector<Candidate> source_candidates(Experiment& experiment, const Features& step) {
  Collector collector;
  for (const NamedDatum& weight : experiment.source_weights()) collector.on_weight(weight.name, weight.tensor());
  experiment.trace_source({step}, /*at_fp64=*/false, collector);
  return std::move(collector.found);
}

}  // namespace milrun::golden
