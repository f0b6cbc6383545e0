"""The whole evaluation of a policy, and what its result may claim."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from statistics import fmean

from rollyard.core.evaluation import Cell, Table, Trials
from rollyard.core.record import Estimate, Result
from rollyard.envs.terrarium.commands import commands
from rollyard.envs.terrarium.engine import profiles
from rollyard.envs.terrarium.engine.rules import Cause, Intent, Mode, names
from rollyard.envs.terrarium.options import Options
from rollyard.envs.terrarium.parser import parse

LEAD_IN, TRIAL = 24, 32
"""The ticks of a probe before its directive, and with it."""
_LIFT_SEEDS, _COMMAND_SEEDS = range(96), range(320)
"""Command `n` is given on seed `n`."""
_OUTCOMES = {
    "approach_user": "steps from the user, negated",
    "avoid": "steps from the user",
    "play_near": "share of ticks moving near the user",
    "seek_food": "food level",
    "seek_water": "water level",
    "hide": "share of ticks hidden in cover",
    "rest": "share of ticks resting",
    "explore": "new cells seen a tick",
    "return_home": "steps from home, negated",
}
_COLUMNS = {
    "visited": "visited_count",
    "known": "known_world_fraction",
    "health": "final_health",
    "pressure": "final_pressure",
    "entropy": "action_entropy",
    "commonest": "commonest_action_share",
}


@dataclass
class _Tally:
    """Of the episodes on one profile."""

    seeds: dict[int, list[dict[str, float]]] = field(default_factory=dict)
    """The figures of each episode that did not fail."""
    actions: Counter[str] = field(default_factory=Counter)
    endings: Counter[str] = field(default_factory=Counter)

    def mean(self, figure: str, trials: Trials) -> Estimate:
        """A seed's repeats count as one value, as they are not independent."""
        return trials.mean([fmean(each[figure] for each in seed) for seed in self.seeds.values()])

    def survival(self, trials: Trials) -> Estimate:
        return self.mean("survived", trials).within(0, 1)


async def evaluate(options: Options, trials: Trials) -> list[Table]:
    arms = {"sampled": _tallies(trials.results(), options)}
    if greedy := await trials.play_greedily():
        arms["greedy"] = _tallies(greedy, options)
    tables = [table for arm, tallies in arms.items() for table in _of_arm(arm, tallies, trials)]
    without = await trials.play(_COMMAND_SEEDS, probe="none")
    if without is None:
        return [*tables, _parser(trials), _claims(options, trials, arms, None)]
    lift = await _lift(trials, without)
    heeded = _heeded(trials, without, await trials.play(_COMMAND_SEEDS, probe="commands"))
    return [*tables, lift, heeded, _parser(trials), _claims(options, trials, arms, lift)]


def _tallies(results: Iterable[Result], options: Options) -> dict[str, _Tally]:
    found: defaultdict[str, _Tally] = defaultdict(_Tally)
    for result in results:
        tally = found[options.map_profiles[result.seed % len(options.map_profiles)]]
        ending, metrics = _ending(result, options.max_steps), result.metrics
        tally.endings[ending] += 1
        if result.total_reward is not None:
            figures = metrics | {"return": result.total_reward, "survived": ending == "survived"}
            tally.seeds.setdefault(result.seed, []).append(figures)
            chosen = (name for name in metrics if name.startswith("_chose_"))
            tally.actions.update({name.removeprefix("_chose_"): metrics[name] for name in chosen})
    return {name: found[name] for name in profiles.NAMES if name in found}


def _ending(result: Result, max_steps: int) -> str:
    """To stop before the end is not to survive, or a policy that gave up would score best."""
    if result.total_reward is None:
        return "failed"
    if cause := int(result.metrics["_cause"]):
        return names(Cause)[cause]
    return "survived" if result.metrics["length"] >= max_steps else "stopped early"


def _of_arm(arm: str, tallies: dict[str, _Tally], trials: Trials) -> Iterator[Table]:
    fates: list[list[Cell]] = []
    ends: list[list[Cell]] = []
    ways: list[list[Cell]] = []
    for name, tally in tallies.items():
        endings = ", ".join(f"{count} {how}" for how, count in tally.endings.most_common())
        ends.append([name, tally.endings.total(), endings])
        if tally.seeds:
            length = round(tally.mean("length", trials).value)
            fates.append([name, tally.survival(trials), tally.mean("return", trials), length])
            ways.append([name, *(tally.mean(each, trials).value for each in _COLUMNS.values())])
    columns = ("profile", "survival", "return", "length")
    yield Table(arm, f"Survival, {arm}", columns, fates, rates=("survival",))
    yield Table(f"{arm}_endings", f"Endings, {arm}", ("profile", "episodes", "endings"), ends)
    title, rates = f"Behaviour, {arm}", ("known", "commonest")
    yield Table(f"{arm}_behaviour", title, ("profile", *_COLUMNS), ways, rates)
    spreads: list[list[Cell]] = [[name, _spread(tally.actions)] for name, tally in tallies.items()]
    yield Table(f"{arm}_actions", f"Actions, {arm}", ("profile", "shares"), spreads)


def _spread(actions: Counter[str]) -> dict[str, float]:
    return {name: count / actions.total() for name, count in actions.most_common()}


