"""Flags that several commands share, and flags that need parsing."""

import inspect
import io
import json
import os
import re
from collections.abc import Callable
from contextvars import ContextVar
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand

from rollyard.runs.options import RUN_OPTIONS

if TYPE_CHECKING:
    from rollyard.rollout.judge import Judge
    from rollyard.store.store import Store

Command = TypeVar("Command", bound=Callable[..., None])

OWNS_PROCESS = ContextVar("owns_process", default=False)

_RAY_ADDRESS = re.compile(r"auto|local|\w+://\S+|[^-\s]\S*:\d+")

StoreFlag = Annotated[
    Path | None,
    typer.Option(
        "--store", metavar="DIR", help="The store. [default: $ROLLYARD_STORE or .rollyard]"
    ),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def flag(text: str, *names: str, metavar: str | None = None) -> Any:
    """Return a Typer option with this help, whose default is not shown."""
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


def run_flag(name: str) -> Any:
    """Return the flag of one of a run's plain options."""
    declared = RUN_OPTIONS[name][1]
    names = declared.names or f"--{name.replace('_', '-')}"
    return flag(declared.help, names, metavar=declared.metavar)


def with_run_options(after: str) -> Callable[[Command], Command]:
    """Give a command a flag for each plain option of a run, in place of its `**` parameter."""

    def decorate(command: Command) -> Command:
        signature, keyword = inspect.signature(command), inspect.Parameter.KEYWORD_ONLY
        own = [each.replace(kind=keyword) for each in signature.parameters.values()][:-1]
        at = [*signature.parameters].index(after)
        for name, (kind, _) in reversed(RUN_OPTIONS.items()):
            kind = list[str] | None if name == "instructions" else kind  # Each gives a run.
            hint = command.__annotations__[name] = Annotated[kind, run_flag(name)]
            own.insert(at + 1, inspect.Parameter(name, keyword, default=None, annotation=hint))
        command.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
        return command

    return decorate


Subject = Annotated[
    str, typer.Argument(metavar="RUN|EPISODE", help="A run's id, or an episode's: RUN/SEED.")
]
EnvArgument = Annotated[
    str,
    typer.Argument(
        metavar="ENV", help="A name, file.py[:Class], module:Class, gym:ID or harbor:PATH."
    ),
]
EnvsArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="ENV", help="Each a name, file.py[:Class], module:Class, gym:ID or harbor:PATH."
    ),
]
RoleFlag = Annotated[
    list[str] | None,
    flag("The policy of a seat, or the model of a role.", "--role", metavar="NAME=POLICY"),
]
YesFlag = Annotated[bool, flag("Run the code that an imported run names, unasked.", "--yes")]
AgentFlag = Annotated[str | None, flag("As this one of several agents saw it.", metavar="NAME")]
SetFlag = Annotated[
    list[str] | None, flag("An option of the environment.", "--set", metavar="KEY=VALUE")
]
SplitFlag = Annotated[str | None, run_flag("split")]
SecretFlag = Annotated[
    list[str] | None, flag("An option that was hidden as a key.", "--set", metavar="KEY=VALUE")
]
IsolationFlag = Annotated[str | None, run_flag("isolation")]
ParallelFlag = Annotated[int | None, run_flag("parallel")]
ApiFlag = Annotated[str | None, run_flag("api")]
PriceFlag = Annotated[list[str] | None, run_flag("price")]
MaxCostFlag = Annotated[float | None, run_flag("max_cost")]
ModelFlag = Annotated[str | None, flag("A model's name, on the server at --inference-url.")]
InferenceUrlFlag = Annotated[str | None, flag("Any model server, such as vLLM.", metavar="URL")]
InferenceKeyFlag = Annotated[str | None, flag("That server's key.", metavar="KEY")]
TemperatureFlag = Annotated[float | None, flag("The model's sampling temperature.")]
HistoryFlag = Annotated[int | None, flag("Show the model only this many past turns.")]
ToolStyleFlag = Annotated[
    str | None, flag("How the model learns of the tools.", metavar="auto|native|prompt")
]
MinReturnFlag = Annotated[float | None, flag("Only episodes with at least this return.")]
TopFlag = Annotated[float | None, flag("Only this share of the best, such as 0.25.")]
AchievementFlag = Annotated[
    list[str] | None, flag("Only episodes that unlocked this.", metavar="NAME")
]
RayFlag = Annotated[
    str | None,
    flag("Use a Ray cluster: this one, or the one that Ray finds or starts.", metavar="[ADDRESS]"),
]
JudgeFlag = Annotated[str | None, flag("The rubric's judge, such as openai:MODEL.", "--judge")]
JudgeUrlFlag = Annotated[str | None, flag("The judge's server.", "--judge-url", metavar="URL")]
JudgeKeyFlag = Annotated[str | None, flag("The judge's key.", "--judge-api-key", metavar="KEY")]
JudgeParallelFlag = Annotated[
    int | None, flag("The judge's calls at once. [default: 8]", "--judge-parallel")
]


