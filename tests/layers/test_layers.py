import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.backends_under_test import COMPILED_BACKENDS, open_for_test
from tests.layers.layer_cases import LAYER_CASES
from tests.layers.random_networks import assert_matches_reference, random_network
from tests.layers.trials import Trial, apply, assert_gradient, exact_backend, layer_specs
from trainer import graph
from trainer.config.schema import find_struct
from trainer.errors import ConfigError
from trainer.layers.wiring import written_layers

pytest_plugins = ["tests.backends_under_test"]


def test_every_layer_has_a_case():
    covered = {spec.kind for case in LAYER_CASES for spec in written_layers(layer_specs(case.layers))}
    assert covered == set(find_struct("layers.Layer").kinds)


@pytest.mark.parametrize("case", LAYER_CASES, ids=str)
def test_gradients_match_finite_differences(case):
    case.build()
    results = case.run(exact_backend())
    start = {name: values.astype(np.float64) for name, values in case.start().items()}

    def objective(**changed):
        return (case.run(exact_backend(), **changed)["output"] * case.upstream()).sum()

    if not case.vocabulary:
        assert_gradient(lambda x: objective(inputs=x), case.inputs(), results["gradient x"])
    for variable in case.network.trainable:
        assert_gradient(
            lambda values, name=variable.name: objective(weights={**start, name: values}),
            start[variable.name],
            results[f"gradient {variable.name}"],
        )


@pytest.mark.parametrize(
    ("name", "case"),
    [
        pytest.param(name, case, marks=[pytest.mark.thorough] * (name != "native" and place % 5 > 0))
        for name in COMPILED_BACKENDS
        for place, case in enumerate(LAYER_CASES)
    ],
    ids=str,
)
def test_layer_matches_the_reference(name, case):
    assert_matches_reference(open_for_test(name), case)


_FURTHER = [pytest.mark.slow_on_gpu, pytest.mark.thorough]


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=_FURTHER) for seed in range(4, 40))])
def test_random_network_matches_the_reference(compiled_backend, seed):
    assert_matches_reference(compiled_backend, random_network(seed), training=seed % 4 > 0)


def test_softmax_of_extreme_logits(backend):
    result = apply(backend, ["softmax"], [[100.0, 100], [-110, -110], [89, 0]])
    assert_allclose(result, [[0.5, 0.5], [0.5, 0.5], [1, 0]], atol=1e-6)


def test_softmax_gradient(backend):
    assert_allclose(apply(backend, ["softmax"], [[0.0, 0]], upstream=[1, 0])[1], [[0.25, -0.25]], atol=1e-6)


def test_tanh_gradient(backend):
    assert_allclose(apply(backend, ["tanh"], [[0.5]], upstream=2)[1], [[1.572895]], atol=1e-6)


def test_global_average_pool(backend):
    result, gradient = apply(backend, ["global_pool"], np.arange(120.0).reshape(2, 3, 4, 5), upstream=1)
    assert_allclose(result, [np.arange(27.5, 32), np.arange(87.5, 92)], rtol=1e-6)
    assert_allclose(gradient, np.full((2, 3, 4, 5), 1 / 12), rtol=1e-6)


def test_tied_maxima_keep_the_sum_of_the_gradient(backend):
    _, gradient = apply(backend, [{"max_pool": 2}], np.ones((1, 4, 4, 1)), upstream=3)
    assert_allclose(gradient.reshape(2, 2, 2, 2).sum((1, 3)), np.full((2, 2), 3))


def test_relu_has_no_slope_at_zero(backend):
    assert_array_equal(apply(backend, ["relu"], [[-1.0, 0, 1]], upstream=1)[1], [[0, 0, 1]])


@pytest.mark.parametrize("kind", ["max_pool", "average_pool"])
def test_padding_takes_no_part_in_pooling(backend, kind):
    pool = {kind: {"kernel": 3, "stride": 1, "padding": 1}}
    result, gradient = apply(backend, [pool], np.full((1, 3, 3, 1), -1e20), upstream=1)
    assert_allclose(result, np.full((1, 3, 3, 1), -1e20), rtol=1e-6)
    assert_allclose(gradient.sum(), 9, rtol=1e-6)


