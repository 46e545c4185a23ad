@0x80bf0c52a16a188f;

using import "annotations.capnp".OptionalFloat;
using import "annotations.capnp".OptionalInt;
using import "annotations.capnp".above;
using import "annotations.capnp".below;
using import "annotations.capnp".default;
using import "annotations.capnp".doc;
using import "annotations.capnp".max;
using import "annotations.capnp".min;
using import "annotations.capnp".minLength;
using import "annotations.capnp".optional;
using import "annotations.capnp".shorthand;
using import "custom.capnp".CustomConfig;

struct Loss $doc("What training minimizes: a mean over rows, and over the outputs or steps of each.") {
  scale @0 :Float64 $default("1") $above(0) $doc("Multiplies the loss.");
  maxGradient @1 :OptionalFloat $optional $above(0)
    $doc("Clamps each entry of the gradient of a row's scaled loss, before rows are averaged.");

  union {
    negativeLogLikelihood @2 :NegativeLogLikelihoodConfig;
    crossEntropy @3 :CrossEntropyConfig;
    binaryCrossEntropy @4 :BinaryCrossEntropyConfig;
    meanSquaredError @5 :MeanSquaredErrorConfig;
    meanAbsoluteError @6 :MeanAbsoluteErrorConfig;
    huber @7 :HuberConfig;
    poisson @8 :PoissonConfig;
    tweedie @9 :TweedieConfig;
    gamma @10 :GammaConfig;
    quantile @11 :QuantileConfig;
    custom @12 :CustomConfig;
  }
}

struct ClassWeights $doc("How much each class counts.") {
  union {
    listed @0 :List(Float64) $shorthand $above(0) $minLength(1) $doc("A weight for each class, in their order.");
    balanced @1 :Void $doc("Inverse to each class's share of the training rows.");
  }
}

struct NegativeLogLikelihoodConfig $doc("Classification from log probabilities, after log_softmax.") {
  numClasses @0 :OptionalInt $optional $min(2) $doc("Checked against the data; inferred if left out.");
  labelSmoothing @1 :Float64 $default("0") $min(0) $below(1) $doc("The share of each label spread over all classes.");
  classWeights @2 :ClassWeights $optional $doc("A list with a weight for each class, or `balanced`.");
}

struct CrossEntropyConfig $doc("Classification from logits, with class labels or soft labels.") {
  numClasses @0 :OptionalInt $optional $min(2) $doc("Checked against the data; inferred if left out.");
  labelSmoothing @1 :Float64 $default("0") $min(0) $below(1) $doc("The share of each label spread over all classes.");
  classWeights @2 :ClassWeights $optional $doc("A list with a weight for each class, or `balanced`.");
}

struct BinaryCrossEntropyConfig $doc("One or several yes/no targets, after sigmoid.") {
  labelSmoothing @0 :Float64 $default("0") $min(0) $below(1) $doc("The share of each label spread over no and yes.");
  classWeights @1 :ClassWeights $optional $doc("[no, yes], such a pair for each target in one list, or `balanced`.");
}

struct MeanSquaredErrorConfig $doc("Regression on the squared error.") {}

struct MeanAbsoluteErrorConfig $doc("Regression on the absolute error.") {}

struct HuberConfig $doc("Regression on half the squared error near zero, and on a straight line beyond.") {
  delta @0 :Float64 $default("1") $shorthand $above(0) $doc("The error at which the line starts, in the network's units.");
}

struct PoissonConfig $doc("Regression on counts. The network learns the logarithm of their mean.") {}

struct TweedieConfig $doc("Regression on amounts that are often zero. The network learns the logarithm of their mean.") {
  power @0 :Float64 $default("1.5") $shorthand $min(1.01) $max(1.99)
    $doc("The noise's variance grows as the mean to this power. 1 would be poisson, and 2 gamma.");
}

struct GammaConfig $doc("Regression on a log scale, for positive amounts: relative errors count alike.") {}

struct QuantileConfig $doc("Regression on the pinball loss, for a median and a band around it.") {
  levels @0 :List(Float64) $default("[0.1, 0.5, 0.9]") $shorthand $above(0) $below(1) $minLength(1)
    $doc("The share of the values that should lie below each prediction. 0.5 is always among them.");
}

struct Threshold $doc("The probability above which the positive class, or each label, is predicted.") {
  union {
    given @0 :Float64 $shorthand $above(0) $below(1) $doc("This one.");
    f1 @1 :Void $doc("The one with the best F1 on the validation rows.");
    accuracy @2 :Void $doc("The one with the best accuracy there.");
    balancedAccuracy @3 :Void $doc("The one with the best mean of the two sides' recalls.");
    minPrecision @4 :Float64 $above(0) $max(1) $doc("The one with the best recall at this precision or more.");
    minRecall @5 :Float64 $above(0) $max(1) $doc("The one with the best precision at this recall or more.");
  }
}
