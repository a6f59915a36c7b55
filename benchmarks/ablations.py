"""Takes each mechanism out of `fit_heads` in turn, and prints what that changes on dev data.

    python -m benchmarks.ablations --data-dir DATA --cache-dir CACHE

Without `--data-dir` it prints the committed results. A cell is the mean over a setting's tasks of the F1 (macro, or
micro with several labels) / the log loss; for stopping, the percentage of rows that stop / the points lost by that.
The first line of each table gives them, and the others their changes.
"""

import argparse
import contextlib
import functools
import json
import random
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from sklearn.metrics import f1_score
from torch.nn import functional

from hf_fewprompt.estimators.calibration import fit_correction
from hf_fewprompt.estimators.linear import Linear
from hf_fewprompt.estimators.stacking import Prior
from hf_fewprompt.estimators.stopping import fit_stop
from hf_fewprompt.fitting.heads import fit_heads
from hf_fewprompt.fitting.heads.features import NO_ROWS, total
from hf_fewprompt.model.problem import SINGLE_LABEL

from .frozen import WITH_UNLABELED, Frozen, Trial, changed, frozen, keeping, relabelled, samples

RESULTS = Path(__file__).parent / "results" / "ablations.json"
NAMED = ("banking77", "snips", "trec", "ag_news", "emotion_ekman", "subj")
TOPICS = (*NAMED, "clinc150", "tnews", "sib200_russian", "sick", "bustm")
SENTIMENT = ("sst2", "sst5", "twitter15", "twitter17", "eprstmt", "xlmt_spanish")
SEVERAL = ("nlupp_banking", "go_emotions")
Load = Callable[[str], Frozen]


def scores(trial: Trial, logits: torch.Tensor | None = None) -> tuple[float, float]:
    logits = fit_heads(trial.features, trial.targets)(trial.dev) if logits is None else logits
    if trial.truth.ndim == 2:
        loss = functional.binary_cross_entropy_with_logits(logits, trial.truth)
        return 100 * f1_score(trial.truth, logits > 0, average="micro"), float(loss)
    f1 = f1_score(trial.truth, logits.argmax(1), average="macro")
    return 100 * f1, float(functional.cross_entropy(logits, trial.truth))


def untagged(trial: Trial) -> tuple[float]:
    return (100 * float((fit_heads(trial.features, trial.targets)(trial.dev) <= 0).all(1).float().mean()),)


def stopping(trial: Trial) -> tuple[float, float]:
    """The share of rows that stop at the first reader, and the points that this costs by the model's own reckoning."""
    heads = fit_heads(trial.features, trial.targets)
    stop = fit_stop(heads.held_out["sentence"], total(heads.held_out), torch.zeros(()), SINGLE_LABEL)
    early = stop.scale * heads({"sentence": trial.dev["sentence"]}) + stop.bias
    stops = (SINGLE_LABEL.margin(early) >= stop.margin).numpy()
    return 100 * stops.mean(), 100 * (SINGLE_LABEL.regret(heads(trial.dev).numpy(), early.numpy()) * stops).mean()


class Setting(NamedTuple):
    tasks: Iterable[str]
    change: Callable[[Trial, Load], Trial] = lambda trial, load: trial
    unlabeled: bool = False
    samples: int = 3
    measure: Callable[[Trial], tuple[float, ...]] = scores


def few(count: Callable[[int], int]) -> Callable[[Trial, Load], Trial]:
    return lambda trial, load: keeping(trial, count)


def at_random(trial: Trial, load: Load) -> Trial:
    """As many rows as there are labels, and four at least, so that many labels have none."""
    rows = random.Random(0).sample(range(len(trial.targets)), max(4, int(trial.targets.max()) + 1))
    return replace(changed(trial, examples=lambda reader: reader.examples[rows]), targets=trial.targets[rows])


def validated(rows: int) -> Callable[[Trial], tuple[float, float]]:
    """Each quarter of the dev rows is scored with the correction from so many of the others."""

    def corrected(trial: Trial) -> tuple[float, float]:
        logits, quarters = fit_heads(trial.features, trial.targets)(trial.dev), torch.arange(len(trial.truth)) % 4
        found = torch.zeros_like(logits)
        for is_held in quarters.unique()[:, None] == quarters:
            correction = fit_correction(logits[~is_held][:rows], trial.truth[~is_held][:rows], is_natural_mix=True)
            found[is_held] = correction(logits[is_held])
        return scores(trial, found)

    return corrected


