"""The metrics of an episode, which tool play and a batch of trials share."""

import math
from collections.abc import Sequence

import numpy as np

from rollyard.envs.terrarium.engine.rules import Mode, names
from rollyard.envs.terrarium.evaluation import LEAD_IN
from rollyard.envs.terrarium.options import Options

_MODE_NAMES = names(Mode)


def episode_metrics(
    options: Options, world: np.void, info: np.void, chosen: Sequence[int], *, is_probe: bool
) -> dict[str, float]:
    """Return the metrics of a world's episode. `chosen` has the ticks spent on each action."""
    ticks = sum(chosen)
    shares = [count / ticks for count in chosen if count]
    metrics = {
        "survived": not world["cause"] and ticks >= options.max_steps,
        "length": ticks,
        "visited_count": info["visited_count"],
        "known_world_fraction": info["known_world_fraction"],
        "final_health": world["creature"]["health"],
        "final_pressure": info["survival_pressure"],
        "action_entropy": sum(-s * math.log(s) for s in shares) / math.log(len(options.offered)),
        "commonest_action_share": max(shares, default=0),
        "_profile": world["profile"],
        "_cause": world["cause"],
    }
    if options.survival_guard:
        metrics["guarded_share"] = world["guarded_ticks"] / max(ticks, 1)
    if is_probe:
        means = world["outcomes"] / max(ticks - LEAD_IN, 1)
        metrics |= {f"_outcome_{name}": means[at] for at, name in enumerate(_MODE_NAMES) if at}
    counts = zip(options.action_names, chosen, strict=True)
    return metrics | {f"_chose_{name}": count for name, count in counts if count}
