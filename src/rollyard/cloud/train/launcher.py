"""Starting a training job on Modal or finding it again, and syncing the local folder with it."""

import logging
import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import modal
import torch

from rollyard.cloud import account
from rollyard.cloud.bundle import packed
from rollyard.cloud.image import ImageSpec
from rollyard.cloud.machine import PRICES_OF, Machine
from rollyard.cloud.train import job
from rollyard.cloud.train.fetching import Diverged, events_of, fetch
from rollyard.cloud.train.job import OutOfTime, TrainingJob
from rollyard.cloud.train.job_handle import HANDLE_FILE, JobHandle, settings_of
from rollyard.core.errors import Fault, RollyardError, UsageError
from rollyard.core.run_ids import as_run_id
from rollyard.core.spec import EnvSpec
from rollyard.runs.bundle import EnvBundle
from rollyard.store.training_log import read_training
from rollyard.train.rl.estimate import estimate
from rollyard.train.rl.payload import CheckpointBytes, TrainingPayload
from rollyard.train.rl.recipe_loader import Trial
from rollyard.train.rl.training import OnEvent, Training
from rollyard.util.json import JsonObject
from rollyard.util.redaction import redact

log = logging.getLogger(__name__)

_RETRIES = 10
_POLL_SECONDS = 15.0
_FAILED = (
    OutOfTime,
    modal.exception.FunctionTimeoutError,
    modal.exception.RemoteError,
    modal.exception.InternalFailure,
    modal.exception.ExecutionError,
)


