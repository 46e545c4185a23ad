"""Which recipe free text gets. No test here downloads a model."""

import csv
import re

import numpy as np
import pytest
import yaml

import trainer
from tests.pretrained import tiny_images, tiny_texts
from trainer.drafting import texts
from trainer.drafting.languages import are_english

ENGLISH = "the film was good and I would watch it with you again but not this week".split()  # noqa: SIM905
GERMAN = "der Film ist sehr gut und ich will ihn mit dir noch einmal sehen".split()  # noqa: SIM905


@pytest.fixture(autouse=True)
def no_models(workspace, monkeypatch):
    monkeypatch.setattr("trainer.pretrained.hub.HubRepository", lambda *_: pytest.fail("It would download."))


def write(rows=400, vocabulary=ENGLISH, words=14, numbers=0, columns=("review",), **others):
    random = np.random.default_rng(0)
    table = {name: list(map(" ".join, random.choice(vocabulary, (rows, words)))) for name in columns}
    table |= {f"x{index}": random.normal(size=rows) for index in range(numbers)}
    table |= others | {"y": random.choice(["a", "b"], rows)}
    with open("t.csv", "w", newline="") as file:
        csv.writer(file).writerows([table, *zip(*table.values(), strict=True)])


def drafted(**arguments):
    """The heading, and the options of the pretrained layers."""
    text = trainer.init(
        "t.csv", target="y", output="c.yaml", overwrite=True, observer=trainer.Observer(), **arguments
    )
    layers = [each for each in yaml.safe_load(text)["layers"] if isinstance(each, dict)]
    return text.partition("\n\n")[0].replace("\n# ", " "), [
        each["pretrained"] for each in layers if "pretrained" in each
    ]


def test_free_text_is_tuned_and_the_draft_tells_the_download_and_the_time():
    write()
    heading, bodies = drafted()
    assert bodies == [{"model": "sentence-transformers/all-MiniLM-L6-v2"}]
    assert "downloads it once (91 MB)" in heading and "should take about" in heading


def test_a_smaller_budget_tunes_less_and_names_the_one_that_tunes_all():
    write(words=100)
    whole, found = drafted(budget=1000), []
    for budget in (65, 44, 33, 14, 4):
        heading, bodies = drafted(budget=budget)
        found.append(bodies[0].get("tuned_blocks", bodies[0].get("frozen", "all")) if bodies else "bag")
    assert found == ["all", 3, 2, True, "bag"]
    assert drafted(budget=int(re.search(r"best recipe, pass --budget (\d+)", heading)[1])) == whole


def test_init_says_nothing_of_a_bag_that_it_does_not_draft(command):
    write(vocabulary=[f"the{number}" for number in range(300)])
    with open("t.csv", "a") as file:
        file.write(" ".join(f"the{number}" for number in range(300)) + ",a\n")
    assert "n-grams" not in command("init", "t.csv", "--target", "y").stderr


def test_very_few_rows_get_a_frozen_model():
    write(rows=80)
    assert drafted()[1][0]["frozen"]


def test_other_languages_get_the_multilingual_model():
    write(vocabulary=GERMAN)
    heading, (body,) = drafted()
    assert "multilingual" in body["model"] and "(480 MB)" in heading


@pytest.mark.parametrize(
    "sample, expected",
    [
        (
            [
                "I can't find my card",
                "Caf\u00e9 payment was declined, why?",
                "top up failed \N{POUTING FACE}",
            ],
            True,
        ),
        (["Stocks fall as oil rises", "Los Angeles votes for a new mayor of the city"], True),
        (["Ik heb de kaart niet, is dat normaal?"], False),
        (["Saya tidak suka film ini"], False),
        (["Bidhaa imefika mapema, asante sana"], False),
        (["\u8fd9\u90e8\u7535\u5f71\u5f88\u597d"], False),
        (["The film was good"] * 4 + ["La pel\u00edcula es muy buena"], False),
    ],
)
def test_english_is_told_from_other_languages_and_from_a_mixture(sample, expected):
    assert are_english(sample) == expected


@pytest.mark.parametrize("words, numbers, count", [(7, 8, 0), (7, 2, 1), (30, 8, 1)])
def test_a_short_text_beside_many_columns_is_a_bag(words, numbers, count):
    write(words=words, numbers=numbers)
    heading, bodies = drafted()
    assert len(bodies) == count and "Read as free text" in heading


@pytest.mark.parametrize(
    "arguments",
    [
        {"from_scratch": True},
        {"overrides": {"data.features.columns.review": "ngrams"}},
        {"overrides": {"data.features.text_size": 16}},
        {"overrides": {"layers": ["linear"]}},
    ],
)
def test_the_user_can_ask_for_the_bag(arguments):
    write()
    heading, bodies = drafted(**arguments)
    assert not bodies and "download" not in heading


@pytest.mark.parametrize("has_photos", [False, True])
def test_a_draft_of_two_texts_shares_one_model_and_is_valid(workspace, monkeypatch, has_photos):
    model = str(workspace / tiny_texts.minilm("tiny"))
    monkeypatch.setattr(texts, "ENGLISH", texts.Encoder(model, 2, 24, 15, 1))
    photos = {"photo": tiny_images.write_photos(count=20) * 15} if has_photos else {}
    write(300, numbers=1, columns=("review", "encoder"), **photos)
    first, second = [each for each in drafted()[1] if each["model"] == model]
    assert second["share"] == first["name"] and first.get("frozen", False) == has_photos
    assert trainer.validate("c.yaml", observer=trainer.Observer())["layers"]
