"""The schema's structs as typed classes.

Generated from `schema/`: do not edit. Run `make docs`, or `python -m trainer.config.generator`.

A union is one class for each member, so testing `layer.kind == "linear"` tells mypy what `layer.options` is.
"""

# fmt: off
from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypeAlias

from trainer.config.spec import Spec

Backend: TypeAlias = Literal["native", "gpu", "cuda", "wgpu", "reference"]
Precision: TypeAlias = Literal["float32", "bfloat16"]
ColumnType: TypeAlias = Literal["number", "category", "boolean", "date", "text", "image"]
DecimalMark: TypeAlias = Literal["auto", "point", "comma"]
DateOrder: TypeAlias = Literal["auto", "day_first", "month_first", "year_first"]
NumberEncoding: TypeAlias = Literal["standard", "quantile", "log", "piecewise_linear", "robust", "periodic"]
CategoryEncoding: TypeAlias = Literal["one_hot", "embedding"]
ColumnEncoding: TypeAlias = Literal[
    "standard", "quantile", "log", "piecewise_linear", "one_hot", "embedding", "ngrams", "words",
    "characters", "robust", "periodic"
]
ImageFit: TypeAlias = Literal["auto", "resize", "tile"]
SeriesScaling: TypeAlias = Literal["auto", "window"]
PoolMode: TypeAlias = Literal["average", "max", "sum", "min"]
RnnActivation: TypeAlias = Literal["tanh", "relu"]
UpsampleMode: TypeAlias = Literal["nearest", "linear"]
ResizeFilter: TypeAlias = Literal["bilinear", "bicubic"]
Metric: TypeAlias = Literal[
    "loss", "accuracy", "precision", "recall", "f1", "roc_auc", "rmse", "mae", "r2", "average_precision",
    "iou", "dice", "psnr", "bits_per_character", "deviance", "pinball"
]
DataKind: TypeAlias = Literal["table", "arrays", "images", "series", "text"]
TargetKind: TypeAlias = Literal[
    "classes", "soft_labels", "yes_no", "values", "heads", "multi_label", "next_token", "log_mean",
    "quantiles"
]
ElementType: TypeAlias = Literal["float32", "int32", "float64"]


class Config(Spec):
    """The top level of a config file."""

    seed: int
    backend: Backend
    data: DataConfig
    split: SplitConfig
    layers: tuple[Layer, ...]
    loss: Loss | None
    optimizer: Optimizer
    training: TrainingConfig
    positive: str | None
    precision: Precision
    heads: Mapping[str, Head] | None
    members: Mapping[str, Member] | None
    threshold: Threshold | None
    tune: Mapping[str, Search] | None


class _DataConfig(Spec):
    """The data to train on."""


class TableDataConfig(_DataConfig):
    kind: Literal["table"]
    options: TableConfig


class ArraysDataConfig(_DataConfig):
    kind: Literal["arrays"]
    options: ArraysConfig


class ImagesDataConfig(_DataConfig):
    kind: Literal["images"]
    options: ImagesConfig


class SeriesDataConfig(_DataConfig):
    kind: Literal["series"]
    options: SeriesConfig


class TextDataConfig(_DataConfig):
    kind: Literal["text"]
    options: TextConfig


DataConfig: TypeAlias = (
    TableDataConfig | ArraysDataConfig | ImagesDataConfig | SeriesDataConfig | TextDataConfig
)


class TableConfig(Spec):
    """A table with one row an example."""

    path: str | None
    test_path: str | None
    validation_path: str | None
    target: tuple[str, ...]
    multi_label: Mapping[str, str]
    ignore: tuple[str, ...]
    columns: tuple[str, ...]
    types: Mapping[str, ColumnType]
    missing: tuple[str, ...]
    missing_in: Mapping[str, tuple[str, ...]]
    encoding: str
    sheet: str | None
    decimal: DecimalMark
    date_order: DateOrder
    weights: str | None
    features: FeaturesConfig
    augment: AugmentConfig


class FeaturesConfig(Spec):
    """How a table's columns become the network's input."""

    numbers: NumberEncoding
    categories: CategoryEncoding
    columns: Mapping[str, ColumnEncoding]
    bins: int
    embedding_size: int
    min_count: int
    max_categories: int
    max_vocabulary: int | None
    text_size: int | None
    image_size: tuple[int, ...] | None
    text_length: int | None


