"""The coach's memory: lessons, and how far the breaker has come."""

from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from rollyard.core.errors import Fault, UsageError, complaints
from rollyard.envs.forge.inputs import TIERS
from rollyard.envs.forge.judging import Verdict
from rollyard.util.files import replace_text
from rollyard.util.text import read_text

MOST_LESSONS = 1000
_WINDOW, _RISING_RATE = 3, 0.1
_TREND, _SHOWN, _LONGEST_SHOWN = 10, 3, 12


class Lesson(BaseModel):
    family: str
    failure: Verdict
    """`pass` if there was none."""
    smallest_input: list[int] | None = None
    pass_rate: float
    coder_reward: float
    breaker_reward: float


class Coach(BaseModel):
    format: Literal[1] = 1
    episodes: int = Field(default=0, ge=0)
    tier: int = Field(default=1, ge=1, le=len(TIERS))
    break_rates: list[float] = []
    """Of the latest steps at this tier."""
    lessons: list[Lesson] = []

    def learn(self, lesson: Lesson, break_rate: float | None) -> None:
        """Add a lesson, and perhaps raise the tier. `break_rate` is None if there is no breaker."""
        self.lessons = [*self.lessons, lesson][-MOST_LESSONS:]
        if break_rate is None:
            return
        self.break_rates = [*self.break_rates, break_rate][-_WINDOW:]
        pressing = (
            len(self.break_rates) == _WINDOW and fmean(self.break_rates) >= _RISING_RATE - 1e-9
        )
        if (pressing or lesson.failure == "pass") and self.tier < len(TIERS):
            self.tier, self.break_rates = self.tier + 1, []

    def summary(self, family: str) -> str:
        """Return the recent trend and this family's failures, for the coder to read."""
        if not self.lessons:
            return "No lessons yet."
        latest, before = self.lessons[-_TREND:], self.lessons[-2 * _TREND : -_TREND]
        trend = (
            f"Pass rate {fmean(each.pass_rate for each in latest):.0%} over the last {len(latest)}"
        )
        trend += f", from {fmean(each.pass_rate for each in before):.0%}" if before else ""
        kinds = Counter(each.failure for each in latest if each.failure != "pass")
        lines = [
            f"{trend}. Failures: {', '.join(f'{n} {kind}' for kind, n in kinds.items()) or 'none'}."
        ]
        own = (each for each in reversed(self.lessons) if each.family == family)
        cases = (
            f"{e.failure} on {in_brief(e.smallest_input)}"
            for e in own
            if e.smallest_input is not None
        )
        if shown := [*dict.fromkeys(cases)][:_SHOWN]:
            lines.append(f"Earlier on this kind of problem: {'; '.join(shown)}.")
        return " ".join(lines)

    @staticmethod
    def read(path: Path) -> "Coach":
        try:
            return Coach.model_validate_json(read_text(path)) if path.exists() else Coach()
        except ValidationError as error:
            raise UsageError(
                f"{path} holds no lessons: {complaints(error, 1)}. Name another file."
            ) from None

    def write(self, path: Path) -> None:
        try:
            replace_text(path, self.model_dump_json())
        except OSError as error:
            raise Fault("lessons_lost", f"{path} cannot be written: {error.strerror}.") from None


def in_brief(value: object) -> str:
    """Return a value as short text."""
    if isinstance(value, list) and len(value) > _LONGEST_SHOWN:
        return f"{str(value[:_LONGEST_SHOWN])[:-1]}, ...] ({len(value)} in all)"
    return str(value)[:200]
