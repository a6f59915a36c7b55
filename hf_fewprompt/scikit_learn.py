"""`fit` as a scikit-learn estimator."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d

from .data.frames import records_in
from .data.label_cells import label_key
from .fitting.fit import fit
from .model.errors import FewPromptError, listed
from .model.rows import as_list

logger = logging.getLogger(__name__)

LABEL_COLUMN = "fewprompt_label"
_FOR_READING = ("backbone", "start_from", "label_map", "language", "device", "precision", "_column")


class FewPromptClassifier(ClassifierMixin, BaseEstimator):
    """A few-shot classifier for `Pipeline`, `cross_val_score`, `GridSearchCV` and joblib.

    `X` holds texts, or is a table with columns named as for `fit`. `y` holds a label for each row, or is a matrix of 0
    and 1 whose columns `labels` names. The parameters are `fit`'s, and any of its others go in `options`.

    Ensembles and `cross_val_predict` pass codes in place of the labels, so give them `labels`: a code is a place among
    the sorted names. Under `OneVsRestClassifier`, 1 stands for the name that best fits its rows.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        model_: The trained `FewPromptModel`.
    """

    def __init__(
        self,
        method: str = "auto",
        backbone: str | None = None,
        sentence_backbone: str | None = None,
        start_from: str | None = None,
        tuning: str | None = None,
        template: str | None = None,
        labels: Sequence[str | int] | Mapping[str, str] | None = None,
        label_map: Mapping[str | int, str] | None = None,
        epochs: float | None = None,
        batch_size: int = 8,
        learning_rate: float | None = None,
        rdrop_alpha: float | None = None,
        seed: int = 0,
        device: str | None = None,
        precision: str = "auto",
        options: Mapping[str, object] | None = None,
    ) -> None:
        self.method = method
        self.backbone = backbone
        self.sentence_backbone = sentence_backbone
        self.start_from = start_from
        self.tuning = tuning
        self.template = template
        self.labels = labels
        self.label_map = label_map
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.rdrop_alpha = rdrop_alpha
        self.seed = seed
        self.device = device
        self.precision = precision
        self.options = options

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        check_classification_targets(y)
        keywords = self.get_params()
        keywords.update(keywords.pop("options") or {})
        rows = records_in(X) or [{"text": text} for text in as_list(X, "X")]
        self.is_multi_label_ = type_of_target(y) == "multilabel-indicator"
        matrix = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
        if len(rows) != len(matrix):
            raise FewPromptError(f"X has {len(rows)} rows, and y has {len(matrix)}.")
        if self.is_multi_label_:
            names = list(getattr(y, "columns", range(matrix.shape[1])) if self.labels is None else self.labels)
            if len(names) != matrix.shape[1]:
                raise FewPromptError(f"y has {matrix.shape[1]} columns, and labels names {len(names)}.")
            self.classes_ = np.array(names)
            targets = [self.classes_[row != 0].tolist() for row in matrix]
        else:
            targets = column_or_1d(y, warn=True).tolist()
            if names := self._names_of_codes(rows, targets, keywords):
                described = self.labels if isinstance(self.labels, Mapping) else {}
                self.classes_, targets = np.arange(len(names)), [names[int(code)] for code in targets]
                keywords["labels"] = {name: described.get(name, "") for name in names}
            else:
                self.classes_ = np.unique([*targets, *(() if self.labels is None else self.labels)])
                names = self.classes_.tolist()
        examples = [{**row, LABEL_COLUMN: target} for row, target in zip(rows, targets, strict=True)]
        self.model_ = fit(examples, **keywords, label_column=LABEL_COLUMN, multi_label=self.is_multi_label_)
        self.model_.config.columns["label"] = "label"
        learned, asked = (list(map(label_key, found)) for found in (self.model_.config.labels, names))
        if len(set(asked)) < len(asked) or (not self.is_multi_label_ and sorted(learned) != sorted(asked)):
            raise FewPromptError(f"y has the classes {listed(names)}, of which some merge or are blank.")
        # In a fold, a label of the matrix may have no row. It gets the last column, of zeros.
        self.order_ = [learned.index(key) if key in learned else -1 for key in asked]
        return self

    def _names_of_codes(
        self, rows: Sequence[Mapping[str, object]], targets: Sequence[object], keywords: Mapping[str, Any]
    ) -> list[Any]:
        """The name that each code stands for, or nothing if `targets` are the labels themselves."""
        names, codes = sorted(() if self.labels is None else self.labels), set(targets)
        if not names and codes == set(range(len(codes))) and not (self.label_map or self.start_from):
            logger.warning("y holds codes, which say nothing of the labels. For a better model, name them in labels.")
        if not codes <= set(range(len(names))) or set(map(label_key, codes)) <= set(map(label_key, names)):
            return []
        if len(names) == 2 or codes != {0, 1}:
            return names
        reading = {name: value for name, value in keywords.items() if name.endswith(_FOR_READING)}
        model = fit(labels=keywords["labels"], unlabeled_file=rows, **reading)
        chances, is_one = np.nan_to_num(model.predict_proba(rows)), np.array(targets) == 1
        best = model.config.labels[(chances[is_one].mean(0) - chances[~is_one].mean(0)).argmax()]
        return [f"not {best}", best]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """A row with nothing to read gets an even chance of each label."""
        check_is_fitted(self)
        found = self.model_.predict_proba(X, precision=self.precision).astype(float)
        found = np.nan_to_num(found, nan=0.0 if self.is_multi_label_ else 1 / found.shape[1])
        found = np.pad(found, ((0, 0), (0, 1)))[:, self.order_]
        return found if self.is_multi_label_ else found / found.sum(1, keepdims=True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        probabilities = self.predict_proba(X)
        decided = self.model_.config.problem.decide(probabilities)
        return decided.astype(int) if self.is_multi_label_ else self.classes_[decided]
