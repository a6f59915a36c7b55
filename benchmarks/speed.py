"""Times SetFit and each of our tiers in turn, and prints and plots speed against accuracy.

    python -m benchmarks.speed [--data-dir DATA --work-dir WORK]

Models are kept in WORK and results in benchmarks/results, so a second call runs only the steps that are missing.
SetFit's speed does not depend on what it has learned, so if its training is skipped, it trains for a single step.
Without the folders, it prints the committed results.
"""

import argparse
import json
import multiprocessing
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import constants

from hf_fewprompt import classify_file, load
from hf_fewprompt.model.rows import Rows

from .data import SAMPLES, language_of, read_rows
from .measuring import RESULTS, peak_memory_gb
from .scaling import run, write_texts
from .setfit_onnx import int8_predictor
from .speed_report import (
    DEFAULT,
    FAST,
    LARGE_FILE_ROWS,
    SETFIT,
    SETFIT_INT8,
    WHOLE,
    cost_table,
    fast_table,
    plot,
    tier_table,
)
from .systems import train_setfit
from .tables import SETFIT_BACKBONES

TASKS = ("sst2", "ag_news", "eprstmt", "banking77")
WARM_UP_ROWS = 32
MIN_SECONDS = 5
MOST_ROWS_TO_LEARN_FROM = 7000
IMPORTS_OF_FAST = ("hf_fewprompt.api.torch_loading", "hf_fewprompt.inference.fast")


class Steps:
    def __init__(self, folder: Path, work: Path) -> None:
        self.folder, self.work, self.test_rows = folder, work, read_rows(folder / "test.jsonl")
        self.texts = [row["text"] for row in self.test_rows]
        self.rows = self.test_rows if self.test_rows[0].keys() & {"image", "aspect", "text_pair"} else self.texts

    def rate(self, predict: Callable[[Any], object], rows: Sequence[Any]) -> dict[str, float]:
        """With the model loaded. A fast one reads the test set several times."""
        predict(rows[:WARM_UP_ROWS])
        started, passes = time.perf_counter(), 0
        while not passes or time.perf_counter() - started < MIN_SECONDS:
            self.answers, passes = predict(rows), passes + 1
        return {"rows_per_second": passes * len(rows) / (time.perf_counter() - started)}

    def judged(self, answers: Any, name: str) -> dict[str, float]:
        """The answers of the default are kept, for the later steps to agree with."""
        labels, usual = np.array([str(answer["prediction"]) for answer in answers]), self.work / "default.npy"
        if name == DEFAULT:
            np.save(usual, labels)
        accuracy = {"accuracy": float(np.mean(labels == [str(row["label"]) for row in self.test_rows]))}
        return accuracy | ({"agreement": float(np.mean(labels == np.load(usual)))} if name == FAST else {})

    def predict(self, name: str, folder: str, **options: Any) -> dict[str, Any]:
        return self.rate(load(self.work / folder, device="cpu", **options).classify, self.rows) | self.judged(
            self.answers, name
        )

    def predict_fast(self) -> dict[str, Any]:
        """The set-up is all that comes before the first row of a large file. The rate includes both files."""
        others = [row["text"] for name in ("dev", "unlabeled") for row in read_rows(self.folder / f"{name}.jsonl")]
        tested, file, output = {*self.texts}, self.work / "rows.csv", self.work / "answers.csv"
        others = [text for text in dict.fromkeys(others) if text not in tested][:MOST_ROWS_TO_LEARN_FROM]
        shutil.rmtree(kept := self.work / "kept", ignore_errors=True)
        constants.HF_ASSETS_CACHE, started = str(kept), time.perf_counter()
        subprocess.run([sys.executable, "-c", f"import {', '.join(IMPORTS_OF_FAST)}"], check=True)
        model = load(self.work / "model", device="cpu")
        quick = model.quickened(LARGE_FILE_ROWS, lambda places: Rows(others[: len(places)]))
        found = {"set_up_seconds": time.perf_counter() - started, "rows": len(others)}
        write_texts(self.texts, file)
        found |= self.rate(
            lambda texts: classify_file(quick, file, output, overwrite=True, progress=lambda *done: None), self.texts
        )
        found["peak_gb"] = peak_memory_gb()
        return found | self.judged(quick.classify(self.texts), FAST)

    def train_setfit(self, max_steps: int = -1) -> dict[str, Any]:
        import setfit  # noqa: F401

        started, backbone = time.perf_counter(), SETFIT_BACKBONES[language_of(self.folder.name)]
        model = train_setfit(read_rows(self.folder / "train_0.jsonl"), backbone, max_steps=max_steps)
        model.save_pretrained(self.work / "setfit")
        return {"seconds": time.perf_counter() - started, "peak_gb": peak_memory_gb()}

    def predict_setfit(self, int8: bool = False) -> dict[str, Any]:
        """`int8` puts its encoder through our own quantiser, exporter, batching and session."""
        from setfit import SetFitModel

        if not (self.work / "setfit").exists():
            self.train_setfit(max_steps=1)
        model = SetFitModel.from_pretrained(str(self.work / "setfit"), device="cpu")
        return self.rate(int8_predictor(model, self.work / "setfit.onnx") if int8 else model.predict, self.texts)

    def plan(self) -> dict[str, Callable[[], dict[str, Any]]]:
        def command(name: str, *arguments: object, made: str) -> Callable[[], dict[str, Any]]:
            return partial(run, name, *arguments, "--output-dir", self.work / made)

        def tier(name: str, folder: str, **options: str) -> dict[str, Callable[[], dict[str, Any]]]:
            return {name: partial(self.predict, name, folder, **options)}

        return {
            "`train`": command("train", self.folder / "train_0.jsonl", made="model"),
            "`export --int8`": command("export", self.work / "model", "--int8", made="model-int8"),
            **tier(WHOLE, "model", effort="high"),
            **tier(DEFAULT, "model"),
            SETFIT: self.predict_setfit,
            **tier("Default, fp32", "model", precision="fp32"),
            SETFIT_INT8: partial(self.predict_setfit, int8=True),
            **tier("int8", "model-int8"),
            **tier("int8, low effort", "model-int8", effort="low"),
            FAST: self.predict_fast,
            "`distill`": command("distill", self.work / "model", self.folder / "unlabeled.jsonl", made="chain"),
            "`export --int8` of the chain": command("export", self.work / "chain", "--int8", made="chain-int8"),
            **tier("Chain, int8", "chain-int8"),
            "Training SetFit": self.train_setfit,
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
    print(tier_table(results), fast_table(results), cost_table(results), sep="\n\n")
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
