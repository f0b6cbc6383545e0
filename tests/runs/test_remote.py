import asyncio
import os
import pty
import subprocess
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as AioServer

from rollyard import AsyncClient, Client, TaskAppError
from tests.model_server import DROP, ModelServer, Raw, calls, error, says
from tests.serving import KEY, serving
from tests.support import COMMAND, QUIZ, cli, cli_json, comparable, environment

GROQ_KEY = "gsk_Zq81Lm0XwPa7Rt55"


@pytest.fixture(scope="module")
def groq():
    with ModelServer(says("Tokyo"), key=GROQ_KEY) as model:
        yield model


@pytest.fixture(scope="module")
def server(tmp_path_factory, groq):
    envs = (QUIZ, "crafter", "tests.support:Faulty", "tests.support:Dice")
    variables = {"GROQ_BASE_URL": groq.url, "GROQ_API_KEY": GROQ_KEY}
    with serving(tmp_path_factory.mktemp("remote"), *envs, **variables) as running:
        yield running


def on(server):
    return "--base-url", server.url, "--api-key", KEY


def test_both_clients_play_sessions_and_rollouts(server):
    request = {"env": {"env_name": "dice", "seed": 2}, "policy": {"policy_name": "scripted"}}

    async def awaited():
        async with AsyncClient(server.url, KEY) as client:
            return (await client.rollout(request))["metrics"]["mean_return"]

    with Client(server.url, KEY) as client:
        assert client.info()["service"]["task"]["id"] == "Quiz"
        assert len(client.task_info([1, 2], env="crafter")) == 2
        env_id = client.initialize("crafter", seed=1, view=3)["env_id"]
        client.snapshot("crafter", env_id)
        assert len(client.step("crafter", env_id, "do")["observation"]["local_map"]) == 3
        assert client.restore("crafter", env_id)["observation"]["num_steps_taken"] == 0
        client.terminate("crafter", env_id)
        with pytest.raises(TaskAppError) as caught:
            client.step("crafter", env_id, "do")
        assert (caught.value.status, caught.value.cause) == (404, "unknown_session")
        assert client.rollout(request)["metrics"]["mean_return"] == asyncio.run(awaited())


def test_a_run_on_a_server_equals_the_local_one(server):
    flags = ("eval", "CrafterClassic", "--count", 6, "--repeats", 2, "--max-turns", 40)
    flags += ("--set", "view=5", "--step-beta", 0.5)
    here, there = cli_json(*flags), cli_json(*flags, *on(server), "--no-trace")
    assert comparable(there["run_id"]) == comparable(here["run_id"])
    for key in ("env", "mean_return", "ci95", "metrics", "achievements", "env_steps"):
        assert there[key] == here[key]
    assert {"score", "events_score"} <= there["metrics"].keys()
    assert len(there["results"][0]["decision_rewards"]) == there["results"][0]["turns"]
    assert cli("export", there["run_id"], "--format", "gif", "--out", "best.gif").returncode == 0


def test_a_toml_file_plays_a_providers_model_through_the_servers_proxy(server, groq, store):
    Path("run.toml").write_text(
        f'provider = "groq"\ntask_app_url = "{server.url}"\nmodel = "qwen/qwen3-32b"\n'
        'split = "test"\nconcurrency = 1\n[policy]\ntemperature = 0.2\nmax_turns = 8\n'
    )
    Path("keys.env").write_text(f"ENVIRONMENT_API_KEY={KEY}\n")
    flags = ("--env-file", "keys.env", "--max-policy-tokens", 9, "--trace-format", "full")
    done = cli("eval", "run.toml", *flags, "--run-id", "r", "--verbose")
    assert "r/0: terminated (done), 1 turns, return 1.00" in done.stderr
    report, episode = store.report("r"), store.episode("r/0")
    assert (report.episodes, report.mean_return, report.model.prompt_tokens) == (2, 0.5, 20)
    assert (groq.requests[0]["max_tokens"], episode.exchanges[0].request) == (9, groq.requests[0])
    assert len(episode.server_trace["event_history"]) == 2


def test_a_failure_there_is_a_failure_here_with_its_traceback(server, store):
    report = cli_json("eval", "faulty", "--set", "how=raise", *on(server), status=1)
    assert (report["episodes"], report["failed"], report["mean_return"]) == (10, 1, 1)
    assert "the tool broke" in store.episode(f"{report['run_id']}/1").result.failure.traceback


def test_ops_and_call_limits_are_sent(server):
    ops = cli_json("eval", "dice", "--seeds", 0, "--ops", "agent,env,agent,env", *on(server))
    with ModelServer(calls(("roll", {"bonus": 0}))) as model:
        flags = ("--model", "m", "--inference-url", model.url, "--max-llm-calls", 3)
        limited = cli_json("eval", "dice", "--seeds", 0, *flags, *on(server))
    assert (ops["turns"], limited["turns"], limited["endings"]) == (2, 3, {"max_llm_calls": 1})


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["craftr"], "Did you mean 'crafter'?"),
        (["crafter", "--set", "veiw=3"], "Did you mean 'view'?"),
        (["quiz", "--split", "dev"], "It has: test, train"),
        (["quiz", "--policy", "scripted"], "there is no policy 'scripted'"),
        (["quiz", "--api-key", "wrong"], "refused the key"),
    ],
)
def test_bad_input_for_a_server_exits_with_2(server, args, words):
    done = cli("eval", *on(server), *args)
    assert (done.returncode, words in done.stderr.splitlines()[-1]) == (2, True), done.stderr


