"""The speed benchmark's results as tables and a plot."""

from collections.abc import Callable, Mapping
from pathlib import Path

from matplotlib.figure import Figure

SETFIT, WHOLE = "SetFit", "High effort"

Step = Mapping[str, float]
Results = Mapping[str, Mapping[str, Step]]  # By task, and then by step.


def _table(results: Results, measure: str, cell: Callable[[Mapping[str, Step], str], str]) -> str:
    names = dict.fromkeys(name for steps in results.values() for name, step in steps.items() if measure in step)
    body = [[name, *(cell(steps, name) if name in steps else "" for steps in results.values())] for name in names]
    return "\n".join(f"| {' | '.join(row)} |" for row in (["", *results], ["---"] * (len(results) + 1), *body))


def tier_table(results: Results) -> str:
    """Rows a second (times SetFit's), and accuracy (against every reader's)."""

    def cell(steps: Mapping[str, Step], name: str) -> str:
        speed, accuracy = steps[name]["rows_per_second"], 100 * steps[name]["accuracy"]
        ratio = f" ({speed / steps[SETFIT]['rows_per_second']:.1f}×)" if SETFIT in steps and name != SETFIT else ""
        is_compared = WHOLE in steps and name != WHOLE and not name.startswith(SETFIT)
        change = f" ({accuracy - 100 * steps[WHOLE]['accuracy']:+.1f})" if is_compared else ""
        return f"{speed:,.0f}{ratio} / {accuracy:.1f}{change}"

    return _table(results, "rows_per_second", cell)


def cost_table(results: Results) -> str:
    return _table(results, "seconds", lambda steps, n: f"{steps[n]['seconds']:.0f} s, {steps[n]['peak_gb']:.1f} GB")


def plot(results: Results, file: Path) -> None:
    figure = Figure(figsize=(3.2 * len(results), 4), layout="constrained")
    for axes, (task, steps) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True):
        tiers = {name: step for name, step in steps.items() if "accuracy" in step}
        for (name, step), marker in zip(tiers.items(), "xPsoh^vD*", strict=False):
            axes.scatter(step["rows_per_second"], 100 * step["accuracy"], marker=marker, label=name)
        axes.set(title=task, xscale="log", xlabel="Rows a second")
        axes.grid(alpha=0.3, which="both")
    figure.supylabel("Accuracy (%)", fontsize="medium")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(file, dpi=110)