def wider_neutral(trial: Trial, load: Load) -> Trial:
    """Of five grades, the three in the middle are neutral. Twitter-17 has the same starter's vectors for three."""
    three = load("twitter17")["start"]
    features = {name: replace(reader, start=Linear(*three[name])) for name, reader in trial.features.items()}
    return relabelled(replace(trial, features=features), torch.tensor([0, 1, 1, 1, 2]))


def other_meaning(trial: Trial, load: Load) -> Trial:
    return relabelled(trial, torch.arange(int(trial.truth.max()) + 1).roll(1))


def shuffled_photos(trial: Trial, load: Load) -> Trial:
    def shuffled(rows: torch.Tensor) -> torch.Tensor:
        return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]

    trial = changed(trial, examples=lambda found: shuffled(found.examples) if found.reads_photos else found.examples)
    return replace(trial, dev={**trial.dev, "photo": shuffled(trial.dev["photo"])})


def as_tags(trial: Trial, load: Load) -> Trial:
    """Each row's one label, as a tag."""
    if trial.truth.ndim == 2:
        return trial
    one_hot = torch.eye(int(trial.targets.max()) + 1)
    return replace(trial, targets=one_hot[trial.targets], truth=one_hot[trial.truth])


def names_alone(trial: Trial, load: Load) -> Trial:
    return keeping(trial, lambda label: 0)


def names_as_tags(trial: Trial, load: Load) -> Trial:
    return names_alone(as_tags(trial, load), load)


def against_negations(trial: Trial) -> tuple[float, ...]:
    """The sentence reader alone tells each label from "not" that label, in turn."""
    reader, found = trial.features["sentence"], []
    for label, names in enumerate(torch.stack([reader.names, trial.negations["sentence"]], 1)):
        start = Linear(names[:, 0] - names[:, 0].mean(0), torch.zeros(2))
        features = {"sentence": replace(reader, start=start, names=names, negation=1)}
        truth = (trial.truth != label).long()
        found.append(scores(Trial(features, trial.targets, {"sentence": trial.dev["sentence"]}, truth, {})))
    return tuple(np.mean(found, 0))


def off_topic(change: Callable[[Trial, Load], Trial]) -> Callable[[Trial, Load], Trial]:
    """Sentences about films take the place of the dev rows."""
    return lambda trial, load: replace(change(trial, load), dev=load("subj")["features"]["dev"])


def always(value: object) -> property:
    return property(lambda owner: value, lambda owner, given: None)


