"""The systems that are compared: ours, plain fine-tuning, SetFit and the zero-shot NLI pipeline."""

import tempfile
from collections import Counter
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from sklearn.linear_model import LogisticRegression
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    pipeline,
    set_seed,
)

import hf_fewprompt
from hf_fewprompt import Classifier
from hf_fewprompt.evaluation.metrics import aspect_scores
from hf_fewprompt.model.checkpoints import choose_device
from hf_fewprompt.model.modeling_fewprompt import TorchScorer, as_tensors, uses_bf16
from hf_fewprompt.tasks.presets import ANY_LANGUAGE, PHRASES

from .data import Rows
from .runner import Answers, Predictor

SETFIT_MAX_STEPS = 500


class OneReader(TorchScorer):
    reader: str

    def read(self, batch: dict[str, np.ndarray], effort: object) -> list[np.ndarray]:
        with self.model.evaluating():
            return [self.model(**as_tensors(batch, self.device), reader=self.reader).logits.float().cpu().numpy()]


def answers_of(
    model: hf_fewprompt.FewPromptModel, rows: Rows, reader: str | None = None, effort: str = "auto"
) -> Answers:
    """As `predict` answers, or as one reader alone does."""
    scorer = (OneReader if reader else TorchScorer)(model.merge_and_unload(overwrite=True))
    scorer.reader = reader
    cells = model.read_rows([{role: row.get(role) for role in scorer.spec.roles} for row in rows])
    scores = Classifier(scorer, effort).score(cells)
    return Answers(model.config.labels, scores.probabilities, np.array(scores.details["is_unlike"]))


def fitted(rows: Rows | None, backbone: str, **options: Any) -> hf_fewprompt.FewPromptModel:
    """`auto` is left to choose a language's usual backbone, since naming one would leave the sentence reader out."""
    is_usual = "method" not in options and backbone in (
        phrases.backbone for phrases in (*PHRASES.values(), ANY_LANGUAGE)
    )
    return hf_fewprompt.fit(rows, backbone=None if is_usual else backbone, **options)


def ours(rows: Rows | None, reader: str | None = None, effort: str = "auto", **options: Any) -> Predictor:
    model = fitted(rows, **options)
    return lambda test: answers_of(model, test, reader, effort)


def with_known_mix(rows: Rows, unlabeled_file: Rows, **options: Any) -> Predictor:
    """Of the other labelled rows, it takes only how common each label is."""
    return ours(rows, class_prior=Counter(row["label"] for row in unlabeled_file), **options)


def with_validation(rows: Rows, unlabeled_file: Rows, **options: Any) -> Predictor:
    return ours(rows, eval_file=unlabeled_file, **options)


def from_names(rows: Rows, **options: Any) -> Predictor:
    """Of the examples, it takes only the labels' names."""
    return ours(None, labels=labels_of(rows), **options)


def finding_aspects(rows: Rows, **options: Any) -> Predictor:
    model = fitted(rows, find_aspects=True, **options).merge_and_unload()

    def entries(test: Rows, lists: list[Any]) -> list[tuple[str, str, str]]:
        return [(row["text"], a["term"], a["label"]) for row, aspects in zip(test, lists, strict=True) for a in aspects]

    return lambda test: aspect_scores(
        entries(test, model.find_aspects([row["text"] for row in test])),
        entries(test, [row["aspects"] for row in test]),
    )


def commonest_label(rows: Rows, **options: Any) -> Predictor:
    """The commonest in the test rows, which no fixed answer can beat."""

    def predict(test: Rows) -> Answers:
        labels, counts = np.unique([row["label"] for row in test], return_counts=True)
        return Answers(list(labels), np.tile(counts / counts.sum(), (len(test), 1)))

    return predict


def peer_texts(rows: Rows) -> list[str]:
    """No peer has a place for an aspect, so it goes in front of the text."""
    return [f"{row['aspect']}: {row['text']}" if row.get("aspect") else row["text"] for row in rows]


def labels_of(rows: Rows) -> list[str]:
    return sorted({n for row in rows for n in (row["label"] if isinstance(row["label"], list) else [row["label"]])})


