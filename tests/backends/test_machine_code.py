import gc
import weakref

import numpy as np
from numpy.testing import assert_array_equal

from trainer import graph
from trainer.backends.native import NativeBackend, machine_code


def adding(number):
    x = graph.placeholder("x", (3,))
    return NativeBackend(1).compile(graph.Computation([x], [x + number]))


def test_code_lasts_while_it_is_used_or_recent_and_no_longer(monkeypatch):
    monkeypatch.setattr(machine_code, "_recent", type(machine_code._recent)())
    monkeypatch.setattr(machine_code, "_KEPT", 4)
    kept = adding(0.5)
    libraries = [weakref.ref(adding(number + 1.5).code[1].library) for number in range(10)]
    gc.collect()
    # The driver takes the fourth place.
    assert [library() is not None for library in libraries] == [False] * 7 + [True] * 3
    assert adding(10.5).code[1].library is libraries[-1]()
    assert_array_equal(kept.run(np.arange(3))[0], [0.5, 1.5, 2.5])
