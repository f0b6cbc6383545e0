"""An episode as one conversation, in which each message stands once, whatever the window was."""

from collections import Counter
from collections.abc import Iterator

from rollyard.core.model import Exchange
from rollyard.core.record import Episode
from rollyard.models.view import View
from rollyard.util.json import JsonObject
from rollyard.viewer.turns import as_said, decided


def part(episode: Episode, first: int, count: int) -> list[JsonObject]:
    """Return that many turns from `first` on. Turn 0 is the opening."""
    # A program's conversation is its own. A policy's is made of the steps, which are shown anyway.
    is_own = episode.program_log is not None or any(
        len(turn.player_exchanges) > 1 for turn in episode.turns
    )
    branches = dict(_branches(episode)) if is_own else {}

    def calls(exchanges: list[Exchange]) -> list[JsonObject]:
        return [_call(each, branches.get(id(each))) for each in exchanges if each.maker != "judge"]

    entries, last = [], len(episode.turns)
    for number in range(first, min(first + count, last + 1)):
        entry: JsonObject = {"number": number}
        if number:
            turn = episode.turns[number - 1]
            entry |= decided(turn) | {"agent": turn.agent, "calls": calls(turn.exchanges)}
        else:
            entry |= {"briefing": episode.briefing, "opening": episode.opening}
            entry |= {"starts": episode.starts, "calls": calls(episode.opening_exchanges)}
        entry["verdicts"] = [each for each in episode.verdicts if each.turn == number]
        if number == last:
            entry["last_calls"] = calls(episode.last_exchanges)
            entry["last_diff"] = episode.last_files and episode.last_files.diff
            entry["program_log"] = episode.program_log
        entries.append(entry)
    return entries


def _branches(episode: Episode) -> Iterator[tuple[int, int]]:
    """Yield each player's call, by its `id`, with the number of the conversation that it is in."""
    numbers: dict[int | None, int] = {}
    children, count = Counter[int | None](), 0
    for position, each in enumerate(episode.exchanges):
        if each.maker == "player":
            children[each.parent] += 1
            goes_on = each.parent in numbers and children[each.parent] == 1
            count += not goes_on
            numbers[position] = numbers[each.parent] if goes_on else count
            yield id(each), numbers[position]


def _call(made: Exchange, branch: int | None) -> JsonObject:
    view = View(made)
    return {
        **{name: getattr(made, name) for name in ("agent", "maker", "latency", "error", "cost")},
        "branch": branch,
        "sent": [*map(as_said, view.new_messages)] if branch else [],
        "reply": view.reply and as_said(view.reply),
        "stop_reason": view.stop_reason,
        "tokens": view.tokens._asdict(),
    }
