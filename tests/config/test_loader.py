import textwrap

import pytest

from trainer.config.loader import differences, load_config, read_config, to_yaml
from trainer.config.nodes import MAX_BYTES
from trainer.errors import ConfigError

DATA = "data: {table: {path: a.csv, target: y}}\n"
BASE = DATA + "layers: [{linear: {output_size: 4}}, relu, linear]\n"


@pytest.fixture
def load(workspace):
    def run(text, *overrides):
        (workspace / "c.yaml").write_bytes(
            text if isinstance(text, bytes) else textwrap.dedent(text).encode()
        )
        return load_config("c.yaml", overrides)

    return run


@pytest.fixture
def faults(load):
    def run(text, *overrides):
        with pytest.raises(ConfigError) as caught:
            load(text, *overrides)
        return str(caught.value).splitlines()

    return run


def test_the_schema_decides_what_is_text_and_what_is_a_number(load):
    config = load("""
        seed: 010
        data: {table: {path: a.csv, target: no, ignore: [on, 010, 1e-3, null], types: {007: category}}}
        layers: [linear]
        optimizer: {adam: {learning_rate: 1e-3}}
        training: {epochs: 1e2, batch_size: 1_024}
    """)
    assert config.data.options.target == ("no",)
    assert config.data.options.ignore == ("on", "010", "1e-3", "null")
    assert config.data.options.types == {"007": "category"}
    assert config.optimizer.options.learning_rate == 0.001
    assert (config.seed, config.training.epochs, config.training.batch_size) == (10, 100, 1024)


def test_a_bad_bare_value_is_named_by_the_key_that_was_written(faults):
    (threshold,) = faults(BASE + "threshold: 2")
    (weights,) = faults(BASE + "loss: {cross_entropy: {class_weights: [1, 0]}}")
    assert "threshold must be below 1" in threshold and "class_weights must be above 0" in weights


def test_defaults_come_from_the_schema(load):
    config = load(BASE)
    assert (config.backend, config.optimizer.kind, config.training.checkpoint_seconds) == (
        "native",
        "adam",
        60,
    )
    assert config.loss is None
    assert config.layers[2].options.output_size is None


def test_all_faults_are_reported_in_one_pass_with_their_places(faults):
    assert faults("""\
        data: {table: {path: a.csv, target: y}}
        layers:
          - linear: {outputsize: 4}
          - rleu
          - dropout: {probability: 1.5}
        training:
          epochs: 3
          epochs: 4
          batch_size: many
    """) == [
        "c.yaml:3:14: linear has no option 'outputsize'. Did you mean 'output_size'?",
        "c.yaml:4:5: 'rleu' is not a kind of layer. Did you mean 'relu'?",
        "c.yaml:5:28: probability must be below 1, but is '1.5'.",
        "c.yaml:8:3: 'epochs' is given twice, first on line 7.",
        "c.yaml:9:15: batch_size must be a whole number, but is 'many'.",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "A config is a mapping"),
        ("a,b\n1,2\n", "A config is a mapping"),
        (b"\xff\x00\x80binary", "not a YAML file"),
        (DATA, "needs 'layers'"),
        (DATA + "layers: []", "at least 1 entry"),
        (DATA + "layers:\n\t- relu", "c.yaml:3:1: This is not valid YAML"),
        (DATA + "layers:\n  - linear:\n    output_size: 3", "must be indented under 'linear:'"),
        (DATA + "layers:\n  - linear:\n    relu:", "Start each with '- '"),
        (DATA + "layers:\n\t- relu", "not tabs"),
        ("seed:\xa01\n" + BASE, "Line 1 has a no-break space"),
        (DATA + "layers: [{relu: 3}]", "relu takes no options"),
        (DATA + "layers: [linear, cross_entropy]\nloss: huber", "'loss' is given twice"),
        (BASE + "backend: nativ", "Did you mean 'native'?"),
        (BASE + "seed: 1.5", "a whole number"),
        (BASE + "seed: 99999999999999999999", "between 0 and"),
        (BASE + "optimizer: {adam: {learning_rate: .nan}}", "must be a number"),
        (BASE + "optimizer: {adam: {learning_rate: 1e999}}", "finite"),
        (BASE + "optimizer: {adam: {learning_rate: '0,001'}}", "must be a number"),
        (BASE + "---\nseed: 1", "single document"),
        (BASE + "seed: !!python/object/apply:os.getpid []", "a whole number"),
    ],
)
def test_one_mistake_gives_one_fault(faults, text, expected):
    (fault,) = faults(text)
    assert expected in fault


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BASE + "#" * MAX_BYTES, "at most 256 KiB"),
        ("layers: " + "[" * 500 + "]" * 500, "64 levels"),
        ("layers:\n" + "- " * 100_000, "64 levels"),
        (DATA + "layers: " + "[{residual: " * 25 + "relu" + "}]" * 25, "64 levels"),
        ("layers: &a [*a]", "64 levels"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50)),
            "100,000 values",
        ),
    ],
    ids=["size", "flow depth", "block depth", "depth written out", "cycle", "explosion"],
)
def test_limits(faults, text, expected):
    (fault,) = faults(text)
    assert expected in fault


