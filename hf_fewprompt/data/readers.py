"""Opens whatever holds the user's rows: a file, an image folder, a Hub data set, or rows in memory."""

import os
import warnings
import zipfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from ..model.errors import FewPromptError, first_line, listed
from .columns import header_words
from .grid import Grid, find_header, first_rows, grid_table
from .table import NumberedRows, Table
from .text_files import detect_encoding, read_delimited, read_json, read_plain

TEXT_READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".tab": read_delimited,
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".txt": read_plain,
}
SUFFIXES = (*TEXT_READERS, ".xlsx", ".xlsm", ".parquet")


def open_table(
    source: Any, column_names: Collection[str | None] = (), encoding: str | None = None, split: str = "train"
) -> Table:
    """`column_names` help to find the header. `split` is the part of a Hub data set to read if none is named."""
    if not isinstance(source, str | os.PathLike):
        return _in_memory(source, "the data")
    path = Path(source).expanduser()
    words = header_words(column_names)
    if path.is_dir():
        return _folder(path, words, encoding, split)
    if path.is_file():
        return _file(path, words, encoding)
    if path.suffix.lower() in SUFFIXES or path.is_absolute() or "://" in str(source):
        raise FewPromptError(f"There is no file {str(source)!r}.")
    return _hub_dataset(str(source), split)


def _file(path: Path, words: Collection[str], encoding: str | None) -> Table:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise FewPromptError(f"{path} is of a kind that cannot be read; save it as one of {', '.join(SUFFIXES)}.")
    if not path.stat().st_size:
        raise FewPromptError(f"{path} is empty: it has no rows.")
    if suffix in TEXT_READERS:
        return TEXT_READERS[suffix](path, encoding or detect_encoding(path), words)
    return _parquet(path) if suffix == ".parquet" else _workbook(path, words)


def _workbook(path: Path, words: Collection[str]) -> Table:
    import openpyxl

    def open_book() -> Any:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # About styles and extensions, which are not read.
                return openpyxl.load_workbook(path, read_only=True, data_only=True)
        except (zipfile.BadZipFile, KeyError, OSError, ValueError) as error:
            raise FewPromptError(f"{path} is not a readable Excel workbook: {first_line(error)}.") from error

    def grid(sheet_name: str) -> Grid:
        book = open_book()
        try:
            book[sheet_name].reset_dimensions()  # Some writers record them wrongly, which would cut rows off.
            for number, cells in enumerate(book[sheet_name].iter_rows(), 1):
                yield number, [_shown_value(cell) for cell in cells]
        finally:
            book.close()

    book = open_book()
    sheets = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
    book.close()
    known = {sheet: find_header(top, words)[1] for sheet in sheets if (top := first_rows(grid(sheet)))}
    best = [sheet for sheet, count in known.items() if count == max(known.values())] or sheets[:1]
    if len(best) > 1:
        raise FewPromptError(f"{path} has rows on several sheets, {listed(best)}; save the one to read on its own.")
    return grid_table(path, lambda: grid(best[0]), words, cells_can_shift=False)


def _shown_value(cell: Any) -> Any:
    """Excel holds 007 as the number 7 with the format 000."""
    if type(cell.value) is int and len(cell.number_format) > 1 and set(cell.number_format) == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value


def _with_class_names(records: Iterable[dict[str, Any]], features: Mapping[str, Any]) -> NumberedRows:
    """A `ClassLabel` column holds indices, and -1 for no label."""
    names = {column: feature.names for column, feature in features.items() if hasattr(feature, "int2str")}
    for number, row in enumerate(records, 1):
        spelled = {column: names[column][row[column]] if row[column] not in (None, -1) else None for column in names}
        yield number, {**row, **spelled}


def _parquet(path: Path) -> Table:
    import pyarrow
    import pyarrow.parquet
    from datasets import Features

    try:
        schema = pyarrow.parquet.read_schema(path)
        features = Features.from_arrow_schema(schema) if b"huggingface" in (schema.metadata or {}) else {}

        def rows() -> NumberedRows:
            batches = pyarrow.parquet.ParquetFile(path).iter_batches(1024)
            return _with_class_names((row for batch in batches for row in batch.to_pylist()), features)

        return Table(str(path), schema.names, rows, path.parent)
    except pyarrow.ArrowException as error:
        raise FewPromptError(f"{path} is not a readable Parquet file: {first_line(error)}") from error


def _folder(path: Path, words: Collection[str], encoding: str | None, split: str) -> Table:
    """An image folder with its metadata file, or a data set that `datasets` saved."""
    for folder in (path, path / split):
        if metadata := [file for file in sorted(folder.glob("metadata.*")) if file.suffix.lower() in SUFFIXES]:
            return _file(metadata[0], words, encoding)
    if not (path / "state.json").exists() and not (path / "dataset_dict.json").exists():
        raise FewPromptError(f"{path} is a folder with no metadata.csv or metadata.jsonl; give a file of rows.")
    from datasets import load_from_disk

    return _in_memory(load_from_disk(path), str(path), split)


def _hub_dataset(source: str, default_split: str) -> Table:
    """`owner/name`, `owner/name:split` or `owner/name:subset:split`."""
    from datasets import load_dataset

    name, *parts = source.split(":", 2)
    try:
        rows = load_dataset(name, parts[0] if len(parts) > 1 else None, split=parts[-1] if parts else None)
    except Exception as error:  # From the network, the Hub or the data set's own files: they share no base class.
        raise FewPromptError(
            f"{source!r} is neither a file nor a Hub data set that loads: {first_line(error)}"
        ) from error
    return _in_memory(rows, source, default_split)


def _in_memory(rows: Any, name: str, split: str = "train") -> Table:
    from datasets import Dataset, DatasetDict

    if isinstance(rows, DatasetDict):
        if split not in rows and len(rows) > 1:
            raise FewPromptError(f"{name} has no {split!r} split; it has {listed(rows)}. Name one, as in NAME:SPLIT.")
        rows = rows[split] if split in rows else next(iter(rows.values()))
    if isinstance(rows, Dataset):
        # Arrow's own values: `datasets` would decode images, and fetch those that are URLs.
        arrow, features = rows.with_format("arrow"), rows.features
        return Table(
            name,
            rows.column_names,
            lambda: _with_class_names((row for batch in arrow.iter(1024) for row in batch.to_pylist()), features),
        )
    if hasattr(rows, "notna"):
        rows = rows.astype(object).where(rows.notna(), None).to_dict("records")
    elif isinstance(rows, Mapping):
        if len({len(column) for column in rows.values()}) > 1:
            raise FewPromptError(f"The columns of {name} differ in length.")
        rows = [dict(zip(rows, cells, strict=True)) for cells in zip(*rows.values(), strict=True)]
    elif not isinstance(rows, Iterable):
        raise FewPromptError(f"Rows must be a path, Dataset, DataFrame or list of dicts, not {type(rows).__name__}.")
    records = [
        {str(column): cell for column, cell in row.items()} if isinstance(row, Mapping) else {"text": row}
        for row in rows
    ]
    return Table(name, [], lambda: iter(enumerate(records, 1)))
