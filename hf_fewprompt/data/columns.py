"""Finds which of a table's columns hold the text, the label, the aspect, the second text and the image."""

import logging
import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice

from ..model.cleaning import is_blank
from ..model.errors import FewPromptError, listed
from ..model.rows import ASPECT_PLACEHOLDER, cannot_read, fold, title_roles
from .added_columns import added_columns
from .names import ID_NAMES, ROLES, TITLE_NAMES, columns_for, usual_names
from .table import Table

logger = logging.getLogger(__name__)

NO_COLUMN = "none"
PROSE_WORDS = 3
ROWS_CHECKED_FOR_ASPECTS = 10_000

# For each role a name, a position from 1, or "none". The text and the label may have a list of them.
Given = Mapping[str, str | int | Sequence[str | int] | None]


def names_in(given: Given, role: str) -> list[str]:
    names = given.get(role)
    return [str(name) for name in ([names] if isinstance(names, str | int) else () if names is None else names)]


def flag_columns(columns: Mapping[str, str]) -> dict[str, str]:
    """Where each label has a column of its own, their roles are "label_1", "label_2" and so on."""
    return {role: name for role, name in columns.items() if role.startswith("label_")}


def flag_roles(names: Iterable[str]) -> dict[str, str]:
    return {f"label_{number}": name for number, name in enumerate(names, 1)}


def remembering(remembered: Mapping[str, str], given: Given) -> dict[str, str]:
    """The columns to look for in a second file: those named for the first, or else the model's."""
    named = {role: [n for n in names_in(given, role) if not n.isdecimal() and fold(n) != NO_COLUMN] for role in given}
    columns = {role: name for role, name in remembered.items() if not (named.get("label") and role.startswith("label"))}
    if len(named.get("label", ())) > 1:
        columns |= flag_roles(named.pop("label"))
    return columns | {role: names[-1] for role, names in named.items() if names}


def option_for(role: str) -> str:
    return "--by" if role == "group" else f"--{role.removeprefix('text_')}-column"


def find_columns(
    table: Table,
    roles: Collection[str],
    required: Collection[str],
    given: Given,
    remembered: Mapping[str, str] | None = None,
    finds_aspects: bool = False,
) -> dict[str, str]:
    """The column of each role that the table has, and of the titles that are read in front of its text.

    Args:
        given: The user's choices.
        remembered: The columns that the model was trained with.
        finds_aspects: Whether a table with no aspects is as it should be. Their places are counted in one column.
    """
    remembered = remembered or {}
    flags = _find_flags(table, names_in(given, "label"), remembered) if "label" in roles else {}
    if flags:
        table = table.without(flags.values())
        roles, required = ([role for role in wanted if role != "label"] for wanted in (roles, required))
    first_texts = names_in(given, "text")[:-1]
    if first_texts and finds_aspects:
        raise FewPromptError("Aspects are found in one column of text, so give --text-column once.")
    chosen = {role: named_column(table, role, names[-1]) for role in roles if (names := names_in(given, role))}
    titles = [column for name in first_texts if (column := named_column(table, "text", name))]
    if table.header_is_short:
        problem = f"The header of {table.name} has one name fewer than its rows have cells"
        if not all(chosen.get(role) for role in required):
            raise FewPromptError(f"{problem}. Give the columns by position, as in --text-column 2.")
        logger.warning(f"{problem}; the names are taken to belong to the last cells.")
    for role in roles:
        if role not in chosen:
            free = [column for column in table.columns if column not in (*chosen.values(), *titles)]
            others = {fold(name) for other, name in remembered.items() if other != role and other not in chosen}
            others -= {fold(remembered.get(role, role))}
            free = [column for column in free if fold(column) not in others] or free
            chosen[role] = _usual(table, role, free, remembered.get(role))
    unused = [column for column in table.columns if column not in (*chosen.values(), *titles)]
    if "text" in roles and not titles and not finds_aspects and (not names_in(given, "text") or "text" in remembered):
        titles = _usual_titles(table, unused, remembered)
        if titles and chosen["text"] is None and "text" not in remembered:
            chosen["text"] = titles.pop()
    may_hide = _may_hide_a_role(set(unused) - {*titles, *added_columns(table.columns).values()}, remembered)
    photos_suffice = chosen.get("image") and (not may_hide or (remembered and "text" not in remembered))
    for role in required:
        if chosen[role] is None and not (role == "text" and photos_suffice):
            raise _missing(table, role, remembered.get(role, role))
    found = {f"text_{number}": column for number, column in enumerate(titles, 1)}
    found.update({role: column for role, column in chosen.items() if column is not None})
    if len(set(found.values())) < len(found):
        raise FewPromptError(f"One column cannot serve twice: {found}.")
    for role in ("image", *["aspect"] * (not finds_aspects)):
        if role in roles and role in remembered and role not in found and given.get(role) is None:
            if role == "aspect" and may_hide:  # Rows whose aspects are under another name would be misjudged.
                raise _missing(table, role, remembered[role], f", or {NO_COLUMN} to judge each text as a whole")
            _warn(table, f"{table.name} has no {remembered[role]!r} column, so its rows are scored without the {role}.")
    return found | flags


