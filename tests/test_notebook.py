import html
import shutil
import sys
import types

import pytest

import trainer
from tests.samples import ROOT, table_columns
from trainer import notebook

MARKUP = '"></iframe><script>alert(1)</script>'
CONFIG = {"layers": ["linear"], "training": {"epochs": 2}, "backend": "reference"}


@pytest.fixture
def shown(monkeypatch):
    """What a kernel would send to its page."""
    bundles = []

    def display(bundle, **options):
        bundles.append(bundle["text/html"])
        return types.SimpleNamespace(update=display)

    shell = types.SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=display))
    monkeypatch.setattr(notebook, "_UPDATE_SECONDS", 0)
    return bundles


def train(**options):
    columns = table_columns()
    columns[MARKUP] = columns.pop("kind")
    return trainer.train(CONFIG | {"data": {"table": {"target": MARKUP}}}, data=columns, **options)


def test_progress_and_the_report_keep_the_users_text_as_text(workspace, shown):
    run = train(out="<b>run")
    assert any('<progress value="1" max="2">' in each for each in shown)
    assert "epoch 2/2" in shown[-1] and "&lt;b&gt;run" in shown[-1] and "<progress" not in shown[-1]
    frame = run._repr_html_()
    assert frame.count("<") == 2 and " sandbox " in frame
    assert html.unescape(frame.split('srcdoc="')[1].split('"')[0]) == (run.folder / "report.html").read_text(
        "utf-8"
    )


def test_nothing_is_shown_with_an_observer_or_without_a_kernel(workspace, shown, capfd):
    assert train(observer=trainer.Observer(), report=False)._repr_html_() is None
    del sys.modules["IPython"].get_ipython().kernel
    train(report=False)
    assert (shown, *capfd.readouterr()) == ([], "", "")


@pytest.mark.thorough
def test_the_notebook_trains_explains_and_predicts(workspace, monkeypatch):
    import nbformat
    from nbclient import NotebookClient

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(workspace / "ipython"))
    for folder in ("data", "docs"):
        (workspace / folder).mkdir()
    shutil.copy(ROOT / "data/penguins.csv", "data")
    book = nbformat.read(ROOT / "docs/penguins.ipynb", as_version=4)
    NotebookClient(book, timeout=300, resources={"metadata": {"path": "docs"}}).execute()
    _, trained, explained, predicted = (
        [output.data["text/html"] for output in cell.outputs if "data" in output]
        for cell in book.cells
        if cell.cell_type == "code"
    )
    assert len(trained) == 2 and "Training " in trained[0] and "Confusion matrix" in trained[1]
    assert "bill_length_mm" in explained[0]
    assert predicted[0].count("<td>Adelie</td>") == 3
