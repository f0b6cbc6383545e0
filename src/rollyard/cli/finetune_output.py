"""A fine-tuning's progress and its report, for people and as JSON."""

import shlex
from statistics import fmean

from rich.table import Table

from rollyard.cli.output import console, number, one_line, print_json, table, with_interval
from rollyard.cli.step_bar import StepBar
from rollyard.core.record import Estimate
from rollyard.util.json import JsonObject

_COUNTS = {
    "episodes": "episodes",
    "conversations": "conversations",
    "tokens": "tokens",
    "tokens_with_loss": "tokens with loss",
    "groups": "groups",
    "equal_groups": "groups with equal rewards",
}
_PROBLEMS = {
    "too_long": "too long",
    "rerun": "played again after a fault",
    "crashed": "crashed a tool",
    "lost": "lost to faults",
}
_SHARES = {
    "unusable": "unusable",
    "cut_off": "cut off",
    "equal_groups": "no signal",
    "same_calls": "same calls",
    "crashed": "crashed",
}
_MOST_ROWS = 10


class FinetuneProgress(StepBar):
    """A progress bar that is fed a fine-tuning's events."""

    def add(self, event: JsonObject, planned: int) -> None:
        if event["event"] == "evaluation":
            figures = (_figure(name, each["value"]) for name, each in event["figures"].items())
            self.say(f"held out, {event['after']}: {', '.join(figures)}")
            if "warning" in event:
                self.say(f"warning: {event['warning']}")
        elif event["event"] == "update":
            shown = (
                f"{name} {number(event[name])}" for name in ("loss", "return") if name in event
            )
            state = ", ".join([f"{event['steps']:,}/{planned:,} steps", *shown])
            self.advance(state, event["steps"], planned)


def print_finetuning(report: JsonObject, as_json: bool) -> None:
    if as_json:
        print_json(report)
        return
    out, facts = console(), table("", ">")
    facts.add_row("steps", f"{report['steps']:,}")
    facts.add_row("minutes", number(report["seconds"] / 60))
    for name, words in (_COUNTS | _PROBLEMS).items():
        if report.get(name) or (name in report and name in _COUNTS):
            facts.add_row(words, f"{report[name]:,}")
    out.print(facts)
    if updates := [each for each in report.get("updates", ()) if "same_calls" in each]:
        out.print()
        out.print(_steps_table(updates))
    if report["evaluations"]:
        out.print()
        out.print(_evaluations_table(report["evaluations"]))
    for each in [each for each in report["evaluations"] if "warning" in each][:1]:
        out.print(one_line(f"Warning at {each['after']}: {each['warning']}"), soft_wrap=True)
    runs = ", and then run ".join(report.get("run_ids", ()))
    episodes = f"Its episodes are run {runs}. " if runs else ""
    policy = shlex.quote(f"hf:{report['model']}")
    out.print(one_line(f"{episodes}To play it, give: --policy {policy}"), soft_wrap=True)


def _figure(name: str, value: float) -> str:
    return f"{value:,.0f} failed" if name == "failed" else f"{name} {number(value)}"


def _evaluations_table(evaluations: list[JsonObject]) -> Table:
    """Return the held-out evaluations, with a column of failed episodes if there are any."""
    failures = ["failed"] * any("failed" in each["figures"] for each in evaluations)
    rows = table(">step", "held-out return", ">usable", *(f">{f}" for f in failures), "run")
    for each in evaluations:
        mean, usable = (each["figures"].get(name) for name in ("return", "usable"))
        cells = [mean and with_interval(Estimate(**mean)), usable and f"{usable['value']:.0%}"]
        cells += (f"{each['figures'].get(name, {}).get('value', 0):,.0f}" for name in failures)
        rows.add_row(f"{each['steps']:,}", *(cell or "-" for cell in cells), each["run_id"])
    return rows


def _steps_table(updates: list[JsonObject]) -> Table:
    """Return GRPO's metrics, as means over spans of steps."""
    names = [name for name in _SHARES if name != "crashed" or any(u.get(name) for u in updates)]
    rows = table(">steps", ">return", *(f">{_SHARES[name]}" for name in names))
    size = -(-len(updates) // _MOST_ROWS)
    for span in (updates[at : at + size] for at in range(0, len(updates), size)):
        steps = "-".join(dict.fromkeys(f"{each['steps']:,}" for each in (span[0], span[-1])))
        shares = (f"{fmean(each.get(name, 0) for each in span):.0%}" for name in names)
        rows.add_row(steps, number(fmean(each["return"] for each in span)), *shares)
    return rows
