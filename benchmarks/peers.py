"""The systems that we compare with: SetFit and the zero-shot NLI pipeline."""

import tempfile
from collections.abc import Callable
from typing import Any

from datasets import Dataset

Predictor = Callable[[Dataset], list[str]]


def peer_texts(rows: Dataset) -> list[str]:
    """Neither peer has a place for an aspect, so it goes in front of the text."""
    if "aspect" in rows.column_names:
        return [f"{aspect}: {text}" for aspect, text in zip(rows["aspect"], rows["text"], strict=True)]
    return list(rows["text"])


def train_setfit(rows: Dataset, backbone: str, seed: int = 0, max_steps: int = -1) -> Any:
    """SetFit with its default settings, apart from an optional cap on steps."""
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(backbone)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            output_dir=folder, seed=seed, max_steps=max_steps, save_strategy="no", report_to="none"
        )
        dataset = Dataset.from_dict({"text": peer_texts(rows), "label": list(rows["label"])})
        Trainer(model=model, args=arguments, train_dataset=dataset).train()
    return model


def setfit(rows: Dataset, backbone: str, seed: int, max_steps: int = -1) -> Predictor:
    model = train_setfit(rows, backbone, seed, max_steps)
    return lambda test: [str(label) for label in model.predict(peer_texts(test))]


def zero_shot_nli(rows: Dataset, backbone: str, seed: int) -> Predictor:
    """The stock pipeline with its default hypothesis. It reads the label names and no example."""
    from transformers import pipeline

    classifier = pipeline("zero-shot-classification", model=backbone)
    labels = sorted(set(rows["label"]))

    def predict(test: Dataset) -> list[str]:
        texts = peer_texts(test)
        order = sorted(range(len(texts)), key=lambda row: len(texts[row]))
        answers = classifier([texts[row] for row in order], candidate_labels=labels, batch_size=32)
        best = {row: answer["labels"][0] for row, answer in zip(order, answers, strict=True)}
        return [best[row] for row in range(len(texts))]

    return predict