HEADS, ESTIMATORS = "hf_fewprompt.fitting.heads.", "hf_fewprompt.estimators."
TAGGED = (*SEVERAL, "snips", "banking77", "ag_news")
ABOUT_THINGS = ("nlupp_banking", "snips", "banking77")
# Each table's settings, and its ablations as the values that they put in place of ours.
TABLES: dict[str, tuple[dict[str, Setting], dict[str, dict[str, object]]]] = {
    "discriminant": (
        {
            "topics": Setting(TOPICS),
            "1 row a label": Setting(TOPICS, few(lambda label: 1), samples=2),
            "rare labels": Setting(TOPICS, few(lambda label: 99 if label % 3 else 2), samples=2),
            "unseen labels": Setting((*NAMED[:5], "tnews"), few(lambda label: 99 if label % 4 else 0), samples=2),
            "a few at random": Setting(NAMED, at_random),
        },
        {
            "No names in the means": {ESTIMATORS + "discriminant.PRIOR_ROWS": 0.0},
            "Names as 2 rows": {ESTIMATORS + "discriminant.PRIOR_ROWS": 2.0},
            "No names in the stack": {HEADS + "discriminant.NAMES_WEIGHT": 0.0},
            "No usual variance": {ESTIMATORS + "discriminant.VARIANCE_ROWS": 1e-6},
            "Nearest mean": {ESTIMATORS + "discriminant.SHRINKAGE": 1e3},
            "No excess for few rows": {ESTIMATORS + "discriminant._unseen_variance": lambda *_: 0.0},
            "Unseen labels as far out": {ESTIMATORS + "discriminant.UNSEEN_LENGTH": 1.0},
            "No correction for overfit": {HEADS + "discriminant.MAX_OVERFIT": 1.0},
            "Equal weights": {HEADS + "discriminant.Prior": functools.partial(Prior, own=0.0)},
        },
    ),
    "starter": (
        {
            "sentiment": Setting(SENTIMENT),
            "rare labels": Setting(SENTIMENT, few(lambda label: 99 if label % 3 else 2)),
            "wider neutral": Setting(["sst5"], wider_neutral),
            "other meanings": Setting(SENTIMENT, other_meaning),
        },
        {
            "Never only right": {HEADS + "discriminant.PRIOR_ODDS": (0.0, 3.0, 1.0)},
            "Never other borders": {HEADS + "discriminant.PRIOR_ODDS": (4.0, 0.0, 1.0)},
            "Never wrong": {HEADS + "discriminant.PRIOR_ODDS": (4.0, 3.0, 0.0)},
            "Always wrong": {HEADS + "discriminant.PRIOR_ODDS": (0.0, 0.0, 1.0)},
            "Even odds": {HEADS + "discriminant.PRIOR_ODDS": (1.0, 1.0, 1.0)},
            "Examples as heavy": {HEADS + "discriminant.ADDED_WEIGHT": 0.6},
        },
    ),
    "unlabelled": (
        {
            "300 rows": Setting(WITH_UNLABELED, unlabeled=True, samples=2),
            "2 rows a label": Setting(NAMED, few(lambda label: 2), True, 2),
            "skewed labels": Setting(("trec", "emotion_ekman", "twitter17"), unlabeled=True),
            "as tags": Setting(NAMED, as_tags, True, 1),
        },
        {
            "Not used": {HEADS + "refining.NEW_SHARE": 0.0},
            "No neighbours": {ESTIMATORS + "neighbours.MAX_NEIGHBOURS": 0},
            "One round": {HEADS + "refining.ROUNDS": 1},
            "No averaging": {HEADS + "refining.NEW_SHARE": 1.0, HEADS + "refining.ROWS_FOR_HALF": 0},
        },
    ),
    "validation": (
        {
            f"{rows} rows": Setting((*SENTIMENT, "mvsa_single", *NAMED, "sick"), samples=2, measure=validated(rows))
            for rows in (20, 225)
        },
        {
            "No biases": {ESTIMATORS + "calibration.BIAS_DEVIATION": 0.0},
            "The mix as it is": {ESTIMATORS + "calibration.BALANCE": 0.0},
            "An even mix": {ESTIMATORS + "calibration.BALANCE": 1.0},
        },
    ),
    "photos": (
        {
            "photos": Setting(["mvsa_single"]),
            "shuffled photos": Setting(["mvsa_single"], shuffled_photos),
            "other meanings": Setting(["mvsa_single"], other_meaning),
        },
        {
            "Not used": {HEADS + "photos.HYPOTHESES": {}},
            "Never the captions": {HEADS + "photos.HYPOTHESES": {(1.0, 0.0): -1.0}},
            "Always the captions": {HEADS + "photos.HYPOTHESES": {(0.3, 1.0): 0.0}},
            "Always count": {HEADS + "photos.HYPOTHESES": {(0.3, 1.0): 99.0, (1.0, 0.0): 98.0}},
            "No least probability": {HEADS + "photos.MIN_PROBABILITY": 0.0},
        },
    ),
    "tags": (
        {
            "several labels": Setting(SEVERAL),
            "one label as a tag": Setting(("snips", "trec", "emotion_ekman", "ag_news"), as_tags),
            "off topic, untagged": Setting(ABOUT_THINGS, off_topic(as_tags), samples=1, measure=untagged),
        },
        {
            "No names": {ESTIMATORS + "ridge.PRIOR_LENGTH": 0.0},
            "Penalty of 0.2": {ESTIMATORS + "ridge.PENALTY": 0.2},
            "Penalty of 2": {ESTIMATORS + "ridge.PENALTY": 2.0},
            "No rates": {HEADS + "regression.RATES_WEIGHT": 0.0},
            "Threshold of a half": {HEADS + "regression.best_threshold": lambda logits: 0.0},
            "No background": {HEADS + "regression.BACKGROUND_WEIGHT": 0.0},
            "Background at 1": {HEADS + "regression.BACKGROUND_WEIGHT": 1.0},
        },
    ),
    "names": (
        {
            "names alone": Setting((*NAMED, "clinc150"), names_alone, samples=1),
            "with unlabelled rows": Setting(NAMED, names_alone, True, 1),
            "as tags": Setting(TAGGED, names_as_tags, samples=1),
            "off topic, untagged": Setting(ABOUT_THINGS, off_topic(names_as_tags), samples=1, measure=untagged),
            "not X": Setting(NAMED[1:], names_alone, samples=1, measure=against_negations),
        },
        {
            "Equal says": {HEADS + "features.EMBEDDING_SAY": 1.0},
            "No EM": {HEADS + "zero_shot.ROUNDS": 0},
            "EM not held to the names": {
                HEADS + "zero_shot.NAMES_SHARE": 0.0,
                HEADS + "zero_shot.ROWS_PER_LABEL": 1e-9,
            },
            "EM at once": {HEADS + "zero_shot.ROWS_PER_LABEL": 1e-9},
            "Softer guesses": {HEADS + "zero_shot.GUESSING_SCALE": 2.0},
            "Less shrinkage in EM": {ESTIMATORS + "discriminant.SOFT_SHRINKAGE": 0.003},
            "No evening": {HEADS + "zero_shot.EVENING": 0.0},
            "No background": {
                HEADS + "features.Features.background": always(NO_ROWS),
                HEADS + "features.Features.negation": always(None),
            },
        },
    ),
    "stopping": (
        {
            "topics": Setting(TOPICS, measure=stopping),
            "sentiment": Setting(SENTIMENT, measure=stopping),
            "wider neutral": Setting(["sst5"], wider_neutral, measure=stopping),
        },
        {
            "No bias": {ESTIMATORS + "stopping.PRIOR": Prior([1.0], own=2.0, shared=0.0)},
            "No bootstrap": {ESTIMATORS + "stopping._simulated": lambda *logits: logits},
            "No close calls assumed": {ESTIMATORS + "stopping.margin_for_errors": lambda errors: 0.0},
            "No least margin": {ESTIMATORS + "stopping.LEAST_MARGIN": 0.0},
            "A least margin of 1.5": {ESTIMATORS + "stopping.LEAST_MARGIN": 1.5},
        },
    ),
}


