"""Draws the growth table's results as docs/growth.png.

python -m benchmarks.plot_growth
"""

import statistics
from pathlib import Path

from matplotlib.figure import Figure

from .runner import RESULTS, saved_results
from .tables import GROWTH


def main() -> None:
    results = [result for result in saved_results(RESULTS).values() if result["split"] == "test"]
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    for task in GROWTH[0].tasks:
        scores = [
            [100 * run["macro_f1"] for run in results if (run["system"], run["task"]) == (line.system.name, task)]
            for line in GROWTH
        ]
        axes.plot([line.title for line in GROWTH], list(map(statistics.mean, scores)), marker="o", label=task)
    axes.set(xlabel="Labelled rows for each label", ylabel="Macro-F1 (%)")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(Path(__file__).parent.parent / "docs" / "growth.png", dpi=110)


if __name__ == "__main__":
    main()
