import asyncio

import pytest

from rollyard import Store, UsageError, evaluate, language_model
from rollyard.policies.steered import SteeredPolicy
from tests.model_server import ModelServer, says
from tests.models.real_model import one_thread, smol_folder  # noqa: F401
from tests.serving import serving
from tests.support import GUESS, Moves, cli, cli_json

CALM = {"max_steps": 20, "social_directive_chance": 0}


def chosen(episode, argument):
    return [turn.decision.calls[0].arguments.get(argument) for turn in episode.turns]


def test_the_model_thinks_every_few_ticks_and_the_body_obeys_and_it_replays():
    with ModelServer(says("rest"), says("Time to go and explore."), says("???")) as server:
        flags = ("--model", "m", "--inference-url", server.url, "--steer", "scripted")
        options = [f"--set={name}={value}" for name, value in CALM.items()]
        report = cli_json("eval", "terrarium", *flags, "--steer-every", 8, "--seeds", 1, *options)
    episode = Store().episode(report["best_episode"])
    assert chosen(episode, "directive")[::8] == ["rest", "Time to go and explore.", "???"]
    assert chosen(episode, "action")[1:] == ["rest"] * 8 + ["explore"] * 11
    assert (
        server.requests[1]["messages"][-1]["content"] == episode.turns[7].steps[0].observation.text
    )
    assert "not understood" in episode.turns[16].steps[0].observation.text
    assert (report["policy"], report["model"]["calls"]) == ("scripted steered by m", 3)
    assert report["metrics"]["directives_understood"] == pytest.approx(2 / 3)
    assert cli("replay", report["run_id"]).returncode == 0


def test_a_server_plays_it_for_a_caller(tmp_path):
    with ModelServer(says("hide")) as model, serving(tmp_path, "terrarium") as server:
        policy = {"model": "m", "inference_url": model.url, "steer": "scripted"}
        server.rollout("terrarium", config=CALM, policy=policy)
        assert model.count == 2
        refused = server.rollout("terrarium", policy=policy | {"steer": "/etc"}, status=422)
    assert refused["code"] == "unknown_policy"


def test_an_environment_that_takes_no_directive_says_so():
    with ModelServer(says("")) as server, pytest.raises(UsageError, match="Leave out --steer"):
        evaluate(GUESS, language_model("m", inference_url=server.url, steer="random"))


def test_its_greedy_form_leaves_a_shared_body_open():
    class Body(Moves):
        closed = 0

        async def close(self):
            self.closed += 1

    policy = SteeredPolicy(language_model("m", inference_url="http://127.0.0.1:1"), Body())
    asyncio.run(policy.greedy().close())
    assert policy.controller.closed == 0
    asyncio.run(policy.close())
    assert policy.controller.closed == 1


@pytest.mark.usefixtures("one_thread")
def test_a_real_model_steers():
    policy = language_model(f"hf:{smol_folder()}", steer="scripted", max_tokens=4)
    report = evaluate("terrarium", policy, seeds=[0], options={"max_steps": 8})
    episode = Store().episode(report.best_episode)
    [exchange] = episode.exchanges
    said = exchange.response["choices"][0]["message"]["content"]
    assert (report.failed, chosen(episode, "directive")[0]) == (0, said.strip())
    assert said.strip()
