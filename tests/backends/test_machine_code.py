import dataclasses
import gc
import weakref

import numpy as np
from numpy.testing import assert_array_equal

from trainer import cache, graph
from trainer.backends.native import NativeBackend, machine_code
from trainer.backends.native.target import host_target


def adding(number, target=None):
    x = graph.placeholder("x", (3,))
    return NativeBackend(1, target).compile(graph.Computation([x], [x + number]))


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


def test_a_later_run_loads_code_from_disk_unless_it_is_damaged_or_for_another_processor(
    monkeypatch, tmp_path
):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    compile_texts, counts = machine_code._object_file, []
    monkeypatch.setattr(
        machine_code,
        "_object_file",
        lambda texts, *rest: counts.append(len(texts)) or compile_texts(texts, *rest),
    )

    def functions_compiled(number, target=None):
        monkeypatch.setattr(machine_code, "_recent", type(machine_code._recent)())
        counts.clear()
        assert_array_equal(adding(number, target).run(np.arange(3))[0], np.arange(3) + number)
        return sum(counts)

    # The driver and the kernel, then neither, then only the kernel that differs.
    assert [functions_compiled(number) for number in (0.5, 0.5, 1.5, 1.5)] == [2, 0, 1, 0]
    assert functions_compiled(0.5, dataclasses.replace(host_target(), processor="generic")) == 2
    for path in tmp_path.glob("*/*"):
        if path.stat().st_size > 200:
            path.write_bytes(path.read_bytes()[:-1])
    assert [functions_compiled(0.5) for _ in range(2)] == [2, 0]
