#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// Every threshold of the harness, with its reason. docs/architecture.md gives the method that they belong to.
namespace milrun::golden::policy {

// --- Groups of value within one tensor.

// Magnitudes that lie this factor apart, with none between, may be of two groups.
inline constexpr double kGroupGap = 8;
// The upper group must be large in itself. Below that, small values are the tail of a softmax, a sigmoid or the like.
inline constexpr double kLargeValue = 8;
// Of values of one group, so many lie so far below the rest less often than this.
inline constexpr double kGroupChance = 1e-4;
// A mask is one repeated value beyond the first of these or, beyond the second, such a value added to ordinary ones. A
// positive one must be repeated and beyond both.
inline constexpr double kSmallestFill = 64;
inline constexpr double kSmallestMask = 1000;
inline constexpr double kWidestMask = 4.5;  // Several masks may have been added.
inline constexpr double kWidestMasked = 4;  // Times the peak of the ordinary values, for the spread of those behind it.
// A group that is small beside anything but a mask may still be a tail. Up to 1, its scale is this multiple of its
// peak, and no less than the second. If it fills no whole slices of the third's size, its scale is at least 1.
inline constexpr double kTailAllowance = 8;
inline constexpr double kSmallestTailScale = 1e-3;
inline constexpr int64_t kSmallestSlice = 8;
inline constexpr size_t kMostGroups = 16;

// --- Is it the same function?

// A distance of more than this many times the noise is not rounding. Correct conversions stay below about 3.
inline constexpr double kNoiseLimit = 8;
// The largest of this many moves is seldom far below an element's usual one.
inline constexpr int kNoiseRuns = 4;
// Pairs of opposite runs with stronger noise decide whether a jump can explain what plain noise does not.
inline constexpr int kJumpRunPairs = 4;
inline constexpr double kJumpAmplitude = 4;
// An element's few moves may all be small by chance, so it also gets the median of all moves up to this multiple of its
// own. Larger ones belong to larger values.
inline constexpr double kLikeMoveFactor = 32;
// The screen has one run, and takes an element's usual move from at least so many of its size, or just above.
inline constexpr size_t kFewestLikeMoves = 9;
// One that did not move, as just below a ReLU's knee, gets the median move of its group, if this share of that moves.
inline constexpr double kFewestMoving = 0.25;
// Converters fold constants at fp32, which no noise run repeats. So each float may be off by this share of its own size
// and of the typical size around it, which is a quantile; where most elements are zero, a sliver of the peak stands in.
inline constexpr double kFoldingShare = 1e-6;
inline constexpr double kTypicalQuantile = 0.75;
inline constexpr double kTypicalShareOfPeak = 1e-7;
inline constexpr double kLargestTypicalPeak = 1e6;  // Beyond it, a peak is a mask.
// Folding errs by no more than this many of an element's own moves, however large its neighbours are.
inline constexpr double kMostFoldingMoves = 1000;
// Rounded constants move a deep network by less than this share of the scale, so the declared precision's noise excuses
// no larger distance at fp64, and parts no twins.
inline constexpr double kCloserLookShare = 0.01;
// A constant of numbers such as 0.5 and 1.25 was most likely exact, and gets no noise. Each is a multiple of this share
// of its power of two.
inline constexpr double kShortFractionShare = 0x1p-3;
// Enough elements for a quantile. A prime, so that the stride seldom follows one column.
inline constexpr size_t kMostSampled = 16411;
// A program whose ops read more elements than this in a run gets only the runs that its verdict needs.
inline constexpr int64_t kFrugalAboveElements = 1 << 22;
// Two runs at fp32 may differ by this share, as threads and libraries add in another order.
inline constexpr double kRepeatableShare = 1e-5;

// --- What no source can be held to.

// Ties are broken in this many other orders, by a nudge far below what any dtype resolves.
inline constexpr int kTieOrders = 8;
inline constexpr double kTieNudge = 1e-10;

// --- Near ties.

// An error of this much before a rounding is no longer a matter of ties.
inline constexpr double kMostTiedStep = 0.25;
// Floats are meant to be whole numbers if this share of them is whole but for folding.
inline constexpr double kWholeShare = 0.01;
// Ties in up to this share of an output, or in the second number of its elements, are to be expected.
inline constexpr double kUsualTieShare = 0.05;
inline constexpr int64_t kUsualTies = 2;

// --- The model's edges.

// A preprocessing is a scale and a bias if it fits those to within this share of its range. Transforms round to bytes.
inline constexpr double kMostColourMisfit = 0.005;
// A scale or bias that is off by this share of the range more than one scale for all channels must be is wrong.
inline constexpr double kColourSlack = 0.01;
// Of 255. An 8-bit picture that is nowhere brighter was meant to lie in 0..1.
inline constexpr double kDarkestPicture = 2;
inline constexpr double kProbabilitySlack = 0.01;  // fp16 sums many scores to within this.

// --- Does it survive its precision?

// Well-behaved fp16 networks are off by 0.05% to 1% of an output's scale.
inline constexpr double kDefaultBudget = 0.02;

// Other inputs seldom make a value so many times larger, so an audit's text leaves such an op to the JSON and the page.
inline constexpr double kAmpleHeadroom = 4;

// On the Neural Engine a sum of products ends at 32768. Other inputs may well double a sum, so half of that is near.
inline constexpr double kNearSumLimit = 16384;

// --- Data sets.

// The peak of so few elements, such as two logits, is near zero by chance in some samples, while their error stays as
// it is. Such an output's scale is at least this share of its median peak in all samples, as if they were one batch.
inline constexpr int64_t kFewElements = 4;
inline constexpr double kLeastShareOfUsualPeak = 0.5;

inline constexpr size_t kWorstListed = 8;
inline constexpr size_t kMostListed = 100;                  // Of changed labels, and of samples that cannot be read.
inline constexpr size_t kMostSamplesInAShard = 10'000'000;  // Of a report that gives only their number.
inline constexpr int64_t kThumbnailSide = 96;
inline constexpr int64_t kSmallestVocabulary = 25000;  // ImageNet-21k has fewer classes.
// A probability that underflowed counts as this, so that a KL divergence stays finite.
inline constexpr double kLeastProbability = 1e-12;

// --- Original constants.

// A candidate is the original of a compressed weight if they differ by less than compression can cause: this mean
// square, in units of that bound. Even rounding gives a third. A glance at a few elements is allowed the second on top
// of their sum, for an outlier.
inline constexpr double kMostMisfit = 1;
inline constexpr double kGlanceAllowance = 200;
// Up to this multiple of the best one's misfit, another candidate may be the original as well.
inline constexpr double kRivalMisfit = 1.1;
// Pruning takes small elements, though not always the smallest, since it may go by blocks: a pruned one is taken to be
// below this quantile of those that are left.
inline constexpr double kPrunedQuantile = 0.4;
// The verdict allows many times the noise, and compression should explain little more than it can cause.
inline constexpr double kCompressionNoiseShare = 0.5;
// One weight is named as the cause only if it has this share of the squared error of all or, where that is not
// measured, adds this share of the budget.
inline constexpr double kNotableShare = 0.2;

// Calibration by percentiles clips up to this share of an activation on purpose.
inline constexpr double kNotableClipping = 1e-3;

// --- Locating.

// A guess at a mistake is confirmed if it leaves no more than this share of the error.
inline constexpr double kMostErrorLeft = 0.25;
inline constexpr int kMostRetraces = 5;  // Each costs a run of the source and a trace.
// Two values are twins within this many times the noise: tighter than the verdict's limit. Missing a twin costs little,
// since a later one clears it; a false twin moves the blame to the next op.
inline constexpr double kTwinLimit = 3;
// With so tight a limit, one element whose moves were all small by chance would part two twins.
inline constexpr double kLowestTwinNoiseQuantile = 0.1;
// Bounds on the search for the first divergence, which costs part of a run per guess.
inline constexpr size_t kMostSourceValues = 24;
inline constexpr size_t kSourceValuesAtOnce = 6;  // Each capture costs a run of the source, and each tensor memory.
inline constexpr size_t kNearestProgramValues = 32;
inline constexpr size_t kNearestGuesses = 8;  // Of those, the first few are always tried, and the most similar few.
inline constexpr int64_t kSimilarGuesses = 3;
inline constexpr int kOpsToConfirmIn = 96;
inline constexpr size_t kConvincinglyCorrected = 12;  // So many corrected values leave no doubt.
// Noise that was measured around wrong values means little. So a value also counts as corrected if its gap to the
// source's is small, and a small share of what it was.
inline constexpr double kCorrectedGap = 0.002;
inline constexpr double kCorrectedShareOfGap = 0.01;
inline constexpr size_t kMostCorrectionOps = 48;        // Each try runs the whole region.
inline constexpr size_t kFewestCorrectionElements = 3;  // Fewer can be met by chance.
// Fitting one scalar: the slope is taken over a step that is small beside the scalar and large beside fp64's rounding.
inline constexpr int kMostFitRounds = 12;
inline constexpr double kFitStepShare = 1e-4;
inline constexpr double kFitStepAtZero = 1e-14;
// Outputs of different lengths line up if the rest agrees within this share: fp16's error, with room to spare.
inline constexpr double kAlignedShare = 0.05;
// How far from the culprit a reduction reaches, in ops, on each side.
inline constexpr size_t kReductionReach = 10;

// --- Fixes.

// A fix measures groups of ops for so many runs, or for as few as half of them if they take the second number of
// multiply-adds.
inline constexpr int kMostFixRuns = 64;
inline constexpr double kMostFixMultiplyAdds = 6e11;
// It holds on so many of the samples, the worst among them.
inline constexpr size_t kMostFixSamples = 4;
// It keeps at fp32 whatever gives or reads a value beyond this: half of fp16's range, for other inputs' sake. So it
// does each product whose sums reach `kNearSumLimit`.
inline constexpr double kHighestFixedValue = 32768;
// A fix that only just meets the budget would fail on the next input.
inline constexpr double kFixShareOfBudget = 0.5;
// Its rounding errors may happen to cancel, so it is run again with fp16's grid stretched by each of these.
inline constexpr std::array kFixStretches{1.17, 1.31, 1.43};

// Costs are measured on no further sample once a run for each weight takes so many multiply-adds: about ten seconds.
inline constexpr double kMostCostMultiplyAdds = 1e12;

// --- Experiments.

inline constexpr double kDefaultTimeLimit = 60;  // Seconds, for all that follows the verdict.
// Drawn shapes stop at these, which keep a sample quick.
inline constexpr int64_t kMostDrawnElements = 1 << 20;
inline constexpr int64_t kLongestDrawnAxis = 1024;
// The second step reads what the first wrote, and the third what was written on top of that.
inline constexpr int kDrawnSteps = 3;
// A verdict must fit in memory beside its source, so above this, weights are packed for one precision at a time.
inline constexpr size_t kMostIdleBytes = 16 << 20;
// Packing them anew would take a third of a data set's time, so there they stay up to this share of the memory.
inline constexpr double kMostAlternatingShare = 0.1;
// Public files come with values from an evaluator at fp32, which adds in its own order.
inline constexpr double kPublicFileShare = 1e-3;

}  // namespace milrun::golden::policy
