#include "runtime/io/pipeline.h"

#include <map>

#include "base/caller.h"
#include "runtime/io/binding.h"
#include "runtime/io/files.h"
#include "runtime/io/naming.h"
#include "runtime/session/inputs.h"
#include "runtime/session/pixels.h"

namespace milrun {
namespace {

template <class Rename>
void renumber(Block& block, const Rename& renamed) {
  for (auto* ids : {&block.inputs, &block.outputs}) std::ranges::transform(*ids, ids->begin(), renamed);
  for (Operation& op : block.operations) {
    for (Argument& argument : op.arguments) argument.value = renamed(argument.value);
    std::ranges::transform(op.results, op.results.begin(), renamed);
    for (Block& nested : op.blocks) renumber(nested, renamed);
  }
}

const Feature* find_named(const std::vector<Feature>& features, std::string_view name) {
  const auto found = std::ranges::find(features, name, &Feature::name);
  return found == features.end() ? nullptr : &*found;
}

bool may_agree(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b,
                            [](int64_t x, int64_t y) { return x == y || x == kUnknownSize || y == kUnknownSize; });
}

Interface loose_ends(const std::vector<Program>& stages) {
  Interface ends;
  std::vector<Feature> known;
  for (const Program& stage : stages) {
    const Interface& interface = stage.function().interface;
    for (const Feature& input : interface.inputs) {
      if (find_named(known, input.name) == nullptr) ends.inputs.push_back(known.emplace_back(input));
      std::erase_if(ends.outputs, [&](const Feature& output) { return output.name == input.name; });
    }
    for (const Feature& output : interface.outputs) ends.outputs.push_back(known.emplace_back(output));
  }
  return ends;
}

class Joiner {
 public:
  Joiner(const std::vector<Program>& stages, Interface described) {
    joined_.interface = std::move(described);
    joined_.interface.states.clear();  // They are the stages' own.
    for (const Program& stage : stages) joined_.opset = std::max(joined_.opset, stage.function().opset);
    for (Feature& input : joined_.interface.inputs) {
      inherit_threshold(stages, input);
      add_input(input, declared_type(stages, input));
    }
  }

  void append(const Function& stage) {
    std::map<ValueId, ValueId> wired;
    for (const ValueId id : stage.body.inputs) wired[id] = source_for(stage, stage[id]);
    const auto first = static_cast<ValueId>(joined_.values.size());
    for (ValueId id = 0; id < std::ssize(stage.values); ++id) {
      // A stage's input has a stand-in that nothing uses, so that all other ids just shift.
      joined_.add_value(wired.contains(id) ? constant_value(Tensor::zeros(kBool, {})) : stage[id]);
    }
    Block body = stage.body;
    renumber(body, [&](ValueId id) { return wired.contains(id) ? wired.at(id) : first + id; });
    std::ranges::move(body.operations, std::back_inserter(joined_.body.operations));
    for (size_t i = 0; i < body.outputs.size(); ++i) {
      const Feature& output = stage.interface.outputs[i];
      sources_[output.name] = {body.outputs[i], output, true};
    }
  }

  Function finish() && {
    for (const Feature& output : joined_.interface.outputs) {
      const auto source = sources_.find(output.name);
      require(source != sources_.end(), "no stage of the pipeline gives its output '", output.name, "'");
      joined_.body.outputs.push_back(in_color_order(source->second.id, source->second.feature, output));
    }
    // Outputs are matched by name from here on, which one that is named like an input would not survive.
    const Interface interface = joined_.interface;
    Function function = with_unique_names(std::move(joined_));
    for (size_t i = 0; i < interface.outputs.size(); ++i) {
      function.interface.outputs[i].name = function[function.body.outputs[i]].name;
    }
    bind_and_check(function, function.interface);
    for (size_t i = 0; i < interface.outputs.size(); ++i)
      function.interface.outputs[i].name = interface.outputs[i].name;
    return function;
  }

 private:
  struct Source {
    ValueId id = 0;
    Feature feature;
    bool is_computed = false;
  };

  static Value constant_value(const Tensor& contents) { return {"", {contents.dtype(), contents.shape()}, contents}; }
  ValueId constant(const Tensor& contents) { return joined_.add_value(constant_value(contents)); }

  // Exporters do not mark a detector's thresholds as optional, but apps leave them out.
  static void inherit_threshold(const std::vector<Program>& stages, Feature& input) {
    for (const Program& stage : stages) {
      const Feature* read = find_named(stage.function().interface.inputs, input.name);
      if (read != nullptr && read->kind == Feature::Kind::kScalar && !input.default_value)
        input.default_value = read->default_value;
    }
  }

  static Type declared_type(const std::vector<Program>& stages, const Feature& input) {
    for (const Program& stage : stages) {
      if (find_named(stage.function().interface.inputs, input.name) == nullptr) continue;
      Type type = input_value(stage.function(), input.name).type;
      // Another stage may read it at the width that the pipeline states.
      if (type.dtype == kFp16 && input.dtype != kFp16) type.dtype = kFp32;
      return type;
    }
    return {input.dtype, input.is_flexible() ? std::nullopt : input.shape};
  }

  void add_input(const Feature& feature, const Type& type) {
    joined_.body.inputs.push_back(joined_.add_value({feature.name, type}));
    sources_[feature.name] = {joined_.body.inputs.back(), feature};
  }

