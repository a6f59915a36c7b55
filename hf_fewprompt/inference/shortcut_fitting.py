"""Learns a bag of tokens and exits from a model's answers, and how sure each must be to answer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..estimators.chaining import Judged, cheapest_thresholds, mistake_weights, mistakes_allowed
from ..model.modeling_fewprompt import FewPromptModel, TorchScorer
from ..model.predictor import BatchScorer, Progress
from ..model.readers import Exit
from ..model.rows import Row
from ..model.task_spec import NEVER
from .bag_fitting import fit_bag
from .chain import agrees
from .exits import MIN_ROWS, Place, Recorder, Seen, end_of_first_reader, fit_exit, fit_exit_at_end, places_for_exits
from .shortcuts import Shortcuts
from .teaching import Lesson, teach


class Recording(NamedTuple):
    teacher: BatchScorer
    lesson: Lesson
    seen: dict[Place, Seen]  # Empty for a teacher that is not in PyTorch.


def record(teacher: BatchScorer, rows: Sequence[Row], batch_size: int | None, progress: Progress) -> Recording:
    if not isinstance(teacher, TorchScorer):
        return Recording(teacher, teach(teacher, rows, "auto", batch_size, progress), {})
    recorder = Recorder(teacher, places_for_exits(teacher.model, teacher.model.encoders))
    return Recording(recorder, teach(recorder, rows, "auto", batch_size, progress), recorder.seen())


class ShortcutFitter:
    """Every link is judged on each row as if it had not learned from that one."""

    def __init__(self, recording: Recording) -> None:
        teacher, (_, ids, self.logits, novelty, _), seen = recording
        self.problem, model = teacher.spec.problem, teacher.model if isinstance(teacher, TorchScorer) else None
        embeddings = model and model.get_input_embeddings().weight.detach().cpu()
        self.bag, logits, is_passed = fit_bag(ids, self.logits, novelty, teacher.encoder, embeddings)
        self.may_leave, self.cost = ~is_passed, np.array(list(map(len, ids)), float)
        confidence = np.where(is_passed, -np.inf, self.problem.confidence(self.problem.probabilities(logits)))
        self.by_bag = Judged(confidence, agrees(self.problem, logits, self.logits.numpy()), 0.0)
        self.exits, self.by_exit = dict[Place, Exit](), dict[Place, Judged]()
        if model:
            self._look_into(model, seen)

    def _look_into(self, model: FewPromptModel, seen: dict[Place, Seen]) -> None:
        """A row costs its tokens, times the weights of the layers that it is read by."""
        tokens, spent, end = self.cost.copy(), 0 * self.cost, end_of_first_reader(model)
        for name, encoder in model.encoders.items():
            layer_cost, layers = tokens * encoder.config.hidden_size**2, encoder.config.num_hidden_layers
            for place in places_for_exits(model, [name]):
                if place in seen and len(seen[place].rows) >= MIN_ROWS:
                    self.exits[place], logits = fit_exit(model, seen[place], self.logits)
                    self._judge(place, seen[place].rows, logits, spent + place[1] * layer_cost)
            spent = spent + layers * layer_cost
            if (place := (name, layers)) == end and place in seen:
                self.exits[place], logits, goes_on = fit_exit_at_end(model, seen[place], self.logits)
                self._judge(place, seen[place].rows, logits, spent)
                tokens[seen[place].rows] *= goes_on
        self.cost = spent

    def _judge(self, place: Place, rows: np.ndarray, logits: Tensor, cost: np.ndarray) -> None:
        margins, is_right = np.full(len(cost), -np.inf), np.zeros(len(cost), bool)
        margins[rows] = self.problem.margin(logits).numpy()
        is_right[rows] = agrees(self.problem, logits.numpy(), self.logits[rows].numpy())
        self.by_exit[place] = Judged(np.where(self.may_leave, margins, -np.inf), is_right, cost)

    def shortcuts(self, agreement: float) -> Shortcuts:
        """The cheapest that answer as the teacher does on this share of rows."""
        links, allowed = [self.by_bag, *self.by_exit.values()], mistakes_allowed(len(self.cost), agreement)
        weights = mistake_weights(self.problem, self.logits.numpy())
        min_confidence, *margins = cheapest_thresholds(links, self.cost, weights, allowed)
        for own, margin in zip(self.exits.values(), margins, strict=True):
            own.margin.fill_(margin)
        return Shortcuts(self.bag, min_confidence, {p: own for p, own in self.exits.items() if own.margin < NEVER})
