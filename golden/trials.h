#pragma once

#include <exception>
#include <map>

#include "golden/experiment/sample_reader.h"
#include "golden/verdict/judge.h"

namespace milrun::golden {

struct TrialOptions {
  DataSet data;                    // Inputs that are given beside it are judged as well.
  std::vector<Sample> variations;  // Of the user's inputs, tried after those.
  Fit fit = Fit::kCrop;
  bool only_given = false;     // The shapes and the state that the model declares are not tried.
  bool only_measures = false;  // For a search. It can find a failure, and never a pass.
  std::vector<Finding> known;  // What the caller has found itself.
  // Refuses the pixels for an image input if the source's preprocessing of them is not its colour map.
  std::function<void(const std::string& input, const Tensor& pixels)> check_picture;
  // Whether an exception is the user's wish to stop. The trials then end with what they have, marked partial.
  std::function<bool(const std::exception_ptr&)> is_interrupt;
};

// Turns each sample into a result, and keeps the runs of the few that a report may have to explain.
class Trials {
 public:
  Trials(Experiment& experiment, const JudgeOptions& judging, const TrialOptions& options);

  // `on_item` hears how many items of the data were read, before each and after the last.
  void run(const Steps& inputs, const std::function<void(int64_t)>& on_item);
  // Judges a sample that was only screened in full. False if there is nothing to add.
  bool deepen(size_t position);
  bool is_large(size_t position) const { return kept_.contains(position) && kept_.at(position).judgement.is_large; }
  void add(Finding of_the_model) { results.push_back({.findings = {std::move(of_the_model)}}); }

  // The decisive sample's, with the scales that all samples gave, and then a few on which a fix must hold too. Empty
  // if the decisive one could not be run.
  std::vector<const Judgement*> judgements_for(const Decision& decision);
  // Of the sample on which the reference program is furthest from the source; null if none was asked.
  const Judgement* furthest() const;
  // A sample again, under a budget that it fails, to find the cause of a missed requirement.
  Judgement judge_tightly(size_t position);

  std::vector<SampleResult> results;
  std::map<size_t, Tensor> thumbnails;  // Of the first image of the worst samples, by the position of their result.

 private:
  struct Kept {
    Sample sample;
    Judgement judgement;
  };

  void take(Sample sample);
  // For the exception at hand, which goes on if it is no such thing.
  void take_as_interrupt();
  SampleResult examine(const Sample& sample, Depth depth, Judgement& judgement);
  void doubt_probe(SampleResult& result);
  std::optional<size_t> furthest_position() const;
  void forget_the_lesser();
  void try_the_sources_example();

  Experiment& experiment_;
  JudgeOptions judging_;
  const TrialOptions& options_;
  std::shared_ptr<Reference> reference_;
  std::map<size_t, Kept> kept_;
  Features usual_inputs_;  // Of one of the user's samples.
  bool is_wrong_function_ = false;
  std::optional<bool> has_filled_buffers_;  // Asking may copy every weight of the source.
};

// The finding for whatever keeps `work` from its end, short of being cancelled.
std::optional<Finding> obstacle_to(const std::function<void()>& work);

}  // namespace milrun::golden
