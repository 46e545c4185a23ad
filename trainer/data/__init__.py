"""Files to typed columns; splits; and the record of what a model remembers of its data."""

from trainer.data.needs import Needs
from trainer.data.notes import Notes, Progress
from trainer.data.preprocessing import Preprocessing, RawInput, Target

__all__ = ["Needs", "Notes", "Preprocessing", "Progress", "RawInput", "Target"]
