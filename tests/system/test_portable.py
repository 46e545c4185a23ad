"""What must hold on every system. These also run under Wine and qemu, so they import little."""

import ctypes
import threading

import numpy as np
import pytest

from tests.samples import ROOT
from trainer import cache
from trainer.backends.native.builder import Function
from trainer.backends.native.machine_code import load_functions
from trainer.backends.native.target import host_target
from trainer.data.readers import array_files
from trainer.data.readers.mapped_files import in_memory_if_small, mapped_files
from trainer.errors import InputError
from trainer.files import write_whole
from trainer.model.file import read_file
from trainer.system.filesystem import portable_path
from trainer.tuning.journal import scratch_folder


def test_a_kernel_may_use_many_pages_of_stack():
    # Windows grows a stack a page at a time, so such a function calls a probe that the loader must find.
    code = Function("ptr")
    cells, (place,) = code.stack("i64", 20_000), code.parameters
    index = code.load(place, "i64")
    code.do(f"store volatile i64 7, {cells.advanced('i64', index)}")
    code.store(place, code.effect(f"load volatile i64, {cells}", "i64"))
    (loaded,) = load_functions([code], host_target())
    cell = ctypes.c_int64(0)
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(loaded.address)
    (thread := threading.Thread(target=function, args=[ctypes.byref(cell)])).start()
    thread.join()
    assert cell.value == 7


def test_a_checkpoint_is_replaced_while_its_weights_are_still_wanted(tmp_path):
    original = ROOT / "tests/model/format-1.checkpoint"
    write_whole(path := tmp_path / "last.checkpoint", original.read_bytes())
    stored = read_file(path)
    write_whole(path, b"newer")
    for name, values in read_file(original).weights.items():
        np.testing.assert_array_equal(stored.weights[name], values)
    assert path.read_bytes() == b"newer"


def test_writing_outlasts_a_reader(tmp_path):
    write_whole(path := tmp_path / "history.jsonl", "old\n")
    (closer := threading.Timer(0.1, path.open("rb").close)).start()
    write_whole(path, "new\n")
    closer.join()
    assert path.read_bytes() == b"new\n"


def test_a_search_keeps_others_out_and_leaves_nothing(tmp_path):
    with scratch_folder(tmp_path / "best.yaml") as folder:
        (folder / "weights").touch()
        with pytest.raises(InputError, match="another search"), scratch_folder(tmp_path / "best.yaml"):
            pass
        assert (folder / "weights").exists()
    assert list(tmp_path.iterdir()) == []


def test_only_the_users_mapped_files_are_watched(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", np.arange(5.0))
    mapped, _ = array_files.open_array(tmp_path / "x.npy", "inputs")
    assert in_memory_if_small(mapped).tolist() == [0, 1, 2, 3, 4]
    monkeypatch.setattr(array_files, "IN_MEMORY_BYTES", 0)
    ours = array_files.allocate((100, 100), "float32")
    ours[:] = 1
    assert ours.sum() == 10_000
    assert [each.path for each in mapped_files([mapped, ours])] == [str(tmp_path / "x.npy")]


def test_the_cache_keeps_line_ends_and_control_bytes(tmp_path, monkeypatch):
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    cache.write(key := cache.key_of("bytes"), b"\n\r\n\x1a\0")
    assert cache.read(key) == b"\n\r\n\x1a\0"


def test_a_path_in_a_config_has_slashes(tmp_path):
    assert portable_path(str(tmp_path / "data" / "a.csv"), tmp_path / "configs") == "../data/a.csv"
