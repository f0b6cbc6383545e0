"""A person at the terminal, as a policy."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import suppress

from rollyard.cli.episode_output import print_outcome, print_step
from rollyard.cli.output import console, printable
from rollyard.core.agent_view import view_of
from rollyard.core.named_actions import named_actions
from rollyard.core.policy import Decision, Player, Policy, Seat
from rollyard.core.record import Episode
from rollyard.core.step import Step
from rollyard.policies.human import read_line, usage
from rollyard.util.timeouts import Interrupted, with_watchdog

_INPUT_TIMEOUT_SECONDS = 1e6


class HumanPolicy(Policy):
    """A policy that shows each observation at the terminal, and reads a typed action."""

    name = "person"

    def start(self, seat: Seat) -> Player:
        with suppress(ImportError):
            import readline  # noqa: F401  (gives `input` a history, and the arrow keys)
        briefing = self._briefing = seat.briefing
        forms = [f"  {usage(tool)}: {tool.description}".rstrip(": ") for tool in briefing.tools]
        if names := named_actions(briefing).keys() - {tool.name for tool in briefing.tools}:
            forms.append(f"  or one or more of: {' '.join(sorted(names))}")
        if briefing.replies:
            forms.append("  any other text is your answer")
        text = "\n".join([briefing.instructions, "", "Type a move, or Ctrl-D to stop:", *forms, ""])
        console().print(printable(text), soft_wrap=True)
        return self

    async def act(self, steps: Sequence[Step]) -> Decision:
        for step in steps:
            print_step(console(), step)
        while True:
            try:
                # Watched, so that Ctrl-C gets through although this holds the loop.
                line = with_watchdog(lambda: input("> "), _INPUT_TIMEOUT_SECONDS)
                if not sys.stdin.isatty():
                    print(printable(line))
                return read_line(self._briefing, line)
            except EOFError:
                print()
                return Decision(stop=True)
            except Interrupted:
                raise asyncio.CancelledError from None
            except ValueError as error:
                console().print(printable(str(error)), style="red", soft_wrap=True)


def print_ending(episode: Episode) -> None:
    out, turns = console(), view_of(episode).turns
    if turns and episode.result.ending != "player_stopped":
        for step in turns[-1].steps:
            print_step(out, step)
    print_outcome(out, episode)
