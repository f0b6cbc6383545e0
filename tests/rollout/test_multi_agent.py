"""Several agents in one episode: turns, views, faults, and all that is done with their record."""

import base64
import csv
import json
import re
import shlex
import sys
import zlib
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

from rollyard import (
    Call,
    Decision,
    Store,
    UsageError,
    check,
    compare,
    create_app,
    evaluate,
    export,
)
from rollyard.rollout.replay import replay
from rollyard.util.aio import run_blocking
from tests.games import NIM, Broken, Cards, Chat, Judged
from tests.model_server import ModelServer, calls, error, says
from tests.runs.test_resume import SPENT
from tests.serving import KEY, serving
from tests.support import GUESS, ROOT, Moves, cli, cli_json, comparable

CARDS = "tests.games:Cards"


def take(count):
    return Call("take", {"count": count})


def bid(number):
    return Call("bid", {"number": number})


def nim_model(body):
    """The model `good` plays perfectly, and any other always takes one."""
    sticks = int(re.findall(r"\d+", body["messages"][-1]["content"])[-1])
    reply = calls(("take", {"count": (sticks % 4 or 1) if body["model"] == "good" else 1}))
    reply["choices"][0]["message"]["tool_calls"][0]["id"] = f"call_{sticks}"
    return reply


def lines(file):
    return [*map(json.loads, Path(file).read_text().splitlines())]


def test_two_models_play_a_zero_sum_game_that_replays_forks_and_exports(monkeypatch, store):
    with ModelServer(nim_model) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "stand-in")
        seats = "--role", "first=openai:poor", "--policy", "openai:good"
        report = cli_json("eval", NIM, *seats, "--price", "1/1", "--run-id", "r")
        forked = cli_json("fork", "r/0", "--turn", 1, "--policy", "openai:good", "--run-id", "f")
    assert (report["mean_return"], report["settings"]["agent"]) == (1, "second")
    assert report["agents"]["first"]["mean_return"] == -1
    assert [each["returns"] for each in report["results"]] == [{"first": -1, "second": 1}] * 10
    assert [used["cost"] is None for used in report["usage"].values()] == [True, False]
    assert [*report["usage"]] == ["first", "second"]
    assert store.episode("f/0").turns[0].decision == store.episode("r/0").turns[0].decision
    assert sum(forked["results"][0]["returns"].values()) == 0
    assert (cli_json("replay", "r")["same"], cli_json("replay", "f")["same"]) == (10, 1)
    assert export("r", "sft", "wins.jsonl", agent="second", min_return=1) == 10
    asked = [body["messages"] for body in server.requests if body["model"] == "good"]
    assert all(line["messages"][:-1] in asked for line in lines("wins.jsonl"))
    with pytest.raises(UsageError, match="passes the filters"):
        export("r", "sft", "wins.jsonl", agent="first", min_return=1)


def test_the_policy_fills_every_seat_and_each_agents_wins_are_its_own(store):
    report = evaluate(NIM, "random", seeds="0-29", run_id="r")
    assert report.agents["first"].value == report.mean_return == -report.agents["second"].value
    wins = [export("r", "jsonl", name, agent=name, min_return=1) for name in ("first", "second")]
    assert (sum(wins), min(wins) > 0) == (30, True)
    assert {t["decision"]["agent"] for e in lines("second") for t in e["turns"]} == {"second"}
    export("r", "csv", "rows.csv")
    rows = [*csv.DictReader(Path("rows.csv").read_text("utf-8-sig").splitlines())]
    assert sum(row["return.second"] == "1.0" for row in rows) == wins[1]
    assert store.report("r", agent="second").mean_return == report.agents["second"].value
    assert "of second" in cli("show", "r").stdout
    assert "turn 2, second" in cli("show", "r/0").stdout
    assert "first" not in cli("show", "r/0", "--agent", "second").stdout
    assert "Did you mean 'second'" in cli("show", "r", "--agent", "secnd").stderr


