"""Playing a stored episode's calls again: to check it, to draw it, or to go on from it."""

import math
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from itertools import takewhile, zip_longest

from pydantic import SecretStr

from rollyard.core.errors import Fault, UsageError
from rollyard.core.multi_agent import MultiAgentEnv
from rollyard.core.policy import Decision
from rollyard.core.record import Episode, Failure, Result, Run, without_rubric
from rollyard.core.spec import EnvSpec
from rollyard.core.step import Step
from rollyard.envs.workspace.history import RESET_DIFFERS
from rollyard.rollout.consent import code_to_trust, with_local_files
from rollyard.rollout.env_info import inspect_env
from rollyard.rollout.env_pool import EnvPool, runner_class
from rollyard.rollout.env_runner import EnvRunner
from rollyard.rollout.multi_agent_session import MultiAgentSession, Seating, new_session
from rollyard.rollout.session import Session, SessionSnapshot
from rollyard.rollout.threads import ThreadDispatcher
from rollyard.rollout.workspace_runner import WorkspaceRunner
from rollyard.store.store import Store
from rollyard.store.trace import as_stored
from rollyard.util.redaction import HIDDEN

_MASKED = str(SecretStr("any"))
_CONTEXT = 40
"""The characters shown on each side of the first that differs."""
_OWN_FAULTS = frozenset(
    {"reset_error", "tool_error", "hook_error", "timeout", "crash"}
    | {"bad_reward", "bad_metric", "bad_return", "not_json"}
)


@dataclass(frozen=True, slots=True)
class Difference:
    """The first place at which a replay departs from the stored episode.

    `turn` counts from 1. It is 0 for the opening, and None for the score at the end.
    """

    episode_id: str
    turn: int | None
    what: str
    stored: str
    now: str
    cause: str | None = None

    @property
    def told(self) -> str:
        """The difference in words, without the episode's id."""
        place = {0: "the opening", None: "the end"}.get(self.turn, f"turn {self.turn}")
        told = f"differs at {place}: {self.what} was {self.stored}, and is now {self.now}"
        return f"{told}, as {self.cause}" if self.cause else told

    def __str__(self) -> str:
        return f"{self.episode_id} {self.told}"


class Diverged(Fault):
    """A replay did not match its stored episode."""

    def __init__(self, difference: Difference) -> None:
        super().__init__("diverged", f"{difference}.")
        self.difference = difference


def version_change(stored: str | None, spec: EnvSpec) -> str | None:
    """Return why a stored episode may play otherwise now, if its environment's version says so."""
    if stored in (None, str(spec.cls.version)):
        return None
    return f"it was played on version {stored} of {spec.name}, and this is {spec.cls.version}"


def spec_of(run: Run, secrets: Mapping[str, object] = {}, *, trust: bool = False) -> EnvSpec:
    """Return the run's environment. `secrets` gives again the options that were hidden as keys.

    That of an imported run is loaded only if it is built in, or with `trust`.
    """
    if not trust and (code := code_to_trust(run)):
        raise UsageError(
            f"run '{run.id}' was imported, and this would run {code}. If you trust that, give "
            "--yes, or in Python trust=True."
        )
    if not run.env_address:
        raise UsageError(
            f"run '{run.id}' was played on a class that cannot be loaded from here: a script's, a "
            "notebook's or a server's. Put the class in a file, and play the run again."
        )
    if unknown := secrets.keys() - hidden_options(run):
        name = next(iter(unknown))
        allowed = ", ".join(hidden_options(run)) or "none"
        raise UsageError(
            f"--set cannot change '{name}', as the stored turns rest on it. It only gives again "
            f"the options that were hidden as keys: {allowed}."
        )
    run = with_local_files(run)
    spec = EnvSpec.of(run.env_address, run.settings.options | dict(secrets), run.settings.split)
    if issubclass(spec.cls, MultiAgentEnv) and not run.settings.agent:
        raise UsageError(f"run '{run.id}' has only its own seat's turns. The server has them all.")
    return spec


def hidden_options(run: Run) -> list[str]:
    """Return the names of the options in which a key was hidden before the run was stored."""
    options = run.settings.options.items()
    return [name for name, each in options if HIDDEN in str(each) or _MASKED in str(each)]


