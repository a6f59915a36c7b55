"""Learns the coefficients of `estimators/confidence.py` on dev tasks.

    python -m benchmarks.confidence --data-dir DATA

Without `--data-dir` it prints them from the committed results. Each task's calibration error is that under the
coefficients which the other tasks give.
"""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from numpy.polynomial import polynomial
from scipy.optimize import minimize

from hf_fewprompt.estimators import confidence
from hf_fewprompt.evaluation.metrics import calibration_error
from hf_fewprompt.fitting.heads import fit_heads
from hf_fewprompt.labelling.picking import Picker

from .data import read_rows
from .frozen import Trial, changed, samples
from .starter_trials import ALL, SHORT, TUNED, features_of, parser_for_features, tuned_trials, with_shots

RESULTS = Path(__file__).parent / "results" / "confidence.jsonl"
LOG_FACTORS = np.linspace(-1.5, 1.5, 13)
PENALTY, DEGREE = 5.0, 4
POOL_ROWS, PICKED_ROWS, ROUNDS = 100, 10, 3


def with_pool(trial: Trial) -> tuple[Trial, dict[str, torch.Tensor], torch.Tensor]:
    """Some dev rows are set aside."""
    pool, rest = ({name: rows[part] for name, rows in trial.dev.items()} for part in np.s_[:POOL_ROWS, POOL_ROWS:])
    return replace(trial, dev=rest, truth=trial.truth[POOL_ROWS:]), pool, trial.truth[:POOL_ROWS]


def picked(trial: Trial) -> Trial:
    """Its examples are those that `suggest` picks in a few rounds."""
    (trial, pool, labels), rows = with_pool(trial), []
    picker, vectors, chances = Picker(pool["sentence"][:, 0].numpy()), pool["sentence"][:, 0].numpy(), None
    for _ in range(ROUNDS):
        rows += [pick.row for pick in picker.pick(PICKED_ROWS, vectors[rows], chances, passed=rows)]
        is_picked = torch.ones(len(rows), dtype=torch.bool)
        features = {n: replace(f, examples=pool[n][rows], is_picked=is_picked) for n, f in trial.features.items()}
        chances = fit_heads(features, labels[rows])(pool).softmax(1).numpy()
    return replace(trial, features=features, targets=labels[rows])


def trials_of(task: str, arguments: Namespace) -> Iterator[Trial]:
    frozen = list(samples(features_of(task, arguments)))
    yield (names := with_shots(frozen[0], 0))
    trial, pool, _ = with_pool(names)
    yield changed(trial, unlabeled=lambda f: pool["sentence" if f.embeds_text else "prompt"])
    for shots in (2, 8):
        yield with_shots(frozen[-1], shots)
        if task in TUNED:
            yield tuned_trials(task, shots, arguments)["Both are averaged with their start"]
    if task in SHORT:
        yield picked(frozen[0])


def measure(trial: Trial) -> dict[str, Any]:
    """The inputs, and the calibration error under a range of factors on the uncorrected logits."""
    with mock.patch.object(confidence, "correction", return_value=1.0) as asked:
        logits = fit_heads(trial.features, trial.targets)(trial.dev)
    is_right = (logits.argmax(1) == trial.truth).numpy()
    confidences = ((factor * logits).softmax(1).amax(1).numpy() for factor in np.exp(LOG_FACTORS).tolist())
    return {
        "kind": asked.call_args.args[0],
        "inputs": np.round([1, *asked.call_args.args[1:]], 4).tolist(),
        "errors": [round(float(calibration_error(found, is_right)), 4) for found in confidences],
    }


def error(result: dict[str, Any], log_factor: float) -> float:
    return 100 * np.interp(log_factor, LOG_FACTORS, result["errors"])


def coefficients(results: Sequence[dict[str, Any]]) -> np.ndarray:
    """Each run's errors are smoothed by a polynomial, since a few hundred rows make them rough."""
    inputs = np.array([result["inputs"] for result in results])
    curves = polynomial.polyfit(LOG_FACTORS, 100 * np.array([result["errors"] for result in results]).T, DEGREE)

    def loss(weights: np.ndarray) -> float:
        factors = (inputs @ weights).clip(LOG_FACTORS[0], LOG_FACTORS[-1])
        return polynomial.polyval(factors, curves, tensor=False).sum() + PENALTY * weights @ weights

    return minimize(loss, np.zeros(inputs.shape[1])).x


def learned(results: Sequence[dict[str, Any]]) -> dict[str, tuple[float, ...]]:
    by_kind = {kind: [result for result in results if result["kind"] == kind] for kind in confidence.COEFFICIENTS}
    return {kind: tuple(coefficients(own).round(2).tolist()) for kind, own in by_kind.items()}


def table(results: Sequence[dict[str, Any]]) -> str:
    lines = ["| The model has | Runs | Uncorrected | Corrected | Best temperature |", "| --- " * 5 + "|"]
    for kind in confidence.COEFFICIENTS:
        own = [result for result in results if result["kind"] == kind]
        held_out = [coefficients([other for other in own if other["task"] != r["task"]]) @ r["inputs"] for r in own]
        factors = [0.0] * len(own), held_out, [LOG_FACTORS[np.argmin(r["errors"])] for r in own]
        means = (f"{np.mean(list(map(error, own, column))):.1f}" for column in factors)
        lines.append(f"| {kind.capitalize()} | {len(own)} | {' | '.join(means)} |")
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parser_for_features(__doc__).parse_args(argv)
    if arguments.data_dir:
        runs = [{"task": task, **measure(trial)} for task in ALL for trial in trials_of(task, arguments)]
        RESULTS.write_text("".join(json.dumps(run) + "\n" for run in runs))
    print(table(results := read_rows(RESULTS)), end="\n\n")
    print(learned(results))


if __name__ == "__main__":
    main()
