"""The commands, and the one place where an error becomes a line and an exit status."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from rollyard.cli import (
    authoring,
    deploy,
    evaluate,
    finetune,
    manage,
    read,
    revisit,
    serve,
    train,
    view,
)
from rollyard.cli.flags import OWNS_PROCESS, TakesRay
from rollyard.core.builtins import BUILTINS
from rollyard.core.version import __version__

INTERRUPTED = 130

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command("list")(read.list_envs)
app.command()(authoring.new)
app.command()(authoring.play)
app.command()(authoring.check)
app.command("eval", cls=TakesRay)(evaluate.evaluate)
app.command()(read.runs)
app.command()(read.show)
app.command()(read.compare)
app.command()(read.search)
app.command()(revisit.replay)
app.command()(revisit.fork)
app.command()(revisit.score)
app.command()(read.export)
app.command("import")(manage.import_run)
app.command()(manage.rename)
app.command()(manage.rm)
app.command()(serve.serve)
app.add_typer(deploy.app, name="deploy")
app.command()(view.view)
app.command(cls=TakesRay)(train.train)
app.add_typer(finetune.app, name="finetune")
for builtin in BUILTINS:
    for name in builtin.commands:
        app.command()(getattr(import_module(f"{builtin.package}.commands"), name))


@app.callback(invoke_without_command=True)
def rollyard(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Roll out any policy in any environment, and keep every episode."""
    if version or context.invoked_subcommand is None:
        typer.echo(f"rollyard {__version__}" if version else context.get_help())
        raise typer.Exit


def start() -> NoReturn:
    """Run the command line in a process that was started for it, and so may be forked."""
    OWNS_PROCESS.set(True)
    main()


def main() -> NoReturn:
    """Run the command line, and exit with its status."""
    # Episodes make many objects and few cycles. The usual pace slows a replay by a third.
    gc.set_threshold(20_000)
    try:
        status = app(prog_name="rollyard", standalone_mode=False)
        sys.stdout.flush()
    except (KeyboardInterrupt, typer.Abort):
        status = INTERRUPTED
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain as it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    except Exception as error:
        if (explained := _explain(error)) is None:
            raise
        message, status = explained
        print(f"error: {message}", file=sys.stderr)
    _exit(status)


def _exit(status: int | None) -> NoReturn:
    """Exit, and wait for no thread that a call which was given up on may have started."""
    if heartbeat := sys.modules.get("rollyard.util.heartbeat"):
        heartbeat.note_end()
    if heartbeat and heartbeat.has_abandoned_calls():
        atexit._run_exitfuncs()
        os._exit(status or 0)
    sys.exit(status)


def _explain(error: Exception) -> tuple[str, int] | None:
    """Return the message and the exit status for an expected error, or None for a bug."""
    from rollyard.cli.output import one_line
    from rollyard.core.errors import RollyardError, UsageError

    if isinstance(error, RollyardError):
        return one_line(str(error)), 2 if isinstance(error, UsageError) else 1
    # Typer's usage errors, whose base class has moved between its versions.
    if hasattr(error, "format_message"):
        return f"{one_line(error.format_message()).rstrip('.')}. See --help.", 2
    return None
