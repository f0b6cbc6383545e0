import json
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from rollyard import evaluate
from tests.model_server import HANG, ModelServer, calls, error, says
from tests.serving import HEADERS, KEY, serving
from tests.support import Dice, until

ROLL = calls(("roll", {"bonus": 0}))
TURN = ["agent", "env"]


def at(model, **config):
    return {"model": "m", "inference_url": model.url, "retries": 0, **config}


def test_no_ops_play_one_episode_to_its_end_as_eval_does(server):
    reply = server.rollout("THREADDICE", 4, policy="scripted", run_id="whole")
    [local] = evaluate(Dice, "scripted", seeds=[4]).results()
    [trajectory] = reply["trajectories"]
    assert reply["metrics"]["episode_returns"] == [local.total_reward]
    assert sum(step["reward"] for step in trajectory["steps"]) == pytest.approx(local.total_reward)
    assert [step["done"] for step in trajectory["steps"]] == [False] * 4 + [True]
    assert trajectory["steps"][0]["obs"] == {"seed": 4, "text": "Roll."}
    assert (reply["aborted"], reply["ops_executed"]) == (False, 10)
    assert server.store.episode(trajectory["env_id"]).result.total_reward == local.total_reward


@pytest.mark.parametrize(
    ("more", "lengths", "executed", "aborted"),
    [
        ({"ops": TURN * 5}, [2, 2, 1], 10, False),
        ({"ops": TURN * 4}, [2, 2], 8, False),
        ({"ops": TURN * 5, "on_done": "terminate"}, [2], 4, False),
        ({"ops": [*TURN, "agent"]}, [1], 3, False),
        ({"ops": TURN * 5, "safety": {"max_ops": 6}}, [2, 1], 6, True),
        ({"safety": {"max_ops": 3}}, [1], 3, True),
        ({"ops": [{"action": {"bonus": 1}}] * 3}, [2, 1], 3, False),
    ],
)
def test_ops_go_on_through_the_next_seeds_until_they_run_out(
    server, more, lengths, executed, aborted
):
    reply = server.rollout("ThreadDice", 8, {"rolls": 2}, **{"on_done": "next_seed"} | more)
    assert [each["length"] for each in reply["trajectories"]] == lengths
    assert [each["final"]["seed"] for each in reply["trajectories"]] == [8, 9, 10][: len(lengths)]
    assert (reply["ops_executed"], reply["aborted"]) == (executed, aborted)
    returns = reply["metrics"]["episode_returns"]
    assert reply["metrics"]["mean_return"] == pytest.approx(sum(returns) / len(returns))


def test_reset_plays_the_same_seed_again_with_other_randomness(server):
    reply = server.rollout("ThreadDice", 8, {"rolls": 2}, ops=TURN * 6)
    assert [each["final"]["seed"] for each in reply["trajectories"]] == [8, 8, 8]
    assert len(set(reply["metrics"]["episode_returns"])) == 3


def test_a_long_full_trace_is_streamed_whole(server):
    record = {"return_trace": True, "trace_format": "full"}
    with ModelServer(ROLL) as model:
        trace = server.rollout("ThreadDice", 0, {"rolls": 60}, at(model), record=record)["trace"]
    steps = trace["session_time_steps"]
    assert trace["event_history"] == [event for step in steps for event in step["events"]]
    sent = [len(step["events"][0]["call_records"][0]["input_messages"]) for step in steps]
    assert sent == [len(each["messages"]) for each in model.requests]


def test_given_actions_stop_at_the_end_of_their_episode(server):
    reply = server.rollout("ThreadDice", 8, {"rolls": 2}, ops=[{"action": {"bonus": 1}}] * 5)
    assert ([each["length"] for each in reply["trajectories"]], reply["ops_executed"]) == ([2], 2)


