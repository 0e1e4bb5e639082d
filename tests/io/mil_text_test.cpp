#include <bit>

#include "tests/io/support.h"

namespace milrun::testing {
namespace {

using ::testing::HasSubstr;

Tensor constant(std::string_view type, std::string_view elements) {
  const auto program = parse_program(program_text("", str(type, " y = const()[val = ", type, "(", elements, ")];")));
  return program->function()[program->function().body.outputs[0]].constant;
}

auto parsing(std::string_view statements) {
  return [=] { parse_program(program_text("tensor<fp32, [2]> x", statements)); };
}

TEST(MilText, ReadsBothVersionsOfTheSyntax) {
  const auto program = parse_program(
      "\xEF\xBB\xBF"
      R"(// A comment.
program(1.0)
[buildInfo = dict<tensor<string, []>, tensor<string, []>>({{"a", "1"}, {"b", ""}})]
{
  func main<ios16>(tensor<fp32, [1,2]> tensor, tensor<fp32,[1, 2]> int32) {
    tensor<int32, []> shape = const()[name = tensor<string, []>("op_1"), val = tensor<int32, []>(-1)];
    tensor<fp32,[1,4]> func=concat(values=(tensor,int32),axis=shape,interleave=bool(true)); /* Another. */
    tensor<fp32, [1, 2]> a, tensor<fp32, [1, 2]> y = split(x = func, axis = int32(1), num_splits = int32(2))
        [name = string("halves"), note = tuple<int32, string>((1, "ignored"))];
  } -> (y, a);
})");
  EXPECT_EQ(first_output(program, {{"tensor", f32({1, 2}, {1, 2})}, {"int32", f32({1, 2}, {3, 4})}}), Numbers({2, 4}));
  EXPECT_EQ(program->function().body.operations[1].name, "halves");
}

TEST(MilText, ReadsNumbersInEverySpelling) {
  EXPECT_EQ(constant("tensor<fp32, [2, 3]>", "[[0x1.8p+1, -0x1p-2, 1e+2], [+.5, -inf, 7]]").to_vector(),
            Numbers({3, -0.25, 100, 0.5, -kInf, 7}));
  EXPECT_EQ(constant("fp16", "0.1").at(0), 0x1.998p-4);
  EXPECT_EQ(constant("tensor<int4, [2, 2]>", "[-8, 7, 0, 1]").to_vector(), Numbers({-8, 7, 0, 1}));
  EXPECT_EQ(constant("list<string, 2>", R"(["a\"b", string("\u00e9")])").strings()[1], "é");
}

TEST(MilText, EveryFp16AndAwkwardFp32ValueReadsBack) {
  Numbers halves;
  for (int bits = 0; bits <= 0x7C00; ++bits) halves.insert(halves.end(), {from_fp16_bits(bits), -from_fp16_bits(bits)});
  // The shortest decimal of the first rounds wrongly on its way through a double.
  const Tensor singles = f32({0x1.5c87fap-84, 0x1.5c87fcp-84, 0x1p-149, 0x1.fffffep127, -0.0, 1.0 / 3, kNan});
  for (const Tensor& values : {f16(halves), singles}) {
    Function function;
    function.body.outputs = {function.add_value({"y", {values.dtype(), values.shape()}, values})};
    function.interface.outputs = {{.name = "y"}};
    const auto copy = parse_program(print_program({.functions = {function}}));
    const Tensor& read = copy->function().values[0].constant;
    for (int64_t i = 0; i < values.count(); ++i) {
      ASSERT_EQ(std::bit_cast<uint64_t>(read.at(i)), std::bit_cast<uint64_t>(values.at(i)))
          << values.at(i) << " as " << read.at(i);
    }
  }
}

TEST(MilText, ErrorsGiveLineAndColumn) {
  EXPECT_THAT(parsing("fp32 y = abs(x = x)"), Refuses("line 4, column 3", "expected ';'"));
  EXPECT_THAT(parsing("fp32 y = abs(x = z);"), Refuses("line 3, column 18", "'z'"));
  EXPECT_THAT(parsing("/* é */ float y = abs(x = x);"), Refuses("line 3, column 9", "a type", "float"));
  EXPECT_THAT(parsing("fp32 x = abs(x = x);"), Refuses("line 3, column 6", "'x' is defined twice"));
  EXPECT_THAT(parsing("fp32 y = abs(x = x, x = x);"), Refuses("column 21", "twice"));
  EXPECT_THAT(parsing("fp32 y = const()[val = int32(1)];"), Refuses("column 6", "fp32[]", "int32[]"));
  EXPECT_THAT(parsing("fp32 y = cast(x = x, dtype = string(\"fp16));"), Refuses("column 37", "not closed"));
  EXPECT_THAT(parsing("tensor_buffer<fp16, shape=[2]> y"), Refuses("Neural Engine"));
  EXPECT_THAT([] { parse_program("program(1.3) { func main<ios27>("); },
              Refuses("column 26", "'ios27'", "update milrun"));
  EXPECT_THAT([] { parse_program("program(1.3) {"); }, Refuses("the end of the text"));
}

TEST(MilText, ConstantMustFitItsType) {
  EXPECT_THAT([] { constant("tensor<fp32, [2, 2]>", "[[1, 2, 3], [4]]"); }, Refuses("wants 2 entries"));
  EXPECT_THAT([] { constant("tensor<fp32, [3]>", "[1, 2]"); }, Refuses("wants 3 entries"));
  EXPECT_THAT([] { constant("tensor<fp32, [1]>", "[1, 2]"); }, Refuses("no room"));
  EXPECT_THAT([] { constant("tensor<fp32, [1000000000000]>", "[1]"); }, Refuses("wants 1000000000000 entries"));
  EXPECT_THAT([] { constant("uint8", "256"); }, Refuses("a value of uint8"));
  EXPECT_THAT([] { constant("fp32", "1,5"); }, Refuses("expected ')'"));
}

TEST(MilText, InnerNamesShadowAndDoNotLeak) {
  const std::string loop = R"(
    fp32 r = while_loop(loop_vars = x)
      (fp32 x) { bool go = less(x = x, y = fp32(20)); } -> (go)
      (fp32 x) { fp32 twice = add(x = x, y = x); } -> (twice);)";
  const auto program = parse_program(program_text("fp32 x", loop + "fp32 y = sub(x = r, y = x);"));
  EXPECT_EQ(first_output(program, {{"x", f32({3})}}), Numbers({21}));
  EXPECT_EQ(first_output(parse_program(print_program(*program)), {{"x", f32({3})}}), Numbers({21}));
  EXPECT_THAT([&] { parse_program(program_text("fp32 x", loop + "fp32 y = abs(x = twice);")); }, Refuses("'twice'"));
}

TEST(MilText, PrintsWhatItRead) {
  const std::string text = R"(program(1.3)
{
    func main<ios17>(tensor<fp16, [?, 2]> "</script>") {
        tensor<fp16, [2]> weight = const()[val = tensor<fp16, [2]>([0.1, 2048])];
        tensor<fp16, [?, 2]> "a.b \"c\"" = mul(x = "</script>", y = weight)[name = string("]]>")];
        tensor<fp16, ?> y = concat(axis = int32(0), values = ("a.b \"c\"", "</script>"));
    } -> (y);
}
)";
  const auto program = parse_program(text);
  EXPECT_EQ(print_program(*program), text);
  const std::string shortened = print_program(*program, {.most_elements = 1});
  EXPECT_THAT(shortened, HasSubstr("tensor<fp16, [2]>(...)"));
  EXPECT_THAT([&] { parse_program(shortened); }, Refuses("left out"));
}

