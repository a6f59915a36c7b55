"""Opens whatever holds the user's rows: a file, a pipe, an image folder, a Hub data set, or rows in memory."""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ..model.errors import FewPromptError, first_line, listed
from ..model.rows import as_list, fold
from . import annotation_tools, corpora
from .decoding import Text
from .delimited import read_delimited, read_lines, read_plain
from .frames import records_in, records_table
from .inputs import PACKED_SUFFIXES, ZIP, Input, ReadOptions, spooled
from .json_files import looks_like_json, read_json
from .names import ROLES
from .table import Table
from .workbooks import read_workbook

logger = logging.getLogger(__name__)

STANDARD_INPUT = "-"
DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SUFFIXES = (*DELIMITED_SUFFIXES, *JSON_SUFFIXES, ".txt", *WORKBOOK_SUFFIXES, ".parquet")
_WORKBOOK_SIGNATURES = (ZIP, b"\xd0\xcf\x11\xe0")
# A sheet's name cannot hold a colon or a slash.
_WITH_SHEET = re.compile(rf"(.+(?:{'|'.join(map(re.escape, WORKBOOK_SUFFIXES))})):([^:/]+)", re.IGNORECASE)
_FASTTEXT_FILE = re.compile(rb"(?:[\s\xbb-\xff]*|[^\n]*[ \t])__label__")

# An adapter gives another tool's table as plain rows, and any other table as it is.
Adapter = Callable[[Table], Table]
ROW_ADAPTERS: tuple[Adapter, ...] = (
    corpora.qualtrics,
    corpora.fasttext,
    corpora.spacy_pairs,
    corpora.setfit,
    annotation_tools.nested_fields,
)
LABEL_ADAPTERS: tuple[Adapter, ...] = (
    corpora.spacy_cats,
    annotation_tools.label_studio,
    annotation_tools.label_studio_flat,
    annotation_tools.argilla,
    annotation_tools.prodigy,
    annotation_tools.doccano,
)


def open_table(source: object, options: ReadOptions = ReadOptions(), split: str = "train") -> Table:  # noqa: B008
    """`split` is the part of a Hub data set to read if none is named."""
    if isinstance(source, Table):  # Whoever made it has the rows, and they stay as they are.
        return source
    table = _as_stored(source, options, split)
    for adapter in ROW_ADAPTERS + LABEL_ADAPTERS * options.reads_labels:
        adapted = adapter(table)
        # Whoever names one of the tool's own columns wants it as it is.
        table = table if options.named & {*map(fold, {*table.columns} - {*adapted.columns})} - {*ROLES} else adapted
    return table


def _as_stored(source: object, options: ReadOptions, split: str) -> Table:
    if not isinstance(source, str | os.PathLike):
        return _in_memory(source, "the data", split, options)
    if source == STANDARD_INPUT:
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise FewPromptError("Several processes cannot share standard input; give a file.")
        return _file(Input("standard input", "", spooled(sys.stdin.buffer)).unpacked(), options)
    path = Path(os.path.expanduser(source))
    if path.is_dir():
        return _folder(path, options, split)
    if path.exists():
        return _file(Input.from_path(path), options)
    if named := _WITH_SHEET.fullmatch(str(path)):
        if options.sheet not in (None, named[2]):
            raise FewPromptError(f"Two sheets are named, {named[2]!r} and {options.sheet!r}.")
        return _as_stored(named[1], replace(options, sheet=named[2]), split)
    if path.suffix.lower() in (*SUFFIXES, *PACKED_SUFFIXES) or path.is_absolute() or "://" in str(source):
        raise FewPromptError(f"There is no file {str(source)!r}.")
    _check_options(str(source), options)
    return _in_memory(_hub_dataset(str(source)), str(source), split, ReadOptions())


def _file(file: Input, options: ReadOptions) -> Table:
    if not (head := file.head()):
        raise FewPromptError(f"{file.name} is empty: it has no rows.")
    # Its files are often named .train and .valid.
    if _FASTTEXT_FILE.match(head.replace(b"\0", b"")) and not looks_like_json(file):
        _check_options(file.name, options, "encoding", "no_header")
        return read_lines(Text.of(file, options.encoding))
    if file.suffix not in (*SUFFIXES, ""):
        raise FewPromptError(f"{file.name} is of a kind that cannot be read; save it as one of {', '.join(SUFFIXES)}.")
    if head.startswith(_WORKBOOK_SIGNATURES) or file.suffix in WORKBOOK_SUFFIXES:
        _check_options(file.name, options, "sheet", "no_header")
        return read_workbook(file, options)
    if head.startswith(b"PAR1\x15") or file.suffix == ".parquet":
        from .arrow_tables import read_parquet

        _check_options(file.name, options)
        return read_parquet(file)
    if file.suffix in JSON_SUFFIXES or (file.suffix not in DELIMITED_SUFFIXES and looks_like_json(file)):
        _check_options(file.name, options, "encoding")
        return read_json(file, options)
    _check_options(file.name, options, "encoding", "no_header")
    return (read_delimited if file.suffix in DELIMITED_SUFFIXES else read_plain)(file, options)


def _check_options(name: str, options: ReadOptions, *applicable: str) -> None:
    if options.is_extra:
        return
    if options.sheet is not None and "sheet" not in applicable:
        raise FewPromptError(f"--sheet is for workbooks, and {name} is not one.")
    if options.no_header and "no_header" not in applicable:
        raise FewPromptError(f"--no-header is for CSV files and sheets; {name} names its own columns.")
    if options.encoding is not None and "encoding" not in applicable:
        logger.warning(f"--encoding does not apply to {name}, which is not a text file.")


def _folder(path: Path, options: ReadOptions, split: str) -> Table:
    """An image folder with its metadata file, or a data set that `datasets` saved."""
    for folder in (path, path / split):
        if metadata := [file for file in sorted(folder.glob("metadata.*")) if file.suffix.lower() in SUFFIXES]:
            if len(metadata) > 1:
                raise FewPromptError(f"{folder} has {listed(file.name for file in metadata)}; give the one to read.")
            return _file(Input.from_path(metadata[0]), options)
    if not (path / "state.json").exists() and not (path / "dataset_dict.json").exists():
        raise FewPromptError(f"{path} is a folder with no metadata.csv or metadata.jsonl; give a file of rows.")
    from datasets import load_from_disk

    return _in_memory(load_from_disk(path), str(path), split, options)


def _hub_dataset(source: str) -> object:
    """`owner/name`, `owner/name:split` or `owner/name:subset:split`."""
    from datasets import load_dataset

    name, *parts = source.split(":", 2)
    try:
        return load_dataset(name, parts[0] if len(parts) > 1 else None, split=parts[-1] if parts else None)
    except Exception as error:  # From the network, the Hub or the data set's own files: they share no base class.
        reason = first_line(error)
        raise FewPromptError(f"{source!r} is neither a file nor a Hub data set that loads: {reason}") from error


def _in_memory(rows: object, name: str, split: str, options: ReadOptions) -> Table:
    _check_options(name, options)
    if hasattr(rows, "with_format") and hasattr(rows, "num_rows"):
        from .arrow_tables import read_dataset

        return read_dataset(rows, name, split)
    if not isinstance(rows, Iterable) and not hasattr(rows, "to_pylist"):
        raise FewPromptError(f"Rows must be a path, Dataset, DataFrame or list of dicts, not {type(rows).__name__}.")
    rows = list(rows) if isinstance(rows, Iterator) else rows
    if (records := records_in(rows)) is None:
        records = [{"text": text} for text in as_list(rows, name)]
    return records_table(name, records).scanned()
