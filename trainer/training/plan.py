"""Everything before the first step. `validate` is exactly this, so it refuses whatever `train` would."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trainer.backends import check_backend
from trainer.config import specs
from trainer.config.loader import Reading
from trainer.config.members import is_ensemble
from trainer.data import Needs
from trainer.data.needs import Memo
from trainer.data.preprocessing import Array, Column, Preprocessing
from trainer.datasets import Dataset, Examples
from trainer.datasets.in_memory import with_data
from trainer.errors import ConfigError, InputError, ModelFileError
from trainer.features import features_of
from trainer.layers import (
    LayerSummary,
    Network,
    ends_in_activation,
    input_embedding,
    keeps_steps,
    passes_input,
)
from trainer.layers.augmentation import is_augmented
from trainer.layers.bodies import body_inputs, changed_config, pretrained_layers, without_body
from trainer.layers.channels import channels_first_advice
from trainer.layers.custom.loss import acts_as, scales_target, traced
from trainer.model.decisions import rules_of, threshold_faults, with_given_thresholds
from trainer.model.definition import Definition
from trainer.model.file import read_file
from trainer.model.lengths import at_length, check_lengths
from trainer.model.tensors import Values
from trainer.observer import Observer
from trainer.parallel import Ranks
from trainer.pretrained import resolve
from trainer.tasks import target_need, task_of
from trainer.tasks.positive import positive_class
from trainer.training.boosting.step import build_boosting_step
from trainer.training.caching import layers_to_cache, with_stand_ins
from trainer.training.causality import leak_faults
from trainer.training.checks import Checks, named_inputs
from trainer.training.custom import changed_functions, functions_of
from trainer.training.heads import End, ends_of, head_needs
from trainer.training.memory import Footprint, shortage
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
    checks = Checks(reading)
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
    data: Any = None,
) -> Plan:
    """Read the data and build the step, or raise every fault.

    Only `warm_start` takes weights from `start_from`. `checkpoint` is that of a run to resume. Plans
    with one `memo` read their files once, so they must agree on the data and the split. `data` is in memory,
    and takes the place of the config's training file.
    """
    if data is not None and reading.is_sound("data"):
        reading = dataclasses.replace(reading, spec=with_data(reading.spec, data))
    reading = dataclasses.replace(reading, spec=reading.spec.replace(tune=None))
    plan_recipe = functools.partial(
        _plan_recipe,
        warm_start=warm_start,
        ranks=ranks or Ranks(),
        threads=threads,
        checkpoint=checkpoint,
        footprints=[],
        data=data,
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
    footprints: list[Footprint],
    data: Any,
) -> Plan:
    """Only an ensemble's recipe has a name."""
    reading = _with_bodies(reading, checkpoint, ranks, observer)
    checks, config = Checks(reading), reading.spec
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
            dataset, config = _load(
                config, reading.sound_layers, columns, resumed, memo, data, ranks, observer
            )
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
    if resumed and (changed := changed_functions(resumed.functions, functions_of(definition))):
        raise InputError(
            f"{checkpoint}: cannot be resumed. The function {changed[0]} has changed, or the shape of its"
            " input has. Undo the difference, or start a new run."
        )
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
    if lack := shortage(
        config.backend, threads, ranks, dataset, definition, network, step, cached, members, footprints
    ):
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
    functions: list[Any]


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
        functions_of(definition),
    )


def _load(
    config: specs.Config,
    layers: Sequence[specs.Layer],
    columns: tuple[Column, ...],
    resumed: _Choices | None,
    memo: Memo | None,
    data: Any,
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
        scale_target=not ends_in_activation(layers) and scales_target(config.loss),
        earlier_columns=columns,
        resumed=resumed.preprocessing if resumed else None,
        passes_input=passes_input(layers),
        keeps_steps=keeps_steps(layers),
        keep_mapped=ranks.count_on_host > 1,
        heads=head_needs(config.heads),
        pretrained=body_inputs(config, named_inputs(config.data)),
        memo=memo,
        data=data,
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
        acts_as(loss) == "binary_cross_entropy" and part.holds_indexes
        for loss, part in zip(losses, parts, strict=True)
    ):
        return _load(config, layers, columns, resumed, memo, data, ranks, observer)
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
    # Padded windows may lack targets, and a forecast's baseline is no constant anyway.
    is_padded = examples.preprocessing.scales_windows
    task, truth = examples.scored_task, examples.last_values(1) if is_padded else examples.scored_targets()
    baseline = task.baseline(truth)
    target = examples.preprocessing.target
    loss = traced(end.loss, target) if end.loss.kind == "custom" else task.complete_loss(end.loss, truth)
    return loss, baseline, positive_class(end, task.target, baseline)
