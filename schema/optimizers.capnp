@0x98272219d71b991e;

using import "annotations.capnp".OptionalFloat;
using import "annotations.capnp".above;
using import "annotations.capnp".below;
using import "annotations.capnp".default;
using import "annotations.capnp".doc;
using import "annotations.capnp".max;
using import "annotations.capnp".min;
using import "annotations.capnp".optional;
using import "annotations.capnp".shorthand;

struct Optimizer $doc("How gradients change the weights. Gradients are clipped first, then decay is added.") {
  schedule @0 :Schedule $default("constant") $doc("How the learning rate changes over the run.");
  l1Decay @1 :Float64 $default("0") $min(0) $doc("Adds this times each weight's sign to its gradient.");
  clipValue @2 :OptionalFloat $optional $above(0) $doc("Clamps each entry of the gradient to this size.");
  clipNorm @3 :OptionalFloat $optional $above(0) $doc("Scales all gradients down together to at most this norm.");
  lazyEmbeddings @10 :Bool $default("false")
    $doc("A step moves and decays only the rows of an embedding that its batch reads, as PyTorch's SparseAdam does.");
  lazyRateFactor @11 :OptionalFloat $optional $above(0)
    $doc("Multiplies the learning rate of lazy embeddings, whose rare rows get few steps. Left out, 1.");

  union {
    sgd @4 :SgdConfig;
    adam @5 :AdamConfig;
    adamw @6 :AdamwConfig;
    rmsprop @7 :RmspropConfig;
    adagrad @8 :AdagradConfig;
    boosting @9 :BoostingConfig;
  }
}

struct SgdConfig $doc("Stochastic gradient descent.") {
  learningRate @0 :Float64 $default("1e-3") $shorthand $above(0) $doc("The size of a step.");
  weightDecay @1 :Float64 $default("0") $min(0) $doc("L2 decay: adds this times each weight to its gradient.");
  momentum @2 :Float64 $default("0") $min(0) $below(1) $doc("The share of the last step's velocity that is kept.");
  nesterov @3 :Bool $default("false") $doc("Look ahead along the velocity. Needs momentum.");
}

struct AdamConfig $doc("Steps scaled by running means of the gradient and of its square.") {
  learningRate @0 :Float64 $default("1e-3") $shorthand $above(0) $doc("The size of a step.");
  weightDecay @1 :Float64 $default("0") $min(0) $doc("L2 decay: adds this times each weight to its gradient.");
  beta1 @2 :Float64 $default("0.9") $min(0) $below(1) $doc("The share of the mean gradient that is kept.");
  beta2 @3 :Float64 $default("0.999") $min(0) $below(1) $doc("The share of the mean square that is kept.");
  epsilon @4 :Float64 $default("1e-8") $min(1e-30) $doc("Added to the root of the mean square.");
}

struct AdamwConfig $doc("Adam, with decay that acts on the weights directly.") {
  learningRate @0 :Float64 $default("1e-3") $shorthand $above(0) $doc("The size of a step.");
  weightDecay @1 :Float64 $default("0.01") $min(0) $doc("Each step shrinks the weights by this times the learning rate.");
  beta1 @2 :Float64 $default("0.9") $min(0) $below(1) $doc("The share of the mean gradient that is kept.");
  beta2 @3 :Float64 $default("0.999") $min(0) $below(1) $doc("The share of the mean square that is kept.");
  epsilon @4 :Float64 $default("1e-8") $min(1e-30) $doc("Added to the root of the mean square.");
  spareBiases @5 :Bool $default("false") $doc("No decay for biases, or for the scales of normalization layers.");
}

struct RmspropConfig $doc("Steps divided by the root of a running mean of squared gradients.") {
  learningRate @0 :Float64 $default("0.01") $shorthand $above(0) $doc("The size of a step.");
  weightDecay @1 :Float64 $default("0") $min(0) $doc("L2 decay: adds this times each weight to its gradient.");
  alpha @2 :Float64 $default("0.99") $min(0) $below(1) $doc("The share of the mean square that is kept.");
  momentum @3 :Float64 $default("0") $min(0) $below(1) $doc("The share of the last step's velocity that is kept.");
  epsilon @4 :Float64 $default("1e-8") $min(1e-30) $doc("Added to the root of the mean square.");
}