class AugmentConfig(Spec):
    """Random changes to each training image, drawn anew at every step."""

    flip: bool
    shift: int
    brightness: float
    cutout: int
    crop: float
    rotation: float
    invariant_targets: bool


class ArraysConfig(Spec):
    """Arrays from IDX (gzipped or not), `.npy` or `file.npz:key`."""

    inputs: str | None
    targets: str | None
    test_inputs: str | None
    test_targets: str | None
    validation_inputs: str | None
    validation_targets: str | None
    weights: str | None
    augment: AugmentConfig
    padding_token: PaddingToken


class _PaddingToken(Spec):
    """Which token is padding."""


class AutoPaddingToken(_PaddingToken):
    kind: Literal["auto"]
    options: None


class NonePaddingToken(_PaddingToken):
    kind: Literal["none"]
    options: None


class TokenPaddingToken(_PaddingToken):
    kind: Literal["token"]
    options: int


PaddingToken: TypeAlias = AutoPaddingToken | NonePaddingToken | TokenPaddingToken


class ImagesConfig(Spec):
    """Image files, in one folder a class."""

    path: str
    test_path: str | None
    size: tuple[int, ...] | None
    channels: int | None
    augment: AugmentConfig
    targets: str | None
    test_targets: str | None
    validation_path: str | None
    validation_targets: str | None
    fit: ImageFit
    ignore_label: str | None


class TextConfig(Spec):
    """A file of running text, for a language model."""

    path: str
    test_path: str | None
    validation_path: str | None
    encoding: str
    window: int
    stride: int | None
    max_vocabulary: int | None


class SplitConfig(Spec):
    """Which rows are held out. A series is always split by time, and a text holds out its end."""

    validation: float
    test: float
    stratify: bool
    group: str | None
    time: str | None
    group_duplicates: bool
    folds: int
    backtest: int


class _Layer(Spec):
    """One layer. Shapes leave out the batch and put channels last."""

    name: str | None
    inputs: tuple[str, ...] | None
    frozen: bool
    share: str | None
    initializer: Initializer | None
    bias_initializer: Initializer | None
    learning_rate_factor: float | None


class LinearLayer(_Layer):
    kind: Literal["linear"]
    options: LinearConfig


class ConvolutionLayer(_Layer):
    kind: Literal["convolution"]
    options: ConvolutionConfig


class MaxPoolLayer(_Layer):
    kind: Literal["max_pool"]
    options: MaxPoolConfig


class AveragePoolLayer(_Layer):
    kind: Literal["average_pool"]
    options: AveragePoolConfig


class GlobalPoolLayer(_Layer):
    kind: Literal["global_pool"]
    options: GlobalPoolConfig


class ReluLayer(_Layer):
    kind: Literal["relu"]
    options: ReluConfig


class LeakyReluLayer(_Layer):
    kind: Literal["leaky_relu"]
    options: LeakyReluConfig


class ClippedReluLayer(_Layer):
    kind: Literal["clipped_relu"]
    options: ClippedReluConfig


class TanhLayer(_Layer):
    kind: Literal["tanh"]
    options: TanhConfig


class SigmoidLayer(_Layer):
    kind: Literal["sigmoid"]
    options: SigmoidConfig


class GeluLayer(_Layer):
    kind: Literal["gelu"]
    options: GeluConfig


class SiluLayer(_Layer):
    kind: Literal["silu"]
    options: SiluConfig


class SoftmaxLayer(_Layer):
    kind: Literal["softmax"]
    options: SoftmaxConfig


class LogSoftmaxLayer(_Layer):
    kind: Literal["log_softmax"]
    options: LogSoftmaxConfig


class DropoutLayer(_Layer):
    kind: Literal["dropout"]
    options: DropoutConfig


class FlattenLayer(_Layer):
    kind: Literal["flatten"]
    options: FlattenConfig


class ReshapeLayer(_Layer):
    kind: Literal["reshape"]
    options: ReshapeConfig


class PermuteLayer(_Layer):
    kind: Literal["permute"]
    options: PermuteConfig


class BatchNormLayer(_Layer):
    kind: Literal["batch_norm"]
    options: BatchNormConfig


class LayerNormLayer(_Layer):
    kind: Literal["layer_norm"]
    options: LayerNormConfig


class EmbeddingLayer(_Layer):
    kind: Literal["embedding"]
    options: EmbeddingConfig


