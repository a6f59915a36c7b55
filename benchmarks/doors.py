"""Times every feature through every interface, on 1, 1,000 and 100,000 rows.

    python -m benchmarks.doors [--data-dir DATA --work-dir WORK]

Models and finished cells are kept in WORK, so a second call runs only what is missing: delete WORK/doors.json to time
everything again. Without the folders, it prints the committed results.
"""

import argparse
import base64
import contextlib
import json
import logging
import random
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from transformers import pipeline

import hf_fewprompt
from hf_fewprompt.apps.intake import MAX_EXPLAINED_ROWS
from hf_fewprompt.cli.main import main as fewprompt
from hf_fewprompt.data.table import chunked
from tests import tiny

from . import scaling
from .data import Rows, read_rows
from .measuring import RESULTS

SIZES = (1000, 100_000)
# A tiny model gets as many of the rows as fit this many seconds. A few cells get longer, to show any growth.
SECONDS, SECONDS_FOR_GROWTH = 0.7, 30
EXAMPLES, LONG_WORDS = 24, 500
STOCK_BATCH_ROWS, REQUEST_ROWS = 32, 256
COMMAND, SHORT = "Command", "Short texts"
FOR_GROWTH = {(SHORT, COMMAND), (SHORT, "`classify`"), (SHORT, "Server")}

Call = Callable[[Rows], Callable[[], object]]  # Prepares the rows as an interface takes them, and gives what is timed.


class Feature(NamedTuple):
    model: str
    task: str  # Its test rows are what the real model reads.
    real_rows: int
    words: int = 10  # In a row for the tiny model.
    second: str | None = None  # The column beside the text.
    explains: bool = False

    @property
    def finds(self) -> bool:
        return self.model == "finder"


FEATURES = {
    SHORT: Feature("plain", "sst2", 32),
    "Long texts": Feature("plain", "bbc_news", 2, words=LONG_WORDS),
    "Pairs": Feature("pairs", "sick", 24, second="text_pair"),
    "Tags": Feature("tags", "nlupp_banking", 32),
    "Given aspects": Feature("aspects", "twitter15", 24, second="aspect"),
    "Found aspects": Feature("finder", "mams_atsa", 8),
    "Photos": Feature("photos", "mvsa_single", 8, second="image"),
    "Reasons": Feature("plain", "sst2", 3, explains=True),
    "Reasons, long texts": Feature("plain", "bbc_news", 0, words=LONG_WORDS, explains=True),
}


class Tiny:
    """Two random layers of 32 units take next to no time, so what is left is the interface's own cost."""

    name = "tiny"

    def __init__(self, work: Path) -> None:
        self.folder = work / self.name
        self.folder.mkdir(parents=True, exist_ok=True)

    def rows(self, feature: Feature, count: int) -> Rows:
        """No two are alike, since a repeated row is scored once."""
        chance, photo = random.Random(count), self.folder / "photo.jpg"
        tiny.photo("red", size=(224, 224)).save(photo)
        texts = (" ".join(["the food", *chance.choices(tiny.WORDS, k=feature.words - 2)]) for _ in range(count))
        seconds = {"text_pair": "it was a good film", "aspect": "food", "image": str(photo)}
        return [
            {"text": text} | ({feature.second: seconds[feature.second]} if feature.second else {}) for text in texts
        ]

    def train(self, feature: Feature, folder: Path) -> None:
        backbones = self.folder / f"{feature.model}-backbones"
        options = {"backbone": tiny.save_backbone("bert", backbones / "text"), "find_aspects": feature.finds}
        if feature.second == "image":
            options["image_backbone"] = tiny.save_image_text_model(backbones / "image")
        labels = [f"tag {n}" for n in range(8)] if feature.model == "tags" else tiny.LABELS
        rows = self.rows(feature._replace(second="aspect") if feature.finds else feature, EXAMPLES)
        for n, row in enumerate(rows):
            row["label"] = [labels[n % 8], labels[(n + 1) % 8]] if feature.model == "tags" else labels[n % 2]
        hf_fewprompt.fit(rows, output_dir=folder, epochs=1, **options)


class Real:
    name = "real"

    def __init__(self, work: Path, data: Path) -> None:
        self.folder, self.data = work / self.name, data

    def rows(self, feature: Feature, count: int) -> Rows:
        rows = random.Random(count).sample(read_rows(self.data / feature.task / "test.jsonl"), count)
        return [{name: row[name] for name in ("text", feature.second) if name} for row in rows]

    def train(self, feature: Feature, folder: Path) -> None:
        """The encoders stay as the starter has them, which changes nothing in what a row costs."""
        rows = read_rows(self.data / feature.task / "train_0.jsonl")
        rows = random.Random(0).sample(rows, EXAMPLES)
        hf_fewprompt.fit(rows, output_dir=folder, find_aspects=feature.finds, tuning="prompt")


