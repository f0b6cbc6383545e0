"""All that a program can rely on, one fact to a line. Run it to print them.

`python -m tests.released.surface > tests/released/surface.txt` pins an addition. A line that was
released may never leave that file.
"""

import inspect
import re
import tempfile

import gymnasium
import typer

import rollyard
import rollyard.gym
from rollyard.cli.app import app
from rollyard.core.builtins import BUILTINS
from rollyard.core.options import signature_of
from rollyard.core.spec import class_of
from rollyard.core.tools import players_of
from rollyard.envs.forge import ForgeEnv
from rollyard.runs.config import EvalConfig
from rollyard.serve.routes import openenv
from rollyard.train.rl.recipe import Recipe
from rollyard.train.rl.recipe_loader import shipped
from tests.support import GUESS, ROOT

INTERNAL = (
    *(
        "Judge.",
        "envs.forge.ForgeEnv.",
        "Report.returns",
        "Seat.record",
        "Result.count",
        "Step.refusal",
    ),
    *("Store.of", "Store.tags", "Store.tally", "Store.trainings"),
    *("Seat.sense", "Tasks.split"),
)
"""Members that are not offered, although the docs use their names for other things."""


def arguments(name, function):
    """Each with its place, if it has one, and whether it must be given."""
    yield name
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return
    for place, each in enumerate(each for each in parameters if each.name != "self"):
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            where = "" if each.kind is each.KEYWORD_ONLY else f"{place}:"
            yield f"{name}({where}{each.name}{'=' * (each.default is not each.empty)})"


def python():
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    documented = {
        word for code in re.findall(r"`[^`\n]+`", pages) for word in re.findall(r"\w+", code)
    }
    named = {name: getattr(rollyard, name) for name in rollyard.__all__}
    for name, value in (named | {"envs.forge.ForgeEnv": ForgeEnv}).items():
        # A record is read, never built, so the order of its fields is no promise.
        built = name not in ("Episode", "Report", "Result", "Seat", "Script", "Trials")
        yield from arguments(name, value) if built and callable(value) else [name]
        if inspect.isclass(value) and value.__module__.startswith("rollyard"):
            own = [cls for cls in value.__mro__ if cls.__module__.startswith("rollyard")]
            members = {each for cls in own for each in (*vars(cls), *inspect.get_annotations(cls))}
            for member in members & documented:
                found, whole = getattr(value, member, None), f"{name}.{member}"
                if not (member.startswith("_") or whole.startswith(INTERNAL)):
                    yield from arguments(whole, found) if inspect.isroutine(found) else [whole]


def commands(group, prefix="rollyard"):
    for each in group.params:
        if each.param_type_name == "option":
            yield from (f"{prefix} {flag}" for flag in (*each.opts, *each.secondary_opts))
    for name, command in getattr(group, "commands", {}).items():
        yield f"{prefix} {name}"
        yield from commands(command, f"{prefix} {name}")


def routes():
    with tempfile.TemporaryDirectory() as folder:
        served = rollyard.create_app(GUESS, keys=["ry_Kq72Zm0XwPa7Rt55Lb"], store=folder)
        for path, methods in served.openapi()["paths"].items():
            yield from (f"{method.upper()} {path}" for method in methods)
    yield from (f"WEBSOCKET {each.path}" for each in openenv.router.routes if each.name == "socket")


def environments():
    for builtin in BUILTINS:
        cls, name = class_of(builtin.name), builtin.name
        yield from (f"{name} alias {each}" for each in builtin.aliases)
        yield from (f"{name} option {each}" for each in signature_of(cls).names)
        yield from (f"{name} policy {each}" for each in players_of(cls))
        for tool in rollyard.make(name).tools():
            yield f"{name} tool {tool.name}"
            fields = tool.schema.parameters["properties"]
            yield from (f"{name} tool {tool.name}({each})" for each in fields)
    yield from (f"gym {name}" for name in gymnasium.registry if name.startswith("rollyard/"))


def surface():
    kinds = {
        "python": python(),
        "command": commands(typer.main.get_command(app)),
        "route": routes(),
        "env": environments(),
        "recipe": shipped(),
        "recipe key": Recipe.model_fields,
        "eval key": EvalConfig.model_fields.keys() - {"model_settings", "server_key"},
    }
    return {f"{kind}: {fact}" for kind, facts in kinds.items() for fact in facts}


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
