"""A classifier whose readers each score a row, and whose calibration turns their sum into logits."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypedDict, Unpack

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput, SequenceClassifierOutput

from .aspect_finder import AspectFinder
from .backbones import BACKBONES, pick
from .cascade import Calibration, Cascade, Scored, for_every_row, read_windows
from .checkpoints import FewPromptPreTrainedModel
from .configuration_fewprompt import FewPromptConfig
from .encoding import Arrays, window_batches
from .errors import FewPromptError, refuse_arguments, require_choice
from .lora import add_lora, has_lora
from .novelty import Novelty
from .pipeline_fewprompt import FewPromptPipeline  # noqa: F401  (Only imported files travel with a checkpoint.)
from .predictor import Answer, BatchScorer, Predictor
from .prompt_layout import Batch
from .readers import PhotoReader, PromptReader, Reader, SentenceReader, encode_images
from .rows import Rows, cannot_read
from .task_spec import PATIENCE, PRECISIONS, Effort, require_labels

READERS = (SentenceReader, PromptReader, PhotoReader)  # From the fastest to the slowest.


class ForwardOptions(TypedDict, total=False):
    """The further arguments of `FewPromptModel.forward`."""

    output_hidden_states: bool | None  # The slowest text reader's: for the prompt reader, over the filled template.
    output_attentions: bool | None
    output_masks: bool  # Adds `mask_logits` and `mask_features`, for each mask.
    output_novelty: bool  # Adds `novelty`, `[batch, 1]`, which is above 0 for a row that is out of scope.
    output_depth: bool  # Adds `depth`, `[batch, 1]`: how many readers read each row.
    return_dict: bool | None
    image_features: Tensor | None  # From `encode_images`, in place of `pixel_values`.
    sentence_input_ids: Tensor | None  # By default they are made from `input_ids`.
    sentence_attention_mask: Tensor | None
    token_type_ids: Tensor | None  # Not needed: the separator tells the aspect from the text.
    num_items_in_batch: object  # Not needed: the loss is a mean.


@dataclass
class FewPromptOutput(SequenceClassifierOutput):
    """`logits` is `[batch, labels]`. `ForwardOptions` says how to ask for the other fields."""

    mask_logits: Tensor | None = None
    mask_features: Tensor | None = None
    novelty: Tensor | None = None
    depth: Tensor | None = None


class FewPromptModel(FewPromptPreTrainedModel):
    """A few-shot sequence classifier, with all that loading, predicting, training and saving need."""

    accepts_loss_kwargs = False  # The loss is a mean, so Trainer must divide it by the accumulation steps.
    prompt: Any
    photo: Any

    def __init__(self, config: FewPromptConfig, **backbones: PreTrainedModel | None) -> None:
        super().__init__(config, **backbones)
        backbones = {kind.attribute: getattr(self, kind.attribute) for kind in BACKBONES}
        for reader in READERS:
            setattr(self, reader.name, reader(config, backbones) if reader.is_in(config) else None)
        self.finder: Any = AspectFinder(config) if config.finder_layers else None
        self.novelty: Any = Novelty(config) if config.novelty_groups else None
        self.calibration = Calibration(len(config.labels))
        self.post_init()
        for encoder in self.encoders.values():
            if config.lora_rank and not has_lora(encoder):
                add_lora(encoder, config.lora_rank, config.lora_alpha)
        self.freeze_untrained()

    @property
    def readers(self) -> dict[str, Reader]:
        """By name, from the fastest to the slowest."""
        return {kind.name: reader for kind in READERS if (reader := getattr(self, kind.name)) is not None}

    @property
    def encoders(self) -> dict[str, PreTrainedModel]:
        """The encoder of each reader of texts, by the reader's name."""
        readers = self.readers.values()
        return {reader.name: getattr(self, reader.backbone.attribute) for reader in readers if reader.reads == "text"}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.image_model is not None:
            self.image_model.eval()  # A few dozen photos must not move BatchNorm's statistics.
        return self

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        pixel_values: Tensor | None = None,
        image_mask: Tensor | None = None,
        labels: Tensor | None = None,
        reader: str | None = None,
        effort: Effort | None = None,
        **options: Unpack[ForwardOptions],
    ) -> Any:
        """Scores a batch. The template is added here, and a long text is read in windows.

        Args:
            input_ids: `[batch, tokens]`: plain texts, or pairs whose second is an aspect or a text.
            attention_mask: `[batch, tokens]`, 0 at padding.
            pixel_values: `[batch, 3, height, width]`.
            image_mask: `[batch]`, 0 for a row with no photo.
            labels: `[batch]` ids, or with several labels `[batch, labels]` of 0 and 1, for the mean cross-entropy.
            reader: `"sentence"`, `"prompt"` or `"photo"`, for that reader's scores alone.
            effort: In place of the config's. Training, and asking for masks, states or attentions, use every reader.
            **options: Stock ones such as `output_hidden_states`, and `output_novelty` and `output_depth`.

        Returns:
            An output whose `logits` are `[batch, labels]`, calibrated, in the order of `config.labels`.
        """
        refuse_arguments("forward", options, accepted=ForwardOptions.__annotations__)
        if input_ids is None:
            raise FewPromptError("forward needs input_ids, around which it builds the template.")
        if labels is not None:
            self.config.problem.check_targets(labels, len(input_ids), len(self.config.labels))
        if self.training and torch.is_grad_enabled():
            self._forget_what_was_measured()
        cascade = self.cascade(reader, effort, **options)
        own = pick(options, ("image_features", "sentence_input_ids", "sentence_attention_mask"))
        batch = self.batch_of(input_ids, attention_mask, pixel_values, image_mask, **own)
        parts = None if torch.jit.is_tracing() else window_batches(batch, cascade.spec)  # A graph reads one window.
        # A reader of photos encodes only those of the rows that reach it, and a reader of texts has no use for them.
        if not self._has_photo_reader or (parts is not None or cascade.patience is None):
            batch = self.with_image_features(batch, is_needed=reader not in self.encoders or not self._has_photo_reader)
        with self.own_precision():
            if parts is None:
                scored = cascade(batch)
            else:
                refuse_arguments(
                    "A text that is read in windows", {**pick(own, ["sentence_input_ids"]), **cascade.outputs}
                )
                pooled: Any = read_windows(lambda part: cascade(part)[:-1], batch, parts, cascade.spec)
                scored = Scored(*pooled, BaseModelOutput())  # type: ignore[call-arg]
        output = FewPromptOutput(
            loss=None if labels is None else self.config.problem.loss(scored.mask_logits, labels),  # type: ignore[arg-type]
            logits=scored.logits,  # type: ignore[arg-type]
            hidden_states=scored.encoded.hidden_states if cascade.outputs["output_hidden_states"] else None,
            attentions=scored.encoded.attentions,
            mask_logits=scored.mask_logits if options.get("output_masks") else None,
            mask_features=scored.features if options.get("output_masks") else None,
            novelty=scored.novelty if options.get("output_novelty") else None,
            depth=scored.depth if options.get("output_depth") else None,
        )
        return output.to_tuple() if options.get("return_dict") is False else output

    def cascade(
        self, reader: str | None = None, effort: Effort | None = None, **options: Unpack[ForwardOptions]
    ) -> Cascade:
        """The pass that `forward` makes with these arguments."""
        require_labels(self.config.labels)
        require_choice("reader", reader, (None, *self.readers))
        require_choice("effort", effort, (None, *PATIENCE))
        config, spec = self.config, self.config.spec
        asked = ("output_hidden_states", "output_attentions")
        outputs = {name: getattr(config, name) for name in asked} | pick(options, asked)
        if outputs["output_attentions"] and {part._attn_implementation for part in config.encoder_configs} != {"eager"}:
            raise FewPromptError(
                'output_attentions needs eager attention: call model.set_attn_implementation("eager").'
            )
        reads_all = self.training or reader is not None or options.get("output_masks") or any(outputs.values())
        if reads_all and effort not in (None, "high"):
            raise FewPromptError(f"effort={effort!r} cannot go with training, a reader, masks, states or attentions.")
        readers = [part for name, part in self.readers.items() if reader in (None, name)]
        steps = [(part, getattr(self, part.backbone.attribute)) for part in readers]
        measures = (
            reader is None and spec.measures_novelty and (spec.catch_all is not None or options.get("output_novelty"))
        )
        patience = None if reads_all else PATIENCE[effort or config.effort]
        return Cascade(config, spec, steps, self.calibration, self.novelty if measures else None, patience, outputs)

    @property
    def _has_photo_reader(self) -> bool:
        return len(self.readers) > len(self.encoders)

    def batch_of(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        pixel_values: Tensor | None = None,
        image_mask: Tensor | None = None,
        **others: Tensor,
    ) -> Batch:
        """`forward`'s tensors, with the masks that tell each reader which rows it applies to."""
        photos = pick({"pixel_values": pixel_values, **others}, ("pixel_values", "image_features"))
        if self.image_model is None:
            refuse_arguments("A model that reads no photos", photos)
        if self.sentence_model is None:
            refuse_arguments("A model with no sentence reader", pick(others, ["sentence_input_ids"]))
        if "sentence_input_ids" in others and "sentence_attention_mask" not in others:
            raise FewPromptError("sentence_input_ids needs sentence_attention_mask.")
        tokens, has_image = self.config.token_ids, torch.full_like(input_ids[:, 0], int(bool(photos))) != 0
        is_real = input_ids != tokens["pad"] if attention_mask is None else attention_mask != 0
        has_image = has_image if image_mask is None else has_image & (image_mask != 0)
        in_text = is_real & ((is_real & (input_ids == tokens["sep"])).long().cumsum(1) == 0)
        is_photo_alone = has_image & ((in_text & (input_ids != tokens["start"])).long().sum(1) == 0)
        return {
            **others,
            **pick(photos, ["image_features" if "image_features" in photos else "pixel_values"]),
            "input_ids": input_ids,
            "attention_mask": is_real,
            "image_mask": has_image,
            "is_photo_alone": is_photo_alone,
            # What the readers of texts make of an empty one must not outvote a reader of the photo.
            "text_mask": ~is_photo_alone if self._has_photo_reader else has_image | ~has_image,
        }

    def with_image_features(self, batch: Batch, is_needed: bool = True) -> Batch:
        """Puts the photos' features in the place of their pixels."""
        batch, is_read = dict(batch), batch["image_mask"]
        if (pixels := batch.pop("pixel_values", None)) is None or not is_needed:
            return batch
        if torch.jit.is_tracing() or self.training:  # Neither can leave the backbone out of one batch.
            batch["image_features"] = self.encode_images(pixels)
        elif is_read.any():
            batch["image_features"] = for_every_row(self.encode_images(pixels[is_read]), is_read)
        return batch

    def encode_images(self, pixel_values: Tensor) -> Tensor:
        """The image backbone's pooled features, `[batch, features]`."""
        with self.own_precision():
            features = encode_images(self.image_model, pixel_values)
        return features.float() if features.dtype == torch.float16 else features  # The caller's autocast may be on.

    def own_precision(self) -> contextlib.AbstractContextManager[object]:
        """Suspends autocast for float16 weights: a CPU's kernels cannot mix them with bf16 activations."""
        is_half = self.dtype == torch.float16
        return torch.autocast(self.device.type, enabled=False) if is_half else contextlib.nullcontext()

    def _forget_what_was_measured(self) -> None:
        """Training moves the scores, and the features on which the thresholds and the aspect finder were fitted."""
        config = self.config
        config.stop_margin = config.photo_reach = None
        if any(parameter.requires_grad for encoder in self.encoders.values() for parameter in encoder.parameters()):
            if self.finder is not None and not config.finder_is_stale and self.finder.weight.any():
                warnings.warn(
                    "Training changes the encoder, so the model stops finding aspects, and judges those that it is "
                    "given. To find them again, use fit(..., start_from=this model, find_aspects=True).",
                    stacklevel=2,
                )
            config.novelty_threshold, config.finder_is_stale = None, self.finder is not None

    @contextlib.contextmanager
    def evaluating(self, precision: str = "auto") -> Iterator[None]:
        """No dropout and no gradients inside; afterwards the model is as it was."""
        if was_training := self.training:
            self.eval()
        try:
            with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, uses_bf16(self.device, precision)):
                yield
        finally:
            if was_training:
                self.train()

    def scorer(self, precision: str = "auto") -> "TorchScorer":
        return TorchScorer(self, precision)

    def predictor(
        self, batch_size: int | None = None, precision: str = "auto", effort: Effort | None = None
    ) -> Predictor:
        return Predictor(self.scorer(precision), effort, batch_size)

    def predict(
        self, texts: object, aspects: object = None, images: object = None, none_label: object = None, **options: Any
    ) -> list[Any]:
        """For each row its label, or its aspects if the model is to find them."""
        rows = self.read_rows(texts, aspects, images, options.pop("text_pairs", None))
        answers = self.predictor(**options).classify(rows, none_label=none_label)
        return [answer.get("prediction", answer.get("aspects")) for answer in _warned(answers)]

    def predict_proba(self, texts: object, aspects: object = None, images: object = None, **options: Any) -> np.ndarray:
        """Probabilities `[rows, labels]` in the order of `config.labels`, NaN for a blank text.

        The arguments are `predict`'s: `options` are `text_pairs`, `batch_size`, `precision` and `effort`.
        """
        rows = self.read_rows(texts, aspects, images, options.pop("text_pairs", None))
        scores = (predictor := self.predictor(**options)).score(rows)
        _warned(predictor.answers(scores))
        return scores.probabilities

    def find_aspects(self, texts: object, images: object = None, **options: Any) -> list[list[Answer] | None]:
        """For each text, its aspects: `{"term", "start", "end", "label", "confidence"}`. `None` for a blank text."""
        found = (predictor := self.predictor(**options)).find(self.read_rows(texts, None, images))
        return [answer["aspects"] for answer in _warned(predictor.answers(found))]

    def read_rows(self, texts: object, aspects: object = None, images: object = None, pairs: object = None) -> Rows:
        if (spec := self.config.spec).reads_pairs and aspects is not None:
            raise FewPromptError("This model compares two texts: give the second as text_pairs=, and no aspects.")
        if pairs is not None and not spec.reads_pairs:
            raise FewPromptError(f"Leave out text_pairs: {cannot_read('text_pair')}.")
        return self.processor.read_rows(spec, texts, pairs if spec.reads_pairs else aspects, images)


