"""The models that an environment asks, and keeping each role's calls apart."""

import asyncio
import csv
import json
from pathlib import Path

import pytest
from pydantic import SecretStr

from rollyard import (
    Ask,
    Call,
    Criterion,
    Env,
    Judge,
    Rubric,
    Step,
    UsageError,
    check,
    evaluate,
    export,
    tool,
)
from tests.model_server import ModelServer, calls, error, says
from tests.serving import serving
from tests.support import QUIZ, Moves, cli, cli_json, episode_of

HERE = __name__


class Duel(Env):
    """Name a number above the rival's."""

    def __init__(self, url: str = "", role: str = "rival", key: SecretStr | None = None):
        self.role = role
        self.settings = {
            "inference_url": url,
            "retries": 0,
            "api_key": key and key.get_secret_value(),
        }

    def ask(self, text="A number?"):
        return Ask(self.role, "r", [{"role": "user", "content": text}], self.settings)

    def reset(self, seed):
        return "Go."

    @tool
    def name(self, number: int):
        """Name it."""
        return Step("Done.", float(number > int((yield self.ask(f"Beat {number}.")))), done=True)


class Everywhere(Duel):
    """Asks from each kind of method that may."""

    def reset(self, seed):
        return f"It opens with {(yield self.ask())}."

    @tool
    async def awaits(self) -> str:
        """Ask twice at once."""
        return " and ".join(await asyncio.gather(self.ask("One?"), self.ask("Two?")))

    @tool
    async def yields(self):
        """Ask as a generator does."""
        said = yield self.ask()
        yield Step(said, float(said))

    @tool
    async def shrugs(self) -> Step:
        """Score whatever happens."""
        try:
            await self.ask()
        except Exception:  # noqa: BLE001
            return Step("No matter.", done=True)
        return Step("Fine.", done=True)

    async def final_reward(self):
        return float(await self.ask())


class Judged(Duel):
    rubric = Rubric(Criterion("bold", "The number is bold."))


def counting():
    return [says(str(number)) for number in range(1, 9)]


def with_ids(reply, first):
    reply["choices"][0]["token_ids"] = [first, first + 1]
    return reply | {"prompt_token_ids": [first - 1]}


@pytest.mark.parametrize("isolation", ["inline", "thread", "process"])
def test_reset_async_tools_and_final_reward_may_ask_and_replay_asks_nothing(isolation):
    with ModelServer(*counting()) as rival:
        moves, options = (Call("awaits"), Call("yields")), {"url": rival.url}
        episode = episode_of(Everywhere, *moves, options=options, isolation=isolation)
        assert episode.opening.text == "It opens with 1."
        assert [turn.steps[0].observation.text for turn in episode.turns] == ["2 and 3", "4"]
        assert (episode.result.total_reward, len(episode.exchanges)) == (4 + 5, 5)
        assert cli_json("replay", episode.result.id)["same"] == 1
        assert rival.count == 5
        again = "--turn", 0, "--policy", f"replay:{episode.result.id}"
        assert cli_json("fork", episode.result.id, *again)["mean_return"] == 8 + 8


def test_a_models_time_is_not_the_tools():
    with ModelServer(says("1"), delay=0.7) as rival:
        episode = episode_of(
            Everywhere, Call("awaits"), options={"url": rival.url}, tool_timeout=0.5
        )
    assert episode.result.total_reward == 1


@pytest.mark.parametrize("isolation", ["thread", "process"])
def test_a_tool_cannot_turn_its_models_fault_into_a_score(isolation):
    with ModelServer(says("1"), error(500, "Down.")) as rival:
        options = {"url": rival.url}
        result = episode_of(Everywhere, Call("shrugs"), options=options, isolation=isolation).result
    assert (result.total_reward, result.ending) == (None, "rival_server_error")


def test_a_restored_session_does_not_ask_for_its_opening_again(tmp_path):
    with (
        ModelServer(*counting()) as rival,
        serving(tmp_path, f"{HERE}:Everywhere", "--set", f"url={rival.url}") as server,
    ):
        session = server.session("everywhere")
        session("snapshot")
        assert session("restore")["observation"]["text"] == "It opens with 1."
        assert "seed" not in rival.requests[0]


def test_each_repeat_sends_the_asked_model_another_seed():
    with ModelServer(says("1")) as rival:
        for _ in range(2):
            move = Moves(Call("name", {"number": 2}))
            evaluate(Duel, move, seeds=[0, 1], repeats=3, options={"url": rival.url})
    seeds = [each["seed"] for each in rival.requests]
    assert len(set(seeds[:6])) == 6
    assert set(seeds[:6]) == set(seeds[6:])


