import pytest

from rollyard import UsageError
from rollyard.envs.forge.v4 import FORGEEnv


def reference(env):
    return env._env.problem.reference


def test_the_state_and_a_step_have_the_shapes_of_forge_v4():
    env = FORGEEnv()
    state = env.reset()
    assert (state["recent_breaker_case"], state["last_pass_rate"]) == ([], 0.0)
    assert state["coach_memory_summary"]["total_lessons"] == 0
    exec(reference(env), names := {})
    example = state["public_example"]
    assert names["solution"](example["input"]) == example["expected_output"]
    step = env.step({"coder_code": "def solution(arr): return 'no'", "coder_version": "v"})
    assert step.keys() == {"state", "coder_reward", "breaker_reward", "done", "info"}
    assert (step["state"], step["done"], env.step_count) == (env.get_state(), False, 1)
    assert (step["breaker_reward"]["breaks"], step["breaker_reward"]["passes"]) == (2, 0)
    assert (step["info"]["selected_candidate_index"], step["info"]["coder_version"]) == (-1, "v")
    assert type(step["state"]["recent_breaker_case"]) is list
    assert len(step["state"]["coach_memory_summary"]["recent_coach_notes"]) == 1


@pytest.mark.parametrize("action", [{}, {"coder_code": " ", "candidate_solutions": None}])
def test_empty_code_is_played_and_errs_on_every_test(action):
    env = FORGEEnv()
    env.reset()
    assert env.step(action)["coder_reward"]["error_count"] == 8


def test_candidates_alone_are_played_and_numbered_without_blank_ones():
    env = FORGEEnv()
    env.reset()
    step = env.step({"candidate_solutions": ["", "x = 1", reference(env)]})
    assert (step["coder_reward"]["pass_rate"], step["info"]["selected_candidate_index"]) == (1, 1)


@pytest.mark.parametrize("memory", [None, "coach.json"])
def test_episode_tier_and_coach_carry_across_reset_and_to_a_new_environment(memory):
    env = FORGEEnv(memory=memory)
    first = env.reset()
    assert [env.step({"coder_code": reference(env)})["done"] for _ in range(3)][-1]
    for each in (FORGEEnv(memory=memory or env.memory), env)[: 1 + bool(memory)]:
        state = each.reset()
        assert (state["episode"], state["current_tier"], each.breaker.current_tier) == (2, 4, 4)
        assert state["coach_memory_summary"]["total_lessons"] == 3
        assert state["task_id"] != first["task_id"]


def test_a_programs_own_memory_is_taught_and_summarised():
    class Memory(list):
        def add_lesson(self, episode, agent, observation, coder_reward, breaker_reward, extra=None):
            self.append((episode, coder_reward, extra["error_count"]))

        def summary(self):
            return {"mine": len(self)}

    env = FORGEEnv(memory := Memory())
    env.reset()
    assert env.step({})["state"]["coach_memory_summary"] == {"mine": 1}
    assert memory == [(1, -7.2, 8)]


def test_misuse_raises_what_forge_v4_raises():
    env = FORGEEnv()
    assert env.get_state()["done"]
    with pytest.raises(RuntimeError, match="reset"):
        env.step({})
    state = env.reset()
    for action in (None, {"coder_code": 1}, {"candidate_solutions": "a"}):
        with pytest.raises(TypeError):
            env.step(action)
    assert env.get_state() == state
    with pytest.raises(UsageError, match="add_lesson"):
        FORGEEnv(memory=3)
