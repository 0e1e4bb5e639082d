#include "runtime/exec/observer.h"

#include "tests/support/text_program.h"

namespace milrun::testing {
namespace {

using ::testing::ElementsAre;

class Observing : public OnKernelSet {};
INSTANTIATE_TEST_SUITE_P(Kernels, Observing, kBothKernelSets);

// y = 2x + x, where both ops read x.
constexpr std::string_view kTriple = R"((tensor<fp32, [?]> x) {
  tensor<fp32, [?]> twice = mul(x = x, y = fp32(2));
  tensor<fp32, [?]> y = add(x = twice, y = x);
} -> (y))";

// Replaces an argument of `mul`, or with no name its result.
class Replacer : public Observer {
 public:
  Replacer(std::string_view argument, Tensor value) : argument_(argument), value_(std::move(value)) {}

  void before(const Operation& op, std::span<Datum> arguments) override {
    if (op.type == "mul" && !argument_.empty()) arguments[op.find_argument(argument_)] = value_;
  }
  void after(Call& call) override {
    if (call.op().type == "mul" && argument_.empty()) call.results()[0] = value_;
  }

 private:
  std::string_view argument_;
  Tensor value_;
};

TEST_P(Observing, ReplacementsLastForOneOpOfOneRun) {
  Session session = start(kTriple);
  const auto run = [&](Observer* observer) { return values_of(session.run({{"x", f32({1})}}, observer)); };
  Replacer computed("x", f16({10, 20}));
  Replacer constant("y", Tensor::scalar(kFp64, 5));
  Replacer result("", f32({100}));
  EXPECT_THAT(run(nullptr), ElementsAre(3));
  EXPECT_THAT(run(&computed), ElementsAre(21, 41));
  EXPECT_THAT(run(&constant), ElementsAre(6));
  EXPECT_THAT(run(&result), ElementsAre(101));
  EXPECT_THAT(run(nullptr), ElementsAre(3));
}

TEST_P(Observing, LaterObserversSeeWhatEarlierOnesChanged) {
  struct Keeper : Observer {
    void after(Call& call) override { results.push_back(std::get<Tensor>(call.results()[0])); }
    std::vector<Tensor> results;
  } keeper;
  Replacer replacer("", f32({100}));
  Observers both{&replacer, nullptr, &keeper};
  Session session = start(kTriple);
  session.run({{"x", f32({1})}}, &both);
  session.run({{"x", f32({7})}});
  ASSERT_EQ(keeper.results.size(), 2);
  EXPECT_EQ(keeper.results[0].at(0), 100);
  EXPECT_EQ(keeper.results[1].at(0), 101);
}

struct Log : Observer {
  void before(const Operation& op, std::span<Datum> /*arguments*/) override { text += "<" + op.type; }
  void after(Call& /*call*/) override { text += ">"; }
  std::string text;
};

TEST(Observed, ControlOpsEncloseTheirBlocksAndWeightsShowOnlyUnfolded) {
  const auto log_of = [](bool fold_weights) {
    Log log;
    session_of(R"((bool p) {
      fp32 w = constexpr_cast(source_val = fp16(1), output_dtype = string("fp32"));
      fp32 y = cond(pred = p) () { fp32 a = abs(x = w); } -> (a), () { fp32 b = exp(x = w); } -> (b);
    } -> (y))",
               {.weights = fold_weights ? PlanOptions::Weights::kExpanded : PlanOptions::Weights::kComputed})
        .run({{"p", bools({1})}}, &log);
    return log.text;
  };
  EXPECT_EQ(log_of(true), "<cond<abs>>");
  EXPECT_EQ(log_of(false), "<constexpr_cast><cond<abs>>");
}

}  // namespace
}  // namespace milrun::testing
