import pytest

from trainer.backends.native.autotuner import ThreadAutotuner


@pytest.mark.parametrize("helpers_are_quicker", [True, False])
def test_a_small_step_mostly_takes_the_quicker_way_and_still_tries_the_other(helpers_are_quicker):
    autotuner, choices = ThreadAutotuner(100_000), []
    for _ in range(64):
        choices.append(autotuner.wants_helpers(100))
        autotuner.record(choices[-1], 100, 1.0 if choices[-1] == helpers_are_quicker else 2.0)
    assert choices[16:].count(not helpers_are_quicker) == 3


def test_a_short_run_stays_alone_and_a_long_step_is_always_shared():
    assert not ThreadAutotuner(100_000).wants_helpers(1)
    assert ThreadAutotuner(5_000_000).wants_helpers(1)


def test_a_slow_first_step_with_helpers_does_not_keep_them_from_whole_epochs():
    autotuner = ThreadAutotuner(500_000)
    autotuner.record(True, 1, 5.0)
    autotuner.record(False, 1, 1.0)
    assert not autotuner.wants_helpers(1)
    assert autotuner.wants_helpers(500)
    autotuner.record(True, 500, 250.0)
    autotuner.record(False, 500, 500.0)
    assert autotuner.wants_helpers(500)
