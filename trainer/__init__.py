"""Train a neural network from one YAML file.

run = trainer.train("config.yaml")
model = trainer.load(run.model_path)
model.predict("new.csv")
"""

import importlib
from typing import TYPE_CHECKING, Any

from trainer.errors import (
    ConfigError,
    DataError,
    DeviceError,
    InputError,
    Interrupted,
    ModelFileError,
    TrainerError,
    TrainerNote,
    TrainerWarning,
    TrainingError,
)

if TYPE_CHECKING:
    from trainer.analysis.comparison import Comparison, compare
    from trainer.analysis.explanation import Explanation, explain
    from trainer.drafting import init
    from trainer.interop.export import export
    from trainer.interop.juice.conversion import import_juice
    from trainer.layers.custom.functions import layer, loss
    from trainer.model import Model, Predictions, load
    from trainer.model.contents import Description
    from trainer.model.generation import generate
    from trainer.observer import Observer
    from trainer.serving import create_app, serve
    from trainer.tasks.scores import Scores
    from trainer.training.listing import ir
    from trainer.training.run import Run, train
    from trainer.training.validate import validate
    from trainer.tuning import Tuning, tune

__version__ = "0.1.0"

__all__ = [
    "Comparison",
    "ConfigError",
    "DataError",
    "Description",
    "DeviceError",
    "Explanation",
    "InputError",
    "Interrupted",
    "Model",
    "ModelFileError",
    "Observer",
    "Predictions",
    "Run",
    "Scores",
    "TrainerError",
    "TrainerNote",
    "TrainerWarning",
    "TrainingError",
    "Tuning",
    "compare",
    "create_app",
    "explain",
    "export",
    "generate",
    "import_juice",
    "init",
    "ir",
    "layer",
    "load",
    "loss",
    "serve",
    "train",
    "tune",
    "validate",
]

# Imported on first use, so that `trainer --help` loads neither NumPy nor the compiler.
_MODULES = {
    **dict.fromkeys(("Model", "Predictions", "load"), "trainer.model"),
    **dict.fromkeys(("Run", "train"), "trainer.training.run"),
    **dict.fromkeys(("Comparison", "compare"), "trainer.analysis.comparison"),
    **dict.fromkeys(("Explanation", "explain"), "trainer.analysis.explanation"),
    **dict.fromkeys(("Tuning", "tune"), "trainer.tuning"),
    **dict.fromkeys(("create_app", "serve"), "trainer.serving"),
    **dict.fromkeys(("layer", "loss"), "trainer.layers.custom.functions"),
    "validate": "trainer.training.validate",
    "Description": "trainer.model.contents",
    "Scores": "trainer.tasks.scores",
    "Observer": "trainer.observer",
    "generate": "trainer.model.generation",
    "init": "trainer.drafting",
    "ir": "trainer.training.listing",
    "export": "trainer.interop.export",
    "import_juice": "trainer.interop.juice.conversion",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'trainer' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
