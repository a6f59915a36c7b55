"""Loads a located model for prediction, with only the libraries that its kind needs."""

from dataclasses import replace

from ..hub.locating import LocatedModel
from ..hub.sidecar import TaskDescription
from ..model.errors import require_choice
from ..model.safe_folder import BAG, SIDECAR
from ..model.stopping import EFFORTS
from .bag import Bag
from .chain import Chain, Link
from .classifier import Classifier


def load_classifier(
    located: LocatedModel, device: str | None = None, precision: str = "auto", effort: str | None = None
) -> Classifier:
    """In a chain, a low `effort` never asks the teacher, and a high one asks it alone."""
    require_choice("effort", effort, (None, *EFFORTS))
    thresholds, teacher = located.task.links, located.teacher
    if not thresholds:
        return load_alone(located, device, precision, effort)
    if teacher is not None and effort == "high":
        return replace(load_classifier(teacher, device, precision, effort), located=located)
    student, links = load_alone(located, device, precision), []
    if "bag" in thresholds and effort != "high":
        bag = Classifier(student.located, student.processor, Bag.load(located.folder / BAG))
        links.append(Link(bag, thresholds["bag"]))
    if teacher is None or effort == "low":
        return Chain.of(located, [*links, Link(student)])
    return Chain.of(
        located, [*links, Link(student, thresholds["student"]), Link(load_classifier(teacher, device, precision))]
    )


def load_alone(
    located: LocatedModel, device: str | None = None, precision: str = "auto", effort: str | None = None
) -> Classifier:
    """Of a chain, the student."""
    if located.teacher is not None:
        located = LocatedModel(located.folder, TaskDescription.load(located.folder / SIDECAR))
    if located.task.kind == "onnx":
        from .onnx_models import load_export

        return load_export(located, device, effort)
    from .torch_models import load_checkpoint, load_student

    if located.task.kind == "student":
        return load_student(located, device, precision)
    return load_checkpoint(located, device, precision, effort)
