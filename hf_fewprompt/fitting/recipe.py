"""Decides, once and before any training, what `fit` will do. Every cross-validation fold follows the same recipe."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from ..api.building import DEFAULT_LORA_RANK
from ..api.registration import FewPromptModel
from ..hub.locating import resolve_checkpoint, shipped_starters
from ..hub.starters import label_transfer, matching_starter, same_backbone
from ..model.configuration_fewprompt import FewPromptConfig
from ..model.errors import FewPromptError, first_line
from ..model.readers import Reader
from ..model.template import VECTOR_SLOTS, Template
from ..tasks.presets import phrases_for
from .options import FitOptions, is_none
from .task import Task

MIN_EPOCHS, MAX_EPOCHS = 2, 8
USUAL_TEXT_BYTES = 500
MIN_STEPS = 24
# Many labels make many steps. On dev data, those past this number bought no accuracy, so half the epochs may go.
ENOUGH_STEPS = 128
# The full rate suits a run of this many steps. Longer runs get less, down to this share.
SHORT_RUN_STEPS = 64
LONG_RUN_SHARE = 3 / 8
# A short run moves a general starter far on little evidence. Keeping this share of the move is as good, and steadier.
SHORT_RUN_KEPT = 0.5
# From a general starter, with up to this many rows a label, a short run is enough. It reads this much text at most.
FEW_ROWS_PER_LABEL, SHORT_RUN_BYTES = 16, 64_000
# For a reader that already knows the labels.
GENTLE_SHARE = 1 / 4
GENTLE_EPOCHS = 3
SENTENCE_SHARE = 2.0
SENTENCE_EPOCHS = 4
# A few dozen rows spoil a starter. Past this many, each as many again earn one epoch.
ROWS_PER_EPOCH = 80
# A checkpoint that itself learned from few rows waits for no more than this share of their number.
EARLIER_SHARE = 0.1
# A label is rare with fewer rows than this, and than this share of the commonest label's.
RARE_ROWS, RARE_SHARE = 8, 1 / 5
MAX_RARE_LABELS = 1 / 4


class Schedule(NamedTuple):
    epochs: float
    rate_share: float  # Of the default learning rate.
    kept: float = 1.0  # The tuned weights are averaged with those before, and have this share.


@dataclass(frozen=True)
class Recipe:
    options: FitOptions
    estimator: str  # The one of `heads.ESTIMATORS` that finds the label vectors.
    checkpoint: str | None
    knows_labels: bool  # The checkpoint has a vector for every label.
    keeps_sentence_reader: bool  # The checkpoint's.
    backbone: str | None  # Each backbone is `None` unless it is to be loaded beside the checkpoint's.
    sentence_backbone: str | None
    tuning: str
    prompt: Schedule
    sentence: Schedule

    @property
    def is_zero_shot(self) -> bool:
        return self.estimator in ("names", "descriptions")

    @property
    def answers_as_saved(self) -> bool:
        return self.knows_labels and self.is_zero_shot

    def schedule(self, reader: Reader) -> Schedule:
        return self.sentence if reader.embeds_text else self.prompt


def checkpoint_config(name: str) -> FewPromptConfig:
    try:
        return FewPromptModel.read_config(resolve_checkpoint(name))
    except OSError as error:
        raise FewPromptError(f"The checkpoint {name!r} cannot be loaded: {first_line(error)}") from error


def resolve_recipe(task: Task, options: FitOptions) -> Recipe:
    name, is_auto = options.checkpoint, options.method == "auto"
    suits_starter = options.settings.get("lora_rank", DEFAULT_LORA_RANK) == DEFAULT_LORA_RANK
    # From names alone, the plain encoders are better at leaving an unrelated row with no label.
    suits_starter = suits_starter and bool(len(task.train) or not task.labels.is_multi_label)
    if options.start_from is None and is_auto and options.label_words is None and suits_starter:
        name = matching_starter(task.language, options.backbone, is_sentiment=bool(task.grades))
    known = None if name is None else checkpoint_config(name)
    knows_labels = (
        known is not None
        and options.label_words is None
        and (known.is_multi_label, known.spec.reads_pairs) == (task.labels.is_multi_label, "text_pair" in task.columns)
        and bool(label_transfer(known, task.labels.names, task.labels.label_map).known.all())
    )
    # LoRA on a full checkpoint could not be saved light, since its weights are published nowhere.
    tuning = options.tuning or ("full" if known and known.checkpoint_kind == "full" else "lora")
    earlier_rows = (known.training_summary.get("rows") or 0) if known and knows_labels else None
    prompt, sentence = plan(max(1, len(task.train)), len(task.labels.names), tuning, options, earlier_rows)
    if options.epochs is None:
        prompt, sentence = (_for_length(schedule, task) for schedule in (prompt, sentence))
    if is_auto and tuning == "prompt" and not _has_vector_slots(task, options, known):
        prompt = prompt._replace(epochs=0)
    may_skip_descent = is_auto and options.epochs is None and not options.asks_for_descent
    if not len(task.train) or (may_skip_descent and _has_many_rare_labels(task)):
        prompt, sentence = prompt._replace(epochs=0), sentence._replace(epochs=0)
    keeps_sentence_reader = known is not None and _keeps_sentence_reader(str(name), known, options)
    if may_skip_descent and known is not None and not known.labels and not task.labels.is_multi_label:
        if prompt.epochs * _steps_per_epoch(task, options) <= SHORT_RUN_STEPS:
            prompt, sentence = prompt._replace(kept=SHORT_RUN_KEPT), sentence._replace(kept=SHORT_RUN_KEPT)
        # A second text, or slots that have yet to learn, are the prompt reader's work.
        needs_prompt = task.columns.keys() & {"aspect", "text_pair"} or _has_vector_slots(task, options, known)
        if keeps_sentence_reader and known.text_config is not None and not needs_prompt:
            prompt, sentence = _shortened(prompt, sentence, task, options)
    is_as_saved = (options.epochs == 0 or not len(task.train)) and knows_labels
    return Recipe(
        options=options,
        estimator=_estimator(task, options, knows_labels),
        checkpoint=name,
        knows_labels=knows_labels,
        keeps_sentence_reader=keeps_sentence_reader,
        backbone=None if known else str(options.backbone or phrases_for(task.language).backbone),
        sentence_backbone=None if keeps_sentence_reader else _sentence_backbone(task, options, name, is_as_saved),
        tuning=tuning,
        prompt=prompt,
        sentence=sentence,
    )


def _estimator(task: Task, options: FitOptions, knows_labels: bool) -> str:
    if not len(task.train):
        return "descriptions"
    if task.labels.is_multi_label:
        return "regression" if options.epochs != 0 else "names" if knows_labels else "descriptions"
    return "names" if options.epochs == 0 else "discriminant" if options.method == "auto" else "descent"


def _steps_per_epoch(task: Task, options: FitOptions) -> int:
    return max(1, math.ceil(len(task.train) / options.batch_size))


def _text_bytes(task: Task) -> int:
    return sum(len(text.encode()) for text in task.train["text"])


def _shortened(prompt: Schedule, sentence: Schedule, task: Task, options: FitOptions) -> tuple[Schedule, Schedule]:
    """The whole epochs that fit in a short run, at its rate. The sentence reader is cheap, so it is always tuned."""
    by_steps = max(1, SHORT_RUN_STEPS // _steps_per_epoch(task, options))
    epochs = min(by_steps, SHORT_RUN_BYTES // max(1, _text_bytes(task)))
    if epochs >= prompt.epochs or len(task.train) > FEW_ROWS_PER_LABEL * len(task.labels.names):
        return prompt, sentence
    fewer = min(sentence.epochs, max(MIN_EPOCHS, epochs))
    return prompt._replace(epochs=epochs, rate_share=1.0), sentence._replace(epochs=fewer)


def _for_length(schedule: Schedule, task: Task) -> Schedule:
    """Long texts get fewer passes, so that training still takes minutes."""
    size = _text_bytes(task) / max(1, len(task.train))
    fewer = max(MIN_EPOCHS, round(schedule.epochs * USUAL_TEXT_BYTES / max(1, size), 2))
    return schedule._replace(epochs=min(schedule.epochs, fewer))


def _has_many_rare_labels(task: Task) -> bool:
    """A tuned encoder memorises a rare label's rows and then finds no others, which no later step can measure."""
    if task.labels.is_multi_label:
        return False
    counts = Counter(task.train["labels"]).values()
    rare = [count for count in counts if count < min(RARE_ROWS, RARE_SHARE * max(counts))]
    return len(counts) < len(task.labels.names) or len(rare) >= MAX_RARE_LABELS * len(counts)


