"""What a network takes in: one class for each kind of input. See docs/adding-a-feature.md."""

from trainer.features.column import ColumnFeature, cell_types, column_class
from trainer.features.feature import Feature
from trainer.features.fitting import fit_columns
from trainer.features.inputs import Features, features_of
from trainer.features.named import named_columns

__all__ = [
    "ColumnFeature",
    "Feature",
    "Features",
    "cell_types",
    "column_class",
    "features_of",
    "fit_columns",
    "named_columns",
]