struct AdagradConfig $doc("Steps divided by the root of the sum of all squared gradients so far.") {
  learningRate @0 :Float64 $default("0.01") $shorthand $above(0) $doc("The size of a step.");
  weightDecay @1 :Float64 $default("0") $min(0) $doc("L2 decay: adds this times each weight to its gradient.");
  epsilon @2 :Float64 $default("1e-10") $min(1e-30) $doc("Added to the root of the sum.");
}

struct BoostingConfig $doc("Gradient boosting: each step grows one tree of the `trees` layer, on all the training rows.") {
  learningRate @0 :Float64 $default("0.06") $shorthand $above(0) $doc("The fraction of its Newton step that each leaf takes.");
  l2 @1 :Float64 $default("1") $min(1e-6) $max(1e30) $doc("Added to each leaf's curvature, which shrinks the leaves of few rows.");
  bins @2 :Int32 $default("240") $min(2) $max(256) $doc("The most ranges that an input is cut into, by its quantiles.");
  rows @3 :Float64 $default("1") $above(0) $max(1) $doc("The fraction of the rows that chooses a tree's splits. All of them set its leaves.");
  maxRows @4 :Int32 $default("50000") $min(1) $doc("The most rows that choose a tree's splits.");
  inputs @5 :Float64 $default("0.5") $above(0) $max(1) $doc("The fraction of the inputs that each level tries. A one-hot category counts as one.");
  noise @6 :Float64 $default("1") $min(0) $max(1e6) $doc("Randomness in the choice of a split, in units of what a split gains by chance.");
}

struct Schedule $doc("A factor on the learning rate.") {
  warmupEpochs @0 :Float64 $default("0") $min(0) $max(1e9)
    $doc("Rise in a straight line over this many epochs first. Fractions are allowed.");

  union {
    constant @1 :ConstantScheduleConfig;
    step @2 :StepScheduleConfig;
    exponential @3 :ExponentialScheduleConfig;
    polynomial @4 :PolynomialScheduleConfig;
    cosine @5 :CosineScheduleConfig;
    reduceOnPlateau @6 :PlateauScheduleConfig;
  }
}

struct ConstantScheduleConfig $doc("No change.") {}

struct StepScheduleConfig $doc("Drops at regular intervals.") {
  every @0 :Int32 $default("10") $shorthand $min(1) $doc("Epochs between drops.");
  factor @1 :Float64 $default("0.1") $above(0) $max(1) $doc("What each drop multiplies the rate by.");
}

struct ExponentialScheduleConfig $doc("Drops after every epoch.") {
  factor @0 :Float64 $default("0.95") $shorthand $above(0) $max(1) $doc("What each drop multiplies the rate by.");
}

struct PolynomialScheduleConfig $doc("Falls at every step after the warm-up, as a power of the time that is left.") {
  power @0 :Float64 $default("1") $shorthand $above(0) $doc("1 gives a straight line.");
  finalFactor @1 :Float64 $default("0") $min(0) $max(1) $doc("The share of the rate that is left at the end.");
  epochs @2 :OptionalFloat $optional $above(0) $max(1e9) $doc("When the fall ends. Left out, with the run.");
}

struct CosineScheduleConfig $doc("Falls at every step after the warm-up, along half a cosine wave.") {
  finalFactor @0 :Float64 $default("0") $min(0) $max(1) $doc("The share of the rate that is left at the end.");
  epochs @1 :OptionalFloat $optional $above(0) $max(1e9) $doc("When the fall ends. Left out, with the run.");
}

struct PlateauScheduleConfig $doc("Drops when the validation loss, or without one the training loss, stops falling.") {
  factor @0 :Float64 $default("0.1") $above(0) $below(1) $doc("What each drop multiplies the rate by.");
  patience @1 :Int32 $default("10") $min(0) $doc("Epochs without improvement that pass with no drop.");
  threshold @2 :Float64 $default("1e-4") $min(0) $below(1) $doc("The least relative fall that is an improvement.");
  finalFactor @3 :Float64 $default("0") $min(0) $max(1) $doc("The rate never drops below this share.");
}
