"""Podman with a store of its own, and a base image that is made of this machine's files."""

import re
import shutil
import subprocess
import tarfile
from pathlib import Path

BASE = "localhost/base:test"
PYTHON = Path("/usr/bin/python3")

_PODMAN = """#!/bin/sh
verb=$1; shift
case $verb in
    pull) echo "tests never pull" >&2; exit 125;;
    build|create|run)
        set -- --pull=never --network=none --ulimit nofile=1024:1024 --ulimit nproc=1024:1024 "$@";;
esac
exec {podman} --runtime runc --cgroup-manager cgroupfs --events-backend none \\
    --root {folder}/storage --runroot {folder}/run --tmpdir {folder}/tmp "$verb" "$@"
"""


def missing():
    """The name of a program that is needed and not installed, or None."""
    return next((n for n in ("podman", "runc", "busybox", PYTHON) if not shutil.which(n)), None)


def podman_in(folder):
    """Write a `podman` that keeps all in that folder and never pulls, and import `BASE` into it."""
    (podman := folder / "bin" / "podman").parent.mkdir()
    podman.write_text(_PODMAN.format(podman=shutil.which("podman"), folder=folder))
    podman.chmod(0o755)
    with tarfile.open(archive := folder / "base.tar", "w", dereference=True) as tar:
        _add_busybox(tar)
        _add_python(tar)
    subprocess.run([podman, "import", "--quiet", archive, BASE], check=True, capture_output=True)
    archive.unlink()
    return podman


def _said(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def _add_busybox(tar):
    tar.add(busybox := shutil.which("busybox"), "bin/busybox")
    for name in {*_said(busybox, "--list").split()} - {"busybox"}:
        link = tarfile.TarInfo(f"bin/{name}")
        link.type, link.linkname = tarfile.SYMTYPE, "busybox"
        tar.addfile(link)


def _add_python(tar):
    library = Path(_said(PYTHON, "-c", "import os; print(os.__file__)").strip()).parent
    programs = [PYTHON, *library.glob("lib-dynload/*.so")]
    for file in {PYTHON, *re.findall(r"(/\S+) \(0x", _said("ldd", *programs))}:
        tar.add(file)
    unused = re.compile(r"/(test|config-[^/]*|idlelib|lib2to3|sitecustomize\.py)$")
    tar.add(library, filter=lambda each: None if unused.search(each.name) else each)
