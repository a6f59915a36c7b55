"""A project's SQLite file, which one process has open at a time."""

import contextlib
import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...data.examples import Example
from ...model.errors import FewPromptError

FILE_NAME = "project.sqlite"
APPLICATION_ID = int.from_bytes(b"fewp")
FORMAT_VERSION = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);  -- Values are JSON.
CREATE TABLE rows (
    id INTEGER PRIMARY KEY,       -- A hash of what the row holds, and of how many copies of it come before.
    first_copy INTEGER NOT NULL,  -- The id of the first row that holds the same.
    number INTEGER,               -- In the user's file. NULL if an answered row has left it.
    labels TEXT,                  -- A JSON list of ids, if the file labels the row.
    picked_as TEXT NOT NULL,
    photo_size INTEGER,
    text TEXT NOT NULL,
    aspect TEXT NOT NULL,
    text_pair TEXT NOT NULL,
    photo BLOB                    -- A path as text, or the photo itself.
);
CREATE TABLE features (row INTEGER PRIMARY KEY, problem TEXT, vector BLOB NOT NULL);  -- Little-endian float16.
CREATE TABLE labels (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    description TEXT NOT NULL,
    given_as TEXT,                -- What the file or the command calls it.
    merged_into INTEGER           -- Another label's id, or 0 if it was removed.
);
CREATE TABLE answers (
    action INTEGER NOT NULL,      -- Answers that were given together are undone together.
    row INTEGER NOT NULL,
    labels TEXT,                  -- A JSON list of ids, or NULL for a skip.
    picked_as TEXT NOT NULL,
    is_undone INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (action, row)
);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Store:
    """Opens or makes the project at an absolute path. Any thread may use it. `lock` is held by whoever writes."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path, self.lock = folder, folder / FILE_NAME, threading.RLock()
        if folder.exists() and not folder.is_dir():
            raise FewPromptError(f"{folder} is a file, and the project needs a folder.")
        is_new = self._is_new()
        with contextlib.ExitStack() as closing:
            if not folder.exists():
                folder.mkdir(parents=True, exist_ok=True)
                closing.callback(_remove_if_empty, folder)
            closing.enter_context(self._alone())
            closing.callback(self._remove_if_unused)
            with self._plain_errors():
                self._writer = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
                closing.callback(self._writer.close)
                # Readers never wait, and a commit returns only once it is on the disk.
                self._writer.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;" + _SCHEMA * is_new)
            self._closing = closing.pop_all()

    def _is_new(self) -> bool:
        """Refuses a file that this release must not write to."""
        if not self.path.exists() or not any(self.read("SELECT 1 FROM sqlite_master")):
            return True
        ((application, version),) = self.read("SELECT * FROM pragma_application_id, pragma_user_version")
        if application != APPLICATION_ID:
            raise FewPromptError(f"{self.path} is not a labelling project; choose another folder.")
        if version > FORMAT_VERSION:
            raise FewPromptError(
                f"{self.path} has format {version}, and this release reads up to {FORMAT_VERSION}: "
                "upgrade hf_fewprompt."
            )
        return False

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """The system lifts the lock of a process that is killed."""
        path = self.folder / f".{FILE_NAME}.lock"
        try:
            held = FileLock(path, thread_local=False).acquire(timeout=0)
        except Timeout:
            address = not self._is_new() and self.setting("address")
            raise FewPromptError(
                f"The project {self.folder} is already open{f' at {address}' * bool(address)}."
            ) from None
        with held:
            try:
                yield
            finally:
                with contextlib.suppress(OSError):
                    path.unlink()

    def _remove_if_unused(self) -> None:
        """A file that was refused leaves no project behind."""
        with contextlib.suppress(FewPromptError):
            if not any(self.read("SELECT 1 FROM rows UNION ALL SELECT 1 FROM answers")):
                self.path.unlink()

    @contextlib.contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise FewPromptError(f"{self.path} cannot be used: {error}.") from error

    def close(self) -> None:
        with self.lock:
            self._closing.close()

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, or a part of the one that this thread has open."""
        with self.lock, self._plain_errors():
            if self._writer.in_transaction:
                yield self._writer
                return
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                yield self._writer

    def read(self, query: str, *values: object) -> Iterator[tuple[Any, ...]]:
        """What has been committed. A connection of its own keeps a long search from holding up an answer."""
        address = f"{self.path.as_uri()}?mode=rw"
        with self._plain_errors(), contextlib.closing(sqlite3.connect(address, uri=True)) as reader:
            yield from reader.execute(query, values)

    def setting(self, name: str) -> Any:
        return next(
            (json.loads(value) for (value,) in self.read("SELECT value FROM settings WHERE name = ?", name)), None
        )

    def remember(self, **settings: object) -> None:
        with self.writing() as database:
            values = ((name, json.dumps(value)) for name, value in settings.items())
            database.executemany("REPLACE INTO settings VALUES (?, ?)", values)

    def examples(self, ids: Iterable[int]) -> Iterator[Example]:
        """These rows, in this order, without their labels."""
        query = "SELECT number, text, aspect, photo, NULL, text_pair FROM json_each(?) JOIN rows ON rows.id = value"
        return (Example(*row) for row in self.read(f"{query} ORDER BY key", json.dumps([*map(int, ids)])))


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
