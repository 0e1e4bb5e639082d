#include <map>

#include "kernels/tuned/grid.h"
#include "kernels/tuned/normalize.h"
#include "kernels/tuned/ranking.h"
#include "kernels/tuned/reduce.h"
#include "runtime/ops/reduction_args.h"
#include "runtime/ops/tuned/factories.h"
#include "runtime/ops/tuned/fusion.h"

namespace milrun {
namespace {

using tuned::Layout;
using Statistics = tuned::Normalization::Statistics;

constexpr int64_t kFewestColumns = 8;  // Fewer would leave most of a vector idle.

bool has_floats(const Call& c) { return is_float(c.dtype("x")) && c.shape("x").count() > 0; }

AxisSet axes_from(int first) { return AxisSet().set() << first; }

// x as [rows, length], where a row is the elements that differ only along some axes.
struct Rows {
  Rows(const Call& c, AxisSet axes, Layout layout = Layout::kChannelsFirst) {
    const Shape& x = c.shape("x");
    Shape order;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!axes[axis]) order.push_back(axis);
    }
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axes[axis]) order.push_back(axis);
      length *= axes[axis] ? x[axis] : 1;
    }
    count = x.count() / length;
    view = tuned::whole_view(x, layout).permuted(order);
    Shape sizes = view.shape.slice(x.rank() - static_cast<int>((axes & ~axes_from(x.rank())).count()), x.rank());
    Shape strides = view.strides.slice(x.rank() - sizes.rank(), x.rank());
    tuned::merge_axes(sizes, {&strides, 1});
    inner = sizes.rank() == 1 ? strides[0] : 0;
  }

  tuned::ViewCopy gathering(DType dtype) const {
    return {view.shape, {view.strides}, {view.shape.strides()}, static_cast<int64_t>(byte_size(dtype, 1))};
  }
  tuned::ViewCopy scattering(DType dtype) const {
    return {view.shape, {view.shape.strides()}, {view.strides}, static_cast<int64_t>(byte_size(dtype, 1))};
  }

  int64_t count = 1;
  int64_t length = 1;
  int64_t inner = 0;  // If a row's elements are evenly spaced, x is [count / inner, length, inner].
  StridedView view;
};

using RowsKernel = std::function<void(const Operands& io, int64_t rows, int64_t length, const void* x, void* y,
                                      const tuned::Epilogue&)>;

// Where the rows are not contiguous and in order, the kernel works on a reordered copy.
Kernel along_rows(Call& c, const Fusion& fusion, AxisSet axes, const RowsKernel& kernel) {
  const Rows rows(c, axes, fusion.layouts.x);
  const Slot x = c.bind("x");
  const Finish finish(c, fusion);
  if (rows.view.is_one_run()) {
    return [=](const Operands& io) { kernel(io, rows.count, rows.length, io.in(x), io.out(), finish(io)); };
  }
  const DType dtype = c.result_working_dtype();
  c.reserve_scratch(byte_size(dtype, c.shape("x").count()));
  return [=, gather = rows.gathering(dtype), scatter = rows.scattering(dtype)](const Operands& io) {
    gather(io.in(x), io.scratch());
    kernel(io, rows.count, rows.length, io.scratch(), io.scratch(), {});
    scatter(io.scratch(), io.out());
    finish(io).apply_to_all(io.out(), byte_size(dtype, 1), rows.count * rows.length);
  };
}

Kernel normalization(Call& c, const Fusion& fusion, AxisSet axes, Statistics statistics, int64_t channels) {
  const DType dtype = c.result_working_dtype();
  const auto with_weights =
      [fixed = tuned::Normalization{statistics, c.real("epsilon"), channels},
       slots = std::array{c.bind("gamma"), c.bind("beta"), c.bind("mean"), c.bind("variance")}](const Operands& io) {
        tuned::Normalization how = fixed;
        how.gamma = io.in(slots[0]);
        how.beta = io.in(slots[1]);
        how.mean = io.in(slots[2]);
        how.variance = io.in(slots[3]);
        return how;
      };
  const Shape& shape = c.shape("x");
  if (statistics == Statistics::kGiven &&
      (fusion.layouts.x == Layout::kChannelsLast || shape.count(2, shape.rank()) == 1)) {
    return [=, rows = shape.count() / channels, x = c.bind("x"), finish = Finish(c, fusion)](const Operands& io) {
      tuned::normalize_columns(with_weights(io), dtype, rows, io.in(x), io.out(), finish(io));
    };
  }
  return along_rows(c, fusion, axes,
                    [=](const Operands& io, auto&&... rest) { tuned::normalize(with_weights(io), dtype, rest...); });
}

TunedFactory of_rows(Kernel (*make)(Call&, const Fusion&), bool (*suits_channels_last)(const Call&) = nullptr) {
  return Fusable{has_floats, make, Fusable::Layouts::kAlike, suits_channels_last};
}

