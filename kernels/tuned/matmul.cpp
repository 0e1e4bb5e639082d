#include "kernels/tuned/matmul.h"

#include <cmath>
#include <limits>

#include "kernels/tuned/grid.h"
#include "kernels/tuned/lone_query.h"
#include "kernels/tuned/normalize.h"
#include "kernels/tuned/scratch.h"
#include "kernels/tuned/threads.h"

namespace milrun::tuned {
namespace {

// Matrices of x that share one y are so many more rows.
int64_t rows_per_product(const MatmulGeometry& g) { return g.rows * (g.y_batch.count() == 1 ? g.batch.count() : 1); }

Shape scaled(Shape strides, int64_t factor) {
  for (int64_t& stride : strides) stride *= factor;
  return strides;
}

Product product_at_one_height(const Shape& x, const Shape& y, DType dtype, DType y_dtype) {
  const Segment all{0, x[3]};
  const int64_t heights = std::max(x[2], y[2]);
  return {dtype, {{x[1]}, {x[2] * x[3]}, {heights * y[3]}}, {&all, 1}, {y_dtype, y[3], 1, {y[1]}, {y[2] * y[3]}}};
}

Shape strides_of_batch(const Shape& shape) {
  return {shape[0] > 1 ? shape.count(1, 4) : 0, shape[2] > 1 ? shape[3] : 0};
}

}  // namespace

Matmul::Matmul(const MatmulGeometry& geometry, DType dtype, DType y_dtype)
    : product_(matrix_product(dtype, rows_per_product(geometry), geometry.depth, geometry.columns, y_dtype,
                              geometry.transpose_y)),
      matrix_count_(rows_per_product(geometry) * geometry.columns) {
  const MatmulGeometry& g = geometry;
  if (g.y_batch.count() > 1) {
    batch_ = g.batch;
    batch_strides_bytes_ = {scaled(broadcast_strides(g.x_batch, g.batch), byte_size(dtype, g.rows * g.depth)),
                            scaled(broadcast_strides(g.y_batch, g.batch), byte_size(y_dtype, g.depth * g.columns))};
  }
  if (g.transpose_x) {
    const Shape sizes{g.x_batch.count(), g.rows, g.depth};
    untranspose_x_.emplace(sizes, Strided{{g.rows * g.depth, 1, g.rows}}, Strided{sizes.strides()},
                           byte_size(dtype, 1));
    scratch_bytes_ = byte_size(dtype, sizes.count());
  }
}

void Matmul::operator()(const void* x, Weights y, const void* bias, void* result, void* scratch,
                        const Epilogue& epilogue) const {
  if (untranspose_x_) {
    (*untranspose_x_)(x, scratch);
    x = scratch;
  }
  const int64_t grain = grain_of(product_.multiply_adds(), kMultiplyAddsPerThread);
  parallel_for_outer(batch_.count(), grain, [&](int64_t begin, int64_t end) {
    Cursor matrix(batch_, batch_strides_bytes_, batch_.rank(), begin);
    for (int64_t i = begin; i < end; ++i, matrix.advance()) {
      product_({skip_bytes(x, matrix[0]),
                {skip_bytes(y.data, matrix[1]), y.is_packed, y.coded},
                bias,
                result,
                i * matrix_count_,
                &epilogue});
    }
  });
}

Einsum::Einsum(const Shape& x, const Shape& y, DType dtype, DType y_dtype)
    : batch_{std::max(x[0], y[0]), std::max(x[2], y[2])},
      batch_strides_{strides_of_batch(x), strides_of_batch(y), strides_of_batch({batch_[0], x[1], batch_[1], y[3]})},
      product_(product_at_one_height(x, y, dtype, y_dtype)),
      x_element_bytes_(byte_size(dtype, 1)),
      y_element_bytes_(byte_size(y_dtype, 1)) {}

void Einsum::operator()(const void* x, const void* y, void* result, const Epilogue& epilogue) const {
  const int64_t grain = grain_of(product_.multiply_adds(), kMultiplyAddsPerThread);
  parallel_for_outer(batch_.count(), grain, [&](int64_t begin, int64_t end) {
    Cursor at(batch_, batch_strides_, batch_.rank(), begin);
    for (int64_t i = begin; i < end; ++i, at.advance()) {
      product_({skip_bytes(x, at[0] * x_element_bytes_),
                {skip_bytes(y, at[1] * y_element_bytes_)},
                nullptr,
                result,
                at[2],
                &epilogue});
    }
  });
}

Attention::Attention(const Sizes& sizes, const std::optional<Mask>& mask, DType dtype)
    : sizes_(sizes),
      dtype_(dtype),
      element_bytes_(byte_size(dtype, 1)),
      block_queries_(std::min<int64_t>(sizes.queries, 8 * ProductTile::kRows)),
      mask_is_bool_(mask && mask->is_bool),
      mask_strides_{broadcast_strides(mask ? mask->shape : Shape(), sizes.batch.joined({sizes.queries, sizes.keys}))},
      scale_(unary_kernel(Unary::kLinear, dtype)),
      add_(binary_kernel(Binary::kAdd, dtype)),
      select_(select_kernel(dtype)) {
  if (sizes.queries == 1 && dtype == kFp32) return;
  full_block_ = products_for(block_queries_);
  last_block_ = products_for((sizes.queries - 1) % block_queries_ + 1);
}

Attention::Products Attention::products_for(int64_t queries) const {
  return {matrix_product(dtype_, queries, sizes_.depth, sizes_.keys, dtype_, /*transposed=*/true),
          matrix_product(dtype_, queries, sizes_.keys, sizes_.width, dtype_, /*transposed=*/false)};
}

void Attention::operator()(const Call& call, const Epilogue& epilogue) const {
  // A few queries wait for memory, so they cost as much as several.
  const int64_t queries = std::max<int64_t>(sizes_.queries, 8);
  const int64_t grain = grain_of(queries * sizes_.keys * (sizes_.depth + sizes_.width), kMultiplyAddsPerThread);
  parallel_for_outer(sizes_.batch.count(), grain, [&](int64_t begin, int64_t end) {
    Cursor mask(sizes_.batch, mask_strides_, sizes_.batch.rank(), begin);
    for (int64_t head = begin; head < end; ++head, mask.advance()) {
      full_block_ ? run_head(call, epilogue, head, mask[0]) : run_lone_query(call, epilogue, head, mask[0]);
    }
  });
}

const void* Attention::head_of(const Heads& heads, int64_t head, int64_t row_length) const {
  const int64_t offset = heads.offsets != nullptr ? heads.offsets[head] : head * sizes_.keys * row_length;
  return skip_bytes(heads.data, offset * element_bytes_);
}

void Attention::run_lone_query(const Call& call, const Epilogue& epilogue, int64_t head, int64_t mask_offset) const {
  const auto& [batch, queries, keys, depth, width] = sizes_;
  const Scratch room(2 * keys * element_bytes_);
  auto* scores = room.data<float>();
  const auto* values = static_cast<const float*>(head_of(call.value, head, width));
  score_keys(static_cast<const float*>(call.query) + head * depth,
             static_cast<const float*>(head_of(call.key, head, depth)), keys, depth,
             static_cast<float>(1 / std::sqrt(static_cast<double>(depth))), scores, values);
  if (call.mask != nullptr) add_mask(call.mask, mask_offset, scores, scores + keys);
  softmax(dtype_, 1, keys, scores, scores, {});
  auto* result = static_cast<float*>(call.result);
  blend_values(scores, values, keys, width, result + head * width);
  epilogue.apply(result, head * width, width);
}

void Attention::run_head(const Call& call, const Epilogue& epilogue, int64_t head, int64_t mask_offset) const {
  const auto& [batch, queries, keys, depth, width] = sizes_;
  const Scratch packed_keys(full_block_->scores.packed_bytes());
  const Scratch packed_values(full_block_->blend.packed_bytes());
  full_block_->scores.pack(head_of(call.key, head, depth), packed_keys.data());
  full_block_->blend.pack(head_of(call.value, head, width), packed_values.data());
  const Stage scaling{scale_, {1 / std::sqrt(static_cast<double>(depth)), 0}};
  const Epilogue scale{.stages = {&scaling, 1}};

  const int64_t grain = grain_of(full_block_->scores.multiply_adds(), kMultiplyAddsPerThread);
  parallel_for(ceil_div(queries, block_queries_), grain, [&](int64_t begin, int64_t end) {
    const Scratch scores(block_queries_ * keys * element_bytes_);
    const Scratch spare(keys * element_bytes_);
    for (int64_t first = begin * block_queries_; first < std::min(end * block_queries_, queries);
         first += block_queries_) {
      const int64_t count = std::min(block_queries_, queries - first);
      const Products& products = count == block_queries_ ? *full_block_ : *last_block_;
      const int64_t row = head * queries + first;
      products.scores({skip_bytes(call.query, row * depth * element_bytes_),
                       {packed_keys.data(), true},
                       nullptr,
                       scores.data(),
                       0,
                       &scale});
      for (int64_t i = 0; call.mask != nullptr && i < count; ++i) {
        add_mask(call.mask, mask_offset + (first + i) * mask_strides_[0][-2], scores.data() + i * keys * element_bytes_,
                 spare.data());
      }
      softmax(dtype_, count, keys, scores.data(), scores.data(), {});
      products.blend({scores.data(), {packed_values.data(), true}, nullptr, call.result, row * width, &epilogue});
    }
  });
}

void Attention::add_mask(const void* mask, int64_t offset, void* scores, void* spare) const {
  Stream terms{skip_bytes(mask, offset * (mask_is_bool_ ? sizeof(int32_t) : element_bytes_)),
               mask_strides_[0][-1] == 0};
  if (mask_is_bool_) {
    static constexpr double kZero = 0;  // The same bytes at either width.
    static constexpr float kLowest32 = -std::numeric_limits<float>::infinity();
    static constexpr double kLowest64 = kLowest32;
    const void* lowest = dtype_ == kFp32 ? static_cast<const void*>(&kLowest32) : &kLowest64;
    const Stream choice[] = {terms, {&kZero, true}, {lowest, true}};
    select_(choice, spare, sizes_.keys, {});
    terms = {spare};
  }
  const Stream sum[] = {{scores}, terms};
  add_(sum, scores, sizes_.keys, {});
}

}  // namespace milrun::tuned
