"""What `rollyard list` tells about each environment that has a name."""

from dataclasses import dataclass, field

from rollyard.core.builtins import BUILTINS
from rollyard.core.env import summary_of
from rollyard.core.errors import UsageError
from rollyard.core.options import recordable, signature_of
from rollyard.core.registry import find, names
from rollyard.core.tools import players_of
from rollyard.util.json import JsonObject


@dataclass(frozen=True, slots=True)
class Entry:
    """One environment in the catalog.

    `options` has the defaults. `error` says why an installed environment does not load.
    """

    name: str
    summary: str = ""
    aliases: tuple[str, ...] = ()
    policies: tuple[str, ...] = ()
    options: JsonObject = field(default_factory=dict)
    error: str | None = None


def catalog() -> list[Entry]:
    return [_entry(name) for name in names()]


def _entry(name: str) -> Entry:
    try:
        cls = find(name).cls
        defaults = signature_of(cls).defaults
    except UsageError as error:
        return Entry(name, error=str(error))
    aliases = next((each.aliases for each in BUILTINS if each.name == name), ())
    return Entry(name, summary_of(cls), aliases, ("random", *players_of(cls)), recordable(defaults))