class Interfaces:
    """Each method gives its `Call` for one feature, or `None` if the interface does not have the feature."""

    def __init__(self, feature: Feature, folder: Path, closing: contextlib.ExitStack) -> None:
        self.feature, self.folder, self.closing = feature, folder, closing

    @cached_property
    def classifier(self) -> Any:
        return hf_fewprompt.load(self.folder, device="cpu")

    @cached_property
    def model(self) -> Any:
        return hf_fewprompt.FewPromptModel.from_pretrained(self.folder)

    def inputs(self, rows: Rows) -> list[Any]:
        return rows if self.feature.second else [row["text"] for row in rows]

    def arguments(self, rows: Rows) -> list[str]:
        (file := self.folder.parent / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        options = ["--device", "cpu", "--output", file.with_name("answers.csv"), *["--explain"] * self.feature.explains]
        return list(map(str, ["predict", self.folder, file, *options]))

    def command(self) -> Call:
        def run(arguments: list[str]) -> None:
            if fewprompt(arguments):
                raise SystemExit("fewprompt predict failed.")

        return lambda rows: partial(run, self.arguments(rows))

    def classify(self) -> Call:
        return lambda rows: partial(self.classifier.classify, self.inputs(rows), explain=self.feature.explains)

    def predict(self) -> Call:
        return lambda rows: partial(self.model.predict, self.inputs(rows), explain=self.feature.explains)

    def stock_pipeline(self) -> Call | None:
        if self.feature.explains or self.feature.finds or (second := self.feature.second) == "image":
            return None
        tokenizer = self.model.processor.tokenizer
        classify = pipeline("text-classification", self.model, tokenizer=tokenizer, device="cpu")
        return lambda rows: partial(
            classify,
            [{"text": row["text"], "text_pair": row[second]} if second else row["text"] for row in rows],
            batch_size=STOCK_BATCH_ROWS,
        )

    def our_pipelines(self) -> Call | None:
        if self.feature.explains:
            return None
        task = "aspect-finding" if self.feature.finds else "image-text-classification"
        classify = pipeline(task, self.model, device="cpu")
        return lambda rows: partial(classify, self.inputs(rows))

    def estimator(self) -> Call | None:
        """It is given the model that the other interfaces use, as if it had fitted it."""
        if self.feature.explains or self.feature.finds:
            return None
        estimator, config = hf_fewprompt.FewPromptClassifier(), self.model.config
        estimator.model_, estimator.is_multi_label_ = self.model, config.is_multi_label
        estimator.classes_, estimator.order_ = np.array(config.labels), list(range(len(config.labels)))
        return lambda rows: partial(estimator.predict, self.inputs(rows))

    def server(self) -> Call | None:
        """One client on the loopback address, which waits for each reply. Reasons for a long text are refused."""
        if self.feature.explains and self.feature.words == LONG_WORDS:
            return None
        server = self.closing.enter_context(hf_fewprompt.serve(self.classifier, port=0, block=False))
        connection = self.closing.enter_context(contextlib.closing(HTTPConnection(server.url.removeprefix("http://"))))

        def post(rows: Rows) -> None:
            for inputs in chunked(self.inputs(rows), MAX_EXPLAINED_ROWS if self.feature.explains else REQUEST_ROWS):
                body = {"inputs": inputs, "parameters": {"explain": self.feature.explains}}
                connection.request("POST", "/classify", json.dumps(body), {"Content-Type": "application/json"})
                if len(answers := json.load(connection.getresponse())) != len(inputs) or isinstance(answers, dict):
                    raise SystemExit(f"The server answered {answers}.")

        def with_photo(row: dict[str, Any]) -> dict[str, Any]:
            return (
                row | {"image": base64.b64encode(Path(row["image"]).read_bytes()).decode()} if "image" in row else row
            )

        return lambda rows: partial(post, list(map(with_photo, rows)))


INTERFACES: dict[str, Callable[[Interfaces], Call | None]] = {
    COMMAND: Interfaces.command,
    "`classify`": Interfaces.classify,
    "`model.predict`": Interfaces.predict,
    "Stock pipeline": Interfaces.stock_pipeline,
    "Our pipelines": Interfaces.our_pipelines,
    "Estimator": Interfaces.estimator,
    "Server": Interfaces.server,
}


class Timing(NamedTuple):
    rows: int
    seconds: float
    cpu_seconds: float | None = None  # Far fewer of these show that the machine was busy.


def timed(call: Call, rows: Rows) -> Timing:
    run, started, used = call(rows), time.perf_counter(), time.process_time()
    run()
    return Timing(len(rows), round(time.perf_counter() - started, 4), round(time.process_time() - used, 4))


def tiny_timings(call: Call, suite: Tiny, feature: Feature, seconds: float) -> dict[int, Timing]:
    """A size is cut to the rows that the run before it says will fit, and left out if that adds too few."""
    first, one, few = (timed(call, suite.rows(feature, count)) for count in (1, 1, 4 if feature.explains else 40))
    timings, last = {1: one}, few
    for size in SIZES:
        # Loading, which the command repeats, is no part of the time for each further row.
        rate = last.rows / max(last.seconds - min(first.seconds, one.seconds), last.seconds / 4)
        count = min(size, round(rate * seconds))
        if size == SIZES[0] or count > 2 * last.rows:
            last = timings[size] = timed(call, suite.rows(feature, max(count, few.rows)))
    return timings


def real_timings(call: Call, suite: Real, feature: Feature) -> dict[int, Timing]:
    call([{**suite.rows(feature, 1)[0], "text": "Hello."}])()  # A model's first row is slow.
    return {count: timed(call, suite.rows(feature, count)) for count in filter(None, (1, feature.real_rows))}


def cells(suite: Tiny | Real, done: Sequence[str]) -> Iterator[tuple[str, dict[int, Timing]]]:
    """Those that are not done. A real model's command is timed once, in a process of its own."""
    for name, feature in FEATURES.items():
        if not ((folder := suite.folder / feature.model) / "config.json").exists():
            suite.train(feature, folder)
        with contextlib.ExitStack() as closing:
            interfaces = Interfaces(feature, folder, closing)
            for interface, make in INTERFACES.items():
                if (key := f"{suite.name} | {name} | {interface}") in done:
                    continue
                if isinstance(suite, Tiny):
                    seconds = SECONDS_FOR_GROWTH if (name, interface) in FOR_GROWTH else SECONDS
                    yield key, tiny_timings(call, suite, feature, seconds) if (call := make(interfaces)) else {}
                elif interface != COMMAND:
                    yield key, real_timings(call, suite, feature) if (call := make(interfaces)) else {}
                elif name == SHORT:
                    yield key, {1: Timing(1, scaling.run(*interfaces.arguments(suite.rows(feature, 1)))["seconds"])}


def measure(data: Path, work: Path) -> None:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    saved = work / "doors.json"
    results = json.loads(saved.read_bytes()) if saved.exists() else {}
    for suite in (Tiny(work), Real(work, data)):
        for key, timings in cells(suite, list(results)):
            results[key] = timings
            lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(found)}" for name, found in results.items())
            for file in (saved, RESULTS / saved.name):
                file.write_text(f"{{\n{lines}\n}}\n")


