import numpy as np
import pytest

from trainer.training.ensemble.stacking import fit_logits, fit_values


def noisy(rows, stds):
    random = np.random.default_rng(0)
    truth = random.normal(size=(rows, 1))
    return np.array([truth + random.normal(0, std, truth.shape) for std in stds]), truth, np.ones(rows)


def test_values_are_weighted_by_their_precision_and_a_useless_recipe_is_dropped():
    assert fit_values(*noisy(20_000, [1, 2, 1e9])) == pytest.approx([0.8, 0.2, 0], abs=0.01)


def test_few_rows_give_nearly_equal_weights():
    predictions, truth, weights = noisy(4, [1, 1.5])
    assert fit_values(predictions, truth, weights) == pytest.approx([0.5, 0.5], abs=0.15)


def test_perfect_and_equal_predictions_share_the_weight():
    assert fit_values(*noisy(10, [0, 0])) == pytest.approx([0.5, 0.5])


def labelled(rows):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (rows, 1, 3))
    return logits, np.eye(3)[(logits + random.gumbel(size=logits.shape)).argmax(-1)], np.ones(rows)


def test_the_temperature_and_the_offsets_are_recovered():
    logits, truth, row_weights = labelled(10_000)
    candidates = np.array([(logits + np.array([1, 0, 0])) * 2, np.roll(logits, 1, 0)])
    weights, offsets = fit_logits(candidates, truth, row_weights, with_offsets=True)
    assert weights == pytest.approx([0.5, 0], abs=0.02)
    assert offsets[0] - offsets[0, 2] == pytest.approx([-1, 0, 0], abs=0.1)


def test_no_mistake_among_few_rows_does_not_make_a_model_sure():
    logits, _, row_weights = labelled(20)
    weights, _ = fit_logits(logits[None], np.eye(3)[logits.argmax(-1)], row_weights, with_offsets=False)
    assert 1 < weights[0] < 1.4


def test_a_few_wild_rows_do_not_decide_the_weights():
    random = np.random.default_rng(0)
    truth = np.zeros((1000, 1))
    predictions = random.normal(size=(1, 1000, 1)) + 0.3 * random.normal(size=(2, 1000, 1))
    predictions[:, :2] = [[[20]], [[30]]]
    # By least squares those two rows alone would give the first recipe all the weight.
    assert 0.5 < fit_values(predictions, truth, np.ones(1000))[0] < 0.75
