#pragma once

#include <functional>
#include <optional>

#include "runtime/ops/call.h"

namespace milrun::golden {

// What is known of a function's values without its inputs: their shapes at one choice of the flexible sizes, and the
// elements of the small ones that follow from sizes and constants. It reads no weight.
class Outline {
 public:
  enum class Sizes : uint8_t { kDefault, kLowest, kHighest };

  // With `listed`, each input that has enumerated shapes takes the one at that position.
  explicit Outline(const Function& function, Sizes sizes = Sizes::kDefault, std::optional<size_t> listed = {});

  // Null where it depends on data.
  const Shape* shape(ValueId id) const { return known_[id] ? &std::get<Tensor>(*known_[id]).shape() : nullptr; }
  // Empty unless all are known.
  std::vector<Shape> result_shapes(const Operation& op) const;
  bool has_elements(ValueId id) const { return known_[id] && std::get<Tensor>(*known_[id]).defined(); }

  // Calls `question` on the op with what is known. False if it needs more, or if the op refuses its arguments.
  bool ask(const Operation& op, const std::function<void(Call&)>& question) const;

  // The first op of the function's own block that refuses its arguments at these sizes, and why.
  const Operation* stuck_at = nullptr;
  std::string refusal;

 private:
  void with_call(const Operation& op, const std::function<void(Call&)>& work) const;
  void follow(const Operation& op, bool always_runs);
  void evaluate(const Operation& op, std::span<const Shape> shapes);

  const Function& function_;
  std::vector<std::optional<Datum>> known_;
};

}  // namespace milrun::golden
