import numpy as np
import pytest
import yaml

import trainer
from tests.samples import ROOT, table_columns, write_table
from trainer.config.loader import load_config


def drafted(command, columns, *arguments):
    """The config that init writes for a table, and what init says."""
    write_table("t.csv", columns)
    said = command("init", "t.csv", "-o", "c.yaml", "--overwrite", *arguments).stderr
    return load_config("c.yaml"), said


def test_two_commands_give_a_good_model(command, workspace):
    command("init", ROOT / "data/penguins.csv", "--target", "species", "-o", "c.yaml")
    assert len((workspace / "c.yaml").read_text().splitlines()) < 60
    metrics = trainer.train("c.yaml").metrics
    assert metrics["test"]["accuracy"] > 0.95


def test_a_name_may_start_with_a_tilde(command):
    write_table("~sales.csv", {"x": np.arange(12) / 2, "y": np.arange(12) / 3})
    command("init", "~sales.csv", "--target", "y", "-o", "c.yaml")
    command("validate", "c.yaml")


def test_a_table_of_a_dozen_rows_still_learns(command):
    x = np.arange(12) / 2
    drafted(command, {"x": x, "y": 3 * x + 0.25}, "--target", "y")
    model = trainer.load(trainer.train("c.yaml").model_path)
    assert model.evaluate("t.csv")["r2"] > 0.9


@pytest.mark.parametrize(
    ("arguments", "loss", "ending"),
    [
        (["--target", "kind"], "cross_entropy", "linear"),
        (["--target", "price"], "mean_squared_error", "linear"),
        (["--target", "price", "--target", "x", "--set", "loss=huber"], "huber", "linear"),
        (["--target", "shop", "--set", "loss=binary_cross_entropy"], "binary_cross_entropy", "sigmoid"),
        (
            ["--target", "kind", "--set", "loss=negative_log_likelihood"],
            "negative_log_likelihood",
            "log_softmax",
        ),
        (["--target", "stars"], "cross_entropy", "linear"),
        (["--set", "data.target=stars", "--set", "loss=mean_squared_error"], "mean_squared_error", "linear"),
    ],
)
def test_the_task_follows_from_the_target_or_the_loss(command, arguments, loss, ending):
    config, _ = drafted(command, table_columns() | {"stars": np.arange(120) % 5}, *arguments)
    assert (config.loss.kind, config.layers[-1].kind) == (loss, ending)
    trainer.validate("c.yaml")


def test_columns_that_teach_nothing_are_left_out_and_named(command, workspace):
    rows = range(120)
    flawed = {
        "id": list(rows),
        "ticket": [f"PC{row}" if row % 4 == 0 else 1000 + 7 * row for row in rows],
        "remark": [f"Visitor {row}" for row in rows],
        "blank": [""] * 120,
        "same": ["a"] * 120,
    }
    arguments = ["--target", "kind", "--ignore", "y", "--set", "data.ignore=[x]"]
    config, said = drafted(command, table_columns() | flawed, *arguments)
    assert config.data.options.ignore == ("y", "x", *flawed)
    for sentence in ("ids: 'id', 'ticket'", "free text: 'remark'", "empty: 'blank'", "constant: 'same'"):
        assert sentence in said
        assert sentence in (workspace / "c.yaml").read_text()


@pytest.mark.parametrize("pattern", ["seen on visit {}", "这个房子很好看{}"])
def test_free_text_is_drafted_as_text(command, pattern):
    columns = table_columns() | {"remark": list(map(pattern.format, range(120))), "zip": np.arange(120) % 3}
    arguments = "--target", "kind", "--set", "data.types.zip=category", "--from-scratch"
    config, said = drafted(command, columns, *arguments)
    assert config.data.options.types == {"zip": "category", "remark": "text"}
    assert "Read as free text: 'remark'" in said
    assert list(trainer.validate("c.yaml")["named_inputs"]) == ["remark"]


