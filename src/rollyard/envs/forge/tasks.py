"""Forge's tasks: the built-in families, or those of a file."""

from functools import cache, lru_cache
from pathlib import Path

from pydantic import ValidationError

from rollyard.core.errors import UsageError, complaints
from rollyard.core.rows import read_rows
from rollyard.core.tasks import Task, Tasks
from rollyard.envs.forge.families import FAMILIES
from rollyard.envs.forge.formats import COLUMNS, FORMATS, task_of
from rollyard.envs.forge.written import Written
from rollyard.util.file_stamp import file_stamp
from rollyard.util.files import expanded


@cache
def built_in() -> Tasks[Task]:
    """Return a task for each built-in family."""
    return Tasks(Task(id=family.name, split=family.split) for family in FAMILIES)


def from_file(path: Path) -> Tasks[Written]:
    """Return a file's tasks. A process reads the file once, until it changes."""
    path = expanded(path).absolute()
    return _read(path, file_stamp(path))


@lru_cache(maxsize=8)
def _read(path: Path, stamp: object) -> Tasks[Written]:
    """Parse a file's tasks. `stamp` serves only as part of the cache key."""
    tasks = []
    for place, row in read_rows(path, COLUMNS):
        try:
            tasks.append(task_of(row))
        except ValidationError as error:
            raise UsageError(
                f"{path}, {place}: {complaints(error)}. {FORMATS}. Give this row as one of them."
            ) from None
        except SyntaxError as error:
            raise UsageError(
                f"{path}, {place}: its code is not Python ({error.msg}). Mend it."
            ) from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}, {place}: {error}. Mend this row.") from None
    return Tasks(tasks, path)
