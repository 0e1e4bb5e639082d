#include <iostream>

#include "cli/command.h"
#include "golden/report/merge.h"
#include "runtime/io/files.h"

namespace milrun::cli {
namespace {

struct MergeFlags {
  std::vector<std::filesystem::path> files;
  ReportFlags reports;
  golden::Detail detail = golden::Detail::kBrief;
};

int merge_files(const MergeFlags& flags) {
  require_separate({flags.reports.json, flags.reports.junit, flags.reports.html}, flags.files);
  std::vector<std::pair<std::string, std::string>> texts;
  for (const std::filesystem::path& file : flags.files) texts.emplace_back(file.string(), read_file(file));
  const auto merged = golden::merge_reports(texts);
  if (const auto* report = std::get_if<golden::Report>(&merged)) {
    std::cout << to_text(*report, flags.detail) << std::flush;
    flags.reports.write(*report);
    return static_cast<int>(report->verdict);
  }
  const auto& suite = std::get<golden::Suite>(merged);
  std::cout << golden::to_text(suite) << std::flush;
  flags.reports.write(suite);
  return std::ranges::all_of(suite.cases, &golden::CaseResult::passed) ? 0 : 1;
}

}  // namespace

Action add_merge(CLI::App& command, golden::TorchModule& /*torch*/) {
  const auto flags = std::make_shared<MergeFlags>();
  command.add_option("REPORT", flags->files, "The --json of each shard of `parity --data` or of `test`")->required();
  add_verbose_flag(command, flags->detail);
  flags->reports.add_to(command);
  return [flags] { return merge_files(*flags); };
}

}  // namespace milrun::cli
