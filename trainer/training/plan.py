"""Everything before the first step. `validate` is exactly this, so it refuses whatever `train` would."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainer import graph
from trainer.backends import check_backend
from trainer.config import specs
from trainer.config.loader import Reading
from trainer.config.members import is_ensemble
from trainer.data import Needs
from trainer.data.needs import Memo
from trainer.data.preprocessing import Array, Column, Preprocessing
from trainer.datasets import Dataset, Examples, check_options, declared_input_shape
from trainer.datasets.heads import HeadError
from trainer.datasets.own_files import has_own_file
from trainer.errors import ConfigError, InputError, ModelFileError, suggestion
from trainer.features import features_of, named_columns
from trainer.layers import (
    LayerSummary,
    Network,
    ending_faults,
    ends_in_activation,
    input_embedding,
    keeps_steps,
    passes_input,
)
from trainer.layers.augmentation import is_augmented
from trainer.layers.bodies import body_inputs, changed_config, pretrained_layers, without_body
from trainer.layers.channels import channels_first_advice
from trainer.layers.wiring import INPUT
from trainer.model.decisions import rules_of, threshold_faults, with_given_thresholds
from trainer.model.definition import Definition, network_input
from trainer.model.file import read_file
from trainer.model.lengths import at_length, check_lengths
from trainer.model.tensors import Values
from trainer.observer import Observer
from trainer.parallel import Ranks
from trainer.pretrained import resolve
from trainer.tasks import target_need, task_of
from trainer.tasks.positive import positive_class
from trainer.training.boosting.faults import boosting_faults
from trainer.training.boosting.step import build_boosting_step
from trainer.training.caching import layers_to_cache, with_stand_ins
from trainer.training.causality import leak_faults
from trainer.training.heads import End, ends_of, head_faults, head_needs, with_layers
from trainer.training.memory import shortage
from trainer.training.optimizers import optimizer_faults
from trainer.training.output_classes import load_for_layers
from trainer.training.start import earlier_columns, warm_start_weights
from trainer.training.step import Step, build_step

_MAX_STEPS = 2**31 - 1


@dataclass(frozen=True)
class Plan:
    """A run that is ready to start. `config` has the loss and every inferred size filled in.

    Only `definition` and `network` hold the bodies of pretrained layers.
    """

    config: specs.Config
    dataset: Dataset
    definition: Definition
    network: Network
    step: Step
    warm_start_weights: dict[str, Values]
    cached_layers: tuple[str, ...]
    """Those whose outputs are computed before the first step. Until then the step has stand-ins."""
    recipes: Mapping[str, "Plan"] = dataclasses.field(default_factory=dict)
    """Those of an ensemble, whose own `config` is as it was written."""


class _Checks:
    """Collects the faults of independent checks, so that one pass reports them all."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.config = reading.spec
        self.faults = list(reading.faults)
        self.error: InputError | None = None
        if reading.is_sound("optimizer"):
            self.faults += optimizer_faults(self.config.optimizer)

    @contextlib.contextmanager
    def collecting(self, section: str) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self.faults += error.faults
        except HeadError as error:
            self.faults.append(self.config.fault(str(error), "heads", error.head))
        except InputError as error:
            self.error = error
            self.faults.append(self.config.fault(str(error), section))

    def raise_faults(self) -> None:
        if self.error and len(self.faults) == 1:
            raise self.error
        if self.faults:
            raise ConfigError(*self.faults)

    def data_options_are_sound(self) -> bool:
        count = len(self.faults)
        if is_readable := self.reading.is_sound("data", "split", "heads"):
            self.faults += check_options(self.config.data, self.config.split)
            self.faults += head_faults(self.config)
        return is_readable and len(self.faults) == count

    def network(self, config: specs.Config, dataset: Dataset | None) -> tuple[Network, list[LayerSummary]]:
        """Check as many layers as could be read, against as much as is known of the data."""
        # With a fault in a head, the last shared layer would pass for the network's last.
        layers = self.reading.sound_layers if self.reading.is_sound("heads") else ()
        is_whole = self.reading.is_sound("layers", "heads")
        heads = with_layers(config.heads) if is_whole else {}
        if not is_whole and any(layer.inputs for layer in config.layers or ()):
            # Part of a branching network would have faults that the whole has not.
            layers = ()
        preprocessing = dataset.preprocessing if dataset else None
        target = preprocessing.target if preprocessing and is_whole else None
        batch_size = config.training.batch_size
        if dataset:
            batch_size = min(batch_size, len(dataset.train))
        vocabulary_size = preprocessing.vocabulary_size if preprocessing else 0
        inputs = features_of(preprocessing).input_names if preprocessing else self._possible_inputs()
        network = Network(
            layers, config.seed, target, vocabulary_size, batch_size, inputs, target is not None, heads
        )
        ends = ends_of(config.replace(heads=heads))
        for index, end in enumerate(ends if is_whole and self.reading.is_sound("loss") else ()):
            if end.loss:
                self.faults += ending_faults(end.loss, end.layers or ())
                self.faults += task_of(target.parts[index]).loss_faults(end.loss) if target else ()
        summary = []
        with self.collecting("layers"):
            if preprocessing:
                summary = network.summary(network_input(preprocessing, network)[1])
            elif self.reading.is_sound("data") and (shape := declared_input_shape(config.data)):
                summary = network.summary(graph.placeholder("input", (graph.BATCH, *shape)))
            else:
                summary = network.summary(None)
        if is_whole and self.reading.is_sound("optimizer", "training", "data"):
            self.faults += boosting_faults(config, network)
        return network, summary

    def _possible_inputs(self) -> tuple[str, ...]:
        """As far as the config tells them."""
        return INPUT, *(_named_inputs(self.config.data) if self.reading.is_sound("data") else ())

    def early_stopping(self, dataset: Dataset | None) -> None:
        asked = self.config.training.early_stopping
        if asked is None or not self.reading.is_sound("training", "split"):
            return
        is_asked = (
            self.config.split.validation
            or self.config.split.folds
            or (self.reading.is_sound("data") and has_own_file(self.config.data.options, "validation"))
        )
        if not (len(dataset.validation) if dataset else is_asked):
            self.faults.append(asked.fault("early_stopping needs validation rows. Raise split.validation."))
        if not self.reading.is_sound("heads"):
            return
        heads = list(self.config.heads or ())
        if asked.head is not None and asked.head not in heads:
            message = f"There is no head '{asked.head}'.{suggestion(asked.head, heads)}"
            self.faults.append(asked.fault(message, "head"))
        elif heads and asked.head is None:
            if asked.metric != "loss":
                message = f"Say whose {asked.metric} must improve, as in `head: {heads[0]}`."
                self.faults.append(asked.fault(message, "metric"))
        elif dataset:
            examples = dataset.validation.parts[0 if asked.head is None else heads.index(asked.head)]
            names = ("loss", *examples.task.metric_names)
            if asked.metric not in names:
                message = f"This task has no {asked.metric}. Its metrics are {', '.join(names)}."
                self.faults.append(asked.fault(message, "metric"))
            if len(dataset.validation) and not len(examples):
                message = f"No validation row has the target '{asked.head}'. Raise split.validation."
                self.faults.append(asked.fault(message, "head"))


