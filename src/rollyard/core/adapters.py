"""The prefixes that name another library's environments, such as `gym:`."""

import os
import re
from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple

from rollyard.util.files import expanded
from rollyard.util.redaction import HIDDEN, keys_in

_KEY_NAME = r"(?:key|token|secret|password|passwd|auth|authorization|sig|signature|cookie)"
_KEY = re.compile(
    rf"""
      (?<!\S) [/.~] \S*                                             # a path, which is none
    | :// [^/\s:@]* : ([^/\s]+) @                                   # user:KEY@host
    | :// ([^/\s:@]{{12,}}) @
    | (?: authorization ["']? [=:] \s* ["']? (?:bearer|basic|token) \s+
        | \b bearer \s+ (?!-)
        | {_KEY_NAME} ["']? (?: = | : (?!\d+(?:[/\s]|$)) \s* )      # key=KEY, but not host:port
        | (?<!\S) - [\w-]* {_KEY_NAME} \s+ (?!-)                    # --key KEY
      ) (?: "([^"]+)" | '([^']+)' | ([^\s&"']+) )
    | (?<![\w+%~-]) (?= [\w+%~-]*? (?:
          (?=[a-z]*\d) (?=\d*[a-z]) [a-z\d]{{16}}                   # a word that looks random
        | [a-f\d]{{8}} (?:-[a-f\d]{{4}}){{3}} -
      ) ) ([\w+%~-]+ =*)
    """,
    re.IGNORECASE | re.VERBOSE,
)


class Server(str):
    """A server's URL or command, as it was typed. It may hold keys, so it is stored as `shown`."""

    @property
    def keys(self) -> list[str]:
        found = (each[each.lastindex] for each in _KEY.finditer(self) if each.lastindex)
        return [key for key in (*found, *self._environment_keys()) if key != HIDDEN]

    @property
    def shown(self) -> str:
        def hide(found: re.Match[str]) -> str:
            if not found.lastindex:
                return found[0]
            start, end = found.span(found.lastindex)
            return self[found.start() : start] + HIDDEN + self[end : found.end()]

        text = _KEY.sub(hide, self)
        for key in self._environment_keys():
            text = text.replace(key, HIDDEN)
        return text

    @property
    def is_url(self) -> bool:
        return bool(re.match(r"\w+://", self))

    def _environment_keys(self) -> list[str]:
        return [key for key in keys_in(dict(os.environ)) if len(key) >= 8 and key in self]


def _server(target: str) -> tuple[str, str]:
    """Return a URL's host, or a command without its folders; and the whole, without its keys."""
    server = Server(target.strip())
    if server.is_url:
        return re.split("[/?#]", server.shown.partition("://")[2])[0].split("@")[-1], server.shown
    words = (word.strip("\"'/").rpartition("/")[2] for word in server.shown.split())
    return " ".join(words), server.shown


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

    @property
    def names_server(self) -> bool:
        return self.resolve is _server

    def installed(self) -> str | None:
        return self.package and f"{self.package} {version(self.package)}"


ADAPTERS = (
    Adapter("gym:", "ID", "gym", "id", "gymnasium"),
    Adapter("harbor:", "PATH", "harbor.env", "path", resolve=_folder),
    Adapter("textarena:", "ID", "textarena", "id", "textarena", "textarena"),
    Adapter("reasoning-gym:", "NAME", "reasoning_gym", "name", "reasoning-gym", "reasoning-gym"),
    Adapter("pettingzoo:", "MODULE", "pettingzoo", "module", "pettingzoo", "pettingzoo"),
    Adapter("openenv:", "URL", "openenv", "url", resolve=_server),
    Adapter("mcp:", "COMMAND_OR_URL", "mcp.env", "server", "mcp", "mcp", _server),
)


def adapter_of(name: str) -> Adapter | None:
    """Return the adapter whose prefix begins an environment's name or address, or None."""
    return next((each for each in ADAPTERS if name.startswith(each.prefix)), None)
