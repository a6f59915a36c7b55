"""English tasks that are not sentiment, from the labels' names, from 2 examples of each label and from 8.

    python -m benchmarks.general --data-dir DATA

Without `--data-dir` it prints the committed results. It calls the public API alone, so with an earlier release on
`PYTHONPATH`, `python benchmarks/general.py --release 0.3.0` measures that one.
"""

import argparse
import itertools
import json
import random
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import f1_score

import hf_fewprompt
from hf_fewprompt.evaluation.metrics import calibration_error

Rows = list[dict[str, Any]]
RESULTS = Path(__file__).parent / "results" / "general.jsonl"
BEFORE, NOW = "0.3.0", "0.4.0"
# Tasks that resemble some of those that the general starter learned from.
NEAR = ("banking77", "clinc150", "snips", "ag_news", "bbc_news", "trec", "switchboard_acts")
SUITE = (*NEAR[:-1], "subj", "emotion_ekman", "sick")
TASKS = (*NEAR, *SUITE[-3:], "amazon_counterfactual", "empathetic_dialogues", "isear", "reuters")
TASKS += ("suggestion_mining", "yahoo_answers_two_topics")
SHOTS, MANY_LABELS, SHOTS_FOR_MANY = (0, 2, 8), 20, 5
TAKEN_FOR_CODES = ("yes", "no", "w2")  # Such a name needs a description, so it is its own.
SCORED_ROWS, SCORED_CHARACTERS = 400, 150_000


def _read(path: Path) -> Rows:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def _by_label(rows: Rows) -> list[Rows]:
    return [list(own) for _, own in itertools.groupby(sorted(rows, key=lambda r: r["label"]), lambda r: r["label"])]


def rows_of(data: Path, task: str, sample: int, split: str) -> tuple[Rows, Rows]:
    """A sample's examples, and the rows to score. Of a task in one file, every other row of a label is for `test`."""
    if task in SUITE:
        return _read(data / task / f"train_{sample}.jsonl"), _read(data / task / f"{split}.jsonl")
    groups, generator = _by_label(_read(data / "general" / "dev" / f"{task}.jsonl")), random.Random(sample)
    count = SHOTS_FOR_MANY if len(groups) > MANY_LABELS else SHOTS[-1]
    examples = [row for own in groups for row in generator.sample(own[::2], count)]
    return examples, [row for own in groups for row in own[split == "test" :: 2] if row not in examples]


def measure(data: Path, task: str, shots: int, sample: int, split: str, **options: Any) -> dict[str, float]:
    """With 8 examples, a task of the wider suite is scored on all of its rows, as in the other tables."""
    examples, scored = rows_of(data, task, sample, split)
    if task not in SUITE or shots < SHOTS[-1] or split == "dev":
        count = min(SCORED_ROWS, SCORED_CHARACTERS // int(np.mean([len(row["text"]) for row in scored])))
        scored = random.Random(0).sample(scored, min(count, len(scored)))
    groups, started = _by_label(examples), time.process_time()
    if shots:
        kept = [row for own in groups for row in own[:shots]]
        model = hf_fewprompt.fit([row for row in examples if row in kept], seed=sample, **options)
    else:  # One row that has no label shows that the task has pairs.
        unlabeled = [{**examples[0], "label": None}] if "text_pair" in examples[0] else None
        labels = {name: name * (name in TAKEN_FOR_CODES) for name in (own[0]["label"] for own in groups)}
        model = hf_fewprompt.fit(unlabeled, labels=labels, **options)
    model, trained = model.merge_and_unload(), time.process_time()
    pairs = {"text_pairs": [row["text_pair"] for row in scored]} if "text_pair" in scored[0] else {}
    chances = model.predict_proba([row["text"] for row in scored], **pairs)
    truth = np.array([model.config.labels.index(row["label"]) for row in scored])
    is_right = chances.argmax(1) == truth
    return {
        "accuracy": float(is_right.mean()),
        "macro_f1": f1_score(truth, chances.argmax(1), average="macro"),
        "weighted_f1": f1_score(truth, chances.argmax(1), average="weighted"),
        "calibration_error": calibration_error(chances.max(1), is_right),
        "train_cpu_seconds": trained - started,
        "predict_cpu_seconds": time.process_time() - trained,
    }


def table(results: Rows, metric: str) -> str:
    """Each cell is the earlier release → this one, as means over the samples that both have."""
    found = {(r["version"], r["task"], r["shots"], r["sample"]): r[metric] for r in results if metric in r}

    def pair(task: str, shots: int) -> np.ndarray:
        values = [[found.get((version, task, shots, n)) for version in (BEFORE, NOW)] for n in range(3)]
        return 100 * np.array([both for both in values if None not in both]).reshape(-1, 2)

    def cell(tasks: Sequence[str], shots: int) -> str:
        if not (run := [task for task in tasks if len(pair(task, shots))]):
            return "not run"
        if len(tasks) == 1 and len(own := pair(tasks[0], shots)) > 1:
            return " → ".join(f"{side.mean():.1f} ± {statistics.stdev(side):.1f}" for side in own.T)
        means = " → ".join(f"{side:.1f}" for side in np.mean([pair(task, shots).mean(0) for task in run], 0))
        return means + f" ({len(run)} of {len(tasks)})" * (len(run) < len(tasks))

    lines = {task: [task] for task in NEAR} | {"**Mean, near the starter's tasks**": NEAR}
    lines |= {task: [task] for task in TASKS[len(NEAR) :]}
    lines |= {"**Mean of the others**": TASKS[len(NEAR) :], "**Mean of all**": TASKS}
    body = [[title, *(cell(tasks, shots) for shots in SHOTS)] for title, tasks in lines.items()]
    rows = ["", "Names alone", "2 examples", "8 examples"], ["---"] * 4, *body
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--split", choices=("dev", "test"), default="test", help="choose settings on dev only")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--shots", nargs="+", type=int, choices=SHOTS, default=SHOTS)
    parser.add_argument("--samples", type=int, default=1, help="run the first N samples")
    parser.add_argument("--metric", default="macro_f1", help="or accuracy, or calibration_error")
    parser.add_argument("--results", type=Path, default=RESULTS, help="a new file runs everything afresh")
    parser.add_argument("--release", choices=(BEFORE, NOW), default=NOW, help="the one that is on the path")
    arguments = parser.parse_args(argv)

    def saved() -> Rows:
        return _read(arguments.results) if arguments.results.exists() else []

    runs = itertools.product(range(arguments.samples), arguments.shots, arguments.tasks) if arguments.data_dir else ()
    for sample, shots, task in runs:
        run = {"task": task, "shots": shots, "sample": sample, "split": arguments.split}
        key = {"version": arguments.release, **run}
        if (shots or not sample) and not any(key.items() <= result.items() for result in saved()):
            scores = {name: round(value, 4) for name, value in measure(arguments.data_dir, **run).items()}
            with arguments.results.open("a", encoding="utf-8") as file:
                file.write(json.dumps(key | scores) + "\n")
    print(table([result for result in saved() if result["split"] == arguments.split], arguments.metric))


if __name__ == "__main__":
    main()
