"""A hash of the code that defines an environment, so that a changed rule is noticed."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType

from rollyard.core.env import Env

FILE_MODULE = "rollyard_file_"
"""How the name starts of a module that was loaded from its path."""


def source_hash(cls: type[Env]) -> str:
    """Return a hash of the files of a class and its parents, and the neighbours they import."""
    digest = hashlib.sha256()
    seen: set[Path] = set()
    for owner in cls.__mro__:
        if issubclass(owner, Env) and owner is not Env:
            for source in _sources(owner, seen):
                digest.update(source)
    return digest.hexdigest()[:16]


def state_hash(env: Env) -> str:
    """Return a hash of the plain data that an instance holds: text, numbers, lists and the like."""
    return hashlib.sha256(b"\0".join(_fingerprint(vars(env), set()))).hexdigest()[:16]


def _sources(cls: type, seen: set[Path]) -> Iterator[bytes]:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if file and file.endswith(".py") and cls.__module__ != "__main__":
        if cls.__module__.startswith(FILE_MODULE):
            yield from with_package(Path(file), seen)
        else:
            yield from with_neighbours(Path(file), cls.__module__.rpartition(".")[0], seen)
        return
    # In a notebook or a script, the rest of the file is the experiment and not the environment.
    for name, member in vars(cls).items():
        if not name.startswith("_abc") and name not in ("_tools", "__firstlineno__"):
            yield from _fingerprint(member, set())


def _fingerprint(value: object, seen: set[int]) -> Iterator[bytes]:
    """Yield bytes that identify plain data, or a function's code and all that it names."""
    if isinstance(value, str | int | float | None):
        yield repr(value).encode()
    elif id(value) not in seen:
        seen.add(id(value))
        for part in _parts(value):
            yield from _fingerprint(part, seen)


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
    """Yield the source of a file, and of the files beside it that it imports."""
    if path in seen or not path.is_file():
        return
    seen.add(path)
    source = path.read_bytes().replace(b"\r\n", b"\n")
    yield source
    for _, module in _imports(source):
        parts = module.removeprefix(f"{package}.").split(".")
        stem = path.parent.joinpath(*parts)
        inner = ".".join(filter(None, (package, *parts)))
        yield from with_neighbours(stem.with_suffix(".py"), inner.rpartition(".")[0], seen)
        yield from with_neighbours(stem / "__init__.py", inner, seen)


def with_package(path: Path, seen: set[Path]) -> Iterator[bytes]:
    """Yield the source of a file, of its neighbours, and of what they import from its package."""
    yield from with_neighbours(path, "", seen)
    if (top := package_of(path)) is None:
        return
    files = [path]
    for file in files:
        for found in _imported_files(file, top):
            if found not in files and found.is_file():
                files.append(found)
                yield from with_neighbours(found, "", seen)


def package_of(path: Path) -> Path | None:
    """Return the top folder of the package that a file imports from, if it imports from its own."""
    if not path.is_file():
        return None
    imports = [*_imports(path.read_bytes())]
    level = max((level for level, _ in imports), default=0)
    top = path.parents[min(max(level, 1), len(path.parents)) - 1]
    while (top.parent / "__init__.py").is_file() and top != top.parent:
        top = top.parent
    if level:
        return top
    by_name = any(module.partition(".")[0] == top.name for _, module in imports)
    hidden = top.name == "rollyard" or (path.parent / f"{top.name}.py").is_file()
    return top if by_name and not hidden and (top / "__init__.py").is_file() else None


def _imported_files(file: Path, top: Path) -> Iterator[Path]:
    """Yield each file of a package that importing this one may run."""
    stems = [file.parent]
    for level, module in _imports(file.read_bytes()):
        if level <= len(file.parents):
            start = file.parents[level - 1] if level else top.parent
            stems.append(start.joinpath(*module.split(".")))
    for stem in stems:
        folders = [each for each in (stem, *stem.parents) if each.is_relative_to(top)]
        yield from (each / "__init__.py" for each in folders)
        if len(folders) > 1:
            yield stem.with_name(f"{stem.name}.py")


def _imports(source: bytes) -> Iterator[tuple[int, str]]:
    """Yield each name that may be a module, with the number of dots before it."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = [node.module] if node.module else []
            names = [".".join([*prefix, each.name]) for each in node.names if each.name != "*"]
            yield from ((node.level, name) for name in [*prefix, *names] or ["__init__"])
