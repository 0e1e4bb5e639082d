#include "golden/quoting.h"
#include "golden/report.h"
#include "golden/suite.h"

namespace milrun::golden {

std::string to_html(const Report& report) { return "<!doctype html><pre>" + escape_markup(to_text(report)) + "</pre>"; }

std::string to_html(std::span<const CaseResult> results) {
  return "<!doctype html><pre>" + escape_markup(to_text(results)) + "</pre>";
}

}  // namespace milrun::golden
