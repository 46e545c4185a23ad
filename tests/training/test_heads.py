"""Several targets of different kinds, each with a head."""

import json
import re

import numpy as np
import pytest
import yaml

import trainer
from tests.samples import outcome, read_history, table_columns, write_config, write_table
from trainer import graph
from trainer.config.loader import read_config
from trainer.errors import ConfigError
from trainer.model.definition import batch_placeholder, network_input
from trainer.observer import Observer
from trainer.training.plan import make_plan

pytest_plugins = ["tests.backends_under_test"]

ROWS = 120
SHOPS = ("north", "south")


def columns():
    """Every fifth row lacks its kind, every fourth its price, and the first has no target at all."""
    table = {name: values.astype(object) for name, values in table_columns(ROWS).items()}
    table["kind"][::5], table["price"][::4], table["shop"][0] = "", "", ""
    return table | {"share": 1 + np.arange(ROWS) % 2}


def heads_config(folder, **sections):
    path = write_table(folder / "table.csv", columns())
    return {
        "data": {"table": {"path": str(path), "target": ["kind", "price", "shop"], "weights": "share"}},
        "split": {"validation": 0.2, "test": 0.2},
        "layers": [{"linear": {"output_size": 8}}, "tanh"],
        "heads": {
            "kind": {"loss": {"cross_entropy": {"class_weights": [1, 2, 3]}}},
            "price": {
                "layers": [{"linear": {"output_size": 4}}, "tanh", "linear"],
                "loss": "huber",
                "weight": 3,
            },
            "shop": {"layers": ["linear", "sigmoid"], "weight": 0.5, "positive": "north"},
        },
        "optimizer": {"adam": {"learning_rate": 0.03}},
        "training": {"epochs": 8, "batch_size": 16},
        **sections,
    }


