"""Tunes each reader once as `fit` does, and keeps its features of dev rows before, halfway and after."""

from dataclasses import replace
from typing import Any

import torch

from hf_fewprompt.fitting.building import build
from hf_fewprompt.fitting.options import FitOptions
from hf_fewprompt.fitting.reading import read_views, targets_of
from hf_fewprompt.fitting.recipe import resolve_recipe
from hf_fewprompt.fitting.task import read_task
from hf_fewprompt.fitting.tuning import tune_and_read

from .data import Rows
from .frozen import as_texts


def read_tuned(examples: Rows, dev: Rows, **given: Any) -> dict[str, Any]:
    """`features` and `dev` are by the share of the tuning that is kept, and then by reader."""
    task = read_task(examples, options := FitOptions(**given))
    recipe = resolve_recipe(task, options)
    recipe = replace(recipe, prompt=recipe.prompt._replace(kept=1.0), sentence=recipe.sentence._replace(kept=1.0))
    start = build(task, recipe)
    adapters = [part for name, part in start.model.named_parameters() if ".lora_" in name]
    before = [part.detach().clone() for part in adapters]
    features = {1.0: tune_and_read(start, task, recipe)}
    features[0.0] = {
        name: replace(f, examples=f.before_tuning, untuned=None, epochs=0) for name, f in features[1.0].items()
    }

    def read(rows: Any) -> dict[str, torch.Tensor]:
        return {name: read_views(start.model, rows, "auto", name) for name in start.model.encoders}

    found = {1.0: read(as_texts(dev))}
    for part, earlier in zip(adapters, before, strict=True):
        part.data.lerp_(earlier, 0.5)
    found[0.5] = read(as_texts(dev))
    features[0.5] = {name: replace(features[1.0][name], examples=rows) for name, rows in read(task.train).items()}
    return {"features": features, "dev": found, "targets": targets_of(task.train, task.labels)}
