#pragma once

#include <optional>

#include "kernels/geometry.h"
#include "kernels/tuned/product.h"

namespace milrun::tuned {

// A batch of matrix products. No size may be 0.
class Matmul {
 public:
  // y may be stored as any float dtype.
  Matmul(const MatmulGeometry& geometry, DType dtype, DType y_dtype);

  // Only a single y, shared by the whole batch, can be packed.
  bool can_pack() const { return batch_.count() == 1; }
  int64_t packed_bytes() const { return product_.packed_bytes(); }
  int64_t packing_parts() const { return product_.packing_parts(); }
  void pack_part(const void* y, void* packed, int64_t part) const { product_.pack_part(y, packed, part); }

  int64_t scratch_bytes() const { return scratch_bytes_; }
  void operator()(const void* x, Weights y, const void* bias, void* result, void* scratch,
                  const Epilogue& epilogue) const;

 private:
  Product product_;
  Shape batch_;
  std::array<Shape, 2> batch_strides_bytes_;
  int64_t matrix_count_;  // Of the result.
  int64_t scratch_bytes_ = 0;
  std::optional<ViewCopy> untranspose_x_;
};

// result[n, c, h, u] = the sum over w of x[n, c, h, w] * y[n, w, h, u], where n and h broadcast. No size may be 0.
class Einsum {
 public:
  // y may be stored as any float dtype.
  Einsum(const Shape& x, const Shape& y, DType dtype, DType y_dtype);

  void operator()(const void* x, const void* y, void* result, const Epilogue& epilogue) const;

 private:
  Shape batch_;  // n and h.
  std::array<Shape, 3> batch_strides_;
  Product product_;
  int64_t x_element_bytes_;
  int64_t y_element_bytes_;
};

// softmax(query * key^T / sqrt(depth) + mask) * value, a few queries at a time, so that the scores stay in the cache.
class Attention {
 public:
  struct Sizes {
    Shape batch;
    int64_t queries;
    int64_t keys;
    int64_t depth;
    int64_t width;  // Of a value.
  };
  // It broadcasts to [batch..., queries, keys]. A bool one is int32, and 0 stands for -inf.
  struct Mask {
    Shape shape;
    bool is_bool;
  };

  Attention(const Sizes& sizes, const std::optional<Mask>& mask, DType dtype);

  // The keys or the values of all heads. Those of one head are one run.
  struct Heads {
    const void* data;
    const int64_t* offsets = nullptr;  // Of each head, in elements. Null if they follow one another.
  };
  struct Call {
    const void* query;
    Heads key;
    Heads value;
    const void* mask;
    void* result;
  };
  void operator()(const Call& call, const Epilogue& epilogue) const;

 private:
  struct Products {
    Product scores;
    Product blend;
  };
  Products products_for(int64_t queries) const;
  const void* head_of(const Heads& heads, int64_t head, int64_t row_length) const;
  void run_lone_query(const Call& call, const Epilogue& epilogue, int64_t head, int64_t mask_offset) const;
  void run_head(const Call& call, const Epilogue& epilogue, int64_t head, int64_t mask_offset) const;
  void add_mask(const void* mask, int64_t offset, void* scores, void* spare) const;

  Sizes sizes_;
  DType dtype_;
  int64_t element_bytes_;
  int64_t block_queries_;
  std::optional<Products> full_block_;  // Not for a lone query at fp32.
  std::optional<Products> last_block_;
  bool mask_is_bool_ = false;
  std::array<Shape, 1> mask_strides_;
  RowKernel scale_;
  RowKernel add_;
  RowKernel select_;
};

}  // namespace milrun::tuned
