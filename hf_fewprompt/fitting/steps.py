"""The steps of `fit`, once its options and files have been checked."""

import os
from dataclasses import replace

from torch import Tensor

from ..api.registration import FewPromptModel
from ..data.examples import as_dataset
from ..model.errors import refuse_arguments
from ..training.photos import with_image_features
from ..training.seeding import own_generators
from .calibrating import calibrate
from .cross_validation import check_folds, cross_validate, with_photo_features
from .finder import check_aspects, fit_finder, teaches_finder
from .learning import Learned, learn
from .novelty import fit_novelty
from .options import MEASURED, FitOptions
from .probing import probe
from .recipe import Recipe, resolve_recipe
from .samples import second_texts
from .stopping import MAX_ROWS_FOR_EXITS, learn_exits, learn_where_to_stop, unseen_scores
from .summary import summarize
from .task import Task

ROWS_FOR_NOVELTY = 500


def fit_task(task: Task, options: FitOptions) -> FewPromptModel:
    _check(task, options)
    with own_generators(options.torch_device):
        task, options = probe(task, options)
        recipe = resolve_recipe(task, options)
        task = with_photo_features(task, recipe)
        folds = cross_validate(task, recipe)
        return _finish(learn(task, recipe), task, recipe, folds)


def _check(task: Task, options: FitOptions) -> None:
    """Finds the faults that `read_task` cannot, before any model is loaded."""
    if options.cross_validate:
        check_folds(task)
    if options.find_aspects:
        check_aspects(task)
    if not len(task.train):
        asked = {name: getattr(options, name) for name in ("epochs", "learning_rate", "dropout", "find_aspects")}
        asked["rdrop_alpha"] = options.settings.get("rdrop_alpha")
        refuse_arguments("Training with no examples", {name: value or None for name, value in asked.items()})


def _finish(learned: Learned, task: Task, recipe: Recipe, folds: Tensor | None) -> FewPromptModel:
    """Adds what rests on the heads: novelty, calibration, early stopping and the finder. Then it reports and saves."""
    model, options = learned.model, recipe.options
    if not recipe.answers_as_saved:
        fit_novelty(model, task.train, as_dataset(task.unlabeled[:ROWS_FOR_NOVELTY]), options.seed, options.precision)
    task = replace(task, validation=task.validation and with_image_features(model, task.validation))
    validated = calibrate(learned, task, folds, options)
    if not recipe.answers_as_saved or model.config.stop_margin is None or task.class_prior is not None:
        learn_where_to_stop(model, unseen_scores(learned))
        unseen = as_dataset(task.unlabeled[:MAX_ROWS_FOR_EXITS])
        if len(task.train) > len(unseen) and not recipe.prompt.epochs:
            unseen = task.train
        learn_exits(model, list(unseen["text"]), second_texts(unseen), options.precision)
    model.config.update({name: options.settings[name] for name in MEASURED if name in options.settings})
    if model.finder is not None and teaches_finder(task, options):
        model.finder.load_state_dict(fit_finder(model, task, options.precision))
        model.config.finder_is_stale = False
    summarize(learned, task, recipe, validated, folds)
    if options.output_dir is not None:
        model.save_pretrained(options.output_dir, is_main_process=os.environ.get("RANK", "0") == "0")
    return model
