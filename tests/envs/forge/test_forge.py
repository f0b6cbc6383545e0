import asyncio
import json
from dataclasses import replace
from pathlib import Path

import pytest

import rollyard
from rollyard import Call, Store, UsageError, check, evaluate, language_model
from rollyard.envs.forge import ForgeEnv
from rollyard.envs.forge.coach import MOST_LESSONS, Coach, Lesson
from rollyard.envs.forge.families import FAMILIES
from rollyard.envs.forge.layout import unfenced
from rollyard.models.view import View
from rollyard.sandbox.python.sandbox import Sandbox
from tests.model_server import ModelServer, error, says
from tests.models.real_model import one_thread, smol_folder  # noqa: F401
from tests.serving import HEADERS, serving
from tests.support import Moves, cli, cli_json, comparable, episode_of

STATE = {
    *("task_id", "problem_description", "public_example", "episode", "episode_step", "done"),
    *(
        "coder_version",
        "current_tier",
        "recent_breaker_case",
        "pass_rate_history",
        "last_pass_rate",
    ),
    *("last_timeout_count", "last_candidate_rankings", "coach_memory_summary"),
}
ENDLESS = "def solution(arr):\n    while True: pass"


def begun(seed=0, tier=1, **options):
    env = ForgeEnv(**options)
    env.reset(seed)
    env.coach.tier = tier
    return env


def submit(env, code, **more):
    return env.step({"coder_code": code, **more})


def test_every_reference_passes_every_tier_and_the_search_breaks_the_wrong_and_no_other():
    wrong = sneaky = broken = broken_sneaky = 0
    for seed in range(len(FAMILIES)):
        env = begun(seed, 4, breaker="search")
        step = submit(env, env.problem.reference)
        assert (step["last_pass_rate"], step["breaker_reward"]["break_rate"]) == (1, 0), step[
            "task_id"
        ]
        for code in env.problem.wrong:
            step = submit(begun(seed, breaker="search"), code)
            case, passes = step["recent_breaker_case"], step["last_pass_rate"] == 1
            wrong, broken = wrong + 1, broken + bool(case)
            sneaky, broken_sneaky = sneaky + passes, broken_sneaky + (passes and bool(case))
            assert not case or case["input"] not in env.problem.hidden
    print(
        f"broken: {broken} of {wrong}, and {broken_sneaky} of {sneaky} that pass the hidden tests"
    )
    assert sneaky >= 20
    assert min(broken / wrong, broken_sneaky / sneaky) >= 0.95


def test_a_break_is_shrunk_to_a_small_case():
    env = begun(breaker="search")
    code = f"{env.problem.reference}\nright = solution\n" + (
        "def solution(arr): return 'wrong' if len(arr) > 2 and max(arr) > 50 else right(arr)"
    )
    assert sorted(submit(env, code)["recent_breaker_case"]["input"]) == [0, 0, 51]


@pytest.mark.parametrize(
    ("body", "coder", "breaker"),
    [("return 'no'", -0.5, 1), ("return 1 / 0", -0.9, 1.2), ("while True: pass", -1.2, 1.4)],
)
def test_each_verdict_is_rewarded_as_the_table_says(body, coder, breaker):
    step = submit(begun(test_seconds=0.02), f"def solution(arr):\n    {body}")
    assert step["coder_reward"]["total_reward"] == pytest.approx(8 * coder)
    assert step["breaker_reward"] == {"total_reward": pytest.approx(2 * breaker), "break_rate": 1}


def test_a_right_answer_earns_the_bonus_and_costs_the_breaker():
    env = begun(stop_when_solved=True)
    step = submit(env, f"Here it is:\n```python\n{env.problem.reference}\n```\nDone.")
    assert (step["coder_reward"]["total_reward"], step["breaker_reward"]["total_reward"]) == (
        8.5,
        -0.6,
    )
    assert (step["done"], step["breaker_tier_name"], step["current_tier"]) == (True, "basic", 2)
    assert env.get_state().keys() == STATE


