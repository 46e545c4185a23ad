import typing

import pytest

import trainer
from tests.pretrained.tiny_images import resnet, write_photos
from tests.samples import ROOT
from tests.typed import has_type
from trainer.model import describe_file


@pytest.mark.parametrize("name", ["penguins", "sunspots-lstm"])
def test_scores_and_descriptions_are_dicts_of_their_declared_types(name, workspace):
    config = ROOT / f"configs/{name}.yaml"
    run = trainer.train(config, overrides={"training.epochs": 1}, backend="reference")
    assert has_type(run.metrics["test"], trainer.Scores)
    assert not has_type({"acuracy": 1.0}, trainer.Scores)
    descriptions = [trainer.validate(config), trainer.validate(config, data=False)]
    descriptions += [describe_file(path) for path in (run.model_path, *run.folder.glob("*.checkpoint"))]
    descriptions.append(trainer.validate(ROOT / "configs/sunspots-lstm.yaml"))
    write_photos()
    layers = [{"pretrained": {"model": str(resnet("body"))}}, "linear"]
    descriptions.append(trainer.validate({"data": {"images": {"path": "photos"}}, "layers": layers}))
    folds = {"training.epochs": 1, "split": {"folds": 2}}
    blend = trainer.train(ROOT / "configs/penguins.yaml", overrides=folds, backend="reference", out="blend")
    descriptions.append(describe_file(blend.model_path))
    descriptions += descriptions[-1]["members"].values()
    assert all(has_type(each, trainer.Description) for each in descriptions)
    assert set().union(*descriptions) == set(typing.get_type_hints(trainer.Description))
