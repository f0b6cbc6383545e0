"""What a run's episodes add up to."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial

from rollyard.core.model import RUBRIC_JUDGE
from rollyard.core.record import Estimate, Result, Run, Shaping, Table
from rollyard.core.usage import RoleUsage, role_names, total_cost
from rollyard.stats.by_task import TaskResult, by_task
from rollyard.stats.histogram import Histogram
from rollyard.stats.intervals import Mean, Quantiles, clusters
from rollyard.stats.pass_at_k import Repeats, summarize_repeats
from rollyard.stats.run_metrics import builtin_class, run_metrics
from rollyard.util.json import JsonObject


@dataclass(slots=True)
class FailureGroup:
    """The episodes that failed of one cause, with the first of them as an example."""

    count: int
    episode_id: str
    message: str


@dataclass(slots=True)
class ModelUse:
    """A run's model calls, pooled over the policy and the environment's models."""

    calls: int = 0
    retries: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    latency_p50: float | None = None
    latency_p95: float | None = None


@dataclass(kw_only=True)
class Report:
    """A run's summary. Counts cover every episode, and means leave out those that failed.

    `worst_case` is the mean return with each failed episode counted as the worst return seen,
    since a policy could hide its losses by crashing a tool. It is None if none failed. `stopped` is
    `max_cost` if the call that gave this report was ended by that limit.
    """

    run: Run
    results: Callable[..., Iterator[Result]] = field(repr=False, compare=False)
    episodes: int = 0
    failed: int = 0
    retried: int = 0
    returns: Estimate | None = None
    worst_case: Estimate | None = None
    best_episode: str | None = None
    histogram: Histogram | None = None
    turns: int = 0
    env_steps: int = 0
    endings: Counter[str] = field(default_factory=Counter)
    unusable: Counter[str] = field(default_factory=Counter)
    warnings: Counter[str] = field(default_factory=Counter)
    failures: dict[str, FailureGroup] = field(default_factory=dict)
    metrics: dict[str, Estimate] = field(default_factory=dict)
    achievements: dict[str, Estimate] = field(default_factory=dict)
    repeats: Repeats | None = None
    model: ModelUse = field(default_factory=ModelUse)
    roles: dict[str, RoleUsage] = field(default_factory=dict)
    stopped: str | None = None
    agents: dict[str, Estimate] = field(default_factory=dict)
    """Each agent's mean return, where there are several."""

    @property
    def cost(self) -> float | None:
        """The dollars that its episodes' model calls cost, or None if that is not known."""
        return total_cost(self.roles.values())

    @property
    def mean_return(self) -> float | None:
        return self.returns.value if self.returns else None

    @property
    def ci95(self) -> tuple[float, float] | None:
        return self.returns.ci95 if self.returns else None

    @property
    def usable_turns(self) -> int:
        return self.turns - self.unusable.total()

    @property
    def dropped(self) -> dict[str, list[str]]:
        """By role, the settings that rollyard left out as a server refused them."""
        dropped = self.run.dropped
        names = (
            {role: role for role in dropped} if RUBRIC_JUDGE in self.roles else role_names(dropped)
        )
        return {name: dropped[role] for name, role in names.items()}

    def by_task(self) -> list[TaskResult]:
        """Return how each task went."""
        return [*by_task(self.run, self.results(by_task=True))]

    def to_json(self) -> JsonObject:
        """Return what `eval --json` prints, less the results."""
        return {
            "run_id": self.run.id,
            "env": self.run.settings.env,
            "policy": self.run.settings.policy,
            "planned": self.run.planned,
            "episodes": self.episodes,
            "failed": self.failed,
            "retried": self.retried,
            "mean_return": self.mean_return,
            "ci95": self.ci95,
            "agents": {
                name: {"mean_return": each.value, "ci95": each.ci95}
                for name, each in self.agents.items()
            },
            "worst_case_return": self.worst_case.value if self.worst_case else None,
            "worst_case_ci95": self.worst_case.ci95 if self.worst_case else None,
            "best_episode": self.best_episode,
            "turns": self.turns,
            "usable_turns": self.usable_turns,
            "unusable": self.unusable,
            "env_steps": self.env_steps,
            "wall_seconds": self.run.wall_seconds,
            "endings": self.endings,
            "warnings": self.warnings,
            "failures": {cause: asdict(group) for cause, group in self.failures.items()},
            "metrics": {name: each.value for name, each in self.metrics.items()},
            "metrics_ci95": {name: each.ci95 for name, each in self.metrics.items()},
            "achievements": {name: each.value for name, each in self.achievements.items()},
            "achievements_ci95": {name: each.ci95 for name, each in self.achievements.items()},
            **(self.repeats.to_json() if self.repeats else {}),
            **({"evaluation": _by_key(self.run.evaluation)} if self.run.evaluation else {}),
            "model": asdict(self.model),
            "usage": {role: usage.to_json() for role, usage in self.roles.items()},
            "cost": self.cost,
            "spent": None if self.cost is None else round(self.run.spent, 12),
            "stopped": self.stopped,
            "dropped": self.dropped,
            "cut_off": {role: each.cut_off for role, each in self.roles.items() if each.cut_off},
            "settings": asdict(self.run.settings),
        }


