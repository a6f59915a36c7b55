"""Measures how often the intervals of `compare` hold, and how often `summarize --against` reports drift.

    python -m benchmarks.comparing --data-dir DATA --cache-dir CACHE --split test

Without `--data-dir` it prints the committed results. A task's rows stand for the population, so the true differences
are known, and files are drawn from them with replacement. Each draw stands for a text of its own. The models are heads
on the frozen sentence encoder, trained on 8 rows a label from the pool.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics import accuracy_score, f1_score

from hf_fewprompt.estimators.paired import paired_changes
from hf_fewprompt.estimators.shifts import Sample, mean_shifts
from hf_fewprompt.evaluation.drift import RISK
from hf_fewprompt.labelling.guessing import fit_guesser, guessed
from hf_fewprompt.labelling.vectors import problem_of

from .labelling_data import Task, read_task
from .measuring import RESULTS

TASKS = ("snips", "trec", "ag_news", "emotion_ekman", "subj", "banking77", "nlupp_banking")
SEEDS, DRAWS = 5, 40
EXAMPLES = 8
FILES = ((20, 1), (100, 1), (1000, 1), (100, 5))  # The texts in a file, and how often one is repeated on average.
# Likewise for two files, and whether the same texts recur in both.
PERIODS = (
    (30, 30, 1, False),
    (1000, 30, 1, False),
    (1000, 1000, 1, False),
    (200, 200, 5, False),
    (1000, 1000, 1, True),
)
SHIFTED_ROWS = (500, 1000)
FLAGGED = 0.03  # Heads flag no rows, so those that are least like any example stand in.

Results = dict[str, dict[str, dict[str, dict[str, list[float]]]]]  # By table, line, column and task, for each seed.


class Answers(NamedTuple):
    given: np.ndarray  # [rows, labels]
    confidence: np.ndarray
    is_unlike: np.ndarray


def answers_of(task: Task, examples: np.ndarray) -> Answers:
    vectors = task.pool.vectors[examples]
    guesser = fit_guesser(vectors, task.pool.targets[examples], task.names, task.is_multi_label, task.parts)
    chances, likeness = guesser.probabilities(task.scored.vectors), (task.scored.vectors @ vectors.T).max(1)
    confidence = problem_of(task.is_multi_label).confidence(chances)
    return Answers(guessed(chances, task.is_multi_label), confidence, likeness < np.quantile(likeness, FLAGGED))


def models(task: Task, generator: np.random.Generator) -> dict[str, Answers]:
    """The old model, and each new one that it is compared with."""

    def sample(count: int) -> np.ndarray:
        return np.unique(
            np.concatenate([generator.permutation(np.flatnonzero(has))[:count] for has in task.pool.targets.T])
        )

    old = sample(EXAMPLES)
    examples = {"old": old, "One example fewer": old[1:], "Other examples": sample(EXAMPLES), "2 a label": sample(2)}
    return {name: answers_of(task, rows) for name, rows in examples.items()}


def drawn(generator: np.random.Generator, population: int, count: int, repeats: int) -> tuple[np.ndarray, np.ndarray]:
    """A number for each row's text, and the row of the population that it copies."""
    places = np.repeat(np.arange(count), generator.geometric(1 / repeats, count))
    return generator.integers(2**62, size=count)[places], generator.integers(population, size=count)[places]


