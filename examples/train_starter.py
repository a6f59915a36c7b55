"""Pre-trains a starter: a light checkpoint that has learned sentiment from a mix of corpora.

    python examples/train_starter.py --recipe examples/starter_recipes/en.json --data_dir DATA --output_dir OUT

The recipe is JSON; copy a shipped one and list your own files. Paths in it are relative to `--data_dir`.

    backbone, language, labels   the masked LM, its language, and grades of sentiment such as "negative"
    corpora                      each has `file`, `rows` (how many to draw) and `credit`, and may have `label_map`,
                                 `text_column`, `label_column`, and `strip` (a regular expression to cut from texts)
                                 With `contrasts`, that many pairs of its rows are joined for a second stage that
                                 teaches aspects; `aspect_pattern` finds an aspect in rows that have none.
    held_out                     patterns of files whose texts must not be trained on
    scored_on                    labelled files on which the card reports the untrained starter's scores
    max_length                   tokens read in pre-training
    introduction, licence        notes for the card

The result serves as `fewprompt train --start-from OUT`.
"""

import copy
import json
import random
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import HfArgumentParser, set_seed
from transformers.trainer_utils import get_last_checkpoint

from hf_fewprompt import FewPromptModel, FewPromptTrainer, FewPromptTrainingArguments, fit
from hf_fewprompt.data.examples import LabelSet, Source

RULED_OUT = -1e4
MAX_CONTRAST_WORDS = 16
JOINS = (", but ", " but ", ". ", ", and ", ", although ")


@dataclass
class StarterArguments:
    recipe: Path = field(metadata={"help": "The recipe, a JSON file."})
    data_dir: Path = field(metadata={"help": "The folder that the recipe's paths are relative to."})


class MixedCorporaTrainer(FewPromptTrainer):
    """Each row is judged under its own corpus's label mix.

    A corpus with no neutral rows then says nothing against "neutral", and no corpus's skew is learned.
    """

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        inputs = dict(inputs)
        labels, log_prior = inputs.pop("labels"), inputs.pop("log_prior")
        outputs = model(**inputs, output_masks=True)
        return self.share_of_batch * self.model.config.problem.loss(outputs.mask_logits + log_prior[:, None], labels)


def fingerprint(text: str) -> str:
    """The same for copies of a text that differ in case, spacing or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def held_out_texts(folder: Path, patterns: list[str]) -> set[str]:
    texts = set()
    for pattern in patterns:
        files = sorted(folder.glob(pattern))
        if not files:
            raise SystemExit(f"No file in {folder} matches the held-out pattern {pattern!r}.")
        texts |= {fingerprint(example.text) for file in files for example in Source.open(file, required=["text"])}
    return texts


def draw_rows(corpus: dict[str, Any], folder: Path, labels: list[str], seen: set[str]) -> list[dict[str, Any]]:
    """A random part of the corpus, without the texts in `seen`, which it adds to."""
    columns = {role: corpus.get(f"{role}_column") for role in ("text", "label")}
    examples = [example for example in Source.open(folder / corpus["file"], columns) if example.label is not None]
    random.shuffle(examples)
    label_set, rows = LabelSet(labels, corpus.get("label_map")), []
    for example in examples:
        text = re.sub(corpus["strip"], "", example.text).strip() if "strip" in corpus else example.text
        if (
            fingerprint(text)
            and not {fingerprint(text), fingerprint(example.text)} & seen
            and len(rows) < corpus["rows"]
        ):
            seen.add(fingerprint(text))
            rows.append(
                {"text": text, "aspect": example.aspect, "labels": label_set.id_of(example.label, corpus["file"])}
            )
    counts = torch.bincount(torch.tensor([row["labels"] for row in rows]), minlength=len(labels))
    log_prior = (counts / counts.max()).log().clamp(min=RULED_OUT).tolist()
    return [{**row, "log_prior": log_prior} for row in rows]


def contrasts(corpus: dict[str, Any], rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Two short rows with different labels as one text, asked about once for each row's aspect.

    In the corpora a text seldom judges two things, so a model could ignore the aspect and lose little.
    """
    candidates = []
    for row in rows:
        found = re.search(corpus["aspect_pattern"], row["text"]) if "aspect_pattern" in corpus else None
        if (found or row["aspect"]) and len(row["text"].split()) <= MAX_CONTRAST_WORDS:
            candidates.append({**row, "aspect": row["aspect"] or found[1]})
    by_label = {
        label: [row for row in candidates if row["labels"] == label] for label in {row["labels"] for row in candidates}
    }
    made = []
    for _ in range(corpus.get("contrasts", 0)):
        first, second = (random.choice(by_label[label]) for label in random.sample(sorted(by_label), 2))
        if first["aspect"] not in second["text"] and second["aspect"] not in first["text"]:
            text = first["text"].rstrip(" .") + random.choice(JOINS) + second["text"]
            even = [0.0 if label in by_label else RULED_OUT for label in range(len(first["log_prior"]))]
            made += [{**row, "text": text, "log_prior": even} for row in (first, second)]
    return made


