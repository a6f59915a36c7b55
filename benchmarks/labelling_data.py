"""Each task's rows as frozen vectors, which every system in `benchmarks.labelling` is given alike."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from hf_fewprompt.data.examples import Example, Source
from hf_fewprompt.labelling.encoder import Encoder

from .data import read_rows


class Split(NamedTuple):
    vectors: np.ndarray
    targets: np.ndarray  # [rows, labels] of 0 and 1.
    texts: list[str]

    @property
    def labels(self) -> np.ndarray:
        return self.targets.argmax(1)

    def take(self, rows: np.ndarray) -> "Split":
        return Split(self.vectors[rows], self.targets[rows], [self.texts[row] for row in rows])


class Task(NamedTuple):
    pool: Split  # Its labels stand in for the person.
    scored: Split  # The dev or the test rows.
    names: np.ndarray
    parts: tuple[int, ...]
    is_multi_label: bool


def read_task(data: Path, cache: Path, name: str, split: str) -> Task:
    rows = {part: read_rows(data / name / f"{part}.jsonl") for part in ("pool", split)}
    is_multi_label = isinstance(rows["pool"][0]["label"], list)
    own = {part: [row["label"] if is_multi_label else [row["label"]] for row in rows[part]] for part in rows}
    labels = sorted({label for row in own["pool"] for label in row})
    files = {part: cache / f"{name}.{part}.npy" for part in (*rows, "names", "parts")}
    if not all(file.exists() for file in files.values()):
        examples: dict[str, list[Example]] = {
            part: list(Source.open(rows[part], {"label": "none"}, required=["text"])) for part in rows
        }
        encoder = Encoder.for_rows(examples["pool"])
        cache.mkdir(parents=True, exist_ok=True)
        np.save(files["names"], encoder.encode_labels(labels))
        np.save(files["parts"], encoder.parts)
        for part in (part for part in rows if not files[part].exists()):
            np.save(files[part], encoder.encode(examples[part]))
    pool, scored = (
        Split(
            np.load(files[part]),
            np.array([[label in found for label in labels] for found in own[part]]),
            [row["text"] for row in rows[part]],
        )
        for part in rows
    )
    return Task(pool, scored, np.load(files["names"]), tuple(np.load(files["parts"]).tolist()), is_multi_label)
