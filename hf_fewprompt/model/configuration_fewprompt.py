"""Everything that describes a model apart from its weights."""

import copy
import os
from collections.abc import Mapping
from typing import Any, ClassVar

from transformers import AutoConfig, PreTrainedConfig

from .errors import FewPromptError, require_choice
from .facts import FORMAT_VERSION, Facts, check_format
from .migration import migrate_vision_config
from .problem import PROBLEMS
from .stopping import EFFORTS

TUNING_MODES = ("prompt", "lora", "full")
LABEL_TYPES = ("str", "int", "float", "bool")
AUTO_MAP = {
    "AutoConfig": "configuration_fewprompt.FewPromptConfig",
    "AutoModel": "modeling_fewprompt.FewPromptModel",
    "AutoModelForSequenceClassification": "modeling_fewprompt.FewPromptModel",
    "AutoProcessor": "processing_fewprompt.FewPromptProcessor",
}
PHOTO_PIPELINE = {
    "image-text-classification": {"impl": "pipeline_fewprompt.FewPromptPipeline", "pt": ["AutoModel"]},
}
FINDER_PIPELINE = {"aspect-finding": {"impl": "pipeline_aspects.AspectFindingPipeline", "pt": ["AutoModel"]}}
# The fields that name a backbone. `from_pretrained` takes a new folder or Hub id for each.
BACKBONE_FIELDS = ("backbone", "sentence_backbone", "image_backbone")
# The fields that a checkpoint's weights and token ids were made for.
FIXED_FIELDS = (
    "num_labels",
    "template",
    "label_words",
    "finer_labels",
    "method",
    "sentence_pooling",
    "sentence_prefix",
    "sentence_aspects",
    "sentence_pairs",
    "finder_layers",
    "novelty_groups",
    "checkpoint_kind",
    "lora_rank",
    "prompt_hidden_size",
    "adaptive_layers",
    "adaptive_attention",
    "use_self_attention",
    "use_biaffine",
    "biaffine_relations",
    "image_bottleneck",
)


