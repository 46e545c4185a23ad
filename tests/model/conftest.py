import pytest

import trainer
from tests.samples import table_config


@pytest.fixture(scope="session")
def classifier_path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    return trainer.train(table_config(folder), out=folder / "run").model_path


@pytest.fixture(scope="session")
def classifier(classifier_path):
    return trainer.load(classifier_path)