def fine_tuning(
    rows: Rows, backbone: str, seed: int, epochs: int = 20, batch_size: int = 8, max_length: int = 256
) -> Predictor:
    """A fresh classification head on the backbone, with every weight trained."""
    set_seed(seed)
    labels, tokenizer = labels_of(rows), AutoTokenizer.from_pretrained(backbone)
    model = AutoModelForSequenceClassification.from_pretrained(backbone, num_labels=len(labels))

    def encoded(part: Rows) -> Dataset:
        tokens = tokenizer(
            peer_texts(part),
            [row["text_pair"] for row in part] if "text_pair" in part[0] else None,
            truncation=True,
            max_length=max_length,
        )
        return Dataset.from_dict({**tokens, "labels": [labels.index(row["label"]) for row in part]})

    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            num_train_epochs=epochs,
            per_device_train_batch_size=batch_size,
            per_device_eval_batch_size=32,
            learning_rate=2e-5,
            warmup_steps=0.1,
            seed=seed,
            save_strategy="no",
        )
        trainer = Trainer(model, arguments, train_dataset=encoded(rows), processing_class=tokenizer)
        trainer.train()

    def predict(test: Rows) -> Answers:
        order = np.argsort([len(text) for text in peer_texts(test)])
        logits = trainer.predict(encoded([test[row] for row in order])).predictions[order.argsort()]
        return Answers(labels, torch.from_numpy(logits).softmax(-1).numpy())

    return predict


def train_setfit(rows: Rows, backbone: str, seed: int = 0, max_steps: int = -1) -> Any:
    """SetFit with its default settings, apart from an optional cap on steps."""
    import setfit

    targets, has_several = [row["label"] for row in rows], isinstance(rows[0]["label"], list)
    if has_several:
        targets = [[int(label in own) for label in labels_of(rows)] for own in targets]
    model = setfit.SetFitModel.from_pretrained(backbone, multi_target_strategy="one-vs-rest" if has_several else None)
    with tempfile.TemporaryDirectory() as folder:
        arguments = setfit.TrainingArguments(
            output_dir=folder, seed=seed, max_steps=max_steps, save_strategy="no", report_to="none"
        )
        dataset = Dataset.from_dict({"text": peer_texts(rows), "label": targets})
        setfit.Trainer(model=model, args=arguments, train_dataset=dataset).train()
    return model


def setfit_defaults(rows: Rows, backbone: str, seed: int) -> Predictor:
    # Its default trains on every pair, which for 240 rows is 3,400 steps.
    device = choose_device()
    with torch.autocast(device.type, torch.bfloat16, uses_bf16(device), cache_enabled=False):
        model = train_setfit(rows, backbone, seed, max_steps=SETFIT_MAX_STEPS if len(rows) > 90 else -1)
    return lambda test: Answers(labels_of(rows), model.predict_proba(peer_texts(test), as_numpy=True))


def frozen_encoder(rows: Rows, backbone: str, seed: int) -> Predictor:
    """scikit-learn's logistic regression, with its defaults, on a sentence encoder's vectors."""
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(backbone)

    def vectors(part: Rows) -> np.ndarray:
        with torch.autocast(encoder.device.type, torch.bfloat16, uses_bf16(encoder.device)):
            return encoder.encode(peer_texts(part), convert_to_tensor=True).float().cpu().numpy()

    head = LogisticRegression(max_iter=1000).fit(vectors(rows), [row["label"] for row in rows])
    return lambda test: Answers(list(head.classes_), head.predict_proba(vectors(test)))


def zero_shot_nli(rows: Rows, backbone: str, seed: int) -> Predictor:
    """The stock pipeline with its default hypothesis. It reads the label names and no example."""
    classifier, labels = pipeline("zero-shot-classification", model=backbone), labels_of(rows)

    def predict(test: Rows) -> Answers:
        texts = peer_texts(test)
        order = np.argsort([len(text) for text in texts])
        answers = classifier([texts[row] for row in order], candidate_labels=labels, batch_size=32)
        found = [[answer["scores"][answer["labels"].index(label)] for label in labels] for answer in answers]
        return Answers(labels, np.array(found)[order.argsort()])

    return predict
