"""A server as a Modal app: its plan, and deploying it."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import modal
from fastapi import FastAPI

from rollyard.cloud import account
from rollyard.cloud.bundle import on_volume, packed
from rollyard.cloud.image import ImageSpec
from rollyard.cloud.machine import PRICES_OF, Machine
from rollyard.cloud.serve import container
from rollyard.cloud.serve.container import Container
from rollyard.core.builtins import BUILTINS
from rollyard.core.errors import UsageError
from rollyard.core.options import recordable
from rollyard.core.spec import EnvSpec
from rollyard.runs.bundle import EnvBundle
from rollyard.serve.registry import EnvRegistry, options_by_env
from rollyard.taskapp.keys import KEY_VARIABLE
from rollyard.util.aio import run_blocking
from rollyard.util.json import JsonObject

_MOST_REQUESTS = 1000
_REQUESTS_A_CONTAINER = 32
"""With more rollouts than this in each, Modal starts another container if it may."""
_START_SECONDS = 600


@dataclass(frozen=True, kw_only=True)
class Deployment:
    """All that `rollyard deploy modal` would create."""

    name: str
    envs: Sequence[tuple[EnvSpec, EnvBundle]]
    split: str | None
    contents: ImageSpec
    secrets: Sequence[str]
    """The first holds the server's key."""
    volume: str
    machine: Machine
    timeout: int
    scale_out: int
    """The most containers behind a second address, which keeps no sessions."""

    def __post_init__(self) -> None:
        account.check_name("--name", self.name)
        account.check_name("--volume", self.volume)
        for each in self.secrets:
            account.check_name("--secret", each)

    @staticmethod
    def of(
        envs: Sequence[str],
        options: Mapping[str, object],
        split: str | None,
        pip: Sequence[str],
        **rest: Any,
    ) -> "Deployment":
        remedy = (
            f"Upload it with `modal volume put {rest['volume']} PATH`, and name it by its path "
            f"under {account.MOUNT}."
        )
        specs = [(EnvSpec.of(env, own, split), own) for env, own in options_by_env(envs, options)]
        found = [(spec, packed(spec, own, remedy)) for spec, own in specs]
        for spec, bundle in found:
            for name in {*bundle.moved} - options.keys():
                # A server gives each option to every environment that has it.
                if sum(name in other.options for other, _ in found) > 1:
                    raise UsageError(
                        f"{spec.name}'s option {name} is a file, and another environment has an "
                        "option of that name. Deploy each with its own --name."
                    )
        made = Deployment(envs=found, split=split, contents=ImageSpec.of(found, pip), **rest)
        if not any(map(on_volume, options.values())):
            # What would stop each container from starting is then one error here.
            run_blocking(EnvRegistry.of(envs, options, split))
        return made

    def plan(self) -> JsonObject:
        """Return what would be deployed and what it would cost, without calling Modal."""
        price = self.machine.price_per_hour
        return {
            "name": self.name,
            "envs": [
                {
                    "name": spec.name,
                    "options": recordable({name: spec.options[name] for name in bundle.options}),
                    "files": sorted(bundle.files),
                }
                for spec, bundle in self.envs
            ],
            "split": self.split,
            "image": self.contents.plan(),
            "secrets": [*self.secrets],
            "volume": self.volume,
            "machine": asdict(self.machine),
            "timeout": self.timeout,
            "scale_out": self.scale_out,
            "price_per_hour": price,
            "most_per_hour": round(price * (1 + self.scale_out), 4),
            "prices_of": PRICES_OF,
        }

    def deploy(self) -> JsonObject:
        """Deploy the app, and return its addresses."""
        with account.connected(), tempfile.TemporaryDirectory() as scratch:
            self._check_key()
            app = modal.App(self.name, image=self._image(Path(scratch)))
            server = self._function(app, stateless=False)
            rollouts = self._function(app, stateless=True) if self.scale_out else None
            with modal.enable_output():
                app.deploy()
            return {"url": server.get_web_url(), "rollout_url": rollouts and rollouts.get_web_url()}

    def _check_key(self) -> None:
        """Check that the first secret holds a key, before the image takes minutes to build."""
        try:
            modal.Secret.from_name(self.secrets[0], required_keys=[KEY_VARIABLE]).hydrate()
        except (modal.exception.NotFoundError, modal.exception.InvalidError):
            raise UsageError(
                f"the first --secret must be one of Modal's that holds {KEY_VARIABLE}. To make the "
                f"default one: modal secret create rollyard {KEY_VARIABLE}=a-long-random-key"
            ) from None

    def _image(self, scratch: Path) -> modal.Image:
        # Numba would compile again on any processor but the builder's.
        image = self.contents.image().env({"NUMBA_CPU_NAME": "generic"})
        compiled = {each.name for each in BUILTINS if each.gym_id}
        for name in sorted(compiled & {spec.address for spec, _ in self.envs}):
            play = f"rollyard eval {name} --policy scripted --count 1 --no-trials --store warm"
            image = image.run_commands(f"cd /root && python -m {play} && rm -r warm")
        for place, (_, bundle) in enumerate(self.envs):
            bundle.unpack(scratch / str(place))
        return image.add_local_dir(scratch, container.ENVS) if any(scratch.iterdir()) else image

    def _function(self, app: modal.App, *, stateless: bool) -> "modal.Function[..., Any, Any]":
        """Add the Modal function that serves sessions; or, if `stateless`, only rollouts."""
        bundles = tuple(replace(bundle, files={}) for _, bundle in self.envs)
        inside = Container(self.name, bundles, self.split, self.volume)

        def serve() -> FastAPI:
            return inside.app(stateless=stateless)

        at_once = modal.concurrent(
            max_inputs=_MOST_REQUESTS, target_inputs=_REQUESTS_A_CONTAINER if stateless else None
        )
        return app.function(
            name="rollouts" if stateless else "server",
            serialized=True,
            secrets=[*map(modal.Secret.from_name, self.secrets)],
            volumes={account.MOUNT: account.volume_named(self.volume)},
            cpu=self.machine.cpu,
            memory=self.machine.memory,
            timeout=self.timeout,
            startup_timeout=_START_SECONDS,
            max_containers=self.scale_out if stateless else 1,
            scaledown_window=None if stateless else container.IDLE_SECONDS,
        )(at_once(modal.asgi_app()(serve)))
