#include "runtime/io/arrays.h"
#include "runtime/io/feature_files.h"
#include "runtime/io/images.h"
#include "runtime/io/wire/writer.h"
#include "tests/io/support.h"

namespace milrun::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

enum class Route : uint8_t { kAsConverted, kPrintedAndParsed, kSavedAndLoaded };

// Every form must also survive both of milrun's writers.
class ModelForms : public ::testing::TestWithParam<Route> {
 protected:
  std::shared_ptr<const Program> load(std::string_view name) const {
    std::shared_ptr<const Program> program = load_fixture(name);
    if (GetParam() == Route::kAsConverted) return program;
    if (GetParam() == Route::kPrintedAndParsed) return parse_program(print_program(*program));
    save_package(*program, scratch / "copy.mlpackage");
    return load_model(scratch / "copy.mlpackage");
  }

  Numbers run_on_image(std::string_view model, const std::string& input, std::string_view image) const {
    const auto program = load(model);
    return first_output(program, {read_input(program->function(), input, fixture(image))});
  }

  ScratchFolder scratch;
};
INSTANTIATE_TEST_SUITE_P(Routes, ModelForms,
                         ::testing::Values(Route::kAsConverted, Route::kPrintedAndParsed, Route::kSavedAndLoaded));

TEST_P(ModelForms, StateLastsFromRunToRun) {
  Session session = session_of(load("running_total"));
  EXPECT_EQ(session.run({{"x", f32({1, 2})}})[0].tensor().to_vector(), Numbers({1, 2}));
  EXPECT_EQ(session.run({{"x", f32({10, 20})}})[0].tensor().to_vector(), Numbers({11, 22}));
}

TEST_P(ModelForms, EachFunctionCanBeChosen) {
  const auto program = load("two_functions");
  EXPECT_EQ(first_output(program, {{"x", f32({2})}})[11], 13);
  EXPECT_EQ(session_of(program, "scale").run({{"x", f32({2})}})[0].tensor().at(11), 22);
  EXPECT_THAT([&] { session_of(program, "main"); }, Refuses("no function 'main'", "scale", "shift"));
}

TEST_P(ModelForms, ClassifierGivesTheTopLabelAndEveryScore) {
  const Features outputs = session_of(load("text_labels")).run({{"x", f32({1, 3}, {1, 6, 2})}});
  EXPECT_EQ(outputs[0].tensor().strings()[0], "émeu");
  write_npz(scratch / "out.npz", outputs);
  const Features saved = read_npz(scratch / "out.npz");
  EXPECT_EQ(find_feature(saved, "classLabel_probs.keys")->tensor().strings()[2], "</script>");
  EXPECT_EQ(find_feature(saved, "classLabel_probs.values")->tensor().to_vector(), Numbers({0.5, 3, 1}));
}

TEST_P(ModelForms, IntegerLabelKeepsAll64Bits) {
  const Features outputs = session_of(load("integer_labels")).run({{"x", f32({1, 3}, {1, 2, 3})}});
  EXPECT_EQ(outputs[0].tensor().values<int64_t>()[0], (int64_t{1} << 53) + 1);
}

TEST_P(ModelForms, RangesAreEnforced) {
  const auto program = load("ranged");
  EXPECT_EQ(program->function().interface.inputs[0].shape, Shape({1, 3}));
  EXPECT_EQ(first_output(program, {{"x", iota({1, 4})}}), Numbers({0, 1, 3, 6}));
  EXPECT_THAT([&] { first_output(program, {{"x", iota({1, 5})}}); }, Refuses("'x'", "[1, 5]", "[1, 2..4]"));
  EXPECT_THAT([&] { first_output(program, {{"x", iota({1, 1})}}); }, Refuses("[1, 2..4]"));
}

TEST_P(ModelForms, EnumeratedShapesPairUpByPosition) {
  const auto program = load("enumerated");
  const auto run = [&](int64_t b, int64_t a) { return first_output(program, {{"a", iota({a})}, {"b", iota({b})}}); };
  EXPECT_EQ(run(2, 4), Numbers({0, 1, 0, 1, 2, 3}));
  EXPECT_THAT([&] { run(1, 3); }, Refuses("'a'", "[3]", "[2] or [4]"));
  EXPECT_THAT([&] { run(1, 4); }, Refuses("not at the same position"));
}

TEST_P(ModelForms, OptionalInputIsFilledIn) {
  const auto program = load("optional");
  EXPECT_EQ(first_output(program, {{"x", f32({1, 2})}}), Numbers({3.5, 4.5}));
  EXPECT_EQ(first_output(program, {{"x", f32({1, 2})}, {"bias", f32({0, 1})}}), Numbers({1, 3}));
  EXPECT_THAT([&] { first_output(program, {{"bias", f32({0, 1})}}); }, Refuses("'x' is missing"));
  EXPECT_THAT([&] { first_output(program, {{"X", f32({0, 1})}}); }, Refuses("no input 'X'", "x, bias"));
}

TEST_P(ModelForms, LoopWithBranchesAndAList) {
  EXPECT_EQ(first_output(load("loop"), {{"x", f32({6})}}), Numbers({3, 10, 5, 16}));
}

TEST_P(ModelForms, CompressedWeightsInAttributesAndInputs) {
  EXPECT_EQ(first_output(load("compressed"), {{"x", f32({2})}}),
            Numbers({-8, 3, 14, 25, 36, 47, 58, 69, 0, 11, 22, 33}));
}

TEST_P(ModelForms, CustomLayerIsRefusedByName) {
  EXPECT_THAT([&] { first_output(load("custom_layer"), {{"x", f32({1, 2})}}); }, Refuses("'Swirl'"));
}

