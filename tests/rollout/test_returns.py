from dataclasses import dataclass

import numpy as np
import pytest
from pydantic import BaseModel

from rollyard import Call, Env, Step, tool
from tests.support import episode_of


class Box(BaseModel):
    size: int


@dataclass
class Pair:
    a: int
    b: str


def played(value, move=Call("look")):  # noqa: B008
    class Shop(Env):
        def reset(self, seed):
            return {"open": True}

        @tool
        def look(self):
            return value

        def reply(self, text):
            return value

    return episode_of(Shop, move)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"stock": np.int64(3), "name": "é"}, '{"stock":3,"name":"é"}'),
        ([], "[]"),
        (3, "3"),
        (False, "false"),
        (np.arange(2), "[0,1]"),
        (Box(size=1), '{"size":1}'),
        ([Pair(1, "x")], '[{"a":1,"b":"x"}]'),
        (Step({"a": 1}, reward=0), '{"a":1}'),
    ],
)
def test_data_from_a_tool_is_shown_as_json(value, text):
    episode = played(value)
    assert (episode.opening.text, episode.result.total_reward) == ('{"open":true}', 0)
    assert episode.turns[0].steps[0].observation.text == text


@pytest.mark.parametrize(
    ("value", "move"),
    [
        (None, Call("look")),
        (("Seen.", 1.0, True), Call("look")),
        ([Step("")], Call("look")),
        (1.0, "Hi"),
    ],
)
def test_what_may_have_been_meant_as_a_reward_is_refused(value, move):
    failure = played(value, move).result.failure
    assert (failure.cause, "text" in failure.message) == ("bad_return", True)
