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
class _ProfileStats:
    """The episodes that were played on one map profile."""

    seeds: dict[int, list[dict[str, float]]] = field(default_factory=dict)
    """The metrics of each episode that did not fail."""
    actions: Counter[str] = field(default_factory=Counter)
    endings: Counter[str] = field(default_factory=Counter)

    def mean(self, metric: str, trials: Trials) -> Estimate:
        """Return a metric's mean. A seed's repeats count as one, as they are not independent."""
        return trials.mean([fmean(each[metric] for each in seed) for seed in self.seeds.values()])

    def survival(self, trials: Trials) -> Estimate:
        return self.mean("survived", trials).within(0, 1)


async def evaluate(options: Options, trials: Trials) -> list[Table]:
    """Return the tables of survival, behaviour, directive lift and claims for a run."""
    arms = {"sampled": _stats_by_profile(trials.results(), options)}
    if greedy := await trials.play_greedily():
        arms["greedy"] = _stats_by_profile(greedy, options)
    tables = [
        table for arm, by_profile in arms.items() for table in _of_arm(arm, by_profile, trials)
    ]
    without = await trials.play(_COMMAND_SEEDS, probe="none")
    if without is None:
        return [*tables, _parser(trials), _claims(options, trials, arms, None)]
    lift = await _lift(trials, without)
    heeded = _heeded(trials, without, await trials.play(_COMMAND_SEEDS, probe="commands"))
    return [*tables, lift, heeded, _parser(trials), _claims(options, trials, arms, lift)]


def _stats_by_profile(results: Iterable[Result], options: Options) -> dict[str, _ProfileStats]:
    found: defaultdict[str, _ProfileStats] = defaultdict(_ProfileStats)
    for result in results:
        stats = found[options.map_profiles[result.seed % len(options.map_profiles)]]
        ending, metrics = _ending(result, options.max_steps), result.metrics
        stats.endings[ending] += 1
        if result.total_reward is not None:
            values = metrics | {"return": result.total_reward, "survived": ending == "survived"}
            stats.seeds.setdefault(result.seed, []).append(values)
            chosen = (name for name in metrics if name.startswith("_chose_"))
            stats.actions.update({name.removeprefix("_chose_"): metrics[name] for name in chosen})
    return {name: found[name] for name in profiles.NAMES if name in found}


def _ending(result: Result, max_steps: int) -> str:
    """Return how an episode ended. Stopping early is not survival, or giving up would win."""
    if result.total_reward is None:
        return "failed"
    if cause := int(result.metrics["_cause"]):
        return names(Cause)[cause]
    return "survived" if result.metrics["length"] >= max_steps else "stopped early"


def _of_arm(arm: str, by_profile: dict[str, _ProfileStats], trials: Trials) -> Iterator[Table]:
    """Yield the tables of one way of playing: sampled, or greedy."""
    survival_rows: list[list[Cell]] = []
    ending_rows: list[list[Cell]] = []
    behaviour_rows: list[list[Cell]] = []
    for name, stats in by_profile.items():
        endings = ", ".join(f"{count} {how}" for how, count in stats.endings.most_common())
        ending_rows.append([name, stats.endings.total(), endings])
        if stats.seeds:
            length = round(stats.mean("length", trials).value)
            survival_rows.append(
                [name, stats.survival(trials), stats.mean("return", trials), length]
            )
            behaviour_rows.append(
                [name, *(stats.mean(each, trials).value for each in _COLUMNS.values())]
            )
    columns = ("profile", "survival", "return", "length")
    yield Table(arm, f"Survival, {arm}", columns, survival_rows, rates=("survival",))
    yield Table(
        f"{arm}_endings", f"Endings, {arm}", ("profile", "episodes", "endings"), ending_rows
    )
    title, rates = f"Behaviour, {arm}", ("known", "commonest")
    yield Table(f"{arm}_behaviour", title, ("profile", *_COLUMNS), behaviour_rows, rates)
    action_rows: list[list[Cell]] = [
        [name, _action_shares(stats.actions)] for name, stats in by_profile.items()
    ]
    yield Table(f"{arm}_actions", f"Actions, {arm}", ("profile", "shares"), action_rows)


def _action_shares(actions: Counter[str]) -> dict[str, float]:
    return {name: count / actions.total() for name, count in actions.most_common()}


