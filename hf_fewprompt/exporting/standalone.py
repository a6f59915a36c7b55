"""Makes an export stand alone, with a handler, copies of the modules that it reaches, and their requirements."""

import ast
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from ..hub.located import model_in
from ..model.safe_folder import CODE, HANDLER, REQUIREMENTS, SIDECAR, checksum

_PACKAGE = Path(__file__).parent.parent
ENTRIES = ("inference.endpoint", "inference.protocol")  # What the handler imports.
# By the name that each is imported under.
LIBRARIES = {
    "joblib": "joblib>=1.4",
    "mailparser_reply": "mail-parser-reply~=1.36.0",
    "numpy": "numpy>=2.0",
    "onnxruntime": "onnxruntime>=1.22",
    "safetensors": "safetensors>=0.8",
    "tokenizers": "tokenizers>=0.23.1,<1",  # Version 1 has another interface.
    "tqdm": "tqdm>=4.66.3",
}
PHOTO_LIBRARIES = {"PIL": "pillow>=11.3", "pillow_heif": "pillow-heif>=1.0"}


def add_code(folder: Path) -> None:
    """`folder` holds an export. Its sidecar lists what is added, so that a later save knows it from the user's."""
    files, imported = carried_code()
    copies = {f"{CODE}/{file.relative_to(_PACKAGE).as_posix()}": file for file in files}
    for name, file in (copies | {HANDLER: Path(__file__).with_name(HANDLER)}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / name)
    libraries = LIBRARIES | (PHOTO_LIBRARIES if "image" in model_in(folder).spec.roles else {})
    lines = sorted(f"{requirement}\n" for name, requirement in libraries.items() if name in imported)
    (folder / REQUIREMENTS).write_text("".join(lines), encoding="utf-8")
    saved = json.loads((folder / SIDECAR).read_bytes())
    saved["code_files"] = list(copies)
    saved["editable_files"] = {name: checksum(folder / name) for name in (HANDLER, REQUIREMENTS)}
    (folder / SIDECAR).write_text(json.dumps(saved, ensure_ascii=False, indent=2), encoding="utf-8")


def carried_code() -> tuple[list[Path], set[str]]:
    """Our files that the handler reaches, and the names of all that they import from outside the package."""
    waiting = [_PACKAGE.joinpath(*entry.split(".")).with_suffix(".py") for entry in ENTRIES]
    files, imported = set[Path](), set[str]()
    while waiting:
        if (file := waiting.pop()) in files or not file.is_file():
            continue
        files.add(file)
        waiting += [file.with_name("__init__.py")] * (file.parent != _PACKAGE)
        for level, parts in _imports(ast.parse(file.read_bytes())):
            if level:
                waiting.append(file.parents[level - 1].joinpath(*parts).with_suffix(".py"))
            else:
                imported.add(parts[0])
    return sorted(files), imported


def _imports(node: ast.AST) -> Iterator[tuple[int, list[str]]]:
    """The number of leading dots and the name of whatever may be a module. Imports inside functions count too."""
    if isinstance(node, ast.Import):
        yield from ((0, alias.name.split(".")) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        names = [node.module] if node.module else []
        names += [".".join([*names, alias.name]) for alias in node.names]
        yield from ((node.level, name.split(".")) for name in names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child)
