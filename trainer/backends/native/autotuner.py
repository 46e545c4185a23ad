"""Whether a run should use the helper threads. Results are the same either way, so the clock decides."""

from __future__ import annotations

# A run shorter than this is over before another thread would have woken.
_SHARED_RUN_CYCLES = 400_000
# A step longer than this always gains from threads. A shorter one can lose, where cores share no cache.
_SMALL_STEP_CYCLES = 1_000_000
_RUNS_BETWEEN_TRIALS = 16
# Waking a helper weighs on a short run, whose time thus says nothing of one that is this many times as long.
_UNLIKE_STEPS = 8


class ThreadAutotuner:
    """Keeps the latest time of a step alone and with helpers, and now and then tries the slower way again."""

    def __init__(self, cycles: float) -> None:
        self.cycles = cycles
        self.seconds = {True: 0.0, False: 0.0}
        self.steps = {True: 0, False: 0}
        self.runs = 0

    def wants_helpers(self, steps: int) -> bool:
        if self.cycles * steps < _SHARED_RUN_CYCLES or self.cycles > _SMALL_STEP_CYCLES:
            return self.cycles * steps >= _SHARED_RUN_CYCLES
        for helped, timed in self.steps.items():
            if steps >= _UNLIKE_STEPS * timed:
                return helped
        self.runs += 1
        return (self.seconds[True] <= self.seconds[False]) != (self.runs % _RUNS_BETWEEN_TRIALS == 0)

    def record(self, helped: bool, steps: int, seconds: float) -> None:
        if self.cycles * steps >= _SHARED_RUN_CYCLES:
            self.seconds[helped] = seconds / steps
            self.steps[helped] = steps