@pytest.mark.parametrize(
    "pattern",
    ["+44 20 7946 {:04}", "Anna Maria Smith{}", "Berg Mr. Jan van{} Dirk", "{} Mill Road Ely CB7 4AB"],
)
def test_names_addresses_and_telephone_numbers_stay_out_of_the_model(command, pattern):
    columns = table_columns() | {"who": list(map(pattern.format, range(120)))}
    assert drafted(command, columns, "--target", "kind")[0].data.options.ignore == ("who",)


@pytest.mark.parametrize(
    ("heading", "tells", "is_text"),
    [("who", False, False), ("Full name", True, False), ("owner", True, False), ("what", True, True)],
)
def test_short_lower_case_cells_are_text_only_if_they_are_no_names(command, heading, tells, is_text):
    random, columns = np.random.default_rng(0), table_columns()
    names = ["ana", "maria", "john", "wei", "silva", "smith", "khan", "berg", "lopez", "okafor"]
    firsts = np.array(["liam", "noor", "ivan"])[np.arange(120) % 3 if tells else random.integers(3, size=120)]
    columns[heading] = [" ".join([first, *random.choice(names, 3)]) for first in firsts]
    options = drafted(command, columns, "--target", "kind")[0].data.options
    assert (options.types, options.ignore) == (({heading: "text"}, ()) if is_text else ({}, (heading,)))


def test_titles_are_text_where_the_only_other_column_is_an_id(command):
    columns = {
        "customer_id": [f"C{row // 4:04}" for row in range(120)],
        "title": [f"Red Chair Model{row}" for row in range(120)],
        "kind": table_columns()["kind"],
    }
    config, _ = drafted(command, columns, "--target", "kind")
    assert (config.split.group, config.data.options.types) == ("customer_id", {"title": "text"})


def test_a_column_that_the_user_typed_is_kept(command):
    columns = table_columns() | {"id": range(120)}
    config, _ = drafted(command, columns, "--target", "kind", "--set", "data.types.id=number")
    assert config.data.options.ignore == ()


def test_a_stray_word_is_refused_until_it_is_called_missing(command):
    columns = table_columns()
    columns["x"] = [*columns["x"][:-1], "broken"]
    write_table("t.csv", columns)
    said = command("init", "t.csv", "--target", "kind", status=2).stderr
    assert all(part in said for part in ("121", "'x'", "broken", "--set"))
    config, _ = drafted(command, columns, "--target", "kind", "--set", "data.missing=[broken]")
    assert (config.data.options.missing, config.data.options.ignore) == (("broken",), ())


def test_numbers_with_units_are_neither_categories_nor_free_text(command):
    table = table_columns()
    write_table("t.csv", table | {"x": [f"{x} mm" for x in table["x"]]})
    assert "are read as numbers" in command("init", "t.csv", "--target", "kind").stderr
    seats = [f"{row % 10 + 1}{'ABCD'[row % 4]}" for row in range(120)]
    sizes = [f"{2 ** (row % 4)} GB" for row in range(120)]
    config, _ = drafted(command, table | {"seat": seats, "size": sizes}, "--target", "kind")
    assert config.data.options.ignore == ()


def test_a_class_with_one_row_is_pointed_out(command):
    table = table_columns()
    _, said = drafted(command, table | {"shop": [*table["shop"][:-1], "nroth"]}, "--target", "shop")
    assert "single row, perhaps mistyped: 'nroth'" in said