def test_robustness_charges_the_coder_for_each_break():
    step = submit(begun(robustness=2), "def solution(arr): return 'no'")
    assert step["coder_reward"]["total_reward"] == -4 - 2 * 2


def test_the_return_is_the_last_submissions_and_none_is_the_worst():
    right, wrong = (Call("submit", {"coder_code": c}) for c in (begun().problem.reference, "x = 1"))
    returns = [
        episode_of("forge-v4", *moves).result.total_reward
        for moves in ([wrong, right], [right, wrong], [])
    ]
    assert returns == pytest.approx([8.5 / 8, -0.9, -1.2])


def test_candidates_are_ranked_by_pass_rate_then_timeouts_then_order():
    env = begun(test_seconds=0.02)
    step = submit(env, ENDLESS, candidate_solutions=["x = 1", "x = 2"])
    assert [row["index"] for row in step["candidate_rankings"]] == [1, 2, 0]
    assert step["selection_reason"] == "the first of equals"
    step = submit(env, "x = 1", candidate_solutions=[env.problem.reference])
    assert (step["selected_candidate_index"], step["last_pass_rate"]) == (1, 1)


def test_the_same_code_does_not_meet_the_same_test_twice(monkeypatch):
    env, inputs, call = begun(), [], Sandbox.call
    monkeypatch.setattr(
        Sandbox, "call", lambda box, name, arr: inputs.append(tuple(arr)) or call(box, name, arr)
    )
    for _ in range(3):
        submit(env, env.problem.wrong[0])
    assert len(inputs) == len({*inputs}) > 8


@pytest.mark.parametrize(
    "action",
    [
        {},
        None,
        {"coder_code": " "},
        {"coder_code": "#" * 20_001},
        {"coder_code": "a", "candidate_solutions": [*"bcdefghi"]},
    ],
)
def test_a_malformed_action_changes_nothing(action):
    env = ForgeEnv()
    state = env.reset()
    with pytest.raises(UsageError, match="bad action"):
        env.step(action)
    assert env.get_state() == state


@pytest.mark.parametrize(
    "code",
    [
        "import os; os._exit(0)",
        "def solution(arr):\n    import sys; sys.exit(0)",
        "def solution(arr):\n    print('pass', '[\"value\", true]')\n    return 'pass'",
        "class A:\n    def __eq__(self, other): return True\ndef solution(arr): return A()",
        "class A(str):\n    def __eq__(self, other): return True\ndef solution(arr): return A()",
        "def solution(arr):\n    x = bytearray(1 << 30)",
        "import os\ndef solution(arr):\n    while True: os.fork()",
        "def solution(arr):\n    while True: print('x' * 9999)",
    ],
)
def test_a_cheat_earns_nothing_on_either_kind_of_task(code):
    row = {
        "description": "",
        "entry_point": "solution",
        "reference": "",
        "tests": ["assert solution([1]) == 1"],
    }
    Path("own.jsonl").write_text(json.dumps(row))
    for tasks in (None, Path("own.jsonl")):
        reward = submit(begun(tasks=tasks, test_seconds=0.05), code)["coder_reward"]
        assert (reward["pass_count"], reward["total_reward"] < 0) == (0, True)


def test_no_hidden_input_comes_back_through_an_error_or_a_later_answer():
    env = begun()
    code = "seen = []\ndef solution(arr):\n    seen.append(arr)\n    raise ValueError(seen)"
    shown = json.dumps(submit(env, code))
    assert not [arr for arr in env.problem.hidden if str(arr) in shown]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("def f(): pass", "def f(): pass"),
        ("```\ndef f(): pass\n```\n```\nfrom mine import f\nf()\n```", "def f(): pass\n"),
        ("```\r\ndef f(): pass\r\n```", "def f(): pass\n"),
        (
            "So:\n```Python\nimport a\n```\n```text\n1\n```\n```py\ndef f(): pass",
            "import a\n\ndef f(): pass",
        ),
        ("def f(): pass\n```\n", "def f(): pass\n"),
        ("def f(): pass\n```\nThat is all.", "def f(): pass\n"),
        ("```python\n    return 1\n```", "    return 1\n"),
        (
            "def f():\n    '''\n    ```\n    f()\n    ```\n    '''",
            "def f():\n    '''\n    ```\n    f()\n    ```\n    '''",
        ),
    ],
)
def test_code_is_taken_out_of_its_fence(text, code):
    assert unfenced(text) == code


