"""An environment's bundle, checked for Modal: with no key in it, and no file left behind."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from rollyard.cloud import account
from rollyard.core.errors import UsageError
from rollyard.core.spec import EnvSpec
from rollyard.runs.bundle import LARGEST_FILE, EnvBundle
from rollyard.util.redaction import keys_in


def packed(spec: EnvSpec, given: Mapping[str, object], remedy: str) -> EnvBundle:
    """Return the environment's bundle, or raise if an option holds a key or cannot be sent.

    It keeps only the options that were `given`, as a default may be a key from this shell.
    """
    bundle = EnvBundle.of(spec)
    for name in given:
        value = spec.options[name]
        if any(keys_in(value, name)):
            raise UsageError(
                f"the option {name} holds a key, which would be stored with the app. Put it in a "
                "Modal secret, give that with --secret, and have the environment read the variable."
            )
        if isinstance(value, Path) and name not in bundle.moved and not on_volume(value):
            raise UsageError(
                f"{name}={value} cannot be sent, as it is not a plain file of up to "
                f"{LARGEST_FILE >> 20} MiB. {remedy}"
            )
    return replace(bundle, options={**given, **{n: bundle.options[n] for n in bundle.moved}})


def on_volume(value: object) -> bool:
    """Return whether an option is a path under the volume's mount."""
    path = Path(value).as_posix() if isinstance(value, Path | str) else ""
    return PurePosixPath(path).is_relative_to(account.MOUNT)
