#include "kernels/tuned/elementwise.h"

#include <cstring>

#include "kernels/tuned/grid.h"
#include "kernels/tuned/scratch.h"
#include "kernels/tuned/threads.h"

namespace milrun::tuned {
namespace {

// So many elements stay in the first-level cache from one stage to the next.
constexpr int64_t kTile = 1024;
// Below this length a call per row costs more than writing the broadcast operands out.
constexpr int64_t kShortestRow = 8;

}  // namespace

void Epilogue::apply(void* result, int64_t element_bytes, int64_t first, int64_t count) const {
  alignas(64) std::byte aside[kTile * sizeof(double)];
  for (const int64_t end = first + count; first < end; first += kTile) {
    void* tile = skip_bytes(result, first * element_bytes);
    const void* latest = tile;
    for (const Stage& stage : stages) {
      void* target = stage.is_aside ? aside : tile;
      const int64_t length = std::min(kTile, end - first);
      const auto run = [&](int64_t at, int64_t part, Stream other) {
        const Stream own{skip_bytes(latest, at * element_bytes)};
        const Stream streams[] = {stage.operand_is_first ? other : own, stage.operand_is_first ? own : other};
        stage.kernel(streams, skip_bytes(target, at * element_bytes), part, stage.coefficients);
      };
      if (stage.operand < 0) {
        run(0, length, {tile});
      } else if (stage.period <= 1) {
        run(0, length,
            {skip_bytes(operands[stage.operand], stage.period == 1 ? 0 : first * element_bytes), stage.period == 1});
      } else {
        for (int64_t at = 0, phase = first % stage.period; at < length; at += stage.period - std::exchange(phase, 0))
          run(at, std::min(stage.period - phase, length - at),
              {skip_bytes(operands[stage.operand], phase * element_bytes)});
      }
      latest = target;
    }
  }
}

void Epilogue::apply_to_all(void* result, int64_t element_bytes, int64_t count) const {
  parallel_for(stages.empty() ? 0 : count, kElementsPerThread,
               [&](int64_t begin, int64_t end) { apply(result, element_bytes, begin, end - begin); });
}

InlineStages leading_stages(std::span<const Stage> stages, DType dtype) {
  InlineStages leading;
  const auto next_is = [&](RowKernel kernel, int operand = -1) {
    const Stage next = leading.count() < std::ssize(stages) ? stages[leading.count()] : Stage();
    return kernel != nullptr && next.kernel == kernel && next.operand == operand && next.period == 0 && !next.is_aside;
  };
  leading.rounds = next_is(unary_kernel(Unary::kRoundToFp16, dtype));
  leading.adds = next_is(binary_kernel(Binary::kAdd, dtype), /*operand=*/0);
  leading.rounds_sum = next_is(unary_kernel(Unary::kRoundToFp16, dtype));
  if (next_is(unary_kernel(Unary::kClip, dtype))) {
    leading.low = stages[leading.count()].coefficients.a;
    leading.high = stages[leading.count()].coefficients.b;
    leading.clips = true;
  }
  return leading;
}

Elementwise::Elementwise(RowKernel kernel, Coefficients coefficients, std::span<const Operand> operands,
                         const Operand& result)
    : kernel_(kernel),
      coefficients_(coefficients),
      operand_count_(static_cast<int>(operands.size())),
      count_(result.shape.count()),
      result_bytes_(byte_size(result.dtype, 1)),
      sizes_(result.shape) {
  strides_.fill(Shape::filled(sizes_.rank(), 0));
  for (int i = 0; i < operand_count_; ++i) {
    element_bytes_[i] = byte_size(operands[i].dtype, 1);
    operand_counts_[i] = operands[i].shape.count();
    strides_[i] = broadcast_strides(operands[i].shape, sizes_);
  }
  merge_axes(sizes_, strides_);
  const auto is_whole_or_row = [&](const Shape& strides) { return strides[0] == 0 || strides == sizes_.strides(); };
  repeats_short_rows_ =
      sizes_.rank() == 2 && sizes_[1] <= kTile / 8 && count_ > kTile && std::ranges::all_of(strides_, is_whole_or_row);
}

void Elementwise::operator()(const void* const* operands, void* result, const Epilogue& epilogue) const {
  if (sizes_.rank() == 1 && count_ > 0 && count_ <= kTile) {  // Spares a tiny op the loops below.
    Stream streams[kMostOperands];
    for (int i = 0; i < operand_count_; ++i) streams[i] = {operands[i], operand_counts_[i] < count_};
    kernel_(streams, result, count_, coefficients_);
    if (!epilogue.stages.empty()) epilogue.apply(result, result_bytes_, 0, count_);
    return;
  }
  parallel_for(count_, kElementsPerThread / 2, [&](int64_t begin, int64_t end) {
    if (repeats_short_rows_) return run_with_repeated_rows(operands, result, epilogue, begin, end);
    if (sizes_.rank() > 1 && sizes_[-1] < kShortestRow) return run_gathered(operands, result, epilogue, begin, end);
    run_rows(operands, result, epilogue, begin, end);
  });
}

void Elementwise::run_rows(const void* const* operands, void* result, const Epilogue& epilogue, int64_t begin,
                           int64_t end) const {
  const int64_t length = sizes_[-1];
  const int64_t longest = epilogue.stages.empty() ? length : kTile;
  Cursor row(sizes_, strides_, sizes_.rank() - 1, begin / length);
  Stream streams[kMostOperands];
  int64_t step_bytes[kMostOperands];
  for (int i = 0; i < kMostOperands; ++i) {
    step_bytes[i] = strides_[i][-1] * element_bytes_[i];
    streams[i].repeats = step_bytes[i] == 0;
  }
  int64_t column = begin % length;
  int64_t unfinished = begin;
  for (int64_t at = begin; at < end;) {
    const int64_t count = std::min(std::min(longest, length - column), end - at);
    for (int i = 0; i < operand_count_; ++i) {
      streams[i].data = skip_bytes(operands[i], row[i] * element_bytes_[i] + column * step_bytes[i]);
    }
    kernel_(streams, skip_bytes(result, at * result_bytes_), count, coefficients_);
    at += count;
    column += count;
    if (column == length) {
      column = 0;
      row.advance();
    }
    if (!epilogue.stages.empty() && (at - unfinished >= kTile || at == end)) {
      epilogue.apply(result, result_bytes_, unfinished, at - unfinished);
      unfinished = at;
    }
  }
}

// As with a bias or a scale along the channels: such a row is written out many times, so that one call takes many.
void Elementwise::run_with_repeated_rows(const void* const* operands, void* result, const Epilogue& epilogue,
                                         int64_t begin, int64_t end) const {
  const int64_t length = sizes_[1];
  const int64_t span = kTile / 2 / length * length;
  alignas(64) std::byte repeated[kMostOperands][kTile / 2 * sizeof(double)];
  const auto is_row = [&](int i) { return operand_counts_[i] != count_ && operand_counts_[i] != 1; };
  for (int i = 0; i < operand_count_; ++i) {
    for (int64_t k = 0; is_row(i) && k < span; k += length)
      std::memcpy(repeated[i] + k * element_bytes_[i], operands[i], length * element_bytes_[i]);
  }
  for (int64_t column = begin % length; begin < end; column = 0) {
    const int64_t count = std::min(span - column, end - begin);
    Stream streams[kMostOperands];
    for (int i = 0; i < operand_count_; ++i) {
      const bool repeats = operand_counts_[i] == 1;
      streams[i] = {is_row(i) ? repeated[i] + column * element_bytes_[i]
                              : skip_bytes(operands[i], repeats ? 0 : begin * element_bytes_[i]),
                    repeats};
    }
    kernel_(streams, skip_bytes(result, begin * result_bytes_), count, coefficients_);
    epilogue.apply(result, result_bytes_, begin, count);
    begin += count;
  }
}

void Elementwise::run_gathered(const void* const* operands, void* result, const Epilogue& epilogue, int64_t begin,
                               int64_t end) const {
  alignas(64) std::byte tiles[kMostOperands][kTile * sizeof(double)];
  const auto gather = [&]<size_t kBytes>(int i, int64_t first, int64_t count) {
    const std::array strides{strides_[i]};
    Cursor element(sizes_, strides, sizes_.rank(), first);
    for (int64_t k = 0; k < count; ++k, element.advance()) {
      std::memcpy(tiles[i] + k * kBytes, skip_bytes(operands[i], element[0] * kBytes), kBytes);
    }
  };
  for (int64_t first = begin; first < end; first += kTile) {
    const int64_t count = std::min(kTile, end - first);
    Stream streams[kMostOperands];
    for (int i = 0; i < operand_count_; ++i) {
      if (operand_counts_[i] == count_) {
        streams[i] = {skip_bytes(operands[i], first * element_bytes_[i])};
      } else if (operand_counts_[i] == 1) {
        streams[i] = {operands[i], true};
      } else {
        element_bytes_[i] == 4 ? gather.operator()<4>(i, first, count) : gather.operator()<8>(i, first, count);
        streams[i] = {tiles[i]};
      }
    }
    kernel_(streams, skip_bytes(result, first * result_bytes_), count, coefficients_);
    epilogue.apply(result, result_bytes_, first, count);
  }
}

}  // namespace milrun::tuned