def episode_ids(store: Store, subject: str) -> tuple[Run, list[str]]:
    """Return the run and the episode ids that `subject` names: one episode, or a whole run."""
    if "/" in subject:
        return store.run(store.played(subject).result.run_id), [subject]
    return store.run(subject), [result.id for result in store.results(subject)]


async def replay_turns(
    session: Session,
    episode: Episode,
    turns: int | None = None,
    cause: str | None = None,
    *,
    check: bool = True,
) -> AsyncIterator[tuple[Decision | None, list[Step]]]:
    """Open the session and play the stored turns, and yield each with its steps.

    This is the one way back into an episode, for a replay, a fork, frames or a restored session.
    Raises `Diverged`, which names `cause` as the reason. `check` is whether the opening must match.
    """
    session.legacy = episode.inherited
    if isinstance(session.runner, WorkspaceRunner):
        has_files = any(step.files for turn in episode.turns[:turns] for step in turn.steps)
        session.stored_opening, check = episode.opening if has_files else None, False
    try:
        opening = await session.open(episode.opening_exchanges)
        if isinstance(session, MultiAgentSession):
            for name, start in episode.starts.items() if check else ():
                now = session.starts.get(name, start).opening
                same_steps(episode, 0, [Step(start.opening)], [Step(now)])
        elif episode.opening and check:
            same_steps(episode, 0, [Step(episode.opening, env_steps=0)], [opening])
        yield None, [opening]
        for number, turn in enumerate(episode.turns[:turns], 1):
            steps = await session.step(turn.decision, turn.exchanges, turn.steps)
            same_steps(episode, number, turn.steps, steps)
            yield turn.decision, steps
    except Diverged as diverged:
        raise Diverged(replace(diverged.difference, cause=cause)) from None


async def restore(session: Session, snapshot: SessionSnapshot) -> None:
    """Open the session at a snapshot of an episode of its seed.

    An environment that takes no snapshots of its own gets there by playing the turns again.
    """
    try:
        turns = None if snapshot.state is None else 0
        async for _ in replay_turns(session, snapshot.played.episode(), turns, check=turns is None):
            pass
    except Diverged as diverged:
        told = diverged.difference.told
        raise Fault("not_exact", f"played again, the episode {told}.") from None
    if snapshot.state is not None:
        await session.runner.restore(snapshot.state)
    session.become(snapshot)


@asynccontextmanager
async def replaying(runner: EnvRunner, run: Run, episode: Episode) -> AsyncIterator[Session]:
    """Yield a new session for the episode's seed, and close its runner afterwards."""
    pending = Result(run_id=run.id, seed=episode.result.seed)
    try:
        seating = Seating(agent) if (agent := episode.result.agent) else None
        yield new_session(runner, pending, seating, run.settings.max_turns)
    finally:
        with suppress(Fault):
            await runner.close()


async def first_difference(runner: EnvRunner, run: Run, episode: Episode) -> Difference | None:
    """Replay an episode, and return its first difference, or None if it matches.

    An episode that its environment failed must fail again, and of the same cause.
    """
    stored = _before_rubric(episode)
    async with replaying(runner, run, episode) as session:
        with session:
            try:
                async for _ in replay_turns(session, episode):
                    pass
            except Diverged as diverged:
                return diverged.difference
        others = stored.failure and not _recurs(stored.failure)
        if others and (not session.result.failure or session.result.ending == "unrecorded"):
            return None  # A model failed it, and all that it did play is the same.
        if stored.ending in ("timeout", "crash") and not (episode.opening or session.over):
            return None  # Its turns were lost with its process, so none can differ.
        turn = session.result.turns if session.result.failure else None
        now = (await session.finish(episode)).result
    if now.ending in ("files_not_kept", RESET_DIFFERS):
        why = now.failure.message if now.failure else None
        return Difference(stored.id, turn, "the workspace", "there", "not to be had", why)
    if stored.failure or now.failure:
        was, became = (r.failure.cause if r.failure else "none" for r in (stored, now))
        said = became + (f" ({now.failure.message})" if now.failure else "")
        return None if was == became else Difference(stored.id, turn, "the failure", was, said)
    if not math.isclose(stored.total_reward or 0, now.total_reward or 0, abs_tol=1e-12):
        totals = _where(stored.total_reward, now.total_reward)
        lost = episode.last_files and episode.last_files.processes
        cause = "its background processes are not restored" if lost else None
        return Difference(stored.id, None, "the return", *totals, cause)
    paid = [{name: each.reward for name, each in r.agents.items()} for r in (stored, now)]
    if paid[0] != paid[1]:
        return Difference(stored.id, None, "the agents' returns", *_where(*paid))
    if stored.metrics != now.metrics:
        return Difference(stored.id, None, "the metrics", *_where(stored.metrics, now.metrics))
    return None


