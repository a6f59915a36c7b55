"""Everything that describes a model apart from its weights."""

import copy
import dataclasses
import os
from collections.abc import Mapping
from dataclasses import field
from typing import Any, ClassVar, Literal, get_args, get_origin

from transformers import AutoConfig, PreTrainedConfig

from .backbones import BACKBONES
from .errors import FewPromptError, require_choice
from .problem import MULTI_LABEL, PROBLEMS, SINGLE_LABEL, Problem
from .task_spec import FORMAT_VERSION, Effort, Rules, TaskSpec, check_format, check_labels
from .template import Template

AUTO_MAP = {
    "AutoConfig": "configuration_fewprompt.FewPromptConfig",
    "AutoModel": "modeling_fewprompt.FewPromptModel",
    "AutoModelForSequenceClassification": "modeling_fewprompt.FewPromptModel",
    "AutoProcessor": "processing_fewprompt.FewPromptProcessor",
}


def _fixed(default: object) -> Any:
    """A field that a checkpoint's weights or token ids were made for, so that it cannot change on loading."""
    return field(default_factory=lambda: copy.copy(default), metadata={"fixed": True})


class FewPromptConfig(PreTrainedConfig):
    """The settings of a `FewPromptModel`. The manual's reference explains those that users choose."""

    model_type = "fewprompt"
    sub_configs: ClassVar[dict[str, Any]] = {backbone.config_field: AutoConfig for backbone in BACKBONES}
    keys_to_ignore_at_inference: ClassVar[list[str]] = ["hidden_states", "attentions"]

    format_version: int = FORMAT_VERSION
    checkpoint_kind: Literal["light", "full"] = _fixed("full")
    rules: dict[str, Any] = _fixed({})  # The fields of `Rules`.

    # Each backbone's config, and the `name`, `revision` and `checksum` of its published weights.
    text_config: Any = None
    sentence_config: Any = None
    vision_config: Any = None
    backbone: dict[str, Any] | None = None
    sentence_backbone: dict[str, Any] | None = None
    image_backbone: dict[str, Any] | None = None

    # The task.
    language: str = "en"
    columns: dict[str, str] = field(default_factory=dict)  # By role, as they were named in training.
    label_type: Literal["str", "int", "float", "bool"] = "str"
    label_map: dict[str, str] = field(default_factory=dict)
    label_descriptions: dict[str, str] = field(default_factory=dict)
    finer_labels: list[str] = _fixed([])  # A starter's five grades, for which each reader holds vectors too.
    training_summary: dict[str, Any] = field(default_factory=dict)  # For the model card.

    # Reading a row.
    max_length: int = 256
    max_text_length: int = 8192
    max_aspect_length: int = 16
    keep_quotes: bool = False
    token_ids: dict[str, int] = field(default_factory=dict)
    sentence_pooling: Literal["mean", "cls", "max"] = _fixed("mean")
    sentence_prefix: str = _fixed("")
    sentence_aspects: bool = _fixed(False)
    sentence_pairs: bool = _fixed(False)

    # The prompt.
    method: str = _fixed("pet")
    template: str | None = _fixed("{text} {mask}")
    template_ids: list[list[int]] = field(default_factory=list)  # Of each run of fixed words.
    empty_aspect_ids: list[int] = field(default_factory=list)  # The words that stand in for an empty aspect.
    label_words: dict[str, list[str]] = _fixed({})
    mask_fusion: Literal["sum", "best"] = "sum"
    best_mask: int = 0
    prompt_hidden_size: int = _fixed(64)
    adaptive_layers: int = _fixed(2)
    adaptive_attention: Literal["dot", "bilinear"] = _fixed("dot")
    adaptive_output: Literal["continuous", "vocabulary"] = "continuous"
    use_self_attention: bool = _fixed(True)
    use_biaffine: bool = _fixed(True)
    attention_arrangement: Literal["serial", "parallel"] = "serial"
    biaffine_relations: int = _fixed(4)
    biaffine_dropout: float = 0.33
    image_bottleneck: int = _fixed(16)
    image_dropout: float = 0.3
    image_probe: bool = True

    # Training.
    tuning: Literal["prompt", "lora", "full"] = "full"
    lora_rank: int = _fixed(0)
    lora_alpha: int = 16
    rdrop_alpha: float = 0.0
    train_image_backbone: bool = False

    # What `fit` measures. The scale and the bias turn the first reader's scores into an estimate of the sum.
    effort: Effort = "auto"
    stop_scale: float = 1.0
    stop_bias: list[float] | None = None
    stop_margin: float | None = None
    exit_layers: dict[str, list[int]] = _fixed({})  # By reader, the layers after which a clear row may stop too.
    photo_reach: float | None = None
    novelty_groups: int = _fixed(0)
    novelty_threshold: float | None = None
    finder_layers: list[int] = _fixed([])  # The encoder's layers from which aspects are found.
    finder_is_stale: bool = False  # The encoder has been trained since.

    def __post_init__(self, **kwargs: Any) -> None:
        check_format(self.format_version)
        for name in self.sub_configs:
            part = getattr(self, name)
            setattr(self, name, AutoConfig.for_model(**part) if isinstance(part, dict) else copy.deepcopy(part))
        self.rules, self.finder_layers = dataclasses.asdict(Rules(**self.rules)), self.finder_layers or []
        super().__post_init__(**kwargs)
        self.check_settings()

    def check_settings(self) -> None:
        for setting in dataclasses.fields(self):
            if get_origin(setting.type) is Literal:
                require_choice(setting.name, getattr(self, setting.name), get_args(setting.type))
        require_choice("best_mask", self.best_mask, range(max(1, self.parsed_template.count("mask"))))
        require_choice("problem_type", self.problem_type, (*PROBLEMS, None))
        require_choice("return_dict", self.return_dict, (True,))
        for name in ("lora_rank", "rdrop_alpha"):
            if not getattr(self, name) >= 0:
                raise FewPromptError(f"{name} cannot be {getattr(self, name)}: it must be 0 or more.")
        for name in ("image_dropout", "biaffine_dropout"):
            if not 0 <= getattr(self, name) < 1:
                raise FewPromptError(f"{name} must be at least 0 and under 1, not {getattr(self, name)}.")
        sizes = ("prompt_hidden_size", "adaptive_layers", "biaffine_relations", "image_bottleneck", "max_aspect_length")
        for name in (*sizes, "max_text_length"):
            if getattr(self, name) < 1:
                raise FewPromptError(f"{name} must be 1 or more, not {getattr(self, name)}.")

    @property
    def spec(self) -> TaskSpec:
        """The task, as the fields now stand."""
        return TaskSpec.of_config(vars(self))

    @property
    def labels(self) -> list[str]:
        """Label names, in the order of the logits."""
        return [name for _, name in sorted((self.id2label or {}).items())]

    @property
    def problem(self) -> Problem:
        return PROBLEMS[self.problem_type or SINGLE_LABEL.name]

    @property
    def is_multi_label(self) -> bool:
        return self.problem_type == MULTI_LABEL.name

    @property
    def parsed_template(self) -> Template:
        return Template.of(self.template)

    @property
    def encoder_configs(self) -> list[PreTrainedConfig]:
        """Those of the text encoders that the model has, from the fastest on."""
        return [part for part in (self.sentence_config, self.text_config) if part is not None]

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        return super().from_dict(config_dict, **cls(**config_dict).checked_overrides(kwargs))

    def checked_overrides(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """The fields that `from_pretrained`'s arguments change, and its other arguments as they are."""
        checked = dict(overrides)
        if names := checked.pop("id2label", None):
            checked.setdefault("num_labels", len(names))
        for name in ("num_labels", *(setting.name for setting in dataclasses.fields(self) if setting.metadata)):
            if checked.pop(name, getattr(self, name)) != getattr(self, name):
                raise FewPromptError(
                    f"{name} cannot change on loading: train a new model, starting from this checkpoint."
                )
        for name in (backbone.source_field for backbone in BACKBONES):
            if isinstance(moved := checked.pop(name, None), str | os.PathLike):
                if self.checkpoint_kind != "light" or not getattr(self, name):
                    raise FewPromptError(f"{name} is given, but this checkpoint loads no {name} from elsewhere.")
                moved = {**getattr(self, name), "name": os.fspath(moved), "revision": None}  # The checksum still holds.
            checked.update({} if moved is None else {name: moved})
        return self._renamed(names) | checked if names else checked

    def _renamed(self, id2label: Mapping[Any, object]) -> dict[str, object]:
        names = [str(name) for _, name in sorted(id2label.items(), key=lambda entry: int(entry[0]))]
        check_labels(names)
        new, keyed = dict(zip(self.labels, names, strict=True)), ("label_words", "label_map", "label_descriptions")
        return {
            "id2label": dict(enumerate(names)),
            "label2id": {name: index for index, name in enumerate(names)},
            "label_type": self.label_type if set(names) == set(self.labels) else "str",
            **{name: {new.get(old, old): value for old, value in getattr(self, name).items()} for name in keyed},
        }

    def to_dict(self) -> dict[str, Any]:
        # `pipeline` infers the task of a model that has just one.
        finds = bool(self.finder_layers) and not self.finder_is_stale
        pipelines = {"aspect-finding": "AspectFindingPipeline"} if finds else {}
        pipelines |= {"image-text-classification": "FewPromptPipeline"} if self.vision_config or not finds else {}
        fields = super().to_dict() | {"auto_map": dict(AUTO_MAP)}
        fields["custom_pipelines"] = {
            task: {"impl": f"pipeline_fewprompt.{name}", "pt": ["AutoModel"]} for task, name in pipelines.items()
        }
        for name in self.sub_configs:
            if fields.get(name):
                fields[name].pop("_name_or_path", None)  # It may be a folder on the author's machine.
        return fields
