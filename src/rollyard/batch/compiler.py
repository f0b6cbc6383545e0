"""The decorators that a compiled world is written with: `rule`, `inlined` and `kernel`."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from inspect import getfile
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def rule(function: F) -> F:
    """Compile `function` into the kernels that call it.

    A rule cannot allocate, and so spends no time on counting references to its arrays.
    """
    return _register(function, forceinline=False)


def inlined(function: F) -> F:
    """Compile a rule that is always copied into its callers.

    Keep it small, as it slows compilation.
    """
    return _register(function, forceinline=True)


def kernel(function: F, *rules: Callable[..., Any]) -> F:
    """Compile `function` on its first call, to run without the GIL, and keep it on disk.

    Numba only notices a change to the kernel's own file. So the cached code is named after all
    the source in that file's folder, in this one, and in the folders of `rules`, which are the
    rules that `function` closes over. An engine must therefore keep to one folder.
    """
    sources = __file__, getfile(function), *map(getfile, rules)
    folders = {Path(source).parent for source in sources}
    name = "_".join([function.__name__, *(each.__name__ for each in rules)])
    version = sha256(b"".join(sorted(map(_digest, folders)))).hexdigest()[:12]
    function.__qualname__ = f"{name}_v{version}"
    options = {**_OPTIONS, "nogil": True, "_nrt": True}
    try:
        compiled: Any = njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written to.
        return cast(F, njit(**options)(function))
    stem = Path(getfile(function)).stem
    for path in Path(compiled.stats.cache_path).glob(f"{stem}.{name}_v{'?' * 12}-*.nb[ic]"):
        if version not in path.name:
            with suppress(OSError):
                path.unlink()
    return cast(F, compiled)


def _register(function: F, forceinline: bool) -> F:
    options = {**_OPTIONS, "_nrt": False, "forceinline": forceinline}
    register_jitable(**options)(function)
    return function


@cache
def _digest(folder: Path) -> bytes:
    return sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))).digest()