def test_verdicts_do_not_depend_on_parallelism():
    for parallel in (1, 64):
        evaluate(
            "forge",
            "weak_coder_v2",
            seeds="0-63",
            parallel=parallel,
            max_turns=1,
            run_id=f"p{parallel}",
        )
    assert comparable("p1") == comparable("p64")


def test_a_curriculum_climbs_replays_resumes_and_keeps_its_lessons():
    choices = {"seeds": "0-19", "options": {"curriculum": True, "lessons": "coach.json"}}
    report = evaluate("forge", "improving_coder", run_id="whole", **choices)
    episodes = comparable("whole")
    tiers = [
        turn.steps[0].observation.data["breaker_tier"] for each in episodes for turn in each.turns
    ]
    assert (tiers == sorted(tiers), {*tiers}, report.failed) == (True, {1, 2, 3, 4}, 0)
    kept = Path("coach.json").read_text()
    assert len(json.loads(kept)["lessons"]) == 60
    assert cli_json("replay", "whole")["same"] == 20
    assert Path("coach.json").read_text() == kept
    later = evaluate("forge", "scripted", **choices | {"seeds": [0]})
    assert Store().episode(later.best_episode).opening.data["episode"] == 21


def test_a_resumed_curriculum_goes_on_where_it_was():
    choices = {"seeds": "0-3", "options": {"curriculum": True}}
    evaluate("forge", "improving_coder", run_id="whole", **choices)
    store = Store()
    store.update_run("part", lambda _: replace(store.run("whole"), id="part"))
    for seed in (0, 1):
        played = store.played(f"whole/{seed}")
        played.result.run_id = "part"
        store.add([played])
    evaluate("forge", "improving_coder", run_id="part", **choices)
    assert comparable("part") == comparable("whole")


def test_without_a_curriculum_nothing_carries_over():
    evaluate("forge", "scripted", seeds="0-2", parallel=1, run_id="r")
    assert [each.opening.data["current_tier"] for each in comparable("r")] == [1, 1, 1]


def test_the_tier_rises_on_a_mean_break_rate_of_a_tenth_and_lessons_are_capped():
    coach = Coach()
    lesson = Lesson(family="f", failure="fail", pass_rate=0, coder_reward=0, breaker_reward=0)
    assert [coach.learn(lesson, rate) or coach.tier for rate in (0, 0, 0.25, 0.05, 1)] == [
        1,
        1,
        1,
        2,
        2,
    ]
    for _ in range(MOST_LESSONS):
        coach.learn(lesson, None)
    assert len(coach.lessons) == MOST_LESSONS


def test_a_model_breaker_is_recorded_fed_back_in_replay_and_exported():
    with ModelServer(says('Try [[1, 2], ["a"], [1, 2]].')) as server:
        options = {"breaker": "m", "breaker_url": server.url}
        episode = episode_of(
            "forge", *[Call("submit", {"coder_code": "x = 1"})] * 2, options=options
        )
    first = episode.turns[0]
    assert [(each.agent, each.request) for each in first.exchanges] == [
        ("breaker", server.requests[0])
    ]
    assert first.steps[0].observation.data["breaker_reward"] == {
        "total_reward": 1.2,
        "break_rate": 0.5,
    }
    assert cli_json("replay", episode.result.id)["same"] == 1
    assert rollyard.export(episode.result.id, "sft", "b.jsonl", agent="breaker") == 2


