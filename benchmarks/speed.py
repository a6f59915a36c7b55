"""Times SetFit and each of our tiers in turn, and prints and plots speed against accuracy.

    python -m benchmarks.speed [--data-dir DATA --work-dir WORK]

Models are kept in WORK and results in benchmarks/results, so a second call runs only the steps that are missing.
Without the folders, it prints the committed results.
"""

import argparse
import json
import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hf_fewprompt import load
from hf_fewprompt.cli.main import main as fewprompt
from hf_fewprompt.fitting import steps  # noqa: F401  (Imports are not timed on either side.)

from .data import SAMPLES, language_of, read_rows
from .measuring import RESULTS, peak_memory_gb
from .setfit_onnx import int8_predictor
from .speed_report import SETFIT, WHOLE, cost_table, plot, tier_table
from .systems import peer_texts, train_setfit
from .tables import SETFIT_BACKBONES

TASKS = ("sst2", "ag_news", "eprstmt")
WARM_UP_ROWS = 32
MIN_SECONDS = 4


class Steps:
    def __init__(self, folder: Path, work: Path) -> None:
        self.folder, self.work, self.test_rows = folder, work, read_rows(folder / "test.jsonl")

    def command(self, *arguments: object) -> dict[str, Any]:
        started = time.perf_counter()
        if fewprompt([str(argument) for argument in arguments]):
            raise SystemExit(f"fewprompt {arguments[0]} failed.")
        return {"seconds": time.perf_counter() - started, "peak_gb": peak_memory_gb()}

    def timed_predictions(self, predict: Callable[[Any], Any], rows: Sequence[Any]) -> dict[str, Any]:
        """From texts to labels, with the model loaded. A fast one reads the test set several times."""
        predict(rows[:WARM_UP_ROWS])
        started, passes = time.perf_counter(), 0
        while not passes or time.perf_counter() - started < MIN_SECONDS:
            labels, passes = predict(rows), passes + 1
        speed = passes * len(rows) / (time.perf_counter() - started)
        right = [str(label) == row["label"] for label, row in zip(labels, self.test_rows, strict=True)]
        return {"rows_per_second": speed, "accuracy": float(np.mean(right))}

    def distill(self) -> dict[str, Any]:
        rows = self.folder / "unlabeled.jsonl"
        return self.command("distill", self.work / "model", rows, "--output-dir", self.work / "chain")

    def export(self, name: str) -> dict[str, Any]:
        return self.command("export", self.work / name, "--output-dir", self.work / f"{name}-int8", "--int8")

    def predict(self, name: str, effort: str = "auto", precision: str = "auto") -> dict[str, Any]:
        classify = load(self.work / name, device="cpu", precision=precision, effort=effort).classify
        return self.timed_predictions(lambda rows: [row["prediction"] for row in classify(rows)], self.test_rows)

    def train_setfit(self) -> dict[str, Any]:
        import setfit  # noqa: F401

        started, backbone = time.perf_counter(), SETFIT_BACKBONES[language_of(self.folder.name)]
        train_setfit(read_rows(self.folder / "train_0.jsonl"), backbone).save_pretrained(self.work / "setfit")
        return {"seconds": time.perf_counter() - started, "peak_gb": peak_memory_gb()}

    def predict_setfit(self, int8: bool = False) -> dict[str, Any]:
        """`int8` puts its encoder through our own exporter and quantiser, which is the fastest fair setting."""
        from setfit import SetFitModel

        model = SetFitModel.from_pretrained(str(self.work / "setfit"), device="cpu")
        predict = int8_predictor(model, self.work / "setfit.onnx") if int8 else model.predict
        return self.timed_predictions(predict, peer_texts(self.test_rows))

    def plan(self) -> dict[str, Callable[[], dict[str, Any]]]:
        return {
            "Training SetFit": self.train_setfit,
            "`train`": partial(
                self.command, "train", self.folder / "train_0.jsonl", "--output-dir", self.work / "model"
            ),
            "`export --int8`": partial(self.export, "model"),
            "`distill`": self.distill,
            "`export --int8` of the chain": partial(self.export, "chain"),
            SETFIT: self.predict_setfit,
            "SetFit, int8": partial(self.predict_setfit, int8=True),
            WHOLE: partial(self.predict, "model", "high"),
            "Default": partial(self.predict, "model"),
            "Default, fp32": partial(self.predict, "model", precision="fp32"),
            "int8": partial(self.predict, "model-int8"),
            "int8, low effort": partial(self.predict, "model-int8", "low"),
            "Chain, int8": partial(self.predict, "chain-int8"),
            "Chain, int8, low effort": partial(self.predict, "chain-int8", "low"),
        }


def measure(task: str, data: Path, work: Path, skipped: Sequence[str]) -> None:
    """Each step has a process of its own, and so its own peak memory."""
    (work / task).mkdir(parents=True, exist_ok=True)
    saved, plan = work / task / "speed.json", Steps(data / task, work / task).plan()
    results = json.loads(saved.read_text()) if saved.exists() else {}
    for name, step in plan.items():
        if name not in results and not any(word.casefold() in name.casefold() for word in skipped):
            with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork")) as process:
                results[name] = {key: round(value, 4) for key, value in process.submit(step).result().items()}
        for file in (saved, RESULTS / f"speed-{task}.json"):
            file.write_text(json.dumps({name: results[name] for name in plan if name in results}, indent=2) + "\n")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--work-dir", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=SAMPLES, default=TASKS)
    parser.add_argument("--skip", nargs="+", default=[], help="leave out steps with these words, such as SetFit")
    parser.add_argument("--plot", type=Path, help="where to save the plot")
    arguments = parser.parse_args(argv)
    if (arguments.data_dir is None) != (arguments.work_dir is None):
        parser.error("--data-dir and --work-dir need each other")
    for task in arguments.tasks if arguments.data_dir else ():
        measure(task, arguments.data_dir, arguments.work_dir, arguments.skip)
    results = {task: json.loads((RESULTS / f"speed-{task}.json").read_text()) for task in arguments.tasks}
    print(tier_table(results), cost_table(results), sep="\n\n")
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
