#pragma once

#include <string>

#include "golden/lint/model_check.h"
#include "golden/report/report.h"

// The report of `milrun check`: see docs/device.md.
namespace milrun::golden {

// `refused` or `warning`.
std::string_view severity_of(const Finding& finding);
// Why an op cannot run on the Neural Engine, or why that is unknown. Empty if it can.
std::string_view reason_for(ane::Eligibility eligibility);

// Whether it loads, on which systems, and how much of it the Neural Engine can run: a sentence each.
DeviceNeeds device_needs(const Program& program, const Function& function);
std::string summary_text(const ModelCheck& check);
std::string needs_text(const ModelCheck& check);
std::string engine_text(const ModelCheck& check);

std::string to_text(const ModelCheck& check);
std::string to_json(const ModelCheck& check);
std::string to_html(const ModelCheck& check);

}  // namespace milrun::golden
