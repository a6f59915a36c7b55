"""The one path from a user's rows to their answers, whatever scores them. It needs no torch."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from tqdm.auto import tqdm

from .cleaning import as_text, without_quotes
from .encoding import Arrays, Limits, RowEncoder, batches_by_length, padded
from .errors import FewPromptError, refuse_arguments, require_choice
from .problem import Problem
from .rows import Row, Rows, read_rows
from .spans import Span, likely_spans
from .task_spec import EFFORTS, Effort, TaskSpec

DECIMALS = 6
BLOCK_ROWS = 2048  # Rows are tokenised, and sorted by length, this many at a time.
BLANK_TEXT = "the text is blank"
UNLIKE = "the text is unlike those that the model learned from"
# Where two mentions of a term part, from the surest sign to the least sure. The last is the second mention's start.
_BORDERS = (
    r"[.!?]\s|[\n;。！？；]",
    r"(?=\b(?:but|while|whereas|though|although|yet)\b|但|不过)",
    "[,，]",
    r"(?=\band\b)",
    r"\Z",
)

Answer = dict[str, Any]
Progress = Callable[[int], object]
Found = tuple[Mapping[int, Sequence[Span]], dict[int, str]]
Numbered = tuple[list[int], Arrays]  # A batch, after the numbers of its rows.
Read = tuple[Numbered, Sequence[np.ndarray]]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Scores:
    """Logits `[rows, labels]`, NaN for a row with nothing to score, and warnings by row.

    `details` holds further results by name, each with a value for every row. A scorer gives "is_unlike", for a row
    that is out of scope, and "has_photo". Finding aspects gives "aspects" alone.
    """

    problem: Problem
    logits: np.ndarray
    warnings: dict[int, str]
    details: Mapping[str, list[Any]] = field(default_factory=dict)

    @property
    def probabilities(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self.problem.probabilities(self.logits)

    def take(self, rows: Sequence[int]) -> Self:
        """These rows, in this order and as often as they are named."""
        warnings = {place: self.warnings[row] for place, row in enumerate(rows) if row in self.warnings}
        details = {name: [values[row] for row in rows] for name, values in self.details.items()}
        return replace(self, logits=self.logits[list(rows)], warnings=warnings, details=details)

    def with_unlike_warnings(self) -> Self:
        problems = dict(self.warnings)
        for row in np.flatnonzero(self.details.get("is_unlike", ())).tolist():
            _note(problems, row, UNLIKE)
        return replace(self, warnings=dict(sorted(problems.items())))


class Mentions(NamedTuple):
    """The aspects that were found in some texts."""

    texts: list[str]
    places: list[tuple[int, Span]]  # Each one's text, and its characters there.
    rows: Rows  # Each one with the words around it.
    problems: dict[int, str]


class Scorer(Protocol):
    """A PyTorch model, an ONNX graph, or a chain of scorers."""

    @property
    def spec(self) -> TaskSpec: ...

    def score(self, rows: Sequence[Row], effort: Effort | None, batch_size: int | None, progress: Progress) -> Scores:
        """Scores cleaned rows. `progress` is called with the number of rows that have just been finished."""

    def find_spans(self, texts: Sequence[str]) -> Found:
        """The characters' ranges of each text's aspects, and what was cut. Only asked if the spec finds aspects."""


class BatchScorer:
    """A scorer that reads batches of token ids, which are prepared while it runs. A subclass supplies `read`."""

    def __init__(self, spec: TaskSpec, encoder: RowEncoder, runs_on: str = "cpu") -> None:
        self.spec, self.encoder, self.runs_on = spec, encoder, runs_on

    def read(self, batch: Arrays, effort: Effort | None) -> Sequence[np.ndarray]:
        """The batch's logits and, if it is measured, its novelty `[rows, 1]`, which is above 0 when out of scope."""
        raise NotImplementedError

    def span_scores(self, batch: Arrays) -> np.ndarray:
        """The aspect finder's, `[pieces, first token, further tokens]`."""
        raise NotImplementedError

    def find_spans(self, texts: Sequence[str]) -> Found:
        _, cuts = self.encoder.encode(Rows(texts).cleaned(self.spec))
        return likely_spans(texts, self.encoder, self.span_scores), cuts

    def score(self, rows: Sequence[Row], effort: Effort | None, batch_size: int | None, progress: Progress) -> Scores:
        logits, problems = np.zeros((len(rows), len(self.spec.labels)), np.float32), dict[int, str]()
        is_unlike, has_photo = np.zeros((2, len(rows)), bool)
        batches = self.batches(rows, batch_size, problems)
        reader = self.read_all if len(rows) > 1 else self._read_in_turn  # A lone row would wait for a thread.
        for (numbers, batch), outputs in reader(batches, effort):
            logits[numbers], *novelty = outputs
            is_unlike[numbers] = bool(novelty) and novelty[0][:, 0] > 0
            has_photo[numbers] = batch.get("image_mask", False)
            progress(len(numbers))
        details = {"is_unlike": is_unlike.tolist(), "has_photo": has_photo.tolist()}
        return Scores(self.spec.problem, logits, problems, details)

    def _read_in_turn(self, batches: Iterable[Numbered], effort: Effort | None) -> Iterator[Read]:
        return ((numbered, self.read(numbered[1], effort)) for numbered in batches)

    def read_all(self, batches: Iterable[Numbered], effort: Effort | None) -> Iterator[Read]:
        """Each batch with its outputs, in order."""
        return self._read_in_turn(_ahead(batches), effort)

    def photo_of(self, rows: Sequence[Row], row: int, problems: dict[int, str]) -> np.ndarray | None:
        try:
            return self.encoder.load_photo(rows[row].image)
        except FewPromptError as error:
            _note(problems, row, str(error))
            return None

    def batches(self, rows: Sequence[Row], batch_size: int | None, problems: dict[int, str]) -> Iterator[Numbered]:
        """Yields row numbers and their inputs. What is cut or cannot be used is noted in `problems`."""
        limits = Limits.of(batch_size, self.runs_on, "image" in self.spec.roles)
        photo = partial(self.photo_of, rows, problems=problems)
        with ThreadPoolExecutor(2) as decoders:
            for start in range(0, len(rows), BLOCK_ROWS):
                ids, cuts = self.encoder.encode(rows[start : start + BLOCK_ROWS])
                problems.update({start + row: cut for row, cut in cuts.items()})
                for batch in batches_by_length(list(map(len, ids)), limits):
                    numbers = [start + row for row in batch]
                    photos = list(decoders.map(photo, numbers)) if "image" in self.spec.roles else []
                    tokens = padded([ids[row] for row in batch], self.spec.token_ids["pad"])
                    yield numbers, tokens | self.encoder.photo_arrays(photos)


