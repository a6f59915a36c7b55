"""The bytes of a file, an archive or a pipe, in a form that can be read more than once."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import IO, TYPE_CHECKING

from ..model.errors import FewPromptError, first_line, listed
from ..model.rows import fold
from .names import ID_NAMES, ROLES, usual_names

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

ZIP = b"PK\x03\x04"
PACKED_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zip")
_WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype"}


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about a file.

    Args:
        column_names: The columns that they or the model named, which help to find the header.
        is_extra: The options were given for another file, so `no_header` yields to a header of known names.
        reads_labels: If not, the columns in which an annotation tool keeps its answers stay as they are.
    """

    column_names: tuple[str, ...] = ()
    encoding: str | None = None
    sheet: str | None = None
    no_header: bool = False
    is_extra: bool = False
    reads_labels: bool = True

    @cached_property
    def named(self) -> set[str]:
        return {fold(name) for name in self.column_names if not _is_position(name)} - {"none"}

    @cached_property
    def header_words(self) -> set[str]:
        """The names by which a header row is known."""
        return {*usual_names(*ROLES), *ID_NAMES, *self.named}

    @property
    def by_position(self) -> bool:
        return any(map(_is_position, self.column_names))


def _is_position(name: str) -> bool:
    return name.removeprefix("column ").isdecimal()


@dataclass(frozen=True)
class Input:
    """`open()` starts a fresh pass over the unpacked bytes. `suffix` is that of the name inside any archive."""

    name: str
    suffix: str
    open: Callable[[], IO[bytes]]
    path: Path | None = None

    @classmethod
    def from_path(cls, path: Path) -> "Input":
        if not path.is_file():
            with path.open("rb") as pipe:
                return cls(str(path), path.suffix.lower(), spooled(pipe)).unpacked()
        return cls(str(path), path.suffix.lower(), lambda: path.open("rb"), path).unpacked()

    def head(self) -> bytes:
        with self.open() as file:
            return file.read(4096)

    def unpacked(self) -> "Input":
        """Compression is known by its signature, because a pipe has no name."""
        inner = PurePath(self.name).stem if self.suffix in PACKED_SUFFIXES else self.name
        suffix, head = PurePath(inner).suffix.lower(), self.head()
        unpack = next((opener for signature, opener in _UNPACKERS.items() if re.match(signature, head)), None)
        try:
            if unpack:
                with self.open() as file, unpack(file) as stream:
                    return Input(self.name, suffix, spooled(stream), self.path)
            if head.startswith(ZIP):
                with self.open() as file, zipfile.ZipFile(file) as archive:
                    if not _WORKBOOK_PARTS & set(archive.namelist()):
                        member = self._only_member(archive)
                        suffix = PurePath(member).suffix.lower()
                        return Input(self.name, suffix, spooled(archive.open(member)), self.path)
        except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise FewPromptError(f"{self.name} cannot be unpacked: {first_line(error)}.") from error
        return Input(self.name, suffix, self.open, self.path)

    def _only_member(self, archive: zipfile.ZipFile) -> str:
        members = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX/)", name)]
        if len(members) != 1:
            raise FewPromptError(f"{self.name} holds {listed(members) or 'no file'}; unpack it, and give one file.")
        return members[0]


def _open_zstandard(file: IO[bytes]) -> IO[bytes]:
    import pyarrow

    return pyarrow.CompressedInputStream(file, "zstd")


_UNPACKERS: dict[bytes, Callable[[IO[bytes]], IO[bytes] | io.BufferedIOBase]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": _open_zstandard,
}


def spooled(stream: IO[bytes] | io.BufferedIOBase) -> Callable[[], IO[bytes]]:
    """The copy has no name, so none of the user's text is left on disk even after a kill."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    return lambda: io.BufferedReader(_Cursor(copy))


class _Cursor(io.RawIOBase):
    """A position of its own in a file that several passes share."""

    def __init__(self, file: io.BufferedRandom) -> None:
        self.file, self.position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.file.seek(self.position)
        self.position = self.file.seek(offset, whence)
        return self.position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        self.file.seek(self.position)
        self.position += (count := self.file.readinto(buffer))
        return count