def _figure(number: float) -> str:
    rounded = float(f"{number:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:g}"


def _cell(size: int, timing: Sequence[float] | None) -> str:
    if timing is None:
        return ""
    rows, seconds, _ = timing
    if size == 1:
        return f"{_figure(1000 * seconds)} ms"
    return f"{_figure(rows / seconds)}/s" + f" ({rows:,})" * (rows < size)


def table(suite: str) -> str:
    results = json.loads((RESULTS / "doors.json").read_bytes())
    lines = [f"| Feature | Rows | {' | '.join(INTERFACES)} |", "| --- " * (2 + len(INTERFACES)) + "|"]
    for name in FEATURES:
        found = [results.get(f"{suite} | {name} | {interface}", {}) for interface in INTERFACES]
        for size in sorted({int(size) for timings in found for size in timings}):
            figures = " | ".join(_cell(size, timings.get(str(size))) for timings in found)
            lines.append(f"| {name * (size == 1)} | {size:,} | {figures} |")
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--work-dir", type=Path)
    arguments = parser.parse_args(argv)
    if (arguments.data_dir is None) != (arguments.work_dir is None):
        parser.error("--data-dir and --work-dir need each other")
    if arguments.data_dir:
        measure(arguments.data_dir, arguments.work_dir.resolve())
    print(table(Real.name), table(Tiny.name), sep="\n\n")


if __name__ == "__main__":
    main()
