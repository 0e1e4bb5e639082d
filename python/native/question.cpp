#include "python/native/question.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/choice.h"
#include "golden/report/rules.h"
#include "python/native/python_source.h"
#include "runtime/io/files.h"

namespace milrun::python {
namespace {

bool is_keyboard_interrupt(const std::exception_ptr& thrown) try {
  std::rethrow_exception(thrown);
} catch (const nb::python_error& error) {
  const nb::gil_scoped_acquire gil;
  if (!error.matches(PyExc_KeyboardInterrupt)) return false;
  nb::module_::import_("milrun.base.failures").attr("forget_interrupts")();
  return true;
} catch (...) {
  return false;
}

golden::OwnMetric own_metric(std::string name, nb::handle function) {
  const auto measure = [function](const std::string& output, const Tensor& actual, const Tensor& expected) {
    return in_python([&] {
      return nb::cast<std::optional<double>>(
          function(to_python(output), to_python(actual.clone()), to_python(expected.clone())));
    });
  };
  return {std::move(name), measure};
}

}  // namespace

golden::Sample sample_from(const Function& function, nb::handle sample) {
  golden::Sample read = golden::sample_of(nb::cast<std::string>(sample.attr("name")), [&] {
    const auto problem = nb::cast<std::string>(sample.attr("problem"));
    require(problem.empty(), problem);
    const nb::object file = sample.attr("file");
    PythonTorch front_end;
    return file.is_none() ? steps_from(sample.attr("steps"))
                          : golden::read_sample_file(function, nb::cast<std::filesystem::path>(file), front_end);
  });
  if (nb::cast<bool>(sample.attr("ends_early"))) {
    read.problem->rule = golden::Rule::kDataEndedEarly;
    read.provenance = golden::Provenance::kModel;
  }
  read.next_tokens = nb::cast<std::vector<std::vector<int64_t>>>(sample.attr("next_tokens"));
  return read;
}

golden::Finding finding_from(nb::handle rule, nb::handle facts) {
  golden::Finding finding{golden::rule_named(nb::cast<std::string>(rule))};
  for (const auto& [key, value] : nb::cast<nb::dict>(facts)) {
    const auto name = nb::cast<std::string>(key);
    finding.set(nb::isinstance<nb::int_>(value) ? golden::Fact{name, nb::cast<int64_t>(value)}
                                                : golden::Fact{name, nb::cast<std::string>(value)});
  }
  return finding;
}

golden::Criteria criteria_from(nb::handle question) {
  const auto field = [&](const char* name) -> nb::object { return question.attr(name); };
  golden::Criteria criteria;
  criteria.budget = nb::cast<std::optional<double>>(field("budget")).value_or(criteria.budget);
  if (const auto tolerance = nb::cast<std::optional<std::pair<double, double>>>(field("tolerance")))
    criteria.tolerance = {tolerance->first, tolerance->second};
  for (const nb::handle wanted : field("requirements")) {
    const auto metric = nb::cast<std::string>(wanted[1]);
    criteria.requirements.push_back({nb::cast<std::string>(wanted[0]), metric, nb::cast<double>(wanted[2]),
                                     nb::cast<std::optional<bool>>(wanted[3]).value_or(golden::is_better_low(metric))});
  }
  criteria.strict = nb::cast<bool>(field("strict"));
  criteria.ignored = golden::rules_to_ignore(nb::cast<golden::Names>(field("ignore")));
  return criteria;
}

golden::AppItem app_item_from(nb::handle outcome) {
  golden::AppItem item{nb::cast<std::string>(outcome.attr("name")),
                       {},
                       nb::cast<int64_t>(outcome.attr("compared")),
                       nb::cast<double>(outcome.attr("error")),
                       nb::cast<std::map<std::string, double>>(outcome.attr("metrics"))};
  for (const nb::handle finding : outcome.attr("findings"))
    item.findings.push_back(finding_from(finding[0], finding[1]));
  return item;
}

golden::ParityOptions options_from(nb::handle question, const Function& function, const RunOptions& run) {
  const auto field = [&](const char* name) -> nb::object { return question.attr(name); };
  golden::ParityOptions options{run, {criteria_from(question)}};
  options.judge.originals = features_from(field("originals"));
  if (const nb::handle memory = field("source_memory"); !memory.is_none())
    options.source_memory = nb::cast<golden::SourceMemory*>(memory);
  options.list_ops = nb::cast<bool>(field("explain"));
  options.time_limit = nb::cast<std::optional<double>>(field("time_limit")).value_or(options.time_limit);
  options.judge.metrics.labels = nb::cast<golden::Names>(field("labels"));
  for (const nb::handle own : field("metrics"))
    options.judge.metrics.own.push_back(own_metric(nb::cast<std::string>(own[0]), nb::object(own[1])));
  for (const nb::handle probe : field("probes")) {
    const auto name = nb::cast<std::string>(probe[0]);
    options.judge.colour_maps[name] = within(str("the preprocessing of '", name, "'"), [&] {
      return golden::ColourMap::fit(tensor_from(probe[1]), tensor_from(probe[2]), nb::cast<bool>(probe[3]));
    });
  }
  if (const nb::handle show = field("show"); !show.is_none())
    options.show = [show](const std::string& line) { in_python([&] { show(to_python(line)); }); };
  golden::TrialOptions& trials = options.trials;
  trials.fit = choice_named("fit", nb::cast<std::string>(field("fit")), {Fit::kCrop, Fit::kStretch, Fit::kPad});
  trials.only_given = nb::cast<bool>(field("only_given"));
  trials.only_measures = nb::cast<bool>(field("only_measures"));
  trials.is_interrupt = is_keyboard_interrupt;
  for (const nb::handle known : field("known")) trials.known.push_back(finding_from(known[0], known[1]));
  for (const nb::handle variation : field("variations")) {
    trials.variations.push_back(sample_from(function, variation));
    trials.variations.back().provenance = golden::Provenance::kVaried;
    trials.variations.back().may_not_fit_together = true;
  }
  if (const nb::handle check = field("check_picture"); !check.is_none()) {
    trials.check_picture = [check](const std::string& input, const Tensor& pixels) {
      in_python([&] { check(to_python(input), to_python(pixels)); });
    };
  }
  if (const nb::handle data = field("data"); !data.is_none()) {
    const auto next = [data, &function] {
      return in_python([&] {
        const nb::object sample = data.attr("next")();
        return sample.is_none() ? std::nullopt : std::optional(sample_from(function, sample));
      });
    };
    trials.data = {next, nb::cast<int64_t>(data.attr("size"))};
  }
  return options;
}

}  // namespace milrun::python
