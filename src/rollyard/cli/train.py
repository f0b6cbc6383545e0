"""`rollyard train`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollyard.cli.deploy import DryRunFlag, PipFlag
from rollyard.cli.flags import JsonFlag, RayFlag, StoreFlag, flag, open_store, pairs, set_options

if TYPE_CHECKING:
    from rollyard.cloud.train.launcher import ModalLauncher

_MODAL_THREADS, _MODAL_MEMORY = 4, 4096


def train(
    recipe: Annotated[
        str | None,
        typer.Argument(
            metavar="RECIPE|FILE.toml|ENV",
            help="With none, the recipes are listed. An environment gets the usual settings.",
        ),
    ] = None,
    out: Annotated[
        Path | None, flag("The training's folder. [default: trained/RECIPE]", metavar="DIR")
    ] = None,
    changes: Annotated[
        list[str] | None,
        flag("A setting, or an option of the environment.", "--set", metavar="KEY=VALUE"),
    ] = None,
    sweep: Annotated[
        list[str] | None, flag("Train for each of these values.", metavar="KEY=A,B")
    ] = None,
    parent: Annotated[
        Path | None, flag("Start from this network.", "--from", metavar="CHECKPOINT")
    ] = None,
    max_minutes: Annotated[float | None, flag("Stop after this long, ready to resume.")] = None,
    estimate: Annotated[bool, flag("Only measure, and project the time.", "--estimate")] = False,
    price_per_hour: Annotated[float | None, flag("For the estimate's cost.")] = None,
    device: Annotated[str | None, flag("Such as cpu or cuda:1. [default: cuda, if there]")] = None,
    threads: Annotated[
        int | None,
        typer.Option(
            help="Cores for each network. [default: all; 1 on Ray; 4 on Modal]", min=1, max=1024
        ),
    ] = None,
    ray: RayFlag = None,
    ray_gpus: Annotated[float | None, flag("The GPUs that each network asks Ray for.")] = None,
    modal: Annotated[bool, flag("Train on Modal, and fetch the work.", "--modal")] = False,
    gpu: Annotated[
        str | None, flag("A GPU of Modal's, such as L4. [default: none]", metavar="NAME")
    ] = None,
    secret: Annotated[list[str] | None, flag("A secret of Modal's.", metavar="NAME")] = None,
    pip: PipFlag = None,
    detach: Annotated[bool, flag("Leave it to Modal, and fetch it later.", "--detach")] = False,
    dry_run: DryRunFlag = False,
    tensorboard: Annotated[bool, flag("Also write TensorBoard's logs.", "--tensorboard")] = False,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a network by cloning and recurrent PPO. The same command resumes."""
    from rollyard.cli import deploy_output, train_output
    from rollyard.cli.output import results_only
    from rollyard.core.errors import needing
    from rollyard.train.rl.api import default_folder
    from rollyard.train.rl.recipe_loader import swept
    from rollyard.util.machine import cores

    if recipe is None:
        train_output.print_recipes(as_json)
        return
    _check_amounts(max_minutes=max_minutes, price_per_hour=price_per_hour, ray_gpus=ray_gpus)
    if ray is None:
        _reject_flags("it is for Ray. Add --ray.", ray_gpus=ray_gpus)
    else:
        _reject_flags("it cannot go with --ray.", device=device, estimate=estimate, modal=modal)
    if modal:
        _reject_flags("with --modal, use --gpu and --dry-run.", device=device, estimate=estimate)
    else:
        own = {"gpu": gpu, "secret": secret, "pip": pip, "detach": detach, "dry_run": dry_run}
        _reject_flags("it is for Modal. Add --modal.", **own)
    remote = _on_modal(gpu, threads, secret or [], pip or [], detach) if modal else None
    with results_only():
        members = swept(recipe, set_options(changes), pairs("--sweep", sweep, "=", "KEY=A,B"))
        with needing("train", "training"):
            import torch

            from rollyard.policies.network.checkpoint import Checkpoint
            from rollyard.train.memory import within_memory
            from rollyard.train.rl.estimate import estimate as project
            from rollyard.train.rl.training import SMALLER, Launcher, Training, device_named

        launcher: Launcher | None = remote
        if ray is not None:
            with needing("ray", "--ray"):
                from rollyard.train.rl.ray import RayLauncher
            launcher, device = RayLauncher(ray or True, threads or 1, ray_gpus or 0), "cpu"
        torch.set_num_threads(
            min(int(remote.machine.cpu), cores()) if remote else threads or cores()
        )
        training = Training(
            name=recipe,
            members=members,
            store=open_store(store),
            device=device_named(device),
            parent=Checkpoint.find(parent) if parent else None,
        )
        if remote and dry_run:
            with within_memory(SMALLER):
                found, show = (
                    remote.plan(training, price_per_hour),
                    deploy_output.print_remote_training,
                )
        elif estimate:
            with within_memory(SMALLER):
                found, show = project(training, price_per_hour), train_output.print_estimate
        else:
            show = train_output.print_training
            out = out or default_folder(recipe)
            seconds = math.inf if max_minutes is None else 60 * max_minutes
            with within_memory(SMALLER), train_output.TrainingProgress(detached=modal) as progress:
                found = training.run(
                    out,
                    seconds=seconds,
                    tensorboard=tensorboard,
                    on_event=progress.add,
                    launcher=launcher,
                )
    show(found, as_json)


def _check_amounts(**amounts: float | None) -> None:
    wrong = {name: not 0 <= (value or 0) < math.inf for name, value in amounts.items()}
    _reject_flags("give a number, 0 or more.", **wrong)


def _reject_flags(why: str, **flags: object) -> None:
    """Raise a usage error, for that reason, if any of these flags was given."""
    for name, given in flags.items():
        if given:
            raise typer.BadParameter(why, param_hint=f"--{name.replace('_', '-')}")


def _on_modal(
    gpu: str | None, threads: int | None, secrets: list[str], pip: list[str], detach: bool
) -> "ModalLauncher":
    from rollyard.cloud.machine import Machine, gpu_named
    from rollyard.core.errors import needing

    named = None if gpu is None else gpu_named(gpu)
    with needing("modal", "--modal"):
        import modal  # noqa: F401
    with needing("train", "training"):
        from rollyard.cloud.train.launcher import ModalLauncher
    machine = Machine(threads or _MODAL_THREADS, _MODAL_MEMORY, named)
    return ModalLauncher(machine=machine, secrets=secrets, pip=pip, detach=detach)
