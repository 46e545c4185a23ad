@0xee5f762d38c09b00;

using import "annotations.capnp".OptionalFloat;
using import "annotations.capnp".OptionalInt;
using import "annotations.capnp".above;
using import "annotations.capnp".below;
using import "annotations.capnp".default;
using import "annotations.capnp".doc;
using import "annotations.capnp".folderOrName;
using import "annotations.capnp".internal;
using import "annotations.capnp".max;
using import "annotations.capnp".maxLength;
using import "annotations.capnp".min;
using import "annotations.capnp".minLength;
using import "annotations.capnp".optional;
using import "annotations.capnp".shorthand;
using import "custom.capnp".CustomConfig;

# A layer with no options is an empty struct, not Void, so that it can gain some and old files still open.

struct Layer $doc("One layer. Shapes leave out the batch and put channels last.") {
  name @0 :Text $optional
    $doc("What other layers and the model file call this one. Left out, it is numbered: linear_1.");
  inputs @1 :List(Text) $optional $minLength(1)
    $doc("Names of the earlier layers to read; `input` is the data. Left out, it is the layer before.");
  frozen @2 :Bool $default("false") $doc("Keep the weights and running statistics as they are.");
  share @3 :Text $optional $doc("Use the weights of the earlier layer or block with this name.");
  initializer @4 :Initializer $optional
    $doc("How the weights start. Left out, each kind of layer has its own. A block passes it on.");
  biasInitializer @5 :Initializer $optional $doc("How the biases start. A block passes it on.");
  learningRateFactor @47 :OptionalFloat $optional $min(0) $max(1e6)
    $doc("Multiplies the learning rate for these weights. The factors of a layer and its blocks multiply.");

  union {
    linear @6 :LinearConfig;
    convolution @7 :ConvolutionConfig;
    maxPool @8 :MaxPoolConfig;
    averagePool @9 :AveragePoolConfig;
    globalPool @10 :GlobalPoolConfig;
    relu @11 :ReluConfig;
    leakyRelu @12 :LeakyReluConfig;
    clippedRelu @13 :ClippedReluConfig;
    tanh @14 :TanhConfig;
    sigmoid @15 :SigmoidConfig;
    gelu @16 :GeluConfig;
    silu @17 :SiluConfig;
    softmax @18 :SoftmaxConfig;
    logSoftmax @19 :LogSoftmaxConfig;
    dropout @20 :DropoutConfig;
    flatten @21 :FlattenConfig;
    reshape @22 :ReshapeConfig;
    permute @23 :PermuteConfig;
    batchNorm @24 :BatchNormConfig;
    layerNorm @25 :LayerNormConfig;
    embedding @26 :EmbeddingConfig;
    positionalEmbedding @27 :PositionalEmbeddingConfig;
    lstm @28 :LstmConfig;
    gru @29 :GruConfig;
    rnn @30 :RnnConfig;
    attention @31 :AttentionConfig;
    upsample @32 :UpsampleConfig;
    pixelShuffle @33 :PixelShuffleConfig;
    add @34 :AddConfig;
    multiply @35 :MultiplyConfig;
    concat @36 :ConcatConfig;
    sequential @37 :SequentialConfig;
    residual @38 :ResidualConfig;
    slice @39 :SliceConfig;
    transposedConvolution @40 :TransposedConvolutionConfig;
    groupNorm @41 :GroupNormConfig;
    rmsNorm @42 :RmsNormConfig;
    hardSwish @43 :HardSwishConfig;
    l2Norm @44 :L2NormConfig;
    subtract @45 :SubtractConfig;
    dropPath @46 :DropPathConfig;
    pretrained @48 :PretrainedConfig;
    resize @49 :ResizeConfig;
    normalize @50 :NormalizeConfig;
    layerScale @51 :LayerScaleConfig;
    patchSequence @52 :PatchSequenceConfig;
    trees @53 :TreesConfig;
    custom @54 :CustomConfig;
  }
}

struct LinearConfig $doc("An affine map of the last axis.") {
  outputSize @0 :OptionalInt $optional $shorthand $min(1) $max(1e9)
    $doc("The size of the last axis afterwards. In the last layer with weights, the target can set it.");
  bias @1 :Bool $default("true") $doc("Add a learned offset.");
}

