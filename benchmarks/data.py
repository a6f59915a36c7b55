"""The rows of each experiment: for training, for scoring, and unlabelled. docs/benchmarks.md describes the folder."""

import json
import random
import re
from pathlib import Path
from typing import Any

from examples.starter_corpora import fingerprint, held_out_texts
from hf_fewprompt.data.examples import Source

Rows = list[dict[str, Any]]
Splits = tuple[Rows, Rows, Rows]

TWEETS = ("twitter15", "twitter17", "mvsa_single")
SENTIMENT = ("eprstmt", "sst2", "sst5", *TWEETS)
TOPICS = ("banking77", "snips", "trec", "ag_news", "emotion_ekman", "subj")
MORE_TOPICS = ("clinc150", "tnews", "csldcp")
OTHER_LANGUAGES = ("sib200_russian", "xlmt_spanish", "xlmt_german", "xlmt_arabic")
PAIRS = ("sick", "bustm")
SEVERAL_LABELS = ("nlupp_banking", "go_emotions")
ASPECTS = ("mams_atsa", "zh_aspects_phone")
SUITE = (*SENTIMENT, *TOPICS, *MORE_TOPICS, *OTHER_LANGUAGES, "bbc_news", *PAIRS, *SEVERAL_LABELS, *ASPECTS)
OUT_OF_SCOPE = "oos"
SAMPLES = {
    **dict.fromkeys(SUITE, 3),
    **dict.fromkeys(("eprstmt", "sst2", "sst5"), 5),
    **dict.fromkeys(TWEETS, 2),
    **dict.fromkeys(("tnews", "weibo"), 1),
}
CHINESE_TASKS = ("eprstmt", "tnews", "csldcp", "weibo", "bustm", "zh_aspects_phone")
CHINESE_LABELS = {"0": "Negative", "1": "Positive"}
EMOTICON = re.compile(r"\[[^\[\]]{1,10}\]")
MIGRATION_MIX = {
    "online_shopping_10_cats.csv": 6000,
    "waimai_10k.csv": 1200,
    "ChnSentiCorp_htl_all.csv": 400,
    "weibo_senti_100k_part.tsv": 400,
}
# Sized so that a run takes minutes on 2 cores.
MIGRATION_ROWS = 1000
WEIBO_TRAINING_ROWS = 2000
WEIBO_SCORED_ROWS = 500
NLI_SCORED_ROWS = 400


def language_of(task: str) -> str:
    return "zh" if task in CHINESE_TASKS else "multilingual" if task in OTHER_LANGUAGES else "en"


def read_rows(path: Path) -> Rows:
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]
    return [{**row, "image": str(path.parent / row["image"])} if "image" in row else row for row in rows]


def few_shot(data: Path, task: str, sample: int, split: str) -> Splits:
    train, test, unlabeled = (read_rows(data / task / f"{n}.jsonl") for n in (f"train_{sample}", split, "unlabeled"))
    return train, test, unlabeled


def fewer_scored(data: Path, task: str, sample: int, split: str) -> Splits:
    """A random part of the test rows, for NLI, which runs a large model once for each row and label."""
    train, test, unlabeled = few_shot(data, task, sample, split)
    return train, random.Random(0).sample(test, min(len(test), NLI_SCORED_ROWS)), unlabeled


def labelled_pool(data: Path, task: str, sample: int, split: str) -> Splits:
    """In place of unlabelled rows, rows whose labels can be revealed: the dev set."""
    train, test, _ = few_shot(data, task, sample, split)
    return train, test, read_rows(data / task / "dev.jsonl")


def rows_for_each_label(data: Path, task: str, sample: int, split: str, count: int) -> Splits:
    """Drawn from the task's other labelled rows. A sample's smaller sizes are parts of its larger ones."""
    pool = read_rows(data / task / ("train_full.jsonl" if task in TWEETS else "pool.jsonl"))
    random.Random(sample).shuffle(pool)
    by_label = ([row for row in pool if row["label"] == label] for label in sorted({row["label"] for row in pool}))
    return [row for rows in by_label for row in rows[:count]], *few_shot(data, task, sample, split)[1:]


def all_rows(data: Path, task: str, sample: int, split: str) -> Splits:
    return read_rows(data / task / "train_full.jsonl"), *few_shot(data, task, sample, split)[1:]


def mixed_corpora(data: Path, task: str, sample: int, split: str) -> Splits:
    """Migration: rows of the first paper's four corpora, in place of the task's own examples."""
    generator, drawn = random.Random(sample), []
    seen = held_out_texts(data, [f"{task}/{name}*.jsonl" for name in ("dev", "test", "train")])
    for name, count in MIGRATION_MIX.items():
        is_weibo, goal = name.startswith("weibo"), len(drawn) + count
        source = Source.open(data / "source_zh" / name, {"text": "x_valid"} if is_weibo else None)
        examples = [example for example in source if example.label is not None]
        generator.shuffle(examples)
        for example in examples:
            text = EMOTICON.sub("", example.text).strip() if is_weibo else example.text
            if len(drawn) < goal and fingerprint(text) and not {fingerprint(text), fingerprint(example.text)} & seen:
                seen.add(fingerprint(text))
                drawn.append({"text": text, "label": CHINESE_LABELS[example.label]})
    return generator.sample(drawn, MIGRATION_ROWS), read_rows(data / task / f"{split}.jsonl"), []


def shuffled_photos(data: Path, task: str, sample: int, split: str) -> Splits:
    """Each row has another row's photo."""

    def shuffled(rows: Rows) -> Rows:
        others = random.Random(sample).sample(rows, len(rows))
        return [{**row, "image": other["image"]} for row, other in zip(rows, others, strict=True)]

    train, test, unlabeled = few_shot(data, task, sample, split)
    return shuffled(train), shuffled(test), unlabeled


def weibo(data: Path, task: str, sample: int, split: str, emoticons: bool) -> Splits:
    """Random parts for training, dev and test. Bracketed emoticons give the label away."""
    examples = Source.open(data / "source_zh" / "weibo_senti_100k_part.tsv", {"text": "x_valid"})
    rows = [{"text": example.text, "label": CHINESE_LABELS[example.label]} for example in examples]
    random.Random(0).shuffle(rows)
    if not emoticons:
        rows = [{**row, "text": EMOTICON.sub("", row["text"]).strip() or "。"} for row in rows]
    start = 0 if split == "test" else WEIBO_SCORED_ROWS
    return rows[-WEIBO_TRAINING_ROWS:], rows[start : start + WEIBO_SCORED_ROWS], []


def with_out_of_scope(data: Path, task: str, sample: int, split: str) -> Splits:
    """The test rows, and those that belong to no label if the task has any."""
    train, test, unlabeled = few_shot(data, task, sample, split)
    strays = read_rows(file) if (file := data / task / f"oos_{split}.jsonl").exists() else []
    return train, test + [{**row, "label": OUT_OF_SCOPE} for row in strays], unlabeled
