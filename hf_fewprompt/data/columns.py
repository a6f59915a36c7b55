"""Finds which of a table's columns hold the text, the label, the aspect and the image."""

import logging
import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import Any

from ..model.errors import FewPromptError, listed
from .table import Table

logger = logging.getLogger(__name__)

ROLES = ("text", "label", "aspect", "image")
USUAL_NAMES = {
    "text": "sentence review content comment tweet post message body document feedback review_text review_body "
    "comment_text tweet_text 文本 评论 内容 句子",
    "label": "labels sentiment class category polarity emotion topic intent target 标签 情感 类别",
    "aspect": "aspect_term 方面",
    "image": "photo picture img image_path image_file photo_path file_name 图片",
}
NO_COLUMN = "none"
_ID_NAMES = {"id", "index", "idx"}


def fold(name: Any) -> str:
    """Makes "Review Text " and "review_text" the same."""
    return re.sub(r"[\s_\ufeff-]+", "_", unicodedata.normalize("NFKC", str(name)).casefold()).strip("_")


def header_words(given: Collection[str | None]) -> set[str]:
    """The names by which a header row is known."""
    return {*ROLES, *_ID_NAMES, *" ".join(USUAL_NAMES.values()).split(), *(fold(name) for name in given if name)}


def find_columns(
    table: Table,
    roles: Collection[str],
    required: Collection[str],
    given: Mapping[str, str | None],
    remembered: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """The column of each role that the table has.

    Args:
        given: The user's choices: a name, a position from 1, or "none".
        remembered: The columns that the model was trained with.
    """
    remembered = remembered or {}
    chosen = {role: _named(table, role, name) for role in roles if (name := given.get(role)) is not None}
    if table.header_is_short:
        problem = f"The header of {table.name} has one name fewer than its rows have cells"
        if not all(chosen.get(role) for role in required):
            raise FewPromptError(f"{problem}. Give the columns by position, as in --text-column 2.")
        logger.warning(f"{problem}; the names are taken to belong to the last cells.")
    for role in roles:
        if role not in chosen:
            free = [column for column in table.columns if column not in chosen.values()]
            chosen[role] = _usual(table, role, free, remembered.get(role))
    for role in required:
        if chosen[role] is None:
            raise _missing(table, role, remembered.get(role, role))
    found = {role: column for role, column in chosen.items() if column is not None}
    if len(set(found.values())) < len(found):
        raise FewPromptError(f"One column cannot serve twice: {found}.")
    for role in ("aspect", "image"):
        if role in roles and role in remembered and role not in found and given.get(role) is None:
            _check_absence(table, role, found, remembered)
    return found


def _named(table: Table, role: str, name: str) -> str | None:
    name = str(name)
    matches = [name] if name in table.columns else [column for column in table.columns if fold(column) == fold(name)]
    if len(matches) == 1:
        return matches[0]
    if name.isdecimal() and 1 <= int(name) <= len(table.columns):
        return table.columns[int(name) - 1]
    if fold(name) == NO_COLUMN:
        return None
    raise _missing(table, role, name)


def _usual(table: Table, role: str, free: list[str], remembered: str | None) -> str | None:
    for names in ([fold(remembered)] if remembered else [], [role], USUAL_NAMES[role].split()):
        matches = [column for column in free if fold(column) in names]
        matches += [column for column in free if column.removesuffix(".1") in matches and column not in matches]
        if len(matches) > 1:
            raise FewPromptError(
                f"In {table.name}, the {role} could be any of {listed(matches)}; choose with --{role}-column."
            )
        if matches:
            return matches[0]
    return None


def _check_absence(table: Table, role: str, found: Mapping[str, str], remembered: Mapping[str, str]) -> None:
    """A model trained with aspects would misjudge rows whose aspects are there under another name."""
    known = header_words(remembered.values()) - {"target"}
    if role == "aspect" and any(column not in found.values() and fold(column) not in known for column in table.columns):
        raise _missing(table, role, remembered[role], f", or {NO_COLUMN} to judge each text as a whole")
    logger.warning(f"{table.name} has no {remembered[role]!r} column, so its rows are scored without the {role}.")


def _missing(table: Table, role: str, name: str, alternative: str = "") -> FewPromptError:
    return FewPromptError(
        f"{table.name} has no {name!r} column; its columns are {listed(table.columns, 30)}. "
        f"Name the {role}'s with --{role}-column{alternative}."
    )
