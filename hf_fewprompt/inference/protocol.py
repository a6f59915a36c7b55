"""The Hugging Face text-classification protocol, for the server and for an export's handler. It needs no torch.

A request is `{"inputs": ..., "parameters": {...}}`, as parsed from JSON. It comes from a stranger, so a text is never
taken for a path, and a photo is the file itself, in base64.
"""

import base64
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..model.errors import FewPromptError, listed, refuse_arguments
from ..model.predictor import DECIMALS, Answer, Predictor, Scores
from ..model.problem import PROBLEMS
from ..model.rows import Cells, Rows, cannot_read, fold, read_rows, title_roles
from ..model.task_spec import TaskSpec

FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **{problem.activation: problem.probabilities for problem in PROBLEMS.values()},
    "none": np.asarray,
}
# What each parameter must be, and the test of it.
_PARAMETERS: dict[str, tuple[str, Callable[[object], bool]]] = {
    "top_k": ("1 or more", lambda value: type(value) is int and value > 0),
    "function_to_apply": (f"one of {listed(FUNCTIONS)}", lambda value: str(value).lower() in FUNCTIONS),
    "truncation": ("true, since the model cuts a text at its own limit, with a warning", lambda value: value is True),
    "whole_rows": ("true or false", lambda value: isinstance(value, bool)),
    "none_label": ("a text or a number", lambda value: type(value) in (str, int)),
    "explain": ("true or false", lambda value: isinstance(value, bool)),
}
_DATA_URL = re.compile(r"\Adata:[^,]*;base64,", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    """Checked rows, and how to word their answers.

    Attributes:
        top_k: How many labels to give for a row, from the likeliest. By default, all.
        function_to_apply: What turns logits into scores. By default, the model's own activation.
        whole_rows: Answer as `Classifier.classify` does, in place of a list of labels and scores.
        none_label, explain: As for `Classifier.classify`. They need whole rows.
    """

    rows: Rows
    top_k: int | None = None
    function_to_apply: str | None = None
    whole_rows: bool = False
    none_label: str | int | None = None
    explain: bool = False

    @classmethod
    def read(cls, body: object, predictor: Predictor, whole_rows: bool = False) -> Self:
        """Whatever cannot be used is refused by name. `whole_rows` is that parameter's default."""
        if not isinstance(body, dict) or body.get("inputs") is None:
            raise FewPromptError('A request is a JSON object such as {"inputs": "a text"}.')
        _refuse_others("A request", body, ("inputs", "parameters"))
        parameters: dict[str, Any] = {"whole_rows": whole_rows, **_parameters(body.get("parameters"))}
        inputs = body["inputs"] if isinstance(body["inputs"], list) else [body["inputs"]]
        request = cls(read_rows(predictor.spec, inputs, read_table=_cells), **parameters)
        ranking = {"top_k": request.top_k, "function_to_apply": request.function_to_apply}
        extras = {"none_label": request.none_label, "explain": request.explain}
        if predictor.finds_in(request.rows):
            refuse_arguments("Finding aspects", ranking | extras)
        if request.whole_rows:
            refuse_arguments("A request for whole rows", ranking)
        else:
            refuse_arguments("A request without whole_rows", extras)
        predictor.spec.check_none_label(request.none_label)
        return request

    def reply(self, predictor: Predictor, scores: Scores) -> list[Answer] | list[list[Answer]]:
        """One answer for each row, even if the inputs were a lone text: `InferenceClient` takes the first."""
        if self.whole_rows:
            return predictor.answers(scores, self.none_label)
        found, warnings = scores.details.get("aspects"), scores.with_unlike_warnings().warnings
        rows = self._ranked(scores, predictor.spec) if found is None else list(map(_mentions, found))
        for row, warning in warnings.items():  # On each item, so that a client which reads any one of them sees it.
            rows[row] = [item | {"warning": warning} for item in rows[row] or [{"label": None, "score": None}]]
        return rows

    def _ranked(self, scores: Scores, spec: TaskSpec) -> list[list[Answer]]:
        """A row with nothing to score has no labels."""
        with np.errstate(invalid="ignore"):
            values = FUNCTIONS[(self.function_to_apply or spec.problem.activation).lower()](scores.logits)
        orders = np.argsort(-scores.logits, kind="stable")[:, : self.top_k].tolist()
        return [
            [{"label": spec.labels[label], "score": row[label]} for label in order if row[label] == row[label]]
            for row, order in zip(values.astype(float).round(DECIMALS).tolist(), orders, strict=True)
        ]


def respond(predictor: Predictor, body: object) -> list[Answer] | list[list[Answer]]:
    """Answers one request by itself. A plain `Predictor` gives no reasons."""
    request = Request.read(body, predictor)
    refuse_arguments("This model's handler", {"explain": request.explain})
    rows = request.rows
    scores = predictor.find(rows) if predictor.finds_in(rows) else predictor.score(rows, lambda count: None)
    return request.reply(predictor, scores)


def _refuse_others(whole: str, given: Mapping[str, object], known: Collection[str]) -> None:
    if others := [name for name, value in given.items() if name not in known and value is not None]:
        raise FewPromptError(f"{whole} cannot hold {listed(others)}, but only {listed(known)}.")


def _parameters(given: object) -> dict[str, Any]:
    """Null asks for the default."""
    if not isinstance(given := {} if given is None else given, dict):
        raise FewPromptError('The parameters are a JSON object such as {"top_k": 1}.')
    _refuse_others("The parameters", given, _PARAMETERS)
    asked = {name: value for name, value in given.items() if value is not None}
    for name, value in asked.items():
        meaning, is_right = _PARAMETERS[name]
        if not is_right(value):
            raise FewPromptError(f"{name} must be {meaning}, not {listed([value]):.70}.")
    return {name: value for name, value in asked.items() if name != "truncation"}


def _cells(spec: TaskSpec, inputs: Any, roles: Collection[str]) -> Cells:
    """A field has the name of its role, or that of its column in training."""
    names = {role: role for role in (*title_roles(spec.columns), *roles)}
    names |= {"text_pair": "aspect"} if spec.reads_aspects else {}  # As the stock pipeline takes an aspect.
    names |= {fold(name): role for role, name in spec.columns.items() if role in names}
    rows = []
    for number, item in enumerate(inputs, 1):
        try:
            rows.append(_row(item if isinstance(item, dict) else {"text": item}, names))
        except FewPromptError as error:
            raise FewPromptError(f"Input {number}: {error}") from error
    given = {"text", *(role for row in rows for role in row)}
    return {role: [row.get(role) for row in rows] for role in names.values() if role in given}


def _row(fields: Mapping[str, object], names: Mapping[str, str]) -> dict[str, object]:
    row: dict[str, object] = {}
    for name, value in fields.items():
        if value is None:
            continue
        if (role := names.get(name) or names.get(fold(name))) is None:
            if name in ("aspect", "text_pair", "image"):
                raise FewPromptError(f"leave out {name!r}, because {cannot_read(name)}.")
            raise FewPromptError(f"the model does not read {listed([name])}, but only {listed(names)}.")
        if role in row:
            raise FewPromptError(f"the {role} is given twice, once as {name!r}.")
        if isinstance(value, list | dict):
            hint = ' A pair is {"text": ..., "text_pair": ...}.' if role == "text" and "text_pair" in names else ""
            raise FewPromptError(f"the {role} must be one value, not a list or an object.{hint}")
        row[role] = _photo(str(value)) if role == "image" else value
    return row


def _photo(encoded: str) -> bytes | None:
    try:
        return base64.b64decode("".join(_DATA_URL.sub("", encoded).split()), validate=True) or None
    except ValueError as error:
        raise FewPromptError("the image must be its file in base64, or a data: URL. No path or URL is read.") from error


def _mentions(aspects: list[Answer] | None) -> list[Answer]:
    """Found aspects, whose confidence the protocol calls a score."""
    return [{"score" if key == "confidence" else key: value for key, value in one.items()} for one in aspects or ()]
