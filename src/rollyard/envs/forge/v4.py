"""Forge in the shape of FORGE-v4's `FORGEEnv`, for programs that were written for it."""

from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, Protocol, runtime_checkable

from rollyard.core.errors import UsageError
from rollyard.envs.forge.coach import Coach, Lesson, in_brief
from rollyard.envs.forge.env import ForgeEnv
from rollyard.envs.forge.inputs import TIERS
from rollyard.util.json import JsonObject

__all__ = ["FORGEEnv"]

_NO_CODE = "pass"
_NOTES = 3


@runtime_checkable
class _OwnMemory(Protocol):
    """A program's own memory, such as FORGE-v4's `CoachMemory`."""

    def add_lesson(self, **lesson: Any) -> object: ...
    def summary(self) -> JsonObject: ...


class _Breaker(NamedTuple):
    current_tier: int
    tier_name: str


class _Memory(NamedTuple):
    """Our coach's lessons, summed up under FORGE-v4's keys."""

    coach: Coach

    def summary(self) -> JsonObject:
        lessons = self.coach.lessons
        weightiest = sorted(lessons, key=_weight, reverse=True)[:_NOTES]
        return {
            "total_lessons": len(lessons),
            "episodes_seen": self.coach.episodes if lessons else 0,
            "avg_coder_reward": fmean([each.coder_reward for each in lessons] or [0]),
            "avg_breaker_reward": fmean([each.breaker_reward for each in lessons] or [0]),
            "recent_coach_notes": [*map(_note, lessons[-_NOTES:])],
            "top_lessons": [
                {"coach_note": _note(each), "reward_weight": _weight(each)} for each in weightiest
            ],
        }


class FORGEEnv:
    """Forge with FORGE-v4's `reset`, `step` and `get_state`. The coach and tier carry over.

    `memory` is a file to keep lessons in, another `FORGEEnv`'s `memory`, or an object of your own
    with `add_lesson` and `summary`.
    """

    def __init__(self, memory: str | PathLike[str] | _Memory | _OwnMemory | None = None) -> None:
        file = Path(memory) if isinstance(memory, str | PathLike) else None
        self._env = ForgeEnv(curriculum=True, lessons=file)
        self.memory: _Memory | _OwnMemory = _Memory(self._env.coach)
        if isinstance(memory, _Memory):
            self.memory, self._env.coach = memory, memory.coach
        elif isinstance(memory, _OwnMemory):
            self.memory = memory
        elif memory is not None and file is None:
            raise UsageError(
                f"memory is a {type(memory).__name__}. Give None, a file's path, or an object with "
                "add_lesson and summary."
            )
        self.episode, self.step_count, self.done = 0, 0, True
        self._case: list[int] = []
        self._rankings: list[JsonObject] = []

    @property
    def breaker(self) -> _Breaker:
        return _Breaker(tier := self._env.coach.tier, TIERS[tier - 1])

    def reset(self) -> JsonObject:
        # Seeds follow the coach, so that one with lessons goes on to tasks that it has not met.
        self._env.reset(self._env.coach.episodes)
        self.episode, self.step_count, self.done = self._env.coach.episodes, 0, False
        self._case, self._rankings = [], []
        return self.get_state()

    def get_state(self) -> JsonObject:
        if not self.episode:
            summary, tier = self.memory.summary(), self.breaker.current_tier
            return {
                "episode": 0,
                "done": True,
                "current_tier": tier,
                "coach_memory_summary": summary,
            }
        state, problem = self._env.get_state(), self._env.problem
        assert problem.family
        answer = problem.family.answer(problem.shown)
        return state | {
            "public_example": {"input": [*problem.shown], "expected_output": answer},
            "recent_breaker_case": [*self._case],
            "last_pass_rate": state["last_pass_rate"] or 0.0,
            "last_candidate_rankings": [*map(dict, self._rankings)],
            "coach_memory_summary": self.memory.summary(),
        }

    def step(self, action: JsonObject) -> JsonObject:
        """Play a submission. If it has candidates, they are played in place of `coder_code`."""
        if self.done:
            raise RuntimeError("no episode is running. Call reset() first.")
        code, version, candidates = _parsed(action)
        first, *others = candidates or [code if code.strip() else _NO_CODE]
        step = self._env.step(
            {"coder_code": first, "coder_version": version, "candidate_solutions": others}
        )
        self.step_count, self.done = step["episode_step"], step["done"]
        self._case = step["recent_breaker_case"]["input"] if step["recent_breaker_case"] else []
        self._rankings = step["candidate_rankings"] if candidates else []
        coder, attacks = step["coder_reward"], self._env.attacks
        passes = attacks.count("pass")
        breaker = step["breaker_reward"] | {"breaks": len(attacks) - passes, "passes": passes}
        info = {
            "episode": self.episode,
            "step": self.step_count,
            "coder_version": version,
            "breaker_tier": self.breaker.current_tier,
            "breaker_tier_name": self.breaker.tier_name,
            "timeout_count": coder["timeout_count"],
            "candidate_rankings": [*map(dict, self._rankings)],
            "selected_candidate_index": step["selected_candidate_index"] if candidates else -1,
            "selection_reason": step["selection_reason"] if candidates else "single_candidate",
        }
        self._teach(step)
        rewards = {"coder_reward": coder, "breaker_reward": breaker}
        return {"state": self.get_state(), **rewards, "done": self.done, "info": info}

    def _teach(self, step: JsonObject) -> None:
        if isinstance(self.memory, _Memory):
            return
        coder, breaker = step["coder_reward"], step["breaker_reward"]
        extra = {name: coder[name] for name in ("fail_count", "error_count", "timeout_count")}
        extra |= {name: step[name] for name in ("task_id", "coder_version", "breaker_tier")}
        extra |= {
            "coder_pass_rate": coder["pass_rate"],
            "breaker_break_rate": breaker["break_rate"],
        }
        self.memory.add_lesson(
            episode=self.episode,
            agent="env",
            observation=_note(self._env.coach.lessons[-1]),
            coder_reward=coder["total_reward"],
            breaker_reward=breaker["total_reward"],
            extra=extra | {"step": self.step_count, "recent_breaker_case": [*self._case]},
        )


def _parsed(action: object) -> tuple[str, str, list[str]]:
    """Return an action's code, version and candidates. Raises `TypeError`, as FORGE-v4 does."""
    if not isinstance(action, dict):
        raise TypeError("an action is a dict, such as {'coder_code': 'def solution(arr): ...'}.")
    code, version = action.get("coder_code", ""), action.get("coder_version", "unknown")
    candidates = action.get("candidate_solutions") or []
    if not (isinstance(code, str) and isinstance(version, str) and isinstance(candidates, list)):
        raise TypeError(
            "give coder_code and coder_version as text, and candidate_solutions as a list."
        )
    return code, version, [each for each in candidates if isinstance(each, str) and each.strip()]


def _weight(lesson: Lesson) -> float:
    return abs(lesson.coder_reward) + abs(lesson.breaker_reward)


def _note(lesson: Lesson) -> str:
    note = f"{lesson.family}: {lesson.pass_rate:.0%} of hidden tests passed"
    if lesson.smallest_input is None:
        return f"{note}."
    return f"{note}; {lesson.failure} on {in_brief(lesson.smallest_input)}."
