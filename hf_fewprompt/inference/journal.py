"""The scores of a prediction job so far, kept beside its output until the job ends."""

import base64
import hashlib
import json
import logging
import math
import os
import time
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ..data.examples import Source
from ..model.errors import FewPromptError
from ..model.predictor import Scores
from ..model.problem import Problem

logger = logging.getLogger(__name__)

_OPENING = b'{"fewprompt_job": '
SECONDS_BETWEEN_SYNCS = 2  # A fast job ends several chunks a second, and would spend its time waiting for the disk.


def input_fingerprint(source: Source) -> str:
    digest = hashlib.sha256(f"{source.columns!a}{source.table.checksum}".encode())
    for example in source if "image" in source.columns else ():
        is_file = isinstance(example.image, str) and os.path.isfile(example.image)
        digest.update(f"{os.path.getsize(example.image) if is_file else None},".encode())
    return digest.hexdigest()


class Journal:
    """A line that names the job, then one for each finished chunk.

    Each line ends in a checksum of itself and of all before it. So a line that was cut short, changed, moved or
    written by another job is found, and dropped with all that follow.
    """

    def __init__(self, output: Path, job: Mapping[str, str], must_match: bool) -> None:
        self.path = output.with_name(f"{output.name}.progress")
        self._synced = -math.inf
        self._set_aside_other_file()
        self.chunks, self._checksum, sound_bytes = 0, b"", 0
        for index, (record, checksum, end) in enumerate(self._sound_lines()):
            if index == 0 and (changed := [name for name in job if record["fewprompt_job"].get(name) != job[name]]):
                if must_match:
                    raise FewPromptError(
                        f"Cannot resume {output}: the {' and the '.join(changed)} changed since the job began. "
                        "Leave out --resume to start again."
                    )
                break
            self.chunks, self._checksum, sound_bytes = index, checksum, end
        else:
            if self.path.exists() and sound_bytes < self.path.stat().st_size:
                logger.warning(f"Part of {self.path} is damaged, so the rows from there on are scored again.")
        with self.path.open("ab") as file:
            file.truncate(sound_bytes)
        if not sound_bytes:
            self._write({"fewprompt_job": dict(job)})

    def _set_aside_other_file(self) -> None:
        """What has the journal's name and does not begin like one may be the user's."""
        if self.path.is_file() and not self.path.is_symlink():
            with self.path.open("rb") as file:
                if _OPENING.startswith(file.read(len(_OPENING))):
                    return
        if os.path.lexists(self.path):
            spare = next(name for number in count(1) if not os.path.lexists(name := f"{self.path}.{number}"))
            self.path.rename(spare)
            logger.warning(f"{self.path} is damaged or is not a journal, so it was moved to {spare}.")

    def _sound_lines(self) -> Iterator[tuple[Any, bytes, int]]:
        """Each line's record, its checksum, and where it ends."""
        if not self.path.exists():
            return
        checksum, end = b"", 0
        with self.path.open("rb") as file:
            for line in file:
                record, _, stated = line.rpartition(b" ")
                checksum, end = _chained(checksum, record), end + len(line)
                if stated != checksum + b"\n":
                    return
                yield json.loads(record), checksum, end

    def _write(self, record: object) -> None:
        line = json.dumps(record).encode()
        self._checksum = _chained(self._checksum, line)
        with self.path.open("ab") as file:
            file.write(line + b" " + self._checksum + b"\n")
            file.flush()
            if time.monotonic() - self._synced > SECONDS_BETWEEN_SYNCS:
                os.fsync(file.fileno())
                self._synced = time.monotonic()

    def replay(self, problem: Problem) -> Iterator[Scores]:
        """The scores of the chunks that were finished before this run."""
        lines = self._sound_lines()
        next(lines, None)
        for _ in range(self.chunks):
            if (line := next(lines, None)) is None:
                raise FewPromptError(f"{self.path} changed while it was being read; run the command again.")
            shape, packed, warnings, details = line[0]
            logits = np.frombuffer(base64.b64decode(packed), "<f4").astype(np.float32).reshape(shape)
            yield Scores(problem, logits, dict(warnings), details)

    def append(self, scores: Scores) -> None:
        packed = base64.b64encode(scores.logits.astype("<f4").tobytes()).decode()
        self._write([scores.logits.shape, packed, list(scores.warnings.items()), dict(scores.details)])

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


def _chained(checksum: bytes, record: bytes) -> bytes:
    return hashlib.sha256(checksum + record).hexdigest().encode()
