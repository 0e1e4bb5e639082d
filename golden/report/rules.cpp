#include "golden/report/rules.h"

#include "golden/report/quoting.h"
#include "golden/report/rule_text.h"
#include "golden/verdict/decide.h"

namespace milrun::golden {
namespace {

constexpr RuleGroup kRuleGroups[] = {
    {"Passes and failures",
     "A report has one of these or of the errors, as the first of its `findings`. What else is broken or could not be "
     "judged is in `warnings`.",
     summary_texts},
    {"Errors", "Something could not be judged.", error_texts},
    {"Mistakes",
     "The converter is not at fault for these. One that explains a failure follows it in `findings`. A trace shares "
     "its module's mistakes, so one that the source shows by itself is a `logic` failure of its own.",
     mistake_texts},
    {"Hints", "They explain a failure or qualify a pass, and follow it in `findings`.", hint_texts},
    {"Hints about rounding and compression", "They too are in `findings`.", rounding_hint_texts},
    {"Warnings",
     "They are in `warnings`: the model was right on all that was tried, and may not be elsewhere. With `--strict`, "
     "each fails.",
     warning_texts},
    {"Devices",
     "They are the `findings` of [`milrun check`](device.md), which explains the grades. One that Core ML refuses "
     "fails `parity` as `refused`, and that word stands for all of them among the rules to ignore. \"The validator\", "
     "\"the converter\" and \"the guide\" are those of coremltools.",
     device_texts},
};

// Null if there is none.
template <class Key>
const RuleText* text_with(Key RuleText::* key, Key wanted) {
  for (const RuleGroup& group : kRuleGroups) {
    const std::span<const RuleText> texts = group.texts();
    if (const auto found = std::ranges::find(texts, wanted, key); found != texts.end()) return &*found;
  }
  return nullptr;
}

}  // namespace

std::span<const RuleGroup> rule_groups() { return kRuleGroups; }

const RuleText& text_of(Rule rule) { return *text_with(&RuleText::rule, rule); }

bool may_be_ignored(Rule rule) {
  return is_acceptable(rule) || rule == Rule::kFixByChance ||
         std::ranges::count(warning_texts(), rule, &RuleText::rule) > 0;
}

std::string Words::image_type(const std::string& prefix, bool with_one_scale) const {
  const auto digits = [](double value) { return str(std::setprecision(6), value); };
  const auto digits_of = [&](const std::string& fact) {
    Names values;
    for (const double value : finding.get<std::vector<double>>(prefix + fact)) values.push_back(digits(value));
    return values;
  };
  const Names scales = digits_of("scales");
  with_one_scale = with_one_scale || std::ranges::count(scales, scales[0]) == std::ssize(scales);
  const Names bias = digits_of(with_one_scale ? "bias" : "biases");
  return str("scale=", with_one_scale ? digits(number(prefix + "scale")) : str("[[[", join(scales, "]], [["), "]]]"),
             ", bias=", bias.size() == 1 ? bias[0] : str("[", join(bias), "]"), ", color_layout=ct.colorlayout.",
             (*this)[prefix + "color_layout"], is("is_fp16") ? "_FLOAT16" : "");
}

std::string_view name_of(Rule rule) { return text_of(rule).name; }

Rule rule_named(std::string_view name) {
  const RuleText* text = text_with(&RuleText::name, name);
  require(text != nullptr, "there is no rule '", name, "'; `milrun rules` lists them");
  return text->rule;
}

std::vector<Rule> rules_to_ignore(const Names& names) {
  std::vector<Rule> rules;
  for (const std::string& name : names) {
    if (name == "refused") {
      for (const RuleText& text : device_texts()) {
        if (is_acceptable(text.rule)) rules.push_back(text.rule);
      }
      continue;
    }
    require(may_be_ignored(rules.emplace_back(rule_named(name))), "'", name,
            "' cannot be ignored; `milrun rules` marks the rules that can");
  }
  return rules;
}

bool is_mistake(Rule rule) { return std::ranges::count(mistake_texts(), rule, &RuleText::rule) > 0; }

std::string Saying::whole() const {
  std::string all = what;
  for (const auto& [joint, part] : {std::pair("; ", &why), {". ", &fix}, {":\n", &code}}) {
    if (!part->empty()) all += str(all.empty() ? "" : joint, *part);
  }
  return all;
}

Saying say(const Finding& finding) {
  Saying said = finding.message.empty() ? text_of(finding.rule).say(Words(finding)) : Saying{finding.message};
  if (finding.has("part") && finding.message.empty())
    said.what = str("in the model of ", finding.get<std::string>("part"), ", ", said.what);
  if (finding.has("ignored")) said.what = "ignored, as asked: " + said.what;
  return said;
}

std::string sentence_with_op(const Finding& finding) {
  return finding.op.empty() ? sentence(finding) : str("'", finding.op, "': ", sentence(finding));
}

std::string op_selector(const Finding& finding) {
  const auto fact = [&](std::string_view name) { return finding.has(name) ? finding.get<Names>(name) : Names(); };
  const auto set_of = [](Names items, const auto& spell) {
    std::ranges::transform(items, items.begin(), spell);
    return str("{", join(items), "}");
  };
  const auto spell_pair = [](const std::string& pair) {
    const size_t space = pair.find(' ');
    return str("(", quote_for_python(pair.substr(0, space)), ", ", quote_for_python(pair.substr(space + 1)), ")");
  };
  Names types = fact("selector_types");
  if (finding.get<bool>("spares_transposes")) types.emplace_back("transpose");
  Names terms;
  if (!types.empty()) terms.push_back("op.op_type not in " + set_of(types, quote_for_python));
  if (const Names pairs = fact("selector_pairs"); !pairs.empty()) {
    terms.push_back(str("not any((op.op_type, reader.op_type) in ", set_of(pairs, spell_pair),
                        " for result in op.outputs[:1] for reader in result.child_ops)"));
  }
  if (const Names names = fact("selector_names"); !names.empty())
    terms.push_back(R"(op.name.replace(".", "_") not in )" + set_of(names, quote_for_python));
  return str("compute_precision=ct.transform.FP16ComputePrecision(op_selector=lambda op: ", join(terms, " and "), ")");
}

}  // namespace milrun::golden
