"""Simulates how often the intervals of `summarize` hold in small groups."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from hf_fewprompt.estimators.intervals import Sums, powered_intervals

SIZES = ((100, 10), (100, 20), (1000, 20), (1000, 50), (1000, 200))
SHARES = ((0.9, 0.07, 0.03), (0.5, 0.3, 0.2))
MODELS = ((0.7, 1.0), (0.7, 0.5), (0.95, 1.0), (0.9, 0.9))  # The accuracy, and the least confidence.

Draw = tuple[np.ndarray, np.ndarray, np.ndarray]  # Probabilities, true labels as 0 and 1, and the checked rows.


def simulated(
    rows: int, checked: int, shares: Sequence[float], accuracy: float, least_confidence: float, draws: int
) -> list[Draw]:
    """Groups whose mistakes fall evenly on the other labels, so that most answers of a rare label are wrong."""
    generator, one_hot, found = np.random.default_rng(0), np.eye(len(shares)), []
    for _ in range(draws):
        truth = generator.choice(len(shares), rows, p=shares)
        mistake = generator.integers(1, len(shares), rows) * (generator.random(rows) > accuracy)
        answers, confidence = (
            one_hot[(truth + mistake) % len(shares)],
            generator.uniform(least_confidence, 1, (rows, 1)),
        )
        chances = np.where(answers, confidence, (1 - confidence) / (len(shares) - 1))
        found.append((chances, one_hot[truth], generator.choice(rows, checked, replace=False)))
    return found


def judged(draws: Iterable[Draw]) -> dict[str, float]:
    """How often the intervals hold, for the mean label and for the worst, and their mean width."""
    held, widths = [], []
    for chances, truth, checked in draws:
        _, low, high = np.array(powered_intervals(Sums.of(chances, checked, truth[checked]))).T
        held.append((low - 1e-9 <= truth.mean(0)) & (truth.mean(0) <= high + 1e-9))
        widths.append(high - low)
    found = {"covered": np.mean(held), "least_covered": np.mean(held, 0).min(), "width": np.mean(widths)}
    return {name: round(float(value), 4) for name, value in found.items()}


def main() -> None:
    print("| Rows | Checked | Shares | Held | For the worst label and model | Width |" + "\n" + "| --- " * 6 + "|")
    for (rows, checked), shares in itertools.product(SIZES, SHARES):
        results = [judged(simulated(rows, checked, shares, *model, draws=1000)) for model in MODELS]
        covered, least, width = 100 * np.array([list(result.values()) for result in results]).T
        print(f"| {rows} | {checked} | {shares} | {covered.mean():.1f} | {least.min():.1f} | {width.mean():.1f} |")


if __name__ == "__main__":
    main()
