#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/random.h"
#include "runtime/ir/program.h"
#include "runtime/ops/op_def.h"

namespace milrun::golden {

// What one call is made from.
struct Choices {
  // Any list gives a valid call, and smaller numbers give a simpler one, so a failure is shrunk by lowering them.
  std::vector<int64_t> decisions;
  uint64_t elements_seed = 0;
};

// A function that holds the op, and what to run it on. If it has no outputs, its last op has yet to get its results.
struct DrawnOp {
  Function function;
  Features inputs;
  Choices choices;
};

// Makes one call of an op, decision by decision. Dtypes come from the op's declaration.
class Draw {
 public:
  using Name = std::string_view;
  using Integers = std::vector<int64_t>;
  enum class Values : uint8_t {
    kAny,       // NaN, infinities, denormals and extremes included.
    kModerate,  // Within a few units of 0.
    kPositive,  // The same, above 0.
  };

  // Decides at random, or repeats earlier decisions and takes 0 beyond their end.
  Draw(const OpDef& def, uint64_t seed);
  Draw(const OpDef& def, Choices choices);

  const OpDef& def() const { return def_; }
  bool since(Opset opset) const { return function_.opset >= opset; }
  bool offers(Name name) const { return def_.find_parameter(name, function_.opset) != nullptr; }

  // --- Decisions. They shrink toward `low`, false, the first option and small sizes.
  int64_t integer(int64_t low, int64_t high);
  bool chance(double probability);
  template <class T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[integer(0, std::ssize(options) - 1)];
  }
  Integers integers(int64_t count, int64_t low, int64_t high);
  Integers permutation(int64_t count);
  // Whether to give an argument: never if this opset lacks it, always if it is required.
  bool wants(Name name);
  // Mostly small, and often next to a multiple of a vector or block size.
  int64_t size(int64_t lowest, int64_t highest);
  // Mostly a few hundred elements, and now and then enough for threads. `work` is the cost of an element.
  Shape shape(int lowest_rank, int highest_rank, int64_t lowest_size = 0, int64_t work = 1);
  // A shape that broadcasts to `shape`.
  Shape broadcastable(const Shape& shape);
  // The same answer each time it is asked.
  DType dtype(Name name);
  void fix_dtype(Name name, DType dtype) { dtypes_[std::string(name)] = dtype; }
  Tensor values(DType dtype, const Shape& shape, Values kind = Values::kAny);
  Tensor whole_numbers(DType dtype, const Shape& shape, int64_t low, int64_t high);

  // --- Arguments. Each may be a constant or computed, as far as MIL allows; one that equals its default may be left
  // out.
  void give(Name name, const Tensor& tensor);
  void give_constant(Name name, const Tensor& tensor);
  void data(Name name, const Shape& shape, Values kind = Values::kAny) { give(name, values(dtype(name), shape, kind)); }
  void optional_data(Name name, const Shape& shape, Values kind = Values::kAny);
  void number(Name name, double value) { give(name, Tensor::scalar(dtype(name), value)); }
  void list(Name name, const Integers& values);
  // These return what they chose. Where the opset lacks the parameter that is false, or the first option.
  bool flag(Name name);
  std::string word(Name name, std::initializer_list<const char*> options);
  // Writes it from the front or from the back; returns it from the front.
  int axis(Name name, int rank, int lowest = 0);
  // Some distinct axes in any order. Returns them from the front.
  Integers axes(Name name, int rank);

  // --- For ops that need others around them.
  ValueId value(const Tensor& tensor, bool is_constant);
  ValueId declare(const Type& type);
  Function& function() { return function_; }
  // Appends an op with the arguments given since the last one. Without `types`, those of its results are inferred.
  std::vector<ValueId> emit(Name op, const std::optional<std::vector<Type>>& types = {},
                            std::vector<Block> blocks = {});
  void refer(Name name, ValueId id);

  // Appends the op, unless the generator has set the function's outputs itself.
  DrawnOp finish() &&;

 private:
  void start();
  Random next_elements() { return Random(derive_seed(choices_.elements_seed, ++tensors_drawn_)); }
  int64_t decide(int64_t highest, int64_t fresh);

  const OpDef& def_;
  Random random_;
  std::optional<Integers> repeated_;
  Choices choices_;
  int64_t element_budget_ = 0;
  uint64_t tensors_drawn_ = 0;
  std::map<std::string, DType, std::less<>> dtypes_;
  Function function_;
  std::vector<Argument> arguments_;
  Features inputs_;
};

}  // namespace milrun::golden
