"""A reader scores a row from one encoder's features, with one vector for each label. A model adds up its readers."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from .adaptive_prompt import AdaptivePrompt
from .backbones import IMAGE_MODEL, LANGUAGE_MODEL, SENTENCE_MODEL, TIMM, Backbone
from .configuration_fewprompt import FewPromptConfig
from .encoding import Retokenizer
from .errors import FewPromptError
from .hybrid_encoder import HybridEncoder
from .image_prompt import ImagePrompt
from .packed_encoder import Stops, encode
from .prompt_layout import Batch, Layout, PromptModule, lay_out
from .task_spec import NEVER

PROMPT_MODULES: tuple[type[PromptModule], ...] = (HybridEncoder, AdaptivePrompt, ImagePrompt)
PHOTOS_AT_A_TIME = 8  # A whole batch's activations would take more memory, and run no faster.


class Reading(NamedTuple):
    """The prompt reader reads at each of its masks, and the others in one place."""

    features: Tensor  # [batch, places, features]
    scores: Tensor  # [batch, places, labels]
    encoded: BaseModelOutput
    attention_mask: Tensor | None = None  # Of the encoder's own tokens.


def _exact_linear(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """In bf16, rounding is as large as the gap between close labels."""
    with torch.autocast(features.device.type, enabled=False):
        return functional.linear(features.float(), weight.float(), bias.float())


class Verbalizer(nn.Module):
    """One trainable vector for each label."""

    def __init__(self, labels: int, feature_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(labels, feature_size) * 0.02)
        self.bias = nn.Parameter(torch.zeros(labels))

    def forward(self, features: Tensor) -> Tensor:
        return _exact_linear(features, self.weight, self.bias)

    @torch.no_grad()
    def assign(self, weight: Tensor, bias: Tensor, centre: bool = True) -> None:
        """Sets the label vectors. `centre` drops what all labels share, which cancels in a softmax."""
        self.weight.copy_(weight - centre * weight.mean(0))
        self.bias.copy_(bias - centre * bias.mean())


class Exit(nn.Module):
    """From the mean state at one of a reader's layers, an estimate of the scores that the text readers have yet to add.

    A row leaves there if its answer then leads by the `margin`. After the last layer it is given the features.
    """

    weight: Tensor
    bias: Tensor
    margin: Tensor

    def __init__(self, labels: int, hidden_size: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(labels, hidden_size))
        self.register_buffer("bias", torch.zeros(labels))
        self.register_buffer("margin", torch.full((1,), NEVER))

    def forward(self, states: Tensor) -> Tensor:
        return _exact_linear(states, self.weight, self.bias)


class Reader(nn.Module):
    """Holds what a task adds to an encoder. The encoder stays outside, so that several tasks can share it."""

    name: ClassVar[str]  # The model's attribute for it.
    backbone: ClassVar[Backbone]
    reads: ClassVar[str] = "text"  # Or "image".
    embeds_text: ClassVar[bool] = False  # Whether a label's name lies among its examples in these features.
    has_label_words: ClassVar[bool] = False  # Whether its label vectors start from words of a vocabulary.

    def __init__(self, config: FewPromptConfig, feature_size: int) -> None:
        """A subclass takes the config and the model's backbones, by their attributes."""
        super().__init__()
        self.config, self.verbalizer = config, Verbalizer(len(config.labels), feature_size)
        finer = len(config.finer_labels) * (self.reads == "text")
        self.finer = nn.ModuleDict({"verbalizer": Verbalizer(finer, feature_size)}) if finer else None
        self.exits = nn.ModuleDict()  # By the number of layers before each.
        for layer in config.exit_layers.get(self.name, ()):
            self.exits[str(layer)] = Exit(len(config.labels), getattr(config, self.backbone.config_field).hidden_size)

    @classmethod
    def is_in(cls, config: FewPromptConfig) -> bool:
        return getattr(config, cls.backbone.config_field) is not None

    def applies(self, batch: Batch) -> Tensor:
        """`[batch]`: the rows that it has a say on."""
        return batch[f"{self.reads}_mask"]

    def forward(self, encoder: PreTrainedModel, batch: Batch, stops: Stops | None = None, **outputs: bool) -> Reading:
        """`outputs` are `output_hidden_states` and `output_attentions`."""
        raise NotImplementedError

    def anticipate(self, scores: Tensor) -> Tensor:
        """What the earlier readers' sum is expected to be once this one has read too."""
        return scores

    def margin_to_skip(self, batch: Batch, scale: Tensor) -> Tensor | float:
        """How far, in logits, the anticipated answer must lead for a row to skip it. `scale` is the calibration's."""
        return NEVER


