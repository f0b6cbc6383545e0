import json
from pathlib import Path

import pytest

from rollyard import UsageError
from rollyard.train.rl.recipe_loader import members_of, shipped, swept
from tests.support import GUESS, cli, cli_json
from tests.train.support import BRIEF, TINY, flags, own, train, training


@pytest.mark.parametrize("name", shipped())
def test_every_recipe_runs_at_a_reduced_size(name):
    members = members_of(name, {})
    cloning = {"cloning.episodes": 2, "cloning.epochs": 1} if members[0].recipe.cloning else {}
    report = train(name, **BRIEF | cloning)
    stages = [f"stage {number + 1}" for number in range(len(members[0].recipe.stages) or 1)]
    assert (report["finished"], len(report["members"])) == (True, len(members))
    for member in report["members"]:
        afters = [each["after"] for each in member["evaluations"]]
        assert afters == ["start", *["cloning"] * bool(cloning), *stages]
        assert member["steps"] == member["planned_steps"] >= 192


def test_a_file_a_base_an_arm_and_set_are_laid_in_that_order():
    text = 'Base = "motor_balanced"\r\nlstm = 8\r\n'
    text += "[arms]\r\nsmall = {}\r\nlarge = {lstm = 9, rate = 1}\r\n"
    Path("mine.TOML").write_text(text, encoding="utf-8-sig")
    changes = {"rate": "0.5", "max_steps": "7", "stages.1.steps": "100000", "seeds": "3-4"}
    members = members_of("mine.TOML", changes)
    assert [each.name for each in members] == [
        "small-seed3",
        "small-seed4",
        "large-seed3",
        "large-seed4",
    ]
    assert [(each.recipe.lstm, each.recipe.rate) for each in members[::2]] == [(8, 0.5), (9, 0.5)]
    resolved_stages = [*members[0].recipe.resolved_stages()]
    assert [(resolved.updates, resolved.options["max_steps"]) for resolved in resolved_stages] == [
        (7, "7"),
        (13, "7"),
        (7, "7"),
    ]
    assert [each.name for each in members_of("mine.TOML", {"arms": "large"})] == ["large-seed0"]


@pytest.mark.parametrize(
    ("recipe", "changes", "told"),
    [
        ("smokey", {}, "Did you mean 'smoke'"),
        ("smoke", {"lsmt": "3"}, "Did you mean 'lstm'"),
        ("smoke", {"cloning.epoch": "3"}, "Did you mean 'epochs'"),
        ("smoke", {"rate": "fast"}, "rate: input should be a valid number"),
        ("smoke", {"arms": "none"}, "Its arms: with_commands"),
        ("motor_social", {"stages.4.steps": "1"}, "no 'stages.4.steps'"),
        ("smoke", {"radius": "99"}, "radius"),
        ("smoke", {"envs": "60000", "rollout": "60000"}, "at most"),
        ("motor_balanced", {"stages.1.options.actions": "primitive"}, "stage 2 has"),
        ("gym:Pendulum-v1", {"cloning.player": "random"}, "cloning needs Discrete actions"),
        ("gym:Pendulum-v1", {"omit": "speed"}, "no entry 'speed'"),
        ("gym:Pendulum-v1", {"wrappers": "ClipActon"}, "Did you mean 'ClipAction'"),
        ("gym:Pendulum-v1", {"wrappers": "os:system"}, "no Gymnasium wrapper 'system'"),
        ("gym:Pendulum-v1", {"wrappers": "TimeLimit"}, "Its arguments: max_episode_steps"),
        ("gym:Pendulum-v1", {"novelty": 1, "novelty_entries": "0"}, "array of choices"),
        ("crafter_pixels", {"patch": 65}, "does not fit"),
        (GUESS, {}, "no Gymnasium view"),
        ("missing.toml", {}, "missing.toml"),
        ("~no-such-user/r.toml", {}, "there is no file"),
        ("smoke", {"stages": "3"}, "stages: input should be a valid list"),
        ("smoke", {"stages": "[1]", "max_steps": "3"}, "stages.0: input should be"),
        ("smoke", {"options": "3", "max_steps": "3"}, "options: input should be"),
        ("smoke", {"arms.with_commands.lstm": "3"}, "cannot reach"),
    ],
)
def test_a_bad_recipe_is_refused_before_anything_is_written(recipe, changes, told):
    with pytest.raises(UsageError, match=told):
        train(recipe, **changes)
    assert not Path("out").exists()


@pytest.mark.parametrize("value", ["[" * 2000, "9" * 5000], ids=["deep", "long"])
def test_a_file_that_the_parser_gives_up_on_is_refused(value):
    Path("r.toml").write_text(f"steps = {value}")
    with pytest.raises(UsageError, match="not valid TOML"):
        members_of("r.toml", {})


def test_names_are_taken_as_typed_and_an_absent_table_may_be_taken_away():
    Path("r.toml").write_text('env = "terrarium"\narms = false\nstages = [{steps = 1}]')
    [member] = members_of("r.toml", {"cloning.run": "123", "stages.0.options.N": "2"})
    assert (member.recipe.cloning.run, member.recipe.stages[0].options) == ("123", {"N": 2})


def test_a_required_option_may_be_the_recipes_or_each_stages_and_its_key_reaches_no_file():
    key = "sk-" + "q7Zp" * 8
    Path("r.toml").write_text(
        f'env = "tests.train.worlds:Needy"\noptions.api_key = "{key}"\n'
        "stages = [{steps = 1, options.reward = 2}]"
    )
    assert train("r.toml", **TINY)["finished"]
    assert not [p for p in Path("out").rglob("*.*") if key.encode() in p.read_bytes()]


