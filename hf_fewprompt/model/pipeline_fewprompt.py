"""The "image-text-classification" pipeline."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor
from transformers import Pipeline

from .errors import FewPromptError, refuse_arguments, require_choice
from .prediction import UNLIKE
from .rows import read_rows, title_columns

FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "softmax": lambda logits: logits.softmax(-1),
    "sigmoid": lambda logits: logits.sigmoid(),
    "none": lambda logits: logits,
}
_NAME = "The image-text-classification pipeline"
_PREPROCESSORS = ("processor", "image_processor", "feature_extractor", "video_processor")


class FewPromptPipeline(Pipeline):
    """Classifies `{"text": ..., "image": ..., "aspect": ...}`, where image and aspect are optional.

    Answers like the text-classification pipeline, whose `top_k` and `function_to_apply` it takes. If a row is cut at
    the model's limit, is unlike the examples, or has a photo that cannot be used, its answer has a `"warning"`.
    """

    model: Any
    # The model carries its own.
    _load_processor: Any = False
    _load_image_processor: Any = False
    _load_video_processor: Any = False
    _load_feature_extractor: Any = False
    _load_tokenizer: Any = False

    def __init__(self, model: Any, tokenizer: Any = None, **kwargs: Any) -> None:
        own = model.processor
        if tokenizer is not None and not (
            hasattr(tokenizer, "get_vocab") and tokenizer.get_vocab() == own.tokenizer.get_vocab()
        ):
            raise FewPromptError(f"{_NAME} reads with the model's own tokenizer: leave out 'tokenizer'.")
        refuse_arguments(_NAME, {name: kwargs[name] for name in _PREPROCESSORS if kwargs.get(name, own) is not own})
        kwargs.pop("local_files_only", None)  # `pipeline` has acted on it, and passes it on all the same.
        super().__init__(model, own.tokenizer, **kwargs)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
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

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if args:
            raise FewPromptError(f'{_NAME} takes one input: give a photo as {{"text": ..., "image": ...}}.')
        answer = super().__call__(inputs, **kwargs)
        return [answer] if isinstance(inputs, str | Mapping) and isinstance(answer, dict) else answer

    def preprocess(self, input_: Any, **unused: Any) -> dict[str, Any]:
        if not isinstance(input_, str | Mapping):
            raise FewPromptError('Each input must be a text, or a dict with "text" and perhaps "image" and "aspect".')
        processor = self.model.processor
        texts, aspects, images = read_rows([input_], None, None, processor.roles, title_columns(processor.columns))
        cuts: dict[int, str] = {}
        ids, problems = processor.tokenize(texts, aspects, cuts), []
        try:
            photo = processor.load_photo(images[0] if images else None)
        except ValueError as error:  # The model has its own copy of our error class.
            photo, problems = None, [str(error)]
        # The photo stays an array: the stock collator cannot batch `pixel_values` without an image processor.
        return {**processor.pad(ids), "photo": photo, "warning": "; ".join([*cuts.values(), *problems])}

    def _forward(self, input_tensors: dict[str, Any], **unused: Any) -> Any:
        photos = input_tensors["photo"]
        batch = {name: input_tensors[name] for name in ("input_ids", "attention_mask")}
        batch.update(self.model.processor.stack_photos(photos if isinstance(photos, list) else [photos]))
        logits, novelty = self.model.read_batch(batch)
        return {"logits": logits, "novelty": novelty, "warning": input_tensors["warning"]}

    def postprocess(self, model_outputs: Any, **options: Any) -> Any:
        logits = model_outputs["logits"][0].float()
        config = self.model.config
        scores, labels = FUNCTIONS[options.get("function_to_apply", config.problem.activation)](logits), config.labels
        problems = [model_outputs["warning"], UNLIKE * bool(model_outputs["novelty"][0] > 0)]
        note = {"warning": "; ".join(filter(None, problems))} if any(problems) else {}
        ranked = logits.argsort(descending=True, stable=True).tolist()
        answers = [{"label": labels[index], "score": scores[index].item(), **note} for index in ranked]
        return answers[: options["top_k"]] if "top_k" in options else answers[0]

    def save_pretrained(self, save_directory: str | os.PathLike, **kwargs: Any) -> None:
        """A checkpoint holds everything that the pipeline needs."""
        self.model.save_pretrained(save_directory, **kwargs)

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> Any:
        return self.model.push_to_hub(repo_id, **kwargs)
