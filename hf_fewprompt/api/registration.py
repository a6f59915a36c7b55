"""Registers our classes with transformers' Auto classes, so that checkpoints load with no remote code."""

from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoProcessor
from transformers.pipelines import PIPELINE_REGISTRY

from ..model.pipeline_fewprompt import AspectFindingPipeline, FewPromptPipeline
from .modeling import FewPromptConfig, FewPromptModel, FewPromptProcessor

__all__ = ["FewPromptConfig", "FewPromptModel", "FewPromptPipeline", "FewPromptProcessor"]

AutoConfig.register(FewPromptConfig.model_type, FewPromptConfig, exist_ok=True)
AutoModel.register(FewPromptConfig, FewPromptModel, exist_ok=True)
AutoModelForSequenceClassification.register(FewPromptConfig, FewPromptModel, exist_ok=True)
AutoProcessor.register(FewPromptConfig, FewPromptProcessor, exist_ok=True)
PIPELINE_REGISTRY.register_pipeline("image-text-classification", pipeline_class=FewPromptPipeline, pt_model=AutoModel)
PIPELINE_REGISTRY.register_pipeline("aspect-finding", pipeline_class=AspectFindingPipeline, pt_model=AutoModel)
