"""Builds the model that fitting begins with: on published backbones, on a starter, or on the user's checkpoint."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import set_seed

from ..hub.locating import resolve_checkpoint
from ..model.backbones import set_dropout
from ..model.building import describe_sentence_encoder, describe_task
from ..model.errors import FewPromptError
from ..model.layout import VECTOR_SLOTS
from ..model.presets import phrases_for
from ..registration import FewPromptConfig, FewPromptModel
from ..tasks.starters import Transfer, label_transfer, same_backbone
from .options import FitOptions, is_none
from .recipe import Recipe, checkpoint_config
from .task import Task

# What describes the task or its backbones, and so is never inherited from a checkpoint as a setting.
_TASK_FIELDS = """self kwargs text_config vision_config backbone image_backbone template template_ids token_ids
empty_aspect_ids label_words label_map label_type method language tuning columns training_summary checkpoint_kind
format_version best_mask lora_rank"""
_SENTENCE_FIELDS = ("sentence_config", "sentence_backbone", "sentence_pooling", "sentence_prefix")


class Calibrated(NamedTuple):
    """The values of a `Calibration`."""

    scale: float
    bias: Tensor
    log_prior: Tensor


class InitialModel(NamedTuple):
    model: FewPromptModel
    carried: tuple[str, ...]  # The readers whose vectors for every label came from the checkpoint.
    calibration: Calibrated  # The checkpoint's. The model's own is still neutral.


def initial_model(task: Task, recipe: Recipe, options: FitOptions) -> InitialModel:
    set_seed(options.seed)
    description = {
        "labels": task.labels.labels,
        "method": options.method,
        "language": task.language,
        "template": options.template,
        "label_words": options.label_words,
        "label_map": task.labels.label_map,
        "aspect": "aspect" in task.columns,
        "image": "image" in task.columns,
        "tuning": recipe.tuning,
        "columns": task.columns,
        **options.settings,
    }
    zeros = torch.zeros(len(task.labels.names))
    if recipe.checkpoint is None:
        description.update(sentence_backbone=recipe.sentence_backbone, image_backbone=options.image_backbone)
        model = FewPromptModel.from_backbone(str(recipe.backbone), dropout=options.dropout, **description)
        return InitialModel(model.to(options.torch_device), (), Calibrated(1.0, zeros, zeros))
    source = _load_source(recipe.checkpoint, recipe, options)
    transfer = label_transfer(source.config, task.labels.names, task.labels.label_map)
    model = _rebuilt(source, description, int(transfer.known.sum()) > 1, recipe, options)
    carried = _carry_over(source, model, transfer)
    if options.label_words is not None:
        model.set_label_words(model.config.label_words)
    earlier, has_same_labels = source.calibration, recipe.knows_labels and transfer.matrix.shape[1] == len(zeros)
    offsets = [transfer.matrix @ offset if has_same_labels else zeros for offset in (earlier.bias, earlier.log_prior)]
    calibration = Calibrated(float(earlier.scale) if recipe.knows_labels else 1.0, *offsets)
    return InitialModel(model.to(options.torch_device), carried if recipe.knows_labels else (), calibration)


def _load_source(name: str, recipe: Recipe, options: FitOptions) -> FewPromptModel:
    known = checkpoint_config(name)
    named = (
        (options.backbone, known.backbone or known.sentence_backbone),
        (recipe.sentence_backbone, known.sentence_backbone),
    )
    for asked, own in named:
        if asked and own and not same_backbone(asked, own["name"]):
            raise FewPromptError(f"{name!r} is built on {own['name']!r}, not on {str(asked)!r}.")
    if known.sentence_config is not None and known.text_config is None and is_none(options.sentence_backbone):
        raise FewPromptError(f"{name!r} has a sentence reader alone, so sentence_backbone cannot be 'none'.")
    for encoder_config in known.encoder_configs.values():
        set_dropout(encoder_config, options.dropout)
    source = FewPromptModel.from_pretrained(resolve_checkpoint(name), config=known, dtype="float32")
    return source.merge_and_unload() if recipe.tuning == "full" and known.lora_rank else source


def _rebuilt(
    source: FewPromptModel, description: Mapping[str, Any], keeps_template: bool, recipe: Recipe, options: FitOptions
) -> FewPromptModel:
    """A model for this task on the source's encoders, with their LoRA."""
    known, tokenizer, is_auto = source.config, source.processor.tokenizer, options.method == "auto"
    inherited = inspect.signature(FewPromptConfig.__init__).parameters.keys() - set(_TASK_FIELDS.split())
    fields = {name: getattr(known, name) for name in inherited if is_auto and not name.startswith("sentence_")}
    parts: dict[str, Any] = {}
    if source.retokenizer is not None and (is_auto or source.prompt is None) and not is_none(options.sentence_backbone):
        fields.update({name: copy.copy(getattr(known, name)) for name in _SENTENCE_FIELDS})
        parts.update(sentence_model=source.sentence_model, sentence_tokenizer=source.retokenizer.target)
    elif recipe.sentence_backbone is not None:
        fields.update(describe_sentence_encoder(recipe.sentence_backbone, None, options.dropout))
    fields.update(description, backbone=copy.copy(known.backbone))
    if known.lora_rank:
        fields.update(lora_rank=known.lora_rank, lora_alpha=known.lora_alpha)
    if options.language is None:
        fields["language"] = known.language
    if is_auto and options.template is None and keeps_template and source.prompt is not None:
        fields.update(template=_adapted_template(known, fields["aspect"], fields["image"]), method=known.method)
        fields.setdefault("best_mask", known.best_mask if fields["template"] else 0)
    config = describe_task(tokenizer, known.text_config, **fields)
    if config.parsed_template.count("image") and source.image_model is not None and options.image_backbone is None:
        config.image_backbone, config.vision_config = known.image_backbone, known.vision_config
        parts["image_model"] = source.image_model
    model = FewPromptModel.assemble(config, tokenizer, source.language_model, options.image_backbone, **parts)
    if source.published_checksums is None or (known.train_image_backbone and not config.train_image_backbone):
        model.published_checksums = None
    return model