def test_compare_gives_each_agents_difference():
    evaluate(NIM, "random", seeds="0-29", run_id="a")
    evaluate(NIM, "random", seeds="0-29", run_id="b", roles={"second": "scripted"})
    found = compare("a", "b")
    assert found.agents["second"].difference.value == -found.returns.difference.value > 0
    assert compare("a", "b", agent="second").returns == found.agents["second"]
    assert "second's policy was random, and is now scripted" in found.changes


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_no_request_holds_anothers_secret_or_its_bid_of_the_same_round(api):
    with ModelServer(calls(("bid", {"number": -1})), calls(("bid", {"number": 7}))) as server:
        evaluate(Cards, server.policy(api=api), seeds=[0], run_id="r")
    assert server.count == 7
    for at, body in enumerate(map(json.dumps, server.requests)):
        [name] = {*re.findall(r"(?:card|word)-of-(\w+)", body)}
        assert ("peek" in body) == (name == "bob")
        assert "In round 1" not in body
        assert body.count("In round 0") == (2 if at > 3 else 0)


def test_a_view_is_what_its_model_was_sent(store):
    with ModelServer(calls(("bid", {"number": 7}))) as server:
        evaluate(Cards, server.policy(), seeds=[0], run_id="r")
    for name in Cards.agents:
        view = store.episode("r/0", agent=name)
        shown = [view.opening.text, view.turns[0].steps[0].observation.text]
        last = view.exchanges[-1]
        assert [m["content"] for m in last.request["messages"][1::2]] == shown
        assert ([each.agent for each in view.exchanges], last.parent) == ([name] * 2, 0)
        assert view.turns[-1].steps[-1].done


def test_any_play_replays_and_each_view_adds_up_to_its_return(store):
    move = st.sampled_from([bid(1), bid(5), bid(-1), Call("peek"), "words", [bid(2), bid(3)]])
    moves = st.lists(move | st.just(Decision(unusable="no_call")), max_size=6)

    @settings(max_examples=40)
    @given(st.tuples(moves, moves, moves), st.sampled_from(Cards.agents))
    def play(scripts, own):
        roles = {name: Moves(*each) for name, each in zip(Cards.agents, scripts, strict=True)}
        [result] = evaluate(CARDS, roles.pop(own), roles=roles, seeds=[0]).results()
        assert result.total_reward == result.returns[own]
        for name, total in result.returns.items():
            view = store.episode(result.id, agent=name)
            paid = sum(turn.reward for turn in view.turns) + view.result.end_reward
            assert (paid, view.result.turns) == (pytest.approx(total), len(view.turns))
        assert run_blocking(differences(result.run_id)) == [None]

    async def differences(run_id):
        return [each async for each in replay(store, run_id)]

    play()


@pytest.mark.parametrize("seat", ["first", "second"])
@pytest.mark.parametrize("moves", [(), ("junk",) * 9, (take(7),) * 9])
def test_an_agent_that_stops_or_sends_junk_loses(seat, moves):
    other = {"first": "second", "second": "first"}[seat]
    for policy, roles in ((Moves(*moves), {other: "random"}), ("random", {seat: Moves(*moves)})):
        [result] = evaluate(NIM, policy, roles=roles, seeds=[0]).results()
        assert result.returns == {seat: -1, other: 1}


def test_a_second_call_is_not_played_in_the_others_turn(store):
    evaluate(NIM, Moves([take(1), take(3)]), roles={"second": "scripted"}, seeds=[0], run_id="r")
    first, second, *_ = store.episode("r/0").turns
    assert ([step.refused for step in first.steps], second.agent) == (
        [None, "not_your_turn"],
        "second",
    )


def test_a_fault_in_one_seat_fails_the_episode_for_all(store):
    with ModelServer(error(500, "Down.")) as server:
        report = evaluate(NIM, "scripted", roles={"second": server.policy(retries=0)}, seeds=[0])
    [result] = report.results()
    assert (result.returns, report.agents) == ({"first": None, "second": None}, {})
    assert (result.failure.cause, result.failure.message[:10]) == ("server_error", "for second")


@pytest.mark.parametrize("how", ["raise", "opening", "to_move", "tell", "stranger", "nan"])
def test_an_authors_mistake_fails_the_episode(how):
    [result] = evaluate(Broken, "random", options={"how": how}, seeds=[0]).results()
    cause = {"raise": "tool_error", "nan": "bad_reward"}.get(how, "bad_return")
    assert (result.failure.cause, {*result.returns.values()} <= {None}) == (cause, True)


