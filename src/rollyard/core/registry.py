"""Finding an environment's class by any of its names."""

import hashlib
import importlib
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from rollyard.core.adapters import Adapter, adapter_of
from rollyard.core.builtins import BUILTINS
from rollyard.core.env import Env
from rollyard.core.errors import RollyardError, UsageError, did_you_mean, needing
from rollyard.core.source import FILE_MODULE, package_of, with_package
from rollyard.util.files import expanded
from rollyard.util.redaction import redact

_FILE = re.compile(r"(?P<path>.+\.py)(:(?P<cls>\w+))?", re.IGNORECASE)
_MODULE = re.compile(r"(?P<module>\w+(\.\w+)*):(?P<cls>\w+)")

_folders: list[str] = []
"""Those added to the path, the latest first."""
_neighbours: list[str] = []
"""The modules that the last file imported from beside itself."""


class Found(NamedTuple):
    """An environment's class and its names.

    `name` is for people. `address` finds the same class again, from any folder.
    """

    cls: type[Env]
    name: str
    address: str


def find(name: str) -> Found:
    """Load an environment by a built-in or plugin name, a file, `module:Class` or a prefix."""
    if adapter := adapter_of(name):
        return _adapted(adapter, name.removeprefix(adapter.prefix))
    if match := _FILE.fullmatch(name):
        path = expanded(match["path"]).resolve()
        cls = _class_in(run_file(path), match["cls"])
        return Found(cls, cls.__name__, f"{path}:{match['cls'] or cls.__name__}")
    if match := _MODULE.fullmatch(name):
        return Found(_class_in(_import(match["module"]), match["cls"]), match["cls"], name)
    for builtin in BUILTINS:
        if name.lower() in map(str.lower, (builtin.name, *builtin.aliases)):
            cls = _class_in(_import(f"{builtin.package}.env"), None)
            return Found(cls, builtin.name, builtin.name)
    for plugin in plugins():
        if name.lower() == plugin.name.lower():
            return Found(_class_in(_import(plugin.module), plugin.attr), plugin.name, plugin.name)
    known = [*names(), *(path.name for path in Path().glob("*.py"))]
    raise UsageError(
        f"no environment named '{name}'.{did_you_mean(name, known)} `rollyard list` shows them all."
    )


def _adapted(adapter: Adapter, target: str) -> Found:
    if not target.strip():
        raise UsageError(f"{adapter.prefix} names nothing. Write {adapter.prefix}{adapter.target}.")
    with needing(adapter.extra, adapter.prefix) if adapter.extra else nullcontext():
        module = importlib.import_module(f"rollyard.envs.{adapter.module}")
    _look_in(Path.cwd())
    shown, address = adapter.resolve(target)
    return Found(_class_in(module, None), adapter.prefix + shown, adapter.prefix + address)


def file_in(address: str) -> Path | None:
    """Return the file that an address names, or None."""
    match = None if adapter_of(address) else _FILE.fullmatch(address)
    return Path(match["path"]) if match else None


def remote_name(name: str) -> str:
    """Return what a server calls the environment that has this name here. Nothing is loaded."""
    if adapter := adapter_of(name):
        return adapter.prefix + adapter.resolve(name.removeprefix(adapter.prefix))[0]
    if match := _FILE.fullmatch(name):
        return match["cls"] or Path(match["path"]).stem
    match = _MODULE.fullmatch(name)
    return match["cls"] if match else name


def spellings(name: str, address: str) -> list[str]:
    """Return the other names that a served environment answers to."""
    if path := file_in(address):
        return [path.stem, path.name]
    aliases = (builtin.aliases for builtin in BUILTINS if builtin.name == address)
    return [*next(aliases, ()), name.partition(":")[2] if adapter_of(name) else name]


def plugins() -> list[EntryPoint]:
    return sorted(entry_points(group="rollyard.envs"), key=lambda plugin: plugin.name)


def names() -> list[str]:
    """Return the names of the built-in and the installed environments."""
    return [builtin.name for builtin in BUILTINS] + [plugin.name for plugin in plugins()]


