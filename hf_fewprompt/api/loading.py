"""Loads any kind of model for prediction, with only the libraries that its kind needs."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from ..hub.located import LocatedModel, local_backbones
from ..hub.locating import locate_model
from ..inference.classifier import Classifier
from ..inference.kernel_caches import limit_kernel_caches
from ..inference.links import load_scorer, spec_at
from ..inference.onnx_scorer import OnnxScorer
from ..model.encoding import Limits
from ..model.errors import FewPromptError, refuse_arguments, require_choice
from ..model.predictor import BatchScorer
from ..model.task_spec import EFFORTS, PRECISIONS, Effort, Precision, require_labels

if TYPE_CHECKING:
    from .modeling import FewPromptModel

Model: TypeAlias = "str | os.PathLike[str] | Classifier | FewPromptModel"


def load(
    model: Model,
    *,
    device: str | None = None,
    precision: Precision = "auto",
    effort: Effort | None = None,
    batch_size: int | None = None,
) -> Classifier:
    """Loads a model for prediction. An export needs neither torch nor transformers.

    Args:
        model: The folder or Hub id of a checkpoint, an export or a chain; a starter's name; or a `FewPromptModel`.
        device: "cpu", "cuda" or "mps". By default, a GPU if there is one.
        precision: "fp32", "bf16", or "auto" for bf16 where the hardware has it.
        effort: "low" for the fastest reader alone, "auto" to stop as soon as a row is clear, or "high" for every
            reader. In a chain, "low" never asks the teacher, and "high" asks it alone.
        batch_size: The most rows in a batch. By default, as many as suit the device and their length.

    Returns:
        A `Classifier`, whose `classify` answers rows.

    Example:
        >>> import hf_fewprompt
        >>> classifier = hf_fewprompt.load("out/reviews", effort="high")
        >>> classifier.spec.labels
        ('negative', 'positive')
    """
    return Loader(model, device, precision, effort, batch_size).load()


@dataclass
class Loader:
    """Knows a model's task before the model is loaded, so that bad rows and options are refused at once."""

    model: Model
    device: str | None = None
    precision: Precision = "auto"
    effort: Effort | None = None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        require_choice("precision", self.precision, PRECISIONS)
        require_choice("effort", self.effort, (None, *EFFORTS))
        Limits.of(self.batch_size)
        self.ready, self.located = self._loaded(), None
        if self.ready is None:
            self.located = locate_model(str(self.model))
            self.spec, self.reads = spec_at(self.located, self.effort), self.located.reads
        else:
            self.located, self.spec, module = self.ready.located, self.ready.spec, self.ready.model
            self.reads = self.located.reads if self.located else []
            if module is not None:
                self.reads += map(Path, filter(None, [module.name_or_path]))
                self.reads += local_backbones(module.config.to_dict())
        require_labels(self.spec.labels)

    def _loaded(self) -> Classifier | None:
        if isinstance(self.model, str | os.PathLike):
            return None
        if isinstance(self.model, Classifier):
            options = {name: getattr(self, name) for name in ("device", "effort", "batch_size")}
            refuse_arguments("A model that is loaded already", options | {"precision": self.precision != "auto"})
            return self.model
        if not hasattr(self.model, "scorer"):
            raise FewPromptError(f"A model is a name, a Classifier or a FewPromptModel, not {type(self.model)}.")
        refuse_arguments("A model that is loaded already", {"device": self.device})
        return Classifier(self.model.scorer(self.precision), self.effort, self.batch_size)

    def load(self) -> Classifier:
        if self.ready is not None or self.located is None:
            return self.ready  # type: ignore[return-value]
        scorer = load_scorer(self.located, self.effort, lambda link: load_alone(link, self.device, self.precision))
        classifier = Classifier(scorer, self.effort, self.batch_size)
        classifier.located, classifier.precision = self.located, self.precision
        return classifier

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[LocatedModel]:
        """The model's files. One that has none is saved for a while, and stays as it is."""
        if self.located is not None:
            if self.located.has_changed:
                raise FewPromptError(f"{self.located.folder} has changed since the model was loaded; load it again.")
            yield self.located
            return
        with tempfile.TemporaryDirectory() as scratch:
            self.load().model.save_pretrained(scratch)  # type: ignore[union-attr]
            yield locate_model(scratch)


def load_alone(located: LocatedModel, device: str | None, precision: Precision) -> BatchScorer:
    """Of a chain, the student."""
    if located.kind == "onnx":
        if device not in (None, "auto", "cpu"):
            raise FewPromptError(f"An exported model runs on the CPU, not on {device!r}.")
        return OnnxScorer(located.folder, located.own_spec)
    limit_kernel_caches()
    from .torch_loading import load_checkpoint, load_student

    return (load_student if located.kind == "student" else load_checkpoint)(located, device, precision)