def true_scores(truth: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Accuracy, macro-F1, and each label's F1, by scikit-learn."""
    f1 = f1_score(truth, given, average=None, zero_division=0)
    return np.array([accuracy_score(truth, given), f1[(truth | given).any(0)].mean(), *f1])


def coverage(task: Task, old: Answers, new: Answers, draw: Callable[[], Sequence[np.ndarray]]) -> dict[str, float]:
    truth, found = task.scored.targets, []
    true, cells = (
        true_scores(truth, new.given) - true_scores(truth, old.given),
        np.dstack([truth, old.given, new.given]),
    )
    for _ in range(DRAWS):
        texts, rows = draw()
        marked = np.nonzero(cells.any(2)[rows])
        changes = paired_changes(texts, np.column_stack([*marked, cells[rows[marked[0]], marked[1]]]), truth.shape[1])
        _, _, low, high = np.array([changes.accuracy, changes.macro_f1, *changes.labels]).T
        held = (low <= true) & (true <= high)
        found.append([held[0], held[1], held[2:].all(), high[0] - low[0], low[0] > 0 or high[0] < 0])
    columns = ("Accuracy", "Macro-F1", "Every label", "Width", "Better or worse")
    return dict(zip(columns, np.mean(found, 0).tolist(), strict=True))


def moved(answers: Answers, files: Sequence[Sequence[np.ndarray]], are_texts_common: bool) -> list[bool]:
    """Whether the shares, the confidence and the rows out of scope are said to have moved.

    If `are_texts_common`, a row of the population keeps its text, which then recurs within and between the files.
    """
    found, files = [], [(rows if are_texts_common else texts, rows) for texts, rows in files]
    for values in (answers.given, answers.confidence[:, None], answers.is_unlike[:, None]):
        is_counted = ~answers.is_unlike | (len(found) == 2)
        kept = [(texts[is_counted[rows]], rows[is_counted[rows]]) for texts, rows in files]
        earlier, later = (Sample(texts, sparse.csr_array(values[rows].astype(float))) for texts, rows in kept)
        _, _, low, high = mean_shifts(earlier, later, RISK).T
        found.append(bool(((low > 0) | (high < 0)).any()))
    return found


def with_share(generator: np.random.Generator, has_label: np.ndarray, share: float, count: int) -> list[np.ndarray]:
    chances = np.where(has_label, share / has_label.sum(), (1 - share) / (~has_label).sum())
    return [generator.integers(2**62, size=count), generator.choice(len(chances), count, p=chances)]


def measure(task: Task, seed: int) -> Iterator[tuple[str, str, dict[str, float]]]:
    """Each table's lines, with their columns."""
    generator, population = np.random.default_rng(seed), len(task.scored.targets)
    new = models(task, generator)
    old = new.pop("old")
    for name, answers in new.items():
        for count, repeats in FILES:
            found = coverage(task, old, answers, lambda n=count, r=repeats: drawn(generator, population, n, r))
            yield "New model, and rows", f"{name}, {count:,}" + " repeated" * (repeats > 1), found
    for *counts, repeats, is_common in PERIODS:
        files = ([drawn(generator, population, count, repeats) for count in counts] for _ in range(DRAWS))
        said = np.array([moved(old, pair, is_common) for pair in files])
        found = dict(zip(("Shares", "Confidence", "Out of scope"), said.mean(0).tolist(), strict=True))
        line = f"{counts[0]:,} and {counts[1]:,}" + " repeated" * (repeats > 1) + " with common texts" * is_common
        yield "Rows from one population", line, {"Drift": float(said.any(1).mean()), **found}
    for count in SHIFTED_ROWS:
        found = {}
        shifted = {"Predicted share": old.given, "True share": task.scored.targets, "With common texts": old.given}
        for column, labels in shifted.items():
            has_labels = labels.T[generator.choice(np.flatnonzero(labels.any(0)), DRAWS // 2)]
            files = ([with_share(generator, has, share, count) for share in (0.1, 0.2)] for has in has_labels)
            found[column] = float(np.mean([any(moved(old, pair, "common" in column)) for pair in files]))
        yield "Rows in each file", f"{count:,}", found


def tables(results: Results) -> list[str]:
    """A cell is the mean over tasks and seeds, in percent, with the least and the most of the tasks' means."""

    def cell(by_task: dict[str, list[float]]) -> str:
        means = 100 * np.mean(list(by_task.values()), 1)
        return f"{means.mean():.1f} ({means.min():.1f} to {means.max():.1f})"

    found = []
    for title, lines in results.items():
        header = [title, *next(iter(lines.values()))]
        rows = [header, ["---"] * len(header), *([name, *map(cell, line.values())] for name, line in lines.items())]
        found.append("".join(f"| {' | '.join(row)} |\n" for row in rows))
    return found


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--cache-dir", type=Path, default=Path("out/vectors"))
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    arguments = parser.parse_args(argv)
    file = RESULTS / f"comparing-{arguments.split}.json"
    if arguments.data_dir:
        results: Results = defaultdict(lambda: defaultdict(lambda: defaultdict(lambda: defaultdict(list))))
        for name in TASKS:
            task = read_task(arguments.data_dir, arguments.cache_dir, name, arguments.split)
            for table, line, found in (entry for seed in range(SEEDS) for entry in measure(task, seed)):
                for column, value in found.items():
                    results[table][line][column][name].append(round(value, 3))
        file.write_text(json.dumps(results, separators=(",", ":")) + "\n", encoding="utf-8")
    print(*tables(json.loads(file.read_bytes())), sep="\n", end="")


if __name__ == "__main__":
    main()
