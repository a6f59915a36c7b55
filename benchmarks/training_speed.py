"""Times whole `fewprompt train --precision fp32` commands on one thread, against release 0.3.0.

    python -m benchmarks.training_speed --data-dir DATA [--earlier CHECKOUT] [--tasks ...]

With `--earlier` it times that checkout of 0.3.0, and otherwise this one, whose model it also scores. Without
`--data-dir` it prints the committed results.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import hf_fewprompt

from . import general
from .data import Rows, read_rows
from .general import BEFORE, NOW
from .measuring import RESULTS, in_gb

FILE = RESULTS / "training-speed.json"
TASKS = ("banking77", "bbc_news")
Results = dict[str, dict[str, dict[str, float]]]  # By task, and then by release.


def train(checkout: Path, rows: Path, folder: str) -> dict[str, float]:
    command = [sys.executable, "-m", "hf_fewprompt", "train", str(rows.resolve()), "--output-dir", folder]
    command += ["--precision", "fp32", "--device", "cpu"]
    settings = os.environ | {"PYTHONPATH": str(checkout.resolve()), "OMP_NUM_THREADS": "1"}
    _, ended, usage = os.wait4(subprocess.Popen(command, cwd=checkout, env=settings, stdout=sys.stderr).pid, 0)
    if ended:
        raise SystemExit(f"Training on {rows} failed.")
    return {"cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1), "peak_gb": in_gb(usage.ru_maxrss)}


def accuracy(folder: str, rows: Rows) -> float:
    answers = hf_fewprompt.load(folder).classify([row["text"] for row in rows])
    return statistics.mean(answer["prediction"] == row["label"] for answer, row in zip(answers, rows, strict=True))


def earlier_accuracies(task: str) -> list[float]:
    """Of each sample, from `benchmarks.general`."""
    wanted = {"version": BEFORE, "task": task, "shots": general.SHOTS[-1], "split": "test"}
    return [run["accuracy"] for run in read_rows(general.RESULTS) if wanted.items() <= run.items()]


def table(results: Results) -> str:
    rows = [["", f"CPU seconds, {BEFORE} → now", "Share", "Peak GB", f"Accuracy of {BEFORE}", "Accuracy now"]]
    rows.append(["---"] * len(rows[0]))
    for task, found in results.items():
        if {BEFORE, NOW} <= found.keys():
            seconds, peaks = ([found[side][name] for side in (BEFORE, NOW)] for name in ("cpu_seconds", "peak_gb"))
            costs = (
                "{:.0f} → {:.0f}".format(*seconds),
                f"{seconds[1] / seconds[0]:.0%}",
                "{:.1f} → {:.1f}".format(*peaks),
            )
            scores = earlier_accuracies(task), [found[NOW]["accuracy"]]
            rows.append([task, *costs, *(", ".join(f"{100 * value:.1f}" for value in side) for side in scores)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--earlier", type=Path, help=f"a checkout of {BEFORE}")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    arguments = parser.parse_args(argv)
    results: Results = json.loads(FILE.read_bytes()) if FILE.exists() else {}
    for task in arguments.tasks if arguments.data_dir else ():
        with tempfile.TemporaryDirectory() as folder:
            data = arguments.data_dir / task
            found = train(arguments.earlier or Path(__file__).parents[1], data / "train_0.jsonl", folder)
            if not arguments.earlier:
                found["accuracy"] = round(accuracy(folder, read_rows(data / "test.jsonl")), 4)
        results.setdefault(task, {})[BEFORE if arguments.earlier else NOW] = found
        FILE.write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
    print(table(results))


if __name__ == "__main__":
    main()
