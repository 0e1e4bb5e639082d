#include "python/native/question.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/choice.h"
#include "runtime/io/files.h"

namespace milrun::python {
namespace {

// Over a `milrun._data.Samples`.
class PythonData : public golden::DataSet {
 public:
  PythonData(const Function& function, nb::handle samples)
      : function_(function), samples_(samples), size_(nb::cast<int64_t>(samples.attr("size"))) {}

  std::optional<golden::DataSample> next() override {
    return in_python([&] {
      const nb::object sample = samples_.attr("next")();
      return sample.is_none() ? std::nullopt : std::optional(sample_from(function_, sample));
    });
  }
  int64_t size() const override { return size_; }

 private:
  const Function& function_;
  nb::handle samples_;
  int64_t size_;
};

bool is_keyboard_interrupt(const std::exception_ptr& thrown) try {
  std::rethrow_exception(thrown);
} catch (const nb::python_error& error) {
  const nb::gil_scoped_acquire gil;
  if (!error.matches(PyExc_KeyboardInterrupt)) return false;
  nb::module_::import_("milrun._failures").attr("forget_interrupts")();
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

golden::DataSample sample_from(const Function& function, nb::handle sample) {
  auto name = nb::cast<std::string>(sample.attr("name"));
  if (const nb::object file = sample.attr("file"); !file.is_none())
    return golden::read_sample(function, nb::cast<std::filesystem::path>(file), std::move(name));
  golden::DataSample read{std::move(name), steps_from(sample.attr("steps")),
                          nb::cast<std::string>(sample.attr("problem")),
                          nb::cast<std::vector<std::vector<int64_t>>>(sample.attr("next_tokens"))};
  // A loader may fill the same memory with its next sample.
  for (Features& step : read.inputs) {
    for (NamedDatum& input : step) input.datum = input.tensor().clone();
  }
  return read;
}

Question::Question(nb::handle question, const Function& function, const RunOptions& run) : options_{run} {
  const auto field = [&](const char* name) -> nb::object { return question.attr(name); };
  golden::Criteria& criteria = options_.judge.criteria;
  criteria.budget = nb::cast<std::optional<double>>(field("budget")).value_or(criteria.budget);
  if (const auto tolerance = nb::cast<std::optional<std::pair<double, double>>>(field("tolerance")))
    criteria.tolerance = {tolerance->first, tolerance->second};
  for (const nb::handle wanted : field("requirements")) {
    const auto metric = nb::cast<std::string>(wanted[1]);
    criteria.requirements.push_back({nb::cast<std::string>(wanted[0]), metric, nb::cast<double>(wanted[2]),
                                     nb::cast<std::optional<bool>>(wanted[3]).value_or(golden::is_better_low(metric))});
  }
  options_.strict = nb::cast<bool>(field("strict"));
  options_.list_ops = nb::cast<bool>(field("explain"));
  options_.time_limit = nb::cast<std::optional<double>>(field("time_limit")).value_or(options_.time_limit);
  options_.metrics.labels = nb::cast<golden::Names>(field("labels"));
  for (const nb::handle own : field("metrics"))
    options_.metrics.own.push_back(own_metric(nb::cast<std::string>(own[0]), nb::object(own[1])));
  for (const nb::handle probe : field("probes")) {
    const auto name = nb::cast<std::string>(probe[0]);
    options_.judge.colour_maps[name] = within(str("the preprocessing of '", name, "'"), [&] {
      return golden::ColourMap::fit(tensor_from(probe[1]), tensor_from(probe[2]), nb::cast<bool>(probe[3]));
    });
  }
  if (const nb::handle show = field("show"); !show.is_none())
    options_.show = [show](const std::string& line) { in_python([&] { show(to_python(line)); }); };
  take_data(question, function);
}

void Question::take_data(nb::handle question, const Function& function) {
  options_.data_options.fit =
      choice_named("fit", nb::cast<std::string>(question.attr("fit")), {Fit::kCrop, Fit::kStretch, Fit::kPad});
  options_.data_options.is_interrupt = is_keyboard_interrupt;
  const nb::object data = question.attr("data");
  if (nb::isinstance<nb::str>(data)) {
    data_ = std::make_unique<golden::DataFolder>(function, nb::cast<std::filesystem::path>(data));
  } else if (!data.is_none()) {
    data_ = std::make_unique<PythonData>(function, data);
  }
  options_.data = data_.get();
}

}  // namespace milrun::python
