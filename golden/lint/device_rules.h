#pragma once

#include <span>

#include "golden/finding.h"
#include "golden/lint/outline.h"

// What Core ML refuses to compile, load or run, by public evidence. No rule was tried on a device for this project.
namespace milrun::golden {

// A: a reproducer with Core ML's error, and a second report or Apple's code. B: one first-hand report, or Apple's code
// or documentation alone. C: inferred or disputed.
enum class Grade : char { kA = 'A', kB = 'B', kC = 'C' };

// One function of a model, as the rules see it.
struct Inspected {
  const Program& program;
  const Function& function;
  std::optional<size_t> listed;  // The position of the enumerated shapes that it is seen at, in place of the defaults.
  Outline outline{function, Outline::Sizes::kDefault, listed};
  Outline at_lowest_sizes{function, Outline::Sizes::kLowest};
  Producers producers = producers_of(function);

  const std::vector<Feature>& inputs() const { return function.interface.inputs; }
  bool is_older_than(Opset opset) const;
};

struct DeviceRule {
  enum class Side : uint8_t { kInput, kOutput, kState };
  // Beyond an ML Program at its default shapes: the description of a pipeline or suppression, or each enumerated shape.
  enum class Reach : uint8_t { kNoFurther, kAnyModel, kListedShapes };

  Rule rule;
  std::string_view name;
  std::string_view condition;
  std::string_view fix;
  Grade grade;
  std::string_view evidence;
  Reach reach = Reach::kNoFurther;
  // It has one of these. Each says what is at fault, or returns nothing.
  std::string (*of_file)(const Program&, const Declaration&) = nullptr;
  std::string (*of_suppression)(const Program&, const Declaration::Suppression&) = nullptr;
  std::string (*of_function)(const Inspected&) = nullptr;
  std::string (*of_feature)(const Inspected&, const Feature&, Side) = nullptr;
  std::string (*of_op)(const Inspected&, const Call&) = nullptr;
  // A program that breaks it, or its nearest neighbour that does not.
  Program (*example)(bool breaks);

  bool refuses() const { return grade != Grade::kC; }
};

std::span<const DeviceRule> interface_rules();
std::span<const DeviceRule> op_rules();
std::span<const DeviceRule> pipeline_rules();
// All of those.
const std::vector<DeviceRule>& device_rules();
// Null for a rule of another kind.
const DeviceRule* device_rule(Rule rule);
bool is_refused(const Finding& finding);

// In all functions and stages, since Core ML compiles them all. What it refuses comes first.
std::vector<Finding> device_findings(const Program& program);

// For examples: one function in MIL's text form, from its list of inputs on.
Program example_program(Opset opset, std::string_view function);

}  // namespace milrun::golden