struct TreesConfig $doc("A sum of oblivious decision trees, which the boosting optimizer grows.") {
  count @0 :Int32 $default("1000") $shorthand $min(1) $max(1e6)
    $doc("The most trees. Each epoch grows an equal part, and the model keeps those up to its best epoch.");
  depth @1 :Int32 $default("6") $min(1) $max(12) $doc("The questions that a tree asks. Each doubles its leaves.");
  outputSize @2 :OptionalInt $optional $min(1) $max(1e9) $doc("The values in each leaf. Left out, the target sets it.");
}

struct Padding $doc("What is added round the edges.") {
  union {
    sizes @0 :List(Int32) $shorthand $min(0) $max(65536) $minLength(1) $maxLength(4)
      $doc("One size, one for each axis, or a before and an after for each: [top, bottom, left, right].");
    same @1 :Void $doc("Enough to give the input's size over the stride, rounded up. An odd one goes after.");
    valid @2 :Void $doc("None.");
  }
}

struct ConvolutionConfig $doc("A convolution of (steps, channels) or (height, width, channels).") {
  channels @0 :OptionalInt $optional $shorthand $min(1) $max(1e9)
    $doc("Output channels. In the last layer with weights, the target can set them.");
  kernel @1 :List(Int32) $default("3") $min(1) $max(65536) $minLength(1) $maxLength(2)
    $doc("The kernel's size: one number, or one for each axis.");
  stride @2 :List(Int32) $default("1") $min(1) $max(65536) $minLength(1) $maxLength(2)
    $doc("How far the kernel moves at a time.");
  padding @3 :Padding $default("0") $doc("Zeros round the edges: a number, a list or `same`.");
  dilation @4 :List(Int32) $default("1") $min(1) $max(65536) $minLength(1) $maxLength(2)
    $doc("The distance between the kernel's taps.");
  groups @5 :Int32 $default("1") $min(1) $doc("Split the channels into groups that do not mix.");
  bias @6 :Bool $default("true") $doc("Add a learned offset to each channel.");
}

struct TransposedConvolutionConfig
    $doc("A learned enlargement of (steps, channels) or (height, width, channels): a convolution's transpose.") {
  channels @0 :OptionalInt $optional $shorthand $min(1) $max(1e9)
    $doc("Output channels. In the last layer with weights, the target can set them.");
  kernel @1 :List(Int32) $default("3") $min(1) $max(65536) $minLength(1) $maxLength(2)
    $doc("The kernel's size: one number, or one for each axis.");
  stride @2 :List(Int32) $default("1") $min(1) $max(65536) $minLength(1) $maxLength(2)
    $doc("How far apart neighbouring inputs land in the output.");
  padding @3 :Padding $default("0")
    $doc("What is cut from the output's edges: a number, a list, or `same` for the input's size times the stride.");
  outputPadding @4 :List(Int32) $default("0") $min(0) $max(65536) $minLength(1) $maxLength(2)
    $doc("Lengthens each axis of the output at its end, by less than the stride.");
  dilation @5 :List(Int32) $default("1") $min(1) $max(65536) $minLength(1) $maxLength(2)
    $doc("The distance between the kernel's taps.");
  groups @6 :Int32 $default("1") $min(1) $doc("Split the channels into groups that do not mix.");
  bias @7 :Bool $default("true") $doc("Add a learned offset to each channel.");
}

struct MaxPoolConfig $doc("The largest value of each window, in 1-D or 2-D.") {
  kernel @0 :List(Int32) $default("2") $shorthand $min(1) $max(65536) $minLength(1) $maxLength(2)
    $doc("The window's size: one number, or one for each axis.");
  stride @1 :List(Int32) $optional $min(1) $max(65536) $minLength(1) $maxLength(2)
    $doc("How far the window moves at a time. Left out, it is the kernel.");
  padding @2 :Padding $default("0") $doc("A number, a list or `same`. Padding never wins.");
}

struct AveragePoolConfig $doc("The mean of each window, in 1-D or 2-D.") {
  kernel @0 :List(Int32) $default("2") $shorthand $min(1) $max(65536) $minLength(1) $maxLength(2)
    $doc("The window's size: one number, or one for each axis.");
  stride @1 :List(Int32) $optional $min(1) $max(65536) $minLength(1) $maxLength(2)
    $doc("How far the window moves at a time. Left out, it is the kernel.");
  padding @2 :Padding $default("0") $doc("A number, a list or `same`. Padding is left out of the mean.");
}

enum PoolMode {
  average @0;
  max @1;
  sum @2;
  min @3;
}