Kernel reduction(Call& c, tuned::Reduction function, Layout layout) {
  if (!has_floats(c)) return {};
  const DType dtype = c.result_working_dtype();
  const Shape& shape = c.shape("x");
  const Slot x = c.bind("x");
  const Rows rows(c, listed_axes(c));
  tuned::ReductionSizes sizes{rows.count, rows.length, 1};
  std::optional<tuned::ViewCopy> gather;
  if (reduces_images(c)) {
    // It mostly follows a convolution, and must give the same bits in either layout.
    sizes = {shape[0], rows.length, shape[1]};
    if (layout == Layout::kChannelsFirst) {
      const Shape last = tuned::channels_last(shape);
      gather = {
          last, {tuned::channels_last(shape.strides())}, {last.strides()}, static_cast<int64_t>(byte_size(dtype, 1))};
    }
  } else if (rows.inner == 1 || rows.inner >= kFewestColumns) {
    sizes = {rows.count / rows.inner, rows.length, rows.inner};
  } else {
    gather = rows.gathering(dtype);
  }
  if (gather) c.reserve_scratch(byte_size(dtype, shape.count()));
  return [=](const Operands& io) {
    if (gather) (*gather)(io.in(x), io.scratch());
    tuned::reduce(function, dtype, sizes, gather ? io.scratch() : io.in(x), io.out());
  };
}

}  // namespace

bool reduces_images(const Call& c) {
  const int rank = c.rank("x");
  return has_floats(c) && rank >= 4 && c.shape("x")[1] >= kFewestColumns &&
         (listed_axes(c) & ~axes_from(rank)) == (axes_from(2) & ~axes_from(rank));
}

TunedFactory tuned_reduction(std::string_view op, Layout layout) {
  using enum tuned::Reduction;
  static const std::map<std::string_view, tuned::Reduction> functions{
      {"reduce_l1_norm", kSumOfMagnitudes},
      {"reduce_l2_norm", kEuclideanNorm},
      {"reduce_max", kMaximum},
      {"reduce_mean", kMean},
      {"reduce_min", kMinimum},
      {"reduce_sum", kSum},
      {"reduce_sum_square", kSumOfSquares},
  };
  const auto found = functions.find(op);
  if (found == functions.end()) return {};
  return [function = found->second, layout](Call& c) {
    return layout == Layout::kChannelsFirst || reduces_images(c) ? reduction(c, function, layout) : Kernel();
  };
}

TunedFactory tuned_softmax() {
  return of_rows(
      [](Call& c, const Fusion& fusion) {
        return along_rows(
            c, fusion, AxisSet().set(single_axis(c)),
            [dtype = c.result_working_dtype()](const Operands&, auto&&... rest) { tuned::softmax(dtype, rest...); });
      },
      [](const Call& c) { return single_axis(c) == 1; });
}

TunedFactory tuned_layer_norm() {
  return of_rows([](Call& c, const Fusion& f) { return normalization(c, f, listed_axes(c), Statistics::kOfRow, 0); },
                 [](const Call& c) { return listed_axes(c) == AxisSet().set(1); });
}
TunedFactory tuned_instance_norm() {
  return of_rows(
      [](Call& c, const Fusion& f) { return normalization(c, f, axes_from(2), Statistics::kOfRow, c.shape("x")[1]); });
}
TunedFactory tuned_batch_norm() {
  return of_rows(
      [](Call& c, const Fusion& f) { return normalization(c, f, axes_from(2), Statistics::kGiven, c.shape("x")[1]); });
}
TunedFactory tuned_l2_norm() {
  return of_rows([](Call& c, const Fusion& f) {
    return normalization(c, f, axes_from(c.rank("x") - 3), Statistics::kSumOfSquares, 0);
  });
}

Kernel tuned_ranking(Call& c, const ref::Ranking& ranking, bool gives_values) {
  const Shape& shape = c.shape("x");
  const DType dtype = c.working_dtype("x");
  const int last_result = static_cast<int>(c.op().results.size()) - 1;
  const bool gives_positions = !gives_values || last_result > 0;
  const tuned::RankedLines lines{shape.count(0, ranking.axis), shape[ranking.axis],
                                 shape.count(ranking.axis + 1, shape.rank()), ranking.count, ranking.ascending};
  const double most_positions = highest_value(gives_positions ? c.result_dtype(last_result) : kInt32);
  if (dtype == kFp64 || c.result_shape().count() == 0 || static_cast<double>(lines.length) > most_positions) return {};
  return [=, x = c.bind("x")](const Operands& io) {
    tuned::rank_lines(lines, dtype, io.in(x), gives_values ? io.out() : nullptr,
                      gives_positions ? io.out<int32_t>(last_result) : nullptr);
  };
}

}  // namespace milrun
