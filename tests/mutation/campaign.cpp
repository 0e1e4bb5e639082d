#include "tests/mutation/campaign.h"

#include <cstring>
#include <set>

#include "golden/selfcheck/fuzz/fuzz.h"
#include "kernels/tuned/threads.h"
#include "runtime/io/arrays.h"
#include "runtime/io/mil_text.h"
#include "runtime/io/model.h"
#include "runtime/io/npy.h"
#include "runtime/io/text/parser.h"
#include "runtime/io/wire/reader.h"
#include "runtime/io/wire/writer.h"
#include "runtime/session/inputs.h"
#include "runtime/session/session.h"
#include "tests/io/scoped_limits.h"
#include "tests/mutation/mutators.h"

namespace milrun::testing {
namespace {

namespace fs = std::filesystem;

// Small examples make for many attempts a second.
bool is_small(const Function& function) {
  return function.values.size() < 200 &&
         std::ranges::all_of(
             function.values,
             [](const Value& value) { return !value.type.has_static_shape() || value.type.shape->count() <= 512; });
}

Bytes as_bytes(std::string_view contents) {
  const std::shared_ptr<std::byte> memory = allocate_bytes(contents.size());
  std::memcpy(memory.get(), contents.data(), contents.size());
  return {{reinterpret_cast<const char*>(memory.get()), contents.size()}, memory};
}

}  // namespace

class Campaign::Attempt {
 public:
  Attempt(const Campaign& campaign, uint64_t seed) : campaign_(campaign), random_(seed), example_(pick_example()) {}

  Program read_program() {
    Program program = example_.program;
    const bool on_the_wire = random_.chance(0.3);
    if (!on_the_wire) repeat([&] { mutate_function(program.functions[0], random_); });
    WeightWriter weights;
    std::string model = encode_model_file(program, weights);
    if (on_the_wire) {
      WeightWriter unused;
      const std::string donor = encode_model_file(pick_example().program, unused);
      repeat([&] { model = mutate_message(model, donor, random_); });
    }
    return read(model, weights.contents());
  }

  Program read_blob() {
    WeightWriter weights;
    std::string model = encode_model_file(example_.program, weights);
    while (weights.contents() == WeightWriter().contents()) model = encode_model_file(pick_example().program, weights);
    std::string contents = weights.contents();
    // The file's header and the first record are where the structure is.
    repeat([&] {
      const size_t start = random_.chance(0.7) ? std::min<size_t>(64, contents.size()) : 0;
      const size_t length = start == 0 ? contents.size() : 32;
      contents.replace(start, length, mutate_bytes(contents.substr(start, length), random_));
    });
    return read(model, contents);
  }

  Program read_text() {
    std::string text = print_program(example_.program);
    const std::string donor = print_program(pick_example().program, {.most_elements = 8});
    repeat([&] { text = mutate_text(text, donor, random_); });
    return *parse_program(as_bytes(text).view);
  }

  Program read_pte() {
    std::string file = random_.pick(campaign_.ptes_);
    repeat([&] {
      // The tables are at the start, and a model's index at its end. Most changes keep the offsets right.
      const size_t start = random_.integer(0, std::ssize(file));
      const size_t length = std::min<size_t>(file.size() - start, 16);
      std::string changed = mutate_bytes(file.substr(start, length), random_);
      if (random_.chance(0.9)) changed.resize(length);
      file.replace(start, length, changed);
    });
    return read_model("mutated.pte", as_bytes(file), {random_.chance(0.3) ? "0" : ""});
  }

  void read_array() {
    std::string file = random_.pick(campaign_.arrays_);
    const std::string donor = random_.pick(campaign_.arrays_);
    repeat([&] {
      const size_t length = file.find('}') + 1;
      file = random_.chance(0.3)
                 ? mutate_bytes(file, random_)
                 : file.replace(0, length, mutate_text(file.substr(0, length), donor.substr(0, 80), random_));
    });
    const Tensor array = decode_npy(as_bytes(file).view);
    if (!identical(decode_npy(encode_npy(array)), array)) throw std::logic_error("an array changed on being saved");
  }

  void run(const std::shared_ptr<const Program>& program) {
    const Features inputs = draw_inputs(program->function());
    const Precision precision = random_.chance(0.8) ? Precision::kDeclared : Precision::kFp64;
    // The order varies, since whichever refuses first keeps the other from running.
    const bool tuned_first = random_.chance(0.5);
    for (const bool tuned : {tuned_first, !tuned_first}) {
      const PlanOptions options{.precision = precision, .kernels = tuned ? KernelSet::kTuned : KernelSet::kReference};
      Session(std::make_shared<const Plan>(program, options), {.threads = 1}).run(inputs);
    }
  }

