"""Forge as a tool, and as plain `reset`, `step` and `get_state`."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from random import Random
from typing import Annotated, Any

from pydantic import Field, ValidationError

from rollyard.core.ask import Ask
from rollyard.core.env import Env
from rollyard.core.errors import ToolError, UsageError, complaints, did_you_mean
from rollyard.core.step import Call, Observation, Step
from rollyard.core.tasks import Tasks
from rollyard.core.tools import Script, player, tool
from rollyard.envs.forge import breaker, ranking, tasks, text
from rollyard.envs.forge.coach import Coach, Lesson
from rollyard.envs.forge.inputs import TIERS
from rollyard.envs.forge.judging import VERDICTS, Record, Trial, Verdict, limits_of, program_of
from rollyard.envs.forge.layout import unfenced
from rollyard.envs.forge.problem import Problem
from rollyard.envs.forge.rewards import Weights
from rollyard.sandbox.python.launch import Isolation
from rollyard.sandbox.python.sandbox import Sandbox
from rollyard.util.files import expanded
from rollyard.util.json import JsonObject

LONGEST_CODE, MOST_CANDIDATES = 20_000, 8
_OWN_BREAKERS = ("tiered", "search")

Code = Annotated[str, Field(max_length=LONGEST_CODE)]


@dataclass(kw_only=True, eq=False)
class ForgeEnv(Weights, Env):
    """Write a Python function, and send it with `submit`.

    It is run against hidden tests, and a breaker then looks for inputs on which it is wrong. Only
    your last submission counts. It may use the standard library, but no file, thread, process or
    network.
    """

    version = "2"
    tool_timeout = 86_400.0
    """The sandbox has limits of its own, and a wait for a free core is no fault."""
    open_options = ("steps_per_episode", "stop_when_solved", *Weights.__dataclass_fields__)

    tasks: Path | None = None
    steps_per_episode: Annotated[int, Field(ge=1, le=100)] = 3
    stop_when_solved: bool = False
    breaker: str = "tiered"
    breaker_url: str | None = None
    breaker_tokens: Annotated[int, Field(ge=1)] = 256
    curriculum: bool = False
    lessons: Path | None = None
    sandbox: Isolation = "auto"
    test_seconds: Annotated[float, Field(gt=0, le=3600)] = 5.0
    memory_mb: Annotated[int, Field(ge=32, le=2**20)] = 256

    def __post_init__(self) -> None:
        if self.breaker not in _OWN_BREAKERS and ":" not in self.breaker and not self.breaker_url:
            raise UsageError(
                f"no breaker named '{self.breaker}'.{did_you_mean(self.breaker, _OWN_BREAKERS)}"
                " Use tiered, search, a model such as openai:MODEL, or a name with breaker_url."
            )
        if self.lessons and not self.curriculum:
            raise UsageError("lessons carry over only in a curriculum. Add --set curriculum=true.")
        self.lessons = self.lessons and expanded(self.lessons)
        vars(self)["tasks"] = tasks.from_file(Path(self.tasks)) if self.tasks else tasks.built_in()
        self.max_turns, self.carries = 2 * self.steps_per_episode + 2, self.curriculum
        self.coach = Coach.read(self.lessons) if self.lessons else Coach()
        self._resets = 0
        self._state: JsonObject = {}
        # This raises at once where there is no sandbox.
        Sandbox(self.test_seconds, self.memory_mb, self.sandbox)

    def inherit(self, legacy: Any) -> JsonObject | None:
        self.coach = Coach.model_validate(legacy) if legacy else self.coach
        return self.coach.model_dump() if self.curriculum else None

    def bequeath(self) -> JsonObject:
        if self.lessons:
            self.coach.write(self.lessons)
        return self.coach.model_dump()

    def reset(self, seed: int | None = None) -> Any:
        """Start an episode.

        With no seed, as by hand, go on to the next task and return its state.
        """
        if self._resets and self.lessons:
            self.bequeath()
        self._seed, self._resets = self._resets if seed is None else seed, self._resets + 1
        self._state = {}  # If the task is refused, no episode is running.
        task_list: Tasks[Any] = vars(self)["tasks"]
        problem = Problem.of(task_list.pick(self._seed), self._seed)
        self._limits = limits_of(problem.written, self.test_seconds, self.memory_mb, self.sandbox)
        self.problem = problem
        self.coach = self.coach if self.curriculum else Coach()
        self.coach.episodes += 1
        self._records: dict[str, Record] = {}
        self.attacks: list[Verdict] = []
        """The verdicts of the breaker's latest tests."""
        self._earned, self._metrics = 0.0, dict.fromkeys(("pass_rate", "break_rate", "solved"), 0.0)
        self._state = {
            "task_id": problem.id,
            "problem_description": problem.description,
            "public_example": problem.example,
            "episode": self.coach.episodes,
            "episode_step": 0,
            "done": False,
            "coder_version": "unknown",
            "current_tier": self.coach.tier,
            "recent_breaker_case": None,
            "pass_rate_history": [],
            "last_pass_rate": None,
            "last_timeout_count": 0,
            "last_candidate_rankings": [],
            "coach_memory_summary": self.coach.summary(problem.id),
        }
        state, is_charged = self.get_state(), bool(self.robustness > 0 and problem.family)
        opening = text.opening(state, self.steps_per_episode, is_charged)
        return state if seed is None else Observation(opening, state)

    def get_state(self) -> JsonObject:
        if not self._state:
            raise UsageError("no episode has begun. Call reset() first.")
        return deepcopy(self._state)

    def step(self, action: Mapping[str, Any]) -> JsonObject:
        """Play `submit` by hand, and return the state with this step's scores."""
        if self.get_state()["done"]:
            raise UsageError("the episode is over. Call reset() for the next.")
        if self.breaker not in _OWN_BREAKERS:
            raise UsageError("a model breaks only under the runner. Use rollyard.evaluate.")
        try:
            next(self.submit(**self.tools()[0].signature.validate(action)))
        except StopIteration as finished:
            if self._state["done"] and self.lessons:
                self.bequeath()
            return finished.value.observation.data
        except ValidationError as error:
            raise UsageError(f"bad action: {complaints(error)}. Give coder_code as text.") from None
        except ToolError as error:
            raise UsageError(f"bad action: {error}") from None
        raise AssertionError("only a model breaker asks")

    @tool
    def submit(
        self,
        coder_code: Code,
        coder_version: Annotated[str, Field(max_length=200)] = "unknown",
        candidate_solutions: Annotated[Sequence[Code], Field(max_length=MOST_CANDIDATES)] = (),
    ) -> Generator[Ask, str, Step]:
        """Submit Python source for testing.

        Args:
            coder_code: The source that defines the function.
            candidate_solutions: Optional alternatives. The best on the hidden tests is used.
        """
        codes = [*map(unfenced, given := (coder_code, *candidate_solutions))]
        places = [
            at for at, code in enumerate(codes) if given[at].strip() and code not in codes[:at]
        ]
        if not 0 < len(places) <= MOST_CANDIDATES:
            raise ToolError(f"give from 1 to {MOST_CANDIDATES} different pieces of code.")
        results = {at: self._judge(codes[at]) for at in places}
        rankings = ranking.ranked(results)
        code, hidden = codes[rankings[0]["index"]], results[rankings[0]["index"]]
        said, family = "", self.problem.family
        if family and self.breaker not in _OWN_BREAKERS:
            messages = breaker.question(self.problem.description, code, self.coach.tier)
            settings = {"inference_url": self.breaker_url, "max_tokens": self.breaker_tokens}
            said = yield Ask("breaker", self.breaker, messages, settings, may_overflow=True)
        self.attacks, case = self._attack(code, said)
        scores: JsonObject = self._score(hidden, self.attacks, case) | {
            "candidate_rankings": rankings,
            "selected_candidate_index": rankings[0]["index"],
            "selection_reason": ranking.reason(rankings),
        }
        self._state |= {"coder_version": coder_version, "last_candidate_rankings": rankings}
        data, before = self.get_state() | scores, self._earned
        self._earned = scores["coder_reward"]["total_reward"] / len(hidden)
        left = self.steps_per_episode - data["episode_step"]
        seen = Observation(text.verdict(data, self._records[code].complaint, left), data)
        parts = {side: scores[f"{side}_reward"]["total_reward"] for side in ("coder", "breaker")}
        # A difference, so that the return is the last submission's alone.
        return Step(seen, self._earned - before, data["done"], parts=parts)

    def final_reward(self) -> float:
        """Charge the steps that were not played as the worst that they could have gone.

        No submission counts as the worst one. With `robustness`, the last step's breaker tests
        all count as breaks, at the highest tier that it could have reached.
        """
        if self._state["done"]:
            return 0.0
        played, tests = self._state["episode_step"], self.problem.test_count
        tier = min(self.coach.tier + self.steps_per_episode - played - 1, len(TIERS))
        most = breaker.TESTS_A_TIER * tier if self.problem.family else 0
        charged = self.robustness * (len(self.attacks) - self.attacks.count("pass"))
        charge = max(self.robustness * most, 0.0) - charged
        return ((0.0 if played else self.worst_total(tests)) - charge) / tests

    def metrics(self) -> Mapping[str, float]:
        return self._metrics | ({"tier": self.coach.tier} if self.curriculum else {})

    @player
    def scripted(self, observation: Observation, rng: Random) -> Script:
        """Submits the reference solution."""
        return _submitting("scripted", [self.problem.reference])

    @player
    def weak_coder_v1(self, observation: Observation, rng: Random) -> Script:
        """Keeps to a blatant mistake."""
        return _submitting("weak_coder_v1", self.problem.wrong[:1])

    @player
    def weak_coder_v2(self, observation: Observation, rng: Random) -> Script:
        """Keeps to a subtle mistake."""
        return _submitting("weak_coder_v2", self.problem.wrong[-1:])

    @player
    def improving_coder(self, observation: Observation, rng: Random) -> Script:
        """Mends a mistake with each submission, and starts better as a curriculum goes on."""
        attempts = [*self.problem.wrong, self.problem.reference]
        start = min(self.coach.episodes // 5, len(attempts) - 1)
        return _submitting("improving_coder", attempts[start:])

    def _new_sandbox(self) -> Sandbox:
        return Sandbox(self._limits.seconds, self.memory_mb, self.sandbox)

    def _trial(self, code: str) -> closing[Trial]:
        record = self._records.setdefault(code, Record({}))
        sources = program_of(code, self.problem.written)
        return closing(Trial(sources, record, self._new_sandbox, self._limits.methods))

    def _judge(self, code: str) -> list[Verdict]:
        with self._trial(code) as trial:
            return self.problem.judge(trial)

    def _attack(self, code: str, said: str) -> tuple[list[Verdict], JsonObject | None]:
        """Return the breaker's verdicts and smallest break. Its process saw no hidden test."""
        if (family := self.problem.family) is None:
            return [], None
        rng = Random(f"breaker {self._seed} {self._state['episode_step']}")
        tier, hidden = self.coach.tier, self.problem.hidden
        with self._trial(code) as trial:
            if self.breaker in _OWN_BREAKERS:
                inputs = breaker.by_tier(family, rng, tier, hidden)
            else:
                inputs = breaker.proposed(said, family, tier)
            return breaker.attack(
                family, inputs, trial, hidden, rng if self.breaker == "search" else None
            )

    def _score(
        self, hidden: list[Verdict], attacks: list[Verdict], case: JsonObject | None
    ) -> JsonObject:
        """Reward both sides, and let the coach learn."""
        coach, state, tier = self.coach, self._state, self.coach.tier
        coder = self.coder_reward(hidden, attacks)
        other = self.breaker_reward(attacks, coder["pass_rate"], breaker.TESTS_A_TIER * tier)
        worst = max((*hidden, *attacks), key=VERDICTS.index)
        lesson = Lesson(
            family=self.problem.id,
            failure=case["verdict"] if case else worst,
            smallest_input=case["input"] if case else None,
            pass_rate=coder["pass_rate"],
            coder_reward=coder["total_reward"],
            breaker_reward=other["total_reward"],
        )
        coach.learn(lesson, other["break_rate"] if self.problem.family else None)
        solved, steps = worst == "pass", state["episode_step"] + 1
        self._metrics = {
            "pass_rate": coder["pass_rate"],
            "break_rate": other["break_rate"],
            "solved": solved,
        }
        state |= {
            "episode_step": steps,
            "done": steps >= self.steps_per_episode or (solved and self.stop_when_solved),
            "current_tier": coach.tier,
            "recent_breaker_case": case,
            "pass_rate_history": [*state["pass_rate_history"], coder["pass_rate"]],
            "last_pass_rate": coder["pass_rate"],
            "last_timeout_count": coder["timeout_count"],
            "coach_memory_summary": coach.summary(self.problem.id),
        }
        tiers = {"breaker_tier": tier, "breaker_tier_name": TIERS[tier - 1]}
        return {
            "coder_reward": coder,
            "breaker_reward": other,
            "lesson": lesson.model_dump(),
        } | tiers


def _submitting(version: str, codes: Sequence[str]) -> Script:
    for code in (*codes, *repeat(codes[-1], 100)):
        yield Call("submit", {"coder_code": code, "coder_version": version})