@pytest.mark.parametrize(
    "choices", [{"isolation": "process"}, {"isolation": "inline"}, {"parallel": 1}]
)
def test_isolation_and_parallelism_change_nothing(choices):
    evaluate(CARDS, "scripted", roles={"bob": "random"}, seeds="0-3", run_id="a")
    evaluate(CARDS, "scripted", roles={"bob": "random"}, seeds="0-3", run_id="b", **choices)
    assert comparable("a") == comparable("b")


def test_a_resumed_game_pays_for_no_call_twice_and_keeps_its_roles():
    with ModelServer(*[nim_model] * 3, SPENT, nim_model) as server:
        choices = {"roles": {"first": server.policy(model="good")}, "seeds": [0], "run_id": "r"}
        with pytest.raises(Exception, match="quota"):
            evaluate(NIM, server.policy(), **choices)
        assert evaluate(NIM, server.policy(), **choices).turns == server.count - 1
        with pytest.raises(UsageError, match="first's policy was good, and is now random"):
            evaluate(NIM, server.policy(), **choices | {"roles": {"first": "random"}})


def test_each_seat_has_the_limits_to_itself_and_loses_by_meeting_one():
    with ModelServer(nim_model) as server:
        [both] = evaluate(NIM, server.policy(), seeds=[0], max_llm_calls=2).results()
        roles = {"second": server.policy()}
        [one] = evaluate(NIM, "random", roles=roles, seeds=[0], max_llm_calls=1).results()
    assert [used.calls for used in both.usage_by_role.values()] == [2, 2]
    assert (both.ending, both.total_reward, one.total_reward) == ("max_llm_calls", -1, 1)


def test_a_rubric_scores_the_policys_own_view(store):
    [result] = evaluate(Judged, "scripted", roles={"ann": "scripted"}, seeds=[0]).results()
    assert (result.agent, result.rubric_reward, result.of("ann").rubric_reward) == ("bob", 1, 0)
    assert [each.turn for each in store.episode(result.id).verdicts] == [None, 2, 5]
    assert [each.turn for each in store.episode(result.id, agent="bob").verdicts] == [None, 1, 2]


def test_a_program_plays_one_seat(store):
    program = shlex.join([sys.executable, str(ROOT / "examples" / "agent.py")])
    with ModelServer(nim_model) as server:
        policy, roles = server.policy(model="good"), {"first": Moves(*[take(1)] * 20)}
        report = evaluate(NIM, policy, program=program, roles=roles, seeds=[0], run_id="r")
    assert (report.mean_return, [*report.roles]) == (1, ["second"])
    assert export("r", "sft", "out") == 1


def test_a_file_gives_each_role_its_own_server():
    with ModelServer(nim_model) as server:
        Path("run.toml").write_text(
            f'env = "{NIM}"\ncount = 2\n[roles]\nfirst = "random"\n'
            f'[roles.second]\nmodel = "good"\ninference-url = "{server.url}"\n'
            'api_key = "sk-Zq81Lm3Xw9Tb"'
        )
        report = cli_json("eval", "run.toml", "--run-id", "r")
    assert (report["settings"]["agent"], report["usage"]["second"]["calls"]) == (
        "first",
        server.count,
    )
    assert b"Zq81Lm3" not in b"".join(file.read_bytes() for file in Path(".rollyard").glob("*.*"))


@pytest.mark.parametrize(
    ("env", "role", "words"),
    [
        (NIM, "secnd=random", "Did you mean 'second'"),
        (NIM, "second=randm", "for the second, no policy named"),
        (NIM, "second", "NAME=POLICY"),
        (GUESS, "user=random", "takes only a language model"),
    ],
)
def test_a_wrong_role_is_refused(env, role, words):
    done = cli("eval", env, "--role", role)
    assert (done.returncode, words in " ".join(done.stderr.split())) == (2, True), done.stderr
    assert not Store().runs()


