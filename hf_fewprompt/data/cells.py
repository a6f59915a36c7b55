"""How a value is spelled in each format, so that it comes out as it went in."""

import base64
import datetime
import json
import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal

TIMES = (datetime.date, datetime.time, datetime.timedelta)
EXCEL_DIGITS = 15
EXCEL_FIRST_YEAR = 1900
_CURRENCY = "[A-Z]{0,2}[$¢-¥\u20a0-\u20c0￥]"
_AMOUNT = re.compile(
    rf"\s*[+-]\s?(?:{_CURRENCY}\s?|[A-Z]{{3}}\s)?[.,]?\d[\d.,'\s]*+(?:[eE][+-]?\d+)?(?:\s?(?:%|{_CURRENCY}|[^\W\d_]{{1,3}}))?\s*"
    r"|\s*[+-]\s*"
)
_FORMULA = re.compile(r"'*\s*[=+@-]")
_JSON = json.JSONEncoder(ensure_ascii=False, check_circular=False)
_AS_IN_JSON = frozenset([str, int, bool, type(None)])
# What XML cannot hold or would alter, and text that looks like Excel's escape for such characters.
_NEEDS_EXCEL_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


class SheetError(str):
    """A cell that shows an error, such as #N/A."""


class UnsavedFormula(str):
    """The text of a formula that no spreadsheet has calculated."""


class ZeroPadded(str):
    """A number from a sheet whose format shows it as a code, such as 007."""


class Formatted:
    """A number from a sheet, with the format that shows it as an amount or a percentage."""

    number_format: str


class FormattedInt(int, Formatted):
    pass


class FormattedFloat(float, Formatted):
    pass


def _needs_guard(text: str) -> bool:
    # A text that already has apostrophes gets one more, so that taking one off always gives the original.
    return bool(_FORMULA.match(text)) and not _AMOUNT.fullmatch(text.lstrip("'"))


def unguarded(text: str) -> str:
    """Undoes the apostrophe of `for_csv`."""
    return text[1:] if text.startswith("'") and _needs_guard(text) else text


def _are_scores(value: dict[object, float]) -> bool:
    """Whether it maps names to finite floats. With many labels, most of an output is such values."""
    is_typed = {*map(type, value.values())} == {float} and {*map(type, value)} == {str}
    return is_typed and math.isfinite(sum(value.values()))


def for_json(value: object) -> object:
    if type(value) in _AS_IN_JSON or (type(value) is float and math.isfinite(value)):
        return value
    if type(value) is dict and _are_scores(value):
        return value
    if isinstance(value, dict | Mapping):
        return {key if type(key) is str else str(for_json(key)): for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [for_json(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return _as_hours(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def _as_hours(duration: datetime.timedelta) -> str:
    """As a sheet shows it: 26:05:00."""
    hours, rest = divmod(abs(duration), datetime.timedelta(hours=1))
    return f"{'-' * (duration.days < 0)}{hours}:{str(datetime.timedelta(0, rest.seconds, rest.microseconds))[2:]}"


def as_json(value: object) -> str:
    # Many readers split lines at these three characters too.
    line = _JSON.encode(for_json(value))
    return line.replace("\x85", "\\u0085").replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")


def as_flat_text(value: object) -> str:
    """Any value as one valid string."""
    if isinstance(value, str) and value.isascii():
        return value
    if isinstance(value, Mapping | list | tuple):
        value = as_json(value)
    elif isinstance(value, Formatted) and value.number_format.endswith("%"):
        value = f"{Decimal(repr(value)).scaleb(2):f}%"
    elif not isinstance(value, str | datetime.datetime):
        value = for_json(value)
    return "" if value is None else str(value).encode("utf-8", "backslashreplace").decode()


def for_csv(value: object) -> str:
    """An apostrophe keeps a spreadsheet from running a text as a formula."""
    if type(value) is str and value[:1].isalnum() and (value.isascii() or value.isprintable()):
        return value
    text = as_flat_text(value)
    return "'" + text if isinstance(value, (str, bytes)) and _needs_guard(text) else text


def for_csv_writer(cells: Iterable[object]) -> list[object]:
    """`csv` itself spells a finite float or a blank as `for_csv` does, and most cells of an output are one."""
    return [cell if (type(cell) is float and cell - cell == 0) or cell is None else for_csv(cell) for cell in cells]


def for_excel(value: object) -> object:
    """The value itself if a sheet can hold it exactly, and otherwise its text."""
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, TIMES):
        fraction = getattr(value, "microsecond", getattr(value, "microseconds", 0)) % 1000
        too_fine = fraction or getattr(value, "nanosecond", getattr(value, "nanoseconds", 0))
        too_early = getattr(value, "year", EXCEL_FIRST_YEAR) < EXCEL_FIRST_YEAR
        if not (too_fine or too_early or getattr(value, "tzinfo", None)):
            return value
    elif isinstance(value, (int, Decimal)) and len(Decimal(value).as_tuple().digits) <= EXCEL_DIGITS:
        return value
    return _NEEDS_EXCEL_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", as_flat_text(value)) or None
