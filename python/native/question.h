#pragma once

#include "golden/parity.h"
#include "python/native/convert.h"

namespace milrun::python {

// A `milrun._question.Question` as the harness takes it. Make and destroy it with the GIL held.
class Question {
 public:
  // `question` must outlive it.
  Question(nb::handle question, const Function& function, const RunOptions& run);

  const golden::ParityOptions& options() const { return options_; }

 private:
  void take_data(nb::handle question, const Function& function);

  golden::ParityOptions options_;
  std::unique_ptr<golden::DataSet> data_;
};

// From a `milrun._data.Sample`.
golden::DataSample sample_from(const Function& function, nb::handle sample);

}  // namespace milrun::python
