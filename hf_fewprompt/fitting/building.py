"""Builds the model that fitting begins with: on published backbones, on a starter, or on the user's checkpoint."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import set_seed

from ..api.building import (
    describe_image_backbone,
    describe_sentence_encoder,
    describe_task,
    has_image_slot,
    set_dropout,
)
from ..api.registration import FewPromptConfig, FewPromptModel
from ..hub.locating import resolve_checkpoint, shipped_starters
from ..hub.starters import Transfer, label_transfer, same_backbone
from ..inference.exits import exits_of, set_exits
from ..model.backbones import TIMM
from ..model.cascade import Calibration
from ..model.errors import FewPromptError
from ..model.problem import MULTI_LABEL, SINGLE_LABEL
from ..tasks.presets import phrases_for
from ..training.optimizing import scale_lora
from .options import MEASURED, SETTINGS, FitOptions, is_none
from .recipe import Recipe, checkpoint_config
from .task import Task

# A checkpoint's other fields describe its task or its backbones, or were measured for its labels.
_INHERITED = {*SETTINGS} - {"best_mask", "lora_rank", *MEASURED}
_INHERITED |= {"novelty_groups", "novelty_threshold", "finder_is_stale"}
# The plain sentence encoder knows fine names better than a general starter's, so with no examples they are averaged.
KEPT_FOR_NAMES = 0.5
_SENTENCE_FIELDS = ("sentence_config", "sentence_backbone", "sentence_pooling", "sentence_prefix")


class Calibrated(NamedTuple):
    """The values of a `Calibration`."""

    scale: float
    bias: Tensor
    log_prior: Tensor


class Start(NamedTuple):
    model: FewPromptModel
    carried: tuple[str, ...]  # The readers whose vectors for every label came from the checkpoint.
    calibration: Calibrated  # The checkpoint's. The model's own is still neutral.


def build(task: Task, recipe: Recipe) -> Start:
    set_seed((options := recipe.options).seed)
    description = {
        "labels": task.labels.labels,
        "method": options.method,
        "language": task.language,
        "template": options.template,
        "label_words": options.label_words,
        "label_map": task.labels.label_map,
        "aspect": "aspect" in task.columns,
        "pair": "text_pair" in task.columns,
        "image": "image" in task.columns,
        "find_aspects": options.find_aspects,
        "label_descriptions": task.descriptions,
        "problem_type": (MULTI_LABEL if task.labels.is_multi_label else SINGLE_LABEL).name,
        "tuning": recipe.tuning,
        "columns": task.columns,
        **options.settings,
    }
    zeros = torch.zeros(len(task.labels.names))
    if recipe.checkpoint is None:
        description.update(sentence_backbone=recipe.sentence_backbone, image_backbone=options.image_backbone)
        model = FewPromptModel.from_backbone(str(recipe.backbone), dropout=options.dropout, **description)
        return Start(model.to(options.torch_device), (), Calibrated(1.0, zeros, zeros))
    source = _load_source(recipe.checkpoint, recipe, options)
    if not source.config.labels and not len(task.train) and source.sentence_model is not None:
        scale_lora(source.sentence_model, KEPT_FOR_NAMES)
    if is_finer := source.config.finer_labels and 2 in map(abs, task.grades or ()):
        _take_finer_grades(source)
    transfer = label_transfer(source.config, task.labels.names, task.labels.label_map)
    model = _rebuilt(source, description, int(transfer.known.sum()) > 1, recipe, options)
    carried = _carry_over(source, model, transfer)
    if options.label_words is not None:
        model.set_label_words(model.config.label_words)
    earlier, has_same_labels = source.calibration, recipe.knows_labels and transfer.matrix.shape[1] == len(zeros)
    offsets = [transfer.matrix @ offset if has_same_labels else zeros for offset in (earlier.bias, earlier.log_prior)]
    calibration = Calibrated(float(earlier.scale) if recipe.knows_labels else 1.0, *offsets)
    if recipe.answers_as_saved:
        _carry_early_stopping(source, model, transfer if has_same_labels and not is_finer else None)
    return Start(model.to(options.torch_device), carried if recipe.knows_labels else (), calibration)


def _carry_early_stopping(source: FewPromptModel, model: FewPromptModel, transfer: Transfer | None) -> None:
    """Its margins hold only for the same labels, and `transfer` is `None` for others."""
    known, config = source.config, model.config
    config.stop_scale = known.stop_scale
    if transfer is not None:
        config.stop_margin, config.photo_reach = known.stop_margin, known.photo_reach
        config.stop_bias = known.stop_bias and (transfer.matrix @ torch.tensor(known.stop_bias)).tolist()
        for own in (exits := exits_of(source) if config.template == known.template else {}).values():
            own.weight, own.bias = transfer.matrix @ own.weight, transfer.matrix @ own.bias
        set_exits(model, exits if model.encoders.keys() == source.encoders.keys() else {})


def _load_source(name: str, recipe: Recipe, options: FitOptions) -> FewPromptModel:
    known, unread = checkpoint_config(name), {}
    own = known.backbone or known.sentence_backbone
    if options.backbone and own and not same_backbone(options.backbone, own["name"]):
        raise FewPromptError(f"{name!r} is built on {own['name']!r}, not on {str(options.backbone)!r}.")
    # A sentence encoder that will not be used is not downloaded either.
    if known.sentence_config is not None and not recipe.keeps_sentence_reader and known.checkpoint_kind == "light":
        known.sentence_config = known.sentence_backbone = known.novelty_threshold = None
        known.novelty_groups, unread = 0, {"unread_tensors": ("sentence.", "sentence_model.", "novelty.")}
    for encoder_config in known.encoder_configs:
        set_dropout(encoder_config, options.dropout)
    source = FewPromptModel.from_pretrained(resolve_checkpoint(name), config=known, dtype="float32", **unread)
    # A starter's prompt reader was calibrated alone before it was weighed.
    if unread and recipe.knows_labels and name in shipped_starters():
        source.calibration.scale /= sum(known.training_summary["weights"][left] for left in source.encoders)
    return source.merge_and_unload() if recipe.tuning == "full" and known.lora_rank else source


def _take_finer_grades(starter: FewPromptModel) -> None:
    """Makes it answer with the five grades that it has learned beside its own labels."""
    for reader in starter.readers.values():
        reader.verbalizer = reader.get_submodule("finer.verbalizer")  # type: ignore[assignment]
    scale, starter.calibration = starter.calibration.scale, Calibration(len(starter.config.finer_labels))
    starter.calibration.scale.copy_(scale)
    starter.config.id2label = dict(enumerate(starter.config.finer_labels))


def _rebuilt(
    source: FewPromptModel, description: Mapping[str, Any], keeps_template: bool, recipe: Recipe, options: FitOptions
) -> FewPromptModel:
    """A model for this task on the source's encoders, with their LoRA."""
    known, tokenizer, is_auto = source.config, source.processor.tokenizer, options.method == "auto"
    fields = {name: getattr(known, name) for name in _INHERITED if is_auto and not name.startswith("sentence_")}
    # Once it has learned, it takes today's rules, apart from those that its tensors were made for.
    kept = ("",) if recipe.answers_as_saved else ("image", "novelty", "finder")
    fields["rules"] = {name: rule for name, rule in known.rules.items() if name.startswith(kept)}
    if known.rules["cleaning"] == 1 and not recipe.answers_as_saved:
        fields.pop("keep_quotes", None)  # It was no choice of the user's.
    parts: dict[str, Any] = {}
    if recipe.keeps_sentence_reader and source.retokenizer is not None:
        fields.update({name: copy.copy(getattr(known, name)) for name in _SENTENCE_FIELDS})
        parts.update(sentence_model=source.sentence_model, sentence_tokenizer=source.retokenizer.target)
    elif recipe.sentence_backbone is not None:
        fields.update(describe_sentence_encoder(recipe.sentence_backbone, None, options.dropout))
    fields.update(description, backbone=copy.copy(known.backbone))
    keeps_prompt = is_auto and options.template is None and keeps_template
    reads_photos = fields.pop("image") or keeps_prompt  # What it knows of photos is kept even if this data has none.
    if reads_photos and source.image_model is not None and options.image_backbone is None:
        fields.update(image_backbone=known.image_backbone, vision_config=known.vision_config)
        parts["image_model"] = source.image_model
    elif description["image"] or has_image_slot(options.template):
        fields.update(describe_image_backbone(options.image_backbone, options.method, description))
    if known.lora_rank:
        fields.update(lora_rank=known.lora_rank, lora_alpha=known.lora_alpha)
    if not known.spec.reads_aspects or is_none(options.aspect_column) or not (keeps_prompt or fields["aspect"]):
        fields["finder_layers"] = None
    fields["label_descriptions"] = fields["label_descriptions"] or {
        label: text for label, text in known.label_descriptions.items() if label in map(str, fields["labels"])
    }
    if "sentence_model" not in parts and (source.sentence_model is not None or recipe.sentence_backbone is not None):
        fields.update(novelty_groups=0, novelty_threshold=None)  # It was measured on another encoder.
    if options.language is None:
        fields["language"] = known.language
    if keeps_prompt and source.prompt is not None:
        fields.update(template=_adapted_template(known, fields, options), method=known.method)
        fields.setdefault("best_mask", known.best_mask if fields["template"] else 0)
    if not recipe.knows_labels:
        fields.update(novelty_groups=0, novelty_threshold=None)
    config = FewPromptConfig(**describe_task(tokenizer, text_config=known.text_config, **fields))
    model = FewPromptModel.assemble(config, tokenizer, language_model=source.language_model, **parts)
    if source.published_checksums is None or (known.train_image_backbone and not config.train_image_backbone):
        model.published_checksums = None
    return model


