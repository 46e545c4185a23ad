"""Files to arrays; splits; and statistics and vocabularies from training rows."""

from trainer.data.examples import Dataset, Examples, Needs
from trainer.data.features import describe_columns
from trainer.data.loading import check_options, data_paths, declared_input_shape, load_dataset
from trainer.data.notes import Notes, Progress
from trainer.data.prediction import read_batches, read_labelled
from trainer.data.preprocessing import Preprocessing, RawInput, Target
from trainer.data.survey import ColumnSurvey, survey_table

__all__ = [
    "ColumnSurvey",
    "Dataset",
    "Examples",
    "Needs",
    "Notes",
    "Preprocessing",
    "Progress",
    "RawInput",
    "Target",
    "check_options",
    "data_paths",
    "declared_input_shape",
    "describe_columns",
    "load_dataset",
    "read_batches",
    "read_labelled",
    "survey_table",
]
