"""A played rollout, as its caller gets it."""

import base64
import json
from collections.abc import Iterator
from dataclasses import asdict

from rollyard.core.model import Exchange
from rollyard.core.record import Episode, Result, Turn
from rollyard.models.view import View
from rollyard.serve.actions import observation_json
from rollyard.serve.errors import ApiError
from rollyard.serve.sessions import ending_json
from rollyard.serve.taskapp.rollouts import Rollout, RolloutEpisode
from rollyard.serve.taskapp.traces import calls_json, trace_json
from rollyard.store.trace import has_branches, recoded
from rollyard.taskapp.additions import Additions
from rollyard.taskapp.messages import EPISODE_FORMAT
from rollyard.util.json import JsonObject

_PLAYED_OUT = ("done", "env_limit", "max_turns")
"""The endings of an episode that could not have gone on, whatever ops were left."""


def rollout_json(rollout: Rollout) -> JsonObject:
    """Return the body of a rollout's response. Raises `ApiError` if its last episode failed."""
    request, parts, resolved = rollout.request, rollout.parts, rollout.resolved
    stored = [_stored(part) for part in parts] if request.record.config.episodes else []
    results = [part.played.result for part in parts]
    if results[-1].failure:
        fatal = parts[-1].played.fatal is not None
        more = {"episodes": stored} if stored else {}
        raise ApiError.of_failed(results[-1], episode_id=parts[-1].episode_id, fatal=fatal, **more)
    episodes = [part.played.episode() for part in parts]
    returns = [result.total_reward or 0.0 for result in results]
    mean = sum(returns) / len(returns)
    unlocked = [*dict.fromkeys(name for result in results for name in result.achievements)]
    counts = [len(result.achievements) for result in results]
    shaped = (
        [s for each in results for s in rollout.shaping.rewards(each)] if rollout.shaping else []
    )
    added = [_details(rollout, result) for result in results]
    details = {
        # Where episodes differ, the first that has a field gives it.
        **{name: value for each in reversed(added) for name, value in each.items()},
        "episodes": [
            ending_json(part.played.result, part.episode_id) | each
            for part, each in zip(parts, added, strict=True)
        ],
        "achievements": unlocked,
    }
    has_achievements = unlocked or rollout.episode_config.env.spec.cls.achievements
    return {
        "run_id": request.run_id,
        "trajectories": [
            _trajectory(rollout, part, episode)
            for part, episode in zip(parts, episodes, strict=True)
            if request.record.trajectories
        ],
        "branches": {"decision_rewards": [*map(json.dumps, shaped)]} if rollout.shaping else {},
        "metrics": {
            "episode_returns": returns,
            "mean_return": mean,
            "num_steps": sum(result.turns for result in results),
            "num_episodes": len(results),
            "outcome_score": sum(counts) / len(counts) if has_achievements else mean,
            "events_score": sum(step["reward"] for step in shaped) if rollout.shaping else None,
            "details": details | ({"decision_rewards": shaped} if rollout.shaping else {}),
        },
        "aborted": rollout.budget.aborted,
        "ops_executed": rollout.budget.executed,
        "trace": trace_json(rollout, episodes) if request.record.return_trace else None,
        "trace_correlation_id": resolved.correlation_id,
        "pipeline_metadata": {
            "inference_url": resolved.inference_url,
            "reward_score": mean,
            "ignored_config": rollout.episode_config.ignored,
        },
        **({"episodes": stored} if stored else {}),
    }


def _details(rollout: Rollout, result: Result) -> JsonObject:
    env, asked = rollout.episode_config.env, rollout.request.env
    seeded = asked.seed is not None or asked.config.seed is not None
    return Additions.of(env.spec).details(result, env.tasks or (), seeded=seeded)


def _trajectory(rollout: Rollout, part: RolloutEpisode, episode: Episode) -> JsonObject:
    additions = Additions.of(rollout.episode_config.env.spec)
    seen = [*map(additions.observation, observations(episode))]
    steps = [
        _step(rollout, turn, before) for turn, before in zip(episode.turns, seen, strict=False)
    ]
    result = episode.result
    if steps:
        steps[-1]["reward"] += result.end_reward
        steps[-1] |= {"done": True, "truncated": result.status == "truncated"}
    step_count, episode_return = 0, 0.0
    for step, turn in zip(steps, episode.turns, strict=True):
        step_count += step["info"]["env_steps"]
        episode_return += step["reward"]
        step["info"] |= {"step_count": step_count, "episode_return": episode_return}
        step["info"] |= additions.step_info(turn.decision.calls, turn.steps)
    policy = rollout.request.policy
    return {
        "env_id": part.episode_id or f"{rollout.episode_config.env.spec.name}/{result.seed}",
        "policy_id": policy.policy_id or policy.policy_name or rollout.resolved.policy.name,
        "inference_url": rollout.resolved.inference_url,
        "length": len(steps),
        "final": {
            "observation": seen[-1],
            "seed": result.seed,
            "reward": result.total_reward,
            "done": result.ending in _PLAYED_OUT,
        },
        "steps": steps,
    }


def observations(episode: Episode) -> Iterator[JsonObject]:
    """Yield what the world showed before each turn, and after the last."""
    assert episode.opening
    yield (seen := observation_json(episode.opening))
    for turn in episode.turns:
        for step in turn.steps:
            seen = observation_json(step.observation) if step.shows_world else seen
        yield seen


def _step(rollout: Rollout, turn: Turn, before: JsonObject) -> JsonObject:
    meta: JsonObject = {"inference_url": rollout.resolved.inference_url}
    if rollout.request.record.logprobs and (own := turn.player_exchanges):
        meta |= _tokens(own[-1])
    info = {
        "meta": meta,
        "reply": turn.decision.reply,
        "unusable": turn.decision.unusable,
        "errors": [step.observation.text for step in turn.steps if step.refused],
        "achievements": [name for step in turn.steps for name in step.achievements],
        "reward_parts": [step.parts for step in turn.steps if step.parts],
    }
    return {
        "obs": before,
        "tool_calls": calls_json(turn),
        "reward": float(turn.reward),
        "done": False,
        "truncated": False,
        "info": {key: value for key, value in info.items() if value not in (None, [])}
        | {"env_steps": sum(step.env_steps for step in turn.steps)},
    }


def _tokens(exchange: Exchange) -> JsonObject:
    prompt, reply, logprobs = View(exchange).token_ids
    return {"logprobs": logprobs, "token_ids": reply, "prompt_token_ids": prompt}


def _stored(part: RolloutEpisode) -> JsonObject:
    """Return an episode's full record, for a rollyard client's own store."""
    trace = part.played.trace
    if has_branches(trace):
        trace = recoded(part.played.result, trace, linear=True)
    return {
        "format": EPISODE_FORMAT,
        "result": asdict(part.played.result),
        "trace": base64.b64encode(trace).decode(),
        "pictures": part.played.pictures,
    }
