#include <gmock/gmock.h>

#include <deque>
#include <utility>

#include "runtime/ops/builder.h"
#include "runtime/ops/call.h"
#include "runtime/ops/check.h"
#include "runtime/session/session.h"

namespace milrun::testing {
namespace {

using ::testing::ElementsAre;

// Writes the input to the first three elements of a state, one by one. The result of the `kept` write is an output.
std::shared_ptr<const Plan> three_writes(int kept) {
  Builder builder;
  const ValueId x = builder.input("x", kFp16, {1});
  const ValueId cache = builder.input("cache", kFp16, {4});
  ValueId contents = cache;
  std::vector<ValueId> versions;
  for (const double i : {0, 1, 2}) {
    contents = builder.op(
        "slice_update",
        {{"x", contents}, {"update", x}, {"begin", builder.integers({i})}, {"end", builder.integers({i + 1})}});
    versions.push_back(contents);
  }
  Program program = std::move(builder).finish({versions[kept]});
  Function& function = program.functions[0];
  const Type tensor = function[cache].type;
  function.values[cache].type.kind = Type::Kind::kState;
  function.interface.states = {function.interface.inputs[1]};
  function.interface.inputs.pop_back();
  for (Operation& update : std::exchange(function.body.operations, {})) {
    update.arguments[0].value = function.add_value({"read", tensor});
    function.body.operations.insert(
        function.body.operations.end(),
        {{.type = "read_state",
          .opset = kIos18,
          .arguments = {{"input", cache}},
          .results = {update.arguments[0].value}},
         update,
         {.type = "write_state", .opset = kIos18, .arguments = {{"input", cache}, {"data", update.results[0]}}}});
  }
  check(function);
  return std::make_shared<const Plan>(std::make_shared<const Program>(std::move(program)));
}

Features input(double value) { return {{"x", Tensor::full(kFp16, {1}, value)}}; }

TEST(UpdateStateInPlace, ChangesNeitherAnEarlierStateNorAValueThatIsStillNeeded) {
  Session session(three_writes(/*kept=*/0));
  session.run(input(1));
  const State earlier = session.state();
  const Features outputs = session.run(input(2));
  EXPECT_THAT(outputs[0].tensor().to_vector(), ElementsAre(2, 1, 1, 0));
  EXPECT_THAT(earlier.at("cache").to_vector(), ElementsAre(1, 1, 1, 0));
  EXPECT_THAT(session.state().at("cache").to_vector(), ElementsAre(2, 2, 2, 0));
}

TEST(UpdateStateInPlace, CopiesTheStateOnlyOnce) {
  // An observer would hold on to the state, so this listens in on the rewritten ops instead.
  const auto plan = three_writes(/*kept=*/2);
  Function function = plan->optimized().function();
  std::vector<const void*> buffers;
  std::deque<OpDef> spies;
  for (Operation& op : function.body.operations) {
    if (op.type != "slice_update") continue;
    ASSERT_TRUE(op.def->execute);
    spies.emplace_back(*op.def).execute = [&buffers, update = op.def->execute](Call& c) {
      update(c);
      buffers.push_back(std::get<Tensor>(c.results()[0]).data());
    };
    op.def = &spies.back();
  }
  const auto spied = std::make_shared<const Program>(Program{{function}});
  Session(std::make_shared<const Plan>(spied, PlanOptions{.kernels = KernelSet::kReference})).run(input(1));
  EXPECT_THAT(buffers, ElementsAre(buffers.at(0), buffers.at(0), buffers.at(0)));
}

}  // namespace
}  // namespace milrun::testing
