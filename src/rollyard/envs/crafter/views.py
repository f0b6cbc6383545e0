"""Crafter for `gymnasium.make` and `gymnasium.make_vec`."""

from typing import Any

from gymnasium.vector import AutoresetMode

from rollyard.batch.engine import Engine
from rollyard.batch.options import one_of, whole_number
from rollyard.batch.views import BatchView, SingleView
from rollyard.core.errors import UsageError, did_you_mean
from rollyard.envs.crafter.engine import batched, textures

_OPTIONS = ("observation", "semantic", "action_mask", "world_pool", "max_steps", "render_size")


class Single(SingleView):
    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(_engine(**options), render_mode)


class Batch(BatchView):
    def __init__(
        self,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        threads: int | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(_engine(**options), num_envs, autoreset_mode, threads, render_mode)


def _engine(
    observation: str = "symbolic",
    semantic: bool = False,
    world_pool: int | None = None,
    max_steps: int = 10_000,
    render_size: int = 512,
    action_mask: bool = False,
    **unknown: object,
) -> Engine:
    if unknown:
        name = next(iter(unknown))
        raise UsageError(
            f"Crafter has no option {name!r}.{did_you_mean(name, _OPTIONS)} "
            f"Its options are {', '.join(_OPTIONS)}."
        )
    for name, value in (("semantic", semantic), ("action_mask", action_mask)):
        if not isinstance(value, bool):
            raise UsageError(f"{name} must be True or False, not {value!r}.")
    return batched.engine(
        pixels=one_of("observation", observation, ["symbolic", "pixels"]) == "pixels",
        semantic=semantic,
        masked=action_mask,
        pool=0 if world_pool is None else whole_number("world_pool", world_pool, 0, 100_000),
        max_steps=whole_number("max_steps", max_steps, 1),
        render_size=whole_number("render_size", render_size, textures.SMALLEST, textures.LARGEST),
    )