class PositionalEmbeddingLayer(_Layer):
    kind: Literal["positional_embedding"]
    options: PositionalEmbeddingConfig


class LstmLayer(_Layer):
    kind: Literal["lstm"]
    options: LstmConfig


class GruLayer(_Layer):
    kind: Literal["gru"]
    options: GruConfig


class RnnLayer(_Layer):
    kind: Literal["rnn"]
    options: RnnConfig


class AttentionLayer(_Layer):
    kind: Literal["attention"]
    options: AttentionConfig


class UpsampleLayer(_Layer):
    kind: Literal["upsample"]
    options: UpsampleConfig


class PixelShuffleLayer(_Layer):
    kind: Literal["pixel_shuffle"]
    options: PixelShuffleConfig


class AddLayer(_Layer):
    kind: Literal["add"]
    options: AddConfig


class MultiplyLayer(_Layer):
    kind: Literal["multiply"]
    options: MultiplyConfig


class ConcatLayer(_Layer):
    kind: Literal["concat"]
    options: ConcatConfig


class SequentialLayer(_Layer):
    kind: Literal["sequential"]
    options: SequentialConfig


class ResidualLayer(_Layer):
    kind: Literal["residual"]
    options: ResidualConfig


class SliceLayer(_Layer):
    kind: Literal["slice"]
    options: SliceConfig


class TransposedConvolutionLayer(_Layer):
    kind: Literal["transposed_convolution"]
    options: TransposedConvolutionConfig


class GroupNormLayer(_Layer):
    kind: Literal["group_norm"]
    options: GroupNormConfig


class RmsNormLayer(_Layer):
    kind: Literal["rms_norm"]
    options: RmsNormConfig


class HardSwishLayer(_Layer):
    kind: Literal["hard_swish"]
    options: HardSwishConfig


class L2NormLayer(_Layer):
    kind: Literal["l2_norm"]
    options: L2NormConfig


class SubtractLayer(_Layer):
    kind: Literal["subtract"]
    options: SubtractConfig


class DropPathLayer(_Layer):
    kind: Literal["drop_path"]
    options: DropPathConfig


class PretrainedLayer(_Layer):
    kind: Literal["pretrained"]
    options: PretrainedConfig


class ResizeLayer(_Layer):
    kind: Literal["resize"]
    options: ResizeConfig


class NormalizeLayer(_Layer):
    kind: Literal["normalize"]
    options: NormalizeConfig


class LayerScaleLayer(_Layer):
    kind: Literal["layer_scale"]
    options: LayerScaleConfig


class PatchSequenceLayer(_Layer):
    kind: Literal["patch_sequence"]
    options: PatchSequenceConfig


class TreesLayer(_Layer):
    kind: Literal["trees"]
    options: TreesConfig


class CustomLayer(_Layer):
    kind: Literal["custom"]
    options: CustomConfig


Layer: TypeAlias = (
    LinearLayer | ConvolutionLayer | MaxPoolLayer | AveragePoolLayer | GlobalPoolLayer | ReluLayer |
    LeakyReluLayer | ClippedReluLayer | TanhLayer | SigmoidLayer | GeluLayer | SiluLayer | SoftmaxLayer |
    LogSoftmaxLayer | DropoutLayer | FlattenLayer | ReshapeLayer | PermuteLayer | BatchNormLayer |
    LayerNormLayer | EmbeddingLayer | PositionalEmbeddingLayer | LstmLayer | GruLayer | RnnLayer |
    AttentionLayer | UpsampleLayer | PixelShuffleLayer | AddLayer | MultiplyLayer | ConcatLayer |
    SequentialLayer | ResidualLayer | SliceLayer | TransposedConvolutionLayer | GroupNormLayer | RmsNormLayer
    | HardSwishLayer | L2NormLayer | SubtractLayer | DropPathLayer | PretrainedLayer | ResizeLayer |
    NormalizeLayer | LayerScaleLayer | PatchSequenceLayer | TreesLayer | CustomLayer
)


class _Initializer(Spec):
    """How values are drawn before training."""


class GlorotUniformInitializer(_Initializer):
    kind: Literal["glorot_uniform"]
    options: None


class GlorotNormalInitializer(_Initializer):
    kind: Literal["glorot_normal"]
    options: None


class HeUniformInitializer(_Initializer):
    kind: Literal["he_uniform"]
    options: None


