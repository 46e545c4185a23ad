"""Each text family against transformers, from the raw text."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import trainer
from tests.layers.trials import exact_backend
from tests.pretrained import tiny_texts
from tests.pretrained.tiny_texts import LENGTH, TEXTS, review_config, write_reviews
from trainer import graph
from trainer.backends import open_backend
from trainer.config.loader import read_config
from trainer.data import Notes
from trainer.datasets import read_batches
from trainer.model import Model
from trainer.model.definition import network_input
from trainer.pretrained import pretrained_weights
from trainer.pretrained.family import architecture_of
from trainer.pretrained.repository import Repository
from trainer.training.plan import make_plan

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def untrained(name, backend, **options):
    write_reviews()
    plan = make_plan(read_config(review_config(model=name, **options)), trainer.Observer())
    for weight, values in pretrained_weights(plan.network, (), trainer.Observer()).items():
        backend.write(plan.network.weights[weight].variable, np.asarray(values))
    return Model(plan.definition, plan.network, backend)


def their_output(name, model, texts, length, pooling, prefix=""):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    texts = [prefix + text for text in texts]
    batch = tokenizer(texts, padding=True, truncation=True, max_length=length, return_tensors="pt")
    states, mask = (
        model(batch.input_ids, batch.attention_mask).last_hidden_state,
        batch.attention_mask[..., None],
    )
    if pooling == "cls":
        return states[:, 0]
    mean = (states * mask).sum(1) / mask.sum(1)
    return torch.nn.functional.normalize(mean) if pooling == "unit mean" else mean


@pytest.mark.parametrize(
    "family, pooling, prefix",
    [
        ("old_cased_bert", "cls", ""),
        ("distilbert", "cls", ""),
        ("minilm", "unit mean", ""),
        ("e5", "unit mean", "query: "),
    ],
)
def test_outputs_and_gradients_match_transformers(workspace, family, pooling, prefix):
    getattr(tiny_texts, family)("tiny")
    backend = exact_backend()
    model = untrained("tiny", backend)
    preprocessing, upstream = model.definition.preprocessing, np.random.default_rng(0).normal(size=8)
    raw, encoded = network_input(preprocessing, model.network)
    output = model.network.layer_output(encoded, "body")
    variables = [each for each in model.network.trainable if each.name.startswith("body.")]
    gradients = graph.gradients((output * graph.constant(upstream, "float")).sum(), variables)
    (examples,) = read_batches(preprocessing, {"review": TEXTS}, notes=Notes())
    program = backend.compile(graph.Computation(list(raw.values()), [output, *gradients]), len(TEXTS))
    ours, *our_gradients = program.run(*examples.inputs(), rows=len(TEXTS))

    twin = transformers.AutoModel.from_pretrained("tiny").double()
    expected = their_output("tiny", twin, TEXTS, LENGTH, pooling, prefix)
    assert_allclose(ours, expected.detach(), atol=1e-5)
    (expected * torch.tensor(upstream)).sum().backward()
    theirs = {name: each.grad.numpy() for name, each in twin.named_parameters() if each.grad is not None}
    sources = architecture_of(Repository("tiny")).sources()
    # All but the word table, and the token types, which are part of the positions.
    assert len(variables) == 3 + 2 * 12
    for variable, gradient in zip(variables, our_gradients, strict=True):
        names, convert = sources[variable.name.removeprefix("body.")]
        wanted = theirs[names[0]] if "positions" in variable.name else convert(*map(theirs.get, names))
        assert_allclose(gradient, wanted, atol=1e-5 * max(abs(wanted).max(), 1))


@pytest.mark.real_weights
@pytest.mark.parametrize(
    "name, length, pooling, prefix",
    [
        ("sentence-transformers/all-MiniLM-L6-v2", 256, "unit mean", ""),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 128, "mean", ""),
        ("intfloat/e5-small-v2", 512, "unit mean", "query: "),
        ("distilbert/distilbert-base-uncased", 512, "cls", ""),
        ("google-bert/bert-base-cased", 512, "cls", ""),
    ],
)
def test_real_weights_match_transformers_from_the_text(workspace, name, length, pooling, prefix):
    model, texts = untrained(name, open_backend("native", 1, None), frozen=True), [*TEXTS, "<s> a <pad>"]
    twin = transformers.AutoModel.from_pretrained(name)
    with torch.no_grad():
        expected = torch.cat([their_output(name, twin, [text], length, pooling, prefix) for text in texts])
    assert_allclose(model.predict({"review": texts}, layer="body").output, expected, atol=1e-4)
