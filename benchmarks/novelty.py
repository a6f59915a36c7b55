"""The dev runs behind the out-of-scope settings, and the test of the README's model.

    python -m benchmarks.novelty dev --data-dir DATA --work-dir WORK
    python -m benchmarks.novelty test --data-dir DATA [--files ROWS.csv ...]

Only the fastest reader has a say, so on dev it is fitted alone. WORK keeps it and its mean states, and each variant is
estimated from those. A starter does not tune on these few rows, so it reads them itself. The rows in novelty_rows.json
are made up and model-labelled.
"""

import argparse
import csv
import json
import random
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor

import hf_fewprompt
from examples.starter_corpora import scope_rows, split_of
from hf_fewprompt import FewPromptModel
from hf_fewprompt.estimators import novelty as estimator
from hf_fewprompt.fitting.novelty import Row, is_topical, read_states, stand_ins, states_of
from hf_fewprompt.hub.locating import resolve_checkpoint
from hf_fewprompt.model.novelty import nearest_distances
from hf_fewprompt.model.task_spec import Rules
from hf_fewprompt.tasks.presets import phrases_for

from .data import Rows, language_of, read_rows
from .systems import answers_of

HERE = Path(__file__).parent
EXAMPLES = HERE.parent / "examples"
OWN_ROWS = json.loads((HERE / "novelty_rows.json").read_bytes())
DEPTHS = (0.25, 0.5, 0.8, 0.9, 1.0)
STRAYS = ("off topic", "foreign", "gibberish")
STARTERS = dict.fromkeys(("readme", "sst2", "twitter15", "mvsa_single"), "en")
STARTERS |= {"eprstmt": "zh", "xlmt_spanish": "multilingual"}
CASES = (
    *("clinc150", "ten_intents", "ten_intents_templated", "snips_templated", "tickets", "readme_no_starter"),
    *("trec", "snips_names", *STARTERS),
)
VARIANTS: dict[str, dict[str, Any]] = {
    "chosen": {},
    **{f"distance at depth {depth}": {"topic": depth} for depth in (0.5, 0.8, 1.0)},
    "wording at depth 0.5": {"wording": 0.5},
    "no wording probe": {"WORDING_LIMIT": 1e3},
    "no label names": {"names": False},
    "no generic texts in the limit": {"GENERIC_LEAD": 1e3, "GENERIC_LEAD_FOR_ANY_TOPIC": 1e3},
    "with unlabelled rows": {"unlabeled": True},
    **{f"shrinkage {value:g}": {"SHRINKAGE": value} for value in (3.0, 30.0)},
    **{f"generic lead {value}": {"GENERIC_LEAD": value} for value in (0.7, 0.8, 1.0, 1.1, 1.3)},
    **{f"lead for any topic {value}": {"GENERIC_LEAD_FOR_ANY_TOPIC": value} for value in (-1.5, -0.5, 0.0, 0.9)},
    **{f"deviations {value}": {"DEVIATIONS": value} for value in (2.0, 2.7)},
    **{f"wording limit {value}": {"WORDING_LIMIT": value} for value in (0.0, 0.1, 0.2, 0.3)},
}


class Case(NamedTuple):
    train: Rows
    unlabeled: Rows
    scored: dict[str, Rows]  # Ordinary rows, but for the `STRAYS`.


def some(path: Path, count: int) -> Rows:
    rows = [{name: cell for name, cell in row.items() if name != "image"} for row in read_rows(path)]
    return random.Random(0).sample(rows, min(count, len(rows))) if count < len(rows) else rows


def csv_rows(path: Path) -> Rows:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines(keepends=True)))


def own(name: str) -> Rows:
    return [{"text": text} for text in OWN_ROWS[name]]


def reviews(data: Path, split: str, count: int) -> dict[str, Rows]:
    """Rows that no starter's statistics were fitted to."""
    corpora = {name: some(data / "source_en" / f"{name}.jsonl", 5000) for name in ("amazon", "cebab_5grades")}
    kept = {name: [row for row in rows if split_of(row["text"]) == split][:count] for name, rows in corpora.items()}
    return {
        **kept,
        "sst2": some(data / "sst2" / f"{split}.jsonl", 120 if split == "dev" else 1000),
        "short": own("short reviews"),
    }