def _pairs(
    without: Sequence[Result], told: Sequence[Result], mode: str
) -> list[tuple[float, float]]:
    both = (pair for pair in zip(without, told, strict=False) if not any(r.failure for r in pair))
    return [(a.metrics[f"_outcome_{mode}"], b.metrics[f"_outcome_{mode}"]) for a, b in both]


async def _lift(trials: Trials, without: Sequence[Result]) -> Table:
    """Return the table of how far each directive moves its outcome, against no directive."""
    rows: list[list[Cell]] = []
    for mode in names(Mode)[1:]:
        pairs = _pairs(without, await trials.play(_LIFT_SEEDS, probe=mode) or (), mode)
        gain = trials.gain(pairs) if pairs else None
        passes = bool(gain and gain.ci95 and gain.ci95[0] > 0)
        rows.append([mode, _OUTCOMES[mode], len(pairs), gain, passes])
    title = f"Directive lift: the outcome over {TRIAL} steps, less that without the directive"
    return Table("lift", title, ("mode", "outcome", "pairs", "lift", "passes"), rows)


def _heeded(trials: Trials, without: Sequence[Result], told: Sequence[Result] | None) -> Table:
    """Return the table of how often a plain command moved its outcome the right way."""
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
    options: Options, trials: Trials, arms: dict[str, dict[str, _ProfileStats]], lift: Table | None
) -> Table:
    """Return the table that says what help the policy had, and what it achieved."""
    settings = trials.run.settings
    origin = settings.policy_settings.get("origin") or {}
    body = settings.policy_settings.get("steer", settings.policy)
    shortcuts = [each.name.lower() for each in Intent if each <= Intent.FOLLOW_DIRECTIVE]
    offered = [name for name in shortcuts if Intent[name.upper()] in options.intents]
    offered = offered if options.actions == "motor" else []
    aids = _aids(origin.get("options", ()))
    uses_of_teacher = {
        "it is the policy": body == "scripted",
        "cloned from": origin.get("cloned"),
        "through shortcuts": offered,
        "through the guard": options.survival_guard,
        f"in training, through {' and '.join(aids)}": aids,
    }
    teacher = [use for use, applies in uses_of_teacher.items() if applies]
    rows: list[list[Cell]] = [
        ["from_random_weights", bool(origin) and not origin["cloned"]],
        ["teacher", "; ".join(teacher) or "not used"],
        ["survival_guard", "on" if options.survival_guard else "off"],
        ["shortcuts", ", ".join(offered) or "masked"],
    ]
    if changed := _changed(options):
        rows.append(["changed_options", ", ".join(changed)])
    for arm, by_profile in arms.items():
        rates = {name: each.survival(trials) for name, each in by_profile.items() if each.seeds}
        if rates:
            worst = min(rates, key=lambda name: rates[name].value)
            scope = f"over {options.max_steps:,} steps"
            offer = profiles.USUAL if rates.keys() <= {*profiles.USUAL} else profiles.NAMES
            scope += f"; {len(rates)} of {len(offer)} profiles played"
            rows.append([f"lowest_survival_{arm}", f"{_percent(rates[worst])} on {worst}, {scope}"])
        if failed := sum(each.endings["failed"] for each in by_profile.values()):
            rows.append([f"failed_{arm}", f"{failed:,}, left out of every figure"])
    if "greedy" not in arms and lift:
        rows.append(["greedy", "the policy has no greedy form of its own"])
    failing = [str(row[0]) for row in lift.rows if not row[-1]] if lift else None
    told = "all modes pass" if failing == [] else f"no clear lift for {', '.join(failing or ())}"
    rows.append(["directives", told if lift else "not tried; --trials plays the probes"])
    return Table("claims", "What this result may claim", ("claim", "value"), rows)


def _changed(options: Options) -> list[str]:
    """Return the options that differ from their defaults, less those with their own claim."""
    claimed = ("map_profiles", "max_steps", "survival_guard", "forbid_")
    values = ((each, getattr(options, each.name)) for each in fields(Options))
    return [
        f"{each.name}={json.dumps(value)}"
        for each, value in values
        if value != each.default and not each.name.startswith(claimed)
    ]


def _aids(stages: Iterable[dict[str, object]]) -> list[str]:
    """Return what helped in any stage of a network's training."""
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
