"""One episode, turn by turn."""

import json
import sys
from textwrap import indent

from rich.console import Console

from rollyard.cli.output import console, number, one_line, printable
from rollyard.core.model import POLICY, Exchange
from rollyard.core.record import Episode, Turn
from rollyard.core.step import FileChanges, Step
from rollyard.exports.episodes import episode_line
from rollyard.models.view import View


def print_episode(episode: Episode, as_json: bool) -> None:
    if as_json:
        sys.stdout.writelines(piece.decode() for piece in episode_line(episode))
        return
    out = console()
    for name, start in episode.starts.items():
        _section(out, f"instructions of {name}", start.briefing.instructions)
        _section(out, f"opening of {name}", start.opening.text)
    if episode.briefing and not episode.starts:
        _section(out, "instructions", episode.briefing.instructions)
    if episode.opening and not episode.starts:
        _section(out, "opening", episode.opening.text)
    _print_said(out, episode.opening_exchanges)
    for position, turn in enumerate(episode.turns, 1):
        out.print(f"turn {position}" + (f", {turn.agent}" if turn.agent else ""), style="bold")
        _print_turn(out, turn)
    if later := [each for each in episode.last_exchanges if each.maker != "judge"]:
        out.print("after the last turn", style="bold")
        _print_said(out, later)
    if episode.last_files and episode.last_files.diff:
        out.print("files changed at the end", style="bold")
        _print_diff(out, episode.last_files)
    reference = episode.reference if episode.last_files else None
    if isinstance(reference, dict) and reference.get("verifier"):
        _section(out, "verifier", str(reference["verifier"]).rstrip())
    print_outcome(out, episode)


def print_outcome(out: Console, episode: Episode) -> None:
    result = episode.result
    if episode.verdicts:
        lines = (
            (f"turn {each.turn}, " if each.turn else "")
            + f"{each.criterion}: {each.score:g} {each.reason}"
            for each in episode.verdicts
        )
        _section(out, "rubric", "\n".join(lines))
    if episode.program_log:
        _section(out, "the program's standard error", episode.program_log.rstrip())
    if result.failure:
        _section(out, "failure", f"{result.failure.traceback}{result.failure.message}")
    facts = [f"{result.status} ({result.ending})", f"return {number(result.total_reward)}"]
    facts += [f"{name} {number(value)}" for name, value in result.returns.items()]
    if result.task_id is not None:
        facts.append(f"task {result.task_id}")
    if result.final_reward:
        facts.append(f"final reward {number(result.final_reward)}")
    if result.forfeited_turns:
        facts.append(f"{result.forfeited_turns:,} turns forfeited")
    facts += result.warnings
    facts += [f"{name} {number(value)}" for name, value in result.metrics.items()]
    _section(out, result.id, ", ".join(facts))


def _print_turn(out: Console, turn: Turn) -> None:
    decision = turn.decision
    _print_said(out, turn.player_exchanges, decision.reply)
    asked = [each for each in turn.exchanges if each.maker != "player"]
    moves = [f"{c.tool}({json.dumps(c.arguments, ensure_ascii=False)})" for c in decision.calls]
    moves = moves or ([] if decision.reply is None else [decision.reply])
    for position, move in enumerate(moves):
        _text(out, move, "  > ", "cyan")
        if not position:
            _print_said(out, asked)
        if position < len(turn.steps):
            print_step(out, turn.steps[position])
    if decision.unusable:
        _text(out, f"unusable: {decision.unusable}", "  ", "red")
    for step in turn.steps[len(moves) :]:
        _print_said(out, asked)
        print_step(out, step)


def _print_said(out: Console, exchanges: list[Exchange], reply: str | None = None) -> None:
    """Print what each model said, unless it is just the `reply` that is printed anyway."""
    for exchange in exchanges:
        own, view = exchange.maker == "player", View(exchange)
        margin = "  | " if exchange.role == POLICY else f"  {one_line(exchange.agent)} | "
        if exchange.error:
            _text(out, f"the call of {exchange.agent} failed: {exchange.error}", "  ", "red")
        elif (said := view.reply.text if view.reply else "") and not (own and said == reply):
            _text(out, said, margin, "dim")
        if view.stop_reason == "length":
            _text(out, "(cut off at its limit of tokens)", margin, "red")


def print_step(out: Console, step: Step) -> None:
    _text(out, step.observation.text, "  ")
    _print_diff(out, step.files)
    for name, seen in (step.told or {}).items():
        _text(out, seen.text, f"  to {name}: ", "dim")
    if step.reward or step.rewards or step.achievements:
        paid = [f"{name} {each:+g}" for name, each in (step.rewards or {}).items()]
        gains = "reward " + ", ".join((*(paid or [f"{step.reward:+g}"]), *step.achievements))
        _text(out, gains, "  ", "green" if step.reward >= 0 else "red")


def _print_diff(out: Console, files: FileChanges | None) -> None:
    for line in files.diff.split("\n") if files and files.diff else ():
        _text(out, line, "    ", {"+": "green", "-": "red"}.get(line[:1], "dim"))


def _section(out: Console, title: str, text: str) -> None:
    out.print(one_line(title), style="bold")
    _text(out, text, "  ")


def _text(out: Console, text: str, margin: str, style: str | None = None) -> None:
    out.print(indent(printable(text), margin), style=style, soft_wrap=True)