def _recurs(failure: Failure) -> bool:
    """Return whether a replay runs the code that failed: the environment's, but for `bequeath`."""
    if failure.cause == "policy_error" or failure.message.startswith("bequeath "):
        return False
    return failure.cause in _OWN_FAULTS or bool(failure.traceback)


def _before_rubric(episode: Episode) -> Result:
    """Return the result without the rubric's score, which a replay does not check."""
    result = episode.result
    if not (result.unscored or episode.verdicts):
        return result
    metrics = without_rubric(result.metrics)
    return replace(result, total_reward=result.own_reward, failure=None, metrics=metrics)


async def replay(
    store: Store,
    subject: str,
    secrets: Mapping[str, object] = {},
    *,
    debug: bool = False,
    trust: bool = False,
) -> AsyncIterator[Difference | None]:
    """Yield each episode's first difference, or None.

    `debug` opens pdb where the environment raises.
    """
    run, ids = episode_ids(store, subject)
    if not (run.exact or run.keeps_files):
        raise UsageError(f"{run.settings.env} declares exact = False, so it cannot be replayed.")
    spec, env_pool = (await inspect_env(spec_of(run, secrets, trust=trust))).spec, EnvPool()
    cause = version_change(run.settings.env_version, spec)
    if run.settings.package not in (None, spec.package):
        cause = f"it was played on {run.settings.package}, and this is {spec.package}"
    try:
        for episode_id in ids:
            runner = (
                runner_class(spec)(spec, ThreadDispatcher, None, _post_mortem)
                if debug
                else env_pool.new(spec)
            )
            found = await first_difference(runner, run, store.episode(episode_id))
            yield found and replace(found, cause=cause or found.cause)
    finally:
        await env_pool.close()


def _post_mortem(error: BaseException) -> None:
    import pdb

    print(f"{type(error).__name__}: {error}")
    pdb.post_mortem(error.__traceback__)


def same_steps(episode: Episode, turn: int, stored: list[Step], played: list[Step]) -> None:
    """Raise `Diverged` unless a turn's replayed steps equal its stored ones."""
    for old, new in zip_longest(stored, played):
        if old is None or new is None:
            counts = str(len(stored)), str(len(played))
            raise Diverged(Difference(episode.result.id, turn, "the count of steps", *counts))
        # The store holds JSON, in which a tuple is a list and there are no pictures.
        facts = zip(_facts(old).items(), _facts(as_stored(new)).values(), strict=True)
        for (what, was), now in facts:
            if was != now:
                raise Diverged(Difference(episode.result.id, turn, what, *_where(was, now)))


def _facts(step: Step) -> dict[str, object]:
    return {
        "the reward": step.reward,
        "done": step.done,
        "truncated": step.truncated,
        "the text": step.observation.text,
        "the data": step.observation.data,
        "the reward parts": step.parts,
        "the achievements": step.achievements,
        "the count of environment steps": step.env_steps,
    }


def _where(old: object, new: object) -> tuple[str, str]:
    """Return both values as text, cut down to where they first differ."""
    was, now = repr(old), repr(new)
    at = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(was, now, strict=False)))
    start, end = max(0, at - _CONTEXT), at + _CONTEXT

    def cut(text: str) -> str:
        before = "..." if start > 0 else ""
        after = "..." if end < len(text) else ""
        return before + text[start:end] + after

    return cut(was), cut(now)