class TorchScorer(BatchScorer):
    """A model in memory, as a `Scorer`."""

    def __init__(self, model: FewPromptModel, precision: str = "auto") -> None:
        super().__init__(model.config.spec, model.processor, model.device.type)
        self.model, self.precision, self.device = model, precision, model.device
        uses_bf16(self.device, precision)

    def read(self, batch: Arrays, effort: Effort | None) -> list[np.ndarray]:
        with self.model.evaluating(self.precision):
            output = self.model(**as_tensors(batch, self.device), effort=effort, output_novelty=True)
        return [values.float().cpu().numpy() for values in (output.logits, output.novelty)]

    def span_scores(self, batch: Arrays) -> np.ndarray:
        finder, encoder = self.model.finder, [*self.model.encoders.values()][-1]
        with self.model.evaluating(self.precision):
            return finder(finder.features(encoder, **as_tensors(batch, self.device))).cpu().numpy()


def _warned(answers: list[Answer]) -> list[Answer]:
    if rows := [row for row, answer in enumerate(answers) if "warning" in answer]:
        first = f"At index {rows[0]}, {answers[rows[0]]['warning']}."
        warnings.warn(f"{len(rows)} of the rows had a problem. {first}", stacklevel=3)
    return answers


def as_tensors(batch: Mapping[str, np.ndarray | Tensor], device: torch.device | None = None) -> dict[str, Tensor]:
    return {name: torch.as_tensor(values, device=device) for name, values in batch.items()}


def uses_bf16(device: torch.device, precision: str = "auto") -> bool:
    """`auto` wants bf16 in hardware: emulated, it is several times slower than fp32."""
    require_choice("precision", precision, PRECISIONS)
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
