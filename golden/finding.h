#pragma once

#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#include "base/shape.h"

namespace milrun::golden {

// Everything that a report can say. report/rules.cpp gives each its stable name and its words.
enum class Rule : uint8_t {
  // Summaries.
  kSameFunction,
  kWithinTolerance,
  kSurvivesPrecision,
  kAccepted,
  kKernelsAgree,
  kSameResult,
  kResultDiffers,
  kCannotRunAtShape,
  kOutputCount,
  kOutputShape,
  kWrongFunction,
  kOverflow,
  kLostPrecision,
  kCompressionLoss,
  kKernelFault,
  kWrongPreprocessing,
  kCoarsePreprocessing,
  kStrict,
  kRequirementMissed,
  kRequirementNotEvaluated,
  kRoundedInput,
  kDataEndedEarly,
  kOnlyMeasured,
  kTooLarge,
  kNoSampleRead,
  kInterrupted,
  kRefused,
  kNotConverted,
  kLimitReached,
  kSourceRefusesInputs,
  kSourceRefusesAllDrawn,
  kSourceNotRepeatable,
  kNothingCompared,
  kUnreadableSamples,
  kCannotTell,
  kNoValueCompared,
  kNoPixels,
  kDarkImage,
  // Mistakes.
  kTracedInTraining,
  kMisnamedInputs,
  kFrozenByTracing,
  kAssumedByExport,
  kStateLeftOut,
  kStateStartsOtherwise,
  // Hints.
  kPreprocessingTrusted,
  kOutOfTime,
  kBudgetKept,
  kMayBeFrozen,
  kOnlyTransposed,
  kQuantizedActivations,
  kCostliestQuantizer,
  kCaptureBlamed,
  kFromDrawnInputs,
  kKernelDifference,
  kTryReferenceKernels,
  kFrozenSize,
  kSplitRule,
  kMisalignedOutput,
  kFragileRange,
  kOutputIsInput,
  kDroppedOp,
  kFusedSourceOps,
  kSwappedOperands,
  kNeedlessOp,
  kWrongAxis,
  kDamagedConstant,
  kWrongScalar,
  kNewNonFinite,
  kInfiniteConstant,
  kValueOverflows,
  kValueUnderflows,
  kWholeNumbersLost,
  kDecisionChanged,
  kErrorBuildsUp,
  kErrorGrows,
  kKeepAtFp32,
  kFixByChance,
  kNeedsFp32Inputs,
  kNeedsFp32Outputs,
  kConstantsNeedFp32,
  kCostliestWeight,
  kCompressLess,
  kBlamedFrontend,
  kBlamedPass,
  kNoStageBlamed,
  kEstimated,
  kModelAtFault,
  // Warnings.
  kDeviceMayDiffer,
  kRandomLeftOut,
  kTieLeftOut,
  kSourceRefusesDrawn,
  kOnlyTracedInputs,
  kFailsOnUnusualInputs,
  kDiagnosisCutShort,
  kInputsNotSaved,
  kOneSample,
  kSmallDifference,
  kHiddenOverflow,
  kInputOverflows,
  kTiesMatter,
  kResultNearTie,
  kEmptyOutput,
  kConstantOutput,
  kUnreadInput,
  kScoresAreNoProbabilities,
  kPreprocessingDiffers,
  kSumNearLimit,
  kCornerBoxes,
  // What Core ML refuses, or may. lint/device_rules.h declares each.
  kNoInputs,
  kInputWithoutShape,
  kDefaultNotAllowed,
  kMixedFlexibility,
  kSeveralEnumeratedInputs,
  kUnpairedEnumerations,
  kTooManyShapes,
  kStateType,
  kTypeTooNew,
  kFunctionsTooNew,
  kOnlyOptionalInputs,
  kOptionalOutput,
  kStateWithMixedInputs,
  kUnboundedRange,
  kPadOnLeadingAxis,
  kPadTooWide,
  kInt32Linear,
  kRank1Matmul,
  kRankAbove5,
  kRangeFromZero,
  kOpNotInMil,
  kDefaultCannotRun,
  kEmptyConcatOperand,
  kListedShapeCannotRun,
  kUnreadState,
  kStateWidth,
  kNoVersion,
  kUpdatable,
  kOptionalInput,
  kStageMismatch,
  kStageNames,
  kSuppressionFeatures,
  kSuppressionDType,
  kSuppressionThreshold,
  kSuppressionShapes,
  kSuppressionLabels,
  kCount,
};

using Names = std::vector<std::string>;

struct Fact {
  std::string name;
  std::variant<bool, int64_t, double, std::string, Shape, std::vector<int64_t>, std::vector<double>, Names> value;

  bool operator==(const Fact&) const = default;
};
using Facts = std::vector<Fact>;

// One thing that the harness found, as data.
struct Finding {
  Rule rule = Rule::kRefused;
  Facts facts;
  std::string op;               // The output name of the MIL op that it concerns, if there is one.
  std::vector<Finding> causes;  // What it rests on.
  std::string message;          // Of one that was read from a report: its sentence there.

  bool has(std::string_view fact) const;
  // Throws for a fact that is absent or of another type.
  template <class T>
  const T& get(std::string_view fact) const {
    return std::get<T>(find(fact).value);
  }
  const Fact& find(std::string_view fact) const;
  // Replaces the fact of that name, if there is one.
  void set(Fact fact);
  Finding with(const Facts& more) const;

  bool operator==(const Finding&) const = default;
};

// Thrown where the runs were made, and show neither a pass nor a failure.
struct Undecided : std::exception {
  explicit Undecided(Finding why) : reason(std::move(why)) {}
  Finding reason;
};

}  // namespace milrun::golden