@pytest.mark.parametrize(
    ("ops", "asked", "turns"),
    [
        ("agent", 1, 0),
        ("agent env env", 1, 1),
        ("env agent env", 1, 1),
        ("agent agent env policy env env agent", 3, 2),
    ],
)
def test_ops_may_come_in_any_order(server, ops, asked, turns):
    with ModelServer(ROLL) as model:
        record = {"return_trace": True, "trace_format": "full"}
        reply = server.rollout("ThreadDice", policy=at(model), ops=ops.split(), record=record)
    assert (model.count, reply["metrics"]["num_steps"]) == (asked, turns)
    assert (reply["ops_executed"], reply["aborted"]) == (len(ops.split()), False)
    assert (reply["metrics"]["details"]["episodes"][0]["episode_id"] is None) == (not turns)


def test_a_step_limit_truncates_even_inside_a_call(server):
    ops = [{"action": {"actions": ["noop"] * 9}}] * 2
    config = {"env_params": {"max_steps_per_episode": 4}, "difficulty": "easy"}
    reply = server.rollout("crafter", 0, config, ops=ops, on_done="terminate")
    [trajectory] = reply["trajectories"]
    assert trajectory["final"]["observation"]["num_steps_taken"] == 4
    assert trajectory["steps"][-1]["truncated"]
    assert reply["pipeline_metadata"]["ignored_config"] == ["difficulty"]
    assert server.rollout("guess", 1, {"max_steps_per_episode": 2})["metrics"]["num_steps"] == 2


def test_the_time_limit_aborts_and_keeps_what_was_done(server):
    with ModelServer(ROLL, HANG) as model:
        reply = server.rollout("ThreadDice", policy=at(model), safety={"max_time_s": 2})
    assert (reply["aborted"], reply["metrics"]["episode_returns"]) == (True, [4])


def test_the_policy_config_reaches_the_model_and_its_url_comes_back(server):
    with ModelServer(ROLL, key="sk-Ca11erKey0099") as model:
        url = model.url.removesuffix("/v1") + "/openai?cid=trace_1&shard=2"
        config = at(model, inference_url=url, api_key="sk-Ca11erKey0099", temperature=0.5)
        config |= {"extra_headers": {"X-Team": "blue"}, "max_llm_calls": 2, "unheard_of": 1}
        reply = server.rollout("ThreadDice", policy=config | {"max_completion_tokens": 9})
    assert model.paths == ["/openai/v1/chat/completions?cid=trace_1&shard=2"] * 2
    request = model.requests[0]
    assert (request["temperature"], request["max_completion_tokens"]) == (0.5, 9)
    assert (model.headers[0]["X-Team"], "seed" in request) == ("blue", False)
    used = reply["pipeline_metadata"]["inference_url"]
    assert used == model.url.removesuffix("/v1") + model.paths[0]
    assert [s["info"]["meta"]["inference_url"] for s in reply["trajectories"][0]["steps"]] == [
        used
    ] * 2
    assert reply["trace_correlation_id"] == "trace_1"


@pytest.mark.parametrize("address", ["/proxy", "{url}/proxy/v1", None])
def test_the_servers_own_proxy_is_an_inference_url(server, provider, address):
    provider.answers = [says("Paris")]
    config = {"model": "gpt-5-mini", "provider": "openai", "max_tokens": 5, "temperature": 0}
    config["inference_url"] = address and address.format(url=server.url)
    assert server.rollout("quiz", policy=config)["metrics"]["outcome_score"] == 1
    assert provider.requests[0]["max_completion_tokens"] == 16000
    groq = config | {"inference_url": "/proxy/groq"}
    assert server.rollout("quiz", policy=groq, status=503)["code"] == "missing_provider_key"


def test_a_failed_rollout_is_a_502_and_is_kept_as_failed(server):
    with ModelServer(ROLL, error(500, "Out of order.")) as model:
        failed = server.rollout("ThreadDice", policy=at(model), status=502)
    assert (failed["code"], "Out of order" in failed["message"]) == ("server_error", True)
    result = server.store.episode(failed["episode_id"]).result
    assert (result.status, result.total_reward, result.turns) == ("failed", None, 1)
    assert server.rollout("faulty", 1, {"how": "nan"}, status=502)["code"] == "bad_reward"


