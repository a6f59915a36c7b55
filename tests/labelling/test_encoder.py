import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from hf_fewprompt.data.examples import Example
from hf_fewprompt.labelling.embedding import encode_rows
from hf_fewprompt.labelling.encoder import Encoder

from .. import tiny


def row(text, aspect="", image=None, pair=""):
    return Example(1, text, aspect, image, None, pair)


@pytest.fixture(scope="module")
def encoder(sentence_backbone):
    return Encoder(sentence_backbone, device="cpu", precision="fp32")


def test_a_vector_is_the_plain_encoders_whatever_else_is_in_the_batch(encoder, sentence_backbone):
    tokenizer, model = AutoTokenizer.from_pretrained(sentence_backbone), AutoModel.from_pretrained(sentence_backbone)
    rows = [row("love the film"), row("the food was very good", "food"), row(""), row("Love the  film")]
    vectors = encode_rows(encoder, rows)
    for vector, text in zip(vectors, ["love the film", "food: the food was very good"], strict=False):
        with torch.no_grad():
            mean = model(**tokenizer(f"query: {text}", return_tensors="pt"))[0][0].mean(0)
        assert vector == pytest.approx((mean / mean.norm()).numpy(), abs=1e-5)
    assert not vectors[2].any()
    assert (vectors[3] == vectors[0]).all()


def test_the_end_of_a_long_text_counts_and_a_cut_is_noted(encoder):
    start, problems = "the film " * 200, {}
    love, hate, _ = encoder.encode([row(start + "love " * 90), row(start + "hate " * 90), row("a " * 40_000)], problems)
    towards_love = encoder.encode_query("love") - encoder.encode_query("hate")
    assert (love - hate) @ towards_love > 0.01
    assert (list(problems), "cut at" in problems[2]) == ([2], True)


def test_pairs_and_photos_have_blocks_of_their_own(encoder, sentence_backbone, image_text_model):
    rows, problems = (
        [row("love", pair="love"), row("love", image=tiny.photo("red"), pair="hate"), row("", image="no.png")],
        {},
    )
    wider = Encoder.for_rows(rows, sentence_backbone, image_text_model, "cpu", "fp32")
    assert (wider.parts, wider.identity != encoder.identity) == ((24, 24, 16), True)
    sizes = np.stack(
        [np.linalg.norm(block, axis=1) for block in np.split(wider.encode(rows, problems), [24, 48], 1)], 1
    )
    assert (sizes > 1e-4).tolist() == [[True, False, False], [True, True, True], [False, False, False]]
    assert (list(problems), "missing" in problems[2]) == ([2], True)
    same, different = wider.encode_labels(["same", "different"])
    assert same[24:48].sum() < different[24:48].sum()
    assert not encoder.encode_labels(["1", "2"], {"2": "music"})[0].any()
