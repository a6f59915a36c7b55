"""The episodes that `train_general_starter.py` learns from: a few labels of one task, with a few rows of each."""

import math
import random
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from starter_corpora import fingerprint

from hf_fewprompt.data.examples import Source

ROWS = 24
LABEL_COUNTS = (3, 6, 8, 12, 12)
MAX_CHARACTERS = 160
# Users also ask for one label against all the rest, and they write shorter names than researchers do.
ONE_AGAINST_REST, SHORTENED = 0.1, 0.25
NAMES_OF_THE_REST = ("not {}", "not {}", "no {}", "other", "something else")

Text = tuple[str, str]  # The second is empty, unless the task compares two.


class SourceTask(NamedTuple):
    texts: dict[str, list[Text]]  # By label.
    wordings: dict[str, list[str]]

    @property
    def rows(self) -> int:
        return sum(map(len, self.texts.values()))

    @property
    def has_pairs(self) -> bool:
        return any(second for texts in self.texts.values() for _, second in texts[:1])


class Episode(NamedTuple):
    names: list[str]  # Each may have a description after a colon.
    texts: list[Text]
    labels: list[int]


def read_source_task(entry: dict[str, Any], folder: Path, held_out: set[str]) -> SourceTask:
    texts, wordings = defaultdict(list), entry.get("wordings", {})
    for example in Source.open(folder / entry["file"]):
        if fingerprint(example.text) not in held_out and len(texts[example.label]) < entry.get("per_label", math.inf):
            parts = (textwrap.shorten(part, MAX_CHARACTERS, placeholder="") for part in (example.text, example.second))
            texts[example.label].append(tuple(parts))
    if unknown := wordings.keys() - texts.keys():
        raise SystemExit(f"{entry['file']} has no label {sorted(unknown)[0]!r}, for which the recipe has wordings.")
    return SourceTask(dict(texts), {label: [label, *wordings.get(label, [])] for label in texts})  # type: ignore[arg-type]


def draw_episode(tasks: list[SourceTask], seed: str) -> Episode:
    """A task with more labels has more to teach. The seed alone decides the episode, so a stopped run can go on."""
    generator = random.Random(seed)
    (task,) = generator.choices(tasks, [math.sqrt(task.rows) * math.log(1 + len(task.texts)) for task in tasks])
    labels = generator.sample(list(task.texts), min(len(task.texts), generator.choice(LABEL_COUNTS)))
    names, groups = _worded(task, labels, generator), [task.texts[label] for label in labels]
    if len(labels) > 3 and generator.random() < ONE_AGAINST_REST:
        names = [names[0], generator.choice(NAMES_OF_THE_REST).format(names[0].partition(":")[0])]
        groups = [groups[0], [text for group in groups[1:] for text in group]]
    drawn = [generator.sample(group, min(len(group), ROWS // len(groups))) for group in groups]
    return Episode(names, [text for texts in drawn for text in texts], [n for n, t in enumerate(drawn) for _ in t])


def _worded(task: SourceTask, labels: list[str], generator: random.Random) -> list[str]:
    names = [generator.choice(task.wordings[label]) for label in labels]
    for place, name in enumerate(names):
        others = {word for other in task.wordings if other != labels[place] for word in other.split()}
        # Only a word that tells this label from the others can stand for it.
        own = [word for word in name.split() if word not in others and len(word) > 3]
        if len(task.wordings[labels[place]]) == 1 and own and generator.random() < SHORTENED:
            names[place] = " ".join(own[-2:])
    return names if len({frozenset(name.partition(":")[0].split()) for name in names}) == len(names) else labels
