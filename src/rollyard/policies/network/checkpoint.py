"""A checkpoint: a folder of `checkpoint.json` and safetensors files, there whole or not at all."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from rollyard.core.errors import StoreError, UsageError, complaints
from rollyard.core.version import __version__
from rollyard.policies.network.layout import Layout
from rollyard.util.files import expanded
from rollyard.util.json import JsonObject
from rollyard.util.text import read_text

FORMAT_VERSION = 2
"""Format 1 lacks the fields that have defaults in `Shape` and `Layout`, and is read as it is."""
MANIFEST, WEIGHTS, TRAINING = "checkpoint.json", "weights.safetensors", "training.safetensors"
_PATTERN = "checkpoint-" + "[0-9]" * 8


@dataclass(frozen=True, slots=True)
class Shape:
    """The sizes of a network, as a recipe names them."""

    width: Annotated[int, Field(ge=1, le=8192)]
    layers: Annotated[int, Field(ge=1, le=16)]
    lstm: Annotated[int, Field(ge=0, le=8192)]
    head: Annotated[int, Field(ge=0, le=8192)]
    lstm_layers: Annotated[int, Field(ge=1, le=16)] = 1
    patch: Annotated[int, Field(ge=0, le=256)] = 0


@dataclass(frozen=True, slots=True)
class Origin:
    """What went into the weights, over every training that led to them: for a report's claims."""

    steps: int = 0
    cloned: bool = False
    options: tuple[JsonObject, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Manifest:
    """The content of `checkpoint.json`.

    `options` are those that it plays with by default. `progress` is the trainer's own.
    """

    format: int = FORMAT_VERSION
    package_version: str = __version__
    env: str
    options: JsonObject
    layout: Layout
    shape: Shape
    origin: Origin
    progress: JsonObject = field(default_factory=dict)
    sha256: dict[str, str] = field(default_factory=dict)

    def is_for(self, env: str) -> bool:
        """Return whether it was trained in that environment, whichever module registers it."""
        return len({re.sub(r"^gym:.*:", "gym:", name) for name in (env, self.env)}) == 1


_MANIFEST = TypeAdapter(Manifest)


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A checkpoint on disk, whose manifest has been read."""

    folder: Path
    manifest: Manifest

    @staticmethod
    def find(given: str | os.PathLike[str]) -> "Checkpoint":
        """Return the checkpoint that a path names.

        The path is its folder or one of its files; or a training of one trial, for its last.
        """
        try:
            path = expanded(given).absolute()
            if path.is_file() and (path.parent / MANIFEST).is_file():
                path = path.parent
            is_one = (path / MANIFEST).exists() or path.match(_PATTERN)
        except OSError as error:
            raise UsageError(f"{given} cannot be read: {error.strerror}. Check the path.") from None
        if is_one:
            return Checkpoint.read(path)
        members = (
            [path] if checkpoints_in(path) else sorted(filter(checkpoints_in, path.glob("*/")))
        )
        if not members:
            raise UsageError(f"{path} holds no checkpoint. Name the --out of `rollyard train`.")
        if len(members) > 1:
            listed = ", ".join(each.name for each in members)
            raise UsageError(f"{path} holds several networks. Name one folder of it: {listed}.")
        return Checkpoint.read(checkpoints_in(members[0])[-1])

    @staticmethod
    def read(folder: Path) -> "Checkpoint":
        """Return the checkpoint in a folder, or raise an error if it is damaged or too new."""
        try:
            fields = json.loads(read_text(folder / MANIFEST))
            if (version := fields["format"]) <= FORMAT_VERSION:
                return Checkpoint(folder, _MANIFEST.validate_python(fields))
        except ValidationError as error:
            raise damaged(folder, complaints(error, most=1)) from None
        except (ValueError, LookupError, TypeError, RecursionError):
            raise damaged(folder, f"its {MANIFEST} cannot be read") from None
        raise UsageError(
            f"the checkpoint {folder} has format {version}, and this rollyard reads up to "
            f"{FORMAT_VERSION}. Upgrade rollyard."
        )

    def file(self, name: str) -> bytes:
        """Return a file's bytes, checked against the manifest's hash."""
        try:
            data = (self.folder / name).read_bytes()
        except OSError as error:
            raise damaged(self.folder, f"{name}: {error.strerror}") from None
        if hashlib.sha256(data).hexdigest() != self.manifest.sha256.get(name):
            raise damaged(self.folder, f"{name} is not as it was written")
        return data


def checkpoints_in(folder: Path) -> list[Path]:
    """Return the checkpoints in a trial's folder, oldest first."""
    return sorted(folder.glob(_PATTERN))


def serial_of(checkpoint: Path) -> int:
    return int(checkpoint.name.rpartition("-")[2])


def write(folder: Path, serial: int, manifest: Manifest, files: Mapping[str, bytes]) -> Path:
    """Write a checkpoint atomically, and return its folder."""
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    text = _MANIFEST.dump_json(replace(manifest, sha256=hashes), indent=1)
    draft, final = folder / ".draft", folder / f"checkpoint-{serial:08}"
    try:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        for name, data in {**files, MANIFEST: text}.items():
            with (draft / name).open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        _sync(draft)
        draft.rename(final)
        _sync(folder)
    except OSError as error:
        shutil.rmtree(draft, ignore_errors=True)
        raise StoreError(
            f"a checkpoint cannot be written in {folder}: {error.strerror}. The last one is safe. "
            "Free some space, and run the same command."
        ) from None
    return final


def remove(checkpoint: Path) -> None:
    """Delete a checkpoint. It is renamed first, so that no half of one is ever found."""
    draft = checkpoint.with_name(".draft")
    shutil.rmtree(checkpoint.rename(draft), ignore_errors=True)


def damaged(folder: object, reason: str) -> UsageError:
    """Return the error for a checkpoint that cannot be used."""
    return UsageError(
        f"the checkpoint {folder} is damaged ({reason}). Restore it from a copy, or delete that "
        "folder to fall back on the one before."
    )


def _sync(folder: Path) -> None:
    """Flush a folder's entries to disk, where the system can."""
    if hasattr(os, "O_DIRECTORY"):
        handle = os.open(folder, os.O_DIRECTORY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