class FewPromptConfig(Facts, PreTrainedConfig):
    """Configuration of a `FewPromptModel`. `FewPromptModel.from_backbone` fills it in.

    Args:
        text_config, sentence_config, vision_config: The configs of the masked LM, the sentence encoder and the
            image backbone, of which a model has those that it needs.
        backbone, sentence_backbone, image_backbone: `name`, `revision` and `checksum` of their published weights.
        sentence_pooling, sentence_prefix: `"mean"` or `"cls"`, and what the sentence encoder expects before a text.
        sentence_aspects, sentence_pairs: Whether the sentence reader reads an aspect, or compares two texts.
        template: The prompt, such as `"{text} It was {mask}."`; `None` with no prompt reader.
        template_ids: Token ids of the template's runs of fixed words.
        token_ids: Ids of the `start`, `sep`, `mask`, `pad` and `neutral` tokens.
        empty_aspect_ids: The words that stand in for an empty aspect.
        max_length, max_aspect_length: Caps in tokens, on the filled template and on the aspect.
        max_text_length: The most tokens of a text that are read, in windows of `max_length`.
        finder_layers: The encoder's layers from which aspects are found; none for a model that does not find them.
        novelty_groups, novelty_threshold: How many means describe the examples, and how many standard deviations
            from them a row is unlike them; `None` marks no row.
        effort: `"low"` for the cheapest reader, `"auto"` to stop as soon as a row is clear, or `"high"` for all.
        stop_scale, stop_bias: They turn the sentence reader's scores into an estimate of both text readers' sum.
        stop_margin: How far the answer must lead there, in logits, for a row to stop; `None` stops no row.
        photo_reach: The most that a photo may move the scores; `None` is no limit, so every photo is read.
        label_words: The words that each label's vector started from.
        label_map: What the labels mean, where their spelling does not say.
        label_descriptions: What the user said of each label.
        finer_labels: A starter's finer grades. Each reader holds vectors for them, for `fit` to start from.
        label_type: The Python type that `predict` gives labels in.
        tuning: What trains: `"prompt"`, `"lora"` or `"full"`.
        lora_rank, lora_alpha: LoRA on every linear layer of the encoders; rank 0 means none.
        rdrop_alpha: Weight of the R-Drop term; 0 trains with one pass.
        prompt_hidden_size: Width inside the adaptive layer and the hybrid encoder.
        adaptive_layers: Depth of the adaptive layer's encoder and decoder.
        adaptive_attention: `"dot"` or `"bilinear"`.
        adaptive_output: `"continuous"` vectors, or `"vocabulary"` tokens.
        use_self_attention, use_biaffine: The hybrid encoder's two attentions.
        attention_arrangement: `"serial"` (Biaffine-SDPA) or `"parallel"` (Biaffine+SDPA).
        biaffine_relations, biaffine_dropout: Number of relation types, and dropout on their inputs.
        image_bottleneck: Rank of the projection from image features to image tokens.
        image_dropout: Share of training rows whose photo is hidden at each step.
        image_probe: Whether a linear probe on the photo votes beside its image tokens.
        train_image_backbone: Whether the image backbone trains.
        mask_fusion, best_mask: Predict from the `"sum"` of the masks' probabilities, or from the `"best"` mask.
        columns: The data columns that the model was trained with.
        training_summary: Row counts, settings and scores, for the model card.
        checkpoint_kind: `"light"` or `"full"`; set by `save_pretrained`.
    """

    model_type = "fewprompt"
    sub_configs: ClassVar[dict[str, Any]] = dict.fromkeys(
        ("text_config", "sentence_config", "vision_config"), AutoConfig
    )
    keys_to_ignore_at_inference: ClassVar[list[str]] = ["hidden_states", "attentions"]
    pipeline_is_installed: ClassVar[bool] = False

    def __init__(
        self,
        text_config: Any = None,
        vision_config: Any = None,
        backbone: dict[str, Any] | None = None,
        image_backbone: dict[str, Any] | None = None,
        sentence_config: Any = None,
        sentence_backbone: dict[str, Any] | None = None,
        sentence_pooling: str = "mean",
        sentence_prefix: str = "",
        sentence_aspects: bool = False,
        template: str | None = "{text} {mask}",
        template_ids: list[list[int]] | None = None,
        token_ids: dict[str, int] | None = None,
        empty_aspect_ids: list[int] | None = None,
        max_length: int = 256,
        max_aspect_length: int = 16,
        label_words: dict[str, list[str]] | None = None,
        label_map: dict[str, str] | None = None,
        label_type: str = "str",
        method: str = "pet",
        language: str = "en",
        tuning: str = "full",
        lora_rank: int = 0,
        lora_alpha: int = 16,
        rdrop_alpha: float = 0.0,
        prompt_hidden_size: int = 64,
        adaptive_layers: int = 2,
        adaptive_attention: str = "dot",
        adaptive_output: str = "continuous",
        use_self_attention: bool = True,
        use_biaffine: bool = True,
        attention_arrangement: str = "serial",
        biaffine_relations: int = 4,
        biaffine_dropout: float = 0.33,
        image_bottleneck: int = 16,
        image_dropout: float = 0.3,
        image_probe: bool = True,
        train_image_backbone: bool = False,
        mask_fusion: str = "sum",
        best_mask: int = 0,
        columns: dict[str, str] | None = None,
        training_summary: dict[str, Any] | None = None,
        checkpoint_kind: str = "full",
        format_version: int = FORMAT_VERSION,
        finer_labels: list[str] | None = None,
        label_descriptions: dict[str, str] | None = None,
        sentence_pairs: bool = False,
        max_text_length: int = 8192,
        finder_layers: list[int] | None = None,
        novelty_groups: int = 0,
        novelty_threshold: float | None = None,
        effort: str = "auto",
        stop_scale: float = 1.0,
        stop_bias: list[float] | None = None,
        stop_margin: float | None = None,
        photo_reach: float | None = None,
        **kwargs: Any,
    ) -> None:
        check_format(format_version)
        if self.pipeline_is_installed:
            kwargs.pop("custom_pipelines", None)  # `pipeline` would prefer the repository's code to the installed one.
        self.text_config = _sub_config(text_config)
        self.vision_config = _sub_config(vision_config)
        if format_version == 1 and vision_config is not None:
            migrate_vision_config(self.vision_config)
        self.sentence_config = _sub_config(sentence_config)
        self.sentence_backbone = sentence_backbone
        self.sentence_pooling = sentence_pooling
        self.sentence_prefix = sentence_prefix
        self.sentence_aspects = sentence_aspects
        self.backbone = backbone
        self.image_backbone = image_backbone
        self.template = template
        self.template_ids = template_ids or []
        self.token_ids = token_ids or {}
        self.empty_aspect_ids = empty_aspect_ids or []
        self.max_length = max_length
        self.max_aspect_length = max_aspect_length
        self.label_words = label_words or {}
        self.label_map = label_map or {}
        self.label_descriptions = label_descriptions or {}
        self.sentence_pairs = sentence_pairs
        self.max_text_length = max_text_length
        self.finder_layers = finder_layers or []
        self.novelty_groups = novelty_groups
        self.novelty_threshold = novelty_threshold
        self.effort = effort
        self.stop_scale = stop_scale
        self.stop_bias = stop_bias
        self.stop_margin = stop_margin
        self.photo_reach = photo_reach
        self.finer_labels = finer_labels or []
        self.label_type = label_type
        self.method = method
        self.language = language
        self.tuning = tuning
        self.lora_rank = lora_rank
        self.lora_alpha = lora_alpha
        self.rdrop_alpha = rdrop_alpha
        self.prompt_hidden_size = prompt_hidden_size
        self.adaptive_layers = adaptive_layers
        self.adaptive_attention = adaptive_attention
        self.adaptive_output = adaptive_output
        self.use_self_attention = use_self_attention
        self.use_biaffine = use_biaffine
        self.attention_arrangement = attention_arrangement
        self.biaffine_relations = biaffine_relations
        self.biaffine_dropout = biaffine_dropout
        self.image_bottleneck = image_bottleneck
        self.image_dropout = image_dropout
        self.image_probe = image_probe
        self.train_image_backbone = train_image_backbone
        self.mask_fusion = mask_fusion
        self.best_mask = best_mask
        self.columns = columns or {}
        self.training_summary = training_summary or {}
        self.checkpoint_kind = checkpoint_kind
        self.format_version = FORMAT_VERSION
        super().__init__(**kwargs)
        self.check_settings()

    def check_settings(self) -> None:
        require_choice("tuning", self.tuning, TUNING_MODES)
        require_choice("effort", self.effort, EFFORTS)
        require_choice("label_type", self.label_type, LABEL_TYPES)
        require_choice("adaptive_attention", self.adaptive_attention, ("dot", "bilinear"))
        require_choice("adaptive_output", self.adaptive_output, ("continuous", "vocabulary"))
        require_choice("attention_arrangement", self.attention_arrangement, ("serial", "parallel"))
        require_choice("mask_fusion", self.mask_fusion, ("sum", "best"))
        require_choice("best_mask", self.best_mask, range(max(1, self.parsed_template.count("mask"))))
        require_choice("problem_type", self.problem_type, (*PROBLEMS, None))
        require_choice("sentence_pooling", self.sentence_pooling, ("mean", "cls"))
        require_choice("return_dict", self.return_dict, (True,))
        for field in ("lora_rank", "rdrop_alpha"):
            if not getattr(self, field) >= 0:
                raise FewPromptError(f"{field} cannot be {getattr(self, field)}: it must be 0 or more.")
        for field in ("image_dropout", "biaffine_dropout"):
            if not 0 <= getattr(self, field) < 1:
                raise FewPromptError(f"{field} must be at least 0 and under 1, not {getattr(self, field)}.")
        sizes = ("prompt_hidden_size", "adaptive_layers", "biaffine_relations", "image_bottleneck", "max_aspect_length")
        for field in (*sizes, "max_text_length"):
            if getattr(self, field) < 1:
                raise FewPromptError(f"{field} must be 1 or more, not {getattr(self, field)}.")

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        return super().from_dict(config_dict, **checked_overrides(config_dict, kwargs))

    def _custom_pipelines(self) -> dict[str, Any]:
        """`pipeline` infers the task of a model that has just one."""
        if not self.finder_layers:
            return PHOTO_PIPELINE
        return FINDER_PIPELINE | (PHOTO_PIPELINE if self.vision_config else {})

    def to_dict(self) -> dict[str, Any]:
        fields = super().to_dict()
        fields.update(auto_map=dict(AUTO_MAP), custom_pipelines=copy.deepcopy(self._custom_pipelines()))
        for name in self.sub_configs:
            if fields.get(name):
                fields[name].pop("_name_or_path", None)  # It may be a folder on the author's machine.
        return fields


def checked_overrides(saved: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`from_pretrained`'s arguments, with a backbone's new name joined to the checksum that it must still match."""
    saved = {"num_labels": len(saved.get("id2label") or range(2)), **saved}
    asked = {**overrides, "num_labels": len(overrides["id2label"])} if overrides.get("id2label") else overrides
    for name in FIXED_FIELDS:
        if name in saved and asked.get(name, saved[name]) != saved[name]:
            raise FewPromptError(f"{name} cannot change on loading: train a new model, starting from this checkpoint.")
    checked = {name: value for name, value in overrides.items() if name not in FIXED_FIELDS or name not in saved}
    for name in BACKBONE_FIELDS:
        if isinstance(moved := checked.get(name), str | os.PathLike):
            if saved.get("checkpoint_kind") != "light" or not saved.get(name):
                raise FewPromptError(f"{name} is given, but this checkpoint loads no {name} from elsewhere.")
            checked[name] = {**saved[name], "name": os.fspath(moved), "revision": None}
        elif moved is None:
            checked.pop(name, None)
    return checked


def _sub_config(config: Any) -> Any:
    if isinstance(config, dict):
        return AutoConfig.for_model(**config)
    return copy.deepcopy(config)
