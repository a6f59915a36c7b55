"""Pre-trains a starter: a light checkpoint that has learned sentiment from a mix of corpora.

    python examples/train_starter.py --recipe examples/starter_recipes/en.json --data_dir DATA --output_dir OUT

The recipe is JSON; copy a shipped one and list your own files. Paths in it are relative to `--data_dir`.

    backbone, sentence_backbone  the masked LM and, if wanted, a sentence encoder
    language, labels             the prompt's language, and the two or three grades that the starter answers with
    corpora                      each has `file`, `rows` (how many to draw) and `credit`, and may have:
        label_map, text_column, label_column   as for `fewprompt train`
        strip, max_characters    a regular expression to cut from texts, and the longest text to take
        contrasts                `pairs` of rows, of up to `max_characters`, to join by one of the `joins`, which
                                 teaches aspects; `aspect_pattern` finds an aspect in rows that have none
        sentences                a regular expression: the sentences that match become rows, which the teacher labels
    sentence_layers              how many of the sentence encoder's first layers to keep; by default all
    sentence_corpora             further corpora for the sentence reader alone, which reads many times faster
    teacher                      the recipe, beside this one, of a larger model that labels those sentences
    held_out                     patterns of files whose texts must not be trained on
    scored_on                    labelled files on which the card reports the untrained starter's scores
    weights                      what to expect of the readers' weights, where the sentence reader is as good
    bias                         added to some labels' logits, for corpora that use a label more freely than others do
    max_length                   tokens read in pre-training
    arguments                    training arguments that differ from this script's defaults
    introduction, licence        notes for the card

Each reader trains alone, and the two are then weighed on rows that were held back, which also show where a row may
stop early. `starter_scope.py` makes whatever the corpora cover count as in scope. If a corpus has five grades, the
starter learns vectors for those too. Work in progress is kept in OUT/stages, so a stopped run goes on from there.
The result serves as `fewprompt train --start-from OUT`.
"""

import copy
import hashlib
import json
from functools import partial
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from safetensors.torch import load_file, save_file
from starter_corpora import GRADES, Corpus, Row, held_out_texts, read_corpus
from starter_scope import fit_scope
from starter_stages import StarterArguments, train_stage, without_dropout
from torch import Tensor
from transformers import HfArgumentParser, Trainer, set_seed

from hf_fewprompt import FewPromptModel, FewPromptTrainer, FewPromptTrainingArguments, evaluate, fit
from hf_fewprompt.estimators.linear import minimize
from hf_fewprompt.fitting.reading import read
from hf_fewprompt.fitting.stopping import learn_where_to_stop
from hf_fewprompt.model.safe_folder import WEIGHTS
from hf_fewprompt.tasks.labels import sentiment_grades
from hf_fewprompt.training.sampler import SimilarLengthSampler

TARGET_COLUMNS = ("target", "log_prior", "is_finer")
# The sentence encoder is small, and its features have unit length, so its label vectors are long.
SENTENCE_RATES = {"learning_rate": 1e-3, "label_learning_rate": 3e-3}
# The prior on the readers' weights, and its deviation on a log scale. The held-back rows are from the corpora, on
# which the sentence reader does better than on other dev data.
EXPECTED_WEIGHTS, WEIGHT_DEVIATION = {"prompt": 0.85, "sentence": 0.15}, 0.1
ROWS_TAUGHT_AT_A_TIME = 2000


def mixed_loss(logits: Tensor, labels: list[str], target: Tensor, log_prior: Tensor, is_finer: Tensor) -> Tensor:
    """The cross-entropy under each row's own mix, of logits for the `labels` or for the five grades.

    A row with three grades says of five only which side it is on.
    """
    signs = torch.tensor(sentiment_grades(GRADES, {}), device=logits.device).sign()
    sides = (signs[:, None] == torch.tensor(sentiment_grades(labels, {}), device=logits.device)).float()
    if logits.shape[1] == len(labels):
        log_prior = (log_prior.exp() @ sides).clamp(min=1e-12).log()
        return -((target @ sides) * (logits + log_prior).log_softmax(1)).sum(1).mean()
    finer = (logits + log_prior).log_softmax(1)
    by_side = (finer.exp() @ sides).clamp(min=1e-12).log()
    return -torch.where(is_finer, (target * finer).sum(1), ((target @ sides) * by_side).sum(1)).mean()


def heads(model: Any, reader: str) -> list[Any]:
    """The verbalizer of the starter's own labels, and that of the five grades if it has them."""
    return [part.verbalizer for part in (model.readers[reader], model.readers[reader].finer) if part is not None]