def _pairs(
    without: Sequence[Result], told: Sequence[Result], mode: str
) -> list[tuple[float, float]]:
    both = (pair for pair in zip(without, told, strict=False) if not any(r.failure for r in pair))
    return [(a.metrics[f"_outcome_{mode}"], b.metrics[f"_outcome_{mode}"]) for a, b in both]


async def _lift(trials: Trials, without: Sequence[Result]) -> Table:
    rows: list[list[Cell]] = []
    for mode in names(Mode)[1:]:
        pairs = _pairs(without, await trials.play(_LIFT_SEEDS, probe=mode) or (), mode)
        gain = trials.gain(pairs) if pairs else None
        passes = bool(gain and gain.ci95 and gain.ci95[0] > 0)
        rows.append([mode, _OUTCOMES[mode], len(pairs), gain, passes])
    title = f"Directive lift: the outcome over {TRIAL} steps, less that without the directive"
    return Table("lift", title, ("mode", "outcome", "pairs", "lift", "passes"), rows)


def _heeded(trials: Trials, without: Sequence[Result], told: Sequence[Result] | None) -> Table:
    passed: defaultdict[str, list[float]] = defaultdict(list)
    for command, *pair in zip(commands(), without, told or (), strict=False):
        for before, after in _pairs(pair[:1], pair[1:], command.mode):
            for split in ("all", str(command.split)):
                passed[split].append(after > before)
    rows: list[list[Cell]] = [
        [s, len(each), trials.mean(each)] for s, each in sorted(passed.items())
    ]
    title = "Commands after which the outcome moved the right way"
    return Table("commands", title, ("split", "commands", "pass_rate"), rows, rates=("pass_rate",))


def _parser(trials: Trials) -> Table:
    right = [
        parse(each.command) == Mode[each.mode.upper()] for each in commands().split("held_out")
    ]
    title = "The built-in parser, on model-labelled commands held out from its design"
    row: list[Cell] = ["held_out", len(right), trials.mean(right)]
    return Table("parser", title, ("split", "commands", "right"), [row], rates=("right",))


def _claims(
    options: Options, trials: Trials, arms: dict[str, dict[str, _Tally]], lift: Table | None
) -> Table:
    settings = trials.run.settings
    origin = settings.policy_settings.get("origin") or {}
    body = settings.policy_settings.get("steer", settings.policy)
    shortcuts = [each.name.lower() for each in Intent if each <= Intent.FOLLOW_DIRECTIVE]
    offered = [name for name in shortcuts if Intent[name.upper()] in options.intents]
    offered = offered if options.actions == "motor" else []
    aids = _aids(origin.get("options", ()))
    teacher = [
        *["it is the policy"] * (body == "scripted"),
        *["cloned from"] * bool(origin.get("cloned")),
        *["through shortcuts"] * bool(offered),
        *["through the guard"] * options.survival_guard,
        *[f"in training, through {' and '.join(aids)}"] * bool(aids),
    ]
    rows: list[list[Cell]] = [
        ["from_random_weights", bool(origin) and not origin["cloned"]],
        ["teacher", "; ".join(teacher) or "not used"],
        ["survival_guard", "on" if options.survival_guard else "off"],
        ["shortcuts", ", ".join(offered) or "masked"],
    ]
    if changed := _changed(options):
        rows.append(["changed_options", ", ".join(changed)])
    for arm, tallies in arms.items():
        rates = {name: each.survival(trials) for name, each in tallies.items() if each.seeds}
        if rates:
            worst = min(rates, key=lambda name: rates[name].value)
            scope = f"over {options.max_steps:,} steps"
            scope += f"; {len(rates)} of {len(profiles.NAMES)} profiles played"
            rows.append([f"lowest_survival_{arm}", f"{_percent(rates[worst])} on {worst}, {scope}"])
        if failed := sum(each.endings["failed"] for each in tallies.values()):
            rows.append([f"failed_{arm}", f"{failed:,}, left out of every figure"])
    if "greedy" not in arms and lift:
        rows.append(["greedy", "the policy has no greedy form of its own"])
    failing = [str(row[0]) for row in lift.rows if not row[-1]] if lift else None
    told = "all modes pass" if failing == [] else f"no clear lift for {', '.join(failing or ())}"
    rows.append(["directives", told if lift else "not tried; --trials plays the probes"])
    return Table("claims", "What this result may claim", ("claim", "value"), rows)


def _changed(options: Options) -> list[str]:
    """They may make the world easier. Those that have a claim of their own are left out."""
    claimed = ("map_profiles", "max_steps", "survival_guard", "forbid_")
    values = ((each, getattr(options, each.name)) for each in fields(Options))
    return [
        f"{each.name}={json.dumps(value)}"
        for each, value in values
        if value != each.default and not each.name.startswith(claimed)
    ]


def _aids(stages: Iterable[dict[str, object]]) -> list[str]:
    """What helped in any stage of a network's training."""
    used = {
        "the guard": any(each.get("survival_guard") for each in stages),
        "shortcuts": any(
            each.get(name) is False and each.get("actions") != "primitive"
            for each in stages
            for name in ("forbid_survive", "forbid_follow_directive")
        ),
    }
    return [name for name, was in used.items() if was]


def _percent(rate: Estimate) -> str:
    low, high = rate.ci95 or (0, 1)
    return f"{rate.value:.0%} ({low:.0%} to {high:.0%})"
