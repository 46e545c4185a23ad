"""The classical forecast, on series whose continuation is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.layers.trials import exact_backend, placeholder_like
from trainer import graph
from trainer.layers.smoothing import smoothing_forecast

pytest_plugins = ["tests.backends_under_test"]
STEPS = np.arange(52.0)
QUARTERS = np.resize([0.5, 1.5, 1.2, 0.8], len(STEPS))


def forecast(history, season, horizon=4, backend=None, longer_seasons=(), part=0):
    history = np.atleast_2d(history).astype(np.float32)
    x = placeholder_like("x", history)
    output = smoothing_forecast(x, ~graph.is_nan(x), season, horizon, longer_seasons)[part]
    program = (backend or exact_backend()).compile(graph.Computation([x], [output]), len(history))
    return program.run(history, rows=len(history))[0]


@pytest.mark.parametrize(
    ("series", "season", "tolerance"),
    [
        (7 + 0 * STEPS, 4, 1e-6),
        (0 * STEPS, 4, 1e-6),
        (1e9 * QUARTERS, 4, 0.01),
        (10 * QUARTERS - 10, 4, 0.01),
        (100.0 * (STEPS % 7 > 0), 7, 0.01),
        # Part of the forecast is damped, so it falls a little short of a line.
        (50 + STEPS, 1, 0.01),
        ((50 + STEPS) * QUARTERS, 4, 0.015),
    ],
    ids=["constant", "zero", "huge", "negative", "closed-days", "line", "growing-seasons"],
)
def test_a_regular_series_is_continued(series, season, tolerance):
    assert_allclose(forecast(series[:-4], season)[0], series[-4:], atol=tolerance * np.abs(series).max())


def test_padding_changes_nothing_and_a_gap_little():
    series = (50 + STEPS) * QUARTERS + np.random.default_rng(0).normal(size=len(STEPS))
    padded, with_gap = np.append(np.full(30, np.nan), series), np.where(abs(STEPS - 30) < 4, np.nan, series)
    assert_allclose(forecast(padded, 4), forecast(series, 4), rtol=1e-5)
    assert_allclose(forecast(with_gap, 4), forecast(series, 4), rtol=0.01)


def test_a_longer_season_is_fitted_too():
    hours = np.arange(24 * 7 * 5)
    series = (2 + np.sin(hours * np.pi / 12)) * np.where(hours // 24 % 7 < 5, 100, 50)
    assert_allclose(forecast(series[:-72], 24, 72, longer_seasons=[168])[0], series[-72:], rtol=0.05)


def test_noise_is_not_taken_for_a_season():
    noise = np.random.default_rng(0).normal(size=(100, 36))
    assert forecast(100 + noise, 12, 12).std(axis=1).mean() < 0.15


@pytest.mark.slow_on_gpu
def test_backends_agree_on_full_short_and_empty_windows(compiled_backend):
    history = (50 + STEPS) * QUARTERS + np.random.default_rng(0).normal(size=(4, len(STEPS)))
    history[1, :-6] = history[2, :-1] = history[3] = np.nan
    expected = forecast(history, 4)
    assert_allclose(expected[2:], [[history[2, -1]] * 4, [0] * 4], rtol=1e-6)
    assert_allclose(forecast(history, 4, backend=compiled_backend), expected, rtol=1e-4)


def test_three_values_have_no_trend():
    assert np.ptp(forecast([np.nan] * 20 + [65, 57, 50], 7, 14)) < 1
    assert 50 <= forecast([np.nan] * 20 + [65, 57, 50], 7, 14).min() <= 58


def test_a_spike_at_the_end_is_not_followed_but_a_lasting_shift_is():
    series = 100 + np.random.default_rng(0).normal(size=(2, 60))
    series[0, -1] = 150
    series[1, -6:] += 50
    assert_allclose(forecast(series, 1, 8)[:, -1], [100, 150], rtol=0.05)


def test_a_season_that_has_changed_is_followed():
    series = 100 * np.append(np.resize(QUARTERS, 40), np.resize(QUARTERS[::-1], 20))
    assert_allclose(forecast(series, 4)[0], series[-4:], rtol=0.04)


def test_a_passing_departure_dies_away():
    noise, series = np.random.default_rng(0).normal(size=(50, 300)), np.zeros((50, 300))
    for step in range(1, 300):
        series[:, step] = 0.7 * series[:, step - 1] + noise[:, step]
    first, last = (np.polyfit(series[:, -1], each, 1)[0] for each in forecast(series, 1, 24).T[[0, -1]])
    assert first == pytest.approx(0.7, abs=0.1)
    assert abs(last) < 0.25


def test_the_std_is_that_of_the_errors_at_each_step():
    noise = np.random.default_rng(0).normal(size=(100, 200))
    assert_allclose(forecast(100 + noise, 1, 9, part=1).mean(axis=0), 1, rtol=0.15)
    walk = forecast(100 + noise.cumsum(axis=1), 1, 9, part=1)
    assert_allclose(walk.mean(axis=0), np.sqrt(np.arange(1, 10)), rtol=0.15)
