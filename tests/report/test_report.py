import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import trainer
from tests.samples import ROOT, arrays_config, table_columns, table_config, write_table
from trainer.report.charts import Axis, Trace, chart


class Page(HTMLParser):
    """A report's tags, attributes and texts, and the cells of each table under its heading."""

    def __init__(self, run):
        super().__init__()
        self.tags, self.attributes, self.texts, self.rows = [], [], [], {}
        self.source = (run.folder / "report.html").read_text("utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes
        if tag == "tr":
            self.rows[self.heading].append([])

    def handle_data(self, text):
        self.texts.append(text)
        if self.tags[-1:] == ["h2"]:
            self.heading, self.rows[text] = text, []
        elif self.tags[-1:] in (["td"], ["th"]):
            self.rows[self.heading][-1].append(text)


def trained_on(columns, kind="table", layers=("linear",), **options):
    data = {kind: {"path": str(write_table("t.csv", columns)), **options}}
    return trainer.train({"data": data, "layers": list(layers), "training": {"epochs": 2}})


def test_a_classifiers_page_agrees_with_its_run_and_needs_nothing_else(workspace):
    run = trainer.train(table_config(workspace))
    page, scores = Page(run), run.metrics["test"]
    assert {"Loss", "Accuracy", "Worst mistakes", "Data", "Config"} <= page.rows.keys()
    assert page.texts.count(f"best epoch ({run.best_epoch})") == 2
    accuracy = next(row for row in page.rows["Scores"] if row[0] == "accuracy")
    assert accuracy[-2:] == [f"{scores['accuracy']:.4f}", f"{scores['baseline']['accuracy']:.4f}"]
    matrix = [list(map(int, row[1:-1])) for row in page.rows["Confusion matrix"][1:]]
    assert matrix == scores["confusion_matrix"]
    assert ["linear_2", "linear", "(3)", "27"] in page.rows["Layers"]
    assert not re.search(r"<script|<link|href=|src=|url\(|@import|https?:", page.source)


def test_names_stay_text(workspace):
    columns = table_columns()
    columns["kind"] = np.array(["<script>", "</table><b>", "&amp;"])[np.arange(120) % 3]
    columns["<img src=x onerror=alert(1)>"] = np.array(["<iframe>", "</style>"])[np.arange(120) % 2]
    page = Page(trained_on(columns, target="kind"))
    assert {"<script>", "</table><b>", "&amp;", "<iframe>", "<img src=x onerror=alert(1)>"} <= set(page.texts)
    assert not {"script", "iframe", "img"} & set(page.tags)

    # A target's name also goes into the charts, and the folder's into the title.
    columns = {"</svg><script>": columns["price"], "x": columns["x"]}
    config = table_config(workspace, target="</svg><script>") | {"training": {"epochs": 1}}
    config["data"]["table"] |= {"path": str(write_table("u.csv", columns)), "ignore": []}
    page = Page(trainer.train(config, out="<script>"))
    assert {"actual </svg><script>", "<script>"} <= set(page.texts)
    assert "script" not in page.tags


def test_the_worst_mistake_leads_to_its_line_and_the_notes_are_shown(workspace):
    columns = table_columns(200)
    columns["price"] = columns["price"].astype(object)
    columns["price"][:5] = ""
    config = table_config(workspace, "price")
    write_table(workspace / "table.csv", columns)
    page = Page(trainer.train(config))
    headings, *rows = page.rows["Worst mistakes"]
    assert len(rows) == 10 and "Predicted against actual" in page.rows
    for row in (dict(zip(headings, row, strict=True)) for row in rows):
        index = int(row["line"]) - 2
        assert (float(row["x"]), row["shop"]) == (columns["x"][index], columns["shop"][index])
        assert float(row["actual"].replace(",", "")) == pytest.approx(columns["price"][index], abs=0.51)
    errors = [abs(float(row[3].replace(",", ""))) for row in rows]
    assert errors == sorted(errors, reverse=True)
    assert any("no target, left out: 5" in text for text in page.texts)
    assert "path: table.csv" in page.source and workspace.name not in page.source


def test_a_forecasts_mistakes_name_their_series_and_time(workspace):
    days = np.datetime64("2024-01-01") + np.arange(100)
    sales = np.round(np.random.default_rng(0).normal(50, 9, 200), 2)
    columns = {"shop": np.repeat(["a", "b"], 100), "day": np.tile(days, 2), "sales": sales}
    options = {"time": "day", "group": "shop", "target": "sales", "window": 4, "horizon": 3}
    page = Page(trained_on(columns, "series", ["flatten", "linear"], **options))
    headings, *rows = page.rows["Worst mistakes"]
    assert "Forecast" in page.rows and headings[:4] == ["shop", "time", "steps ahead", "actual"]
    for shop, day, _, actual, *_ in rows:
        assert [float(actual)] == sales[(columns["shop"] == shop) & (columns["day"] == np.datetime64(day))]


def test_mistaken_images_are_shown_with_their_files(workspace):
    for index, pixels in enumerate(
        np.random.default_rng(0).integers(256, size=(60, 6, 6, 3), dtype=np.uint8)
    ):
        (folder := workspace / "pictures" / "abc"[index % 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    config = {"data": {"images": {"path": "pictures"}}, "layers": ["flatten", "linear"]}
    page = Page(trainer.train(config | {"split": {"test": 0.4}, "training": {"epochs": 1}}))
    sources = [value for name, value in page.attributes if name == "src"]
    files = re.findall(r"file</span> (.)/\d+\.png</div><div><span>actual</span> (.)", page.source)
    assert sources and all(source.startswith("data:image/png") for source in sources)
    assert len(files) == len(sources) and all(folder == actual for folder, actual in files)


TARGETS = {
    "many classes": lambda x: np.array([f"class {index % 1500}" for index in range(len(x))]),
    "many values": lambda x: x.reshape(-1, 2, 3) * 1e12,
    "a constant": lambda x: np.full(len(x), 0.5),
    "several yes or no": lambda x: (x > 0).astype(np.float32),
    "soft labels": lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True),
}


@pytest.mark.parametrize("name", TARGETS)
def test_the_page_stays_small_for_every_kind_of_target(workspace, name):
    x = np.random.default_rng(0).standard_normal((20_000, 6), np.float32)
    endings = {"many values": [{"reshape": {"shape": [2, 3]}}], "several yes or no": ["sigmoid"]}
    config = arrays_config(workspace, x, TARGETS[name](x), layers=["linear", *endings.get(name, [])])
    loss = "mean_squared_error" if name == "a constant" else None
    page = Page(trainer.train(config | {"loss": loss, "training": {"epochs": 1, "batch_size": 512}}))
    assert len(page.source) < 100_000 and "Worst mistakes" in page.rows


def test_a_run_with_nothing_held_out_says_so(workspace):
    page = Page(trainer.train(table_config(workspace, split={"validation": 0, "test": 0})))
    assert "Loss" in page.rows and any("No examples were held out" in text for text in page.texts)


@pytest.mark.parametrize(
    "values",
    [[0, 0], [7], [1e15, 1e15 + 1], [-3e38, 3e38], [1e-40, 2e-40], [1, np.nan], [-5, -5], range(9000)],
)
def test_points_of_any_size_and_spread_lie_inside_their_chart(values):
    values = np.array(values, np.float64)
    dots = list(chart([Trace("", values, values, "dots", "dots")], Axis("x"), Axis("y")).iter("circle"))
    assert 0 < len(dots) <= 600
    assert all(0 <= float(dot.get("cx")) <= 600 and 0 <= float(dot.get("cy")) <= 300 for dot in dots)


def test_the_plotting_library_loads_only_for_a_report():
    code = (
        "import sys, trainer; trainer.validate('configs/penguins.yaml'); sys.exit('leather' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
