"""Starts each reader's label vectors from the labels' names, so that a new model classifies zero-shot."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerFast

from ..model.backbones import Options
from ..model.cascade import Calibration
from ..model.errors import FewPromptError
from ..model.modeling_fewprompt import FewPromptModel, as_tensors
from ..model.readers import PhotoReader, PromptReader, Reader, SentenceReader, Verbalizer
from ..tasks.labels import described, pair_relations
from ..tasks.photo_phrases import photo_phrases
from .image_backbones import phrase_vectors
from .tokenization import tokenize_words

NAME_SCORE = 8.0  # What a label's own name scores at the start. It only sets the scale of a new model's logits.
USUAL_DISTANCE = 0.5  # Between two unit vectors; `fit` replaces it with the examples' own.


def word_shares(tokenizer: PreTrainedTokenizerFast, words: Sequence[str]) -> dict[int, float]:
    """Each token's share in a label: words count equally, and so do the tokens of one word."""
    shares: dict[int, float] = {}
    for word in words:
        ids = tokenize_words(tokenizer, " " + word)
        if not ids or tokenizer.unk_token_id in ids:
            raise FewPromptError(f"The label word {word!r} is not in the backbone's vocabulary; choose another.")
        for token in ids:
            shares[token] = shares.get(token, 0.0) + 1 / (len(ids) * len(words))
    return shares


@torch.no_grad()
def label_vectors(
    tokenizer: PreTrainedTokenizerFast, decoder: nn.Linear, label_words: Mapping[str, Sequence[str]]
) -> tuple[Tensor, Tensor]:
    """Clones the LM head's rows for each label's words. A label with no words gets a zero vector."""
    weight = torch.zeros(len(label_words), decoder.weight.shape[1])
    bias = torch.zeros(len(label_words))
    seen: dict[frozenset[tuple[int, float]], str] = {}
    for row, (label, words) in enumerate(label_words.items()):
        shares = word_shares(tokenizer, words)
        twin = seen.setdefault(frozenset((token, round(share, 6)) for token, share in shares.items()), label)
        if shares and twin != label:
            raise FewPromptError(
                f"The labels {twin!r} and {label!r} cannot be told apart: their words have the same tokens. "
                "Give them different label words."
            )
        for token, share in shares.items():
            weight[row] += share * decoder.weight[token].float().cpu()
            if decoder.bias is not None:
                bias[row] += share * decoder.bias[token].float().cpu()
    return weight, bias


def start_from_words(model: FewPromptModel, reader: Reader, hub_options: Options) -> None:
    """A label with no words starts midway between the others."""
    words = {label: model.config.label_words.get(label, []) for label in model.config.labels}
    weight, bias = label_vectors(model.processor.tokenizer, model.language_model.get_output_embeddings(), words)
    if (named := torch.tensor(list(map(bool, words.values())))).any():
        weight[~named], bias[~named] = weight[named].mean(0), bias[named].mean()
    reader.verbalizer.assign(weight, bias)


def point_at(verbalizer: Verbalizer, names: Tensor, is_named: Tensor) -> None:
    """`names` are the features of the labels' names. A label whose name says nothing starts between the others."""
    centre = names[is_named].mean(0) if is_named.any() else torch.zeros_like(names[0])
    directions = (names - centre) * is_named[:, None]
    weight = NAME_SCORE * directions / directions.square().sum(1).max().clamp(min=1e-6)
    verbalizer.assign(weight, -weight @ centre)


def start_from_names(model: FewPromptModel, reader: SentenceReader, hub_options: Options) -> None:
    config, verbalizer = model.config, reader.verbalizer
    if config.sentence_pairs:  # Texts that agree lie closer together than those that do not.
        agrees = torch.tensor([float(sign == 1) for sign in pair_relations(config.labels, config.label_map)])
        weight = -NAME_SCORE * agrees[:, None].expand_as(verbalizer.weight) / verbalizer.weight.shape[1] ** 0.5
        verbalizer.assign(weight, NAME_SCORE * USUAL_DISTANCE * agrees)
    elif reader.retokenizer is not None:
        names = [described(label, config.label_map, config.label_descriptions) for label in config.labels]
        with model.evaluating("fp32"):
            reading = reader(model.sentence_model, as_tensors(reader.retokenizer.encode(names), model.device))
        point_at(verbalizer, reading.features[:, 0], torch.tensor(list(map(bool, names))))


def start_from_captions(model: FewPromptModel, reader: Reader, hub_options: Options) -> None:
    if (config := model.config).image_backbone is not None:
        phrases = photo_phrases(config.labels, config.label_map, config.label_descriptions)
        captions = phrase_vectors(config.image_backbone, phrases, **hub_options)
        point_at(reader.verbalizer, captions, captions.any(1))
        reader.verbalizer.bias.data.zero_()  # Photos lie far from all captions, so their centre is no guide.


def drop_labels(model: FewPromptModel) -> None:
    """Leaves a starter for any task: the encoders and the prompt, with no label vectors."""
    model.config.id2label, model.config.label2id, model.config.label_words = {}, {}, {}
    model.calibration = Calibration(0)
    for reader in model.readers.values():
        reader.verbalizer = Verbalizer(0, reader.verbalizer.weight.shape[1])


# Any other reader starts at random.
STARTS: dict[type[Reader], Callable[[FewPromptModel, Any, Options], None]] = {
    SentenceReader: start_from_names,
    PromptReader: start_from_words,
    PhotoReader: start_from_captions,
}
