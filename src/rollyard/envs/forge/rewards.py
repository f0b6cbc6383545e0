"""What each side earns for a submission."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, TypedDict

from pydantic import Field

from rollyard.envs.forge.judging import VERDICTS, Verdict

Weight = Annotated[float, Field(ge=-1000, le=1000)]


class CoderReward(TypedDict):
    total_reward: float
    pass_rate: float
    pass_count: int
    fail_count: int
    error_count: int
    timeout_count: int


class BreakerReward(TypedDict):
    total_reward: float
    break_rate: float


@dataclass(kw_only=True, eq=False)
class Weights:
    """The reward for each test's verdict. A break also pays 1, plus the coder's pass rate."""

    pass_reward: Weight = 1.0
    fail_reward: Weight = -0.5
    error_reward: Weight = -0.9
    timeout_reward: Weight = -1.2
    all_pass_bonus: Weight = 0.5
    breaker_pass_reward: Weight = -0.3
    breaker_fail_bonus: Weight = 0.0
    breaker_error_bonus: Weight = 0.2
    breaker_timeout_bonus: Weight = 0.4
    robustness: Weight = 0.0
    """Charged to the coder for each break."""

    def coder_reward(self, hidden: Sequence[Verdict], attacks: Sequence[Verdict]) -> CoderReward:
        passed, breaks = hidden.count("pass"), len(attacks) - attacks.count("pass")
        total = sum(getattr(self, f"{verdict}_reward") for verdict in hidden)
        total += self.all_pass_bonus * (passed == len(hidden)) - self.robustness * breaks
        return CoderReward(
            total_reward=round(total, 9),
            pass_rate=passed / len(hidden),
            pass_count=passed,
            fail_count=hidden.count("fail"),
            error_count=hidden.count("error"),
            timeout_count=hidden.count("timeout"),
        )

    def breaker_reward(
        self, attacks: Sequence[Verdict], pass_rate: float, wanted: int
    ) -> BreakerReward:
        """Return the breaker's reward. Its rate is of the tests `wanted`, however few it gave."""
        breaks = [verdict for verdict in attacks if verdict != "pass"]
        total = sum(1 + pass_rate + getattr(self, f"breaker_{verdict}_bonus") for verdict in breaks)
        total += self.breaker_pass_reward * attacks.count("pass")
        return BreakerReward(
            total_reward=round(total, 9), break_rate=len(breaks) / max(wanted, len(attacks), 1)
        )

    def worst_total(self, tests: int) -> float:
        """Return the least that this many hidden tests can pay, whatever the weights."""
        each = min(getattr(self, f"{verdict}_reward") for verdict in VERDICTS)
        return min(each * tests, self.pass_reward * tests + self.all_pass_bonus)
