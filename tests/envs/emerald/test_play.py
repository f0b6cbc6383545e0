import base64
import json
import shutil
import subprocess
import time
import zlib
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rollyard import UsageError, make
from rollyard.envs.emerald.assets import ASSETS, CARTRIDGE, ROM, SPEEDRUN
from rollyard.envs.emerald.conditions import Condition
from rollyard.envs.emerald.emulator import RIGHT, A
from rollyard.envs.emerald.env import EmeraldEnv
from rollyard.envs.emerald.game import Game
from rollyard.envs.emerald.macros import Macro, keys_of
from rollyard.envs.emerald.picture import PngEncoder, Screen, decode
from tests.envs.emerald.support import (
    DATA,
    finish,
    hollow_rom,
    needs_core,
    playing,
    real,
    stamped,
    state_of,
)
from tests.support import ROOT

pytestmark = needs_core

TO_THE_GUIDE = ["step_up"] * 4 + ["step_right"] * 2
OWN = '[mine]\nseed = 7\nsavestate = "mine.state"\nobjective = "Go."\n'


def play(env, *macros):
    return [env.emerald_macro(macro) for macro in macros]


def position(step):
    return tuple(step.observation.data["player_state"]["position"].values())


def modes(steps):
    return [step.observation.data["flags"]["game_state"] for step in steps]


def own(text="goal = { badges = 1 }", rom=None):
    Path("mine.state").write_bytes(state_of(rom or CARTRIDGE.read_bytes()))
    Path("mine.toml").write_text(OWN + text)
    return {"scenarios": "mine.toml"}


def test_the_course_pays_for_each_step_place_milestone_and_badge():
    with playing() as env:
        steps = finish(env)
        assert env.metrics()["goal"]
    paid = [(name, part) for step in steps for name, part in step.parts.items() if name != "step"]
    assert paid == [("location", 0.5), ("milestone", 1), ("location", 0.5), ("badge", 10)]
    assert sum(step.reward for step in steps) == pytest.approx(12 - 0.01 * len(steps))
    carried, last = steps[10].observation.data, steps[-1].observation.data
    assert carried["inventory"] == [{"item": "Letter", "quantity": 1}]
    assert (last["player_state"]["badges"], last["player_state"]["money"]) == (1, 3500)
    assert (steps[-1].done, steps[-1].truncated) == (True, False)


def test_an_observation_holds_the_frame_that_render_gives():
    with playing() as env:
        seen = env.emerald_macro("step_down").observation
        kind, _, encoded = seen.data["frame_png"].partition(",")
        assert (kind, base64.b64decode(encoded)) == ("data:image/png;base64", seen.pictures[0])
        frame = env.render()
    assert frame.shape == (160, 240, 3)
    assert frame[16 * 5 + 1, 16 * 3 + 8].tolist() == [231, 41, 41]  # The walker's red cap.


def test_a_press_is_released_so_two_are_two_presses_even_of_one_frame():
    with playing() as env:
        presses = [env.emerald_macro("press_start", 1) for _ in range(3)]
        assert modes([*presses, *play(env, "close_menu")]) == ["menu", "overworld"] * 2
        play(env, *TO_THE_GUIDE)
        assert modes(play(env, "press_a", "press_a")) == ["dialog", "overworld"]
        assert modes([env.emerald_macro("mash_a", 10)]) == ["dialog"]
    assert keys_of("mash_a", 10) == [A, A, 0, 0, A, A, 0, 0, A, 0]
    assert keys_of("step_right", 3) == [RIGHT, RIGHT, 0]


def test_frames_per_step_is_the_default_of_the_tool_and_of_its_schema():
    with playing(frames_per_step=12) as env:
        assert position(env.emerald_macro("step_down")) == (3, 5)
        assert position(env.emerald_macro("step_down", 6)) == (3, 6)
        assert env.tools()[0].schema.parameters["properties"]["frames"]["default"] == 12


