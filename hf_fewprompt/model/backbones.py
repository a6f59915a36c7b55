"""Loads published backbones, and checks that they are the ones that a checkpoint was trained on."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError
from safetensors import SafetensorError
from tokenizers import Tokenizer, normalizers
from torch import Tensor, nn
from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_MAPPING,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerFast,
)
from transformers.modeling_utils import load_state_dict
from transformers.utils import logging

from .errors import FewPromptError, first_line, listed, not_cached
from .lora import is_lora

TIMM = "timm_wrapper"
# Without its files, transformers builds a tokenizer of the special tokens and at most a few more.
MIN_VOCABULARY = 5
# `revision` and `subfolder` are not among them: the backbones have their own.
SHARED_HUB_OPTIONS = ("token", "cache_dir", "local_files_only", "force_download", "proxies")
HUB_OPTIONS = (*SHARED_HUB_OPTIONS, "revision", "subfolder")

Source = dict[str, Any]  # A backbone's `name`, `revision` and `checksum`.
Options = Mapping[str, Any]


def pick(options: Options, names: Iterable[str]) -> dict[str, Any]:
    return {name: options[name] for name in names if options.get(name) is not None}


@contextlib.contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hides load reports and their bars: we check the keys ourselves, and unused pre-training heads are no news."""
    verbosity = logging.get_verbosity()
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **{**kwargs, "disable": True}))
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def online_or_cached(name: str, options: Options) -> dict[str, Any]:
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
def loading(source: Source, options: Options) -> Iterator[dict[str, Any]]:
    """Yields the options to load a backbone's files with, and turns a failure into one line."""
    name = source["name"]
    options = online_or_cached(name, {**options, "revision": source["revision"]})
    try:
        with quiet_transformers():
            yield options
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        if options.get("local_files_only") and not Path(name).is_dir() and isinstance(error, OSError | FewPromptError):
            raise not_cached(name) from error
        if isinstance(error, FewPromptError):
            raise
        raise FewPromptError(f"The backbone {name!r} cannot be loaded: {first_line(error)}") from error


def optional_file(location: str, name: str, options: Options) -> Path | None:
    """`None` if the folder, the repository or, when offline, the cache lacks it. A failed request is an error."""
    if Path(location).is_dir():
        return file if (file := Path(location, options.get("subfolder") or "", name)).is_file() else None
    try:
        return Path(hf_hub_download(location, name, **pick(options, set(HUB_OPTIONS) - {"proxies"})))
    except EntryNotFoundError as error:
        response = getattr(error, "response", getattr(error.__cause__, "response", None))  # A mirror's comes wrapped.
        if options.get("local_files_only") or getattr(response, "status_code", None) == 404:
            return None
        raise


def required_file(location: str, name: str, options: Options) -> Path:
    if (file := optional_file(location, name, options)) is None:
        raise FileNotFoundError(f"{location!r} has no {name}.")
    return file


def locate(name: str | Path, revision: str | None = None, **hub_options: object) -> Source:
    """The backbone's `name`, as a Hub id or an absolute path, and its exact `revision`."""
    if Path(name).is_dir():
        return {"name": str(Path(name).resolve()), "revision": None}
    if Path(name).is_absolute():
        raise FewPromptError(f"There is no backbone folder {str(name)!r}.")
    with loading({"name": str(name), "revision": revision}, hub_options) as options:
        return {"name": str(name), "revision": required_file(str(name), "config.json", options).parent.name}


def is_local(source: Source | None) -> bool:
    return source is not None and source["revision"] is None


def capacity(encoder_config: object) -> int:
    return getattr(encoder_config, "max_position_embeddings", 514) - 2  # RoBERTa spends two positions on padding.


def checksum(backbone: nn.Module) -> int:
    """A sum over the weight matrices, rounded to bf16 so that it is exact. LoRA is left out."""
    matrices = (p for name, p in backbone.named_parameters() if p.ndim > 1 and not is_lora(name) and not p.is_meta)
    # In slices, since a sum in int64 copies its input at four times the size; on the CPU, since Apple GPUs differ.
    slices = (part.cpu() for matrix in matrices for part in matrix.detach().flatten().split(1 << 20))
    return sum(int(part.bfloat16().view(torch.int16).sum()) for part in slices)


def read_tokenizer(location: str | Path, **options: object) -> PreTrainedTokenizerFast:
    """`AutoTokenizer.from_pretrained`, which runs no remote code and refuses to do without a vocabulary."""
    fault = f"{str(location)!r} lacks usable tokenizer files; save its tokenizer there with save_pretrained."
    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(location, trust_remote_code=False, **options)
    except (ValueError, TypeError) as error:
        raise FewPromptError(fault) from error
    if len(tokenizer) - len(tokenizer.added_tokens_decoder) < MIN_VOCABULARY:
        raise FewPromptError(fault)
    return tokenizer


