from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hf_fewprompt.training.calibration import scale_after
from hf_fewprompt.training.options import FitOptions
from hf_fewprompt.training.schedule import plan


def epochs_for(rows, labels, **options):
    config = SimpleNamespace(num_labels=labels, tuning="lora")
    return plan(config, rows, FitOptions(learning_rate=1e-3, **options), gentle=False).epochs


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
