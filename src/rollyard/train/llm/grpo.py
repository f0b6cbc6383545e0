"""GRPO on an environment's own rewards."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from trl import GRPOConfig

from rollyard.core.errors import UsageError
from rollyard.policies.find import spec_for
from rollyard.rollout.programs.program import described
from rollyard.store.training_log import read_events
from rollyard.train.llm import env_source, model_io
from rollyard.train.llm.branch_trainer import BranchTrainer, check_branches
from rollyard.train.llm.groups import Groups
from rollyard.train.llm.heldout import HeldOut
from rollyard.train.llm.sampler import check_sampling
from rollyard.train.llm.settings import Request, refusals
from rollyard.train.llm.signal_tasks import signal_seeds
from rollyard.train.llm.tree_trainer import TreeTrainer
from rollyard.train.llm.tuning import OnEvent, Tuning
from rollyard.util.aio import run_blocking
from rollyard.util.json import JsonObject

USUAL_STEPS = 100


def finetune(
    request: Request,
    env: str,
    *,
    options: Mapping[str, object],
    split: str | None,
    seeds: str | None,
    signal_from: str | None,
    max_turns: int | None,
    roles: Mapping[str, str],
    program: str | None,
    on_event: OnEvent,
) -> JsonObject:
    """Train a model with GRPO in an environment, or resume, and return the report."""
    if signal_from and seeds:
        raise UsageError("--signal-from chooses the seeds, so leave out --seeds.")
    source = run_blocking(env_source.local(env, options, split, request.judge, roles))
    played = source.run.settings
    spec = spec_for(env, options, played.split, None, roles)
    if signal_from:
        seeds = run_blocking(signal_seeds(request.store.report(signal_from), spec, played))
    recipe = {name: getattr(played, name) for name in ("env", "options", "split", "data_hash")}
    recipe |= {"seeds": seeds, "max_turns": max_turns, "roles": played.roles or None}
    if program is not None:
        recipe["program"], recipe["program_hash"] = described(program)
    chosen = source.seeds(seeds)
    with Tuning.open(request, "grpo", recipe) as tuning:
        args, adapter, held_out = _config(request, tuning.folder), request.adapter(), None
        if program:
            check_branches(args)
        if request.evaluates:
            template = {"chat_template_kwargs": args.chat_template_kwargs or {}}
            sampling = {"max_tokens": args.max_completion_length, "extra_body": template}
            held_out = HeldOut.of(request, spec, chosen, max_turns, roles, program, **sampling)
        copies = 1 + (request.evaluates and len(source.seats) > 1)
        weights = model_io.load(request.model, args, whole=adapter is None, copies=copies)
        limits = max_turns, request.max_length
        groups = Groups(source, request.store, tuning.run_id, *limits, request.tool_style, program)
        trainer_of = partial(BranchTrainer, groups) if program else TreeTrainer
        with refusals("TRL"):
            trainer = trainer_of(weights, args=args, peft_config=adapter, **groups.inputs(chosen))
        report = tuning.train(trainer, weights, partial(_metrics, groups), held_out, on_event)
        updates = [each for each in read_events(tuning.folder) if each["event"] == "update"]
    counts = Counter[str]()
    for each in updates:
        counts.update(each["counts"])
    runs = [*dict.fromkeys(each.get("run_id", tuning.run_id) for each in updates)]
    return report | {"run_id": tuning.run_id, "run_ids": runs, **counts, "updates": updates}


def _config(request: Request, folder: Path) -> GRPOConfig:
    args = request.config(
        GRPOConfig,
        folder,
        learning_rate=1e-6 if request.lora is None else 5e-5,
        max_steps=USUAL_STEPS,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=8,
        max_completion_length=256,
    )
    if args.max_steps <= 0:
        raise UsageError("grpo counts steps, and not epochs. Give --steps.")
    check_sampling(args)
    return args


def _metrics(groups: Groups, logs: JsonObject) -> JsonObject:
    """Return the metrics of an update's event. It names its run if that is not the training's."""
    moved = {} if groups.stored_in in (None, groups.run_id) else {"run_id": groups.stored_in}
    return {"entropy": float(logs["entropy"]), **groups.stats.take(), **moved}