class SentenceReader(Reader):
    """A sentence encoder's vector for the whole row. For a pair, the two vectors' distance along each dimension."""

    name, backbone, embeds_text = "sentence", SENTENCE_MODEL, True
    retokenizer: Retokenizer | None = None

    def __init__(self, config: FewPromptConfig, backbones: Mapping[str, Any]) -> None:
        sizes = (module.get("out_features") for module in getattr(config.sentence_config, "sentence_modules", ()))
        super().__init__(config, [config.sentence_config.hidden_size, *filter(None, sizes)][-1])

    def forward(self, encoder: PreTrainedModel, batch: Batch, stops: Stops | None = None, **outputs: bool) -> Reading:
        if "sentence_input_ids" not in batch:
            if self.retokenizer is None:
                raise FewPromptError("This model was built with no tokenizers, so forward needs sentence_input_ids.")
            batch = {name: torch.as_tensor(ids, device=encoder.device) for name, ids in self.retokenizer(batch).items()}
        input_ids, is_real = batch["sentence_input_ids"], batch["sentence_attention_mask"].flatten(0, -2)
        encoded = encode(encoder, {"input_ids": input_ids.flatten(0, -2)}, is_real, None, stops, **outputs)
        pooled = self._pooled(encoded[0].float(), is_real[..., None])
        if len(encoder.after_pooling):  # type: ignore[arg-type]
            pooled = encoder.after_pooling(pooled.to(encoder.dtype)).float()  # type: ignore[operator]
        features = functional.normalize(pooled, dim=-1)[:, None]
        if input_ids.ndim == 3:
            features = (features[0::2] - features[1::2]).abs()
        return Reading(features, self.verbalizer(features), encoded, is_real)

    def _pooled(self, states: Tensor, is_real: Tensor) -> Tensor:
        if self.config.sentence_pooling == "max":
            return states.masked_fill(is_real == 0, -1e9).amax(1)
        return states[:, 0] if self.config.sentence_pooling == "cls" else (states * is_real).sum(1) / is_real.sum(1)


class PromptReader(Reader):
    """A masked LM reads a filled template, and its masks are scored."""

    name, backbone, has_label_words = "prompt", LANGUAGE_MODEL, True

    def __init__(self, config: FewPromptConfig, backbones: Mapping[str, Any]) -> None:
        masked_lm, image_model = backbones[LANGUAGE_MODEL.attribute], backbones[IMAGE_MODEL.attribute]
        super().__init__(config, masked_lm.get_output_embeddings().weight.shape[1])
        sizes = masked_lm.get_input_embeddings().embedding_dim, image_feature_size(image_model) if image_model else 0
        for kind in PROMPT_MODULES:
            setattr(self, kind.slot, kind(config, *sizes) if config.parsed_template.count(kind.slot) else None)

    @property
    def prompt_modules(self) -> dict[str, PromptModule]:
        """Those that the template has slots for, by slot."""
        return {kind.slot: module for kind in PROMPT_MODULES if (module := getattr(self, kind.slot)) is not None}

    def forward(self, encoder: PreTrainedModel, batch: Batch, stops: Stops | None = None, **outputs: bool) -> Reading:
        layout = lay_out(self.config, batch)
        embeddings, is_real = self.embed(layout, encoder.get_input_embeddings(), batch), layout.attention_mask  # type: ignore[arg-type]
        encoded = encode(encoder, {"inputs_embeds": embeddings}, is_real, layout.positions["mask"], stops, **outputs)
        features = head_features(encoder, encoded[0])
        scores = self.verbalizer(features) + sum(module.vote(batch) for module in self.prompt_modules.values())
        return Reading(features, scores, encoded, is_real)

    def embed(self, layout: Layout, embed: nn.Embedding, batch: Batch) -> Tensor:
        """What the LM reads, `[batch, length, embedding]`. A vector slot is the neutral token plus a residual."""
        embeddings = embed(layout.input_ids)
        columns = torch.arange(embeddings.shape[1], device=embeddings.device)
        for slot, module in self.prompt_modules.items():
            residuals = module(layout, embed, batch)
            is_slot = columns[None, :, None] == layout.positions[slot][:, None, :]
            embeddings = embeddings + is_slot.to(residuals.dtype) @ residuals
        return embeddings

    def anticipate(self, scores: Tensor) -> Tensor:
        return self.config.stop_scale * scores + scores.new_tensor(self.config.stop_bias or 0.0)

    def margin_to_skip(self, batch: Batch, scale: Tensor) -> float:
        return NEVER if self.config.stop_margin is None else self.config.stop_margin


