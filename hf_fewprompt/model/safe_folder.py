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
from .own_files import CONFIG, ENTRY, PROCESSOR, SIDECAR, TEACHER, WEIGHTS, files_in, own_files, refuse_to_replace_code

STAGING = ".fewprompt-staging"
PENDING = ".fewprompt-pending"
_DESCRIBING = (CONFIG, ENTRY, PROCESSOR, SIDECAR)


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
    return own_files(files_in(folder), folder.joinpath)


def _install(folder: Path, last: str) -> None:
    pending = folder / PENDING
    if (pending / last).exists():
        # The files that say which others are ours go last, so that the work can resume after a kill.
        stale = _own_files_in(folder) - files_in(pending)
        for name in sorted(stale, key=lambda name: (name in _DESCRIBING, Path(name).name in _DESCRIBING)):
            (folder / name).unlink()
        spare = pending / ".copy"
        if any(name.startswith(f"{TEACHER}/") for name in stale) and not os.listdir(folder / TEACHER):
            (folder / TEACHER).rmdir()
        for name in sorted(files_in(pending) - {last, spare.name}):
            (folder / name).parent.mkdir(exist_ok=True)
            os.replace(shutil.copyfile(pending / name, spare), folder / name)
        os.replace(pending / last, folder / last)
    shutil.rmtree(pending, ignore_errors=True)