def foreign(data: Path) -> Rows:
    """The first few words of tweets and sentences."""
    counts, chance = {"xlmt_spanish": 25, "xlmt_german": 25, "xlmt_arabic": 5, "sib200_russian": 5}, random.Random(0)
    texts = [row["text"] for task, count in counts.items() for row in some(data / task / "dev.jsonl", count)]
    return [{"text": " ".join(re.sub(r"[@#]\w+|http\S*", "", text).split()[: chance.randint(3, 8)])} for text in texts]


def ten_intents(data: Path, *parts: str) -> list[Rows]:
    labels = random.Random(1).sample(sorted({row["label"] for row in read_rows(data / "banking77/train_0.jsonl")}), 10)
    return [
        [row for row in some(data / "banking77" / f"{part}.jsonl", 3000) if row["label"] in labels] for part in parts
    ]


def dev_case(name: str, data: Path) -> Case:
    task = name.removesuffix("_templated").removesuffix("_names").replace("ten_intents", "banking77")
    scored = {"gibberish": own("gibberish")} | ({"foreign": foreign(data)} if language_of(task) == "en" else {})
    if task in ("clinc150", "banking77", "snips", "tickets"):
        scored["off topic"] = read_rows(data / "clinc150" / "oos_dev.jsonl")
    if name == "tickets":
        rows = csv_rows(EXAMPLES / "data" / "tickets.csv")
        train = [{"text": f"{row['Subject']}\n{row['Body']}", "label": row["Team"]} for row in rows]
        return Case(train, [], {"dev": own("tickets"), **scored})
    if name.startswith("readme"):
        return Case(csv_rows(EXAMPLES / "data" / "train.csv"), [], reviews(data, "dev", 60) | scored)
    train, pool = some(data / task / "train_0.jsonl", 1000), some(data / task / "unlabeled.jsonl", 100)
    dev = some(next(iter(sorted((data / task).glob("dev*.jsonl")))), 600 if task == "clinc150" else 200)
    if task == "banking77":
        train, dev, pool = ten_intents(data, "train_0", "dev", "pool")
        dev, pool = dev + pool[:100], pool[100:200]
    if name.endswith("_templated"):
        chance, ends = (
            random.Random(0),
            ["Please look into this soon.", "This is my second message.", "Thanks for any help."],
        )
        train = [{**row, "text": f"Dear support team, {row['text']} {chance.choice(ends)}"} for row in train]
    return Case(train, pool, {"dev": dev, **scored})


def as_rows(rows: Rows, labels: list[str]) -> list[Row]:
    def groups(label: object) -> list[int]:
        return [n for n, name in enumerate(labels) if name in (label if isinstance(label, list) else [label])] or [-1]

    return [Row(row["text"], row.get("text_pair") or row.get("aspect") or "", groups(row.get("label"))) for row in rows]


def read_case(name: str, data: Path, work: Path) -> dict[str, Any]:
    case, folder, corpora = dev_case(name, data), work / name, None
    if name not in STARTERS and not folder.exists():
        given = {"train_dataset": case.train}
        if name.endswith("_names"):
            given = {"labels": sorted({row["label"] for row in case.train}), "unlabeled_file": case.unlabeled}
        hf_fewprompt.fit(**given, backbone=phrases_for(language_of(name)).sentence_backbone, output_dir=folder)
    model = FewPromptModel.from_pretrained(
        resolve_checkpoint(f"sentiment-{STARTERS[name]}") if name in STARTERS else folder
    )
    spec, labels = model.config.spec, model.config.labels
    if name in STARTERS:
        if not (file := work / f"corpora-{STARTERS[name]}.pt").exists():
            recipe = json.loads((EXAMPLES / "starter_recipes" / f"{STARTERS[name]}.json").read_bytes())
            rows = [Row(row["text"], row["aspect"], [row["labels"]]) for row in scope_rows(recipe, data)]
            torch.save(list(states_of(model, rows, [], stand_ins(model, rows), DEPTHS, "auto")), file)
        corpora = torch.load(file)
    known, pool = as_rows(case.train, labels), as_rows(case.unlabeled, [])
    known, pool = (pool, []) if name.endswith("_names") else (known, pool)
    return {
        "corpora": corpora,
        "states": list(states_of(model, known, pool, stand_ins(model, known), DEPTHS, "auto")),
        "scored": {part: read_states(model, as_rows(rows, []), DEPTHS, "auto") for part, rows in case.scored.items()},
        "is_topical": is_topical(spec),
    }


