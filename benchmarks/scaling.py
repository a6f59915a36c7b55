"""Times whole commands: `predict` on files of several sizes and formats, and the refusal of a wrong column.

python -m benchmarks.scaling NAME MODEL ROWS.jsonl [--sizes N ...] [--formats csv xlsx] [--fast]
"""

import argparse
import csv
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from openpyxl import Workbook

from .measuring import in_gb, report


def run(*arguments: object, status: int = 0, **variables: str) -> dict[str, float]:
    command, started = [sys.executable, "-m", "hf_fewprompt", *map(str, arguments)], time.perf_counter()
    _, ended, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | variables).pid, 0)
    if os.waitstatus_to_exitcode(ended) != status:
        raise SystemExit(f"fewprompt {arguments[0]} did not end with status {status}.")
    return {"seconds": round(time.perf_counter() - started, 1), "peak_gb": in_gb(usage.ru_maxrss)}


def write_texts(texts: list[str], file: Path) -> None:
    rows = [("id", "text"), *enumerate(texts)]
    if file.suffix == ".xlsx":
        book = Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        book.save(file)
    else:
        with file.open("w", encoding="utf-8", newline="") as opened:
            csv.writer(opened).writerows(rows)


def write_rows(texts: list[str], size: int, file: Path) -> None:
    """Each text ends in a number of its own, since a repeated row would be scored only once."""
    write_texts([f"{text} {n}" for n, text in zip(range(size), itertools.cycle(texts))], file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="of the results file")
    parser.add_argument("model")
    parser.add_argument("file", type=Path, help="JSON Lines, whose texts are repeated to make the sizes")
    parser.add_argument("--sizes", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--formats", nargs="+", choices=("csv", "xlsx"), default=["csv"])
    parser.add_argument("--fast", action="store_true")
    arguments = parser.parse_args()
    texts = [json.loads(line)["text"] for line in arguments.file.read_bytes().splitlines()]
    wrong, results = [arguments.file, "--text-column", "missing"], {}
    with tempfile.TemporaryDirectory() as folder:
        results["predict, wrong column"] = run("predict", arguments.model, *wrong, status=2)
        results["train, wrong column"] = run("train", *wrong, "--output-dir", folder, status=2)
        for suffix, size in itertools.product(arguments.formats, arguments.sizes):
            write_rows(texts, size, rows := Path(folder, f"rows.{suffix}"))
            options, kept = ["--output", rows.with_stem("out"), *["--fast"] * arguments.fast], f"{folder}/{size}"
            results[f"{size} rows, {suffix}"] = run("predict", arguments.model, rows, *options, HF_ASSETS_CACHE=kept)
    report(f"scaling-{arguments.name}", results)


if __name__ == "__main__":
    main()
