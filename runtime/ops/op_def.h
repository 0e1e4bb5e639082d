#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/ir/tensor.h"
#include "runtime/ir/type.h"

namespace milrun {

class Call;
class Operands;

class DTypeSet {
 public:
  constexpr DTypeSet() = default;
  constexpr DTypeSet(DType dtype) : bits_(1U << static_cast<int>(dtype)) {}  // NOLINT(google-explicit-constructor)

  static constexpr DTypeSet all() {
    DTypeSet set;
    set.bits_ = (1U << kDTypeCount) - 1;
    return set;
  }

  constexpr bool contains(DType dtype) const { return (bits_ & DTypeSet(dtype).bits_) != 0; }
  std::vector<DType> members() const;
  constexpr DTypeSet united(DTypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }
  constexpr bool operator==(const DTypeSet&) const = default;

 private:
  uint32_t bits_ = 0;
};
constexpr DTypeSet operator|(DTypeSet a, DTypeSet b) { return a.united(b); }
constexpr DTypeSet operator|(DType a, DType b) { return DTypeSet(a).united(b); }

inline constexpr DTypeSet kFloats = kFp16 | kFp32;
inline constexpr DTypeSet kNumbers = kFloats | kInt32;
inline constexpr DTypeSet kSmallIntegers = kInt8 | kUint8 | kInt16 | kUint16;

// One parameter of an op, over all of its versions. Start from `input` or `parameter`, and chain the rest.
class Parameter {
 public:
  // From `opset` on (or always) its dtype is one of `dtypes`, or must equal that of another parameter.
  Parameter from(Opset opset, DTypeSet dtypes) const;
  Parameter like(std::string_view other, Opset opset = kIos15) const;
  // From `opset` on it admits these dtypes as well.
  Parameter widened(Opset opset, DTypeSet more) const;

  // The first opset that has it, and the first that no longer does.
  Parameter since(Opset opset) const;
  Parameter until(Opset opset) const;

  Parameter optional() const;
  Parameter variadic() const;
  Parameter or_default(bool value) const { return with_default(Tensor::scalar(kBool, value ? 1 : 0)); }
  Parameter or_default(int value) const { return with_default(Tensor::scalar(kInt32, value)); }
  Parameter or_default(double value) const { return with_default(Tensor::scalar(kFp32, value)); }
  Parameter or_default(const char* value) const { return with_default(Tensor::of_strings({}, {value})); }
  // A float that decides the size of a result. The harness, which moves values by their rounding, leaves it alone.
  Parameter sizes_result() const;
  Parameter of_kind(Type::Kind type_kind) const;
  // A tensor or a list.
  Parameter of_any_kind() const;

  struct DTypeRule {
    Opset since;
    DTypeSet dtypes;
    std::string_view like;  // If not empty, this decides instead.
  };
  const DTypeRule& rule(Opset opset) const;
  bool exists_in(Opset opset) const { return opset >= first_opset && (!removed_in || opset < *removed_in); }

  std::string_view name;
  // MIL wants a constant here. milrun takes any value, since converters leave some to be folded later.
  bool wants_constant = false;
  std::vector<DTypeRule> rules;
  Opset first_opset = kIos15;
  std::optional<Opset> removed_in;
  bool is_optional = false;
  bool is_variadic = false;
  bool decides_size = false;
  Tensor default_value;
  std::optional<Type::Kind> kind = Type::Kind::kTensor;

 private:
  Parameter with_default(Tensor value) const;
};

// Data, which may be computed.
Parameter input(std::string_view name, DTypeSet dtypes = {});
// A setting or a weight, which MIL wants constant.
Parameter parameter(std::string_view name, DTypeSet dtypes = {});

// A tuned kernel, made for one set of argument shapes and then run many times. It allocates nothing.
using Kernel = std::function<void(const Operands&)>;
// Gives the dtype of each result. It may read constants, and no shape but theirs.
using DTypeRule = std::function<std::vector<DType>(const Call&)>;
// Gives the shape of each result, and refuses (with `require`) arguments that do not fit together.
using ShapeRule = std::function<std::vector<Shape>(const Call&)>;

// Rules for the common case of one result.
DTypeRule dtype_of(std::string_view parameter);
DTypeRule always(DType dtype);
ShapeRule shape_of(std::string_view parameter);

// Everything that milrun knows about an op. Checking, execution and docs/ops.md all read this.
struct OpDef {
  // How the results come about, which is what rounding, noise and planning need to know.
  enum class Nature : uint8_t {
    kArithmetic,  // Computed, then rounded to the declared dtype.
    kExact,       // Elements are copied, selected or otherwise free of rounding.
    kView,        // The first parameter's elements in another shape. No kernel is needed.
    kWeight,      // A `constexpr_*` op: evaluated once, and held no wider than it must be, at every precision.
    kRandom,
    kControl,  // Runs blocks, or works on lists, dictionaries or state, through `execute`.
  };

  // What it is for, where planning or the harness must know. They ask this, and never compare names.
  enum class Role : uint8_t {
    kOther,
    kSum,      // `x + y`, elementwise.
    kScaling,  // `x * y`, elementwise.
    kCast,
    kTranspose,
    kSplit,
    kLookup,    // Takes whole slices of `x` by index.
    kRange,     // Its length follows from floats.
    kMeasure,   // Reads the shape of `x`, and none of its elements.
    kRanking,   // Orders the elements of `x`. Which of two equal ones comes first is open.
    kChoice,    // Compares its arguments' elements, so that a small change in one can change a result altogether.
    kRounding,  // The same, where the steps are whole numbers.
    kQuantize,
    kDequantize,
    kBranch,
    kReadState,
    kWriteState,
    kOpaque,  // Its meaning is not in the operation: a custom layer, or a constant.
    kScaledWeight,
    kPaletteWeight,
    kPrunedWeight,
  };

  std::string_view name;
  // The opsets that define it anew. It exists from the first one on.
  std::vector<Opset> versions = {kIos15};
  std::vector<Parameter> parameters;
  Nature nature = Nature::kArithmetic;
  Role role = Role::kOther;
  DTypeRule dtypes = dtype_of("x");
  ShapeRule shapes = shape_of("x");
  // Reads `Call::in` and fills every element of `Call::out`. For `kWeight` it sets `Call::results` instead, in narrow
  // dtypes, so that no weight is ever held as doubles.
  std::function<void(Call&)> reference;
  // Optional. Runs when the arguments' shapes change; an empty result selects the reference kernel.
  std::function<Kernel(Call&)> tuned;
  // For `kControl`, in place of the four above: checks the declared types at load, and sets the results at run time.
  std::function<void(const Call&)> check;
  std::function<void(Call&)> execute;
  // Optional. Says what in these argument values MIL leaves open, so that a device may differ; otherwise empty. Only
  // the harness calls it.
  std::function<std::string(const Call&)> open_behaviour;
  // Optional, and likewise: whether boxes that it reads as centres and sizes look like pairs of corners.
  std::function<bool(const Call&)> is_given_corners;
  // For a sum of products: how many it takes, given the shape of its first result.
  std::function<int64_t(const Call&, const Shape&)> multiply_adds;
  // For docs/ops.md: what milrun does where MIL is silent or a device contradicts it.
  std::string_view reading;
  bool is_extension = false;         // milrun's own: Core ML cannot run it.
  bool takes_any_arguments = false;  // Beside its parameters, and under any name.

  const Parameter* find_parameter(std::string_view parameter_name, Opset opset) const;
};
using Nature = OpDef::Nature;
using Role = OpDef::Role;

OpDef with_role(Role role, OpDef def);

}  // namespace milrun
