"""Having Podman or Docker build or fetch an image, and keeping it as a root file system."""

import hashlib
import json
import logging
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from rollyard.core.errors import Fault, UsageError
from rollyard.sandbox.workspace.files import digest_of
from rollyard.sandbox.workspace.rootfs import RootFs, cached, host
from rollyard.util.files import expanded
from rollyard.util.json import JsonObject

log = logging.getLogger(__name__)

HOST = "host"
BUILD_SECONDS = 1800.0
_FRESH_SECONDS = 10.0
"""For how long an image's name is taken to mean the same, as asking takes a fifth of a second."""

_GUARD = "rollyard.sandbox.workspace.build_guard"

_ids: dict[str, tuple[str, float]] = {}


def engine() -> str:
    """Return the program that builds and fetches images."""
    if found := shutil.which("podman") or shutil.which("docker"):
        return found
    raise UsageError("an image needs Podman or Docker. Install one, or use --set image=host.")


def is_folder(image: str) -> bool:
    return image.startswith(("/", ".", "~"))


def rootfs_of(image: str, *, network: bool = False, seconds: float = BUILD_SECONDS) -> RootFs:
    """Return the root file system of `host`, a folder, a folder with a Dockerfile, or an image.

    `network` is for the steps of a build. Raises `Fault` if it cannot be had.
    """
    if image == HOST:
        return host()
    if not is_folder(image):
        return _unpacked(_fetched(image, seconds), seconds)
    if not (folder := expanded(image).resolve()).is_dir() or folder == Path("/"):
        raise UsageError(f"{image} is no root file system's folder. For this machine's, say host.")
    if not (folder / "Dockerfile").is_file():
        return RootFs({"": folder})
    name = f"build-{digest_of(folder)}"
    return _read(cached(name, partial(_build, folder, name, network, seconds)))


def _build(context: Path, name: str, network: bool, seconds: float, into: Path) -> None:
    offline = [] if network else ["--network=none"]
    try:
        _engine(
            "build",
            *offline,
            "--force-rm",
            "--tag",
            f"localhost/rollyard:{name}",
            context,
            seconds=seconds,
        )
    except Fault as fault:
        remedy = "" if network else " If it downloads anything, give --set network=build."
        raise Fault(fault.cause, f"{fault}{remedy}") from None
    _export(f"localhost/rollyard:{name}", seconds, into)
    with suppress(Fault):
        _engine("rmi", f"localhost/rollyard:{name}", seconds=seconds)


def _fetched(image: str, seconds: float) -> str:
    """Return an image's id. It is pulled only if it is not here."""
    if image.startswith("-"):
        raise UsageError(f"'{image}' cannot name an image.")
    found, when = _ids.get(image, ("", -_FRESH_SECONDS))
    if time.monotonic() > when + _FRESH_SECONDS:
        try:
            found = _inspect(image)["Id"]
        except Fault:
            _engine("pull", "--quiet", image, seconds=seconds)
            found = _inspect(image)["Id"]
        _ids[image] = found, time.monotonic()
    return found


def _unpacked(image_id: str, seconds: float) -> RootFs:
    name = f"image-{hashlib.sha256(image_id.encode()).hexdigest()[:16]}"
    return _read(cached(name, partial(_export, image_id, seconds)))


def _export(image: str, seconds: float, into: Path) -> None:
    """Unpack an image's files into `rootfs`, and put its settings beside them."""
    (into / "config.json").write_text(json.dumps(_inspect(image).get("Config") or {}))
    # The name is the same each time, so that a container which a kill left behind is replaced.
    container, archive = f"rollyard-{into.name.partition('.')[0]}", into / "rootfs.tar"
    with suppress(Fault):
        _engine("rm", "--force", container, seconds=seconds)
    _engine("create", "--name", container, image, "true", seconds=seconds)
    try:
        _engine("export", "--output", archive, container, seconds=seconds)
    finally:
        _engine("rm", "--force", container, seconds=seconds)
    (root := into / "rootfs").mkdir()
    unpack = ["--no-same-owner", "--same-permissions", "--anchored", "--exclude=dev/*"]
    _run("tar", "--extract", "--file", archive, "--directory", root, *unpack, seconds=seconds)
    archive.unlink()


def _read(folder: Path) -> RootFs:
    config = json.loads((folder / "config.json").read_text())
    variables = dict(each.partition("=")[::2] for each in config.get("Env") or ())
    if (user := config.get("User") or "0").partition(":")[0] not in ("0", "root"):
        _warn_of_user(user)
    entrypoint = tuple(config.get("Entrypoint") or ())
    return RootFs({"": folder / "rootfs"}, variables, config.get("WorkingDir") or None, entrypoint)


@cache
def _warn_of_user(user: str) -> None:
    log.warning("An image is meant to run as the user %s, and runs as root.", user)


def _inspect(image: str) -> JsonObject:
    return json.loads(_engine("image", "inspect", image, seconds=60))[0]


def _engine(*arguments: object, seconds: float) -> str:
    return _run(engine(), *arguments, seconds=seconds)


def _run(*command: object, seconds: float) -> str:
    words = [*map(str, command)]
    what = f"`{Path(words[0]).name} {words[1]}`"
    guard = [sys.executable, "-P", "-m", _GUARD] if words[1] == "build" else []
    # Into files, as a pipe would kill it before it has cleaned up, should this process die.
    with TemporaryFile() as output, TemporaryFile() as errors:
        with subprocess.Popen(
            [*guard, *words],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=errors,
            start_new_session=bool(guard),
        ) as process:
            try:
                status = process.wait(seconds)
            except subprocess.TimeoutExpired:
                if not guard:
                    process.terminate()
                raise Fault("image_failed", f"{what} took over {seconds:g} s.") from None
        said, complaint = (_text_of(each) for each in (output, errors))
    if status:
        ending = " ".join((complaint or said).split())[-500:]
        raise Fault("image_failed", f"{what} failed: {ending.rstrip('.')}.")
    return said


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
