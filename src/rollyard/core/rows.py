"""Reading rows from a JSONL, JSON, CSV or Parquet file, each with its place for error messages.

All but a JSON array are streamed, and so may be larger than memory.
"""

import csv
import json
import re
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

from rollyard.core.coercion import spelled
from rollyard.core.errors import UsageError, missing_extra
from rollyard.util.json import JsonObject
from rollyard.util.text import LONGEST_TEXT, joined, read_lines

Rows: TypeAlias = Iterator[tuple[str, JsonObject]]

_DELIMITERS = ",;\t|"
_TITLE_LINES = 20
"""How far down a CSV file its header is looked for."""
_BLANK = re.compile(r"\s*")
_PARQUET_BATCH = 1024
_PLAIN, _SPELLING = (
    json.JSONDecoder(),
    json.JSONDecoder(parse_float=spelled, parse_constant=spelled),
)

EMPTY = object()
"""An empty CSV cell, in a row that is read as written."""


def read_rows(
    path: Path,
    columns: Collection[str],
    broken: Callable[[str], None] | None = None,
    *,
    as_written: bool = False,
) -> Rows:
    """Yield each row with its place. Keys are renamed as by `renamed`.

    With `broken`, a line of JSONL that is not a row is no error: its place is passed to that.
    With `as_written`, a float keeps its spelling, and an empty cell is `EMPTY` and not left out.
    """
    match format_of(path):
        case ".jsonl" | ".ndjson" | ".json":
            rows = _json(path, broken, _SPELLING if as_written else _PLAIN)
        case ".csv" | ".tsv":
            rows = _csv(path, [*map(_fold, columns)], as_written)
        case ".parquet":
            rows = _parquet(path, as_written)
        case _:
            raise UsageError(f"{path} is not named .jsonl, .json, .csv, .tsv or .parquet.")
    yield from renamed(rows, columns)


def format_of(path: Path) -> str:
    """Return the suffix that names a file's format, such as `.csv` for `Tasks.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def renamed(rows: Rows, columns: Collection[str]) -> Rows:
    """Give a key that is one of `columns` but for case, spaces or dashes that column's name."""
    wanted = {_fold(name): name for name in columns}
    for place, row in rows:
        named = {wanted.get(_fold(key), key): value for key, value in row.items()}
        yield place, named | {key: row[key] for key in columns if key in row}


def listed(names: Collection[str], most: int = 12) -> str:
    """Return the names of columns for a message, cut short if they are long or many."""
    shown = [repr(name[:40]) for name in islice(names, most)]
    return ", ".join(shown + ["..."] * (len(names) > most))


@lru_cache(maxsize=1024)
def _fold(name: str) -> str:
    """Return a column's name without case, spaces or dashes, for comparing."""
    return re.sub(r"[\s_-]", "", name).casefold()


def _json(path: Path, broken: Callable[[str], None] | None, decoder: json.JSONDecoder) -> Rows:
    """Yield the rows of a JSON file, line by line for as long as each line is one object."""
    lines, line_by_line = read_lines(path), False
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            row = decoder.decode(line)
        except (ValueError, RecursionError):
            row = None
        if isinstance(row, dict):
            line_by_line = True
            yield f"line {number}", row
        elif broken and line_by_line:
            broken(f"line {number}")
        else:
            yield from _spread_json(path, joined(path, chain([line], lines)), number, decoder)


