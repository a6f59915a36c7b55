"""Two pilot runs ask the examples what the labels mean: are they ratings, and are they the starter's sentiment?"""

import logging
import math
from dataclasses import replace

import torch

from ..api.building import has_image_slot
from ..data.label_set import LabelSet
from ..hub.locating import shipped_starters
from ..hub.starters import matching_starter
from ..tasks.grades import rating_direction, rating_map
from .heads.features import Heads, total
from .learning import learn
from .options import FitOptions
from .reading import column
from .recipe import Schedule, checkpoint_config, resolve_recipe
from .samples import balanced_part, rows_where
from .task import Task

logger = logging.getLogger(__name__)

ROWS_READ = 100
# A starter is set aside if a plain sentence encoder makes the examples' labels this many times as probable.
BAYES_FACTOR = 20


def probe(task: Task, options: FitOptions) -> tuple[Task, FitOptions]:
    """The task with its ratings named as grades, and the options without a sentiment starter that does not suit it."""
    task = _with_ratings_named(task, options)
    if not _rejects_starter(task, options):
        return task, options
    return task, replace(options, start_from=matching_starter(task.language, options.backbone, False) or "none")


def _texts_alone(task: Task, seed: int) -> Task:
    """A part of the examples, without the photos, which are slow to read."""
    rows = rows_where(task.train, task.train["text"]).select_columns(["text", "aspect", "text_pair", "labels"])
    columns = {role: name for role, name in task.columns.items() if role != "image"}
    return replace(task, train=balanced_part(rows, ROWS_READ, seed), columns=columns, unlabeled=[])


def _pilot(task: Task, options: FitOptions, estimator: str) -> Heads:
    options = options if has_image_slot(options.template) else replace(options, image_backbone=None)
    untuned = replace(resolve_recipe(task, options), prompt=Schedule(0, 0), sentence=Schedule(0, 0))
    return learn(task, replace(untuned, estimator=estimator)).heads


def _with_ratings_named(task: Task, options: FitOptions) -> Task:
    """Names the labels as grades if the examples' sentiment, read with no training, rises or falls with them."""
    names = task.labels.names
    is_open = options.method == "auto" and options.epochs != 0 and not (task.labels.label_map or options.label_words)
    is_open = is_open and not (task.descriptions or task.labels.is_multi_label or "text_pair" in task.columns)
    if not is_open or rating_map(names) is None or options.checkpoint not in (None, *shipped_starters()):
        return task

    def named(direction: int) -> Task:
        return replace(task, labels=LabelSet(task.labels.labels, rating_map(names, direction)))

    rising = _texts_alone(named(1), options.seed)
    if len(set(rising.train["labels"])) < len(names):
        return task
    sentiment = total(_pilot(rising, options, "names").held_out) @ torch.tensor(rising.grades, dtype=torch.float)
    ratings = torch.tensor(list(map(float, names)))[column(rising.train, "labels")]
    if not (direction := rating_direction(sentiment.numpy(), ratings.numpy())):
        return task
    logger.info(f"The labels are read as ratings, of which {sorted(names, key=float)[::direction][-1]} is the best.")
    return named(direction)


def _rejects_starter(task: Task, options: FitOptions) -> bool:
    """Whether a plain sentence encoder tells these labels apart far better, as it does "good" sales leads."""
    recipe = resolve_recipe(task, options)
    if options.start_from is not None or not recipe.knows_labels or recipe.estimator != "discriminant":
        return False
    own = recipe.keeps_sentence_reader and checkpoint_config(str(recipe.checkpoint)).sentence_backbone
    encoder, task = own["name"] if own else recipe.sentence_backbone, _texts_alone(task, options.seed)
    if encoder is None or len(set(task.train["labels"])) < 2:
        return False
    plain = FitOptions(backbone=encoder, start_from="none", device=options.device, precision=options.precision)
    alone, with_starter = (_pilot(task, asked, recipe.estimator).log_evidence for asked in (plain, options))
    if is_better := alone - with_starter >= math.log(BAYES_FACTOR):
        logger.info(f"The examples show that these labels are not the sentiment that {recipe.checkpoint} knows.")
    return is_better
