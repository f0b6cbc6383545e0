"""What `eval` is asked to do in one run, and the executor that does it."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    StrictBool,
    StrictInt,
    create_model,
)

from rollyard.core.errors import UsageError
from rollyard.core.record import Shaping
from rollyard.core.seeds import Seeds
from rollyard.models.names import named_model
from rollyard.models.providers import FIRST_PROVIDERS, PROVIDERS
from rollyard.policies.find import find_policy, spec_for
from rollyard.rollout.judge import judge_from
from rollyard.runs.evaluate import executor_for
from rollyard.runs.executor import Executor
from rollyard.runs.options import RUN_OPTIONS, RunOptions
from rollyard.runs.plan import DEFAULT_COUNT, Plan
from rollyard.store.store import Store
from rollyard.taskapp.messages import TraceFormat, Weight
from rollyard.util.json import JsonObject

Count = Annotated[StrictInt, Field(ge=1)]

_REMOTE = {
    "ops": "--ops",
    "trace_format": "--trace-format",
    "no_trace": "--no-trace",
}
_SPENDING = ("max_cost", "max_episode_cost", "max_episode_tokens")
COUNTED = ("count", "seed", "seed_stride")


_FIELDS: dict[str, Any] = {
    name: (Count | None if kind == int | None else kind, None)
    for name, (kind, _) in RUN_OPTIONS.items()
}
if TYPE_CHECKING:
    _WithRunOptions = BaseModel
else:
    _WithRunOptions = create_model("_WithRunOptions", **_FIELDS)


class EvalConfig(_WithRunOptions):
    """All that `eval` takes: a run's plain options, and those below."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    env: str | None = None
    options: JsonObject = Field(default={})
    policy: str | None = None
    roles: dict[str, str | JsonObject] = Field(default={}, repr=False)
    program: str | None = None
    model_settings: JsonObject = Field(default={}, repr=False)
    seeds: str | StrictInt | list[StrictInt] | None = None
    count: Count | None = None
    seed: StrictInt | None = None
    seed_stride: Count | None = None
    ray: StrictBool | str = False
    fail_under: Annotated[float, Field(allow_inf_nan=False)] | None = None
    step_beta: Weight | None = None
    step_lambda: Weight | None = None
    judge: JsonObject = Field(default={}, repr=False)
    store: Path | None = None
    base_url: str | None = None
    server_key: SecretStr | None = None
    ops: list[str] | list[JsonObject] | None = None
    trace_format: TraceFormat | None = None
    no_trace: bool | None = None

    @property
    def run_options(self) -> RunOptions:
        return cast(RunOptions, {name: getattr(self, name) for name in RUN_OPTIONS})

    def plan(self) -> Plan:
        weights = (self.step_beta, self.step_lambda)
        shaping = None if weights == (None, None) else Shaping(*(w or 0.0 for w in weights))
        return Plan.of(self.run_options, self._seeds(), shaping)

    def executor(self, ask_for_key: Callable[[], str] | None = None) -> Executor:
        """Return the executor that these settings ask for: local, Ray or a task app."""
        if self.base_url:
            return self._remote(self.base_url, ask_for_key)
        if self.server_key:
            raise UsageError("--api-key is a task app's. For a model's, use --inference-api-key.")
        if given := [name for name in _REMOTE if getattr(self, name) is not None]:
            flag = _REMOTE[given[0]]
            raise UsageError(
                f"{flag} is for a run on a task app. Leave it out, or give --base-url."
            )
        if self.env is None:
            raise UsageError('no environment is named. Give one, or add env = "..." to the file.')
        acting = self.model_settings.get("steer", self.policy)
        spec = spec_for(self.env, self.options, self.run_options["split"], acting, self.roles)
        policy = find_policy(self.policy, spec, self.model_settings, Store(self.store).episode)
        judge = judge_from(self.judge)
        return executor_for(
            spec, policy, self.run_options, judge, self.ray, self.program, self.roles
        )

    def _remote(self, url: str, ask_for_key: Callable[[], str] | None) -> Executor:
        from rollyard.runs.remote import RemoteExecutor, RemoteJob
        from rollyard.taskapp.client import AsyncClient

        run = self.run_options
        if self.ray:
            raise UsageError("--ray and --base-url each say where to play. Give one.")
        if run["trials"]:
            raise UsageError("--trials are played here, not on a task app. Leave out --base-url.")
        if run["instructions"] is not None:
            raise UsageError("a task app gives its own instructions. Leave out --instructions.")
        if self.program is not None:
            raise UsageError("--program plays here, not on a task app. Leave out --base-url.")
        if not 0 < (timeout := 3600 if run["timeout"] is None else run["timeout"]) < 1e9:
            raise UsageError(f"timeout is {timeout}. Give seconds, above 0.")
        if name := next((name for name in _SPENDING if getattr(self, name) is not None), None):
            raise UsageError(
                f"a task app makes its own calls, so --{name.replace('_', '-')} cannot stop them. "
                "Leave it out, and use --count or --max-llm-calls."
            )
        servers = {
            "--judge": self.judge,
            "--role": self.roles,
            "--tool-timeout": run["tool_timeout"],
            "--isolation": run["isolation"],
        }
        if flag := next((flag for flag, given in servers.items() if given), None):
            raise UsageError(f"{flag} is the server's to set. Give it to `rollyard serve`.")
        model = named_model(self.policy, self.model_settings, any_name=True)
        if model and model.provider == "hf":
            raise UsageError("an hf: model runs here. Serve it, and give --inference-url instead.")
        if model and not (model.api or (api := self.plan().terms.api) is None):
            model = model.model_copy(update={"api": api})
        hosted = PROVIDERS.get(model.provider or "") if model and not model.api_key else None
        if hosted and hosted.needs_key and hosted.name not in FIRST_PROVIDERS:
            raise UsageError(
                f"a task app has no key for {hosted.name}, and {hosted.key_variable} is not sent "
                "there. Give it one with --inference-api-key."
            )
        job = RemoteJob(
            env=self.env,
            options=self.options,
            split=run["split"],
            policy=None if model and model.provider else self.policy,
            model=model,
            max_turns=run["max_turns"],
            max_llm_calls=run["max_llm_calls"],
            ops=self.ops,
            trace_format=None if self.no_trace else self.trace_format or "compact",
        )
        key = self.server_key and self.server_key.get_secret_value()
        client = AsyncClient(url, key or None, timeout=timeout, store=self.store)
        if not client.api_key and ask_for_key:
            client = AsyncClient(url, ask_for_key(), timeout=timeout)
        return RemoteExecutor(job, client)

    def _seeds(self) -> Seeds | None:
        counted = any(getattr(self, name) is not None for name in COUNTED)
        if self.seeds is not None and counted:
            raise UsageError(
                "seeds are given twice. Use --seeds, or --count with --seed; not both."
            )
        if self.seeds is not None:
            return Seeds.of([self.seeds] if isinstance(self.seeds, int) else self.seeds)
        if not counted:
            return None
        first, stride = self.seed or 0, self.seed_stride or 1
        count = self.count or (DEFAULT_COUNT if self.seed is None or self.seed_stride else 1)
        return Seeds.of(range(first, first + count * stride, stride))
