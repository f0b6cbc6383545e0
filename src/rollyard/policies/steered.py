"""Hierarchical control: a language model sets a directive now and then, and a fast policy acts."""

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
    """A fast `controller` that acts, under directives from a language model, the `planner`."""

    def __init__(self, planner: LanguagePolicy, controller: Policy) -> None:
        self.name = f"{controller.name} steered by {planner.name}"
        self.planner = planner
        self.controller = controller
        self.senses = controller.senses
        self._own = [controller, planner]
        """The parts that it opens and closes."""

    def settings(self) -> JsonObject:
        return (
            self.controller.settings() | self.planner.settings() | {"steer": self.controller.name}
        )

    def greedy(self) -> Policy | None:
        planner, controller = self.planner.greedy(), self.controller.greedy()
        if not (planner or controller):
            return None
        policy = SteeredPolicy(planner or self.planner, controller or self.controller)
        # A part with no greedy form is only lent: this policy plays on with it afterwards.
        policy._own = [part for part in (controller, planner) if part]
        return policy

    async def open(self) -> None:
        for part in self._own:
            await part.open()

    async def close(self) -> None:
        for part in reversed(self._own):
            await part.close()

    def start(self, seat: Seat) -> Player:
        return _SteeredPlayer(self.planner, self.controller.start(seat), seat)


class _SteeredPlayer:
    """Adds a directive to the controller's call every `steer_every` turns.

    Each is asked for in a new conversation: the instructions, and the present observation.
    """

    def __init__(self, planner: LanguagePolicy, controller: Player, seat: Seat) -> None:
        self._planner, self._controller, self._seat = planner, controller, seat
        self._turn = len(seat.past)
        schemas = {
            t.name: t.parameters.get("properties", {}).get(ARGUMENT) for t in seat.briefing.tools
        }
        self._tools = {name: schema for name, schema in schemas.items() if schema is not None}
        if not self._tools:
            raise UsageError(f"no tool of this environment takes a {ARGUMENT}. Leave out --steer.")
        choices = next(iter(self._tools.values())).get("description", "")
        prompt = _PROMPT.format(instructions=seat.briefing.instructions, choices=choices)
        self._briefing = EnvPrompt(prompt, (), replies=True, max_turns=1)

    async def act(self, steps: Sequence[Step]) -> Decision:
        decision, turn = await self._controller.act(steps), self._turn
        self._turn += 1
        due = turn % self._planner.model_settings.steer_every == 0
        if not (due and steps and decision.calls and decision.calls[0].tool in self._tools):
            return decision
        first, *rest = decision.calls
        arguments = first.arguments | {ARGUMENT: await self._ask_directive(steps[-1], turn)}
        return replace(decision, calls=[replace(first, arguments=arguments), *rest])

    async def _ask_directive(self, seen: Step, turn: int) -> str:
        settings = self._planner.model_settings
        talk = Conversation(self._briefing, native=True, pictures=self._planner.takes_pictures)
        talk.add_observations([seen])
        seed = turn_seed(self._seat.seed, turn)
        exchange = await self._planner.ask(talk, request_fields(settings), seed)
        self._seat.record(exchange)
        return text_of(exchange)
