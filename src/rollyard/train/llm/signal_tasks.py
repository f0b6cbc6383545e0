"""The tasks whose returns differ in a run, as seeds to train on."""

from dataclasses import replace

from rollyard.core.errors import UsageError
from rollyard.core.record import Settings
from rollyard.core.seeds import Seeds
from rollyard.core.spec import EnvSpec
from rollyard.rollout.env_info import inspect_env
from rollyard.stats.report import Report


async def signal_seeds(report: Report, spec: EnvSpec, trained: Settings) -> str:
    """Return the seeds in `spec` of the tasks that `show --by-task` finds to give signal.

    A seed counts within its split, so the tasks of a run on another are found by their ids.
    """
    run, tried = report.run.id, report.run.settings
    _check_same(run, "environment", tried.env, trained.env)
    _check_same(run, "set of options", tried.options, trained.options)
    then = (await inspect_env(replace(spec, split=tried.split))).tasks
    _check_same(run, "file of tasks", tried.data_hash, then.digest if then else None)
    if not (found := [task for task in report.by_task() if task.signal]):
        raise UsageError(
            f"no task of run '{run}' had returns that differ. Play each more than once, with "
            "--repeats; and if they still do not, begin with `finetune sft`."
        )
    if tried.split == trained.split:
        return str(Seeds.of([seed for task in found for seed in task.seeds]))
    ids, tasks = {task.task for task in found}, (await inspect_env(spec)).tasks or ()
    if seeds := [seed for seed, task in enumerate(tasks) if task.id in ids]:
        return str(Seeds.of(seeds))
    raise UsageError(
        f"no task that gives signal in run '{run}' is of split '{trained.split}', which would be "
        f"trained on. Give a run of `eval --split {trained.split}`, or another --split."
    )


def _check_same(run: str, what: str, tried: object, trained: object) -> None:
    if tried != trained:
        raise UsageError(
            f"run '{run}' is of another {what}, where its seeds mean other tasks. Give a run of "
            "those that are to be trained on."
        )
