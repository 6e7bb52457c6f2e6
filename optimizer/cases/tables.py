"""Rows from CSV, TSV, xlsx, JSON and JSON Lines, as people save them."""

import csv
import io
import itertools
import json
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from optimizer.cases import label_studio
from optimizer.errors import InputError
from optimizer.files import MAX_FILE_BYTES, check_size, read_text
from optimizer.judge.prompt import field_name
from optimizer.judge.spec import label_text

MAX_FIELD_CHARS = 1_000_000
MAX_NESTING = 32
MAX_COLUMNS = 1000
type Grid = list[tuple[int, list[str]]]  # the cells of each row that has any, with the row's number


class Row(NamedTuple):
    number: int
    values: dict[str, Any]  # by field name


def read_rows(path: Path) -> list[Row]:
    check_size(path)
    readers = {".csv": _delimited, ".tsv": _delimited, ".txt": _delimited, ".xlsx": _workbook}
    readers |= dict.fromkeys((".json", ".jsonl", ".ndjson"), _json)
    if path.suffix.lower() not in readers:
        raise InputError(f"{path}: not a known kind of file. Use .csv, .tsv, .xlsx, .json or .jsonl.")
    rows = []
    for number, raw in readers[path.suffix.lower()](path):
        if not isinstance(raw, dict):
            raise InputError(f"{path} row {number}: a case must be a JSON object.")
        values: dict[str, Any] = {}
        for column, value in raw.items():
            name = field_name(column)
            if name in values or len(values) == MAX_COLUMNS:
                raise InputError(
                    f'{path} row {number}: "{column}" repeats a column, or passes the limit of {MAX_COLUMNS}.'
                )
            try:
                values[name] = _tidy(value, MAX_NESTING)
            except ValueError as error:
                raise InputError(f'{path} row {number}: "{column}" {error}. Fix the row.') from None
        rows.append(Row(number, values))
    if not rows:
        raise InputError(f"{path}: no cases in the file.")
    return rows


def _tidy(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        if len(value) > MAX_FIELD_CHARS:
            raise ValueError(f"is longer than the limit of {MAX_FIELD_CHARS:,} characters")
        # Half an emoji, left by cutting text in JavaScript, cannot be written as UTF-8.
        return (
            value
            if value.isascii()
            else unicodedata.normalize("NFC", value.encode(errors="replace").decode())
        )
    if isinstance(value, dict | list) and not depth:
        raise ValueError(f"is nested deeper than the limit of {MAX_NESTING}")
    if isinstance(value, dict):
        return {_tidy(key, depth): _tidy(item, depth - 1) for key, item in value.items()}
    return [_tidy(item, depth - 1) for item in value] if isinstance(value, list) else value


def _json(path: Path) -> Iterator[tuple[int, Any]]:
    """One value after another: that is JSON Lines, and a JSON file too."""
    text, values = read_text(path), []
    decoder, token = json.JSONDecoder(parse_constant=lambda _: None), re.compile(r"\S")
    position, line, counted = 0, 1, 0
    try:
        while start := token.search(text, position):
            line, counted = line + text.count("\n", counted, start.start()), start.start()
            value, position = decoder.raw_decode(text, start.start())
            values.append((line, value))
    except json.JSONDecodeError as error:
        near = text[error.pos : error.pos + 20].partition("\n")[0]
        raise InputError(f"{path} line {error.lineno}: not valid JSON: {error.msg}, at {near!r}.") from None
    except RecursionError, ValueError:
        raise InputError(
            f"{path} line {line}: nested deeper than the limit of {MAX_NESTING}, or a number too long."
        ) from None
    if len(values) == 1:
        whole = values[0][1]
        if isinstance(whole, dict) and "label" not in whole:
            # A wrapper, as in {"data": [...]}.
            wrapped = [
                whole[key]
                for key in ("cases", "data", "rows", "examples", "items", "records")
                if key in whole
            ]
            whole = next(
                (one for one in wrapped if one and isinstance(one, list) and isinstance(one[0], dict)), whole
            )
        values = list(enumerate(whole, 1)) if isinstance(whole, list) else values
    for number, value in values:
        yield number, label_studio.flatten(value) if label_studio.is_task(value) else value


def _workbook(path: Path) -> Iterator[tuple[int, Any]]:
    import python_calamine

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_FILE_BYTES:
                raise InputError(f"{path}: unpacks to more than the limit of {MAX_FILE_BYTES / 1e6:g} MB.")
        with path.open("rb") as file:
            book = python_calamine.CalamineWorkbook.from_filelike(file)
        shown = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.visible == python_calamine.SheetVisibleEnum.Visible
        ]
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in shown
        }
    except (zipfile.BadZipFile, python_calamine.CalamineError) as error:
        raise InputError(f"{path}: not a readable workbook ({error}). Save it again as .xlsx.") from None
    grids = {
        name: _filled([[cell if isinstance(cell, str) else label_text(cell) for cell in row] for row in rows])
        for name, rows in sheets.items()
    }
    tables = [name for name, grid in grids.items() if len(grid) > 1 and _width(grid) > 1]
    if len(tables) > 1:
        raise InputError(
            f"{path}: several sheets hold tables ({', '.join(tables)}). Save one sheet as a file of its own."
        )
    return _under_header(grids[tables[0]] if tables else [], path, ragged=True)


