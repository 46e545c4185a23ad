"""Only trainer/system may use what one of Linux, macOS and Windows lacks or does its own way."""

import ast
import re

import pytest

from tests.samples import ROOT

MODULES = "fcntl|resource|pwd|grp|termios|tty|pty|select|msvcrt|winreg|platform|shlex|filelock|psutil"
NAMES = re.compile(
    rf"({MODULES})(\..*)?|sys\.platform|ctypes\.(CDLL|WinDLL|[cw]\w*dll)|signal\.SIG(?!INT|TERM|_)\w+"
    r"|mmap\.M\w+|os\.(name|open|O_\w+|fsync|fork|kill\w*|sysconf|uname|cpu_count|sched_\w+|posix_\w+"
    r"|get(e?[ug]id|pgid|pgrp)|path\.relpath)"
)


def faults(source):
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute):
            names = [ast.unparse(node)] if is_of_a_module(node) else []
        elif isinstance(node, ast.Call) and has_the_systems_encoding(node):
            yield ast.unparse(node)
        yield from filter(NAMES.fullmatch, names)


def is_of_a_module(node):
    while isinstance(node, ast.Attribute):
        node = node.value
    return getattr(node, "id", "") in ("os", "sys", "ctypes", "signal", "mmap")


def has_the_systems_encoding(call):
    if any(each.arg == "encoding" for each in call.keywords):
        return False
    method = getattr(call.func, "attr", "")
    if method in ("read_text", "write_text"):
        return len(call.args) == (method == "write_text")
    if method != "open" and getattr(call.func, "id", "") != "open":
        return False
    modes = [each.value for each in call.args if isinstance(each, ast.Constant)]
    is_bare = not call.keywords and len(call.args) == (not method) and "path" in ast.unparse(call)
    return is_bare or any(mode in ("r", "w", "a") for mode in modes)


@pytest.mark.thorough
def test_nothing_else_depends_on_the_system():
    files = [path for path in (ROOT / "trainer").rglob("*.py") if path.parent.name != "system"]
    assert [(path.name, each) for path in files for each in faults(path.read_bytes())] == []


@pytest.mark.parametrize(
    "source",
    [
        "def f():\n    import fcntl",
        "from resource import getrlimit",
        "from os import geteuid",
        "sys.platform == 'linux'",
        "signal.SIGHUP",
        "path.read_text()",
        "path.write_text(text)",
        "open(path)",
        "path.open('w')",
    ],
)
def test_each_kind_is_seen(source):
    assert len(list(faults(source))) == 1
