"""Reading Harbor's task folders, and finding what they need that a workspace lacks."""

import re
import threading
import time
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from rollyard.core.errors import UsageError, complaints
from rollyard.core.tasks import Task, Tasks
from rollyard.sandbox.workspace.files import digest_of
from rollyard.sandbox.workspace.workspace import LEAST_LIMIT
from rollyard.util.json import JsonObject
from rollyard.util.text import read_text

Seconds = Annotated[float, Field(gt=0, lt=1e9)]
Megabytes = Annotated[int, Field(ge=LEAST_LIMIT)]
Size = Annotated[str, Field(pattern=r"(?i)^\d+(\.\d+)?\s*[KMG]")]

_CANARY = re.compile(r"\A(\s*(<!--.*canary.*-->|#.*canary.*)\n)+\s*", re.I)
"""Lines that mark a benchmark's files for those who gather training data. No agent sees them."""
_VARIABLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SIZE = re.compile(r"([\d.]+)\s*([KMG])", re.I)


class _Part(BaseModel):
    env: dict[str, str] = {}
    user: str | int | None = None
    network_mode: str | None = None

    def variables(self) -> dict[str, str]:
        """Return its variables. One that names a variable of this machine gets its default."""
        found = ((name, value, _VARIABLE.fullmatch(value)) for name, value in self.env.items())
        return {name: named[2] or "" if named else value for name, value, named in found}


class Healthcheck(BaseModel):
    command: str
    interval_sec: float = 5.0
    timeout_sec: Seconds = 30.0
    start_period_sec: float = 0.0
    retries: int = 3


class _Environment(_Part):
    build_timeout_sec: Seconds = 600.0
    docker_image: str | None = None
    workdir: str | None = None
    memory_mb: Megabytes | None = None
    storage_mb: Megabytes | None = None
    memory: Size | None = None
    storage: Size | None = None
    allow_internet: bool | None = None
    healthcheck: Healthcheck | None = None
    os: str = "linux"
    gpus: int | None = None
    tpu: JsonObject | None = None
    mcp_servers: list[object] = []
    skills_dir: str | None = None

    def megabytes(self, name: str) -> int | None:
        """Return `memory` or `storage`, from its number or from an older file's text such as 2G."""
        found = _SIZE.match(getattr(self, name) or "")
        older = found and float(found[1]) * 1024 ** ("KMG".index(found[2].upper()) - 1)
        return getattr(self, f"{name}_mb") or (int(older) if older else None)


class _Agent(_Part):
    timeout_sec: Seconds | None = None


class _Verifier(_Part):
    timeout_sec: Seconds = 600.0
    environment_mode: str | None = None
    environment: JsonObject | None = None
    collect: list[object] = []


class Config(BaseModel):
    """A `task.toml`, less what has no bearing on a score."""

    environment: _Environment = _Environment()
    agent: _Agent = _Agent()
    verifier: _Verifier = _Verifier()
    solution: _Part = _Part()
    steps: list[object] | None = None

    def expects_network(self) -> bool:
        environment = self.environment
        usual = environment.network_mode or (
            "no-network" if environment.allow_internet is False else "public"
        )
        return any(
            (part.network_mode or usual) != "no-network" for part in (self.agent, self.verifier)
        )


class HarborTask(Task):
    """One task folder. `digest` covers all its files, and `lacks` names what it needs in vain."""

    folder: Path = Field(exclude=True)
    digest: str
    instruction: str
    config: Config
    lacks: tuple[str, ...]

    @property
    def has_dockerfile(self) -> bool:
        return (self.folder / "environment" / "Dockerfile").is_file()


class _Loaded(NamedTuple):
    tasks: Tasks[HarborTask]
    stamp: int
    good_until: float


_lock = threading.Lock()
_loaded: dict[Path, _Loaded] = {}


def load_tasks(path: Path) -> Tasks[HarborTask]:
    """Return the task in a folder, or the tasks under it. They are read again once they change."""
    with _lock:
        began, known = time.monotonic(), _loaded.get(path)
        if known and began < known.good_until:
            return known.tasks
        folders = [*_task_folders(path)]
        files = (file for folder in folders for file in folder.rglob("*"))
        stamp = hash(tuple((file, file.lstat().st_ctime_ns) for file in files))
        # Each episode asks, so looking is kept to a small share of the time.
        pause = 10 * (time.monotonic() - began)
        if known is None or known.stamp != stamp:
            ids = (
                folder.name if folder == path else str(folder.relative_to(path))
                for folder in folders
            )
            known = _Loaded(Tasks(map(_read, folders, ids), path), stamp, 0)
        _loaded[path] = known._replace(good_until=time.monotonic() + pause)
        return known.tasks


def _task_folders(path: Path, depth: int = 0) -> Iterator[Path]:
    if not depth and not path.is_dir():
        raise UsageError(f"{path} is not a folder. Give a Harbor task's, or a folder of them.")
    if (path / "task.toml").is_file():
        yield path
        return
    inner = (each for each in sorted(path.iterdir()) if each.is_dir() and each.name[0] != ".")
    found = [task for each in inner if depth < 2 for task in _task_folders(each, depth + 1)]
    if not (found or depth):
        raise UsageError(f"{path} has no task.toml, nor do its folders. Give a Harbor task's.")
    yield from found


def _read(folder: Path, task_id: str) -> HarborTask:
    file = folder / "task.toml"
    try:
        config = Config.model_validate(tomllib.loads(read_text(file)))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}. Mend it.") from None
    except ValidationError as error:
        raise UsageError(f"{file} has a bad setting: {complaints(error)}. Mend it.") from None
    lacks, instruction = tuple(_lacks(folder, config)), ""
    if not lacks:
        if not (folder / "tests" / "test.sh").is_file():
            raise UsageError(f"{folder} has no tests/test.sh. Add its verifier.")
        for script in (folder / "tests" / "test.sh", folder / "solution" / "solve.sh"):
            if script.is_file() and script.read_bytes().partition(b"\n")[0].endswith(b"\r"):
                raise UsageError(
                    f"{script} has Windows' line ends, and cannot run. Save it with LF."
                )
        instruction = _CANARY.sub("", read_text(folder / "instruction.md")).strip()
    return HarborTask(
        id=task_id,
        folder=folder,
        digest=digest_of(folder),
        instruction=instruction,
        config=config,
        lacks=lacks,
    )


def _lacks(folder: Path, config: Config) -> Iterator[str]:
    """Yield the name of each feature that a task needs, and a workspace does not have."""
    environment, verifier = config.environment, config.verifier
    users = {str(part.user) for part in (config.agent, verifier)}
    needs: Mapping[str, object] = {
        "docker compose": any(folder.glob("environment/*compose.y*ml")),
        "a GPU": environment.gpus,
        "a TPU": environment.tpu,
        "Windows": environment.os.lower() != "linux",
        "MCP servers": environment.mcp_servers,
        "skills": environment.skills_dir,
        "several steps": config.steps,
        "a separate verifier environment": verifier.environment is not None
        or verifier.environment_mode == "separate",
        "collect hooks": verifier.collect,
        "a user other than root": users - {"None", "root", "0"},
        "a network allowlist": "allowlist"
        in (p.network_mode for p in (environment, config.agent, verifier)),
    }
    yield from (name for name, needed in needs.items() if needed)
    for part in (environment, verifier, config.solution):
        for name, value in part.env.items():
            named = _VARIABLE.fullmatch(value)
            if not _NAME.fullmatch(name) or "\0" in value:
                yield f"a variable named {name!r}"
            elif named and named[2] is None:
                yield f"this machine's ${named[1]}"
