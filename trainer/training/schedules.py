"""Learning-rate schedules, as graph functions of the step counter."""

import math

import numpy as np

from trainer import graph
from trainer.backends import Backend
from trainer.backends.interface import Array
from trainer.backends.reference import ReferenceBackend
from trainer.config import specs
from trainer.graph import Computation, Tensor
from trainer.graph.waves import acute_sine

_LAST_STEP = 2**31 - 1
_BLOCK_EPOCHS = 512


class Schedule:
    """The factor on the learning rate at each step. `state` starts as zeros and belongs in a checkpoint."""

    def __init__(self, spec: specs.Schedule, step: Tensor, steps_per_epoch: int, epochs: int) -> None:
        self._spec = spec
        self._step = step
        self._steps_per_epoch = steps_per_epoch
        self._epochs = epochs
        self._warmup_steps = round(spec.warmup_epochs * steps_per_epoch)
        self._factors: dict[tuple[int, tuple[float, ...]], Array] = {}
        self.state: list[Tensor] = []
        self.factor = self._after_warmup(spec)
        if self._warmup_steps:
            self.factor *= graph.minimum((step.cast("float") + 1) / float(self._warmup_steps), 1)

    def factor_of_epoch(self, backend: Backend, index: int) -> float:
        """At the first step of the epoch that is under way, counted from 0."""
        block, place = divmod(index, _BLOCK_EPOCHS)
        key = block, tuple(float(backend.view(drops)) for drops in self.state[:1])
        if key not in self._factors:
            # Interpreting the graph takes as long as a small epoch, so it does many epochs at once.
            firsts = (block * _BLOCK_EPOCHS + np.arange(_BLOCK_EPOCHS)) * self._steps_per_epoch
            steps, host = graph.variable("steps", firsts.shape, "int"), ReferenceBackend(np.float64)
            many = Schedule(self._spec, steps, self._steps_per_epoch, self._epochs)
            host.write(steps, np.minimum(firsts, _LAST_STEP))
            for variable, count in zip(many.state[:1], key[1], strict=True):
                host.write(variable, count)
            (factors,) = host.compile(Computation(outputs=[many.factor])).run()
            self._factors[key] = np.broadcast_to(factors, firsts.shape)
        return float(self._factors[key][place])

    def end_epoch(self, backend: Backend, loss: float) -> None:
        """Tell the schedule an epoch's validation loss, or its training loss if there is none."""
        if self._spec.kind != "reduce_on_plateau":
            return
        # Rounded as the stored best loss is, or an equal loss could pass for a better one.
        config, loss = self._spec.options, float(np.float32(loss))
        drops, best, waited, started = (backend.read(variable).item() for variable in self.state)
        if not started or loss < best * (1 - config.threshold):
            best, waited = loss, 0
        elif waited < config.patience:
            waited += 1
        else:
            drops, waited = drops + 1, 0
        for variable, value in zip(self.state, (drops, best, waited, 1), strict=True):
            backend.write(variable, value)

    def _after_warmup(self, spec: specs.Schedule) -> Tensor:
        match spec.kind:
            case "constant":
                return graph.constant(1.0)
            case "step":
                return self._drops(spec.options.factor, spec.options.every)
            case "exponential":
                return self._drops(spec.options.factor, 1)
            case "polynomial":
                return self._polynomial(spec.options)
            case "cosine":
                return self._cosine(spec.options)
            case "reduce_on_plateau":
                return self._plateau(spec.options)

    def _drops(self, factor: float, epochs: int) -> Tensor:
        count = self._step // min(epochs * self._steps_per_epoch, _LAST_STEP)
        return graph.exp(count.cast("float") * math.log(factor))

    def _polynomial(self, config: specs.PolynomialScheduleConfig) -> Tensor:
        left = self._fraction_left(config)
        power = graph.exp(graph.log(graph.maximum(left, 1e-30)) * config.power)
        return _down_to(config.final_factor, graph.where(left > 0, power, 0))

    def _cosine(self, config: specs.CosineScheduleConfig) -> Tensor:
        # (1 + cos(pi * done)) / 2, in a form that keeps its precision as it nears zero.
        sine = acute_sine(self._fraction_left(config) * (math.pi / 2))
        return _down_to(config.final_factor, sine * sine)

    def _plateau(self, config: specs.PlateauScheduleConfig) -> Tensor:
        self.state = [graph.variable(f"schedule.{name}") for name in ("drops", "best", "waited", "started")]
        return graph.maximum(graph.exp(self.state[0] * math.log(config.factor)), config.final_factor)

    def _fraction_left(self, config: specs.PolynomialScheduleConfig | specs.CosineScheduleConfig) -> Tensor:
        """Falls from one at the end of the warm-up to zero at the end of the schedule."""
        end = min(round((config.epochs or self._epochs) * self._steps_per_epoch), _LAST_STEP)
        if end <= self._warmup_steps:
            return (self._step.cast("float") < float(self._warmup_steps)).cast("float")
        return graph.clip((end - self._step).cast("float") / float(end - self._warmup_steps), 0, 1)


def _down_to(final_factor: float, falling: Tensor) -> Tensor:
    return falling * (1 - final_factor) + final_factor
