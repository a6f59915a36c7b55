"""The runs on dev data behind the general starter.

    python -m benchmarks.starter_trials TABLE --data-dir DATA --line TITLE [--start-from STARTER] ...

Each run adds a line to a table. Without `--data-dir` it prints the committed results. A cell is the mean macro-F1 over
the table's tasks.
"""

import argparse
import functools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hf_fewprompt.estimators.discriminant import fit_soft_discriminant
from hf_fewprompt.estimators.linear import spread
from hf_fewprompt.fitting.heads import fit_heads

from .ablations import scores
from .data import read_rows
from .frozen import Frozen, Trial, cached, changed, keeping, read_frozen, samples, task_rows
from .general import SHOTS
from .tuned import read_tuned

RESULTS = Path(__file__).parent / "results" / "starter-trials.jsonl"
DEV_ROWS, TAUGHT_ROWS = 200, 80
UNSEEN_BY_TEACHER = ("snips", "trec", "subj", "isear", "amazon_counterfactual", "suggestion_mining")
SHORT = (*UNSEEN_BY_TEACHER, "emotion_ekman", "switchboard_acts", "yahoo_answers_two_topics")
TUNED = UNSEEN_BY_TEACHER[:4]
SHORTEST = ("snips", "trec", "emotion_ekman", "switchboard_acts", "yahoo_answers_two_topics")
ALL = (*SHORT, "ag_news", "banking77", "empathetic_dialogues", "reuters")
KEPT = {  # The share of its tuning that the sentence reader and the prompt reader keep.
    "Neither is tuned": (0.0, 0.0),
    "The sentence reader alone is tuned": (1.0, 0.0),
    "The prompt reader alone is tuned": (0.0, 1.0),
    "Both are tuned": (1.0, 1.0),
    "Both are averaged with their start": (0.5, 0.5),
}
Found = Iterator[tuple[str, int, float]]  # A line's title, the examples of each label, and a score.


def features_of(task: str, arguments: argparse.Namespace) -> Frozen:
    options = {name: value for name in ("start_from", "template") if (value := getattr(arguments, name))}
    folder = arguments.cache_dir / re.sub(r"\W+", "-", " ".join([*options.values(), *arguments.readers]) or "default")
    return cached(
        folder / f"{task}.pt",
        lambda: read_frozen(task_rows(arguments.data_dir, task, DEV_ROWS), arguments.readers, **options),
    )


def with_shots(trial: Trial, shots: int) -> Trial:
    return keeping(trial, lambda label: shots)


def frozen_lines(task: str, arguments: argparse.Namespace) -> Found:
    for trial in samples(features_of(task, arguments)):
        yield from ((arguments.line, shots, scores(with_shots(trial, shots))[0]) for shots in SHOTS)


def tuned_trials(task: str, shots: int, arguments: argparse.Namespace) -> dict[str, Trial]:
    frozen = features_of(task, arguments)
    rows, untuned = frozen["rows"]["train_0"], next(samples(frozen))
    kept = [row for n, row in enumerate(rows) if sum(other["label"] == row["label"] for other in rows[:n]) < shots]
    found = cached(
        arguments.cache_dir / "tuned" / f"{task}-{shots}.pt", lambda: read_tuned(kept, frozen["rows"]["dev"])
    )
    dev = {0.0: untuned.dev, **found["dev"]}

    def chosen(by_share: Any, shares: Sequence[float]) -> Any:
        return {name: by_share[share][name] for name, share in zip(untuned.dev, shares, strict=True)}

    return {
        title: replace(untuned, features=chosen(found["features"], own), targets=found["targets"], dev=chosen(dev, own))
        for title, own in KEPT.items()
    }


def tuned_lines(task: str, arguments: argparse.Namespace) -> Found:
    for shots in SHOTS[1:]:
        yield from ((title, shots, scores(trial)[0]) for title, trial in tuned_trials(task, shots, arguments).items())


@functools.cache
def _teacher(name: str) -> Any:
    from transformers import pipeline

    return pipeline("zero-shot-classification", model=name, dtype=torch.bfloat16)


