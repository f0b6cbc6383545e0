"""Fetching a trial's new checkpoints, and the events that lead to them, from Modal's volume."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

import modal

from rollyard.core.errors import UsageError
from rollyard.policies.network.checkpoint import (
    MANIFEST,
    TRAINING,
    WEIGHTS,
    Checkpoint,
    checkpoints_in,
    serial_of,
)
from rollyard.store.training_log import EVENTS
from rollyard.train.logger import EventLogger
from rollyard.train.rl.payload import CheckpointBytes, merge_remote_work
from rollyard.util.json import JsonObject


class Diverged(UsageError):
    """The folder here holds training that the volume knows nothing of."""


def fetch(volume: modal.Volume, there: str, here: Path, tensorboard: bool) -> list[JsonObject]:
    """Copy a trial's new checkpoints and events to the local folder, and return those events."""
    kept = checkpoints_in(here)
    new = []
    for name in _checkpoints(volume, there):
        if not kept or name > kept[-1].name:
            with suppress(FileNotFoundError):  # The trainer has since replaced it with a later one.
                new.append(_download(volume, there, name))
    if not new:
        return []
    known, size = events_of(here), new[-1].manifest.progress["events"]
    lines = _read(volume, f"{there}/{EVENTS}")[:size]
    if len(lines) < size:  # Modal also commits by itself, at any moment.
        return []
    if not lines.startswith(known):
        raise Diverged(f"{here} was trained further here while Modal was training it.")
    events = [*map(json.loads, lines[len(known) :].splitlines())]
    steps = json.loads(known.splitlines()[-1])["steps"] if known else 0
    merge_remote_work(here, EventLogger(here, len(known), steps, tensorboard), events, new)
    return events


def events_of(folder: Path) -> bytes:
    """Return the bytes of a trial's event log, up to its last checkpoint."""
    for last in checkpoints_in(folder)[-1:]:
        with suppress(FileNotFoundError):
            size = Checkpoint.read(last).manifest.progress["events"]
            return (folder / EVENTS).read_bytes()[:size]
    return b""


def _checkpoints(volume: modal.Volume, there: str) -> list[str]:
    """Return the names of a trial's checkpoints on the volume, oldest first."""
    try:
        names = [PurePosixPath(entry.path).name for entry in volume.listdir(there)]
    except modal.exception.NotFoundError:
        return []
    return sorted(name for name in names if name.startswith("checkpoint-"))


def _download(volume: modal.Volume, there: str, name: str) -> CheckpointBytes:
    """Return a checkpoint from the volume, checked against its hashes."""
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, name)).mkdir()
        for file in (MANIFEST, WEIGHTS, TRAINING):
            (folder / file).write_bytes(_read(volume, f"{there}/{name}/{file}"))
        return CheckpointBytes.of(Checkpoint.read(folder), serial_of(folder))


def _read(volume: modal.Volume, path: str) -> bytes:
    return b"".join(volume.read_file(path))
