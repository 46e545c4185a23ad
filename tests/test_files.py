import errno
import os
import resource
import stat

import pytest

from trainer.errors import TrainerError
from trainer.files import write_whole


def test_a_write_that_runs_out_of_room_keeps_the_earlier_file(tmp_path):
    path = tmp_path / "best.model"
    write_whole(path, "earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(TrainerError, match=r"best\.model: cannot be written"):
            write_whole(path, bytes(5000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_a_file_system_that_cannot_sync_a_folder_is_written_to(tmp_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fsync)
    number = errno.EINVAL
    write_whole(path := tmp_path / "best.model", "whole")
    assert path.read_text() == "whole"
    number = errno.EIO
    with pytest.raises(TrainerError, match="cannot be written"):
        write_whole(path, "lost")


def test_a_link_and_its_targets_permissions_are_kept(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(mode=0o600)
    link.symlink_to(target)
    write_whole(link, "new")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_whole(pipe, "through")
        assert reader.read() == "through"
