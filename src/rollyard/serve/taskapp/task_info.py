"""What a task app says about an environment, in the shape that both client versions accept."""

from dataclasses import asdict

from rollyard.core.env import summary_of
from rollyard.core.named_actions import named_actions
from rollyard.core.options import recordable
from rollyard.core.rubric import Rubric
from rollyard.core.tools import players_of
from rollyard.core.version import __version__
from rollyard.mcp.reply_tool import tools_of
from rollyard.rollout.env_info import EnvInfo
from rollyard.serve.service import Service
from rollyard.util.json import JsonObject


def action_names(env: EnvInfo) -> list[str]:
    return [*named_actions(env.briefing)] or [tool.name for tool in tools_of(env.briefing)]


def task_info(service: Service, env: EnvInfo, seed: int | None = None) -> JsonObject:
    """Return the TaskInfo of an environment, or of one seed's task.

    A task may hold its answer, so only its id, its split and `Env.task_info` are told.
    """
    spec, cls, briefing = env.spec, env.spec.cls, env.briefing
    splits = env.tasks.splits if env.tasks else []
    task = env.tasks.pick(seed) if env.tasks and seed is not None else None
    options = recordable(spec.options)
    # It is given in two places, as the older client drops `task_metadata`.
    told = cls.task_info(task) if task else {}
    return {
        "task": {
            "id": spec.name,
            "name": spec.name,
            "description": summary_of(cls),
            "version": str(cls.version),
        },
        "environment": spec.name,
        "environments": [each.spec.name for each in service.registry.envs],
        "action_space": {
            "type": "tool_call",
            "actions": action_names(env),
            "tools": [asdict(tool) for tool in briefing.tools],
            "replies": briefing.replies,
        },
        "observation": {"summary": "`text`, beside the fields of the structured observation."},
        "dataset": {
            **told,
            "id": spec.name,
            "name": spec.name,
            "splits": splits,
            "default_split": spec.split,
            "split_sizes": {name: len(env.tasks.split(name)) for name in splits if env.tasks},
            "size": len(env.tasks) if env.tasks else None,
        },
        "rubric": _rubric(cls.rubric) if cls.rubric else {},
        "inference": {
            "supports_proxy": True,
            "endpoints": {
                "openai": "/proxy/v1/chat/completions",
                "groq": "/proxy/groq/v1/chat/completions",
            },
            "policies": ["random", *players_of(cls)],
        },
        "capabilities": {
            "supports_rollout": True,
            "supports_env_lifecycle": not service.stateless,
            "supports_turns": not service.stateless,
            "requires_api_key_header": True,
            "rollyard": __version__,
        },
        "limits": {"max_turns": briefing.max_turns, **asdict(service.limits)},
        "task_metadata": {
            **told,
            "seed": seed,
            "task_id": task and task.id,
            "split": task and task.split,
            "instructions": briefing.instructions,
            "achievements": list(cls.achievements),
            "options": {name: options.get(name) for name in cls.open_options},
            "exact": cls.exact,
            "pass_return": cls.pass_return,
            "source_hash": spec.source_hash,
            "data_hash": env.tasks.digest if env.tasks else None,
        },
    }


def _rubric(rubric: Rubric) -> JsonObject:
    sections = {"outcome": False, "events": True}
    return {
        name: {"name": name, "criteria": criteria}
        for name, each_turn in sections.items()
        if (criteria := [each for each in rubric.described() if each["each_turn"] == each_turn])
    }