def _named_inputs(data: specs.DataConfig) -> list[str]:
    return list(named_columns(data.options)) if isinstance(data.options, specs.TableConfig) else []


def check_without_data(reading: Reading, fetch: bool = True) -> dict[str, list[LayerSummary]]:
    """Raise every fault that can be found without a data file and, unless `fetch`, a pretrained model.

    Returns each recipe's layers. A config that is no ensemble has one, with no name.
    """
    if not is_ensemble(reading.spec):
        return {"": _check_recipe(reading, fetch)}
    from trainer.training.ensemble.plan import for_each_recipe

    return for_each_recipe(reading, lambda name, own: _check_recipe(own, fetch))


def _check_recipe(reading: Reading, fetch: bool) -> list[LayerSummary]:
    if fetch:
        reading = _with_bodies(reading, None, Ranks(), Observer())
    checks = _Checks(reading)
    checks.data_options_are_sound()
    _, summary = checks.network(reading.spec, None)
    checks.early_stopping(None)
    checks.raise_faults()
    return summary


def make_plan(
    reading: Reading,
    observer: Observer,
    *,
    warm_start: bool = True,
    ranks: Ranks | None = None,
    threads: int | None = None,
    checkpoint: Path | None = None,
    memo: Memo | None = None,
) -> Plan:
    """Read the data and build the step, or raise every fault.

    Only `warm_start` takes weights from `start_from`. `checkpoint` is that of a run to resume. Plans
    with one `memo` read their files once, so they must agree on the data and the split.
    """
    reading = dataclasses.replace(reading, spec=reading.spec.replace(tune=None))
    plan_recipe = functools.partial(
        _plan_recipe, warm_start=warm_start, ranks=ranks or Ranks(), threads=threads, checkpoint=checkpoint
    )
    if not is_ensemble(reading.spec):
        return plan_recipe(reading, observer, "", memo)
    from trainer.training.ensemble.plan import plan_ensemble

    return plan_ensemble(reading, observer, plan_recipe, memo)


