#pragma once

#include "golden/experiment/experiment.h"

namespace milrun::golden {

// Another Core ML model as the source: the dense one of a compressed model, or the last release.
class PackageSource : public SourceModel {
 public:
  // It runs as declared. A function of the name that `options` gives is used if it has one.
  PackageSource(const std::shared_ptr<const Program>& program, RunOptions options);

  Steps run(const Steps& inputs) override { return run_at(Precision::kDeclared, inputs, nullptr); }
  std::optional<Steps> run_at_fp64(const Steps& inputs) override;
  bool trace(const Steps& inputs, bool at_fp64, SourceListener& listener) override;
  bool takes_pixels() const override { return true; }
  Features weights() override;

 private:
  Steps run_at(Precision precision, const Steps& inputs, Observer* observer);

  Experiment experiment_;
};

}  // namespace milrun::golden
