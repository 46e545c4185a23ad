import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from tests.data.helpers import inputs_of, load_text, rows_text
from trainer import graph
from trainer.backends import open_backend
from trainer.datasets.examples import gather
from trainer.features import features_of
from trainer.graph import BATCH

ENCODINGS = ["standard", "log", "quantile", "piecewise_linear", "robust"]
GRAPH_TYPES = {"float32": "float", "int32": "int", "uint8": "byte"}


def run(arrays, build):
    """The outputs of `build(raw)` for a batch of arrays, on which both backends must agree."""
    raw = {
        name: graph.placeholder(name, (BATCH, *array.shape[1:]), GRAPH_TYPES[array.dtype.name])
        for name, array in arrays.items()
    }
    rows = len(next(iter(arrays.values())))
    computation = graph.Computation(list(raw.values()), build(raw))
    expected, native = (
        open_backend(name).compile(computation, rows).run(*arrays.values(), rows=rows)
        for name in ("reference", "native")
    )
    for actual, wanted in zip(native, expected, strict=True):
        # Native code fuses multiplications with additions, and has its own logarithm.
        assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6)
    return expected


def numbered_table(name, shape):
    return graph.constant(np.arange(np.prod(shape), dtype=float).reshape(shape))


def features(dataset, source=None):
    preprocessing = dataset.preprocessing
    arrays = dataset.train.arrays if source is None else inputs_of(preprocessing, source)
    (result,) = run(arrays, lambda raw: [features_of(preprocessing).encode(raw, numbered_table)["input"]])
    assert result.shape[1:] == features_of(preprocessing).shape
    return result


def one_column(folder, values, encoding, **options):
    text = rows_text("x,y", [(value, row % 2) for row, value in enumerate(values)])
    return load_text(folder, text, features={"numbers": encoding, **options})


def standardized(values):
    return (values - np.mean(values)) / np.std(values)


