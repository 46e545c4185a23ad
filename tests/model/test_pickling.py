import copy
import pickle

import numpy as np
import pytest

import trainer
from tests.samples import table_columns, table_config


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pickling")
    return trainer.train(table_config(folder), out=folder / "run", backend="reference").model_path


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_clone_predicts_the_same_with_weights_of_its_own(path, clone):
    model = trainer.load(path, backend="reference", precision="bfloat16")
    expected, other = model.predict(table_columns()).output, clone(model)
    model.set_weights({name: 0 * values for name, values in model.weights.items()})
    np.testing.assert_array_equal(other.predict(table_columns()).output, expected)
    assert (other.path, type(other._backend)) == (path, type(model._backend))


def test_a_pickle_is_the_model_file_and_is_checked_as_one(path):
    pickled, contents = pickle.dumps(trainer.load(path)), path.read_bytes()
    assert contents in pickled
    with pytest.raises(trainer.ModelFileError, match="pickled model: is damaged"):
        pickle.loads(pickled.replace(contents, contents[:-9] + b"different"))
