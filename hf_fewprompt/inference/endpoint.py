"""Loads an export for its own handler, where nothing but ONNX Runtime can run a model."""

from pathlib import Path

from ..hub.located import LocatedModel, model_in
from ..model.errors import FewPromptError
from ..model.predictor import Predictor
from ..model.task_spec import Effort
from .links import load_scorer
from .onnx_scorer import OnnxScorer


def load_export(folder: Path, effort: Effort | None = None) -> Predictor:
    return Predictor(load_scorer(model_in(folder.expanduser()), effort, _load_alone), effort)


def _load_alone(located: LocatedModel) -> OnnxScorer:
    if located.kind != "onnx":
        raise FewPromptError(f"{located.folder} holds a model that is not exported: run `fewprompt export` on it.")
    return OnnxScorer(located.folder, located.own_spec)
