"""Sets up a backbone's tokenizer so that the stock pipeline, which calls nothing else, reads a text as we do."""

import json

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from ..model.backbones import Source, loading, read_tokenizer
from ..model.errors import FewPromptError

FIRST_ADDED = "first_added_character"
_SYMBOLS = (*range(0x2600, 0x27C0), *range(0x1F300, 0x1FB00))
# What `as_text` does. White space alone is left, because some vocabularies have tokens for runs of it.
_CLEANING = (
    (r"[\x{feff}\x{0}]", ""),
    (r"\x{a0}", " "),
    (r"\r\n?", "\n"),
    (r"\A\s+(?=\S)|(?<=\S)\s+\z", ""),
    (r"\A'+(?=[=+@-])", ""),
)


def load_tokenizer(source: Source, **hub_options: object) -> PreTrainedTokenizerFast:
    """A tokenizer for which "[SEP]" in a text is text, and whose first word is spelled as it is mid-sentence."""
    settings = {"split_special_tokens": True, "add_prefix_space": True, "padding_side": "right"}
    with loading(source, {**settings, **hub_options}) as options:
        tokenizer = read_tokenizer(source["name"], **options)
        if tokenizer.unk_token_id in tokenizer("Hello", add_special_tokens=False)["input_ids"]:
            # bert-base-chinese knows Latin letters in lower case only, yet does not fold them.
            tokenizer = read_tokenizer(source["name"], do_lower_case=True, **options)
    if None in (tokenizer.mask_token_id, tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.pad_token_id):
        raise FewPromptError(f"The backbone {source['name']!r} is not a masked LM: it lacks a mask or separator token.")
    backend = tokenizer.backend_tokenizer
    if isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel):
        backend.pre_tokenizer.add_prefix_space = True  # ModernBERT's tokenizer class ignores the option.
    if isinstance(backend.model, models.Unigram):
        # Its vocabulary lists "</s>" as the likeliest of pieces, which `split_special_tokens` does not change.
        state = json.loads(backend.to_str())
        pieces = state["model"]["vocab"]
        unlikely = 100 * min(score for _, score in pieces)
        for index in tokenizer.all_special_ids:
            if index < len(pieces):
                pieces[index][1] = unlikely
        backend.model = Tokenizer.from_str(json.dumps(state)).model
    return tokenizer


def with_cleaning(tokenizer: PreTrainedTokenizerFast) -> PreTrainedTokenizerFast:
    """A copy whose normalizer cleans. It is of the generic class, since the others rebuild theirs on loading."""
    if tokenizer.init_kwargs.get("cleans_text"):
        return tokenizer
    kept = {name: getattr(tokenizer, name) for name in ("model_max_length", "model_input_names", "padding_side")}
    copy = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer,
        split_special_tokens=True,
        cleans_text=True,
        add_prefix_space=tokenizer.add_prefix_space,
        **kept,
        **tokenizer.special_tokens_map,
    )
    steps = [*(normalizers.Replace(Regex(pattern), new) for pattern, new in _CLEANING), normalizers.NFC()]
    own = copy.backend_tokenizer.normalizer
    copy.backend_tokenizer.normalizer = normalizers.Sequence(steps if own is None else [*steps, own])
    return copy


def add_characters_of(other: Tokenizer, tokenizer: PreTrainedTokenizerFast) -> dict[str, int]:
    """Gives ids to the characters that only `other` knows, which would be lost to it, since it reads decoded ids.

    Returns the config's `token_ids` by which the masked LM still reads them as unknown.
    """
    if FIRST_ADDED not in tokenizer.init_kwargs and tokenizer.unk_token_id is not None:
        pieces = (token.removeprefix("##").removeprefix("▁") for token in other.get_vocab())
        characters = sorted({*map(chr, _SYMBOLS), *(piece for piece in pieces if len(piece) == 1)})
        own = tokenizer(characters, add_special_tokens=False)["input_ids"]
        lacking = [character for character, ids in zip(characters, own, strict=True) if tokenizer.unk_token_id in ids]
        if known := [c for c in lacking if other.decode(other.encode(c, add_special_tokens=False).ids).strip()]:
            tokenizer.init_kwargs[FIRST_ADDED] = len(tokenizer)
            tokenizer.add_tokens(known)
    first = tokenizer.init_kwargs.get(FIRST_ADDED)
    return {} if first is None else {"first_added": first, "unknown": tokenizer.unk_token_id}


def tokenize_words(tokenizer: PreTrainedTokenizerFast, words: str) -> list[int]:
    """The masked LM's ids of words as they stand in the middle of a sentence."""

    def encode(text: str) -> list[int]:
        ids, end = tokenizer(text, add_special_tokens=False)["input_ids"], tokenizer.init_kwargs.get(FIRST_ADDED)
        return [token if end is None or token < end else tokenizer.unk_token_id for token in ids]

    words = words.rstrip()
    if words[:1].isalnum() or words[:1].isspace():
        return encode(words.strip())
    # Punctuation joins the slot before it, but alone it would be given a leading space.
    anchor, joined = encode("a"), encode("a" + words)
    return joined[len(anchor) :] if joined[: len(anchor)] == anchor else encode(words)
