"""The columns that `discover`, `suggest` and `audit` add to a user's rows, and how they are known again."""

import functools
from collections.abc import Collection, Mapping

from ..model.rows import fold

PREFIX = "fewprompt_"  # Put in front of a column of ours if the user has one by that name.
GUESS, PICKED_AS = "guess", "picked_as"
OF_DISCOVER, OF_SUGGEST, OF_AUDIT = ("group", "group_name", "typical"), (GUESS, PICKED_AS), ("suggested", "doubt")
# The values under `PICKED_AS`. The last is for a row that a person searched for.
RANDOM, TYPICAL, CLOSE_CALL, CHOSEN = "random", "typical", "close call", "chosen"
NOT_RANDOM = (TYPICAL, CLOSE_CALL, CHOSEN)

_REASONS = {fold(reason): reason for reason in (RANDOM, *NOT_RANDOM)}


def free_name(name: str, user_columns: Collection[str]) -> str:
    taken = set(map(fold, user_columns))
    while fold(name) in taken:
        name = PREFIX + name
    return name


def usual_name(column: str) -> str:
    name = column.strip()
    while fold(name).startswith(PREFIX):
        name = name[len(PREFIX) :]
    return name


def added_columns(columns: Collection[str]) -> dict[str, str]:
    """By their usual names. A user may have a "group" or a "guess" too, so a command's are known by coming together."""
    # Of two columns by one name, ours is the one with more prefixes.
    named = {fold(usual_name(column)): column for column in sorted(columns, key=len)}
    found = (names for names in (OF_DISCOVER, OF_SUGGEST, (PICKED_AS,), OF_AUDIT) if named.keys() >= set(names))
    return {name: named[name] for names in found for name in names}


def names_to_add(names: Collection[str], columns: Collection[str]) -> dict[str, str]:
    """What each of these is called beside `columns`. It takes the place of one that an earlier run added."""
    earlier = added_columns(columns)
    return {name: earlier.get(name) or free_name(name, columns) for name in names}


def picked_as(row: Mapping[str, object], added: Mapping[str, str]) -> str:
    """How a row came to be labelled, or nothing if its `added` columns do not say."""
    if not added:
        return ""
    reason, is_typical = (fold(row.get(added.get(name, ""))) for name in (PICKED_AS, TYPICAL))
    return _REASONS.get(reason, TYPICAL if is_typical in ("true", "1") else "")


def is_picked(row: Mapping[str, object]) -> bool:
    """Whether a table's row is known to be no part of a random sample."""
    return picked_as(row, _added_to(tuple(row))) in NOT_RANDOM


_added_to = functools.lru_cache(16)(added_columns)  # Rows mostly have the same columns.