struct GlobalPoolConfig $doc("Reduces every axis but the last.") {
  mode @0 :PoolMode $default("average") $shorthand $doc("The reduction.");
}

struct ReluConfig $doc("max(x, 0).") {}

struct LeakyReluConfig $doc("x above zero, and alpha * x elsewhere.") {
  alpha @0 :Float64 $default("0.01") $shorthand $doc("The slope below zero.");
}

struct ClippedReluConfig $doc("x, held between zero and a ceiling.") {
  ceiling @0 :Float64 $default("1") $shorthand $above(0) $doc("The largest output.");
}

struct TanhConfig $doc("The hyperbolic tangent.") {}

struct SigmoidConfig $doc("1 / (1 + exp(-alpha * x)).") {
  alpha @0 :Float64 $default("1") $shorthand $above(0) $doc("The slope's factor.");
}

struct GeluConfig $doc("x times the standard normal distribution function of x, in its exact form.") {}

struct SiluConfig $doc("x * sigmoid(x).") {}

struct HardSwishConfig $doc("x * clip(x + 3, 0, 6) / 6.") {}

struct SoftmaxConfig $doc("Probabilities along the last axis.") {}

struct LogSoftmaxConfig $doc("Log probabilities along the last axis.") {}

struct DropoutConfig $doc("Zeroes values at random in training, and scales the others up to keep the mean.") {
  probability @0 :Float64 $default("0.5") $shorthand $min(0) $below(1)
    $doc("Share of values zeroed in training.");
}

struct DropPathConfig $doc("Zeroes whole rows at random in training, and scales the others up: stochastic depth.") {
  probability @0 :Float64 $default("0.1") $shorthand $min(0) $below(1)
    $doc("Share of rows zeroed in training.");
}

struct FlattenConfig $doc("Joins all axes into one.") {}

struct ReshapeConfig $doc("Regroups the values, in the same order.") {
  shape @0 :List(Int32) $shorthand $min(-1) $minLength(1) $maxLength(6)
    $doc("The new shape. One size may be -1, for whatever is left.");
}

struct PermuteConfig $doc("Reorders the axes.") {
  axes @0 :List(Int32) $shorthand $min(0) $minLength(1) $maxLength(6)
    $doc("The old axes in their new order, counted from 0 without the batch: [1, 0] transposes.");
}

struct SliceConfig $doc("Keeps part of one axis, as Python's [start:stop:step] does.") {
  axis @0 :Int32 $default("-1") $doc("The axis to cut, counted from 0 without the batch; -1 is the last.");
  start @1 :Int32 $default("0") $doc("The first place to keep. A negative one counts from the end.");
  stop @2 :OptionalInt $optional
    $doc("The place to stop before. A negative one counts from the end. Left out, it is the end.");
  step @3 :Int32 $default("1") $min(1) $doc("The distance between the places kept.");
}

struct BatchNormConfig $doc("Normalizes each channel over the batch, and by running statistics in prediction.") {
  epsilon @0 :Float64 $default("1e-5") $min(1e-30) $doc("Added to the variance.");
  momentum @1 :Float64 $default("0.1") $above(0) $max(1)
    $doc("The newest batch's share of the running statistics.");
}

struct LayerNormConfig $doc("Normalizes the last axis.") {
  epsilon @0 :Float64 $default("1e-5") $min(1e-30) $doc("Added to the variance.");
}

struct GroupNormConfig $doc("Normalizes each group of a row's channels, over all its steps or pixels.") {
  groups @0 :Int32 $shorthand $min(1) $doc("How many groups the channels are divided into.");
  epsilon @1 :Float64 $default("1e-5") $min(1e-30) $doc("Added to the variance.");
}

struct RmsNormConfig $doc("Divides the last axis by its root mean square, and applies a learned scale.") {
  epsilon @0 :Float64 $default("1.1920929e-7") $min(1e-30) $doc("Added to the mean square.");
}

struct L2NormConfig $doc("Scales the last axis to a length of one.") {
  epsilon @0 :Float64 $default("1e-12") $min(1e-15) $max(1e15) $doc("The least length to divide by.");
}

struct EmbeddingConfig $doc("A learned vector for each whole-number token of the input.") {
  vocabularySize @0 :OptionalInt $optional $min(1) $max(1e9)
    $doc("Tokens run from 0 to one less than this. Left out, the data sets it.");
  outputSize @1 :Int32 $shorthand $min(1) $doc("The length of each vector.");
}

