import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hf_fewprompt.estimators.calibration import scale_after
from hf_fewprompt.fitting.options import FitOptions
from hf_fewprompt.fitting.recipe import plan, resolve_recipe
from hf_fewprompt.fitting.task import read_task


def epochs_for(rows, labels, **options):
    return plan(rows, labels, "lora", FitOptions(**options))[0].epochs


@given(st.integers(2, 400), st.integers(2, 5))
def test_one_more_row_never_switches_a_starters_training_on(rows, labels):
    fewer, more = (plan(count, labels, "lora", FitOptions(), earlier_rows=10_000) for count in (rows, rows + 1))
    for before, after in zip(fewer, more, strict=True):
        assert after.epochs - before.epochs < 0.03
        assert rows > 80 or before.epochs == 0


@pytest.mark.parametrize(
    ("rows", "labels", "epochs"), [(8, 2, 24), (32, 2, 8), (45, 15, 8), (240, 15, 4), (385, 77, 4), (5000, 2, 2)]
)
def test_default_epochs(rows, labels, epochs):
    assert epochs_for(rows, labels) == epochs


def test_epochs_that_were_asked_for_are_not_cut():
    assert epochs_for(240, 15, epochs=20) == 20


@given(st.floats(0.5, 50), st.integers(2, 100), st.floats(0, 40))
def test_scores_are_never_scaled_up_and_more_labels_scale_them_no_less(epochs, labels, margin):
    few, many = (scale_after(epochs, margin * torch.eye(count)) for count in (labels, labels + 1))
    assert 0 < many <= few + 1e-6
    assert few <= 1


@pytest.mark.parametrize(("labels", "margin", "scale"), [(2, 20, 0.4), (5, 20, 0.4), (15, 20, 0.24), (15, 2, 1)])
def test_the_scale_after_eight_epochs(labels, margin, scale):
    assert scale_after(8, margin * torch.eye(labels)) == pytest.approx(scale, abs=0.005)


def recipe_for(rows, labels, size, more=None, **given):
    """From the shipped general starter, of which only the config is read."""
    texts = (f"{n} about the card".ljust(size, "s") for n in range(rows))
    examples = [{"text": text, "label": f"topic {n % labels}", **(more or {})} for n, text in enumerate(texts)]
    options = FitOptions(language="en", **given)
    return resolve_recipe(read_task(examples, options), options)


@pytest.mark.parametrize(
    ("rows", "labels", "size", "prompt", "sentence"),
    [
        (32, 4, 200, 8, 4),
        (160, 32, 90, 3, 3),
        (160, 32, 350, 1, 2),
        (160, 32, 600, 0, 2),
        (40, 5, 2500, 0, 2),
        (750, 150, 40, 1, 2),
    ],
)
def test_a_run_from_the_general_starter_is_short_in_steps_and_in_text(rows, labels, size, prompt, sentence):
    recipe = recipe_for(rows, labels, size)
    assert (recipe.prompt.epochs, recipe.sentence.epochs, recipe.prompt.rate_share) == (prompt, sentence, 1)


def test_frozen_encoders_stay_frozen():
    recipe = recipe_for(160, 32, 90, tuning="prompt")
    assert recipe.prompt.epochs == recipe.sentence.epochs == 0


@pytest.mark.parametrize(
    "given",
    [
        {"epochs": 4},
        {"learning_rate": 1e-4},
        {"start_from": "none"},
        {"sentence_backbone": "none"},
        {"multi_label": True},
        {"more": {"text_pair": "a second text"}},
        {"more": {"aspect": "the card"}},
        {"labels": 9},
    ],
)
def test_no_other_run_is_shortened(given):
    assert recipe_for(**{"rows": 160, "labels": 32, "size": 600, **given}).prompt.epochs >= 4