class PhotoReader(Reader):
    """An image-text model's vector for the photo. It moves the scores by `photo_reach` at most."""

    name, backbone, reads = "photo", IMAGE_MODEL, "image"

    def __init__(self, config: FewPromptConfig, backbones: Mapping[str, Any]) -> None:
        super().__init__(config, image_feature_size(backbones[IMAGE_MODEL.attribute]))

    @classmethod
    def is_in(cls, config: FewPromptConfig) -> bool:
        return super().is_in(config) and not config.parsed_template.count(ImagePrompt.slot)

    def forward(self, encoder: PreTrainedModel, batch: Batch, stops: Stops | None = None, **outputs: bool) -> Reading:
        if "pixel_values" in batch:
            found = encode_images(encoder, batch["pixel_values"])
        else:
            found = batch.get("image_features", self.verbalizer.weight[:1].detach() * batch["image_mask"][:, None])
        features = functional.normalize(found.float(), dim=-1)[:, None]
        scores, reach = self.verbalizer(features), self.config.photo_reach
        if reach is not None:
            scores = scores * (reach / self.config.problem.swing(scores).clamp(min=1e-9)).clamp(max=1)[..., None]
        return Reading(features, scores, BaseModelOutput())

    def margin_to_skip(self, batch: Batch, scale: Tensor) -> Tensor:
        reach = NEVER if self.config.photo_reach is None else self.config.photo_reach
        # Several masks are fused as probabilities, which can double what a photo moves.
        return reach * (2 if self.config.parsed_template.count("mask") > 1 else 1) * scale * self.applies(batch)


def image_feature_size(encoder: PreTrainedModel) -> int:
    if encoder.config.model_type != TIMM:
        return encoder.config.hidden_size
    network: Any = encoder.timm_model
    return getattr(network, "head_hidden_size", network.num_features)


def encode_images(encoder: PreTrainedModel, pixel_values: Tensor) -> Tensor:
    """An image backbone's pooled features, `[batch, features]`."""
    network: Any = encoder.timm_model if encoder.config.model_type == TIMM else lambda part: encoder(part).pooler_output
    photos = pixel_values.to(encoder.dtype)
    return torch.cat(list(map(network, [photos] if torch.jit.is_tracing() else photos.split(PHOTOS_AT_A_TIME))))


class _GivenStates(nn.Module):
    """Stands in for the encoder, and hands on the states that it is given."""

    def forward(self, *args: object, inputs_embeds: torch.FloatTensor, **kwargs: object) -> BaseModelOutput:
        return BaseModelOutput(last_hidden_state=inputs_embeds)


def with_stand_ins(module: nn.Module, stand_ins: dict[nn.Module, nn.Module]) -> nn.Module:
    """A view of `module` that shares its parameters. Unlike a temporary hook, it is safe across threads."""
    if module in stand_ins:
        return stand_ins[module]
    if not module._modules:
        return module
    view = copy.copy(module)
    view.__dict__.pop("forward", None)  # accelerate binds this to the original.
    view._forward_hooks = module._forward_hooks.copy()  # transformers adds its own to each copy that it runs.
    view._modules = {name: child and with_stand_ins(child, stand_ins) for name, child in module._modules.items()}
    return view


def head_features(masked_lm: PreTrainedModel, states: Tensor) -> Tensor:
    """Runs any masked LM's head on `[batch, masks, hidden]`, and stops short of its vocabulary-wide last layer."""
    stand_ins = {masked_lm.base_model: _GivenStates(), masked_lm.get_output_embeddings(): nn.Identity()}
    return with_stand_ins(masked_lm, stand_ins)(inputs_embeds=states)[0]
