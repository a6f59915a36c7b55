"""Asks the examples what the labels mean, before the recipe is fixed: are they ratings, and are they sentiment?"""

import dataclasses
import logging
import math

import torch

from ..data.label_set import LabelSet
from ..hub.locating import shipped_starters
from ..model.building import has_image_slot
from ..tasks.grades import rating_direction, rating_map
from .initial_model import initial_model
from .options import FitOptions
from .readings import column, label_vectors_of, read
from .recipe import Schedule, checkpoint_config, resolve_recipe
from .samples import balanced_part, rows_where
from .steps import fit_rows
from .task import Task

logger = logging.getLogger(__name__)

ROWS_READ = 100
# A starter is set aside if a plain sentence encoder makes the examples' labels this many times as probable.
BAYES_FACTOR = 20


def _texts_alone(task: Task, options: FitOptions) -> tuple[Task, FitOptions]:
    """A part of the examples, without the photos, which are dear to read."""
    rows = rows_where(
        task.train.select_columns(["number", "text", "aspect", "text_pair", "labels"]), task.train["text"]
    )
    columns = {role: name for role, name in task.columns.items() if role != "image"}
    part = dataclasses.replace(task, train=balanced_part(rows, ROWS_READ, options.seed), columns=columns, unlabeled=[])
    return part, dataclasses.replace(
        options, image_backbone=options.image_backbone if has_image_slot(options.template) else None
    )


def with_ratings_named(task: Task, options: FitOptions) -> Task:
    """Names the labels as grades if the examples' sentiment, read with no training, rises or falls with them."""
    names = task.labels.names
    is_open = options.method == "auto" and options.epochs != 0 and not (task.labels.label_map or options.label_words)
    is_open = is_open and not (task.descriptions or task.labels.is_multi_label or "text_pair" in task.columns)
    if not is_open or rating_map(names) is None or options.checkpoint not in (None, *shipped_starters()):
        return task

    def named(direction: int) -> Task:
        return dataclasses.replace(task, labels=LabelSet(task.labels.labels, rating_map(names, direction)))

    rising, options = _texts_alone(named(1), options)
    if len(set((rows := rising.train)["labels"])) < len(names):
        return task
    model = initial_model(rising, resolve_recipe(rising, options), options).model
    reader, labels = list(model.encoders)[-1], column(rows, "labels")
    features = read(model, rows, options.precision, reader).features
    scores = label_vectors_of(model, reader).centred(features, labels)(features)
    sentiment = scores @ torch.tensor(rising.grades, dtype=torch.float)
    direction = rating_direction(sentiment.numpy(), torch.tensor(list(map(float, names)))[labels].numpy())
    if not direction:
        return task
    logger.info(f"The labels are read as ratings, of which {sorted(names, key=float)[::direction][-1]} is the best.")
    return named(direction)


def _log_evidence(task: Task, options: FitOptions) -> float:
    untrained = dataclasses.replace(resolve_recipe(task, options), prompt=Schedule(0, 0), sentence=Schedule(0, 0))
    return fit_rows(task, task.train, untrained, options).log_evidence


def rejects_starter(task: Task, options: FitOptions) -> bool:
    """Whether a plain sentence encoder tells these labels apart far better, as it does "good" sales leads."""
    recipe = resolve_recipe(task, options)
    if options.start_from is not None or recipe.checkpoint is None or recipe.estimator != "discriminant":
        return False
    own = recipe.keeps_sentence_reader and checkpoint_config(recipe.checkpoint).sentence_backbone
    encoder = own["name"] if own else recipe.sentence_backbone
    task, options = _texts_alone(task, options)
    if encoder is None or len(set(task.train["labels"])) < 2:
        return False
    plain = FitOptions(backbone=encoder, seed=options.seed, device=options.device, precision=options.precision)
    gain = _log_evidence(task, dataclasses.replace(plain, start_from="none")) - _log_evidence(task, options)
    if gain < math.log(BAYES_FACTOR):
        return False
    logger.info(f"The examples show that these labels are not the sentiment that {recipe.checkpoint} knows.")
    return True