class HeNormalInitializer(_Initializer):
    kind: Literal["he_normal"]
    options: None


class NormalInitializer(_Initializer):
    kind: Literal["normal"]
    options: NormalConfig


class UniformInitializer(_Initializer):
    kind: Literal["uniform"]
    options: UniformConfig


class ConstantInitializer(_Initializer):
    kind: Literal["constant"]
    options: ConstantConfig


Initializer: TypeAlias = (
    GlorotUniformInitializer | GlorotNormalInitializer | HeUniformInitializer | HeNormalInitializer |
    NormalInitializer | UniformInitializer | ConstantInitializer
)


class NormalConfig(Spec):
    """A normal distribution."""

    mean: float
    deviation: float


class UniformConfig(Spec):
    """A uniform distribution."""

    low: float
    high: float


class ConstantConfig(Spec):
    """One value everywhere."""

    value: float


class LinearConfig(Spec):
    """An affine map of the last axis."""

    output_size: int | None
    bias: bool


class ConvolutionConfig(Spec):
    """A convolution of (steps, channels) or (height, width, channels)."""

    channels: int | None
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: Padding
    dilation: tuple[int, ...]
    groups: int
    bias: bool


class _Padding(Spec):
    """What is added round the edges."""


class SizesPadding(_Padding):
    kind: Literal["sizes"]
    options: tuple[int, ...]


class SamePadding(_Padding):
    kind: Literal["same"]
    options: None


class ValidPadding(_Padding):
    kind: Literal["valid"]
    options: None


Padding: TypeAlias = SizesPadding | SamePadding | ValidPadding


class MaxPoolConfig(Spec):
    """The largest value of each window, in 1-D or 2-D."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...] | None
    padding: Padding


class AveragePoolConfig(Spec):
    """The mean of each window, in 1-D or 2-D."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...] | None
    padding: Padding


class GlobalPoolConfig(Spec):
    """Reduces every axis but the last."""

    mode: PoolMode


class ReluConfig(Spec):
    """max(x, 0)."""


class LeakyReluConfig(Spec):
    """x above zero, and alpha * x elsewhere."""

    alpha: float


class ClippedReluConfig(Spec):
    """x, held between zero and a ceiling."""

    ceiling: float


class TanhConfig(Spec):
    """The hyperbolic tangent."""


class SigmoidConfig(Spec):
    """1 / (1 + exp(-alpha * x))."""

    alpha: float


class GeluConfig(Spec):
    """x times the standard normal distribution function of x, in its exact form."""


class SiluConfig(Spec):
    """x * sigmoid(x)."""


class SoftmaxConfig(Spec):
    """Probabilities along the last axis."""


class LogSoftmaxConfig(Spec):
    """Log probabilities along the last axis."""


class DropoutConfig(Spec):
    """Zeroes values at random in training, and scales the others up to keep the mean."""

    probability: float


class FlattenConfig(Spec):
    """Joins all axes into one."""


class ReshapeConfig(Spec):
    """Regroups the values, in the same order."""

    shape: tuple[int, ...]


class PermuteConfig(Spec):
    """Reorders the axes."""

    axes: tuple[int, ...]


class BatchNormConfig(Spec):
    """Normalizes each channel over the batch, and by running statistics in prediction."""

    epsilon: float
    momentum: float


class LayerNormConfig(Spec):
    """Normalizes the last axis."""

    epsilon: float


class EmbeddingConfig(Spec):
    """A learned vector for each whole-number token of the input."""

    vocabulary_size: int | None
    output_size: int


class PositionalEmbeddingConfig(Spec):
    """Adds a learned vector to each step, so that attention can tell their order."""

    max_length: int | None


class LstmConfig(Spec):
    """Long short-term memory over (steps, features)."""

    hidden_size: int
    num_layers: int
    bidirectional: bool
    dropout: float
    return_sequence: bool


class GruConfig(Spec):
    """Gated recurrent units over (steps, features)."""

    hidden_size: int
    num_layers: int
    bidirectional: bool
    dropout: float
    return_sequence: bool


class RnnConfig(Spec):
    """A plain recurrent layer over (steps, features)."""

    hidden_size: int
    num_layers: int
    bidirectional: bool
    dropout: float
    return_sequence: bool
    activation: RnnActivation


class AttentionConfig(Spec):
    """Multi-head self-attention over (steps, features), with its output projection."""

    heads: int
    causal: bool
    dropout: float


