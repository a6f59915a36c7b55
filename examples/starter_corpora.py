"""The rows that `train_starter.py` learns from: drawn from corpora, joined into contrasts, or labelled by a teacher."""

import random
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from hf_fewprompt.data.examples import Example, Source
from hf_fewprompt.data.label_set import LabelSet
from hf_fewprompt.tasks.grades import SCALES
from hf_fewprompt.tasks.labels import sentiment_grades

GRADES = SCALES[5]
RULED_OUT = -1e4
# Of each corpus, this share is kept for weighing the readers, up to that many rows.
HELD_BACK_SHARE, MAX_HELD_BACK = 0.1, 150
SENTENCE_WORDS = range(6, 36)
# How many times likelier a review's sentence is to lean the review's way than the other.
ODDS_OF_AGREEING = 3.0
ROWS_FOR_SCOPE = 1000

Row = dict[str, Any]  # `text`, `aspect`, `target` and `log_prior` over the five grades, and `is_finer`.


class Corpus(NamedTuple):
    train: list[Row]
    held_back: list[Row]
    contrasts: list[Row]


def fingerprint(text: str) -> str:
    """The same for copies of a text that differ in case, spacing or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def held_out_texts(folder: Path, patterns: list[str]) -> set[str]:
    texts = set()
    for pattern in patterns:
        files = sorted(folder.glob(pattern))
        if not files:
            raise SystemExit(f"No file in {folder} matches the held-out pattern {pattern!r}.")
        for file in files:
            texts |= {fingerprint(example.text) for example in Source.open(file, roles=["text"], required=["text"])}
    return texts


def _texts(corpus: dict[str, Any], folder: Path) -> Iterator[list[Example]]:
    """For each text, its labelled examples: one, or one for each aspect."""
    columns = {role: corpus.get(f"{role}_column") for role in ("text", "label")}
    labelled = (example for example in Source.open(folder / corpus["file"], columns) if example.label is not None)
    return (list(examples) for _, examples in groupby(labelled, lambda example: example.number))


def _excerpts(corpus: dict[str, Any], text: str) -> list[str]:
    """The text, or with `sentences` those of its whole sentences that match, if short enough."""
    text = re.sub(corpus["strip"], "", text).strip() if "strip" in corpus else text
    if "sentences" not in corpus:
        return [text] if len(text) <= corpus.get("max_characters", len(text)) else []
    sentences = re.findall(r"\S.*?[.!?]+(?=\s+[A-Z\"']|$)", text)
    return [s for s in sentences if len(s.split()) in SENTENCE_WORDS and re.search(corpus["sentences"], s, re.I)]


def _draw(corpus: dict[str, Any], folder: Path, seen: set[str], generator: random.Random) -> list[list[Row]]:
    """About `rows` random rows, grouped by their text. It skips the texts in `seen`, and adds to them."""
    groups = [
        (excerpt, examples) for examples in _texts(corpus, folder) for excerpt in _excerpts(corpus, examples[0].text)
    ]
    generator.shuffle(groups)
    labels, drawn, count = LabelSet(GRADES, corpus.get("label_map")), [], 0
    for text, examples in groups:
        if count < corpus["rows"] and fingerprint(text) and not {*map(fingerprint, (text, examples[0].text))} & seen:
            seen.add(fingerprint(text))
            grades = [labels.id_of(example.label, corpus["file"]) for example in examples]
            drawn.append(
                [{"text": text, "aspect": e.aspect, "grade": g} for e, g in zip(examples, grades, strict=True)]
            )
            count += len(examples)
    return drawn


def _with_targets(rows: list[Row], targets: Tensor, is_finer: bool) -> list[Row]:
    """Each row is judged under its corpus's own mix, so a corpus with no neutral rows says nothing against neutral."""
    mix = targets.sum(0)
    if not is_finer:
        mix = (mix[[1, 1, 2, 3, 3]]) * torch.tensor([0.5, 0.5, 1, 0.5, 0.5])
    shared = {"log_prior": (mix / mix.max()).log().clamp(min=RULED_OUT).tolist(), "is_finer": is_finer}
    return [
        {"text": row["text"], "aspect": row["aspect"], "target": target, **shared}
        for row, target in zip(rows, targets.tolist(), strict=True)
    ]


