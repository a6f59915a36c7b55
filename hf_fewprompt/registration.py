"""Registers our classes with transformers' Auto classes, so that checkpoints load with no remote code."""

from typing import Any

from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoProcessor
from transformers.pipelines import PIPELINE_REGISTRY

from .hub.locating import resolve_checkpoint
from .model.configuration_fewprompt import FewPromptConfig
from .model.errors import FewPromptError
from .model.modeling_fewprompt import FewPromptModel
from .model.pipeline_aspects import AspectFindingPipeline
from .model.pipeline_fewprompt import FewPromptPipeline
from .model.processing_fewprompt import FewPromptProcessor

__all__ = ["FewPromptConfig", "FewPromptError", "FewPromptModel", "FewPromptPipeline", "FewPromptProcessor"]


def _full_answers(*arguments: Any, **options: Any) -> list[dict[str, Any]]:
    from .inference.full_answers import full_answers  # Late, because it needs this module, and SciPy.

    return full_answers(*arguments, **options)


AutoConfig.register(FewPromptConfig.model_type, FewPromptConfig, exist_ok=True)
AutoModel.register(FewPromptConfig, FewPromptModel, exist_ok=True)
AutoModelForSequenceClassification.register(FewPromptConfig, FewPromptModel, exist_ok=True)
AutoProcessor.register(FewPromptConfig, FewPromptProcessor, exist_ok=True)
PIPELINE_REGISTRY.register_pipeline("image-text-classification", pipeline_class=FewPromptPipeline, pt_model=AutoModel)
PIPELINE_REGISTRY.register_pipeline("aspect-finding", pipeline_class=AspectFindingPipeline, pt_model=AutoModel)
FewPromptConfig.pipeline_is_installed = True
FewPromptModel.full_answers = staticmethod(_full_answers)
FewPromptModel.resolve_name = staticmethod(resolve_checkpoint)
