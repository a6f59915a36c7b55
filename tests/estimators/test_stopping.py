import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hf_fewprompt.estimators.stopping import (
    CLOSE_CALLS,
    LEAST_MARGIN,
    MAX_REGRET,
    fit_stop,
    least_margin,
    margin_for_errors,
)
from hf_fewprompt.model.problem import MULTI_LABEL, SINGLE_LABEL


def readers(rows, noise, labels=3):
    early = torch.randn(rows, labels)
    return early, 3 * early + torch.eye(labels)[0] + noise * torch.randn(rows, labels)


@pytest.mark.parametrize("problem", [SINGLE_LABEL, MULTI_LABEL])
def test_the_estimate_recovers_the_scale_and_the_bias(problem):
    stop = fit_stop(*readers(3000, 0.0), torch.tensor([0.0, 0.5, 0.0]), problem)
    assert (stop.scale, float(stop.bias[0] - stop.bias[1]), stop.margin) == pytest.approx((3, 1, 0), abs=0.1)


@pytest.mark.parametrize("rows", [32, 2000])
def test_fresh_rows_lose_about_the_budget_and_a_worse_reader_stops_fewer(rows):
    def tried(noise):
        stop, (early, whole) = fit_stop(*readers(rows, noise), torch.zeros(3), SINGLE_LABEL), readers(20_000, noise)
        estimate, chances = stop.scale * early + stop.bias, whole.softmax(1)
        stops = SINGLE_LABEL.margin(estimate) >= stop.margin
        lost = chances.amax(1) - chances.gather(1, estimate.argmax(1, keepdim=True))[:, 0]
        return float((lost * stops).mean()), float(stops.float().mean())

    (good_loss, good_share), (bad_loss, bad_share) = (np.mean([tried(n) for _ in range(4)], 0) for n in (0.5, 2.0))
    assert max(good_loss, bad_loss) < 2.5 * MAX_REGRET
    assert good_share > 0.5 > bad_share > 0


def test_a_few_rows_that_all_agree_do_not_let_a_close_call_stop():
    assert fit_stop(*readers(32, 0.0), torch.zeros(3), SINGLE_LABEL).margin >= LEAST_MARGIN > 0


@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from([0, 0.25, 1])), min_size=1, max_size=20))
def test_the_margin_lets_the_most_rows_stop_within_the_budget(rows):
    margins, regrets = np.float32(rows).T
    allowed = [(margins >= t).sum() for t in range(11) if regrets[margins >= t].sum() <= 0.1 * len(rows)]
    assert (margins >= least_margin(margins, regrets, 0.1)).sum() == max(allowed)


@pytest.mark.parametrize("deviation", [0.5, 1.0])
def test_the_margin_for_some_errors_loses_the_budget_on_evenly_spread_rows(deviation):
    chance = np.random.default_rng(0)
    margin = margin_for_errors(abs(chance.normal(0, deviation, 5000)))
    early = chance.uniform(0, 1 / CLOSE_CALLS, 1_000_000)
    right = 1 / (1 + np.exp(-early - chance.normal(0, deviation, len(early))))
    assert ((1 - 2 * right).clip(min=0) * (early >= margin)).mean() == pytest.approx(MAX_REGRET, rel=0.1)
