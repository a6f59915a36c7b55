"""What follows from a config's fields. It needs no transformers, so a command can check a file before loading any."""

from typing import Any

from .errors import FewPromptError
from .labels import background_label, catch_all_label
from .problem import MULTI_LABEL, PROBLEMS, SINGLE_LABEL, Problem
from .template import VECTOR_SLOTS, Segment, Template
from .windows import Windows

FORMAT_VERSION = 3
# Each reader's attribute of the model, and that of its published encoder, from the cheapest to the dearest.
ENCODERS = {"sentence": "sentence_model", "prompt": "language_model", "photo": "image_model"}
MIN_TEXT_TOKENS = 4


def check_format(version: int) -> None:
    if version > FORMAT_VERSION:
        raise FewPromptError(
            f"This checkpoint has format_version {version}, and this code reads up to {FORMAT_VERSION}: "
            "upgrade hf_fewprompt."
        )


class Facts:
    @property
    def labels(self: Any) -> list[str]:
        """Label names, in the order of the logits."""
        return [self.id2label[index] for index in range(len(self.id2label))]

    @property
    def parsed_template(self: Any) -> Template:
        return Template(()) if self.template is None else Template.parse(self.template)

    @property
    def encoder_configs(self: Any) -> dict[str, Any]:
        """By the name of each text reader that the model has, from the cheapest to the dearest."""
        configs = {"sentence": self.sentence_config, "prompt": self.text_config}
        return {name: config for name, config in configs.items() if config is not None}

    @property
    def reader_names(self: Any) -> list[str]:
        """Photos have a reader of their own, unless the template makes tokens of them."""
        has_photo_reader = self.vision_config is not None and not self.parsed_template.count("image")
        return [*self.encoder_configs, *["photo"] * has_photo_reader]

    @property
    def reads_aspects(self: Any) -> bool:
        return self.sentence_aspects or bool(self.parsed_template.count("aspect"))

    @property
    def reads_pairs(self: Any) -> bool:
        return self.sentence_pairs or bool(self.parsed_template.count("text_pair"))

    @property
    def catch_all(self: Any) -> int | None:
        """The id of the label, such as "Other", that rows unlike the examples are given."""
        applies = self.novelty_groups and self.novelty_threshold is not None and not self.is_multi_label
        return catch_all_label(self.labels, self.label_map) if applies else None

    @property
    def marks_unlike_rows(self: Any) -> bool:
        return bool(self.novelty_groups) and self.novelty_threshold is not None and self.catch_all is None

    @property
    def problem(self: Any) -> Problem:
        return PROBLEMS[self.problem_type or SINGLE_LABEL.name]

    @property
    def is_multi_label(self: Any) -> bool:
        return self.problem_type == MULTI_LABEL.name


def fixed_ids(config: Any) -> list[tuple[str, list[int]]]:
    """Each segment's kind and the ids that do not depend on the row, from the start token to the last separator."""
    tokens, words = config.token_ids, iter(config.template_ids)

    def ids(segment: Segment) -> list[int]:
        if segment.kind == "words":
            return next(words)
        if segment.kind in VECTOR_SLOTS:
            return [tokens["neutral"]] * segment.size
        return [tokens[segment.kind]] if segment.kind in ("mask", "sep") else []

    inner = [(segment.kind, ids(segment)) for segment in config.parsed_template.segments]
    return [("start", [tokens["start"]]), *inner, ("sep", [tokens["sep"]])]


def windows_for(config: Any) -> Windows:
    """How the model cuts its long rows."""
    room, aspects = config.max_length - sum(len(ids) for _, ids in fixed_ids(config)), config.reads_aspects
    copies = max(1, config.parsed_template.count("aspect"))
    sizes = len(config.empty_aspect_ids), config.max_aspect_length
    room -= (copies - 1) * max(sizes)
    if aspects * max(sizes) + MIN_TEXT_TOKENS * (1 + config.reads_pairs) > room:
        needed = config.max_length - room + aspects * max(sizes)
        raise FewPromptError(
            f"The template takes {needed} of max_length's {config.max_length} tokens, leaving no room for the text."
        )
    tokens, background = config.token_ids, background_label(config.labels, config.label_map)
    return Windows(tokens["start"], tokens["sep"], room, config.max_text_length, sizes if aspects else None, background)
