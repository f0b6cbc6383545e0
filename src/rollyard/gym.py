"""Importing this registers each built-in compiled world with Gymnasium, as `rollyard/<id>`."""

import gymnasium

from rollyard.core.builtins import BUILTINS

for _builtin in BUILTINS:
    if _builtin.gym_id is not None:
        gymnasium.register(
            f"rollyard/{_builtin.gym_id}",
            entry_point=f"{_builtin.package}.views:Single",
            vector_entry_point=f"{_builtin.package}.views:Batch",
        )
