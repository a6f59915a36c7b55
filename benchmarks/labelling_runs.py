"""One run of each experiment in `benchmarks.labelling`. A `Reader` gives a task with the rows of some split."""

import contextlib
import io
import warnings
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold

from hf_fewprompt.labelling.doubts import find_doubts
from hf_fewprompt.labelling.groups import find_groups
from hf_fewprompt.labelling.guessing import Guesser, fit_guesser, fit_names, guessed
from hf_fewprompt.labelling.picking import Picker
from hf_fewprompt.labelling.vectors import Space

from .labelling_data import Split, Task

Reader: TypeAlias = Callable[..., Task]
Next: TypeAlias = Callable[[list[int], int], Sequence[int]]  # From the labelled rows and a count to the next rows.
Strategy: TypeAlias = Callable[[Task, int], Next]

POOL_SHARE = 0.8  # Each seed has another part of the pool, or a strategy with no chance in it would show no spread.
ROWS_PER_LABEL = (4, 8)
FLIPPED, REVIEWED = 0.1, 0.2
INTENTS = 10


def _heads(task: Task, rows: Sequence[int], start: Guesser | None = None) -> Guesser:
    """With no `start`, what `fit` learns from these rows with a frozen sentence encoder alone."""
    vectors, targets = task.pool.vectors[rows], task.pool.targets[rows]
    return fit_guesser(vectors, targets, task.names, task.is_multi_label, task.parts, start=start)


def _names(task: Task) -> Guesser:
    return fit_names(task.names, task.pool.vectors, task.is_multi_label, task.parts)


def at_random(task: Task, seed: int) -> Next:
    return lambda labelled, count: range(len(labelled), len(labelled) + count)  # The pool is shuffled.


def suggested(task: Task, seed: int, knows_names: bool = True) -> Next:
    """Without the names, a label is known only once a row has been given it, and then only by its rows."""
    (vectors, targets, _), picker, start = (
        task.pool,
        Picker(task.pool.vectors, task.parts),
        knows_names and _names(task),
    )

    def pick(labelled: list[int], count: int) -> list[int]:
        known, chances = targets[labelled][:, targets[labelled].any(0) | knows_names], None
        if start:
            chances = _heads(task, labelled, start).probabilities(vectors)
        elif known.shape[1] > 1:
            nameless = np.zeros((known.shape[1], vectors.shape[1]), np.float32)
            chances = fit_guesser(vectors[labelled], known, nameless, task.is_multi_label).probabilities(vectors)
        return [row for row, _ in picker.pick(count, vectors[labelled], chances, task.is_multi_label, labelled, known)]

    return pick


def small_text(task: Task, seed: int, name: str) -> Next:
    """One of its strategies, on the same guesses as `suggest` has."""
    import small_text as library

    strategy, start, vectors = getattr(library, name)(), _names(task), task.pool.vectors

    class Heads:
        def __init__(self, guesser: Guesser) -> None:
            self.predict_proba = guesser.probabilities

        def embed(self, rows: np.ndarray, **options: object) -> tuple[np.ndarray, np.ndarray]:
            return rows, self.predict_proba(rows)

    def pick(labelled: list[int], count: int) -> list[int]:
        np.random.seed(seed)
        if not labelled and name == "GreedyCoreset":  # It needs rows to keep away from.
            return list(range(count))
        rows, others = np.array(labelled, int), np.setdiff1d(np.arange(len(vectors)), labelled)
        heads = Heads(_heads(task, labelled, start))
        return strategy.query(heads, vectors, others, rows, task.pool.labels[rows], n=count).tolist()

    return pick


def learning_curve(read: Reader, seed: int, pick: Strategy, times: int = 1) -> list[float]:
    """Macro-F1 at each of `ROWS_PER_LABEL`. A round adds as many rows as there are labels."""
    task, labelled, scores = read(), list[int](), []
    order, labels = np.random.default_rng(seed).permutation(len(task.pool.vectors)), len(task.names)
    task = task._replace(pool=task.pool.take(order[: int(POOL_SHARE * len(order))]))
    choose, truth = pick(task, seed), task.scored.targets
    for goal in (min(times * labels * rows, len(task.pool.vectors)) for rows in ROWS_PER_LABEL):
        while len(labelled) < goal:
            labelled += choose(labelled, min(labels, goal - len(labelled)))
        answers = guessed(_heads(task, labelled).probabilities(task.scored.vectors), task.is_multi_label)
        scores.append(f1_score(truth, answers, labels=np.flatnonzero(truth.any(0)), average="macro", zero_division=0))
    return scores


def rare_label(read: Reader, seed: int, pick: Strategy, share: float = 0.01, count: int = 40) -> list[float]:
    """One label is cut down to a `share` of the pool. Whether `count` rows hold it at all, and their share with it."""
    task, labelled = read(), list[int]()
    pool = task.pool.take(np.random.default_rng(seed).permutation(len(task.pool.vectors)))
    is_rare = pool.labels == (label := seed % len(task.names))
    kept = np.flatnonzero(~is_rare | (is_rare.cumsum() <= round(share * (~is_rare).sum())))
    task = task._replace(pool=pool.take(np.random.default_rng(seed).permutation(kept)))
    choose = pick(task, seed)
    while len(labelled) < count:
        labelled += choose(labelled, 10)
    return [float((found := task.pool.labels[labelled] == label).any()), found.mean()]


