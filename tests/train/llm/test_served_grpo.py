"""GRPO in an environment that `rollyard serve` plays."""

import pytest

import rollyard
from rollyard import Call, Store, UsageError
from rollyard.core.policy import Decision
from rollyard.core.record import Result
from rollyard.train.llm import env_source
from rollyard.util.aio import run_blocking
from tests.models.real_model import one_thread  # noqa: F401
from tests.serving import KEY, serving
from tests.train.llm.support import (
    DEPOT,
    game,
    own,
    torch,
    trainer_of,
)

pytestmark = pytest.mark.usefixtures("one_thread", "frozen_heap")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    envs = own("Echo"), own("Brittle"), game("Errands"), game("FlakyScore"), DEPOT
    with serving(tmp_path_factory.mktemp("server"), *envs) as server:
        yield server


@pytest.mark.parametrize("env", ["Echo", "Brittle"])
def test_a_served_environment_gives_the_same_tokens_and_returns_as_a_local_one(server, parrot, env):
    found = []
    for name, where in ((own(env), {}), (env, {"base_url": server.url, "api_key": KEY})):
        inputs = rollyard.grpo_inputs(name, **where)
        trainer = trainer_of(parrot, inputs, max_completion_length=1)
        torch.manual_seed(1)
        rows = inputs["rollout_func"](["seed 3", "seed 3", "seed 4", "seed 4"] * 2, trainer)
        found.append({name: rows[name] for name in rows if name != "episode_id"})
    assert found[0] == found[1]
    assert len({*found[0]["episode_return"]}) > 1
    with pytest.raises(UsageError, match="cannot set 'outages'"):
        rollyard.grpo_inputs("Brittle", options={"outages": 1}, base_url=server.url, api_key=KEY)


async def played(source, decisions, max_turns):
    async with (await source).open() as new_session:
        session = new_session(Result(run_id="it", seed=2), None, max_turns)
        seen = [await session.open(), session.briefing]
        for decision in decisions:
            seen += [] if session.over else [await session.step(decision)]
        result = (await session.finish()).result
    return seen, result.turns, result.unusable, result.ending, round(result.total_reward, 9)


@pytest.mark.parametrize("max_turns", [None, 2])
@pytest.mark.parametrize(
    ("env", "decisions"),
    [
        (
            game("Errands"),
            [
                Decision([Call("add", {"number": n}) for n in range(6)]),
                Decision(unusable="broken_call"),
                Decision([Call("nope"), Call("add", {"number": 1})]),
                Decision([Call("add")]),
            ],
        ),
        (DEPOT, [Decision([Call("find", {"item": x})]) for x in ("x", "fan")] + [Decision()]),
    ],
)
def test_a_served_turn_is_a_whole_reply_as_a_local_one_is(server, env, decisions, max_turns):
    name = "Depot" if env == DEPOT else "Errands"
    sources = (
        env_source.served(name, {}, None, rollyard.AsyncClient(server.url, KEY)),
        env_source.local(env, {}, None, None),
    )
    there, here = (run_blocking(played(each, decisions, max_turns)) for each in sources)
    assert there == here


def test_a_served_turn_takes_a_chat_replys_calls_and_refuses_a_misnamed_field(server):
    session = server.session("Errands")
    calls = [{"id": "a", "function": {"name": "add", "arguments": '{"number": 3}'}}]
    assert "tool_calls" in session("turn", 422, tool_calls=calls)["message"]
    played = session("turn", calls=calls)
    assert (played["reward"], played["info"]["turn"]) == (3, 1)
    assert session("turn", calls=None)["reward"] == -0.5


def test_a_fault_in_the_servers_scoring_is_played_again(server, parrot):
    inputs = rollyard.grpo_inputs("FlakyScore", base_url=server.url, api_key=KEY, run_id="it")
    rows = inputs["rollout_func"](["seed 0"] * 2, trainer_of(parrot, inputs))
    assert rows["episode_return"] == [1, 1]
    assert Store().report("it").failures["server_failed"].count == 1


def test_a_crash_of_a_served_opponent_is_not_blamed_on_the_model(tmp_path, gamer):
    with serving(tmp_path, game("Shouting"), "--role", "second=clumsy") as server:
        inputs = rollyard.grpo_inputs("Shouting", base_url=server.url, api_key=KEY, run_id="it")
        trainer = trainer_of(gamer, inputs, max_completion_length=1)
        with pytest.raises(rollyard.Fault, match="each episode of a batch failed"):
            inputs["rollout_func"](["seed 0"] * 2, trainer)
    assert Store().report("it").failures["server_failed"].count == 6
