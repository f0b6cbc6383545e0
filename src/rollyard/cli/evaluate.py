"""`rollyard eval`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from rollyard.cli.flags import (
    HistoryFlag,
    InferenceKeyFlag,
    InferenceUrlFlag,
    IsolationFlag,
    JsonFlag,
    JudgeFlag,
    JudgeKeyFlag,
    JudgeParallelFlag,
    JudgeUrlFlag,
    ModelFlag,
    ParallelFlag,
    RayFlag,
    SetFlag,
    SplitFlag,
    StoreFlag,
    TemperatureFlag,
    ToolStyleFlag,
    flag,
    json_object,
    judge_settings,
    listed,
    load_env_file,
    pairs,
    set_options,
    supervise,
)

Text = str | None
Number = int | None
Real = float | None


def evaluate(
    target: Annotated[
        Text,
        typer.Argument(
            metavar="ENV|FILE.toml",
            help="A name from `rollyard list`, file.py[:Class], module:Class or gym:ID; "
            "or a file of settings, which flags override.",
        ),
    ] = None,
    policy: Annotated[
        Text,
        flag(
            "random (the default), scripted, a checkpoint's path, replay:EPISODE, openai:MODEL, "
            "groq:MODEL or hf:MODEL."
        ),
    ] = None,
    seeds: Annotated[
        Text, flag("Such as 0-99 or 1,5,9. [default: each task, or the environment's own count]")
    ] = None,
    count: Annotated[Number, flag("Play this many seeds, in place of --seeds.")] = None,
    seed: Annotated[Number, flag("The first seed of --count. [default: 0]")] = None,
    seed_stride: Annotated[Number, flag("The gap between those seeds. [default: 1]")] = None,
    repeats: Annotated[Number, flag("Episodes for each seed. [default: 1]")] = None,
    options: SetFlag = None,
    split: SplitFlag = None,
    max_turns: Annotated[Number, flag("Truncate episodes after this many turns.")] = None,
    parallel: ParallelFlag = None,
    tool_timeout: Annotated[
        Real, flag("Seconds until a tool counts as hung. [default: 60]")
    ] = None,
    isolation: IsolationFlag = None,
    trials: Annotated[
        bool | None,
        flag(
            "Play the further episodes of the environment's own evaluation. "
            "[default: unless a language model plays]",
            "--trials/--no-trials",
        ),
    ] = None,
    ray: RayFlag = None,
    run_id: Annotated[Text, flag("Name the run; or resume the run of this name.")] = None,
    model: ModelFlag = None,
    inference_url: InferenceUrlFlag = None,
    inference_api_key: InferenceKeyFlag = None,
    header: Annotated[
        list[str] | None, flag("A header for that server.", metavar="'NAME: VALUE'")
    ] = None,
    temperature: TemperatureFlag = None,
    top_p: Annotated[Real, flag("Sample from this share of the probability.")] = None,
    max_tokens: Annotated[
        Number, flag("The most tokens in one reply.", "--max-tokens", "--max-policy-tokens")
    ] = None,
    extra_body: Annotated[Text, flag("More fields for each request.", metavar="JSON")] = None,
    history: HistoryFlag = None,
    tool_style: ToolStyleFlag = None,
    steer: Annotated[
        Text, flag("Let this policy act, and the model only set its directive.", metavar="POLICY")
    ] = None,
    steer_every: Annotated[Number, flag("The turns between directives. [default: 16]")] = None,
    pictures: Annotated[
        Text, flag("Whether to send the model pictures.", metavar="auto|on|off")
    ] = None,
    logprobs: Annotated[bool, flag("Record each token's log probability.", "--logprobs")] = False,
    request_timeout: Annotated[
        Real, flag("Seconds to wait for a model's reply. [default: 600]")
    ] = None,
    retries: Annotated[Number, flag("Retries after a server's fault. [default: 6]")] = None,
    step_beta: Annotated[Real, flag("Step rewards: the weight of turns left.")] = None,
    step_lambda: Annotated[Real, flag("Step rewards: the weight of an unlock.")] = None,
    base_url: Annotated[Text, flag("Play on the task app at this address.", metavar="URL")] = None,
    api_key: Annotated[
        Text, flag("The task app's key. [default: $ENVIRONMENT_API_KEY]", metavar="KEY")
    ] = None,
    ops: Annotated[Text, flag("The task app's ops, as agent,env,... or as JSON.")] = None,
    max_llm_calls: Annotated[Number, flag("The most model calls in a task app's rollout.")] = None,
    timeout: Annotated[
        Real, flag("Seconds to wait for a task app's rollout. [default: 3600]")
    ] = None,
    trace_format: Annotated[
        Text, flag("The trace to ask a task app for.", metavar="compact|full|structured")
    ] = None,
    no_trace: Annotated[bool, flag("Ask a task app for no trace.", "--no-trace")] = False,
    verbose: Annotated[bool, flag("Log each episode as it is kept.", "--verbose")] = False,
    judge: JudgeFlag = None,
    judge_url: JudgeUrlFlag = None,
    judge_api_key: JudgeKeyFlag = None,
    judge_parallel: JudgeParallelFlag = None,
    env_file: Annotated[Path | None, flag("Variables such as keys. [default: .env]")] = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Play a policy in an environment, and report. Every episode is kept."""
    supervise()
    load_env_file(env_file)
    headers = pairs("--header", header, ":=", "'Name: value'")
    flags: dict[str, Any] = {
        "policy": policy,
        "seeds": seeds,
        "count": count,
        "seed": seed,
        "seed_stride": seed_stride,
        "repeats": repeats,
        "options": set_options(options),
        "split": split,
        "max_turns": max_turns,
        "parallel": parallel,
        "tool_timeout": tool_timeout,
        "isolation": isolation,
        "trials": trials,
        "ray": None if ray is None else ray or True,
        "run_id": run_id,
        "model": model,
        "inference_url": inference_url,
        "api_key": inference_api_key,
        "headers": {name: value.strip() for name, value in headers.items()},
        "temperature": temperature,
        "top_p": top_p,
        "max_tokens": max_tokens,
        "extra_body": json_object("--extra-body", extra_body),
        "history": history,
        "tool_style": tool_style,
        "steer": steer,
        "steer_every": steer_every,
        "pictures": pictures,
        "logprobs": logprobs or None,
        "request_timeout": request_timeout,
        "retries": retries,
        "step_beta": step_beta,
        "step_lambda": step_lambda,
        "judge": judge_settings(judge, judge_url, judge_api_key, judge_parallel),
        "store": store,
        "base_url": base_url,
        "server_key": api_key,
        "ops": listed("--ops", ops),
        "max_llm_calls": max_llm_calls,
        "timeout": timeout,
        "trace_format": trace_format,
        "no_trace": no_trace or None,
    }
    _run(target, flags, as_json, verbose)


def _run(target: Text, flags: dict[str, Any], as_json: bool, verbose: bool) -> None:
    from rollyard.cli.output import results_only
    from rollyard.cli.running import run_and_report
    from rollyard.runs.config import eval_config
    from rollyard.store.store import Store

    config = eval_config(target, flags)
    plan = config.plan()
    with results_only():
        executor = config.executor(_ask_for_key if sys.stdin and sys.stdin.isatty() else None)
    run_and_report(executor, plan, Store(config.store), as_json, verbose)


def _ask_for_key() -> str:
    from getpass import getpass

    try:
        return getpass("The task app's key: ")
    except EOFError:
        return ""