class MixedCorporaTrainer(FewPromptTrainer):
    training_step = Trainer.training_step  # The rows are short, so a batch needs no splitting.

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        tokens = {name: inputs[name] for name in ("input_ids", "attention_mask")}
        features = model(**tokens, output_masks=True, reader=self.args.reader).mask_features[:, 0]
        targets, labels = [inputs[name] for name in TARGET_COLUMNS], self.model.config.labels
        losses = [mixed_loss(head(features), labels, *targets) for head in heads(self.model, self.args.reader)]
        return torch.stack(losses).mean()

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        lengths = map(len, self.model.processor.tokenize(list(train_dataset["text"]), list(train_dataset["aspect"])))
        return SimilarLengthSampler(list(lengths), self.args.rows_per_step, self.args.seed, noise=0.0)


def new_model(recipe: dict[str, Any], has_finer: bool) -> Any:
    """On a CPU, eager attention trains a fifth faster."""
    settings = {"language": recipe["language"], "aspect": True, "sentence_backbone": recipe.get("sentence_backbone")}
    build = partial(FewPromptModel.from_backbone, recipe["backbone"], attn_implementation="eager", **settings)
    finer = {name: reader.verbalizer for name, reader in build(GRADES).readers.items()} if has_finer else {}
    model = build(recipe["labels"], finer_labels=list(GRADES) if has_finer else [])
    for name, verbalizer in finer.items():
        model.readers[name].finer.verbalizer = verbalizer
    if layers := recipe.get("sentence_layers"):
        model.config.sentence_config.num_hidden_layers = layers
        del model.config.sentence_backbone["checksum"]
        model = FewPromptModel.assemble(model.config, model.processor.tokenizer, language_model=model.language_model)
    return without_dropout(model)


def train_reader(model: Any, reader: str, rows: list[Row], arguments: Any, folder: Path) -> None:
    def trainer(own_arguments: Any) -> Trainer:
        vars(own_arguments).update(SENTENCE_RATES if reader == "sentence" else {})
        dataset = Dataset.from_list(rows).add_column("labels", [0] * len(rows))
        made = MixedCorporaTrainer(model, own_arguments, train_dataset=dataset)
        collate = made.data_collator
        made.data_collator = lambda batch: {
            **collate(batch),
            **{name: torch.tensor([row[name] for row in batch]) for name in TARGET_COLUMNS},
        }
        return made

    train_stage(model, reader, trainer, arguments, folder)


def weigh_readers(
    model: Any, rows: list[Row], features: dict[str, Tensor], prior: dict[str, float]
) -> dict[str, float]:
    """Scales each reader's vectors by the weight that best fits these rows. Returns the weights of its own labels."""
    targets = [torch.tensor([row[name] for row in rows]) for name in TARGET_COLUMNS]
    expected = torch.tensor([prior[name] for name in features])

    def best_weights(scores: Tensor) -> Tensor:
        def weights(shared: Tensor, own: Tensor) -> Tensor:
            return expected * (shared + WEIGHT_DEVIATION * own).exp().float()

        def loss(shared: Tensor, own: Tensor) -> Tensor:
            misfit = len(rows) * mixed_loss(scores @ weights(shared, own), model.config.labels, *targets)
            return misfit + (shared.square() + own.square().sum()) / 2

        return weights(*minimize(loss, torch.zeros(()), torch.zeros(len(features))))

    found = []
    for group in zip(*(heads(model, name) for name in features), strict=True):
        scores = [head(features[name]).detach().cpu() for name, head in zip(features, group, strict=True)]
        found.append(best_weights(torch.stack(scores, -1)).tolist())
        for head, weight in zip(group, found[-1], strict=True):
            head.assign(weight * head.weight, weight * head.bias)
    return {name: round(weight, 3) for name, weight in zip(features, found[0], strict=True)}


def teacher_logits(starter: StarterArguments, arguments: Any, folder: Path, texts: list[str]) -> Tensor:
    """The teacher is trained, and the texts are read, only if no earlier run has left their logits."""
    parts, teacher = [], None
    for start in range(0, len(texts), ROWS_TAUGHT_AT_A_TIME):
        some = texts[start : start + ROWS_TAUGHT_AT_A_TIME]
        file = folder / f"taught-{hashlib.sha256(json.dumps(some).encode()).hexdigest()[:12]}.safetensors"
        if not file.exists():
            if teacher is None:
                if not (folder / WEIGHTS).exists():
                    build_starter(starter, arguments, folder)
                teacher = FewPromptModel.from_pretrained(folder).merge_and_unload(overwrite=True).to(arguments.device)
            features = read(teacher, Dataset.from_dict({"text": some, "aspect": [""] * len(some)})).features[:, 0]
            save_file({"logits": teacher.prompt.finer.verbalizer(features.to(teacher.device)).detach().cpu()}, file)
        parts.append(load_file(file)["logits"])
    return torch.cat(parts)


