import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from rollyard import Store, check, evaluate
from rollyard.cli.evaluation_output import evaluation_table
from rollyard.core.record import Estimate, Table
from rollyard.envs.terrarium import evaluation
from rollyard.envs.terrarium.commands import Command, Commands, commands
from rollyard.envs.terrarium.engine.rules import Mode, names
from rollyard.envs.terrarium.parser import parse
from rollyard.envs.terrarium.text import PHRASES
from rollyard.policies.random import RandomPolicy
from tests.support import Moves, cli, cli_json

COMMANDS = "rollyard.envs.terrarium.commands:Commands"


@pytest.fixture
def fewer_probes(monkeypatch):
    """A tenth of the commands, and a quarter of the seeds, which only makes lift harder to show."""
    monkeypatch.setattr(evaluation, "_LIFT_SEEDS", range(24))
    monkeypatch.setattr(evaluation, "_COMMAND_SEEDS", range(32))


def tables(policy, **choices):
    return evaluate("terrarium", policy, seeds="0-11", **choices).to_json()["evaluation"]


def claims(found):
    return {row["claim"]: row["value"] for row in found["claims"]}


def test_the_teacher_lifts_every_mode_and_the_report_says_that_it_is_the_teacher(fewer_probes):
    found = tables("scripted", options={"max_steps": 60})
    assert {row["mode"]: row["passes"] for row in found["lift"]} == dict.fromkeys(
        names(Mode)[1:], True
    )
    assert all(row["lift"]["ci95"][0] > 0 for row in found["lift"])
    assert found["commands"][0]["pass_rate"]["value"] > 0.7
    assert [row["episodes"] for row in found["sampled_endings"]] == [1] * 12
    assert claims(found)["teacher"] == "it is the policy"
    assert (claims(found)["shortcuts"], claims(found)["survival_guard"]) == ("masked", "off")


class Waverer(RandomPolicy):
    def greedy(self):
        return Moves()


def test_a_policy_that_ignores_directives_shows_no_lift(fewer_probes):
    found = tables(Waverer(), options={"max_steps": 20}, parallel=1)
    assert [(row["lift"]["value"], row["passes"]) for row in found["lift"]] == [(0, False)] * 9
    assert found["commands"][0]["pass_rate"]["value"] == 0
    assert (found["sampled"][0]["length"], found["greedy"][0]["length"]) == (20, 0)


def test_a_policy_that_gives_up_has_not_survived():
    found = tables(Moves())
    assert {row["survival"]["value"] for row in found["sampled"]} == {0}
    assert {row["endings"] for row in found["sampled_endings"]} == {"1 stopped early"}
    assert claims(found)["lowest_survival_sampled"].startswith("0%")


def test_repeats_of_a_seed_do_not_narrow_the_interval():
    once, often = (
        tables("scripted", options={"max_steps": 3}, trials=False, repeats=repeats)["sampled"][0]
        for repeats in (1, 5)
    )
    assert often["survival"] == once["survival"]


class Breaker(Moves):
    started = 0

    def start(self, seat):
        self.started += 1
        return self if self.started == 2 else super().start(seat)

    async def act(self, steps):
        raise RuntimeError("broken")


def test_the_claims_own_up_to_failed_episodes_and_changed_options():
    options = {"radius": 12, "map_profiles": "scarcity,fog_world"}
    found = tables(Breaker(), options=options, parallel=1)
    assert [row["endings"] for row in found["sampled_endings"]] == [
        "5 stopped early, 1 failed",
        "6 stopped early",
    ]
    assert claims(found)["failed_sampled"].startswith("1,")
    assert claims(found)["changed_options"] == "radius=12"


def test_at_80_columns_no_figure_is_broken():
    gain = Estimate(0.0123, (-0.00456, 0.0789))
    row = ["approach_user", "share of ticks moving near the user", 96, gain, False]
    terminal = Console(width=80, record=True)
    terminal.print(evaluation_table(Table("lift", "Lift", tuple("abcde"), [row])))
    assert "0.0123 (-0.00456 to 0.0789)" in terminal.export_text()


def test_a_name_inside_another_word_is_no_answer():
    env = Commands()
    env.task = Command(command="drink up", mode="seek_water")
    assert env.reply("Seek water, the nearest.").reward == 1
    assert env.reply("seek_water or rest").reward == 0
    env.task = Command(command="lie down", mode="rest")
    assert env.reply("Interesting.").reward == 0


def test_a_costly_policy_plays_no_trials_unless_asked():
    found = tables(Moves())
    assert ("lift" in found, "--trials" in claims(found)["directives"]) == (False, True)


def test_the_command_prints_the_evaluation_and_show_prints_it_again():
    aids = (
        "--set",
        "survival_guard=true",
        "--set",
        "forbid_survive=false",
        "--set",
        "max_steps=30",
    )
    said = cli("eval", "terrarium", "--count", 12, "--no-trials", "--run-id", "r", *aids).stdout
    for words in ("fog_world", "held out from its design", "through shortcuts; through the guard"):
        assert words in said
    assert "_chose" not in said
    assert said[said.index("Survival, sampled") :] in cli("show", "r").stdout
    assert Store().episode("r/3").result.metrics["_profile"] == 3


def test_it_passes_check():
    assert check("terrarium", count=2) == []


def test_there_are_320_commands_of_which_a_third_are_held_out():
    assert len({each.command for each in commands()}) == 320
    assert len(commands().split("held_out")) == 107
    assert {each.mode for each in commands().split("held_out")} == {*names(Mode)[1:]}


def test_the_parsers_score_is_that_of_its_player_on_the_held_out_commands():
    scored = cli_json("eval", COMMANDS, "--split", "held_out", "--policy", "scripted")
    assert scored["mean_return"] == pytest.approx(tables(Moves())["parser"][0]["right"]["value"])
    assert scored["mean_return"] > 0.75


@pytest.mark.parametrize(
    ("words", "mode"),
    [
        *((words, mode) for mode, words in PHRASES.items()),
        ("Don\N{RIGHT SINGLE QUOTATION MARK}t come near me.", Mode.AVOID),
        ("not food, water", Mode.SEEK_WATER),
        ("go hdie", Mode.HIDE),
        (" Return_Home ", Mode.RETURN_HOME),
        ("none", Mode.NONE),
        ("the weather is fine", None),
        ("do not eat", None),
    ],
)
def test_plain_words_become_a_directive(words, mode):
    assert parse(words) is mode


@given(st.text())
def test_any_text_is_a_mode_or_nothing(words):
    assert parse(words) in (None, *Mode)
