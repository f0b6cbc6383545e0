"""The example of a trainer on several devices, against a real server."""

import itertools
import json
import re
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path
from statistics import mean
from types import SimpleNamespace

import pytest

from rollyard import Env, Step
from rollyard.exports.tokens import token_samples
from tests.model_server import ModelServer, Raw, calls, error, says
from tests.nowhere import NOWHERE
from tests.serving import KEY, serving
from tests.support import ROOT, cli, environment
from tests.train.llm.support import DEPOT, WITH_TOOLS, tiny_model, torch, transformers

EXAMPLE = ROOT / "examples" / "finetune" / "outside_trainer.py"
STEPS, GROUP, LOST_SEED, UNOPENED_SEED = 7, 6, 3, 999


class Agree(Env):
    """Each Y earns 1. Every seventh episode breaks at its second turn, as do all of one seed."""

    isolation = "inline"
    max_turns = 2
    episodes = itertools.count()

    def reset(self, seed):
        assert seed != UNOPENED_SEED
        self.breaks, self.turns = next(self.episodes) % 7 == 0 or seed == LOST_SEED, 0
        return "X"

    def reply(self, text):
        self.turns += 1
        if self.breaks and self.turns == 2:
            raise RuntimeError("it broke")
        return Step("X", reward=text.count("Y"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    envs = (f"{__name__}:Agree", DEPOT)
    with serving(tmp_path_factory.mktemp("served"), *envs, "--allow-inference-host=127.0.0.1") as s:
        yield s


@pytest.fixture(scope="module")
def training(server):
    """What came of one training on two ranks."""
    folder = server.folder
    model = tiny_model(folder / "model", letters="XYZ")
    launch = "--nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    flags = f"--steps {STEPS} --group-size {GROUP} --max-tokens 2 --learning-rate 0.005"
    variables = environment() | {
        "ENVIRONMENT_API_KEY": KEY,
        "PYTHONPATH": str(EXAMPLE.parent),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "no_proxy": "*",
    }
    command = [sys.executable, "-m", "torch.distributed.run", *launch.split()]
    command += ["--local-addr", "127.0.0.1", Path(__file__).with_name("watched_rank.py"), "agree"]
    command += ["--model", model, "--out", "out", "--url", server.url, *flags.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=folder, env=variables, **pipes) as launcher:
        try:
            printed, _ = launcher.communicate(timeout=240)
        finally:
            launcher.terminate()  # Killed, it would leave its ranks behind.
    assert launcher.returncode == 0, printed
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]
    return SimpleNamespace(printed=printed, ranks=ranks, results=[*server.store.results("outside")])


@pytest.fixture
def trainer(monkeypatch):
    assert torch.Tensor
    monkeypatch.setenv("ENVIRONMENT_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "*")
    return SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


def episodes_of(training):
    return [each for rank in training.ranks for group, _ in rank["scored"] for each in group]


def calls_in(line):
    """Yield the prompt, the reply and the logprobs of each call in an exported line."""
    start = 0
    for sampled, span in itertools.groupby(line["mask"]):
        end = start + len([*span])
        if sampled:
            ids = line["input_ids"]
            yield [ids[:start], ids[start:end], line["logprobs"][start:end]]
        start = end


def test_the_tokens_trained_on_are_those_sampled_and_those_stored(server, training):
    for rank in training.ranks:
        trained = [call for call, _ in rank["trained"]]
        assert trained == [call for group, _ in rank["scored"] for e in group for call in e[1]]
        assert Counter(map(str, trained)) <= Counter(map(str, rank["sampled"]))
        for (_, _, sampled), recomputed in rank["trained"]:
            assert recomputed == pytest.approx(sampled, abs=1e-4)
    store = ("--store", server.folder / ".rollyard")
    done = cli("export", "outside", "--format", "tokens", "--out", "tokens.jsonl", *store)
    assert done.returncode == 0, done.stderr
    stored = {}
    for line in map(json.loads, Path("tokens.jsonl").read_text().splitlines()):
        stored.setdefault(line["episode_id"], [[], line["return"]])[0].extend(calls_in(line))
    assert stored == {name: rest for name, *rest in episodes_of(training)}


def test_both_ranks_end_with_the_same_new_weights(server, training):
    first, second, saved, before = (
        pytest.importorskip("safetensors.torch").load_file(server.folder / f"{name}.safetensors")
        for name in ("0", "1", "out/model", "model/model")
    )
    for name, weights in first.items():
        assert weights.equal(second[name])
        assert weights.equal(saved[name])
        assert not weights.equal(before[name])


def test_the_return_rises(training):
    returns = [*map(float, re.findall(r"step \d+: return ([\d.]+)", training.printed))]
    assert len(returns) == STEPS
    assert mean(returns[-2:]) > returns[0] + 0.5


def test_failed_episodes_are_left_out_even_if_a_rank_then_has_none(training):
    scored = {each.id for each in training.results if not each.failure}
    assert Counter(each.seed for each in training.results) == dict.fromkeys(range(2 * STEPS), GROUP)
    assert sorted(name for name, *_ in episodes_of(training)) == sorted(scored)
    assert training.ranks[LOST_SEED % 2]["scored"][LOST_SEED // 2] == [[], []]
    failed = sum(map(int, re.findall(r"(\d+) failed", training.printed)))
    assert failed == len(training.results) - len(scored) > GROUP


def test_a_groups_episodes_differ_and_each_has_one_advantage(training):
    groups = [each for rank in training.ranks for each in rank["scored"] if each[0]]
    assert any(len({total for *_, total in group}) > 1 for group, _ in groups)
    for group, batch in groups:
        returns = torch.tensor([total for *_, total in group], dtype=torch.float64)
        advantages = (returns - returns.mean()) / (returns.std(correction=0) or 1)
        for_each_turn = advantages.repeat_interleave(Agree.max_turns).tolist()
        assert [advantage for _, advantage in batch] == pytest.approx(for_each_turn)


def with_ids(answer):
    answer["choices"][0] |= {"token_ids": [2], "logprobs": {"content": [{"logprob": -0.5}]}}
    return answer | {"prompt_token_ids": [1]}


def played(trainer, server, env, inference_url):
    flags = ["--model", "m", "--out", "out", "--url", server.url, "--run-id", env]
    return trainer.play(trainer.arguments([env, *flags]), inference_url, 0)


def test_tool_calls_are_played_and_a_reply_with_none_costs_a_turn(trainer, server):
    def worker(body):
        count, item = re.findall(r"(\d+) x (\w+)", body["messages"][1]["content"])[0]
        match len(body["messages"]):
            case 2:
                return with_ids(says("Let me see."))
            case 4:
                return with_ids(calls(("find", {"item": item})))
        shelf = int(body["messages"][-1]["content"][6:-1])
        return with_ids(calls(("fetch", {"shelf": shelf, "count": int(count)})))

    with ModelServer(worker) as model:
        episode = played(trainer, server, "depot", model.url)
    assert (episode.total_reward, episode.calls) == (1, [([1], [2], [-0.5])] * 3)
    assert server.store.episode(episode.id).result.turns == 3
    assert not any("seed" in body for body in model.requests)


def test_a_call_that_cannot_be_read_costs_a_turn(trainer, server):
    with ModelServer(with_ids(calls(("find", "[1, 2]"), content="Here."))) as model:
        episode = played(trainer, server, "depot", model.url)
    assert (episode.total_reward, len(episode.calls)) == (0, 3)


def test_an_overflow_is_scored_and_a_fault_of_the_model_server_is_not(trainer, server):
    first = with_ids(calls(("find", {"item": "lamp"})))
    too_long = error(400, "This model's maximum context length is 64 tokens.")
    with ModelServer(first, too_long) as model:
        assert played(trainer, server, "depot", model.url)[1:] == ([([1], [2], [-0.5])], 0)
    for answers in ([too_long], [first, error(500, "The engine died.")]):
        with ModelServer(*answers) as model:
            assert played(trainer, server, "depot", model.url) is None
    assert played(trainer, server, "depot", NOWHERE) is None
    with pytest.raises(SystemExit, match="Did you mean 'Depot'"):
        played(trainer, server, "depo", NOWHERE)


def test_the_stand_in_shows_tools_and_earlier_calls_to_the_model(trainer, server):
    folder = tiny_model("model", WITH_TOOLS)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    said = '<tool_call>{"name": "find", "arguments": {"item": "lamp"}}</tool_call><end>'
    reply = tokenizer.encode(said)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    with trainer.StandIn(model, tokenizer) as sampler:
        sampler.sample = lambda prompt, _: (prompt, reply, [0.0] * len(reply))
        episode = played(trainer, server, "depot", sampler.url)
        sampler.shutdown()
    shown = tokenizer.decode(episode.calls[1].prompt)
    assert shown.startswith("tool find\ntool fetch\n")
    assert f"{said}\n[tool]Shelf " in shown


def test_a_streamed_reply_is_stored_with_its_token_ids(server):
    def chunk(token, finish_reason=None, **more):
        choice = {"index": 0, "delta": {"content": "Y"}, "finish_reason": finish_reason}
        choice |= {"token_ids": [token], "logprobs": {"content": [{"logprob": -token}]}}
        return f"data: {json.dumps({'choices': [choice], **more})}\n\n"

    events = chunk(0, prompt_token_ids=[1, 2]) + chunk(0) + chunk(3, "stop") + "data: [DONE]\n\n"
    with ModelServer(Raw(200, events.encode(), kind="text/event-stream")) as model:
        session = server.post("/env/depot/initialize", policy={"inference_url": model.url})
        request = {"model": "m", "messages": [{"role": "user", "content": "X"}], "stream": True}
        reply = server.http.post(f"{session['chat_url']}/chat/completions", json=request)
    assert reply.text == events
    ending = server.post("/env/depot/terminate", env_id=session["env_id"])
    [line] = token_samples(server.store.episode(ending["episode_id"]), "policy")
    assert [*calls_in(line)] == [[[1, 2], [0, 0, 3], [0, 0, -3]]]


def test_an_episode_that_fails_before_any_model_call_stays_in_its_models_run(server):
    def send(verb, **body):
        return server.http.post(f"/env/agree/{verb}", json=body, headers={"X-Run-Id": "early"})

    policy = {"model": "m", "inference_url": NOWHERE}
    assert send("initialize", seed=UNOPENED_SEED, policy=policy).status_code == 502
    assert server.store.run("early").settings.policy == "outside:m"
