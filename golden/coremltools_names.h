#pragma once

#include <string>
#include <vector>

#include "golden/finding.h"
#include "runtime/ir/program.h"

// What the names that coremltools gives to ops and values mean. No other file knows.
namespace milrun::golden {

// Whether a MIL value was named after a value of the source.
bool is_named_after(const std::string& mil_name, const std::string& source_name);

// The module that has a weight of this name, whether that is the source's or what coremltools made of it.
std::string module_of_weight(const std::string& name);
// The same for an op that has such a weight, and otherwise empty.
std::string module_of_op(const Function& function, const Operation& op);

// coremltools puts these in around the ops that it moves to fp16, and takes them out around the ones that it keeps.
bool is_inserted_cast(const Function& function, const Operation& op);

// Passes that follow the one with the selector make, move or rename such ops.
bool is_rewritten_after_selector(const Operation& op);

// The leading ops that apply an image's scale and bias, in order. Compressing a model fuses them into a `batch_norm`
// if each colour has its own scale.
std::vector<const Operation*> preprocessing_ops(const Function& function, const std::string& image);

// What an `op_selector` must refuse for these ops to stay at fp32: the fact `selector_names`, and `spares_transposes`
// if one of them can only be told by its type.
Facts selector_facts(const Function& function, const std::vector<const Operation*>& ops);

}  // namespace milrun::golden
