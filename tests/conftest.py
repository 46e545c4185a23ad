"""Options and fixtures for the whole suite."""

import math
import os
import signal
import tempfile

import pytest
from click.testing import CliRunner

from tests.backends.gpu.devices_under_test import RUNTIMES
from trainer import cache
from trainer.backends.native import stored
from trainer.cli import main


def pytest_addoption(parser):
    parser.addoption(
        "--fail-on-skip", action="store_true", help="Fail if a test that needs no GPU is skipped."
    )
    parser.addoption("--all-gpu-cases", action="store_true", help="Run the slow_on_gpu cases everywhere.")
    parser.addoption("--real-weights", action="store_true", help="Run the tests that download models.")
    parser.addoption("--thorough", action="store_true", help="Run the slow tests too.")


def pytest_configure(config):
    # Tests look into the compiler and change it, so each must plan its own programs.
    stored.FEWEST_TENSORS = math.inf
    # Under nohup or in a script's background these are ignored, and the commands under test inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
    if not hasattr(config, "workerinput"):
        # The workers and the commands that tests start share it, and the user's own is left alone.
        folder = tempfile.TemporaryDirectory(prefix="trainer-cache-")
        os.environ[cache.VARIABLE] = folder.name
        config.add_cleanup(folder.cleanup)
    if not config.getoption("--real-weights"):
        # So a test that wants a model fails everywhere, and not only where the cache is empty.
        os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=os.path.join(os.devnull, "cache"))


def _needs_gpu(report):
    # The report of a module that is skipped whole has no keywords.
    return "gpu" in getattr(report, "keywords", ())


def pytest_collection_modifyitems(config, items):
    def is_left_out(item):
        for name in ("real_weights", "thorough"):
            if item.get_closest_marker(name) and not config.getoption(name):
                return True
        is_slow = item.get_closest_marker("slow_on_gpu") and any(name in item.name for name in RUNTIMES)
        return is_slow and not config.getoption("--all-gpu-cases")

    config.hook.pytest_deselected(items=list(filter(is_left_out, items)))
    items[:] = [item for item in items if not is_left_out(item)]


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    skipped = [report for report in reporter.stats.get("skipped", []) if not _needs_gpu(report)]
    if skipped and session.config.getoption("--fail-on-skip"):
        for report in skipped:
            reporter.write_line(f"must not be skipped: {report.nodeid}", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def command(workspace):
    """Runs `trainer` with some arguments in the workspace, and checks its exit status."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
