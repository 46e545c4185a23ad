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


def forecast(history, season, horizon=4, backend=None, longer_season=1):
    history = np.atleast_2d(history).astype(np.float32)
    x = placeholder_like("x", history)
    output = smoothing_forecast(x, ~graph.is_nan(x), season, horizon, longer_season)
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
        # Half of the forecast is damped, so it falls a little short of a line.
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
    assert_allclose(forecast(series[:-72], 24, 72, longer_season=168)[0], series[-72:], rtol=0.05)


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
