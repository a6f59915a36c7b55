"""Times `fit_heads` on random features of the two English readers' widths: `python -m benchmarks.heads_speed`."""

import statistics
import time
import timeit

import torch

from hf_fewprompt.estimators.linear import Linear
from hf_fewprompt.fitting.heads import Features, fit_heads

WIDTHS = {"sentence": 384, "prompt": 768}
SIZES = ((32, 2), (300, 20), (1000, 100))


def milliseconds(rows: int, labels: int, is_carried: bool = False, is_multi_label: bool = False) -> float:
    torch.manual_seed(0)
    targets, features = torch.arange(rows) % labels, {}
    for name, width in WIDTHS.items():
        means = 0.15 * torch.randn(labels, width)
        start = Linear(means + 0.15 * torch.randn_like(means), torch.zeros(labels))
        features[name] = Features((means[targets] + torch.randn(rows, width))[:, None], start, is_carried)
    targets = torch.eye(labels)[targets] if is_multi_label else targets
    times = timeit.repeat(
        lambda: fit_heads(features, targets), timer=time.process_time, number=1, repeat=15 if rows < 1000 else 3
    )
    return 1000 * statistics.median(times)


def main() -> None:
    torch.set_num_threads(1)
    print("Milliseconds of CPU time, on one thread.\n")
    print("| Rows | Labels | One label | From a checkpoint | Several labels |\n" + "| --- " * 5 + "|")
    for size in SIZES:
        times = milliseconds(*size), milliseconds(*size, is_carried=True), milliseconds(*size, is_multi_label=True)
        print("| " + " | ".join(f"{value:,.0f}" for value in (*size, *times)) + " |")


if __name__ == "__main__":
    main()
