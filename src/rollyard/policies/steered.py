"""Slow cognition: a language model sets a directive now and then, while a fast policy acts."""

from collections.abc import Sequence
from dataclasses import replace

from rollyard.core.errors import UsageError
from rollyard.core.policy import Decision, EnvPrompt, Player, Policy, Seat
from rollyard.core.step import Step
from rollyard.models.dialects.requests import request_fields
from rollyard.models.replies import text_of
from rollyard.policies.conversation import Conversation
from rollyard.policies.language import LanguagePolicy, turn_seed
from rollyard.util.json import JsonObject

ARGUMENT = "directive"
"""An environment can be steered if a tool takes text under this name."""
_PROMPT = """\
{instructions}

You do not act yourself: a fast controller does. You choose its directive. {choices}

Answer with the name of one directive, and nothing else."""


class SteeredPolicy(Policy):
    def __init__(self, thinker: LanguagePolicy, body: Policy) -> None:
        self.name = f"{body.name} steered by {thinker.name}"
        self.thinker = thinker
        self.body = body
        self.senses = body.senses
        self._own = [body, thinker]
        """The parts that it opens and closes."""

    def settings(self) -> JsonObject:
        return self.body.settings() | self.thinker.settings() | {"steer": self.body.name}

    def greedy(self) -> Policy | None:
        thinker, body = self.thinker.greedy(), self.body.greedy()
        if not (thinker or body):
            return None
        policy = SteeredPolicy(thinker or self.thinker, body or self.body)
        # A part with no greedy form is only lent: this policy plays on with it afterwards.
        policy._own = [part for part in (body, thinker) if part]
        return policy

    async def open(self) -> None:
        for part in self._own:
            await part.open()

    async def close(self) -> None:
        for part in reversed(self._own):
            await part.close()

    def start(self, seat: Seat) -> Player:
        return _SteeredPlayer(self.thinker, self.body.start(seat), seat)


class _SteeredPlayer:
    """Each thought is a conversation of its own: the instructions, and what is seen just then."""

    def __init__(self, thinker: LanguagePolicy, body: Player, seat: Seat) -> None:
        self._thinker, self._body, self._seat = thinker, body, seat
        self._turn = len(seat.past)
        offers = {
            t.name: t.parameters.get("properties", {}).get(ARGUMENT) for t in seat.briefing.tools
        }
        self._tools = {name: schema for name, schema in offers.items() if schema is not None}
        if not self._tools:
            raise UsageError(f"no tool of this environment takes a {ARGUMENT}. Leave out --steer.")
        choices = next(iter(self._tools.values())).get("description", "")
        prompt = _PROMPT.format(instructions=seat.briefing.instructions, choices=choices)
        self._briefing = EnvPrompt(prompt, (), replies=True, max_turns=1)

    async def act(self, steps: Sequence[Step]) -> Decision:
        decision, turn = await self._body.act(steps), self._turn
        self._turn += 1
        due = turn % self._thinker.model_settings.steer_every == 0
        if not (due and steps and decision.calls and decision.calls[0].tool in self._tools):
            return decision
        first, *rest = decision.calls
        arguments = first.arguments | {ARGUMENT: await self._think(steps[-1], turn)}
        return replace(decision, calls=[replace(first, arguments=arguments), *rest])

    async def _think(self, seen: Step, turn: int) -> str:
        settings = self._thinker.model_settings
        talk = Conversation(self._briefing, native=True, pictures=self._thinker.takes_pictures)
        talk.add_observations([seen])
        seed = turn_seed(self._seat.seed, turn)
        exchange = await self._thinker.ask(talk, request_fields(settings), seed)
        self._seat.record(exchange)
        return text_of(exchange)
