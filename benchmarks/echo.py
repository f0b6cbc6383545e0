"""One tool that does next to nothing, so that what is measured is the harness around it."""

from rollyard import Env, tool


class Echo(Env):
    """Keep acting."""

    def reset(self, seed: int) -> str:
        return "Begin."

    @tool
    async def interact(self, actions: list[str], reasoning: str = "") -> str:
        """Act.

        Args:
            actions: What to do.
            reasoning: Why.
        """
        return f"You did {actions[0]}. Nothing has changed."
