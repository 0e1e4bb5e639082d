// Names come from strangers' models. Wherever a report puts one, it must stay text.
#include "golden/report/quoting.h"

#include <gmock/gmock.h>
#include <wordexp.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "golden/report/case_result.h"
#include "golden/report/report.h"

namespace milrun::golden {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

struct Name {
  std::string label;
  std::string raw;
  std::string in_markup;
  std::string in_python;
  std::string in_json = raw;  // Once parsed.
};

std::ostream& operator<<(std::ostream& out, const Name& name) { return out << name.label; }

const Name kNames[] = {
    {"EndOfScript", "</script><b>", "&lt;/script&gt;&lt;b&gt;", R"("</script><b>")"},
    {"Comment", "<!--<script>", "&lt;!--&lt;script&gt;", R"("<!--<script>")"},
    {"EndOfCdata", "]]>&amp;", "]]&gt;&amp;amp;", R"("]]>&amp;")"},
    {"Quotes", R"(a"b'c\)", R"(a&quot;b'c\)", R"("a\"b'c\\")"},
    {"ShellSyntax", "$(echo a) `echo b`; * ~ #", "$(echo a) `echo b`; * ~ #", R"("$(echo a) `echo b`; * ~ #")"},
    {"PageSlots", "{{data}}{{text}}", "{{data}}{{text}}", R"("{{data}}{{text}}")"},
    {"Controls", "\x1b[2J\r\a", R"(\x1b[2J\x0d\x07)", R"("\u001b[2J\r\u0007")"},
    {"WideControl", "\u009b2J\u00a3", "\\x9b2J\u00a3", "\"\u009b2J\u00a3\""},
    {"NotCharacters", "a\uFFFE\uFFFF", "a\uFFFD\uFFFD", "\"a\uFFFE\uFFFF\""},
    {"BrokenUtf8", "a\xff<\xc2", "a\uFFFD&lt;\uFFFD", "\"a\uFFFD<\uFFFD\"", "a\uFFFD<\uFFFD"},
};

// With the name in every field that holds text.
Report report_naming(const std::string& name) {
  Report report{.model = name,
                .source = name,
                .diagnosis = {.culprit = name,
                              .culprit_type = name,
                              .module = name,
                              .source_op = SourceOp{name, name, name, 1},
                              .mil_ops = {name, name},
                              .hints = {{Rule::kKernelDifference, {{"message", name}}}},
                              .fp32_fix = Finding{Rule::kKeepAtFp32,
                                                  {{"ops", Names{name}},
                                                   {"modules", Names{name}},
                                                   {"samples", int64_t{1}},
                                                   {"multiply_adds_at_fp16", 1.0},
                                                   {"selector_types", Names{name}},
                                                   {"selector_pairs", Names{name + " " + name}},
                                                   {"selector_names", Names{name}},
                                                   {"spares_transposes", false}}},
                              .ops = {{.name = name, .type = name, .module = name}}},
                .rerun = name,
                .outputs = {{.name = name, .ok = false}}};
  report.take({Verdict::kFail,
               Kind::kLogic,
               {Rule::kRefused, {{"message", name}}},
               {{Rule::kInputsNotSaved, {{"message", name}}, name}}});
  return report;
}

Suite suite_naming(const std::string& name) {
  return {{{.name = name,
            .problem = name,
            .verdict = "fail",
            .kind = name,
            .culprit = name,
            .module = name,
            .text = name,
            .warnings = {name}}}};
}

// The characters that give a document its structure, in order.
std::string skeleton(std::string document, std::string_view structural) {
  std::erase_if(document, [&](char letter) { return structural.find(letter) == std::string_view::npos; });
  return document;
}

// As a browser finds it: the element ends at the first `</script`, wherever that is.
nlohmann::json data_of(const std::string& page) {
  constexpr std::string_view kOpening = R"(id="data">)";
  const size_t start = page.find(kOpening) + kOpening.size();
  return nlohmann::json::parse(page.substr(start, page.find("</script", start) - start));
}

class HostileName : public ::testing::TestWithParam<Name> {
 protected:
  const Name& name_ = GetParam();
};

TEST_P(HostileName, StaysTextInTheReportPage) {
  const std::string page = to_html(report_naming(name_.raw));
  EXPECT_EQ(skeleton(page, "<"), skeleton(to_html(report_naming("plain")), "<"));
  EXPECT_THAT(page, HasSubstr("<pre>FAIL (logic) " + name_.in_markup));
  EXPECT_EQ(data_of(page)["ops"][0]["name"], name_.in_json);
}

TEST_P(HostileName, StaysTextInTheSuitePage) {
  const std::string page = to_html(suite_naming(name_.raw));
  EXPECT_EQ(skeleton(page, "<"), skeleton(to_html(suite_naming("plain")), "<"));
  EXPECT_EQ(data_of(page)["cases"][0]["text"], name_.in_json);
}

TEST_P(HostileName, StaysTextInJunit) {
  constexpr std::string_view kMarkup = "<>\"";
  const std::string xml = to_junit(suite_naming(name_.raw));
  EXPECT_EQ(skeleton(xml, kMarkup), skeleton(to_junit(suite_naming("plain")), kMarkup));
  EXPECT_THAT(xml, HasSubstr(str(R"(message=")", name_.in_markup, R"(">)", name_.in_markup, "</failure>")));
  EXPECT_EQ(skeleton(to_junit(report_naming(name_.raw)), kMarkup), skeleton(to_junit(report_naming("plain")), kMarkup));
}

TEST_P(HostileName, CannotDriveATerminal) {
  for (const Detail detail : {Detail::kBrief, Detail::kVerbose}) {
    const std::string text = to_text(report_naming(name_.raw), detail);
    EXPECT_EQ(skeleton(text, "\x1b\r\a\x9b\xff"), "");
    EXPECT_THAT(text, HasSubstr("why      " + printable(name_.raw) + "\n"));
  }
}

TEST_P(HostileName, IsOneWordToAShell) {
  wordexp_t words;
  ASSERT_EQ(wordexp(quote_for_shell(name_.raw).c_str(), &words, WRDE_NOCMD), 0);
  EXPECT_THAT(std::vector<std::string>(words.we_wordv, words.we_wordv + words.we_wordc), ElementsAre(name_.raw));
  wordfree(&words);
}

TEST_P(HostileName, IsOneLiteralToPython) { EXPECT_EQ(quote_for_python(name_.raw), name_.in_python); }

INSTANTIATE_TEST_SUITE_P(Quoting, HostileName, ::testing::ValuesIn(kNames), ::testing::PrintToStringParamName());

TEST(Quoting, ANameCannotStartALineOfTheTerminalReport) {
  EXPECT_THAT(to_text(report_naming("a\nPASS model")), Not(HasSubstr("\nPASS")));
}

TEST(Quoting, ANullByteIsSpelledOut) {
  const std::string name("a\0b", 3);
  EXPECT_EQ(escape_markup(name), R"(a\x00b)");
  EXPECT_EQ(quote_for_python(name), R"("a\u0000b")");
}

TEST(Quoting, OnlyWordsThatNeedItAreQuotedForAShell) {
  EXPECT_EQ(quote_for_shell("out/model-1.mlpackage"), "out/model-1.mlpackage");
  EXPECT_EQ(quote_for_shell(""), "''");
}

TEST(ReportPage, AddsHistogramAndMapToThePublicJson) {
  Report report{.outputs = {{.histogram = {1, 0, 2}, .map = {1, 3, {0, 0.5, INFINITY}}}}};
  report.take(decide({Rule::kNoValueCompared}));
  const nlohmann::json output = data_of(to_html(report))["outputs"][0];
  EXPECT_EQ(output["histogram"].dump(), "[1,0,2]");
  EXPECT_EQ(output["map"].dump(), R"({"cells":[0.0,0.5,"inf"],"columns":3,"rows":1})");
  EXPECT_THAT(to_json(report), Not(HasSubstr("histogram")));
}

}  // namespace
}  // namespace milrun::golden
