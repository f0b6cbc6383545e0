"""A run's report, for people and as JSON."""

import json
import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from rich.table import Table

from rollyard.cli.evaluation_output import evaluation_table
from rollyard.cli.output import console, dollars, number, one_line, table, with_interval
from rollyard.core.model import POLICY
from rollyard.core.usage import RoleUsage
from rollyard.models.ledger import flag_for
from rollyard.stats.report import Report, result_json

_LISTED_EPISODES = 20
_BAR = 20
_PLAYING = ("policy", "unknown")


def print_report(report: Report, as_json: bool, with_episodes: bool = False) -> None:
    if as_json:
        _print_json(report)
        sys.stdout.write("\n")
        return
    out, settings = console(), report.run.settings
    out.print(one_line(f"{settings.env}, played by {settings.player}"), style="bold")
    summary = table("", "")
    summary.columns[0].style = "dim"
    for name, text in (*_outcome(report), *_effort(report)):
        summary.add_row(one_line(name), text)
    out.print(summary)
    sections = (_achievements(report), _failures(report))
    for section in (*sections, _episodes(report)) if with_episodes else sections:
        if section.row_count:
            out.print()
            out.print(section)
    for each in report.run.evaluation:
        out.print()
        out.print(one_line(each.title), style="bold")
        out.print(evaluation_table(each))


def print_reports_json(reports: Sequence[Report]) -> None:
    for position, report in enumerate(reports):
        sys.stdout.write(", " if position else '{"runs": [')
        _print_json(report)
    sys.stdout.write("]}\n")


def _print_json(report: Report) -> None:
    """Print the report, and its results as they are read, as a run may hold millions."""
    write = sys.stdout.write
    write(json.dumps(report.to_json()).removesuffix("}") + ', "results": [')
    for position, result in enumerate(report.results()):
        separator = ", " if position else ""
        write(separator + json.dumps(result_json(result, report.run.settings.shaping)))
    write("]}")


def _outcome(report: Report) -> Iterator[tuple[str, str]]:
    """Yield the summary's rows on returns and metrics."""
    run = report.run
    yield "run", run.id
    if fork := run.settings.fork:
        yield (
            "fork of",
            f"{fork.episode_id}, after turn {fork.turn} and {number(fork.reward)} of reward",
        )
    planned = f" of {run.planned:,}" if report.episodes < run.planned else ""
    endings = _counts(report.endings + Counter(failed=report.failed))
    yield "episodes", f"{report.episodes:,}{planned}{endings}"
    for name, count in report.warnings.most_common():
        yield "warning", f"{name}, in {count:,} episode{'s' * (count != 1)}"
    if report.retried:
        yield "retried", f"{report.retried:,} failed before, and were played again"
    yield "mean return", with_interval(report.returns) if report.returns else "none was scored"
    for name, estimate in report.agents.items():
        yield f"  of {name}", with_interval(estimate)
    if report.worst_case:
        yield "at worst", f"{with_interval(report.worst_case)}, each failure as the worst return"
    for name, estimate in report.metrics.items():
        yield name, with_interval(estimate)
    if repeats := report.repeats:
        for k, estimate in repeats.pass_at.items():
            yield f"pass@{k}", with_interval(estimate)
        for k, estimate in repeats.pass_all.items():
            yield from [(f"pass^{k}", with_interval(estimate))] if k > 1 else []
        yield (
            "no signal",
            f"{repeats.flat_seeds:,} of {repeats.seeds:,} seeds had one return each time",
        )
    if report.best_episode:
        yield "best episode", report.best_episode


