"""Loads the links of a chain, for the installed package and for the code that an export carries."""

from collections.abc import Callable
from dataclasses import replace

from ..hub.located import LocatedModel
from ..model.predictor import BatchScorer, Scorer
from ..model.safe_folder import BAG
from ..model.task_spec import Effort, TaskSpec
from .bag import Bag, BagScorer
from .chain import Chain, Link

LoadAlone = Callable[[LocatedModel], BatchScorer]  # Loads a folder's own network: of a chain, the student.


def spec_at(located: LocatedModel, effort: Effort | None) -> TaskSpec:
    """Only a chain's teacher can tell rows that are out of scope, and a low effort never asks it."""
    return replace(located.spec, measures_novelty=False) if located.teacher and effort == "low" else located.spec


def load_scorer(located: LocatedModel, effort: Effort | None, load_alone: LoadAlone) -> Scorer:
    links = _links(located, effort, load_alone)
    return Chain(spec_at(located, effort), links) if located.teacher or len(links) > 1 else links[0].scorer


def _links(located: LocatedModel, effort: Effort | None, load_alone: LoadAlone) -> list[Link]:
    """Only those that this effort asks are loaded."""
    if located.teacher is not None and effort == "high":
        return _links(located.teacher, effort, load_alone)
    own = load_alone(located)
    links = [Link(own, located.links.get("student", 0.0))]
    if "bag" in located.links and effort != "high":
        links.insert(0, Link(BagScorer(Bag.load(located.folder / BAG), own.encoder), located.links["bag"]))
    return links + (_links(located.teacher, effort, load_alone) if located.teacher and effort != "low" else [])