class UpsampleConfig(Spec):
    """Enlarges (steps, channels) or (height, width, channels)."""

    factor: tuple[int, ...]
    mode: UpsampleMode


class PixelShuffleConfig(Spec):
    """Turns each run of factor * factor channels into a square of pixels."""

    factor: int


class AddConfig(Spec):
    """The sum of its `inputs`. A smaller one, such as (channels), repeats to fit the largest."""


class MultiplyConfig(Spec):
    """The product of its `inputs`. A smaller one repeats to fit the largest."""


class ConcatConfig(Spec):
    """Joins its `inputs`."""

    axis: int


class SequentialConfig(Spec):
    """A block of layers."""

    layers: tuple[Layer, ...]
    repeat: int


class ResidualConfig(Spec):
    """A block of layers whose input is added to its output."""

    layers: tuple[Layer, ...]
    repeat: int
    projection: bool


class SliceConfig(Spec):
    """Keeps part of one axis, as Python's [start:stop:step] does."""

    axis: int
    start: int
    stop: int | None
    step: int


class TransposedConvolutionConfig(Spec):
    """A learned enlargement of (steps, channels) or (height, width, channels): a convolution's transpose."""

    channels: int | None
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: Padding
    output_padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    bias: bool


class GroupNormConfig(Spec):
    """Normalizes each group of a row's channels, over all its steps or pixels."""

    groups: int
    epsilon: float


class RmsNormConfig(Spec):
    """Divides the last axis by its root mean square, and applies a learned scale."""

    epsilon: float


class HardSwishConfig(Spec):
    """x * clip(x + 3, 0, 6) / 6."""


class L2NormConfig(Spec):
    """Scales the last axis to a length of one."""

    epsilon: float


class SubtractConfig(Spec):
    """The first of its two `inputs` less the second. A smaller one repeats to fit the other."""


class DropPathConfig(Spec):
    """Zeroes whole rows at random in training, and scales the others up: stochastic depth."""

    probability: float


class PretrainedConfig(Spec):
    """A block of the layers and weights of a pretrained model, without its last layer."""

    model: str
    revision: str | None
    tuned_blocks: int | None
    pooled: bool
    size: tuple[int, ...] | None
    body: Body | None


class Body(Spec):
    """What a pretrained model's files say, apart from the weights. In each part, `input` is what it is
    given."""

    stem: tuple[Layer, ...]
    blocks: tuple[tuple[Layer, ...], ...]
    end: tuple[Layer, ...]
    pooling: tuple[Layer, ...]
    licence: str
    asked: str | None
    image: ResizeConfig | None
    tokenizer: str | None


class ResizeConfig(Spec):
    """Brings an image to a size, as Pillow does. One that has that size passes unchanged."""

    size: tuple[int, ...]
    crop: float | None
    filter: ResizeFilter


