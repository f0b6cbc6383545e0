"""Supervised fine-tuning on a run's best episodes."""

import logging
import math
from collections.abc import Collection

from datasets import Dataset
from trl import SFTConfig, SFTTrainer

from rollyard.core.errors import UsageError
from rollyard.core.record import Result, Run
from rollyard.exports.writing import passing
from rollyard.models.local.loading import LoadedModel
from rollyard.rollout.replay import spec_of
from rollyard.train.llm import model_io
from rollyard.train.llm.examples import IGNORED, examples_of
from rollyard.train.llm.heldout import HeldOut
from rollyard.train.llm.settings import Request, refusals
from rollyard.train.llm.tuning import OnEvent, Tuning
from rollyard.util.json import JsonObject

log = logging.getLogger(__name__)

USUAL_TOP = 0.5


def finetune(
    request: Request,
    run_id: str,
    *,
    min_return: float | None,
    top: float | None,
    achievements: Collection[str],
    on_event: OnEvent,
) -> JsonObject:
    """Train a model on the chosen episodes of a run, or resume, and return the report."""
    run = request.store.run(run_id)
    if "steer" in run.settings.policy_settings:
        raise UsageError(f"the model of run '{run.id}' only steered, so it has no calls to learn.")
    if run.settings.program and request.evaluates:
        raise UsageError(
            f"run '{run.id}' was played by a program, which training does not run. Leave out the "
            "--eval flags, and afterwards use `rollyard eval --program` with --policy hf:FOLDER."
        )
    results = _chosen(run, [*request.store.results(run.id)], min_return, top, achievements)
    history, held_out = run.settings.policy_settings.get("history"), None
    if request.evaluates:
        seeds, turns = [each.seed for each in results], run.settings.max_turns
        held_out = HeldOut.of(request, spec_of(run), seeds, turns, history=history)
    filters = {"min_return": min_return, "top": top, "achievements": sorted(achievements)}
    source = {"env": run.settings.env, "run": run.id, "episodes": len(results), **filters}
    with Tuning.open(request, "sft", source) as tuning:
        args = request.config(
            SFTConfig,
            tuning.folder,
            learning_rate=2e-5 if request.lora is None else 3e-4,
            num_train_epochs=1,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=4,
        )
        adapter = request.adapter()
        weights = model_io.load(request.model, args, whole=adapter is None)
        limit = min(request.max_length or weights.context, weights.context)
        examples, too_long = _examples(request, run, results, weights, history, limit)
        # Nothing that is left is longer, so TRL cuts nothing. Packing needs the figure.
        args.max_length = limit
        with refusals("TRL"):
            trainer = SFTTrainer(
                weights.model,
                args,
                train_dataset=Dataset.from_list(examples),
                processing_class=weights.tokenizer,
                peft_config=adapter,
            )
        if args.max_steps <= 0:
            each_step = args.train_batch_size * args.gradient_accumulation_steps
            each_epoch = math.ceil(len(trainer.train_dataset) / each_step)
            args.max_steps = max(1, math.ceil(each_epoch * args.num_train_epochs))
        report = tuning.train(trainer, weights, _metrics, held_out, on_event)
    return report | {
        "episodes": len(results),
        "conversations": len(examples),
        "too_long": too_long,
        "tokens": sum(len(each["labels"]) for each in examples),
        "tokens_with_loss": sum(label != IGNORED for each in examples for label in each["labels"]),
    }


def _chosen(
    run: Run,
    results: list[Result],
    min_return: float | None,
    top: float | None,
    achievements: Collection[str],
) -> list[Result]:
    """Return the results that pass the filters.

    With no filter, those are the better half, and any that tie with the worst of those.
    """
    returns = [each.total_reward for each in results if each.total_reward is not None]
    if not returns:
        raise UsageError(
            f"run '{run.id}' has no scored episode. `rollyard show {run.id}` says why."
        )
    if min_return is None and top is None and not achievements:
        min_return = sorted(returns)[int(len(returns) * (1 - USUAL_TOP))]
    if chosen := passing(run, results, min_return, top, achievements):
        return chosen
    raise UsageError(
        f"no episode of run '{run.id}' passes the filters: its best return is {max(returns):g}. "
        "Loosen them, or play a better policy."
    )


def _examples(
    request: Request,
    run: Run,
    results: list[Result],
    weights: LoadedModel,
    history: int | None,
    limit: int,
) -> tuple[list[JsonObject], int]:
    """Return the examples that fit in `limit` tokens, and the number that do not."""
    native, fork = weights.template.native(request.tool_style), run.settings.fork
    every = [
        example
        for episode in map(request.store.episode, (each.id for each in results))
        for example in examples_of(
            episode, weights, native=native, history=history, skip=fork.turn if fork else 0
        )
    ]
    if not every:
        raise UsageError(f"the chosen episodes of run '{run.id}' have no usable turn to learn.")
    lengths = sorted(len(each["labels"]) for each in every)
    fitting = [each for each in every if len(each["labels"]) <= limit]
    remedy = "Raise --max-length, use a longer context, or play shorter episodes."
    if not fitting:
        raise UsageError(
            f"no conversation fits in {limit:,} tokens: the shortest has {lengths[0]:,}. {remedy}"
        )
    if too_long := len(every) - len(fitting):
        said = f"{too_long:,} of {len(every):,} conversations are left out, as they pass {limit:,}"
        log.warning("%s tokens; the longest has %s. %s", said, f"{lengths[-1]:,}", remedy)
    return fitting, too_long


def _metrics(logs: JsonObject) -> JsonObject:
    """Return the metrics of an update's event."""
    return {"loss": float(logs["loss"]), "accuracy": float(logs["mean_token_accuracy"])}
