"""What runs in a container: a training, from its last checkpoints on the volume.

Modal calls it again with the same job after preemption, and after it raises `OutOfTime`.
"""

import math
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from rollyard.cloud import account
from rollyard.core.errors import RollyardError, as_fault
from rollyard.policies.network.checkpoint import checkpoints_in
from rollyard.rollout.rpc import picklable_error
from rollyard.store.training_log import EVENTS
from rollyard.train.memory import within_memory
from rollyard.train.rl.payload import CheckpointBytes, TrainingPayload
from rollyard.train.rl.recipe_loader import Trial
from rollyard.train.rl.training import SMALLER, advance, device_named
from rollyard.util.files import replace_text, replacing
from rollyard.util.json import JsonObject

TIME_LIMIT = 86_400
"""The seconds of one call: the most that Modal allows."""
_TO_SPARE = 900


class OutOfTime(Exception):
    """The call has stopped short of its time limit, at a checkpoint."""


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """The argument of the function that trains on Modal."""

    folder: str
    """On the volume."""
    payload: TrainingPayload
    starts: Mapping[str, tuple[CheckpointBytes, bytes]]
    """Of each trial that has trained before, its last checkpoint and its events."""
    seconds: float
    threads: int
    device: str


def run_job(job: TrainingJob) -> RollyardError | None:
    """Train in the container, and return any error.

    Modal would retry an error that is raised, again and again, for a fee.
    """
    try:
        with within_memory(SMALLER), tempfile.TemporaryDirectory() as scratch:
            ended = _train(job, Path(scratch))
    except RollyardError as error:
        return picklable_error(error)
    except Exception as error:  # noqa: BLE001
        return as_fault(error, "crash", "the training on Modal")
    if not ended:
        raise OutOfTime
    return None


def _train(job: TrainingJob, scratch: Path) -> bool:
    """Train each trial in turn. Return False if another call must go on with the job."""
    limit, out = time.monotonic() + TIME_LIMIT - _TO_SPARE, Path(account.MOUNT, job.folder)
    wanted = time.monotonic() + _seconds_left(job, out)
    torch.set_num_threads(job.threads)
    training = job.payload.unpack(scratch, device_named(job.device))
    committed: list[Path] = []

    def commit_if_new(trial: Trial, event: JsonObject) -> None:
        if (last := checkpoints_in(out / trial.name)[-1:]) != committed:
            committed[:] = last
            account.commit(account.VOLUME)

    with training.store:
        for trial in training.members:
            if trial.name in job.starts and not checkpoints_in(out / trial.name):
                last, events = job.starts[trial.name]
                with replacing(out / trial.name / EVENTS) as draft:
                    draft.write_bytes(events)
                last.write(out / trial.name)
            learner = training.learner(trial)
            if not advance(learner, out, min(wanted, limit), False, commit_if_new):
                return time.monotonic() >= wanted
    return True


def _seconds_left(job: TrainingJob, out: Path) -> float:
    """Return what is left of `--max-minutes`, which counts from the first call."""
    if job.seconds == math.inf:
        return math.inf
    if not (began := out / "began").exists():
        replace_text(began, str(time.time()))
    return float(began.read_text()) + job.seconds - time.time()
