"""GRPO on an environment's own rewards."""

from collections import Counter
from collections.abc import Mapping
from functools import partial

from trl import GRPOConfig, GRPOTrainer

from rollyard.core.errors import UsageError
from rollyard.core.spec import EnvSpec
from rollyard.store.training_log import read_events
from rollyard.train.llm import env_source, model_io
from rollyard.train.llm.group_rewards import GroupStats
from rollyard.train.llm.groups import Groups
from rollyard.train.llm.heldout import HeldOut
from rollyard.train.llm.settings import Request, refusals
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
    max_turns: int | None,
    on_event: OnEvent,
) -> JsonObject:
    """Train a model with GRPO in an environment, or resume, and return the report."""
    source = run_blocking(env_source.local(env, options, split, request.judge))
    played, chosen = source.run.settings, source.seeds(seeds)
    described = {name: getattr(played, name) for name in ("env", "options", "split", "data_hash")}
    with Tuning.open(
        request, "grpo", described | {"seeds": seeds, "max_turns": max_turns}
    ) as tuning:
        args = request.config(
            GRPOConfig,
            tuning.folder,
            learning_rate=1e-6 if request.lora is None else 5e-5,
            max_steps=USUAL_STEPS,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=8,
            max_completion_length=256,
        )
        if args.max_steps <= 0:
            raise UsageError("grpo counts steps, and not epochs. Give --steps.")
        held_out, adapter = None, request.adapter()
        if request.evaluates:
            template = {"chat_template_kwargs": args.chat_template_kwargs or {}}
            sampling = {"max_tokens": args.max_completion_length, "extra_body": template}
            spec = EnvSpec.of(env, options, played.split)
            held_out = HeldOut.of(request, spec, chosen, max_turns, **sampling)
        weights = model_io.load(request.model, args, whole=adapter is None)
        groups = Groups(
            source, request.store, tuning.run_id, max_turns, request.max_length, request.tool_style
        )
        with refusals("TRL"):
            trainer = GRPOTrainer(
                weights.model,
                args=args,
                processing_class=weights.tokenizer,
                peft_config=adapter,
                **groups.inputs(chosen),
            )
        report = tuning.train(trainer, weights, partial(_metrics, groups.stats), held_out, on_event)
        counts = Counter[str]()
        for event in read_events(tuning.folder):
            counts.update(event.get("counts", {}))
    return report | {"run_id": tuning.run_id, **counts}


def _metrics(stats: GroupStats, logs: JsonObject) -> JsonObject:
    """Return the metrics of an update's event."""
    return {"entropy": float(logs["entropy"]), **stats.take()}