def _keeps_sentence_reader(name: str, known: FewPromptConfig, options: FitOptions) -> bool:
    """A starter's gives way to the user's choice of backbones. Their own checkpoint's is never swapped."""
    if known.sentence_config is None:
        return False
    if known.text_config is None and is_none(options.sentence_backbone):
        raise FewPromptError(f"{name!r} has a sentence reader alone, so sentence_backbone cannot be 'none'.")
    if is_none(options.sentence_backbone) or (options.method != "auto" and known.text_config is not None):
        return False
    asked, own, is_starter = options.sentence_backbone, known.sentence_backbone, name in shipped_starters()
    if asked is None:
        return not is_starter or options.backbone is None
    if own and not same_backbone(asked, own["name"]) and not is_starter:
        raise FewPromptError(f"{name!r} is built on {own['name']!r}, not on {str(asked)!r}.")
    return not own or same_backbone(asked, own["name"])


def _sentence_backbone(task: Task, options: FitOptions, checkpoint: str | None, is_as_saved: bool) -> str | None:
    """None is added unasked to a backbone or a checkpoint of the user's, who may be offline."""
    if is_none(options.sentence_backbone):
        return None
    if options.sentence_backbone is None:
        is_default = options.method == "auto" and options.backbone is None and checkpoint in (None, *shipped_starters())
        return phrases_for(task.language).sentence_backbone if is_default and not is_as_saved else None
    if is_as_saved:
        raise FewPromptError("With 0 epochs a checkpoint answers as it is, so it cannot take a sentence_backbone.")
    if options.method != "auto":
        raise FewPromptError(f"The method {options.method!r} is a paper's model, which has no sentence_backbone.")
    return str(options.sentence_backbone)


