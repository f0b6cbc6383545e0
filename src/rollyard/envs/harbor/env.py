"""Harbor's tasks as an environment."""

import logging
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Literal

from rollyard.core.errors import Fault, UsageError
from rollyard.core.step import Call, Observation
from rollyard.core.tasks import Tasks
from rollyard.core.tools import Script, player
from rollyard.envs.harbor.tasks import HarborTask, Healthcheck, load_tasks
from rollyard.envs.workspace.env import WorkspaceEnv
from rollyard.models.json_repair import loads
from rollyard.sandbox.workspace.first_files import TESTS
from rollyard.sandbox.workspace.images import HOST, engine, is_folder, rootfs_of
from rollyard.sandbox.workspace.workspace import LEAST_LIMIT, Workspace
from rollyard.util.files import expanded

log = logging.getLogger(__name__)

_SOLUTION = "/solution"
_KEPT_LOG = 4000


class Harbor(WorkspaceEnv):
    """Do the task in a Linux shell. When it is done, say so without calling a tool."""

    def __init__(
        self,
        path: Path,
        image: str | None = None,
        network: Literal["none", "build", "public"] = "none",
        skip_unsupported: bool = False,
        command_timeout: float = 120.0,
        memory_mb: int | None = None,
        disk_mb: int | None = None,
        processes: int = 512,
        program_inside: bool = True,
        mounts: Sequence[Path] = (),
    ) -> None:
        """
        Args:
            path: A task's folder, or a folder of them.
            image: What a task with no Dockerfile runs on: host, an image, or a root file system.
            network: Who may use the network: nobody, a Dockerfile's steps, or also the workspace.
            skip_unsupported: Leave out the tasks that need what a workspace lacks.
            command_timeout: Seconds for each of the agent's commands.
            memory_mb: The limit on memory, in place of each task's own.
            disk_mb: The limit on files, in place of each task's own.
            processes: The limit on processes and threads.
            program_inside: Whether --program runs in the workspace, or on this machine.
            mounts: Paths of this machine that the workspace sees, read-only, such as a program's.
        """
        if min(memory_mb or LEAST_LIMIT, disk_mb or LEAST_LIMIT, processes) < LEAST_LIMIT:
            raise UsageError(f"memory_mb, disk_mb and processes must be {LEAST_LIMIT} or more.")
        if not 0 < command_timeout < 1e9:
            raise UsageError(f"command_timeout is {command_timeout}. Give seconds, above 0.")
        self._all = self.tasks = load_tasks(expanded(path).absolute())
        if skip_unsupported and (able := [each for each in self._all if not each.lacks]):
            self.tasks = Tasks(able, self._all.file)
        self._image, self._network, self._mounts = image, network, mounts
        self._memory_mb, self._disk_mb, self._processes = memory_mb, disk_mb, processes
        self.command_timeout, self.program_inside = command_timeout, program_inside
        self._rewards: dict[str, float] = {}
        self._log = ""

    def before_run(self) -> None:
        super().before_run()
        if unable := [each for each in self.tasks if each.lacks]:
            listed = "; ".join(f"{t.id} needs {', '.join(t.lacks)}" for t in unable[:5])
            more = f"; and {len(unable) - 5} more" if unable[5:] else ""
            remedy = " --set skip_unsupported=true leaves those out." * (
                len(unable) < len(self.tasks)
            )
            raise UsageError(f"a workspace cannot run every task: {listed}{more}.{remedy}")
        if skipped := len(self._all) - len(self.tasks):
            log.warning("Leaving out %d tasks that need what a workspace lacks.", skipped)
        for image in {*map(self._image_of, self.tasks)} - {HOST}:
            if not is_folder(image) or (expanded(image) / "Dockerfile").is_file():
                engine()
            else:
                rootfs_of(image)
        if missing := next((each for each in self._mounts if not expanded(each).exists()), None):
            raise UsageError(f"{missing} does not exist, so it cannot be mounted.")
        online = [each.id for each in self.tasks if each.config.expects_network()]
        if online and self._network != "public":
            log.warning(
                "%d of %d tasks expect the network, such as %s, and get none. If they download "
                "anything, they will score too low. --set network=public grants it.",
                *(len(online), len(self.tasks), online[0]),
            )

    def longest_wait(self) -> float:
        configs = [each.config for each in self.tasks]
        waits = (c.environment.build_timeout_sec * 3 + c.verifier.timeout_sec for c in configs)
        return max(self.command_timeout, *waits, *(c.agent.timeout_sec or 0 for c in configs))

    def reset(self, seed: int) -> str:
        self._task = self.tasks.pick(seed)
        self.verifier_timeout = self._task.config.verifier.timeout_sec
        if check := self._task.config.environment.healthcheck:
            self._wait_until_healthy(check)
        return f"{self._task.instruction}\n\nThe working folder is {self.workspace.workdir}."

    def new_workspace(self) -> Workspace:
        task = self._task
        wants, image = task.config.environment, self._image_of(task)
        seconds = wants.build_timeout_sec
        rootfs = rootfs_of(image, network=self._network != "none", seconds=seconds)
        files = task.folder / "environment"
        if task.has_dockerfile:  # As in a container, which starts at the root.
            rootfs = replace(rootfs, workdir=rootfs.workdir or "/")
        return Workspace(
            rootfs,
            workdir=wants.workdir,
            copy={".": files} if files.is_dir() and not task.has_dockerfile else {},
            mounts=self._mounts,
            variables=wants.variables(),
            network=self._network == "public" and task.config.expects_network(),
            memory_mb=self._memory_mb or wants.megabytes("memory") or 2048,
            disk_mb=self._disk_mb or wants.megabytes("storage") or 1024,
            processes=self._processes,
            hidden=[self._all.file or task.folder],
        )

    def final_reward(self) -> float:
        workspace = self.workspace
        workspace.add_tests(self._task.folder / "tests")
        command = _script(f"{TESTS}/test.sh", self._task.config.verifier.variables())
        done = workspace.run(command, self.verifier_timeout)
        self._log = done.output[-_KEPT_LOG:]
        if done.stopped or (rewards := _rewards_in(workspace)) is None:
            why = f"was stopped ({done.stopped})" if done.stopped else f"exited with {done.status}"
            said = " ".join(self._log.split())[-300:] or "nothing"
            raise Fault("no_reward", f"the verifier {why}, and gave no reward. It said: {said}")
        self._rewards = {name: value for name, value in rewards.items() if name != "reward"}
        return rewards.get("reward", sum(rewards.values()) / len(rewards))

    def metrics(self) -> Mapping[str, float]:
        return self._rewards

    def reference(self) -> object:
        return {"verifier": self._log}

    @player
    def scripted(self, observation: Observation, rng: Random) -> Script:
        """Run the task's own solution."""
        task = self._task
        if not (task.folder / "solution" / "solve.sh").is_file():
            raise Fault("no_solution", f"task {task.id} has no solution/solve.sh.")
        for file in filter(Path.is_file, (task.folder / "solution").rglob("*")):
            place = f"{_SOLUTION}/{file.relative_to(task.folder / 'solution')}"
            self.workspace.write(place, file.read_bytes())
            self.file_history.leave_out([place])
        self.command_timeout = max(self.command_timeout, task.config.agent.timeout_sec or 0)
        command = _script(f"{_SOLUTION}/solve.sh", task.config.solution.variables())
        yield Call("bash", {"command": f"chmod -R +x {_SOLUTION}; {command}"})
        yield "Done."

    def _image_of(self, task: HarborTask) -> str:
        named = task.config.environment.docker_image
        if task.has_dockerfile:
            return named or str(task.folder / "environment")
        if image := self._image or named:
            return image
        raise UsageError(
            f"task {task.id} has no Dockerfile and names no image. To run it on this machine's "
            "system, give --set image=host."
        )

    def _wait_until_healthy(self, check: Healthcheck) -> None:
        deadline = time.monotonic() + check.start_period_sec + check.retries * check.interval_sec
        while (done := self.workspace.run(check.command, check.timeout_sec)).status != 0:
            if time.monotonic() > deadline:
                said = " ".join(done.output.split())[-300:]
                raise Fault("workspace_failed", f"the task's healthcheck never passed: {said}")
            time.sleep(min(check.interval_sec, 0.2))


def _script(path: str, variables: Mapping[str, str]) -> str:
    return " ".join([*(f"{name}={shlex.quote(value)}" for name, value in variables.items()), path])


def _rewards_in(workspace: Workspace) -> dict[str, float] | None:
    """Return the verifier's rewards by name, or None. As in Harbor, the JSON file comes first."""
    rewards: object = None
    if (written := workspace.verifiers_file(name := "reward.json")) is not None:
        rewards = loads(written)
    elif (written := workspace.verifiers_file(name := "reward.txt")) is not None:
        with suppress(ValueError):
            rewards = float(written)
    else:
        return None
    named = rewards if isinstance(rewards, dict) else {"reward": rewards}
    sound = {k: float(v) for k, v in named.items() if isinstance(v, int | float) and abs(v) < 1e300}
    if not named or len(sound) < len(named):
        shown = written[:200].decode(errors="replace").strip()
        raise Fault("no_reward", f"the verifier's {name} must hold only numbers, and is '{shown}'")
    return sound
