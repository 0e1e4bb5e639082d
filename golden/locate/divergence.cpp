#include "golden/locate/divergence.h"

#include <cmath>
#include <set>

#include "golden/coremltools_names.h"

namespace milrun::golden {
namespace {

bool contains(const std::vector<int>& sorted, int node) { return std::ranges::binary_search(sorted, node); }

double similarity(const Sketch& a, const Sketch& b) {
  double shared = 0;
  double a_squares = 0;
  double b_squares = 0;
  for (size_t i = 0; i < std::min(a.sums.size(), b.sums.size()); ++i) {
    if (!std::isfinite(a.sums[i] * b.sums[i])) continue;
    shared += a.sums[i] * b.sums[i];
    a_squares += a.sums[i] * a.sums[i];
    b_squares += b.sums[i] * b.sums[i];
  }
  return shared == 0 ? 0 : std::abs(shared) / std::sqrt(a_squares * b_squares);
}

class DivergenceSearch {
 public:
  DivergenceSearch(const ProgramTrace& program, const SourceTrace& source)
      : program_(program),
        source_(source),
        ours_(reach_back(program, wrong_outputs(program),
                         [&](int node) { return program[node].op != nullptr && source.twin_of(node) < 0; })),
        theirs_(reach_back(source, wrong_outputs(source), [&](int node) {
          return source[node].op && !source[node].is_static && source[node].twins.empty();
        })) {
    // A wrong output may be an input, handed on as it is.
    std::erase_if(ours_, [&](int node) { return program[node].op == nullptr; });
  }

  std::optional<Divergence> find() {
    const std::vector<int> early(theirs_.begin(),
                                 theirs_.begin() + std::min(theirs_.size(), policy::kMostSourceValues));
    for (size_t i = 0; i < early.size() && source_.has_inside(); ++i) {
      if (!values_.contains(early[i]))
        values_ = source_.capture(
            {early.begin() + i, early.begin() + std::min(i + policy::kSourceValuesAtOnce, early.size())});
      // A repeated layer without weights corrects a few values under a wrong guess too, so the best guess is taken.
      int best = -1;
      size_t most_corrected = 0;
      const std::vector<int> guesses = candidates(early[i]);
      if (guesses.empty()) continue;
      const Checkpoint from = program_.checkpoint_before(std::ranges::min(guesses));
      for (const int ours : guesses) {
        const size_t corrected =
            most_corrected < policy::kConvincinglyCorrected ? count_corrected(early[i], ours, from) : 0;
        if (corrected > most_corrected) best = ours;
        most_corrected = std::max(most_corrected, corrected);
      }
      if (best >= 0) return describe(early[i], best);
    }
    // Outputs stand for each other in any case.
    const Judgement& judgement = program_.judgement();
    for (size_t t = 0; t < judgement.outputs.size(); ++t) {
      const int ours = program_.node_of(judgement.targets[t]);
      const int theirs = source_.node_of(judgement.targets[t]);
      if (judgement.outputs[t].ok || ours < 0 || program_[ours].op == nullptr) continue;
      return Divergence{our_region(ours), theirs >= 0 ? their_region(theirs) : std::vector<int>(), false,
                        judgement.targets[t].expected};
    }
    return std::nullopt;
  }

 private:
  std::vector<int> our_region(int node) const {
    return reach_back(program_, {node}, [&](int n) { return contains(ours_, n); });
  }
  std::vector<int> their_region(int node) const {
    return reach_back(source_, {node}, [&](int n) { return contains(theirs_, n); });
  }

  // The program's right values from which the source's `node` is computed.
  std::set<int> origins(int node) const {
    std::set<int> found;
    for (const int member : their_region(node)) {
      for (const int argument : source_[member].arguments) {
        if (!contains(theirs_, argument)) found.insert(source_[argument].twins.begin(), source_[argument].twins.end());
      }
    }
    return found;
  }

  // The program's values that may stand for the source's `node`, the likeliest first. A right one among them would mean
  // that the program lacks an op.
  std::vector<int> candidates(int node) const {
    const Sketch& wanted = source_[node].sketch;
    const bool any_size = program_.judgement().kind == Kind::kShape;
    const auto fits = [&](int ours) {
      return program_[ours].exact.defined && (any_size || program_[ours].exact.shape.count() == wanted.shape.count());
    };

    std::set<int> related = origins(node);
    const bool has_origins = !related.empty();
    std::vector<int> nearest;
    std::set<int> skipped;
    for (const int ours : ours_) {
      bool follows = !has_origins || program_[ours].arguments.empty();
      for (const int argument : program_[ours].arguments) {
        if (!related.contains(argument)) continue;
        follows = true;
        if (!contains(ours_, argument) && fits(argument)) skipped.insert(argument);
      }
      if (!follows) continue;
      related.insert(ours);
      if (fits(ours) && nearest.size() < policy::kNearestProgramValues) nearest.push_back(ours);
    }

    std::vector<int> alike = nearest;
    std::ranges::stable_sort(alike, std::greater(), [&](int ours) { return similarity(program_[ours].exact, wanted); });
    std::vector<int> chosen;
    for (size_t i = 0; i < nearest.size(); ++i) {
      const bool is_alike = std::ranges::find(alike, nearest[i]) - alike.begin() < policy::kSimilarGuesses;
      if (is_named_after(program_.name(nearest[i]), source_[node].name) || i < policy::kNearestGuesses || is_alike)
        chosen.push_back(nearest[i]);
    }
    chosen.insert(chosen.end(), skipped.begin(), skipped.end());
    return chosen;
  }

