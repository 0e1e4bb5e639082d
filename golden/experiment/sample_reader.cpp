#include "golden/experiment/sample_reader.h"

#include <utility>

#include "kernels/tuned/scratch.h"
#include "runtime/session/inputs.h"
#include "runtime/session/pixels.h"

namespace milrun::golden {
namespace {

Finding unreadable(const Error& error) { return {Rule::kUnreadableSamples, {{"message", error.what()}}}; }

// Where an item of a `Dataset` lacks it.
void add_batch_axis(const Function& function, NamedDatum& input) {
  const Feature& feature = input_feature(function, input.name);
  const Tensor& tensor = input.tensor();
  const bool is_picture = feature.kind == Feature::Kind::kImage && are_pixels(tensor);
  if (is_picture || !feature.shape || feature.shape->rank() != tensor.rank() + 1) return;
  Shape shape{1};
  for (const int64_t size : tensor.shape()) shape.push_back(size);
  if (allows_shape(feature, input_value(function, input.name).type, shape)) input.datum = tensor.reshaped(shape);
}

// How many of the model's own batches a step holds; 1 unless all its inputs agree.
int64_t batches_in(const Function& function, const Features& step) {
  std::optional<int64_t> batches;
  for (const NamedDatum& input : step) {
    const std::optional<Shape>& usual = input_feature(function, input.name).shape;
    const Shape& shape = input.tensor().shape();
    if (!usual || shape.rank() == 0 || usual->rank() != shape.rank() || (*usual)[0] <= 0 || shape[0] % (*usual)[0] != 0)
      return 1;
    if (batches.value_or(shape[0] / (*usual)[0]) != shape[0] / (*usual)[0]) return 1;
    batches = shape[0] / (*usual)[0];
  }
  return std::max<int64_t>(batches.value_or(1), 1);
}

Tensor batch_of(const Tensor& whole, int64_t batch, int64_t batches) {
  const void* start = tuned::skip_bytes(whole.data(), batch * (whole.size_bytes() / batches));
  return {whole.dtype(), whole.shape().with(0, whole.shape()[0] / batches), {whole.storage(), start}};
}

std::vector<Sample> accepted_parts(const Function& function, Sample sample, Fit fit) {
  require(!sample.inputs.empty(), "it is empty");
  try {
    for (Features& step : sample.inputs) {
      for (NamedDatum& input : step) add_batch_axis(function, input);
      step = accept_inputs(function, fit_pictures(function, step, fit), Rounding::kLeftToTheRun);
    }
    return {std::move(sample)};
  } catch (const Error&) {
    if (sample.inputs.size() > 1 || batches_in(function, sample.inputs[0]) == 1) throw;
  }
  std::vector<Sample> parts;
  for (int64_t batch = 0, batches = batches_in(function, sample.inputs[0]); batch < batches; ++batch) {
    Features step = sample.inputs[0];
    for (NamedDatum& input : step) input.datum = batch_of(input.tensor(), batch, batches);
    parts.push_back({str(sample.name, "[", batch, "]"),
                     sample.provenance,
                     {accept_inputs(function, step, Rounding::kLeftToTheRun)}});
  }
  return parts;
}

}  // namespace

Sample sample_of(std::string name, const std::function<Steps()>& read) try {
  return {.name = name, .inputs = read()};
} catch (const Error& error) {
  return {.name = std::move(name), .problem = unreadable(error)};
}

std::vector<Sample> accept_sample(const Function& function, Sample sample, Fit fit) try {
  return sample.problem ? std::vector{sample} : accepted_parts(function, sample, fit);
} catch (const Error& error) {
  if (sample.provenance != Provenance::kData) throw;
  return {{.name = std::move(sample.name), .problem = unreadable(error)}};
}

SampleReader::SampleReader(const Function& function, SourceModel* source, const Steps& inputs, DataSet data, Fit fit,
                           uint64_t seed)
    : function_(function), data_(std::move(data)), fit_(fit) {
  if (inputs.empty() && !data_.next) {
    after_data_ = draw_samples(function, source, seed);
    return;
  }
  const Sample given{"the inputs", data_.next ? Provenance::kExample : Provenance::kInputs, inputs};
  if (source != nullptr && source->is_recording()) {
    after_data_ = {given};  // Its outputs have the shapes of these very inputs.
  } else if (!inputs.empty()) {
    after_data_ = accept_sample(function, given, fit);
  }
  std::ranges::move(draw_probes(function, source, seed), std::back_inserter(after_data_));
}

std::optional<Sample> SampleReader::next() {
  if (ready_.empty()) {
    std::optional<Sample> item = data_.next ? data_.next() : std::nullopt;
    items_read_ += item ? 1 : 0;
    if (!item) data_.next = nullptr;
    std::ranges::move(item ? accept_sample(function_, std::move(*item), fit_) : std::exchange(after_data_, {}),
                      std::back_inserter(ready_));
  }
  if (ready_.empty()) return std::nullopt;
  Sample sample = std::move(ready_.front());
  ready_.pop_front();
  return sample;
}

}  // namespace milrun::golden
