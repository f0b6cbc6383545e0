"""One file, so that only one worker loads Modal's client."""

import contextlib
import functools
import json
import os
import pickle
import re
import shlex
import socket
import subprocess
import sys
import threading
import zipfile
from pathlib import Path, PurePosixPath

import httpx
import pytest
import typer
import uvicorn
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from rollyard import Store, evaluate
from rollyard.cli.app import app, main
from rollyard.cloud.machine import Machine
from rollyard.store.training_log import read_events, read_training
from tests.nowhere import NOWHERE
from tests.serving import HEADERS, KEY
from tests.support import GUESS, ROOT, until
from tests.train.support import BRIEF, flags, train, weights

WORDS = """
import os
from pathlib import Path
from neighbour import PRIZE
from rollyard import Env, Step

class Words(Env):
    '''Say the word.'''

    def __init__(
        self, word: Path, extra: int = 0, api_key: str = os.environ["ENVIRONMENT_API_KEY"]
    ):
        self.word, self.extra = word.read_text(), extra

    def reset(self, seed):
        return f"Say {self.word}."

    def reply(self, text):
        return Step("", (text == self.word) * (PRIZE + self.extra), True)
"""
parser_of = functools.cache(typer.main.get_command)
TINY = BRIEF | {"checkpoint_seconds": 1e-9}
TRAIN = ["train", "terrarium", "--modal", "--out", "out", "--threads", 1]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("MODAL_")]:
            patch.delenv(name)
        patch.setenv("MODAL_CONFIG_PATH", str(tmp_path_factory.mktemp("modal") / "modal.toml"))
        patch.setenv("MODAL_SERVER_URL", NOWHERE)
        patch.setenv("MODAL_DISABLE_API_PROXY", "1")
        from tests.cloud.modal_server import ModalServer

        with contextlib.closing(ModalServer()) as server:
            yield server


@pytest.fixture
def cloud(api, tmp_path, monkeypatch):
    """Modal's API, with a folder for the volume."""
    from modal.client import _Client

    from rollyard.cloud import account

    api.reset(tmp_path / "volume")
    monkeypatch.setattr(_Client, "_client_from_env", None)
    monkeypatch.setattr(account, "MOUNT", PurePosixPath(api.volume))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    token = {"MODAL_TOKEN_ID": "ak-made-up", "MODAL_TOKEN_SECRET": "as-made-up"}
    for name, value in {"MODAL_SERVER_URL": api.url, "ENVIRONMENT_API_KEY": KEY, **token}.items():
        monkeypatch.setenv(name, value)
    return api


