"""Teaches a small stock sequence classifier to answer as the few-shot model does."""

import copy
import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, PreTrainedConfig

from ..api.building import load_config
from ..api.tokenization import with_cleaning
from ..inference.student import Student, StudentScorer
from ..model.backbones import loading, locate, read_tokenizer
from ..model.cascade import read_windows
from ..model.encoding import window_batches
from ..model.errors import FewPromptError
from ..model.modeling_fewprompt import FewPromptModel
from ..model.processing_fewprompt import FewPromptProcessor
from ..model.task_spec import TaskSpec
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
    spec: TaskSpec

    def tokens_per_piece(self) -> int:
        return 2 * super().tokens_per_piece()  # A student is half as wide.

    def compute_loss(  # type: ignore[override]
        self, model: nn.Module, inputs: Mapping[str, Tensor], return_outputs: bool = False, **unused: object
    ) -> Tensor:
        tokens, teacher = {name: inputs[name] for name in ("input_ids", "attention_mask")}, inputs["teacher"]
        if (parts := window_batches(tokens, self.spec)) is None:
            logits = model(**tokens)
        else:
            logits = read_windows(lambda batch: [model(**batch)], tokens, parts, self.spec)[0]
        loss = self.spec.problem.cross_entropy(logits / TEMPERATURE, teacher / TEMPERATURE)
        return self.share_of_batch * loss / len(logits)

    def _get_train_sampler(self, train_dataset: Dataset | None = None) -> SimilarLengthSampler:
        rows: Any = self.train_dataset
        return SimilarLengthSampler(list(map(len, rows["input_ids"])), BATCH_SIZE, self.args.seed)


def _student_spec(teacher: TaskSpec, reads_aspects: bool, token_ids: dict[str, int], max_length: int) -> TaskSpec:
    """It cleans and answers as the teacher does. A student that has seen no aspects must not be asked about them."""
    unread = {"image", *["aspect"] * (not reads_aspects)}
    return dataclasses.replace(
        teacher,
        roles=tuple(role for role in teacher.roles if role not in unread),
        columns={role: column for role, column in teacher.columns.items() if role not in unread},
        rules=dataclasses.replace(teacher.rules, image=None, catch_all=None),
        token_ids=token_ids,
        room=max_length - SPECIAL_TOKENS,
        aspect_room=None,
        sentence_prefix=None,
        finds_aspects=False,
        measures_novelty=False,
    )


def _keep_layers(config: PreTrainedConfig, layers: int, name: str) -> None:
    if layers > config.num_hidden_layers:
        raise FewPromptError(f"The student {name!r} has {config.num_hidden_layers} layers, so {layers} cannot be kept.")
    config.num_hidden_layers = layers
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:layers]


class StudentTraining:
    """Making one loads the student, so that a wrong name is refused before the teacher's long work."""

    def __init__(
        self, task: TaskSpec, reads_aspects: bool, student: str | os.PathLike[str] | None, layers: int | None, seed: int
    ) -> None:
        torch.manual_seed(seed)
        self.seed = seed
        self.source = locate(str(student or (ENGLISH_STUDENT if task.language == "en" else MULTILINGUAL_STUDENT)))
        name, config = self.source["name"], load_config(self.source)
        if layers is None and student is None:
            layers = config.num_hidden_layers // 2
        if layers is not None:
            _keep_layers(config, layers, name)
        config.id2label = dict(enumerate(task.labels))
        config.label2id = {label: index for index, label in enumerate(task.labels)}
        config.problem_type = "multi_label_classification" if task.is_multi_label else None
        with loading(self.source, {}) as options:
            tokenizer = read_tokenizer(name, split_special_tokens=True, **options)
            classifier = AutoModelForSequenceClassification.from_pretrained(
                name,
                config=config,
                ignore_mismatched_sizes=True,
                dtype=torch.float32,
                trust_remote_code=False,
                use_kernels=False,
                **options,
            )
        if tokenizer.sep_token_id is None or tokenizer.pad_token_id is None:
            raise FewPromptError(f"The student {name!r} is not an encoder of BERT's kind: it has no separator token.")
        tokenizer = with_cleaning(tokenizer)
        tokenizer.model_max_length = min(MAX_TOKENS, classifier.config.max_position_embeddings - 2)
        token_ids = {"start": tokenizer.cls_token_id, "sep": tokenizer.sep_token_id, "pad": tokenizer.pad_token_id}
        spec = _student_spec(task, reads_aspects, token_ids, tokenizer.model_max_length)
        self.processor = FewPromptProcessor(tokenizer, spec)
        self.student = Student(classifier, tokenizer)

    @property
    def embeddings(self) -> Tensor:
        return self.student.classifier.get_input_embeddings().get_parameter("weight")

    def start_from(self, teacher: FewPromptModel | None) -> None:
        """Takes up what the teacher's sentence encoder has learned, if the student is a part of that encoder."""
        if teacher is not None and (teacher.config.sentence_backbone or {}).get("name") == self.source["name"]:
            # The embeddings never train here, and are most of a multilingual encoder, so they are shared.
            self.embeddings.data = teacher.sentence_model.get_input_embeddings().weight.data.cpu()
            self.student.classifier.base_model.load_state_dict(teacher.sentence_model.state_dict(), strict=False)

    def run(
        self, ids: list[list[int]], teacher_logits: Tensor, device: torch.device, precision: str, epochs: float | None
    ) -> None:
        # A few thousand rows touch a sliver of the vocabulary, and updating all of it takes most of each step.
        self.embeddings.requires_grad_(False)

        def collate(rows: Sequence[dict[str, list]]) -> dict[str, Tensor]:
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
            trainer.spec = self.processor.spec
            show_progress(trainer, "Teaching the student")
            trainer.train()

    def scorer(self, device: torch.device, precision: str) -> StudentScorer:
        """A copy, as `load` would give it."""
        student = copy.deepcopy(self.student, {id(self.embeddings): self.embeddings})
        return StudentScorer(student, self.processor, device, precision)
