"""Making a TextArena game, with no download and no hosted model."""

import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple
from unittest.mock import patch

import nltk  # type: ignore[import-untyped]
import textarena as ta  # type: ignore[import-untyped]
from textarena.envs.registration import ENV_REGISTRY  # type: ignore[import-untyped]

from rollyard.core.errors import UsageError, did_you_mean
from rollyard.core.options import parse_options
from rollyard.envs.global_state import GlobalState

_PLAYER_COUNTS = (2, 1, *range(3, 16))
"""Those tried in turn, as few games state their own. Some games of two do not refuse one."""


class Setup(NamedTuple):
    """A game's id, its number of players, and the arguments for `textarena.make`."""

    id: str
    players: int
    options: Mapping[str, Any]


_settled: dict[str, Setup] = {}


def settled(id: str, players: int | None, options: Mapping[str, Any]) -> Setup:
    """Return a setup that has been seen to start. Each is tried once in a process."""
    if (key := repr((id, players, options))) not in _settled:
        with GlobalState(0).active():
            _settled[key] = _first_to_start(id, players, _typed(id, options))
    return _settled[key]


def started(setup: Setup, seed: int) -> Any:
    """Return a new game, in its wrappers, that has been reset."""
    with _offline(setup.id):
        # Copied, as the registry would hand the same lists to every game.
        game = ta.make(setup.id, **deepcopy(ENV_REGISTRY[setup.id].kwargs | setup.options))
        game.reset(num_players=setup.players, seed=seed)
    return game


def _typed(id: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options as the game's constructor takes them."""
    if id not in ENV_REGISTRY:
        hint = did_you_mean(id, ENV_REGISTRY) or " Ids look like TicTacToe-v0."
        raise UsageError(f"TextArena has no game '{id}'.{hint}")
    entry = ENV_REGISTRY[id].entry_point
    try:
        with _offline(id):
            cls = pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
    except SyntaxError as error:
        raise UsageError(
            f"TextArena's {id} cannot be loaded: {error}. It may need a later Python."
        ) from None
    except ImportError as error:
        raise UsageError(f"TextArena's {id} cannot be loaded: {error}.") from None
    if not options:
        return {}
    typed = parse_options(cls, f"textarena:{id}", ENV_REGISTRY[id].kwargs | options)
    return {name: typed[name] for name in options}


def _first_to_start(id: str, players: int | None, options: Mapping[str, Any]) -> Setup:
    own, reasons = ENV_REGISTRY[id].kwargs, []
    if players is None:
        players = own.get("num_players", own.get("default_num_players"))
    for count in _PLAYER_COUNTS if players is None else [players]:
        try:
            started(setup := Setup(id, count, options), 0)
        except (AssertionError, ValueError, OSError) as error:
            reasons.append(str(error) or type(error).__name__)
        else:
            return setup
    reason = min(reasons, key=lambda each: "player" in each.lower())
    raise UsageError(f"TextArena cannot start {id}: {reason}")


@contextmanager
def _offline(id: str) -> Iterator[None]:
    """Keep a game from the network. Some download their words each time, even if they have them."""

    def refuse(*args: object, **kwargs: object) -> None:
        raise UsageError(
            f"TextArena's {id} calls a hosted model of its own, which a run could not record, "
            "limit or replay. Choose another game."
        )

    with (
        patch.object(nltk, "download", lambda *args, **kwargs: False),
        patch.object(ta.agents, "OpenRouterAgent", refuse),
    ):
        try:
            yield
        except LookupError as error:
            if "nltk" not in str(error).lower():
                raise
            raise UsageError(
                f"TextArena's {id} needs NLTK's word lists. Fetch them once: "
                "python -m nltk.downloader words averaged_perceptron_tagger_eng"
            ) from None