def test_a_refused_key_is_named_by_its_field(server):
    with ModelServer(ROLL, key="another") as model:
        failed = server.rollout("ThreadDice", policy=at(model, api_key="wrong"), status=502)
    assert "Set policy.config.api_key" in failed["message"]


def test_rollouts_of_one_seed_are_repeats_and_other_settings_another_run(server):
    ids = [
        server.rollout("ThreadDice", 1, config, run_id="a group/1")["trajectories"][0]["env_id"]
        for config in ({}, {}, {"rolls": 1})
    ]
    assert ids[:2] == ["a-group-1/1", "a-group-1/1/1"]
    assert server.store.run(ids[2].split("/")[0]).settings.options["rolls"] == 1


def test_step_rewards_follow_the_formula(server):
    # Seed 19 rolls 6, 1, 5, 1, 5: one achievement, at the first of five decisions.
    asked = {"enabled": True, "mode": "decision_stepwise", "step_beta": 0.5, "indicator_lambda": 2}
    record = {"config": {"step_rewards": asked}}
    for reply in (
        server.rollout("ThreadDice", 19, {"step_rewards": asked}),
        server.rollout("ThreadDice", 19, record=record),
    ):
        rewards = reply["metrics"]["details"]["decision_rewards"]
        assert [each["reward"] for each in rewards] == [4, 1.5, 1, 0.5, 0]
        first = {"decision_index": 1, "indicator_i": 1, "achievements_count": 1, "total_steps": 5}
        assert rewards[0] == first | {"reward": 4}
        assert [*map(json.loads, reply["branches"]["decision_rewards"])] == rewards


def test_variables_set_the_weights_and_where_episodes_go(tmp_path):
    variables = {"STEP_BETA": "1", "TRACE_RL": "0", "TASKAPP_SFT_OUTPUT_DIR": "sft"}
    with serving(tmp_path, "tests.support:Dice", **variables) as server, ModelServer(ROLL) as model:
        config = {"step_rewards": {"enabled": True, "step_beta": 9}}
        assert server.rollout(None, 19, config, at(model))["metrics"]["events_score"] == 10
        server.rollout(None, 19, policy="scripted")
    assert server.store.runs() == []
    [file] = (tmp_path / "sft").iterdir()
    said, told = map(json.loads, file.read_text().splitlines())
    assert said["messages"] == [*model.requests[-1]["messages"], ROLL["choices"][0]["message"]]
    assert said["tools"] == told["tools"] == model.requests[0]["tools"]
    assert [each["role"] for each in told["messages"]] == [
        each["role"] for each in said["messages"]
    ]


def test_a_caller_that_hangs_up_cancels_its_rollout(server):
    with ModelServer(ROLL, HANG) as model:
        body = {
            "run_id": "left",
            "env": {"env_name": "ThreadDice"},
            "policy": {"config": at(model)},
        }
        with pytest.raises(httpx.ReadTimeout):
            server.http.post("/rollout", json=body, timeout=2)
        until(lambda: server.store.tally("left").episodes and not model._in_hand)
    assert server.store.episode("left/0").result.failure.cause == "cancelled"
    until(lambda: server.gauge("rollouts_running") == 0)


def test_overload_waits_in_a_bounded_queue_and_sigterm_lets_rollouts_finish(tmp_path):
    flags = ("--max-rollouts", 1, "--max-queue", 1, "--set", "pause=0.5")
    with (
        serving(tmp_path, "tests.support:ThreadDice", *flags) as server,
        ThreadPoolExecutor() as pool,
    ):
        session = server.session("ThreadDice")
        session("step", action={"bonus": 0})
        running = [pool.submit(server.rollout, None) for _ in range(2)]
        until(lambda: server.gauge("rollouts_queued") == 1)
        assert server.rollout(None, status=503)["code"] == "overloaded"
        server.process.send_signal(signal.SIGTERM)
        assert [each.result()["aborted"] for each in running] == [False, False]
        assert server.process.wait(30) == 0
    endings = [r.ending for run in server.store.runs() for r in server.store.results(run.id)]
    assert sorted(endings) == ["abandoned", "done", "done"]


