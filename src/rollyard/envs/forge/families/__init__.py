"""The built-in families, a module for each topic."""

from rollyard.envs.forge.families import counting, dynamic, ordering, scanning, searching, stacks
from rollyard.envs.forge.family import Family

FAMILIES: tuple[Family, ...] = (
    *ordering.FAMILIES,
    *counting.FAMILIES,
    *scanning.FAMILIES,
    *searching.FAMILIES,
    *stacks.FAMILIES,
    *dynamic.FAMILIES,
)
