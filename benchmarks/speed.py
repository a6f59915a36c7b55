"""Times SetFit and each of our tiers side by side, and prints and plots speed against accuracy.

    python -m benchmarks.speed [--data-dir DATA --work-dir WORK]

Models are kept in WORK and results in benchmarks/results, so a second call runs only the steps that are missing.
SetFit's speed does not depend on what it has learned, so if its training is skipped, it trains for a single step.
Without the folders, it prints the committed results.
"""

import argparse
import csv
import itertools
import json
import multiprocessing
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import constants

from hf_fewprompt import Classifier, classify_file, load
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
ROWS_IN_A_TURN, TURNS_IN_INT8 = 128, 3
MOST_ROWS_TO_LEARN_FROM = 7000
IMPORTS_OF_FAST = ("hf_fewprompt.api.torch_loading", "hf_fewprompt.inference.fast")

Found = dict[str, float]
Predict = Callable[[Sequence[int]], Sequence[Any]]  # From the numbers of some test rows to their answers.
Entrants = Mapping[str, Callable[[], Predict]]


class Steps:
    def __init__(self, folder: Path, work: Path) -> None:
        self.folder, self.work, self.test_rows = folder, work, read_rows(folder / "test.jsonl")
        self.texts = [row["text"] for row in self.test_rows]
        self.rows = self.test_rows if self.test_rows[0].keys() & {"image", "aspect", "text_pair"} else self.texts

    def race(self, entrants: Entrants, parts: Sequence[Sequence[int]]) -> dict[str, Found]:
        """With their models loaded, all take turns on each part of the rows, because a machine's speed drifts."""
        loaded, seconds = {name: make() for name, make in entrants.items()}, dict.fromkeys(entrants, 0.0)
        answers: dict[str, dict[int, Any]] = {name: {} for name in entrants}
        for predict in loaded.values():
            predict(range(WARM_UP_ROWS))
        for part, (name, predict) in itertools.product(parts, loaded.items()):
            started = time.perf_counter()
            answers[name].update(zip(part, predict(part), strict=True))
            seconds[name] += time.perf_counter() - started
        rates = {name: {"rows_per_second": sum(map(len, parts)) / taken} for name, taken in seconds.items()}
        return {name: rate | self.judged(answers[name], name) for name, rate in rates.items()}

    def judged(self, answers: Mapping[int, Any], name: str) -> Found:
        """The answers of the default are kept, for `--fast` to agree with."""
        if name.startswith(SETFIT):
            return {}
        labels, usual = (
            np.array([str(answers[row]["prediction"]) for row in sorted(answers)]),
            self.work / "default.npy",
        )
        if name == DEFAULT:
            np.save(usual, labels)
        accuracy = {"accuracy": float(np.mean(labels == [str(row["label"]) for row in self.test_rows]))}
        return accuracy | ({"agreement": float(np.mean(labels == np.load(usual)))} if name == FAST else {})

    def ours(self, folder: str, **options: Any) -> Predict:
        model = load(self.work / folder, device="cpu", **options)
        return lambda part: model.classify([self.rows[row] for row in part])

    def quickened(self) -> tuple[Classifier, int]:
        """As for a large file, and the number of rows that it drew on. Its links are kept in the work folder."""
        others = [row["text"] for name in ("dev", "unlabeled") for row in read_rows(self.folder / f"{name}.jsonl")]
        tested, constants.HF_ASSETS_CACHE = {*self.texts}, str(self.work / "kept")
        others = [text for text in dict.fromkeys(others) if text not in tested][:MOST_ROWS_TO_LEARN_FROM]
        model = load(self.work / "model", device="cpu")
        return model.quickened(LARGE_FILE_ROWS, lambda places: Rows(others[: len(places)])), len(others)

    def set_up_fast(self) -> Found:
        """All that comes before the first row of a large file."""
        shutil.rmtree(self.work / "kept", ignore_errors=True)
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", f"import {', '.join(IMPORTS_OF_FAST)}"], check=True)
        quick, rows = self.quickened()
        seconds = time.perf_counter() - started
        quick.classify(self.texts)
        return {"set_up_seconds": seconds, "rows": rows, "peak_gb": peak_memory_gb()}

    def fast(self) -> Predict:
        """From one CSV file to another."""
        (quick, _), file, output = self.quickened(), self.work / "rows.csv", self.work / "answers.csv"

        def predict(part: Sequence[int]) -> Sequence[Any]:
            write_texts([self.texts[row] for row in part], file)
            classify_file(quick, file, output, overwrite=True, progress=lambda *done: None)
            return list(csv.DictReader(output.read_text(encoding="utf-8-sig").splitlines(keepends=True)))

        return predict

    def train_setfit(self, max_steps: int = -1) -> Found:
        import setfit  # noqa: F401

        started, backbone = time.perf_counter(), SETFIT_BACKBONES[language_of(self.folder.name)]
        model = train_setfit(read_rows(self.folder / "train_0.jsonl"), backbone, max_steps=max_steps)
        model.save_pretrained(self.work / "setfit")
        return {"seconds": time.perf_counter() - started, "peak_gb": peak_memory_gb()}

    def setfit(self, int8: bool = False) -> Predict:
        """`int8` puts its encoder through our own quantiser, exporter, batching and session."""
        from setfit import SetFitModel

        if not (self.work / "setfit").exists():
            self.train_setfit(max_steps=1)
        model = SetFitModel.from_pretrained(str(self.work / "setfit"), device="cpu")
        predict = int8_predictor(model, self.work / "setfit.onnx") if int8 else model.predict
        return lambda part: predict([self.texts[row] for row in part])

    def preparations(self) -> dict[str, Callable[[], Found]]:
        def command(name: str, *arguments: object, made: str) -> Callable[[], Found]:
            return partial(run, name, *arguments, "--output-dir", self.work / made)

        return {
            "`train`": command("train", self.folder / "train_0.jsonl", made="model"),
            "`export --int8`": command("export", self.work / "model", "--int8", made="model-int8"),
            "`distill`": command("distill", self.work / "model", self.folder / "unlabeled.jsonl", made="chain"),
            "`export --int8` of the chain": command("export", self.work / "chain", "--int8", made="chain-int8"),
            "Training SetFit": self.train_setfit,
            FAST: self.set_up_fast,
        }

    def races(self) -> list[tuple[Entrants, list[list[int]]]]:
        """In PyTorch a part is rows of like length, which adds no padding. In int8 it is the whole test set."""
        every = list(range(len(self.texts)))
        by_length = sorted(every, key=lambda row: len(self.texts[row]))
        in_pytorch = {
            WHOLE: partial(self.ours, "model", effort="high"),
            DEFAULT: partial(self.ours, "model"),
            SETFIT: self.setfit,
            "Default, fp32": partial(self.ours, "model", precision="fp32"),
        }
        in_int8 = {
            SETFIT_INT8: partial(self.setfit, int8=True),
            "int8": partial(self.ours, "model-int8"),
            "int8, low effort": partial(self.ours, "model-int8", effort="low"),
            FAST: self.fast,
            "Chain, int8": partial(self.ours, "chain-int8"),
        }
        parts = [by_length[start : start + ROWS_IN_A_TURN] for start in every[::ROWS_IN_A_TURN]]
        return [(in_pytorch, parts), (in_int8, [every] * TURNS_IN_INT8)]