  // Puts the source's value in the place of ours, and counts the source's values that later ones of ours then equal.
  size_t count_corrected(int theirs, int ours, const Checkpoint& from) {
    const std::vector<int> our_outputs = wrong_outputs(program_);
    const std::vector<int> their_outputs = wrong_outputs(source_);
    std::set<int> later{theirs};
    for (const int node : theirs_) {
      if (std::ranges::any_of(source_[node].arguments, [&](int argument) { return later.contains(argument); }))
        later.insert(node);
    }
    std::set<int> corrected;
    int visited = 0;
    StopRequest stop;
    const auto visit = [&](int node, Tensor& value) {
      if (node == ours) {
        const Tensor& wanted = values_.at(theirs);
        const bool keeps_shape =
            program_.judgement().kind != Kind::kShape || (value.count() == 1 && wanted.count() == 1);
        value = wanted.as(is_float(wanted.dtype()) ? kFp64 : value.dtype())
                    .reshaped(keeps_shape ? value.shape() : wanted.shape());
      }
      if (stop.is_made || node < ours || !contains(ours_, node)) return;
      const bool is_output = std::ranges::count(our_outputs, node) > 0;
      // A copy of the value that was put in proves nothing.
      if (is_output || (node != ours && program_.computes(node))) {
        const Sketch sketch(value);
        for (const int candidate : later) {
          const bool counts = is_output && std::ranges::count(their_outputs, candidate) > 0;
          const bool is_telling =
              candidate != theirs && (!sketch.is_uniform || sketch.shape.count() == 1) && node != ours;
          if ((counts || is_telling) && is_corrected(node, sketch, candidate)) corrected.insert(candidate);
        }
      }
      stop.is_made = ++visited > policy::kOpsToConfirmIn || corrected.size() >= policy::kConvincinglyCorrected;
    };
    try {
      program_.resume(Work::kConfirmCulprit, from, visit, {&stop});
    } catch (const Error&) {
      return 0;  // The later ops do not take that value.
    }
    return corrected.size();
  }

  bool is_corrected(int node, const Sketch& now, int theirs) const {
    const Sketch& wanted = source_[theirs].sketch;
    if (program_.judgement().kind == Kind::kShape && !same_shape(now.shape, wanted.shape)) return false;
    return source_.is_twin(node, now, theirs) || program_.has_come_near(node, now, wanted);
  }

  Divergence describe(int theirs, int ours) const {
    if (contains(ours_, ours)) return {our_region(ours), their_region(theirs), false, values_.at(theirs)};
    const int reader =
        *std::ranges::find_if(ours_, [&](int node) { return std::ranges::count(program_[node].arguments, ours) > 0; });
    Divergence divergence{our_region(reader), their_region(theirs), true};
    const Tensor& wanted = values_.at(theirs);
    StopRequest stop;
    const auto visit = [&](int node, Tensor& value) {
      if (node == ours) value = wanted.count() == value.count() ? wanted.reshaped(value.shape()) : wanted;
      if (node == reader) divergence.expected = value;
      stop.is_made = node >= reader;
    };
    program_.resume(Work::kConfirmCulprit, program_.checkpoint_before(ours), visit, {&stop});
    return divergence;
  }

  const ProgramTrace& program_;
  const SourceTrace& source_;
  // On each side, the values that have no twin and lead to a wrong output through others that have none.
  std::vector<int> ours_;
  std::vector<int> theirs_;
  std::map<int, Tensor> values_;
};

}  // namespace

std::optional<Divergence> find_divergence(const ProgramTrace& program, const SourceTrace& source) {
  return DivergenceSearch(program, source).find();
}

Slice cut_divergence(const ProgramTrace& program, const SourceTrace& source, const Divergence& divergence,
                     const Experiment& constants) {
  const std::vector<int> read = nodes_read_by(program, divergence.program_nodes);
  std::map<int, Tensor> values = program.capture(read);
  std::vector<int> twins;
  for (const int node : read) {
    if (source.twin_of(node) >= 0) twins.push_back(source.twin_of(node));
  }
  const std::map<int, Tensor> theirs = source.capture(twins);
  for (auto& [node, value] : values) {
    if (source.twin_of(node) >= 0) value = theirs.at(source.twin_of(node)).reshaped(value.shape());
  }
  return cut_slice(program, divergence.program_nodes, values, constants);
}

}  // namespace milrun::golden
