"""Which words, and which readers, counted for an answer."""

import math
import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from ..model.encoding import Arrays, Limits, batches_by_length, padded
from ..model.errors import FewPromptError
from ..model.predictor import DECIMALS, Answer, BatchScorer, Progress, Span
from ..model.rows import Rows
from ..model.task_spec import Effort
from ..model.windows import Windows

if TYPE_CHECKING:
    from ..model.modeling_fewprompt import TorchScorer

MAX_REASONS = 5
MAX_PARTS, PARTS_OF_A_PASSAGE = 48, 24  # More words than this are tried in runs.
MIN_SHARE_OF_BEST = 0.1
# Each removal costs a passage. For a label, as many are tried as fit this many tokens, and never fewer than this.
TOKENS_FOR_TRIALS, MIN_TRIALS = 2048, 8
# A word; up to two characters of a script that has no spaces; or an emoji or other symbol.
_WORD = re.compile(
    r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{1,2}"
    r"|[^\W\u3040-\u9fff]+(?:['’\u0300-\u036f-][^\W\u3040-\u9fff]+|[\u0300-\u036f])*"
    r"|[\u2600-\u27bf\U0001f300-\U0001faff]"
)
_BLANKED_LINE = re.compile(r"^[^\S\n]+(\n|\Z)", re.MULTILINE)

_Passage = tuple[Span, list[Span]]  # Its range, and its words'.


class _Trial(NamedTuple):
    """The removal of some words, and the passages that must then be read again, by their place."""

    role: str
    span: Span
    passages: dict[int, tuple[str, str]]


def _words(text: str) -> list[Span]:
    return [found.span() for found in _WORD.finditer(text)]


def _runs(words: Sequence[Span], parts: int) -> list[Span]:
    size = max(1, math.ceil(len(words) / parts))
    return [(words[first][0], words[min(first + size, len(words)) - 1][1]) for first in range(0, len(words), size)]


def _without(text: str, start: int, end: int) -> str:
    return text[:start].rstrip(" ") + text[end:]


