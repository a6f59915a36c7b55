"""Teaches a small stock sequence classifier to answer as the few-shot model does."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from huggingface_hub import ModelCard, ModelCardData
from torch.nn import functional
from transformers import AutoModelForSequenceClassification, Trainer, set_seed

from ..data.examples import Example
from ..hub.sidecar import SIDECAR, TaskDescription
from ..inference.classifier import Student, processor_for, reading_long_rows
from ..model.backbones import is_local, load_config, loading, locate, quiet_transformers, read_tokenizer
from ..model.card import as_code
from ..model.card_edits import replace_card, stamped
from ..model.errors import FewPromptError
from ..model.own_files import CONFIG, TOKENIZER, WEIGHTS
from ..model.prediction import score_rows
from ..model.problem import MULTI_LABEL
from ..model.processing_fewprompt import USUAL_LIMIT, FewPromptProcessor
from ..model.safe_folder import replacing_files
from ..model.saving import save_tokenizer
from ..model.windows import Windows
from .arguments import passing_arguments
from .progress import show_progress
from .sampler import SimilarLengthSampler

STUDENT_FILES = (CONFIG, WEIGHTS, SIDECAR, *TOKENIZER)
# Its lower half is as fast as all-MiniLM-L6-v2, and knows far more of sentiment.
ENGLISH_STUDENT = "intfloat/e5-small-v2"
MULTILINGUAL_STUDENT = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MIN_ROWS = 20
MAX_HELD_BACK = 1000
MAX_TOKENS = 256
SPECIAL_TOKENS = 4
BATCH_SIZE = 32
LEARNING_RATE = 1e-4
EPOCHS = 2
MIN_STEPS = 200
TEMPERATURE = 2.0


class _SoftLabelTrainer(Trainer):
    processor: FewPromptProcessor

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        tokens, teacher = {name: inputs[name] for name in ("input_ids", "attention_mask")}, inputs["teacher"]
        logits = reading_long_rows(lambda batch: [model(**batch)], self.processor)(tokens)[0] / TEMPERATURE
        if self.processor.problem_type == MULTI_LABEL.name:
            return functional.binary_cross_entropy_with_logits(logits, (teacher.logit(1e-6) / TEMPERATURE).sigmoid())
        return functional.cross_entropy(logits, (teacher.log() / TEMPERATURE).softmax(-1))

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        return SimilarLengthSampler([len(ids) for ids in train_dataset["input_ids"]], BATCH_SIZE, self.args.seed)


def _keep_layers(config: Any, layers: int, name: str) -> None:
    if layers > config.num_hidden_layers:
        raise FewPromptError(f"The student {name!r} has {config.num_hidden_layers} layers, so {layers} cannot be kept.")
    config.num_hidden_layers = layers
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:layers]


class Distillation:
    """Making one loads the student, so that a wrong name is refused before the teacher's long work."""

    def __init__(self, task: TaskDescription, student: str | None, layers: int | None, seed: int) -> None:
        set_seed(seed)
        self.seed = seed
        self.source = locate(student or (ENGLISH_STUDENT if task.language == "en" else MULTILINGUAL_STUDENT))
        name, revision, config = self.source["name"], self.source["revision"], load_config(self.source)
        if layers is None and student is None and task.language == "en":
            layers = config.num_hidden_layers // 2
        if layers is not None:
            _keep_layers(config, layers, name)
        config.id2label = dict(enumerate(task.labels))
        config.label2id = {label: index for index, label in enumerate(task.labels)}
        config.problem_type = MULTI_LABEL.name if task.is_multi_label else None
        with loading(name, {"revision": revision}) as options:
            tokenizer = read_tokenizer(name, split_special_tokens=True, **options)
            classifier = AutoModelForSequenceClassification.from_pretrained(
                name,
                config=config,
                ignore_mismatched_sizes=True,
                dtype=torch.float32,
                trust_remote_code=False,
                **options,
            )
        if tokenizer.sep_token_id is None or tokenizer.pad_token_id is None:
            raise FewPromptError(f"The student {name!r} is not an encoder of BERT's kind: it has no separator token.")
        tokenizer.model_max_length = min(MAX_TOKENS, classifier.config.max_position_embeddings - 2)
        columns = {
            role: column
            for role, column in task.columns.items()
            if role != "image" and (role != "aspect" or task.reads_aspects)
        }
        room, teacher = tokenizer.model_max_length - SPECIAL_TOKENS, Windows(*task.windows or (0, 0, 0, USUAL_LIMIT))
        windows = teacher._replace(
            start=tokenizer.cls_token_id, separator=tokenizer.sep_token_id, room=room, aspect_room=None
        )
        self.task = dataclasses.replace(
            task,
            kind="student",
            image_settings=None,
            sentence_prefix=None,
            columns=columns,
            max_length=tokenizer.model_max_length,
            finds_aspects=False,
            marks_unlike_rows=False,
            catch_all=None,
            windows=list(windows),
        )
        self.processor = processor_for(self.task, tokenizer)
        self.student = Student(classifier, tokenizer)

    def run(
        self,
        examples: Sequence[Example],
        teacher: np.ndarray,
        device: torch.device,
        precision: str,
        epochs: float | None,
    ) -> dict[str, Any]:
        """Trains on rows in random order with the teacher's probabilities, holding the first tenth back."""
        held_back = min(MAX_HELD_BACK, len(examples) // 10)
        texts, aspects = [row.text for row in examples], [row.second for row in examples]
        ids = self.processor.tokenize(texts[held_back:], aspects[held_back:], {})
        # A few thousand rows touch a sliver of the vocabulary, and updating all of it takes most of each step.
        self.student.classifier.get_input_embeddings().requires_grad_(False)

        def collate(rows: Sequence[dict[str, Any]]) -> dict[str, torch.Tensor]:
            targets = torch.tensor([row["teacher"] for row in rows])
            return {**self.processor.pad([row["input_ids"] for row in rows]), "teacher": targets}

        with passing_arguments(
            device,
            precision,
            num_train_epochs=epochs or max(EPOCHS, min(30, MIN_STEPS / math.ceil(len(ids) / BATCH_SIZE))),
            per_device_train_batch_size=BATCH_SIZE,
            learning_rate=LEARNING_RATE,
            weight_decay=0.01,
            seed=self.seed,
        ) as arguments:
            rows = Dataset.from_dict({"input_ids": ids, "teacher": teacher[held_back:].tolist()})
            trainer = _SoftLabelTrainer(self.student, arguments, collate, rows)
            trainer.processor = self.processor
            show_progress(trainer, "Teaching the student")
            trainer.train()
        self.student.eval()
        with torch.no_grad():
            scores = score_rows(
                self.processor,
                reading_long_rows(
                    lambda batch: [self.student(**{n: t.to(arguments.device) for n, t in batch.items()}).cpu()],
                    self.processor,
                ),
                texts[:held_back],
                aspects[:held_back],
            )
        decide = self.processor.problem.decide
        agreement = float(
            (decide(scores.probabilities) == decide(teacher[:held_back])).reshape(held_back, -1).all(1).mean()
        )
        return {"agreement": agreement, "held_back_rows": held_back, "training_rows": len(ids)}

    def save(self, folder: Path, facts: dict[str, Any]) -> None:
        with replacing_files(folder) as staging:
            with quiet_transformers():
                self.student.classifier.save_pretrained(staging)
            save_tokenizer(self.processor.tokenizer, staging)
            self.task.save(staging)
            replace_card(self._card(facts), folder, staging)

    def _card(self, facts: dict[str, Any]) -> str:
        base = None if is_local(self.source) else self.source["name"]
        metadata = ModelCardData(
            base_model=base,
            base_model_relation=base and "finetune",
            library_name="transformers",
            pipeline_tag="text-classification",
            tags=["hf_fewprompt"],
        )
        text = (
            "# A distilled classifier\n\n"
            f"A stock sequence classifier with the labels {', '.join(map(as_code, self.task.labels))}. It learned from "
            f"{facts['training_rows']:,} rows that a few-shot hf_fewprompt model labelled, and agrees with that model "
            f"on {facts['agreement']:.1%} of {facts['held_back_rows']:,} rows held back. Agreement is not accuracy: "
            "the student repeats its teacher's mistakes. It reads no photos, and needs no remote code."
        )
        return stamped(str(ModelCard(f"---\n{metadata.to_yaml()}\n---\n\n{text}\n")))