def test_a_trainer_gets_the_policys_tokens_and_a_trace_that_names_each_role(tmp_path):
    with (
        ModelServer(with_ids(says("4"), 900)) as rival,
        ModelServer(with_ids(calls(("name", {"number": 7})), 100)) as model,
        serving(tmp_path, f"{HERE}:Duel", "--set", f"url={rival.url}") as server,
    ):
        policy = {"model": "m", "inference_url": model.url}
        full, compact = (
            server.rollout(
                "duel",
                policy=policy,
                record={"logprobs": True, "return_trace": True, "trace_format": form},
            )
            for form in ("full", "compact")
        )
    meta = full["trajectories"][0]["steps"][0]["info"]["meta"]
    assert (meta["prompt_token_ids"], meta["token_ids"]) == ([99], [100, 101])
    events = full["trace"]["event_history"]
    assert [each["system_instance_id"] for each in events] == ["policy", "rival", "environment"]
    assert [len(each["call_records"][0]["output_tool_calls"]) for each in events[:2]] == [1, 0]
    told = [(each["role"], each["tool_calls"]) for each in compact["trace"]["lm_calls"]]
    assert told == [("policy", 1), ("rival", 0)]


@pytest.mark.parametrize(
    ("role", "names"),
    [
        ("rival", ["policy", "rival", "judge"]),
        ("judge", ["policy", "judge", "rubric_judge"]),
        ("policy", ["policy", "environment_policy", "judge"]),
    ],
)
def test_usage_and_exports_are_by_role_beside_the_pooled_figures(role, names):
    verdict = says('{"bold": {"reason": "Yes.", "score": 1}}')
    verdict["usage"] = {"prompt_tokens": 70, "completion_tokens": 9}
    verdict["usage"]["prompt_tokens_details"] = {"cached_tokens": 64}
    with (
        ModelServer(says("4")) as rival,
        ModelServer(calls(("name", {"number": 7}))) as model,
        ModelServer(verdict) as judging,
    ):
        judge, options = Judge("j", inference_url=judging.url), {"url": rival.url, "role": role}
        report = evaluate(Judged, model.policy(), seeds="0-1", options=options, judge=judge)
    told, run = report.to_json(), report.run.id
    assert (told["model"]["calls"], told["model"]["prompt_tokens"]) == (4, 40)
    assert [*told["usage"]] == names
    assert [each["input_tokens"] for each in told["usage"].values()] == [20, 20, 140]
    assert told["usage"][names[2]]["cached_tokens"] == 128
    assert f"tokens of {names[2]}" in cli("show", run).stdout
    export(run, "csv", "out.csv")
    row = next(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert (row["prompt_tokens"], row[f"usage.{names[2]}.input_tokens"]) == ("20", "70")
    for name, words in zip(names, ("Name a number", "Beat 7", "You judge"), strict=True):
        assert export(run, "sft", "out.jsonl", agent=name) == 2
        first = json.loads(Path("out.jsonl").read_text().splitlines()[0])
        assert words in first["messages"][0]["content"]
    assert cli_json("replay", run)["same"] == 2


def test_a_role_is_not_filtered_by_the_policys_return():
    with ModelServer(with_ids(says("4"), 900)) as rival:
        run = episode_of(
            Duel, Call("name", {"number": 7}), options={"url": rival.url}
        ).result.run_id
    with pytest.raises(UsageError, match="the rival has no return"):
        export(run, "sft", "out.jsonl", agent="rival", min_return=1)
    with pytest.raises(UsageError, match="The roles: rival"):
        export(run, "sft", "out.jsonl", agent="rivel")
    export(run, "tokens", "out.jsonl", agent="rival")
    assert json.loads(Path("out.jsonl").read_text())["return"] is None


def test_answers_that_were_cut_off_are_counted_with_the_remedy():
    with ModelServer(says("Let me think ab", "length"), says("Paris")) as model:
        report = evaluate(QUIZ, model.policy(), seeds="0-1", parallel=1)
    assert report.to_json()["cut_off"] == {"policy": 1}
    assert "1 of 2 replies stopped at the limit of tokens. Raise --max-tokens." in " ".join(
        cli("show", report.run.id).stdout.split()
    )


def test_check_announces_and_limits_its_calls_to_a_model(caplog):
    with ModelServer(says("4")) as rival:
        found = check(Duel, options={"url": rival.url}, max_model_calls=5)
    assert rival.count == 5
    assert "The rival is a model, r. It gets up to 5 calls" in caplog.text
    assert [(each.kind, each.warning) for each in found] == [("model_calls", True)]


def test_a_fork_is_given_a_secret_option_again():
    key = "rk-Zx81Qw55Lm20Pa"
    with ModelServer(says("4"), key=key) as rival:
        options = {"url": rival.url, "key": key}
        episode = episode_of(Duel, Call("name", {"number": 7}), options=options).result.id
        args = "fork", episode, "--turn", 0, "--policy", "random"
        assert "Give it with --set key=" in cli(*args).stderr
        assert cli_json(*args, "--set", f"key={key}")["failed"] == 0
        other = cli(*args, "--set", "role=x")
    assert (other.returncode, "hidden as keys: key." in other.stderr) == (2, True)
