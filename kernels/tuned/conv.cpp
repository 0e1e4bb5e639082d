#include "kernels/tuned/conv.h"

#include <numeric>

#include "kernels/tuned/scratch.h"
#include "kernels/tuned/threads.h"

namespace milrun::tuned {
namespace {

using Method = Conv::Method;

constexpr int64_t kMostCachedBytes = 256 << 10;

struct Progression {
  int64_t first;
  int64_t step;
  int64_t count;
};

// A phase along one axis: its i-th result takes its j-th tap times x[input + i * per_result + j * per_tap].
struct AxisPhase {
  Progression results;
  Progression taps;
  int64_t input;
  int64_t per_result;
  int64_t per_tap;
};

const Shape& x_sizes(const Window& window, Method method) {
  return method == Method::kTransposed ? window.output : window.input;
}
const Shape& y_sizes(const Window& window, Method method) {
  return method == Method::kTransposed ? window.input : window.output;
}

// Empty if some results have no tap.
std::vector<AxisPhase> phases_along(const Window& window, Method method, int axis) {
  const int64_t stride = window.strides[axis];
  const int64_t dilation = window.dilations[axis];
  const int64_t pad = window.pad_before[axis];
  const int64_t kernel = window.kernel[axis];
  if (method != Method::kTransposed) return {{{0, 1, window.output[axis]}, {0, 1, kernel}, -pad, stride, dilation}};

  // Tap k takes input i to result i * stride + k * dilation - pad.
  std::vector<AxisPhase> phases;
  const int64_t tap_step = stride / std::gcd(stride, dilation);
  for (int64_t first = 0; first < std::min(stride, window.input[axis]); ++first) {
    int64_t tap = 0;
    while (tap < kernel && (first + pad - tap * dilation) % stride != 0) ++tap;
    if (tap == kernel) return {};
    phases.push_back({{first, stride, ceil_div(window.input[axis] - first, stride)},
                      {tap, tap_step, ceil_div(kernel - tap, tap_step)},
                      (first + pad - tap * dilation) / stride,
                      1,
                      -tap_step * dilation / stride});
  }
  return phases;
}

ImageStaging::Reach reach_of(const Window& window, Method method) {
  ImageStaging::Reach reach{Shape::filled(window.rank(), 0), Shape::filled(window.rank(), 0)};
  for (int axis = 0; axis < window.rank(); ++axis) {
    for (const AxisPhase& phase : phases_along(window, method, axis)) {
      const int64_t by_taps = (phase.taps.count - 1) * phase.per_tap;
      const int64_t by_results = (phase.results.count - 1) * phase.per_result;
      reach.first[axis] = std::min(reach.first[axis], phase.input + std::min<int64_t>(by_taps, 0));
      reach.last[axis] = std::max(reach.last[axis], phase.input + std::max<int64_t>(by_taps, 0) + by_results + 1);
    }
  }
  return reach;
}

}  // namespace

bool Conv::covers(const ConvGeometry& geometry, Method method) {
  const Window& window = geometry.window;
  if (geometry.batch == 0 || geometry.in_channels == 0 || geometry.out_channels == 0) return false;
  if (window.input.count() == 0 || window.output.count() == 0) return false;
  for (int axis = 0; axis < window.rank(); ++axis) {
    if (phases_along(window, method, axis).empty()) return false;
  }
  return reach_of(window, method).is_modest(x_sizes(window, method), y_sizes(window, method));
}

Conv::Conv(const ConvGeometry& geometry, Method method, Layouts layouts, DType dtype, DType weight_dtype)
    : staging_(Shape{geometry.batch, geometry.in_channels}.joined(x_sizes(geometry.window, method)),
               Shape{geometry.batch, geometry.out_channels}.joined(y_sizes(geometry.window, method)),
               reach_of(geometry.window, method), layouts, dtype),
      element_bytes_(byte_size(dtype, 1)),
      weight_element_bytes_(byte_size(weight_dtype, 1)),
      groups_(geometry.groups),
      group_inputs_(geometry.in_channels / groups_),
      group_outputs_(geometry.out_channels / groups_),
      group_weights_(group_inputs_ * group_outputs_ * geometry.window.kernel.count()) {
  const Window& window = geometry.window;
  const bool is_transposed = method == Method::kTransposed;
  const int64_t cells = window.kernel.count();
  const Shape y_strides = y_sizes(window, method).inserted(0, geometry.batch).joined({geometry.out_channels}).strides();
  std::vector<std::vector<AxisPhase>> by_axis;
  Shape phase_counts;
  for (int axis = 0; axis < window.rank(); ++axis) {
    phase_counts.push_back(std::ssize(by_axis.emplace_back(phases_along(window, method, axis))));
  }

  for_each_index(phase_counts, [&](const Index& which) {
    Product::Rows rows{{geometry.batch}, {staging_.strides()[0]}, {y_strides[0]}};
    Product::WeightLayout weights{weight_dtype, group_outputs_, is_transposed ? cells : group_inputs_ * cells};
    int64_t y_offset = 0;
    int64_t weight_offset = 0;
    for (int axis = 0; axis < window.rank(); ++axis) {
      const AxisPhase& phase = by_axis[axis][which[axis]];
      const int64_t cell_stride = window.kernel.count(axis + 1, window.rank());
      rows.sizes.push_back(phase.results.count);
      rows.x_strides.push_back(phase.per_result * staging_.strides()[axis + 1]);
      rows.y_strides.push_back(phase.results.step * y_strides[axis + 1]);
      y_offset += phase.results.first * y_strides[axis + 1];
      weights.depth_sizes.push_back(phase.taps.count);
      weights.depth_strides.push_back(phase.taps.step * cell_stride);
      weight_offset += phase.taps.first * cell_stride;
    }
    std::vector<Segment> terms;
    for_each_index(weights.depth_sizes, [&](Index tap) {
      for (int axis = 0; axis < window.rank(); ++axis) {
        tap[axis] = by_axis[axis][which[axis]].input + tap[axis] * by_axis[axis][which[axis]].per_tap;
      }
      terms.push_back({staging_.offset_of(tap), group_inputs_});
    });
    weights.depth_sizes.push_back(group_inputs_);
    weights.depth_strides.push_back(is_transposed ? group_outputs_ * cells : cells);
    phases_.push_back({Product(dtype, rows, terms, weights), y_offset, weight_offset, packed_bytes_});
    packed_bytes_ += groups_ * phases_.back().product.packed_bytes();
  });
}

const void* Conv::weight_of(const void* weight, const Phase& phase, int64_t group) const {
  return skip_bytes(weight, (group * group_weights_ + phase.weight_offset) * weight_element_bytes_);
}

void Conv::pack(const void* weight, void* packed) const {
  for (const Phase& phase : phases_) {
    for (int64_t group = 0; group < groups_; ++group) {
      phase.product.pack(weight_of(weight, phase, group),
                         skip_bytes(packed, phase.packed_offset_bytes + group * phase.product.packed_bytes()));
    }
  }
}

void Conv::operator()(const Call& call, const Epilogue& epilogue) const {
  staging_.run(call.x, call.y, call.scratch, [&](const void* x, void* y) {
    run_phases({x, call.weight, call.packed_weight, call.bias, y, nullptr, call.coded_weight}, epilogue);
  });
}

Product::Call Conv::call_for(const Call& call, const Phase& phase, int64_t group, const Epilogue* epilogue) const {
  const int64_t packed_offset = phase.packed_offset_bytes + group * phase.product.packed_bytes();
  return {
      .x = skip_bytes(call.x, group * group_inputs_ * element_bytes_),
      .weights = call.packed_weight != nullptr
                     ? Weights{skip_bytes(call.packed_weight, packed_offset), true}
                     : Weights{weight_of(call.weight, phase, group), false, call.coded_weight},
      .bias = call.bias != nullptr ? skip_bytes(call.bias, group * group_outputs_ * element_bytes_) : nullptr,
      .y = call.y,
      .y_offset = phase.y_offset + group * group_outputs_,
      .epilogue = epilogue,
  };
}

void Conv::run_phases(const Call& call, const Epilogue& epilogue) const {
  if (groups_ > 1 && phases_.size() == 1 && call.packed_weight != nullptr && packed_bytes_ <= kMostCachedBytes)
    return run_groups_in_turn(call, epilogue);
  for (const Phase& phase : phases_) {
    const int64_t grain = grain_of(phase.product.multiply_adds(), kMultiplyAddsPerThread);
    parallel_for_outer(groups_, grain, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) phase.product(call_for(call, phase, group, &epilogue));
    });
  }
}

// Narrow groups share cache lines. So all of them work on a few pixels, which are then finished as one run.
void Conv::run_groups_in_turn(const Call& call, const Epilogue& epilogue) const {
  const Phase& phase = phases_[0];
  const int64_t outputs = groups_ * group_outputs_;
  const int64_t pixel_bytes = (groups_ * group_inputs_ + outputs) * element_bytes_;
  const int64_t step = round_up(ceil_div(kMostCachedBytes / 4, pixel_bytes), 4 * ProductTile::kRows);
  const int64_t rows = phase.product.rows();
  const int64_t grain = grain_of(groups_ * phase.product.multiply_adds() / rows, kMultiplyAddsPerThread);
  parallel_for(rows, grain, [&](int64_t begin, int64_t end) {
    for (; begin < end; begin += step) {
      const int64_t count = std::min(step, end - begin);
      for (int64_t group = 0; group < groups_; ++group)
        phase.product(call_for(call, phase, group, nullptr), begin, begin + count);
      epilogue.apply(call.y, element_bytes_, begin * outputs, count * outputs);
    }
  });
}

}  // namespace milrun::tuned
