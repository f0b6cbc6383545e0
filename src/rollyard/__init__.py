"""Write an environment once, roll out any policy in it, and keep every episode."""

from importlib import import_module
from typing import TYPE_CHECKING

from rollyard.core.version import __version__

if TYPE_CHECKING:
    from rollyard.audit.check import check
    from rollyard.core.ask import Ask
    from rollyard.core.controls import Controls, Senses
    from rollyard.core.env import Env
    from rollyard.core.errors import Fault, RollyardError, ToolError, UsageError
    from rollyard.core.evaluation import Table, Trials
    from rollyard.core.multi_agent import MultiAgentEnv
    from rollyard.core.policy import Decision, Policy, Seat
    from rollyard.core.record import Episode, Result
    from rollyard.core.rubric import Criterion, Rubric
    from rollyard.core.spec import make
    from rollyard.core.step import Call, Observation, Step
    from rollyard.core.tasks import Task, Tasks
    from rollyard.core.tools import Script, Tool, player, tool
    from rollyard.core.wasted_turns import on_wasted_turn
    from rollyard.envs.mcp.client import McpClient
    from rollyard.envs.workspace.env import WorkspaceEnv
    from rollyard.exports.writing import export
    from rollyard.policies.find import language_model
    from rollyard.rollout.judge import Judge
    from rollyard.runs.compare import compare
    from rollyard.runs.compare_many import compare_many
    from rollyard.runs.evaluate import evaluate, evaluate_async
    from rollyard.sandbox.python.sandbox import CodeError, Sandbox
    from rollyard.sandbox.workspace.workspace import Workspace
    from rollyard.serve.app import create_app
    from rollyard.serve.limits import Limits
    from rollyard.stats.report import Report
    from rollyard.store.store import Store
    from rollyard.taskapp.blocking import Client
    from rollyard.taskapp.client import AsyncClient, TaskAppError
    from rollyard.train.llm.inputs import grpo_inputs
    from rollyard.train.rl.api import load_network, train_network

# Each name loads its module when first used, which keeps the command line quick to start.
_HOMES = {
    "core.ask": ["Ask"],
    "sandbox.python.sandbox": ["CodeError", "Sandbox"],
    "sandbox.workspace.workspace": ["Workspace"],
    "envs.mcp.client": ["McpClient"],
    "envs.workspace.env": ["WorkspaceEnv"],
    "core.controls": ["Controls", "Senses"],
    "core.env": ["Env"],
    "core.multi_agent": ["MultiAgentEnv"],
    "core.errors": ["Fault", "RollyardError", "ToolError", "UsageError"],
    "core.evaluation": ["Table", "Trials"],
    "core.policy": ["Decision", "Policy", "Seat"],
    "core.record": ["Episode", "Result"],
    "core.spec": ["make"],
    "core.step": ["Call", "Observation", "Step"],
    "core.tasks": ["Task", "Tasks"],
    "core.tools": ["Script", "Tool", "player", "tool"],
    "core.wasted_turns": ["on_wasted_turn"],
    "policies.find": ["language_model"],
    "runs.evaluate": ["evaluate", "evaluate_async"],
    "core.rubric": ["Criterion", "Rubric"],
    "audit.check": ["check"],
    "runs.compare": ["compare"],
    "runs.compare_many": ["compare_many"],
    "exports.writing": ["export"],
    "rollout.judge": ["Judge"],
    "stats.report": ["Report"],
    "store.store": ["Store"],
    "serve.app": ["create_app"],
    "serve.limits": ["Limits"],
    "train.llm.inputs": ["grpo_inputs"],
    "train.rl.api": ["load_network", "train_network"],
    "taskapp.blocking": ["Client"],
    "taskapp.client": ["AsyncClient", "TaskAppError"],
}

__all__ = [
    "Ask", "AsyncClient", "Call", "Client", "CodeError", "Controls", "Criterion", "Decision", "Env",
    "Episode", "Fault", "Judge", "Limits", "McpClient", "MultiAgentEnv", "Observation", "Policy",
    "Report", "Result", "RollyardError", "Rubric", "Sandbox", "Script", "Seat", "Senses", "Step",
    "Store", "Table", "Task", "TaskAppError", "Tasks", "Tool", "ToolError", "Trials", "UsageError",
    "Workspace", "WorkspaceEnv", "__version__", "check", "compare", "compare_many", "create_app",
    "evaluate", "evaluate_async", "export", "grpo_inputs", "language_model", "load_network", "make",
    "on_wasted_turn", "player", "tool", "train_network",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"rollyard.{home}"), name)
        raise AttributeError(f"module 'rollyard' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__