class Predictor:
    """Cleans rows, has each distinct one scored, and words the answers. Every way of predicting goes through it."""

    def __init__(self, scorer: Scorer, effort: Effort | None = None, batch_size: int | None = None) -> None:
        require_choice("effort", effort, (None, *EFFORTS))
        self.scorer, self.spec, self.effort, self.batch_size = scorer, scorer.spec, effort, batch_size

    def classify(self, rows: object, *, none_label: object = None) -> list[Answer]:
        """For each text, or row of a table, the columns that `fewprompt predict` adds."""
        self.spec.check_none_label(none_label)
        if not self.finds_in(cells := read_rows(self.spec, rows)):
            return self.answers(self.score(cells), none_label)
        refuse_arguments("Finding aspects", {"none_label": none_label})
        return self.answers(self.find(cells))

    def finds_in(self, rows: Rows) -> bool:
        """A model that finds aspects does so unless it is given them."""
        return self.spec.finds_aspects and rows.aspects is None

    def score(self, rows: Rows, progress: Progress | None = None) -> Scores:
        """Scores in input order. A row with a blank text and no usable photo gets none."""
        cleaned = rows.cleaned(self.spec)
        keys = [(text, second, image if isinstance(image, str) else id(image)) for text, second, image in cleaned]
        by_key = dict(zip(keys, cleaned, strict=True))
        places, distinct = {key: place for place, key in enumerate(by_key)}, list(by_key.values())
        with tqdm(total=len(keys), unit="row", delay=2, leave=False, disable=progress is not None) as bar:
            (report := progress or bar.update)(len(keys) - len(distinct))
            scores = self.scorer.score(distinct, self.effort, self.batch_size, report)
        for number, row in enumerate(distinct):
            if not row.text and not scores.details["has_photo"][number]:
                scores.warnings[number] = "; ".join(filter(None, [BLANK_TEXT, scores.warnings.get(number)]))
                scores.logits[number], scores.details["is_unlike"][number] = np.nan, False
            elif self.spec.reads_pairs and not row.second:
                _note(scores.warnings, number, "the second text is blank")
        return scores.take([places[key] for key in keys])

    def as_typed(self, text: object) -> str:
        """What the model reads of a text, with every character still in its place."""
        typed = text if isinstance(text, str) and as_text(text) else as_text(text)
        return typed if self.spec.keep_quotes else without_quotes(typed)

    def mentions(self, rows: Rows) -> Mentions:
        if not self.spec.finds_aspects:
            raise FewPromptError("This model does not find aspects: train one with find_aspects=True.")
        rows.check(self.spec)
        texts = list(map(self.as_typed, rows.texts))
        found, problems = self.scorer.find_spans(texts)
        mentions = [(row, span) for row in sorted(found) for span in found[row]]
        terms = [texts[row][slice(*span)] for row, span in mentions]
        contexts = [self._context(texts[row], span, found[row]) for row, span in mentions]
        photos = None if rows.images is None else [rows.images[row] for row, _ in mentions]
        return Mentions(texts, mentions, Rows(contexts, terms, photos), problems)

    def find(self, rows: Rows) -> Scores:
        """Finds each text's aspects, and scores each as a row. `details["aspects"]` is `None` for a blank text."""
        texts, mentions, to_judge, problems = self.mentions(rows)
        judged = self.answers(self.score(to_judge, lambda count: None))
        aspects: list[Any] = [[] if text else None for text in texts]
        for (row, (start, end)), answer in zip(mentions, judged, strict=True):
            verdict = {"label": answer["prediction"], "confidence": answer["confidence"]}
            aspects[row].append({"term": texts[row][start:end], "start": start, "end": end, **verdict})
        warned = {
            row: answer["warning"] for (row, _), answer in zip(mentions, judged, strict=True) if "warning" in answer
        }
        for row, problem in warned.items():
            _note(problems, row, problem)
        problems.update({row: BLANK_TEXT for row, text in enumerate(texts) if not text})
        return Scores(
            self.spec.problem, np.zeros((len(texts), 0)), dict(sorted(problems.items())), {"aspects": aspects}
        )

    def _context(self, text: str, span: Span, spans: Sequence[Span]) -> str:
        """The words around a mention, up to where those of the term's other mentions begin."""
        (start, end), rules = span, self.spec.rules
        left, right = max(0, start - rules.finder_context), end + rules.finder_context
        for first, last in spans if rules.cleaning > 1 else ():
            if left < last and first < right and text[first:last].casefold() == text[start:end].casefold():
                left = max(left, mention_border(text, last, start)) if last <= start else left
                right = min(right, mention_border(text, end, first)) if first >= end else right
        return text[left:right]

    def answers(self, scores: Scores, none_label: object = None, review_below: float | None = None) -> list[Answer]:
        """One dict for each row.

        Args:
            none_label: The answer for a row that is out of scope, in place of a warning.
            review_below: Adds "review", which is true for a row that is less sure than this, or out of scope.
        """
        found = scores.details.get("aspects")
        answers = self._verdicts(scores) if found is None else [{"aspects": aspects} for aspects in found]
        for answer, is_unlike in zip(answers, scores.details.get("is_unlike", ()), strict=False):
            is_doubtful = is_unlike or (answer["confidence"] or 0) < (review_below or 0)
            if none_label is not None and is_unlike:  # The confidence was the other answer's.
                answer.update(prediction=[none_label] if self.spec.is_multi_label else none_label, confidence=None)
            if review_below is not None:
                answer["review"] = is_doubtful
        for row, warning in (scores.with_unlike_warnings() if none_label is None else scores).warnings.items():
            answers[row]["warning"] = warning
        return answers

    def _verdicts(self, scores: Scores) -> list[Answer]:
        problem, labels, probabilities = self.spec.problem, self.spec.spelled_labels, scores.probabilities
        rounded, confidences = (
            values.astype(float).round(DECIMALS).tolist()
            for values in (probabilities, problem.confidence(probabilities))
        )
        return [
            {"prediction": None, "confidence": None, "scores": None}
            if confidence != confidence
            else {
                "prediction": problem.spell(decision, labels),
                "confidence": confidence,
                "scores": dict(zip(self.spec.labels, chances, strict=True)),
            }
            for decision, confidence, chances in zip(problem.decide(probabilities), confidences, rounded, strict=True)
        ]


def _note(problems: dict[int, str], row: int, problem: str) -> None:
    problems[row] = "; ".join(filter(None, [problems.get(row), problem]))


def mention_border(text: str, start: int, end: int) -> int:
    """The likeliest place between two mentions at which the talk turns from one to the other."""
    return next(found.end() for sign in _BORDERS if (found := re.compile(sign, re.I).search(text, start, end)))


def _ahead(items: Iterable[Item], count: int = 2) -> Iterator[Item]:
    """Makes the next items on another thread, while the caller works on this one. No item may be `None`."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as worker:
        waiting = deque(worker.submit(next, iterator, None) for _ in range(count))
        while (item := waiting.popleft().result()) is not None:
            waiting.append(worker.submit(next, iterator, None))
            yield item
