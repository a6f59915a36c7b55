"""What a model is asked and how it answers, saved alike in checkpoints, exports and chains. It needs no torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self, get_args

from .errors import FewPromptError, listed
from .problem import MULTI_LABEL, PROBLEMS, SINGLE_LABEL, Problem
from .template import Template

FORMAT_VERSION = 4
MAX_LABELS = 1000
MIN_TEXT_TOKENS = 4

Effort = Literal["low", "auto", "high"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)
Precision = Literal["auto", "fp32", "bf16"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)
# What each effort adds to the margin that a row needs in order to stop early.
PATIENCE = {"low": -1e9, "auto": 0.0, "high": 1e9}
NEVER = 1e6  # A threshold that no row reaches, as for a margin that was not measured. Only a low effort passes it.
LABEL_TYPES: dict[str, Callable[[str], object]] = {"str": str, "int": int, "float": float, "bool": "True".__eq__}


@dataclass(frozen=True)
class Rules:
    """The values, beyond weights and settings, that can change an answer. A new model saves these defaults.

    Attributes:
        cleaning: The version of text cleaning. From 2, an aspect is spelled as in its text, and each mention of a term
            is judged on its own part of the text.
        background: The id of the label that says a text holds nothing of note, such as "neutral".
        catch_all: The id of the label, such as "Other", that out-of-scope rows are given.
        image: The size, crop and normalisation of photos.
        window_overlap: The share of a window that the next repeats, so that a sentence at a border is whole in one.
        plain_lean: In logits. The less a row's median window leans, below this, the more it counts as plain text.
        lean_power: A window's weight grows with this power of how far it leans to some label.
        sharpness: How nearly a row takes the window with the highest odds of a label, where that decides.
        novelty_depths: Where a row's distance from the labels is measured, as shares of the encoder's depth.
        novelty_wording_depth: Where another language or gibberish is told, likewise; `None` if it is not.
        novelty_rank: How many directions describe the examples' covariance.
        catch_all_slope: The catch-all label's lead, in logits, one deviation past the threshold.
        finder_max_tokens, finder_min_probability: The longest aspect, and the least likely one that is reported.
        finder_context: In a long text, an aspect is judged on this many characters to each side of it.
    """

    cleaning: int = 2
    background: int | None = None
    catch_all: int | None = None
    image: dict[str, Any] | None = None
    window_overlap: float = 1 / 8
    plain_lean: float = 1.0
    lean_power: float = 4.0
    sharpness: float = 4.0
    novelty_depths: list[float] = field(default_factory=lambda: [0.9])
    novelty_wording_depth: float | None = 0.25
    novelty_rank: int = 64
    catch_all_slope: float = 3.0
    finder_max_tokens: int = 12
    finder_min_probability: float = 0.3  # F1 is highest when a span is taken at about half of the best F1.
    finder_context: int = 400


@dataclass(frozen=True)
class TaskSpec:
    """All that is needed to read a user's rows and to turn logits into answers."""

    labels: tuple[str, ...]  # In the order of the logits.
    problem: Problem
    roles: tuple[str, ...]  # The parts of a row that are read: "text", perhaps "aspect" or "text_pair", and "image".
    rules: Rules
    token_ids: dict[str, int]  # Of "start", "sep" and "pad".
    room: int  # The tokens that one window leaves for the text and the second text together.
    limit: int  # The most tokens of a text that are read.
    aspect_room: tuple[int, int] | None = None  # An aspect's least and most; `None` if a second text shares the room.
    keep_quotes: bool = False
    sentence_prefix: str | None = None  # `None` if there is no sentence reader.
    label_type: str = "str"
    label_map: dict[str, str] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    language: str = "en"
    finds_aspects: bool = False
    measures_novelty: bool = False  # Whether it can tell rows that are out of scope.
    has_seen_examples: bool = True

    @classmethod
    def of_config(cls, config: Mapping[str, Any]) -> Self:
        """From the fields of a checkpoint's config, in today's format."""
        template, rules = Template.of(config["template"]), Rules(**config["rules"])
        reads = {
            "text": True,
            "aspect": config["sentence_aspects"] or template.count("aspect"),
            "text_pair": config["sentence_pairs"] or template.count("text_pair"),
            "image": rules.image is not None,
        }
        aspect_room = len(config["empty_aspect_ids"]), config["max_aspect_length"]
        fixed = sum(len(ids) for _, ids in template.fixed_ids(config["token_ids"], config["template_ids"]))
        room = config["max_length"] - fixed - max(0, template.count("aspect") - 1) * max(aspect_room)
        if (left := room - bool(reads["aspect"]) * max(aspect_room)) < MIN_TEXT_TOKENS * (1 + reads["text_pair"]):
            raise FewPromptError(
                f"The template takes {config['max_length'] - left} of max_length's {config['max_length']} tokens, "
                "leaving no room for the text."
            )
        names = {int(index): name for index, name in config["id2label"].items()}
        return cls(
            labels=tuple(names[index] for index in range(len(names))),
            problem=PROBLEMS[config.get("problem_type") or SINGLE_LABEL.name],
            roles=tuple(role for role, is_read in reads.items() if is_read),
            rules=rules,
            room=room,
            limit=config["max_text_length"],
            aspect_room=aspect_room if reads["aspect"] else None,
            sentence_prefix=config["sentence_prefix"] if config.get("sentence_config") else None,
            finds_aspects=bool(config["finder_layers"]) and not config["finder_is_stale"],
            measures_novelty=bool(config["novelty_groups"]) and config.get("novelty_threshold") is not None,
            has_seen_examples=config["training_summary"].get("rows") != 0,
            **{n: config[n] for n in ("token_ids", "keep_quotes", "label_type", "label_map", "columns", "language")},
        )

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        fields: Any = {name: tuple(value) if isinstance(value, list) else value for name, value in saved.items()}
        return cls(**fields | {"problem": PROBLEMS[saved["problem"]], "rules": Rules(**saved["rules"])})

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "problem": self.problem.name}

    @property
    def reads_aspects(self) -> bool:
        return "aspect" in self.roles

    @property
    def reads_pairs(self) -> bool:
        return "text_pair" in self.roles

    @property
    def is_multi_label(self) -> bool:
        return self.problem.name == MULTI_LABEL.name

    @property
    def spelled_labels(self) -> list[Any]:
        """A user who gave numbers gets numbers back."""
        return list(map(LABEL_TYPES[self.label_type], self.labels))

    @property
    def catch_all(self) -> int | None:
        """The id of the label that out-of-scope rows are given, in place of a warning."""
        return self.rules.catch_all if self.measures_novelty and not self.is_multi_label else None

    @property
    def marks_unlike_rows(self) -> bool:
        return self.measures_novelty and self.catch_all is None

    def check_none_label(self, name: object) -> None:
        """Refuses an answer for out-of-scope rows that this model would never give."""
        own = None if self.catch_all is None else self.labels[self.catch_all]
        if name is None or (own is not None and str(name).casefold() == own.casefold()):
            return
        if own is not None:
            raise FewPromptError(f"This model gives such rows its own label {own!r}, so leave out the none label.")
        if not self.marks_unlike_rows:
            raise FewPromptError(
                "This model cannot tell which rows are out of scope, so it takes no none label. That needs a "
                "model straight from `fewprompt train`, with a dozen examples or more, or its export or chain."
            )
        if not str(name).strip():
            raise FewPromptError("The none label is blank.")


def check_format(version: int) -> None:
    if version > FORMAT_VERSION:
        raise FewPromptError(
            f"This model has format_version {version}, and this code reads up to {FORMAT_VERSION}: "
            "upgrade hf_fewprompt."
        )


def require_labels(labels: Sequence[str]) -> None:
    if not labels:
        raise FewPromptError("This starter has no labels of its own: train a model from it, with --start-from.")


def check_labels(labels: Sequence[str]) -> None:
    if len(set(labels)) < 2:
        raise FewPromptError(f"A classifier needs at least two labels, and there is only {listed(labels) or 'none'}.")
    if len(set(labels)) < len(labels):
        raise FewPromptError(f"The labels repeat: {listed(labels)}.")
    if len(labels) > MAX_LABELS:
        raise FewPromptError(f"There are {len(labels):,} labels, past the limit of {MAX_LABELS:,}.")
