import os
import resource
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from trainer import cache

KEY, OTHER = cache.key_of("one"), cache.key_of("other")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache" / f"code-{os.geteuid()}"


def test_bytes_come_back_by_their_key_from_private_files(folder):
    assert cache.read(KEY) is None
    cache.write(KEY, b"code")
    assert (cache.read(KEY), cache.read(OTHER)) == (b"code", None)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (folder, folder / KEY)] == [0o700, 0o600]
    assert cache.key_of("a", "bc") != cache.key_of("ab", "c")


def test_the_default_is_the_users_cache_folder_and_off_writes_nothing(workspace, monkeypatch):
    monkeypatch.setenv("HOME", str(workspace))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv(cache.VARIABLE, "off")
    cache.write(KEY, b"code")
    assert (cache.read(KEY), list(workspace.iterdir())) == (None, [])
    monkeypatch.delenv(cache.VARIABLE)
    cache.write(KEY, b"code")
    assert [each.parent.parent.name for each in workspace.rglob(KEY)] == ["trainer"]


@pytest.mark.parametrize("chosen", ["OFF", "0", "false", ".cache"])
def test_no_code_is_kept_in_or_run_from_the_working_folder(workspace, monkeypatch, chosen):
    monkeypatch.setenv(cache.VARIABLE, str(workspace / chosen))
    cache.write(KEY, b"code")
    monkeypatch.setenv(cache.VARIABLE, chosen)
    cache.write(OTHER, b"else")
    assert (cache.read(KEY), list(workspace.rglob(OTHER))) == (None, [])


@pytest.mark.parametrize("home", [None, "relative"])
def test_a_user_with_no_home_has_no_cache(workspace, monkeypatch, home):
    for name in (cache.VARIABLE, "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    if home:
        monkeypatch.setenv("HOME", home)
    # As for a container's user who is not in /etc/passwd.
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    cache.write(KEY, b"code")
    assert (cache.read(KEY), list(workspace.iterdir())) == (None, [])


def test_a_damaged_or_misplaced_entry_is_a_miss_until_it_is_written_again(folder):
    cache.write(KEY, b"code")
    cache.write(OTHER, b"else")
    whole = (folder / KEY).read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(len(whole))]
    cut = [whole[:length] for length in range(len(whole))]
    for damaged in (*flipped, *cut, whole + b"\0", (folder / OTHER).read_bytes()):
        (folder / KEY).write_bytes(damaged)
        assert cache.read(KEY) is None
    cache.write(KEY, b"code")
    assert cache.read(KEY) == b"code"


@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_a_folder_that_others_can_write_to_is_not_used(folder, mode):
    cache.write(KEY, b"code")
    folder.chmod(mode)
    cache.write(OTHER, b"else")
    assert cache.read(KEY) is None and not (folder / OTHER).exists()


def test_a_folder_of_another_user_is_not_used(folder, monkeypatch):
    cache.write(KEY, b"code")
    user = os.geteuid() + 1
    folder.rename(folder.with_name(f"code-{user}"))
    monkeypatch.setattr(os, "geteuid", lambda: user)
    assert cache.read(KEY) is None


def test_a_folder_that_is_read_only_or_cannot_be_made_is_no_error(folder, monkeypatch):
    cache.write(KEY, b"code")
    folder.chmod(0o500)
    cache.write(OTHER, b"else")
    assert cache.read(KEY) == b"code"
    folder.chmod(0o700)
    monkeypatch.setenv(cache.VARIABLE, str(folder / KEY / "under a file"))
    cache.write(KEY, b"code")
    assert cache.read(KEY) is None


def test_a_write_that_runs_out_of_room_leaves_nothing(folder):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        cache.write(KEY, bytes(5000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [each.name for each in folder.iterdir()] == ["written"]


def test_the_size_is_bounded_and_what_is_used_stays(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 64 * 4096)
    cache.write(KEY, b"code")
    (folder / "notes.txt").write_text("not ours")
    for number in range(100):
        cache.write(key := cache.key_of(str(number)), bytes(8000))
        os.utime(folder / key, (number, number))
        assert cache.read(KEY) == b"code"
        assert sum(each.stat().st_size for each in folder.iterdir()) <= cache.MOST_BYTES
    assert [cache.read(cache.key_of(str(number))) for number in (0, 90)] == [None, bytes(8000)]
    assert (folder / "notes.txt").exists()


def test_runs_at_once_read_whole_entries_or_none(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 64 * 4096)

    def work(number):
        key, contents = cache.key_of(str(number % 20)), bytes([number % 20]) * 20_000
        cache.write(key, contents)
        return {contents: "whole", None: "none"}[cache.read(key)]

    with ThreadPoolExecutor(4) as pool:
        assert "whole" in set(pool.map(work, range(200)))
