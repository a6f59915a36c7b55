"""Measures memory, and keeps what a script measured."""

import json
import resource
import sys
from pathlib import Path

RESULTS = Path(__file__).parent / "results"


def peak_memory_gb(who: int = resource.RUSAGE_SELF) -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(who).ru_maxrss * unit / 1e9, 2)


def report(name: str, results: object) -> None:
    """Prints the results, and saves them among the committed ones."""
    print(text := json.dumps(results, indent=2))
    (RESULTS / f"{name}.json").write_text(text + "\n", encoding="utf-8")