class NormalizeConfig(Spec):
    """(x - mean) / std, along the last axis. A single channel repeats to fit."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


class LayerScaleConfig(Spec):
    """Multiplies each channel by a learned factor."""


class PatchSequenceConfig(Spec):
    """Turns (height, width, channels) into steps: a learned class token, then each place plus a learned
    position."""

    grid: tuple[int, ...] | None


class TreesConfig(Spec):
    """A sum of oblivious decision trees, which the boosting optimizer grows."""

    count: int
    depth: int
    output_size: int | None


class CustomConfig(Spec):
    """Your own Python function, declared with `@trainer.layer` or `@trainer.loss`."""

    function: str
    options: Mapping[str, str]
    traces: tuple[Trace, ...] | None
    like: str | None


class Trace(Spec):
    """What a function did. The last operation gives its result."""

    prediction: tuple[Operation, ...]
    training: tuple[Operation, ...]


class Operation(Spec):
    """One of those in trainer/layers/custom/operations.py, which checks it."""

    name: str
    inputs: tuple[int, ...]
    sizes: tuple[int, ...]
    values: tuple[float, ...]
    text: str


class _Loss(Spec):
    """What training minimizes: a mean over rows, and over the outputs or steps of each."""

    scale: float
    max_gradient: float | None


class NegativeLogLikelihoodLoss(_Loss):
    kind: Literal["negative_log_likelihood"]
    options: NegativeLogLikelihoodConfig


class CrossEntropyLoss(_Loss):
    kind: Literal["cross_entropy"]
    options: CrossEntropyConfig


class BinaryCrossEntropyLoss(_Loss):
    kind: Literal["binary_cross_entropy"]
    options: BinaryCrossEntropyConfig


class MeanSquaredErrorLoss(_Loss):
    kind: Literal["mean_squared_error"]
    options: MeanSquaredErrorConfig


class MeanAbsoluteErrorLoss(_Loss):
    kind: Literal["mean_absolute_error"]
    options: MeanAbsoluteErrorConfig


class HuberLoss(_Loss):
    kind: Literal["huber"]
    options: HuberConfig


class PoissonLoss(_Loss):
    kind: Literal["poisson"]
    options: PoissonConfig


class TweedieLoss(_Loss):
    kind: Literal["tweedie"]
    options: TweedieConfig


class GammaLoss(_Loss):
    kind: Literal["gamma"]
    options: GammaConfig


class QuantileLoss(_Loss):
    kind: Literal["quantile"]
    options: QuantileConfig


class CustomLoss(_Loss):
    kind: Literal["custom"]
    options: CustomConfig


Loss: TypeAlias = (
    NegativeLogLikelihoodLoss | CrossEntropyLoss | BinaryCrossEntropyLoss | MeanSquaredErrorLoss |
    MeanAbsoluteErrorLoss | HuberLoss | PoissonLoss | TweedieLoss | GammaLoss | QuantileLoss | CustomLoss
)


class NegativeLogLikelihoodConfig(Spec):
    """Classification from log probabilities, after log_softmax."""

    num_classes: int | None
    label_smoothing: float
    class_weights: ClassWeights | None


class _ClassWeights(Spec):
    """How much each class counts."""


class ListedClassWeights(_ClassWeights):
    kind: Literal["listed"]
    options: tuple[float, ...]


class BalancedClassWeights(_ClassWeights):
    kind: Literal["balanced"]
    options: None


ClassWeights: TypeAlias = ListedClassWeights | BalancedClassWeights


class CrossEntropyConfig(Spec):
    """Classification from logits, with class labels or soft labels."""

    num_classes: int | None
    label_smoothing: float
    class_weights: ClassWeights | None


class BinaryCrossEntropyConfig(Spec):
    """One or several yes/no targets, after sigmoid."""

    label_smoothing: float
    class_weights: ClassWeights | None


class MeanSquaredErrorConfig(Spec):
    """Regression on the squared error."""


class MeanAbsoluteErrorConfig(Spec):
    """Regression on the absolute error."""


class HuberConfig(Spec):
    """Regression on half the squared error near zero, and on a straight line beyond."""

    delta: float


class PoissonConfig(Spec):
    """Regression on counts. The network learns the logarithm of their mean."""


class TweedieConfig(Spec):
    """Regression on amounts that are often zero. The network learns the logarithm of their mean."""

    power: float


class GammaConfig(Spec):
    """Regression on a log scale, for positive amounts: relative errors count alike."""


class QuantileConfig(Spec):
    """Regression on the pinball loss, for a median and a band around it."""

    levels: tuple[float, ...]


class _Optimizer(Spec):
    """How gradients change the weights. Gradients are clipped first, then decay is added."""

    schedule: Schedule
    l1_decay: float
    clip_value: float | None
    clip_norm: float | None
    lazy_embeddings: bool
    lazy_rate_factor: float | None


class SgdOptimizer(_Optimizer):
    kind: Literal["sgd"]
    options: SgdConfig


class AdamOptimizer(_Optimizer):
    kind: Literal["adam"]
    options: AdamConfig


class AdamwOptimizer(_Optimizer):
    kind: Literal["adamw"]
    options: AdamwConfig


class RmspropOptimizer(_Optimizer):
    kind: Literal["rmsprop"]
    options: RmspropConfig


class AdagradOptimizer(_Optimizer):
    kind: Literal["adagrad"]
    options: AdagradConfig


class BoostingOptimizer(_Optimizer):
    kind: Literal["boosting"]
    options: BoostingConfig


Optimizer: TypeAlias = (
    SgdOptimizer | AdamOptimizer | AdamwOptimizer | RmspropOptimizer | AdagradOptimizer | BoostingOptimizer
)


class _Schedule(Spec):
    """A factor on the learning rate."""

    warmup_epochs: float


class ConstantSchedule(_Schedule):
    kind: Literal["constant"]
    options: ConstantScheduleConfig


class StepSchedule(_Schedule):
    kind: Literal["step"]
    options: StepScheduleConfig


class ExponentialSchedule(_Schedule):
    kind: Literal["exponential"]
    options: ExponentialScheduleConfig


class PolynomialSchedule(_Schedule):
    kind: Literal["polynomial"]
    options: PolynomialScheduleConfig


class CosineSchedule(_Schedule):
    kind: Literal["cosine"]
    options: CosineScheduleConfig


class ReduceOnPlateauSchedule(_Schedule):
    kind: Literal["reduce_on_plateau"]
    options: PlateauScheduleConfig


Schedule: TypeAlias = (
    ConstantSchedule | StepSchedule | ExponentialSchedule | PolynomialSchedule | CosineSchedule |
    ReduceOnPlateauSchedule
)


class ConstantScheduleConfig(Spec):
    """No change."""


class StepScheduleConfig(Spec):
    """Drops at regular intervals."""

    every: int
    factor: float


class ExponentialScheduleConfig(Spec):
    """Drops after every epoch."""

    factor: float


class PolynomialScheduleConfig(Spec):
    """Falls at every step after the warm-up, as a power of the time that is left."""

    power: float
    final_factor: float
    epochs: float | None


class CosineScheduleConfig(Spec):
    """Falls at every step after the warm-up, along half a cosine wave."""

    final_factor: float
    epochs: float | None


class PlateauScheduleConfig(Spec):
    """Drops when the validation loss, or without one the training loss, stops falling."""

    factor: float
    patience: int
    threshold: float
    final_factor: float


class SgdConfig(Spec):
    """Stochastic gradient descent."""

    learning_rate: float
    weight_decay: float
    momentum: float
    nesterov: bool


class AdamConfig(Spec):
    """Steps scaled by running means of the gradient and of its square."""

    learning_rate: float
    weight_decay: float
    beta1: float
    beta2: float
    epsilon: float


class AdamwConfig(Spec):
    """Adam, with decay that acts on the weights directly."""

    learning_rate: float
    weight_decay: float
    beta1: float
    beta2: float
    epsilon: float
    spare_biases: bool


class RmspropConfig(Spec):
    """Steps divided by the root of a running mean of squared gradients."""

    learning_rate: float
    weight_decay: float
    alpha: float
    momentum: float
    epsilon: float


class AdagradConfig(Spec):
    """Steps divided by the root of the sum of all squared gradients so far."""

    learning_rate: float
    weight_decay: float
    epsilon: float


class BoostingConfig(Spec):
    """Gradient boosting: each step grows one tree of the `trees` layer, on all the training rows."""

    learning_rate: float
    l2: float
    bins: int
    rows: float
    max_rows: int
    inputs: float
    noise: float


class TrainingConfig(Spec):
    """How long to train, and from where."""

    epochs: int
    batch_size: int
    checkpoint_seconds: float
    early_stopping: EarlyStoppingConfig | None
    start_from: str | None
    average_epochs: float


class EarlyStoppingConfig(Spec):
    """Stops a run that no longer improves on the validation rows."""

    patience: int
    metric: Metric
    min_delta: float
    head: str | None


class Head(Spec):
    """The end of the network for one target."""

    layers: tuple[Layer, ...] | None
    loss: Loss | None
    weight: float
    positive: str | None
    threshold: Threshold | None


class _Threshold(Spec):
    """The probability above which the positive class, or each label, is predicted."""


class GivenThreshold(_Threshold):
    kind: Literal["given"]
    options: float


class F1Threshold(_Threshold):
    kind: Literal["f1"]
    options: None


class AccuracyThreshold(_Threshold):
    kind: Literal["accuracy"]
    options: None


class BalancedAccuracyThreshold(_Threshold):
    kind: Literal["balanced_accuracy"]
    options: None


class MinPrecisionThreshold(_Threshold):
    kind: Literal["min_precision"]
    options: float


class MinRecallThreshold(_Threshold):
    kind: Literal["min_recall"]
    options: float


Threshold: TypeAlias = (
    GivenThreshold | F1Threshold | AccuracyThreshold | BalancedAccuracyThreshold | MinPrecisionThreshold |
    MinRecallThreshold
)


class Member(Spec):
    """One recipe of an ensemble. Whatever it leaves out comes from the top level."""

    features: FeaturesConfig | None
    layers: tuple[Layer, ...] | None
    loss: Loss | None
    optimizer: Optimizer | None
    training: TrainingConfig | None


class Search(Spec):
    """The values that an option may take in a search: some choices, or a range."""

    choices: tuple[str, ...]
    min: float | None
    max: float | None
    log: bool


class ModelFile(Spec):
    magic: int
    format_version: int
    crc32: int
    size: int
    definition: Definition
    weights: tuple[Tensor, ...]
    checkpoint: Checkpoint | None


class Definition(Spec):
    """All that prediction needs, apart from the weights."""

    layers: tuple[Layer, ...]
    loss: Loss | None
    preprocessing: Preprocessing
    baseline: Tensor
    epoch: int
    positive: str
    heads: Mapping[str, Head]
    recipes: tuple[Recipe, ...]
    calibrations: tuple[Calibration, ...]
    rule_weights: tuple[float, ...]
    width: float


class Preprocessing(Spec):
    kind: DataKind
    target: Target
    columns: tuple[Column, ...]
    table_format: TableFormat
    series: Series
    array_shape: tuple[int, ...]
    array_dtype: str
    vocabulary_size: int
    pixel_range: tuple[float, ...]
    array_bounds: tuple[float, ...]
    aligns_targets: bool
    padding_token: int | None
    is_tiled: bool
    crop: float
    filter: str


class Target(Spec):
    kind: TargetKind
    names: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: str
    classes: tuple[str, ...]
    offsets: tuple[float, ...]
    units: tuple[float, ...]
    means: tuple[float, ...]
    deviations: tuple[float, ...]
    relative: bool
    log_units: tuple[float, ...]
    floors: tuple[float, ...]
    per_step: bool
    is_image: bool
    is_blurred: bool
    ignored_label: str
    heads: tuple[Target, ...]
    separator: str
    power: float
    levels: tuple[float, ...]
    thresholds: tuple[float, ...]
    threshold_class: str
    centre_steps: int


class Column(Spec):
    name: str
    type: str
    date_order: str
    numbers: tuple[Number, ...]
    categories: tuple[str, ...]
    embedding_size: int
    shape: tuple[int, ...]
    ngram_weights: tuple[float, ...]
    dtype: str
    pixel_range: tuple[float, ...]
    tokenizer: str
    crop: float
    filter: str
    padding_token: int


class Number(Spec):
    part: str
    offset: float
    unit: float
    encoding: str
    fill: float
    missing_share: float
    edges: tuple[float, ...]
    levels: tuple[float, ...]
    mean: float
    deviation: float
    bounds: tuple[float, ...]


class TableFormat(Spec):
    encoding: str
    sheet: str
    header: tuple[str, ...]
    missing: tuple[str, ...]
    decimal: str
    separator: str
    notations: tuple[Notation, ...]
    missing_in: tuple[ColumnMarkers, ...]
    checks_totals: bool


class Notation(Spec):
    column: str
    unit: str
    period: str
    first_year: int
    local_times: bool


class ColumnMarkers(Spec):
    column: str
    markers: tuple[str, ...]


class Series(Spec):
    window: int
    horizon: int
    time: tuple[str, ...]
    group: str
    date_order: str
    step: float
    step_unit: str
    season: int
    slots: tuple[float, ...]
    day_of_month: int
    more_groups: tuple[str, ...]
    future: tuple[str, ...]
    constants: tuple[str, ...]
    is_signed: bool


class Tensor(Spec):
    name: str
    shape: tuple[int, ...]
    type: ElementType
    chunks: tuple[bytes, ...]


class Recipe(Spec):
    """Networks that differ only in their weights, whose names start with `name/fold/`."""

    name: str
    definition: Definition
    folds: int
    weights: tuple[float, ...]


class Calibration(Spec):
    """A classifier's blended logits are divided by the temperature, and the offsets added."""

    temperature: float
    offsets: tuple[float, ...]
    margin: float


class Checkpoint(Spec):
    """What resuming needs beyond the latest weights."""

    config: Config
    data_fingerprint: str
    state: tuple[Tensor, ...]
    best_weights: tuple[Tensor, ...]
    history: str
    epoch_seconds: float
    lengths: tuple[int, ...]


class SeriesConfig(TableConfig):
    """A table with one row a time step."""

    time: tuple[str, ...]
    group: tuple[str, ...] | None
    window: int
    horizon: int
    season: int | None
    scaling: SeriesScaling
    future: tuple[str, ...]
