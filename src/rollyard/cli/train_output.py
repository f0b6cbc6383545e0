"""Recipes, a training's progress, its report and its estimate, for people and as JSON."""

import shlex
from collections import deque

from rollyard.cli.output import console, number, one_line, print_json, table
from rollyard.cli.step_bar import StepBar
from rollyard.train.report import tables_of
from rollyard.train.rl.recipe_loader import Trial, members_of, shipped
from rollyard.util.json import JsonObject


def print_recipes(as_json: bool) -> None:
    found = {name: members_of(name, {})[0].recipe for name in shipped()}
    if as_json:
        print_json({name: recipe.model_dump() for name, recipe in found.items()})
        return
    rows = table("recipe", "env", ">steps", "about")
    for name, recipe in found.items():
        rows.add_row(name, recipe.env, f"{recipe.planned_steps:,}", recipe.about)
    console().print(rows)


def print_training(report: JsonObject, as_json: bool) -> None:
    if as_json:
        print_json(report)
        return
    out, members = console(), report["members"]
    for title, headings, cells in tables_of(report):
        rows = table("", *(f">{each}" for each in headings[1:]))
        for row in cells:
            rows.add_row(*map(one_line, row))
        out.print(one_line(title), style="bold")
        out.print(rows)
        out.print()
    policy = report["folder"] + (f"/{members[0]['name']}" if len(members) > 1 else "")
    playing = shlex.join(["rollyard", "eval", members[0]["env"], "--policy", policy])
    then = f"To play it: {playing}" if report["finished"] else "To go on, run the same command."
    out.print(f"The report is {report['folder']}/report.md. {then}", soft_wrap=True)


def print_estimate(found: JsonObject, as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    rows, total = table("part", ">minutes", ">share"), found["hours"] * 3600
    for part, seconds in found["seconds"].items():
        rows.add_row(part, number(seconds / 60), f"{seconds / total:.0%}")
    rows.add_row("in all", number(total / 60), "", style="bold")
    cost = "" if found["cost"] is None else f", costing {number(found['cost'])}"
    pace = f"{found['steps']:,} steps at {found['steps_per_second']:,.0f} a second"
    console().print(f"The network reads {'; '.join(found['observations'])}.\n")
    console().print(rows)
    console().print(f"\n{pace}: {number(found['hours'])} hours{cost}.")


class TrainingProgress(StepBar):
    """A progress bar that is fed a training's events."""

    def __init__(self, *, detached: bool = False) -> None:
        super().__init__()
        self._detached = detached
        self._returns: deque[tuple[float, int]] = deque(maxlen=20)

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        """Stop the bar. A detached training goes on after Ctrl-C, so is not said to stop."""
        super().__exit__(None if self._detached else kind, *rest)

    def add(self, trial: Trial, event: JsonObject) -> None:
        if event["event"] == "evaluation":
            self._returns.clear()
            if "observations" in event:
                self.say(f"{trial.name} reads {event['observations']}")
            for how, key in (("", "figures"), (", greedy", "greedy")):
                shown = {k: v["value"] for k, v in event.get(key, {}).items() if "/" not in k}
                if figures := ", ".join(f"{name} {number(each)}" for name, each in shown.items()):
                    self.say(f"{trial.name}, {event['after']}{how}: {figures}")
            return
        state = f"{trial.name}: {self._state(trial, event)}"
        self.advance(state, event["steps"], trial.recipe.planned_steps or None)

    def _state(self, trial: Trial, event: JsonObject) -> str:
        if event["event"] == "cloning":
            return f"cloning, epoch {event['epoch']}, {event['accuracy']:.0%} of actions right"
        if event["episodes"]:
            self._returns.append((event["return"] * event["episodes"], event["episodes"]))
        recipe, sums = trial.recipe, [*map(sum, zip(*self._returns, strict=True))]
        pace = recipe.envs * recipe.rollout / sum(event["split"].values())
        mean = number(sums[0] / sums[1]) if sums else "-"
        return f"{event['steps']:,}/{recipe.planned_steps:,} steps, {pace:,.0f}/s, return {mean}"
