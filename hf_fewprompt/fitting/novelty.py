"""Reads the rows from which a model learns what is out of scope."""

import json
import random
import string
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

import torch
from datasets import Dataset
from torch import Tensor

from ..api.registration import FewPromptModel
from ..estimators.novelty import MIN_ROWS, THRESHOLD, States, estimate_novelty
from ..model.encoding import batches_by_length
from ..model.modeling_fewprompt import as_tensors
from ..model.novelty import Novelty, mean_states
from ..model.task_spec import Rules, TaskSpec
from ..model.windows import Windows
from ..tasks.labels import sentiment_grades
from .reading import label_texts
from .samples import MAX_FOLDS, balanced_part, is_drawn_at_random, second_texts

MAX_ROWS, MAX_UNLABELED_ROWS, GIBBERISH_ROWS = 1500, 150, 36
_KEYS = (string.ascii_lowercase, "asdfghjkl", "qwertyuiop", string.hexdigits, string.punctuation, string.printable[:94])


class Row(NamedTuple):
    text: str
    second: str = ""
    groups: Sequence[int] = ()  # Its labels, or -1 for none.
    is_picked: bool = False


def fit_novelty(
    model: FewPromptModel, examples: Dataset, unlabeled: Dataset, seed: int, precision: str = "auto"
) -> None:
    """Gives the model its `novelty`, if there are enough rows. What an earlier one finds in scope stays so."""
    config, rules = model.config, Rules()
    depths = {"novelty_depths": rules.novelty_depths, "novelty_wording_depth": rules.novelty_wording_depth}
    is_carried = model.novelty is not None and depths.items() <= config.rules.items()
    earlier = {name: tensor.float().cpu() for name, tensor in model.novelty.state_dict().items()} if is_carried else {}
    known, pool = rows_of(balanced_part(examples, MAX_ROWS, seed), config.spec), rows_of(unlabeled, config.spec)
    if len(known) < MIN_ROWS:
        known, pool = known + pool[:MAX_UNLABELED_ROWS], []
    if len({row[:2] for row in known}) < (1 if is_carried else MIN_ROWS):
        return
    both = [*rules.novelty_depths, rules.novelty_wording_depth or 0]
    generic, strays = stand_ins(model, known)
    states = states_of(model, known, pool, [generic, [] if is_carried else strays], both, precision)
    tensors = estimate_novelty(states, config.rules["novelty_rank"], is_topical(config.spec), earlier)
    config.rules = config.rules | depths
    config.novelty_groups, config.novelty_threshold = tensors["means"].shape[1], THRESHOLD
    model.novelty = Novelty(config).to(model.device)
    model.novelty.load_state_dict(tensors)


def is_topical(spec: TaskSpec) -> bool:
    """Sentiment, and how two texts relate, can be asked of any topic."""
    return not spec.reads_pairs and sentiment_grades(spec.labels, spec.label_map) is None


def rows_of(rows: Dataset, spec: TaskSpec) -> list[Row]:
    """Those that have a text, less a catch-all label's."""
    targets = rows["labels"][:] if "labels" in rows.column_names else [-1] * len(rows)
    groups = ([n for n, has in enumerate(own) if has] or [-1] if isinstance(own, list) else [own] for own in targets)
    return [
        row
        for row in map(Row, rows["text"], second_texts(rows), groups, (~is_drawn_at_random(rows)).tolist())
        if row.text and row.groups != [spec.rules.catch_all]
    ]


def stand_ins(model: FewPromptModel, known: list[Row]) -> list[list[Row]]:
    """Generic texts in the model's language, and strays. A multilingual model has no strays but gibberish."""
    texts, chance = json.loads(files(__package__).joinpath("generic_texts.json").read_bytes()), random.Random(0)
    own = texts.pop(model.config.language, None) or [text for language in list(texts) for text in texts.pop(language)]
    strays = [text for others in texts.values() for text in others]
    for keys in _KEYS * (GIBBERISH_ROWS // len(_KEYS)):
        words = ("".join(chance.choices(keys, k=chance.randint(3, 9))) for _ in range(chance.randint(1, 5)))
        strays.append(" ".join(words))
    is_paired = model.config.spec.reads_pairs
    generic, odd = ([Row(text, part[n - 1] * is_paired) for n, text in enumerate(part)] for part in (own, strays))
    # A vocabulary that must spell the generic texts out cannot tell them from gibberish, so the examples stand in.
    is_readable = sum(map(len, model.processor.tokenize(own, None, {}))) < len("".join(own).encode()) / 2
    return [generic if is_readable else known[: len(generic)], odd]


def states_of(
    model: FewPromptModel,
    known: Sequence[Row],
    pool: Sequence[Row],
    others: Sequence[Sequence[Row]],
    depths: Sequence[float],
    precision: str,
) -> States:
    """Each label's name counts as an example of it. Copies of a row share a fold."""
    names = [] if model.config.spec.reads_pairs else rows_of(label_texts(model), model.config.spec)
    distinct = dict.fromkeys(row[:2] for row in sorted(known, key=lambda row: list(row.groups)))
    fold_of = {key: turn % MAX_FOLDS for turn, key in enumerate(distinct)}
    rows, folds = [*known, *names], torch.tensor([*(fold_of[row[:2]] for row in known), *[-1] * len(names)])
    members = torch.zeros(len(rows), len(model.config.labels) + 1)
    for index, row in enumerate(rows):
        members[index, list(row.groups)] = 1
    read = [read_states(model, part, depths, precision) for part in (rows, pool[:MAX_UNLABELED_ROWS], *others)]
    return States._make([*read, members, folds, torch.tensor([row.is_picked for row in rows])])


def read_states(model: FewPromptModel, rows: Sequence[Row], depths: Sequence[float], precision: str) -> Tensor:
    """The fastest reader's mean states, `[rows, depths, features]`, for a random window of each row."""
    ids = model.processor.tokenize([row.text for row in rows], [row.second for row in rows], {})
    windows = list(map(random.Random(0).choice, map(Windows(model.config.spec).split, ids)))
    name, encoder = next(iter(model.encoders.items()))
    found = torch.zeros(len(rows), len(depths), model.config.encoder_configs[0].hidden_size)
    with model.evaluating(precision):
        for part in batches_by_length(list(map(len, windows))):
            batch = model.batch_of(**as_tensors(model.processor.pad([windows[n] for n in part]), model.device))
            found[part] = mean_states(model.readers[name](encoder, batch, output_hidden_states=True), depths).cpu()
    return found
