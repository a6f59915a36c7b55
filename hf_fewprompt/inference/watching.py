"""Has a model answer some rows, and keeps their states at each place where it could have an exit."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..model.cascade import for_every_row
from ..model.encoding import Arrays
from ..model.modeling_fewprompt import FewPromptModel, as_tensors
from ..model.predictor import BatchScorer, Progress
from ..model.readers import Exit
from ..model.rows import Row
from ..model.task_spec import PATIENCE, Effort
from ..model.windows import Windows
from .exits import Place, Seen, end_of_first_reader, exits_of, first_label_vectors, with_exits
from .stages import Stage
from .teaching import Lesson, teach
from .traced import TracedScorer
from .windowed import WindowedScorer


class _Observer(Exit):
    """An exit that no row takes."""

    states: Tensor

    def forward(self, states: Tensor) -> Tensor:
        self.states = states
        return super().forward(states)


def _columns(model: FewPromptModel) -> dict[Place, slice]:
    """Where each place's states lie when they are all side by side."""
    sizes = {place: observer.weight.shape[1] for place, observer in exits_of(model).items()}
    return {place: slice(end - sizes[place], end) for place, end in zip(sizes, accumulate(sizes.values()), strict=True)}


class _WatchedStage(Stage):
    """It also carries the states side by side, which are zeros for a row that has not come to a place."""

    carries = (*Stage.carries, "states")

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        earlier = dict(zip(self.carries, inputs[len(self.names) :], strict=False))
        *tally, logits, novelty = super().forward(*(inputs[:-1] if earlier else inputs))
        columns, reader = _columns(self.model), list(self.model.readers)[self.step]
        width = max(own.stop for own in columns.values())
        states = earlier.get("states", 0) + logits.new_zeros(logits.shape[0], width)
        for place, observer in exits_of(self.model).items():
            if place[0] == reader and isinstance(observer, _Observer):
                seen = for_every_row(observer.states, earlier["is_open"]) if earlier else observer.states
                states = states + functional.pad(seen, (columns[place].start, width - columns[place].stop))
        return (*tally, states, logits, novelty)

    @classmethod
    def results(cls, model: FewPromptModel) -> list[str]:
        return ["logits", "novelty", "states"]


class _TorchStages(WindowedScorer):
    """Runs the watched stages as their graph would."""

    def __init__(self, model: FewPromptModel, precision: str) -> None:
        super().__init__(model.config.spec, model.processor, model.device.type)
        self.model, self.precision = model, precision

    def read_window(self, batch: Arrays, effort: Effort | None) -> Sequence[np.ndarray]:
        model, found = self.model, dict[str, Tensor]()
        inputs = as_tensors({**batch, "patience": torch.tensor([PATIENCE[effort or "auto"]])}, model.device)
        with model.evaluating(self.precision):
            for step in range(len(model.readers)):
                if not found or found["is_open"].any():
                    stage = _WatchedStage(model, step, list(inputs))
                    outputs = stage(*inputs.values(), *(found[name] for name in stage.carries if found))
                    found = dict(zip(stage.outputs(), outputs, strict=True))
        return [found[name].float().cpu().numpy() for name in _WatchedStage.results(model)]


class Watched(NamedTuple):
    """A scorer that answers as its model would with no exits. An export has no `model` to look into."""

    scorer: BatchScorer
    model: FewPromptModel | None = None

    def record(
        self, rows: Sequence[Row], effort: Effort, batch_size: int | None, progress: Progress
    ) -> tuple[Lesson, dict[Place, Seen]]:
        """Rows are numbered as in the lesson. A long one has its windows' pooled states, in the first reader alone."""
        lesson, model = teach(self.scorer, rows, effort, batch_size, progress), self.model
        if model is None or lesson.states is None:
            return lesson, {}
        states = {place: lesson.states[:, own] for place, own in _columns(model).items()}
        fits = torch.tensor(list(map(len, lesson.ids))) <= Windows(self.scorer.spec).always_fits
        end, seen = end_of_first_reader(model), {}
        for place, own in states.items():
            if end is None or place[0] == end[0]:
                seen[place] = Seen(np.arange(len(own)), own.clone(), torch.zeros_like(lesson.logits))
            else:
                came = (fits & own.any(1)).nonzero()[:, 0]
                seen[place] = Seen(came.numpy(), own[came], first_label_vectors(model)(states[end][came, None]))
        return lesson._replace(states=None), seen


def watch(model: FewPromptModel, places: Sequence[Place], precision: str | None) -> Watched:
    """It also watches the end of the first reader, if another follows. With no `precision`, the model is traced."""
    labels = len(model.config.labels)
    observers = {place: _Observer(labels, model.encoders[place[0]].config.hidden_size) for place in places}
    if end := end_of_first_reader(model):
        observers[end] = _Observer(*first_label_vectors(model).weight.shape)
    if not observers:
        return Watched(TracedScorer(model) if precision is None else model.scorer(precision), model)
    view = with_exits(model, observers)
    return Watched(TracedScorer(view, _WatchedStage) if precision is None else _TorchStages(view, precision), view)
