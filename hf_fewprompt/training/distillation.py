"""Teaches a small stock sequence classifier to answer as the few-shot model does."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from transformers import AutoModelForSequenceClassification, set_seed

from ..hub.locating import LocatedModel
from ..hub.sidecar import TaskDescription
from ..inference.classifier import Classifier
from ..inference.torch_models import Student, processor_for, student_classifier
from ..model.backbones import load_config, loading, locate, read_tokenizer
from ..model.encoding import USUAL_LIMIT
from ..model.errors import FewPromptError
from ..model.long_rows import read_windows
from ..model.pooling import window_batches
from ..model.problem import MULTI_LABEL
from ..model.processing_fewprompt import FewPromptProcessor
from ..model.windows import Windows
from .arguments import passing_arguments
from .piecewise import PiecewiseTrainer
from .progress import show_progress
from .sampler import SimilarLengthSampler

# A default student is the lower half of one of these. E5's is as fast as all-MiniLM-L6-v2, and knows more.
ENGLISH_STUDENT = "intfloat/e5-small-v2"
MULTILINGUAL_STUDENT = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MAX_TOKENS = 256
SPECIAL_TOKENS = 4
BATCH_SIZE = 32
LEARNING_RATE = 1e-4
EPOCHS = 2
MIN_STEPS = 200
TEMPERATURE = 2.0


class _SoftLabelTrainer(PiecewiseTrainer):
    processor: FewPromptProcessor

    def tokens_per_piece(self) -> int:
        return 2 * super().tokens_per_piece()  # A student is half as wide.

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        tokens, teacher = {name: inputs[name] for name in ("input_ids", "attention_mask")}, inputs["teacher"]
        problem, windows = self.processor.problem, self.processor.windows
        if (parts := window_batches(tokens, windows, self.processor.pad_id)) is None:
            logits = model(**tokens)
        else:
            logits = read_windows(lambda batch: [model(**batch)], tokens, parts, problem, windows.background)[0]
        return self.share_of_batch * problem.cross_entropy(logits / TEMPERATURE, teacher / TEMPERATURE) / len(logits)

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        return SimilarLengthSampler([len(ids) for ids in train_dataset["input_ids"]], BATCH_SIZE, self.args.seed)


def _keep_layers(config: Any, layers: int, name: str) -> None:
    if layers > config.num_hidden_layers:
        raise FewPromptError(f"The student {name!r} has {config.num_hidden_layers} layers, so {layers} cannot be kept.")
    config.num_hidden_layers = layers
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:layers]


class StudentTraining:
    """Making one loads the student, so that a wrong name is refused before the teacher's long work."""

    def __init__(self, task: TaskDescription, student: str | None, layers: int | None, seed: int) -> None:
        set_seed(seed)
        self.seed = seed
        self.source = locate(student or (ENGLISH_STUDENT if task.language == "en" else MULTILINGUAL_STUDENT))
        name, revision, config = self.source["name"], self.source["revision"], load_config(self.source)
        if layers is None and student is None:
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
            links={},
        )
        self.processor = processor_for(self.task, tokenizer)
        self.student = Student(classifier, tokenizer)

    def start_from(self, teacher: Any) -> None:
        """Takes up what the teacher's sentence encoder has learned, if the student is a part of that encoder."""
        own = getattr(getattr(teacher, "config", None), "sentence_backbone", None)
        if own and own["name"] == self.source["name"]:
            self.student.classifier.base_model.load_state_dict(teacher.sentence_model.state_dict(), strict=False)

    def run(
        self, ids: list[list[int]], teacher_logits: Tensor, device: torch.device, precision: str, epochs: float | None
    ) -> None:
        # A few thousand rows touch a sliver of the vocabulary, and updating all of it takes most of each step.
        self.student.classifier.get_input_embeddings().requires_grad_(False)

        def collate(rows: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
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
            rows = Dataset.from_dict({"input_ids": ids, "teacher": teacher_logits.tolist()})
            trainer = _SoftLabelTrainer(self.student, arguments, collate, rows)
            trainer.processor = self.processor
            show_progress(trainer, "Teaching the student")
            trainer.train()

    def classifier(self, device: torch.device, precision: str) -> Classifier:
        """A copy, as `predict` would load it."""
        located = LocatedModel(Path(), self.task)
        return student_classifier(located, copy.deepcopy(self.student), self.processor, device, precision)
