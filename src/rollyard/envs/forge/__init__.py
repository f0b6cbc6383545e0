"""Forge: a coder writes a function, and a breaker looks for inputs that break it."""

from rollyard.envs.forge.env import ForgeEnv

__all__ = ["ForgeEnv"]
