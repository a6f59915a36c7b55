"""Pre-trains a general starter: a light checkpoint with no labels, whose readers have learned from many tasks.

    python examples/train_general_starter.py --recipe examples/starter_recipes/general-en.json \\
        --data_dir DATA --output_dir OUT

The recipe is JSON; copy the shipped one and list your own files. Paths in it are relative to `--data_dir`.

    backbone, sentence_backbone  the masked LM and, if wanted, a sentence encoder
    language, template           the prompt's language and, if wanted, another prompt than its usual one
    tasks                        each has `file`, `credit` and `terms`, and may have:
        wordings                 other names for some labels; a description may follow a colon
        per_label                the most rows to take of a label
    held_out                     patterns of files whose texts must not be trained on
    arguments                    training arguments; `max_steps` is the number of episodes for each reader
    kept                         for some readers, the share of their weights' change to keep; 1 by default
    introduction, licence        notes for the card

Work in progress is kept in OUT/stages, so a stopped run goes on from there. `--reader` trains one reader alone.
The result serves as `fewprompt train --start-from OUT`.
"""

import json
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from starter_corpora import held_out_texts
from starter_episodes import Episode, SourceTask, draw_episode, read_source_task
from starter_stages import StarterArguments, train_stage, without_dropout
from torch import Tensor
from torch.nn import functional
from transformers import HfArgumentParser, Trainer, default_data_collator, set_seed

from hf_fewprompt import FewPromptModel, FewPromptTrainer, FewPromptTrainingArguments
from hf_fewprompt.api.building import describe_task
from hf_fewprompt.api.label_vectors import drop_labels, label_vectors
from hf_fewprompt.model.lora import is_lora
from hf_fewprompt.model.modeling_fewprompt import as_tensors
from hf_fewprompt.training.losses import rdrop_loss
from hf_fewprompt.training.optimizing import scale_lora

PIECES = 2  # An episode's rows are read in this many batches of like length, to spare padding.
SPREAD = 2.0  # Of the logits. `fit` sets its own temperature, so only the scores' shape is learned.
FROZEN_SHARE = 1 / 3  # Of the layers, from the lowest. They know words, and no task needs them changed.
PLACEHOLDERS = ["a", "b"]


def with_spread(scores: Tensor) -> Tensor:
    scores = scores - scores.mean(1, keepdim=True)
    return SPREAD * scores / scores.square().mean().sqrt().clamp(min=1e-6)


def by_names(features: Tensor, vectors: Tensor, centre: Tensor) -> Tensor:
    return with_spread((features - centre) @ functional.normalize(vectors - vectors.mean(0)).T)


def by_other_rows(features: Tensor, labels: Tensor) -> Tensor:
    """Nearness to each label's mean, with the row itself left out of its own."""
    is_member = functional.one_hot(labels).T * (1 - torch.eye(len(labels), device=labels.device))[:, None]
    means = functional.normalize(is_member, p=1, dim=-1) @ (features := features - features.mean(0))
    return with_spread(functional.cosine_similarity(features[:, None], means, dim=-1))


class EpisodeTrainer(FewPromptTrainer):
    """Each step is one episode, which is classified from the labels' names and from its other rows."""

    training_step = Trainer.training_step
    tasks: list[SourceTask]
    for_pairs: Any

    def features(self, model: Any, texts: list[tuple[str, str]]) -> Tensor:
        ids = model.processor.tokenize(*map(list, zip(*texts, strict=True)))
        order = torch.tensor(list(map(len, ids))).argsort()
        parts = []
        for rows in order.chunk(PIECES):
            tokens = as_tensors(model.processor.pad([ids[row] for row in rows]), model.device)
            with torch.autocast(model.device.type, torch.bfloat16, bool(self.args.bf16)):
                parts.append(model(**tokens, output_masks=True, reader=self.args.reader).mask_features[:, 0].float())
        return torch.cat(parts)[order.argsort()]

    def logits(self, episode: Episode, labels: Tensor) -> Tensor:
        """`[rows, ways of classifying, labels]`"""
        is_pair = bool(episode.texts[0][1])
        model = self.for_pairs if is_pair else self.model
        features = self.features(model, episode.texts)
        names = features if is_pair else self.features(model, [(name, "") for name in episode.names])
        found = [by_other_rows(features, labels), *([] if is_pair else [by_names(features, names, names.mean(0))])]
        if model.readers[self.args.reader].has_label_words:
            words = {name: [name.partition(":")[0]] for name in episode.names}
            decoder = model.language_model.get_output_embeddings()
            vectors = label_vectors(model.processor.tokenizer, decoder, words)[0].to(features.device)
            found.append(by_names(features, vectors, names.mean(0)))
        return torch.stack(found, 1)

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        episode = draw_episode(self.tasks, f"{self.args.seed} {int(inputs['episode'])}")
        labels = torch.tensor(episode.labels, device=self.args.device)
        first = self.logits(episode, labels)
        return rdrop_loss(first, self.logits(episode, labels) if self.rdrop_alpha else first, labels, self.rdrop_alpha)


