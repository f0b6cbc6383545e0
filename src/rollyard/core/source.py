"""A hash of the code that defines an environment, so that a changed rule is noticed."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType

from rollyard.core.env import Env


def source_hash(cls: type[Env]) -> str:
    """Covers the files of the class and its parents, and the files beside them that they import."""
    digest = hashlib.sha256()
    seen: set[Path] = set()
    for owner in cls.__mro__:
        if issubclass(owner, Env) and owner is not Env:
            for source in _sources(owner, seen):
                digest.update(source)
    return digest.hexdigest()[:16]


def _sources(cls: type, seen: set[Path]) -> Iterator[bytes]:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if file and file.endswith(".py") and cls.__module__ != "__main__":
        yield from with_neighbours(Path(file), cls.__module__.rpartition(".")[0], seen)
        return
    # In a notebook or a script, the rest of the file is the experiment and not the environment.
    for name, member in vars(cls).items():
        if not name.startswith("_abc") and name not in ("_tools", "__firstlineno__"):
            yield from _essence(member, set())


def _essence(value: object, seen: set[int]) -> Iterator[bytes]:
    """Plain data; or a function's code, with the data and functions that it names."""
    if isinstance(value, str | int | float | None):
        yield repr(value).encode()
    elif id(value) not in seen:
        seen.add(id(value))
        for part in _parts(value):
            yield from _essence(part, seen)


def _parts(value: object) -> list[object]:
    match value:
        case list() | tuple():
            return [*value]
        case dict():
            return [*value, *value.values()]
        case set() | frozenset():
            return [*sorted(map(repr, value))]
        case CodeType():
            return [value.co_code.hex(), value.co_names, value.co_consts]
        case FunctionType():
            named = [value.__globals__.get(name) for name in value.__code__.co_names]
            own = [
                v for v in named if getattr(v, "__module__", value.__module__) == value.__module__
            ]
            return [value.__code__, value.__defaults__, *own]
    return []


def with_neighbours(path: Path, package: str, seen: set[Path]) -> Iterator[bytes]:
    if path in seen or not path.is_file():
        return
    seen.add(path)
    source = path.read_bytes().replace(b"\r\n", b"\n")
    yield source
    for module in _imports(source):
        parts = module.removeprefix(f"{package}.").split(".")
        stem = path.parent.joinpath(*parts)
        inner = ".".join(filter(None, (package, *parts)))
        yield from with_neighbours(stem.with_suffix(".py"), inner.rpartition(".")[0], seen)
        yield from with_neighbours(stem / "__init__.py", inner, seen)


def _imports(source: bytes) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = [node.module] if node.module else []
            yield from prefix
            yield from (
                ".".join([*prefix, alias.name]) for alias in node.names if alias.name != "*"
            )
