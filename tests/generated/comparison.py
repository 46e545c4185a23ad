"""Holds a generated config's training, predictions and ONNX export against the reference."""

import random
from functools import partial

import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view

from tests.backends_under_test import open_for_test
from tests.generated.configs import FAMILY, generate
from tests.rounding import assert_agrees
from trainer.backends.native import NativeBackend
from trainer.backends.native.target import host_target
from trainer.config.loader import read_config
from trainer.data import Notes
from trainer.interop.onnx.model import to_onnx
from trainer.model import Model
from trainer.observer import Observer
from trainer.training.plan import make_plan


def check(seed, backend_name, folder):
    """Raises if the config differs from the reference. Returns the arrays whose rounding was magnified."""
    generated = generate(seed, folder)
    plan = make_plan(read_config(generated.config), Observer())
    backend = _open(backend_name, seed)
    model = Model(plan.definition, plan.network, backend)
    model.set_weights({name: weight.initial_values() for name, weight in plan.network.weights.items()})
    explained = _check_training(plan, backend)
    weights = model.weights

    def on_reference(use):
        def run(reference):
            twin = Model(plan.definition, plan.network, reference)
            twin.set_weights(weights)
            return use(twin)

        return run

    # Each of the three is a program of its own, so a config compiles just one.
    use = partial((_score, _predict_rows, _predict_one_row)[seed % 3], plan.dataset.train)
    explained += assert_agrees(use(model), on_reference(use))
    attribute, exported = _run_export(model, generated.inputs)

    def predict(twin):
        return {"export": getattr(twin.predict(generated.inputs, notes=Notes()), attribute).ravel()}

    return explained + assert_agrees({"export": exported.ravel()}, on_reference(predict))


def _open(name, seed):
    if name != "native":
        return open_for_test(name)
    family = random.Random(f"machine {seed // FAMILY}")
    return NativeBackend(family.choice((1, 1, 2, 3)), host_target(family.choice((512, 512, 256, 128))))


def _check_training(plan, backend):
    """An epoch's first step, its short last one, and the first of the next epoch.

    The reference starts each from the backend's own state, so that differences do not add up.
    """
    step, explained = plan.step, []
    variables = {name: weight.variable for name, weight in plan.network.weights.items()} | step.state

    def advance(backend, programs, rows):
        programs[0].run()
        programs[1].run(rows=rows)
        return {name: backend.read(variable) for name, variable in variables.items()}

    def on_reference(start, rows, reference):
        for name, values in start.items():
            reference.write(variables[name], values)
        return advance(reference, step.compile(reference), rows)

    programs, last = step.compile(backend), step.steps_per_epoch - 1
    for count, rows in ((0, step.batch_size), (last, step.last_batch_size), (last + 1, step.batch_size)):
        backend.write(step.counter, count)
        start = {name: backend.read(variable) for name, variable in variables.items()}
        explained += assert_agrees(
            advance(backend, programs, rows), partial(on_reference, start, rows), start
        )
    return explained


def _run_program(computation, examples, rows, program):
    inputs = [examples.take(each.name, 0, rows) for each in computation.inputs]
    return {f"result {number}": result for number, result in enumerate(program.run(*inputs, rows=rows))}


def _score(examples, model):
    inference = model.inference
    rows = min(len(examples), inference.capacity)
    return _run_program(inference.scoring, examples, rows, inference.program(True, inference.capacity))


def _predict_rows(examples, model):
    inference = model.inference
    rows = min(len(examples), inference.capacity)
    return _run_program(inference.predicting, examples, rows, inference.program(False, inference.capacity))


def _predict_one_row(examples, model):
    return _run_program(model.inference.predicting, examples, 1, model.inference.program(False, 1))


def _run_export(model, inputs):
    """The export's last output on raw inputs, and the attribute of `Predictions` that it stands for."""
    exported, signature = to_onnx(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options, ["CPUExecutionProvider"])
    window, feed = model.definition.preprocessing.series.window, {}
    for name, port in signature.inputs.items():
        values = (inputs[name] if isinstance(inputs, dict) else inputs).astype(port.dtype)
        feed[port.name] = sliding_window_view(values, window).copy() if window else values
    return list(signature.outputs)[-1], np.asarray(session.run(None, feed)[-1])