def new_model(recipe: dict[str, Any]) -> Any:
    """On a CPU, eager attention trains a fifth faster."""
    settings = {name: recipe.get(name) for name in ("sentence_backbone", "language", "template")}
    model = FewPromptModel.from_backbone(recipe["backbone"], PLACEHOLDERS, attn_implementation="eager", **settings)
    return model if recipe["arguments"].get("rdrop_alpha") else without_dropout(model)


def pair_model(model: Any) -> Any:
    """The template for two texts, on the same encoder."""
    tokenizer, known = model.processor.tokenizer, model.config
    fields = describe_task(tokenizer, PLACEHOLDERS, language=known.language, pair=True, text_config=known.text_config)
    return FewPromptModel.assemble(type(known)(**fields), tokenizer, language_model=model.language_model).train()


def train_reader(model: Any, reader: str, tasks: list[SourceTask], arguments: Any) -> None:
    def trainer(own_arguments: Any) -> EpisodeTrainer:
        for_pairs = pair_model(model) if model.readers[reader].has_label_words else None
        adapters = [layer for name, layer in model.encoders[reader].named_parameters() if is_lora(name)]
        for parameter in adapters[: round(FROZEN_SHARE * len(adapters))]:
            parameter.requires_grad_(False)
        episodes = Dataset.from_dict({"episode": range(arguments.max_steps), "labels": [0] * arguments.max_steps})
        made = EpisodeTrainer(model, own_arguments, default_data_collator, episodes)
        made.tasks, made.for_pairs = [task for task in tasks if for_pairs or not task.has_pairs], for_pairs
        return made

    train_stage(model, reader, trainer, arguments, Path(arguments.output_dir) / "stages" / reader)


def data_notes(recipe: dict[str, Any], tasks: list[SourceTask]) -> str:
    lines = [
        f"| {Path(entry['file']).stem} | {task.rows:,} | {entry['credit']} | {entry['terms']} |"
        for entry, task in zip(recipe["tasks"], tasks, strict=True)
    ]
    header = "| Task | Rows | Source | Terms |", "| --- " * 4 + "|"
    return "\n".join([*header, *lines, "", recipe.get("licence", "")]).strip()


def main(argv: list[str] | None = None) -> None:
    parser = HfArgumentParser([StarterArguments, FewPromptTrainingArguments])  # type: ignore[list-item]
    parser.set_defaults(
        per_device_train_batch_size=1, sort_by_length=False, logging_steps=25, save_steps=100, save_total_limit=1
    )
    starter, arguments = parser.parse_args_into_dataclasses(argv)
    recipe = json.loads(starter.recipe.read_text(encoding="utf-8"))
    vars(arguments).update(recipe["arguments"])
    held_out = held_out_texts(starter.data_dir, recipe.get("held_out", []))
    tasks = [read_source_task(entry, starter.data_dir, held_out) for entry in recipe["tasks"]]
    set_seed(arguments.seed)
    model = new_model(recipe)
    for reader in [arguments.reader] if arguments.reader else reversed(model.readers):
        train_reader(model, reader, tasks, arguments)
    for reader, share in recipe.get("kept", {}).items():
        scale_lora(model.encoders[reader], share)
    drop_labels(model)
    model.config.training_summary = {
        "rows": sum(task.rows for task in tasks),
        "settings": {"tasks": len(tasks), "episodes for each reader": arguments.max_steps, "seed": arguments.seed},
        "data_notes": data_notes(recipe, tasks),
        "introduction": recipe.get("introduction"),
    }
    model.save_pretrained(arguments.output_dir, is_main_process=arguments.should_save)


if __name__ == "__main__":
    main()