def train(model: Any, arguments: Any, rows: list[dict[str, Any]], checkpoint: str | None = None) -> None:
    trainer = MixedCorporaTrainer(model, arguments, train_dataset=Dataset.from_list(rows))
    collate = trainer.data_collator
    trainer.data_collator = lambda batch: {**collate(batch), "log_prior": torch.tensor([r["log_prior"] for r in batch])}
    trainer.train(resume_from_checkpoint=checkpoint)


def zero_shot_scores(starter: Path, file: Path) -> dict[str, Any]:
    """With no epochs, `fit` reads only the label names, which may be other grades than the starter's."""
    model = fit(file, start_from=starter, epochs=0, image_column="none", eval_file=file)
    return model.config.training_summary["scores"][0]


def main() -> None:
    parser = HfArgumentParser([StarterArguments, FewPromptTrainingArguments])  # type: ignore[list-item]
    parser.set_defaults(
        num_train_epochs=1,
        per_device_train_batch_size=16,
        learning_rate=4e-4,
        warmup_steps=0.05,
        logging_steps=25,
        save_steps=100,
        save_total_limit=1,
    )
    starter, arguments = parser.parse_args_into_dataclasses()
    recipe = json.loads(starter.recipe.read_text(encoding="utf-8"))
    set_seed(arguments.seed)

    seen = held_out_texts(starter.data_dir, recipe.get("held_out", []))
    drawn = [draw_rows(corpus, starter.data_dir, recipe["labels"], seen) for corpus in recipe["corpora"]]

    model = FewPromptModel.from_backbone(recipe["backbone"], recipe["labels"], language=recipe["language"], aspect=True)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0  # Dropout buys nothing in a single pass, and on a CPU it costs time.
    usual_length, model.config.max_length = model.config.max_length, recipe["max_length"]
    output, rows = Path(arguments.output_dir), [row for part in drawn for row in part]
    train(model, arguments, rows, get_last_checkpoint(output) if output.is_dir() else None)
    random.seed(arguments.seed)
    joined = [row for pair in zip(recipe["corpora"], drawn, strict=True) for row in contrasts(*pair)]
    if joined:
        second_stage = copy.copy(arguments)
        second_stage.save_strategy = "no"
        # With some of the first stage's rows, so that it is not forgotten.
        train(model, second_stage, joined + random.sample(rows, min(len(rows), len(joined) // 2)))
    model.config.training_summary["rows"] = len(rows)

    model.config.max_length = usual_length
    sources = [
        f"- {corpus['credit']}: {len(rows):,} rows." for corpus, rows in zip(recipe["corpora"], drawn, strict=True)
    ]
    if joined:
        sources.append(f"- In a second stage, {len(joined):,} rows made by joining two of those with different labels.")
    model.config.training_summary["data_notes"] = "\n".join([*sources, "", recipe.get("licence", "")]).strip()
    model.config.training_summary["introduction"] = recipe.get("introduction")
    model.save_pretrained(output, is_main_process=arguments.should_save)
    model.config.training_summary["scores"] = [
        {
            name: value
            for name, value in zero_shot_scores(output, starter.data_dir / file).items()
            if name != "calibration_error"
        }
        | {"data": file.removesuffix(".jsonl")}
        for file in recipe.get("scored_on", [])
    ]
    model.save_pretrained(output, is_main_process=arguments.should_save)


if __name__ == "__main__":
    main()
