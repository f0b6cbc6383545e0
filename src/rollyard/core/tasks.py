"""Tasks: typed rows with stable ids and splits, of which a seed picks one."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, StringConstraints

from rollyard.core.errors import UsageError, did_you_mean
from rollyard.core.task_file import read_models
from rollyard.util.file_stamp import file_stamp
from rollyard.util.files import expanded


class Task(BaseModel):
    """One task of an environment.

    Subclass it to add typed fields. A row with no id gets its position, from 0.
    """

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    id: str = ""
    split: Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)] | None = None


T = TypeVar("T", bound=Task)

_loading = threading.Lock()


class Tasks(Generic[T]):
    """An environment's tasks, in a fixed order."""

    def __init__(self, tasks: Iterable[T], file: Path | None = None) -> None:
        self.file = file
        self._source = source = str(file or "the environment")
        self._splits: dict[str, Tasks[T]] = {}
        self._tasks = _apart([_with_id(task, position) for position, task in enumerate(tasks)])
        if not self._tasks:
            raise UsageError(f"{source} holds no tasks. Add at least one.")
        ids: set[str] = set()
        for task in self._tasks:
            if task.id in ids:
                raise UsageError(f"{source} has two tasks with id '{task.id}'. Make each unique.")
            ids.add(task.id)

    @staticmethod
    def load(path: str | Path, row: type[T]) -> Tasks[T]:
        """Read a JSONL, JSON, CSV or Parquet file. A process reads it once, until it changes."""
        path = expanded(path).absolute()
        with _loading:
            return _load(path, row, file_stamp(path))

    def pick(self, seed: int) -> T:
        """Return the task for a seed: seed `s` is task `s`, wrapping round after the last."""
        # A copy, so that an episode that changes its task's list cannot change the next's.
        return self._tasks[seed % len(self._tasks)].model_copy(deep=True)

    @cached_property
    def splits(self) -> list[str]:
        """Return the names of the splits, sorted."""
        return sorted({task.split for task in self if task.split})

    def split(self, name: str) -> Tasks[T]:
        """Return the tasks of one split, which may be named in any letter case."""
        name = name.lower()
        if name not in self._splits:
            known = self.splits
            if name not in known:
                offer = f"It has: {', '.join(known)}." if known else "No task names its split."
                hint = did_you_mean(name, known)
                raise UsageError(f"{self._source} has no split '{name}'.{hint} {offer}")
            chosen = (task for task in self if task.split == name)
            self._splits[name] = Tasks(chosen, self.file)
        return self._splits[name]

    @cached_property
    def digest(self) -> str:
        """Return a hash of the tasks' values, which does not depend on their file's format."""
        digest = hashlib.sha256()
        for task in self:
            digest.update(json.dumps(task.model_dump(), default=_in_order).encode())
        return digest.hexdigest()[:16]

    def __len__(self) -> int:
        return len(self._tasks)

    def __iter__(self) -> Iterator[T]:
        return iter(self._tasks)


def _with_id(task: T, position: int) -> T:
    """Return the task, with its position as its id if it has none."""
    if not isinstance(task, Task):
        raise UsageError(f"a task is a {type(task).__name__}. Use a subclass of rollyard.Task.")
    return task if task.id else task.model_copy(update={"id": str(position)})


def _apart(tasks: list[T]) -> tuple[T, ...]:
    """Return the tasks, with ids such as `test/1` if ids start again in each split."""
    if len({task.id for task in tasks}) == len({(task.split, task.id) for task in tasks}):
        return tuple(tasks)
    return tuple(
        task.model_copy(update={"id": f"{task.split}/{task.id}"}) if task.split else task
        for task in tasks
    )


def _in_order(value: object) -> object:
    """Return a stable JSON form for a value that has none of its own."""
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    return getattr(value, "__qualname__", None) or str(value)


@lru_cache(maxsize=16)
def _load(path: Path, row: type[T], stamp: object) -> Tasks[Any]:
    """Return a file's tasks. `stamp` serves only as part of the cache key."""
    return Tasks(read_models(path, row, Task.model_fields), path)
