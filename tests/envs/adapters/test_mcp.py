import gc
import json
import logging
import pickle
import re
import shlex
import sys
from pathlib import Path

import pytest

import rollyard
from rollyard import Call, Env, Judge, McpClient, Step, Tool, UsageError, evaluate, tool
from rollyard.core.adapters import Server
from rollyard.rollout.replay import spec_of
from rollyard.stats.run_metrics import is_builtin
from rollyard.util.processes import is_alive
from tests.model_server import ModelServer, calls, says
from tests.nowhere import NOWHERE
from tests.peers.listening import listening
from tests.serving import serving
from tests.support import FULL, ROOT, Moves, cli, cli_json, episode_of, until

COMMAND = shlex.join([sys.executable, "-P", str(ROOT / "tests/peers/mcp_server.py")])
KEY = "mk_Zr81Qw7LpXv30Tn5"
TASKS = {"tasks": "tasks.csv"}
SAFE = TASKS | {"tools": "add,photo.take"}
ADD = Call("add", {"amount": 2})
RUBRIC = """
from rollyard import Criterion, Rubric
rubric = Rubric(Criterion("used", lambda e: len(e.turns) > 1 and e.reference["level"] == "easy"))
"""
slow = pytest.mark.skipif(not FULL, reason="takes seconds; set ROLLYARD_FULL=1")


@pytest.fixture(scope="module")
def url():
    with listening("mcp_server.py") as address:
        yield address


@pytest.fixture(autouse=True)
def files(apart):
    Path("tasks.csv").write_text("Prompt,answer,level\nAdd 2 twice.,4,easy\nAdd nothing.,0,hard\n")
    Path("rubric.py").write_text(RUBRIC)


def started():
    return [int(each.stem) for each in Path().glob("*.pid")]


def adding(request):
    """A model that adds 2 twice, and then gives the total that it was told."""
    told = [each["content"] for each in request["messages"] if each["role"] == "tool"]
    return says(f"{json.loads(told[-1])['total']}.") if told[1:] else calls(("add", {"amount": 2}))


def all_that_is_kept(store):
    episodes = [store.episode(each.id) for run in store.runs() for each in store.results(run.id)]
    files = (each.read_bytes().decode("latin-1") for each in Path(".rollyard").glob("*.*"))
    return "".join((*files, repr(episodes)))


def test_each_episode_has_a_process_of_its_own_which_is_ended(store):
    with ModelServer(adding) as model:
        evaluate(f"mcp:{COMMAND}", model.policy(), options=TASKS, parallel=2, run_id="r")
    assert [each.total_reward for each in store.results("r")] == [1, 0]
    assert [is_alive(each) for each in started()] == [False] * 3
    assert "Totals start at 0." in model.requests[0]["messages"][0]["content"]
    assert store.episode("r/0").reference == {"answer": "4", "level": "easy"}
    assert rollyard.export("r", "sft", "out.jsonl", min_return=1) == 1
    # The viewer plays a run again only to draw it, and unasked only if it is built in.
    run = store.run("r")
    assert (run.draws, is_builtin(run), run.settings.package[:5]) == (False, False, "mcp 2")
    assert "exact = False" in cli("replay", "r").stderr


def test_a_process_gets_only_the_keys_passed_and_its_death_fails_the_episode(monkeypatch, store):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-Pv93Xw1LmQa8")
    monkeypatch.setenv("SHOP_TOKEN", "st_Hq27Lm90ZxCv")
    options = TASKS | {"variables": "SHOP_TOKEN"}
    moves = Call("surroundings"), Call("crash")
    episode = episode_of(f"mcp:{COMMAND} --api-key {KEY}", *moves, options=options)
    seen = json.loads(episode.turns[0].steps[0].observation.text)
    assert "OPENAI_API_KEY" not in seen
    assert (seen["SHOP_TOKEN"], seen["arguments"]) == ("[hidden]", ["--api-key", "[hidden]"])
    assert (episode.result.total_reward, episode.result.failure.cause) == (None, "server_down")
    assert "out of ink" in episode.result.failure.message
    assert not re.search(f"{KEY}|Hq27Lm90", all_that_is_kept(store))


