"""Describes the server's requests and replies in OpenAPI, for the model that it serves."""

from typing import Any

from ..inference.protocol import FUNCTIONS
from ..model.images import MAX_PIXELS
from ..model.rows import title_roles
from ..model.task_spec import TaskSpec
from .intake import MAX_EXPLAINED_CHARACTERS, MAX_EXPLAINED_ROWS, UPLOAD_SECONDS, RequestLimits

Schema = dict[str, Any]


def _value(types: str, description: str, **more: object) -> Schema:
    return {"type": types.split() if " " in types else types, "description": description, **more}


def _object(properties: Schema, *required: str, is_closed: bool = True) -> Schema:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": not is_closed}


def _list(items: Schema, **more: object) -> Schema:
    return {"type": "array", "items": items, **more}


def _content(schema: Schema, **more: object) -> Schema:
    return {"content": {"application/json": {"schema": schema, **more}}}


_FIELDS = {
    "text": "The text. It is never taken for a path or a URL.",
    "aspect": "What to judge within the text.",
    "text_pair": "The second text of the pair.",
    "image": "A photo's file in base64, bare or as a data: URL.",
}
_EXAMPLE = {"text": "The battery lasts all week.", "aspect": "battery", "text_pair": "It rarely needs charging."}
_RANKING = {
    "top_k": _value("integer null", "How many labels to give for each input. By default, all.", minimum=1),
    "function_to_apply": _value("string null", "By default, the model's own.", enum=[*FUNCTIONS, None]),
    "truncation": _value("boolean null", "A text past the model's limit is always cut.", enum=[True, None]),
}
_EXTRAS = {
    "none_label": _value("string integer null", "The answer for a row that is out of scope, in place of a warning."),
    "explain": _value(
        "boolean null",
        f"Adds reasons, for at most {MAX_EXPLAINED_ROWS} texts of {MAX_EXPLAINED_CHARACTERS:,} characters each.",
    ),
}
_WARNING = {"warning": _value("string", "The row is blank, is cut, is out of scope, or has a photo of no use.")}
_SPAN = {"start": _value("integer", "In Unicode code points."), "end": _value("integer", "Just past the last one.")}
_MENTION = {"term": _value("string", "A found aspect, as it stands in the text."), **_SPAN}
_LABEL = "string number boolean array null"
_RANKED = {
    "label": _value("string null", "It is null if the row has nothing to score."),
    "score": _value("number null", "The label's probability, or what function_to_apply gives."),
}
_VERDICT = {"confidence": _value("number null", "The probability that the answer is right.")}
_WHOLE_ROW = {
    "prediction": _value(_LABEL, "The label, or a list if the model gives several. It is null for a blank row."),
    **_VERDICT,
    "scores": _value("object null", "Each label's probability.", additionalProperties={"type": "number"}),
    "aspects": _value(
        "array null",
        "In place of the three above, if the model finds aspects and is given none.",
        items=_object({**_MENTION, "label": _value(_LABEL, "Its verdict."), **_VERDICT}),
    ),
    "reasons": _list(
        _object({"word": {"type": "string"}, **_SPAN, "weight": {"type": "number"}}, is_closed=False),
        description="With explain, the words that counted most.",
    ),
    "readers": _value("object", "With explain, how far each reader puts the likeliest label ahead."),
    **_WARNING,
}


def operation(spec: TaskSpec, limits: RequestLimits, whole_rows: bool) -> Schema:
    """One route's request and replies. They name no label, since the documentation needs no key."""
    fields = {role: _value("string null", "A title, read in front of the text.") for role in title_roles(spec.columns)}
    fields |= {role: _value("string null", _FIELDS[role]) for role in spec.roles}
    row = {"anyOf": [_object(fields)] if spec.reads_pairs else [{"type": "string"}, _object(fields)]}
    inputs = {"anyOf": [*row["anyOf"], _list(row, maxItems=limits.max_rows)]}
    request = _object({"inputs": inputs, "parameters": _object(_EXTRAS if whole_rows else _RANKING)}, "inputs")
    example = {"inputs": [{role: _EXAMPLE[role] for role in spec.roles if role in _EXAMPLE}]}
    item = _object({**_RANKED, **(_MENTION if spec.finds_aspects else {}), **_WARNING}, "label", "score")
    answer = _object(_WHOLE_ROW, is_closed=False) if whole_rows else _list(item)
    refusals = {
        "400": "The request cannot be used as it is.",
        "401": "The key is missing or wrong.",
        "408": f"The body did not arrive within {UPLOAD_SECONDS} seconds.",
        "413": f"It is past {limits.max_bytes:,} bytes, {limits.max_rows:,} rows or {MAX_PIXELS:,} pixels.",
        "429": "The queue is full. Try again after Retry-After seconds.",
        "503": "The server is shutting down.",
    }
    error = _content(_object({"error": _value("string", "One line that names the cause.")}, "error"))
    return {
        "requestBody": {"required": True, **_content(request, example=example)},
        "responses": {
            "200": {"description": "One answer for each input, in order.", **_content(_list(answer))},
            **{status: {"description": meaning, **error} for status, meaning in refusals.items()},
        },
    }
