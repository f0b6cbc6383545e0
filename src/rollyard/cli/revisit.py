"""The commands that go back to stored episodes: `replay`, `fork` and `score`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rollyard.cli.flags import (
    ApiFlag,
    HistoryFlag,
    InferenceKeyFlag,
    InferenceUrlFlag,
    JsonFlag,
    JudgeFlag,
    JudgeKeyFlag,
    JudgeParallelFlag,
    JudgeUrlFlag,
    MaxCostFlag,
    ModelFlag,
    ParallelFlag,
    PriceFlag,
    RoleFlag,
    SecretFlag,
    StoreFlag,
    Subject,
    TemperatureFlag,
    ToolStyleFlag,
    YesFlag,
    flag,
    judge_of,
    open_store,
    role_policies,
    set_options,
    supervise,
)

if TYPE_CHECKING:
    from rollyard.rollout.replay import Difference

Text = str | None
Number = int | None

_LISTED = 20


def replay(
    subject: Subject,
    debug: Annotated[bool, flag("Open pdb where the environment raises.", "--pdb")] = False,
    secrets: SecretFlag = None,
    yes: YesFlag = False,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Play stored calls again, and name the first turn that differs."""
    supervise(restarts=not debug)
    from contextlib import nullcontext

    from rollyard.cli.asking import trusts
    from rollyard.cli.output import console, one_line, print_json, results_only
    from rollyard.rollout.replay import replay
    from rollyard.util.aio import run_blocking

    async def tally() -> tuple[int, list["Difference"]]:
        count, differences = 0, []
        async for difference in replay(open_store(store), subject, given, debug=debug, trust=trust):
            count += 1
            if difference:
                differences.append(difference)
        return count, differences

    given, trust = set_options(secrets), yes or trusts(open_store(store), subject)
    with nullcontext() if debug else results_only():
        count, differences = run_blocking(tally())
    if as_json:
        same = count - len(differences)
        print_json({"episodes": count, "same": same, "differences": [*map(asdict, differences)]})
    else:
        for difference in differences[:_LISTED]:
            console().print(one_line(str(difference)), soft_wrap=True)
        console().print(f"{count - len(differences):,} of {count:,} episodes replay identically.")
    raise typer.Exit(1 if differences else 0)


def fork(
    episode: Annotated[str, typer.Argument(metavar="EPISODE", help="Its id: RUN/SEED.")],
    turn: Annotated[int, flag("Keep this many of its turns.")],
    policy: Annotated[Text, flag("Who goes on: any policy that eval takes.")] = None,
    roles: RoleFlag = None,
    repeats: Annotated[int, typer.Option(help="How many times to go on.")] = 1,
    max_turns: Annotated[Number, flag("Truncate after this many turns in all.")] = None,
    parallel: ParallelFlag = None,
    run_id: Annotated[Text, flag("Name the new run; or resume it.")] = None,
    secrets: SecretFlag = None,
    yes: YesFlag = False,
    model: ModelFlag = None,
    inference_url: InferenceUrlFlag = None,
    inference_api_key: InferenceKeyFlag = None,
    temperature: TemperatureFlag = None,
    max_tokens: Annotated[int | None, flag("The most tokens in one reply.")] = None,
    history: HistoryFlag = None,
    tool_style: ToolStyleFlag = None,
    judge: JudgeFlag = None,
    judge_url: JudgeUrlFlag = None,
    judge_api_key: JudgeKeyFlag = None,
    api: ApiFlag = None,
    price: PriceFlag = None,
    max_cost: MaxCostFlag = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Go on from a turn with any policy, and report its value."""
    supervise()
    from rollyard.cli.asking import trusts
    from rollyard.cli.output import results_only
    from rollyard.cli.running import run_and_report
    from rollyard.policies.find import find_policy, find_roles
    from rollyard.runs.accounts import terms_of
    from rollyard.runs.fork import Fork
    from rollyard.runs.local import LocalExecutor
    from rollyard.runs.plan import Plan

    given: dict[str, Any] = {
        "model": model,
        "inference_url": inference_url,
        "api_key": inference_api_key,
        "temperature": temperature,
        "max_tokens": max_tokens,
        "history": history,
        "tool_style": tool_style,
    }
    if not (policy or model or roles):
        raise typer.BadParameter("say who goes on, such as random.", param_hint="--policy")
    opened_store, settings = open_store(store), {k: v for k, v in given.items() if v is not None}
    trust = yes or trusts(opened_store, episode)
    with results_only():
        point = Fork(opened_store, episode, turn, set_options(secrets), trust=trust)
        chosen = find_policy(policy, point.spec, settings, opened_store.episode)
        job = point.job(chosen, max_turns, find_roles(role_policies(roles), point.spec))
    terms = terms_of({"api": api, "price": price, "max_cost": max_cost})
    plan = Plan(seeds=point.seeds, repeats=repeats, parallel=parallel, run_id=run_id, terms=terms)
    run_and_report(
        LocalExecutor(job, judge_of(judge, judge_url, judge_api_key)), plan, opened_store, as_json
    )


def score(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The run to score.")],
    rubric: Annotated[Path, flag("FILE.toml, or FILE.py[:NAME].")],
    judge: JudgeFlag = None,
    judge_url: JudgeUrlFlag = None,
    judge_api_key: JudgeKeyFlag = None,
    judge_parallel: JudgeParallelFlag = None,
    api: ApiFlag = None,
    price: PriceFlag = None,
    max_cost: MaxCostFlag = None,
    run_id: Annotated[Text, flag("The new run's name. [default: RUN.RUBRIC]")] = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a stored run by a rubric, as a new run. The same command resumes."""
    from rollyard.cli.output import results_only
    from rollyard.cli.running import run_and_report
    from rollyard.core.rubric_file import load_rubric
    from rollyard.core.run_ids import as_run_id
    from rollyard.rollout.scoring import Scorer
    from rollyard.runs.accounts import terms_of
    from rollyard.runs.plan import Plan
    from rollyard.runs.rescore import StoredExecutor

    opened_store = open_store(store)
    with results_only():
        criteria, digest = load_rubric(str(rubric))
    scorer = Scorer(criteria, judge_of(judge, judge_url, judge_api_key, judge_parallel))
    plan = Plan(
        run_id=run_id
        or as_run_id(
            f"{run}.{rubric.name.replace('.py:', '.') if ':' in rubric.name else rubric.stem}"
        ),
        terms=terms_of({"api": api, "price": price, "max_cost": max_cost}),
    )
    run_and_report(
        StoredExecutor(opened_store, opened_store.run(run), scorer, digest),
        plan,
        opened_store,
        as_json,
    )
