"""Measures `fewprompt label` in a real browser, with a pool's labels standing in for the person.

python -m benchmarks.labelling_page speed|memory|accuracy [--data-dir DIR]

With no `--data-dir` it prints the committed results.
"""

import argparse
import contextlib
import itertools
import json
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import httpx
import numpy as np
import psutil
from selenium.webdriver import ActionChains, Chrome

from hf_fewprompt.labelling.project.loop import Asking
from hf_fewprompt.labelling.project.opening import open_project
from hf_fewprompt.labelling.project.store import FILE_NAME

from .browser import chromium
from .data import TOPICS, read_rows
from .labelling_data import Task, read_task
from .measuring import RESULTS, report
from .scaling import write_rows

ANSWERS, PAUSE = 100, 0.2
SEEDS, CHECKPOINTS = 5, (60, 120)
# From the key's own time to the frame after the one that draws the next row.
TIME_THE_NEXT_ROW = """
const shown = () => document.querySelector("[data-row]")?.dataset.row, before = shown();
window.timing = new Promise((resolve) => {
    let pressed;
    addEventListener("keydown", (event) => (pressed = event.timeStamp), { capture: true, once: true });
    new MutationObserver((_, observer) => {
        if (shown() === before) return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - pressed)));
    }).observe(document.querySelector("main"), { childList: true, subtree: true });
});"""


def wait_until(condition: Callable[[], object], pause: float = 0.1) -> None:
    while not condition():
        time.sleep(pause)


class Command:
    """The running command, and the most memory that it and its training have held together."""

    def __init__(self, file: Path, labels: list[str], watches_memory: bool) -> None:
        arguments = ["label", file, "--project", file.with_name("project"), "--labels", json.dumps(labels), "--port", 0]
        self.started, self.peak_gb = time.perf_counter(), 0.0
        self.process = psutil.Popen(
            [sys.executable, "-m", "hf_fewprompt", *map(str, arguments)], stdout=subprocess.PIPE
        )
        if watches_memory:
            threading.Thread(target=self._watch_memory, daemon=True).start()
        self.url = self.process.stdout.readline().decode().strip()
        self.client = httpx.Client(base_url=f"{self.url}/api", timeout=None, trust_env=False)

    def _watch_memory(self) -> None:
        while self.process.poll() is None:
            with contextlib.suppress(psutil.Error):
                held = self.process.memory_info().rss
                # The libraries that training shares with the page are in memory only once.
                held += sum(child.memory_full_info().uss for child in self.process.children())
                self.peak_gb = max(self.peak_gb, round(held / 1e9, 2))
            time.sleep(0.25)

    @property
    def seconds(self) -> float:
        return round(time.perf_counter() - self.started, 1)

    @property
    def state(self) -> dict:
        return self.client.get("state").json()["state"]

    def wait_for_vectors(self, count: int) -> None:
        wait_until(lambda: self.state["encoded"] >= count, 1)

    def close(self) -> None:
        self.process.terminate()
        self.process.communicate()


@contextlib.contextmanager
def opened(
    browser: Chrome, file: Path, labels: list[str], watches_memory: bool = False
) -> Iterator[tuple[Command, dict[str, float]]]:
    """Also gives the seconds from the command to each thing that a person can first do."""
    with contextlib.closing(Command(file, labels, watches_memory)) as command:
        seconds = {"address": command.seconds}
        browser.get(f"{command.url}/#groups")
        wait_until(lambda: browser.find_elements("css selector", ".group"))
        seconds["groups"] = command.seconds
        ActionChains(browser, 0).send_keys("l").perform()
        wait_until(lambda: browser.find_elements("css selector", ".question"))
        yield command, seconds | {"first row": command.seconds}
        browser.get("about:blank")


