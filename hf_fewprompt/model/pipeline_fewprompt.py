"""The "image-text-classification" pipeline."""

from collections.abc import Mapping
from typing import Any

from transformers import Pipeline

from .errors import FewPromptError


class FewPromptPipeline(Pipeline):
    """Classifies `{"text": ..., "image": ..., "aspect": ...}`, where image and aspect are optional.

    Answers like the text-classification pipeline: `{"label", "score"}` for each row, or a list of them with
    `top_k`. A row whose photo cannot be used is scored on its text, and its answer has a `"warning"`.
    """

    model: Any
    _load_processor: Any = False  # The model carries its own.
    _load_image_processor: Any = False
    _load_feature_extractor: Any = False
    _load_tokenizer: Any = True

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        return {}, {}, {"top_k": options["top_k"]} if "top_k" in options else {}

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        answer = super().__call__(inputs, *args, **kwargs)
        return [answer] if isinstance(inputs, str | Mapping) and isinstance(answer, dict) else answer

    def preprocess(self, input_: Any, **unused: Any) -> dict[str, Any]:
        row = {"text": input_} if isinstance(input_, str) else input_
        if not isinstance(row, Mapping) or not isinstance(row.get("text"), str):
            raise FewPromptError('Each input must be a text, or a dict with "text" and perhaps "image" and "aspect".')
        processor = self.model.processor
        try:
            photo, warning = processor.load_photo(row.get("image")), ""
        except ValueError as error:  # The model has its own copy of our error class.
            photo, warning = None, str(error)
        encoded = processor.pad(processor.tokenize([row["text"]], [row.get("aspect", row.get("text_pair"))]))
        # The photo stays an array: the stock collator cannot batch `pixel_values` without an image processor.
        return {**encoded, "photo": photo, "warning": warning}

    def _forward(self, input_tensors: dict[str, Any], **unused: Any) -> Any:
        photos = input_tensors["photo"]
        batch = {name: input_tensors[name] for name in ("input_ids", "attention_mask")}
        batch.update(self.model.processor.stack_photos(photos if isinstance(photos, list) else [photos]))
        return {"logits": self.model.logits_of(batch), "warning": input_tensors["warning"]}

    def postprocess(self, model_outputs: Any, **options: Any) -> Any:
        scores = model_outputs["logits"][0].float().softmax(-1).tolist()
        note = {"warning": model_outputs["warning"]} if model_outputs["warning"] else {}
        ranked = sorted(zip(self.model.config.labels, scores, strict=True), key=lambda pair: -pair[1])
        answers = [{"label": label, "score": score, **note} for label, score in ranked]
        return answers[: options["top_k"]] if "top_k" in options else answers[0]
