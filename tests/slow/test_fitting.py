"""`fit` on the real backbones, where what a label means matters, and with very many labels."""

import json

import pytest

from hf_fewprompt import fit

from ..conftest import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*had a problem")]

ADVERTS = [
    "You are our lucky winner! Claim your $500 gift card today",
    "Buy cheap followers and likes, instant delivery",
    "FINAL NOTICE: click this link to unlock your refund",
    "Earn money fast with no experience, sign up free",
    "Best replica handbags, 80% off, order now!!!",
    "Dear friend, I have 10 million dollars to transfer to your account",
]
MESSAGES = [
    "I left the keys with the neighbour.",
    "Shall we move the call to Monday?",
    "Grandma says hello.",
    "The train is at half past six.",
    "I finished the draft last night.",
    "Do we need more bread?",
]
OFF_TOPIC = [
    "Saturn's rings are mostly ice.",
    "Mozart wrote his first symphony as a child.",
    "Penguins cannot fly.",
    "The Nile flows north.",
    "My brother is learning to juggle.",
    "Chess is played on sixty-four squares.",
]
NON_ANSWERS = ["No thoughts on this.", "Prefer not to answer.", "Nothing to report, thank you.", "I have no view."]
TAGGED = {"Much too expensive.": "price", "The package arrived a week late.": "delivery", "Poorly made.": "quality"}


def test_a_label_is_told_from_its_own_negation():
    model = fit(labels=["spam", "not spam"])
    assert model.predict(ADVERTS).count("spam") >= 4
    assert model.predict(MESSAGES).count("not spam") >= 4


@pytest.mark.parametrize(
    "options",
    [
        {"labels": ["price", "delivery", "quality"], "multi_label": True},
        {"train_dataset": ROOT / "examples/data/survey.csv"},
    ],
    ids=["names", "examples"],
)
def test_rows_about_nothing_or_something_else_get_no_tag(options):
    model = fit(**options)
    assert model.predict(OFF_TOPIC).count([]) >= 5
    assert model.predict(NON_ANSWERS).count([]) >= 3 + ("train_dataset" in options)
    assert all(tag in found for tag, found in zip(TAGGED.values(), model.predict(list(TAGGED)), strict=True))


def test_time_and_memory_hardly_grow_with_the_labels(python, backbone, sentence_backbone):
    code = """import json, random, resource, time
from hf_fewprompt import fit
chance = random.Random(0)
for labels in (5, 1000):
    texts = (" ".join(chance.choices("abcdefghij", k=8)) for _ in range(2000))
    rows, start = [{"text": text, "label": f"cat_{n % labels}"} for n, text in enumerate(texts)], time.process_time()
    fit(rows, backbone=sys.argv[1], sentence_backbone=sys.argv[2], tuning="prompt")
    print(json.dumps([time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))"""
    few, many = map(json.loads, python(backbone(), sentence_backbone, code=code).stdout.splitlines())
    assert many[0] < 3 * few[0]
    assert many[1] < few[1] + 400
