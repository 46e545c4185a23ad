"""`trainer tune`: a search among a config's options, scored without the test rows."""

from trainer.tuning.search import Tuning, tune

__all__ = ["Tuning", "tune"]
