"""Replaces a model's files in a folder so that a kill at any moment leaves a whole model there.

Files are written to a staging folder, which is renamed to `PENDING` once complete. They then replace the old
files one by one, weights last. Until the weights have moved, the loader reads `PENDING`.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from .errors import FewPromptError
from .own_files import CONFIG, ENTRY, PROCESSOR, SIDECAR, WEIGHTS, own_files, refuse_to_replace_code

STAGING = ".fewprompt-staging"
PENDING = ".fewprompt-pending"


def whole_model_in(folder: Path) -> Path:
    return folder / PENDING if (folder / PENDING / WEIGHTS).exists() else folder


@contextlib.contextmanager
def replacing_files(folder: Path, last: str = WEIGHTS) -> Iterator[Path]:
    """Yields a folder to write into. What is left of an earlier model of ours goes; other files stay."""
    if folder.is_file():
        raise FewPromptError(f"{folder} is a file, and a model needs a folder.")
    _install(folder, last)
    staging = folder / STAGING
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        yield staging
        # safetensors writes for the owner alone. The new folder's mode follows the user's umask.
        (staging / last).chmod(staging.stat().st_mode & 0o666)
        refuse_to_replace_code(os.listdir(staging), set(os.listdir(folder)) - _own_files_in(folder), folder)
        staging.rename(folder / PENDING)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    _install(folder, last)


def _own_files_in(folder: Path) -> set[str]:
    return own_files(os.listdir(folder), folder.joinpath)


def _install(folder: Path, last: str) -> None:
    pending = folder / PENDING
    if (pending / last).exists():
        # The files that say which others are ours go last, so that the work can resume after a kill.
        stale = _own_files_in(folder) - set(os.listdir(pending))
        for name in sorted(stale, key=lambda name: name in (CONFIG, ENTRY, PROCESSOR, SIDECAR)):
            (folder / name).unlink()
        spare = pending / ".copy"
        for file in sorted(set(pending.iterdir()) - {pending / last, spare}):
            os.replace(shutil.copyfile(file, spare), folder / file.name)
        os.replace(pending / last, folder / last)
    shutil.rmtree(pending, ignore_errors=True)