def load_sentence_tokenizer(config: PreTrainedConfig, **hub_options: object) -> Tokenizer:
    with loading(source := config.sentence_backbone, hub_options) as options:
        tokenizer = read_tokenizer(source["name"], **options)
    backend = tokenizer.backend_tokenizer
    backend.enable_padding(pad_id=tokenizer.pad_token_id or 0, pad_token=tokenizer.pad_token or "")
    if getattr(config.sentence_config, "lower_case_texts", False):
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [backend.normalizer])])
    return backend


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=-1)


def _as_sentence_encoder(encoder: PreTrainedModel, name: str = "", options: Options | None = None) -> PreTrainedModel:
    """Gives it sentence-transformers' modules after the pooling, and takes out BERT's pooler, which is never read."""
    if hasattr(encoder, "pooler"):
        encoder.pooler = None  # type: ignore[assignment]
    encoder.after_pooling = nn.Sequential()
    for module in getattr(encoder.config, "sentence_modules", ()):
        if module["kind"] == "Normalize":
            encoder.after_pooling.append(Normalize())
            continue
        dense = nn.Linear(module["in_features"], module["out_features"], module["bias"])
        if options is not None:
            file = optional_file(name, f"{module['path']}/model.safetensors", options)
            state = load_state_dict(file or required_file(name, f"{module['path']}/pytorch_model.bin", options))
            dense.load_state_dict({key.removeprefix("linear."): tensor for key, tensor in state.items()})
        encoder.after_pooling.append(nn.Sequential(dense, getattr(nn.modules, module["activation"])()))
    return encoder


def _keys_by_position(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Lays the keys out as the layer transposes them. Otherwise torch copies its frozen weights for every patch."""
    if len(inputs) != 3 or inputs[1] is not inputs[2] or inputs[0] is inputs[1]:
        return inputs
    keys = inputs[1].transpose(0, 1).contiguous().transpose(0, 1)
    return inputs[0], keys, keys


def _as_image_encoder(encoder: PreTrainedModel, *unused: object) -> PreTrainedModel:
    for layer in encoder.modules():
        if isinstance(layer, nn.MultiheadAttention) and layer.batch_first:
            layer.register_forward_pre_hook(_keys_by_position)
    return encoder


class Backbone(NamedTuple):
    """A kind of pretrained network: where a model and its config keep it, and how it is built or loaded."""

    attribute: str
    source_field: str
    config_field: str
    classes: Mapping[type, Any] = MODEL_MAPPING
    # Finishes a network that has just been built. One that was loaded comes with its name and the Hub's options.
    complete: Callable[..., PreTrainedModel] = lambda network, *loaded_from: network

    def build(self, own_config: PreTrainedConfig) -> PreTrainedModel:
        """With random weights."""
        return self.complete(self.classes[type(own_config)](own_config))

    def load(self, config: PreTrainedConfig, **hub_options: object) -> PreTrainedModel:
        """The one that a `FewPromptConfig` names. Its weights are checked against its checksum, or that is recorded."""
        source, own = getattr(config, self.source_field), getattr(config, self.config_field)
        if is_local(source):
            if Path(source["name"]).is_absolute() and not Path(source["name"]).is_dir():
                raise FewPromptError(
                    f"The {self.source_field} folder {source['name']!r} is missing. If it has moved, load the model "
                    f'with from_pretrained(..., {self.source_field}="its new path"), and save it again.'
                )
            source.update(locate(source["name"], None, **hub_options))
        if type(own) not in self.classes or own.is_encoder_decoder:
            wanted = "an encoder" if self.classes is MODEL_MAPPING else "a masked LM"
            raise FewPromptError(f"The backbone {source['name']!r} is not {wanted}: it is a {own.model_type} model.")
        with loading(source, hub_options) as options:
            # Not through an Auto class: in some releases those go online despite `local_files_only`. On CUDA, kernels
            # would be fetched from the Hub.
            network, report = self.classes[type(own)].from_pretrained(
                source["name"], config=own, dtype=torch.float32, output_loading_info=True, use_kernels=False, **options
            )
            network = self.complete(network, source["name"], options)
        fault, found = f"The backbone {source['name']!r} does not match: its weights", checksum(network.base_model)
        if missing := network.state_dict().keys() & set(report["missing_keys"]):
            raise FewPromptError(f"{fault} lack {listed(sorted(missing), 2)}.")
        if source.setdefault("checksum", found) != found:
            raise FewPromptError(f"{fault} are not those that were trained on.")
        return network


LANGUAGE_MODEL = Backbone("language_model", "backbone", "text_config", MODEL_FOR_MASKED_LM_MAPPING)
SENTENCE_MODEL = Backbone("sentence_model", "sentence_backbone", "sentence_config", complete=_as_sentence_encoder)
IMAGE_MODEL = Backbone("image_model", "image_backbone", "vision_config", complete=_as_image_encoder)
BACKBONES = (LANGUAGE_MODEL, SENTENCE_MODEL, IMAGE_MODEL)