def test_a_missing_key_is_asked_for_only_at_a_terminal(server):
    args = ["eval", "dice", "--count", "1", "--base-url", server.url]
    assert "Give its key with --api-key" in cli(*args, stdin=subprocess.DEVNULL).stderr
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, *args],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=environment(),
        start_new_session=True,
    )
    shown = b""
    while b"key:" not in shown:
        shown += os.read(ours, 100)
    os.write(ours, f"{KEY}\n".encode())
    assert process.wait(60) == 0
    assert KEY.encode() not in os.read(ours, 10_000)
    os.close(ours)
    os.close(theirs)


class OthersApp(ModelServer):
    """A task app that is not ours: it has `/rollout` and `/env/...`, and no task info."""

    async def _start(self):
        app = web.Application()
        app.router.add_post("/{path:.*}", self._handle)
        app.router.add_get("/health", self._health)
        self._runner = web.AppRunner(app, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _health(self, request):
        return web.json_response({"healthy": True})

    async def _answer(self, request, body):
        return self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]


THEIRS = {
    "run_id": "r",
    "trajectories": [
        {
            "env_id": "e",
            "policy_id": "p",
            "length": 2,
            "steps": [
                {"obs": {"x": 0}, "tool_calls": [{"tool": "go", "args": {"to": 1}}], "reward": 1},
                {"obs": {"x": 1}, "tool_calls": [], "reward": None, "done": True},
            ],
            "final": {"observation": {"achievements_status": {"far": True, "near": False}}},
        }
    ],
    "metrics": {"episode_returns": [1.5], "mean_return": 1.5, "num_steps": 2, "outcome_score": 1},
    "trace": {"lm_calls": [{"input_tokens": 7, "output_tokens": None, "latency_ms": 250}]},
}


def test_a_run_on_anothers_task_app_is_kept_and_resumed(store):
    with OthersApp(THEIRS, Raw(500, b"boom"), {"not": "a rollout"}, THEIRS) as app:
        flags = ("eval", "maze", "--base-url", app.url, "--api-key", KEY, "--policy", "groq:m")
        flags += ("--count", 3, "--parallel", 1, "--max-turns", 2, "--run-id", "r")
        first, again = cli_json(*flags, status=1), cli_json(*flags)
    assert first["failures"].keys() == {"http_500", "bad_response"}
    assert (again["failed"], again["mean_return"], app.count) == (0, 1.5, 5)
    assert (again["achievements"], again["model"]["prompt_tokens"]) == ({"far": 1}, 21)
    assert app.requests[0]["ops"] == ["agent", "env"] * 2
    assert app.requests[0]["policy"]["config"]["inference_url"] == f"{app.url}/proxy/groq"
    assert store.episode("r/0").turns[0].decision.calls[0].arguments == {"to": 1}


OVERLOADED = Raw(503, {"detail": {"error": {"code": "overloaded", "message": "Full."}}})


@pytest.mark.parametrize(
    ("fault", "sent"),
    [(OVERLOADED, 2), (DROP, 1), (error(503, "Gateway"), 1), (error(500, "?"), 1)],
)
def test_a_step_is_sent_again_only_if_the_server_never_began_it(fault, sent):
    with OthersApp(fault, {"done": True}) as app, Client(app.url, KEY) as client:
        try:
            client.step("maze", "id", "go")
        except TaskAppError:
            assert sent == 1
    assert app.count == sent


def test_a_models_key_that_anothers_app_echoes_is_not_shown_or_kept(store):
    echo = {"config": {"api_key": GROQ_KEY}}
    with OthersApp(THEIRS | {"trace": echo}, Raw(422, {"detail": [{"input": echo}]})) as app:
        flags = ("--model", "m", "--inference-url", "localhost:9", "--inference-api-key", GROQ_KEY)
        done = cli(
            "eval",
            "maze",
            "--base-url",
            app.url,
            *flags,
            "--count",
            2,
            "--parallel",
            1,
            "--run-id",
            "r",
        )
    assert "[hidden]" in done.stdout
    assert GROQ_KEY[4:12] not in f"{done.stdout}{done.stderr}{comparable('r')}"


def test_a_303_to_the_same_server_is_followed_and_one_to_another_is_not():
    seen = []

    async def answer(request):
        seen.append((request.method, request.host.partition(":")[0]))
        if request.query:
            return web.json_response({"ok": True})
        elsewhere = request.url.with_host("localhost").with_query(result=1)
        raise web.HTTPSeeOther("?result=1" if request.method == "POST" else elsewhere)

    async def run():
        app = web.Application()
        app.router.add_route("*", "/{any}", answer)
        async with AioServer(app) as gateway, AsyncClient(str(gateway.make_url("")), KEY) as client:
            assert await client.rollout({}) == {"ok": True}
            with pytest.raises(TaskAppError, match="answered 303"):
                await client.health()

    asyncio.run(run())
    assert seen == [("POST", "127.0.0.1"), ("GET", "127.0.0.1"), ("GET", "127.0.0.1")]