class TakesRay(TyperCommand):
    """A command whose `--ray` may have no value, which Typer cannot express by itself."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = [
            "--ray=" if each == "--ray" and not _RAY_ADDRESS.fullmatch(following) else each
            for each, following in pairwise([*args, ""])
        ]
        return super().parse_args(ctx, given)


def judge_settings(
    model: str | None, url: str | None, key: str | None, parallel: int | None = None
) -> dict[str, Any]:
    given = {"model": model, "inference_url": url, "api_key": key, "parallel": parallel}
    return {name: value for name, value in given.items() if value is not None}


def judge_of(*flags: Any) -> "Judge | None":
    from rollyard.rollout.judge import judge_from

    return judge_from(judge_settings(*flags))


def supervise(**settings: Any) -> None:
    """Go on in a worker process. A command that runs an environment's code calls it first.

    Only `start` allows that, as a program that calls a command itself must not be forked.
    """
    from rollyard.util import supervisor

    if OWNS_PROCESS.get():
        supervisor.supervise(**settings)


def open_store(folder: Path | None) -> "Store":
    """Load `.env`, which may set ROLLYARD_STORE, and return the store."""
    from rollyard.store.store import Store

    load_env_file()
    return Store(folder)


def pairs(flag_name: str, items: list[str] | None, separators: str, form: str) -> dict[str, str]:
    """Split each item at its first separator. A bad item is not quoted, as it may hold a key."""
    found = {}
    for item in items or ():
        at = min((item.index(each) for each in separators if each in item), default=0)
        if not item[:at].strip():
            raise typer.BadParameter(f"write it as {form}.", param_hint=flag_name)
        found[item[:at].strip()] = item[at + 1 :]
    return found


def role_policies(items: list[str] | None) -> dict[str, str]:
    roles = pairs("--role", items, "=", "NAME=POLICY")
    if len(roles) < len(items or ()):
        raise typer.BadParameter("a role is given twice. Keep one.", param_hint="--role")
    return roles


def set_options(items: list[str] | None) -> dict[str, str]:
    return pairs("--set", items, "=", "KEY=VALUE")


def json_object(flag_name: str, text: str | None) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(text or "{}"), dict):
            return value
    except (ValueError, RecursionError):
        pass
    raise typer.BadParameter("""give a JSON object, like '{"top_k": 20}'.""", param_hint=flag_name)


def listed(flag_name: str, text: str | None) -> Any:
    """Return a list, from JSON or from words with commas between them."""
    if text is None or not text.lstrip().startswith("["):
        return text and [word.strip() for word in text.split(",")]
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise typer.BadParameter("it is not valid JSON.", param_hint=flag_name) from None


def load_env_file(path: Path | None = None) -> None:
    """Take variables from the file, or else from `.env` if there is one. Those already set win."""
    from dotenv import dotenv_values

    from rollyard.core.errors import UsageError
    from rollyard.util.text import read_text

    if path or Path(".env").is_file():
        for name, value in dotenv_values(
            stream=io.StringIO(read_text(path or Path(".env")))
        ).items():
            try:
                if value is not None:
                    os.environ.setdefault(name, value)
            except ValueError:
                raise UsageError(
                    f"{path or '.env'} has a NUL, or a letter that this locale cannot hold. "
                    "Remove it, or set LANG=C.UTF-8."
                ) from None
