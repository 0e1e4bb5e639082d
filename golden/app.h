#pragma once

#include <map>

#include "golden/report/report.h"

namespace milrun::golden {

// What one item shows of an app whose submodules were answered by models.
struct AppItem {
  std::string name;
  std::vector<Finding> findings;
  int64_t compared = 0;
  double error = 0;
  std::map<std::string, double> metrics;
};

// The verdict on the items and on each model's own, by name. A finding of a model's has its name as the fact `part`.
Report judge_app(std::span<const AppItem> items, const std::vector<std::pair<std::string, Report>>& models,
                 const Criteria& criteria);

}  // namespace milrun::golden
