"""Replaces the model in a folder so that a kill at any moment leaves the old one or the new one, whole.

The new model is written to `PENDING`. Each model has a key file, without which no library can load it. The old key
leaves first and the new key arrives last, each by one rename. In between, `whole_model_in` gives `PENDING`.
"""

import contextlib
import hashlib
import json
import logging
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from .errors import FewPromptError, listed

CONFIG, WEIGHTS, PROCESSOR, CARD = "config.json", "model.safetensors", "processor_config.json", "README.md"
TOKENIZER, SENTENCE_TOKENIZER = ("tokenizer.json", "tokenizer_config.json"), "sentence_tokenizer.json"
ENTRY, ONNX_FILE, SIDECAR = "modeling_fewprompt.py", "model.onnx", "fewprompt.json"
ONNX_WEIGHTS, FINDER = "model.onnx_data", "finder.onnx"
CODE, HANDLER, REQUIREMENTS = "fewprompt_code", "handler.py", "requirements.txt"  # With which an export stands alone.
BAG, TEACHER = "bag.safetensors", "teacher"  # In a chain, the links before and after the student.
PENDING, _OLD_KEY, _OLD_NAMES, _SPARE = ".fewprompt-pending", ".old-key", ".old-names", ".spare"
_KEYS = (CONFIG, ONNX_FILE)
_FILES = {
    "fewprompt": {CONFIG, WEIGHTS, PROCESSOR, *TOKENIZER, SENTENCE_TOKENIZER},
    "student": {CONFIG, WEIGHTS, SIDECAR, *TOKENIZER},
    "onnx": {ONNX_FILE, ONNX_WEIGHTS, FINDER, SIDECAR, *TOKENIZER, SENTENCE_TOKENIZER},
}
# Later formats list their code in their config.
_CODE_OF_FORMAT_1 = """adapters adaptive_prompt backbones building card configuration_fewprompt convenience errors
hardware hybrid_encoder image_prompt images labels layout loading lora masked_lm modeling_fewprompt pipeline_fewprompt
prediction presets processing_fewprompt prompt publishing safe_folder saving template verbalizer"""

Reads = Iterable[str | os.PathLike[str] | None]
PathOf = Callable[[str], str | Path]


def code_files(entry: str = ENTRY) -> list[Path]:
    from transformers.dynamic_module_utils import get_relative_import_files  # Late: the checks must not wait for it.

    file = Path(__file__).with_name(entry)
    return sorted({file, *map(Path, get_relative_import_files(file))})


def files_in(folder: Path, is_code: bool = False) -> set[str]:
    """Named as in a repository. Only subfolders that a model may have are looked into, and no link is followed."""
    names = set(os.listdir(folder)) if folder.is_dir() else set()
    for sub in sorted(names if is_code else names & {TEACHER, CODE, "__pycache__"}):
        if (folder / sub).is_dir() and not (folder / sub).is_symlink():
            names = names - {sub} | {f"{sub}/{name}" for name in files_in(folder / sub, is_code or sub == CODE)}
    return names


def checksum(file: str | Path) -> str | None:
    return hashlib.sha256(Path(file).read_bytes().replace(b"\r", b"")).hexdigest() if Path(file).is_file() else None


def _fields(name: str, path_of: PathOf) -> dict[str, Any]:
    file = Path(path_of(name))  # A failed download is an error, and not an empty file.
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def own_files(names: Collection[str], path_of: PathOf) -> set[str]:
    """Those of `names` that belong to a checkpoint, an export or a student. The card is never among them."""
    config, sidecar = (_fields(name, path_of) if name in names else {} for name in (CONFIG, SIDECAR))
    ours: set[str] = set()
    if sidecar.get("kind") in ("onnx", "student"):
        ours |= {*_FILES[sidecar["kind"]], *sidecar.get("code_files", ()), *([BAG] if sidecar.get("links") else [])}
        ours |= {
            n for n, own in sidecar.get("editable_files", {}).items() if n in names and checksum(path_of(n)) == own
        }
        if (sidecar.get("links") or {}).get("student"):
            inner = [name.removeprefix(f"{TEACHER}/") for name in names if name.startswith(f"{TEACHER}/")]
            teachers = own_files(inner, lambda name: path_of(f"{TEACHER}/{name}"))
            ours |= {TEACHER, *(f"{TEACHER}/{name}" for name in teachers)}
    if config.get("model_type") == "fewprompt":
        ours |= _FILES["fewprompt"] if PROCESSOR in names else {CONFIG, WEIGHTS}
        if ENTRY in names:
            ours |= set(config.get("code_files") or (f"{stem}.py" for stem in _CODE_OF_FORMAT_1.split()))
    return {name for name in names if re.sub(r"__pycache__/(\w+)\..+\.pyc$", r"\1.py", name) in ours}


def _refuse_clashes(written: Collection[str], foreign: set[str], place: str | Path) -> None:
    needed = {CONFIG, *written, *(parent.as_posix() for name in written for parent in Path(name).parents)} - {CARD}
    if clashes := sorted(needed & foreign):
        raise FewPromptError(f"Saving would overwrite {listed(clashes)} in {place}; choose another place.")


