import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.exceptions import ConnectionClosed

from rollyard import Env, Step, tool
from tests.serving import serving
from tests.support import GUESS, until


@pytest.mark.parametrize(
    "action",
    [
        "move_left",
        "MOVE_LEFT",
        1,
        ["move_left"],
        {"actions": ["move_left"]},
        {"tool": "interact", "args": {"actions": ["move_left"]}},
        {
            "tool_calls": [
                {"function": {"name": "interact", "arguments": '{"actions": ["move_left"]}'}}
            ]
        },
    ],
    ids=str,
)
def test_an_action_may_be_written_in_many_ways(server, action):
    reply = server.session("grpo-crafter", seed=7)("step", action=action)
    assert reply["observation"]["player_position"] == [31, 32]
    assert (reply["reward"], reply["done"]) == (0, False)


def test_plain_answers_and_splits(server):
    reply = server.session("quiz.py", seed=1, split="test")("step", action="Au")
    assert (reply["reward"], reply["done"], reply["info"]["return"]) == (1, True, 1)
    assert server.store.episode(reply["info"]["episode_id"]).result.task_id == "gold"


def test_task_info_tells_of_a_task_but_not_its_answer(server):
    default = server.http.get("/task_info?env_name=quiz")
    several = server.http.get("/task_info?env_name=quiz&seed=0&seeds=4,5")
    assert default.json()["taskset"]["splits"] == ["test", "train"]
    assert [each["task_metadata"]["task_id"] for each in several.json()] == [
        "france",
        "japan",
        "gold",
    ]
    assert "Paris" not in several.text
    assert len(server.http.get("/actions").json()["actions"]) == 17


@pytest.mark.parametrize(("env", "action"), [("crafter", "do"), ("ThreadDice", {"bonus": 0})])
def test_a_restored_session_goes_on_as_if_it_had_never_left(server, env, action):
    straight, session = server.session(env, seed=3), server.session(env, seed=3)
    expected = [straight("step", action=action) for _ in range(3)]
    session("step", action=action)
    snapshot = session("snapshot")["snapshot_id"]
    session("step", action=action)
    assert session("restore", snapshot_id=snapshot)["observation"] == expected[0]["observation"]
    assert [session("step", action=action) for _ in range(2)] == expected[1:]
    ours, theirs = (server.store.episode(s("terminate")["episode_id"]) for s in (session, straight))
    assert (ours.turns, ours.result.total_reward) == (theirs.turns, theirs.result.total_reward)


def test_a_session_refuses_another_run(server):
    opened = server.http.post("/env/guess/initialize", headers={"X-Run-Id": "mine"}).json()
    body = {"env_id": opened["env_id"], "action": {"number": 1}}
    statuses = [
        server.http.post("/env/guess/step", json=body, headers=headers).status_code
        for headers in ({"X-Run-Id": "yours"}, {"X-Run-Id": "mine"}, {})
    ]
    assert statuses == [409, 200, 200]


def test_a_step_that_fails_ends_its_session(server):
    session = server.session("faulty", seed=1, how="raise")
    assert session("step", 502, action="act")["code"] == "tool_error"
    assert "failed: tool_error" in session("step", 409, action="act")["message"]


class Slow(Env):
    isolation = "inline"

    def reset(self, seed):
        self.count = 0
        return ""

    @tool
    async def add(self):
        before = self.count
        await asyncio.sleep(0.01)
        self.count = before + 1
        return Step(str(self.count))

    @tool
    def block(self):
        time.sleep(1.5)
        return Step("")


class SlowThread(Slow):
    isolation = "thread"


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    envs = (f"{__file__}:{name}" for name in ("Slow", "SlowThread"))
    with serving(tmp_path_factory.mktemp("slow"), *envs) as server:
        yield server


def test_steps_sent_at_once_never_interleave(slow):
    session = slow.session("slow")
    with ThreadPoolExecutor(20) as pool:
        replies = [*pool.map(lambda _: session("step", action="add"), range(20))]
    counts = sorted((int(each["observation"]["text"]), each["info"]["turn"]) for each in replies)
    assert counts == [(turn, turn) for turn in range(1, 21)]


@pytest.mark.parametrize("env", ["slow", "slowthread"])
def test_a_step_that_loses_its_caller_cannot_be_played_twice(slow, env):
    session = slow.session(env)
    body = {"env_id": session.opened["env_id"], "action": "block"}
    with pytest.raises(httpx.ReadTimeout):
        slow.http.post(f"/env/{env}/step", json=body, timeout=0.5)
    assert "cancelled" in session("step", 409, action="block")["message"]


def exchange(socket, message):
    socket.send(message if isinstance(message, str) else json.dumps(message))
    return json.loads(socket.recv(30))