def _by_key(tables: Iterable[Table]) -> JsonObject:
    """Return each table as a list of objects. An estimate is its `value` and its `ci95`."""
    return {
        table.key: [dict(zip(table.columns, row, strict=True)) for row in asdict(table)["rows"]]
        for table in tables
    }


def result_json(result: Result, shaping: Shaping | None = None) -> JsonObject:
    """Return one episode as `eval --json` lists it."""
    failure = result.failure
    shaped = {"decision_rewards": shaping.rewards(result.of())} if shaping and not failure else {}
    return {
        "episode_id": result.id,
        "seed": result.seed,
        "repeat": result.repeat,
        "task_id": result.task_id,
        "return": result.total_reward,
        "turns": result.turns,
        "env_steps": result.env_steps,
        "status": result.status,
        "ending": result.ending,
        "metrics": result.reported_metrics,
        "achievements": result.achievements,
        "warnings": result.warnings,
        "cost": total_cost(result.roles.values()),
        "failure": {"cause": failure.cause, "message": failure.message} if failure else None,
        **shaped,
        **({"returns": result.returns} if result.agents else {}),
    }


def summarize(run: Run, results: Callable[..., Iterator[Result]]) -> Report:
    """Return a run's report. `results` is `Store.results`, bound to this run."""
    report = Report(run=run, results=results)
    names, worst = _count(report, results())
    returns, worst_case = Mean(), Mean()
    metrics: defaultdict[str, Mean] = defaultdict(Mean)
    agents: defaultdict[str, Mean] = defaultdict(Mean)
    rates = {name: Mean() for name in (*run.achievements, *sorted(names))}
    for cluster in clusters(results(by_task=True)):
        scored = [each for each in cluster if each.total_reward is not None]
        values = [each.total_reward or 0.0 for each in scored]
        returns.add(values)
        for name in scored[0].agents if scored else ():
            agents[name].add([each.of(name).total_reward or 0.0 for each in scored])
        if report.histogram:
            report.histogram.add(values)
        if report.failed and worst is not None:
            worst_case.add(values + [worst] * (len(cluster) - len(scored)))
        for name in dict.fromkeys(name for each in scored for name in each.reported_metrics):
            metrics[name].add([each.metrics[name] for each in scored if name in each.metrics])
        if shaping := run.settings.shaping:
            events = [sum(step["reward"] for step in shaping.rewards(each.of())) for each in scored]
            metrics["events_score"].add(events)
        for name, rate in rates.items():
            rate.add([name in each.achievements for each in scored])
    report.returns, report.worst_case = returns.estimate(), worst_case.estimate()
    whole = run.metrics
    # A served or killed run was never summed up.
    if not whole and (cls := builtin_class(run)):
        whole = run_metrics(cls, results(by_task=True))
    if run.settings.fork and report.returns:
        whole = {"value": report.returns.less(run.settings.fork.reward)} | whole
    if run.settings.repeats > 1:
        report.repeats = summarize_repeats(run, partial(results, by_task=True))
    report.metrics = whole | {k: v for k, v in _estimates(metrics).items() if k not in whole}
    report.achievements, report.agents = _estimates(rates), _estimates(agents)
    return report


def _count(report: Report, results: Iterable[Result]) -> tuple[set[str], float | None]:
    """Fill in the counts, and give the achievements met and the worst return."""
    names: set[str] = set()
    latencies, model = Quantiles(), report.model
    roles: defaultdict[str, RoleUsage] = defaultdict(RoleUsage)
    best = worst = None
    for result in results:
        report.episodes += 1
        report.retried += result.attempt > 1
        report.turns += result.turns
        report.env_steps += result.env_steps
        report.unusable.update(result.unusable)
        report.warnings.update(result.warnings)
        model.calls += len(result.usage.latencies)
        model.retries += result.usage.retries
        model.prompt_tokens += result.usage.prompt_tokens
        model.completion_tokens += result.usage.completion_tokens
        latencies.add(result.usage.latencies)
        for role, usage in result.roles.items():
            roles[role].add(usage)
        if result.failure:
            report.failed += 1
            first = FailureGroup(0, result.id, result.failure.message)
            report.failures.setdefault(result.failure.cause, first).count += 1
        elif (value := result.total_reward) is not None:
            report.endings[result.ending] += 1
            names.update(result.achievements)
            worst = value if worst is None else min(worst, value)
            if best is None or value > best:
                best, report.best_episode = value, result.id
    report.roles = {name: roles[role] for name, role in role_names(roles).items()}
    model.latency_p50, model.latency_p95 = latencies.at(0.5), latencies.at(0.95)
    if worst is not None and best is not None:
        report.histogram = Histogram.over(worst, best)
    return names, worst


def _estimates(means: Mapping[str, Mean]) -> dict[str, Estimate]:
    return {name: estimate for name, mean in means.items() if (estimate := mean.estimate())}
