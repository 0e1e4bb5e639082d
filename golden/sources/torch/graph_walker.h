#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <vector>

#include "golden/sources/source.h"

namespace torch::jit {
struct Module;
}

namespace milrun::golden {

using Forward = std::function<c10::IValue(std::vector<c10::IValue> arguments)>;

// Runs a TorchScript module node by node, which libtorch's own executor cannot do: at fp64 without holding a widened
// copy of the weights, or while telling a listener of every tensor. The module is left as it was. Buffers start from
// their present values, and keep what one call writes for the next. `listener` may be null.
Forward walk_graph(const torch::jit::Module& module, bool at_fp64, SourceListener* listener);

// Calls `visit(key, leaf)` for whatever is nested in tuples, lists and dictionaries, in order. The key is that of the
// dictionary entry which directly holds the leaf, or empty.
void for_each_leaf(const c10::IValue& value, const std::function<void(const std::string&, const c10::IValue&)>& visit,
                   const std::string& key = {});

}  // namespace milrun::golden
