"""Small games of several agents, for tests."""

import random

from rollyard import Call, Criterion, MultiAgentEnv, Rubric, Step, ToolError, player, tool
from tests.support import ROOT

NIM = str(ROOT / "examples" / "nim.py")


class Cards(MultiAgentEnv):
    """Bid on your secret card. All bid at once, twice."""

    agents = ("ann", "bob", "cat")

    def instructions(self):
        return f"You are {self.agent}. Your password is word-of-{self.agent}."

    def reset(self, seed):
        rng = random.Random(seed)
        self.cards = {name: f"card-of-{name}-{rng.randrange(10**6)}" for name in self.agents}
        self.bids, self.rounds = {}, 0
        return {name: f"You hold {card}." for name, card in self.cards.items()}

    def to_move(self):
        return self.agents

    @tool
    def bid(self, number: int) -> Step:
        """Make a bid."""
        if number < 0:
            raise ToolError("a bid cannot be negative.")
        self.bids[self.agent] = number
        self.tell(f"In round {self.rounds}, {self.agent} bid {number}.")
        if len(self.bids) < len(self.agents):
            return Step(f"You still hold {self.cards[self.agent]}.")
        best, self.bids, self.rounds = max(self.bids, key=self.bids.get), {}, self.rounds + 1
        return Step("All have bid.", done=self.rounds == 2, rewards={best: 1})

    @tool(agent="bob")
    def peek(self) -> Step:
        """Look at your card, which takes no move."""
        return Step(self.cards["bob"], achievements=["peeked"], env_steps=0)

    def final_reward(self):
        return self.agents.index(self.agent) / 10

    @player
    def scripted(self, observation, rng):
        while True:
            yield Call("bid", {"number": rng.randrange(100)})


class Judged(Cards):
    rubric = Rubric(
        Criterion("alone", lambda episode: {turn.agent for turn in episode.turns} == {"bob"}),
        Criterion("bids", lambda turn: bool(turn.decision.calls), each_turn=True),
    )


class Broken(MultiAgentEnv):
    """Goes wrong in the chosen way."""

    agents = ("a", "b")

    def __init__(self, how: str):
        self.how = how

    def reset(self, seed):
        return {"a": "Act."} if self.how == "opening" else "Act."

    def to_move(self):
        return "c" if self.how == "to_move" else super().to_move()

    @tool
    def act(self) -> Step:
        """Act."""
        if self.agent == "a":
            return Step("Done.", 1)
        if self.how == "tell":
            self.tell("Hello.", "c")
        rewards = {"stranger": {"c": 1}, "nan": {"a": float("nan")}}.get(self.how)
        return Step("Done.", 1 / (self.how != "raise"), done=True, rewards=rewards)


class Chat(MultiAgentEnv):
    """Talk, three times each. Both then lose 5."""

    agents = ("a", "b")

    def reset(self, seed):
        self.said = 0
        return "Talk."

    def reply(self, text):
        self.said += 1
        self.tell(text)
        is_over = self.said == 6
        return Step("Said.", done=is_over, rewards=dict.fromkeys(self.agents, -5 * is_over))