@pytest.mark.parametrize(
    "text",
    [
        BASE.replace("\n", "\r\n").encode("utf-8-sig"),
        BASE.encode("utf-16"),
        BASE.replace("data: ", "data:\t"),
        BASE.replace("relu", "ReLU").replace("output_size", "outputSize").replace("layers", "Layers"),
        BASE.replace("relu", "{relu: }").replace("target: y", "target: [y]") + "training:\n",
        DATA
        + "layers: [{linear: {<<: &wide {output_size: 4}}}, relu, {linear: {<<: *wide, output_size: ~}}]",
    ],
)
def test_other_spellings_give_the_same_config(load, text):
    assert load(text) == load(BASE)


def test_the_loss_may_be_the_last_layer(load):
    assert load(DATA + "layers: [linear, cross_entropy]") == load(
        DATA + "layers: [linear]\nloss: cross_entropy"
    )


def test_a_layer_name_may_stand_beside_or_among_its_options(load):
    beside = load(DATA + "layers: [{linear: {output_size: 2}, name: out}]")
    assert beside == load(DATA + "layers: [{linear: {output_size: 2, name: out}}]")
    assert beside.layers[0].name == "out"


def test_paths_follow_the_file_and_overrides_the_working_directory(workspace):
    (workspace / "configs").mkdir()
    (workspace / "configs/c.yaml").write_text(BASE)
    table = load_config("configs/c.yaml", ["data.table.test_path=b.csv"]).data.options
    assert (table.path, table.test_path) == (str(workspace / "configs/a.csv"), str(workspace / "b.csv"))


@pytest.mark.parametrize(
    ("setting", "equivalent"),
    [
        ("training.epochs=7", BASE + "training: {epochs: 7}"),
        ("optimizer.learning_rate=0.5", BASE + "optimizer: {adam: {learning_rate: 0.5}}"),
        ("optimizer.sgd.momentum=0.5", BASE + "optimizer: {sgd: {momentum: 0.5}}"),
        ("layers.0.linear.output_size=9", BASE.replace("4", "9")),
        ("layers[0].output_size=9", BASE.replace("4", "9")),
        ("layers.1=tanh", BASE.replace("relu", "tanh")),
        ("data.table.ignore=[no, 010]", BASE.replace("target: y", "target: y, ignore: ['no', '010']")),
    ],
)
def test_set(load, setting, equivalent):
    assert load(BASE, setting) == load(equivalent)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("training.epoch=7", "--set training.epoch: training has no option 'epoch'. Did you mean 'epochs'?"),
        ("training.epochs=0", "--set training.epochs: epochs must be at least 1, but is '0'."),
        ("layers.7=relu", "--set layers.7: '7' is not a position in this list. Its 3 entries count from 0."),
        ("training.epochs", "--set training.epochs: Write PATH=VALUE, such as training.epochs=5."),
    ],
)
def test_a_bad_set_names_itself(faults, setting, expected):
    assert faults(BASE, setting) == [expected]


def test_yaml_round_trip(load):
    config = load("""
        data: {table: {path: a.csv, target: 'null', ignore: [no, 010, größe], types: {on: category}}}
        layers:
          - convolution: {channels: 2, kernel: [3, 1], padding: same}
          - residual: {layers: [{convolution: {channels: 2, kernel: 3, padding: 1}}, {relu: {name: r}}]}
    """)
    assert load(to_yaml(config)) == config


def test_differences_name_their_paths(load):
    old, new = load(BASE).plain(), load(BASE, "layers.0.output_size=5", "seed=3").plain()
    assert list(differences(old, new)) == [("seed", 0, 3), ("layers.0.linear.output_size", 4, 5)]


SMALL = {"data": {"table": {"path": "t.csv", "target": "y"}}, "layers": ["linear"]}


@pytest.mark.parametrize(
    ("section", "home"),
    [
        ({"epochs": 3}, "training.epochs"),
        ({"training": {"learning_rate": 0.1}}, "optimizer.adam.learning_rate"),
        ({"optimizer": {"learning_rate": 0.1}}, "optimizer.adam.learning_rate"),
        ({"training": {"patience": 3}}, "training.early_stopping.patience"),
    ],
)
def test_an_option_in_the_wrong_section_is_shown_its_place(section, home):
    (fault,) = read_config(SMALL | section).faults
    assert home in fault.message


def test_a_convolution_takes_its_channels_alone():
    assert read_config(SMALL | {"layers": [{"convolution": 4}]}).spec.layers[0].options.channels == 4


def test_one_override_needs_no_list():
    assert read_config(SMALL, "training.epochs=7").spec.training.epochs == 7
