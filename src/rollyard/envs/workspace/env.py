"""`WorkspaceEnv`: an environment whose agent has a shell and an editor."""

from functools import cached_property

from rollyard.core.env import Env
from rollyard.core.errors import ToolError
from rollyard.core.step import Step
from rollyard.core.tools import tool
from rollyard.envs.workspace.history import FileHistory
from rollyard.sandbox.workspace.holder import bubblewrap
from rollyard.sandbox.workspace.images import BUILD_SECONDS, HOST
from rollyard.sandbox.workspace.workspace import MIB, MOST_OUTPUT, Workspace

SHOWN = 16_000
"""The most characters of a command's output that the agent is shown."""
OWN_TOOLS = ("bash", "edit_file")


# A subclass sets up its files in `reset`, and scores them in `final_reward`, both through
# `self.workspace`. The docstring is what an agent is told if the subclass has none.
class WorkspaceEnv(Env):
    """Do the task in a Linux shell. When it is done, say so without calling a tool."""

    exact = False
    max_turns = 50
    command_timeout: float = 120.0
    """The seconds that the agent's commands get."""
    verifier_timeout: float = 600.0
    """The seconds that all the commands of `final_reward` get."""
    program_inside: bool = True
    """Whether an agent program runs in the workspace, or on this machine with the tools."""
    trusts_rewards: bool = False
    """For `check` alone: the verifier then shares its folder of rewards with the agent."""

    def new_workspace(self) -> Workspace:
        """Return the episode's workspace. Override it to choose an image, files or limits."""
        return Workspace(HOST)

    @property
    def workspace(self) -> Workspace:
        """The episode's workspace, which starts when it is first used.

        In `final_reward` its commands run as the verifier: they see the agent's files and reach
        its services, and have `/tests` to themselves.
        """
        return self.file_history.workspace

    @cached_property
    def file_history(self) -> FileHistory:
        return FileHistory(self.new_workspace)

    @tool
    def bash(self, command: str) -> str:
        """Run a command, in a new shell in the working folder. Files and background processes last.

        Args:
            command: The command, which gets no input.
        """
        done = self.workspace.run(command, self.command_timeout)
        notes = {
            None: f"[exit status {done.status}]" if done.status else "",
            "timeout": f"[stopped after {self.command_timeout:g} s]",
            "output_limit": f"[stopped after {MOST_OUTPUT // MIB} MiB of output]",
            "shell_lost": "[the shell died, perhaps at a limit, and all processes ended with it]",
        }
        text = "\n".join(filter(None, (_shortened(done.output).rstrip("\n"), notes[done.stopped])))
        return text or "(no output)"

    @tool
    def edit_file(self, path: str, new_text: str, old_text: str = "") -> str:
        """Write a file, or replace a piece of its text.

        Args:
            path: The file, from the working folder.
            new_text: What to write.
            old_text: The text to replace, which must occur once. Without it, all is replaced.
        """
        try:
            data = new_text.encode(errors="replace")
            if old := old_text.encode(errors="replace"):
                whole = self.workspace.read_bytes(path)
                if (count := whole.count(old)) != 1:
                    raise ToolError(
                        f"old_text occurs {count} times in {path}, and must occur once."
                    )
                data = whole.replace(old, data)
            self.workspace.write(path, data)
        except OSError as error:
            raise ToolError(f"{error}.") from None
        return f"{'Edited' if old_text else 'Wrote'} {path}."

    def reply(self, text: str) -> Step:
        return Step("The work is handed in.", done=True)

    def snapshot(self) -> bytes:
        return self.workspace.snapshot()

    def restore(self, snapshot: bytes) -> None:
        self.file_history.restore(snapshot)

    def before_run(self) -> None:
        """Raise `UsageError` for what would fail every episode, and warn of what may fail some."""
        bubblewrap()

    def longest_wait(self) -> float:
        """Return the seconds that a call may take beyond the time for the author's own code."""
        return max(self.command_timeout, self.verifier_timeout, BUILD_SECONDS)


def _shortened(text: str) -> str:
    if len(text) <= SHOWN:
        return text
    half, note = SHOWN // 2, f"[... {len(text) - SHOWN:,} characters or more are left out]"
    return f"{text[:half]}\n{note}\n{text[-half:]}"