def _adapted_template(known: FewPromptConfig, fields: Mapping[str, Any], options: FitOptions) -> str | None:
    """The checkpoint's own template, with the slots that this data needs; `None` if it has no place for an aspect.

    What it knows of aspects is kept even if this data has none, unless the user has turned them off.
    """
    template, slots, vision_config = str(known.template), known.parsed_template, fields.get("vision_config")
    if (fields["aspect"] and not slots.count("aspect")) or fields["pair"] != known.spec.reads_pairs:
        return None
    if is_none(options.aspect_column):
        template = template.replace("{aspect}", phrases_for(known.language).whole)
    needs_tokens = vision_config is not None and vision_config.model_type == TIMM
    return "{image:1} " + template if needs_tokens and not slots.count("image") else template


@torch.no_grad()
def _carry_over(source: FewPromptModel, model: FewPromptModel, transfer: Transfer) -> tuple[str, ...]:
    """Copies the prompt modules that fit, and label vectors by meaning. Returns the readers that both models have."""
    has_same_photo_features = source.image_model is model.image_model
    for slot, new in model.prompt.prompt_modules.items() if model.prompt is not None else ():
        if (old := source.prompt.prompt_modules.get(slot)) is None or (slot == "image" and not has_same_photo_features):
            continue
        state = old.state_dict()
        if slot == "image":
            state["probe"] = transfer.matrix @ old.probe
        if {n: t.shape for n, t in state.items()} == {n: t.shape for n, t in new.state_dict().items()}:
            new.load_state_dict(state)
    if model.novelty is not None:
        model.novelty.load_state_dict(source.novelty.state_dict())
    if model.finder is not None and source.config.finder_layers == model.config.finder_layers:
        model.finder.load_state_dict(source.finder.state_dict())
    if source.config.spec.reads_pairs != model.config.spec.reads_pairs:
        return ()
    shared = [n for n in model.readers if n in source.readers and (n in model.encoders or has_same_photo_features)]
    shift = transfer.shift / source.calibration.scale / len(model.encoders.keys() & shared)
    for name in shared:
        old, new = source.readers[name].verbalizer, model.readers[name].verbalizer
        weight = torch.where(transfer.known[:, None], transfer.matrix @ old.weight, new.weight)
        bias = torch.where(transfer.known, transfer.matrix @ old.bias + shift * (name in model.encoders), new.bias)
        new.assign(weight, bias, centre=not model.config.is_multi_label)
    return tuple(shared)
