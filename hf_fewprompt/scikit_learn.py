"""`fit` as a scikit-learn estimator."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d

from .data.label_cells import label_key
from .fitting.fit import fit
from .model.errors import FewPromptError, listed
from .model.rows import as_list, records_in

LABEL_COLUMN = "fewprompt_label"


class FewPromptClassifier(ClassifierMixin, BaseEstimator):
    """A few-shot classifier for `Pipeline`, `cross_val_score`, `GridSearchCV` and joblib.

    `X` holds texts, or is a table with columns named as for `fit`. `y` holds a label for each row, or is a matrix of 0
    and 1 whose columns `labels` names. The parameters are `fit`'s, and any of its others go in `options`.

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
        labels: Any = None,
        label_map: Mapping[Any, str] | None = None,
        epochs: float | None = None,
        batch_size: int = 8,
        learning_rate: float | None = None,
        rdrop_alpha: float | None = None,
        seed: int = 0,
        device: str | None = None,
        precision: str = "auto",
        options: Mapping[str, Any] | None = None,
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        check_classification_targets(y)
        keywords = self.get_params()
        keywords.update(keywords.pop("options") or {})
        self.is_multi_label_ = type_of_target(y) == "multilabel-indicator"
        if self.is_multi_label_:
            matrix = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
            self.classes_ = np.array(
                list(getattr(y, "columns", range(matrix.shape[1])) if self.labels is None else self.labels)
            )
            if len(self.classes_) != matrix.shape[1]:
                raise FewPromptError(f"y has {matrix.shape[1]} columns, and labels names {len(self.classes_)}.")
            targets = [self.classes_[row != 0].tolist() for row in matrix]
        else:
            targets = column_or_1d(y, warn=True).tolist()
            self.classes_ = np.unique([*targets, *(() if self.labels is None else self.labels)])
        rows = records_in(X) or [{"text": text} for text in as_list(X, "X")]
        if len(rows) != len(targets):
            raise FewPromptError(f"X has {len(rows)} rows, and y has {len(targets)}.")
        examples = [{**row, LABEL_COLUMN: target} for row, target in zip(rows, targets, strict=True)]
        self.model_ = fit(examples, **keywords, label_column=LABEL_COLUMN, multi_label=self.is_multi_label_)
        self.model_.config.columns["label"] = "label"
        learned, asked = (list(map(label_key, names)) for names in (self.model_.config.labels, self.classes_.tolist()))
        if len(set(asked)) < len(asked) or (not self.is_multi_label_ and sorted(learned) != sorted(asked)):
            raise FewPromptError(
                f"y has the classes {listed(self.classes_.tolist())}, of which some merge or are blank."
            )
        # In a fold, a label of the matrix may have no row. It gets the last column, of zeros.
        self.order_ = [learned.index(key) if key in learned else -1 for key in asked]
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """A row with nothing to read gets an even chance of each label."""
        check_is_fitted(self)
        found = self.model_.predict_proba(X, precision=self.precision).astype(float)
        found = np.nan_to_num(found, nan=0.0 if self.is_multi_label_ else 1 / found.shape[1])
        found = np.pad(found, ((0, 0), (0, 1)))[:, self.order_]
        return found if self.is_multi_label_ else found / found.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        decided = self.model_.config.problem.decide(probabilities)
        return decided.astype(int) if self.is_multi_label_ else self.classes_[decided]
