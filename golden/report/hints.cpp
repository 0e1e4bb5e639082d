// The hints about a wrong shape or function, and about how far a verdict goes.
#include "base/caller.h"
#include "golden/report/quoting.h"
#include "golden/report/rule_text.h"

namespace milrun::golden {
namespace {

constexpr std::string_view kIsRight = ", it gives the source's result";

Saying split_rule_saying(const Words& f) {
  const auto pieces = [&](std::string_view sizes, std::string_view rule) {
    return str(", of sizes ", join(f.finding.get<std::vector<int64_t>>(sizes), ","), ", follow ",
               f[rule] == "tensor_split" ? "tensor_split's rule (the first pieces get one more)"
                                         : "ONNX Split-18's rule (the last piece gets what is left)");
  };
  return {str("the model's pieces", pieces("sizes", "rule")),
          str("the source's", pieces("expected_sizes", "expected_rule")), "Split by explicit sizes"};
}

Saying misaligned_saying(const Words& f) {
  const bool is_vector = f.finding.has("value");
  const int64_t first = f.count("first");
  const int64_t count = f.count("count");
  const std::string which = count > 1   ? str(is_vector ? "elements " : "slices ", first, " to ", first + count - 1)
                            : is_vector ? str("element ", first, " (", precise(f.number("value")), ")")
                                        : str("slice ", first);
  return {str(f.is("is_extra") ? "" : "the source's ", which, is_vector ? "" : str(" along axis ", f.count("axis")),
              count > 1 ? " are " : " is ", f.is("is_extra") ? "extra" : "missing"),
          f.number("remaining") == 0 ? "the others are equal"
                                     : str("the others line up to within ", f.measure("remaining"))};
}

Saying fused_ops_saying(const Words& f) {
  Names ops = f.finding.get<Names>("source_ops");
  const auto& modules = f.finding.get<Names>("other_modules");
  for (size_t i = 0; i < ops.size(); ++i) ops[i] += modules[i].empty() ? "" : str(" (module ", modules[i], ")");
  return {str("the converter joined it with ", first_few(ops, 4), ", so the fault may be in any of them")};
}

Saying blamed_pass_saying(const Words& f) {
  const std::string found = str("the converter's pass ", f["pass"], " is the first to break it");
  if (f["without"] == "fails") return {found, "leaving that out does not fix it"};
  if (f["without"] == "impossible") return {found, "leaving that out fixes it, but no PassPipeline can"};
  return {found, "", "A conversion without it passes. Give ct.convert pass_pipeline=pipeline, after",
          str("pipeline = ct.PassPipeline.DEFAULT\npipeline.remove_passes([", quote_for_python(f["pass"]), "])")};
}

constexpr std::string_view kNamesTheFault = "That one change would make the op right";
constexpr std::string_view kDropsUpdates = "The converter loses track of some writes in place";
constexpr std::string_view kNamesTheStage = "It says where in the converter to look";
constexpr std::string_view kWithoutWrites = "Write it without in-place ops";

constexpr RuleText kHintTexts[] = {
    {Rule::kPreprocessingTrusted, "preprocessing_trusted",
     "The source was given the model's own preprocessing of an image", "A wrong scale or bias would go unseen",
     "`parity(mlmodel, module, photo)`", "Give `preprocess`, the source's own transform",
     [](const Words& f) -> Saying {
       return {str("taken on trust: image '", f["input"], "' should have ",
                   f.finding.has("scale") ? f.image_type("") : "the scale and bias that it has"),
               "in Python, preprocess= checks that against the source's own transform"};
     }},
    {Rule::kOutOfTime, "out_of_time", "The time limit ended the search for a cause and a fix",
     "The verdict stands, but may lack those", "`--time-limit 0`", "Raise `--time-limit`",
     [](const Words& f) -> Saying {
       return {str("the search for a cause and a fix ",
                   f.number("seconds") > 0 ? str("was cut short after ", f.measure("seconds"), " s") : "was left out"),
               "", str("Raise ", option_name("time-limit"), " to find the place and the fix")};
     }},
    {Rule::kBudgetKept, "budget_kept", "No requirement is known to measure the output that fails, so its budget holds",
     "A limit on one output says nothing of another", "`--require top1=0.98` of a detector, whose boxes are off",
     "Name that output in a requirement",
     [](const Words& f) -> Saying {
       return {str("no requirement is known to measure '", f["output"], "', so it keeps its budget"),
               str("to replace that, name it in ", option_name("require"))};
     }},
    {Rule::kMayBeFrozen, "may_be_frozen", "A trace of the source holds only for some inputs",
     "The model may have been captured on another path", "`for i in range(x.shape[0]):`",
     "Script that part, or write it in tensor ops",
     [](const Words& f) -> Saying {
       return {str("tracing freezes a loop, a branch or a size", f.place()),
               "unless the model was traced with inputs like these, that is the cause"};
     }},
    {Rule::kOnlyTransposed, "only_transposed", "An output has the source's values with its axes in another order",
     "The two may differ by design", "`[N, H, W, C]` against `[N, C, H, W]`",
     "Permute it in the model or in the source",
     [](const Words& f) -> Saying {
       const std::string order = join(f.finding.get<std::vector<int64_t>>("order"));
       return {str(f.output(), " is only transposed"), "",
               str("Apply permute(", order, ") to it in the model, or undo that in the source")};
     }},
    {Rule::kFromDrawnInputs, "from_drawn_inputs", "The failure came from inputs that milrun drew",
     "Your app may never give such inputs", "Negative values, for a model of probabilities",
     "If the model never meets such inputs, give real ones",
     [](const Words& f) -> Saying { return {str("this came from drawn inputs: ", f["inputs"])}; }},
    {Rule::kKernelDifference, "kernel_difference", "How the kernel and libtorch differ", "It belongs in a bug report",
     "616 of 47,432 values differ", "", [](const Words& f) -> Saying { return {f["message"]}; }},
    {Rule::kTryReferenceKernels, "try_reference_kernels", "The faulty kernel is a tuned one",
     "The reference kernels share no code with it", "`--kernels reference`", "Use the reference kernels",
     [](const Words&) -> Saying {
       return {"", "", str("Report it to milrun. Meanwhile, ", option_name("kernels"), " reference may get round it")};
     }},
    {Rule::kFrozenSize, "frozen_size", "A size became a constant", "The model fits only the example's shape",
     "`int(x.shape[1])` in a traced module", "Compute it from a tensor, or export with dynamic shapes",
     [](const Words&) -> Saying { return {"a size may have been frozen when the source was traced or converted"}; }},
    {Rule::kSplitRule, "split_rule", "The pieces of a split follow another framework's rule",
     "They agree only where the size divides evenly", "9 elements in 4 pieces: 3,3,3,0 against 3,2,2,2",
     "Split by explicit sizes", split_rule_saying},
    {Rule::kMisalignedOutput, "misaligned_output", "An output has extra or missing elements, and the rest agree",
     "It points to a bound that is off by one", "A range with one element too many", "", misaligned_saying},
    {Rule::kFragileRange, "fragile_range", "The length of a range of floats depends on rounding",
     "It can differ between inputs, and between devices", "`torch.arange(0, 1, 0.1)`", "Scale a range of whole numbers",
     [](const Words&) -> Saying {
       return {"the length of this range_1d depends on how its step was rounded", "",
               "Scale a range of whole numbers instead", "start + step * torch.arange(count)"};
     }},
    {Rule::kOutputIsInput, "output_is_input", "The converter dropped all that the source does to an input",
     kDropsUpdates, "`x[0].fill_(1); return x`", kWithoutWrites,
     [](const Words&) -> Saying {
       return {"the model has no op for it: the output is an input, unchanged", "", std::string(kWithoutWrites)};
     }},
    {Rule::kDroppedOp, "dropped_op", "The converter dropped one of the source's ops", kDropsUpdates,
     "`y.view(-1).mul_(2)`, after which `y` is read", kWithoutWrites,
     [](const Words&) -> Saying {
       return {"the converter dropped that op, so the culprit reads a value that has not gone through it", "",
               "If it writes in place, write it out of place"};
     }},
    {Rule::kFusedSourceOps, "fused_source_ops", "Several of the source's ops became one",
     "The op that is named may not be the one at fault", "A convolution with its batch norm", "Suspect each of them",
     fused_ops_saying},
    {Rule::kNeedlessOp, "needless_op", "The culprit changes a value that the source leaves as it is", kNamesTheFault,
     "A `floor` in a division that should not round", "Write that source op in another way",
     [](const Words& f) -> Saying {
       return {str("the source's result is the culprit's argument ", f["argument"], ", unchanged")};
     }},
    {Rule::kModelAtFault, "model_at_fault", "The model that harms an app's result most, when only one is put in",
     "It is the first to convert again", "A decoder that changes the text by itself", "Judge that model by itself",
     [](const Words& f) -> Saying {
       Saying said{str("by itself, the model of ", f["model"], " changes the result most"),
                   str("on ", f["item"], " the runs part at call ", f.count("call"), " of ", f["of"])};
       if (!f.finding.has("image")) return said;
       said.fix = str("First check that the scale and bias of image '", f["image"], "' are the app's");
       said.code = "milrun.parity(mlmodel, module, picture, preprocess=transform)";
       return said;
     }},
    {Rule::kSwappedOperands, "swapped_operands", "The culprit's operands are in the wrong order", kNamesTheFault,
     "`b - a` for `a - b`", "Report it to the converter",
     [](const Words& f) -> Saying {
       return {str("with the culprit's ", f["argument"], " and ", f["other"], " swapped", kIsRight)};
     }},
    {Rule::kWrongAxis, "wrong_axis", "The culprit works along the wrong axis", kNamesTheFault,
     "A softmax over the tokens, and not over the keys", "Give the axis explicitly, counted from the front",
     [](const Words& f) -> Saying {
       return {str("the culprit's ", f["argument"], " is ", f.number("stored"), "; with ", f.count("right"), kIsRight)};
     }},
    {Rule::kDamagedConstant, "damaged_constant", "A stored constant is not the source's",
     "The model may come from other weights", "A package from last week's checkpoint",
     "Convert the same weights that you compare with",
     [](const Words& f) -> Saying {
       return {"the damage is in a stored constant",
               str("with the source's ", f.is("is_folded") ? "result" : str("'", f["source_constant"], "'"),
                   " in place of '", f["constant"], "'", kIsRight),
               "Convert again, from the same weights that you compare with"};
     }},
    {Rule::kWrongScalar, "wrong_scalar", "A scalar argument is wrong, or its dtype cannot hold it", kNamesTheFault,
     "An epsilon of 1e-3 for 1e-5", "Pass it explicitly, or keep the op at fp32",
     [](const Words& f) -> Saying {
       return {
           str("the culprit's argument ", f["argument"], " is ", std::setprecision(5), f.number("stored"), "; with ",
               f.number("right"), kIsRight),
           f.is("is_unstorable") ? str(f["dtype"], " cannot hold that, so the damage is in a stored constant") : ""};
     }},
    {Rule::kNewNonFinite, "new_non_finite", "The culprit makes an infinity or NaN even at fp64",
     "The converter's formula fails where PyTorch's does not", "0 / 0 in a norm of a row of zeros",
     "Write its source op in another way",
     [](const Words&) -> Saying { return {"an infinity or NaN arises here that the source does not have"}; }},
    {Rule::kBlamedFrontend, "blamed_frontend", "With `blame`: the converter's frontend makes the fault", kNamesTheStage,
     "An op whose translation drops an argument", "Write the op in another way, or try the other frontend",
     [](const Words& f) -> Saying {
       return {f.finding.has("pass")
                   ? str("it is wrong as soon as it can be run, which is after ", f["pass"])
                   : "it is wrong straight from the converter's frontend, so no pass pipeline avoids it"};
     }},
    {Rule::kBlamedPass, "blamed_pass", "With `blame`: one of the converter's passes makes the fault", kNamesTheStage,
     "`fuse_pow2_sqrt` makes `x` of `x.pow(2).sqrt()`", "Leave that pass out", blamed_pass_saying},
    {Rule::kCaptureBlamed, "capture_blamed",
     "With `blame` or `convert`: the model is true to the graph that the converter was given",
     "No change to the conversion can help", "A module that reads a Python counter",
     "Compare what was traced or exported with the source",
     [](const Words&) -> Saying {
       return {"the converter is not at fault",
               "the model is true to the graph that it was given, which differs from the source",
               "Compare what was traced or exported with the source"};
     }},
    {Rule::kNoStageBlamed, "no_stage_blamed", "With `blame`: converting again does not repeat the fault",
     "The model was made in another way than milrun guessed", "A conversion with a pass pipeline of your own",
     "Give `blame` a function that repeats the conversion",
     [](const Words& f) -> Saying {
       return {"no stage is blamed",
               str("converting again: ", f["message"].empty() ? "that gives a model without this fault" : f["message"]),
               "Give blame= a function that repeats the conversion"};
     }},
    {Rule::kEstimated, "estimated", "The precision on trial is `ane`", "A device will differ in detail",
     "`--precision ane`", "Confirm it on a device",
     [](const Words&) -> Saying {
       return {"this is an estimate of the Neural Engine's arithmetic, from public measurements of single ops",
               "a device will differ in detail"};
     }},
};

}  // namespace

std::span<const RuleText> hint_texts() { return kHintTexts; }

}  // namespace milrun::golden
