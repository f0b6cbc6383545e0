"""The prefixes that name another library's environments, such as `gym:`."""

from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple

from rollyard.util.files import expanded


def _folder(target: str) -> tuple[str, str]:
    path = expanded(target).resolve()
    return path.name, str(path)


class Adapter(NamedTuple):
    """An `Env` that plays whatever follows its prefix, which it takes as its first option."""

    prefix: str
    target: str
    """What follows the prefix, in a word, for help."""
    module: str
    option: str
    package: str | None = None
    """The library that it wraps, whose version a run records."""
    extra: str | None = None
    resolve: Callable[[str], tuple[str, str]] = lambda target: (target, target)
    """Gives the target as people see it, and as it is found again from any folder."""

    def installed(self) -> str | None:
        return self.package and f"{self.package} {version(self.package)}"


ADAPTERS = (
    Adapter("gym:", "ID", "gym", "id", "gymnasium"),
    Adapter("harbor:", "PATH", "harbor.env", "path", resolve=_folder),
    Adapter("textarena:", "ID", "textarena", "id", "textarena", "textarena"),
    Adapter("reasoning-gym:", "NAME", "reasoning_gym", "name", "reasoning-gym", "reasoning-gym"),
    Adapter("pettingzoo:", "MODULE", "pettingzoo", "module", "pettingzoo", "pettingzoo"),
    Adapter("openenv:", "URL", "openenv", "url"),
    Adapter("mcp:", "COMMAND_OR_URL", "mcp.env", "server", "mcp", "mcp"),
)


def adapter_of(name: str) -> Adapter | None:
    """Return the adapter whose prefix begins an environment's name or address, or None."""
    return next((each for each in ADAPTERS if name.startswith(each.prefix)), None)
