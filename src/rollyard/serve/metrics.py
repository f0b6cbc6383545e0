"""Counts of what the server has done, for Prometheus."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

Labels: TypeAlias = tuple[tuple[str, object], ...]

_COUNTERS = {
    "requests": "Answers to HTTP requests that need the key.",
    "hang_ups": "Requests whose caller left before the answer.",
    "episodes": "Finished episodes.",
    "turns": "Turns of finished episodes.",
    "env_steps": "Environment steps of finished episodes.",
    "episode_seconds": "Time from start to end of finished episodes.",
    "model_calls": "Model calls of finished episodes.",
}
_GAUGES = {
    "sessions_open": "Open sessions.",
    "rollouts_running": "Rollouts that are being played.",
    "rollouts_queued": "Rollouts that wait for their turn.",
}


class Metrics:
    """One server's counters.

    They are plain numbers until they are scraped. Only the event loop changes them, so a request
    need not pay for the locks of the library's own `Counter`.
    """

    def __init__(self) -> None:
        self._counts: defaultdict[str, dict[Labels, float]] = defaultdict(lambda: defaultdict(int))

    def count(self, name: str, amount: float = 1, /, **labels: object) -> None:
        """Add to the counter that has this name and these labels."""
        self._counts[name][*labels.items()] += amount

    def text(self, gauges: Mapping[str, float]) -> str:
        """Return the counters and the given gauges in Prometheus's text format."""
        return generate_latest(_Scrape(self._counts, gauges)).decode()


@dataclass(frozen=True)
class _Scrape(Collector):
    """The values for one scrape, as a collector."""

    counts: Mapping[str, Mapping[Labels, float]]
    gauges: Mapping[str, float]

    def collect(self) -> Iterator[Metric]:
        for name, meaning in _COUNTERS.items():
            family = CounterMetricFamily(f"rollyard_{name}", meaning)
            for labels, amount in self.counts.get(name, {}).items():
                family.add_sample(f"{family.name}_total", {k: str(v) for k, v in labels}, amount)
            yield family
        for name, value in self.gauges.items():
            yield GaugeMetricFamily(f"rollyard_{name}", _GAUGES.get(name, ""), value)
