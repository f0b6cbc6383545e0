"""Any TextArena game, played by plain replies: `textarena:TicTacToe-v0`."""

import re
from random import Random
from typing import Any

import textarena as ta  # type: ignore[import-untyped]

from rollyard.core.multi_agent import MultiAgentEnv
from rollyard.core.step import Observation, Step
from rollyard.core.tools import Script, player
from rollyard.core.wasted_turns import on_wasted_turn
from rollyard.envs.global_state import GlobalState
from rollyard.envs.textarena_games import settled, started

MOST_INVALID_MOVES = 10
"""How many in a row forfeit a game, such as Santorini, that would ask again for ever."""

_MOVE = re.compile(r"(?<=.)\[[^\[\]]+\]")
"""Anything in brackets but the name of a sender, which starts a line."""
_KINDS = ta.ObservationType
_ACTIONS_AND_WARNINGS = {_KINDS.PLAYER_ACTION, _KINDS.GAME_ADMIN}
_HIDDEN_BY = {
    ta.wrappers.GameBoardObservationWrapper: {*_KINDS} - {_KINDS.PROMPT, _KINDS.GAME_BOARD},
    ta.wrappers.GameMessagesObservationWrapper: _ACTIONS_AND_WARNINGS,
    ta.wrappers.GameMessagesAndCurrentBoardObservationWrapper: _ACTIONS_AND_WARNINGS,
}
"""What each wrapper keeps from a player. They are not called, as each retells the whole game."""


class TextArena(MultiAgentEnv):
    """Options go to `textarena.make`. `num_players` seats a game that takes several counts."""

    version = "1"
    isolation = "inline"
    max_turns = 1000

    def __init__(self, id: str, num_players: int | None = None, **options: Any) -> None:
        self.setup = settled(id, num_players, options)
        self.agents = [str(seat) for seat in range(self.setup.players)]

    def instructions(self) -> str:
        return (
            f"You are Player {self.agent} in TextArena's {self.setup.id}. The first message gives "
            "the rules. Your whole reply is your move, so write it in the form that they ask for."
        )

    def reset(self, seed: int) -> Any:
        self.globals, self.hidden, self.invalid_moves = GlobalState(seed), set[object](), 0
        with self.globals.active():
            self.wrapped = self.game = started(self.setup, seed)
            while isinstance(self.game, ta.Wrapper):
                self.hidden |= _HIDDEN_BY.get(type(self.game), set())
                self.game = self.game.env
            return {seat: self._news(seat) for seat in self.agents}

    def to_move(self) -> str:
        return str(self.game.state.current_player_id)

    def reply(self, text: str) -> Step:
        with self.globals.active():
            turn = self.game.state.turn
            done, _ = self.wrapped.step(text)
            if done:
                return self._ending()
            mover = self.to_move()
            has_erred = self.game.state.game_info[int(self.agent)]["invalid_move"]
            is_stuck = has_erred and (mover, self.game.state.turn) == (self.agent, turn)
            self.invalid_moves = self.invalid_moves + 1 if is_stuck else 0
            if self.invalid_moves >= MOST_INVALID_MOVES:
                return self._forfeit()
            news = self._news(mover) or "It is your turn."
        if mover == self.agent:
            return Step(news)
        self.tell(news, mover)
        return Step("")

    @on_wasted_turn
    def play_empty_move(self) -> Step:
        step = self.reply("")
        step.observation.text = f"An empty move was played.\n{step.observation.text}".strip()
        return step

    @player
    def random(self, observation: Observation, rng: Random) -> Script:
        """Draw from the last line that quoted moves, which in many games lists the legal ones."""
        moves = ["[0]"]
        while True:
            quoted = map(_MOVE.findall, reversed(observation.text.splitlines()))
            moves = next(filter(None, quoted), moves)
            observation = yield rng.choice(moves)

    def _news(self, seat: str) -> str:
        """Return the messages that the game has sent a seat since it last heard any."""
        state, own = self.game.state, int(seat)
        if seat == self.to_move() and not state.done:
            _, messages = self.game.get_observation()  # Some games add to it here.
        else:
            messages, state.observations[own] = state.observations[own], []
        return "\n".join(
            f"[{state.role_mapping.get(sender, f'Player {sender}')}] {message}"
            for sender, message, kind in messages
            if kind not in self.hidden and (sender, kind) != (own, _KINDS.PLAYER_ACTION)
        )

    def _ending(self) -> Step:
        rewards, info = self.wrapped.close()
        paid, last = {}, {}
        for at, seat in enumerate(self.agents):
            reward, reason = (rewards or {}).get(at, 0), info[at].get("reason") or ""
            if isinstance(reward, str):
                # Countdown and three others give an invalid move's reward and reason swapped.
                reward, reason = reason.removeprefix("Invalid Move: "), reward
            paid[seat] = float(reward)
            last[seat] = f"{self._news(seat)}\n[GAME] The game is over. {reason}".strip()
        for seat in self.others:
            self.tell(last[seat], seat)
        return Step(last[self.agent], done=True, rewards=paid)

    def _forfeit(self) -> Step:
        self.tell(f"Player {self.agent} forfeits the game.")
        shares = {seat: 1 / len(self.others) for seat in self.others}
        return Step("You forfeit the game, by invalid moves.", -1.0, done=True, rewards=shares)
