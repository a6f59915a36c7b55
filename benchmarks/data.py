"""The rows of each experiment: for training, for scoring, and unlabelled. docs/benchmarks.md describes the folder."""

import json
import random
import re
from pathlib import Path
from typing import Any

from examples.train_starter import draw_rows, held_out_texts
from hf_fewprompt.data.examples import Source

Rows = list[dict[str, Any]]
Splits = tuple[Rows, Rows, Rows]

SAMPLES = {"eprstmt": 5, "sst2": 5, "sst5": 5, "tnews": 1, "twitter15": 2, "twitter17": 2, "mvsa_single": 2, "weibo": 1}
CHINESE_TASKS = ("eprstmt", "tnews", "weibo")
CHINESE_RECIPE = Path(__file__).parent.parent / "examples" / "starter_recipes" / "zh.json"
# Sized so that a run takes minutes on 2 cores.
MIGRATION_ROWS = 1000
WEIBO_TRAINING_ROWS = 2000
WEIBO_SCORED_ROWS = 500
NLI_SCORED_ROWS = 400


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


def twice_the_rows(data: Path, task: str, sample: int, split: str) -> Splits:
    """The second paper's 2% setting: a sample together with its validation set of the same size."""
    train, test, unlabeled = few_shot(data, task, sample, split)
    return train + read_rows(data / task / f"dev_{sample}.jsonl"), test, unlabeled


def labelled_pool(data: Path, task: str, sample: int, split: str) -> Splits:
    """In place of unlabelled rows, rows whose labels can be revealed: the dev set."""
    train, test, _ = few_shot(data, task, sample, split)
    return train, test, read_rows(data / task / "dev.jsonl")


def all_rows(data: Path, task: str, sample: int, split: str) -> Splits:
    return read_rows(data / task / "train_full.jsonl"), *few_shot(data, task, sample, split)[1:]


def mixed_corpora(data: Path, task: str, sample: int, split: str) -> Splits:
    """Migration: a part of the Chinese starter's rows in place of the task's own examples."""
    random.seed(sample)
    recipe = json.loads(CHINESE_RECIPE.read_text(encoding="utf-8"))
    seen = held_out_texts(data, [f"{task}/{name}*.jsonl" for name in ("dev", "test", "train")])
    drawn = [row for corpus in recipe["corpora"] for row in draw_rows(corpus, data, recipe["labels"], seen)]
    drawn = random.sample(drawn, MIGRATION_ROWS)
    rows = [{"text": row["text"], "label": recipe["labels"][row["labels"]].title()} for row in drawn]
    return rows, read_rows(data / task / f"{split}.jsonl"), []


def weibo(data: Path, task: str, sample: int, split: str, emoticons: bool) -> Splits:
    """Random parts for training, dev and test. Bracketed emoticons give the label away."""
    examples = Source.open(data / "source_zh" / "weibo_senti_100k_part.tsv", {"text": "x_valid"})
    labels = {"0": "Negative", "1": "Positive"}
    rows = [{"text": example.text, "label": labels[example.label]} for example in examples]
    random.Random(0).shuffle(rows)
    if not emoticons:
        rows = [{**row, "text": re.sub(r"\[[^\[\]]{1,10}\]", "", row["text"]).strip() or "。"} for row in rows]
    start = 0 if split == "test" else WEIBO_SCORED_ROWS
    return rows[-WEIBO_TRAINING_ROWS:], rows[start : start + WEIBO_SCORED_ROWS], []