def _has_vector_slots(task: Task, options: FitOptions, known: FewPromptConfig | None) -> bool:
    template = Template.parse(options.template) if options.template else known and known.parsed_template
    may_have_image_tokens = "image" in task.columns and (options.image_backbone or options.asks_for_descent)
    return bool(may_have_image_tokens or (template and any(map(template.count, VECTOR_SLOTS))))


def plan(
    rows: int, labels: int, tuning: str, options: FitOptions, earlier_rows: int | None = None
) -> tuple[Schedule, Schedule]:
    """The prompt and sentence readers' schedules. `earlier_rows` taught a checkpoint that knows the labels."""
    steps_per_epoch = math.ceil(rows / options.batch_size)
    usual = max(MIN_EPOCHS, min(MAX_EPOCHS, round(MAX_EPOCHS * math.sqrt(16 * labels / rows))))
    usual = min(usual, max(MAX_EPOCHS // 2, ENOUGH_STEPS // steps_per_epoch))
    epochs: float
    if earlier_rows is None:
        epochs = max(usual, math.ceil(MIN_STEPS / steps_per_epoch))
    elif options.asks_for_descent or options.method != "auto":
        epochs = min(GENTLE_EPOCHS, usual)
    else:
        earned = rows / min(ROWS_PER_EPOCH, max(1, EARLIER_SHARE * earlier_rows)) - 1
        epochs = min(GENTLE_EPOCHS, usual, max(0, round(earned, 2)))
    sentence_epochs: float = min(SENTENCE_EPOCHS, usual, epochs)
    if options.epochs is not None:
        epochs = sentence_epochs = options.epochs
    share = min(1.0, max(LONG_RUN_SHARE, math.sqrt(SHORT_RUN_STEPS / max(1, epochs * steps_per_epoch))))
    share = GENTLE_SHARE if earlier_rows is not None else 1.0 if tuning == "full" else share
    return Schedule(epochs, share), Schedule(0 if tuning == "prompt" else sentence_epochs, SENTENCE_SHARE)
