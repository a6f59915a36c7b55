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

WEIGHTS = "model.safetensors"
STAGING = ".fewprompt-staging"
PENDING = ".fewprompt-pending"


def whole_model_in(folder: Path) -> Path:
    return folder / PENDING if (folder / PENDING / WEIGHTS).exists() else folder


@contextlib.contextmanager
def replacing_files(folder: Path, last: str = WEIGHTS) -> Iterator[Path]:
    """Yields a folder to write into. Other files in `folder` are left alone."""
    if folder.is_file():
        raise FewPromptError(f"{folder} is a file, and a model needs a folder.")
    _install(folder, last)
    staging = folder / STAGING
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        yield staging
        staging.rename(folder / PENDING)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    _install(folder, last)


def _install(folder: Path, last: str) -> None:
    pending = folder / PENDING
    if (pending / last).exists():
        spare = pending / ".copy"
        for file in sorted(set(pending.iterdir()) - {pending / last, spare}):
            os.replace(shutil.copyfile(file, spare), folder / file.name)
        os.replace(pending / last, folder / last)
    shutil.rmtree(pending, ignore_errors=True)
