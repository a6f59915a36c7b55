"""Makes probabilities mean something: a temperature, and a correction for the real mix of classes."""

import torch
from torch import Tensor
from torch.nn import functional

from .probes import minimize, score_size

ROUNDS = 200
SURE_MARGIN = 2.5
MIX_SPREAD = 0.35  # Of the prior on each label's log share.
# An estimated mix is rough, and leaning toward it in full costs the rare labels more than it gains the common ones.
ESTIMATED_MIX_SHARE = 0.6
SHARPNESS = 6.0  # Scores of this size make a softmax count nearly whole answers.
STEADYING_ROWS = 20  # For each label: imagined rows that keep a small pool from moving the offset far.


def fit_scale(logits: Tensor, labels: Tensor) -> float:
    """The inverse temperature that best fits held-out rows. It changes no prediction."""

    def loss(log_scale: Tensor) -> Tensor:
        # The penalty keeps it finite when every row is right.
        return functional.cross_entropy(log_scale.exp() * logits, labels, reduction="sum") + 2 * log_scale.square()

    return float(minimize(loss, torch.zeros(()))[0].exp())


def scale_after(epochs: float, training_logits: Tensor) -> float:
    """A model that has seen each row many times is too sure of new ones.

    On dev data, 8 epochs called for 0.4 with a few labels, and for 0.25 with 15. A model that is not sure even of its
    training rows is left as it is.
    """
    margin = float(-training_logits.topk(2).values.diff().mean())
    for_few_labels = max(0.4, (2 / epochs) ** (2 / 3))
    crowding = max(1.0, training_logits.shape[1] / 5) ** 0.4
    return min(1.0, max(for_few_labels**crowding, SURE_MARGIN / max(margin, 1e-6)))


def estimate_class_mix(unlabeled: Tensor, labelled: Tensor, labels: Tensor, hunch: Tensor | None = None) -> Tensor:
    """The label shares under which the labelled rows' mean probabilities would add up to the unlabelled rows'.

    This is Lipton et al.'s estimate ("Detecting and Correcting for Label Shift with Black Box Predictors", 2018),
    held toward an even mix by as much as so few labelled rows leave in doubt. Expectation-maximisation, the usual
    choice, mistakes a model's own lean for the mix and doubles it. `hunch` is a mix that owes nothing to the labelled
    rows; given one, the estimate is held toward the point halfway to it.
    """
    pool, known = unlabeled.double().softmax(-1), labelled.double().softmax(-1)
    counts, size = torch.bincount(labels), pool.shape[1]
    means = torch.stack([known[labels == label].mean(0) for label in range(size)])
    residuals = known - means[labels]
    scatter = residuals.T @ residuals / max(1, len(labels) - size)
    scatter += (0.05 * scatter.diagonal().mean() + 1e-3) * torch.eye(size)
    precision = torch.linalg.inv(scatter * (1 / counts).sum() / size**2 + pool.T.cov() / len(pool))
    expected = torch.zeros(size) if hunch is None else hunch.clamp(min=1e-4).log() / 2

    def loss(log_mix: Tensor) -> Tensor:
        gap = log_mix.softmax(0) @ means - pool.mean(0)
        return gap @ precision @ gap + ((log_mix - expected) / MIX_SPREAD).square().sum()

    return minimize(loss, expected)[0].softmax(0)


def offset_for_mix(mix: Tensor, logits: Tensor | None = None) -> Tensor:
    """The offset to the logits for a known mix. Given unlabelled rows' logits, it removes the model's own lean too."""
    offset = mix.log()
    if logits is not None:
        imagined = STEADYING_ROWS * len(mix)
        for _ in range(ROUNDS):
            found = (logits + offset).softmax(-1).sum(0) + imagined * offset.softmax(0)
            offset = offset + (mix / (found / found.sum())).log()
    return offset - offset.mean()


def matching_calibration(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The `factor` and `offset` under which `logits` give each answer as often as `target` does, and as surely."""

    def sharpened(scores: Tensor) -> tuple[Tensor, Tensor]:
        scores = scores - scores.mean(1, keepdim=True)
        gain = SHARPNESS / score_size(scores - scores.mean(0))
        return gain * scores, gain

    (sharp, gain), (sharp_target, target_gain) = sharpened(logits), sharpened(target)
    answers, same_mean = sharp_target.softmax(-1).sum(0), sharp_target.mean(0) - sharp.mean(0)

    def share_loss(offset: Tensor) -> Tensor:
        # The penalty holds in place a label that no row gets.
        return (sharp + offset).logsumexp(1).sum() - (answers * offset).sum() + (offset - same_mean).square().sum() / 8

    offset = minimize(share_loss, same_mean)[0]

    def sureness_loss(log_factor: Tensor) -> Tensor:
        sureness = (log_factor.exp() * (sharp + offset)).softmax(-1).amax(1).mean()
        return (100 * (sureness - target.softmax(-1).amax(1).mean())).square()

    factor = minimize(sureness_loss, -target_gain.log())[0].exp()
    return factor * gain, factor * offset