def _plan_recipe(
    reading: Reading,
    observer: Observer,
    recipe: str,
    memo: Memo | None,
    *,
    warm_start: bool,
    ranks: Ranks,
    threads: int | None,
    checkpoint: Path | None,
) -> Plan:
    """Only an ensemble's recipe has a name."""
    reading = _with_bodies(reading, checkpoint, ranks, observer)
    checks, config = _Checks(reading), reading.spec
    source = config.training.start_from if reading.is_sound("training") else None
    columns = ranks.broadcast_result(lambda: earlier_columns(source, checkpoint, recipe))
    resumed = ranks.broadcast_result(lambda: _earlier_choices(checkpoint, recipe))
    if resumed and not resumed.group_duplicates and reading.is_sound("split"):
        config = config.replace(split=config.split.replace(group_duplicates=False))
    dataset = None
    if not reading.is_sound("loss"):
        config = config.replace(loss=None)
    if checks.data_options_are_sound():
        with checks.collecting("data"):
            dataset, config = _load(config, reading.sound_layers, columns, resumed, memo, ranks, observer)
    network, summary = checks.network(config, dataset)
    if dataset and config.data.kind == "arrays" and reading.is_sound("layers"):
        shape, target = features_of(dataset.preprocessing).shape, dataset.preprocessing.target
        advice = channels_first_advice(shape, config.layers, is_augmented(config.data), target.shape)
        if advice and summary:
            observer.warn(advice)
        elif advice:
            checks.faults.append(config.data.options.fault(advice, "inputs"))
    checks.early_stopping(dataset)
    if dataset and reading.is_sound("threshold", "heads"):
        checks.faults += threshold_faults(rules_of(config), dataset)
    with checks.collecting("backend"):
        check_backend(config.backend)
    warm_weights = {}
    if dataset and summary and reading.is_sound("layers", "training"):
        if not network.trainable:
            checks.faults.append(config.fault("No layer has weights that training may change.", "layers"))
        if warm_start:
            with checks.collecting("training"):
                warm_weights = warm_start_weights(config.training, network, dataset.preprocessing, observer)
    checks.raise_faults()
    assert dataset
    if config.loss and not reading.spec.loss:
        observer.status(f"No loss is given, so it is {config.loss.kind}.")
    for name, head in (config.heads or {}).items():
        if head.loss and reading.spec.heads and not reading.spec.heads[name].loss:
            observer.status(f"No loss is given for '{name}', so it is {head.loss.kind}.")

    config, definition = _completed(config, network, dataset, resumed)
    definition = with_given_thresholds(definition, rules_of(config))
    cached = {} if recipe else layers_to_cache(config, network, dataset)
    planned = dataclasses.replace(dataset, train=with_stand_ins(dataset.train, cached)) if cached else dataset
    step = fold_step(
        config,
        network,
        planned,
        largest_first(planned)[0],
        resumed.lengths if resumed and not recipe else None,
    )
    for part in (dataset.validation, dataset.test):
        if part.preprocessing.array_shape != dataset.preprocessing.array_shape:
            with checks.collecting("data"):
                check_lengths(part, at_length(definition, network, part.preprocessing)[2])
    if (steps := step.steps_per_epoch * config.training.epochs) > _MAX_STEPS:
        message = f"That makes {steps:,} steps, and a run may have {_MAX_STEPS:,}."
        checks.faults.append(config.training.fault(message, "epochs"))
    members = len(dataset.by_fold) if recipe else 0
    if lack := shortage(config.backend, threads, ranks, dataset, definition, network, step, cached, members):
        checks.faults.append(config.fault(lack, "layers"))
    elif config.data.kind == "text":
        checks.faults += leak_faults(reading.spec.layers, network, dataset.preprocessing)
    checks.raise_faults()
    config = changed_config(config, without_body)
    return Plan(config, dataset, definition, network, step, warm_weights, tuple(cached))


def largest_first(dataset: Dataset) -> list[int]:
    """The folds, so that the step of one has room for any later one with as many training rows."""
    return sorted(range(len(dataset.by_fold)), key=lambda fold: -sum(map(len, dataset.by_fold[fold])))


def fold_step(
    config: specs.Config, network: Network, dataset: Dataset, fold: int, lengths: Sequence[int] | None = None
) -> Step:
    """The step for one of `dataset.by_fold`."""
    examples, validation = dataset.by_fold[fold]
    if config.optimizer.kind == "boosting":
        return build_boosting_step(config, network, dataset, examples, validation)
    return build_step(config, network, examples, lengths)