def taught_lines(task: str, arguments: argparse.Namespace) -> Found:
    """Some dev rows serve as unlabelled ones, and the others are scored."""
    frozen = features_of(task, arguments)
    trial, labels = with_shots(next(samples(frozen)), 0), frozen["labels"]
    pool = {name: rows[:TAUGHT_ROWS] for name, rows in trial.dev.items()}
    trial = replace(
        trial, dev={n: rows[TAUGHT_ROWS:] for n, rows in trial.dev.items()}, truth=trial.truth[TAUGHT_ROWS:]
    )
    yield "The names alone", 0, scores(trial)[0]
    trial = changed(trial, unlabeled=lambda reader: pool["sentence" if reader.embeds_text else "prompt"])
    yield "Unlabelled rows, with no teacher", 0, scores(trial)[0]

    def ask() -> torch.Tensor:
        texts = [row["text"] for row in frozen["rows"]["dev"][:TAUGHT_ROWS]]
        answers = _teacher(arguments.teacher)(texts, labels, hypothesis_template="This is about {}.", batch_size=14)
        return torch.tensor([[found["scores"][found["labels"].index(n)] for n in labels] for found in answers])

    chances = cached(arguments.cache_dir / "taught" / f"{task}.pt", ask)
    own = fit_heads(trial.features, trial.targets)(trial.dev)
    taught = sum(fit_soft_discriminant(pool[n], chances).with_spread(1.0, pool[n])(trial.dev[n]) for n in pool)
    for title, logits in {"The teacher's guesses": taught, "Both": taught / spread(taught) + own / spread(own)}.items():
        yield title, 0, scores(trial, logits)[0]


TABLES: dict[str, tuple[Sequence[str], Callable[[str, argparse.Namespace], Found]]] = {
    "prompt reader": (SHORTEST, frozen_lines),
    "sentence reader": (ALL, frozen_lines),
    "multilingual": (("tnews", "sib200_russian"), frozen_lines),
    "tuning": (TUNED, tuned_lines),
    "teacher": (UNSEEN_BY_TEACHER, taught_lines),
}


def table(title: str, results: list[dict[str, Any]]) -> str:
    cells: dict[str, dict[int, list[float]]] = {}
    for result in (result for result in results if result["table"] == title):
        cells.setdefault(result["line"], {}).setdefault(result["shots"], []).append(result["macro_f1"])
    shots = sorted(next(iter(cells.values())))
    rows = [[title, *(f"{count} examples" if count else "names alone" for count in shots)], ["---"] * (len(shots) + 1)]
    rows += [[line, *(f"{np.mean(found[count]):.1f}" for count in shots)] for line, found in cells.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def parser_for_features(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--cache-dir", type=Path, default=Path("frozen-features"))
    parser.set_defaults(start_from=None, template=None, readers=())
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for_features(__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {list(TABLES)} (default: all)")
    parser.add_argument("--line", default="Defaults", help="the title of the line to add or replace")
    parser.add_argument("--start-from", help='a starter, or "none"')
    parser.add_argument("--template", help="the starter's, if it is not the usual one")
    parser.add_argument("--readers", nargs="+", choices=("sentence", "prompt"), help="read with these alone")
    parser.add_argument("--teacher", default="MoritzLaurer/deberta-v3-base-zeroshot-v2.0")
    arguments = parser.parse_args(argv)
    for title in arguments.tables or TABLES:
        tasks, lines = TABLES[title]
        for task in tasks if arguments.data_dir else ():
            found: dict[tuple[str, int], list[float]] = {}
            for line, shots, score in lines(task, arguments):
                found.setdefault((line, shots), []).append(score)
            saved = {tuple(result.values())[:-1]: result for result in read_rows(RESULTS)}
            for (line, shots), values in found.items():
                key = {"table": title, "line": line, "task": task, "shots": shots}
                saved[tuple(key.values())] = key | {"macro_f1": round(float(np.mean(values)), 2)}
            RESULTS.write_text("".join(json.dumps(result) + "\n" for result in saved.values()))
        print(table(title, read_rows(RESULTS)), end="\n\n")


if __name__ == "__main__":
    main()