struct PositionalEmbeddingConfig $doc("Adds a learned vector to each step, so that attention can tell their order.") {
  maxLength @0 :OptionalInt $optional $min(1) $max(1e9)
    $doc("How many steps have a vector. Left out, those of the training data.");
}

struct LstmConfig $doc("Long short-term memory over (steps, features).") {
  hiddenSize @0 :Int32 $shorthand $min(1) $doc("The size of the state, in each direction.");
  numLayers @1 :Int32 $default("1") $min(1) $max(16) $doc("How many are stacked.");
  bidirectional @2 :Bool $default("false") $doc("Also run backwards, and join both results.");
  dropout @3 :Float64 $default("0") $min(0) $below(1) $doc("Share of values zeroed between stacked layers.");
  returnSequence @4 :Bool $default("false") $doc("Give the state at every step, not only the final one.");
}

struct GruConfig $doc("Gated recurrent units over (steps, features).") {
  hiddenSize @0 :Int32 $shorthand $min(1) $doc("The size of the state, in each direction.");
  numLayers @1 :Int32 $default("1") $min(1) $max(16) $doc("How many are stacked.");
  bidirectional @2 :Bool $default("false") $doc("Also run backwards, and join both results.");
  dropout @3 :Float64 $default("0") $min(0) $below(1) $doc("Share of values zeroed between stacked layers.");
  returnSequence @4 :Bool $default("false") $doc("Give the state at every step, not only the final one.");
}

enum RnnActivation {
  tanh @0;
  relu @1;
}

struct RnnConfig $doc("A plain recurrent layer over (steps, features).") {
  hiddenSize @0 :Int32 $shorthand $min(1) $doc("The size of the state, in each direction.");
  numLayers @1 :Int32 $default("1") $min(1) $max(16) $doc("How many are stacked.");
  bidirectional @2 :Bool $default("false") $doc("Also run backwards, and join both results.");
  dropout @3 :Float64 $default("0") $min(0) $below(1) $doc("Share of values zeroed between stacked layers.");
  returnSequence @4 :Bool $default("false") $doc("Give the state at every step, not only the final one.");
  activation @5 :RnnActivation $default("tanh") $doc("What each step ends with.");
}

struct AttentionConfig $doc("Multi-head self-attention over (steps, features), with its output projection.") {
  heads @0 :Int32 $default("1") $shorthand $min(1) $doc("How many heads the features are divided among.");
  causal @1 :Bool $default("false") $doc("Hide later steps from each step.");
  dropout @2 :Float64 $default("0") $min(0) $below(1) $doc("Share of the attention weights zeroed in training.");
}

enum UpsampleMode {
  nearest @0;
  linear @1;
}

struct UpsampleConfig $doc("Enlarges (steps, channels) or (height, width, channels).") {
  factor @0 :List(Int32) $default("2") $shorthand $min(1) $max(1024) $minLength(1) $maxLength(2)
    $doc("One number, or one for each axis.");
  mode @1 :UpsampleMode $default("nearest") $doc("Repeat each value, or interpolate between pixel centres.");
}

struct PixelShuffleConfig $doc("Turns each run of factor * factor channels into a square of pixels.") {
  factor @0 :Int32 $default("2") $shorthand $min(1) $max(1024) $doc("How much height and width grow.");
}

struct AddConfig $doc("The sum of its `inputs`. A smaller one, such as (channels), repeats to fit the largest.") {}

struct SubtractConfig $doc("The first of its two `inputs` less the second. A smaller one repeats to fit the other.") {}

struct MultiplyConfig $doc("The product of its `inputs`. A smaller one repeats to fit the largest.") {}

struct ConcatConfig $doc("Joins its `inputs`.") {
  axis @0 :Int32 $default("-1") $doc("The axis to join, counted from 0 without the batch; -1 is the last.");
}

struct SequentialConfig $doc("A block of layers.") {
  layers @0 :List(Layer) $shorthand $minLength(1) $doc("The block's layers.");
  repeat @1 :Int32 $default("1") $min(1) $max(1000) $doc("How many copies follow one another, each with its own weights.");
}

struct ResidualConfig $doc("A block of layers whose input is added to its output.") {
  layers @0 :List(Layer) $shorthand $minLength(1) $doc("The block's layers.");
  repeat @1 :Int32 $default("1") $min(1) $max(1000) $doc("How many copies follow one another, each with its own weights.");
  projection @2 :Bool $default("false")
    $doc("Where the block changes the shape, pass its input through a strided 1x1 convolution to match.");
}

