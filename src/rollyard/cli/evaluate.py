"""`rollyard eval`."""

import sys
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import typer

from rollyard.cli.flags import (
    HistoryFlag,
    InferenceKeyFlag,
    InferenceUrlFlag,
    JsonFlag,
    JudgeFlag,
    JudgeKeyFlag,
    JudgeParallelFlag,
    JudgeUrlFlag,
    RayFlag,
    RoleFlag,
    SetFlag,
    StoreFlag,
    TemperatureFlag,
    ToolStyleFlag,
    flag,
    json_object,
    judge_settings,
    listed,
    load_env_file,
    pairs,
    role_policies,
    set_options,
    supervise,
    with_run_options,
)

Text = str | None
Number = int | None
Real = float | None

_NOT_SETTINGS = {
    *("target", "as_json", "verbose", "env_file", "inference_api_key", "header"),
    *("judge_url", "judge_api_key", "judge_parallel"),
}


@with_run_options(after="options")
def evaluate(
    context: typer.Context,
    target: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ENV|FILE.toml",
            help="A name from `rollyard list`, file.py[:Class], module:Class, or another "
            "library's, such as gym:ID or harbor:PATH; or a file of settings, which flags "
            "override. Several of these, or of --policy, --model or --instructions, give "
            "a run each.",
        ),
    ] = None,
    policy: Annotated[
        list[str] | None,
        flag(
            "random (the default), scripted, a checkpoint's path, replay:EPISODE, or "
            "PROVIDER:MODEL with openai, anthropic, gemini, groq, openrouter, deepseek, mistral, "
            "together, ollama or hf."
        ),
    ] = None,
    roles: RoleFlag = None,
    program: Annotated[
        Text,
        flag("An agent program to run for each episode, on the policy's model.", metavar="COMMAND"),
    ] = None,
    seeds: Annotated[
        Text, flag("Such as 0-99 or 1,5,9. [default: each task, or the environment's own count]")
    ] = None,
    count: Annotated[Number, flag("Play this many seeds, in place of --seeds.")] = None,
    seed: Annotated[Number, flag("The first seed of --count. [default: 0]")] = None,
    seed_stride: Annotated[Number, flag("The gap between those seeds. [default: 1]")] = None,
    options: SetFlag = None,
    fail_under: Annotated[
        Real, flag("Exit with 1 if the mean return is lower.", metavar="X")
    ] = None,
    ray: RayFlag = None,
    model: Annotated[
        list[str] | None, flag("A model's name, on the server at --inference-url.")
    ] = None,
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
    retries: Annotated[
        Number, flag("Retries after a server's fault. [default: wait out limits and outages]")
    ] = None,
    step_beta: Annotated[Real, flag("Step rewards: the weight of turns left.")] = None,
    step_lambda: Annotated[Real, flag("Step rewards: the weight of an unlock.")] = None,
    base_url: Annotated[Text, flag("Play on the task app at this address.", metavar="URL")] = None,
    api_key: Annotated[
        Text, flag("The task app's key. [default: $ENVIRONMENT_API_KEY]", metavar="KEY")
    ] = None,
    ops: Annotated[Text, flag("The task app's ops, as agent,env,... or as JSON.")] = None,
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
    **run_options: object,
) -> None:
    """Play a policy in an environment, and report. Every episode is kept."""
    supervise()
    load_env_file(env_file)
    headers = pairs("--header", header, ":=", "'Name: value'")
    # A flag is the setting of its own name, unless it is parsed or renamed here.
    flags = {name: value for name, value in context.params.items() if name not in _NOT_SETTINGS}
    flags |= {
        "options": set_options(options),
        "roles": role_policies(roles),
        "ray": None if ray is None else ray or True,
        "api_key": inference_api_key,
        "server_key": api_key,
        "headers": {name: value.strip() for name, value in headers.items()},
        "extra_body": json_object("--extra-body", extra_body),
        "logprobs": logprobs or None,
        "judge": judge_settings(judge, judge_url, judge_api_key, judge_parallel),
        "ops": listed("--ops", ops),
        "no_trace": no_trace or None,
    }
    _run(target or [], flags, as_json, verbose)


def _run(targets: list[str], flags: dict[str, Any], as_json: bool, verbose: bool) -> None:
    from rollyard.cli.output import results_only
    from rollyard.cli.running import run_and_report, run_several
    from rollyard.runs.config_files import eval_configs
    from rollyard.store.store import Store

    config, *others = eval_configs(targets, flags)
    ask = cache(_ask_for_key) if sys.stdin and sys.stdin.isatty() else None
    if others:
        run_several([config, *others], ask, as_json, verbose)
    plan = config.plan()
    with results_only():
        executor = config.executor(ask)
    run_and_report(executor, plan, Store(config.store), as_json, verbose, config.fail_under)


def _ask_for_key() -> str:
    from getpass import getpass

    try:
        return getpass("The task app's key: ")
    except EOFError:
        return ""
