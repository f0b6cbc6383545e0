from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from rollyard import Env, Step, evaluate, tool
from tests.support import GUESS, comparable


@dataclass
class Pair:
    left: bool
    right: tuple[int, str]


class Picky(Env):
    isolation = "inline"

    def reset(self, seed):
        return ""

    @tool
    def take(
        self,
        between: Annotated[int, Field(gt=3, lt=6)],
        below: Annotated[int, Field(le=-500, multiple_of=7)],
        share: Annotated[float, Field(ge=0, le=1)],
        word: Annotated[str, Field(min_length=12)],
        few: Annotated[list[Literal["a", "b"]], Field(max_length=2)],
        either: Pair | None,
        table: dict[str, int],
    ):
        return ""

    @tool(quits=True)
    def give_up(self):
        return Step("", done=True)

    def reply(self, text):
        return Step("")


def test_random_calls_are_valid_and_never_give_up():
    report = evaluate(Picky, "random", seeds=[0], max_turns=400)
    [episode] = comparable(report.run.id)
    assert (episode.result.turns, episode.result.unusable) == (400, {})
    replies = Counter(turn.decision.reply is not None for turn in episode.turns)
    assert 150 < replies[True] < 250


def test_its_draws_come_from_the_seed_and_the_repeat_but_not_the_environments():
    report = evaluate(GUESS, "random", seeds="0-49", repeats=2, max_turns=1)
    guesses = [e.turns[0].decision.calls[0].arguments["number"] for e in comparable(report.run.id)]
    assert guesses[::2] != guesses[1::2]
    assert report.mean_return < 0.1
