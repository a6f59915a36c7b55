"""Loads checkpoints and students in PyTorch, for prediction alone."""

import torch
from transformers import AutoModelForSequenceClassification, PreTrainedConfig

from ..hub.located import LocatedModel
from ..inference.student import Student, StudentScorer, prepare_for_prediction
from ..model.backbones import quiet_transformers, read_tokenizer
from ..model.checkpoints import choose_device
from ..model.modeling_fewprompt import TorchScorer, uses_bf16
from ..model.processing_fewprompt import FewPromptProcessor
from .registration import FewPromptModel


def load_checkpoint(located: LocatedModel, device: str | None, precision: str) -> TorchScorer:
    place = choose_device(device)
    model = FewPromptModel.from_pretrained(located.folder, dtype=torch.float32).merge_and_unload(overwrite=True)
    encoders = [encoder.base_model for encoder in model.encoders.values()]
    encoders += [model.image_model] * any(reader.reads == "image" for reader in model.readers.values())
    prepare_for_prediction(model, encoders, place, precision)
    if uses_bf16(place, precision):  # These would keep the backbone's file mapped, with the merged fp32 weights in it.
        for parameter in (parameter for parameter in model.parameters() if parameter.dtype == torch.float32):
            parameter.data = parameter.data.clone()
    return model.scorer(precision)


def load_student(located: LocatedModel, device: str | None, precision: str) -> StudentScorer:
    place, tokenizer = choose_device(device), read_tokenizer(located.folder, config=PreTrainedConfig())
    with quiet_transformers():
        classifier = AutoModelForSequenceClassification.from_pretrained(located.folder, use_kernels=False)
    processor = FewPromptProcessor(tokenizer, located.own_spec)
    return StudentScorer(Student(classifier, tokenizer), processor, place, precision)