def test_ones_own_environment_offers_the_tools_and_need_not_close_them():
    class Own(Env):
        """Reach 5."""

        def __init__(self):
            self.server = McpClient(COMMAND)

        def tools(self):
            return [*super().tools(), *self.server.tools()]

        def reset(self, seed):
            return self.server.call("add", amount=3).text

        @tool
        def finish(self) -> Step:
            return Step("", self.server.call("add", amount=0).data["total"] == 5, True)

    assert episode_of(Own, ADD, Call("finish")).result.total_reward == 1
    assert len(started()) == 2
    until(lambda: sum(map(is_alive, started())) < 2, 10)
    gc.collect()  # The instance that is made before a run is held in a cycle.
    until(lambda: not any(map(is_alive, started())), 10)


@slow
def test_a_process_that_hangs_is_ended():
    client = McpClient(COMMAND)
    client.tools()

    class Own(Env):
        """Wait."""

        tool_timeout = 0.3
        reset = lambda self, seed: "Go."  # noqa: E731
        tools = lambda self: client.tools()  # noqa: E731

    assert episode_of(Own, Call("hang")).result.failure.cause == "timeout"
    client.close()
    assert [is_alive(each) for each in started()] == [False]


def test_text_pictures_data_and_errors_become_steps(url):
    moves = ADD, Call("add", {"amount": -1}), Call("add"), Call("crash"), Call("photo_take")
    episode = episode_of(f"mcp:{url}/mcp", *moves, options=SAFE)
    steps = [turn.steps[0] for turn in episode.turns if turn.steps]
    causes = [None, "tool_refused", "bad_arguments", "unknown_tool", None]
    assert [each.refused for each in steps] == causes
    assert steps[0].observation.data == {"total": 2}
    assert "only upwards" in steps[1].observation.text
    [picture] = McpClient(f"{url}/mcp").call("photo.take").pictures
    assert picture.startswith(b"\x89PNG")


def test_each_episode_has_a_session_of_its_own(url):
    with ModelServer(adding) as model:
        report = evaluate(f"mcp:{url}/mcp", model.policy(), seeds=[0], repeats=6, options=SAFE)
    assert report.mean_return == 1


def test_a_server_without_sessions_is_played(url):
    assert McpClient(f"{url}/new").call("add", amount=0).data == {"total": 0}


def test_a_rubric_scores_episodes_and_may_not_change_in_a_run(url, store):
    def run(**choices):
        options = SAFE | {"rubric": "rubric.py"}
        return evaluate(f"mcp:{url}/mcp", Moves(ADD, "No."), options=options, run_id="r", **choices)

    run()
    spec = pickle.loads(pickle.dumps(spec_of(store.run("r"))))
    assert spec.cls.version == store.run("r").settings.env_version
    assert [each.total_reward for each in store.results("r")] == [1, 0]
    Path("rubric.py").write_text(RUBRIC.replace("easy", "hard"))
    with pytest.raises(UsageError, match="other settings"):
        run()


def test_a_judge_scores_written_criteria_and_the_run_resumes(url):
    Path("r.toml").write_text('[[criteria]]\nname = "right"\ntest = "It is right."\n')
    choices = {"options": SAFE | {"rubric": "r.toml"}, "run_id": "r", "max_turns": 3}
    with pytest.raises(UsageError, match="--judge"):
        evaluate(f"mcp:{url}/mcp", "random", **choices)
    verdict = says(json.dumps({"right": {"reason": "Partly.", "score": 0.5}}))
    with ModelServer(verdict) as model:
        for _ in range(2):
            judge = Judge("m", inference_url=model.url)
            assert evaluate(f"mcp:{url}/mcp", "random", judge=judge, **choices).mean_return == 0.5
    assert model.count == 2
    assert "easy" in json.dumps(model.requests)


def test_it_is_served_with_its_rubric(url, tmp_path):
    options = ("--set", "tasks=tasks.csv", "--set", "rubric=rubric.py")
    with serving(tmp_path, f"mcp:{url}/keyed?key={KEY}", *options) as server:
        played = f"openenv:{server.url}"
        keyed = {"api_key": server.http.headers["X-API-Key"]}
        assert episode_of(played, ADD, "Done.", options=keyed).result.total_reward == 1
        assert KEY not in server.http.get("/task_info").text + server.log()


