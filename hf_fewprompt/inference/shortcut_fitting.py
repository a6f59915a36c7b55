"""Learns a bag of tokens and exits from a model's answers, and how sure each must be to answer."""

import numpy as np
from torch import Tensor

from ..estimators.chaining import Judged, cheapest_thresholds, mistake_weights, mistakes_allowed
from ..model.modeling_fewprompt import FewPromptModel, TorchScorer
from ..model.predictor import BatchScorer
from ..model.readers import Exit
from ..model.task_spec import NEVER
from .bag_fitting import fit_bag
from .chain import agrees
from .exits import (
    MIN_ROWS,
    Place,
    Seen,
    end_of_first_reader,
    fit_exit,
    fit_exit_at_end,
    places_for_exits,
    skips_novelty,
)
from .shortcuts import Shortcuts
from .teaching import Lesson

SET_ASIDE = 3  # Mistakes for each link. Among so many, some threshold always happens to fit these rows too well.


class ShortcutFitter:
    """Every link is judged on each row as if it had not learned from that one. To lose a row's flag is a mistake."""

    def __init__(self, teacher: BatchScorer, lesson: Lesson, seen: dict[Place, Seen]) -> None:
        model = teacher.model if isinstance(teacher, TorchScorer) else None
        self.problem, ids, self.logits = teacher.spec.problem, lesson.ids, lesson.logits
        embeddings = model.get_input_embeddings().weight.detach().cpu() if model else None
        self.bag, logits, self.is_passed = fit_bag(ids, self.logits, lesson.novelty, teacher.encoder, embeddings)
        self.is_flagged, self.cost = lesson.is_flagged, np.array(list(map(len, ids)), float)
        confidence = self.problem.confidence(self.problem.probabilities(logits))
        self.by_bag = self._without_novelty(Judged(confidence, agrees(self.problem, logits, self.logits.numpy()), 0.0))
        self.exits, self.by_exit = dict[Place, Exit](), dict[Place, Judged]()
        if model:
            self._look_into(model, seen)

    def _look_into(self, model: FewPromptModel, seen: dict[Place, Seen]) -> None:
        """A row costs its tokens, times the weights of the layers that it is read by."""
        tokens, spent, end = self.cost.copy(), 0 * self.cost, end_of_first_reader(model)
        for name, encoder in model.encoders.items():
            layer_cost, layers = tokens * encoder.config.hidden_size**2, encoder.config.num_hidden_layers
            for place in places_for_exits(model, [name]):
                if len(seen[place].rows) >= MIN_ROWS:
                    self.exits[place], logits = fit_exit(model, seen[place], self.logits)
                    link = self._judged(seen[place].rows, logits, spent + place[1] * layer_cost)
                    self.by_exit[place] = self._without_novelty(link) if skips_novelty(model, place) else link
            spent = spent + layers * layer_cost
            if (place := (name, layers)) == end:
                self.exits[place], logits, goes_on = fit_exit_at_end(model, seen[place], self.logits)
                self.by_exit[place] = self._judged(seen[place].rows, logits, spent)
                tokens *= goes_on
        self.cost = spent

    def _judged(self, rows: np.ndarray, logits: Tensor, cost: np.ndarray) -> Judged:
        margins, is_right = np.full(len(cost), -np.inf), np.zeros(len(cost), bool)
        margins[rows] = self.problem.margin(logits).numpy()
        is_right[rows] = agrees(self.problem, logits.numpy(), self.logits[rows].numpy())
        return Judged(margins, is_right, cost)

    def _without_novelty(self, link: Judged) -> Judged:
        """For a link that cannot flag a row, and so is not shown those that the bag suspects."""
        return Judged(np.where(self.is_passed, -np.inf, link.confidence), link.agrees & ~self.is_flagged, link.cost)

    def shortcuts(self, agreement: float) -> Shortcuts:
        """The cheapest that answer as the teacher does on this share of rows."""
        links, allowed = [self.by_bag, *self.by_exit.values()], mistakes_allowed(len(self.cost), agreement)
        weights = mistake_weights(self.problem, self.logits.numpy())
        min_confidence, *margins = cheapest_thresholds(links, self.cost, weights, allowed, SET_ASIDE)
        for own, margin in zip(self.exits.values(), margins, strict=True):
            own.margin.fill_(margin)
        return Shortcuts(self.bag, min_confidence, {p: own for p, own in self.exits.items() if own.margin < NEVER})