  ValueId apply(const std::string& op_type, ValueId x, std::vector<Argument> arguments, const Type& result) {
    arguments.push_back({"x", x});
    const ValueId id = joined_.add_value({joined_[x].name + "_" + op_type, result});
    joined_.body.operations.push_back(
        {.type = op_type, .opset = joined_.opset, .arguments = std::move(arguments), .results = {id}});
    return id;
  }

  ValueId in_color_order(ValueId id, const Feature& from, const Feature& to) {
    const bool is_image = from.kind == Feature::Kind::kImage;
    require(is_image == (to.kind == Feature::Kind::kImage), "'", to.name, "' is an image on one side only");
    if (!is_image || from.color_space == to.color_space || channel_count(from.color_space) == 1) return id;
    return apply("reverse", id, {{"axes", constant(Tensor::of(kInt32, {1}, {1}))}}, Type(joined_[id].type));
  }

  ValueId as_bytes(ValueId id) {
    const Type type = joined_[id].type;
    if (!is_float(type.dtype)) return id;
    const ValueId black = constant(Tensor::scalar(type.dtype, 0));
    const ValueId white = constant(Tensor::scalar(type.dtype, 255));
    return apply("round", apply("clip", id, {{"alpha", black}, {"beta", white}}, type), {}, type);
  }

  ValueId in_type(ValueId id, const Value& wanted) {
    Type type = joined_[id].type;
    // The interface has no scalars, and calls one [1].
    const auto is_single = [](const Type& t) { return t.shape == Shape() || t.shape == Shape{1}; };
    if (type.is_tensor() && is_single(type) && is_single(wanted.type) && type.shape != wanted.type.shape) {
      const char* op_type = type.shape == Shape() ? "expand_dims" : "squeeze";
      type.shape = wanted.type.shape;
      id = apply(op_type, id, {{"axes", constant(Tensor::zeros(kInt32, {1}))}}, type);
    }
    const bool shapes_agree =
        !type.has_static_shape() || !wanted.type.shape || may_agree(*type.shape, *wanted.type.shape);
    require(type.kind == wanted.type.kind && shapes_agree && (type.is_tensor() || type == wanted.type), "it takes '",
            wanted.name, "' as ", wanted.type, ", but is given ", type);
    if (type.dtype == wanted.type.dtype) return id;
    type.dtype = wanted.type.dtype;
    return apply("cast", id, {{"dtype", constant(Tensor::of_strings({}, {str(type.dtype)}))}}, type);
  }

  ValueId source_for(const Function& stage, const Value& input) {
    const bool is_state = input.type.kind == Type::Kind::kState;
    const Feature& feature = *find_named(is_state ? stage.interface.states : stage.interface.inputs, input.name);
    if (is_state && !sources_.contains(input.name))
      add_input(joined_.interface.states.emplace_back(feature), input.type);
    const auto found = sources_.find(input.name);
    if (found == sources_.end()) {
      require(feature.default_value && feature.shape, "its input '", input.name,
              "' is neither an input of the pipeline nor an output of an earlier stage");
      return constant(Tensor::full(input.type.dtype, *feature.shape, *feature.default_value));
    }
    const Source& source = found->second;
    ValueId id = in_color_order(source.id, source.feature, feature);
    if (source.is_computed && has_8_bit_pixels(source.feature)) id = as_bytes(id);
    return in_type(id, input);
  }

  Function joined_;
  std::map<std::string, Source> sources_;
};

Program join_pipeline(std::vector<Program> stages, Interface described) {
  require(!stages.empty(), "the pipeline has no stage");
  Joiner joiner(stages, described.outputs.empty() ? loose_ends(stages) : std::move(described));
  for (size_t i = 0; i < stages.size(); ++i) {
    within(str("pipeline stage ", i), [&] { joiner.append(stages[i].function()); });
  }
  Program program;
  program.functions.push_back(std::move(joiner).finish());
  program.stages = std::move(stages);
  return program;
}

}  // namespace

Program read_pipeline(const std::vector<std::string>& names, const Stage& wanted,
                      const std::function<Program(int, const Stage&)>& read, Interface described) {
  const size_t slash = std::min(wanted.path.find('/'), wanted.path.size());
  const std::string first = wanted.path.substr(0, slash);
  const Stage rest{wanted.path.substr(std::min(slash + 1, wanted.path.size())), wanted.is_optional};
  std::vector<Program> stages;
  std::vector<std::string> choices;
  for (int i = 0; i < std::ssize(names); ++i) {
    const auto read_stage = [&] { return within(str("pipeline stage ", i), [&] { return read(i, rest); }); };
    if (wanted.path.empty()) {
      stages.push_back(read_stage());
    } else if (first == str(i) || first == names[i]) {
      return read_stage();
    }
    choices.push_back(str(i, " (", names[i], ")"));
  }
  require(wanted.path.empty(), "the pipeline has no stage '", first, "'; it has: ", join(choices));
  return join_pipeline(std::move(stages), std::move(described));
}

void require_no_stage(const Stage& wanted) {
  require(wanted.path.empty() || wanted.is_optional, "it is no pipeline, so ", option_name("stage"), " has no stage '",
          wanted.path, "' to choose");
}

}  // namespace milrun