def _find_flags(table: Table, names: Sequence[str], remembered: Mapping[str, str]) -> dict[str, str]:
    """A model trained on one column for each label also reads a file that has all its labels in one."""
    earlier = list(flag_columns(remembered).values())
    present = [fold(name) in map(fold, table.columns) for name in earlier]
    if not names and any(present) and (all(present) or not _candidates(table, "label", table.columns)):
        names = earlier
    columns = [named_column(table, "label", name) for name in names] if len(names) > 1 else []
    if None in columns or len(set(columns)) < len(columns):
        raise FewPromptError(f"Each label needs a column of its own, and --label-column names {listed(names)}.")
    return flag_roles(map(str, columns))


def _may_hide_a_role(unused: Iterable[str], remembered: Mapping[str, str]) -> bool:
    """Whether one of these columns could hold the texts or the aspects under another name."""
    known = {*usual_names(*ROLES), *ID_NAMES, *TITLE_NAMES, *map(fold, remembered.values())}
    return bool({*map(fold, unused)} - (known - {"target", "subject", "text_pair"}))


def _usual_titles(table: Table, unused: Sequence[str], remembered: Mapping[str, str]) -> list[str]:
    """The columns to read in front of the text. A trained model knows which it read."""
    by_name = {fold(column): column for column in unused}
    if "text" in remembered:
        names = [remembered[role] for role in title_roles(remembered)]
        if missing := [name for name in names if fold(name) not in by_name]:
            _warn(table, f"{table.name} has no {listed(missing)} column, so its rows are read without it.")
        return [by_name[fold(name)] for name in names if name not in missing]
    titles = [column for name, column in by_name.items() if name in TITLE_NAMES]
    # A "subject" with a few values is a class, such as a school subject, and may give the label away.
    samples = {column: _first_cells(table, column) for column in titles if table.takes_options}
    if classes := [column for column, cells in samples.items() if _repeats(cells) and not _is_wordy(cells, 2)]:
        logger.warning(f"{table.name}: {listed(classes)} looks like a class, and is not read; see --text-column.")
    return [column for column in titles if column not in classes]


def _first_cells(table: Table, column: str) -> list[str]:
    return [cell for cell in table.sample(column) if isinstance(cell, str)]


def _repeats(cells: Sequence[str]) -> bool:
    return len(set(map(fold, cells))) * 3 < len(cells)


