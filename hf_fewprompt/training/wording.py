"""Chooses the prompt's wording and the label words from the examples, where no preset knows the labels."""

from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from torch.nn import functional

from ..model.layout import check_room
from ..model.presets import phrases_for, preset
from ..model.template import Template, tokenize_words
from .probes import centre_labels, label_vectors_of, refitted
from .readings import column, read, row_weights

WORDS_PER_LABEL = 5
CANDIDATE_WORDS = 200


def find_label_words(model: Any, features: Tensor, labels: Tensor) -> dict[str, list[str]]:
    """Gives each label that has no words those that the LM expects in its examples, and not in the others'."""
    decoder, tokenizer = model.language_model.get_output_embeddings(), model.processor.tokenizer
    with torch.no_grad():
        log_chances = decoder(features.mean(1).to(model.device)).float().log_softmax(-1).cpu()
    by_label = torch.stack([log_chances[labels == label].mean(0) for label in range(model.config.num_labels)])
    # Typical of the label, and likely enough to be a real answer at the mask.
    fitness = (by_label / 4).exp() * (by_label - by_label.mean(0))
    chosen = {label: list(words) for label, words in model.config.label_words.items()}
    taken = {word.casefold() for words in chosen.values() for word in words}
    for label, tokens in zip(model.config.labels, fitness.argsort(descending=True)[:, :CANDIDATE_WORDS], strict=True):
        wanted = 0 if chosen[label] else WORDS_PER_LABEL
        for token in tokens.tolist():
            word = tokenizer.decode([token]).strip()
            is_whole_word = word.isalpha() and tokenize_words(tokenizer, word) == [token]
            if len(chosen[label]) < wanted and is_whole_word and word.casefold() not in taken:
                chosen[label].append(word)
                taken.add(word.casefold())
    return chosen


def choose_wording(model: Any, rows: Dataset, aspect: bool, image: bool, precision: str) -> None:
    """Keeps the wording under which the untrained model best predicts examples that it has not seen."""
    config, labels = model.config, column(rows, "labels")
    choices = [(False, wording) for wording in range(len(phrases_for(config.language).topics))] + [(True, 0)]
    templates = [
        preset(config.method, config.language, mood, aspect, image, wording).template for mood, wording in choices
    ]

    def use(template: str) -> None:
        config.template, config.template_ids = template, Template.parse(template).tokenize(model.processor.tokenizer)
        check_room(config)

    def misfit(template: str) -> float:
        use(template)
        features = read(model, rows, precision).features
        centre_labels(model, features, labels)
        held_out = refitted(*label_vectors_of(model), features, labels)[2]
        return float((functional.cross_entropy(held_out, labels, reduction="none") * row_weights(labels)).mean())

    use(min(templates, key=misfit))
