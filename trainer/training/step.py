"""One whole training step as a graph: gather, encode, forward, loss, gradients and update."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from trainer import graph
from trainer.backends.interface import Array, Backend, Program, Scratch
from trainer.config import specs
from trainer.datasets import Examples
from trainer.datasets.examples import CACHED, gather
from trainer.features import features_of
from trainer.graph import BATCH, Computation, Tensor
from trainer.layers import Network
from trainer.layers.augmentation import augment
from trainer.model.buckets import Buckets
from trainer.model.definition import graph_dtype
from trainer.tasks import Objective
from trainer.training.averaging import WeightAverage
from trainer.training.bucketing import ByLength, Grouping, SteadyMean
from trainer.training.optimizers import Optimizer

# The last part of a random key tells its uses apart. Layers count up from 1.
_SHUFFLING, _AUGMENTING, _JITTERING = 0, -1, -2


@dataclass(frozen=True)
class Step:
    """The two programs of training. All that changes is in variables, so a backend runs many steps alone.

    After `compile`, in each epoch run `shuffle` once and `computation` `steps_per_epoch` times: on
    `batch_size` rows, and the last time on `last_batch_size`. With a `grouping` of sequences by length,
    `computation` is for the longest batches, and the compiled step turns to `shorter` for the others.
    """

    computation: Computation
    shuffle: Computation
    examples: Examples
    stored: dict[str, Tensor]
    """The variable that holds each of the examples' arrays that the step reads."""
    rows: Tensor
    order: Tensor
    """The examples' rows, as this epoch takes them."""
    batch_size: int
    last_batch_size: int
    steps_per_epoch: int
    counter: Tensor
    loss_total: Tensor
    """The sum of the weighted losses of this epoch's rows so far."""
    loss_weight: Tensor
    statistics_state: tuple[Tensor, ...]
    optimizer: Optimizer
    average: WeightAverage
    grouping: Grouping | None = None
    shorter: tuple[Computation, ...] = ()
    computes_validation: ClassVar[bool] = False
    """Whether `to_validate` adds anything."""

    @property
    def lengths(self) -> tuple[int, ...]:
        """Those that batches are cut to, longest first. Empty if they are left as stored."""
        return self.grouping.lengths if self.grouping else ()

    @property
    def state(self) -> dict[str, Tensor]:
        """The variables that, with the weights, fix all later steps. They start as zeros."""
        own = (self.counter, self.loss_total, self.loss_weight, *self.statistics_state)
        return {variable.name: variable for variable in own} | self.optimizer.state | self.average.state

    @property
    def data(self) -> dict[Tensor, Array]:
        arrays = {variable: self.examples.arrays[name] for name, variable in self.stored.items()}
        return {self.rows: self.examples.rows} | arrays

    def to_validate(self, validation: Examples, backend: Backend) -> Examples:
        """The validation rows, with any outputs of layers that the step has already computed for them."""
        return validation

    def compile(self, backend: Backend, scratch: Scratch | None = None) -> tuple[Program, Program]:
        """Bind the data, and compile the shuffle and the step."""
        for variable, values in self.data.items():
            backend.bind(variable, values)
        return self.programs(backend, scratch)

    def programs(
        self,
        backend: Backend,
        scratch: Scratch | None,
        adapt: Callable[[Computation], Computation] = lambda each: each,
    ) -> tuple[Program, Program]:
        """The shuffle and the step, whose computations pass through `adapt`."""
        shuffle, scratch = backend.compile(self.shuffle), scratch or Scratch()
        programs = [
            backend.compile(adapt(each), self.batch_size, scratch)
            for each in (self.computation, *self.shorter)
        ]
        if self.grouping is None or not self.shorter:
            return shuffle, programs[0]
        step = ByLength(programs, self.grouping, backend, self.counter)
        return step.regrouping(shuffle, self.order), step


def build_step(
    config: specs.Config, network: Network, examples: Examples, lengths: Sequence[int] | None = None
) -> Step:
    """The step of a config whose loss is complete. `lengths` are those of a run that is resumed."""
    batch_size = min(config.training.batch_size, len(examples))
    buckets = Buckets(examples.preprocessing, network, cached=examples.cached_shapes)
    if lengths is None:
        lengths = buckets.for_training(examples, batch_size)
    if not lengths:
        return _step_at(config, network, examples, None, is_grouped=False)
    longest, *others = (_step_at(config, network, examples, each, len(lengths) > 1) for each in lengths)
    variables = {each.name: each for each in longest.computation.tensors() if each.op == "variable"}

    def shared(tensor: Tensor) -> Tensor:
        return variables[tensor.name] if tensor.op == "variable" and not tensor.is_weight else tensor

    def over_shared(computation: Computation) -> Computation:
        updates = computation.rewritten(shared).updates
        return dataclasses.replace(computation, updates={shared(key): new for key, new in updates.items()})

    return dataclasses.replace(
        longest,
        grouping=Grouping(lengths, examples.rows, buckets.row_lengths(examples), batch_size),
        shorter=tuple(over_shared(each.computation) for each in others),
    )


