import random

import gymnasium
import pytest

import rollyard.gym  # noqa: F401
from rollyard import Call, UsageError, evaluate, make
from rollyard.envs.crafter.text import ACTION_NAMES
from tests.support import cli_json, comparable, episode_of


def started(seed=0, **options):
    env = make("crafter", **options)
    return env, env.reset(seed)


@pytest.mark.parametrize("seed", range(3))
def test_tools_play_the_same_game_as_the_gymnasium_view(seed):
    (env, _), plain, rng = started(seed), gymnasium.make("rollyard/Crafter-v0"), random.Random(seed)
    plain.reset(seed=seed)
    done = False
    while not done:
        action = rng.randrange(17)
        step = env.interact([ACTION_NAMES[action]])
        _, reward, done, _, info = plain.step(action)
        data = step.observation.data
        assert (step.reward, step.done) == (pytest.approx(reward), done)
        assert data["inventory"] == info["inventory"]
        assert data["player_position"] == list(info["player_pos"])
        assert data["achievements_status"] == {k: v > 0 for k, v in info["achievements"].items()}


def test_the_map_has_north_up_and_east_right():
    env, _ = started(view=21)
    before = env.interact(["noop"]).observation.data
    after = env.interact(["move_right", "move_up"]).observation
    assert after.data["player_position"] == [33, 31]
    assert "at (33, 31), facing north" in after.text
    trees = [
        {(x, y) for y, row in enumerate(cells) for x, name in enumerate(row) if name == "tree"}
        for cells in (before["local_map"], after.data["local_map"])
    ]
    moved = {(x - 1, y + 1) for x, y in trees[0] if x > 0 and y < 20}
    assert moved
    assert moved <= trees[1]
    assert " ".join(after.data["local_map"][10]) in after.text


def test_the_text_says_why_an_action_did_nothing_and_lists_three_calls():
    env, _ = started()
    for action in ("move_up", "sleep", "noop"):
        env.interact([action])
    text = env.interact(["place_table", "place_table", "make_wood_sword"]).observation.text
    assert "place_table did nothing: it takes 2 wood (x2)." in text
    assert "make_wood_sword did nothing: you need a table next to you." in text
    assert text.endswith("Last calls: sleep; noop; place_table (x2), make_wood_sword.")


def test_actions_stop_at_death():
    episode = episode_of("crafter", *[Call("interact", {"actions": ["noop"] * 200})] * 5)
    last = episode.turns[-1].steps[0]
    assert (episode.result.status, last.observation.data["inventory"]["health"]) == (
        "terminated",
        0,
    )
    assert episode.result.env_steps == last.observation.data["num_steps_taken"]
    assert episode.result.env_steps % 200
    assert "You died" in last.observation.text


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"max_steps": 3}, "truncated"),
        ({"stop_at_achievements": "1"}, "terminated"),
        ({"stop_at_achievements": "collect_sapling"}, "terminated"),
    ],
)
def test_an_option_ends_the_episode_in_the_middle_of_a_call(options, status):
    result = episode_of(
        "crafter", Call("interact", {"actions": ["do"] * 99}), options=options
    ).result
    assert (result.status, result.turns) == (status, 1)
    assert result.env_steps == 3 or (
        result.achievements == ["collect_sapling"] and result.env_steps < 99
    )


@pytest.mark.parametrize(
    "options", [{"view": 4}, {"stop_at_achievements": "fly"}, {"max_steps": 0}]
)
def test_a_bad_option_is_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        make("crafter", **options)


def test_pictures_change_nothing_and_a_snapshot_goes_back():
    (plain, _), (drawn, seen) = started(), started(image=True)
    assert seen.pictures[0].shape == (288, 288, 3)
    moves = ["do", "move_left"] * 70
    assert plain.interact(moves).observation.text == drawn.interact(moves).observation.text
    other, _ = started(seed=5)
    other.restore(plain.snapshot())
    assert other.interact(moves) == plain.interact(moves)


def test_random_play_has_about_the_published_score():
    report = evaluate("crafter", "random", seeds="0-399")
    assert report.metrics["score"].value == pytest.approx(1.6, abs=0.3)
    assert (len(report.achievements), report.unusable) == (22, {})


def test_episodes_are_the_same_at_any_parallelism_and_in_another_process():
    alone = evaluate("crafter", "random", seeds="0-63", parallel=1)
    together = cli_json("eval", "crafter", "--count", 64, "--parallel", 64)
    assert comparable(together["run_id"]) == comparable(alone.run.id)
    assert together["metrics"]["score"] == alone.metrics["score"].value


def test_the_return_can_be_the_count_of_achievements():
    plain, counted = (
        evaluate("crafter", "random", seeds="0-3", options=options).results()
        for options in ({}, {"reward": "achievements"})
    )
    counts = [len(result.achievements) for result in plain]
    assert [result.total_reward for result in counted] == counts
    assert [result.total_reward for result in plain] != counts
    env, _ = started(reward="achievements")
    assert "Each achievement pays 1, once.\n" in env.instructions()
    with pytest.raises(UsageError, match="trains on the game's reward"):
        env.controls().batch(1)


def test_the_semantic_map_is_the_gymnasium_views_and_is_there_only_if_asked_for():
    env, seen = started(2, semantic=True)
    plain, rng = gymnasium.make("rollyard/Crafter-v0", semantic=True), random.Random(0)
    _, info = plain.reset(seed=2)
    for action in rng.choices([1, 1, 1, 4, 4, 5], k=40):
        assert seen.data["semantic_map"] == info["semantic"].tolist()
        x, y = info["player_pos"]
        near = info["semantic"][x - 3 : x + 4, y - 3 : y + 4]
        assert seen.data["semantic_map_patch7"] == near.T.tolist()
        seen, info = env.interact([ACTION_NAMES[action]]).observation, plain.step(action)[-1]
    assert "semantic_map" not in started(2)[1].data
    assert {"reward", "semantic"} <= {*env.open_options}
