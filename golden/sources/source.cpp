#include "golden/sources/source.h"

#include <algorithm>

#include "base/error.h"

namespace milrun::golden {

std::string SourceOp::kind() const {
  std::string word = name.substr(name.rfind(':') + 1);
  word.resize(std::min(word.find_first_of(". "), word.size()));
  if (word.ends_with('_')) word.pop_back();
  std::ranges::transform(word, word.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return word;
}

bool SourceOp::only_rearranges() const {
  constexpr std::string_view kNames[] = {"alias",     "clone",     "contiguous", "detach",       "expand",
                                         "expand_as", "flatten",   "permute",    "reshape",      "select",
                                         "slice",     "squeeze",   "t",          "to",           "_to_copy",
                                         "transpose", "unsqueeze", "view",       "_unsafe_view", "dropout"};
  return std::ranges::count(kNames, kind()) > 0;
}

Steps ExpectedOutputs::run(const Steps& inputs) {
  require(inputs.size() <= outputs_.size(), "there are inputs for ", inputs.size(), " steps, but expected outputs for ",
          outputs_.size());
  return {outputs_.begin(), outputs_.begin() + std::ssize(inputs)};
}

}  // namespace milrun::golden
