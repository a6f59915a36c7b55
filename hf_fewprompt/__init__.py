"""Few-shot text classification with prompts, as ordinary Hugging Face models."""

import importlib
from typing import TYPE_CHECKING

from .api import late_registration

if TYPE_CHECKING:
    from . import spark as spark
    from .api.comparing import compare as compare
    from .api.evaluating import evaluate as evaluate
    from .api.loading import load as load
    from .api.predicting import classify_file as classify_file
    from .api.registration import FewPromptConfig as FewPromptConfig
    from .api.registration import FewPromptModel as FewPromptModel
    from .api.registration import FewPromptPipeline as FewPromptPipeline
    from .api.registration import FewPromptProcessor as FewPromptProcessor
    from .apps.labelling_page import label as label
    from .apps.server import serve as serve
    from .evaluation.summarizing import summarize as summarize
    from .exporting.exporter import export as export
    from .fitting.fit import fit as fit
    from .inference.classifier import Cancelled as Cancelled
    from .inference.classifier import Classifier as Classifier
    from .labelling.auditing import audit as audit
    from .labelling.discovering import discover as discover
    from .labelling.suggesting import suggest as suggest
    from .model.errors import FewPromptError as FewPromptError
    from .scikit_learn import FewPromptClassifier as FewPromptClassifier
    from .training.arguments import FewPromptTrainingArguments as FewPromptTrainingArguments
    from .training.collator import FewPromptCollator as FewPromptCollator
    from .training.distilling import distill as distill
    from .training.trainer import FewPromptTrainer as FewPromptTrainer

__version__ = "0.4.0"

# Each name is imported from its module when it is first used.
_MODULES = {
    "Cancelled": "inference.classifier",
    "Classifier": "inference.classifier",
    "FewPromptClassifier": "scikit_learn",
    "FewPromptCollator": "training.collator",
    "FewPromptConfig": "api.registration",
    "FewPromptError": "model.errors",
    "FewPromptModel": "api.registration",
    "FewPromptPipeline": "api.registration",
    "FewPromptProcessor": "api.registration",
    "FewPromptTrainer": "training.trainer",
    "FewPromptTrainingArguments": "training.arguments",
    "audit": "labelling.auditing",
    "classify_file": "api.predicting",
    "compare": "api.comparing",
    "discover": "labelling.discovering",
    "distill": "training.distilling",
    "evaluate": "api.evaluating",
    "export": "exporting.exporter",
    "fit": "fitting.fit",
    "label": "apps.labelling_page",
    "load": "api.loading",
    "serve": "apps.server",
    "suggest": "labelling.suggesting",
    "summarize": "evaluation.summarizing",
}
__all__ = list(_MODULES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "spark":  # It is not in `__all__`, where it would replace a user's own `spark`.
            return importlib.import_module(".spark", __name__)
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)


late_registration.register_when_needed()
