"""The model's everyday methods: raw rows in; labels, probabilities or the prompt that it read out."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from .adaptive_prompt import token_similarity
from .errors import FewPromptError, refuse_arguments
from .finding import find_aspects
from .hardware import as_tensors, autocast
from .labels import as_spelled, check_none_label
from .prediction import Scores, score_rows, with_unlike_warnings
from .retokenizing import SPACE_BY_IDEOGRAPH
from .rows import Rows, cannot_read, read_rows
from .template import VECTOR_SLOTS


def _warned(scores: Scores) -> Scores:
    if scores.warnings:
        row, problem = next(iter(scores.warnings.items()))
        warnings.warn(f"{len(scores.warnings)} of the rows had a problem. At index {row}, {problem}.", stacklevel=4)
    return scores


class Predicting:
    # The installed package puts here what explains answers and promises their accuracy, which no checkpoint holds.
    full_answers: ClassVar[Callable[..., list[dict[str, Any]]] | None] = None

    def predict(
        self: Any,
        texts: Any,
        aspects: Any = None,
        images: Any = None,
        none_label: Any = None,
        explain: bool = False,
        checked: Any = None,
        min_accuracy: float | None = None,
        **options: Any,
    ) -> list[Any]:
        """For each row its label, spelled as in training, or a list of them; `None` for a blank text.

        A model that finds aspects answers as `find_aspects` does, unless it is given them. See `predict_proba`.

        Args:
            none_label: The answer for a row that is unlike the examples, in place of a warning.
            explain, checked, min_accuracy: As for `fewprompt predict`. Each answer is then a dict, as it writes.
        """
        rows = self._rows(texts, aspects, images, options.pop("text_pairs", None), finds=self.finder is not None)
        asked = {"none_label": none_label, "explain": explain, "checked": checked, "min_accuracy": min_accuracy}
        if self.finder is not None and rows.aspects is None:
            refuse_arguments("Finding aspects", asked)
            return self.find_aspects(rows.texts, rows.images, **options)
        if explain or checked is not None or min_accuracy is not None:
            return self._installed()(self, rows, **asked, **options)
        config = self.config
        check_none_label(
            none_label, config.marks_unlike_rows, None if config.catch_all is None else config.labels[config.catch_all]
        )
        labels = [as_spelled(label, config.label_type) for label in config.labels]
        scores = self._scores(rows, warns_of_unlike=none_label is None, **options)
        answers = [None if np.isnan(row[0]) else config.problem.answer(row, labels) for row in scores.probabilities]
        for row in np.flatnonzero(scores.details["is_unlike"]) if none_label is not None else ():
            answers[row] = [none_label] if config.is_multi_label else none_label
        return answers

    def explain(self: Any, texts: Any, aspects: Any = None, images: Any = None, **options: Any) -> Any:
        """Each row's answer, with the words that counted most (`reasons`) and how much each of the `readers` did.

        One text gives one dict, and several give a list.
        """
        rows = self._rows(texts, aspects, images, options.pop("text_pairs", None))
        answers = self._installed()(self, rows, explain=True, **options)
        return answers[0] if isinstance(texts, str) else answers

    @classmethod
    def _installed(cls) -> Any:
        if cls.full_answers is None:
            raise FewPromptError(
                "Reasons and rows to review need the package: import hf_fewprompt, then load the model."
            )
        return cls.full_answers

    def predict_proba(
        self: Any,
        texts: Any,
        aspects: Any = None,
        images: Any = None,
        batch_size: int | None = None,
        precision: str = "auto",
        text_pairs: Any = None,
        effort: str | None = None,
    ) -> np.ndarray:
        """Probabilities `[rows, labels]`, in `config.id2label`'s order.

        Args:
            texts: Strings; or a Dataset, DataFrame, list of dicts or one row, with columns named as for the commands.
            aspects: An aspect for each text, or `None`.
            images: A path, PIL image or `None` for each text. One that cannot be read is left out, with a warning.
            batch_size: The most rows in a batch. By default, as many as suit the device and their length.
            precision: `"fp32"`, `"bf16"`, or `"auto"` for bf16 where the hardware has it.
            text_pairs: The second text of each pair.
            effort: `"low"` for the cheapest reader, `"auto"` to stop once a row is clear, `"high"` for every reader.
        """
        return self._scores(self._rows(texts, aspects, images, text_pairs), batch_size, precision, effort).probabilities

    def find_aspects(
        self: Any,
        texts: Any,
        images: Any = None,
        batch_size: int | None = None,
        precision: str = "auto",
        effort: str | None = None,
    ) -> list[list[dict[str, Any]] | None]:
        """For each text, its aspects: `{"term", "start", "end", "label", "confidence"}`. `None` for a blank text."""
        rows = self._rows(texts, None, images, None, finds=True)
        read = partial(self.read_batch, effort=effort)
        with self.evaluating(precision):
            return _warned(find_aspects(self, read, rows.texts, rows.images, batch_size)).details["aspects"]

    def _rows(self: Any, texts: Any, aspects: Any, images: Any, text_pairs: Any, finds: bool = False) -> Rows:
        config = self.config
        if config.reads_pairs and aspects is not None:
            raise FewPromptError("This model compares two texts: give the second as text_pairs=, and no aspects.")
        if text_pairs is not None and not config.reads_pairs:
            raise FewPromptError(f"Leave out text_pairs: {cannot_read('text_pair')}.")
        second = text_pairs if config.reads_pairs else aspects
        return read_rows(texts, second, images, self.processor.roles, config.columns, finds)

    def _scores(
        self: Any,
        rows: Rows,
        batch_size: int | None = None,
        precision: str = "auto",
        effort: str | None = None,
        warns_of_unlike: bool = True,
    ) -> Scores:
        read = partial(self.read_batch, effort=effort)
        with self.evaluating(precision):
            scores = score_rows(self.processor, read, *rows, batch_size, runs_on=self.device.type)
        return _warned(with_unlike_warnings(scores) if warns_of_unlike else scores)

    @contextlib.contextmanager
    def evaluating(self: Any, precision: str = "auto") -> Iterator[None]:
        """No dropout and no gradients inside; afterwards the model is as it was."""
        was_training = self.training
        self.eval()
        try:
            with torch.no_grad(), autocast(self.device, precision):
                yield
        finally:
            self.train(was_training)

    def read_batch(self: Any, batch: Mapping[str, Any], effort: str | None = None) -> tuple[Tensor, Tensor]:
        """The logits and the novelty, on the model's device, for arrays or tensors."""
        ids = batch["input_ids"]
        if self.retokenizer is not None and ids.shape[1] <= self.processor.windows.always_fits:
            batch = {**batch, **self.retokenizer(ids, batch["attention_mask"])}  # Before the ids go to a GPU.
        output = self(**as_tensors(batch, self.device), output_novelty=True, effort=effort)
        return output.logits, output.novelty

    def _embedded(self: Any, text: str, aspect: str | None, image: Any) -> tuple[Any, Tensor]:
        rows = read_rows(text, aspect, image, self.processor.roles, self.config.columns)
        if self.prompt is None:
            raise FewPromptError("This model has a sentence reader alone, and so no prompt.")
        if len(rows.texts) != 1:
            raise FewPromptError(f"A prompt is shown for one row, and there are {len(rows.texts)}.")
        with self.evaluating("fp32"):
            layout, photos = self.fill_template(**self.processor(*rows).to(self.device))
            embeddings = self.prompt.embed(layout, self.get_input_embeddings(), photos)
        return layout, embeddings[0]

    def nearest_tokens(
        self: Any, text: str, aspect: str | None = None, image: Any = None, slot: str = "adaptive", count: int = 3
    ) -> list[list[str]]:
        """For each vector that `slot` holds for this input, the `count` tokens with the closest embeddings."""
        layout, embeddings = self._embedded(text, aspect, image)
        if slot not in VECTOR_SLOTS or slot not in layout.positions:
            raise FewPromptError(f"The template {self.config.template!r} has no {{{slot}:n}} slot.")
        positions = layout.positions[slot][0]
        similarity = token_similarity(embeddings[positions[positions >= 0]], self.get_input_embeddings().weight)
        decode = self.processor.tokenizer.decode
        return [[decode([token]).strip() for token in row] for row in similarity.topk(count).indices.tolist()]

    def show_prompt(self: Any, text: str, aspect: str | None = None, image: Any = None, plain: bool = False) -> str:
        """The filled template as the LM reads it, for the start of a long text.

        A learned vector shows as `⟨slot: nearest tokens⟩`. With `plain` it is named in words, the mask is a blank, and
        the other special tokens are left out.
        """
        layout, _ = self._embedded(text, aspect, image)
        shown = dict.fromkeys(layout.positions["mask"][0].tolist(), "____") if plain else {}
        for slot in layout.positions.keys() & VECTOR_SLOTS:
            places = [position for position in layout.positions[slot][0].tolist() if position >= 0]
            for position, tokens in zip(places, self.nearest_tokens(text, aspect, image, slot), strict=True):
                name = "[the photo]" if slot == "image" else "[learned words]"
                shown[position] = name * (position - 1 not in places) if plain else f"⟨{slot}: {' '.join(tokens)}⟩"
        ids, parts, start = layout.input_ids[0].tolist(), [], 0
        for position in [*sorted(shown), len(ids)]:
            words = self.processor.tokenizer.decode(ids[start:position], skip_special_tokens=plain)
            parts += [words.strip(), shown.get(position, "")]
            start = position + 1
        return SPACE_BY_IDEOGRAPH.sub("", " ".join(filter(None, parts)))
