#include "golden/locate/shape_hints.h"

#include <numeric>

#include "base/error.h"
#include "golden/verdict/compare.h"
#include "kernels/reference/array.h"
#include "kernels/split_rules.h"

namespace milrun::golden {
namespace {

// The one axis along which the shapes differ, if there is just one.
std::optional<int> differing_axis(const Shape& a, const Shape& b) {
  if (a.rank() != b.rank() || a == b) return std::nullopt;
  const int axis = static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin());
  return a.with(axis, 0) == b.with(axis, 0) ? std::optional(axis) : std::nullopt;
}

std::string_view rule_followed_by(const std::vector<int64_t>& sizes) {
  const int64_t length = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  if (sizes == tensor_split_sizes(length, std::ssize(sizes))) return "tensor_split";
  try {
    return sizes == onnx_split_sizes(length, std::ssize(sizes)) ? "onnx_split" : "";
  } catch (const Error&) {
    return "";
  }
}

}  // namespace

std::optional<Finding> align(const Tensor& actual, const Tensor& expected) {
  const std::optional<int> axis = differing_axis(actual.shape(), expected.shape());
  if (!axis || actual.dtype() == kString || expected.dtype() == kString) return {};
  const bool is_extra = actual.shape()[*axis] > expected.shape()[*axis];
  const Tensor longer_values = (is_extra ? actual : expected).as(kFp64);
  const Tensor shorter_values = (is_extra ? expected : actual).as(kFp64);
  const ref::In longer = ref::In(longer_values.values<double>().data(), longer_values.shape()).around(*axis);
  const ref::In shorter = ref::In(shorter_values.values<double>().data(), shorter_values.shape()).around(*axis);
  const int64_t length = shorter.size(1);
  const int64_t surplus = longer.size(1) - length;
  if (shorter.size() < 2) return {};

  // The gap goes where the slices before it, unshifted, and those after it, shifted, agree best.
  const auto cost = [&](int64_t position, int64_t shift) {
    double worst = 0;
    for_each_index({shorter.size(0), shorter.size(2)}, [&](const Index& i) {
      worst = std::max(worst, distance(shorter(i[0], position, i[1]), longer(i[0], position + shift, i[1])));
    });
    return std::min(worst, 1e300 / static_cast<double>(length));
  };
  std::vector<double> after(length + 1);
  for (int64_t position = length - 1; position >= 0; --position)
    after[position] = after[position + 1] + cost(position, surplus);
  int64_t gap = 0;
  double best = after[0];
  double before = 0;
  for (int64_t position = 1; position <= length; ++position) {
    before += cost(position - 1, 0);
    if (before + after[position] >= best) continue;
    best = before + after[position];
    gap = position;
  }
  double remaining = 0;
  for (int64_t position = 0; position < length; ++position)
    remaining = std::max(remaining, cost(position, position < gap ? 0 : surplus));
  if (remaining > policy::kAlignedShare * largest_finite_magnitude(shorter_values.values<double>())) return {};

  const bool is_vector = longer.size() == longer.size(1);
  Finding found{Rule::kMisalignedOutput,
                {{"is_extra", is_extra}, {"first", gap}, {"count", surplus}, {"remaining", remaining}}};
  return found.with({is_vector ? Fact{"value", longer[gap]} : Fact{"axis", *axis}});
}

std::optional<Finding> compare_split_rules(const std::vector<Shape>& pieces,
                                           const std::vector<Shape>& expected_pieces) {
  if (pieces.size() != expected_pieces.size() || pieces.size() < 2) return {};
  const auto [ours, theirs] = std::ranges::mismatch(pieces, expected_pieces);
  const std::optional<int> axis = ours != pieces.end() ? differing_axis(*ours, *theirs) : std::nullopt;
  if (!axis) return {};
  const auto sizes_of = [&](const std::vector<Shape>& shapes) {
    std::vector<int64_t> sizes;
    for (const Shape& shape : shapes) sizes.push_back(*axis < shape.rank() ? shape[*axis] : 0);
    return sizes;
  };
  const std::string_view our_rule = rule_followed_by(sizes_of(pieces));
  const std::string_view their_rule = rule_followed_by(sizes_of(expected_pieces));
  if (our_rule.empty() || their_rule.empty() || our_rule == their_rule) return {};
  return Finding{Rule::kSplitRule,
                 {{"sizes", sizes_of(pieces)},
                  {"rule", std::string(our_rule)},
                  {"expected_sizes", sizes_of(expected_pieces)},
                  {"expected_rule", std::string(their_rule)}}};
}

}  // namespace milrun::golden
