"""The one line of registration that each built-in environment gets."""

from typing import NamedTuple


class Builtin(NamedTuple):
    """An environment in `rollyard.envs.<name>`, whose `env` module holds its `Env`."""

    name: str
    aliases: tuple[str, ...] = ()
    gym_id: str | None = None
    """Set if its `views` module holds the Gymnasium classes `Single` and `Batch`."""
    commands: tuple[str, ...] = ()
    """Typer commands in its `commands` module, which `--help` loads and so must import little."""

    @property
    def package(self) -> str:
        return f"rollyard.envs.{self.name.replace('-', '_')}"


BUILTINS = (
    Builtin("crafter", ("CrafterClassic", "crafter_classic", "grpo-crafter"), "Crafter-v0"),
    Builtin("terrarium", gym_id="Terrarium-v0"),
    Builtin("forge", ("forge-v4",)),
    Builtin("forge-duel"),
    Builtin(
        "emerald", ("pokemon_emerald", "pokemon_speedrun", "pokemon_track2"), commands=("inspect",)
    ),
    Builtin("email", ("enron",), commands=("index_mail",)),
)
