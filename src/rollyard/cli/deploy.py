"""`rollyard deploy`."""

from typing import Annotated

import typer

from rollyard.cli.flags import (
    EnvsArgument,
    JsonFlag,
    SetFlag,
    SplitFlag,
    flag,
    load_env_file,
    set_options,
)

app = typer.Typer(rich_markup_mode=None, help="Serve environments in the cloud.")

PipFlag = Annotated[
    list[str] | None, flag("A package or a wheel for Modal's image.", metavar="REQUIREMENT")
]
DryRunFlag = Annotated[bool, flag("Only show the plan for Modal, and its cost.", "--dry-run")]


@app.command()
def modal(
    envs: EnvsArgument,
    name: Annotated[str, typer.Option(help="The app's. The same name redeploys.")] = "rollyard",
    options: SetFlag = None,
    split: SplitFlag = None,
    secret: Annotated[
        list[str] | None,
        flag("The first holds ENVIRONMENT_API_KEY. [default: rollyard]", metavar="NAME"),
    ] = None,
    volume: Annotated[
        str, typer.Option(help="For assets and the store's backups, at /volume.", metavar="NAME")
    ] = "rollyard",
    pip: PipFlag = None,
    cpu: Annotated[float, typer.Option(help="Physical cores.", min=0.125, max=64)] = 1,
    memory: Annotated[int, typer.Option(help="In MiB.", min=128, max=2**20)] = 2048,
    timeout: Annotated[
        int, typer.Option(help="Seconds for a request or a websocket.", min=10, max=86_400)
    ] = 3600,
    scale_out: Annotated[
        int,
        typer.Option(help="Containers for rollouts, at a second address.", min=0, max=1000),
    ] = 0,
    dry_run: DryRunFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Deploy the server on Modal."""
    from rollyard.cli.deploy_output import print_deployment
    from rollyard.cli.output import results_only
    from rollyard.cloud.machine import Machine
    from rollyard.core.errors import needing

    if not cpu > 0:  # Typer's bounds let nan through.
        raise typer.BadParameter("give a number.", param_hint="--cpu")
    with needing("modal", "deploying to Modal"):
        from rollyard.cloud.serve.deployment import Deployment

    load_env_file()
    with results_only():
        deployment = Deployment.of(
            envs,
            set_options(options),
            split,
            pip or (),
            name=name,
            secrets=secret or ["rollyard"],
            volume=volume,
            machine=Machine(cpu, memory),
            timeout=timeout,
            scale_out=scale_out,
        )
        plan = deployment.plan() | ({} if dry_run else deployment.deploy())
    print_deployment(plan, as_json)
