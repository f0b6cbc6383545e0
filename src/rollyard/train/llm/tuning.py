"""What both kinds of fine-tuning share: the folder, checkpoints, events and evaluations."""

import json
import math
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from transformers import PrinterCallback, TrainerCallback

from rollyard.core.errors import RollyardError, UsageError
from rollyard.core.run_ids import new_run_id
from rollyard.models.local.loading import LoadedModel
from rollyard.policies.network.checkpoint import damaged
from rollyard.runs.plan import changed_entries
from rollyard.store.training_log import FORMAT_VERSION, PLAN, read_events
from rollyard.train.folder import owning, plan_in
from rollyard.train.llm import model_io, reward_hacking
from rollyard.train.llm.heldout import HeldOut
from rollyard.train.llm.settings import Request
from rollyard.train.logger import EventLogger
from rollyard.train.memory import within_memory
from rollyard.util.files import expanded, replace_text
from rollyard.util.json import JsonObject

OnEvent: TypeAlias = Callable[[JsonObject, int], None]
"""Gets each event, and the number of steps that are planned."""

CHECKPOINT_SECONDS = 60.0
_WHOLE = "rollyard.json"
"""Written last, in a checkpoint that the trainer has finished writing."""
_FREE_TO_CHANGE = {
    *("max_steps", "num_train_epochs", "save_steps", "save_total_limit", "logging_steps"),
    *("activation_checkpointing", "gradient_checkpointing", "report_to"),
}


@dataclass
class Tuning:
    """One fine-tuning in its folder. The viewer reads that as a training of one trial."""

    request: Request
    kind: str
    out: Path
    plan: JsonObject

    @property
    def folder(self) -> Path:
        return self.out / self.kind

    @property
    def run_id(self) -> str:
        """Return the run id of its episodes, which also starts those of its evaluations."""
        return self.plan["run_id"]

    @staticmethod
    @contextmanager
    def open(request: Request, kind: str, source: JsonObject) -> Iterator["Tuning"]:
        """Lock the folder, and yield its fine-tuning, new or resumed.

        `source` is what it learns from. Once there is a checkpoint, little may change.
        """
        out = expanded(request.out).absolute()
        trl = {f"--trl {k}": v for k, v in request.trl.items() if k not in _FREE_TO_CHANGE}
        asked = {"model": request.model, "lora": request.lora, "max_length": request.max_length}
        recipe = json.loads(json.dumps(source | asked | trl | {"tool_style": request.tool_style}))
        with owning(out), within_memory(model_io.SMALLER):
            plan = plan_in(out)
            if plan and [*plan["members"]] != [kind]:
                raise UsageError(f"{out} holds another kind of training. Name a new --out.")
            if plan and _checkpoints(out / kind):
                known = plan["members"][kind]["recipe"]
                if changed := changed_entries(known, recipe):
                    raise UsageError(
                        f"{out} was trained with other settings: {'; '.join(changed)}. Restore "
                        "them to resume it, or name a new --out."
                    )
            elif (out / model_io.CONFIG).exists():
                raise UsageError(
                    f"{out} holds a finished model, and no checkpoint to go on from. To train it "
                    f"further, give --model {out} and a new --out."
                )
            else:
                entry = {"arm": None, "recipe": recipe}
                plan = {"format": FORMAT_VERSION, "recipe": f"finetune {kind}", "parent": None}
                plan |= {"run_id": new_run_id(out.name), "members": {kind: entry}}
            yield Tuning(request, kind, out, plan)

    def train(
        self,
        trainer: Any,
        weights: LoadedModel,
        metrics: Callable[[JsonObject], JsonObject],
        held_out: HeldOut | None,
        on_event: OnEvent,
    ) -> JsonObject:
        """Run the trainer from the last checkpoint, save the model, and return the report.

        `metrics` makes an event's metrics from the trainer's log.
        """
        last = next(reversed(_checkpoints(self.folder)), None)
        for broken in {*self.folder.glob("checkpoint-*")} - {*_checkpoints(self.folder)}:
            shutil.rmtree(broken)
        progress = _Progress.of(last) if last else _Progress()
        planned = max(trainer.args.max_steps, progress.steps)
        entry = {"seed": trainer.args.seed, "steps": planned, "last": None}
        self.plan["members"][self.kind] |= entry
        replace_text(self.out / PLAN, json.dumps(self.plan, indent=1))
        self.request.store.add_training(self.out)
        with closing(EventLogger(self.folder, progress.events, 0, tensorboard=False)) as logger:
            callback = _Callback(self, weights, metrics, held_out, logger, progress, on_event)
            trainer.remove_callback(PrinterCallback)
            trainer.add_callback(callback)
            with suppress(_AlreadyTrained):
                trainer.train(resume_from_checkpoint=last and str(last))
            model_io.publish(
                trainer.accelerator.unwrap_model(trainer.model), weights.tokenizer, self.out
            )
            callback.add({"event": "finished"})
        events = [*read_events(self.folder)]
        return {
            "model": str(self.out),
            "env": self.plan["members"][self.kind]["recipe"]["env"],
            "steps": events[-1]["steps"],
            "seconds": events[-1]["seconds"],
            "evaluations": [each for each in events if each["event"] == "evaluation"],
        }


