"""The scores of a prediction job so far, kept beside its output until the job ends."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..data.examples import Source
from ..model.errors import FewPromptError
from ..model.prediction import Scores


def input_fingerprint(source: Source) -> str:
    digest = hashlib.sha256(repr(source.columns).encode())
    for number, row in source.table.rows():
        digest.update(ascii(row).encode())
        image = source.example(number, row).image if "image" in source.columns else None
        if isinstance(image, str) and os.path.isfile(image):
            digest.update(str(os.path.getsize(image)).encode())
    return digest.hexdigest()


class Journal:
    """A line that names the job, then one for each finished chunk. A line cut short by a kill is dropped."""

    def __init__(self, output: Path, job: dict[str, str], must_match: bool) -> None:
        self.path = output.with_name(f"{output.name}.progress")
        self.chunks = 0
        whole_bytes = 0
        for index, line in enumerate(self._whole_lines()):
            if index == 0 and (changed := [name for name in job if json.loads(line).get(name) != job[name]]):
                if must_match:
                    raise FewPromptError(
                        f"Cannot resume {output}: the {' and the '.join(changed)} changed since the job began. "
                        "Leave out --resume to start again."
                    )
                break
            whole_bytes, self.chunks = whole_bytes + len(line), index
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            file.truncate(whole_bytes)
        if not whole_bytes:
            self._write(job)

    def _whole_lines(self) -> Iterator[bytes]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            yield from (line for line in file if line.endswith(b"\n"))

    def _write(self, record: object) -> None:
        with self.path.open("a", encoding="ascii") as file:
            file.write(json.dumps(record) + "\n")
            file.flush()
            os.fsync(file.fileno())

    def replay(self) -> Iterator[Scores]:
        lines = self._whole_lines()
        next(lines)
        for line in lines:
            probabilities, warnings = json.loads(line)
            yield Scores(np.array(probabilities, dtype=np.float32), dict(warnings))

    def append(self, scores: Scores) -> None:
        self._write([scores.probabilities.tolist(), list(scores.warnings.items())])

    def remove(self) -> None:
        self.path.unlink()
