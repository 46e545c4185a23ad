"""The checks of a config against its data, whose faults are all reported in one pass."""

import contextlib
from collections.abc import Iterator

from trainer import graph
from trainer.config import specs
from trainer.config.loader import Reading
from trainer.datasets import Dataset, check_options, declared_input_shape
from trainer.datasets.heads import HeadError
from trainer.datasets.own_files import has_own_file
from trainer.errors import ConfigError, InputError, suggestion
from trainer.features import features_of, named_columns
from trainer.layers import (
    LayerSummary,
    Network,
    ending_faults,
)
from trainer.layers.custom.functions import keywords
from trainer.layers.wiring import INPUT, VIEWS
from trainer.model.definition import network_input
from trainer.tasks import task_of
from trainer.training.boosting.faults import boosting_faults
from trainer.training.custom import range_faults
from trainer.training.heads import ends_of, head_faults, with_layers
from trainer.training.optimizers import optimizer_faults


class Checks:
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
            layers,
            config.seed,
            target,
            vocabulary_size,
            batch_size,
            inputs,
            target is not None,
            heads,
            may_trace=True,
        )
        ends = ends_of(config.replace(heads=heads))
        for index, end in enumerate(ends if is_whole and self.reading.is_sound("loss") else ()):
            if isinstance(end.loss, specs.CustomLoss):
                with self.collecting("loss"):
                    keywords("loss", end.loss.options)
                    self.faults += ending_faults(end.loss, end.layers or ())
            elif end.loss:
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
        if target and summary:
            own_layers = [head.layers or () for head in network.heads.values()] or [network.layers]
            for each, part in zip(own_layers, target.parts, strict=True):
                self.faults += range_faults(each, part)
        if is_whole and self.reading.is_sound("optimizer", "training", "data"):
            self.faults += boosting_faults(config, network)
        return network, summary

    def _possible_inputs(self) -> tuple[str, ...]:
        """As far as the config tells them."""
        if self.reading.is_sound("data") and self.config.data.kind == "series":
            return INPUT, *VIEWS
        return INPUT, *(named_inputs(self.config.data) if self.reading.is_sound("data") else ())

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


def named_inputs(data: specs.DataConfig) -> list[str]:
    return list(named_columns(data.options)) if isinstance(data.options, specs.TableConfig) else []
