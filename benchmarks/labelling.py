"""Measures `suggest`, `audit` and `discover` on frozen vectors, where a pool's labels stand in for the person.

With no `--data-dir` it prints the committed results. With one it first runs what is missing from them.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import labelling_runs as runs
from .data import TOPICS
from .labelling_data import read_task
from .measuring import RESULTS

Run = Callable[[runs.Reader, int], Sequence[float]]
Found = dict[str, dict[str, list[list[float]]]]  # By line and task, each seed's figures.


class Table(NamedTuple):
    lines: dict[str, Run]
    tasks: Sequence[str]
    seeds: int
    is_rate: bool = False  # A seed is one try, so a spread would say nothing.
    dev_lines: dict[str, Run] | None = None  # The choices that were weighed.


def _curve(pick: runs.Strategy, times: int = 1) -> Run:
    return partial(runs.learning_curve, pick=pick, times=times)


def _small_text(name: str) -> runs.Strategy:
    return partial(runs.small_text, name=name)


def _cleanlab(penalty: float | None) -> Run:
    return partial(runs.flips_found, doubts=partial(runs.cleanlab_doubts, penalty=penalty))


AGAINST_RANDOM = {
    "`suggest`": _curve(runs.suggested),
    "Random rows": _curve(runs.at_random),
    "Twice as many random rows": _curve(runs.at_random, times=2),
}
STRATEGIES = ("BreakingTies", "LeastConfidence", "PredictionEntropy", "EmbeddingKMeans", "GreedyCoreset")
NAMELESS = partial(runs.suggested, knows_names=False)
TABLES = {
    "suggest": Table(
        AGAINST_RANDOM | {"`suggest`, with no names": _curve(NAMELESS)},
        TOPICS,
        seeds=5,
        dev_lines={f"small-text's {name}": _curve(_small_text(name)) for name in STRATEGIES},
    ),
    "suggest-others": Table(AGAINST_RANDOM, ("sib200_russian", "sick", "nlupp_banking"), 5),
    "rare": Table(
        {
            "`suggest`": partial(runs.rare_label, pick=runs.suggested),
            "`suggest`, with no names": partial(runs.rare_label, pick=NAMELESS),
            "Random rows": partial(runs.rare_label, pick=runs.at_random),
        },
        ("snips", "trec", "ag_news", "emotion_ekman", "subj"),
        seeds=6,
        is_rate=True,
    ),
    "audit": Table(
        {"`audit`": partial(runs.flips_found, doubts=runs.our_doubts), "cleanlab, on our heads": _cleanlab(None)},
        TOPICS,
        seeds=5,
        dev_lines={f"cleanlab, C = {1 / penalty:g}": _cleanlab(penalty) for penalty in (1.0, 0.1, 0.01)},
    ),
    "confused": Table({"`audit`": runs.confused_pairs}, TOPICS[1:], seeds=10, is_rate=True),
    "purity": Table({"`discover`": runs.purity, "Plain k-means": partial(runs.purity, is_plain=True)}, TOPICS, 5),
    "missing": Table(
        {
            "`discover`": runs.missing_intent,
            "The same groups, by confidence": partial(runs.missing_intent, by_confidence=True),
            "`discover`, with a third of the intent's rows": partial(runs.missing_intent, share=1 / 3),
        },
        ("clinc150", "banking77"),
        seeds=100,
        is_rate=True,
    ),
}


def _file(split: str) -> Path:
    return RESULTS / f"labelling-{split}.json"


def results_of(split: str) -> dict[str, Found]:
    return json.loads(_file(split).read_bytes()) if _file(split).exists() else {}


def lines_of(name: str, split: str) -> dict[str, Run]:
    """Of a peer's choices, only the one that did best on dev data is run on test data."""
    table, choices = TABLES[name], TABLES[name].dev_lines or {}
    if split == "dev" or not choices:
        return table.lines | choices
    on_dev = results_of("dev")[name]
    best = max(choices, key=lambda line: np.mean([np.mean(seeds) for seeds in on_dev[line].values()]))
    return table.lines | {best: choices[best]}


def run_missing(name: str, split: str, seeds: int, read: Callable[[str, str], runs.Task]) -> None:
    """Saves each run as it ends."""
    results = results_of(split)
    for line, run in lines_of(name, split).items():
        for task in TABLES[name].tasks:
            done = results.setdefault(name, {}).setdefault(line, {}).setdefault(task, [])
            for seed in range(len(done), seeds):
                figures = run(lambda rows=split, task=task: read(task, rows), seed)
                done.append([round(float(figure), 4) for figure in figures])
                _file(split).write_text(json.dumps(results, separators=(",", ":")).replace("]],", "]],\n") + "\n")


def table_text(name: str, found: Found) -> str:
    table = TABLES[name]

    def cell(seeds: np.ndarray) -> str:
        spreads = [""] * seeds.shape[1] if table.is_rate else [f" ± {one:.1f}" for one in 100 * seeds.std(0, ddof=1)]
        return " / ".join(f"{mean:.1f}{spread}" for mean, spread in zip(100 * seeds.mean(0), spreads, strict=True))

    figures = {line: np.array([tasks[task] for task in table.tasks]) for line, tasks in found.items()}
    rows = [["", *figures], ["---"] * (len(figures) + 1)]
    rows += [[task, *(cell(own[place]) for own in figures.values())] for place, task in enumerate(table.tasks)]
    rows += [["Mean", *(cell(own.mean(0)) for own in figures.values())]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument("--seeds", type=int, help="fewer or more than the table's own")
    parser.add_argument("--data-dir", type=Path, help="the folder that docs/benchmarks.md describes")
    parser.add_argument("--cache", type=Path, default=Path("out/vectors"), help="where the rows' vectors are kept")
    arguments = parser.parse_args(argv)
    name, split = arguments.table, arguments.split
    if arguments.data_dir:
        read = cache(partial(read_task, arguments.data_dir, arguments.cache))
        run_missing(name, split, arguments.seeds or TABLES[name].seeds, read)
    print(table_text(name, results_of(split)[name]))


if __name__ == "__main__":
    main()
