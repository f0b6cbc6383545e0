"""The commands for writing an environment: `new`, `play` and `check`."""

from dataclasses import asdict
from typing import Annotated

import typer

from rollyard.cli.flags import (
    EnvArgument,
    JsonFlag,
    RoleFlag,
    SetFlag,
    SplitFlag,
    StoreFlag,
    load_env_file,
    role_policies,
    set_options,
    supervise,
)


def new(
    name: Annotated[str, typer.Argument(help="Such as my_game.")],
    template: Annotated[
        str, typer.Option(help="What kind.", metavar="tools|questions|workspace|two-players")
    ] = "tools",
) -> None:
    """Write a small working environment, and its test."""
    from rollyard.core.template import write_template

    env, *others, test = write_template(name, template)
    written = f"{', '.join(map(str, (env, *others)))} and {test}"
    typer.echo(f"Wrote {written}. Try:\n  rollyard play {env}\n  rollyard check {env}")


def play(
    env: EnvArgument,
    seed: Annotated[int, typer.Option(help="The episode's seed.")] = 0,
    options: SetFlag = None,
    split: SplitFlag = None,
    roles: RoleFlag = None,
    store: StoreFlag = None,
) -> None:
    """Take the agent's seat. The episode is kept like any other."""
    supervise(restarts=False)
    from rollyard.cli.human import HumanPolicy, print_ending
    from rollyard.core.seeds import Seeds
    from rollyard.core.spec import EnvSpec
    from rollyard.policies.find import find_roles
    from rollyard.runs.evaluate import run_eval
    from rollyard.runs.local import LocalExecutor
    from rollyard.runs.plan import Plan
    from rollyard.runs.worker import Job
    from rollyard.store.store import Store
    from rollyard.util.aio import run_blocking

    load_env_file()
    spec = EnvSpec.of(env, set_options(options), split)
    job = Job(spec, HumanPolicy(), given_roles=find_roles(role_policies(roles), spec))
    opened_store, plan = Store(store), Plan(seeds=Seeds.of([seed]))
    [result] = run_blocking(
        run_eval(LocalExecutor(job, scored=False), plan, opened_store)
    ).results()
    print_ending(opened_store.episode(result.id))
    raise typer.Exit(1 if result.failure else 0)


def check(
    env: EnvArgument,
    options: SetFlag = None,
    split: SplitFlag = None,
    count: Annotated[
        int | None,
        typer.Option(help="How many seeds to try: by default 8, or all of a workspace's tasks."),
    ] = None,
    max_model_calls: Annotated[
        int, typer.Option(help="The most calls to the models that the environment asks.")
    ] = 50,
    as_json: JsonFlag = False,
) -> None:
    """Test an environment, and hunt for cheap reward."""
    supervise()
    from rollyard.audit.check import findings
    from rollyard.cli.output import console, one_line, print_json, results_only
    from rollyard.core.spec import EnvSpec
    from rollyard.util.aio import run_blocking

    load_env_file()
    counts: list[int] = []
    with results_only(), console(stderr=True).status("Checking"):
        spec = EnvSpec.of(env, set_options(options), split)
        found = run_blocking(findings(spec, count, max_model_calls, counts.append))
    flaws = sum(not finding.warning for finding in found)
    if as_json:
        print_json({"env": spec.name, "ok": not flaws, "findings": [*map(asdict, found)]})
    else:
        out = console()
        for finding in found:
            label, style = ("warning", "yellow") if finding.warning else ("flaw", "red")
            out.print(f"{label}: {one_line(str(finding))}", style=style, soft_wrap=True)
        noun = "flaws" if flaws > 1 else "flaw"
        verdict = f"has {flaws} {noun}" if flaws else "passes"
        out.print(f"{spec.name} {verdict}, on seeds 0-{counts[0] - 1}.")
    raise typer.Exit(1 if flaws else 0)