@pytest.fixture
def run(capfd, monkeypatch):
    """The command, in this process. Gives its output, or its error."""
    monkeypatch.setattr("gc.set_threshold", lambda threshold: None)
    monkeypatch.setattr("typer.main.get_command", parser_of)
    # An earlier test's hung tool would make the command end this process.
    monkeypatch.setattr("rollyard.util.heartbeat.has_abandoned_calls", lambda: False)

    def command(*args, status=0):
        monkeypatch.setattr(sys, "argv", ["rollyard", *map(str, args)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, command.err = capfd.readouterr()
        assert (ended.value.code or 0) == status, command.err
        assert "Traceback" not in command.err
        if status:
            return "".join(command.err.splitlines()[-1:])
        return json.loads(out) if "--json" in args else out

    return command


@contextlib.contextmanager
def container(function):
    """The function as it was sent, behind a real socket."""
    served = pickle.loads(function.function_serialized)()
    server = uvicorn.Server(uvicorn.Config(served, log_config=None, loop="asyncio"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with httpx.Client(base_url=url, headers=HEADERS, trust_env=False, verify=False) as http:
                yield http
        finally:
            server.should_exit = True
            thread.join()


def rollout(http, seed):
    env, policy = {"env_name": "guess", "seed": seed}, {"policy_name": "random"}
    http.post("/rollout", json={"run_id": "r", "env": env, "policy": policy}).raise_for_status()


def backups(cloud):
    """Each is read from a copy, as after `modal volume get`."""
    found = []
    for file in cloud.volume.glob("stores/games/*/store.sqlite"):
        Path("fetched").mkdir(exist_ok=True)
        Path("fetched", file.name).write_bytes(file.read_bytes())
        store = Store("fetched")
        found.append(sorted(each.seed for run in store.runs() for each in store.results(run.id)))
    return sorted(found)


def test_a_deployed_server_plays_keeps_its_store_and_scales_out_only_rollouts(
    cloud, run, monkeypatch, tmp_path
):
    from rollyard.cloud.serve import container as inside

    (mine := Path("mine")).mkdir()
    for name, text in {"words.py": WORDS, "neighbour.py": "PRIZE = 5", "word.txt": "oak"}.items():
        (mine / name).write_text(text)
    zipfile.ZipFile("own-1.0-py3-none-any.whl", "w").close()
    monkeypatch.setattr(inside, "ENVS", str(tmp_path / "image"))
    plan = run(
        *("deploy", "modal", "mine/words.py", GUESS, "--name", "games", "--scale-out", 3, "--json"),
        *("--set", "word=mine/word.txt", "--set", "extra=2", "--cpu", 2, "--memory", 512),
        *("--secret", "rollyard", "--secret", "openai", "--timeout", 90, "--volume", "assets"),
        *("--pip", "sympy>=1", "--pip", "own-1.0-py3-none-any.whl"),
    )
    assert (plan["url"], plan["rollout_url"]) == tuple(
        f"http://127.0.0.1/{name}" for name in ("server", "rollouts")
    )
    assert KEY not in json.dumps(plan)
    assert KEY.encode() not in cloud.everything()
    assert cloud.sent["AppPublish"][0].name == "games"
    assert re.search(r"pip install aiohttp==\d.* numba==\d", cloud.dockerfile())
    assert "pip install /opt/wheels/own-1.0-py3-none-any.whl 'sympy>=1'" in cloud.dockerfile()
    source = ROOT / "src" / "rollyard"
    for file in ("serve/app.py", "envs/terrarium/recipes/smoke.toml"):
        assert cloud.mounted[f"/root/rollyard/{file}"] == (source / file).read_bytes()
    assert not any("__pycache__" in name for name in cloud.mounted)
    server, rollouts = (cloud.functions()[name] for name in ("server", "rollouts"))
    assert [each.autoscaler_settings.max_containers for each in (server, rollouts)] == [1, 3]
    size = server.resources
    assert (size.milli_cpu, size.memory_mb, server.timeout_secs) == (2000, 512, 90)
    assert server.secret_ids == ["st-rollyard", "st-openai"]
    assert [each.volume_id for each in server.volume_mounts] == ["vo-assets"]

    mine.rename("gone")
    for name, data in cloud.mounted.items():
        if name.startswith(inside.ENVS):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(data)
    with container(server) as old:
        opened = old.post("/env/words/initialize", json={}).json()
        step = old.post("/env/words/step", json={"env_id": opened["env_id"], "action": "oak"})
        assert step.json()["reward"] == 7
        rollout(old, 1)
        monkeypatch.setattr(inside, "_BACKUP_SECONDS", 0.01)
        with container(rollouts) as many:
            rollout(many, 2)
            until(lambda: cloud.sent["VolumeCommit"])
            assert backups(cloud) == [[2]]
            assert not many.get("/info").json()["capabilities"]["supports_env_lifecycle"]
            assert many.get("/info", headers={"X-API-Key": "wrong"}).status_code == 401
            for path in ("/env/guess/initialize", "/reset", "/mcp", "/sessions/a/mcp"):
                refused = many.post(path, json={})
                assert (refused.status_code, "no_sessions" in refused.text) == (409, True)
            with pytest.raises(InvalidStatus, match="409"):
                connect(f"ws{str(many.base_url)[4:]}/ws", additional_headers=HEADERS, proxy=None)
    assert backups(cloud) == [[0, 1], [2]]
    assert len(cloud.sent["VolumeCommit"]) == 2

    monkeypatch.delenv("ENVIRONMENT_API_KEY")
    with pytest.raises(ValueError, match="ENVIRONMENT_API_KEY is empty"):
        pickle.loads(server.function_serialized)()


def test_a_dry_run_shows_the_extras_and_the_cost_and_calls_nothing(cloud, run):
    asked = ["deploy", "modal", "emerald", "--set", f"scenarios={cloud.volume}/own.toml"]
    plan = run(*asked, "--scale-out", 4, "--dry-run", "--json")
    assert plan["image"]["extras"] == ["emerald"]
    assert any(each.startswith("stable-retro==") for each in plan["image"]["packages"])
    assert (plan["price_per_hour"], plan["most_per_hour"]) == (0.0631, 0.3155)
    assert "$0.0631 an hour" in run(*asked, "--dry-run")
    assert not cloud.sent


def test_an_installed_rollyard_knows_its_packages_from_its_metadata(cloud, monkeypatch, tmp_path):
    from rollyard.cloud import image

    from_checkout = image.ImageSpec.of([], [], ["train"])
    monkeypatch.setattr(image, "_SOURCE", tmp_path / "lib" / "site-packages" / "rollyard")
    assert image.ImageSpec.of([], [], ["train"]) == from_checkout
    assert re.search(r" torch==[\d.]+ ", " ".join(from_checkout.packages))


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ([GUESS, "--secret", "openai"], "holds ENVIRONMENT_API_KEY"),
        ([GUESS, "--secret", f"ENVIRONMENT_API_KEY={KEY}"], "--secret takes a name"),
        ([GUESS, "--pip", f"git+https://me:{KEY}@127.0.0.1/own"], "may hold a key"),
        ([GUESS, "--pip", "--index-url=x"], "takes a requirement"),
        ([GUESS, "--pip", "lost.whl"], "no wheel"),
        ([GUESS, "--cpu", "nan"], "--cpu"),
        ([GUESS, "--split", "test"], "no splits"),
        (["tests.support:Dice"], "--pip"),
        (["email", "--set", "mail=."], "modal volume put rollyard"),
        (["gym:CartPole-v1", "--set", f"api_key={KEY}"], "Modal secret"),
    ],
)
def test_a_bad_deployment_is_refused_before_any_image_is_built(cloud, run, args, said):
    assert said in run("deploy", "modal", *args, status=2)
    assert KEY not in run.err
    assert not cloud.sent["ImageGetOrCreate"]


def test_no_token_no_answer_and_no_extra_are_one_line_each(cloud, run, monkeypatch):
    monkeypatch.setattr("rollyard.cloud.account._TIMEOUT_S", 0.3)
    monkeypatch.setenv("MODAL_SERVER_URL", NOWHERE)
    assert "Modal cannot be reached" in run("deploy", "modal", GUESS, status=1)
    monkeypatch.delenv("MODAL_TOKEN_ID")
    assert "modal token new" in run("deploy", "modal", GUESS, status=2)
    monkeypatch.setitem(sys.modules, "modal", None)
    monkeypatch.delitem(sys.modules, "rollyard.cloud.serve.deployment")
    for command in (["deploy", "modal", GUESS], TRAIN):
        assert "the 'modal' extra" in run(*command, status=2)
        assert len(run.err.splitlines()) == 1


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--modal", "--gpu", "h10"], "Did you mean 'H100'?"),
        (["--gpu", "L4"], "Add --modal"),
        (["--modal", "--estimate"], "--dry-run"),
    ],
)
def test_bad_flags_for_training_are_refused(cloud, run, args, said):
    assert said in run("train", "terrarium", *args, status=2)


