"""Non-answers and idle remarks. Examples seldom show what having no label looks like, and names never do."""

import json
import re
from importlib.resources import files

from datasets import Dataset

from ..data.examples import Example, as_dataset
from ..tasks.labels import catch_all_label, meaning_of
from .task import Task

_NEGATED = re.compile(r"(?:(?:not|non|no|nicht|kein|keine|pas|não|не) ?(?:an? |de )?|不是|不|非|无)(.+)")


def background_rows(language: str) -> Dataset:
    """Other languages get the English ones, which a multilingual encoder places among their translations."""
    texts = json.loads(files(__package__).joinpath("background_texts.json").read_bytes())
    return as_dataset([Example(0, text, "", None, None) for text in texts.get(language, texts["en"])])


def negation_among(task: Task) -> int | None:
    """Of two single labels, one that has no description and is "other", or "not spam" beside "spam"."""
    labels = task.labels
    if len(labels.names) != 2 or labels.is_multi_label:
        return None
    meanings = [meaning_of(name, labels.label_map) for name in labels.names]
    negating = (n for n in (0, 1) if (found := _NEGATED.fullmatch(meanings[n])) and meanings[1 - n] == found[1])
    label = next(negating, catch_all_label(labels.names, labels.label_map))
    return None if label is None or labels.names[label] in task.descriptions else label
