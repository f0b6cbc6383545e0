"""Reading a rubric from a TOML or Python file."""

import hashlib
import tomllib
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from rollyard.core.errors import UsageError, complaints
from rollyard.core.registry import run_file
from rollyard.core.rubric import Criterion, Rubric
from rollyard.util.files import expanded
from rollyard.util.text import read_text


def load_rubric(name: str) -> tuple[Rubric, str]:
    """Return the rubric in `FILE.toml` or `FILE.py[:NAME]`, and a hash of its file."""
    file, _, wanted = name.rpartition(":") if ".py:" in name else (name, "", "")
    path = expanded(file).resolve()
    text = read_text(path)
    digest = hashlib.sha256(f"{wanted}:{text}".encode()).hexdigest()[:16]
    if path.suffix.lower() != ".py":
        return _from_toml(path, text), digest
    members = vars(run_file(path))
    found = {key: getattr(value, "rubric", value) for key, value in members.items()}
    rubrics = {key: value for key, value in found.items() if isinstance(value, Rubric)}
    choices = {id(each): each for key, each in rubrics.items() if wanted in ("", key)}
    if len(choices) != 1:
        listed = ", ".join(rubrics) or "none"
        raise UsageError(f"name one Rubric of {path}, as {path.name}:NAME. It has: {listed}.")
    return next(iter(choices.values())), digest


def _from_toml(path: Path, text: str) -> Rubric:
    form = 'Write each as [[criteria]], with name = "..." and test = "...".'
    try:
        table = tomllib.loads(text)
        rows = TypeAdapter(list[dict[str, object]]).validate_python(table.pop("criteria", []))
        known = Criterion.__dataclass_fields__.keys()
        if unknown := [*table, *(key for row in rows for key in row.keys() - known)]:
            raise UsageError(f"{path} has an unknown key '{unknown[0]}'. {form}")
        return Rubric(*TypeAdapter(list[Criterion]).validate_python(rows))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Mend it.") from None
    except ValidationError as error:
        raise UsageError(f"{path} has a bad criterion: {complaints(error)}. {form}") from None
