"""One agent's view of an episode of several, which is an ordinary episode.

What others do between two of its turns reaches it as a part of its own last step: what it was told
is added to that observation, and what it was paid to that reward.
"""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace

from rollyard.core.model import Exchange
from rollyard.core.record import Episode, Turn, Verdict
from rollyard.core.step import Observation, Step

LEFT = "left"
"""Why a turn is unusable if its agent has stopped playing. Its own view has no such turn."""


def joined(first: Observation, then: Observation | None) -> Observation:
    """Return two observations as one. The data is the later one's, if that has any."""
    if then is None:
        return first
    text = "\n\n".join(filter(None, (first.text, then.text)))
    both = Observation(text, then.data or first.data, [*first.pictures, *then.pictures])
    if first.messages:
        *earlier, last = first.messages
        both.messages = [*earlier, last | {"content": f"{last['content']}\n\n{then.text}"}]
    return both


class AgentView:
    """One agent's opening and turns so far. `add` takes each turn of the episode, in order."""

    def __init__(self, agent: str, opening: Observation) -> None:
        self.agent, self.opening = agent, opening
        self.turns: list[Turn] = []
        self.unpaid = 0.0
        """Its reward that none of its steps holds: from before its first, or after it left."""
        self.has_left = False

    @property
    def news(self) -> list[Step]:
        """What its next decision answers."""
        return self.turns[-1].steps if self.turns else [Step(self.opening, env_steps=0)]

    def add(self, turn: Turn) -> None:
        is_own = turn.agent == self.agent
        self.has_left |= is_own and turn.decision.unusable == LEFT
        if is_own and not self.has_left:
            self.turns.append(Turn(turn.decision))
        for step in turn.steps:
            self.unpaid += (step.rewards or {}).get(self.agent, 0.0)
            if self.has_left:
                continue
            if is_own:
                own = copy(step)
                own.reward, own.rewards, own.told, own.next_agent = 0.0, None, None, None
                self.turns[-1].steps.append(own)
            self._hear(step)

    def _hear(self, step: Step) -> None:
        told = (step.told or {}).get(self.agent)
        if not (self.turns and self.turns[-1].steps):
            self.opening = joined(self.opening, told)
            return
        last = self.turns[-1].steps[-1]
        last.observation = joined(last.observation, told)
        last.reward, self.unpaid = last.reward + self.unpaid, 0.0
        last.done, last.truncated = last.done or step.done, last.truncated or step.truncated
        last.env_steps = last.env_steps or int(told is not None)


def view_of(episode: Episode, agent: str | None = None) -> Episode:
    """Return the episode as one agent saw it: by default, the one whose return it has.

    It has that agent's model calls alone. An episode of one agent is its own view.
    """
    result = episode.result.of(agent)
    if not episode.starts or (name := result.agent) is None:
        return episode
    view, calls = AgentView(name, episode.starts[name].opening), _OwnCalls(episode, name)
    calls.add(episode.opening_exchanges)
    for turn in episode.turns:
        view.add(turn)
        calls.add(turn.exchanges)
        if turn.agent == name and not view.has_left:
            view.turns[-1].exchanges = calls.take()
    calls.add(episode.last_exchanges)
    result.final_reward += view.unpaid
    own = Episode(result, episode.starts[name].briefing, view.opening, view.turns, calls.take())
    # It may hold anyone's secrets, so only the view that a rubric scores has it.
    own.reference = None if agent else episode.reference
    if name == episode.result.agent:
        numbers = {whole: at for at, whole in enumerate(_turns_of(episode), 1)}
        own.verdicts = [replace(v, turn=numbers.get(v.turn or 0)) for v in episode.verdicts]
        own.program_log = episode.program_log
    return own


def paid_to(episode: Episode, agent: str) -> Episode:
    """Return the whole episode, with that agent's reward as each step's own."""

    def paid(step: Step) -> Step:
        step = copy(step)
        step.reward = (step.rewards or {}).get(agent, 0.0)
        return step

    turns = [replace(turn, steps=[*map(paid, turn.steps)]) for turn in episode.turns]
    return replace(episode, turns=turns)


def among_all_turns(verdicts: list[Verdict], episode: Episode) -> list[Verdict]:
    """Return verdicts on the default view, with their turns counted as the whole episode does."""
    numbers = [*_turns_of(episode)]
    return [replace(each, turn=each.turn and numbers[each.turn - 1]) for each in verdicts]


def _turns_of(episode: Episode) -> Iterator[int]:
    agent = episode.result.agent
    return (at for at, turn in enumerate(episode.turns, 1) if turn.agent == agent)


class _OwnCalls:
    """Picks one agent's model calls out of an episode's, and numbers their parents anew."""

    def __init__(self, episode: Episode, agent: str) -> None:
        self._agent, self._seats = agent, episode.starts
        self._is_default = agent == episode.result.agent
        self._seen = 0
        self._positions: dict[int | None, int] = {}
        self._waiting: list[Exchange] = []

    def add(self, exchanges: Iterable[Exchange]) -> None:
        for each in exchanges:
            # A program's sub-agents have names of their own, as a rubric's judge has.
            is_seats = each.maker == "player" and each.agent in self._seats
            unseated = self._is_default and each.maker != "environment"
            if each.agent == self._agent if is_seats else unseated:
                self._waiting.append(own := copy(each))
                own.parent = self._positions.get(each.parent)
                self._positions[self._seen] = len(self._positions)
            self._seen += 1

    def take(self) -> list[Exchange]:
        taken, self._waiting = self._waiting, []
        return taken
