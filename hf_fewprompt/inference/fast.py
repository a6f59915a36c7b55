"""Finds the quickest way through many rows that still answers as the model does, and keeps it for the next run."""

import hashlib
import logging
import math
import random
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from huggingface_hub import constants
from safetensors import SafetensorError
from safetensors.torch import save
from torch import Tensor
from tqdm.auto import tqdm

from ..estimators.stopping import LEAST_MARGIN, margin_errors
from ..model.modeling_fewprompt import TorchScorer
from ..model.predictor import BatchScorer, Predictor, Progress
from ..model.problem import Problem
from ..model.rows import Row, Rows
from .chain import Chain, agrees
from .exits import places_for_exits
from .shortcut_fitting import ShortcutFitter
from .shortcuts import Shortcuts
from .traced import in_int8
from .watching import Watched, watch

logger = logging.getLogger(__name__)

MIN_AGREEMENT = 0.97
# The share of rows that may differ, by plan. The first leaves room for chance. If its check fails, the next is tried.
MISTAKES = (0.023, 0.016, 0.01)
TAUGHT_ROWS, HELD_BACK_ROWS, HELD_BACK_SHARE = 6000, 1000, 0.25
# Of long texts and of small files, fewer are drawn.
MOST_CHARACTERS, MOST_SHARE, LEAST_ROWS = 4_000_000, 0.25, 2000
SHARE_TO_FIND_IN = 0.1  # Finding aspects is slow, and these texts are read twice.
KEPT_IN = ("hf_fewprompt", "fast", "2")  # The last changes with the layout of the file.
# Links that were kept are learned again if the bag now answers less than this share of what it did.
STILL_USEFUL = 0.8


class Check(NamedTuple):
    """How a chain answers the rows that were held back."""

    chain: Chain
    agreement: float
    bag_share: float
    uses_int8: bool


class Quickest(NamedTuple):
    chain: Chain
    digest: str  # Of all that can change an answer, beyond the model itself.


def draw_rows(predictor: Predictor, count: int, take: Callable[[list[int]], Rows]) -> list[Row]:
    """Distinct random rows that have a text, as the scorer gets them. The most repeated come last."""
    size, finds = min(count, TAUGHT_ROWS + HELD_BACK_ROWS), predictor.finds_in(take([]))
    places = random.Random(0).sample(range(count), min(size, int(SHARE_TO_FIND_IN * count)) if finds else size)
    rows = take(sorted(places))
    cleaned = [row for row in (predictor.mentions(rows).rows if finds else rows).cleaned(predictor.spec) if row.text]
    random.Random(0).shuffle(cleaned)
    copies = Counter(row[:2] for row in cleaned)
    fitting = MOST_CHARACTERS * len(cleaned) // max(1, sum(len(row.text) for row in cleaned))
    distinct = sorted({row[:2]: row for row in cleaned}.values(), key=lambda row: copies[row[:2]])
    return distinct[-min(size, max(LEAST_ROWS, min(fitting, int(MOST_SHARE * count)))) :]


def share_changed(problem: Problem, exact: Tensor, rough: Tensor) -> float:
    """Of answers, by rounding. A count of so few would be noisy, so each close call's error meets every margin.

    A row with a wider margin may have left at an exit, and would differ for that reason.
    """
    margins, errors = problem.margin(exact).numpy(), margin_errors(problem, exact, rough)
    return float((margins[:, None] < errors[margins <= max(LEAST_MARGIN, np.quantile(margins, 0.05))]).mean() / 2)