LEAKS = {
    "recoded": ("kind", lambda table: [f"code {kind}" for kind in table["kind"]]),
    "banded": ("kind", lambda table: np.arange(120) % 3 + np.linspace(0, 0.5, 120)),
    "filled_for_one_class": (
        "shop",
        lambda table: np.where(table["shop"] == "north", table["x"].astype(str), ""),
    ),
    "logarithm": ("price", lambda table: np.log(table["price"])),
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_column_that_gives_the_target_away_is_kept_with_a_warning(command, name):
    target, make = LEAKS[name]
    table = table_columns()
    config, said = drafted(command, table | {name: make(table)}, "--target", target)
    assert f"Warning: '{name}' alone gives '{target}' away" in said
    assert config.data.options.ignore == ()


def test_merely_useful_columns_of_a_sorted_file_raise_no_warning(command):
    assert "Warning" not in command("init", ROOT / "data/penguins.csv", "--target", "species").stderr


@pytest.mark.parametrize(
    "name",
    [
        "no",
        "010",
        "null",
        "~",
        "a: b",
        "# c",
        "[d], {e}",
        "*f",
        "it's",
        'g"h',
        "größe",
        "i\nj",
        "k\u2028l: 1",
    ],
)
def test_names_of_columns_stay_text(command, workspace, name):
    def quoted(text):
        return '"' + text.replace('"', '""') + '"'

    table = table_columns()
    columns = {"x": table["x"], quoted(name): table["kind"], quoted(f"{name} id"): range(120)}
    config, _ = drafted(command, columns, "--target", name)
    assert (config.data.options.target, config.data.options.ignore) == ((name,), (f"{name} id",))
    assert yaml.safe_load((workspace / "c.yaml").read_text())["data"]["table"]["target"] == name


def test_settings_apply_before_the_data_is_read_and_after_the_draft(command, workspace):
    table = table_columns()
    rows = zip(table["x"], table["kind"], strict=True)
    (workspace / "t.csv").write_bytes("".join(f"{x},é{kind}\n" for x, kind in rows).encode("cp1252"))
    settings = [
        "data.columns=[x, 010]",
        "data.encoding=cp1252",
        "layers.3.output_size=7",
        "training.epochs=2",
    ]
    text = trainer.init("t.csv", target="010", overrides=settings, output="c.yaml")
    assert "training: {epochs: 2," in text
    config = load_config("c.yaml")
    assert (config.data.options.columns, config.layers[3].options.output_size) == (("x", "010"), 7)
    assert trainer.train("c.yaml").classes == ("é010", "éno", "éon")


def test_paths_start_from_the_config(command, workspace):
    write_table("t.csv", table_columns())
    (workspace / "configs").mkdir()
    command("init", "t.csv", "--target", "kind", "--set", "data.test_path=t.csv", "-o", "configs/c.yaml")
    options = yaml.safe_load((workspace / "configs/c.yaml").read_text())["data"]["table"]
    assert options["path"] == options["test_path"] == "../t.csv"
    assert (
        yaml.safe_load(command("init", "t.csv", "--target", "kind").stdout)["data"]["table"]["path"]
        == "t.csv"
    )


def test_a_very_wide_table_gets_no_bins(command):
    values = np.random.default_rng(0).normal(size=(600, 40)).round(3)
    config, _ = drafted(
        command, {f"c{index}": column for index, column in enumerate(values)}, "--target", "c0"
    )
    assert config.data.options.features.numbers == "standard"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["t.csv"], "--target. t.csv has 'x', 'y'"),
        (["t.csv", "--target", "knd"], "Did you mean 'kind'?"),
        (["t.csv", "--target", "kind", "--ignore", "kind"], "already the target"),
        (["t.csv", "--target", "kind", "--set", "training.epoch=3"], "Did you mean 'epochs'?"),
        (["t.csv", "--target", "kind", "--set", "data=[1]"], "--set data"),
        (["t.csv", "--target", "kind", "--set", "data.images.path=."], "--set data.images"),
        (["t.csv", "--target", "kind", "--set", "loss=huber"], "needs numbers"),
        (["t.csv", "--target", "kind", "-o", "t.csv", "--overwrite"], "is an input"),
        (["t.csv", "--target", "kind", "-o", "old.yaml"], "--overwrite"),
        (["none.csv", "--target", "kind"], "does not exist"),
        ([".", "--target", "kind"], "no column for --target"),
    ],
)
def test_mistakes_are_refused_and_change_no_file(command, workspace, arguments, message):
    write_table("t.csv", table_columns())
    (workspace / "old.yaml").write_text("seed: 1")
    before = {path: path.read_bytes() for path in workspace.iterdir()}
    assert message in command("init", *arguments, status=2).stderr
    assert {path: path.read_bytes() for path in workspace.iterdir()} == before
