"""Applying a rubric to an episode that has been played. It needs the record, and no environment."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from statistics import fmean

from rollyard.core.agent_view import among_all_turns, view_of
from rollyard.core.env import Env
from rollyard.core.errors import FatalFault, Fault, UsageError, as_fault
from rollyard.core.model import Exchange
from rollyard.core.options import signature_of
from rollyard.core.record import RUBRIC_METRIC, Episode, Unscored, Verdict, without_rubric
from rollyard.core.rubric import Criterion, Rubric
from rollyard.core.spec import EnvSpec
from rollyard.models.usage import count_call
from rollyard.rollout.judge import Judge
from rollyard.rollout.session import failure_of
from rollyard.store.stored_episode import StoredEpisode
from rollyard.store.trace import TraceWriter, Verdicts
from rollyard.util.json import JsonObject


def no_use_for_judge(spec: EnvSpec) -> UsageError:
    """Return the error for `--judge` on an environment whose rubric needs none."""
    own = "judge" in signature_of(spec.cls).names
    remedy = "For its own judge, use --set judge=MODEL." if own else "Leave out --judge."
    return UsageError(f"{spec.name} has no rubric for a judge. {remedy}")


@dataclass(frozen=True)
class Scorer:
    """A rubric, with the judge that scores its written criteria."""

    rubric: Rubric
    judge: Judge | None = None

    def __post_init__(self) -> None:
        if self.rubric.needs_judge and not self.judge:
            raise UsageError("the rubric has criteria for a model to score. Name one with --judge.")

    @staticmethod
    def of(cls: type[Env], judge: Judge | None) -> "Scorer | None":
        """Return the scorer of an environment's own rubric, or None if it has none."""
        return Scorer(cls.rubric, judge if cls.rubric.needs_judge else None) if cls.rubric else None

    def settings(self) -> JsonObject:
        return {"criteria": self.rubric.described(), "judge": self.judge and self.judge.settings()}

    async def score(self, played: StoredEpisode) -> None:
        """Add the rubric's score to the return, in place of any earlier rubric's.

        If it cannot be had, the episode fails but keeps all that it needs to be scored again.
        """
        result = played.result
        if result.failure and not result.unscored:
            return
        before = result.unscored or Unscored(result.status, result.ending, result.own_reward)
        # Criteria see the episode as its environment left it.
        result.status, result.ending, result.total_reward = astuple(before)
        result.failure, result.unscored, result.rubric_reward = None, None, 0.0
        writer = TraceWriter(played.trace, played.pictures)
        result.metrics = without_rubric(result.metrics)

        episode = played.episode()
        earlier = [each for each in episode.last_exchanges if each.maker == "judge"]

        def record(exchange: Exchange) -> None:
            if exchange in earlier:  # It was answered from the record of a scoring that failed.
                earlier.remove(exchange)
            else:
                writer.add_exchange(exchange)
                count_call(result, exchange)

        result.usage_by_role = dict(result.roles)
        try:
            verdicts = await self._verdicts(view_of(episode), record)
        except Fault as fault:
            result.unscored, result.total_reward = before, None
            result.status, result.ending = "failed", fault.cause
            result.failure = failure_of(fault)
            played.fatal = fault if isinstance(fault, FatalFault) else None
        else:
            writer.add(Verdicts(among_all_turns(verdicts, episode)))
            criteria = self.rubric.criteria
            # An episode of no turns has met no criterion of its turns.
            scores = [
                fmean([v.score for v in verdicts if v.criterion == c.name] or [0]) for c in criteria
            ]
            total = fmean(scores, [each.weight for each in criteria])
            result.metrics[RUBRIC_METRIC] = result.rubric_reward = total
            result.metrics |= {
                f"{RUBRIC_METRIC}.{c.name}": s for c, s in zip(criteria, scores, strict=True)
            }
            result.total_reward = before.reward + total
        played.trace = writer.finish()

    async def _verdicts(
        self, episode: Episode, record: Callable[[Exchange], None]
    ) -> list[Verdict]:
        verdicts = []
        for turn in (None, *range(1, len(episode.turns) + 1)):
            due = [each for each in self.rubric.criteria if each.each_turn == (turn is not None)]
            verdicts += [by_code(each, episode, turn) for each in due if callable(each.test)]
            if (asked := [each for each in due if isinstance(each.test, str)]) and self.judge:
                verdicts += await self.judge.verdicts(asked, episode, turn, record)
        return verdicts


def by_code(criterion: Criterion, episode: Episode, turn: int | None) -> Verdict:
    """Return the verdict of a criterion whose test is a function."""
    assert callable(criterion.test)
    try:
        score = float(criterion.test(episode.turns[turn - 1] if turn else episode))
    except Exception as error:  # noqa: BLE001  (an author's code)
        raise as_fault(error, "rubric_error", f"criterion {criterion.name}") from None
    if not 0 <= score <= 1:
        raise Fault("rubric_error", f"criterion {criterion.name} gave {score}. It must be 0 to 1.")
    return Verdict(criterion.name, score, "", turn)
