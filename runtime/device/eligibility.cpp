#include "runtime/device/eligibility.h"

#include <set>

#include "runtime/ops/product_args.h"
#include "runtime/ops/window_args.h"

namespace milrun::ane {
namespace {

using enum Eligibility;
using Types = std::set<std::string_view>;

const Types kAcceptedTypes{"abs",
                           "add",
                           "affine",
                           "atan",
                           "avg_pool",
                           "batch_norm",
                           "batch_to_space",
                           "cast",
                           "ceil",
                           "clip",
                           "concat",
                           "conv",
                           "conv_transpose",
                           "cos",
                           "depth_to_space",
                           "dequantize",
                           "elu",
                           "equal",
                           "erf",
                           "exp",
                           "exp2",
                           "expand_dims",
                           "fill_like",
                           "floor",
                           "floor_div",
                           "gather",
                           "gather_along_axis",
                           "gather_nd",
                           "gelu",
                           "greater",
                           "greater_equal",
                           "instance_norm",
                           "inverse",
                           "l2_norm",
                           "l2_pool",
                           "layer_norm",
                           "leaky_relu",
                           "less",
                           "less_equal",
                           "linear",
                           "linear_activation",
                           "local_response_norm",
                           "log",
                           "logical_and",
                           "matmul",
                           "max_pool",
                           "maximum",
                           "minimum",
                           "mul",
                           "not_equal",
                           "pad",
                           "pixel_shuffle",
                           "pixel_unshuffle",
                           "pow",
                           "quantize",
                           "real_div",
                           "reduce_l1_norm",
                           "reduce_l2_norm",
                           "reduce_log_sum",
                           "reduce_log_sum_exp",
                           "reduce_max",
                           "reduce_mean",
                           "reduce_min",
                           "reduce_sum",
                           "reduce_sum_square",
                           "relu",
                           "relu6",
                           "resample",
                           "reshape",
                           "resize",
                           "resize_bilinear",
                           "resize_nearest_neighbor",
                           "reverse",
                           "round",
                           "rsqrt",
                           "scaled_dot_product_attention",
                           "scaled_tanh",
                           "select",
                           "sigmoid",
                           "sigmoid_hard",
                           "sign",
                           "silu",
                           "sin",
                           "slice_by_index",
                           "slice_by_size",
                           "softmax",
                           "softplus",
                           "softsign",
                           "space_to_batch",
                           "space_to_depth",
                           "split",
                           "sqrt",
                           "square",
                           "squeeze",
                           "stack",
                           "sub",
                           "tanh",
                           "thresholded_relu",
                           "tile",
                           "topk",
                           "transpose",
                           "upsample_bilinear",
                           "upsample_nearest_neighbor"};
const Types kRefusedTypes{"acos",
                          "asin",
                          "atanh",
                          "band_part",
                          "cosh",
                          "cumsum",
                          "gru",
                          "lstm",
                          "mod",
                          "one_hot",
                          "random_normal",
                          "reduce_prod",
                          "rnn",
                          "scatter",
                          "scatter_along_axis",
                          "sinh",
                          "sliding_windows",
                          "tan"};

constexpr int64_t kLongestAxis = 65536;
constexpr int64_t kLongestInnerAxis = 32768;
constexpr int kHighestRank = 5;

// Gathers what speaks against an op. A refusal outweighs what is unknown, and otherwise the first cause stands.
class Examination {
 public:
  Examination(const Call& call, const Producers& producers) : c_(call), op_(call.op()), producers_(producers) {}

  Eligibility examine(std::span<const Shape> results) && {
    if (op_.def->nature == Nature::kWeight) return kWeight;
    if (op_.def->nature == Nature::kControl) return kUntestedOp;
    note_if(kRefusedTypes.contains(op_.type), kNoKernel);
    note_if(!kAcceptedTypes.contains(op_.type), kUntestedOp);
    examine_dtypes();
    examine_scales();
    try {
      examine_axes(results);
      examine_sizes();
    } catch (const KnownOnlyAtRunTime&) {
      note_if(true, kUnknownShape);
    }
    return found_;
  }

 private:
  void note_if(bool applies, Eligibility cause) {
    const bool outweighs = found_ == kEligible || (!can_run(found_).has_value() && can_run(cause).has_value());
    if (applies && outweighs) found_ = cause;
  }

  bool is_stored(size_t argument) const {
    const Operation* producer = producers_[op_.arguments[argument].value];
    return c_.operands()[argument].is_constant || c_.function()[op_.arguments[argument].value].constant.defined() ||
           (producer != nullptr && producer->def->nature == Nature::kWeight);
  }
  bool is_stored(std::string_view name) const { return is_stored(op_.find_argument(name)); }

  bool is_read(ValueId id) const {
    bool found = std::ranges::count(c_.function().body.outputs, id) > 0;
    for_each_operation(c_.function().body, [&](const Operation& reader) {
      found = found || std::ranges::count(reader.arguments, id, &Argument::value) > 0;
      for (const Block& block : reader.blocks) found = found || std::ranges::count(block.outputs, id) > 0;
    });
    return found;
  }

  void examine_cast() {
    const std::pair types(c_.dtype("x"), c_.result_dtype());
    constexpr std::pair<DType, DType> kAccepted[] = {
        {kFp16, kFp16}, {kFp32, kFp16}, {kFp16, kFp32}, {kBool, kFp16}, {kFp16, kInt8}};
    note_if(types.first == kInt32 || types.second == kInt32, kWideIntegers);
    note_if(std::ranges::count(kAccepted, types) == 0, kUntestedDType);
  }

