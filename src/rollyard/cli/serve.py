"""`rollyard serve`."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from rollyard.cli.flags import (
    EnvsArgument,
    IsolationFlag,
    JudgeFlag,
    JudgeKeyFlag,
    JudgeParallelFlag,
    JudgeUrlFlag,
    RoleFlag,
    SetFlag,
    SplitFlag,
    StoreFlag,
    flag,
    judge_of,
    load_env_file,
    pairs,
    role_policies,
    set_options,
    supervise,
)

Number = int | None
Real = float | None


def serve(
    envs: EnvsArgument,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(help="The port; 0 takes a free one.", min=0, max=65535)
    ] = 8000,
    stdio: Annotated[
        bool, flag("Speak MCP on standard input and output instead.", "--stdio")
    ] = False,
    options: SetFlag = None,
    split: SplitFlag = None,
    roles: RoleFlag = None,
    checkpoint: Annotated[
        list[str] | None, flag("Offer a network as this policy_name.", metavar="NAME=PATH")
    ] = None,
    tool_timeout: Annotated[
        Real, flag("Seconds until a tool counts as hung. [default: 60]")
    ] = None,
    isolation: IsolationFlag = None,
    allow_inference_host: Annotated[
        list[str] | None, flag("Let callers use models on these hosts only.", metavar="HOST")
    ] = None,
    cors_origin: Annotated[
        list[str] | None, flag("Let pages from this origin call.", metavar="ORIGIN")
    ] = None,
    open_metadata: Annotated[
        bool, flag("Answer /metadata and /schema without a key.", "--open-metadata")
    ] = False,
    max_body_bytes: Annotated[Number, flag("The largest request. [default: 8388608]")] = None,
    max_depth: Annotated[Number, flag("The deepest nesting of JSON. [default: 64]")] = None,
    max_ops: Annotated[Number, flag("The most ops in a rollout. [default: 100000]")] = None,
    max_sessions: Annotated[Number, flag("Sessions open at once. [default: 1024]")] = None,
    max_snapshots: Annotated[Number, flag("Snapshots of one session. [default: 32]")] = None,
    max_rollouts: Annotated[Number, flag("Rollouts played at once. [default: 256]")] = None,
    max_queue: Annotated[Number, flag("Rollouts that may wait. [default: 1024]")] = None,
    idle_seconds: Annotated[Real, flag("Until an idle session is closed. [default: 1800]")] = None,
    grace_seconds: Annotated[Real, flag("For rollouts, after SIGTERM. [default: 30]")] = None,
    judge: JudgeFlag = None,
    judge_url: JudgeUrlFlag = None,
    judge_api_key: JudgeKeyFlag = None,
    judge_parallel: JudgeParallelFlag = None,
    env_file: Annotated[Path | None, flag("Variables such as keys. [default: .env]")] = None,
    store: StoreFlag = None,
) -> None:
    """Serve environments as a task app, over OpenEnv and over MCP."""
    supervise(restarts=False, grace_seconds=math.inf)
    from rollyard.serve.limits import Limits

    load_env_file(env_file)
    limits: dict[str, Any] = {
        "max_body_bytes": max_body_bytes,
        "max_depth": max_depth,
        "max_ops": max_ops,
        "max_sessions": max_sessions,
        "max_snapshots": max_snapshots,
        "max_rollouts": max_rollouts,
        "max_queue": max_queue,
        "idle_seconds": idle_seconds,
        "grace_seconds": grace_seconds,
    }
    settings: dict[str, Any] = {
        "options": set_options(options),
        "split": split,
        "roles": role_policies(roles),
        "checkpoints": pairs("--checkpoint", checkpoint, "=", "NAME=PATH"),
        "store": store,
        "judge": judge_of(judge, judge_url, judge_api_key, judge_parallel),
        "limits": Limits(**{name: value for name, value in limits.items() if value is not None}),
        "tool_timeout": tool_timeout,
        "isolation": isolation,
        "allow_inference_hosts": allow_inference_host or (),
        "cors_origins": cors_origin or (),
        "open_metadata": open_metadata,
    }
    if not stdio:
        _on_port(envs, host, port, settings)
    elif len(envs) == 1:
        _on_stdio(envs[0], settings)
    else:
        raise typer.BadParameter("it serves one environment.", param_hint="--stdio")


def _on_port(envs: list[str], host: str, port: int, settings: dict[str, Any]) -> None:
    from rollyard.serve.app import create_app
    from rollyard.serve.listen import listen
    from rollyard.util.sockets import address_of, bind

    with bind(host, port) as listener:
        app = create_app(*envs, **settings)
        names = ", ".join(env.spec.name for env in app.state.service.registry.envs)
        typer.echo(f"Serving {names} at {address_of(listener)}", err=True)
        listen(app, listener)


def _on_stdio(env: str, settings: dict[str, Any]) -> None:
    import asyncio
    import os
    import secrets

    from rollyard.cli.output import results_only
    from rollyard.serve.app import create_app
    from rollyard.serve.listen import converse

    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with results_only():
        # Whoever holds the pipes started the process, so no key is asked for, and none is kept.
        app = create_app(env, keys=[secrets.token_hex()], **settings)
        asyncio.run(converse(app.state.service, requests, answers))
