"""Rows that `suggest` or a person picked are no random sample, so they cannot stand for the rest."""

import logging
from collections.abc import Iterable

from ..data.added_columns import is_picked
from ..data.examples import Example
from ..data.table import Table
from ..model.errors import FewPromptError

logger = logging.getLogger(__name__)

_PICKED = "were picked, and not drawn at random"
_ADVICE = "Draw random rows with `fewprompt suggest --random`."


def point_out_scored(examples: Iterable[Example], name: str) -> None:
    if count := sum(example.is_picked for example in examples):
        logger.warning(f"{name}: {count:,} labelled row(s) {_PICKED}, so the scores do not hold for others. {_ADVICE}")


def point_out_unused(count: int, name: str) -> None:
    if count:
        logger.warning(f"{name}: {count:,} row(s) {_PICKED}, so they do not correct the shares.")


def without_picked(checked: Table) -> Table:
    if (count := sum(is_picked(row) for _, row in checked.rows())) == checked.count:
        raise FewPromptError(f"The rows in {checked.name} {_PICKED}. {_ADVICE}")
    point_out_unused(count, checked.name)
    return checked.with_rows(row for row in checked.rows() if not is_picked(row[1])) if count else checked
