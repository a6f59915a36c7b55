"""Loads published backbones, and checks that they are the ones that a checkpoint was trained on."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import get_hf_file_metadata, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from safetensors import SafetensorError
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import nn
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoConfig, AutoTokenizer, PreTrainedTokenizerBase
from transformers.utils import cached_file, logging

from .errors import FewPromptError, first_line, listed, not_cached
from .lora import is_lora
from .masked_lm import head_features

# For backbones pre-trained with none. They are brittle: at 0.1, ALBERT's zero-shot accuracy falls from 83% to 61%.
DEFAULT_DROPOUT = 0.01
# Without its files, transformers builds a tokenizer of the special tokens and at most a few more.
MIN_VOCABULARY = 5
# `revision` and `subfolder` are not among them: the backbones have their own.
SHARED_HUB_OPTIONS = ("token", "cache_dir", "local_files_only", "force_download", "proxies")
HUB_OPTIONS = (*SHARED_HUB_OPTIONS, "revision", "subfolder")
DROPOUT_FIELDS = (
    "hidden_dropout_prob",
    "attention_probs_dropout_prob",
    "dropout",
    "attention_dropout",
    "embedding_dropout",
    "mlp_dropout",
)


@contextlib.contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hides load reports and their bars: we check the keys ourselves, and unused pre-training heads are no news."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging._tqdm_active = False  # `disable_progress_bar` would hide the downloads' bars too.
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging._tqdm_active = bars


def online_or_cached(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Adds `local_files_only` if the Hub does not answer: its client would retry for half a minute on each file."""
    if not Path(name).is_dir() and not options.get("local_files_only"):
        try:
            get_hf_file_metadata(hf_hub_url(name, "config.json"), token=options.get("token"))
        except (HfHubHTTPError, HFValidationError):
            pass  # The loader explains these.
        except Exception:  # The client's transport errors share no base class across its versions.
            return {**options, "local_files_only": True}
    return dict(options)


