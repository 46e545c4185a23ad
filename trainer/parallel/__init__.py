"""Data-parallel training. Only a process that a launcher started with others ever imports MPI."""

from trainer.parallel.launch import join
from trainer.parallel.ranks import Ranks

__all__ = ["Ranks", "join"]