@pytest.mark.parametrize(("shaping", "pay"), [("default", -0.04), ("legacy", 1)])
def test_a_door_and_the_a_button_pay_again_only_under_legacy_shaping(shaping, pay):
    with playing(shaping=shaping) as env:
        play(env, "step_up", "step_down")
        again = play(env, "step_up", "step_down", "press_a", "open_menu")
    assert sum(step.reward for step in again) == pytest.approx(pay)


def test_junk_in_the_save_blocks_while_they_move_is_neither_shown_nor_paid():
    with playing() as env:
        moving = env.emerald_macro("step_up", 2)
        snapshot = env.snapshot()
        assert (modes([moving]), moving.reward, position(moving)) == (["loading"], -0.01, (3, 3))
        arrived = env.emerald_macro("noop")
        env.restore(snapshot)
        assert env.emerald_macro("noop") == arrived
    assert arrived.parts == {"step": -0.01, "location": 0.5}


def test_a_stretch_without_change_truncates_and_so_does_the_step_limit():
    with playing(soft_lock_steps=3) as env:
        steps = play(env, "noop", "noop", "step_down", "open_menu", "close_menu", "noop")
        assert [step.truncated for step in steps] == [False] * 5 + [True]
        assert ("Soft lock" in steps[-1].observation.text, env.metrics()["soft_lock"]) == (True, 1)
    with playing(max_steps=2) as env:
        assert [step.truncated for step in play(env, "step_down", "step_up")] == [False, True]


def test_standing_still_costs_as_much_as_trying_to_the_end():
    with playing(soft_lock_steps=2, max_steps=6) as env:
        idle = play(env, "noop", "noop")
        env.reset(0)
        tried = play(env, *["step_left", "step_right"] * 3)
    assert idle[-1].parts == {"step": -0.01, "soft_lock": -0.04}
    for steps in (idle, tried):
        assert steps[-1].truncated
        assert sum(step.reward for step in steps) == pytest.approx(-0.06)


def test_a_snapshot_that_is_refused_leaves_the_episode_as_it_was():
    with playing() as env, playing() as twin:
        whole = json.loads(env.snapshot())
        play(env, "step_down"), play(twin, "step_down")
        state = base64.urlsafe_b64encode(zlib.compress(state_of(stamped()))).decode()
        for change in ({"format": 2}, {"moment": whole["moment"] | {"state": state}}):
            with pytest.raises(UsageError, match="not a snapshot of practice"):
                env.restore(json.dumps(whole | change).encode())
            assert play(env, "step_right") == play(twin, "step_right")


def test_before_a_new_game_no_condition_holds_that_asks_for_more_than_the_title():
    title = Game("title", None, None, (), (), "")
    assert Condition(game_state="title").holds(title)
    assert not Condition(game_state="title", badges=1).holds(title)


def test_a_savestate_in_an_unknown_users_home_is_not_found():
    Path("mine.toml").write_text(OWN.replace("mine.state", "~nobody9/a") + "goal.badges = 1")
    with pytest.raises(UsageError, match="~nobody9/a, was not found"):
        EmeraldEnv(scenarios="mine.toml").reset(7)


def test_a_snapshot_gives_the_same_frames_and_rewards_in_another_instance():
    with playing() as first, playing() as second:
        play(first, *TO_THE_GUIDE, "press_a")
        snapshot, frame = first.snapshot(), first.render()
        rest = finish(first)
        for env in (second, first):
            env.restore(snapshot)
            assert (env.render() == frame).all()
            assert finish(env) == rest
        assert first.metrics() == second.metrics()
        with pytest.raises(UsageError, match="not a snapshot of practice"):
            first.restore(snapshot[:-9])


MOVES = st.lists(st.tuples(st.sampled_from(get_args(Macro)), st.integers(1, 9)), max_size=8)


@settings(max_examples=30)
@given(MOVES, MOVES, MOVES)
@example([("open_menu", 6)], [], [("noop", 1)])
def test_nothing_of_where_an_instance_was_shows_after_a_restore(before, elsewhere, after):
    with playing() as first, playing() as second:
        for env, moves in ((first, before), (second, elsewhere)):
            for move in moves:
                env.emerald_macro(*move)
        second.restore(first.snapshot())
        for move in after:
            assert second.emerald_macro(*move) == first.emerald_macro(*move)


