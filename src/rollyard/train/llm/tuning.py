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
from rollyard.models.local.loading import LoadedModel
from rollyard.policies.network.checkpoint import damaged
from rollyard.runs.plan import new_run_id
from rollyard.store.training_log import FORMAT_VERSION, PLAN, read_events
from rollyard.train.folder import owning, plan_in
from rollyard.train.llm import model_io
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
    """One fine-tuning in its folder. The viewer reads that as a training of one member."""

    request: Request
    kind: str
    out: Path
    plan: JsonObject

    @property
    def folder(self) -> Path:
        return self.out / self.kind

    @property
    def run_id(self) -> str:
        """Of its episodes, and the stem of its evaluations'."""
        return self.plan["run_id"]

    @staticmethod
    @contextmanager
    def open(request: Request, kind: str, source: JsonObject) -> Iterator["Tuning"]:
        """`source` is what it learns from. Once there is a checkpoint, little may change."""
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
                changed = [name for name in known | recipe if known.get(name) != recipe.get(name)]
                if changed:
                    raise UsageError(
                        f"{out} was trained with other settings: {', '.join(changed)}. Restore "
                        "them to resume it, or name a new --out."
                    )
            elif (out / model_io.CONFIG).exists():
                raise UsageError(
                    f"{out} holds a finished model, and no checkpoint to go on from. To train it "
                    f"further, give --model {out} and a new --out."
                )
            else:
                member = {"arm": None, "recipe": recipe}
                plan = {"format": FORMAT_VERSION, "recipe": f"finetune {kind}", "parent": None}
                plan |= {"run_id": new_run_id(out.name), "members": {kind: member}}
            yield Tuning(request, kind, out, plan)

    def train(
        self,
        trainer: Any,
        weights: LoadedModel,
        figures: Callable[[JsonObject], JsonObject],
        held_out: HeldOut | None,
        on_event: OnEvent,
    ) -> JsonObject:
        """`figures` makes an event's from the trainer's log. Gives what the events add up to."""
        last = next(reversed(_checkpoints(self.folder)), None)
        for broken in {*self.folder.glob("checkpoint-*")} - {*_checkpoints(self.folder)}:
            shutil.rmtree(broken)
        mark = _Mark.of(last) if last else _Mark()
        planned = max(trainer.args.max_steps, mark.steps)
        member = {"seed": trainer.args.seed, "steps": planned, "last": None}
        self.plan["members"][self.kind] |= member
        replace_text(self.out / PLAN, json.dumps(self.plan, indent=1))
        self.request.store.add_training(self.out)
        with closing(EventLogger(self.folder, mark.events, 0, tensorboard=False)) as logger:
            watcher = _Watcher(self, weights, figures, held_out, logger, mark, on_event)
            trainer.remove_callback(PrinterCallback)
            trainer.add_callback(watcher)
            with suppress(_AlreadyTrained):
                trainer.train(resume_from_checkpoint=last and str(last))
            model_io.publish(
                trainer.accelerator.unwrap_model(trainer.model), weights.tokenizer, self.out
            )
            watcher.add({"event": "finished"})
        events = [*read_events(self.folder)]
        return {
            "model": str(self.out),
            "env": self.plan["members"][self.kind]["recipe"]["env"],
            "steps": events[-1]["steps"],
            "seconds": events[-1]["seconds"],
            "evaluations": [each for each in events if each["event"] == "evaluation"],
        }


@dataclass
class _Mark:
    """How far the training has come. `events` counts the bytes of its journal."""

    steps: int = 0
    seconds: float = 0.0
    events: int = 0
    sizes: dict[str, int] = field(default_factory=dict)
    """Of the checkpoint's files."""
    evaluated: int | None = None
    """The last step that was due an evaluation. It stays due if more steps are planned."""

    @staticmethod
    def of(checkpoint: Path) -> "_Mark":
        """The trainer would pass over some missing files, and start their part afresh."""
        try:
            mark = _Mark(**json.loads((checkpoint / _WHOLE).read_text()))
        except (ValueError, TypeError):
            raise damaged(checkpoint, f"its {_WHOLE} cannot be read") from None
        for name, size in mark.sizes.items():
            if _sizes(checkpoint).get(name) != size:
                raise damaged(checkpoint, f"{name} is missing, or not as it was written")
        return mark


