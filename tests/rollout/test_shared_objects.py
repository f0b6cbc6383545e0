"""The record holds what happened, whatever an environment later does to its own objects."""

from pathlib import Path

import pytest

from rollyard import Ask, Env, Fault, Step, evaluate
from tests.model_server import ModelServer, error, says
from tests.support import cli, cli_json

HERE = __name__


class Moody(Env):
    """Edits its system prompt in place."""

    max_turns = 3

    def __init__(self, url: str):
        self.settings = {"inference_url": url, "retries": 0}

    def reset(self, seed):
        self.messages, self.mood = [{"role": "system"}], 0
        return "Talk."

    async def reply(self, text):
        self.mood += 1
        self.messages[0]["content"] = f"Mood {self.mood}."
        self.messages.append({"role": "user", "content": text})
        answer = await Ask("npc", "m", self.messages, self.settings)
        self.messages.append({"role": "assistant", "content": answer})
        return Step(answer)


class Diary(Env):
    """Changes what it inherits, and fails on seed 1."""

    carries = True

    def inherit(self, legacy):
        self.seeds = legacy or []
        return self.seeds

    def reset(self, seed):
        self.seeds.append(seed)
        return str(self.seeds)

    def reply(self, text):
        return Step("Noted.", 1 / (self.seeds[-1] - 1), done=True)

    def bequeath(self):
        return 1 / 0 if self.seeds[-1] == 3 else self.seeds


class Flaky(Env):
    """Names its own fault."""

    def reset(self, seed):
        return "Go."

    def reply(self, text):
        return Step("Done.", done=True)

    def final_reward(self):
        if Path("down").exists():
            raise Fault("sandbox_down", "it is down.")
        return 0


def test_a_message_that_is_edited_in_place_is_recorded_as_it_was_sent(store):
    with ModelServer(says("Hm.")) as model:
        evaluate(Moody, "random", seeds=[0], options={"url": model.url}, run_id="r")
    sent = [each["messages"] for each in model.requests]
    assert [each[0]["content"] for each in sent] == ["Mood 1.", "Mood 2.", "Mood 3."]
    assert [each.request["messages"] for each in store.episode("r/0").exchanges] == sent


@pytest.mark.parametrize("isolation", ["thread", "process"])
def test_what_is_carried_over_is_copied(store, isolation):
    report = evaluate(f"{HERE}:Diary", "random", seeds="0-3", isolation=isolation, run_id="r")
    assert report.failed == 2
    openings = [store.episode(f"r/{seed}").opening.text for seed in range(4)]
    assert openings == ["[0]", "[0, 1]", "[0, 2]", "[0, 2, 3]"]
    assert cli_json("replay", "r")["same"] == 4
    assert cli_json("fork", "r/2", "--turn", 0, "--policy", "random", "--repeats", 3)["failed"] == 0


@pytest.mark.parametrize("isolation", ["thread", "process"])
def test_an_environments_own_fault_must_recur_in_a_replay(tmp_path, isolation):
    (tmp_path / "down").touch()
    evaluate(f"{HERE}:Flaky", "random", seeds=[0], isolation=isolation, run_id="r")
    assert cli_json("replay", "r")["same"] == 1
    (tmp_path / "down").unlink()
    done = cli("replay", "r")
    assert (done.returncode, "sandbox_down" in done.stdout) == (1, True)


def test_a_fault_of_its_model_need_not_recur():
    with ModelServer(says("Hm."), error(500, "Down.")) as model:
        options = {"url": model.url}
        report = evaluate(f"{HERE}:Moody", "random", seeds=[0], options=options, run_id="r")
    assert report.failed == 1
    assert cli_json("replay", "r")["same"] == 1
