"""Writes the labelled file, and trains on it in a process of its own, which can be stopped and slows no page."""

import contextlib
import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...data.added_columns import CHOSEN, PICKED_AS, free_name, names_to_add
from ...data.examples import Source
from ...data.label_cells import LabelLists, label_key
from ...data.outputs import Output
from ...data.table import Row, chunked
from ...data.writers import SUFFIXES, write_answers
from ...model.errors import FewPromptError
from ...model.images import is_url
from ...model.rows import title_roles
from ..embedding import Embedding
from ..sheets import label_cells
from .answers import REVIEWED, Labelled, Snapshot
from .importing import identified

MODEL_FOLDER = "model"
ROWS_IN_A_CHUNK = 1000
_NEAREST_FORMAT = {".xls": ".xlsx", ".xlsm": ".xlsx", ".xlsb": ".xlsx", ".ods": ".xlsx", ".txt": ".csv", ".tab": ".tsv"}
_BAR = re.compile(r"(?:(.*): +)?(\d+)%\|")


def write_labelled(source: Source, answers: Snapshot, folder: Path) -> tuple[Path, list[str]]:
    """Writes every row of the user's, with its labels and how it was picked. Returns the file and its label columns."""
    table, names = source.table, {label.id: label.name for label in answers.labels}
    if table.scanned().checksum != table.checksum:
        raise FewPromptError(f"{table.name} has changed. Your answers are kept: run the command again to read it anew.")
    others = [column for column in table.columns if column not in source.flags]
    flags = [*names.values()] if source.flags and len(names) > 1 else []
    if clashes := [name for name in flags if free_name(name, others) != name]:
        raise FewPromptError(f"Each label has a column, and {clashes[0]!r} is another column's name. Rename the label.")
    columns = flags or [source.columns.get("label") or free_name("label", others)]
    mark, reader = names_to_add([PICKED_AS], table.columns)[PICKED_AS], LabelLists({*map(label_key, names.values())})

    def cells_of(answer: Labelled) -> Row:
        spelled = tuple(names[own] for own in answer.labels)
        cells = label_cells(spelled, flags, columns[0])
        if answers.is_multi_label and not flags and reader(cells[columns[0]]) != spelled:
            cells = {columns[0]: [*spelled]}  # A name holds a separator, or is "none".
        return cells | {mark: CHOSEN if answer.picked_as == REVIEWED else answer.picked_as or None}

    def rows() -> Iterator[tuple[int, Row]]:
        for own, _, example, cells in identified(source):
            row = {name: cells.get(name) for name in others} | dict.fromkeys([*columns, mark])
            if answer := answers.rows.get(own):
                row |= cells_of(answer)
            if isinstance(example.image, str) and not is_url(example.image):
                row[source.columns["image"]] = os.path.relpath(example.image, folder.resolve())
            elif isinstance(example.image, bytes):
                row[source.columns["image"]] = {"bytes": example.image, "path": None}
            yield example.number, row

    written = replace(table, columns=[*dict.fromkeys([*others, *columns, mark])], rows=rows, batches=None)
    output = _free_output(folder, _suffix(source), table.path)
    with output.locked():
        write_answers(output, written, {}, chunked((row for _, row in rows()), ROWS_IN_A_CHUNK))
    return output.path, columns


def _suffix(source: Source) -> str:
    """The format of the user's own file, as far as it can be written. Only Parquet can hold the photos themselves."""
    if "image" in source.columns and any(not isinstance(row.image, str | None) for row in source):
        return ".parquet"
    suffixes = [suffix.lower() for suffix in source.table.path.suffixes[-2:]] if source.table.path else []
    known = (suffix for suffix in map(_NEAREST_FORMAT.get, suffixes[::-1], suffixes[::-1]) if suffix in SUFFIXES)
    return next(known, ".jsonl")


def _free_output(folder: Path, suffix: str, read: Path | None) -> Output:
    """An earlier labelled file is replaced, unless the user has changed it or is labelling it now."""
    path, number = folder / f"labelled{suffix}", 1
    while path.exists():
        with contextlib.suppress(FewPromptError):
            return Output(path, inputs=[read])
        path = folder / f"labelled-{(number := number + 1)}{suffix}"
    return Output(path)


def training_options(source: Source, label_columns: Sequence[str], answers: Snapshot) -> list[str]:
    """The options of `fewprompt train` that read the labelled file as the project does."""
    columns, described = source.columns, {label.name: label.description for label in answers.labels}
    texts = [columns[role] for role in (*title_roles(columns), "text") if role in columns]
    others = {"aspect": "aspect", "pair": "text_pair", "image": "image"}
    return [
        *(f"--text-column={column}" for column in texts),
        *(f"--label-column={column}" for column in label_columns),
        *(f"--{name}-column={columns.get(role, 'none')}" for name, role in others.items()),
        f"--labels={json.dumps(described if any(described.values()) else [*described], ensure_ascii=False)}",
        "--multi-label" if answers.is_multi_label else "--no-multi-label",
    ]


def backbone_options(embedding: Embedding) -> list[str]:
    given = {name: value for name, value in embedding._asdict().items() if value != Embedding._field_defaults[name]}
    return [f"--{name.replace('_', '-')}{f'={value}' * (value is not True)}" for name, value in given.items()]


class Training:
    """One run of `fewprompt train`. `state` is "running", "done", "failed" or "stopped"."""

    SHOWN = ("state", "step", "share", "lines")

    def __init__(self, arguments: Sequence[str]) -> None:
        self.state, self.step, self.share, self.lines = "running", "", 0.0, list[str]()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "hf_fewprompt", "train", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            # It imports what this process does, and not a file such as evaluate.py in the user's folder.
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path)), "PYTHONIOENCODING": "utf-8"},
        )
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def _watch(self) -> None:
        with self._process as process:
            for line in map(str.rstrip, process.stdout or ()):
                if bar := _BAR.match(line):
                    self.step, self.share = bar[1] or "", int(bar[2]) / 100
                elif line.strip():
                    self.lines.append(line)
        if process.returncode == 0 or self.state == "running":
            self.state = "failed" if process.returncode else "done"

    def stop(self) -> None:
        """An earlier model stays whole."""
        if self.state == "running":
            self.state = "stopped"
            self._process.terminate()
        self._watcher.join()
