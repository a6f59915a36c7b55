"""Runs whatever the named tables still lack, and prints them as Markdown."""

import argparse
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hf_fewprompt.tasks.presets import phrases_for

from .data import SAMPLES, language_of
from .runner import RESULTS, Run, complete, saved_results
from .tables import TABLES, Line


def runs_of(line: Line, task: str, arguments: argparse.Namespace) -> list[Run]:
    language = language_of(task)
    backbone = line.backbones.get(language) or arguments.backbone or phrases_for(language).backbone
    samples = range(min(SAMPLES[task], line.max_samples, arguments.samples))
    return [Run(line.system, backbone, task, sample, arguments.split) for sample in samples]


def cell(results: Sequence[dict[str, Any]], planned: int, metrics: Sequence[str]) -> str:
    """Mean ± standard deviation over the samples."""
    measured = [result for result in results if all(metric in result for metric in metrics)]
    if not measured:
        return "not measured" if results else "not run"
    parts = []
    for metric in metrics:
        values = [(1 if metric.startswith("train_") else 100) * result[metric] for result in measured]
        parts.append(f"{statistics.mean(values):.1f}" + (f" ± {statistics.stdev(values):.1f}" if values[1:] else ""))
    return " / ".join(parts) + (f" ({len(measured)} of {planned})" if len(measured) < planned else "")


def markdown(lines: Sequence[Line], arguments: argparse.Namespace) -> str:
    saved = saved_results(arguments.results)
    tasks = list(dict.fromkeys(task for line in lines for task in line.tasks))
    rows: dict[str, dict[str, str]] = {}
    means: dict[str, dict[str, float]] = {}
    for line in lines:
        for task in line.tasks:
            runs = runs_of(line, task, arguments)
            skewed = task.startswith(("twitter", "mvsa"))
            metrics = arguments.metrics or ["accuracy", *["macro_f1"] * skewed]
            results = [saved[run.key] for run in runs if run.key in saved]
            found = cell(results, len(runs), metrics)
            if values := [100 * result[metrics[0]] for result in results if metrics[0] in result]:
                means.setdefault(line.title, {})[task] = statistics.mean(values)
            published = f" [{line.published[task]}]" if task in line.published and not arguments.metrics else ""
            rows.setdefault(line.title, {})[task] = found + published
    if arguments.mean:
        for title in [title for title in means if len(means[title]) == len(tasks)]:
            rows[title]["mean"] = f"{statistics.mean(means[title].values()):.1f}"
        tasks.append("mean")
    body = [[title, *(cells.get(task, "") for task in tasks)] for title, cells in rows.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in (["", *tasks], ["---"] * (len(tasks) + 1), *body))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--data-dir", type=Path, help="the data folder; without it, saved results are only printed")
    parser.add_argument("--split", choices=("dev", "test"), default="test", help="choose settings on dev only")
    parser.add_argument("--backbone", help="in place of each language's default")
    parser.add_argument("--tasks", nargs="+", choices=SAMPLES, help="run these tasks only")
    parser.add_argument("--systems", nargs="+", help="run these systems only, named as in the results file")
    parser.add_argument("--samples", type=int, default=5, help="use the first N samples only")
    parser.add_argument("--metrics", nargs="+", help="print these, such as weighted_f1 calibration_error train_seconds")
    parser.add_argument("--mean", action="store_true", help="add the first metric's mean over the tasks")
    parser.add_argument("--results", type=Path, default=RESULTS, help="a new file runs everything afresh")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, for a GPU; times then mean little")
    parser.add_argument("--untimed", action="store_true", help="keep no time or memory, as on a busy machine")
    arguments = parser.parse_args(argv)
    if arguments.data_dir:
        runs = [
            run
            for table in arguments.tables
            for line in TABLES[table]
            if line.system.name in (arguments.systems or [line.system.name])
            for task in line.tasks
            if task in (arguments.tasks or [task])
            for run in runs_of(line, task, arguments)
        ]
        complete(runs, arguments.data_dir, arguments.results, arguments.jobs, not arguments.untimed)
    print("\n\n".join(markdown(TABLES[table], arguments) for table in arguments.tables))


if __name__ == "__main__":
    main()
