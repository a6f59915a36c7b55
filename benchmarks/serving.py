"""Measures `fewprompt serve`: a lone client's latency, 32 clients' rate against `predict`'s, and memory under load.

    python -m benchmarks.serving [--model EXPORT --rows ROWS.jsonl [--only speed|endurance]]

Without the options, it prints the committed results. The clients connect only to a server that this script has
started on the loopback address, and stop after a fixed number of requests.
"""

import argparse
import asyncio
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

import hf_fewprompt
from hf_fewprompt.apps.serving import stopping_on_signals

from .data import read_rows
from .measuring import RESULTS, report

PARTS = ("speed", "endurance")
CLIENTS, ROUNDS, ROWS, WARM_UP_ROWS = 32, 3, 400, 32
MANY_REQUESTS, MEMORY_READINGS = 100_000, 10
PATIENCE = 120  # Seconds for one run of the clients.
_LENGTH = re.compile(rb"content-length: (\d+)")


class Reply(NamedTuple):
    seconds: float
    label: str | None  # `None` unless it was answered.


class Served(NamedTuple):
    process: psutil.Popen
    port: int

    def ask(self, texts: Iterable[str], clients: int) -> list[Reply]:
        """One request for each text. A client sends its next as soon as it has a reply, on the same connection."""

        async def client() -> None:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
            for number, text in numbered:
                body, started = json.dumps({"inputs": text}).encode(), time.perf_counter()
                writer.write(b"POST / HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(_LENGTH.search(head)[1]))
                label = json.loads(body)[0][0]["label"] if head.startswith(b"HTTP/1.1 200") else None
                replies[number] = Reply(time.perf_counter() - started, label)
            writer.close()

        async def together() -> None:
            await asyncio.wait_for(asyncio.gather(*(client() for _ in range(clients))), PATIENCE)

        numbered, replies = enumerate(texts), dict[int, Reply]()
        asyncio.run(together())
        return [replies[number] for number in range(len(replies))]

    @property
    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])


@contextlib.contextmanager
def served(model: Path) -> Iterator[Served]:
    command = [sys.executable, "-m", "hf_fewprompt", "serve", str(model), "--host", "127.0.0.1", "--port", "0"]
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield Served(process, int(process.stdout.readline().rpartition(b":")[2]))
        finally:
            process.terminate()


def speed(model: Path, texts: list[str], scratch: Path) -> dict[str, Any]:
    """`predict` and the clients take turns. Neither pays for starting or for loading the model."""
    (file := scratch / "rows.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    classifier, output, rounds = hf_fewprompt.load(model), scratch / "answers.jsonl", []
    classifier.classify(texts[:WARM_UP_ROWS])
    with served(model) as server:
        server.ask(texts[:WARM_UP_ROWS], CLIENTS)
        lone = [1000 * reply.seconds for reply in server.ask(texts, 1)]
        for _ in range(ROUNDS):
            started = time.perf_counter()
            hf_fewprompt.classify_file(classifier, file, output, progress=lambda done, total: None)
            between, replies = time.perf_counter(), server.ask(texts, CLIENTS)
            rounds.append((len(texts) / (between - started), len(texts) / (time.perf_counter() - between)))
    same = [str(row["prediction"]) == reply.label for row, reply in zip(read_rows(output), replies, strict=True)]
    return {
        "lone_ms": np.percentile(lone, [50, 95]).round(1).tolist(),
        "rows_per_second": dict(zip(("predict", "served"), np.round(rounds, 1).T.tolist(), strict=True)),
        "same_label": round(statistics.mean(same), 4),
    }


def tiny_export(scratch: Path) -> Path:
    """Its network takes next to no time, which leaves the server's own."""
    from tests import tiny

    model = hf_fewprompt.FewPromptModel.from_backbone(tiny.save_sentence_backbone(scratch), tiny.LABELS)
    return Path(hf_fewprompt.export(model, scratch / "tiny", int8=True))


def endurance(model: Path, texts: Sequence[str]) -> dict[str, Any]:
    """No two requests are the same, so that anything kept for each would show."""
    distinct, memory, answered = (f"{text[:40]} {number}" for number, text in enumerate(cycle(texts))), [], 0
    with served(model) as server:
        cpu_before = server.cpu_seconds
        for _ in range(MEMORY_READINGS):
            replies = server.ask(islice(distinct, MANY_REQUESTS // MEMORY_READINGS), CLIENTS)
            answered += sum(reply.label is not None for reply in replies)
            memory.append(round(server.process.memory_info().rss / 1e6, 1))
        return {
            "requests": MANY_REQUESTS,
            "answered": answered,
            "memory_mb": memory,
            "cpu_ms_per_request": round(1000 * (server.cpu_seconds - cpu_before) / MANY_REQUESTS, 2),
        }


def table(results: dict[str, Any]) -> str:
    def spread(values: Sequence[float], unit: str = "") -> str:
        return f"{statistics.mean(values):,.0f}{unit} ± {statistics.stdev(values):,.0f}"

    rates, requests, memory = results["rows_per_second"], results["requests"], results["memory_mb"]
    shares = [100 * served / whole for served, whole in zip(rates["served"], rates["predict"], strict=True)]
    rows = [
        ("int8", "One client's latency: median, and 95th percentile", "{} ms, {} ms".format(*results["lone_ms"])),
        ("int8", "Rows a second through `predict`", spread(rates["predict"])),
        ("int8", f"Rows a second from {CLIENTS} clients", spread(rates["served"])),
        ("int8", "The share of `predict`'s rate", spread(shares, "%")),
        ("int8", "Rows with the label that `predict` gives", f"{results['same_label']:.1%}"),
        ("tiny", f"Requests answered, of {requests:,}", f"{results['answered']:,}"),
        (
            "tiny",
            f"Memory after {requests // len(memory):,} requests, and after all",
            f"{memory[0]} MB, {memory[-1]} MB",
        ),
        ("tiny", "The server's CPU time for a request", f"{results['cpu_ms_per_request']} ms"),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in [("Model", "Measure", "Result"), ("---",) * 3, *rows])


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", type=Path, help="an int8 export")
    parser.add_argument("--rows", type=Path, help="JSON Lines of short texts")
    parser.add_argument("--only", choices=PARTS, help="keep the other part's committed results")
    arguments = parser.parse_args(argv)
    if (arguments.model is None) != (arguments.rows is None):
        parser.error("--model and --rows need each other")
    if arguments.model:
        for name in ("OMP_NUM_THREADS", "FEWPROMPT_API_KEY"):  # Both sides use every core.
            os.environ.pop(name, None)
        texts = list(dict.fromkeys(row["text"] for row in read_rows(arguments.rows)))[:ROWS]
        with stopping_on_signals(), tempfile.TemporaryDirectory() as scratch:
            if arguments.only != "endurance":
                report("serving-speed", speed(arguments.model, texts, Path(scratch)))
            if arguments.only != "speed":
                report("serving-endurance", endurance(tiny_export(Path(scratch)), texts))
    saved = (json.loads((RESULTS / f"serving-{part}.json").read_bytes()) for part in PARTS)
    print(table({name: value for results in saved for name, value in results.items()}))


if __name__ == "__main__":
    main()
