"""Running a training's trials as Ray tasks.

Each task goes from one checkpoint to the next and sends that back. So the nodes need no shared
disk, the driver alone writes the folder, and a task that Ray must retry loses little.
"""

import logging
import os
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
import torch

from rollyard.core.errors import Fault, RollyardError
from rollyard.policies.network.checkpoint import Checkpoint, checkpoints_in
from rollyard.rollout.rpc import picklable_error
from rollyard.runs.ray.connection import RETRIES, cancel, connected, explained, has_died, shared
from rollyard.store.training_log import EVENTS
from rollyard.train.logger import EventLogger
from rollyard.train.memory import within_memory
from rollyard.train.rl.payload import CheckpointBytes, TrainingPayload, merge_remote_work
from rollyard.train.rl.recipe_loader import Trial
from rollyard.train.rl.training import SMALLER, OnEvent, Training, advance, device_named
from rollyard.util.json import JsonObject

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskResult:
    """The result of one Ray task. A checkpoint that came before an error is still good."""

    events: list[JsonObject]
    checkpoints: list[CheckpointBytes]
    finished: bool
    error: RollyardError | None


@dataclass(frozen=True)
class RayLauncher:
    """A launcher that trains all the trials at once on a Ray cluster."""

    address: bool | str
    cpus: int
    gpus: float

    def __call__(
        self, training: Training, out: Path, deadline: float, tensorboard: bool, on_event: OnEvent
    ) -> None:
        """Submit tasks and save their results until each trial is finished or time is up."""
        with connected(self.address), explained(), ExitStack() as at_end:
            self._warn_if_no_node_fits()
            work = ray.remote(num_cpus=self.cpus, num_gpus=self.gpus, max_retries=RETRIES)(
                _train_for_a_while
            )
            pending: dict[Any, tuple[Trial, Any]] = {}
            # Leaving the cluster would end them too, but one that the caller joined is not left.
            at_end.callback(lambda: [*map(cancel, pending)])

            def submit(trial: Trial, sent: Any) -> None:
                seconds = min(trial.recipe.checkpoint_seconds, deadline - time.monotonic())
                last = CheckpointBytes.all_in(out / trial.name, last=1)
                pending[work.remote(sent, last, seconds, self.cpus)] = trial, sent

            for trial in training.members:
                submit(trial, shared(TrainingPayload.of(replace(training, members=[trial]))))
            while pending:
                [task], _ = ray.wait([*pending])
                trial, sent = pending.pop(task)
                task_result = _outcome(task, trial)
                _save_result(task_result, out / trial.name, tensorboard)
                for event in task_result.events:
                    on_event(trial, event)
                if task_result.error:
                    raise task_result.error
                if not task_result.finished and time.monotonic() < deadline:
                    submit(trial, sent)

    def _warn_if_no_node_fits(self) -> None:
        has = (node["Resources"] for node in ray.nodes() if node["Alive"])
        if not any(n.get("CPU", 0) >= self.cpus and n.get("GPU", 0) >= self.gpus for n in has):
            log.warning("No node has %d CPUs and %g GPUs. Waiting for one.", self.cpus, self.gpus)


def _train_for_a_while(
    sent: TrainingPayload, last: list[CheckpointBytes], seconds: float, threads: int
) -> TaskResult:
    """Train one trial for about `seconds` on a worker, and return what is new."""
    torch.set_num_threads(threads)
    events: list[JsonObject] = []
    with tempfile.TemporaryDirectory(prefix="rollyard-") as scratch:
        out, finished, failure = Path(scratch, "out"), False, None
        folder = out / sent.members[0][0].name
        for packed in last:
            packed.write(folder)
            # Checkpoints count the log's bytes, so this log must begin as long as the driver's.
            (folder / EVENTS).touch()
            os.truncate(folder / EVENTS, packed.manifest.progress["events"])
        try:
            device = device_named(None if ray.get_gpu_ids() else "cpu")
            training = sent.unpack(Path(scratch), device)
            with within_memory(SMALLER), training.store:
                learner = training.learner(training.members[0])
                deadline = time.monotonic() + seconds
                finished = advance(learner, out, deadline, False, lambda _, e: events.append(e))
        except RollyardError as error:
            failure = picklable_error(error)
        new = [
            each
            for each in CheckpointBytes.all_in(folder)
            if not last or each.serial > last[0].serial
        ]
    return TaskResult(events, new, finished, failure)


def _outcome(task: Any, trial: Trial) -> TaskResult:
    """Return a task's result, or raise a `Fault` if its worker kept dying."""
    try:
        return ray.get(task)
    except ray.exceptions.RayError as error:
        if not has_died(error):
            raise
        died = f"the Ray worker of {trial.name} died {RETRIES + 1} times ({type(error).__name__})."
        raise Fault("crash", f"{died} The same command goes on from its last checkpoint.") from None


def _save_result(task_result: TaskResult, folder: Path, tensorboard: bool) -> None:
    """Add a task's events and checkpoints to its trial's folder."""
    last = next(map(Checkpoint.read, reversed(checkpoints_in(folder))), None)
    size = last.manifest.progress["events"] if last else 0
    steps = task_result.events[0]["steps"] - 1 if task_result.events and last else 0
    logger = EventLogger(folder, size, max(steps, 0), tensorboard)
    merge_remote_work(folder, logger, task_result.events, task_result.checkpoints)
