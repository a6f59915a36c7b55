"""Compares the reasons that a shortlist finds in long dev texts with those found by trying every removal.

    python -m benchmarks.reasons [--data-dir DATA --work-dir WORK]

WORK holds the models that `benchmarks.speed` trained. Without the folders, it prints the committed results.
"""

import argparse
import json
import random
from pathlib import Path
from unittest import mock

import numpy as np

from hf_fewprompt import Classifier, load
from hf_fewprompt.inference import explaining
from hf_fewprompt.model.rows import Rows

from .long_texts import buried, sample
from .measuring import RESULTS, report

ROWS, CHINESE_ROWS, LONG_ROWS = 8, 6, 4
FIGURES = ("tokens", "weight", "drop", "chance")


def texts_by_kind(data: Path) -> dict[str, tuple[str, list[str]]]:
    """Each kind's model and texts."""
    reviews, chinese = (sample(data / task / "dev.jsonl", 160) for task in ("sst2", "eprstmt"))
    alike = [[text for text, given in reviews if given == label] for label in ("negative", "positive")]
    paragraphs = [" ".join(alike[n % 2][6 * n : 6 * n + 6]) for n in range(ROWS)]
    return {
        "Six review sentences": ("sst2", paragraphs),
        "A verdict in neutral text": ("sst2", [text for text, _ in buried(reviews[:LONG_ROWS])]),
        "BBC articles": ("ag_news", [text for text, _ in sample(data / "bbc_news" / "dev.jsonl", LONG_ROWS)]),
        "The longest Chinese reviews": ("eprstmt", sorted(dict(chinese), key=len)[-CHINESE_ROWS:]),
    }


def without(text: str, spans: list[tuple[int, int]]) -> str:
    for start, end in sorted(spans, reverse=True):
        text = text[:start].rstrip(" ") + text[end:]
    return text


def measure(classifier: Classifier, text: str) -> dict[str, float]:
    """`drop` is how far the log odds fall with all the reasons removed, and `chance` with as many random runs."""
    with mock.patch.object(classifier.scorer, "read", wraps=classifier.scorer.read) as read:
        (answer,) = classifier.classify([text], explain=True)
    spans = [(reason["start"], reason["end"]) for reason in answer["reasons"]]
    words = explaining._words(text)
    size = max((len(explaining._words(reason["word"])) for reason in answer["reasons"]), default=1)
    others = random.Random(text).sample(explaining._runs(words, len(words) // size), len(spans))
    logits = classifier.score(Rows([text, without(text, spans), without(text, others)])).logits
    odds = classifier.spec.problem.log_odds(logits, int(logits[0].argmax()))
    tokens = sum(int(call.args[0]["attention_mask"].sum()) for call in read.call_args_list)
    figures = tokens, sum(reason["weight"] for reason in answer["reasons"]), *(odds[0] - odds[1:])
    return {name: round(float(figure), 3) for name, figure in zip(FIGURES, figures, strict=True)}


def run(data: Path, work: Path) -> None:
    results = {}
    for kind, (task, texts) in texts_by_kind(data).items():
        classifier = load(work / task / "model")
        results[kind] = {"shortlist": [measure(classifier, text) for text in texts]}
        with mock.patch.object(explaining, "MIN_TRIALS", 1000):
            results[kind]["every"] = [measure(classifier, text) for text in texts]
    report("reasons-dev", results)


def table() -> str:
    lines = [
        "| Texts | Removals tried | Tokens read | Sum of the weights | Fall without the reasons | Without random runs |"
    ]
    lines.append("| --- " * 6 + "|")
    for kind, ways in json.loads((RESULTS / "reasons-dev.json").read_bytes()).items():
        for way, name in (("every", "All"), ("shortlist", "The shortlist")):
            tokens, *others = (np.array([row[figure] for row in ways[way]]) for figure in FIGURES)
            cells = (f"{values.mean():.2f} ± {values.std():.2f}" for values in others)
            lines.append(f"| {kind} | {name} | {tokens.mean():,.0f} | {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--work-dir", type=Path)
    if (arguments := parser.parse_args()).data_dir:
        run(arguments.data_dir, arguments.work_dir)
    print(table())
