"""Finds which of a table's columns hold the text, the label, the aspect and the image."""

import logging
from collections.abc import Collection, Mapping

from ..model.errors import FewPromptError, listed
from ..model.rows import cannot_read, columns_for, depends_on_aspects, fold, is_blank, may_hide_aspects, needs_no_text
from .table import Table

logger = logging.getLogger(__name__)

NO_COLUMN = "none"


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
            if role != "label" and "label" in remembered and "label" not in chosen:
                free = [column for column in free if fold(column) != fold(remembered["label"])] or free
            chosen[role] = _usual(table, role, free, remembered.get(role))
    unused = [column for column in table.columns if column not in chosen.values()]
    for role in required:
        if chosen[role] is None and not (role == "text" and chosen.get("image") and needs_no_text(unused, remembered)):
            raise _missing(table, role, remembered.get(role, role))
    found = {role: column for role, column in chosen.items() if column is not None}
    if len(set(found.values())) < len(found):
        raise FewPromptError(f"One column cannot serve twice: {found}.")
    for role in ("aspect", "image"):
        if role in roles and role in remembered and role not in found and given.get(role) is None:
            _check_absence(table, role, found, remembered)
    return found


def check_unread(
    table: Table, role: str, given: str | None, found: Mapping[str, str], remembered: Mapping[str, str]
) -> None:
    """Refuses or points out the aspects or photos of a table when the model cannot read them."""
    if given is not None:
        if fold(given) != NO_COLUMN:
            raise FewPromptError(f"Leave out --{role}-column: {cannot_read(role)}.")
        return
    taken = {fold(column) for column in (*found.values(), *remembered.values())}
    for column in columns_for(role, [column for column in table.columns if fold(column) not in taken]):
        pairs = ((row.get(found.get("text", "")), row.get(column)) for _, row in table.rows())
        if role == "aspect" and depends_on_aspects(pairs):
            raise FewPromptError(
                f"{table.name} asks about the aspects in its {column!r} column, but {cannot_read(role)}. "
                f"Train on rows with aspects, or give --aspect-column {NO_COLUMN} to judge each text as a whole."
            )
        if not all(is_blank(row.get(column)) for _, row in table.rows()):
            logger.warning(f"{table.name}: the {column!r} column is left out, because {cannot_read(role)}.")


def _named(table: Table, role: str, name: str) -> str | None:
    name = str(name)
    matches = [name] if name in table.columns else [column for column in table.columns if fold(column) == fold(name)]
    if len(matches) == 1:
        return matches[0]
    if name.isdecimal() and 1 <= int(name) <= len(table.positions):
        if (column := table.positions[int(name) - 1]) not in table.columns:
            raise FewPromptError(f"Column {name} of {table.name} is empty, so it cannot hold the {role}.")
        return column
    if fold(name) == NO_COLUMN:
        return None
    raise _missing(table, role, name)


def _usual(table: Table, role: str, free: list[str], remembered: str | None) -> str | None:
    matches = columns_for(role, free, remembered)
    if len(matches) > 1:
        raise FewPromptError(
            f"In {table.name}, the {role} could be any of {listed(matches)}; choose with --{role}-column."
        )
    return matches[0] if matches else None


def _check_absence(table: Table, role: str, found: Mapping[str, str], remembered: Mapping[str, str]) -> None:
    """A model trained with aspects would misjudge rows whose aspects are there under another name."""
    if role == "aspect" and may_hide_aspects(set(table.columns) - set(found.values()), remembered):
        raise _missing(table, role, remembered[role], f", or {NO_COLUMN} to judge each text as a whole")
    logger.warning(f"{table.name} has no {remembered[role]!r} column, so its rows are scored without the {role}.")


def _missing(table: Table, role: str, name: str, alternative: str = "") -> FewPromptError:
    alternative += ", and give --no-header if that row is data" * table.header_is_unknown
    return FewPromptError(
        f"{table.name} has no {name!r} column; its columns are {listed(table.columns, 30)}. "
        f"Name the {role}'s with --{role}-column{alternative}."
    )