def our_doubts(task: Task, rows: Split, seed: int) -> np.ndarray:
    return find_doubts(rows.vectors, rows.targets, task.names, parts=task.parts).doubt


def cleanlab_doubts(task: Task, rows: Split, seed: int, penalty: float | None) -> np.ndarray:
    """Its label quality, on five folds of a logistic regression, or with no `penalty` on our heads' held-out scores."""
    from cleanlab.rank import get_label_quality_scores

    if penalty is None:
        chances = fit_guesser(rows.vectors, rows.targets, task.names, parts=task.parts).held_out
    else:
        points, chances = Space(rows.vectors, task.parts)(rows.vectors), np.zeros(rows.targets.shape)
        for train, held in KFold(5, shuffle=True, random_state=seed).split(points):
            model = LogisticRegression(C=1 / penalty, max_iter=200).fit(points[train], rows.labels[train])
            chances[np.ix_(held, model.classes_)] = model.predict_proba(points[held])
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        return -get_label_quality_scores(rows.labels, chances)


def flips_found(read: Reader, seed: int, doubts: Callable[[Task, Split, int], np.ndarray]) -> list[float]:
    """The share of flipped labels among the most doubted rows: in a file of 16 rows a label, and in the whole split."""
    task, generator, found = read(), np.random.default_rng(seed), []
    for size in (16 * (labels := len(task.names)), None):
        rows = task.scored.take(generator.permutation(len(task.scored.vectors))[:size])
        given, flipped = rows.labels, np.arange(round(FLIPPED * len(rows.texts)))
        given[flipped] = (given[flipped] + generator.integers(1, labels, len(flipped))) % labels
        rows = rows._replace(targets=np.eye(labels, dtype=bool)[given]).take(order := generator.permutation(len(given)))
        first = np.argsort(-doubts(task, rows, seed), kind="stable")[: round(REVIEWED * len(given))]
        found.append(np.isin(flipped, order[first]).mean())
    return found


def confused_pairs(read: Reader, seed: int) -> list[float]:
    """Whether a label that is split at random in two is pointed out, and whether any pair is where none is split."""
    task, generator = read(), np.random.default_rng(seed)
    rows, labels = task.scored.take(generator.permutation(len(task.scored.texts))[:400]), len(task.names)
    given, split = rows.labels, int(rows.labels[0])
    given[np.flatnonzero(given == split)[::2]] = labels
    found = find_doubts(rows.vectors, np.eye(labels + 1)[given], task.names[[*range(labels), split]]).confused
    return [(split, labels) in [pair[:2] for pair in found], bool(find_doubts(*rows[:2], task.names).confused)]


def purity(read: Reader, seed: int, is_plain: bool = False) -> list[float]:
    """The share of the split's rows that have their group's commonest label, with twice as many groups as labels.

    They are grouped alone, and then together with the pool.
    """
    task, found = read(), []
    targets, count = task.scored.targets, 2 * len(task.names)
    for vectors in (task.scored.vectors, np.vstack([task.scored.vectors, task.pool.vectors])):
        if is_plain:
            ids = KMeans(count, n_init=1 + 30 // count, random_state=seed).fit_predict(vectors)
            groups = [np.flatnonzero(ids == group) for group in range(count)]
        else:
            groups = [group.rows for group in find_groups(vectors, [""] * len(vectors), count, seed=seed)]
        found.append(sum(targets[rows[rows < len(targets)]].sum(0).max() for rows in groups) / len(targets))
    return found


def missing_intent(read: Reader, seed: int, by_confidence: bool = False, share: float = 1.0) -> list[float]:
    """Whether the first group is mostly the one intent of ten that the model lacks, which keeps a `share` of its rows.

    The model is heads on five other rows of each known intent.
    """
    task, examples = read(), read("train_0").scored
    generator = np.random.default_rng([seed, len(task.scored.texts)])  # Dev and test draw other intents.
    new, *known = generator.permutation(len(task.names))[:INTENTS]
    examples = examples.take(np.flatnonzero(np.isin(examples.labels, known)))
    vectors, labels = np.vstack([task.pool.vectors, task.scored.vectors]), np.r_[task.pool.labels, task.scored.labels]
    rows = np.isin(labels, known) | ((labels == new) & (generator.random(len(labels)) < share))
    chances = fit_guesser(examples.vectors, examples.targets[:, known], task.names[known]).probabilities(vectors[rows])
    groups = find_groups(vectors[rows], [""] * len(chances), probabilities=chances, seed=seed)
    if by_confidence:
        groups.sort(key=lambda group: chances[group.rows].max(1).mean())
    is_new = [(labels[rows][group.rows] == new).mean() > 0.5 for group in groups]
    return [float(is_new[0]), float(any(is_new[:3]))]
