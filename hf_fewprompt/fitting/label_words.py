"""Finds words for the labels whose names say nothing."""

import functools

import torch
from torch import Tensor

from ..api.registration import FewPromptModel
from ..api.tokenization import tokenize_words

WORDS_PER_LABEL = 5
CANDIDATE_WORDS = 200
ROWS_AT_A_TIME = 64  # Each row of scores is as wide as the vocabulary.


@torch.no_grad()
def find_label_words(model: FewPromptModel, features: Tensor, labels: Tensor) -> dict[str, list[str]]:
    """Gives each label that has no words those that the LM expects in its examples, and not in the others'."""
    decoder, tokenizer = model.language_model.get_output_embeddings(), model.processor.tokenizer
    points = features.mean(1).to(model.device)
    totals = torch.cat([decoder(part).logsumexp(1) for part in points.split(ROWS_AT_A_TIME)])
    members = (labels == torch.arange(len(model.config.labels))[:, None]).float().to(model.device)
    members += members.sum(1, keepdim=True) == 0  # A label may have no text.
    members /= members.sum(1, keepdim=True)

    def mean_log_chances(shares: Tensor) -> Tensor:
        return decoder(shares @ points) - (shares @ totals)[:, None]

    @functools.cache
    def whole_word(token: int) -> str:
        word = tokenizer.decode([token]).strip()
        return word if word.isalpha() and tokenize_words(tokenizer, word) == [token] else ""

    usual, candidates = mean_log_chances(members.mean(0, keepdim=True)), []
    for own in map(mean_log_chances, members.split(ROWS_AT_A_TIME)):
        fitness = (own / 4).exp() * (own - usual)  # Typical of the label, and likely enough to be a real answer.
        candidates += fitness.topk(min(CANDIDATE_WORDS, fitness.shape[1])).indices.tolist()
    chosen = {label: list(words) for label, words in model.config.label_words.items()}
    taken = {"", *(word.casefold() for words in chosen.values() for word in words)}
    for label, tokens in zip(model.config.labels, candidates, strict=True):
        for word in () if chosen[label] else map(whole_word, tokens):
            if len(chosen[label]) < WORDS_PER_LABEL and word.casefold() not in taken:
                chosen[label].append(word)
                taken.add(word.casefold())
    return chosen