def test_sizes_that_do_not_fit_in_memory_are_told_of():
    import torch

    from rollyard.train.memory import within_memory

    for allocate in (torch.empty, bytearray):
        with pytest.raises(UsageError, match="does not fit in memory"), within_memory("Lower it."):
            allocate(2**58)


def test_arms_and_seeds_are_compared_in_a_table():
    Path("r.toml").write_text(
        f'env = "{own("Counting")}"\nseeds = [0, 1]\n[arms]\nlow = {{}}\nhigh.options.reward = 10'
    )
    done = cli(
        "train",
        "r.toml",
        "--out",
        "out",
        "--threads",
        1,
        "--tensorboard",
        *flags(TINY | {"steps": 64}),
    )
    assert "low (2 seeds)" in done.stdout, done.stderr
    arms = json.loads(Path("out/report.json").read_text())["arms"]
    assert [(arm["arm"], arm["figures"]["return"]["value"]) for arm in arms] == [
        ("low", 2.5),
        ("high", 25),
    ]
    assert (
        "| return | 2.50 (2.50 to 2.50) | 25.00 (25.00 to 25.00) |"
        in Path("out/report.md").read_text()
    )
    assert Path("out/curves.svg").read_text().count('id="curve-') == 4
    assert ">20</text>" in Path("out/curves.svg").read_text()
    assert b"update/entropy" in next(Path("out/low-seed0/tensorboard").iterdir()).read_bytes()


def test_the_usual_names_of_keys_give_the_same_recipe_as_the_stored_ones():
    def recipes(rate, batch, envs, norm):
        Path("r.toml").write_text(
            f'env = "terrarium"\n{rate} = 0.1\n{batch} = 8\n{envs} = 2\n{norm} = 3\n'
            f"cloning.{rate} = 0.2\nstages = [{{steps = 1, {rate} = 0.3}}]\n"
            f"arms.a = {{}}\narms.b = {{{envs} = 4, cloning.{rate} = 0.4}}"
        )
        found = members_of("r.toml", {})
        found += members_of("r.toml", {rate: "0.5", batch: "9", envs: "3", norm: "1"})
        found += members_of("r.toml", {f"stages.0.{rate}": "0.6", f"cloning.{rate}": "0.7"})
        found += members_of("r.toml", {"stages": json.dumps([{"steps": 2, rate: 0.8}])})
        found += swept("r.toml", {}, {batch: "16,32"})
        return [each.recipe.model_dump() for each in found]

    stored = recipes("rate", "batch", "envs", "max_norm")
    assert recipes("learning_rate", "minibatch_size", "num_envs", "max_grad_norm") == stored
    assert (stored[0]["stages"][0]["rate"], stored[2]["stages"][0]["rate"]) == (0.3, None)


def test_a_key_under_both_of_its_names_is_refused_but_may_override_a_base():
    Path("r.toml").write_text('base = "terrarium"\nrate = 0.5')
    assert members_of("r.toml", {})[0].recipe.rate == 0.5
    Path("r.toml").write_text('base = "terrarium"\nrate = 0.5\nlearning_rate = 0.1')
    with pytest.raises(UsageError, match="sets both learning_rate and rate"):
        members_of("r.toml", {})
    with pytest.raises(UsageError, match="cannot be swept"):
        swept("smoke", {"envs": "2"}, {"num_envs": "3,4"})
    with pytest.raises(UsageError, match="Did you mean 'minibatch_size'"):
        members_of("smoke", {"minibatch_sise": "2"})
    with pytest.raises(UsageError, match=r"\(envs is num_envs\)"):
        members_of("smoke", {"num_envs": "0"})


def test_the_recipes_are_listed():
    assert cli_json("train")["pure_reward_full"]["stages"][2]["steps"] == 3_000_000


def test_an_estimate_splits_the_time_prices_it_and_writes_nothing(monkeypatch):
    from rollyard.train.rl import estimate

    monkeypatch.setattr(estimate, "_SECONDS_A_STAGE", 0.05)
    found = estimate.estimate(
        training("smoke", **BRIEF | {"cloning.episodes": 2}), price_per_hour=3
    )
    assert found["seconds"].keys() == {"cloning", "environment", "acting", "learning", "evaluation"}
    assert found["cost"] == pytest.approx(3 * sum(found["seconds"].values()) / 3600)
    assert (found["networks"], found["steps"], [*Path().iterdir()]) == (2, 384, [])


def test_a_key_in_the_wrong_table_is_told_where_it_belongs():
    with pytest.raises(UsageError, match=r"'stages\.0\.gamma'\. That is set as gamma\. Here it"):
        members_of("terrarium", {"stages.0.gamma": "0.9"})
    with pytest.raises(UsageError, match="Did you mean 'steps'"):
        members_of("terrarium", {"stages.0.stepz": "9"})


@pytest.mark.parametrize(
    ("shape", "channels", "where"),
    [
        *(((63, 63, 3), 3, "last"), ((10, 10, 4), 4, "last"), ((7, 7, 20), 20, "last")),
        *(((12, 30, 5), 5, "last"), ((4, 84, 84), 4, "first"), ((30, 17, 17), 30, "first")),
    ],
)
def test_a_grids_channels_are_found_at_either_end(shape, channels, where):
    import torch
    from gymnasium import spaces

    from rollyard.policies.network.encoders import encoder_for
    from rollyard.policies.network.layout import Layout

    layout = Layout.of(spaces.Box(0, 1, shape), spaces.Discrete(2))
    encoder = encoder_for(layout.parts[0], 8, patch=0)
    assert (encoder.layers[0].in_channels, f"channels {where}" in str(layout)) == (channels, True)
    assert encoder(torch.zeros(2, *shape)).shape == (2, 8)
