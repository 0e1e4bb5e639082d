#include "runtime/io/wire/messages.h"

#include <absl/log/globals.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <climits>
#include <set>

#include "base/error.h"
#include "base/limits.h"

namespace milrun {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

struct ModelKind {
  int field;
  std::string_view name;
};
constexpr ModelKind kOtherKinds[] = {{300, "glmRegressor"},
                                     {301, "supportVectorRegressor"},
                                     {302, "treeEnsembleRegressor"},
                                     {303, "neuralNetworkRegressor"},
                                     {304, "bayesianProbitRegressor"},
                                     {400, "glmClassifier"},
                                     {401, "supportVectorClassifier"},
                                     {402, "treeEnsembleClassifier"},
                                     {403, "neuralNetworkClassifier"},
                                     {404, "kNearestNeighborsClassifier"},
                                     {500, "neuralNetwork"},
                                     {501, "itemSimilarityRecommender"},
                                     {555, "customModel"},
                                     {556, "linkedModel"},
                                     {560, "classConfidenceThresholding"},
                                     {600, "oneHotEncoder"},
                                     {601, "imputer"},
                                     {602, "featureVectorizer"},
                                     {603, "dictVectorizer"},
                                     {604, "scaler"},
                                     {606, "categoricalMapping"},
                                     {607, "normalizer"},
                                     {609, "arrayFeatureExtractor"},
                                     {900, "identity"},
                                     {2000, "textClassifier"},
                                     {2001, "wordTagger"},
                                     {2002, "visionFeaturePrint"},
                                     {2003, "soundAnalysisPreprocessing"},
                                     {2004, "gazetteer"},
                                     {2005, "wordEmbedding"},
                                     {2006, "audioFeaturePrint"},
                                     {3000, "serializedModel"}};

// Calls `visit(number, contents)` for each field that could hold a message, up to the first malformed one.
template <class Visit>
void for_each_nested(std::string_view message, const Visit& visit) {
  CodedInputStream stream(reinterpret_cast<const uint8_t*>(message.data()), static_cast<int>(message.size()));
  while (const uint32_t tag = stream.ReadTag()) {
    if (WireFormatLite::GetTagWireType(tag) != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      if (!WireFormatLite::SkipField(&stream, tag)) return;
      continue;
    }
    int size_bytes = 0;
    if (!stream.ReadVarintSizeAsInt(&size_bytes) || !stream.Skip(size_bytes)) return;
    visit(WireFormatLite::GetTagFieldNumber(tag), message.substr(stream.CurrentPosition() - size_bytes, size_bytes));
  }
}

bool nests_deeper(std::string_view message, int depth) {
  bool found = depth < 0;
  for_each_nested(message, [&](int, std::string_view nested) { found = found || nests_deeper(nested, depth - 1); });
  return found;
}

}  // namespace

bool parse_message(std::string_view contents, google::protobuf::MessageLite& message) {
  require(contents.size() < INT_MAX, "it is larger than the 2 GB that a Core ML model file can be");
  // protobuf would print a line of its own for a name that is not UTF-8.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  // A block costs two messages, a pipeline up to three, and a constant at the bottom a few more.
  const int most_messages = 3 * limits().nesting + 32;
  CodedInputStream stream(reinterpret_cast<const uint8_t*>(contents.data()), static_cast<int>(contents.size()));
  stream.SetRecursionLimit(most_messages);
  if (message.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage()) return true;
  if (nests_deeper(contents, most_messages)) require_nesting(INT_MAX, "its blocks, pipelines or types");
  return false;
}

std::string why_no_program(std::string_view fields) {
  std::set<int> numbers;
  for_each_nested(fields, [&](int number, std::string_view) { numbers.insert(number); });
  for (const auto& [field, name] : kOtherKinds) {
    if (!numbers.contains(field)) continue;
    if (name.starts_with("neuralNetwork"))
      return str("it is a legacy ", name, " model, not an ML Program; ", kHowToReconvert);
    return str("it is a ", name, " model, not an ML Program; only Core ML itself runs that kind");
  }
  constexpr int kOnnxGraph = 7;
  constexpr int kOnnxOpsets = 8;
  if (numbers.contains(kOnnxGraph) && numbers.contains(kOnnxOpsets)) {
    return "it is an ONNX model, not a Core ML one; convert its PyTorch or TensorFlow source with coremltools";
  }
  return "it is not a Core ML model, or it is truncated or damaged";
}

}  // namespace milrun
