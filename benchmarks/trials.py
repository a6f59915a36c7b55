"""Steps that `auto` could take and does not, built around `fit` so that each can be tried on dev data."""

from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from hf_fewprompt import FewPromptModel
from hf_fewprompt.fitting import steps
from hf_fewprompt.model.adaptive_prompt import AdaptivePrompt

from .data import Rows
from .runner import Answers, Predictor
from .systems import ours

POOL_ROWS = 400
CONFIDENT_SHARE = 0.6
WORDINGS = ("This is about {mask}.", "Topic: {mask}.", "I feel {mask}.", "It was {mask}.")
ADAPTIVE_VECTORS = 2


def with_class_mix(rows: Rows, unlabeled_file: Rows, **options: Any) -> Predictor:
    """Leans the answers toward the mean probabilities of the unlabelled rows, by 0.6 of their logarithm."""
    predict = ours(rows, unlabeled_file=unlabeled_file, **options)
    lean = predict(unlabeled_file[:POOL_ROWS]).probabilities.mean(0) ** 0.6

    def leaning(test: Rows) -> Answers:
        answers = predict(test)
        return Answers(answers.labels, (odds := answers.probabilities * lean) / odds.sum(1, keepdims=True))

    return leaning


def with_self_training(rows: Rows, unlabeled_file: Rows, **options: Any) -> Predictor:
    """Trains again, for one epoch, on the examples and the surest guesses of each label."""
    pool = unlabeled_file[:POOL_ROWS]
    answers = ours(rows, unlabeled_file=unlabeled_file, **options)(pool)
    guesses, confidence, guessed = answers.probabilities.argmax(1), answers.probabilities.max(1), []
    for index, label in enumerate(answers.labels):
        surest = sorted(np.flatnonzero(guesses == index), key=lambda row: -confidence[row])
        guessed += [{**pool[row], "label": label} for row in surest[: int(CONFIDENT_SHARE * len(surest))]]
    return ours(2 * rows + guessed, epochs=1, **options)


def with_wording_search(rows: Rows, **options: Any) -> Predictor:
    """Keeps the English wording under which the untuned prompt reader best predicts held-out examples."""

    def misfit(wording: str) -> float:
        with mock.patch.object(steps, "photo_probe", return_value=None) as probe:
            settings = {**options, "tuning": "prompt", "sentence_backbone": "none"}
            ours(rows, template="{text} " + wording, **settings)
        _, sample, held_out = probe.call_args.args
        return float(nn.functional.cross_entropy(held_out, torch.tensor(list(sample["labels"]))))

    with mock.patch("hf_fewprompt.model.building.preset") as preset:
        preset.return_value.template, preset.return_value.settings = "{text} " + min(WORDINGS, key=misfit), {}
        return ours(rows, **options)


def with_adaptive_sentence_reader(rows: Rows, **options: Any) -> Predictor:
    """The first paper's layer, generating residuals for the tokens that follow the sentence encoder's first."""
    assemble = FewPromptModel.assemble

    def assembled(*arguments: Any, **keywords: Any) -> FewPromptModel:
        model = assemble(*arguments, **keywords)
        config, embeddings = model.config, model.sentence_model.get_input_embeddings()
        size, layers = embeddings.embedding_dim, config.adaptive_layers
        layer = AdaptivePrompt(size, config.prompt_hidden_size, layers, ADAPTIVE_VECTORS, bilinear=False)
        model.sentence.adaptive = layer

        def add_residuals(module: nn.Embedding, inputs: tuple[Tensor], words: Tensor) -> Tensor:
            residuals = layer(words, inputs[0] != module.padding_idx)
            return words + nn.functional.pad(residuals, (0, 0, 1, words.shape[1] - 1 - ADAPTIVE_VECTORS))

        embeddings.register_forward_hook(add_residuals)
        return model

    with mock.patch.object(FewPromptModel, "assemble", assembled):
        return ours(rows, **options)
