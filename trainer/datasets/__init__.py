"""From a config or a model, and raw data, to examples: a module for each source."""

from trainer.datasets.examples import Dataset, Examples
from trainer.datasets.loading import check_options, data_paths, declared_input_shape, load_dataset
from trainer.datasets.prediction import read_batches, read_labelled

__all__ = [
    "Dataset",
    "Examples",
    "check_options",
    "data_paths",
    "declared_input_shape",
    "load_dataset",
    "read_batches",
    "read_labelled",
]
