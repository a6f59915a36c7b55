"""The group that a cell puts its row in: its value, or for a date its month."""

import datetime
import logging
import re
from collections.abc import Collection

from ..model.cleaning import as_text
from ..model.errors import FewPromptError

logger = logging.getLogger(__name__)

BLANK = "(blank)"
_YEAR_FIRST = re.compile(r"(\d{4})[-/.年](\d{1,2})(?:[-/.月]\d{1,2}日?(?:[T ].*)?|月)?")
_YEAR_LAST = re.compile(r"(\d{1,2})([-/.])(\d{1,2})\2(\d{4})(?:[T ,].*)?")
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_NAMED_MONTH = re.compile(
    rf"(?:\w+, )?(?:\d{{1,2}}\w*[ -])?({'|'.join(_MONTHS)})[a-z]*\.?[ -]"
    rf"(?:\d{{1,2}}\w*,? )?(\d{{4}})\b[\d :+apmutcgz-]*"
)
# A sheet counts days from here, and shows that number when a cell has lost its format. These are 1982 to 2064.
_SHEET_EPOCH, _SERIAL_DATE = datetime.date(1899, 12, 30), re.compile(r"([3-5]\d{4})(?:[.,]\d+)?")
_DATE_COLUMN = re.compile(r"Date|(?i:(?<![a-z])(dat(e|um)|day|month|when|created|timestamp|fecha)|_(at|on)$)|日期|时间")

# A name; or a year and two numbers, of which only the whole column can show which is the month.
Group = str | tuple[str, int, int]


def group_of(cell: object, column: str = "") -> Group:
    """A sheet's number for a date looks like a postcode, so it counts as one only if the column's name says so."""
    if isinstance(cell, datetime.date) and cell == cell:  # pandas' NaT is a date too.
        return f"{cell.year:04}-{cell.month:02}"
    text = " ".join(as_text(cell, "group").split())
    if (found := _SERIAL_DATE.fullmatch(text)) and _DATE_COLUMN.search(column):
        return group_of(_SHEET_EPOCH + datetime.timedelta(int(found[1])))
    if (found := _YEAR_FIRST.fullmatch(text)) and 1 <= int(found[2]) <= len(_MONTHS):
        return f"{found[1]}-{int(found[2]):02}"
    if found := _NAMED_MONTH.fullmatch(text.lower()):
        return f"{found[2]}-{_MONTHS.index(found[1]) + 1:02}"
    if found := _YEAR_LAST.fullmatch(text):
        return f"{found[4]}-{int(found[3]):02}" if found[2] == "." else (found[4], int(found[1]), int(found[3]))
    return text or BLANK


def group_names(groups: Collection[Group], column: str) -> dict[Group, str]:
    """Spellings that differ only in letter case take the first one's name."""
    dates = [group for group in groups if isinstance(group, tuple)]
    months = [place for place in (1, 2) if all(int(date[place]) <= len(_MONTHS) for date in dates)]
    if not months or (len(months) > 1 and any(date[1] != date[2] for date in dates)):
        raise FewPromptError(
            f"In {column!r}, it is not clear whether the day or the month is first; write dates as 2026-03-31."
        )
    if {bool(_SERIAL_DATE.fullmatch(str(group))) for group in groups if group != BLANK} == {True}:
        logger.warning(f"If the numbers in {column!r} are a sheet's dates, format them as dates to group by month.")
    spellings: dict[str, str] = {}
    return {
        group: spellings.setdefault(group.casefold(), group)
        if isinstance(group, str)
        else f"{group[0]}-{group[months[0]]:02}"
        for group in groups
    }