@dataclass
class _Watcher(TrainerCallback):  # type: ignore[misc]
    """A step that is evaluated is saved first, so that its run is resumed on the same weights."""

    tuning: Tuning
    weights: LoadedModel
    figures: Callable[[JsonObject], JsonObject]
    held_out: HeldOut | None
    logger: EventLogger
    mark: _Mark
    on_event: OnEvent

    def __post_init__(self) -> None:
        self._planned = self.tuning.plan["members"][self.tuning.kind]["steps"]
        self._clock = self._saving_since = time.monotonic()
        self._due = self._clock + CHECKPOINT_SECONDS

    def add(self, event: JsonObject) -> None:
        now, mark = time.monotonic(), self.mark
        mark.seconds, self._clock = mark.seconds + now - self._clock, now
        event |= {"steps": mark.steps, "seconds": round(mark.seconds, 3)}
        mark.events = self.logger.add(event)
        self.on_event(event, self._planned)

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._evaluate_if_due()
        if self.mark.steps >= self._planned:
            raise _AlreadyTrained
        _follow(others["lr_scheduler"])

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self.mark.steps, self._saving_since = state.global_step, time.monotonic()
        last = state.global_step >= self._planned
        control.should_log |= last
        control.should_save |= last or self._evaluation_due() or self._saving_since > self._due

    def on_log(self, args: Any, state: Any, control: Any, logs: JsonObject, **others: Any) -> None:
        if "loss" not in logs:
            return
        # In float16 a gradient that overflows is usual, and its step is skipped.
        gradient = 0.0 if args.fp16 else float(logs.get("grad_norm") or 0)
        if not math.isfinite(float(logs["loss"]) + gradient):
            raise RollyardError(
                f"the loss or its gradient is not finite at step {state.global_step}, so training "
                "has stopped. Lower --trl learning_rate, with a new --out."
            )
        self.add({"event": "update", **self.figures(logs)})

    def on_save(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self.logger.sync()
        if self._evaluation_due():
            self.mark.evaluated = self.mark.steps
        checkpoint = self.tuning.folder / f"checkpoint-{state.global_step}"
        self.mark.sizes = _sizes(checkpoint)
        replace_text(checkpoint / _WHOLE, json.dumps(asdict(self.mark)))
        # A large model takes long to write, and should still spend its time learning.
        now = time.monotonic()
        self._due = now + max(CHECKPOINT_SECONDS, 20 * (now - self._saving_since))
        self._evaluate_if_due()

    def _evaluation_due(self) -> bool:
        every = self.tuning.request.eval_every or self._planned
        return bool(self.held_out) and (
            self.mark.steps % every == 0 or self.mark.steps in (self._planned, self.mark.evaluated)
        )

    def _evaluate_if_due(self) -> None:
        if self.held_out and self._evaluation_due():
            run_id = f"{self.tuning.run_id}-step-{self.mark.steps}"
            figures = self.held_out.figures(self.weights, run_id)
            after = f"step {self.mark.steps}"
            self.add({"event": "evaluation", "after": after, "run_id": run_id, "figures": figures})


class _AlreadyTrained(Exception):
    """The trainer has loaded the last step's weights, and would go on to take one more."""


def _follow(scheduler: Any) -> None:
    """A checkpoint's learning rate is of the schedule that wrote it: 0, if that had ended."""
    scheduler = getattr(scheduler, "scheduler", scheduler)
    for at, share in enumerate(getattr(scheduler, "lr_lambdas", ())):
        rate = scheduler.base_lrs[at] * share(scheduler.last_epoch)
        scheduler.optimizer.param_groups[at]["lr"] = rate


def _sizes(checkpoint: Path) -> dict[str, int]:
    files = (each for each in checkpoint.iterdir() if each.is_file() and each.name != _WHOLE)
    return {each.name: each.stat().st_size for each in files}


def _checkpoints(folder: Path) -> list[Path]:
    whole = (file.parent for file in folder.glob(f"checkpoint-*/{_WHOLE}"))
    return sorted(whole, key=lambda each: int(each.name.removeprefix("checkpoint-")))