// (3w + 1 - 2w) * 3, for w = 0, 1, ...
TEST_P(ModelForms, PipelineIsWiredByName) {
  EXPECT_EQ(first_output(load("pipeline"), {{"x", f32({3})}}), Numbers({3, 6, 9, 12, 15, 18, 21, 24, 27, 30, 33, 36}));
}

// Blue comes first: 26 * 2 + 0.5, and so on.
const Numbers kBgrTensor = {52.5,   130.5,  208.5,  286.5, 364.5,  442.5,   26.25,   104.25,  182.25,
                            260.25, 338.25, 416.25, 0.125, 78.125, 156.125, 234.125, 312.125, 390.125};

TEST_P(ModelForms, ColorImagesReachTheProgramInItsOrder) {
  for (const char* image : {"rgb.png", "palette.png", "alpha.png"}) {
    EXPECT_EQ(run_on_image("bgr_image", "image", image), kBgrTensor) << image;
  }
  Tensor pixels(kUint8, {2, 3, 3});
  for (int i = 0; i < 18; ++i) pixels.set(i, 13 * i);
  EXPECT_EQ(first_output(load("bgr_image"), {{"image", pixels}}), kBgrTensor);
}

TEST_P(ModelForms, GrayImagesOfAnyDepth) {
  for (const char* image : {"gray.png", "gray_alpha.png", "gray16.png"}) {
    EXPECT_EQ(run_on_image("gray_image", "image", image), Numbers({0, 50, 100, 150, 200, 250})) << image;
  }
  EXPECT_EQ(run_on_image("bgr_image", "image", "gray.png")[7], 100.25);
  // What Pillow's convert("L") gives.
  EXPECT_EQ(run_on_image("gray_image", "image", "rgb.png"), Numbers({11, 50, 89, 128, 167, 206}));
}

TEST_P(ModelForms, ProgressiveJpeg) {
  const Numbers y = run_on_image("bgr_image", "image", "progressive.jpg");
  EXPECT_THAT(Numbers({y[0], y[6], y[12]}), Pointwise(DoubleNear(2), Numbers({100.5, 200.25, 400.125})));
}

TEST_P(ModelForms, ImageOfTheWrongSizeNamesBothSizes) {
  write_file(scratch / "big.png", encode_png(Tensor::zeros(kUint8, {9, 20})));
  EXPECT_THAT([&] { read_input(load("bgr_image")->function(), "image", scratch / "big.png"); },
              Refuses("big.png", "20 x 9", "3 x 2"));
  EXPECT_THAT([&] { first_output(load("gray_image"), {{"image", iota({9, 20})}}); }, Refuses("20 x 9", "2..16 x 1..8"));
}

TEST_P(ModelForms, ImageOutputIsClampedAndRounded) {
  const auto program = load("brighten");
  const Function& function = program->function();
  write_image_output(function, session_of(program).run({read_input(function, "photo", fixture("rgb.png"))})[0],
                     scratch / "out.png");
  const Numbers pixels = decode_image(read_file(scratch / "out.png"), [](int64_t, int64_t) {}).to_vector();
  EXPECT_THAT(Numbers({pixels[1], pixels[2], pixels[15], pixels[17]}), ElementsAre(16, 33, 246, 255));
}

TEST_P(ModelForms, ImageBetweenStagesHas8Bits) {
  const Numbers y = run_on_image("image_pipeline", "photo", "rgb.png");
  EXPECT_THAT(Numbers({y[6], y[17]}), ElementsAre(2 * 16 + 0.25, 2 * 255 + 0.125));
}

// 2047 * 3 needs 13 bits, and fp16 has 11. The palette passes it on.
TEST(CompressedWeights, AreRoundedOnlyAtTheDeclaredPrecision) {
  const auto program = parse_program(program_text("", R"(
    tensor<fp16, [1, 2, 1]> lut = constexpr_blockwise_shift_scale(data = tensor<int8, [1, 2, 1]>([0, 3]),
                                                                  scale = tensor<fp16, [1, 1, 1]>([2047]));
    tensor<fp16, [1]> y = constexpr_lut_to_dense(indices = tensor<uint1, [1]>([1]), lut = lut);)"));
  const auto at = [&](Precision precision) {
    return Session(std::make_shared<const Plan>(program, PlanOptions{.precision = precision}))
        .run({})[0]
        .tensor()
        .at(0);
  };
  EXPECT_EQ(at(Precision::kDeclared), 6140);
  EXPECT_EQ(at(Precision::kFp32), 6141);
  EXPECT_EQ(at(Precision::kFp64), 6141);
}

TEST(Writing, AListOfValuesBelowAByteIsRefused) {
  const auto program = parse_program(program_text("tensor<fp32, [2]> x", R"(
    tensor<fp32, [2]> y = custom_layer(class_name = string("Mine"), x = x, weights = tensor<uint4, [4]>([1, 2, 3, 4]));)"));
  WeightWriter weights;
  EXPECT_THAT([&] { encode_model_file(*program, weights); }, Refuses("a list cannot hold uint4"));
}

TEST(Images, DamagedFilesAreRefused) {
  const auto decode_half = [](const char* name) {
    const std::string whole = read_file(fixture(name));
    decode_image(whole.substr(0, whole.size() * 2 / 3), [](int64_t, int64_t) {});
  };
  EXPECT_THAT([&] { decode_half("rgb.png"); }, Refuses("PNG", "truncated"));
  EXPECT_THAT([&] { decode_half("progressive.jpg"); }, Refuses("JPEG", "truncated"));
  EXPECT_THAT([] { read_input(load_fixture("optional")->function(), "x", fixture("rgb.png")); },
              Refuses("'x'", "a PNG image, not an .npy"));
}

}  // namespace
}  // namespace milrun::testing