  void examine_dtype(DType dtype) {
    const Role role = op_.def->role;
    const bool may_be_small =
        op_.def->nature == Nature::kView || (dtype == kInt8 && (role == Role::kQuantize || role == Role::kDequantize));
    note_if(dtype == kFp32, kWideFloats);
    note_if(dtype == kInt32, kWideIntegers);
    note_if(dtype != kFp16 && dtype != kBool && !may_be_small, kUntestedDType);
  }

  void examine_dtypes() {
    if (op_.def->role == Role::kCast) return examine_cast();
    for (size_t i = 0; i < op_.arguments.size(); ++i) {
      const std::string& name = op_.arguments[i].name;
      const DType dtype = c_.function()[op_.arguments[i].value].type.dtype;
      if (name == "box_indices") {
        note_if(dtype == kInt32, kWideIntegers);
      } else if (is_stored(i)) {
        note_if(op_.def->multiply_adds && dtype == kFp32, kUntestedDType);
      } else if (name == "indices" && op_.type.starts_with("gather")) {
        note_if(op_.type == "gather" && is_signed_integer(dtype), kGatherIndices);
        note_if(dtype != kInt16, kUntestedDType);
      } else {
        examine_dtype(dtype);
      }
    }
    examine_dtype(c_.result_dtype());
    // Only the values of a topk were read.
    if (op_.type == "topk") note_if(op_.results.size() > 1 && is_read(op_.results[1]), kUntestedDType);
  }

  // A convolution's weight may have a scale for each output channel, and none that varies along its input channels.
  void examine_scales() {
    if (!op_.def->multiply_adds) return;
    for (const Argument& argument : op_.arguments) {
      const Operation* weight = producers_[argument.value];
      if (weight != nullptr && weight->def->role == Role::kPrunedWeight)
        weight = producers_[weight->arguments[weight->find_argument("nonzero_data")].value];
      if (weight == nullptr || weight->def->role != Role::kScaledWeight) continue;
      const Shape grid = grid_of_scales(*weight);
      const bool varies_with_input = argument.name == "weight" && op_.type != "conv_transpose"
                                         ? grid.rank() > 1 && grid[1] > 1
                                         : std::ranges::count_if(grid, [](int64_t size) { return size > 1; }) > 1;
      note_if(varies_with_input, op_.type == "conv" ? kBlockScales : kUntestedScales);
    }
  }

  // How many scales there are along each axis of a weight.
  Shape grid_of_scales(const Operation& weight) const {
    const Function& function = c_.function();
    const Shape scale = function[weight.arguments[weight.find_argument("scale")].value].type.shape.value_or(Shape());
    const int axis = weight.find_argument("axis");
    if (axis < 0) return scale;
    const Tensor& chosen = function[weight.arguments[axis].value].constant;
    const int rank = function[weight.results[0]].type.shape.value_or(Shape()).rank();
    if (!chosen.defined() || chosen.count() != 1 || rank == 0) return {};
    return Shape::filled(rank, 1).with(normalize_axis(static_cast<int64_t>(chosen.at(0)), rank), scale.count());
  }

  void examine_axes(std::span<const Shape> results) {
    const auto examine_shape = [&](const Shape& shape) {
      note_if(std::ranges::any_of(shape, [](int64_t size) { return size < 1 || size > kLongestAxis; }), kAxisLength);
      note_if(shape.rank() > kHighestRank, kUntestedSize);
    };
    std::ranges::for_each(results, examine_shape);
    note_if(results.empty(), kUnknownShape);
    for (int i = 0; i < std::ssize(op_.arguments); ++i) {
      const std::string& name = op_.arguments[i].name;
      if (!is_stored(i)) examine_shape(c_.shape(name, i - op_.find_argument(name)));
    }
  }

  // The refusals are of two-dimensional kernels at stride 1. Strides were tried up to 8.
  void examine_kernel(const Window& window, bool is_transposed) {
    const Shape& kernel = window.kernel;
    const auto at_most = [](const Shape& sizes, int64_t most) { return std::ranges::max(sizes) <= most; };
    Shape extents = kernel;
    for (int axis = 0; axis < window.rank(); ++axis) extents[axis] = window.extent(axis);
    if (at_most(extents, 15) && at_most(window.strides, 8)) return;
    const bool is_as_tested = !is_transposed && window.rank() == 2 && at_most(window.strides, 1) && extents == kernel;
    if (!is_as_tested) return note_if(true, kUntestedSize);
    note_if(kernel[0] >= 32 || kernel[1] > 16 || kernel == Shape{1, 16}, kLargeKernel);
    note_if(kernel[1] > 1 && kernel != Shape{16, 16}, kUntestedSize);
  }

  void examine_sizes() {
    if (op_.type == "conv") examine_kernel(conv_geometry(c_).window, /*is_transposed=*/false);
    if (op_.type == "conv_transpose") examine_kernel(conv_transpose_geometry(c_).window, /*is_transposed=*/true);
    if (op_.type == "matmul" && !is_stored("x") && !is_stored("y"))
      note_if(matmul_geometry(c_).depth > kLongestInnerAxis, kLongInnerAxis);
    if (op_.type == "max_pool") {
      const Window window = pool_window(c_);
      const bool is_too_wide = window.kernel[-1] > 8 && window.kernel[-1] != window.input[-1];
      note_if(is_too_wide, window.rank() == 2 ? kWidePool : kUntestedSize);
    }
  }

  const Call& c_;
  const Operation& op_;
  const Producers& producers_;
  Eligibility found_ = kEligible;
};

}  // namespace

Eligibility eligibility_of(const Call& call, std::span<const Shape> results, const Producers& producers) {
  return Examination(call, producers).examine(results);
}

}  // namespace milrun::ane