@dataclass
class _Progress:
    """The progress of a fine-tuning. `events` counts the bytes of its event log."""

    steps: int = 0
    seconds: float = 0.0
    events: int = 0
    sizes: dict[str, int] = field(default_factory=dict)
    """Of the checkpoint's files."""
    evaluated: int | None = None
    """The last step that was due an evaluation. It stays due if more steps are planned."""

    @staticmethod
    def of(checkpoint: Path) -> "_Progress":
        """Return the progress saved in a checkpoint, after checking that its files are whole.

        The trainer would pass over some missing files, and start their part afresh.
        """
        try:
            progress = _Progress(**json.loads((checkpoint / _WHOLE).read_text()))
        except (ValueError, TypeError):
            raise damaged(checkpoint, f"its {_WHOLE} cannot be read") from None
        for name, size in progress.sizes.items():
            if _sizes(checkpoint).get(name) != size:
                raise damaged(checkpoint, f"{name} is missing, or not as it was written")
        return progress


@dataclass
class _Callback(TrainerCallback):  # type: ignore[misc]
    """The trainer's callback that logs events, asks for checkpoints and runs evaluations.

    A step that is evaluated is saved first, so that its run is resumed on the same weights.
    """

    tuning: Tuning
    weights: LoadedModel
    metrics: Callable[[JsonObject], JsonObject]
    held_out: HeldOut | None
    logger: EventLogger
    progress: _Progress
    on_event: OnEvent

    def __post_init__(self) -> None:
        self._planned = self.tuning.plan["members"][self.tuning.kind]["steps"]
        self._clock = self._saving_since = time.monotonic()
        self._due = self._clock + CHECKPOINT_SECONDS

    def add(self, event: JsonObject) -> None:
        """Log an event with the step and the time, and pass it on."""
        now, progress = time.monotonic(), self.progress
        progress.seconds, self._clock = progress.seconds + now - self._clock, now
        event |= {"steps": progress.steps, "seconds": round(progress.seconds, 3)}
        progress.events = self.logger.add(event)
        self.on_event(event, self._planned)

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """Run any evaluation that is due, and stop if no step is left."""
        self._evaluate_if_due()
        if self.progress.steps >= self._planned:
            raise _AlreadyTrained
        _apply_schedule(others["lr_scheduler"])

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """Ask for a checkpoint at the last step, before an evaluation, and when one is due."""
        self.progress.steps, self._saving_since = state.global_step, time.monotonic()
        last = state.global_step >= self._planned
        control.should_log |= last
        control.should_save |= last or self._evaluation_due() or self._saving_since > self._due

    def on_log(self, args: Any, state: Any, control: Any, logs: JsonObject, **others: Any) -> None:
        """Log an update, or stop the training if it has diverged."""
        if "loss" not in logs:
            return
        # In float16 a gradient that overflows is usual, and its step is skipped.
        gradient = 0.0 if args.fp16 else float(logs.get("grad_norm") or 0)
        if not math.isfinite(float(logs["loss"]) + gradient):
            raise RollyardError(
                f"the loss or its gradient is not finite at step {state.global_step}, so training "
                "has stopped. Lower --trl learning_rate, with a new --out."
            )
        self.add({"event": "update", **self.metrics(logs)})

    def on_save(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """Mark the new checkpoint as whole, and evaluate it if that is due."""
        if self._evaluation_due():
            self.progress.evaluated = self.progress.steps
        self.progress.sizes = _sizes(self._checkpoint)
        self._save_progress()
        # A large model takes long to write, and should still spend its time learning.
        now = time.monotonic()
        self._due = now + max(CHECKPOINT_SECONDS, 20 * (now - self._saving_since))
        self._evaluate_if_due()

    @property
    def _checkpoint(self) -> Path:
        return self.tuning.folder / f"checkpoint-{self.progress.steps}"

    def _save_progress(self) -> None:
        self.logger.sync()
        replace_text(self._checkpoint / _WHOLE, json.dumps(asdict(self.progress)))

    def _evaluation_due(self) -> bool:
        every = self.tuning.request.eval_every or self._planned
        return bool(self.held_out) and (
            self.progress.steps % every == 0
            or self.progress.steps in (self._planned, self.progress.evaluated)
        )

    def _evaluate_if_due(self) -> None:
        """Run the step's evaluation, unless the log has it. The checkpoint then keeps it there."""
        if not (self.held_out and self._evaluation_due()):
            return
        steps, earlier = self.progress.steps, [*read_events(self.tuning.folder)]
        run_id = f"{self.tuning.run_id}-step-{steps}"
        if any(each.get("run_id") == run_id for each in earlier):
            return
        after, metrics = f"step {steps}", self.held_out.metrics(self.weights, run_id)
        event = {"event": "evaluation", "after": after, "run_id": run_id, "figures": metrics}
        warning = reward_hacking.warning(earlier, event, self.tuning.request.store)
        self.add(event | ({"warning": warning} if warning else {}))
        if steps:
            self._save_progress()


class _AlreadyTrained(Exception):
    """The trainer has loaded the last step's weights, and would go on to take one more."""


def _apply_schedule(scheduler: Any) -> None:
    """Set the learning rate from the present schedule.

    A checkpoint's rate is of the schedule that wrote it: 0, if that had ended.
    """
    scheduler = getattr(scheduler, "scheduler", scheduler)
    for at, share in enumerate(getattr(scheduler, "lr_lambdas", ())):
        rate = scheduler.base_lrs[at] * share(scheduler.last_epoch)
        scheduler.optimizer.param_groups[at]["lr"] = rate


def _sizes(checkpoint: Path) -> dict[str, int]:
    """Return the size of each of the trainer's files in a checkpoint."""
    files = (each for each in checkpoint.iterdir() if each.is_file() and each.name != _WHOLE)
    return {each.name: each.stat().st_size for each in files}


def _checkpoints(folder: Path) -> list[Path]:
    """Return the checkpoints that were written whole, oldest first."""
    whole = (file.parent for file in folder.glob(f"checkpoint-*/{_WHOLE}"))
    return sorted(whole, key=lambda each: int(each.name.removeprefix("checkpoint-")))