@pytest.fixture
def training(cloud, run, monkeypatch):
    monkeypatch.setattr("rollyard.cloud.train.launcher._POLL_SECONDS", 0)
    # The source is sent in another test. Hashing it again for each trainer would be slow.
    monkeypatch.setattr("rollyard.cloud.image._is_ignored", lambda p: p.name != "py.typed")
    Path("tiny.toml").write_text("env = 'terrarium'")
    command = ["train", "tiny.toml", "--modal", "--out", "out", "--threads", 1, *flags(TINY)]
    return lambda *more, **options: run(*command, *more, **options)


def test_a_training_outlasts_time_limits_and_preemption_and_is_fetched_by_the_same_command(
    cloud, training, monkeypatch, caplog
):
    import modal

    from rollyard.cloud.train import job
    from tests.cloud.modal_server import returned

    assert not training("--detach", "--json")["finished"]
    function, [call] = cloud.functions()["train"], cloud.calls
    assert (function.timeout_secs, function.retry_policy.retries) == (86_400, 10)
    assert re.search(r"safetensors==.* torch==", cloud.dockerfile())
    with monkeypatch.context() as patch:
        patch.setattr(job, "TIME_LIMIT", 0)
        for _ in range(2):
            with pytest.raises(job.OutOfTime):
                call.run()
    assert len(cloud.sent["VolumeCommit"]) == 2
    assert training("--detach", "--json")["members"][0]["steps"] == 64
    assert "other settings" in training("--set", "seeds=0-1", status=2)

    def interrupt(*args, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("rollyard.train.rl.checkpointing.save_checkpoint", interrupt)
        with pytest.raises(KeyboardInterrupt):
            call.run()
        patch.setattr(modal.FunctionCall, "get", interrupt)
        caplog.clear()
        assert "Stopped" not in training(status=130)
        assert "modal app stop ap-1" in caplog.text
    call.result = returned(call.run())
    report = training("--json")
    assert report["members"][0]["finished"]
    assert not Path("out/modal.json").exists()
    training()
    assert len(cloud.calls) == 1
    assert not cloud.sent["FunctionCallCancel"]

    train("tiny.toml", "unbroken", **TINY)
    assert weights("out") == weights("unbroken")
    steps = [[each["steps"] for each in read_events(Path(f, "seed0"))] for f in ("out", "unbroken")]
    assert steps[0] == steps[1]
    assert Path("out").absolute() in Store().trainings().values()
    assert read_training(Path("out"))["members"][0]["curves"]
    assert not evaluate("terrarium", "out", seeds=[0], max_turns=2, trials=False).failed


def test_a_trainer_that_was_stopped_or_forgotten_is_followed_by_one_that_goes_on_from_here(
    cloud, training
):
    from tests.cloud.modal_server import EXPIRED, TERMINATED, returned

    training("--detach", "--max-minutes", 0)
    assert cloud.calls[0].run() is None
    cloud.calls[0].result = TERMINATED
    assert "app stopped" in training(status=1)
    [first] = read_events(Path("out/seed0"))
    training("--detach")
    cloud.calls[1].run()
    cloud.calls[1].result = EXPIRED
    assert training("--json")["finished"]
    assert next(read_events(Path("out/seed0"))) == first

    training("--detach", "--set", "seeds=0-1", "--gpu", "l4")
    assert cloud.functions()["train"].resources.gpu_config.gpu_type == "L4"
    import torch

    if not torch.cuda.is_available():
        cloud.calls[2].result = returned(cloud.calls[2].run())
        assert "device 'cuda'" in training("--set", "seeds=0-1", status=2)


def test_work_from_modal_is_never_spliced_onto_work_done_here(cloud, training):
    from tests.cloud.modal_server import returned
    from tests.train.support import training as here

    training("--detach", "--max-minutes", 1)
    here("tiny.toml", **TINY).run(Path("out"), seconds=0)
    # Two machines' events differ in their timings, which on one machine may be the same.
    events = Path("out/seed0/events.jsonl")
    events.write_text(re.sub(r'"seconds": \d', '"seconds": 9', events.read_text()))
    cloud.calls[0].result = returned(cloud.calls[0].run())
    assert "was trained further here" in training(status=2)
    handle = json.loads(Path("out/modal.json").read_text())
    Path("out/modal.json").write_text(json.dumps(handle | {"call": None}))
    assert "modal app stop ap-1" in training(status=2)
    assert len(cloud.calls) == 1


def test_a_trainings_dry_run_prices_the_time_that_it_measures_here(cloud, training, monkeypatch):
    monkeypatch.setattr("rollyard.train.rl.estimate._SECONDS_A_STAGE", 1e-9)
    plan = training("--gpu", "H100", "--dry-run", "--json")
    assert plan["price_per_hour"] == Machine(1, 4096, "H100").price_per_hour == 4.0283
    assert plan["estimate"]["cost"] == pytest.approx(plan["estimate"]["hours"] * 4.0283)
    shown = training("--dry-run", "--price-per-hour", 2)
    assert "at $2.00 an hour" in shown
    assert "measured here" in shown
    assert not cloud.sent
    assert not Path("out").exists()


def test_rollyard_accepts_the_dockerfiles_commands_and_its_health_check_asks_the_server():
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    entry, default, health = (
        json.loads(re.search(rf"(?m)^{word} .*?(\[.*\])$", text)[1])
        for word in ("ENTRYPOINT", "CMD", "HEALTHCHECK")
    )
    built = [*map(shlex.split, re.findall(r"(?:RUN|&&) (rollyard [^&\n]+)", text))]
    commands = parser_of(app).commands
    *_, served = (
        commands[name].make_context(name, args).params
        for _, name, *args in [*built, entry + default]
    )
    assert {args[2] for args in built} == {*served["envs"]}
    assert f"EXPOSE {served['port']}" in text

    with socket.create_server(("127.0.0.1", 0)) as listener:
        program = health[-1].replace(str(served["port"]), str(listener.getsockname()[1]))
        for status, code in ((200, 0), (503, 1)):
            check = subprocess.Popen([sys.executable, "-Sc", program], stderr=subprocess.DEVNULL)
            with listener.accept()[0] as asked:
                assert asked.recv(999).startswith(b"GET /health ")
                asked.sendall(f"HTTP/1.1 {status} x\r\n\r\n".encode())
            assert check.wait() == code
