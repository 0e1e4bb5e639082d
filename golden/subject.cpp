#include "golden/subject.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace milrun::golden {
namespace {

class InOrder : public Observer {
 public:
  explicit InOrder(Watchers watchers) : watchers_(std::move(watchers)) { std::erase(watchers_, nullptr); }

  bool empty() const { return watchers_.empty(); }
  void begin_step(int step, const Features& inputs) {
    for (Watcher* watcher : watchers_) watcher->begin_step(step, inputs);
  }
  void before(const Operation& op, std::span<Datum> arguments) override {
    for (Watcher* watcher : watchers_) watcher->before(op, arguments);
  }
  void after(Call& call) override {
    for (Watcher* watcher : watchers_) watcher->after(call);
  }

 private:
  Watchers watchers_;
};

}  // namespace

Subject::Subject(std::shared_ptr<const Program> program, ParityOptions options)
    : program_(std::move(program)), options_(std::move(options)), producers_(function().values.size()) {
  for_each_operation(function().body, [&](const Operation& op) {
    for (const ValueId id : op.results) producers_[id] = &op;
  });
}

bool Subject::has_ops(Nature nature) const {
  return std::ranges::any_of(producers_,
                             [&](const Operation* op) { return op != nullptr && op->def->nature == nature; });
}

bool Subject::is_constant(ValueId id) const {
  return producers_[id] != nullptr ? producers_[id]->def->nature == Nature::kWeight : function()[id].constant.defined();
}

Session& Subject::session(Precision precision) {
  const auto slot = static_cast<size_t>(precision);
  if (!plans_[slot]) {
    PlanOptions plan = options_.plan;
    plan.precision = precision;
    plans_[slot] = std::make_shared<const Plan>(program_, plan);
  }
  if (!sessions_[slot])
    sessions_[slot].emplace(plans_[slot], SessionOptions{.threads = options_.threads, .seed = options_.seed});
  return *sessions_[slot];
}

void Subject::announce(std::string_view purpose) const {
  if (options_.progress) options_.progress(purpose);
}

// A verdict must fit in memory beside its source, so large weights are packed for one precision at a time.
void Subject::make_room(std::optional<Precision> spared) {
  constexpr size_t kMostKeptBytes = 16 << 20;
  for (size_t slot = 0; slot < sessions_.size(); ++slot) {
    if (spared == static_cast<Precision>(slot) || !sessions_[slot]) continue;
    if (plans_[slot]->shared_bytes() + sessions_[slot]->buffer_bytes() <= kMostKeptBytes) continue;
    sessions_[slot].reset();
    plans_[slot]->forget_shared();
#ifdef __GLIBC__
    malloc_trim(0);  // What comes next has other sizes, and would be added to the holes that these leave.
#endif
  }
}

Steps Subject::run(std::string_view purpose, Precision precision, const Steps& inputs, const Watchers& watchers) {
  announce(purpose);
  make_room(precision);
  if (has_ops(Nature::kRandom)) sessions_[static_cast<size_t>(precision)].reset();  // Rewinds the generators.
  InOrder observer(watchers);
  State state;
  Steps outputs;
  for (const Features& step : inputs) {
    observer.begin_step(static_cast<int>(outputs.size()), step);
    outputs.push_back(session(precision).run(step, state, observer.empty() ? nullptr : &observer));
  }
  return outputs;
}

}  // namespace milrun::golden
