"""Joining a Ray cluster, and what its errors mean."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray

from rollyard.core.errors import FatalFault, RollyardError, UsageError
from rollyard.util.redaction import redact

RETRIES = 3
"""How often Ray plays a task again, after its process or its node has died."""

FAILURES = ray.exceptions.RayError, ConnectionError
"""The second comes from a `ray://` connection."""

_CONNECT_TIMEOUT_SECONDS = 5


@contextmanager
def connected(address: bool | str) -> Iterator[None]:
    """Join a Ray cluster for the length of the block.

    True means the cluster that Ray finds, or else one that it starts. A cluster that was already
    joined stays joined.
    """
    if ray.is_initialized():
        yield
        return
    named = address if isinstance(address, str) else os.environ.get("RAY_ADDRESS") or None
    if named == "auto":
        named = os.environ.get("RAY_ADDRESS") or named
    if named and named not in ("auto", "local"):
        _check_reachable(named)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    on_main, terminate = threading.current_thread() is threading.main_thread(), signal.SIGTERM
    before = signal.getsignal(terminate)
    try:
        own = {} if named not in (None, "local") else {"include_dashboard": False}
        # Ray would publish the command line, keys and all, in the cluster's list of jobs.
        with patch("ray._private.utils.get_entrypoint_name", lambda: "rollyard", create=True):
            ray.init(named, logging_level=logging.ERROR, **own)
    except (*FAILURES, OSError, ValueError, RuntimeError, ImportError) as error:
        raise UsageError(f"Ray could not be joined: {_describe(error)}") from None
    try:
        yield
    finally:
        ray.shutdown()
        if on_main:
            signal.signal(terminate, before)


@contextmanager
def explained() -> Iterator[None]:
    """Turn the Ray errors raised in the block into rollyard's."""
    try:
        yield
    except FAILURES as error:
        if not (isinstance(error, ray.exceptions.RayError) or type(error) is ConnectionError):
            raise  # Such as a broken pipe on standard output.
        raise _translate(error) from None


def shared(value: object) -> Any:
    """Put a value in Ray's object store, and return its reference."""
    try:
        return ray.put(value)
    except TypeError as error:
        raise UsageError(
            f"the job cannot be sent to Ray: {_describe(error.__cause__ or error)} A policy should "
            "make its locks, files and connections in `open`, and leave them out when pickled."
        ) from None


def cancel(task: Any) -> None:
    """Cancel a task, and ignore a cluster that is gone."""
    with suppress(*FAILURES):
        ray.cancel(task, force=True)


def has_died(error: Exception) -> bool:
    """Return whether an error means that a worker or its node died."""
    deaths = ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError
    # A result is lost when its node dies before it is fetched.
    losses = ray.exceptions.OutOfMemoryError, ray.exceptions.ObjectLostError
    return isinstance(error, (*deaths, *losses))


def _translate(error: Exception) -> RollyardError:
    if not isinstance(error, ray.exceptions.RayTaskError):
        remedy = "Check the cluster with `ray status`, and then resume."
        return FatalFault("ray_error", f"Ray failed: {_describe(error)} {remedy}")
    if isinstance(cause := getattr(error, "cause", None), RollyardError):
        return cause
    remedy = "Each node needs this version of rollyard, and the packages that the environment uses."
    return FatalFault("ray_error", f"a Ray task failed: {_describe(cause or error)} {remedy}")


def _check_reachable(address: str) -> None:
    """Fail fast if nothing listens at the address, as Ray would retry for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        socket.create_connection(
            (parts.hostname, parts.port or 10001), _CONNECT_TIMEOUT_SECONDS
        ).close()
    except (OSError, ValueError):
        raise UsageError(
            f"no Ray cluster answers at {redact(address)}. Give the one that `ray start` printed."
        ) from None


def _describe(error: BaseException) -> str:
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {redact(lines[-1])[:800].rstrip('.')}."