def measure(setting: Setting, load: Load, ablations: dict[str, dict[str, object]]) -> dict[str, dict[str, list[float]]]:
    found: dict[str, dict[str, list[float]]] = {name: {} for name in ablations}
    for task in setting.tasks:
        trials = [setting.change(trial, load) for trial in samples(load(task), setting.unlabeled)][: setting.samples]
        for name, values in ablations.items():
            with contextlib.ExitStack() as patches:
                for target, value in values.items():
                    patches.enter_context(mock.patch(target, value))
                found[name][task] = np.mean(list(map(setting.measure, trials)), 0).round(4).tolist()
    return found


def table(title: str, results: dict[str, dict[str, dict[str, list[float]]]]) -> str:
    means = {
        setting: {name: np.mean(list(tasks.values()), 0) for name, tasks in found.items()}
        for setting, found in results.items()
    }
    lines = [f"| {title} | {' | '.join(means)} |", "| --- " * (len(means) + 1) + "|"]
    for name in next(iter(means.values())):
        sign, base = ("", 0) if name == "Defaults" else ("+", 1)
        cells = (zip(found[name] - base * found["Defaults"], (1, 3), strict=False) for found in means.values())
        texts = (" / ".join(f"{value:{sign}.{digits}f}" for value, digits in cell) for cell in cells)
        lines.append(f"| {name} | {' | '.join(texts)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", help=f"any of {list(TABLES)} (default: all)")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--cache-dir", type=Path, default=Path("frozen-features"))
    arguments = parser.parse_args()
    results = json.loads(RESULTS.read_bytes()) if RESULTS.exists() else {}
    load = functools.cache(functools.partial(frozen, arguments.data_dir, arguments.cache_dir))
    for title in arguments.tables or TABLES:
        settings, ablations = TABLES[title]
        if arguments.data_dir:
            results[title] = {
                name: measure(found, load, {"Defaults": {}, **ablations}) for name, found in settings.items()
            }
            RESULTS.write_text(json.dumps(results) + "\n")
        print(table(title, results[title]), end="\n\n")


if __name__ == "__main__":
    main()