 private:
  const Example& pick_example() { return campaign_.examples_[random_.integer(0, std::ssize(campaign_.examples_) - 1)]; }

  void repeat(const std::function<void()>& mutate) {
    do mutate();
    while (random_.chance(0.35));
  }

  static Program read(std::string_view model, const std::string& weights) {
    const Container container(ZipArchive(as_bytes(zip_entries({{std::string(kWeightFile), weights}}))));
    WeightFiles files(container, "");
    return read_model_file(as_bytes(model).view, files);
  }

  Features draw_inputs(const Function& function) {
    Features inputs;
    for (const Feature& feature : function.interface.inputs) {
      const Shape shape = feature.shape.value_or(Shape{2});
      const NamedDatum* original = find_feature(example_.inputs, feature.name);
      const bool fits = original != nullptr && original->tensor().shape() == shape;
      const DType dtype = input_value(function, feature.name).type.dtype;
      Tensor tensor = fits ? original->tensor().as(dtype).clone() : Tensor::full(dtype, shape, 1);
      while (tensor.count() > 0 && random_.chance(0.3))
        tensor.set(random_.integer(0, tensor.count() - 1), awkward_number(random_));
      inputs.push_back({feature.name, tensor});
    }
    return inputs;
  }

  const Campaign& campaign_;
  Random random_;
  const Example& example_;
};

Campaign::Campaign(const std::vector<fs::path>& folders) {
  std::set<fs::path> files;
  for (const fs::path& folder : folders) files.insert(fs::recursive_directory_iterator(folder), {});
  for (const fs::path& file : files) {
    if (file.extension() == ".npy") arrays_.push_back(read_file(file));
    if (file.extension() == ".pte") ptes_.push_back(read_file(file));
    try {
      if (file.extension() == ".npz" && fs::file_size(file) < 4096) {
        const ZipArchive archive(map_file(file));
        for (size_t i = 0; i < archive.names().size(); ++i) arrays_.emplace_back(archive.unpack(i).view);
      } else if (const auto program = file.extension() == ".mlpackage" ? load_model(file) : nullptr) {
        const fs::path inputs = file.parent_path() / "inputs.npz";
        if (is_small(program->function()))
          examples_.push_back({*program, fs::exists(inputs) ? read_npz(inputs) : Features()});
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): some examples are there to be refused.
    }
  }
  constexpr uint64_t kCallsPerOp = 12;
  for (const OpDef* def : golden::deterministic_ops()) {
    for (uint64_t seed = 0; seed < kCallsPerOp; ++seed) {
      golden::DrawnOp call = golden::generate_call(*def, seed);
      const std::shared_ptr<const Program> program = golden::checked_program(std::move(call.function));
      if (is_small(program->function())) examples_.push_back({*program, std::move(call.inputs)});
    }
  }
}

Campaign::Outcome Campaign::attempt(std::string_view reader, uint64_t seed, std::ostream* log) const {
  const ScopedLimits tight(
      {.tensor_bytes = 1 << 18, .memory_bytes = 1 << 28, .unpacked_bytes = 1 << 20, .loop_iterations = 50});
  const tuned::ThreadLimit one_thread(1);
  Attempt attempt(*this, seed);
  Outcome outcome = Outcome::kRefusedAtLoad;
  try {
    if (reader == "npy") {
      attempt.read_array();
      return Outcome::kAccepted;
    }
    const auto program = std::make_shared<const Program>(reader == "program" ? attempt.read_program()
                                                         : reader == "blob"  ? attempt.read_blob()
                                                         : reader == "pte"   ? attempt.read_pte()
                                                                             : attempt.read_text());
    if (log != nullptr) *log << print_program(*program, {.most_elements = 16}) << std::flush;
    outcome = Outcome::kRefusedAtRun;
    attempt.run(program);
    return Outcome::kAccepted;
  } catch (const LimitReached& limit) {
    if (log != nullptr) *log << limit.what() << '\n';
    return outcome;
  } catch (const Error& error) {
    if (log != nullptr) *log << error.what() << '\n';
    return outcome;
  }
}

}  // namespace milrun::testing
