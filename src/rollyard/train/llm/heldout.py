"""Evaluating a model during fine-tuning, on tasks or seeds that it does not train on."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace

from rollyard.core.errors import UsageError
from rollyard.core.policy import Policy
from rollyard.core.record import Estimate
from rollyard.core.seeds import Seeds
from rollyard.core.spec import EnvSpec
from rollyard.models.local.loading import LoadedModel
from rollyard.models.open import open_model
from rollyard.models.settings import ModelSettings
from rollyard.policies.find import find_roles, language_model
from rollyard.policies.language import LanguagePolicy
from rollyard.rollout.env_info import inspect_env
from rollyard.rollout.programs.program import Program
from rollyard.runs.evaluate import run_eval
from rollyard.runs.local import LocalExecutor
from rollyard.runs.plan import Plan
from rollyard.runs.worker import Job
from rollyard.train.llm.settings import Request
from rollyard.util.aio import run_blocking
from rollyard.util.json import JsonObject

USUAL_COUNT = 32
FIRST_SEED = 1_000_000


@dataclass(frozen=True)
class HeldOut:
    """A held-out evaluation: an ordinary run of the `hf:` policy, on the weights in memory."""

    request: Request
    spec: EnvSpec
    seeds: Seeds
    max_turns: int | None
    roles: Mapping[str, Policy]
    program: Program | None
    settings: JsonObject

    @staticmethod
    def of(
        request: Request,
        spec: EnvSpec,
        trained: Iterable[int],
        max_turns: int | None,
        roles: Mapping[str, str] = {},
        program: Program | None = None,
        **settings: object,
    ) -> "HeldOut":
        """Return the evaluation that a request asks for, after checking that it is held out.

        `trained` are seeds of `spec`. `settings` are the policy's. It plays the first seat that
        `roles` leaves, and the model that it started from plays any others, as a game against
        itself would show no gain.
        """
        found, count = run_blocking(inspect_env(spec)), request.eval_count or USUAL_COUNT
        tasks, settings = found.tasks, {"tool_style": request.tool_style, **settings}
        given = find_roles(roles, spec)
        if others := [seat for seat in found.briefings if seat not in given][1:]:
            given |= dict.fromkeys(others, language_model(f"hf:{request.model}", **settings))
        held = replace(spec, split=request.eval_split)
        apart = run_blocking(inspect_env(held)).tasks
        if tasks and apart:
            if request.eval_split is None:
                known = ", ".join(apart.splits) or "none"
                raise UsageError(f"name the tasks to hold out with --eval-split. Splits: {known}.")
            if {tasks.pick(seed).id for seed in trained} & {task.id for task in apart}:
                raise UsageError(
                    f"some tasks of split '{request.eval_split}' would be trained on, so they are "
                    "not held out. Train on episodes of another --split."
                )
            seeds = range(min(count, len(apart)))
        else:
            seeds = range(FIRST_SEED, FIRST_SEED + count)
            if any(seed in seeds for seed in trained):
                raise UsageError(f"seeds from {FIRST_SEED:,} on are held out. Train on lower ones.")
        return HeldOut(request, held, Seeds.of(seeds), max_turns, given, program, settings)

    def metrics(self, weights: LoadedModel, run_id: str) -> JsonObject:
        """Run the evaluation, and return its metrics."""
        given = {"provider": "hf", "model": weights.name, **self.settings}
        settings = ModelSettings.model_validate(given)
        policy = LanguagePolicy(settings, open_model(settings, weights=weights))
        job = Job(self.spec, policy, self.max_turns, program=self.program, given_roles=self.roles)
        executor = LocalExecutor(job, self.request.judge)
        remedy = f"remove it with `rollyard rm {run_id}`"
        plan = Plan(seeds=self.seeds, run_id=run_id, remedy=remedy)
        training = weights.model.training
        weights.model.eval()
        try:
            report = run_blocking(run_eval(executor, plan, self.request.store))
        finally:
            weights.model.train(training)
        usable = Estimate(report.usable_turns / report.turns) if report.turns else None
        failed = Estimate(report.failed) if report.failed else None
        metrics = {"return": report.returns, "usable": usable, "failed": failed}
        return {name: asdict(figure) for name, figure in metrics.items() if figure}
