"""A small working environment and its test, to start from."""

import keyword
import re
import sys
from importlib.resources import files
from pathlib import Path
from string import Template

from rollyard.core.errors import UsageError, did_you_mean

KINDS = ("tools", "questions", "workspace", "two-players")

_TAKEN = {
    *("Call", "Env", "MultiAgentEnv", "Observation", "Path", "Question", "Script", "Step", "Task"),
    *("Tasks", "ToolError", "WorkspaceEnv", "None", "True", "False"),
}


def write_template(name: str, kind: str = KINDS[0]) -> list[Path]:
    """Write an environment, any data and its test, and return their paths in that order.

    `name` may have a folder before it. No file is ever replaced.
    """
    if (kind := kind.lower()) not in KINDS:
        hint = did_you_mean(kind, KINDS)
        raise UsageError(f"there is no template '{kind}'.{hint} Choose from: {', '.join(KINDS)}.")
    given = Path(name.removesuffix(".py"))
    stem = re.sub(r"[-\s]+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", given.name)).lower()
    class_name = stem.title().replace("_", "")
    if not re.fullmatch(r"[a-z]\w*", stem, re.ASCII):
        raise UsageError(f"'{given.name}' cannot name a file of Python. Try one such as my_game.")
    # Beside its test, a file named like a module would be imported in that module's place.
    if (
        keyword.iskeyword(stem)
        or stem in {*sys.stdlib_module_names, "rollyard"}
        or class_name in _TAKEN
    ):
        raise UsageError(f"Python or rollyard already uses the name '{stem}'. Try my_{stem}.")
    sources = {f"{stem}.py": f"{kind}/env.py.txt"}
    sources |= {f"{stem}.csv": f"{kind}/data.csv.txt"} if kind == "questions" else {}
    sources |= {f"test_{stem}.py": "test.py.txt"}
    paths = [given.parent / each for each in sources]
    for path in filter(Path.exists, paths):
        raise UsageError(f"{path} already exists. Move it, or choose another name.")
    try:
        given.parent.mkdir(parents=True, exist_ok=True)
        for path, source in zip(paths, sources.values(), strict=True):
            template = Template(files(__name__).joinpath(source).read_text("utf-8"))
            path.write_text(template.substitute(Class=class_name, name=stem), "utf-8")
    except OSError as error:
        raise UsageError(f"{paths[0]} cannot be written: {error.strerror}.") from None
    return paths
