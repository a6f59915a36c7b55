"""Puts a result in a file's place without destroying anything of the user's."""

import contextlib
import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from ..model.errors import FewPromptError

_MODEL_FILE = re.compile(r"(.*config|.*token.*|.*\.index|vocab|modules|fewprompt)\.json", re.IGNORECASE)
_SECOND = 10**9
_TICK = 100  # The finest step, in nanoseconds, that Windows keeps.


class Output:
    """A file to write. Building one refuses, before any long work, a place that holds something of the user's.

    Args:
        overwrite: Replace the file even if it is not an unchanged output of ours.
        inputs: The files being read and the folders of the models, which are never changed.
    """

    def __init__(self, path: Path, overwrite: bool = False, inputs: Iterable[Path | None] = ()) -> None:
        self.path, self.suffix, self.overwrite = path.expanduser(), path.suffix.lower(), overwrite
        self._target = Path(os.path.realpath(self.path))  # A link is written through, and shares its file's lock.
        for source in filter(None, inputs):
            self._check_apart(source.expanduser())
        folder = next(folder for folder in self._target.parents if folder.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise FewPromptError(f"The output {path} cannot be written: {folder} is not a writable folder.")
        self._check_replaceable()

    def _check_apart(self, source: Path) -> None:
        """A file counts as a model's by its identity, since a cache's files are links to blobs kept elsewhere."""
        if not source.is_dir():
            if self._target.exists() and source.exists() and self._target.samefile(source):
                raise FewPromptError(f"The output {self.path} is the input file; choose another name.")
            return
        if self._target.is_file():
            files = (file for file in source.rglob("*") if file.exists())
            is_lost = any(map(self._target.samefile, files)) and not _is_stamped(self._target)
        else:  # Loading would read a new file of such a name.
            is_inside = any(folder.exists() and folder.samefile(source) for folder in self._target.parents)
            is_lost = is_inside and bool(_MODEL_FILE.fullmatch(self._target.name))
        if is_lost:
            raise FewPromptError(f"The output {self.path} would change {source}, which is read; choose another place.")

    def _check_replaceable(self) -> None:
        if not self._target.exists():
            return
        if not self._target.is_file():
            raise FewPromptError(f"The output {self.path} is a {'folder' if self._target.is_dir() else 'device'}.")
        if not os.access(self._target, os.W_OK):
            raise FewPromptError(f"The output {self.path} is read-only; choose another name.")
        if not self.overwrite and self._target.stat().st_size and not _is_stamped(self._target):
            raise FewPromptError(
                f"{self.path} exists and is not an unchanged output of fewprompt, so it may hold labels or other "
                "work of yours. Choose another name, or give --overwrite."
            )

    def _beside(self, purpose: str) -> Path:
        self._target.parent.mkdir(parents=True, exist_ok=True)
        return self._target.with_name(f".{self._target.name}.fewprompt-{purpose}")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Refuses a second job on this output. The system lifts the lock of a job that is killed."""
        path = self._beside("lock")
        try:
            held = FileLock(path).acquire(timeout=0)
        except Timeout:
            raise FewPromptError(f"Another job is writing {self.path}; wait for it, or choose another name.") from None
        with held:
            try:
                yield
            finally:
                with contextlib.suppress(OSError):
                    path.unlink()

    @contextlib.contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yields a file to write, within `locked()`. An earlier output stays whole until the new one is."""
        unfinished = self._beside("unfinished")
        try:
            unfinished.unlink(missing_ok=True)
            unfinished.touch(exist_ok=False)
            if self._target.exists():
                shutil.copymode(self._target, unfinished)
            yield unfinished
            _stamp(unfinished)
            self._check_replaceable()  # The user may have saved work there while the job ran.
            os.replace(unfinished, self._target)
        finally:
            unfinished.unlink(missing_ok=True)


def _stamp(file: Path) -> None:
    """Marks a file as ours by making the fraction of a second in its modification time a checksum of its content.

    A CSV file has no room for a mark, and its columns would not show that someone has corrected a cell.
    """
    modified = time.time_ns() // _SECOND * _SECOND + _checksum(file)
    with contextlib.suppress(OSError):  # On a disk that keeps no such times, the next job needs --overwrite.
        os.utime(file, ns=(modified, modified))


def _is_stamped(file: Path) -> bool:
    return file.stat().st_mtime_ns % _SECOND == _checksum(file)


def _checksum(file: Path) -> int:
    with file.open("rb") as content:
        return int.from_bytes(hashlib.file_digest(content, "sha256").digest()) % (_SECOND // _TICK) * _TICK