def measure(task: str, data: Path, work: Path, skipped: Sequence[str]) -> None:
    """Each step has a process of its own, and so its own peak memory."""

    def is_wanted(name: str) -> bool:
        return not any(word.casefold() in name.casefold() for word in skipped)

    def apart(step: Callable[[], Any]) -> Any:
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork")) as process:
            return process.submit(step).result()

    def keep(found: Mapping[str, Found]) -> None:
        for name, values in found.items():  # Taken out first, so that the tables have the order of the races.
            results[name] = results.pop(name, {}) | {key: round(value, 4) for key, value in values.items()}
        for file in (saved, RESULTS / f"speed-{task}.json"):
            file.write_text(json.dumps(results, indent=2) + "\n")

    (work / task).mkdir(parents=True, exist_ok=True)
    saved, steps = work / task / "speed.json", Steps(data / task, work / task)
    results: dict[str, Found] = json.loads(saved.read_text()) if saved.exists() else {}
    for name, step in steps.preparations().items():
        if is_wanted(name) and name not in results:
            keep({name: apart(step)})
    for entrants, parts in steps.races():
        entrants = {name: make for name, make in entrants.items() if is_wanted(name)}
        if any("rows_per_second" not in results.get(name, {}) for name in entrants):
            keep(apart(partial(steps.race, entrants, parts)))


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
