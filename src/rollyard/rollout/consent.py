"""What an imported run would have this machine run, and so needs the user's consent."""

import json

from rollyard.core.options import recordable, signature_of
from rollyard.core.record import Run
from rollyard.stats.run_metrics import builtin_class


def code_to_trust(run: Run) -> str | None:
    """Return what loading an imported run's environment would run or reach, if it is not ours.

    A built-in one counts if its options name a file or a server, or switch the sandbox off.
    """
    if not (run.imported and run.env_address):
        return None
    options = run.settings.options
    if cls := builtin_class(run):
        defaults = recordable(signature_of(cls).defaults)
        options = {k: v for k, v in options.items() if v != defaults.get(k) and _reaches_out(v)}
        if not options:
            return None
    return f"{run.env_address} with {json.dumps(options)}" if options else run.env_address


def _reaches_out(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_reaches_out, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and (value == "unsafe" or any(c in value for c in ":/\\.~"))
