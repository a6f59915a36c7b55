"""Times hf_fewprompt and SetFit in turn, each step in a process of its own, and prints the ratios.

    python -m benchmarks.speed --data-dir DATA --work-dir WORK [--task sst2]

Models are kept in WORK and results in benchmarks/results, so a second call runs only the steps that are missing.
Training is timed from the loading of the backbone, and prediction from after it.
"""

import argparse
import json
import multiprocessing
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hf_fewprompt.cli.main import main as fewprompt
from hf_fewprompt.data.examples import Source
from hf_fewprompt.model.hardware import uses_bf16

from .data import CHINESE_TASKS, SAMPLES, read_rows
from .measuring import RESULTS, peak_memory_gb


def matrix_multiply_gflops(dtype: torch.dtype) -> float:
    left, right = torch.randn(2048, 768, dtype=dtype), torch.randn(768, 3072, dtype=dtype)
    seconds = []
    for _ in range(10):
        started = time.perf_counter()
        left @ right
        seconds.append(time.perf_counter() - started)
    return 2 * 2048 * 768 * 3072 / min(seconds) / 1e9


class Steps:
    def __init__(self, folder: Path, work: Path, distill_rows: int, prompt_only: bool) -> None:
        self.readers = ["--sentence-backbone", "none"] if prompt_only else []
        self.folder, self.work, self.distill_rows = folder, work, distill_rows
        self.train_rows, self.test_rows = read_rows(folder / "train_0.jsonl"), read_rows(folder / "test.jsonl")

    def command(self, *arguments: object) -> dict[str, Any]:
        started = time.perf_counter()
        if fewprompt([str(argument) for argument in arguments]):
            raise SystemExit(f"fewprompt {arguments[0]} failed.")
        return {"seconds": time.perf_counter() - started}

    def timed_predictions(self, predict: Callable[[], Any]) -> dict[str, Any]:
        started = time.perf_counter()
        labels = list(predict())
        seconds = time.perf_counter() - started
        right = [str(label) == row["label"] for label, row in zip(labels, self.test_rows, strict=True)]
        return {"rows_per_second": len(right) / seconds, "accuracy": float(np.mean(right))}

    def train(self) -> dict[str, Any]:
        import hf_fewprompt.fitting.fit  # noqa: F401  (Imports are not timed on either side.)

        return self.command("train", self.folder / "train_0.jsonl", "--output-dir", self.work / "model", *self.readers)

    def distill(self) -> dict[str, Any]:
        options = ["--output-dir", self.work / "student", "--max-rows", self.distill_rows]
        return self.command("distill", self.work / "model", self.folder / "unlabeled.jsonl", *options)

    def export(self, name: str, source: str, *options: str) -> dict[str, Any]:
        return self.command("export", self.work / source, "--output-dir", self.work / name, *options)

    def predict(self, name: str, precision: str = "auto") -> dict[str, Any]:
        from hf_fewprompt.hub.locating import locate_model
        from hf_fewprompt.inference.classifier import load_classifier

        classifier = load_classifier(locate_model(self.work / name), "cpu", precision)
        examples, labels = list(Source.open(self.folder / "test.jsonl")), classifier.labels.names
        found = self.timed_predictions(
            lambda: [labels[row] for row in classifier.score(examples).probabilities.argmax(1)]
        )
        if name == "model":
            found["peak_gb"] = peak_memory_gb()  # Counting the tokens takes more memory than predicting.
            found["share_of_peak"] = self.share_of_peak(classifier.module, found["rows_per_second"], precision)
        return found

    def share_of_peak(self, model: Any, rows_per_second: float, precision: str) -> float:
        """The masked LM's multiplications on real tokens, against the best that this CPU does on one large product."""
        batch = model.processor([row["text"] for row in self.test_rows], [row.get("aspect") for row in self.test_rows])
        tokens = float(model.fill_template(**batch)[0].attention_mask.sum(1).float().mean())
        layers = [layer for layer in model.language_model.base_model.modules() if isinstance(layer, torch.nn.Linear)]
        gflops = 2 * sum(layer.weight.numel() for layer in layers) * tokens * rows_per_second / 1e9
        return gflops / matrix_multiply_gflops(torch.bfloat16 if uses_bf16(model.device, precision) else torch.float32)

    def train_setfit(self) -> dict[str, Any]:
        import setfit  # noqa: F401

        from .systems import train_setfit
        from .tables import SETFIT_BACKBONES

        started = time.perf_counter()
        model = train_setfit(self.train_rows, SETFIT_BACKBONES["zh" if self.folder.name in CHINESE_TASKS else "en"])
        model.save_pretrained(self.work / "setfit")
        return {"seconds": time.perf_counter() - started}

    def setfit_model(self) -> tuple[Any, list[str]]:
        from setfit import SetFitModel

        from .systems import peer_texts

        return SetFitModel.from_pretrained(str(self.work / "setfit"), device="cpu"), peer_texts(self.test_rows)

    def predict_setfit(self, bf16: bool = False) -> dict[str, Any]:
        model, texts = self.setfit_model()
        if bf16:
            model.model_body.bfloat16()
        return self.timed_predictions(lambda: model.predict(texts))

    def predict_setfit_int8(self) -> dict[str, Any]:
        """SetFit's encoder through our own exporter and quantiser, which is the fastest fair setting."""
        from .setfit_onnx import int8_predictor

        model, texts = self.setfit_model()
        predict = int8_predictor(model, self.work / "setfit.onnx")
        return self.timed_predictions(lambda: predict(texts))

    def plan(self) -> dict[str, Callable[[], dict[str, Any]]]:
        bf16 = {
            "SetFit: predict, bf16": partial(self.predict_setfit, bf16=True),
            "predict, fp32": partial(self.predict, "model", "fp32"),
        }
        return {
            "SetFit: train": self.train_setfit,
            "train": self.train,
            "SetFit: predict": self.predict_setfit,
            "predict": partial(self.predict, "model"),
            **(bf16 if uses_bf16(torch.device("cpu")) else {}),
            "SetFit: predict, ONNX int8": self.predict_setfit_int8,
            "export --int8": partial(self.export, "int8", "model", "--int8"),
            "predict, ONNX int8": partial(self.predict, "int8"),
            "distill": self.distill,
            "export the student --int8": partial(self.export, "student-int8", "student", "--int8"),
            "predict, distilled and int8": partial(self.predict, "student-int8"),
        }