@contextlib.contextmanager
def loading(name: str, options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields the options to load a backbone with, and turns a failure into one line."""
    options = online_or_cached(name, options)
    try:
        with quiet_transformers():
            yield options
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        if options.get("local_files_only") and not Path(name).is_dir() and isinstance(error, OSError | FewPromptError):
            raise not_cached(name) from error
        if isinstance(error, FewPromptError):
            raise
        raise FewPromptError(f"The backbone {name!r} cannot be loaded: {first_line(error)}") from error


def pick(options: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options[name] for name in names if options.get(name) is not None}


def optional_file(location: str, name: str, options: Mapping[str, Any]) -> Path | None:
    found = cached_file(
        location,
        name,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
        **pick(options, HUB_OPTIONS),
    )
    return Path(found) if found else None


def locate(name: str | Path, revision: str | None = None, **hub_options: Any) -> dict[str, Any]:
    """The backbone's `name`, as a Hub id or an absolute path, and its exact `revision`."""
    if Path(name).is_dir():
        return {"name": str(Path(name).resolve()), "revision": None}
    if Path(name).is_absolute():
        raise FewPromptError(f"There is no backbone folder {str(name)!r}.")
    with loading(str(name), hub_options) as options:
        config_file = cached_file(str(name), "config.json", revision=revision, **options)
    if config_file is None:
        raise FewPromptError(f"The backbone {str(name)!r} has no config.json.")
    return {"name": str(name), "revision": Path(config_file).parent.name}


def is_local(source: dict[str, Any] | None) -> bool:
    return source is not None and source["revision"] is None


def checksum(backbone: nn.Module) -> int:
    """A sum over the weight matrices, rounded to bf16 so that it is exact on every device. LoRA is left out."""
    matrices = (p for name, p in backbone.named_parameters() if p.ndim > 1 and not is_lora(name) and not p.is_meta)
    # In slices: a sum in int64 copies its input at four times the size.
    slices = (part for matrix in matrices for part in matrix.detach().flatten().split(1 << 20))
    return sum(int(part.bfloat16().view(torch.int16).sum()) for part in slices)


def load_config(source: dict[str, Any], **hub_options: Any) -> Any:
    with loading(source["name"], hub_options) as options:
        return AutoConfig.from_pretrained(
            source["name"], revision=source["revision"], trust_remote_code=False, **options
        )


def set_dropout(text_config: Any, rate: float | None) -> None:
    """`None` keeps the backbone's own rates, unless all are zero, which would make R-Drop's term zero."""
    fields = [field for field in DROPOUT_FIELDS if hasattr(text_config, field)]
    if rate is not None and not 0 <= rate < 1:
        raise FewPromptError(f"dropout must be at least 0 and under 1, not {rate}.")
    if rate is not None or not any(getattr(text_config, field) for field in fields):
        for field in fields:
            setattr(text_config, field, DEFAULT_DROPOUT if rate is None else float(rate))


def read_tokenizer(location: str | Path, **options: Any) -> PreTrainedTokenizerBase:
    """`AutoTokenizer.from_pretrained`, which runs no remote code and refuses to do without a vocabulary."""
    fault = f"{str(location)!r} lacks usable tokenizer files; save its tokenizer there with save_pretrained."
    try:
        tokenizer = AutoTokenizer.from_pretrained(location, trust_remote_code=False, **options)
    except (ValueError, TypeError) as error:
        raise FewPromptError(fault) from error
    if len(tokenizer) - len(tokenizer.added_tokens_decoder) < MIN_VOCABULARY:
        raise FewPromptError(fault)
    return tokenizer


def load_tokenizer(source: dict[str, Any], **hub_options: Any) -> Any:
    """A tokenizer for which "[SEP]" in a text is text, and whose first word is spelled as it is mid-sentence."""
    settings = {"split_special_tokens": True, "add_prefix_space": True, "padding_side": "right"}
    with loading(source["name"], {**settings, **hub_options}) as options:
        tokenizer = read_tokenizer(source["name"], revision=source["revision"], **options)
        if tokenizer.unk_token_id in tokenizer("Hello", add_special_tokens=False)["input_ids"]:
            # bert-base-chinese knows Latin letters in lower case only, yet does not fold them.
            tokenizer = read_tokenizer(source["name"], revision=source["revision"], do_lower_case=True, **options)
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


def load_weights(
    classes: Any, source: dict[str, Any], config: Any, trim: Callable[[Any], Any] | None = None, **options: Any
) -> Any:
    """`trim` takes out the parts that are never run, whose weights may then be missing."""
    name = source["name"]
    if type(config) not in classes:
        raise FewPromptError(f"The backbone {name!r} is not a masked LM: it is a {config.model_type} model.")
    with loading(name, options) as options:
        # Not through an Auto class: in some releases those go online despite `local_files_only`.
        backbone, report = classes[type(config)].from_pretrained(
            name, revision=source["revision"], config=config, dtype=torch.float32, output_loading_info=True, **options
        )
    backbone = trim(backbone) if trim else backbone
    if missing := backbone.state_dict().keys() & set(report["missing_keys"]):
        raise FewPromptError(f"The backbone {name!r} does not match: its weights lack {listed(sorted(missing), 2)}.")
    found = checksum(backbone.base_model)
    if source.setdefault("checksum", found) != found:
        raise FewPromptError(f"The backbone {name!r} does not match: its weights are not those that were trained on.")
    return backbone


def load_masked_lm(source: dict[str, Any], config: Any, **options: Any) -> Any:
    """Checks the weights against `source["checksum"]`, or records it there."""
    masked_lm = load_weights(MODEL_FOR_MASKED_LM_MAPPING, source, config, **options)
    try:
        with torch.no_grad():
            width = head_features(masked_lm, torch.zeros(1, 1, masked_lm.config.hidden_size)).shape[-1]
        fits = masked_lm.get_output_embeddings().weight.shape == (masked_lm.config.vocab_size, width)
    except (AttributeError, TypeError):
        fits = False
    if not fits:
        raise FewPromptError(f"The backbone {source['name']!r} has an LM head that does not end in a linear layer.")
    return masked_lm
