"""An environment's own files, packed so that another machine can make the same environment."""

import ast
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import SecretStr
from pydantic_core import PydanticSerializationError, to_jsonable_python

from rollyard.core.errors import UsageError
from rollyard.core.registry import file_in
from rollyard.core.source import package_of, with_package
from rollyard.core.spec import EnvSpec
from rollyard.util.files import expanded
from rollyard.util.json import JsonObject

LARGEST_FILE = 32 << 20


@dataclass(frozen=True)
class EnvBundle:
    """An environment's address, options and files, ready to send to another machine.

    It holds the environment's file, the files of its folder or package that it imports or names in
    a string, and those that its options name. Folders, hidden files and files over `LARGEST_FILE`
    are left out.
    """

    address: str
    options: JsonObject
    files: Mapping[str, bytes]
    """Contents by path in the bundle. `address` and the `moved` options use these paths."""
    moved: tuple[str, ...]

    @staticmethod
    def of(spec: EnvSpec) -> "EnvBundle":
        address, files = spec.address, {}
        if not address:
            raise UsageError(f"{spec.name} cannot be sent to another machine. Put it in a file.")
        if path := file_in(address):
            package = package_of(path)
            root = (package or path).parent
            files = {
                f"env/{each.relative_to(root).as_posix()}": each
                for each in _own_files(path, package)
            }
            address = f"env/{path.relative_to(root).as_posix()}:{address.rpartition(':')[2]}"
        options = EnvBundle.of_options(spec.options)
        held = {name: file.read_bytes() for name, file in files.items()}
        return replace(options, address=address, files={**held, **options.files})

    @staticmethod
    def of_options(typed: Mapping[str, object]) -> "EnvBundle":
        """Return a bundle of options and their files, with no environment in it."""
        options, files, moved = {name: _plain(value) for name, value in typed.items()}, {}, []
        for name, value in typed.items():
            if isinstance(value, Path) and _can_bundle(value := expanded(value)):
                options[name] = place = f"options/{name}/{value.name}"
                files[place] = value.read_bytes()
                moved.append(name)
        return EnvBundle("", options, files, tuple(moved))

    def unpack(self, folder: Path) -> tuple[str, JsonObject]:
        """Write the files into `folder`, and return the environment's address and options there."""
        for name, data in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        address = str(folder / self.address) if file_in(self.address) else self.address
        return address, self.options | {
            name: str(folder / self.options[name]) for name in self.moved
        }


def _own_files(path: Path, package: Path | None) -> set[Path]:
    """Return the environment's source files, and the files that their strings name."""
    sources: set[Path] = set()
    texts = {text for source in with_package(path, sources) for text in _strings(source)}
    named = (folder / text for folder in {each.parent for each in sources} for text in texts)
    return sources | {
        file
        for file in map(Path, map(os.path.normpath, named))
        if file.is_relative_to(package or path.parent) and _can_bundle(file)
    }


def _strings(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def _can_bundle(file: Path) -> bool:
    """Return whether a file may be sent. A hidden one, such as `.env`, is likely to hold keys."""
    with suppress(OSError, ValueError):
        return file.is_file() and file.name[0] != "." and file.stat().st_size <= LARGEST_FILE
    return False


def _plain(value: object) -> object:
    """Return an option's value as JSON, where it can be.

    A type that the environment's file defines has another name in each folder.
    """
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    if isinstance(value, dict) and any(isinstance(each, SecretStr) for each in value.values()):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, Path):
        return str(expanded(value).absolute())
    with suppress(PydanticSerializationError):
        return to_jsonable_python(value)
    return value