def test_a_server_offers_one_seat_and_tells_nothing_of_the_others(store):
    with pytest.raises(UsageError, match="--role cat=random"):
        create_app(CARDS, keys=["key"])
    with ModelServer(calls(("bid", {"number": 7}), content="my-private-plan")) as server:
        app = create_app(CARDS, keys=["key"], roles={"ann": server.policy(), "cat": "scripted"})
        with TestClient(app, headers={"X-API-Key": "key"}) as client:
            opened = client.post("/env/Cards/initialize", json={"seed": 0})
            session = {"env_id": opened.json()["env_id"]}
            action = session | {"action": {"tool_name": "bid", "arguments": {"number": 500}}}
            first = client.post("/env/Cards/step", json=action)
            client.post("/env/Cards/snapshot", json=session).raise_for_status()
            last = client.post("/env/Cards/step", json=action)
            client.post("/env/Cards/restore", json=session).raise_for_status()
            again = client.post("/env/Cards/step", json=action)
            record = {"return_trace": True, "config": {"episodes": True}}
            request = {"run_id": "r", "env": {"seed": 1}, "policy": {"policy_name": "scripted"}}
            rollout = client.post("/rollout", json=request | {"record": record})
    assert [each.json()["reward"] for each in (first, last, again)] == [1, 1.1, 1.1]
    assert "ann bid 7" in first.text
    assert rollout.json()["trajectories"][0]["length"] == 2
    told = "".join(each.text for each in (opened, first, last, rollout))
    told += zlib.decompress(base64.b64decode(rollout.json()["episodes"][0]["trace"])).decode()
    assert ({*re.findall(r"(?:card|word)-of-(\w+)", told)}, "private" in told) == ({"bob"}, False)
    assert cli_json("replay", "r")["same"] == 1


def test_check_tries_each_seat():
    assert [each for each in check(NIM) if not each.warning] == []
    with pytest.raises(AssertionError, match="tool_error: as b, "):
        check(Broken, options={"how": "raise"})


def test_padding_cannot_make_an_opponent_overflow_and_forfeit():
    def short_context(body):
        if len(json.dumps(body["messages"])) > 3000:
            return error(400, "This model's maximum context length is 750 tokens.")
        return says("Hello.")

    with ModelServer(short_context) as server:
        for roles in ({"a": server.policy()}, {"b": server.policy()}):
            [result] = evaluate(Chat, Moves(*["x" * 20_000] * 3), roles=roles, seeds=[0]).results()
            assert (result.returns, result.turns) == ({"a": -5, "b": -5}, 6)


def test_check_finds_a_forfeit_that_pays_better_than_a_loss():
    with pytest.raises(AssertionError, match="forfeit: as a, forfeiting earns -1"):
        check(Chat, count=1)
    fair = type("Fair", (Chat,), {"forfeit_reward": -5.0})
    assert evaluate(fair, Moves(), roles={"b": "random"}, seeds=[0]).mean_return == -5


def test_play_shows_only_ones_own_seat():
    roles = "--role", "bob=scripted", "--role", "cat=scripted"
    shown = cli("play", CARDS, *roles, input="bid 1\nbid 2\n").stdout
    assert {*re.findall(r"card-of-(\w+)", shown)} == {"ann"}


def test_a_served_seat_loses_by_its_limit_and_learns_nothing_of_the_others_model(tmp_path):
    def opponent(body):
        return error(400, "Bad: a-private-prompt") if "19 sticks" in str(body) else nim_model(body)

    with ModelServer(opponent) as theirs, ModelServer(nim_model) as own:
        provider = {"OPENAI_BASE_URL": theirs.url, "OPENAI_API_KEY": "sk-Pv93Xw1LmQa8"}
        with serving(tmp_path, NIM, "--role", "first=openai:good", **provider) as server:
            flags = "--base-url", server.url, "--api-key", KEY, "--model", "m", "--price", "1/1"
            flags += "--inference-url", own.url, "--max-llm-calls", 1, "--seeds", "0,5"
            report = cli_json("eval", "nim", *flags, "--store", "caller", status=1)
    assert (report["mean_return"], report["failed"], [*report["usage"]]) == (-1, 1, ["policy"])
    assert (report["cost"] > 0, "private" in json.dumps(report)) == (True, False)
