"""Counts of what the server has done, in Prometheus's text format."""

import json
from collections import defaultdict
from collections.abc import Mapping

_COUNTERS = {
    "requests": "Answers to HTTP requests that need the key.",
    "hang_ups": "Requests whose caller left before the answer.",
    "episodes": "Finished episodes.",
    "turns": "Turns of finished episodes.",
    "env_steps": "Environment steps of finished episodes.",
    "episode_seconds": "Time from start to end of finished episodes.",
    "model_calls": "Model calls of finished episodes.",
}


class Metrics:
    def __init__(self) -> None:
        self._counts: defaultdict[str, dict[tuple[tuple[str, object], ...], float]]
        self._counts = defaultdict(lambda: defaultdict(int))

    def count(self, name: str, amount: float = 1, /, **labels: object) -> None:
        self._counts[name][*labels.items()] += amount

    def text(self, gauges: Mapping[str, float]) -> str:
        lines = []
        for name, meaning in _COUNTERS.items():
            full = f"rollyard_{name}_total"
            lines += [f"# HELP {full} {meaning}", f"# TYPE {full} counter"]
            for labels, amount in self._counts[name].items():
                pairs = (f"{key}={json.dumps(str(v), ensure_ascii=False)}" for key, v in labels)
                lines.append(f"{full}{{{','.join(pairs)}}} {amount}".replace("{} ", " "))
        for name, value in gauges.items():
            lines += [f"# TYPE rollyard_{name} gauge", f"rollyard_{name} {value}"]
        return "\n".join(lines) + "\n"
