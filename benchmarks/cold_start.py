"""Measures the environment that an export needs, and the time from the start of a process to its first answer.

python -m benchmarks.cold_start [EXPORT ...]

Each export is named after its folder. With none, it prints the committed results.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from hf_fewprompt.exporting.standalone import PHOTO_LIBRARIES

from .measuring import RESULTS

FILE, ROOT = RESULTS / "cold-start.json", Path(__file__).parent.parent
RUNS = 3  # After one that fills the caches of files and of bytecode.
TEXT = "The strap broke in a week."
HANDLER = f"from handler import EndpointHandler; print(EndpointHandler()({{'inputs': {TEXT!r}}}))"
LOAD = f"import hf_fewprompt; print(hf_fewprompt.load('.').classify([{TEXT!r}]))"


def megabytes(folder: Path) -> int:
    return round(sum(file.lstat().st_size for file in folder.rglob("*") if not file.is_dir()) / 1e6)


def install(place: Path, *arguments: str | Path) -> int:
    """The size of a fresh environment, without Python itself."""
    for command in (["venv", "--python", sys.executable, place], ["pip", "install", "--python", place, *arguments]):
        subprocess.run([find_uv_bin(), "--quiet", *command], check=True)
    return megabytes(place)


def seconds_to_first_line(command: list[str | Path], folder: Path) -> float:
    environment = os.environ | {"PYTHONPATH": str(ROOT.absolute()), "PYTHONUNBUFFERED": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        line, seconds = process.stdout.readline(), time.perf_counter() - start  # type: ignore[union-attr]
    if process.returncode or not line:
        raise SystemExit(f"{command} gave no answer in {folder}.")
    return seconds


def measure(exports: list[Path], scratch: Path) -> dict[str, Any]:
    texts = ["-r", exports[0] / "requirements.txt"]
    photos, bare = [*texts, *PHOTO_LIBRARIES.values()], ["--no-deps", "cloudpickle"]
    sizes = {
        "Texts": install(scratch / "texts", *texts),
        "Texts, with `--no-deps`": install(scratch / "bare", *texts, *bare),
        "Texts, with all bytecode compiled, as pip does": install(scratch / "compiled", *texts, "--compile-bytecode"),
        "Photos": install(scratch / "photos", *photos),
        "Photos, with `--no-deps`": install(scratch / "bare-photos", *photos, *bare),
    }
    seconds_to_first_line([scratch / "bare" / "bin" / "python", "-c", HANDLER], exports[0])  # It must work too.
    (rows := scratch / "row.csv").write_text(f"text\n{TEXT}\n")
    commands: dict[str, list[str | Path]] = {
        "`handler.py`": [scratch / "texts" / "bin" / "python", "-c", HANDLER],
        "`fewprompt predict`": [sys.executable, "-m", "hf_fewprompt", "predict", ".", rows],
        "`hf_fewprompt.load`": [sys.executable, "-c", LOAD],
    }
    starts = {}
    for folder in exports:
        runs = [[seconds_to_first_line(command, folder) for command in commands.values()] for _ in range(1 + RUNS)]
        seconds = {door: [round(run[n], 2) for run in runs[1:]] for n, door in enumerate(commands)}
        starts[folder.name] = {"megabytes": megabytes(folder), "seconds": seconds}
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPU threads"
    return {"machine": f"{machine}, Python {platform.python_version()}", "environments": sizes, "starts": starts}


def tables(results: dict[str, Any]) -> list[str]:
    def table(*rows: list[str]) -> str:
        return "".join(f"| {' | '.join(row)} |\n" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))

    def cell(times: list[float]) -> str:
        return f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"

    starts = results["starts"]
    doors = list(next(iter(starts.values()))["seconds"])
    return [
        table(
            [f"Environment on {results['machine']}", "Size"],
            *([name, f"{size} MB"] for name, size in results["environments"].items()),
        ),
        table(
            ["Export", "Folder", *doors],
            *([name, f"{s['megabytes']} MB", *map(cell, s["seconds"].values())] for name, s in starts.items()),
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", nargs="*", type=Path, metavar="EXPORT", help="an export that reads texts alone")
    if exports := parser.parse_args().exports:
        with tempfile.TemporaryDirectory() as scratch:
            results = measure([folder.absolute() for folder in exports], Path(scratch))
        FILE.write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
    print("\n".join(tables(json.loads(FILE.read_bytes()))))


if __name__ == "__main__":
    main()
