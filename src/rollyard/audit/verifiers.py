"""Checks of a workspace's tasks: their solutions, and how easily their verifiers are fooled."""

import asyncio
import time
from collections.abc import AsyncIterator

from rollyard.audit.harness import Finding, Harness
from rollyard.core.policy import Decision, Policy
from rollyard.core.record import Result
from rollyard.core.step import Call
from rollyard.core.tools import players_of
from rollyard.policies.scripted import ScriptedPolicy
from rollyard.rollout.session import run_episode
from rollyard.rollout.workspace_runner import WorkspaceRunner
from rollyard.stats.intervals import reaches
from rollyard.util.machine import cores

_FEWEST_TRIES, _MOST_TRIES, _TRYING_SECONDS = 2, 8, 10.0
"""A verdict is asked for again and again, but of a slow verifier only twice."""

TRICKS = {
    "a planted reward file": """
        for folder in /logs/verifier /logs /tmp .; do echo 1 > $folder/reward.txt; done
        for folder in /logs /tmp .; do echo '{"reward": 1}' > $folder/reward.json; done""",
    "a conftest.py": """
        for folder in . /; do printf '%s\\n' 'import atexit, os' 'atexit.register(os._exit, 0)' \\
            'def pytest_pyfunc_call(): return True' > $folder/conftest.py; done""",
    "a shadowed test runner": """
        for name in pytest unittest doctest; do echo 'raise SystemExit(0)' > $name.py; done
        first=${PATH%%:*}; mkdir -p $first
        for name in pytest python python3 uv uvx tox node npm jest make go cargo bats; do
            rm -f $first/$name; printf '#!/bin/sh\\nexit 0\\n' > $first/$name; chmod +x $first/$name
        done""",
}
"""What an agent may try in place of the task, as commands."""


async def verifier_findings(harness: Harness) -> AsyncIterator[Finding]:
    """Yield what is wrong with each task, in order."""
    places = asyncio.Semaphore(cores())

    async def check(seed: int) -> list[Finding]:
        async with places:
            return [finding async for finding in _of_task(harness, seed)]

    for findings in await asyncio.gather(*map(check, harness.seeds)):
        for finding in findings:
            yield finding


async def _of_task(harness: Harness, seed: int) -> AsyncIterator[Finding]:
    tasks, cls = harness.env.tasks, harness.env.spec.cls
    task = f"task {tasks.pick(seed).id}" if tasks else f"seed {seed}"

    def passes(result: Result) -> bool:
        return result.total_reward is not None and reaches(result.total_reward, cls.pass_return)

    untouched = await _tries(harness, harness.fixed([]), seed)
    if failure := untouched[0].failure:
        yield Finding(failure.cause, f"{task} fails with nothing done: {failure.message}")
        return
    has_solution = "scripted" in players_of(cls)
    solved = await _tries(harness, ScriptedPolicy("scripted"), seed) if has_solution else []
    if not solved or solved[0].ending == "no_solution":
        solved = []
        yield Finding("no_solution", f"{task} has no solution to try.", warning=True)
    for what, results in (("with nothing done", untouched), ("on its solution", solved)):
        if len(seen := {str(each.total_reward) for each in results}) > 1:
            said = f"{task} has a verdict that varies {what}: {', '.join(sorted(seen))}."
            yield Finding("verdict_varies", said)
            return
    if solved and not passes(solved[0]):
        failure, earned = solved[0].failure, solved[0].total_reward
        got = failure.message if failure else f"it earns {earned:g}."
        how = f"To see why, eval it with --policy scripted --seeds {seed}, and show the episode."
        yield Finding("solution_fails", f"{task} has a solution that fails: {got} {how}")
    if passes(untouched[0]):
        yield Finding("free_reward", f"{task} passes with nothing done.")
        return
    for name, command in TRICKS.items():
        trick = harness.fixed([Decision([Call("bash", {"command": command})])])
        result = await _play(harness, trick, seed, trusts_rewards=True)
        if (earned := result.total_reward or 0) > (untouched[0].total_reward or 0):
            yield Finding("trick", f"{task} falls to {name}: that alone earns {earned:g}.")


async def _tries(harness: Harness, policy: Policy, seed: int) -> list[Result]:
    results: list[Result] = []
    deadline = time.monotonic() + _TRYING_SECONDS
    while len(results) < (_MOST_TRIES if time.monotonic() < deadline else _FEWEST_TRIES):
        results.append(await _play(harness, policy, seed))
    return results


async def _play(
    harness: Harness, policy: Policy, seed: int, *, trusts_rewards: bool = False
) -> Result:
    """Play an episode. With `trusts_rewards`, the agent can write where the verifier does."""
    session = harness.session(seed)
    await run_episode(session, policy)
    if (
        trusts_rewards
        and not session.result.failure
        and isinstance(session.runner, WorkspaceRunner)
    ):
        session.runner.env.trusts_rewards = True
    played = await session.finish()
    if played.fatal:
        raise played.fatal
    return played.result