def _adapted_template(known: FewPromptConfig, has_aspects: bool, has_photos: bool) -> str | None:
    """The checkpoint's own template, with the slots that this data needs; `None` if it has no place for an aspect."""
    template, slots = str(known.template), known.parsed_template
    if has_aspects and not slots.count("aspect"):
        return None
    if not has_aspects:
        template = template.replace("{aspect}", phrases_for(known.language).whole)
    return "{image:1} " + template if has_photos and not slots.count("image") else template


@torch.no_grad()
def _carry_over(source: FewPromptModel, model: FewPromptModel, transfer: Transfer) -> tuple[str, ...]:
    """Copies the prompt modules that fit, and label vectors by meaning. Returns the readers that both models have."""
    for slot in VECTOR_SLOTS if model.prompt is not None else ():
        old, new = getattr(source.prompt, slot), getattr(model.prompt, slot)
        if old is None or new is None or (slot == "image" and source.image_model is not model.image_model):
            continue
        state = old.state_dict()
        if slot == "image":
            state["probe"] = transfer.matrix @ old.probe
        if {n: t.shape for n, t in state.items()} == {n: t.shape for n, t in new.state_dict().items()}:
            new.load_state_dict(state)
    shared = tuple(name for name in model.readers if name in source.readers)
    shift = transfer.shift / source.calibration.scale / len(shared)
    for name in shared:
        old, new = source.readers[name].verbalizer, model.readers[name].verbalizer
        weight = torch.where(transfer.known[:, None], transfer.matrix @ old.weight, new.weight)
        new.assign(weight, torch.where(transfer.known, transfer.matrix @ old.bias + shift, new.bias))
    return shared