def label_rows(browser: Chrome, truth: list[str]) -> dict[str, object]:
    """Types each row's label, and times Enter. A text ends in its row's index."""
    times, reasons = [], Counter[str]()
    read = "return ['.passage', '.reason'].map((part) => document.querySelector(part).textContent)"
    for _ in range(ANSWERS):
        text, reason = browser.execute_script(read)
        reasons[reason] += 1
        browser.execute_script("document.querySelector('.finder input').focus()")
        browser.execute_cdp_cmd("Input.insertText", {"text": truth[int(text.split()[-1]) % len(truth)]})
        browser.execute_script(TIME_THE_NEXT_ROW)
        time.sleep(PAUSE)
        browser.execute_cdp_cmd("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "code": "Enter"})
        time.sleep(PAUSE)  # Or asking for the time would compete with what is timed.
        times.append(browser.execute_async_script("window.timing.then(arguments[0])"))
    median, high, longest = np.percentile(times, [50, 95, 100]).round().tolist()
    return {"median_ms": median, "p95_ms": high, "longest_ms": longest, "rows": reasons}


def fill_cache(file: Path, left: int = 0) -> None:
    """Saves the wait for the encoder: all but `left` of the rows that it has not reached get copies of its vectors."""
    with contextlib.closing(sqlite3.connect(file.with_name("project") / FILE_NAME)) as database, database:
        vectors = [vector for (vector,) in database.execute("SELECT vector FROM features")]
        rest = database.execute("SELECT id FROM rows WHERE id NOT IN (SELECT row FROM features)").fetchall()
        copies = ((row, vector) for (row,), vector in zip(rest[left:], itertools.cycle(vectors)))
        database.executemany("INSERT INTO features VALUES (?, NULL, ?)", copies)


def speed(browser: Chrome, file: Path, truth: list[str]) -> dict[str, object]:
    results: dict[str, object] = {"load before": round(psutil.getloadavg()[0], 1)}
    with opened(browser, file, labels := sorted({*truth})) as (command, seconds):
        results |= {"seconds to": seconds, "key to next row, while encoding": label_rows(browser, truth)}
        results["rows encoded a second"] = round(command.state["encoded"] / (command.seconds - seconds["address"]))
    fill_cache(file)
    with opened(browser, file, labels) as (_, seconds):
        return results | {"seconds to, on reopening": seconds, "key to next row, encoded": label_rows(browser, truth)}


def memory(browser: Chrome, file: Path, truth: list[str], size: int, encoded: int, trains: bool) -> dict[str, float]:
    """Only `encoded` rows go through the encoder, half in each of two runs."""
    with opened(browser, file, labels := sorted({*truth}), watches_memory=True) as (command, _):
        command.wait_for_vectors(encoded // 2)
        results = {"rows encoded": encoded, "peak_gb, on first opening": command.peak_gb}
    fill_cache(file, encoded // 2)
    with opened(browser, file, labels, watches_memory=True) as (command, _):
        label_rows(browser, truth)
        command.wait_for_vectors(size)
        for path in ("groups", "rows?query=card", "rows?query=card&by=meaning", "doubts", "curve"):
            command.client.get(path).raise_for_status()
        command.client.post("finish", json={"trains": False}).raise_for_status()
        results["peak_gb"] = command.peak_gb
        if not trains:
            return results
        command.client.post("finish", json={"trains": True}).raise_for_status()
        wait_until(lambda: command.state["finished"]["state"] != "running", 1)
        if (finished := command.state["finished"])["state"] != "done":
            raise SystemExit("\n".join(finished["lines"]))
        return results | {"peak_gb, with training": command.peak_gb}


def session(task: Task, seed: int) -> Iterator[tuple[float, dict[str, float]]]:
    """At each checkpoint, the guesses' accuracy on the test rows and the page's estimate. The vectors are cached."""
    encoder = SimpleNamespace(identity="cached", parts=task.parts, encode_labels=lambda *_: task.names)
    encoder.encode = lambda rows, _: task.pool.vectors[[row.number - 1 for row in rows]]
    rows, names = [f"{seed} {row}" for row in range(len(task.pool.texts))], [*map(str, range(len(task.names)))]
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("hf_fewprompt.labelling.encoder.Encoder.for_rows", return_value=encoder),
        open_project(rows, folder, names) as project,
    ):
        wait_until(project.features.is_encoded.all, 0.01)
        row = project.first_row(asking := Asking("tab"))
        for count in range(1, max(CHECKPOINTS) + 1):
            label = int(task.pool.labels[row["number"] - 1]) + 1
            row, lesson = project.answer([row["id"]], [label], row["picked_as"], asking)["row"], project.loop.lesson()
            if count in CHECKPOINTS:
                guesses = lesson.guesser.probabilities(task.scored.vectors).argmax(1)
                yield float((guesses == task.scored.labels).mean()), project.loop.accuracy


def accuracy(data: Path, cache: Path) -> dict[str, object]:
    tasks = (read_task(data, cache, name, "test") for name in TOPICS)
    sessions, results = [[*session(task, seed)] for task in tasks for seed in range(SEEDS)], {}
    for count, found in zip(CHECKPOINTS, zip(*sessions, strict=True), strict=True):
        errors = [100 * (shown["value"] - true) for true, shown in found]
        results[f"{count} labels"] = {
            "sessions": len(found),
            "random rows": found[0][1]["rows"],
            "intervals that hold the test accuracy": sum(
                shown["low"] <= true <= shown["high"] for true, shown in found
            ),
            "mean width in points": round(np.mean([100 * (shown["high"] - shown["low"]) for _, shown in found]), 1),
            "mean error in points": round(np.mean(errors), 1),
            "its standard error": round(np.std(errors, ddof=1) / len(errors) ** 0.5, 1),
        }
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("speed", "memory", "accuracy"))
    parser.add_argument("--data-dir", type=Path, help="the folder that docs/benchmarks.md describes")
    parser.add_argument("--cache", type=Path, default=Path("out/vectors"), help="as for benchmarks.labelling")
    parser.add_argument("--task", default="banking77", help="whose pool is repeated, with numbers, to make the rows")
    parser.add_argument("--encoded", type=int, default=3000, help="for memory: how many of the rows to encode")
    parser.add_argument("--train", action="store_true", help="for memory: also finish with a trained model")
    arguments = parser.parse_args()
    if arguments.data_dir is None:
        return print((RESULTS / f"labelling_page-{arguments.measure}.json").read_text(encoding="utf-8"), end="")
    if arguments.measure == "accuracy":
        return report("labelling_page-accuracy", accuracy(arguments.data_dir, arguments.cache))
    pool, is_speed = read_rows(arguments.data_dir / arguments.task / "pool.jsonl"), arguments.measure == "speed"
    size, truth = 20_000 if is_speed else 200_000, [row["label"] for row in pool]
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        browser.set_window_size(1280, 900)
        write_rows([row["text"] for row in pool], size, file := Path(folder, "rows.csv"))
        large = size, arguments.encoded, arguments.train
        found = speed(browser, file, truth) if is_speed else memory(browser, file, truth, *large)
    return report(f"labelling_page-{arguments.measure}", {"task": arguments.task, "rows": size, **found})


if __name__ == "__main__":
    main()