class Explainer:
    """Explains one row, by reading it again without each of its words.

    A long text is read in passages of a window's length, which are weighed as windows are. A removal then costs one
    passage, and passages that have next to no weight in the answer are not searched. Where that is still too much to
    read, the fastest reader first reads the words by themselves, and only the most promising are removed.
    """

    def __init__(self, scorer: BatchScorer, effort: Effort | None, image: object, progress: Progress) -> None:
        self.scorer, self.spec, self.effort, self.progress = scorer, scorer.spec, effort, progress
        self.checkpoint = cast("TorchScorer", scorer) if hasattr(scorer, "model") else None
        self.photo = self._photo_inputs(image)

    def _photo_inputs(self, image: object) -> Arrays:
        """A checkpoint encodes the photo once for all trials. One that cannot be used is left out, as in scoring."""
        try:
            pixels = self.scorer.encoder.load_photo(image)
        except FewPromptError:
            pixels = None
        inputs = self.scorer.encoder.photo_arrays([pixels])
        if self.checkpoint is None:
            return inputs
        from .contributions import encoded_photo

        return {} if pixels is None else encoded_photo(self.checkpoint, inputs)

    def _encode(self, pairs: Sequence[tuple[str, str]]) -> tuple[list[list[int]], dict[int, str]]:
        """Quotes are blank by now. Their lines go, as in scoring, and no removal can bring them back."""
        texts, seconds = ([_BLANKED_LINE.sub("", pair[side]) for pair in pairs] for side in (0, 1))
        return self.scorer.encoder.encode(Rows(texts, seconds).cleaned(replace(self.spec, keep_quotes=True)))

    def _logits(self, pairs: Sequence[tuple[str, str]], photo: Arrays, effort: Effort | None = None) -> np.ndarray:
        ids, logits = self._encode(pairs)[0], np.zeros((len(pairs), len(self.spec.labels)), np.float32)
        for rows in batches_by_length(list(map(len, ids)), Limits.of(None, self.scorer.runs_on, bool(photo))):
            batch = padded([ids[row] for row in rows], self.spec.token_ids["pad"])
            batch.update({name: values.repeat(len(rows), 0) for name, values in photo.items()})
            logits[rows] = self.scorer.read(batch, effort or self.effort)[0]
            self.progress(0)
        return logits

    def _passages(self, text: str, second: str) -> list[_Passage]:
        """They end where the text is cut."""
        ((ids,), is_cut), words, end = self._encode([(text, second)]), _words(text), len(text)
        if is_cut:
            unread = bisect_left(words, True, key=lambda word: bool(self._encode([(text[: word[1]], "")])[1]))
            words, end = words[:unread], words[unread][0] if unread < len(words) else end
        count = len(Windows(self.spec).split(ids))
        places = groupby(enumerate(words), lambda numbered: numbered[0] * count // len(words))
        groups = [[word for _, word in group] for _, group in places] or [[]]
        borders = [0, *(group[0][0] for group in groups[1:]), end]
        return [((borders[place], borders[place + 1]), group) for place, group in enumerate(groups)]

    def _weights(self, logits: np.ndarray) -> np.ndarray:
        weights = Windows(self.spec).weights(logits, np.zeros(len(logits), int))
        return np.broadcast_to(weights, logits.shape)

    def _reasons(
        self, text: str, second: str, passages: Sequence[_Passage], logits: np.ndarray, labels: Sequence[int]
    ) -> list[Answer]:
        """For each label, the words whose removal most lowers its log odds. `logits` are the passages'."""
        weights = self._weights(logits)[:, labels]
        counted = {
            place: passage
            for place, passage in enumerate(passages)
            if (weights[place] >= MIN_SHARE_OF_BEST * weights.max(0)).any()
        }
        if not (trials := self._trials(text, second, counted, len(passages) > 1)):
            return []
        trials = self._shortlist(text, second, trials, weights, labels)
        variants = np.repeat(logits[None], 1 + len(trials), 0)
        numbers, places = np.array([(n, place) for n, trial in enumerate(trials, 1) for place in trial.passages]).T
        variants[numbers, places] = self._logits([p for trial in trials for p in trial.passages.values()], self.photo)
        pooled, reasons = np.array([(self._weights(variant) * variant).sum(0) for variant in variants]), []
        for label in labels:
            odds = self.spec.problem.log_odds(pooled, label)
            drops = odds[0] - odds[1:]
            for number in np.argsort(-drops, kind="stable")[:MAX_REASONS]:
                if drops[number] > MIN_SHARE_OF_BEST * max(drops.max(), 0):
                    role, (start, end), _ = trials[number]
                    word, weight = (text if role == "text" else second)[start:end], float(drops[number])
                    reason = {"word": word, "start": start, "end": end, "weight": round(weight, DECIMALS)}
                    reason.update({"in": role} if self.spec.reads_pairs else {})
                    reasons.append(reason | ({"label": self.spec.labels[label]} if self.spec.is_multi_label else {}))
        return reasons

    def _trials(self, text: str, second: str, passages: dict[int, _Passage], is_long: bool) -> list[_Trial]:
        parts, trials = min(PARTS_OF_A_PASSAGE, math.ceil(MAX_PARTS / len(passages))) if is_long else MAX_PARTS, []
        for place, ((first, last), words) in passages.items():
            for start, end in _runs(words, parts):
                shorter = _without(text[first:last], start - first, end - first)
                trials.append(_Trial("text", (start, end), {place: (shorter, second)}))
        for span in _runs(_words(second), parts) if self.spec.reads_pairs else ():
            reread = {place: (text[slice(*part)], _without(second, *span)) for place, (part, _) in passages.items()}
            trials.append(_Trial("text_pair", span, reread))
        return trials

    def _shortlist(
        self, text: str, second: str, trials: list[_Trial], weights: np.ndarray, labels: Sequence[int]
    ) -> list[_Trial]:
        """Those whose words, read alone, point most to a label. A few words say nothing of how a pair is related."""
        count = max(MIN_TRIALS, TOKENS_FOR_TRIALS // len(self._encode([*trials[0].passages.values()])[0][0]))
        if self.spec.reads_pairs or len(trials) <= count * len(labels):
            return trials
        rows = [(text[slice(*trial.span)], second) for trial in trials]
        try:
            alone = self._logits(rows, self.photo, "low")
        except FewPromptError:  # An export of an early format has no low effort.
            alone = self._logits(rows, self.photo)
        odds = np.stack([self.spec.problem.log_odds(alone, label) for label in labels], 1)
        promise = (odds - odds.mean(0)) * weights[[place for trial in trials for place in trial.passages]]
        return [trials[number] for number in np.unique(np.argsort(-promise, 0, kind="stable")[:count])]

    def _contributions(self, text: str, second: str, logits: np.ndarray) -> dict[str, np.ndarray]:
        """What each reader adds to the logits. A photo that has no reader of its own is hidden to see what it adds."""
        has_photo, added = bool(self.photo) and bool(self.photo["image_mask"].any()), {}
        if self.checkpoint is not None:
            from .contributions import by_reader

            tokens = padded(self._encode([(text, second)])[0], self.spec.token_ids["pad"])
            added = by_reader(self.checkpoint, tokens, self.photo, self.effort, logits, bool(text))
        if has_photo and "photo" not in added:
            hidden = self._logits([(text, second)], {**self.photo, "image_mask": 0 * self.photo["image_mask"]})[0]
            added["photo"] = logits - hidden * bool(text)
        return added

    def explain(self, text: str, second: str, logits: np.ndarray) -> Answer:
        """`readers` says how far each reader, and the photo, puts the likeliest label ahead in the main passage."""
        order, is_multi_label = np.argsort(-logits, kind="stable").tolist(), self.spec.is_multi_label
        labels = [label for label in order if logits[label] > 0] if is_multi_label else order[:1]
        passages = self._passages(text, second)
        rows = [(text[slice(*span)], second) for span, _ in passages]
        own = logits[None] if rows == [(text, second)] else self._logits(rows, self.photo)
        main = self._weights(own)[:, order[0]].argmax()
        leads = {
            name: round(float(added[order[0]] - added[order[1]] * (not is_multi_label)), DECIMALS)
            for name, added in self._contributions(*rows[main], own[main]).items()
        }
        return {"reasons": self._reasons(text, second, passages, own, labels) if labels else [], "readers": leads}
