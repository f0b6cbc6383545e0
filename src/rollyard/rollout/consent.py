"""What an imported run would have this machine run, and so needs the user's consent."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from rollyard.core.options import recordable, signature_of
from rollyard.core.record import Run
from rollyard.core.registry import file_in
from rollyard.stats.run_metrics import builtin_class


def code_to_trust(run: Run) -> str | None:
    """Return what loading an imported run's environment would run or reach, if it is not ours.

    A built-in one counts if it has text for an option that a server's caller could not set: that
    may name a file or a server, or switch the sandbox off.
    """
    if not (run.imported and run.env_address):
        return None
    run = with_local_files(run)
    options = run.settings.options
    if cls := builtin_class(run):
        defaults = recordable(signature_of(cls).defaults)
        options = {
            name: value
            for name, value in options.items()
            if value != defaults.get(name)
            and name not in cls.open_options
            and not isinstance(value, int | float | None)
        }
        if not options:
            return None
    return f"{run.env_address} with {json.dumps(options)}" if options else run.env_address


def with_local_files(run: Run) -> Run:
    """Return an imported run with each path that is not on this machine changed to that of the
    file of its name in the working folder, if there is one.
    """
    if not run.imported:
        return run
    address = run.env_address
    if file := file_in(address):
        address = address.replace(str(file), _local(str(file)), 1)
    options = {k: _local(v) if isinstance(v, str) else v for k, v in run.settings.options.items()}
    return replace(run, env_address=address, settings=replace(run.settings, options=options))


def _local(text: str) -> str:
    path = PureWindowsPath(text)  # It reads the separators of either system.
    with suppress(OSError):
        if path.root and path.name and not Path(text).exists() and Path(path.name).exists():
            return str(Path(path.name).absolute())
    return text