def data_notes(recipe: dict[str, Any], corpora: list[Corpus]) -> str:
    lines = []
    for entry, corpus in zip(recipe["corpora"] + recipe.get("sentence_corpora", []), corpora, strict=True):
        joined = f", and {len(corpus.contrasts):,} made by joining two of them" if corpus.contrasts else ""
        kind = "model-labelled sentences" if "sentences" in entry else "rows"
        lines.append(f"- {entry['credit']}: {len(corpus.train) + len(corpus.held_back):,} {kind}{joined}.")
    return "\n".join([*lines, "", recipe.get("licence", "")]).strip()


def zero_shot_scores(starter: Path, data_dir: Path, name: str) -> dict[str, Any]:
    """With no epochs, `fit` reads only the label names, which may be other grades than the starter's."""
    model = fit(data_dir / name, start_from=starter, epochs=0, image_column="none")
    scores = evaluate(model, data_dir / name)
    return {key: round(scores[key], 4) for key in ("rows", "accuracy", "macro_f1", "weighted_f1")} | {
        "data": name.removesuffix(".jsonl")
    }


def build_starter(starter: StarterArguments, given: Any, output: Path) -> None:
    recipe = json.loads(starter.recipe.read_text(encoding="utf-8"))
    arguments = copy.copy(given)
    vars(arguments).update(recipe.get("arguments", {}))
    teacher = StarterArguments(starter.recipe.with_name(recipe.get("teacher", "teacher.json")), starter.data_dir)
    teach = partial(teacher_logits, teacher, given, output / "stages" / "teacher")
    seen = held_out_texts(starter.data_dir, recipe.get("held_out", []))
    corpora, further = (
        [read_corpus(entry, starter.data_dir, seen, arguments.seed, teach) for entry in recipe.get(name, [])]
        for name in ("corpora", "sentence_corpora")
    )
    rows = [row for corpus in corpora for row in (*corpus.train, *corpus.contrasts)]

    set_seed(arguments.seed)
    model = new_model(recipe, has_finer=any(row["is_finer"] for row in rows))
    usual_length, model.config.max_length = model.config.max_length, recipe["max_length"]
    for reader in reversed(model.readers):
        own = [row for corpus in further for row in (*corpus.train, *corpus.held_back) if reader == "sentence"]
        train_reader(model, reader, rows + own, arguments, output / "stages" / reader)
    model.config.max_length = usual_length
    held_back = [{**row, "text_pair": ""} for corpus in corpora for row in corpus.held_back]
    unseen = Dataset.from_list(held_back)
    fit_scope(model, recipe, starter.data_dir)
    features = {name: read(model, unseen, reader=name).features[:, 0].to(model.device) for name in model.readers}
    model.config.training_summary = {
        "rows": len(rows),
        "weights": weigh_readers(model, held_back, features, recipe.get("weights", EXPECTED_WEIGHTS)),
        "settings": {
            "epochs": arguments.num_train_epochs,
            "batch size": arguments.rows_per_step,
            "seed": arguments.seed,
        },
        "data_notes": data_notes(recipe, corpora + further),
        "introduction": recipe.get("introduction"),
    }
    model.prompt.verbalizer.bias.data += torch.tensor(
        [recipe.get("bias", {}).get(n, 0.0) for n in recipe["labels"]], device=model.device
    )
    learn_where_to_stop(model, {name: heads(model, name)[0](found).detach().cpu() for name, found in features.items()})
    model.save_pretrained(output, is_main_process=arguments.should_save)
    if files := recipe.get("scored_on"):
        model.config.training_summary["scores"] = [zero_shot_scores(output, starter.data_dir, name) for name in files]
        model.save_pretrained(output, is_main_process=arguments.should_save)


def main() -> None:
    parser = HfArgumentParser([StarterArguments, FewPromptTrainingArguments])  # type: ignore[list-item]
    parser.set_defaults(
        num_train_epochs=1,
        per_device_train_batch_size=24,
        learning_rate=5e-4,
        label_learning_rate=1e-4,
        warmup_steps=0.05,
        logging_steps=25,
        save_steps=100,
        save_total_limit=1,
    )
    starter, arguments = parser.parse_args_into_dataclasses()
    build_starter(starter, arguments, Path(arguments.output_dir))


if __name__ == "__main__":
    main()
