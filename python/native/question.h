#pragma once

#include "golden/app.h"
#include "golden/parity.h"
#include "python/native/convert.h"

namespace milrun::python {

// From a `milrun.judging.question.Question`, which must outlive them.
golden::ParityOptions options_from(nb::handle question, const Function& function, const RunOptions& run);

// From a `milrun.judging.data.Sample`.
golden::Sample sample_from(const Function& function, nb::handle sample);
// From a rule's name and a dictionary of texts.
golden::Finding finding_from(nb::handle rule, nb::handle facts);
golden::Criteria criteria_from(nb::handle question);
// From a `milrun.apps.verdict.Outcome`.
golden::AppItem app_item_from(nb::handle outcome);

}  // namespace milrun::python