def replaced_files(new: Path, names: set[str], path_of: PathOf, place: str | Path) -> set[str]:
    """Those of a folder's or repository's `names` that give way to the model in `new`. Other clashes are refused."""
    ours, written = own_files(names, path_of), files_in(new)
    foreign, file = names - ours, TOKENIZER[0]
    if file in written & foreign and _fields(file, path_of).get("model") == _fields(file, new.joinpath).get("model"):
        foreign -= {*TOKENIZER, PROCESSOR}  # The model's own tokenizer or processor, saved ahead of it.
    for name in sorted(kept := written & foreign & {HANDLER, REQUIREMENTS}):  # These are the user's to write or edit.
        logging.getLogger(__name__).warning(f"Kept your own {name} in {place}. For the export's, delete it first.")
        (new / name).unlink()
    _refuse_clashes(written - kept, foreign, place)
    return ours


def _identity(path: Path) -> object:
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else os.path.realpath(path)


def _files_read(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    place = place.parent if place.name == PENDING else place
    files = [place / name for name in (*(_own_in(place) or files_in(place)), CONFIG, SIDECAR)]
    inner = [*place.glob("[0-9]_*"), *place.glob(TEACHER)]  # A sentence encoder's modules are in numbered folders.
    return files + [file for part in inner if part.is_dir() for file in _files_read(part)]


def refuse_to_overwrite(targets: Iterable[str | Path], reads: Reads) -> None:
    """Refuses to write a file that is in `reads`, or is part of a model whose folder is."""
    guarded = {_identity(file): place for place in reads if place for file in _files_read(Path(place))}
    for target in targets:
        if place := guarded.get(_identity(Path(target))):
            raise FewPromptError(f"Writing {target} would destroy {place}, which is read here; choose another place.")


def whole_model_in(folder: Path) -> Path:
    """The folder to load from: `folder` itself, unless a save into it was cut short."""
    pending = folder / PENDING
    return pending if os.path.lexists(pending / _OLD_KEY) and any((pending / key).exists() for key in _KEYS) else folder


def _own_in(folder: Path) -> set[str]:
    whole = whole_model_in(folder)
    return own_files(files_in(whole), whole.joinpath) | set(_fields(_OLD_NAMES, whole.joinpath))


def _check_place(folder: Path, reads: Reads) -> None:
    nearest = next(place for place in (folder, *folder.absolute().parents) if os.path.lexists(place))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        fault = "cannot be written to" if nearest.is_dir() else "is a file"
        raise FewPromptError(f"{nearest} {fault}, and the model needs a folder.")
    for chain in (folder.absolute().parent, folder.resolve().parent):
        has_teacher = (_fields(SIDECAR, whole_model_in(chain).joinpath).get("links") or {}).get("student")
        if has_teacher and _identity(chain / TEACHER) == _identity(folder):
            raise FewPromptError(f"{folder} is the teacher of the chain in {chain}; choose another place.")
    refuse_to_overwrite([folder / name for name in sorted({CONFIG, SIDECAR, CARD, *_own_in(folder)})], reads)


def check_folder(folder: Path, kind: str, reads: Reads = ()) -> None:
    """Before long work, refuses what `replacing_files` would, and a model of another `kind`."""
    _check_place(folder, reads)
    if (ours := _own_in(folder)) and kind != _fields(SIDECAR, whole_model_in(folder).joinpath).get("kind", "fewprompt"):
        raise FewPromptError(f"{folder} holds a model of another kind; choose another place.")
    code = {file.name for file in Path(__file__).parent.glob("[!_]*.py")}
    chain = {BAG, *(f"{TEACHER}/{key}" for key in _KEYS)}
    _refuse_clashes(_FILES[kind] | (code if kind == "fewprompt" else chain), files_in(folder) - ours, folder)


@contextlib.contextmanager
def replacing_files(folder: Path, reads: Reads = ()) -> Iterator[Path]:
    """Yields a folder to write a model into, which then replaces ours in `folder`. Nothing else is overwritten."""
    reads, pending = list(reads), folder / PENDING
    _check_place(folder, reads)
    _finish(folder)
    pending.mkdir(parents=True)
    try:
        yield pending
        refuse_to_overwrite([folder / name for name in files_in(pending)], reads)
        old = replaced_files(pending, files_in(folder), folder.joinpath, folder)
        for name in files_in(pending):  # safetensors writes for the owner alone; a new folder follows the umask.
            with contextlib.suppress(PermissionError):
                (pending / name).chmod(pending.stat().st_mode & 0o666)
        (pending / _OLD_NAMES).write_text(json.dumps(dict.fromkeys(old)))
        if key := next((key for key in _KEYS if key in old), None):
            os.replace(folder / key, pending / _OLD_KEY)
        else:
            (pending / _OLD_KEY).touch()
    finally:
        _finish(folder)


def _finish(folder: Path) -> None:
    """Installs the pending model if the old key has left, and discards it if not. It can be cut short and run again."""
    pending = folder / PENDING
    if whole_model_in(folder) == pending:
        for name in sorted(files_in(folder) & set(_fields(_OLD_NAMES, pending.joinpath)), key=_keys_last, reverse=True):
            (folder / name).unlink()
            with contextlib.suppress(OSError):  # A teacher's folder goes with its last file.
                os.removedirs((folder / name).parent)
        *others, key = sorted(files_in(pending) - {_OLD_KEY, _OLD_NAMES, _SPARE}, key=_keys_last)
        for name in others:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(pending / name, folder / name)
            except OSError:  # The name is taken, or the file system has no links.
                os.replace(shutil.copyfile(pending / name, pending / _SPARE), folder / name)
        os.replace(pending / key, folder / key)
    shutil.rmtree(pending, ignore_errors=True)


def _keys_last(name: str) -> tuple[bool, int, str]:
    return Path(name).name in _KEYS, -name.count("/"), name
