#pragma once

#include <deque>
#include <functional>

#include "golden/experiment/samples.h"
#include "runtime/session/fitting.h"

namespace milrun::golden {

// The user's own samples, which are read once, one at a time.
struct DataSet {
  std::function<std::optional<Sample>()> next;  // Nothing after the last.
  int64_t size = 0;                             // 0 if that is unknown.
};

// With what `read` gives or, if that throws an `Error`, as one that cannot be read.
Sample sample_of(std::string name, const std::function<Steps()>& read);

// With its pictures fitted, as the program accepts it. Inputs may lack their batch axis, and a batch that is too large
// for the model gives several samples. One that the model cannot take gets its problem.
std::vector<Sample> accept_sample(const Function& function, Sample sample, Fit fit);

// Makes samples of whatever was given: the data, the inputs and then probes or, with neither, drawn inputs.
class SampleReader {
 public:
  // `source` may be null, and `inputs` and `data` empty.
  SampleReader(const Function& function, SourceModel* source, const Steps& inputs, DataSet data, Fit fit,
               uint64_t seed);

  // Nothing after the last.
  std::optional<Sample> next();
  int64_t items_read() const { return items_read_; }

 private:
  const Function& function_;
  DataSet data_;
  Fit fit_;
  int64_t items_read_ = 0;
  std::deque<Sample> ready_;
  std::vector<Sample> after_data_;
};

}  // namespace milrun::golden