def _effort(report: Report) -> Iterator[tuple[str, str]]:
    """Yield the summary's rows on turns, tokens and time."""
    model, seconds = report.model, report.run.wall_seconds
    talks = not report.roles.keys().isdisjoint((*_PLAYING, *report.agents))
    if report.turns and (talks or report.unusable):
        share = (
            f"{report.usable_turns:,} of {report.turns:,}, {report.usable_turns / report.turns:.0%}"
        )
        yield "usable replies" if talks else "usable turns", share + _counts(report.unusable)
    for role, used in report.roles.items():
        whose = f" of {role}" if role not in _PLAYING or len(report.roles) > 1 else ""
        calls = f", in {used.calls:,} call{'s' * (used.calls != 1)}" if whose else ""
        yield f"tokens{whose}", _tokens(used) + calls
        if used.cut_off:
            remedy = _token_limit(report, role)
            share = f"{used.cut_off:,} of {used.calls:,} replies"
            yield f"cut off{whose}", f"{share} stopped at the limit of tokens. Raise {remedy}."
    if report.roles:
        yield "cost", _cost(report)
    for role, names in report.dropped.items():
        yield (
            "dropped",
            one_line(f"{', '.join(names)}, which the model of the {role} does not take"),
        )
    if model.calls:
        spread = f"median {model.latency_p50:g} s, 95th percentile {model.latency_p95:g} s"
        yield "latency", f"{spread}; {model.calls:,} calls, {model.retries:,} retries"
    timing = f" in {seconds:,.1f} s" if seconds else ""
    yield "played", f"{report.turns:,} turns, {report.env_steps:,} steps{timing}"


def _tokens(used: RoleUsage) -> str:
    if used.unmetered == used.calls:
        return "unknown, as the server gives no usage"
    cached = f" ({used.cached_tokens:,} cached)" if used.cached_tokens else ""
    reasoning = f" ({used.reasoning_tokens:,} reasoning)" if used.reasoning_tokens else ""
    counted = f"{used.input_tokens:,} in{cached}, {used.output_tokens:,} out{reasoning}"
    return f"{counted}, and unknown for {used.unmetered:,} calls" if used.unmetered else counted


def _token_limit(report: Report, role: str) -> str:
    """Return the setting that bounds a role's replies."""
    settings = report.run.settings
    is_own = role in (POLICY, settings.agent)
    if "training" in (settings.policy_settings if is_own else settings.roles.get(role, {})):
        return "--trl max_completion_length"
    return "--max-tokens" if role in _PLAYING else "its max_tokens"


def _cost(report: Report) -> str:
    """Return the run's cost, with each role's, and with what is known to be missing from it."""
    parts = [dollars(report.cost)]
    if len(report.roles) > 1:
        each = (f"{role} {dollars(used.cost)}" for role, used in report.roles.items())
        parts.append(f"  ({one_line(', '.join(each))})")
    unpriced = [role for role, used in report.roles.items() if used.cost is None]
    if role := next((role for role in unpriced if not report.roles[role].unmetered), None):
        parts.append(f"; give {one_line(flag_for(POLICY if role == 'unknown' else role))}")
    if report.run.spent and not math.isclose(report.run.spent, report.cost or 0, rel_tol=1e-3):
        least = "at least " * (report.cost is None)
        parts.append(f"; this run has paid {least}{dollars(report.run.spent)}")
    return "".join(parts)


def _counts(counts: Counter[str]) -> str:
    listed = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
    return f"  ({one_line(listed)})" if listed else ""


def _achievements(report: Report) -> Table:
    rows = table("achievement", ">rate", ">95% interval", "")
    rows.columns[-1].style = "green"
    for name, rate in sorted(report.achievements.items(), key=lambda item: -item[1].value):
        interval = " to ".join(f"{end:6.1%}" for end in rate.ci95 or ())
        rows.add_row(one_line(name), f"{rate.value:.1%}", interval, "■" * round(rate.value * _BAR))
    return rows


def _failures(report: Report) -> Table:
    rows = table("failure", ">episodes", "the first", "its message")
    rows.columns[0].style = "red"
    rows.columns[0].no_wrap = rows.columns[2].no_wrap = True
    for cause, group in sorted(report.failures.items(), key=lambda item: -item[1].count):
        message = one_line(group.message)[:500]
        rows.add_row(one_line(cause), f"{group.count:,}", group.episode_id, message)
    return rows


def _episodes(report: Report) -> Table:
    rows = table("episode", ">return", ">turns", "status")
    for result in islice(report.results(), _LISTED_EPISODES):
        status = one_line(f"{result.status}: {result.ending}")
        rows.add_row(result.id, number(result.total_reward), f"{result.turns:,}", status)
    if (more := report.episodes - _LISTED_EPISODES) > 0:
        rows.add_row("...", "", "", f"--json lists the other {more:,}")
    return rows
