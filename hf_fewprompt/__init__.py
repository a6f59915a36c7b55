"""Few-shot text classification with prompts, as ordinary Hugging Face models."""

import importlib
import sys
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .fitting.fit import fit
    from .model.configuration_fewprompt import FewPromptConfig
    from .model.errors import FewPromptError
    from .model.modeling_fewprompt import FewPromptModel
    from .model.pipeline_fewprompt import FewPromptPipeline
    from .model.processing_fewprompt import FewPromptProcessor
    from .scikit_learn import FewPromptClassifier
    from .training.arguments import FewPromptTrainingArguments
    from .training.collator import FewPromptCollator
    from .training.trainer import FewPromptTrainer

__version__ = "0.1.0"
__all__ = [
    "FewPromptClassifier",
    "FewPromptCollator",
    "FewPromptConfig",
    "FewPromptError",
    "FewPromptModel",
    "FewPromptPipeline",
    "FewPromptProcessor",
    "FewPromptTrainer",
    "FewPromptTrainingArguments",
    "fit",
]
_MODULES = {
    "FewPromptClassifier": "scikit_learn",
    "FewPromptCollator": "training.collator",
    "FewPromptTrainer": "training.trainer",
    "FewPromptTrainingArguments": "training.arguments",
    "fit": "fitting.fit",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES.get(name, 'registration')}", __name__), name)


# Registering imports torch, which takes seconds; the command puts that off so that --help is instant.
if Path(sys.argv[0]).stem != "fewprompt" and ("-m", __name__) not in pairwise(sys.orig_argv):
    importlib.import_module(".registration", __name__)