@slow
def test_it_passes_check(url):
    rollyard.check(f"mcp:{url}/mcp", options=TASKS | {"tools": "photo.take"}, count=1)


def test_a_key_reaches_the_server_and_nothing_else(url, store, caplog):
    caplog.set_level(logging.INFO)
    whole, options = f"{url}/keyed?key={KEY}", SAFE | {"exact": True}
    for address, more in [
        (whole, {}),
        (f"{url}/keyed", {"api_key": KEY}),
        (f"{url}/keyed", {"headers": {"Authorization": f"Bearer {KEY}"}}),
    ]:
        run_id = None if more else "r"
        episode = episode_of(f"mcp:{address}", ADD, "4", options=options | more, run_id=run_id)
        assert episode.result.total_reward == 1
    assert KEY not in all_that_is_kept(store) + caplog.text
    assert "--set server=" in cli("replay", "r").stderr
    assert cli_json("replay", "r", "--set", f"server={whole}")["same"] == 1
    with pytest.raises(UsageError, match="Check that it is running") as down:
        evaluate(f"mcp:{NOWHERE}/mcp?token={KEY}", "random", options=TASKS)
    assert KEY not in str(down.value) + caplog.text


@pytest.mark.parametrize(
    "typed",
    [
        "https://me:KEY@host/mcp",
        "https://auth:8000/mcp?api_key=KEY&page=1",
        "npx -y @scope/server --api-key KEY --port 3 --mode basic --all",
        "env SHOP_TOKEN=KEY python /tmp/a1b2c3d4e5f6g7h8i9/server.py",
        "npx remote https://host/mcp --header 'Authorization: Bearer KEY' -H X-Api-Key:KEY",
        "server --secret='KEY' postgresql://me:KEY@host/shop",
    ],
)
def test_a_key_is_found_by_its_place(typed):
    assert Server(typed.replace("KEY", "abc")).shown == typed.replace("KEY", "[hidden]")


def test_a_key_is_found_by_its_look_or_among_our_variables(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "plain-words")
    assert Server(f"https://host/s/{KEY}/plain-words").shown == "https://host/s/[hidden]/[hidden]"


def test_bad_input_is_one_clear_error(url):
    Path("open.jsonl").write_text('{"prompt": "Do."}\n')
    quits = shlex.join([sys.executable, "-S", "-c", "print('hello'); raise SystemExit('no ink')"])
    for server, options, words in [
        (COMMAND, {}, "--set tasks=FILE"),
        (COMMAND, {"tasks": "open.jsonl"}, "nothing can score task 0"),
        (COMMAND, TASKS | {"rubric": "none.toml"}, "none.toml"),
        (COMMAND, TASKS | {"variables": "UNSET_HERE"}, "UNSET_HERE is not set"),
        (COMMAND, TASKS | {"api_key": KEY}, "in variables"),
        ("no-such-program", TASKS, "no program 'no-such-program'"),
        ("python 'open", TASKS, "not a command"),
        (quits, TASKS, "no ink"),
        (f"{url}/keyed", TASKS, "401. Give its key"),
        (url, TASKS, "404.*ends in /mcp"),
        (f"{url}/mcp", TASKS | {"tools": "ad"}, "Did you mean 'add'"),
    ]:
        with pytest.raises(UsageError, match=words):
            evaluate(f"mcp:{server}", "random", options=options)


def test_a_schema_may_cite_one_of_its_own_properties():
    fields = {"start": {"type": "integer"}, "end": {"$ref": "#/properties/start"}}
    made = Tool.from_schema({"name": "go", "inputSchema": {"properties": fields}}, dict)
    assert made.schema.parameters["properties"]["end"] == {"type": "integer"}


def test_the_manuals_environment_scores_by_the_servers_state():
    Path("examples").symlink_to(ROOT / "examples")
    page = (ROOT / "docs/outside-servers.md").read_text()
    written = re.search(r"```python\n(.*?)```", page, re.S)[1]
    exec(written.replace('"python ', f'"{sys.executable} '), names := {})
    env = names["Shipping"]()
    env.stockroom.call("ship", item="bolts", amount=20)
    assert env.reply("Shipped.").reward == 1