def flagged_shares(read: Mapping[str, Any], variant: Mapping[str, Any]) -> dict[str, float]:
    rules, tensors = Rules(), dict[str, Tensor]()
    depths = [variant.get("topic", rules.novelty_depths[0]), variant.get("wording", rules.novelty_wording_depth)]
    chosen = list(map(DEPTHS.index, depths))
    constants = {name: value for name, value in variant.items() if name.isupper()}
    for *parts, members, folds in filter(None, (read["corpora"], read["states"])):
        known, pool, generic, strays = (part[:, chosen] for part in parts)
        kept = (folds >= 0) | variant.get("names", True)
        pool = pool if variant.get("unlabeled") else pool[:0]
        states = estimator.States(
            known[kept], pool, generic, strays, members[kept], folds[kept], torch.zeros_like(folds[kept]) > 0
        )
        with mock.patch.dict(vars(estimator), constants):
            tensors = estimator.estimate_novelty(states, rules.novelty_rank, read["is_topical"], tensors)

    def share(states: Tensor) -> float:
        topic = nearest_distances(states[:, :1], tensors["means"], tensors["usual"]) @ tensors["weight"]
        wording = states[:, 1] @ tensors["wording_weight"] + tensors["wording_bias"]
        return round(100 * float((wording.maximum(topic + tensors["bias"]) > estimator.THRESHOLD).float().mean()), 1)

    return {part: share(states[:, chosen]) for part, states in read["scored"].items()}


def summary(shares: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """Percent flagged, as a mean over the sets of rows of each kind."""
    kinds: dict[str, list[float]] = {}
    for part, share in (pair for case in shares.values() for pair in case.items()):
        kinds.setdefault(part if part in STRAYS else "ordinary", []).append(share)
    means = {kind: round(sum(values) / len(values), 1) for kind, values in kinds.items()}
    return {**means, "worst ordinary": max(kinds["ordinary"])}


def dev(data: Path, work: Path, cases: list[str]) -> dict[str, Any]:
    work.mkdir(parents=True, exist_ok=True)
    for name in cases:
        if not (work / f"{name}.pt").exists():
            torch.save(read_case(name, data, work), work / f"{name}.pt")
    read = {name: torch.load(work / f"{name}.pt") for name in cases}
    found = {
        title: {name: flagged_shares(read[name], variant) for name in cases} for title, variant in VARIANTS.items()
    }
    return {title: {"mean": summary(shares), **shares} for title, shares in found.items()}


def flagged(model: FewPromptModel, rows: Rows) -> dict[str, int]:
    return {"rows": len(rows), "flagged": int(answers_of(model, rows, effort="low").is_flagged.sum())}


def test(data: Path, work: Path, files: list[Path]) -> dict[str, Any]:
    """The README's model; then ten intents on the fastest reader alone, trained again on 20 more rows."""
    model = hf_fewprompt.fit(EXAMPLES / "data" / "train.csv")
    parts = reviews(data, "test", 300) | {file.name: csv_rows(file) for file in files}
    found = {name: flagged(model, rows) for name, rows in parts.items()}
    train, more, rows = ten_intents(data, "train_0", "pool", "test")
    strays, folder = some(data / "clinc150" / "oos_test.jsonl", 200), work / "first"
    first = hf_fewprompt.fit(train, backbone=phrases_for("en").sentence_backbone, output_dir=folder)
    for name, model in {"from scratch": first, "start_from": hf_fewprompt.fit(more[:20], start_from=folder)}.items():
        found |= {f"ten intents, {name}": flagged(model, rows), f"off topic, {name}": flagged(model, strays)}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("split", choices=("dev", "test"))
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--work-dir", type=Path, default=Path("out/novelty"))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, help="for dev")
    parser.add_argument("--files", nargs="+", type=Path, default=[], help="for test: more rows, with a text column")
    given = parser.parse_args()
    found = (
        dev(given.data_dir, given.work_dir, given.cases)
        if given.split == "dev"
        else test(given.data_dir, given.work_dir, given.files)
    )
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(result)}" for name, result in found.items())
    (HERE / "results" / f"novelty-{given.split}.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")
    for name, result in found.items():
        print(f"{name:32}", result.get("mean", result))


if __name__ == "__main__":
    main()
