"""Builds the model that training begins with: on a backbone, on a starter, or on the user's checkpoint."""

import copy
import inspect
from typing import Any, NamedTuple

from ..hub.locating import resolve_checkpoint
from ..model.backbones import set_dropout
from ..model.building import DEFAULT_LORA_RANK, describe_task
from ..model.errors import FewPromptError, first_line
from ..model.presets import phrases_for
from ..registration import FewPromptConfig, FewPromptModel
from .options import NO_STARTER, FitOptions
from .starters import carried_label_vectors, carry_over, matching_starter, same_backbone
from .task import Task

# What describes the task or its backbones, and so is never inherited from a checkpoint as a setting.
_TASK_FIELDS = """self kwargs text_config vision_config backbone image_backbone template template_ids token_ids
empty_aspect_ids label_words label_map label_type method language tuning columns training_summary checkpoint_kind
format_version best_mask"""


class InitialModel(NamedTuple):
    model: Any
    started_from: str | None
    knows_labels: bool  # Every label's vector came from the checkpoint.
    earlier_rows: int = 0  # How many rows the checkpoint learned from.


def requested_checkpoint(options: FitOptions) -> str | None:
    wanted = options.start_from
    return None if wanted is None or str(wanted).casefold() == NO_STARTER else str(wanted)


def checkpoint_config(name: str) -> Any:
    try:
        return FewPromptModel.read_config(resolve_checkpoint(name))
    except OSError as error:
        raise FewPromptError(f"The checkpoint {name!r} cannot be loaded: {first_line(error)}") from error


def initial_model(task: Task, options: FitOptions) -> InitialModel:
    name = requested_checkpoint(options)
    has_own_words = options.label_words is not None
    if options.start_from is None and options.method == "auto" and task.grades and not has_own_words:
        fits = options.settings.get("lora_rank", DEFAULT_LORA_RANK) == DEFAULT_LORA_RANK
        name = matching_starter(task.language, options.backbone) if fits else None
    description = {
        "labels": task.labels.labels,
        "method": options.method,
        "language": task.language,
        "template": options.template,
        "label_words": options.label_words,
        "label_map": task.labels.label_map,
        "aspect": "aspect" in task.columns,
        "image": "image" in task.columns,
        "tuning": options.tuning or "lora",
        "columns": task.columns,
        **options.settings,
    }
    if name is not None:
        return _from_checkpoint(name, description, options)
    backbone = options.backbone or phrases_for(task.language).backbone
    model = FewPromptModel.from_backbone(
        backbone, image_backbone=options.image_backbone, dropout=options.dropout, **description
    )
    return InitialModel(model, None, False)


def _from_checkpoint(name: str, description: dict[str, Any], options: FitOptions) -> InitialModel:
    known = checkpoint_config(name)
    if options.backbone and known.backbone and not same_backbone(options.backbone, known.backbone["name"]):
        raise FewPromptError(f"{name!r} is built on {known.backbone['name']!r}, not on {str(options.backbone)!r}.")
    set_dropout(known.text_config, options.dropout)
    source = FewPromptModel.from_pretrained(resolve_checkpoint(name), config=known, dtype="float32")
    # LoRA on a full checkpoint could not be saved light, since its weights are published nowhere.
    description["tuning"] = options.tuning or ("lora" if known.checkpoint_kind == "light" else "full")
    if description["tuning"] == "full" and known.lora_rank:
        source.merge_and_unload()
    known, tokenizer = source.config, source.processor.tokenizer
    inherited = inspect.signature(FewPromptConfig.__init__).parameters.keys() - set(_TASK_FIELDS.split())
    settings = {field: getattr(known, field) for field in inherited} if options.method == "auto" else {}
    settings.pop("lora_rank", None)
    lora = {"lora_rank": known.lora_rank, "lora_alpha": known.lora_alpha} if known.lora_rank else {}
    description = {**settings, **description, **lora, "backbone": copy.copy(known.backbone)}
    if options.language is None:
        description["language"] = known.language
    config = describe_task(tokenizer, known.text_config, **description)
    if options.method == "auto" and options.template is None and len(carried_label_vectors(source, config)) > 1:
        description.update(template=_adapted_template(known, description), method=known.method)
        config = describe_task(tokenizer, known.text_config, **description)
    if config.parsed_template.count("image") and source.image_model is not None and options.image_backbone is None:
        config.image_backbone, config.vision_config = known.image_backbone, known.vision_config
        model = FewPromptModel.assemble(config, tokenizer, source.language_model, image_model=source.image_model)
    else:
        model = FewPromptModel.assemble(config, tokenizer, source.language_model, options.image_backbone)
    if source.published_checksums is None or (known.train_image_backbone and not config.train_image_backbone):
        model.published_checksums = None
    earlier_rows = known.training_summary.get("rows") or 0
    knows_labels = carry_over(source, model)
    if options.label_words is not None:
        model.set_label_words(config.label_words)
    return InitialModel(model, name, knows_labels and options.label_words is None, earlier_rows)


def _adapted_template(known: Any, description: dict[str, Any]) -> str | None:
    """The checkpoint's own template, with the slots that this data needs; `None` if it has no place for an aspect."""
    template, slots = known.template, known.parsed_template
    if description["aspect"] and not slots.count("aspect"):
        return None
    if not description["aspect"]:
        template = template.replace("{aspect}", phrases_for(known.language).whole)
    return "{image:1} " + template if description["image"] and not slots.count("image") else template
