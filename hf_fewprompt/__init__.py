"""Few-shot text classification with prompts, as ordinary Hugging Face models."""

from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoProcessor
from transformers.pipelines import PIPELINE_REGISTRY

from .model.configuration_fewprompt import FewPromptConfig
from .model.errors import FewPromptError
from .model.modeling_fewprompt import FewPromptModel
from .model.pipeline_fewprompt import FewPromptPipeline
from .model.processing_fewprompt import FewPromptProcessor
from .training.trainer import FewPromptTrainer, FewPromptTrainingArguments