VALUES = np.array([-3.0, 0, 0, 1, 10, 100])


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [
        ("standard", standardized(VALUES)),
        ("log", standardized(np.sign(VALUES) * np.log1p(abs(VALUES)))),
        ("quantile", standardized(np.array([1, 2.5, 2.5, 4, 5, 6]))),
    ],
)
def test_one_feature_encodings(tmp_path, encoding, expected):
    assert_allclose(features(one_column(tmp_path, VALUES, encoding))[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("values", "scaled"),
    [([1, 2, 3, 6, 4003], [-0.5, -0.25, 0, 0.75, 1000]), ([0, 0, 0, 0, 8], [0, 0, 0, 0, 2])],
)
def test_robust_numbers_are_scaled_by_their_quartiles_and_softly_clipped(tmp_path, values, scaled):
    expected = scaled / np.sqrt(1 + np.square(scaled) / 9)
    assert_allclose(features(one_column(tmp_path, values, "robust"))[:, 0], expected, atol=1e-6)


def test_periodic_numbers_and_their_gradients_match_pytorch(tmp_path):
    dataset, random = one_column(tmp_path, VALUES, "periodic"), np.random.default_rng(0)
    ours, theirs = {}, {}

    def parameter(name, shape, initializer):
        values = initializer(shape, random)
        ours[name], theirs[name] = graph.constant(values), torch.tensor(values, requires_grad=True)
        return ours[name]

    def build(raw):
        encoded = features_of(dataset.preprocessing).encode(raw, parameter)["input"]
        # Scaled so that the gradients are of the size of the values, which the tolerance is for.
        return [encoded, *graph.gradients((encoded * encoded).sum() / 20, list(ours.values()))]

    found = run(dataset.train.arrays, build)
    x = torch.tensor(features(one_column(tmp_path, VALUES, "robust")))
    waves = torch.sin(2 * torch.pi * x * theirs["frequencies"] + theirs["phases"])
    encoded = torch.cat([x, waves @ theirs["mixes"][0]], 1)
    gradients = torch.autograd.grad(encoded.square().sum() / 20, list(theirs.values()))
    assert features_of(dataset.preprocessing).shape == (4,)
    for actual, expected in zip(found, [encoded.detach(), *gradients], strict=True):
        assert_allclose(actual, expected, atol=1e-5)


def test_piecewise_linear_is_one_centred_ramp_a_bin(tmp_path):
    dataset = one_column(tmp_path, [0, 1, 1, 5], "piecewise_linear")
    ramps = np.array([[0, 0], [0.5, 0], [1, 0.25], [1, 1]])
    assert_allclose(features(dataset, {"x": [-9, 0.5, 2, 9]}), ramps - [0.75, 0.25])
    many = features(one_column(tmp_path, np.arange(500) ** 2, "piecewise_linear", bins=8))
    assert_allclose(many.mean(axis=0, dtype=float), np.zeros(8), atol=1e-6)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_missing_values_take_the_median_and_a_flag(tmp_path, encoding):
    result = features(one_column(tmp_path, [1, 2, 9, ""], encoding))
    assert_array_equal(result[3, :-1], result[1, :-1])
    assert_array_equal(result[:, -1], [-0.25, -0.25, -0.25, 0.75])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_constant_column_is_zero_whatever_comes_later(tmp_path, encoding):
    assert_array_equal(
        features(one_column(tmp_path, [7, 7], encoding), {"x": [7, 1e300, None]}), np.zeros((3, 1))
    )


@pytest.mark.parametrize("encoding", ["standard", "quantile", "piecewise_linear", "robust"])
@pytest.mark.parametrize(("offset", "unit"), [(1e12, 0.25), (0, 1e200), (0, 1e-200)])
def test_numbers_beyond_float32_encode_as_ordinary_ones(tmp_path, encoding, offset, unit):
    dataset = one_column(tmp_path, offset + VALUES * unit, encoding)
    assert_allclose(features(dataset), features(one_column(tmp_path, VALUES, encoding)), atol=1e-5)
    assert_array_equal(features(dataset, {"x": offset + VALUES * unit}), features(dataset))
    assert np.isfinite(features(dataset, {"x": [1e308, -1e308]})).all()


def test_mixed_encodings_match_each_column_alone(tmp_path):
    columns = {encoding: np.roll(VALUES, shift) + shift for shift, encoding in enumerate(ENCODINGS[::-1])}
    text = rows_text(",".join([*columns, "y"]), zip(*columns.values(), [0, 1] * 3, strict=True))
    together = features(load_text(tmp_path, text, features={"columns": {name: name for name in columns}}))
    alone = [features(one_column(tmp_path, values, name)) for name, values in columns.items()]
    assert_array_equal(together, np.hstack(alone))


def test_categories(tmp_path):
    text = "a,b,c,y\n" + "p,r,t,0\nq,s,u,1\n" * 2
    options = {"categories": "embedding", "embedding_size": 2, "columns": {"b": "one_hot"}}
    result = features(
        load_text(tmp_path, text, features=options), {"a": ["q", "?"], "b": ["r", "?"], "c": ["t", "?"]}
    )
    assert result.tolist() == [[0, 1, 0, 4, 5, 8, 9], [1, 0, 0, 0, 1, 6, 7]]


def test_the_graph_does_not_grow_with_the_columns(tmp_path):
    def graph_size(width):
        header = ",".join(f"n{index},c{index}" for index in range(width)) + ",y"
        rows = [[row, "ab"[row % 2]] * width + [row % 2] for row in range(6)]
        fitted = load_text(
            tmp_path, rows_text(header, rows), features={"numbers": "piecewise_linear"}
        ).preprocessing
        raw = {
            item.name: graph.placeholder(item.name, (BATCH, *item.shape), GRAPH_TYPES[item.dtype])
            for item in features_of(fitted).raw_inputs
        }
        return len(graph.ancestors([features_of(fitted).encode(raw, numbered_table)["input"]]))

    assert graph_size(2) == graph_size(200)


@pytest.mark.parametrize("series", [{}, {"kind": "series", "window": 4, "horizon": 3}])
def test_gathered_targets_are_scaled_and_decode_to_the_users_units(tmp_path, series):
    values = np.random.default_rng(0).normal([1e4, 0, 5], [1e3, 0.01, 1], (40, 3))
    dataset = load_text(tmp_path, rows_text("a,b,x", values), target=["a", "b"], **series)
    preprocessing, train = dataset.preprocessing, dataset.train
    stored = {name: graph.constant(array) for name, array in train.arrays.items()}

    def build(batch):
        raw = gather(preprocessing, stored, batch["rows"])
        scaled = train.task.encode(raw)
        inputs = features_of(preprocessing).encode(raw, numbered_table)["input"]
        return [raw["numbers"], inputs, scaled, *train.task.outputs(train.task.default_loss(()), raw, scaled)]

    numbers, inputs, scaled, decoded = run({"rows": train.rows}, build)
    assert_array_equal(numbers, train.take("numbers"))
    assert inputs.shape[1:] == features_of(preprocessing).shape
    assert_allclose(np.square(scaled).reshape(-1, 2).mean(axis=0), 1, rtol=1e-4)
    assert_allclose(decoded, train.targets(), rtol=1e-6, atol=1e-8)
