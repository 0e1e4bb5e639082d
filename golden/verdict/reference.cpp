#include "golden/verdict/reference.h"

#include <set>

#include "golden/verdict/policy.h"
#include "golden/verdict/run_watch.h"

namespace milrun::golden {
namespace {

bool is_unknown(const Reference::Constant& constant) { return constant.is_compressed && !constant.values.defined(); }

class UnknownsNoise : public Observer {
 public:
  UnknownsNoise(const Reference& reference, uint64_t seed, double amplitude)
      : reference_(reference), seed_(seed), amplitude_(amplitude) {}

  void before(const Operation& op, std::span<Datum> arguments) override {
    for (size_t i = 0; i < arguments.size(); ++i) {
      const ValueId id = op.arguments[i].value;
      const Reference::Constant* constant = reference_.find(id);
      if (constant == nullptr || (!is_unknown(*constant) && constant->slack.empty())) continue;
      auto& tensor = std::get<Tensor>(arguments[i]);
      const Radii radii = is_unknown(*constant) ? compression_radii(reference_.experiment(), id, tensor) : Radii();
      tensor = tensor.dtype() == kFp64 ? tensor.clone() : tensor.as(kFp64);
      shake(tensor.mutable_values<double>(), radii, constant->slack, Random(derive_seed(seed_, id)));
    }
  }

 private:
  void shake(std::span<double> values, const Radii& radii, const std::vector<double>& slack, Random random) const {
    for (size_t i = 0; i < radii.size(); ++i)
      values[i] += amplitude_ * policy::kCompressionNoiseShare * radii[i] * random.uniform(-1, 1);
    for (size_t part = 0; part < slack.size(); ++part) {
      const size_t size = values.size() / slack.size();
      const double factor = 1 + amplitude_ * slack[part] * random.uniform(-1, 1);
      for (double& value : values.subspan(part * size, size)) value *= factor;
    }
  }

  const Reference& reference_;
  uint64_t seed_;
  double amplitude_;
};

// Those that an op computes with. The parts of a compressed weight are not among them.
std::set<ValueId> values_in_use(const Function& function) {
  std::set<ValueId> ids(function.body.outputs.begin(), function.body.outputs.end());
  for_each_operation(function.body, [&](const Operation& op) {
    for (const Block& block : op.blocks) ids.insert(block.outputs.begin(), block.outputs.end());
    for (const Argument& argument : op.arguments) {
      if (op.def->nature != Nature::kWeight) ids.insert(argument.value);
    }
  });
  return ids;
}

void erase_restored_weights(const Function& function, Block& block) {
  std::erase_if(block.operations, [&](const Operation& op) {
    return op.results.size() == 1 && function[op.results[0]].constant.defined();
  });
  for (Operation& op : block.operations) {
    for (Block& nested : op.blocks) erase_restored_weights(function, nested);
  }
}

}  // namespace

Reference::Reference(Experiment& shipped, const Features& step, const Features& recorded) : shipped_(&shipped) {
  const Function& function = shipped.function();
  for (const ValueId id : shipped.source() != nullptr ? values_in_use(function) : std::set<ValueId>()) {
    const bool is_weight = shipped.producer(id) != nullptr && shipped.is_constant(id);
    const Tensor& stored = function[id].constant;
    if (!is_weight && (!stored.defined() || stored.dtype() != kFp16)) continue;
    ++tally_.count;
    tally_.elements += function[id].type.has_static_shape() ? function[id].type.shape->count() : 0;
    // A whole number is seldom what another became, and a converter has many of its own.
    if (is_weight || !looks_exact(stored, kFp16) || !survey_of(stored).is_whole)
      constants_[id].is_compressed = is_weight;
  }
  std::vector<Candidate> candidates;
  for (const NamedDatum& constant : recorded) candidates.push_back({constant.name, constant.tensor()});
  if (!candidates.empty()) restore(candidates);
  const auto is_found = [](const auto& entry) { return entry.second.values.defined(); };
  if (shipped.source() != nullptr && !std::ranges::all_of(constants_, is_found)) {
    candidates = source_candidates(shipped, step);
    restore(candidates);
  }
  std::erase_if(constants_, [&](const auto& entry) {
    const Tensor& stored = function[entry.first].constant;
    return !entry.second.values.defined() && stored.defined() && looks_exact(stored, kFp16);
  });
  is_informed_ = shipped.source() != nullptr && !shipped.source()->is_recording() &&
                 (constants_.empty() || !recorded.empty() || !candidates.empty());
  for (const auto& [id, constant] : constants_) {
    if (constant.values.defined()) continue;
    tally_.without_original.push_back(function[id].name);
    tally_.elements_without_original += function[id].type.has_static_shape() ? function[id].type.shape->count() : 0;
  }
  std::ranges::sort(tally_.without_original);
  if (shipped.source() != nullptr) activations_ = UnquantizedActivations(shipped);
  experiment_ = std::make_shared<Experiment>(shipped.on_variant(restored_program()));
}

void Reference::restore(std::span<const Candidate> candidates) {
  for (auto entry = constants_.begin(); entry != constants_.end();) {
    auto& [id, constant] = *entry;
    const Tensor stored = constant.values.defined() ? Tensor() : shipped_->constant(id);
    const Radii radii = stored.defined() ? compression_radii(*shipped_, id, stored) : Radii();
    const bool is_lossless = stored.defined() && radii.empty() && stored.dtype() != kFp16;
    if (stored.defined() && !is_lossless) constant = {find_original(stored, radii, candidates), !radii.empty()};
    entry = is_lossless ? constants_.erase(entry) : std::next(entry);
  }
}

std::shared_ptr<const Program> Reference::restored_program() const {
  if (tally_.without_original.size() == constants_.size()) return shipped_->program();
  Program program{{shipped_->function()}, shipped_->function().name};
  Function& function = program.functions[0];
  for (const auto& [id, constant] : constants_) {
    if (constant.values.defined()) function.values[id].constant = constant.values;
  }
  erase_restored_weights(function, function.body);
  return std::make_shared<const Program>(std::move(program));
}

std::unique_ptr<Observer> Reference::noise(int run, double amplitude) const {
  const auto is_uncertain = [](const auto& entry) { return is_unknown(entry.second) || !entry.second.slack.empty(); };
  if (std::ranges::none_of(constants_, is_uncertain)) return nullptr;
  return std::make_unique<UnknownsNoise>(*this, derive_seed(~shipped_->seed(), run), amplitude);
}

bool Reference::is_lossy() const {
  return !activations_.empty() || std::ranges::any_of(constants_, [](const auto& entry) {
    return is_unknown(entry.second) || !entry.second.is_near;
  });
}

std::shared_ptr<Reference> Reference::as_compressed() const {
  const auto variant = std::make_shared<Reference>(*this);
  variant->activations_ = {};
  // A source that shows its weights would have shown compressed ones too.
  const size_t taken =
      std::erase_if(variant->constants_, [&](const auto& each) { return is_unknown(each.second) && !is_informed_; });
  return taken > 0 || !activations_.empty() ? variant : nullptr;
}

bool is_compressed(const Experiment& experiment) {
  bool found = experiment.has_ops(Nature::kWeight);
  for_each_operation(experiment.function().body,
                     [&](const Operation& op) { found |= op.def->role == Role::kQuantize; });
  return found;
}

}  // namespace milrun::golden