@contextmanager
def authors_code(doing: str) -> Iterator[None]:
    """Report an exception in an author's code, before any episode, by its line."""
    try:
        yield
    except RollyardError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        libraries = rf"site-packages|^<|^{re.escape(str(Path(__file__).parents[1]))}"
        theirs = [each for each in frames if not re.search(libraries, each.filename)]
        where = (theirs or frames)[-1]
        located = isinstance(error, SyntaxError)  # Its own message has the file and the line.
        place = "" if located else f" ({where.filename}, line {where.lineno})"
        message = f"{doing} raised {type(error).__name__}: {error}{place}"
        raise UsageError(redact(message)) from error


def _import(module: str) -> ModuleType:
    _look_in(Path.cwd())
    with authors_code(f"importing {module}"):
        try:
            return importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            raise UsageError(
                f"no module named '{module}'. Install it, or name a file: path/to/env.py"
            ) from None


def run_file(path: Path) -> ModuleType:
    """Run a Python file, and return it as a module.

    It runs once in a process, and again only if it or a file that it imports was edited.
    """
    try:
        source = path.read_bytes()
        digest = hashlib.sha256(b"".join((bytes(path), *with_package(path, set()))))
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    name = f"{FILE_MODULE}{digest.hexdigest()[:12]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        top = package_of(path)
        try:
            with _beside(path, top), authors_code(f"loading {path.name}"):
                if top:
                    _join_package(module, path, top)
                exec(compile(source, path, "exec"), vars(module))
        except RollyardError:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _join_package(module: ModuleType, path: Path, top: Path) -> None:
    """Import the package that a file is in, so that the file's relative imports work."""
    name, spec = top.name, None
    with suppress(ValueError):
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
    folders = (spec and spec.submodule_search_locations) or ()
    if top not in [Path(each).resolve() for each in folders]:
        # The folder's name is another module's, such as `email`, or is no name at all.
        name = f"{module.__name__}_package"
        package = sys.modules[name] = ModuleType(name)
        package.__path__, package.__package__ = [str(top)], name
        if (first := top / "__init__.py").is_file():
            package.__file__ = str(first)
            exec(compile(first.read_bytes(), first, "exec"), vars(package))
    module.__package__ = ".".join((name, *path.parent.relative_to(top).parts))
    importlib.import_module(module.__package__)
    # A neighbour that imports the file then gets this module, and does not run it again.
    sys.modules.setdefault(f"{module.__package__}.{path.stem}", module)


@contextmanager
def _beside(path: Path, package: Path | None) -> Iterator[None]:
    """Let a file import its own neighbours, and not an earlier file's of the same names."""
    while _neighbours:
        sys.modules.pop(_neighbours.pop(), None)
    if package:
        _look_in(package.parent)
    _look_in(path.parent)
    before = set(sys.modules)
    try:
        yield
    finally:
        for name in sys.modules.keys() - before:
            top = path.parent / name.partition(".")[0]
            file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
            beside = top in file.parents or file == top.with_suffix(".py")
            if top.name != "rollyard" and (beside or (package and top.name == package.name)):
                _neighbours.append(name)


def _look_in(folder: Path) -> None:
    """Add a folder to the end of `sys.path`, so that a user's `email.py` hides no module."""
    if str(folder) in _folders or str(folder) not in sys.path:
        _folders[:] = dict.fromkeys([str(folder), *_folders])
        sys.path[:] = [each for each in sys.path if each not in _folders] + _folders
    importlib.invalidate_caches()


def _class_in(module: ModuleType, name: str | None) -> type[Env]:
    """Return the module's `Env` subclass of that name; or, with no name, its only one."""
    where = module.__file__ if module.__name__.startswith(FILE_MODULE) else module.__name__
    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Env) and value is not Env
    }
    if name in classes:
        return classes[name]
    if name:
        raise UsageError(f"{where} has no Env class '{name}'.{did_you_mean(name, classes)}")
    own = [cls for cls in dict.fromkeys(classes.values()) if cls.__module__ == module.__name__]
    choices = [cls for cls in own if not inspect.isabstract(cls)] or own or [*classes.values()]
    if not choices:
        raise UsageError(f"{where} has no environment. Define a subclass of rollyard.Env in it.")
    if len(choices) > 1:
        listed = ", ".join(cls.__name__ for cls in choices)
        raise UsageError(f"{where} has several environments: {listed}. Name one, as {where}:Class")
    return choices[0]