def train(config, folder, **options):
    return trainer.train(config, out=folder / "run", observer=Observer(), **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    return train(heads_config(folder), folder)


@pytest.fixture(scope="module")
def model(run):
    return trainer.load(run.model_path)


def test_the_loss_and_its_gradients_are_pytorchs(tmp_path, backend):
    torch = pytest.importorskip("torch")
    plan = make_plan(read_config(heads_config(tmp_path)), Observer())
    examples, network, preprocessing = plan.dataset.train, plan.network, plan.dataset.preprocessing
    raw, encoded = network_input(preprocessing, network)
    raw["targets"] = batch_placeholder(preprocessing.raw_target)
    raw["weights"] = graph.placeholder("weights", (graph.BATCH,))
    loss = plan.definition.objective.losses(raw, network.build(encoded).output).mean()
    random, weights = np.random.default_rng(0), {}
    for name, weight in network.weights.items():
        values = random.normal(size=weight.variable.shape).astype(np.float32)
        backend.write(weight.variable, values)
        weights[name] = torch.tensor(values, dtype=torch.float64, requires_grad=True)
    outputs = [encoded["input"], loss, *graph.gradients(loss, network.trainable)]
    program = backend.compile(graph.Computation(list(raw.values()), outputs), len(examples))
    x, ours, *gradients = program.run(*map(examples.take, raw), rows=len(examples))

    def linear(name, x):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    functional, hidden = torch.nn.functional, linear("linear_1", torch.tensor(x).double()).tanh()
    kind, price, shop = torch.tensor(examples.take("targets")).double().T
    shares, scale = torch.tensor(examples.take("weights")).double(), preprocessing.target.heads[1]
    has_kind, has_price = ~kind.isnan(), ~price.isnan()
    assert 0 < has_kind.sum() < len(kind) and 0 < has_price.sum() < len(kind)
    classes, class_weights = kind[has_kind].long(), torch.tensor([1.0, 2, 3]).double()
    logits = linear("kind.linear_1", hidden)[has_kind]
    of_kind = functional.cross_entropy(logits, classes, class_weights, reduction="none") @ shares[has_kind]
    prices = linear("price.linear_2", linear("price.linear_1", hidden).tanh())[has_price, 0]
    standardized = (price[has_price] - scale.means[0]) / scale.deviations[0]
    of_price = functional.huber_loss(prices, standardized, reduction="none") @ shares[has_price]
    logits = linear("shop.linear_1", hidden)[:, 0]
    of_shop = functional.binary_cross_entropy_with_logits(logits, shop, shares, reduction="sum")
    theirs = (
        of_kind / (class_weights[classes] @ shares[has_kind])
        + 3 * of_price / shares[has_price].sum()
        + 0.5 * of_shop / shares.sum()
    )
    theirs.backward()
    assert ours == pytest.approx(theirs.item(), rel=1e-5)
    for gradient, (name, weight) in zip(gradients, weights.items(), strict=True):
        expected = weight.grad.numpy()
        np.testing.assert_allclose(gradient, expected, atol=1e-5 * np.abs(expected).max(), err_msg=name)


def test_each_head_is_scored_on_the_rows_that_have_its_target(model, tmp_path):
    table = columns()
    scores = model.evaluate(write_table(tmp_path / "all.csv", table), output=tmp_path / "rows.jsonl")
    kind, price, shop = scores["heads"].values()
    assert [each["rows"] for each in (scores, kind, price, shop)] == [119, 96, 90, 119]
    assert scores["loss"] == pytest.approx(kind["loss"] + 3 * price["loss"] + 0.5 * shop["loss"])
    predicted, has_kind, has_price = model.predict(table), table["kind"] != "", table["price"] != ""
    assert kind["accuracy"] == np.mean(predicted["predicted_kind"][has_kind] == table["kind"][has_kind]) > 0.8
    errors = predicted["predicted_price"][has_price] - table["price"][has_price].astype(float)
    assert price["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
    assert price["rmse"] < price["baseline"]["rmse"] / 2
    assert kind["baseline"]["accuracy"] == pytest.approx(1 / 3) and shop["positive"] == "north"
    row = json.loads((tmp_path / "rows.jsonl").read_text().splitlines()[3])
    assert row["loss_price"] is None
    assert row["loss"] == pytest.approx(row["loss_kind"] + 0.5 * row["loss_shop"])


def test_a_head_with_no_target_in_the_rows_has_no_scores(model):
    scores = model.evaluate({name: values[4::4] for name, values in columns().items()})
    assert scores["heads"]["price"] is None and scores["heads"]["shop"]["rows"] == 29


def test_predictions_have_each_heads_columns(model):
    many = model.predict(columns(), keep="x")
    kinds = [f"probability_kind_{name}" for name in model.heads["kind"]]
    shops = [f"probability_shop_{name}" for name in SHOPS]
    assert list(many) == ["x", "predicted_kind", *kinds, "predicted_price", "predicted_shop", *shops]
    assert many.output.shape == (ROWS, 5) and many.heads["kind"].probabilities.shape == (ROWS, 3)
    one = model.predict({name: columns()[name][7:8].tolist() for name in "xy"})
    assert one.predicted.tolist() == [pytest.approx(many.predicted[7].tolist())]
    twice = type(many).joined([many, many])
    assert twice.heads["price"].predicted.tolist() == many["predicted_price"].tolist() * 2


def test_the_run_folder_and_the_commands_show_each_head(run, command):
    best = read_history(run.folder)[run.best_epoch - 1]
    assert best["price.rmse"] == run.metrics["validation"]["heads"]["price"]["rmse"]
    assert best["validation_loss"] == run.metrics["validation"]["loss"]
    page = (run.folder / "report.html").read_text()
    assert re.findall('<h2 class="part">([^<]*)', page)[:3] == [
        "kind (3 classes)",
        "price",
        "shop (2 classes)",
    ]
    assert (page.count(">Confusion matrix<"), page.count(">Predicted against actual<")) == (2, 1)
    assert re.search(r"price +huber +3\n", command("inspect", run.model_path).stdout)
    assert "price.linear_2" in command("validate", run.folder / "config.yaml").stdout
    scores = command("evaluate", run.model_path, run.folder.parent / "table.csv").stdout
    assert re.findall(r"Head (\w+):", scores) == ["kind", "price", "shop"]


def test_the_export_has_each_heads_outputs(model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    trainer.export(model, tmp_path / "heads.onnx")
    feed = {name: columns()[name].astype(np.float32) for name in "xy"}
    names = ["predicted_kind", "predicted_price", "probabilities_shop"]
    kind, price, south = onnxruntime.InferenceSession(tmp_path / "heads.onnx").run(names, feed)
    ours = model.predict(feed)
    assert kind.tolist() == ours["predicted_kind"].tolist()
    np.testing.assert_allclose(price, ours["predicted_price"], rtol=1e-5)
    np.testing.assert_allclose(south[:, 0], ours["probability_shop_south"], rtol=1e-4)


def test_a_resumed_run_ends_as_an_unbroken_one(run, tmp_path):
    config = heads_config(tmp_path)
    train(config, tmp_path, overrides={"training.epochs": 3})
    assert outcome(train(config, tmp_path, resume=True).folder) == outcome(run.folder)


def test_early_stopping_follows_a_heads_metric(tmp_path):
    stopping = {"patience": 2, "metric": "accuracy", "head": "kind"}
    run = train(heads_config(tmp_path, training={"epochs": 50, "early_stopping": stopping}), tmp_path)
    accuracies = [record["kind.accuracy"] for record in run.history]
    assert len(accuracies) == np.argmax(accuracies) + 3
    assert accuracies[run.best_epoch - 1] == max(accuracies)


def test_a_head_keeps_its_weights_when_another_goes(run, model, tmp_path):
    config = heads_config(tmp_path, training={"start_from": str(run.model_path)})
    config["data"]["table"] |= {"target": ["price"], "ignore": ["kind", "shop"]}
    config["heads"] = {"price": config["heads"]["price"]}
    plan = make_plan(read_config(config), Observer())
    assert set(plan.warm_start_weights) == set(plan.network.weights)
    assert np.array_equal(
        plan.warm_start_weights["price.linear_2.bias"], model.weights["price.linear_2.bias"]
    )


def test_a_number_too_fine_for_float32_keeps_its_digits(tmp_path):
    config, table = heads_config(tmp_path), table_columns(ROWS)
    write_table(tmp_path / "table.csv", columns() | {"price": 1e12 + table["x"]})
    scores = train(config, tmp_path).metrics["test"]["heads"]
    assert scores["price"]["rmse"] < 0.5 and scores["kind"]["accuracy"] > 0.8


CONFIG = """\
data:
  table:
    path: table.csv
    target: [kind, price]
layers: [tanh]
heads:
  kind: {}
  price: {}
"""


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        (
            "  price: {}",
            "  prize: {}",
            8,
            "The head 'prize' has no target of that name. Did you mean 'price'",
        ),
        ("  price: {}", "", 4, "The target 'price' has no head"),
        ("kind: {}", "kind: {loss: huber}", 7, "the loss needs numbers"),
        ("price: {}", "price: {loss: cross_entropy}", 8, "the loss needs classes"),
        ("kind: {}", "kind: {layers: [linear, softmax]}", 7, "cross_entropy takes logits"),
        (
            "kind: {}",
            "kind: {layers: {linear: {output_size: 2}}}",
            7,
            "The head gives (2), but the target has 3",
        ),
        ("kind: {}", "kind: {positive: no}", 7, "positive is for a target with two classes"),
        ("[tanh]", "[linear]", 5, "linear needs 'output_size'"),
        ("[tanh]", "[tanh]\nloss: huber", 6, "Each head has its own loss"),
        ("[tanh]", "[tanh]\ntraining: {early_stopping: {metric: f1}}", 6, "Say whose f1"),
        ("[tanh]", "[tanh]\ntraining: {early_stopping: {metric: f1, head: price}}", 6, "has no f1"),
        ("[tanh]", "[tanh]\ntraining: {early_stopping: {head: x}}", 6, "There is no head 'x'"),
        ("  table:", "  series:", 6, "Only a table can have heads. A series"),
    ],
)
def test_faults_are_refused_with_their_lines(tmp_path, old, new, line, message):
    write_table(tmp_path / "table.csv", columns())
    (path := tmp_path / "c.yaml").write_text(CONFIG.replace(old, new))
    with pytest.raises(ConfigError, match=rf"c.yaml:{line}:\d+: .*{re.escape(message)}"):
        trainer.validate(path, observer=Observer())


@pytest.mark.parametrize(
    ("targets", "losses"),
    [
        (["kind", "price"], {"kind": "cross_entropy", "price": "mean_squared_error"}),
        (["price", "flag"], {"price": "mean_squared_error", "flag": "cross_entropy"}),
        (["price", "x"], {}),
    ],
)
def test_init_drafts_heads_where_the_kinds_differ(tmp_path, targets, losses):
    path = write_table(tmp_path / "table.csv", columns() | {"flag": np.arange(ROWS) % 7 % 2})
    config = yaml.safe_load(trainer.init(path, target=targets, observer=Observer()))
    assert {name: head["loss"] for name, head in config.get("heads", {}).items()} == losses
    assert not losses or list(config)[1:3] == ["layers", "heads"]
    config["data"]["table"]["path"] = str(path)
    described = trainer.validate(write_config(tmp_path / "c.yaml", config), observer=Observer())
    assert list(described.get("heads", ())) == list(losses)
