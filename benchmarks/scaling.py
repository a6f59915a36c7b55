"""Time and peak memory of `fewprompt predict` on 20,000 and 200,000 rows, and the time that --help takes.

python -m benchmarks.scaling MODEL ROWS.jsonl
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from resource import RUSAGE_CHILDREN

from .measuring import peak_memory_gb, report


def seconds(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "hf_fewprompt", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file", type=Path, help="JSON Lines, repeated to make the sizes")
    parser.add_argument("--sizes", type=int, nargs="+", default=[20_000, 200_000])
    arguments = parser.parse_args()
    results: dict[str, object] = {"help_seconds": round(min(seconds("--help") for _ in range(3)), 2)}
    lines = arguments.file.read_bytes().splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder, "rows.jsonl")
        # Smallest first: the children's peak is the highest so far.
        for size in sorted(arguments.sizes):
            with rows.open("wb") as file:
                file.writelines(itertools.islice(itertools.cycle(lines), size))
            taken = seconds("predict", arguments.model, rows, "--output", Path(folder, "out.csv"))
            results[f"{size} rows"] = {"seconds": round(taken), "peak_gb": peak_memory_gb(RUSAGE_CHILDREN)}
    report("scaling", results)


if __name__ == "__main__":
    main()
