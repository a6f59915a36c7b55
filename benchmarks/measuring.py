"""Measures memory, and keeps what a script measured."""

import json
import resource
import sys
from pathlib import Path

RESULTS = Path(__file__).parent / "results"


def in_gb(max_rss: int) -> float:
    return round(max_rss * (1 if sys.platform == "darwin" else 1024) / 1e9, 2)


def peak_memory_gb() -> float:
    return in_gb(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def report(name: str, results: object) -> None:
    """Prints the results, and saves them among the committed ones."""
    print(text := json.dumps(results, indent=2))
    (RESULTS / f"{name}.json").write_text(text + "\n", encoding="utf-8")
