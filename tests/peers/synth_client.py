"""Drives a server with the real `TaskAppClient`: URL KEY MODEL_URL."""

import asyncio
import json
import sys
from dataclasses import fields
from typing import get_args

from pydantic import TypeAdapter
from synth_ai.task import contracts, validators
from synth_ai.task.client import TaskAppClient
from synth_ai.tracing_v3 import abstractions


def check_shape(trace):
    TypeAdapter(abstractions.SessionTrace).validate_python(trace)
    for event in trace["event_history"]:
        kind = abstractions.LMCAISEvent if "model_name" in event else abstractions.EnvironmentEvent
        assert event.keys() == {field.name for field in fields(kind)}
        TypeAdapter(kind).validate_python(event)


async def main(url, key, model_url):
    async with TaskAppClient(url, key) as client:
        seen = {"health": await client.health(), "info": await client.info(), "rollouts": {}}
        infos = [
            await client.task_info(),
            await client.task_info([3]),
            *await client.task_info([1, 2]),
        ]
        seen["task_info"] = [info.model_dump() for info in infos]
        opened = await client.env.initialize("CrafterClassic", {"env_config": {"seed": 7}})
        session = {"env_id": opened["env_id"]}
        seen["step"] = await client.env.step("CrafterClassic", session | {"action": "move_left"})
        seen["end"] = await client.env.terminate("CrafterClassic", session)
        formats = contracts.RolloutRecordConfig.model_fields["trace_format"].annotation
        for trace_format in get_args(formats):
            rewards = {"enabled": True, "mode": "decision_stepwise", "indicator_lambda": 1}
            config = {"model": "m", "inference_url": f"{model_url}?cid=c1", "step_rewards": rewards}
            request = contracts.RolloutRequest(
                run_id="synth",
                env={"env_name": "crafter", "seed": 7, "config": {"difficulty": "easy"}},
                policy={"policy_name": "crafter-react", "config": config},
                ops=["agent", "env"] * 3,
                record={"return_trace": True, "trace_format": trace_format},
                mode="rl",
            )
            reply = (await client.rollout(request)).model_dump()
            if hasattr(validators, "validate_rollout_response_for_rl"):
                seen["problems"] = validators.validate_rollout_response_for_rl(reply)
            if trace_format != "compact":
                check_shape(reply["trace"])
            seen["rollouts"][trace_format] = reply
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
