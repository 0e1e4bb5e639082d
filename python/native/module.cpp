// milrun._native. Its contract is python/milrun/_native.pyi.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unordered_map.h>
#include <nanobind/stl/vector.h>

#include "base/choice.h"
#include "cli/app.h"
#include "golden/experiment/package_source.h"
#include "golden/fixes/costs.h"
#include "golden/lint/device_rules.h"
#include "golden/report/check_report.h"
#include "golden/report/rules.h"
#include "golden/sources/torchscript_rules.h"
#include "python/native/predictor.h"
#include "python/native/python_source.h"
#include "python/native/question.h"
#include "runtime/io/model.h"

namespace milrun::python {
namespace {

using namespace nb::literals;
using ModulesByValue = std::unordered_map<std::string, std::string>;

// A model's file, with the choices that `load` and `parity` share.
struct Loaded {
  Caller caller;
  std::shared_ptr<const Program> program;
  RunOptions options;
  std::unique_ptr<Predictor> predictor;
};

Loaded* load(const std::filesystem::path& path, const std::string& stage, bool is_stage_optional,
             const std::string& function, const std::string& precision, const std::string& kernels, int threads,
             uint64_t seed, const std::unordered_map<std::string, int64_t>& limits) {
  const auto limit = [&](const char* name) {
    return limits.contains(name) ? std::optional(limits.at(name)) : std::nullopt;
  };
  const Caller caller =
      Caller::with_limits(FrontEnd::kPython, {limit("max_memory"), limit("max_tensor_size"), limit("max_unpacked_size"),
                                              limit("max_nesting"), limit("max_loop_iterations")});
  const WithoutGil unlocked(caller);
  const PlanOptions plan{.function = function,
                         .precision = choice_named("precision", precision, kPrecisions),
                         .kernels = choice_named("kernels", kernels, {KernelSet::kTuned, KernelSet::kReference})};
  const RunOptions options{plan, {.threads = threads, .seed = seed}};
  const std::shared_ptr<const Program> program = load_model(path, {stage, is_stage_optional});
  return new Loaded{caller, program, options, std::make_unique<Predictor>(program, options)};
}

nb::list describe(const std::vector<Feature>& features) {
  constexpr const char* kKinds[] = {"array", "image", "scalar", "dictionary"};
  nb::list rows;
  for (const Feature& feature : features) {
    std::optional<std::vector<int64_t>> sizes;
    if (feature.shape) sizes.emplace(feature.shape->begin(), feature.shape->end());
    std::vector<std::pair<int64_t, int64_t>> ranges;
    for (const SizeRange range : feature.size_ranges) ranges.emplace_back(range.lowest, range.highest);
    std::vector<std::vector<int64_t>> enumerated;
    for (const Shape& shape : feature.enumerated_shapes) enumerated.emplace_back(shape.begin(), shape.end());
    rows.append(nb::make_tuple(to_python(feature.name), kKinds[static_cast<int>(feature.kind)],
                               to_python(name_of(feature.dtype)), sizes, ranges, enumerated));
  }
  return rows;
}

nb::tuple interface(const Loaded& model) {
  nb::list functions;
  for (const Function& function : model.program->functions) functions.append(to_python(function.name));
  const Interface& features = model.predictor->function().interface;
  return nb::make_tuple(functions, describe(features.inputs), describe(features.outputs), describe(features.states));
}

nb::dict predict(Loaded& model, nb::handle inputs, SharedState* state,
                 const std::optional<std::vector<std::string>>& intermediates) {
  Features features = features_from(inputs);
  {
    const WithoutGil unlocked(model.caller);
    features = model.predictor->predict(std::move(features), state, intermediates);
  }
  return to_python(features);
}

nb::object read_state(const Loaded& model, SharedState& state, const std::string& name) {
  Tensor contents;
  {
    const WithoutGil unlocked(model.caller);
    contents = model.predictor->read_state(state, name);
  }
  return to_python(contents);
}

void write_state(const Loaded& model, SharedState& state, const std::string& name, nb::handle value) {
  const Tensor contents = tensor_from(value);
  const WithoutGil unlocked(model.caller);
  model.predictor->write_state(state, name, contents);
}

void add_module(golden::Finding& finding, const ModulesByValue& modules) {
  const auto found = modules.find(finding.op);
  if (finding.has("module") && found != modules.end() && !found->second.empty()) finding.set({"module", found->second});
}

// The converter's own record stands in where the source's trace could not tell the module.
void add_modules(golden::Diagnosis& diagnosis, const ModulesByValue& modules) {
  const auto fill = [&](std::string& module, const std::string& value) {
    if (const auto found = modules.find(value); module.empty() && found != modules.end()) module = found->second;
  };
  if (!diagnosis.source_op) fill(diagnosis.module, diagnosis.culprit);
  for (golden::OpReport& op : diagnosis.ops) fill(op.module, op.name);
  for (golden::Cost& cost : diagnosis.costs) fill(cost.module, cost.op);
}

// `source` is None, another loaded model, or a `milrun.sources.source.Source`.
std::unique_ptr<golden::SourceModel> source_from(const nb::object& source) {
  if (source.is_none()) return nullptr;
  if (!nb::isinstance<Loaded>(source)) return std::make_unique<PythonSource>(source);
  const auto& reference = nb::cast<const Loaded&>(source);
  return std::make_unique<golden::PackageSource>(reference.program, reference.options);
}

golden::Report parity(const Loaded& model, const nb::object& source, nb::handle inputs, nb::handle asked,
                      const ModulesByValue& modules) {
  const golden::ParityOptions options = options_from(asked, model.predictor->function(), model.options);
  const golden::Steps steps = steps_from(inputs);
  const std::unique_ptr<golden::SourceModel> adapted = source_from(source);
  const WithoutGil unlocked(model.caller);
  golden::Report report = golden::check_parity(model.program, adapted.get(), steps, options);
  add_module(report.summary, modules);
  add_modules(report.diagnosis, modules);
  for (golden::Finding& warning : report.warnings) add_module(warning, modules);
  return report;
}

nb::tuple check(const Loaded& model, const std::string& name, const ModulesByValue& modules) {
  const CallerScope scope(model.caller);
  golden::ModelCheck found = golden::check_model(*model.program, model.options.plan.function);
  found.model = name;
  for (golden::Finding& finding : found.findings) add_module(finding, modules);
  for (golden::OpPlacement& op : found.ops) {
    if (modules.contains(op.name) && !modules.at(op.name).empty()) op.module = modules.at(op.name);
  }
  return nb::make_tuple(to_python(to_json(found)), to_python(to_text(found)), to_python(to_html(found)));
}

nb::list refusals(const Loaded& model) {
  nb::list sentences;
  for (const golden::Finding& finding : golden::device_findings(*model.program)) {
    if (is_refused(finding)) sentences.append(to_python(sentence_with_op(finding)));
  }
  return sentences;
}

nb::str costs(const Loaded& model, const nb::object& source, nb::handle given) {
  const Function& function = model.predictor->function();
  std::vector<golden::Steps> samples;
  for (const nb::handle sample : given) {
    for (golden::Sample& part : golden::accept_sample(function, sample_from(function, sample), Fit::kCrop)) {
      if (!part.problem) samples.push_back(std::move(part.inputs));
    }
  }
  const std::unique_ptr<golden::SourceModel> adapted = source_from(source);
  std::vector<golden::Cost> found;
  {
    const WithoutGil unlocked(model.caller);
    golden::Experiment experiment(model.program, adapted.get(), model.options);
    if (!samples.empty())
      golden::measure_costs({experiment, golden::inputs_for_source(experiment, samples[0], {})[0]}, samples, found);
  }
  return to_python(golden::to_json(found));
}

golden::Report app_report(nb::handle outcomes, const std::vector<std::pair<std::string, golden::Report>>& models,
                          nb::handle question, std::string shown) {
  std::vector<golden::AppItem> items;
  for (const nb::handle outcome : outcomes) items.push_back(app_item_from(outcome));
  golden::Report report = golden::judge_app(items, models, criteria_from(question));
  report.app_results = std::move(shown);
  return report;
}

nb::list sample_files(const Loaded& model, const std::filesystem::path& folder) {
  return nb::list(nb::cast(golden::sample_files(model.predictor->function(), folder)));
}

nb::tuple render(golden::Report& report, const std::string& model, const std::string& source) {
  const CallerScope scope({FrontEnd::kPython});
  report.model = model;
  report.source = source;
  for (Features& step : report.inputs) {
    for (NamedDatum& input : step) input.datum = input.tensor().clone();
  }
  return nb::make_tuple(to_python(to_json(report)), to_python(to_text(report)),
                        to_python(to_text(report, golden::Detail::kVerbose)), to_python(to_html(report)),
                        to_python(report.inputs));
}

// Keeps the GIL throughout, since `milrun test` forks.
int run_command_line(const std::vector<nb::bytes>& arguments) {
  std::vector<const char*> words{"milrun"};
  for (const nb::bytes& argument : arguments) words.push_back(argument.c_str());
  PythonTorch torch;
  return cli::run(static_cast<int>(words.size()), words.data(), torch);
}

void raise_as_own_error(const std::exception_ptr& thrown, void* /*payload*/) {
  const auto raise = [](const char* type, std::string_view message) {
    PyErr_SetObject(nb::module_::import_("milrun").attr(type).ptr(), to_python(message).ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const std::bad_alloc&) {
    raise("LimitError", "out of memory");
  } catch (const LimitReached& limit) {
    raise("LimitError", limit.what());
  } catch (const std::exception& error) {
    raise("Error", error.what());
  }
}

void bind_listener(const nb::module_& module) {
  using Listener = golden::SourceListener;
  const auto on_result = [](Listener& self, const std::string& op, const std::string& place, const std::string& file,
                            int line, const std::vector<Listener::Id>& arguments, const std::string& name,
                            nb::handle value, const std::vector<double>& numbers) {
    return self.on_result({op, place, file, line, numbers}, arguments, name, tensor_from(value));
  };
  nb::class_<Listener>(module, "Listener")
      .def("on_input", [](Listener& self, nb::handle value) { return self.on_input(tensor_from(value)); })
      .def("on_weight", [](Listener& self, const std::string& name,
                           nb::handle value) { return self.on_weight(name, tensor_from(value)); })
      .def("on_result", on_result)
      .def("on_output", &Listener::on_output);
}

void bind_torchscript_rules(nb::module_& module) {
  module.def("why_no_torchscript", [](const std::filesystem::path& file, const std::string& cause, bool for_python) {
    const CallerScope scope({for_python ? FrontEnd::kPython : FrontEnd::kCommandLine});
    return to_python(golden::why_no_torchscript(file, cause));
  });
  module.def("cause_in", golden::cause_in);
  module.def("tells_of_no_memory", [](const std::string& message) { return golden::tells_of_no_memory(message); });
  module.def("traced_origin", [](const std::string& stack) {
    golden::SourceOp op;
    golden::find_traced_origin(stack, op);
    return std::pair(op.file, op.line);
  });
}

void bind(nb::module_& module) {
  nb::set_leak_warnings(false);  // A model that a daemon thread or a cache still holds at exit is no leak.
  nb::register_exception_translator(raise_as_own_error);
  module.attr("version") = MILRUN_VERSION;
  module.def("load", load, nb::rv_policy::take_ownership);
  module.def("error_report", [](nb::handle rule, nb::handle facts) {
    return golden::Report{golden::decide(finding_from(rule, facts))};
  });
  module.def("app_report", app_report);
  module.def("error_share", [](nb::handle actual, nb::handle expected) {
    return golden::error_share(golden::target_for(tensor_from(expected)), tensor_from(actual));
  });
  module.attr("default_budget") = golden::policy::kDefaultBudget;
  module.attr("repeatable_share") = golden::policy::kRepeatableShare;
  module.def("run_command_line", run_command_line);
  nb::class_<SharedState>(module, "State").def(nb::init<>());
  nb::class_<golden::SourceMemory>(module, "SourceMemory").def(nb::init<>());
  nb::class_<golden::Report>(module, "Report")
      .def("render", render)
      .def("add_size",
           [](golden::Report& report, const std::string& name, int64_t bytes, const std::string& metric, double value,
              bool is_uniform,
              bool is_chosen) { report.sizes.push_back({name, bytes, metric, value, is_uniform, is_chosen}); })
      .def("set_repairs", [](golden::Report& report, golden::Names repairs) { report.repairs = std::move(repairs); })
      .def("gravity", [](const golden::Report& report) { return golden::gravity_of(report.summary); })
      .def("failing_model",
           [](const golden::Report& report) {
             return report.summary.has("part") ? report.summary.get<std::string>("part") : "";
           })
      .def("set_mistake", [](golden::Report& report, nb::handle rule,
                             nb::handle facts) { report.diagnosis = {.mistake = finding_from(rule, facts)}; })
      .def("set_source_op",
           [](golden::Report& report, const std::string& op, const std::string& place, const std::string& file,
              int line) {
             report.diagnosis.source_op = {op, place, file, line};
             report.diagnosis.module = place;
           })
      .def("add_hint", [](golden::Report& report, nb::handle rule, nb::handle facts) {
        report.diagnosis.hints.push_back(finding_from(rule, facts));
      });
  nb::class_<Loaded>(module, "Model")
      .def("interface", interface)
      .def("predict", predict, "inputs"_a, "state"_a.none(), "intermediates"_a.none())
      .def("read_state", read_state)
      .def("write_state", write_state)
      .def("check", check)
      .def("refusals", refusals)
      .def("costs", costs)
      .def("sample_files", sample_files)
      .def("parity", parity, "source"_a.none(), "inputs"_a, "question"_a, "modules"_a);
  bind_listener(module);
  bind_torchscript_rules(module);
}

}  // namespace
}  // namespace milrun::python

NB_MODULE(_native, module) { milrun::python::bind(module); }  // NOLINT(performance-unnecessary-value-param)