def _is_wordy(cells: Sequence[str], words: int) -> bool:
    """Whether half of the cells have this many words. Two Chinese characters count as one."""
    counts = sorted(len(re.findall(r"[\u3040-\u9fff]{2}|(?<!\S)[^\W\d_]\S*", cell)) for cell in cells)
    return bool(counts) and counts[len(counts) // 2] >= words


def point_out_prose(table: Table, used: Collection[str]) -> None:
    """Names the columns of prose that training leaves out."""
    used = {*used, *added_columns(table.columns).values()}
    unused = {column: _first_cells(table, column) for column in table.columns if column not in used}
    if prose := [name for name, cells in unused.items() if _is_wordy(cells, PROSE_WORDS) and not _repeats(cells)]:
        logger.warning(
            f"{table.name}: the text in {listed(prose)} is left out. To read it, give --text-column once for each "
            "column, or --pair-column to compare two texts."
        )


def check_unread(
    table: Table, readable: Collection[str], given: Given, found: Mapping[str, str], remembered: Mapping[str, str]
) -> None:
    """Refuses or points out the aspects, photos or second texts of a table when the model cannot read them."""
    taken = {fold(column) for column in (*found.values(), *remembered.values())}
    free = [column for column in table.columns if fold(column) not in taken]
    for role in (role for role in ("aspect", "image", "text_pair") if role not in readable):
        if {*map(fold, names := names_in(given, role))} - {NO_COLUMN}:
            raise FewPromptError(f"Leave out {option_for(role)}: {cannot_read(role)}.")
        for column in [] if names else _candidates(table, role, free):
            if role == "aspect" and _depends_on_aspects(table, found.get("text", ""), column):
                advice = f"--aspect-column {NO_COLUMN}" if table.takes_options else "the texts alone"
                raise FewPromptError(
                    f"{table.name} asks about the aspects in its {column!r} column, but {cannot_read(role)}. "
                    f"Train on rows with aspects, or give {advice} to judge each text as a whole."
                )
            if not all(is_blank(row.get(column)) for _, row in table.rows()):
                _warn(table, f"{table.name}: the {column!r} column is left out, because {cannot_read(role)}.")


def _depends_on_aspects(table: Table, texts: str, aspects: str) -> bool:
    """Whether judging these texts as a whole would mislead: one has several aspects, or a gap for its aspect."""
    seen: dict[str, str] = {}
    pairs = ((row.get(texts), row.get(aspects)) for _, row in islice(table.rows(), ROWS_CHECKED_FOR_ASPECTS))
    asked = ((text, fold(aspect)) for text, aspect in pairs if isinstance(text, str) and not is_blank(aspect))
    return any(ASPECT_PLACEHOLDER in text or seen.setdefault(text, aspect) != aspect for text, aspect in asked)


def named_column(table: Table, role: str, name: str) -> str | None:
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


def _candidates(table: Table, role: str, free: list[str], remembered: str | None = None) -> list[str]:
    """Only the name used in training has a better claim than the place where another tool keeps this role."""
    hinted = [column for column in table.hints.get(role, ()) if column in free]
    if not hinted or (remembered and fold(remembered) in map(fold, free)):
        return columns_for(role, free, remembered)
    return hinted


def _usual(table: Table, role: str, free: list[str], remembered: str | None) -> str | None:
    if len(matches := _candidates(table, role, free, remembered)) > 1:
        advice = f"choose with {option_for(role)}" if table.takes_options else "give only the column to read"
        raise FewPromptError(f"In {table.name}, the {role} could be any of {listed(matches)}; {advice}.")
    return matches[0] if matches else None


def _missing(table: Table, role: str, name: str, alternative: str = "") -> FewPromptError:
    alternative += ", once for each label if each has a column" * (role == "label")
    alternative += ", and give --no-header if that row is data" * table.header_is_unknown
    advice = f" Name the {role}'s with {option_for(role)}{alternative}."
    if not table.takes_options:
        advice = " Give aspects=, or the texts alone to judge each whole." * (role == "aspect")
    columns = listed(table.columns or table.positions, 30)
    return FewPromptError(f"{table.name} has no {name!r} column; its columns are {columns}.{advice}")


def _warn(table: Table, problem: str) -> None:
    if table.takes_options:
        logger.warning(problem)
    else:
        warnings.warn(problem, stacklevel=1)
