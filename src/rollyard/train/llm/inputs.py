"""The one call that hands an environment to a person's own `GRPOTrainer`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from rollyard.core.env import Env
from rollyard.core.errors import UsageError, needing
from rollyard.core.run_ids import new_run_id
from rollyard.policies.find import Role
from rollyard.rollout.judge import Judge
from rollyard.runs.plan import Plan
from rollyard.store.store import Store
from rollyard.taskapp.client import AsyncClient
from rollyard.train.llm import env_source
from rollyard.util.aio import run_blocking


def grpo_inputs(
    env: str | type[Env],
    *,
    options: Mapping[str, object] | None = None,
    split: str | None = None,
    seeds: str | Iterable[int] | None = None,
    max_turns: int | None = None,
    max_length: int | None = None,
    tool_style: Literal["auto", "native", "prompt"] = "auto",
    judge: Judge | None = None,
    roles: Mapping[str, Role] | None = None,
    base_url: str | None = None,
    api_key: str | None = None,
    run_id: str | None = None,
    store: Store | str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Return the `train_dataset`, `rollout_func` and `reward_funcs` of a `trl.GRPOTrainer`."""
    with needing("llm", "GRPO"):
        from rollyard.train.llm.groups import Groups

    Plan(run_id=run_id)  # Checks the name.
    kept = Store.of(store)
    if base_url is None:
        source = run_blocking(env_source.local(env, options or {}, split, judge, roles or {}))
    elif judge or roles or not isinstance(env, str):
        raise UsageError(
            "with base_url, name the environment, and give any judge or role to its server."
        )
    else:
        client = AsyncClient(base_url, api_key, store=kept.folder)
        source = run_blocking(env_source.served(env, options or {}, split, client))
    name = run_id or new_run_id(f"{source.run.settings.env}-grpo")
    groups = Groups(source, kept, name, max_turns, max_length, tool_style)
    return groups.inputs(source.seeds(seeds))