def test_the_clock_stands_at_the_savestates_time_and_a_saved_game_lasts_one_episode(monkeypatch):
    Path("emerald.gba").write_bytes(stamped())
    options = own(rom=stamped())
    state = bytearray(Path("mine.state").read_bytes())
    state[0x2B0:0x2B7] = bytes.fromhex("25092201013913")
    Path("mine.state").write_bytes(state)
    with playing(7, **options) as env, monkeypatch.context() as patch:
        patch.setenv("TZ", "XXX-9")
        time.tzset()
        env.emerald_macro("open_menu")
        emulator = env._console.emulator
        assert emulator.memory[0][0x100:0x107].hex() == "25092201013913"
        emulator.flash()[:4] = b"SAVE"
        snapshot = env.snapshot()
        env.reset(7)
        assert env._console.emulator.flash()[:4] == b"\xff" * 4
        env.restore(snapshot)
        assert env._console.emulator.flash()[:4] == b"SAVE"
    time.tzset()


def test_the_manuals_scenario_is_valid_and_a_users_own_is_played():
    page = (ROOT / "docs" / "emerald.md").read_text()
    Path("runs.toml").write_text(page.partition("```toml\n")[2].partition("```")[0])
    assert make("pokemon_speedrun", scenarios="runs.toml").tasks.pick(5001).id == "buy_potion"
    text = 'goal = { items = "letter", game_state = "overworld" }\nstart = { money = 3001 }'
    with playing(7, **own(text)) as env:
        assert "starting condition of mine: money = 3001" in env.opening.data["warning"]
        assert [step.done for step in finish(env)[-2:]] == [False, True]


def test_a_seed_picks_its_scenario_and_any_other_the_course_or_one_of_the_split():
    tasks, held_out = EmeraldEnv().tasks, make("emerald", split="eval").tasks
    picked = [(tasks.pick(seed).id, tasks.pick(seed).steps) for seed in (4001, 4002, 4003, 5)]
    assert dict(picked) == {
        "littleroot_intro": 1800,
        "rustboro_split": 7200,
        "mauville_goal": 5400,
        "practice": 200,
    }
    assert [held_out.pick(seed).seed for seed in (0, 1, 4003)] == [4003, 4007, 4003]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("goal = {", "is not TOML"),
        ("", "scenario mine: goal: field required"),
        ("goal = {}", "it is empty"),
        ('goal = { location = "Rustboro Cty" }', "Did you mean 'Rustboro City'"),
        ("goal = { flags = 9999 }", "less than 2400"),
        ("goal = { variables = { x = 1 } }", "goal.variables.x"),
        ("goal = { badge = 1 }", "goal.badge: extra inputs"),
        ("goal = { money = 1 }", "already meets its goal"),
        ("goal = { badges = 1 }\n[b]\nseed = 7\nobjective = ''\ngoal.badges = 1", "both have seed"),
    ],
)
def test_a_bad_scenario_is_explained(text, words):
    with pytest.raises(UsageError, match=words), playing(7, **own(text)):
        pass


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"scenario": "practise"}, "Did you mean 'practice'"),
        ({"scenarios": "none.toml"}, "cannot read .*none.toml"),
        ({"core": "none.so"}, "cannot load a libretro core"),
        ({"scenario": "stone_badge"}, f"06_road.state, was not found. Set {ASSETS}.* Set {ROM}"),
    ],
)
def test_a_bad_option_or_a_missing_file_is_explained(options, words):
    with pytest.raises(UsageError, match=words), playing(**options):
        pass