class Search:
    """The model answers some of the rows at once. Those are held back, and every plan is checked on them."""

    def __init__(self, model: BatchScorer, rows: list[Row], batch_size: int | None, progress: Progress) -> None:
        count = min(HELD_BACK_ROWS, int(HELD_BACK_SHARE * len(rows)))
        self.model, self.held_back, self.taught = model, rows[:count], rows[count:]
        self.batch_size, self.progress = batch_size, progress
        self.answers, self.int8 = model.score(self.held_back, "auto", batch_size, progress), in_int8(model)

    def check(self, shortcuts: Shortcuts, uses_int8: bool) -> Check:
        links = shortcuts.links(self.model, self.int8 if uses_int8 else None)
        chain = Chain(self.model.spec, links, finder=self.model)
        found = chain.score(self.held_back, "auto", self.batch_size, lambda count: self.progress(0))
        is_flagged_alike = np.equal(found.details["is_unlike"], self.answers.details["is_unlike"])
        agreement = (agrees(chain.spec.problem, found.logits, self.answers.logits) & is_flagged_alike).mean()
        return Check(chain, float(agreement), float(np.mean(np.equal(found.details["link"], 0))), uses_int8)

    def kept(self, file: Path) -> tuple[Shortcuts, Check] | None:
        """What an earlier run left, if it suits these rows as well as it did those."""
        try:
            shortcuts, notes = Shortcuts.load(file)
        except (OSError, SafetensorError):
            return None
        if 2 * notes["rows"] < len(self.taught):
            return None
        check = self.check(shortcuts, bool(notes["uses_int8"] and self.int8))
        is_good = check.agreement >= MIN_AGREEMENT and check.bag_share >= STILL_USEFUL * notes["bag_share"]
        return (shortcuts, check) if is_good else None

    def teacher(self) -> tuple[Watched, float]:
        """The model in int8 and the share of answers that this changes, or else the model as it is and infinity."""
        if not isinstance(model := self.model, TorchScorer):
            return Watched(model), math.inf
        places = places_for_exits(model.model, model.model.encoders)
        if self.int8 is not None:
            watched = watch(self.int8, places, None)
            rough = watched.scorer.score(self.held_back, "auto", self.batch_size, lambda count: self.progress(0))
            changed = share_changed(model.spec.problem, *map(torch.from_numpy, (self.answers.logits, rough.logits)))
            if changed <= MISTAKES[0]:
                return watched, changed
        return watch(model.model, places, model.precision), math.inf

    def learn(self) -> tuple[Shortcuts, Check] | None:
        watched, changed = self.teacher()
        recorded = watched.record(self.taught, "auto", self.batch_size, self.progress)
        del watched  # Its graph, and then its states, would add to the peak of memory.
        fitter = ShortcutFitter(self.model, *recorded)
        del recorded
        return self.best_plan(fitter, changed)

    def best_plan(self, fitter: ShortcutFitter, changed: float) -> tuple[Shortcuts, Check] | None:
        """int8 saves more than the links do, so it is given up last."""
        with_int8 = [(mistakes - changed, True) for mistakes in MISTAKES if changed <= mistakes]
        for mistakes, uses_int8 in with_int8 + [(mistakes, False) for mistakes in MISTAKES]:
            shortcuts = fitter.shortcuts(1 - mistakes)
            if (check := self.check(shortcuts, uses_int8)).agreement >= MIN_AGREEMENT:
                return shortcuts, check
        return None


def quickest(
    model: BatchScorer, rows: list[Row], name: str | None, batch_size: int | None, watcher: Progress | None
) -> Quickest | None:
    """`None` if nothing cheaper agrees well enough.

    Args:
        rows: Drawn from those to be answered.
        name: The model's own, under which the links are kept.
    """
    with tqdm(desc="Learning from the model", total=len(rows), delay=2, leave=False, disable=bool(watcher)) as bar:
        search = Search(model, rows, batch_size, (lambda count: watcher(0)) if watcher else bar.update)
        file = Path(constants.HF_ASSETS_CACHE, *KEPT_IN, f"{name}.safetensors") if name else None
        kept = search.kept(file) if file else None
        if (found := kept or search.learn()) is None:
            logger.warning(
                f"No faster way agrees with the model on {MIN_AGREEMENT:.0%} of these rows, so it reads all."
            )
            return None
    shortcuts, check = found
    uses_int8 = check.uses_int8
    origin = "of an earlier run are used" if kept else f"were learned from {len(search.taught):,} rows"
    logger.info(
        f"Cheaper links {origin}. They agree with the full model on {check.agreement:.1%} of "
        f"{len(search.held_back):,} rows held back. A bag of tokens answers {check.bag_share:.0%} of those, and the "
        f"model the rest{', in int8' * uses_int8}{', up to the first layer where it is sure' * bool(shortcuts.exits)}."
    )
    if file and not kept:
        try:
            shortcuts.save(file, {"rows": len(search.taught), "bag_share": check.bag_share, "uses_int8": uses_int8})
            logger.info(f"They are kept for the next run in {file}.")
        except OSError as error:
            logger.warning(f"They could not be kept for the next run: {error}")
    return Quickest(check.chain, hashlib.sha256(save(shortcuts.tensors()) + bytes(uses_int8)).hexdigest())