@dataclass(frozen=True, kw_only=True)
class ModalLauncher:
    """A launcher that trains the trials in one Modal container."""

    machine: Machine
    secrets: Sequence[str]
    pip: Sequence[str]
    detach: bool

    def __post_init__(self) -> None:
        for each in self.secrets:
            account.check_name("--secret", each)

    def plan(self, training: Training, price_per_hour: float | None) -> JsonObject:
        """Return what would be sent to Modal and what it would cost, for a dry run."""
        envs = [*map(_packed, training.members)]
        image, threads = ImageSpec.of(envs, self.pip, ["train"]).plan(), torch.get_num_threads()
        price = self.machine.price_per_hour if price_per_hour is None else price_per_hour
        return {
            "recipe": training.name,
            "members": [trial.name for trial in training.members],
            "files": sorted({file for _, bundle in envs for file in bundle.files}),
            "image": image,
            "secrets": [*self.secrets],
            "volume": account.VOLUME,
            "machine": asdict(self.machine),
            "price_per_hour": price,
            "prices_of": PRICES_OF if price_per_hour is None else None,
            "estimate": estimate(training, price),
            "measured_on": f"{training.device} with {threads} thread{'s' * (threads > 1)}",
        }

    def __call__(
        self, training: Training, out: Path, deadline: float, tensorboard: bool, on_event: OnEvent
    ) -> None:
        """Start the job unless the folder has one already, and fetch its work."""
        handle, settings = JobHandle.read(out), settings_of(training, out)
        if handle and handle.settings != settings:
            raise UsageError(
                f"{out} was sent to Modal with other settings. Restore them to fetch its work; or "
                f"to give that up, {handle.to_give_up(out)}."
            )
        if handle and not handle.call:
            raise UsageError(
                f"the last command was cut off as it started a trainer, which may be running. To "
                f"start afresh, {handle.to_give_up(out)}."
            )
        done = {each["name"] for each in read_training(out)["members"] if each["finished"]}
        if not handle and all(trial.name in done for trial in training.members):
            return
        envs = [*map(_packed, training.members)]
        contents = ImageSpec.of(envs, self.pip, ["train"])
        with account.connected():
            if not handle:
                bundles = [bundle for _, bundle in envs]
                work = self._job(training, bundles, out, deadline - time.monotonic())
                handle = self._start(work, contents, out, settings)
            try:
                self._follow(handle, training.members, out, tensorboard, on_event)
            except Diverged as error:
                raise UsageError(f"{error} To go on from here, {handle.to_give_up(out)}.") from None
            finally:
                if (out / HANDLE_FILE).exists():
                    log.warning(
                        "The training is left on Modal. The same command fetches it, and "
                        "`modal app stop %s` ends it.",
                        handle.app,
                    )

    def _job(
        self, training: Training, bundles: list[EnvBundle], out: Path, seconds: float
    ) -> TrainingJob:
        """Return the job, with each trial's last local checkpoint to start from."""
        members = [*zip(training.members, bundles, strict=True)]
        return TrainingJob(
            # A new one each time, so that no earlier trainer can be writing to it.
            folder=f"trainings/{as_run_id(out.name)}-{uuid.uuid4().hex[:8]}",
            payload=replace(TrainingPayload.of(training), members=members),
            starts={
                trial.name: (last, events_of(out / trial.name))
                for trial in training.members
                for last in CheckpointBytes.all_in(out / trial.name, last=1)
            },
            seconds=seconds,
            threads=int(self.machine.cpu),
            device="cuda" if self.machine.gpu else "cpu",
        )

    def _start(self, work: TrainingJob, contents: ImageSpec, out: Path, settings: str) -> JobHandle:
        """Start the job in a detached app, and return its handle, which is also saved."""
        app = modal.App("rollyard-train", image=contents.image())
        train = app.function(
            name="train",
            serialized=True,
            secrets=[*map(modal.Secret.from_name, self.secrets)],
            volumes={account.MOUNT: account.volume_named(account.VOLUME)},
            cpu=self.machine.cpu,
            memory=self.machine.memory,
            gpu=self.machine.gpu,
            timeout=job.TIME_LIMIT,
            retries=modal.Retries(max_retries=_RETRIES, backoff_coefficient=1, initial_delay=10),
            max_containers=1,
            single_use_containers=True,  # A new container sees all that the last one committed.
        )(job.run_job)
        log.warning("Starting on Modal. The first time, its image takes some minutes to build.")
        with app.run(detach=True):
            assert app.app_id
            handle = JobHandle(work.folder, settings, app.app_id)
            handle.write(out)
            handle = replace(handle, call=train.spawn(work).object_id)
            handle.write(out)
            return handle
        raise KeyboardInterrupt  # `run` swallows it.

    def _follow(
        self,
        handle: JobHandle,
        members: list[Trial],
        out: Path,
        tensorboard: bool,
        on_event: OnEvent,
    ) -> None:
        """Fetch the job's work until it ends, or only once with `detach`."""
        assert handle.call
        call, volume = modal.FunctionCall.from_id(handle.call), account.volume_named(account.VOLUME)
        time_limit = 0.0
        while True:
            # Asked first, so that the last fetch comes after the last checkpoint.
            over, error = _outcome(call, time_limit)
            for trial in members:
                there = f"{handle.folder}/{trial.name}"
                for event in fetch(volume, there, out / trial.name, tensorboard):
                    on_event(trial, event)
            if over:
                (out / HANDLE_FILE).unlink()
            if error:
                raise error
            if over or self.detach:
                return
            time_limit = _POLL_SECONDS


def _packed(trial: Trial) -> tuple[EnvSpec, EnvBundle]:
    """Return the first stage's environment and its files. The other stages are only checked."""
    found = []
    for resolved in trial.recipe.resolved_stages():
        spec = EnvSpec.of(trial.recipe.env, resolved.options)
        found.append((spec, bundle := packed(spec, resolved.options, "Train without --modal.")))
        for name in bundle.moved:
            if resolved.options.get(name) != trial.recipe.options.get(name):
                raise UsageError(f"a stage's own file cannot be sent. Set {name} in [options].")
    return found[0]


def _outcome(
    call: "modal.FunctionCall[RollyardError | None]", time_limit: float
) -> tuple[bool, RollyardError | None]:
    """Wait up to `time_limit` for a call, and return whether it is over and any error."""
    try:
        return True, call.get(timeout=time_limit)
    except TimeoutError:
        return False, None
    except modal.exception.OutputExpiredError:  # It ended long ago. The checkpoints tell how.
        return True, None
    except _FAILED as error:
        why = redact(f"{type(error).__name__}: {error}").removesuffix(": ")
        stopped = f"the training on Modal stopped ({why})."
        return True, Fault("modal", f"{stopped} The same command goes on from its last checkpoint.")
