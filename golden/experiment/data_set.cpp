#include "golden/experiment/data_set.h"

#include "kernels/tuned/scratch.h"
#include "runtime/io/feature_files.h"
#include "runtime/io/file_kinds.h"
#include "runtime/io/files.h"
#include "runtime/io/images.h"
#include "runtime/io/npy.h"
#include "runtime/session/inputs.h"
#include "runtime/session/pixels.h"

namespace milrun::golden {
namespace {

namespace fs = std::filesystem;

bool is_further_step(const Function& function, const fs::path& file) {
  const std::string step = file.stem().extension().string();
  return !function.interface.states.empty() && step.size() > 1 &&
         step.find_first_not_of("0123456789", 1) == std::string::npos &&
         fs::exists(file.parent_path() / file.stem().replace_extension(file.extension()));
}

Steps read_steps_of(const Function& function, const fs::path& file) {
  const Bytes bytes = map_file(file);
  const FileKind kind = kind_of(bytes.view);
  if (kind == FileKind::kZip) {
    Steps steps{read_inputs(function, file)};
    while (!function.interface.states.empty() && fs::exists(step_path(file, steps.size())))
      steps.push_back(read_inputs(function, step_path(file, steps.size())));
    return steps;
  }
  require(kind == FileKind::kNpy || kind == FileKind::kPng || kind == FileKind::kJpeg,
          wrong_kind(bytes.view, "an .npz, an .npy, or a PNG or JPEG image"));
  std::vector<const Feature*> needed;
  for (const Feature& feature : function.interface.inputs) {
    if (!feature.default_value) needed.push_back(&feature);
  }
  require(needed.size() == 1, "it holds one input, and the model needs ", needed.size(), "; use an .npz");
  require(kind == FileKind::kNpy || needed[0]->kind == Feature::Kind::kImage, "it is a picture, but input '",
          needed[0]->name, "' is an array; save the preprocessed arrays, or convert with ct.ImageType");
  if (kind == FileKind::kNpy) return {{{needed[0]->name, bytes.decode(decode_npy)}}};
  return {{{needed[0]->name, scaled_to_8_bits(bytes.decode(decode_photo), needed[0]->color_space)}}};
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

}  // namespace

std::vector<fs::path> Shard::take(const std::vector<fs::path>& all, std::string_view what) const {
  require(count > 0 && index <= count, "--shard I/N wants I from 1 to N, not ", index, "/", count);
  std::vector<fs::path> chosen;
  for (size_t i = (index + count - 1) % count; i < all.size(); i += count) chosen.push_back(all[i]);
  require(!chosen.empty(), "shard ", index, "/", count, " is empty: there are only ", all.size(), " ", what);
  return chosen;
}

DataFolder::DataFolder(const Function& function, fs::path folder, Shard shard)
    : function_(function), folder_(std::move(folder)) {
  require(fs::is_directory(folder_), folder_.string(), " is not a folder");
  std::error_code problem;
  for (fs::recursive_directory_iterator entry(folder_, problem); entry != fs::end(entry); entry.increment(problem)) {
    const std::string name = entry->path().filename();
    if (name.starts_with('.') || name == "__MACOSX") {
      entry.disable_recursion_pending();
    } else if ((!entry->is_directory() || entry->is_symlink()) && !is_further_step(function, entry->path())) {
      files_.push_back(entry->path());
    }
  }
  require(!problem, "cannot list ", folder_.string(), ": ", problem.message());
  require(!files_.empty(), "there is no sample in ", folder_.string());
  std::ranges::sort(files_);
  files_ = shard.take(files_, "samples");
}

std::optional<DataSample> DataFolder::next() {
  if (next_ == files_.size()) return std::nullopt;
  const fs::path& file = files_[next_++];
  return read_sample(function_, file, file.lexically_relative(folder_).string());
}

DataSample read_sample(const Function& function, const fs::path& file, std::string name) {
  DataSample sample{std::move(name)};
  try {
    sample.inputs = read_steps_of(function, file);
  } catch (const Error& error) {
    sample.problem = error.what();
  }
  return sample;
}

std::vector<DataSample> accept_sample(const Function& function, DataSample sample, Fit fit) {
  require(!sample.inputs.empty(), "it is empty");
  try {
    for (Features& step : sample.inputs)
      step = accept_inputs(function, fit_pictures(function, step, fit), Overflow::kKept);
    return {std::move(sample)};
  } catch (const Error&) {
    if (sample.inputs.size() > 1 || batches_in(function, sample.inputs[0]) == 1) throw;
  }
  std::vector<DataSample> parts;
  for (int64_t batch = 0, batches = batches_in(function, sample.inputs[0]); batch < batches; ++batch) {
    Features step = sample.inputs[0];
    for (NamedDatum& input : step) input.datum = batch_of(input.tensor(), batch, batches);
    parts.push_back({str(sample.name, "[", batch, "]"), {accept_inputs(function, step, Overflow::kKept)}});
  }
  return parts;
}

fs::path step_path(const fs::path& first, size_t step) {
  return step == 0 ? first : fs::path(first).replace_extension(str(step, first.extension().string()));
}

}  // namespace milrun::golden