@graph.labelled("input")
def _step_at(
    config: specs.Config, network: Network, examples: Examples, steps: int | None, is_grouped: bool
) -> Step:
    """For sequences that are cut to `steps`. Allocates nothing."""
    preprocessing, count = examples.preprocessing, len(examples)
    batch_size = min(config.training.batch_size, count)
    steps_per_epoch = -(-count // batch_size)
    counter = graph.variable("step", (), "int")
    batch_number = counter % steps_per_epoch

    rows, order = graph.variable("data.rows", (count,), "int"), graph.variable("order", (count,), "int")
    epoch = counter // steps_per_epoch
    shuffled = graph.take(rows, graph.permutation(count, graph.random_key(config.seed, epoch, _SHUFFLING)))
    if examples.jitter:
        fractions = graph.uniform(graph.random_key(config.seed, epoch, _JITTERING), (count,))
        shuffled += graph.minimum((fractions * examples.jitter).cast("int"), examples.jitter - 1)

    stored = {
        name: graph.variable(f"data.{name}", array.shape, graph_dtype(array.dtype))
        for name, array in examples.arrays.items()
    }
    batch_rows = graph.take(order, batch_number * batch_size + graph.arange(BATCH))
    raw = augment(
        gather(preprocessing, stored, batch_rows),
        config.data,
        graph.random_key(config.seed, counter, _AUGMENTING),
        preprocessing,
    )
    # Running statistics begin as the plain mean of the batches so far, so that their initial values count for
    # nothing: the least momentum is 1, 1/2, 1/3... It stays 0 in a run whose checkpoint lacks the variable.
    next_momentum = graph.variable("least_momentum")
    least_momentum = graph.where(counter > 0, next_momentum, 1.0)
    encoded = features_of(preprocessing).encode(raw, network.parameter, steps)
    cached = {name: raw[CACHED + name] for name in examples.cached_shapes}
    forward = network.build(encoded, counter, least_momentum, cached)
    warm_up = {next_momentum: least_momentum / (1 + least_momentum)} if forward.updates else {}
    with graph.labelled("loss"):
        losses = Objective(preprocessing, config.loss, config.heads).losses(raw, forward.output, forward.mask)
        steady = SteadyMean(counter, steps_per_epoch)
        loss = losses.mean_by(steady.mean) if is_grouped else losses.mean()
    averaged_steps = config.training.average_epochs * steps_per_epoch
    with graph.labelled("optimizer"):
        epochs = config.training.epochs
        optimizer = Optimizer(
            config.optimizer,
            loss,
            network.trainable,
            counter,
            steps_per_epoch,
            epochs,
            network.learning_rate_factors,
            batch_size,
            is_averaged=averaged_steps > 1,
        )

    loss_total, loss_weight = graph.variable("loss_total"), graph.variable("loss_weight")
    updates = {counter: counter + 1, **forward.updates, **warm_up, **steady.updates, **optimizer.updates}
    average = WeightAverage(network, updates, counter, averaged_steps, optimizer.lazy)
    updates |= average.updates
    for variable, added in ((loss_total, losses.total()), (loss_weight, losses.total_weight())):
        updates[variable] = graph.where(batch_number > 0, variable, 0) + added
    computation = Computation(updates=updates, precision=config.precision)
    if cached:
        # A device need not hold the photos, say, that only the cached layers read.
        read = set(computation.tensors())
        stored = {name: variable for name, variable in stored.items() if variable in read}
    return Step(
        computation=computation,
        shuffle=Computation(updates={order: shuffled}),
        examples=examples,
        stored=stored,
        rows=rows,
        order=order,
        batch_size=batch_size,
        last_batch_size=count - (steps_per_epoch - 1) * batch_size,
        steps_per_epoch=steps_per_epoch,
        counter=counter,
        loss_total=loss_total,
        loss_weight=loss_weight,
        statistics_state=(*warm_up, *steady.updates),
        optimizer=optimizer,
        average=average,
    )
