"""The speed benchmark's results as tables and a plot."""

from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

SETFIT, SETFIT_INT8, WHOLE, DEFAULT, FAST = "SetFit", "SetFit, int8", "High effort", "Default", "`--fast`"
LARGE_FILE_ROWS = 200_000

Step = Mapping[str, float]
Results = Mapping[str, Mapping[str, Step]]  # By task, and then by step.


def _markdown(header: list[str], *body: list[str]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def _table(results: Results, measure: str, cell: Callable[[Mapping[str, Step], str], str]) -> str:
    names = dict.fromkeys(name for steps in results.values() for name, step in steps.items() if measure in step)
    body = [[name, *(cell(steps, name) if name in steps else "" for steps in results.values())] for name in names]
    return _markdown(["", *results], *body)


def tier_table(results: Results) -> str:
    """Rows a second (times SetFit's, in int8 if ours is), and accuracy (against every reader's)."""

    def cell(steps: Mapping[str, Step], name: str) -> str:
        speed, peer = steps[name]["rows_per_second"], SETFIT_INT8 if "int8" in name or name == FAST else SETFIT
        if name.startswith(SETFIT):
            return f"{speed:,.0f}"
        ratio = f" ({speed / steps[peer]['rows_per_second']:.1f}×)" if peer in steps else ""
        change = f" ({100 * (steps[name]['accuracy'] - steps[WHOLE]['accuracy']):+.1f})" if name != WHOLE else ""
        return f"{speed:,.0f}{ratio} / {100 * steps[name]['accuracy']:.1f}{change}"

    return _table(results, "rows_per_second", cell)


def fast_table(results: Results) -> str:
    """The set-up and the rate, added up for a large file."""
    if not (results := {task: steps for task, steps in results.items() if {FAST, SETFIT_INT8} <= steps.keys()}):
        return ""
    fast = [steps[FAST] for steps in results.values()]
    ours = [step["set_up_seconds"] + LARGE_FILE_ROWS / step["rows_per_second"] for step in fast]
    peers = [LARGE_FILE_ROWS / steps[SETFIT_INT8]["rows_per_second"] for steps in results.values()]
    ratios = [peer / own for peer, own in zip(peers, ours, strict=True)]
    return _markdown(
        ["`--fast`", *results],
        ["Rows to learn from and check on", *(f"{step['rows']:,}" for step in fast)],
        ["Set-up, and peak memory", *(f"{step['set_up_seconds']:.0f} s, {step['peak_gb']:.1f} GB" for step in fast)],
        ["Agreement with the default on the test rows", *(f"{step['agreement']:.1%}" for step in fast)],
        [f"{LARGE_FILE_ROWS:,} rows, with the set-up", *(f"{seconds:,.0f} s" for seconds in ours)],
        ["The same for SetFit in int8", *(f"{seconds:,.0f} s" for seconds in peers)],
        [f"Times as fast (geometric mean {geometric_mean(ratios):.1f})", *(f"{ratio:.1f}" for ratio in ratios)],
    )


def cost_table(results: Results) -> str:
    return _table(results, "seconds", lambda steps, n: f"{steps[n]['seconds']:.0f} s, {steps[n]['peak_gb']:.1f} GB")


def plot(results: Results, file: Path) -> None:
    figure = Figure(figsize=(3.2 * len(results), 4), layout="constrained")
    for axes, (task, steps) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True):
        tiers = {name: step for name, step in steps.items() if "accuracy" in step}
        for (name, step), marker in zip(tiers.items(), "xPsoh^vD*", strict=False):
            axes.scatter(step["rows_per_second"], 100 * step["accuracy"], marker=marker, label=name.strip("`"))
        for name, style in ((SETFIT, ":"), (SETFIT_INT8, "--")):
            axes.axvline(steps[name]["rows_per_second"], color="grey", linestyle=style, label=name)
        axes.set(title=task, xscale="log", xlim=(5, 1200), xlabel="Rows a second")
        axes.grid(alpha=0.3, which="both")
    figure.supylabel("Accuracy (%)", fontsize="medium")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(file, dpi=110)
