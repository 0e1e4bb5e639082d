#include "runtime/ops/movement.h"

#include <cmath>
#include <numeric>

#include "kernels/reference/indexing.h"
#include "kernels/tuned/copy.h"
#include "kernels/tuned/indexing.h"
#include "kernels/tuned/pad.h"
#include "kernels/tuned/sequence.h"
#include "kernels/tuned/threads.h"
#include "runtime/ops/coded_weights.h"
#include "runtime/ops/tuned/deferred_copy.h"
#include "runtime/ops/tuned/factories.h"

namespace milrun {
namespace {

using tuned::ViewCopy;

int64_t element_bytes(const Call& c) { return byte_size(c.result_working_dtype(), 1); }

// One copy for each piece, between it and its place in the whole.
std::vector<ViewCopy> piece_copies(const Call& c, const Pieces& pieces, bool into_whole) {
  int64_t total = 0;
  for (const int64_t width : pieces.widths) total += width;
  std::vector<ViewCopy> copies;
  int64_t offset = 0;
  for (const int64_t width : pieces.widths) {
    const tuned::Strided piece{{width, 1}};
    const tuned::Strided place{{total, 1}, offset};
    copies.emplace_back(Shape{pieces.rows, width}, into_whole ? piece : place, into_whole ? place : piece,
                        element_bytes(c));
    offset += width;
  }
  return copies;
}

// Wide pieces are copied in the order of the result, which memory takes faster than a pass for each piece.
Kernel join_row_by_row(const Pieces& pieces, const std::vector<Slot>& values, int64_t element_bytes) {
  const int64_t total = std::reduce(pieces.widths.begin(), pieces.widths.end());
  return [=](const Operands& io) {
    tuned::parallel_for(pieces.rows, tuned::grain_of(total), [&](int64_t begin, int64_t end) {
      auto* y = io.out<std::byte>() + begin * total * element_bytes;
      for (int64_t row = begin; row < end; ++row) {
        for (size_t i = 0; i < values.size(); ++i) {
          const int64_t size_bytes = pieces.widths[i] * element_bytes;
          tuned::copy_run(io.in<std::byte>(values[i]) + row * size_bytes, y, size_bytes);
          y += size_bytes;
        }
      }
    });
  };
}

// Throws the reference's message, if the op wants its indices validated.
void validate(const Indexing& indexing, const Shape& shape, const int32_t* indices) {
  if (!indexing.validates || tuned::all_in_range(indexing, indices)) return;
  const std::vector<double> values(indices, indices + shape.count());
  throw Error(ref::find_bad_index(indexing, {values.data(), shape}).value());
}

}  // namespace

Tensor DeferredCopy::copied() const {
  Tensor copy(source.dtype(), view.shape);
  ViewCopy(view.shape, {view.strides, view.offset}, {view.shape.strides()}, byte_size(source.dtype(), 1))(
      source.data(), copy.mutable_data());
  return copy;
}

Kernel tuned_strided_read(Call& c, const StridedView& view) {
  const ViewCopy copy(view.shape, {view.strides, view.offset}, {view.shape.strides()}, element_bytes(c));
  const Slot x = c.bind("x");
  if (view.is_one_run()) c.allow_views(x, {view.offset});
  return [copy, x](const Operands& io) { copy(io.in(x), io.out()); };
}

Kernel tuned_slice_update(Call& c) {
  const StridedView view = resolve_slice(c).source;
  const ViewCopy copy(view.shape, {view.shape.strides()}, {view.strides, view.offset}, element_bytes(c));
  const int64_t size_bytes = c.shape("x").count() * element_bytes(c);
  const Slot x = c.bind("x");
  c.allow_overwriting(x, [copy, view, x, dtype = c.result_working_dtype()](const Operands& io) -> Undo {
    Tensor old(dtype, view.shape);
    ViewCopy(view.shape, {view.strides, view.offset}, {view.shape.strides()}, byte_size(dtype, 1))(io.in(x),
                                                                                                   old.mutable_data());
    return [copy, old](void* memory) { copy(old.data(), memory); };
  });
  return [copy, size_bytes, x, update = c.bind("update")](const Operands& io) {
    if (io.in(x) != io.out()) tuned::copy_bytes(io.in(x), io.out(), size_bytes);
    copy(io.in(update), io.out());
  };
}

Kernel tuned_join(Call& c, const Pieces& pieces) {
  std::vector<Slot> values;
  for (int nth = 0; nth < std::ssize(pieces.widths); ++nth) values.push_back(c.bind("values", nth));
  if (pieces.rows > 1 && std::ranges::min(pieces.widths) >= 256)
    return join_row_by_row(pieces, values, element_bytes(c));
  return [values, copies = piece_copies(c, pieces, /*into_whole=*/true)](const Operands& io) {
    for (size_t i = 0; i < copies.size(); ++i) copies[i](io.in(values[i]), io.out());
  };
}

Kernel tuned_split(Call& c, const Pieces& pieces) {
  const Slot x = c.bind("x");
  if (pieces.rows == 1) {
    std::vector<int64_t> offsets(pieces.widths.size());
    std::exclusive_scan(pieces.widths.begin(), pieces.widths.end(), offsets.begin(), int64_t{0});
    c.allow_views(x, offsets);
  }
  return [x, copies = piece_copies(c, pieces, /*into_whole=*/false)](const Operands& io) {
    for (int i = 0; i < std::ssize(copies); ++i) copies[i](io.in(x), io.out(i));
  };
}

Kernel tuned_pad(Call& c, tuned::Layout layout) {
  Padding padding = resolve_pad(c);
  for (Shape* side : {&padding.before, &padding.after}) *side = tuned::in_memory_order(*side, layout);
  const tuned::Pad pad(StridedView::whole(tuned::in_memory_order(c.shape("x"), layout)), padding,
                       c.result_working_dtype());
  return [pad, x = c.bind("x")](const Operands& io) { pad(io.in(x), io.out()); };
}

Kernel tuned_shape(Call& c) {
  return [shape = c.shape("x")](const Operands& io) { std::ranges::copy(shape, io.out<int32_t>()); };
}

Kernel tuned_fill(Call& c) {
  if (c.shape("value").count() != 1) return {};
  const ViewCopy fill({c.result_shape().count()}, {{0}}, {{1}}, element_bytes(c));
  return [fill, value = c.bind("value")](const Operands& io) { fill(io.in(value), io.out()); };
}

Kernel tuned_sequence(Call& c, const Sequence& sequence) {
  if (!std::isfinite(sequence.step)) return {};
  return [sequence, dtype = c.result_working_dtype()](const Operands& io) {
    tuned::fill_sequence(sequence, dtype, io.out());
  };
}

Kernel tuned_gather(Call& c) {
  if (c.result_shape().count() == 0) return {};
  const Indexing indexing = resolve_gather(c).indexing;
  const DType dtype = c.result_working_dtype();
  // A table is converted row by row, as it is picked, unless its rows are too short for that to pay.
  const bool stays_held = !indexing.index_per_element && indexing.inner >= 8 && bit_width(c.held_dtype("x")) >= 8;
  const DType x_dtype = stays_held ? c.held_dtype("x") : dtype;
  const Slot x = stays_held ? c.bind_as_held("x") : c.bind("x");
  return [=, indices = c.bind("indices"), shape = c.shape("indices")](const Operands& io) {
    validate(indexing, shape, io.in<int32_t>(indices));
    tuned::gather(indexing, io.in(x), x_dtype, io.in<int32_t>(indices), io.out(), dtype);
  };
}

Kernel tuned_coded_gather(Call& c, const std::shared_ptr<const CodedWeight>& x) {
  return [x, indexing = resolve_gather(c).indexing, indices = c.bind("indices"),
          shape = c.shape("indices")](const Operands& io) {
    validate(indexing, shape, io.in<int32_t>(indices));
    tuned::gather_rows(indexing, x->matrix, io.in<int32_t>(indices), io.out<float>());
  };
}

Kernel tuned_scatter(Call& c) {
  const DType dtype = c.result_working_dtype();
  const ScatterMode mode = scatter_mode(c);
  const int64_t size_bytes = c.result_shape().count() * element_bytes(c);
  if (size_bytes == 0 || c.shape("updates").count() == 0 || (dtype == kInt32 && mode == ScatterMode::kDiv)) return {};
  const Picking picking = resolve_scatter(c);
  const Slot data = c.bind("data");
  const Slot indices = c.bind("indices");
  const Shape shape = c.shape("indices");
  if (mode == ScatterMode::kUpdate || mode == ScatterMode::kMax || mode == ScatterMode::kMin) {
    c.take_rounding();
    c.allow_overwriting(data, [=](const Operands& io) -> Undo {
      Tensor old(dtype, picking.picked_shape);
      tuned::gather(picking.indexing, io.in(data), dtype, io.in<int32_t>(indices), old.mutable_data(), dtype);
      const std::vector<int32_t> places(io.in<int32_t>(indices), io.in<int32_t>(indices) + shape.count());
      return [=](void* memory) {
        tuned::scatter(picking.indexing, ScatterMode::kUpdate, dtype, memory, places.data(), old.data(), memory);
      };
    });
  }
  return [=, indexing = picking.indexing, updates = c.bind("updates")](const Operands& io) {
    validate(indexing, shape, io.in<int32_t>(indices));
    tuned::scatter(indexing, mode, dtype, io.in(data), io.in<int32_t>(indices), io.in(updates), io.out());
  };
}

}  // namespace milrun