TEST(Limits, HugeTensorIsRefusedBeforeItIsAllocated) {
  const auto filling = [](const char* shape) {
    return [=] {
      first_output(
          parse_program(program_text("", str("tensor<fp32, ?> y = fill(shape = tensor<int32, [3]>(", shape, "));"))),
          {});
    };
  };
  EXPECT_THAT(filling("[65536, 65536, 64]"), testing::ReachesLimit("limit", "--max-tensor-size"));
  EXPECT_THAT(filling("[2147483647, 2147483647, 2147483647]"), Refuses("limit"));
  const ScopedLimits tight({.memory_bytes = 1 << 20});
  EXPECT_THAT(filling("[1024, 1024, 1]"), testing::ReachesLimit("limit", "--max-memory"));
  EXPECT_NO_THROW(filling("[10, 10, 1]")());
}

TEST(Limits, HugeAxisIsRefusedBeforeAKernelBuildsItsTables) {
  const OneOp resize = op("resize_nearest_neighbor",
                          {{"x", iota({1, 4, 1, 2})}, {"target_size_height", INT32_MAX}, {"target_size_width", 3}});
  EXPECT_THAT(resize, testing::ReachesLimit("--max-tensor-size"));
  EXPECT_THAT(resize.with({{"x", iota({1, 0, 1, 2})}}), Gives(iota({1, 0, INT32_MAX, 3})));
}

TEST(Limits, NestedLoopsShareOneCount) {
  const auto program = parse_program(program_text("int32 x", R"(
    int32 y = while_loop(loop_vars = int32(0))
      (int32 i) { bool go = less(x = i, y = x); } -> (go)
      (int32 i) {
        int32 inner = while_loop(loop_vars = int32(0))
          (int32 j) { bool go = less(x = j, y = x); } -> (go)
          (int32 j) { int32 next = add(x = j, y = int32(1)); } -> (next);
        int32 next = add(x = i, y = int32(1));
      } -> (next);)"));
  const ScopedLimits tight({.loop_iterations = 110});
  EXPECT_THAT([&] { first_output(program, {{"x", i32({11})}}); },
              testing::ReachesLimit("limit", "110", "--max-loop-iterations"));
  EXPECT_EQ(first_output(program, {{"x", i32({10})}}), Numbers({10}));
}

TEST(Limits, DeepTextIsRefused) {
  std::string blocks;
  for (int i = 0; i < 100'000; ++i) blocks += "fp32 y = cond(pred = bool(true)) () {";
  EXPECT_THAT(parsing(blocks), testing::ReachesLimit("blocks", "limit of 64", "--max-nesting"));
  EXPECT_THAT([] { parse_program("program(1.3) [a = " + std::string(100'000, '(')); },
              testing::ReachesLimit("brackets", "limit of 64"));
}

}  // namespace
}  // namespace milrun::testing