struct PretrainedConfig $doc("A block of the layers and weights of a pretrained model, without its last layer.") {
  model @0 :Text $shorthand $folderOrName $doc("A name on the Hugging Face hub, or a folder.");
  revision @1 :Text $optional
    $doc("A commit, branch or tag on the hub. Left out, `main` as it is in the cache, or else as it is now.");
  tunedBlocks @2 :OptionalInt $optional $min(1)
    $doc("Train only this many of the last blocks. Left out, every layer trains, unless `frozen` is set.");
  pooled @3 :Bool $default("true") $doc("Give one vector a row, and not the whole map or sequence.");
  size @4 :List(Int32) $optional $min(1) $max(4096) $minLength(1) $maxLength(2)
    $doc("The height and width at which it sees images. Left out, the size that `data` sets, or the model's own.");
  body @5 :Body $optional $internal;
}

struct Body $doc("What a pretrained model's files say, apart from the weights. In each part, `input` is what it is given.") {
  stem @0 :List(Layer) $doc("What comes before the blocks.");
  blocks @1 :List(List(Layer)) $doc("What `tunedBlocks` counts.");
  end @2 :List(Layer) $doc("What follows the blocks, pooled or not.");
  pooling @3 :List(Layer) $doc("From the map or sequence to one vector.");
  licence @4 :Text $doc("Empty if the model's card names none.");
  asked @5 :Text $optional $doc("The branch or tag that led to the revision.");
  image @6 :ResizeConfig $optional $doc("How it wants an image, if that is what it reads.");
  tokenizer @7 :Text $optional $doc("If it reads text: a tokenizer.json, with its prefix, length and padding.");
}

enum ResizeFilter {
  bilinear @0;
  bicubic @1;
}

struct ResizeConfig $doc("Brings an image to a size, as Pillow does. One that has that size passes unchanged.") {
  size @0 :List(Int32) $shorthand $min(1) $max(4096) $minLength(1) $maxLength(2)
    $doc("Height and width, or one number for both.");
  crop @1 :OptionalFloat $optional $min(0.001) $max(1)
    $doc("Keep the proportions, and this fraction of the shorter side at the centre. Left out, it is stretched.");
  filter @2 :ResizeFilter $default("bilinear") $doc("How pixels are interpolated.");
}

struct NormalizeConfig $doc("(x - mean) / std, along the last axis. A single channel repeats to fit.") {
  mean @0 :List(Float64) $default("0") $minLength(1) $doc("One number, or one for each channel.");
  std @1 :List(Float64) $default("1") $min(1e-30) $minLength(1) $doc("One number, or one for each channel.");
}

struct LayerScaleConfig $doc("Multiplies each channel by a learned factor.") {}

struct PatchSequenceConfig
    $doc("Turns (height, width, channels) into steps: a learned class token, then each place plus a learned position.") {
  grid @0 :List(Int32) $optional $shorthand $min(1) $max(4096) $minLength(1) $maxLength(2)
    $doc("The height and width of the table of positions, which is interpolated to fit. Left out, the input's.");
}

struct Initializer $doc("How values are drawn before training.") {
  union {
    glorotUniform @0 :Void $doc("Uniform, with variance 2 / (fan in + fan out).");
    glorotNormal @1 :Void $doc("Normal, with variance 2 / (fan in + fan out).");
    heUniform @2 :Void $doc("Uniform, with variance 2 / fan in.");
    heNormal @3 :Void $doc("Normal, with variance 2 / fan in.");
    normal @4 :NormalConfig;
    uniform @5 :UniformConfig;
    constant @6 :ConstantConfig;
  }
}

struct NormalConfig $doc("A normal distribution.") {
  mean @0 :Float64 $default("0") $doc("Its mean.");
  deviation @1 :Float64 $default("0.05") $shorthand $min(0) $doc("Its standard deviation.");
}

struct UniformConfig $doc("A uniform distribution.") {
  low @0 :Float64 $default("-0.05") $doc("Its lower end.");
  high @1 :Float64 $default("0.05") $doc("Its upper end.");
}

struct ConstantConfig $doc("One value everywhere.") {
  value @0 :Float64 $default("0") $shorthand $doc("The value.");
}