def test_a_model_that_never_answers_is_a_failure_and_an_unplayed_episode_is_not_counted(server):
    late = {"safety": {"max_time_s": 2}, "ops": TURN * 9}
    with ModelServer(ROLL, HANG) as model:
        reply = server.rollout("ThreadDice", 0, {"rolls": 1}, at(model), **late)
        failed = server.rollout("ThreadDice", policy=at(model), status=502, **late)
    assert (reply["aborted"], reply["metrics"]["episode_returns"]) == (True, [4])
    assert failed["code"] == "request_timeout"
    assert server.rollout("ThreadDice", safety={"max_ops": 1}, status=422)["code"] == "bad_ops"


def test_our_key_never_goes_to_a_provider_and_a_callers_own_does(server, provider):
    provider.key = None
    ours = {"model": "m", "provider": "openai", "api_key": KEY, "extra_headers": HEADERS}
    server.rollout("quiz", policy=ours)
    echoed = server.rollout("quiz", policy=ours | {"inference_url": f"/proxy?k={KEY}"})
    assert KEY not in f"{provider.headers}{echoed}"
    server.rollout("quiz", policy=ours | {"inference_url": "/proxy", "api_key": "sk-Mine12345678"})
    assert provider.headers[-1]["Authorization"] == "Bearer sk-Mine12345678"


@pytest.mark.parametrize(("grace", "signals"), [(1, [signal.SIGTERM]), (600, [signal.SIGINT] * 2)])
def test_a_rollout_that_outlasts_the_server_is_answered_and_kept(tmp_path, grace, signals):
    served = serving(tmp_path, "tests.support:Dice", "--grace-seconds", grace)
    with served as server, ModelServer(HANG) as model, ThreadPoolExecutor() as pool:
        server.session("dice")("step", action={"bonus": 0})
        running = pool.submit(server.rollout, None, policy=at(model), status=503)
        until(lambda: model.count)
        for each in signals:
            server.process.send_signal(each)
            until(lambda: "Waiting up to" in server.log())
        assert running.result()["code"] == "shutting_down"
        server.process.wait(30)
    endings = [r.ending for run in server.store.runs() for r in server.store.results(run.id)]
    assert sorted(endings) == ["abandoned", "cancelled"]


@pytest.mark.parametrize("name", ["Authorization", "authorization", "AUTHORIZATION"])
@pytest.mark.parametrize("proxied", [False, True])
def test_an_authorization_header_wins_over_an_api_key(server, provider, name, proxied):
    def sent(api_key, header):
        config = at(model, api_key=api_key, extra_headers={name: header})
        server.rollout("quiz", policy=config | ({"inference_url": "/proxy"} if proxied else {}))
        assert KEY not in str(model.headers)
        return {k.lower(): v for k, v in model.headers[-1].items()}["authorization"]

    provider.key = None
    with ModelServer(says("4")) as other:
        model = provider if proxied else other
        assert sent("sk-Key123456789", "Bearer sk-Header123456") == "Bearer sk-Header123456"
        assert sent(KEY, "Bearer sk-Header123456") == "Bearer sk-Header123456"
        for useless in (f"Bearer {KEY}", " "):
            assert sent("sk-Key123456789", useless) == "Bearer sk-Key123456789"


def test_a_callers_header_pays_for_a_provider_that_the_server_has_no_key_for(tmp_path):
    with (
        ModelServer(calls(("roll", {"bonus": 0})), key="sk-Header123456") as model,
        serving(tmp_path, "tests.support:Dice", GROQ_BASE_URL=model.url) as server,
    ):
        headers = {"Authorization": "Bearer sk-Header123456"}
        config = {"model": "m", "provider": "groq", "api_key": KEY, "extra_headers": headers}
        assert server.rollout(None, policy=config, ops=TURN)["metrics"]["num_steps"] == 1
