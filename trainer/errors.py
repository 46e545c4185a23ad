"""The exceptions that users see. Each has a message fit to print and an exit status."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass


class TrainerError(Exception):
    """Base of every error that is reported without a traceback."""

    exit_status = 1


class InputError(TrainerError):
    """Something that the user supplied cannot be used."""

    exit_status = 2


class DataError(InputError):
    """A data file or array cannot be used."""


class CellError(DataError):
    """Bad data whose place is known. `row` counts from 1, and in a file of text it is the line."""

    def __init__(self, message: str, row: int | None = None, column: str | None = None) -> None:
        super().__init__(message)
        self.row, self.column = row, column

    @staticmethod
    def at(row: int, column: str, problem: str) -> "CellError":
        return CellError(f"Row {row:,}, column '{column}': {problem}", row, column)


class ModelFileError(InputError):
    """A model file or checkpoint cannot be used."""


class TrainingError(TrainerError):
    """A run that had started failed."""


class DeviceError(TrainerError):
    """A GPU ran out of memory, or stopped working."""


class Interrupted(KeyboardInterrupt):
    """A signal or a closed output stopped a run, after its checkpoint was saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("Stopped, and saved a checkpoint. Continue with --resume.")
        self.exit_status = 128 + signal_number


class TrainerWarning(UserWarning):
    """The result may be wrong unless the user acts."""


class TrainerNote(UserWarning):
    """What was done with the data, such as missing values filled in."""


@dataclass(frozen=True, order=True)
class Place:
    """A position in a config. Line and column count from 1, and are 0 where there is no file."""

    source: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return f"{self.source}:{self.line}:{self.column}" if self.line else self.source


@dataclass(frozen=True)
class Fault:
    """One thing wrong with a config."""

    place: Place
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class ConfigError(InputError):
    """Everything found wrong with a config, in the order of the file."""

    def __init__(self, *faults: Fault) -> None:
        super().__init__(*faults)
        self.faults = tuple(sorted(dict.fromkeys(faults), key=lambda fault: fault.place))

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the choice nearest to `word`, or "" if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    word = word[:100].lower()
    completions = [choice for choice in by_lower_case if len(word) > 2 and choice.startswith(word)]
    nearest = sorted(completions, key=len) or difflib.get_close_matches(word, by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
