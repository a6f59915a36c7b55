import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from hf_fewprompt import FewPromptClassifier, FewPromptError

from . import tiny
from .fitting.test_multi_label import TAGS, tagged

ROWS = pd.DataFrame(tiny.rows(24, ["sport", "money", "music"]))


@pytest.fixture
def estimator(sentence_backbone):
    return FewPromptClassifier(backbone=sentence_backbone, tuning="prompt", precision="fp32")


def test_it_works_in_a_pipeline_and_survives_joblib(estimator, tmp_path):
    labels = ROWS.label.map({"sport": 10, "money": 9, "music": 100})
    pipeline = make_pipeline(FunctionTransformer(lambda texts: texts.str.lower()), estimator).fit(
        ROWS.text.str.upper(), labels
    )
    assert pipeline.classes_.tolist() == [9, 10, 100]
    assert pipeline.score(ROWS.text, labels) == 1
    joblib.dump(pipeline[-1], tmp_path / "estimator")
    loaded = joblib.load(tmp_path / "estimator")
    assert np.allclose(loaded.predict_proba(ROWS[["text"]].to_numpy()), pipeline.predict_proba(ROWS.text))
    with pytest.raises(NotFittedError):
        clone(loaded).predict(ROWS.text)


def test_probabilities_follow_classes_even_where_the_model_orders_grades(estimator):
    rows = pd.DataFrame(tiny.rows(12, ["terrible", "great"]))
    estimator.fit(rows[["text"]], rows.label)
    assert (estimator.model_.config.labels, estimator.classes_.tolist()) == (
        ["terrible", "great"],
        ["great", "terrible"],
    )
    assert estimator.predict_proba(["the love love"])[0, 0] > 0.5


def test_cross_validation_and_grid_search(estimator):
    assert cross_val_score(estimator, ROWS.text, ROWS.label, cv=2, scoring="f1_macro").min() >= 0.9
    search = GridSearchCV(estimator, {"epochs": [0, None]}, cv=2, scoring="neg_log_loss").fit(
        list(ROWS.text), ROWS.label
    )
    assert search.best_params_ == {"epochs": None}


def test_a_matrix_of_labels_gives_a_matrix(estimator):
    rows = tagged(28)
    texts, matrix = (
        [row["text"] for row in rows],
        np.array([[tag in row["label"] for tag in TAGS] for row in rows], int),
    )
    assert (estimator.set_params(labels=TAGS).fit(texts, matrix).predict(texts) == matrix).mean() >= 0.95


def test_classes_that_would_merge_are_refused(estimator):
    with pytest.raises(FewPromptError, match="some merge"):
        estimator.fit(ROWS.text, ROWS.label.replace("music", "Money"))


NAMES = ["music", "love", "hate"]
NAMED = pd.DataFrame(tiny.rows(18, sorted(NAMES)))


@pytest.mark.parametrize("ensemble", [VotingClassifier, lambda members: StackingClassifier(members, cv=2)])
def test_an_ensembles_codes_are_given_their_names_back(estimator, ensemble):
    fitted = ensemble([("ours", estimator.set_params(labels=NAMES))]).fit(NAMED.text, NAMED.label)
    assert fitted.score(NAMED.text, NAMED.label) == 1
    assert fitted.estimators_[0].model_.predict(list(NAMED.text)) == list(NAMED.label)


def test_held_out_probabilities_come_in_the_sorted_labels_order(estimator):
    found = cross_val_predict(estimator.set_params(labels=NAMES), NAMED.text, NAMED.label, cv=2, method="predict_proba")
    assert np.array(sorted(NAMES))[found.argmax(1)].tolist() == list(NAMED.label)


def test_one_against_the_rest_finds_which_name_each_classifier_is_for(estimator):
    fitted = OneVsRestClassifier(estimator.set_params(labels=NAMES)).fit(NAMED.text, NAMED.label)
    assert fitted.score(NAMED.text, NAMED.label) == 1
    assert [set(one.model_.config.labels) for one in fitted.estimators_] == [{n, f"not {n}"} for n in sorted(NAMES)]


def test_codes_with_no_names_are_pointed_out(estimator, caplog):
    VotingClassifier([("ours", estimator)]).fit(NAMED.text, NAMED.label)
    assert "name them in labels" in caplog.text
