"""Learns a bag of tokens and exits from a model's answers, and how sure each must be to answer."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..estimators.chaining import NEVER, Judged, cheapest_thresholds, mistake_weights, mistakes_allowed
from ..model.modeling_fewprompt import FewPromptModel, TorchScorer
from ..model.predictor import BatchScorer, Progress
from ..model.readers import Exit
from ..model.rows import Row
from .bag_fitting import fit_bag
from .chain import agrees
from .exits import Place, Recorder, Seen, fit_exit, places_for_exits
from .shortcuts import Shortcuts
from .teaching import teach

MIN_ROWS_FOR_EXIT = 100


class ShortcutFitter:
    """Every link is judged on each row as if it had not learned from that one."""

    def __init__(self, teacher: BatchScorer, rows: Sequence[Row], batch_size: int | None, progress: Progress) -> None:
        self.problem, embeddings = teacher.spec.problem, None
        if isinstance(teacher, TorchScorer):
            teacher = Recorder(teacher, places_for_exits(teacher.model, teacher.model.encoders))
            embeddings = teacher.model.get_input_embeddings().weight.detach().cpu()
        _, ids, self.logits, novelty, _ = teach(teacher, rows, "auto", batch_size, progress)
        self.bag, logits, is_passed = fit_bag(ids, self.logits, novelty, teacher.encoder, embeddings)
        self.may_leave, self.cost = ~is_passed, np.array(list(map(len, ids)), float)
        confidence = np.where(is_passed, -np.inf, self.problem.confidence(self.problem.probabilities(logits)))
        self.by_bag = Judged(confidence, agrees(self.problem, logits, self.logits.numpy()), 0.0)
        self.exits, self.by_model, self.stop_margin = dict[Place, Exit](), dict[Place | None, Judged](), NEVER
        if isinstance(teacher, Recorder):
            self._look_into(teacher.model, teacher.seen())

    def _look_into(self, model: FewPromptModel, seen: dict[Place | None, Seen]) -> None:
        """A row costs its tokens, times the weights of the layers that it is read by."""
        tokens, spent, came = self.cost, 0 * self.cost, np.ones(len(self.cost), bool)
        self.stop_margin = NEVER if model.config.stop_margin is None else model.config.stop_margin
        for step, (name, encoder) in enumerate(model.encoders.items()):
            if step and None in seen:
                with torch.no_grad():
                    scores = model.readers[name].anticipate(seen[None].so_far.to(model.device))
                self.by_model[None] = self._judged(seen[None].rows, model.calibration(scores).cpu(), spent)
                came = self.by_model[None].confidence < self.stop_margin
            layer_cost = came * tokens * encoder.config.hidden_size**2
            for place in places_for_exits(model, [name]):
                if place in seen and len(seen[place].rows) >= MIN_ROWS_FOR_EXIT:
                    self.exits[place], logits = fit_exit(model, seen[place], self.logits)
                    self.by_model[place] = self._judged(seen[place].rows, logits, spent + place[1] * layer_cost)
            spent = spent + encoder.config.num_hidden_layers * layer_cost
        self.cost = spent

    def _judged(self, rows: np.ndarray, logits: Tensor, cost: np.ndarray) -> Judged:
        margins, is_right = np.full(len(cost), -np.inf), np.zeros(len(cost), bool)
        margins[rows] = self.problem.margin(logits).numpy()
        is_right[rows] = agrees(self.problem, logits.numpy(), self.logits[rows].numpy())
        return Judged(np.where(self.may_leave, margins, -np.inf), is_right, cost)

    def shortcuts(self, agreement: float) -> Shortcuts:
        """The cheapest that answer as the teacher does on this share of rows."""
        links, allowed = [self.by_bag, *self.by_model.values()], mistakes_allowed(len(self.cost), agreement)
        weights = mistake_weights(self.problem, self.logits.numpy())
        min_confidence, *thresholds = cheapest_thresholds(links, self.cost, weights, allowed)
        margins = dict(zip(self.by_model, thresholds, strict=True))
        for place, own in self.exits.items():
            own.margin.fill_(margins[place])
        exits = {place: own for place, own in self.exits.items() if margins[place] < NEVER}
        return Shortcuts(self.bag, min_confidence, exits, min(margins.get(None, NEVER), self.stop_margin))
