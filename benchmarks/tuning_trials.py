"""Whether a long run from the general starter can be shortened, on dev data.

    python -m benchmarks.tuning_trials [--data-dir DATA --cache-dir CACHE] [--tasks ...] [--lines ...]

Without `--data-dir` it prints the committed results. A cell is the macro-F1 / the log loss.
"""

import argparse
import functools
import json
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from hf_fewprompt.fitting.building import build
from hf_fewprompt.fitting.heads import Features
from hf_fewprompt.fitting.options import FitOptions
from hf_fewprompt.fitting.reading import read_views, targets_of
from hf_fewprompt.fitting.recipe import Recipe, Schedule, plan, resolve_recipe
from hf_fewprompt.fitting.task import Task, read_task
from hf_fewprompt.fitting.tuning import features_of

from .ablations import scores
from .data import Rows
from .frozen import Trial, as_texts, cached
from .general import rows_of
from .measuring import RESULTS

FILE = RESULTS / "tuning-trials.json"
DEV_ROWS = {"banking77": 600, "empathetic_dialogues": 400}
LINES = ("A long run", "A long run of the sentence reader alone", "A short run (the default)")
Results = dict[str, dict[str, list[float]]]  # By line, and then by task.


def recipe_for(task: Task, line: str) -> Recipe:
    recipe = resolve_recipe(task, options := FitOptions())
    prompt, sentence = plan(len(task.train), len(task.labels.names), recipe.tuning, options)
    long = replace(recipe, prompt=prompt, sentence=sentence)
    return (long, replace(long, prompt=Schedule(0, 0)), recipe)[LINES.index(line)]


def read_reader(task: Task, recipe: Recipe, dev: Rows, name: str) -> tuple[Features, Tensor]:
    """A reader's features of the examples, and of the dev rows."""
    start = build(task, recipe)
    return features_of(start, name, task, recipe), read_views(start.model, as_texts(dev), "auto", name)


def task_and_dev(data: Path, name: str) -> tuple[Task, Rows]:
    examples, dev = rows_of(data, name, 0, "dev")
    return read_task(examples, FitOptions()), random.Random(0).sample(dev, min(len(dev), DEV_ROWS[name]))


def trial_of(data: Path, cache: Path, name: str, line: str) -> Trial:
    task, dev = task_and_dev(data, name)
    recipe, features, scored = recipe_for(task, line), {}, {}
    for reader, schedule in {"sentence": recipe.sentence, "prompt": recipe.prompt}.items():
        read = functools.partial(read_reader, task, recipe, dev, reader)
        features[reader], scored[reader] = cached(cache / f"{name}-{reader}-{schedule.epochs}.pt", read)
    truth = torch.tensor([task.labels.names.index(row["label"]) for row in dev])
    return Trial(features, targets_of(task.train, task.labels), scored, truth, {})


def table(results: Results) -> str:
    def cell(line: str, task: str) -> str:
        return "{:.1f} / {:.3f}".format(*results[line][task]) if task in results.get(line, {}) else "not run"

    body = [[line, *(cell(line, task) for task in DEV_ROWS)] for line in LINES]
    rows = ["", *DEV_ROWS], ["---"] * (len(DEV_ROWS) + 1), *body
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--cache-dir", type=Path, default=Path("frozen-features", "tuning"))
    parser.add_argument("--tasks", nargs="+", choices=DEV_ROWS, default=DEV_ROWS)
    parser.add_argument("--lines", nargs="+", choices=LINES, default=LINES)
    arguments = parser.parse_args(argv)
    results: Results = json.loads(FILE.read_bytes()) if FILE.exists() else {}
    for task in arguments.tasks if arguments.data_dir else ():
        for line in arguments.lines:
            found = scores(trial_of(arguments.data_dir, arguments.cache_dir, task, line))
            results.setdefault(line, {})[task] = [round(value, 3) for value in found]
            FILE.write_text(json.dumps(results) + "\n", encoding="utf-8")
    print(table(results))


if __name__ == "__main__":
    main()
