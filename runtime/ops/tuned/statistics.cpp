#include <map>

#include "kernels/tuned/normalize.h"
#include "kernels/tuned/ranking.h"
#include "kernels/tuned/reduce.h"
#include "runtime/ops/reduction_args.h"
#include "runtime/ops/tuned/factories.h"
#include "runtime/ops/tuned/fusion.h"

namespace milrun {
namespace {

using Statistics = tuned::Normalization::Statistics;

bool has_floats(const Call& c) { return is_float(c.dtype("x")) && c.shape("x").count() > 0; }

AxisSet axes_from(int first) { return AxisSet().set() << first; }

// x as [rows, length], where a row is the elements that differ only along some axes.
struct Rows {
  Rows(const Call& c, AxisSet axes) {
    const Shape& x = c.shape("x");
    Shape order;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!axes[axis]) order.push_back(axis);
    }
    int64_t spanned = 1;  // From the first of the axes that matter to the end.
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axes[axis]) order.push_back(axis);
      length *= axes[axis] ? x[axis] : 1;
      spanned *= length > 1 ? x[axis] : 1;
      inner = axes[axis] && x[axis] > 1 ? 1 : inner * (length > 1 ? x[axis] : 1);
    }
    count = x.count() / length;
    is_one_run = spanned == length * inner;
    view = StridedView::whole(x).permuted(order);
  }

  bool is_contiguous() const { return is_one_run && inner == 1; }
  tuned::ViewCopy gathering(DType dtype) const {
    return {view.shape, {view.strides}, {view.shape.strides()}, static_cast<int64_t>(byte_size(dtype, 1))};
  }
  tuned::ViewCopy scattering(DType dtype) const {
    return {view.shape, {view.shape.strides()}, {view.strides}, static_cast<int64_t>(byte_size(dtype, 1))};
  }

  int64_t count = 1;
  int64_t length = 1;
  // If the axes are neighbours, x is [count / inner, length, inner].
  bool is_one_run = false;
  int64_t inner = 1;
  StridedView view;
};

using RowsKernel = std::function<void(const Operands& io, int64_t rows, int64_t length, const void* x, void* y,
                                      const tuned::Epilogue&)>;

// Where the rows are not contiguous, the kernel works on a reordered copy.
Kernel along_rows(Call& c, AxisSet axes, const RowsKernel& kernel) {
  if (!has_floats(c)) return {};
  const Rows rows(c, axes);
  const Slot x = c.bind("x");
  const Finish finish(c);
  if (rows.is_contiguous()) {
    return [=](const Operands& io) { kernel(io, rows.count, rows.length, io.in(x), io.out(), finish(io)); };
  }
  const DType dtype = c.result_working_dtype();
  c.reserve_scratch(byte_size(dtype, c.shape("x").count()));
  return [=, gather = rows.gathering(dtype), scatter = rows.scattering(dtype)](const Operands& io) {
    gather(io.in(x), io.scratch());
    kernel(io, rows.count, rows.length, io.scratch(), io.scratch(), finish(io));
    scatter(io.scratch(), io.out());
  };
}

Kernel normalization(Call& c, AxisSet axes, Statistics statistics, int64_t channels) {
  const tuned::Normalization fixed{statistics, c.real("epsilon"), channels};
  const std::array slots{c.bind("gamma"), c.bind("beta"), c.bind("mean"), c.bind("variance")};
  return along_rows(c, axes,
                    [=, dtype = c.result_working_dtype()](const Operands& io, int64_t rows, int64_t length,
                                                          const void* x, void* y, const tuned::Epilogue& epilogue) {
                      tuned::Normalization how = fixed;
                      how.gamma = io.in(slots[0]);
                      how.beta = io.in(slots[1]);
                      how.mean = io.in(slots[2]);
                      how.variance = io.in(slots[3]);
                      tuned::normalize(how, dtype, rows, length, x, y, epilogue);
                    });
}

Kernel reduction(Call& c, tuned::Reduction function) {
  if (!has_floats(c)) return {};
  const Rows rows(c, listed_axes(c));
  const DType dtype = c.result_working_dtype();
  const Slot x = c.bind("x");
  // A few columns would leave most of a vector idle.
  if (rows.is_contiguous() || (rows.is_one_run && rows.inner >= 8)) {
    const tuned::ReductionSizes sizes{rows.count / rows.inner, rows.length, rows.inner};
    return [=](const Operands& io) { tuned::reduce(function, dtype, sizes, io.in(x), io.out()); };
  }
  c.reserve_scratch(byte_size(dtype, c.shape("x").count()));
  return [=, gather = rows.gathering(dtype)](const Operands& io) {
    gather(io.in(x), io.scratch());
    tuned::reduce(function, dtype, {rows.count, rows.length, 1}, io.scratch(), io.out());
  };
}

}  // namespace

TunedFactory tuned_reduction(std::string_view op) {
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
  return [function = found->second](Call& c) { return reduction(c, function); };
}

Kernel tuned_softmax(Call& c) {
  return along_rows(
      c, AxisSet().set(single_axis(c)),
      [dtype = c.result_working_dtype()](const Operands&, auto&&... rest) { tuned::softmax(dtype, rest...); });
}

Kernel tuned_layer_norm(Call& c) { return normalization(c, listed_axes(c), Statistics::kOfRow, 0); }
Kernel tuned_instance_norm(Call& c) { return normalization(c, axes_from(2), Statistics::kOfRow, c.shape("x")[1]); }
Kernel tuned_batch_norm(Call& c) { return normalization(c, axes_from(2), Statistics::kGiven, c.shape("x")[1]); }
Kernel tuned_l2_norm(Call& c) { return normalization(c, axes_from(c.rank("x") - 3), Statistics::kSumOfSquares, 0); }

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
