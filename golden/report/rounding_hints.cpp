// The hints about overflow, lost precision and compression.
#include "base/caller.h"
#include "golden/report/rule_text.h"
#include "golden/verdict/policy.h"

namespace milrun::golden {
namespace {

Saying overflow_saying(const Words& f) {
  if (f.number("peak") < f.number("highest")) return {"an infinity or NaN arises here that fp64 does not have"};
  return {
      str("the culprit's result reaches ", f.measure("peak"), ", and ", f["dtype"], " ends at ", f.measure("highest"))};
}

Saying fp32_fix_saying(const Words& f) {
  Names which;
  for (const std::string& type : f.finding.get<Names>("selector_types")) which.push_back("every " + type);
  for (std::string pair : f.finding.get<Names>("selector_pairs"))
    which.push_back("each " + pair.replace(pair.find(' '), 1, " before "));
  for (const std::string& name : f.finding.get<Names>("selector_names")) which.push_back(str("'", name, "'"));
  const auto& modules = f.finding.get<Names>("modules");
  return {str("in a simulation", f.count("samples") > 1 ? str(" on ", f.count("samples"), " samples") : "",
              ", keeping ", counted(std::ssize(f.finding.get<Names>("ops")), "op"), " at fp32 is enough, which leaves ",
              f.share("multiply_adds_at_fp16"), " of the multiply-adds at fp16: ", first_few(which, 6)),
          modules.empty() ? "" : str("in ", first_few(modules, 4))};
}

Saying clipping_saying(const Words& f) {
  const auto& ops = f.finding.get<Names>("ops");
  const auto& shares = f.finding.get<std::vector<double>>("clipped");
  Names clipping;
  for (size_t i = 0; i < ops.size() && shares[i] > policy::kNotableClipping; ++i)
    clipping.push_back(str("'", ops[i], "' clips ", percent(shares[i])));
  const std::string count = str(counted(std::ssize(ops), "activation"), ops.size() == 1 ? " is" : " are", " quantized");
  if (clipping.empty())
    return {str(count, ", and none clips more than ", percent(shares.empty() ? 0 : shares[0]), " of its elements")};
  return {str(count, ": ", first_few(clipping, 4)), "", "Calibrate on more inputs like these"};
}

constexpr std::string_view kGainsMost = "A few more bits there gain the most";

constexpr RuleText kRoundingHintTexts[] = {
    {Rule::kInfiniteConstant, "infinite_constant", "fp16 made an infinity of a large constant, as in a mask",
     "0 times an infinity is NaN", "`(1 - mask) * torch.finfo(torch.float32).min`",
     "Use a constant such as -1e4, or keep the op at fp32",
     [](const Words& f) -> Saying {
       return {str("its constant ", f["argument"], " is infinite, which is what fp16 makes of a number beyond 65504"),
               "", "If the source's is finite, use one such as -1e4, or add this to ct.convert",
               op_selector(f.finding)};
     }},
    {Rule::kValueOverflows, "value_overflows", "The culprit's result is beyond its dtype", "It becomes an infinity",
     "`exp(12)` at fp16", "Keep it at fp32, or scale it down", overflow_saying},
    {Rule::kValueUnderflows, "value_underflows", "The culprit's result is too small for its dtype",
     "It loses its digits, or becomes 0", "The square of 1e-4 at fp16", "Keep it at fp32, or scale it up",
     [](const Words& f) -> Saying {
       return {str("the culprit's result, at most ", f.measure("peak"), ", underflows ", f["dtype"],
                   f.is("to_zero") ? " to zero" : "")};
     }},
    {Rule::kWholeNumbersLost, "whole_numbers_lost", "Whole numbers pass through a float that cannot hold them all",
     "An index that is off by one picks another row", "The index 2999, clamped at fp16",
     "Keep them as integers, or at fp32",
     [](const Words& f) -> Saying {
       return {str("the culprit holds whole numbers up to ", precise(f.number("peak")), ", and ", f["dtype"],
                   " has every one only up to ", precise(f.number("highest")))};
     }},
    {Rule::kDecisionChanged, "decision_changed", "Rounding changes an integer or a comparison",
     "A small error becomes a large one", "`floor(x * 1000)` at fp16", "Keep the ops before it at fp32",
     [](const Words&) -> Saying { return {"earlier rounding changes an integer or a comparison here"}; }},
    {Rule::kErrorBuildsUp, "error_builds_up", "Many ops each add a little error", "No one op is to blame",
     "A hundred residual layers at fp16", "Keep more ops at fp32, or raise the budget",
     [](const Words&) -> Saying {
       return {"no one op stands out: the error builds up on the way, and this is where it shows"};
     }},
    {Rule::kErrorGrows, "error_grows", "The culprit magnifies the error", "The rounding before it matters most",
     "The difference of two nearly equal sums", "Keep it and the ops before it at fp32",
     [](const Words& f) -> Saying {
       return {str("the error grows here from ", f.share("inherited"), " to ", f.share("error"))};
     }},
    {Rule::kKeepAtFp32, "keep_at_fp32", "Ops that bring the model within its budget if they stay at fp32",
     "The rest stays at fp16, and so can run on the Neural Engine", "Every `pow`, and each `add` before `rsqrt`",
     "Give `ct.convert` the `compute_precision` that is printed", fp32_fix_saying},
    {Rule::kFixByChance, "cure_by_chance",
     "The fix keeps every op at fp32, since a smaller one would hold only by the luck of these samples",
     "None of the model can then run on the Neural Engine", "A model whose every layer magnifies its rounding",
     "Ignore this rule to get the smaller one",
     [](const Words&) -> Saying {
       return {"every op magnifies its rounding too much to stay at fp16",
               "a smaller fix may pass on these samples, but by luck"};
     }},
    {Rule::kNeedsFp32Inputs, "needs_fp32_inputs", "The fix needs an input that fp16 has not rounded",
     "Ops at fp32 cannot bring back lost digits", "Coordinates in the thousands", "Convert with fp32 inputs",
     [](const Words& f) -> Saying {
       return {"", "",
               str("Also keep input ", f.quoted("inputs"), " at fp32: give its ct.TensorType dtype=np.float32")};
     }},
    {Rule::kNeedsFp32Outputs, "needs_fp32_outputs", "fp16 cannot hold an output", "It overflows on its way out",
     "An area of 100,000 pixels", "Convert with fp32 outputs",
     [](const Words&) -> Saying {
       return {"fp16 cannot hold the output either", "", "Add this to ct.convert",
               "outputs=[ct.TensorType(dtype=np.float32)]"};
     }},
    {Rule::kConstantsNeedFp32, "constants_need_fp32", "The rounding of the stored constants is enough to fail",
     "milrun has no originals with which to try a smaller fix", "A table of frequencies at fp16", "Convert at fp32",
     [](const Words&) -> Saying {
       return {"its stored constants are rounded already, so milrun cannot try a smaller fix", "",
               "Convert all of it at fp32. Add this to ct.convert", "compute_precision=ct.precision.FLOAT32"};
     }},
    {Rule::kCostliestWeight, "costliest_weight", "One compressed weight adds much of the error", kGainsMost,
     "The first convolution at four bits", "Compress that one less",
     [](const Words&) -> Saying {
       return {"the culprit's weight adds most to the error", "",
               "Give that weight more bits or smaller groups, or leave it uncompressed"};
     }},
    {Rule::kQuantizedActivations, "quantized_activations", "The share of its elements that each `quantize` clips",
     "Values beyond the calibrated range are cut off", "A calibration on dark pictures alone",
     "Calibrate on more inputs", clipping_saying},
    {Rule::kCostliestQuantizer, "costliest_quantizer", "One quantized activation adds much of the error", kGainsMost,
     "A residual stream with a few large channels", "Leave that one in floats",
     [](const Words&) -> Saying {
       return {"quantizing this activation adds most to the error", "", "Leave it in floats"};
     }},
    {Rule::kCompressLess, "compress_less", "No one compressed weight stands out", "All of them need more bits",
     "A two-bit palette throughout", "Use more bits or smaller groups",
     [](const Words&) -> Saying {
       return {"", "", str("Use more bits or smaller groups, or raise ", option_name("budget"))};
     }},
};

}  // namespace

std::span<const RuleText> rounding_hint_texts() { return kRoundingHintTexts; }

}  // namespace milrun::golden