def _spread_json(path: Path, text: str, first: int, decoder: json.JSONDecoder) -> Rows:
    """Yield the rows of objects or arrays that follow one another, over any number of lines."""
    end, counted, line = 0, 0, first
    while (start := _BLANK.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            # An object left open is only noticed on the line after it.
            stop = getattr(error, "pos", start) if text[start] == "[" else start
            at = line + text.count("\n", start, stop)
            reason = getattr(error, "msg", "too deep or too long").removesuffix(" at").lower()
            raise UsageError(f"{path}, line {at}: not valid JSON ({reason}). Mend it.") from None
        items = enumerate(value, 1) if isinstance(value, list) else [(0, value)]
        for number, row in items:
            place = f"item {number}" if number else f"line {line}"
            if not isinstance(row, dict):
                raise UsageError(f'{path}, {place}: a row must be an object, like {{"id": 1}}.')
            yield place, row


def _csv(path: Path, wanted: Collection[str], as_written: bool) -> Rows:
    """Yield the rows of a CSV or TSV file, without blank rows and repeats of the header."""
    rest = read_lines(path)
    first = [*islice(rest, _TITLE_LINES)]
    csv.field_size_limit(LONGEST_TEXT)
    top, delimiter = _header(first, wanted, "\t" if ".tsv" in path.name.lower() else ",")
    unquoted = delimiter == "\t" and _quotes_are_text(path, top)
    reader = csv.reader(
        chain(first[top:], rest),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL,
        strict=True,
        skipinitialspace=True,
    )
    place = f"line {top + 1}"
    try:
        header = [name.strip() for name in next(reader, [])]
        folded = [_fold(name) for name in header]
        if twice := [name for name in wanted if folded.count(name) > 1]:
            raise UsageError(f"{path}, {place}: two columns are named '{twice[0]}'. Keep one.")
        while True:
            place = f"line {top + reader.line_num + 1}"
            if (cells := next(reader, None)) is None:
                return
            cells = [cell.strip() for cell in cells]
            if any(cells[len(header) :]):
                raise UsageError(
                    f"{path}, {place}: more cells than the header has ({listed(header)}). "
                    f"Put quotes around a cell that holds {delimiter!r}."
                )
            if any(cells) and cells != header:
                row: JsonObject = dict.fromkeys(filter(None, header), EMPTY) if as_written else {}
                yield place, row | {k: v for k, v in zip(header, cells, strict=False) if v}
    except csv.Error as error:
        raise UsageError(f"{path}, {place}: {error}. Check the quotes in this row.") from None


def _quotes_are_text(path: Path, top: int) -> bool:
    """Return whether a TSV file was written without quoting, as many are.

    It was if its quotes cannot be read as CSV's, and each line that has one is a whole row.
    """
    quoted = islice(read_lines(path), top, None)
    try:
        for _ in csv.reader(quoted, delimiter="\t", strict=True, skipinitialspace=True):
            pass
    except csv.Error:
        header, *_ = islice(lines := read_lines(path), top, top + 1)
        tabs = header.count("\t")
        return '"' not in header and all(line.count("\t") == tabs for line in lines if '"' in line)
    return False


def _header(lines: list[str], wanted: Collection[str], usual: str) -> tuple[int, str]:
    """Return the header's line and delimiter: those that name the most wanted columns.

    A title may stand above the header.
    """

    def named(choice: tuple[int, str]) -> int:
        cells = lines[choice[0]].split(choice[1])
        return len({_fold(cell.replace('"', "")) for cell in cells} & set(wanted))

    choices = ((top, mark) for top in range(len(lines)) for mark in usual + _DELIMITERS)
    return max(choices, key=named, default=(0, usual))


def _parquet(path: Path, as_written: bool) -> Rows:
    """Yield the rows of a Parquet file, reading a batch at a time."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("Reading Parquet", "parquet") from None
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            batches = file.iter_batches(_PARQUET_BATCH, use_threads=False)
            rows = chain.from_iterable(_rows_of(batch, as_written) for batch in batches)
            yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except (OSError, pyarrow.ArrowException) as error:
        reason = str(error).partition("\n")[0]
        raise UsageError(f"{path} cannot be read as Parquet: {reason}") from None


def _rows_of(batch: Any, as_written: bool) -> list[JsonObject]:
    """Return a batch's rows. Parquet keeps no spelling, so a float gets its shortest decimals."""
    import numpy

    rows: list[JsonObject] = batch.to_pylist()
    widths: JsonObject = {"halffloat": numpy.half, "float": numpy.single, "double": numpy.double}
    for column in batch.schema if as_written else ():
        if width := widths.get(str(column.type)):
            for row in rows:
                if (value := row[column.name]) is not None:
                    text = numpy.format_float_positional(width(value), trim="0")
                    row[column.name] = spelled(text, float(value))
    return rows
