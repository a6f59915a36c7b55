"""Reads the labels that people gave to checked rows as the model's own labels."""

from collections.abc import Mapping, Sequence

from ..model.errors import FewPromptError, listed
from .examples import Source
from .label_cells import label_key
from .label_set import LabelSet
from .predictions import Predictions
from .table import Row


class TrueLabels:
    """They are in the predictions, which `source` then reads, or in `cells`, from `match_rows`.

    Args:
        name: That of the file which holds them.
        label_map: Other names for the labels.
        more_labels: True labels that the predictions do not show.
    """

    def __init__(
        self,
        predictions: Predictions,
        name: str,
        label_map: Mapping[str, str] | None,
        more_labels: Sequence[str],
        source: Source | None = None,
    ) -> None:
        if predictions.has_found_aspects:
            raise FewPromptError("Found aspects cannot be corrected with checked rows; give --label-column none.")
        if isinstance(more_labels, str | Mapping):
            raise FewPromptError(f"""--labels is a list of names, such as '["other"]', and not {more_labels!r}.""")
        names, is_multi_label = predictions.labels()
        known = set(map(label_key, names))
        names += {label_key(label): str(label) for label in more_labels if label_key(label) not in known}.values()
        self.labels = LabelSet(names, label_map, is_multi_label)
        if label_map and not any(map(self.labels.has, label_map)):
            raise FewPromptError(f"--label-map names {listed(label_map)}, but the labels are {listed(names)}.")
        self.name, self.source = name, source
        self.cells: Mapping[int, tuple[int, object]] = {}
        self._lists = self.labels.lists

    def of(self, number: int, row: Row) -> list[str] | None:
        """The true labels of this row of the predictions, or `None` if it was not checked."""
        number, cell = (number, self.source.label_cell(row)) if self.source else self.cells.get(number, (number, None))
        place = f"{self.name}, row {number}"
        try:
            typed = self._lists(cell)
        except FewPromptError as error:
            raise FewPromptError(f"{place}: {error}") from error
        if typed is None:
            return None
        typed = typed if isinstance(typed, tuple) else (typed,)
        if unknown := [label for label in typed if not self.labels.has(label)]:
            raise FewPromptError(
                f"{place}: the true labels {listed(unknown)} are none of the predicted ones, "
                f"{listed(self.labels.names)}. Correct a typo, or give other names with --label-map, further labels "
                "with --labels, or another column or none with --label-column."
            )
        return list({self.labels.names[self.labels.id_of(label, place)] for label in typed})