@pytest.mark.parametrize(
    ("rom", "words"),
    [
        (None, "Cannot read the ROM"),
        (b"PK\x03\x04", "is not a Game Boy Advance ROM"),
        (stamped(b"POKEMON RUBYAXVE"), "is another game"),
        (stamped(b"POKEMON EMERBPED"), "is Emerald for another region"),
        (stamped(b"OTHER TITLE BPEE"), "mGBA refused the savestate"),
    ],
    ids=range(5),
)
def test_a_wrong_rom_is_answered_with_the_variable_to_set(rom, words, monkeypatch):
    monkeypatch.setenv(ROM, "my.gba")
    if rom:
        Path("my.gba").write_bytes(rom)
    with pytest.raises(UsageError, match=f"{words}.*{ROM}"), playing(7, **own(rom=stamped())):
        pass


@pytest.mark.parametrize(
    ("variable", "folder"),
    [(ASSETS, "."), (SPEEDRUN, "Emerald-GBAdvance"), (SPEEDRUN, "tests/states")],
)
def test_files_are_found_and_a_savestate_that_starts_elsewhere_is_warned_of(
    variable, folder, monkeypatch
):
    monkeypatch.setenv(variable, "root")
    (folder := Path("root", folder)).mkdir(parents=True)
    shutil.copy(real("start"), folder)
    scenario = EmeraldEnv().tasks.pick(4002)
    assert not EmeraldEnv.task_info(scenario)["assets_ready"]
    hollow_rom(folder / "rom.gba")
    assert EmeraldEnv.task_info(scenario)["assets_ready"]
    with playing(4002) as env:
        assert env.opening.data["warning"].startswith("start.state starts before a new game")
        with pytest.raises(UsageError, match="only the practice course"):
            finish(env)


PATCH = st.tuples(st.integers(0, 159), st.integers(1, 160), st.sampled_from([1, 2, 254, 255, 999]))


@settings(max_examples=25)
@given(st.lists(PATCH, min_size=1, max_size=5))
def test_a_png_holds_its_pixels_and_does_not_depend_on_those_before(patches):
    padded, encoder = np.full((160, 256), 7, np.uint16), PngEncoder()
    pixels, screen = padded[:, :240], Screen(padded.data.cast("B"), 512)
    pixels[:] = 0
    for top, rows, colours in patches:
        patch = pixels[top : top + rows]
        patch[:] = np.arange(patch.size).reshape(patch.shape) % colours * 64
        png = encoder.png(screen)
        assert png == PngEncoder().png(screen)
        red, green, _ = decode(png).transpose(2, 0, 1).astype(np.uint16) >> 3
        assert (red << 11 | green << 6 == pixels).all()


def test_a_png_passes_a_strict_reader():
    with playing() as env:
        png = env.emerald_macro("step_down").observation.pictures[0]
    assert len(zlib.decompress(png[png.index(b"IDAT") + 4 : -16])) == 160 * 241


def test_the_shipped_cartridge_is_what_its_source_builds(tmp_path):
    if not all(map(shutil.which, ("make", "clang", "ld.lld"))):
        pytest.skip("building the cartridge needs make, clang and lld")
    if "version 14." not in subprocess.check_output(["clang", "--version"], text=True):
        pytest.skip("only clang 14 builds the very same bytes")
    command = ["make", "-C", CARTRIDGE.parent, f"IMAGE={tmp_path / 'built.gba'}"]
    subprocess.run(command, check=True, capture_output=True)
    assert Path("built.gba").read_bytes() == CARTRIDGE.read_bytes()
    assert not any(CARTRIDGE.read_bytes()[4:0xA0])  # Where a logo would be.


def test_the_game_itself_is_walked_out_of_the_truck_twice_alike(users_files, monkeypatch):
    if ROM not in users_files:
        pytest.skip(f"{ROM} is not set")
    for name, value in ({ASSETS: str(DATA)} | users_files).items():
        monkeypatch.setenv(name, value)
    with playing(4001) as env:
        snapshot = env.snapshot()
        steps = [env.emerald_macro("step_right", 60) for _ in range(20)]
        env.restore(snapshot)
        assert [env.emerald_macro("step_right", 60) for _ in range(20)] == steps
    assert [name for step in steps for name in step.achievements] == ["left_truck"]
