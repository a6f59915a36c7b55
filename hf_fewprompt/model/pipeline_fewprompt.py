"""The "image-text-classification" and "aspect-finding" pipelines, which format what the `Predictor` returns."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from huggingface_hub import CommitInfo
from torch import Tensor
from transformers import Pipeline, PreTrainedModel, PreTrainedTokenizerBase

from .errors import FewPromptError, refuse_arguments, require_choice
from .predictor import BLOCK_ROWS, Answer
from .rows import Rows, title_columns

FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "softmax": lambda logits: logits.softmax(-1),
    "sigmoid": lambda logits: logits.sigmoid(),
    "none": lambda logits: logits,
}
_NAME = "The image-text-classification pipeline"
_PREPROCESSORS = ("processor", "image_processor", "feature_extractor", "video_processor")
Parameters = tuple[dict[str, Any], dict[str, Any], dict[str, Any]]


class FewPromptPipeline(Pipeline):
    """Classifies `{"text": ..., "image": ..., "aspect": ...}`, where image and aspect are optional.

    Answers like the text-classification pipeline, whose `top_k` and `function_to_apply` it takes. If a row is blank,
    is cut at the model's limit, is out of scope, or has a photo that cannot be used, its answer has a `"warning"`.
    """

    model: Any
    # The model carries its own.
    _load_processor = _load_image_processor = _load_video_processor = False  # type: ignore[assignment]
    _load_feature_extractor = _load_tokenizer = False  # type: ignore[assignment]

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase | None = None, **kwargs: Any) -> None:
        own: Any = model.processor
        if tokenizer is not None and not (
            hasattr(tokenizer, "get_vocab") and tokenizer.get_vocab().items() <= own.tokenizer.get_vocab().items()
        ):
            raise FewPromptError(f"{_NAME} reads with the model's own tokenizer: leave out 'tokenizer'.")
        refuse_arguments(_NAME, {name: kwargs[name] for name in _PREPROCESSORS if kwargs.get(name, own) is not own})
        kwargs.pop("local_files_only", None)  # `pipeline` has acted on it, and passes it on all the same.
        self.batch_size = kwargs.get("batch_size")
        super().__init__(model, own.tokenizer, **kwargs)

    def _sanitize_parameters(self, **options: Any) -> Parameters:
        # Padding changes no score, and the model always cuts a text at its own limit.
        refuse_arguments(_NAME, options, accepted=("top_k", "function_to_apply", "padding", "truncation"))
        require_choice("truncation", options.get("truncation"), (None, True, "longest_first"))
        answering = {}
        if "top_k" in options:
            top_k = answering["top_k"] = options["top_k"]
            if top_k is not None and not (isinstance(top_k, int) and top_k > 0):
                raise FewPromptError(f"top_k must be 1 or more, or None for every label, not {top_k!r}.")
        if (function := options.get("function_to_apply")) is not None:
            answering["function_to_apply"] = str(getattr(function, "value", function)).lower()
            require_choice("function_to_apply", answering["function_to_apply"], FUNCTIONS)
        return {}, {}, answering

    def __call__(self, inputs: object, *args: object, **kwargs: Any) -> Any:
        if args:
            raise FewPromptError(f'{_NAME} takes one input: give a photo as {{"text": ..., "image": ...}}.')
        usual = self.batch_size or (BLOCK_ROWS if isinstance(inputs, list) else 1)  # Others may be streams.
        answer = super().__call__(inputs, **{**kwargs, "batch_size": kwargs.get("batch_size") or usual})
        return [answer] if isinstance(inputs, str | Mapping) and isinstance(answer, dict) else answer

    def preprocess(self, input_: object, **unused: object) -> dict[str, Any]:
        if not isinstance(input_, str | Mapping):
            raise FewPromptError('Each input must be a text, or a dict with "text" and perhaps "image" and "aspect".')
        spec = self.model.processor.spec
        rows = self.model.processor.read_rows(replace(spec, columns=title_columns(spec.columns)), [input_])
        return {"cells": tuple(cells and cells[0] for cells in rows)}

    def _forward(self, input_tensors: dict[str, Any], **unused: object) -> Any:
        is_batch = isinstance(cells := input_tensors["cells"], list)
        rows = Rows(*zip(*(cells if is_batch else [cells]), strict=True))
        scores = self.model.predictor(precision="fp32").score(rows, lambda count: None).with_unlike_warnings()
        warnings = [scores.warnings.get(row, "") for row in range(len(rows.texts))]
        return {"logits": torch.from_numpy(scores.logits), "warning": warnings if is_batch else warnings[0]}

    def postprocess(self, model_outputs: Mapping[str, Any], **options: Any) -> Any:
        logits, config = model_outputs["logits"][0], self.model.config
        scores = FUNCTIONS[options.get("function_to_apply", config.problem.activation)](logits).tolist()
        note = {"warning": model_outputs["warning"]} if model_outputs["warning"] else {}
        ranked, labels = logits.argsort(descending=True, stable=True).tolist(), config.labels
        answers: list[Answer] = [{"label": labels[index], "score": scores[index], **note} for index in ranked]
        answers = [{"label": None, "score": None, **note}] if logits.isnan().any() else answers
        return answers[: options["top_k"]] if "top_k" in options else answers[0]

    def save_pretrained(self, save_directory: str | os.PathLike, **kwargs: object) -> None:
        """A checkpoint holds everything that the pipeline needs."""
        self.model.save_pretrained(save_directory, **kwargs)

    def push_to_hub(self, repo_id: str, **kwargs: object) -> CommitInfo:  # type: ignore[override]
        return self.model.push_to_hub(repo_id, **kwargs)


class AspectFindingPipeline(FewPromptPipeline):
    """For each text, a list of its aspects: `{"term", "start", "end", "label", "confidence"}`."""

    def _sanitize_parameters(self, **options: object) -> Parameters:
        refuse_arguments("The aspect-finding pipeline", options)
        return {}, {}, {}

    def __call__(self, inputs: object, *args: object, batch_size: int | None = None, **kwargs: object) -> Any:
        if args:
            raise FewPromptError("The aspect-finding pipeline takes one input: a text, or a list of texts.")
        self._sanitize_parameters(**kwargs)
        found = self.model.find_aspects(inputs, batch_size=batch_size or self.batch_size, precision="fp32")
        return found[0] if isinstance(inputs, str | Mapping) else found