def _with_bodies(reading: Reading, checkpoint: Path | None, ranks: Ranks, observer: Observer) -> Reading:
    """A checkpoint or the model of `start_from` has its own, so that neither needs the network."""
    config = reading.spec
    if not any(pretrained_layers(config.layers, config.heads)):
        return reading
    if not reading.is_sound("layers", "heads", "data", "training"):
        raise ConfigError(*reading.faults)

    def earlier() -> list[specs.PretrainedLayer]:
        path = checkpoint if checkpoint and checkpoint.exists() else config.training.start_from
        try:
            stored = read_file(Path(path)).definition if path else None
        except ModelFileError:
            # Reported with its place when the weights are read.
            return []
        return list(pretrained_layers(stored.layers, stored.heads)) if stored else []

    try:
        return dataclasses.replace(reading, spec=resolve(config, earlier, ranks, observer))
    except ConfigError as error:
        raise ConfigError(*reading.faults, *error.faults) from None


class _Choices(NamedTuple):
    """What a resumed run keeps from its checkpoint, whatever a new run would choose today."""

    group_duplicates: bool
    positive: str
    preprocessing: Preprocessing
    lengths: tuple[int, ...]


def _earlier_choices(checkpoint: Path | None, recipe: str) -> _Choices | None:
    if checkpoint is None or not checkpoint.exists():
        return None
    stored = read_file(checkpoint)
    if stored.checkpoint is None:
        return None
    definition = Definition.from_spec(stored.definition).of_recipe(recipe)
    return _Choices(
        stored.checkpoint.config.split.group_duplicates,
        definition.positive,
        definition.preprocessing,
        stored.checkpoint.lengths,
    )


def _load(
    config: specs.Config,
    layers: Sequence[specs.Layer],
    columns: tuple[Column, ...],
    resumed: _Choices | None,
    memo: Memo | None,
    ranks: Ranks,
    observer: Observer,
) -> tuple[Dataset, specs.Config]:
    """The data, and the config with a loss for every target."""
    embedding = input_embedding(layers)
    needs = Needs(
        target=target_need(config.loss, layers),
        loss=config.loss,
        tokens=embedding is not None,
        vocabulary_size=embedding.vocabulary_size if embedding else None,
        scale_target=not ends_in_activation(layers),
        earlier_columns=columns,
        resumed=resumed.preprocessing if resumed else None,
        passes_input=passes_input(layers),
        keeps_steps=keeps_steps(layers),
        keep_mapped=ranks.count_on_host > 1,
        heads=head_needs(config.heads),
        pretrained=body_inputs(config, _named_inputs(config.data)),
        memo=memo,
    )
    dataset, notes = load_for_layers(config, needs, layers, observer.progress)
    ends = ends_of(config.replace(layers=layers))
    parts = dataset.preprocessing.target.parts
    losses = [
        end.loss or task_of(part).default_loss(end.layers or ())
        for end, part in zip(ends, parts, strict=True)
    ]
    if config.heads:
        heads = {
            name: head.replace(loss=loss)
            for (name, head), loss in zip(config.heads.items(), losses, strict=True)
        }
        config = config.replace(heads=heads)
    else:
        config = config.replace(loss=losses[0])
    if any(
        loss.kind == "binary_cross_entropy" and part.holds_indexes
        for loss, part in zip(losses, parts, strict=True)
    ):
        return _load(config, layers, columns, resumed, memo, ranks, observer)
    observer.pass_on(notes)
    return dataclasses.replace(dataset, notes=tuple(notes)), config


def _completed(
    config: specs.Config, network: Network, dataset: Dataset, resumed: _Choices | None
) -> tuple[specs.Config, Definition]:
    """The config with all that follows from the network and the training rows, and its model's definition."""
    config = config.replace(layers=network.layers)
    if not network.heads:
        loss, baseline, positive = _fitted(config, dataset.train)
        positive = resumed.positive if resumed else positive
        definition = Definition(config.layers, loss, dataset.preprocessing, baseline, positive=positive)
        return config.replace(loss=loss), definition
    heads, stored, baselines = {}, {}, []
    for (name, head), examples in zip(network.heads.items(), dataset.train.parts, strict=True):
        loss, baseline, positive = _fitted(head, examples)
        heads[name], stored[name] = head.replace(loss=loss), head.replace(loss=loss, positive=positive)
        baselines.append(baseline)
    definition = Definition(
        config.layers, None, dataset.preprocessing, np.concatenate(baselines), heads=stored
    )
    return config.replace(heads=heads), definition


def _fitted(end: End, examples: Examples) -> tuple[specs.Loss, Array, str]:
    """The complete loss, the baseline and the positive class."""
    assert end.loss
    task, truth = examples.scored_task, examples.scored_targets()
    baseline = task.baseline(truth)
    return task.complete_loss(end.loss, truth), baseline, positive_class(end, task.target, baseline)