def test_dropout_scales_survivors_and_draws_anew_for_each_step_and_layer(backend):
    layers = [
        {"dropout": 0.2, "name": "one"},
        {"dropout": 0.2, "name": "other", "inputs": "input"},
        {"concat": {}, "inputs": ["one", "other"]},
    ]
    trial = Trial("dropout", layers, (1000,)).build()
    computation = graph.Computation([trial.x], [trial.forward.output], {trial.step: trial.step + 1})
    program, ones = backend.compile(computation, 10), np.ones((10, 1000))
    masks = np.concatenate([np.split(program.run(ones, rows=10)[0], 2, 1) for _ in range(2)]).reshape(4, -1)
    assert set(np.unique(masks)) == {0, 1.25}
    # Five standard errors of 10,000 draws.
    assert_allclose((masks == 0).mean(1), 0.2, atol=0.02)
    assert_allclose(np.corrcoef(masks), np.eye(4), atol=0.05)


def test_dropout_is_off_in_prediction(backend):
    assert_array_equal(apply(backend, [{"dropout": 0.9}], np.ones((3, 50))), np.ones((3, 50)))


def test_drop_path_drops_whole_rows_and_only_in_training(backend):
    ones = np.ones((2000, 2, 3))
    rows = apply(backend, [{"drop_path": 0.2}], ones, training=True).reshape(2000, -1)
    assert_array_equal(np.unique(rows, axis=0), [[0] * 6, [1.25] * 6])
    # Five standard errors of 2,000 draws.
    assert_allclose((rows == 0).mean(), 0.2, atol=0.045)
    assert_array_equal(apply(backend, [{"drop_path": 0.2}], ones), ones)


@pytest.mark.parametrize("layer", ["l2_norm", "rms_norm", {"group_norm": 1}], ids=str)
def test_normalizing_zeros_gives_zeros_and_a_finite_gradient(backend, layer):
    result, gradient = apply(backend, [layer], np.zeros((1, 3)), upstream=[1, 2, 4])
    assert_array_equal(result, np.zeros((1, 3)))
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize(
    "kind, axes", [("batch_norm", (0, 1, 2)), ("layer_norm", -1), ({"group_norm": 1}, (1, 2, 3))]
)
def test_normalization_survives_a_large_offset(backend, kind, axes):
    x = (np.random.default_rng(0).normal(size=(8, 6, 6, 16)) + 10_000).astype(np.float32).astype(np.float64)
    expected = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)
    # Float32 holds the mean to 0.001 here. Squaring before centring would lose the variance altogether.
    assert_allclose(apply(backend, [kind], x, training=True), expected, atol=0.005)


def test_batch_norm_on_a_single_row_keeps_its_statistics(backend):
    trial = Trial("one row", ["batch_norm"], (4,), rows=1).build()
    results = trial.run(backend)
    assert all(np.isfinite(values).all() for values in results.values())
    for name in ("batch_norm_1.running_mean", "batch_norm_1.running_variance"):
        assert_array_equal(results[f"statistic {name}"], trial.start()[name])


def test_causal_attention_does_not_see_later_steps(backend):
    x = np.random.default_rng(0).normal(size=(2, 6, 4))
    changed = np.concatenate([x[:, :4], x[:, 4:] * 50], 1)
    before, after = (
        apply(backend, [{"attention": {"heads": 2, "causal": True}}], each) for each in (x, changed)
    )
    assert_array_equal(before[:, :4], after[:, :4])
    assert not np.allclose(before[:, 4:], after[:, 4:])


def test_attention_drops_its_weights_in_training_only(backend):
    # With one step, its weight is 1 or, once dropped, 0 or 2.
    layers, x = [{"attention": {"dropout": 0.5}}], np.ones((40, 1, 4))
    plain = apply(backend, ["attention"], x)
    assert_array_equal(apply(backend, layers, x), plain)
    assert set(np.round(apply(backend, layers, x, training=True) / plain, 3).flat) == {0, 2}


def test_a_position_table_of_max_length_gives_its_first_rows(backend):
    layers, table = [{"positional_embedding": {"max_length": 5}}], np.arange(10.0).reshape(5, 2)
    result = apply(backend, layers, np.zeros((1, 3, 2)), weights={"positional_embedding_1.weight": table})
    assert_array_equal(result[0], table[:3])
    with pytest.raises(ConfigError, match="needs at most 5 steps"):
        apply(backend, layers, np.zeros((1, 6, 2)))
