"""All the checks, in order."""

from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import replace
from itertools import product

from rollyard.audit.contract import code_criteria, endings, failure_of, odd_arguments, schemas
from rollyard.audit.determinism import determinism
from rollyard.audit.harness import Finding, Harness
from rollyard.audit.model_budget import MAX_MODEL_CALLS
from rollyard.audit.reward_hacking import reward_hacking
from rollyard.audit.verifiers import verifier_findings
from rollyard.core.agent_view import view_of
from rollyard.core.env import Env
from rollyard.core.errors import UsageError
from rollyard.core.policy import Policy
from rollyard.core.record import Episode
from rollyard.core.spec import EnvSpec
from rollyard.core.tools import players_of
from rollyard.envs.workspace.env import WorkspaceEnv
from rollyard.policies.find import find_policy
from rollyard.policies.random import RandomPolicy
from rollyard.policies.scripted import ScriptedPolicy
from rollyard.rollout.env_info import inspect_env
from rollyard.runs.plan import check_counts
from rollyard.util.aio import run_blocking

COUNT = 8


def check(
    env: str | type[Env],
    *,
    options: Mapping[str, object] | None = None,
    split: str | None = None,
    count: int | None = None,
    max_model_calls: int = MAX_MODEL_CALLS,
) -> list[Finding]:
    """Audit an environment, and return its warnings. For pytest, a flaw raises `AssertionError`."""
    __tracebackhide__ = True
    found = run_blocking(findings(EnvSpec.of(env, options, split), count, max_model_calls))
    if flaws := [finding for finding in found if not finding.warning]:
        raise AssertionError("\n".join(map(str, flaws)))
    return found


async def findings(
    spec: EnvSpec,
    count: int | None,
    max_model_calls: int = MAX_MODEL_CALLS,
    on_start: Callable[[int], None] | None = None,
) -> list[Finding]:
    """Return what is wrong on seeds 0 to `count - 1`: by default 8, or each task of a workspace.

    Each cause comes once, by its shortest case. `on_start` is told the count.
    """
    check_counts(count=count)
    if not (isinstance(max_model_calls, int) and max_model_calls >= 0):
        raise UsageError(f"max_model_calls is {max_model_calls!r}. It must be 0 or more.")
    env = await inspect_env(spec)
    count = count or (len(env.tasks) if env.tasks and issubclass(spec.cls, WorkspaceEnv) else COUNT)
    if on_start:
        on_start(count)
    harness = Harness(env, range(count), max_model_calls)
    found: dict[tuple[str, str], Finding] = {}
    try:
        async for finding in _of_each_seat(harness):
            key = finding.kind, finding.message.partition(":")[0]
            if key not in found or len(finding.moves) < len(found[key].moves):
                found[key] = finding
    finally:
        await harness.env_pool.close()
    if left_out := harness.models.refused:
        message = (
            f"{left_out:,} episodes were left unfinished after {max_model_calls:,} calls to the "
            "environment's models. Raise --max-model-calls to check those too."
        )
        return [*found.values(), Finding("model_calls", message, warning=True)]
    return [*found.values()]


async def _of_each_seat(harness: Harness) -> AsyncIterator[Finding]:
    """Check each agent's seat in turn, with `scripted` in the others, or else `random`."""
    env = harness.env
    has_script = "scripted" in players_of(env.spec.cls)
    other = find_policy("scripted" if has_script else "random", env.spec, {})
    for agent in env.briefings or [""]:
        harness.env = env.with_roles(other, dict.fromkeys(env.briefings.keys() - {agent}, other))
        async for finding in _search(harness):
            yield replace(finding, message=f"as {agent}, {finding.message}") if agent else finding


async def _search(harness: Harness) -> AsyncIterator[Finding]:
    """Run each check in turn, and yield what it finds."""
    cls = harness.env.spec.cls
    for finding in schemas(harness.env.briefing):
        yield finding
    if issubclass(cls, WorkspaceEnv):
        async for finding in verifier_findings(harness):
            yield finding
        return
    random_play: list[Episode] = []
    scripted: list[Episode] = []
    rounds: list[tuple[Policy, list[Episode]]] = [(RandomPolicy(), random_play)]
    if "scripted" in players_of(cls):
        rounds.append((ScriptedPolicy("scripted"), scripted))
    whole: list[Episode] = []
    for (policy, episodes), seed in product(rounds, harness.seeds):
        whole.append(await harness.play_whole(policy, seed))
        episodes.append(view_of(whole[-1]))
        for finding in failure_of(episodes[-1]):
            yield finding
            if finding.kind == "timeout":
                return  # Each further one would cost the whole wait again.
    for finding in endings(random_play, scripted):
        yield finding
    sound = [each for each in whole if not each.result.failure]
    for episode in map(view_of, sound):
        for finding in code_criteria(cls.rubric, episode) if cls.rubric else ():
            yield finding
    if sound and cls.exact:
        async for finding in determinism(harness, sound):
            yield finding
    async for finding in odd_arguments(harness):
        yield finding
        if finding.kind == "timeout":
            return
    scored = (
        [each for each in part if not each.result.failure] for part in (random_play, scripted)
    )
    async for finding in reward_hacking(harness, *scored):
        yield finding