def _as_labelled(rows: list[Row]) -> list[Row]:
    if not rows:
        return []
    targets = functional.one_hot(torch.tensor([row["grade"] for row in rows]), len(GRADES)).float()
    return _with_targets(rows, targets, is_finer=bool(targets[:, [0, -1]].any()))


def _as_taught(rows: list[Row], teacher_logits: Tensor) -> list[Row]:
    """A sentence's grade is the teacher's belief, updated by the label of the review that it came from."""
    signs = torch.tensor(sentiment_grades(GRADES, {})).sign()
    agreement = signs[[row["grade"] for row in rows]][:, None] * signs
    return _with_targets(rows, (teacher_logits + agreement * torch.tensor(ODDS_OF_AGREEING).log() / 2).softmax(1), True)


def _contrasts(corpus: dict[str, Any], rows: list[Row], generator: random.Random) -> list[Row]:
    """Two short rows with different labels as one text, asked about once for each row's aspect.

    In most corpora a text seldom judges two things, so a model could ignore the aspect and lose little.
    """
    settings, by_grade = corpus["contrasts"], {}
    for row in rows:
        found = re.search(settings["aspect_pattern"], row["text"]) if "aspect_pattern" in settings else None
        if (found or row["aspect"]) and len(row["text"]) <= settings["max_characters"]:
            by_grade.setdefault(row["grade"], []).append({**row, "aspect": row["aspect"] or found[1]})
    made = []
    for _ in range(settings["pairs"]):
        first, second = (generator.choice(by_grade[grade]) for grade in generator.sample(sorted(by_grade), 2))
        if first["aspect"] not in second["text"] and second["aspect"] not in first["text"]:
            text = first["text"].rstrip(" .!,。！，") + generator.choice(settings["joins"]) + second["text"]
            made += [{**row, "text": text} for row in (first, second)]
    return _as_labelled(made)


def read_corpus(
    corpus: dict[str, Any], folder: Path, seen: set[str], seed: int, teach: Callable[[list[str]], Tensor]
) -> Corpus:
    """`teach` gives a teacher's logits for the five grades. Only rows that people labelled are held back."""
    generator = random.Random(f"{seed} {corpus['file']}")
    groups = _draw(corpus, folder, seen, generator)
    rows = [row for group in groups for row in group]
    if "sentences" in corpus:
        return Corpus(_as_taught(rows, teach([row["text"] for row in rows])), [], [])
    wanted, held_back = min(MAX_HELD_BACK, HELD_BACK_SHARE * len(rows)), 0
    for group in groups:
        held_back += len(group) * (held_back < wanted)
    labelled = _as_labelled(rows)
    joined = _contrasts(corpus, rows[held_back:], generator) if "contrasts" in corpus else []
    return Corpus(labelled[held_back:], labelled[:held_back], joined)


def split_of(text: str) -> str:
    """Only "fit" rows show a starter what is in scope. A tenth each is kept for measuring that, on "dev" and "test"."""
    return {0: "test", 1: "dev"}.get(zlib.crc32(fingerprint(text).encode()) % 10, "fit")


def scope_rows(recipe: dict[str, Any], folder: Path) -> list[Row]:
    """As many rows from each corpus, each with the id of the starter's label that is nearest to its grade."""
    seen, rows = held_out_texts(folder, recipe.get("held_out", [])), []
    own, five = sentiment_grades(recipe["labels"], {}), sentiment_grades(GRADES, {})
    nearest = [min(range(len(own)), key=lambda label: abs(own[label] - grade)) for grade in five]
    for corpus in recipe["corpora"]:
        groups = _draw({**corpus, "rows": ROWS_FOR_SCOPE}, folder, seen, random.Random(corpus["file"]))
        fitting = [row for row, *_ in groups if split_of(row["text"]) == "fit"]
        rows += fitting[: ROWS_FOR_SCOPE // len(recipe["corpora"])]
    return [{**row, "text_pair": "", "labels": nearest[row["grade"]]} for row in rows]
