"""`rollyard finetune sft` and `rollyard finetune grpo`."""

import os
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from rollyard.cli.flags import (
    AchievementFlag,
    EnvArgument,
    JsonFlag,
    JudgeFlag,
    JudgeKeyFlag,
    JudgeUrlFlag,
    MinReturnFlag,
    RoleFlag,
    SetFlag,
    StoreFlag,
    ToolStyleFlag,
    TopFlag,
    flag,
    judge_of,
    open_store,
    pairs,
    role_policies,
    set_options,
)

app = typer.Typer(rich_markup_mode=None, help="Fine-tune a language model on episodes.")

Model = Annotated[str, flag("A model's folder, or its name on the Hugging Face Hub.")]
Out = Annotated[Path, flag("The new model's folder.", metavar="DIR")]
MaxLength = Annotated[
    int | None, flag("The most tokens in a conversation. [default: the model's context]")
]
Trl = Annotated[list[str] | None, flag("Any setting of TRL's config.", metavar="KEY=VALUE")]
Lora = Annotated[list[str] | None, flag("Any setting of PEFT's LoraConfig.", metavar="KEY=VALUE")]
NoLora = Annotated[bool, flag("Train every weight.", "--no-lora")]
EvalSplit = Annotated[str | None, flag("Track the return on the tasks of this split.")]
EvalEvery = Annotated[int | None, flag("Steps between evaluations. [default: start and end]")]
EvalCount = Annotated[int | None, flag("Episodes in an evaluation. [default: 32]")]


@app.command()
def sft(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The run whose episodes it learns.")],
    model: Model,
    out: Out,
    min_return: MinReturnFlag = None,
    top: TopFlag = None,
    achievement: AchievementFlag = None,
    steps: Annotated[int | None, flag("Updates to make. [default: one epoch]")] = None,
    max_length: MaxLength = None,
    tool_style: ToolStyleFlag = None,
    trl: Trl = None,
    lora: Lora = None,
    no_lora: NoLora = False,
    eval_split: EvalSplit = None,
    eval_every: EvalEvery = None,
    eval_count: EvalCount = None,
    judge: JudgeFlag = None,
    judge_url: JudgeUrlFlag = None,
    judge_api_key: JudgeKeyFlag = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Imitate a run's best episodes: with no filter, its better half. The same command resumes."""
    _run("sft", locals(), run, min_return=min_return, top=top, achievements=achievement or ())


@app.command()
def grpo(
    env: EnvArgument,
    model: Model,
    out: Out,
    options: SetFlag = None,
    split: Annotated[str | None, flag("The tasks to train on. [default: train, if there]")] = None,
    seeds: Annotated[str | None, flag("Such as 0-99. [default: each task, or 0-9999]")] = None,
    signal_from: Annotated[
        str | None, flag("Train on the tasks whose returns differ in this run.", metavar="RUN")
    ] = None,
    max_turns: Annotated[int | None, flag("Truncate episodes after this many turns.")] = None,
    roles: RoleFlag = None,
    program: Annotated[
        str | None, flag("An agent program that plays, on the trained model.", metavar="COMMAND")
    ] = None,
    steps: Annotated[int | None, flag("Updates to make. [default: 100]")] = None,
    max_length: MaxLength = None,
    tool_style: ToolStyleFlag = None,
    trl: Trl = None,
    lora: Lora = None,
    no_lora: NoLora = False,
    eval_split: EvalSplit = None,
    eval_every: EvalEvery = None,
    eval_count: EvalCount = None,
    judge: JudgeFlag = None,
    judge_url: JudgeUrlFlag = None,
    judge_api_key: JudgeKeyFlag = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Learn from reward, on groups of episodes from the same seed. The same command resumes."""
    playing = {"split": split, "seeds": seeds, "signal_from": signal_from, "max_turns": max_turns}
    players = {"roles": role_policies(roles), "program": program}
    _run("grpo", locals(), env, options=set_options(options), **playing, **players)


def _run(kind: str, flags: dict[str, Any], source: str, **own: object) -> None:
    from rollyard.cli.finetune_output import FinetuneProgress, print_finetuning
    from rollyard.cli.output import results_only
    from rollyard.core.errors import needing

    if flags["no_lora"] and flags["lora"]:
        raise typer.BadParameter("it cannot go with --no-lora.", param_hint="--lora")
    store = open_store(flags["store"])
    for name in ("HF_HUB_DISABLE_TELEMETRY", "HF_DATASETS_DISABLE_PROGRESS_BARS"):
        os.environ.setdefault(name, "1")
    os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")
    with results_only(), FinetuneProgress() as progress:
        with needing("llm", "fine-tuning"):
            from rollyard.train.llm.settings import Request

            method = import_module(f"rollyard.train.llm.{kind}")
        plain = ("out", "steps", "max_length", "eval_split", "eval_every", "eval_count")
        request = Request(
            model=flags["model"].removeprefix("hf:"),
            store=store,
            tool_style=flags["tool_style"] or "auto",
            trl=pairs("--trl", flags["trl"], "=", "KEY=VALUE"),
            lora=None if flags["no_lora"] else pairs("--lora", flags["lora"], "=", "KEY=VALUE"),
            judge=judge_of(flags["judge"], flags["judge_url"], flags["judge_api_key"]),
            **{name: flags[name] for name in plain},
        )
        report = method.finetune(request, source, on_event=progress.add, **own)
    print_finetuning(report, flags["as_json"])
