"""Imports run one way, wherever in a file they stand."""

import ast
from importlib.util import resolve_name

from tests.samples import ROOT

PACKAGE = ROOT / "trainer"
# Each may import only those before it. docs/architecture.md lists the folders in this order.
ORDER = [
    *("errors", "system", "cores", "files", "cache", "formatting", "cropping"),
    *("graph", "ports", "config", "compiler", "backends", "parallel"),
    *("data", "observer", "notebook", "layers", "ops", "features", "tasks", "datasets"),
    *("model", "pretrained", "report", "training", "analysis", "interop", "drafting", "tuning", "serving"),
    "sklearn",
    *("__init__", "cli", "__main__"),
]


def part_of(name):
    """`trainer.load` and the like come from the package's `__init__`."""
    part = name.split(".")[1]
    return part if (PACKAGE / part).is_dir() or (PACKAGE / f"{part}.py").exists() else "__init__"


def imported(source, package):
    """The full name of everything of ours that a module imports, or reaches through `import trainer`."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "trainer":
            names.append(f"trainer.{node.attr}")
    return {name for name in names if name.startswith("trainer.")} - {"trainer.__version__"}


def test_imports_run_one_way():
    assert {path.stem for path in PACKAGE.iterdir() if path.suffix == ".py" or any(path.glob("*.py"))} == set(
        ORDER
    )
    faults = []
    for path in PACKAGE.rglob("*.py"):
        folders = path.relative_to(ROOT).with_suffix("").parts
        for name in imported(path.read_text(), ".".join(folders[:-1])):
            goes_up = ORDER.index(part_of(name)) > ORDER.index(folders[1])
            # Layers see the record of the data, and neither the files nor the devices.
            is_hidden = folders[1] == "layers" and not name.startswith("trainer.data.preprocessing.")
            if goes_up or (is_hidden and part_of(name) in ("data", "compiler", "backends", "parallel")):
                faults.append(f"{path.relative_to(ROOT)} imports {name}")
    assert faults == []


def test_lazy_and_relative_imports_are_seen():
    source = "import trainer\ndef f():\n    from ..training import run\n    trainer.load(trainer.__version__)"
    assert imported(source, "trainer.report") == {"trainer.training.run", "trainer.load"}