def test_a_socket_outlives_its_errors_and_speaks_mcp(server):
    with server.socket("/env/guess/ws") as socket:
        step = {
            "type": "step",
            "data": {"type": "call_tool", "tool_name": "guess", "arguments": {}},
        }
        bad = [
            "{",
            {"type": "dance"},
            step,
            {"type": "reset", "data": {"seed": -1}},
            "[" * 99 + "]" * 99,
        ]
        assert [exchange(socket, each)["data"]["code"] for each in bad] == [
            *("INVALID_JSON", "UNKNOWN_TYPE", "SESSION_ERROR"),
            *("VALIDATION_ERROR", "VALIDATION_ERROR"),
        ]
        exchange(socket, {"type": "reset", "data": {"seed": 0}})
        assert (
            exchange(socket, step)["data"]["observation"]["error"]["error_type"] == "invalid_args"
        )
        params = {"name": "guess", "arguments": {"number": 50}}
        call = {"jsonrpc": "2.0", "id": 4, "method": "tools/call", "params": params}
        answer = exchange(socket, {"type": "mcp", "data": call})["data"]
        assert (answer["id"], answer["result"]["structuredContent"]["reward"]) == (4, 1)


def test_mcp_takes_a_batch_and_refuses_a_version_that_it_lacks(server):
    def send(body, version="2025-03-26"):
        headers = session | {"MCP-Protocol-Version": version}
        return server.http.post("/mcp?env_name=guess", json=body, headers=headers)

    session = {}
    opened = send({"id": 0, "method": "initialize"}, "2099-01-01")
    session["Mcp-Session-Id"] = opened.headers["Mcp-Session-Id"]
    note, ping = {"method": "notifications/initialized"}, {"id": 1, "method": "ping"}
    answers = send([note, ping, {"id": 2, "method": "tools/list"}]).json()
    assert [(each["id"], [*each["result"]]) for each in answers] == [(1, []), (2, ["tools"])]
    assert send([note]).status_code == 202
    assert [send(batch).json()["error"]["code"] for batch in ([], [ping] * 101)] == [-32600] * 2
    assert send(ping, "2099-01-01").status_code == 400
    assert server.http.get("/mcp", headers=session).status_code == 405
    server.http.delete("/mcp", headers=session)
    assert send(ping).status_code == 404


def test_openenv_over_http(server):
    opened = server.post("/reset", seed=0, env_name="guess")
    action = {"type": "call_tool", "tool_name": "guess", "arguments": {"number": 50}}
    assert server.post("/step", action=action)["done"]
    state = server.http.get("/state").json()
    assert (state["episode_id"], state["step_count"]) == (opened["metadata"]["episode_id"], 1)
    assert server.http.get("/schema").json().keys() == {"action", "observation", "state"}
    assert server.http.get("/metadata").json()["name"] == "crafter"


def test_sessions_are_limited_and_idle_ones_are_closed_and_kept(tmp_path):
    with serving(tmp_path, GUESS, "--max-sessions", 2, "--idle-seconds", 3) as server:
        for _ in range(3):
            assert server.session("guess")("step", action={"number": 50})["done"]
        left = server.session("guess", seed=1)
        left("step", action={"number": 0})
        with server.socket() as socket:
            exchange(socket, {"type": "reset"})
            assert server.post("/env/guess/initialize", 503)["code"] == "overloaded"
            with pytest.raises(ConnectionClosed):
                socket.recv(30)
        until(lambda: server.gauge("sessions_open") == 0)
        assert left("step", 404, action={"number": 0})["code"] == "unknown_session"
    [run] = server.store.runs()
    assert [each.ending for each in server.store.results(run.id)] == ["done"] * 3 + ["abandoned"]


def test_resets_over_http_make_way_unless_they_are_named(tmp_path):
    with serving(tmp_path, GUESS, "--max-sessions", 2) as server:
        server.post("/reset", seed=0, episode_id="mine")
        for _ in range(4):
            server.post("/reset")
        assert server.post("/step", episode_id="mine", action={"number": 50})["done"]


def test_a_caller_cannot_raise_the_turn_limit(server):
    reply = server.rollout(
        "guess", 1, {"max_turns": 500}, ops=[{"action": 0}] * 101, on_done="terminate"
    )
    assert reply["metrics"]["num_steps"] == 100


def test_a_refused_last_step_still_tells_the_return(server):
    api_error = server.session("guess", max_turns=1)("step", 422, action={"tool_name": "fly"})
    assert (api_error["done"], api_error["info"]["return"]) == (True, 0)


def test_idle_processes_are_let_go(tmp_path):
    with serving(tmp_path, "tests.support:ProcessDice") as server:
        for session in [server.session("processdice") for _ in range(2)]:
            session("terminate")
        assert len(server.worker.children()) == 2
        until(lambda: not server.worker.children())
