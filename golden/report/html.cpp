#include "golden/report/advice.h"
#include "golden/report/case_result.h"
#include "golden/report/check_report.h"
#include "golden/report/json_parts.h"
#include "golden/report/quoting.h"
#include "golden/report/report.h"

namespace milrun::golden {
namespace {

// cmake/pages.cmake makes these from golden/report/page/.
constexpr std::string_view kReportPage =
#include "golden/report/page/report.inc"
    ;
constexpr std::string_view kCheckPage =
#include "golden/report/page/check.inc"
    ;
constexpr std::string_view kSuitePage =
#include "golden/report/page/suite.inc"
    ;

// Only a `<` can end a script element or start a comment in it, and JSON has one only inside a string.
std::string script_data(const Json& data) {
  std::string escaped;
  for (const char letter : data.dump(-1, ' ', false, Json::error_handler_t::replace))
    escaped += letter == '<' ? "\\u003c" : std::string_view(&letter, 1);
  return escaped;
}

// Both slots are found before either is filled, since the text of a report may look like a slot.
std::string fill(std::string_view page, std::string_view text, const Json& data) {
  constexpr std::string_view kTextSlot = "{{text}}";
  constexpr std::string_view kDataSlot = "{{data}}";
  return std::string(page)
      .replace(page.find(kDataSlot), kDataSlot.size(), script_data(data))
      .replace(page.find(kTextSlot), kTextSlot.size(), escape_markup(text));
}

Json map_json(const ErrorMap& map) {
  Json cells = Json::array();
  for (const double cell : map.cells) cells.push_back(std::isfinite(cell) ? Json(cell) : Json("inf"));
  return {{"rows", map.rows}, {"columns", map.columns}, {"cells", std::move(cells)}};
}

// The page draws it on a canvas, since it may load no image.
Json picture_json(const Tensor& pixels) {
  return {{"height", pixels.shape()[0]}, {"width", pixels.shape()[1]}, {"levels", pixels.values<uint8_t>()}};
}

}  // namespace

std::string to_html(const Report& report) {
  Json data = Json::parse(to_json(report));
  data["headline"] = verdict_saying(report).what;
  data["example"] = describe_example(report);
  data["reasons"] = reasons_for(report);
  data["noise_limit"] = policy::kNoiseLimit;
  if (!report.app_results.empty()) data["app_results"] = Json::parse(report.app_results);
  if (report.criteria.tolerance) data["budget"] = nullptr;
  for (size_t i = 0; i < report.outputs.size(); ++i) {
    data["outputs"][i]["histogram"] = report.outputs[i].histogram;
    data["outputs"][i]["map"] = map_json(report.outputs[i].map);
  }
  for (size_t i = 0; report.measures.data && i < report.measures.data->worst.size(); ++i) {
    const auto picture = report.thumbnails.find(report.measures.data->worst[i].result);
    if (picture != report.thumbnails.end() && picture->second.defined())
      data["data"]["worst"][i]["picture"] = picture_json(picture->second);
  }
  return fill(kReportPage, to_text(report, Detail::kVerbose), data);
}

std::string to_html(const ModelCheck& check) { return fill(kCheckPage, to_text(check), Json::parse(to_json(check))); }

std::string to_html(const Suite& suite) { return fill(kSuitePage, to_text(suite), Json::parse(to_json(suite))); }

}  // namespace milrun::golden
