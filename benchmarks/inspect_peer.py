"""`echo.py`'s task in Inspect: `python inspect_peer.py URL EPISODES TURNS`."""

import sys
import tempfile

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.solver import generate, system_message, use_tools
from inspect_ai.tool import tool


@tool
def interact():
    async def execute(actions: list[str], reasoning: str = "") -> str:
        """Act.

        Args:
            actions: What to do.
            reasoning: Why.
        """
        return f"You did {actions[0]}. Nothing has changed."

    return execute


url, episodes, turns = sys.argv[1], *map(int, sys.argv[2:])
task = Task(
    [Sample("Begin.") for _ in range(episodes)],
    solver=[system_message("Keep acting."), use_tools(interact()), generate()],
    message_limit=2 + 2 * turns,
)
with tempfile.TemporaryDirectory() as logs:
    [log] = eval(
        task,
        model="openai-api/local/m",
        model_base_url=url,
        model_args={"api_key": "none"},
        max_connections=32,
        display="none",
        ctl_server=False,
        log_dir=logs,
    )
    assert log.status == "success", log.error
    [usage] = log.stats.model_usage.values()
    print(usage.output_tokens // 30)  # The number of calls.