def _delimited(path: Path) -> Iterator[tuple[int, Any]]:
    text = re.sub(r"\A(\s*```\w*\n)(.*\n)```\s*\Z", r"\2", read_text(path), flags=re.S)
    text = re.sub(r"\Asep=.\n", "\n", text)
    csv.field_size_limit(MAX_FILE_BYTES)

    def parse(source: str, delimiter: str, **options: Any) -> Iterator[list[str]]:
        return csv.reader(io.StringIO(source), delimiter=delimiter, **options)

    def evenness(delimiter: str) -> tuple[float, int]:
        widths = [
            len(row) for row in itertools.islice(parse(text[:200_000], delimiter), 50) if "".join(row).strip()
        ]
        width, count = Counter(widths or [1]).most_common(1)[0]
        return (count / len(widths) if width > 1 else 0), width

    delimiter = "\t" if path.suffix.lower() == ".tsv" and "\t" in text else max(",;\t|", key=evenness)
    if delimiter == "\t":
        # Many TSV files have no quoting: a quote in them is part of the text.
        plain = _filled(list(parse(text, delimiter, quoting=csv.QUOTE_NONE)))
        bare = any(
            '"' in cell and not re.fullmatch(r'"([^"]|"")*+"', cell) for _, cells in plain for cell in cells
        )
        if bare and len({len(cells) for _, cells in plain[_header_index(plain) :]}) == 1:
            return _under_header(plain, path)
    opening = _filled(list(itertools.islice(parse(text[:200_000], delimiter), 50)))
    spaced = bool(opening) and all(cell[:1] == " " for cell in opening[_header_index(opening)][1][1:])
    rows: list[list[str]] = []
    try:
        rows.extend(parse(text, delimiter, strict=True, skipinitialspace=spaced))
    except csv.Error as error:
        raise InputError(
            f"{path} row {len(rows) + 1}: a quote is not closed or not doubled ({error})."
        ) from None
    return _under_header(_filled(rows), path)


def _filled(rows: list[list[str]]) -> Grid:
    return [(number, cells) for number, cells in enumerate(rows, 1) if any(cell.strip() for cell in cells)]


def _count(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _width(grid: Grid) -> int:
    return Counter(_count(cells) for _, cells in grid[:200]).most_common(1)[0][0]


def _header_index(grid: Grid) -> int:
    """The first row as full as most rows are. Titles and export details above it have fewer cells,
    but so has a header over an unnamed index column."""
    width = _width(grid)
    return next(
        i for i, (_, cells) in enumerate(grid) if _count(cells) + (width > 2 and not cells[0]) >= width
    )


def _under_header(grid: Grid, path: Path, ragged: bool = False) -> Iterator[tuple[int, Any]]:
    if not grid:
        return
    start = _header_index(grid)
    number, header = grid[start]
    names = [field_name(cell) for cell in header]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f'{path} row {number}: two columns are named "{repeated[0]}". Rename one.')
    last = max((i for i, name in enumerate(names) if name), default=0)
    for number, cells in grid[start + 1 :]:
        unnamed = [cell for i, cell in enumerate(cells) if i and not (i <= last and names[i])]
        if _count(unnamed) or (len(cells) <= last and not ragged):
            raise InputError(
                f"{path} row {number}: its {len(cells)} cells do not fit the header's {_count(header)} names. "
                "Name every column, and quote text that holds the separator."
            )
        yield number, {name: cell for name, cell in zip(names, cells, strict=False) if name}