def _with_peak(step: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    found = step()
    found.setdefault("peak_gb", peak_memory_gb())
    return {name: round(value, 4) for name, value in found.items()}


def markdown(results: dict[str, dict[str, Any]]) -> str:
    lines = ["| Step | Speed | Against SetFit's defaults | Accuracy | Peak memory |", "| --- " * 5 + "|"]
    for step, found in results.items():
        ratio = None
        if "rows_per_second" in found:
            speed = f"{found['rows_per_second']:.0f} rows/s"
            speed += f", {found['share_of_peak']:.0%} of peak" if "share_of_peak" in found else ""
            ratio = (
                "SetFit: predict" in results
                and found["rows_per_second"] / results["SetFit: predict"]["rows_per_second"]
            )
        else:
            speed = f"{found['seconds']:.0f} s"
            ratio = (
                step.endswith("train")
                and "SetFit: train" in results
                and results["SetFit: train"]["seconds"] / found["seconds"]
            )
        accuracy = f"{100 * found['accuracy']:.1f}" if "accuracy" in found else ""
        lines.append(
            f"| {step} | {speed} | {f'{ratio:.1f}×' if ratio else ''} | {accuracy} | {found['peak_gb']:.1f} GB |"
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--work-dir", type=Path, required=True)
    parser.add_argument("--task", choices=SAMPLES, default="sst2")
    parser.add_argument(
        "--skip", nargs="+", default=[], help="leave out steps with these words, such as SetFit or distill"
    )
    parser.add_argument("--distill-rows", type=int, default=10_000)
    parser.add_argument("--prompt-only", action="store_true", help="train with --sentence-backbone none")
    arguments = parser.parse_args()
    run_name = arguments.task + "-prompt-only" * arguments.prompt_only
    work = arguments.work_dir / run_name
    work.mkdir(parents=True, exist_ok=True)
    saved = work / "speed.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}
    plan = Steps(arguments.data_dir / arguments.task, work, arguments.distill_rows, arguments.prompt_only).plan()
    for name, step in plan.items():
        if name in results or any(word in name for word in arguments.skip):
            continue
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process:
            results[name] = process.submit(_with_peak, step).result()
        results = {name: results[name] for name in plan if name in results}
        saved.write_text(json.dumps(results, indent=2) + "\n")
        shutil.copyfile(saved, RESULTS / f"speed-{run_name}.json")
    print(markdown(results))


if __name__ == "__main__":
    main()
