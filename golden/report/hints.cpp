#include "base/caller.h"
#include "golden/report/rule_text.h"
#include "golden/report/rules.h"
#include "golden/verdict/policy.h"

namespace milrun::golden {
namespace {

constexpr std::string_view kIsRight = ", it gives the source's result";
constexpr std::string_view kIsStored = "the damage is in a stored constant, which only a reconversion mends";

std::string split_rule_sentence(const Words& f) {
  const auto pieces = [&](std::string_view sizes, std::string_view rule) {
    return str(", of sizes ", join(f.finding.get<std::vector<int64_t>>(sizes), ","), ", follow ",
               f[rule] == "tensor_split" ? "tensor_split's rule (the first pieces get one more)"
                                         : "ONNX Split-18's rule (the last piece gets what is left)");
  };
  return str("the model's pieces", pieces("sizes", "rule"), ";\nthe source's",
             pieces("expected_sizes", "expected_rule"));
}

std::string misaligned_sentence(const Words& f) {
  const bool is_vector = f.finding.has("value");
  const int64_t first = f.count("first");
  const int64_t count = f.count("count");
  const std::string which = count > 1   ? str(is_vector ? "elements " : "slices ", first, " to ", first + count - 1)
                            : is_vector ? str("element ", first, " (", precise(f.number("value")), ")")
                                        : str("slice ", first);
  return str(f.is("is_extra") ? "" : "the source's ", which, is_vector ? "" : str(" along axis ", f.count("axis")),
             count > 1 ? " are " : " is ", f.is("is_extra") ? "extra" : "missing", "; the others line up to within ",
             f.measure("remaining"));
}

std::string fused_ops_sentence(const Words& f) {
  Names ops = f.finding.get<Names>("source_ops");
  const auto& modules = f.finding.get<Names>("other_modules");
  for (size_t i = 0; i < ops.size(); ++i) ops[i] += modules[i].empty() ? "" : str(" (module ", modules[i], ")");
  return str("the program has no value between it and ", first_few(ops, 4), ", so the fault may be in any of them");
}

std::string overflow_sentence(const Words& f) {
  if (f.number("peak") < f.number("highest")) return "an infinity or NaN arises here that fp64 does not have";
  return str("its result reaches ", f.measure("peak"), ", and ", f["dtype"], " ends at ", f.measure("highest"));
}

std::string cure_sentence(const Words& f) {
  Names which;
  for (const std::string& type : f.finding.get<Names>("selector_types")) which.push_back("every " + type);
  for (std::string pair : f.finding.get<Names>("selector_pairs"))
    which.push_back("each " + pair.replace(pair.find(' '), 1, " before "));
  for (const std::string& name : f.finding.get<Names>("selector_names")) which.push_back(str("'", name, "'"));
  const auto& modules = f.finding.get<Names>("modules");
  return str("in a simulation", f.count("samples") > 1 ? str(" on ", f.count("samples"), " samples") : "", ", keeping ",
             counted(std::ssize(f.finding.get<Names>("ops")), "op"), " at fp32 is enough, which leaves ",
             f.share("multiply_adds_at_fp16"), " of the multiply-adds at fp16:\n", first_few(which, 6),
             modules.empty() ? "" : str("; in ", first_few(modules, 4)));
}

std::string blamed_pass_sentence(const Words& f) {
  const std::string found = str("the converter's pass ", f["pass"], " is the first to break it");
  if (f["without"] == "fails") return found + ", but leaving that out does not cure it";
  if (f["without"] == "impossible") return found + ". Leaving that out cures it, but no PassPipeline can";
  return str(found, ". A conversion without it passes: use\npipeline.remove_passes(['", f["pass"],
             "']), and convert with pass_pipeline=pipeline");
}

std::string clipping_sentence(const Words& f) {
  const auto& ops = f.finding.get<Names>("ops");
  const auto& shares = f.finding.get<std::vector<double>>("clipped");
  Names clipping;
  for (size_t i = 0; i < ops.size() && shares[i] > policy::kNotableClipping; ++i)
    clipping.push_back(str("'", ops[i], "' clips ", percent(shares[i])));
  const std::string count = str(counted(std::ssize(ops), "activation"), ops.size() == 1 ? " is" : " are", " quantized");
  if (clipping.empty())
    return str(count, ", and none clips more than ", percent(shares.empty() ? 0 : shares[0]), " of its elements");
  return str(count, ": ", first_few(clipping, 4), ".\nCalibrate on more inputs like these");
}

constexpr RuleText kHintTexts[] = {
    {Rule::kPreprocessingTrusted, "preprocessing_trusted",
     "The source was given the model's own preprocessing of an image", "Give `preprocess` to check it",
     [](const Words& f) {
       return str("taken on trust: image '", f["input"], "' should have ",
                  f.finding.has("scale") ? f.image_type("") : "the scale and bias that it has",
                  ".\nIn Python, preprocess= checks that against the source's own transform");
     }},
    {Rule::kOutOfTime, "out_of_time", "The time limit ended the search for a cause and a cure. The verdict stands",
     "Raise `--time-limit`",
     [](const Words& f) {
       return str("the search for a cause and a cure ",
                  f.number("seconds") > 0 ? str("was cut short after ", f.measure("seconds"), " s") : "was left out",
                  "; raise ", option_name("time-limit"), " for more");
     }},
    {Rule::kBudgetKept, "budget_kept", "No requirement is known to measure the output that fails, so its budget holds",
     "Name that output in a requirement",
     [](const Words& f) {
       return str("no requirement is known to measure '", f["output"],
                  "', so it keeps its budget. To replace that, name it in ", option_name("require"));
     }},
    {Rule::kMayBeFrozen, "may_be_frozen", "A trace of the source holds only for some inputs",
     "Script that part, or write it in tensor ops",
     [](const Words& f) {
       return str("tracing freezes a loop, a branch or a size", f.place(),
                  ". Unless the model was traced with inputs like these, that is the cause");
     }},
    {Rule::kOnlyTransposed, "only_transposed", "An output has the source's values with its axes in another order",
     "Permute it in the model or in the source",
     [](const Words& f) {
       return str(f.output(), " is only transposed: with permute(", join(f.finding.get<std::vector<int64_t>>("order")),
                  ") it is the source's");
     }},
    {Rule::kFromDrawnInputs, "from_drawn_inputs", "The failure came from inputs that milrun drew",
     "If the model never meets such inputs, give real ones",
     [](const Words& f) { return str("this came from drawn inputs: ", f["inputs"]); }},
    {Rule::kKernelDifference, "kernel_difference", "How the kernel and libtorch differ", "",
     [](const Words& f) { return f["message"]; }},
    {Rule::kTryReferenceKernels, "try_reference_kernels", "The faulty kernel is a tuned one",
     "Use the reference kernels",
     [](const Words&) { return str(option_name("kernels"), " reference may get round it"); }},
    {Rule::kFrozenSize, "frozen_size", "A size became a constant",
     "Compute it from a tensor, or export with dynamic shapes",
     [](const Words&) { return str("a size may have been frozen when the source was traced or converted"); }},
    {Rule::kSplitRule, "split_rule", "The pieces of a split follow another framework's rule", "Split by explicit sizes",
     split_rule_sentence},
    {Rule::kMisalignedOutput, "misaligned_output", "An output has extra or missing elements, and the rest agree", "",
     misaligned_sentence},
    {Rule::kFragileRange, "fragile_range", "The length of a range of floats depends on rounding",
     "Scale a range of whole numbers",
     [](const Words&) {
       return str(
           "the length of this range_1d depends on how its step was rounded. Scale a range of whole numbers instead");
     }},
    {Rule::kOutputIsInput, "output_is_input", "The converter dropped all that the source does to an input",
     "Write it without in-place ops",
     [](const Words&) { return str("the program has no op for it: the output is an input, unchanged"); }},
    {Rule::kDroppedOp, "dropped_op", "The converter dropped one of the source's ops", "Write it without in-place ops",
     [](const Words&) {
       return str("the program has no op for this: the culprit reads a value that the source changes first");
     }},
    {Rule::kFusedSourceOps, "fused_source_ops", "Several of the source's ops became one", "Suspect each of them",
     fused_ops_sentence},
    {Rule::kNeedlessOp, "needless_op", "The culprit changes a value that the source leaves as it is",
     "Write that source op in another way",
     [](const Words& f) { return str("with its ", f["argument"], " in the place of its result", kIsRight); }},
    {Rule::kModelAtFault, "model_at_fault", "The model that harms an app's result most, when only one is put in",
     "Judge that model by itself",
     [](const Words& f) {
       return str("by itself, the model of ", f["model"], " changes the result most. On ", f["item"],
                  " the runs part at call ", f.count("call"), " of ", f["of"]);
     }},
    {Rule::kNeuralEngineShare, "neural_engine_share",
     "From `convert`: what the Neural Engine can run, and what splits its work", "See `milrun check`",
     [](const Words& f) {
       return f.count("splits") == 0
                  ? f["message"]
                  : str(f["message"], ".\n", counted(f.count("splits"), "op"), " between those cannot: ", f["causes"]);
     }},
    {Rule::kSwappedOperands, "swapped_operands", "The culprit's operands are in the wrong order",
     "Report it to the converter",
     [](const Words& f) { return str("with ", f["argument"], " and ", f["other"], " swapped", kIsRight); }},
    {Rule::kWrongAxis, "wrong_axis", "The culprit works along the wrong axis",
     "Give the axis explicitly, counted from the front",
     [](const Words& f) {
       return str(f["argument"], " is ", f.number("stored"), "; with ", f.count("right"), kIsRight);
     }},
    {Rule::kDamagedConstant, "damaged_constant", "A stored constant is not the source's",
     "Convert the same weights that you compare with",
     [](const Words& f) {
       return str(kIsStored, ":\nwith the source's ",
                  f.is("is_folded") ? "result" : str("'", f["source_constant"], "'"), " in place of '", f["constant"],
                  "'", kIsRight);
     }},
    {Rule::kWrongScalar, "wrong_scalar", "A scalar argument is wrong, or its dtype cannot hold it",
     "Pass it explicitly, or keep the op at fp32",
     [](const Words& f) {
       return str(f["argument"], " is ", std::setprecision(5), f.number("stored"), "; with ", f.number("right"),
                  kIsRight, f.is("is_unstorable") ? str(". ", f["dtype"], " cannot hold that: ", kIsStored) : "");
     }},
    {Rule::kNewNonFinite, "new_non_finite", "The culprit makes an infinity or NaN even at fp64",
     "Write its source op in another way",
     [](const Words&) { return str("an infinity or NaN arises here that the source does not have"); }},
    {Rule::kInfiniteConstant, "infinite_constant", "fp16 made an infinity of a large constant, as in a mask",
     "Use a constant such as -1e4, or keep the op at fp32",
     [](const Words& f) {
       return str("its constant ", f["argument"],
                  " is infinite, which is what fp16 makes of a number beyond 65504.\nIf the source's is finite, make "
                  "it smaller or spare the op: ",
                  op_selector(f.finding));
     }},
    {Rule::kValueOverflows, "value_overflows", "The culprit's result is beyond its dtype",
     "Keep it at fp32, or scale it down", overflow_sentence},
    {Rule::kValueUnderflows, "value_underflows", "The culprit's result is too small for its dtype",
     "Keep it at fp32, or scale it up",
     [](const Words& f) {
       return str("its result, at most ", f.measure("peak"), ", underflows ", f["dtype"],
                  f.is("to_zero") ? " to zero" : "");
     }},
    {Rule::kWholeNumbersLost, "whole_numbers_lost", "Whole numbers pass through a float that cannot hold them all",
     "Keep them as integers, or at fp32",
     [](const Words& f) {
       return str("it holds whole numbers up to ", precise(f.number("peak")), ", and ", f["dtype"],
                  " has every one only up to ", precise(f.number("highest")));
     }},
    {Rule::kDecisionChanged, "decision_changed", "Rounding changes an integer or a comparison",
     "Keep the ops before it at fp32",
     [](const Words&) { return str("rounding upstream changes an integer or a decision here"); }},
    {Rule::kErrorBuildsUp, "error_builds_up", "Many ops each add a little error",
     "Keep the cure's ops at fp32, or raise the budget",
     [](const Words&) {
       return str("no one op stands out: the error builds up on the way, and this is where it shows");
     }},
    {Rule::kErrorGrows, "error_grows", "The culprit magnifies the error", "Keep it and the ops before it at fp32",
     [](const Words& f) {
       return str("the error grows here from ", f.share("inherited"), " to ", f.share("error"),
                  " of the largest magnitude");
     }},
    {Rule::kKeepAtFp32, "keep_at_fp32", "The cure: ops that bring the model within budget if they stay at fp32",
     "Convert with `op_selector`", cure_sentence},
    {Rule::kCureByChance, "cure_by_chance",
     "The cure keeps every op, since a smaller one would hold only by the luck of these samples",
     "Ignore this rule to get the smaller one",
     [](const Words&) {
       return str(
           "every op magnifies its rounding too much to stay at fp16. A smaller cure may pass on these samples, "
           "but by luck");
     }},
    {Rule::kNeedsFp32Inputs, "needs_fp32_inputs", "The cure needs an input that fp16 has not rounded",
     "Convert with fp32 inputs",
     [](const Words& f) {
       return str("the cure keeps input ", in_quotes(f.finding.get<Names>("inputs")),
                  " at fp32: give its ct.TensorType dtype=np.float32");
     }},
    {Rule::kNeedsFp32Outputs, "needs_fp32_outputs", "fp16 cannot hold an output", "Convert with fp32 outputs",
     [](const Words&) {
       return str("fp16 cannot hold the output either: convert with outputs=[ct.TensorType(dtype=np.float32)]");
     }},
    {Rule::kConstantsNeedFp32, "constants_need_fp32", "The rounding of the stored constants is enough to fail",
     "Convert at fp32",
     [](const Words&) {
       return str(
           "running every op at fp32 does not cure it. The damage is in the stored constants, which only "
           "a\nreconversion mends: use compute_precision=ct.precision.FLOAT32, or an op_selector that spares their "
           "ops");
     }},
    {Rule::kCostliestWeight, "costliest_weight", "One compressed weight adds much of the error",
     "Compress that one less",
     [](const Words&) {
       return str(
           "this op's weight adds most to the error.\nGive it more bits or smaller groups, leave it uncompressed, or "
           "raise ",
           option_name("budget"));
     }},
    {Rule::kQuantizedActivations, "quantized_activations", "The share of its elements that each `quantize` clips",
     "Calibrate on more inputs", clipping_sentence},
    {Rule::kCostliestQuantizer, "costliest_quantizer", "One quantized activation adds much of the error",
     "Leave that one in floats",
     [](const Words&) { return str("quantizing this activation adds most to the error. Leave it in floats"); }},
    {Rule::kCompressLess, "compress_less", "No one compressed weight stands out", "Use more bits or smaller groups",
     [](const Words&) { return str("use more bits or smaller groups, or raise ", option_name("budget")); }},
    {Rule::kBlamedFrontend, "blamed_frontend", "With `blame`: the converter's frontend makes the fault",
     "Write the op in another way, or try the other frontend",
     [](const Words& f) {
       return f.finding.has("pass")
                  ? str("it is wrong as soon as it can be run, which is after ", f["pass"])
                  : "it is wrong straight from the converter's frontend, so no pass pipeline avoids it";
     }},
    {Rule::kBlamedPass, "blamed_pass", "With `blame`: one of the converter's passes makes the fault",
     "Leave that pass out", blamed_pass_sentence},
    {Rule::kCaptureBlamed, "capture_blamed",
     "With `blame` or `convert`: the model is true to the graph that the converter was given",
     "Compare what was traced or exported with the source",
     [](const Words&) {
       return str(
           "the converter is not at fault: the model is true to the graph that it was given, which differs from the "
           "source");
     }},
    {Rule::kNoStageBlamed, "no_stage_blamed", "With `blame`: converting again does not repeat the fault",
     "Give `blame` a function that repeats the conversion",
     [](const Words& f) {
       return str("no stage is blamed. Converting again: ",
                  f["message"].empty() ? "that gives a model without this fault" : f["message"],
                  ". Give `blame` a function that repeats it");
     }},
    {Rule::kEstimated, "estimated", "The precision on trial is `ane`: see [device.md](device.md)",
     "Confirm it on a device",
     [](const Words&) {
       return str(
           "this is an estimate of the Neural Engine's arithmetic, from public measurements of single ops. A device "
           "will differ in detail");
     }},
};

}  // namespace

std::span<const RuleText> hint_texts() { return kHintTexts; }

}  // namespace milrun::golden