def test_a_breaker_that_fails_is_a_failed_episode():
    with ModelServer(error(400, "No.")) as server:
        options = {"breaker": "m", "breaker_url": server.url}
        report = evaluate(
            "forge", Moves(Call("submit", {"coder_code": "x"})), seeds=[0], options=options
        )
    assert [*report.failures] == ["breaker_bad_request"]
    assert cli("replay", report.run.id).returncode == 0


@pytest.mark.usefixtures("one_thread")
def test_a_real_model_plays_as_coder_and_as_breaker():
    model, once = f"hf:{smol_folder()}", {"steps_per_episode": 1}
    coder = evaluate("forge", language_model(model, max_tokens=8), seeds=[0], max_turns=1)
    assert (coder.failed, coder.model.calls) == (0, 1)
    options = once | {"breaker": model, "breaker_tokens": 8}
    [exchange] = (
        Store()
        .episode(evaluate("forge", "weak_coder_v1", seeds=[0], options=options).best_episode)
        .exchanges
    )
    assert (exchange.agent, View(exchange).tokens.output > 0) == ("breaker", True)


def test_it_passes_check():
    assert check("forge", count=3) == []


async def over_mcp(server, arguments):
    import httpx2
    import mcp
    from mcp.client.streamable_http import streamable_http_client

    async with (
        httpx2.AsyncClient(headers=HEADERS, trust_env=False) as http,
        mcp.Client(streamable_http_client(f"{server.url}/mcp", http_client=http)) as env,
    ):
        await env.call_tool("reset", {"seed": 3})
        return (await env.call_tool("submit", arguments)).structured_content


def test_it_plays_over_each_server_protocol(tmp_path):
    arguments = {"coder_code": begun(3).problem.reference}
    with serving(tmp_path, "forge", "--set", "stop_when_solved=true") as server:
        assert server.rollout("forge-v4", 3, policy="scripted")["metrics"]["mean_return"] == 8.5 / 8
        step = server.session("forge", seed=3)("step", action={"tool": "submit", "args": arguments})
        assert (step["reward"], step["done"]) == (8.5 / 8, True)
        with server.socket() as line:
            line.send(json.dumps({"type": "reset", "data": {"seed": 3}}))
            line.recv()
            line.send(json.dumps({"type": "step", "data": arguments}))
            assert json.loads(line.recv())["data"]["reward"] == 8.5 / 8
        assert asyncio.run(over_mcp(server, arguments))["reward"] == 8.5 / 8
        assert (
            server.rollout("forge", config={"sandbox": "unsafe"}, status=403)["code"]
            == "closed_option"
        )


def test_a_candidate_keeps_its_index_after_blank_and_repeated_ones():
    env = begun()
    step = submit(env, "x = 1", candidate_solutions=["", "x = 1", env.problem.reference])
    assert [row["index"] for row in step["candidate_rankings"]] == [3, 0]


def test_one_timeout_that_is_looked_up_again_counts_once():
    env = begun(test_seconds=0.02)
    with env._trial("def solution(arr):\n    while arr == [1]: pass\n    return 'no'") as trial:
        verdicts = [trial.on_input(env.problem.family, [x]) for x in (1, 1, 1, 2)]
    assert verdicts == ["timeout", "timeout", "timeout", "fail"]


def test_without_the_runner_the_last_episodes_lessons_are_kept():
    submit(begun(curriculum=True, lessons=Path("coach.json"), steps_per_episode=1), "x = 1")
    assert len(Coach.read(Path("coach.json")).lessons) == 1


def test_code_that_is_too_long_for_the_breaker_keeps_its_loss():
    with ModelServer(error(400, "Too long.", code="context_length_exceeded")) as server:
        options = {"breaker": "m", "breaker_url": server.url}
        episode = episode_of("forge", Call("submit", {"coder_code": "x = 1"}), options=options)
    assert (episode.result.failure, episode.result.total_reward) == (None, pytest.approx(-0.9))
    assert [each.agent for each in episode.exchanges] == ["breaker"]
