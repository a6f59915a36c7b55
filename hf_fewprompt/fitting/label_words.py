"""Finds words for the labels whose names say nothing."""

import torch
from torch import Tensor

from ..api.registration import FewPromptModel
from ..api.tokenization import tokenize_words

WORDS_PER_LABEL = 5
CANDIDATE_WORDS = 200


def find_label_words(model: FewPromptModel, features: Tensor, labels: Tensor) -> dict[str, list[str]]:
    """Gives each label that has no words those that the LM expects in its examples, and not in the others'."""
    decoder, tokenizer = model.language_model.get_output_embeddings(), model.processor.tokenizer
    with torch.no_grad():
        log_chances = decoder(features.mean(1).to(model.device)).float().log_softmax(-1).cpu()
    by_label = torch.stack([log_chances[labels == label].mean(0) for label in range(len(model.config.labels))])
    by_label = torch.where(by_label.isnan(), log_chances.mean(0), by_label)  # A label may have no text.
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
