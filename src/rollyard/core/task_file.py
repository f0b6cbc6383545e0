"""Parsing a file's rows into typed tasks, with each value as it was written."""

from collections.abc import Collection, Iterable
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from rollyard.core.coercion import Spelled, spelled, validate_leniently
from rollyard.core.errors import UsageError, complaints
from rollyard.core.rows import EMPTY, Rows, format_of, listed, read_rows, renamed
from rollyard.util.json import JsonObject

M = TypeVar("M", bound=BaseModel)

_SPLITS = frozenset({"train", "test", "dev", "val", "valid", "validation", "eval"})


def read_models(path: Path, model: type[M], common: Collection[str]) -> list[M]:
    """Return a `model` for each row. `common` names the fields that every kind of task has."""
    columns = _columns(model)
    rows = read_rows(path, columns, as_written=True)
    first = [*islice(rows, 2)]
    if not first and format_of(path) in (".csv", ".tsv"):
        raise UsageError(f"{path} holds no tasks. Give it a header, and at least one row under it.")
    try:
        return _models(path, model, common, chain(first, rows))
    except UsageError:
        if len(first) != 1 or not (inner := _rows_within(first[0][1], columns)):
            raise
    return _models(path, model, common, renamed(iter(inner), columns))


def _columns(model: type[BaseModel]) -> list[str]:
    """Return the names under which a file gives the model's fields."""
    return [field.alias or name for name, field in model.model_fields.items()]


def _models(path: Path, model: type[M], common: Collection[str], rows: Rows) -> list[M]:
    """Return a `model` for each row, or raise an error that names the first bad row."""
    tasks, columns = [], _columns(model)
    found: JsonObject = {}
    for place, row in rows:
        found |= row
        try:
            tasks.append(_parse(model, row))
        except ValidationError as error:
            remedy = _remedy(error, row, columns)
            raise UsageError(f"{path}, {place}: {complaints(error)}. {remedy}") from None
        except RecursionError:
            raise UsageError(f"{path}, {place}: it is nested too deeply. Mend this row.") from None
    own = [name for name in columns if name not in common]
    unread = own and found.keys().isdisjoint(own) and found.keys() - {*common}
    if unread and _are_blank(tasks, common, found):
        raise UsageError(f"{path} has none of the columns {listed(own)}. {_rename(found)}")
    return tasks


def _are_blank(tasks: Iterable[BaseModel], common: Collection[str], found: JsonObject) -> bool:
    """Return whether the file gave its tasks nothing. Ids are enough where defaults have values."""
    has_ids = not found.keys().isdisjoint(common)
    return not any(
        task.model_fields_set - {*common}
        or (has_ids and any(value for name, value in task if name not in common))
        for task in tasks
    )


def _remedy(error: ValidationError, row: JsonObject, columns: list[str]) -> str:
    """Return the advice for a row that failed validation."""
    for each in error.errors():
        if not each["loc"]:
            continue
        name = str(each["loc"][0])
        if name not in row:
            return _rename(row) if row.keys() - {*columns} else f"Add '{name}' to this row."
        if row[name] is None or row[name] is EMPTY or row[name] != row[name]:
            return f"'{name}' is empty, null or NaN here. Give it a value, or remove the row."
        if each["type"] in ("list_type", "tuple_type", "set_type", "frozen_set_type"):
            return 'Write a list as JSON, like ["a", "b"].'
    return "Mend this row."


def _rename(found: Collection[str]) -> str:
    return f"Found instead: {listed(found)}. Rename the columns, or add a header that names them."


def _parse(model: type[M], row: JsonObject) -> M:
    """Return one row as a `model`."""
    values = {name: _own(value) for name, value in row.items() if value is not EMPTY}
    if isinstance(number := values.get("id"), float):
        # An id is as Python writes it, which is how stored runs name the task.
        values["id"] = float(number) if number == number else None
    if values.get("id", "") is None:
        del values["id"]
    for name, field in model.model_fields.items() if len(values) < len(row) else ():
        if field.is_required() and row.get(field.alias or name) is EMPTY:
            values[field.alias or name] = None
    task = validate_leniently(model.model_validate, values, spelled)
    if not _has_odd_number(values):
        return task
    return validate_leniently(model.model_validate, _as_written(values, task))


def _own(value: Any) -> Any:
    """Return a copy that may be corrected in place."""
    if isinstance(value, dict):
        return {key: _own(each) for key, each in value.items()}
    return [*map(_own, value)] if isinstance(value, list) else value


def _has_odd_number(value: object) -> bool:
    """Return whether a value holds NaN, or a float that Python would spell differently."""
    if isinstance(value, dict | list):
        return any(map(_has_odd_number, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float) and (isinstance(value, Spelled) or value != value)


def _as_written(given: Any, taken: Any) -> Any:
    """Return `given`, with the file's spelling for each number that was `taken` as text."""
    if isinstance(given, dict):
        fields = taken if isinstance(taken, dict) else getattr(taken, "__dict__", {})
        if isinstance(taken, BaseModel):
            fields = dict(zip(_columns(type(taken)), fields.values(), strict=False)) | fields
        return {key: _as_written(each, fields.get(key)) for key, each in given.items()}
    if isinstance(given, list):
        if isinstance(taken, list | tuple) and len(taken) == len(given):
            return [*map(_as_written, given, taken)]
        texts = taken if isinstance(taken, set | frozenset) else ()
        return [_as_written(each, str(each) if str(each) in texts else None) for each in given]
    if not isinstance(given, float):
        return given
    if isinstance(taken, str) and taken == str(given):
        return None if given != given else getattr(given, "text", given)
    if isinstance(taken, Decimal) and isinstance(given, Spelled) and taken != Decimal(given.text):
        return given.text
    return float(given)


def _rows_within(whole: JsonObject, columns: list[str]) -> list[tuple[str, JsonObject]]:
    """Return the rows of a file that is one object: under a key, by split, by id, or by column."""

    def is_row(value: object) -> bool:
        if not isinstance(value, dict):
            return False
        [(_, named)] = renamed(iter([("", value)]), columns)
        return not named.keys().isdisjoint(columns)

    lists = {
        key: value
        for key, value in whole.items()
        if isinstance(value, list)
        and key not in columns
        and all(isinstance(each, dict) for each in value)
        and any(map(is_row, value))
    }
    by_split = all(key.lower() in _SPLITS for key in lists)
    if lists and (by_split or len(lists) == 1):
        return [
            (f"item {number} of '{key}'", ({"split": key} if by_split else {}) | row)
            for key, rows in lists.items()
            for number, row in enumerate(rows, 1)
        ]
    if all(map(is_row, whole.values())):
        return [(f"item '{key}'", {"id": key} | row) for key, row in whole.items()]
    cells = [*whole.values()]
    if len(cells) < 2 or not is_row(whole):
        return []
    if all(isinstance(each, dict) and each.keys() == cells[0].keys() for each in cells):
        cells = [[each[key] for key in cells[0]] for each in cells]
    if not all(isinstance(each, list) and len(each) == len(cells[0]) for each in cells):
        return []
    rows = (dict(zip(whole, row, strict=True)) for row in zip(*cells, strict=True))
    return [(f"item {number}", row) for number, row in enumerate(rows, 1)]
