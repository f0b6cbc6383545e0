"""What an image holds: this very rollyard, and the packages that it and the environments need."""

import re
import sys
import tomllib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import modal

from rollyard.core.errors import UsageError
from rollyard.core.registry import file_in
from rollyard.core.spec import EnvSpec
from rollyard.core.version import __version__
from rollyard.runs.bundle import EnvBundle
from rollyard.util.json import JsonObject

_SOURCE = Path(__file__).parents[1]
_EXTRA = re.compile(r"""(;|\sand)\s*extra == ['"]([\w-]+)['"]$""")


@dataclass(frozen=True)
class ImageSpec:
    """The extras and packages that a Modal image installs."""

    extras: tuple[str, ...]
    packages: tuple[str, ...]
    """Ours, each at the version that is installed here, so that episodes are the same there."""
    theirs: tuple[str, ...]
    """Requirements, and paths of wheels."""

    @staticmethod
    def of(
        envs: Sequence[tuple[EnvSpec, EnvBundle]],
        theirs: Sequence[str],
        extras: Collection[str] = (),
    ) -> "ImageSpec":
        for each in theirs:
            _check_requirement(each)
        declared, wanted = _declared(), {*extras}
        for spec, bundle in envs:
            module = spec.cls.__module__
            if not (theirs or file_in(spec.address) or module.startswith("rollyard.")):
                raise UsageError(
                    f"{spec.name} is in the module {module}, which Modal does not have. Name its "
                    "file instead, or give its package or wheel with --pip."
                )
            wanted |= {*_needs(spec, bundle)} & declared.keys()
        packages = {_pinned(each) for extra in ("", *wanted) for each in declared[extra]}
        return ImageSpec(tuple(sorted(wanted)), tuple(sorted(packages)), tuple(theirs))

    def plan(self) -> JsonObject:
        return {
            "rollyard": __version__,
            "python": "{}.{}".format(*sys.version_info),
            "extras": [*self.extras],
            "packages": [*self.packages, *self.theirs],
        }

    def image(self) -> modal.Image:
        """Return the image. What changes least comes first, as Modal caches each layer."""
        image = modal.Image.debian_slim().pip_install(*self.packages)
        wheels = {each: f"/opt/wheels/{Path(each).name}" for each in self.theirs if _is_wheel(each)}
        for here, there in wheels.items():
            image = image.add_local_file(here, there, copy=True)
        image = image.pip_install(*(wheels.get(each, each) for each in self.theirs))
        # Modal has /root on the path.
        return image.add_local_dir(_SOURCE, "/root/rollyard", copy=True, ignore=_is_ignored)


def _declared() -> dict[str, list[str]]:
    """Return rollyard's requirements by extra, from a checkout's own file if there is one."""
    if (file := _SOURCE.parents[1] / "pyproject.toml").is_file():
        project = tomllib.loads(file.read_text("utf-8")).get("project", {})
        if project.get("name") == "rollyard":
            return {"": project["dependencies"], **project["optional-dependencies"]}
    declared: dict[str, list[str]] = {}
    for each in metadata.requires("rollyard") or ():
        extra = _EXTRA.search(each)
        declared.setdefault(extra[2] if extra else "", []).append(_EXTRA.sub("", each))
    return declared


def _needs(spec: EnvSpec, bundle: EnvBundle) -> Iterator[str]:
    """Yield the extras that an environment may need, named after it or its kind of file."""
    for cls in spec.cls.__mro__:
        if cls.__module__.startswith("rollyard.envs."):
            yield cls.__module__.split(".")[2]
    if any(str(each).endswith(".parquet") for each in (*bundle.files, *spec.options.values())):
        yield "parquet"


def _pinned(requirement: str) -> str:
    """Return a requirement at its installed version, without a Windows marker or a `+cpu`."""
    name = re.split(r"[^\w.-]", requirement)[0]
    try:
        return f"{name}=={metadata.version(name).partition('+')[0]}"
    except metadata.PackageNotFoundError:
        return requirement.partition(";")[0]


def _check_requirement(given: str) -> None:
    if re.search(r"://(?!git@)[^/]*@|://.*\?", given):
        raise UsageError("an address for --pip may hold a key, which no image may. Give a wheel.")
    if _is_wheel(given):
        if not Path(given).is_file():
            raise UsageError(f"there is no wheel {given}. Check the path given to --pip.")
    elif not re.fullmatch(r"[A-Za-z0-9][ -~]*", given):
        raise UsageError("--pip takes a requirement, such as 'sympy>=1.13', or a wheel's path.")


def _is_wheel(given: str) -> bool:
    return given.endswith(".whl") and "://" not in given


def _is_ignored(path: Path) -> bool:
    return any(part == "__pycache__" or part.startswith(".") for part in path.parts)
