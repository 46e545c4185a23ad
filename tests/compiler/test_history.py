"""A program depends on nothing that its process compiled before."""

import hashlib
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import trainer
from tests.generated.configs import generate
from tests.samples import ROOT
from trainer.backends.native import NativeBackend
from trainer.backends.native.emission import emit
from trainer.compiler.expressions import Buffer, Constant, Lookup, load
from trainer.compiler.index import Axis, Index, undecided
from trainer.config.loader import read_config
from trainer.graph import Tensor
from trainer.observer import Observer
from trainer.training.plan import make_plan


def fingerprint(seed):
    """Of a generated config's step: its code, the buffers of each call, and where those lie in the arena."""
    with tempfile.TemporaryDirectory() as folder:
        step = make_plan(read_config(generate(seed, Path(folder)).config), Observer()).step
        _, program = step.compile(backend := NativeBackend(2))
    memory, numbers, arenas = program.memory[0], {}, {}
    parts = [table.tolist() for table in program.arrays[:2]]
    for call in program.calls:
        parts.append(emit(call.nest, backend.target).text("kernel"))
        for buffer in call.arguments:
            # A variable has memory of its own.
            address, is_variable = memory[buffer].ctypes.data, isinstance(buffer.key, Tensor)
            offset = 0 if is_variable else address - arenas.setdefault(id(memory[buffer].base), address)
            parts.append((numbers.setdefault(buffer, len(numbers)), offset))
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def test_a_fresh_and_a_used_process_generate_the_same_program():
    fresh = subprocess.run(
        [sys.executable, "-c", "from tests.compiler.test_history import *; print(fingerprint(169))"],
        cwd=ROOT,
        env=os.environ | {"PYTHONHASHSEED": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    # This one has the same data, with other augmentation and layers.
    fingerprint(168)
    assert fingerprint(169) == fresh.stdout.strip()


def test_the_order_of_terms_and_guards_is_not_that_in_which_they_were_made():
    def order(extent, numbers):
        atoms = {}
        for number in numbers:
            place = Index.of(axis := Axis(f"a{number}", extent))
            atoms[axis] = f"axis {number}"
            atoms[Lookup(load(Buffer(number, "int", extent, False), place), 9)] = f"lookup {number}"
        terms = Index.total((atom, 1) for atom in atoms).terms
        guards = undecided(Index.of(atom) - 1 for atom in atoms)
        return [atoms[atom] for atom, _ in terms], [atoms[guard.terms[0][0]] for guard in guards]

    assert order(1001, [0, 1, 2]) == order(1002, [2, 1, 0])


def test_a_constant_is_not_spelt_as_an_equal_one_before_it_was():
    earlier = Constant(-0.0, "float"), Constant(1234567.0, "int")
    assert math.copysign(1, Constant(0.0, "float").value) == 1
    assert Constant(1234567, "int") is earlier[1] and repr(earlier[1].value) == "1234567"


def assert_trains_as_the_reference(images, layers, **data):
    np.savez("data.npz", x=images, y=np.random.default_rng(1).standard_normal(len(images), np.float32))
    config = {
        "data": {"arrays": {"inputs": "data.npz:x", "targets": "data.npz:y", **data}},
        "split": {"validation": 0, "test": 0},
        "layers": [*layers, "flatten", "linear"],
        "training": {"epochs": 1},
    }
    native, reference = (trainer.train(config, backend=name).history[0] for name in ("native", "reference"))
    assert native["train_loss"] == pytest.approx(reference["train_loss"], rel=1e-5)


IMAGES = np.random.default_rng(0).integers(256, size=(64, 32, 32, 3), dtype=np.uint8)


def test_an_augmented_training_after_a_plain_one(workspace):
    assert_trains_as_the_reference(IMAGES, [{"convolution": 8}])
    assert_trains_as_the_reference(
        IMAGES, [{"convolution": 8}], augment={"flip": True, "shift": 4, "cutout": 8}
    )


def test_bytes_above_127_stay_positive_through_a_permute(workspace):
    assert_trains_as_the_reference(IMAGES.transpose(0, 3, 1, 2), [{"permute": [1, 2, 0]}, "batch_norm"])
