"""Playing a run's episodes on a task app, ours or anyone's."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import ValidationError

from rollyard.core.errors import FatalFault, Fault, UsageError, complaints, did_you_mean
from rollyard.core.model import POLICY
from rollyard.core.record import Result, Run, Settings
from rollyard.core.registry import Found, find, remote_name
from rollyard.core.source import source_hash
from rollyard.models.endpoints import secrets_of, shown_url
from rollyard.models.providers import FIRST_PROVIDERS, PROVIDERS
from rollyard.models.settings import ModelSettings
from rollyard.runs.executor import lost, map_concurrent
from rollyard.runs.from_response import from_stored, from_trajectory
from rollyard.runs.plan import WAITING_PARALLEL, RunDraft
from rollyard.runs.worker import OnResult
from rollyard.store.stored_episode import StoredEpisode
from rollyard.taskapp.client import AsyncClient, TaskAppError
from rollyard.taskapp.messages import RolloutResponse, TraceFormat
from rollyard.util.json import JsonObject
from rollyard.util.redaction import redacted, remember

OTHERS_TURNS = 10
"""Another's task app plays only the ops that it is sent. It is sent these turns, by default."""
_NOT_PLAY = {"api_key", "extra_headers", "retries", "request_timeout"}


@dataclass(frozen=True, kw_only=True)
class RemoteJob:
    """What to ask of a task app.

    `model` is None for a policy that the server knows by `policy`, its name.
    """

    env: str | None
    options: Mapping[str, object]
    split: str | None
    policy: str | None = None
    model: ModelSettings | None = None
    max_turns: int | None = None
    max_llm_calls: int | None = None
    ops: list[str] | list[JsonObject] | None = None
    trace_format: TraceFormat | None = None


@dataclass
class RemoteExecutor:
    """The executor that plays each episode as one rollout request to a task app."""

    job: RemoteJob
    client: AsyncClient
    main_role: str = POLICY
    _request: JsonObject = field(default_factory=dict, repr=False)
    _secrets: list[str] = field(default_factory=list, repr=False)
    _answered: bool = False

    async def open(self) -> RunDraft:
        job, name = self.job, self.job.env and remote_name(self.job.env)
        if job.model:
            self._secrets = secrets_of(job.model, job.model.inference_url or "")
            remember(self._secrets)
        info = await self._task_info(name)
        ours = "rollyard" in _part(info, "capabilities")
        about = _part(info, "task_metadata") if ours else {}
        name = (info.get("environment") if ours or not name else name) or "remote"
        if ours:
            _check_options(name, job, about["options"], _part(info, "dataset")["splits"])
            if (job.max_turns or 0) > (most := _part(info, "limits")["max_turns"]):
                raise UsageError(f"the server allows {name} {most} turns. Lower --max-turns.")
        self._request = self._template(name, ours)
        local = _local_twin(job.env or name, about.get("source_hash"))
        config = {k: v for k, v in self._request["policy"]["config"].items() if k not in _NOT_PLAY}
        if "inference_url" in config:
            config["inference_url"] = shown_url(config["inference_url"])
        settings = Settings(
            env=str(name),
            env_version=str(_part(info, "task").get("version")),
            source_hash=about.get("source_hash", ""),
            data_hash=about.get("data_hash"),
            options=about.get("options", {}) | dict(job.options),
            split=job.split or _part(info, "dataset").get("default_split"),
            policy=_policy_name(job),
            policy_settings=config | ({"ops": job.ops} if job.ops else {}),
            max_turns=job.max_turns,
            server=self.client.base_url,
        )
        run = Run(
            id="",
            settings=settings,
            env_address=local.address if local else "",
            exact=about.get("exact", False),
            pass_return=about.get("pass_return", 1.0),
            achievements=tuple(about.get("achievements", ())),
        )
        tasks = _part(info, "dataset").get("size") if ours else None
        if ours and job.split:
            tasks = _part(info, "dataset")["split_sizes"][job.split.lower()]
        return RunDraft(run, tasks, WAITING_PARALLEL, local and local.cls)

    async def execute(self, todo: Iterator[Result], parallel: int, on_result: OnResult) -> None:
        await map_concurrent(self._play, todo, parallel, on_result)

    async def close(self) -> None:
        await self.client.close()

    async def _task_info(self, name: str | None) -> JsonObject:
        """Return the server's task info, which is empty if it has none."""
        try:
            info = await self.client.task_info(env=name)
        except TaskAppError as error:
            if error.cause == "unauthorised":
                remedy = "Give its key with --api-key, or in ENVIRONMENT_API_KEY."
                raise UsageError(f"{self.client.base_url} refused the key. {remedy}") from None
            if error.cause == "unknown_environment":
                raise UsageError(str(error)) from None
            if error.status is None:
                raise
            try:
                await self.client.health()
            except TaskAppError:
                raise UsageError(
                    f"{self.client.base_url} is not a task app. Check --base-url."
                ) from None
            return {}  # Another's task app may offer rollouts and little else.
        return info if isinstance(info, dict) else {}

    def _template(self, name: str, ours: bool) -> JsonObject:
        """Return the part of the rollout request that all episodes share."""
        job = self.job
        turns = job.max_turns or job.max_llm_calls or OTHERS_TURNS
        config = {**job.options, "split": job.split, "max_turns": job.max_turns if ours else None}
        usual = f"{name}-react" if job.model else "random"
        return {
            "env": {"env_name": name, "config": _given(config)},
            "policy": {"policy_name": job.policy or usual, "config": self._policy_config(ours)},
            "ops": job.ops or ([] if ours else ["agent", "env"] * turns),
            "on_done": "terminate",
            "mode": "eval",
            "record": {
                "return_trace": job.trace_format is not None,
                "trace_format": job.trace_format or "compact",
                "logprobs": bool(job.model and job.model.logprobs),
                "config": {"episodes": True},
            },
        }

    def _policy_config(self, ours: bool) -> JsonObject:
        """Return the request's policy settings.

        Only a key that was given for the model goes along, never one from the environment.
        """
        if (model := self.job.model) is None:
            return {}
        config = model.model_dump(exclude_unset=True, exclude={"headers", "api_key", "logprobs"})
        if not model.inference_url and model.provider not in (None, *FIRST_PROVIDERS):
            # No proxy is there for it, so the server needs the key that was given for the model.
            provider = PROVIDERS[model.provider]
            config |= {
                "inference_url": provider.address(),
                "api": model.api or provider.dialects[0],
            }
        elif not model.inference_url:
            proxy = "/proxy/groq" if model.provider == "groq" else "/proxy"
            config["inference_url"] = proxy if ours else self.client.base_url + proxy
        return _given(
            config
            | {"api_key": model.api_key and model.api_key.get_secret_value()}
            | {"extra_headers": model.headers or None, "max_llm_calls": self.job.max_llm_calls}
        )

    async def _play(self, pending: Result) -> StoredEpisode:
        env, policy = self._request["env"], self._request["policy"]
        request = self._request | {
            "run_id": pending.run_id,
            "env": env | {"seed": pending.seed},
            "policy": policy | {"config": policy["config"] | {"repeat": pending.repeat}},
        }
        try:
            reply = await self.client.rollout(request)
            # Another's trace may echo the request, keys and all.
            if any(len(key) > 7 and key in str(reply) for key in self._secrets):
                reply = redacted(reply, self._secrets)
            played = _received(pending, reply)
            self._answered = True
        except TaskAppError as error:
            played = self._failed(pending, error)
        except Fault as fault:
            played = lost(pending, fault)
        return played

    def _failed(self, pending: Result, error: TaskAppError) -> StoredEpisode:
        """Return the episode of a failed request, which is fatal if every other would fail too."""
        stored = error.error.get("episodes")
        played = lost(pending, error)
        with suppress(Fault):
            played = (
                from_stored(pending, stored[-1]) if isinstance(stored, list) and stored else played
            )
        refused = error.status is not None and 400 <= error.status < 500 and error.status != 429
        # Once a rollout has worked, a 4xx is about its own seed and not about the request.
        if refused and not self._answered:
            played.fatal = UsageError(str(error))
        elif error.error.get("fatal") or error.cause in ("unreachable", "missing_provider_key"):
            played.fatal = FatalFault(error.cause, str(error))
        return played


def _received(pending: Result, reply: JsonObject) -> StoredEpisode:
    """Convert a rollout's reply to a stored episode."""
    try:
        response = RolloutResponse.model_validate(reply)
    except ValidationError as error:
        raise Fault("bad_response", f"the reply is not a rollout: {complaints(error)}.") from None
    if response.aborted:
        raise Fault("aborted", "the server cut the rollout short, at one of its safety limits.")
    if response.episodes:
        return from_stored(pending, response.episodes[0], response.trace)
    return from_trajectory(pending, response)


def _check_options(name: str, job: RemoteJob, known: JsonObject, splits: list[str]) -> None:
    if unknown := job.options.keys() - known.keys():
        key = next(iter(unknown))
        allowed = ", ".join(known) or "none"
        hint = did_you_mean(key, known)
        raise UsageError(f"a caller cannot set '{key}' on {name}.{hint} It may set: {allowed}.")
    if job.split and job.split.lower() not in splits:
        raise UsageError(
            f"{name} has no split '{job.split}'. It has: {', '.join(splits) or 'none'}."
        )


def _local_twin(name: str, served_hash: str | None) -> Found | None:
    """Return the same environment on this machine, if any, for run metrics and rendering."""
    with suppress(UsageError):
        if served_hash and source_hash((found := find(name)).cls) == served_hash:
            return found
    return None


def _policy_name(job: RemoteJob) -> str:
    if job.model:
        return ":".join(filter(None, (job.model.provider, job.model.model)))
    return "given" if job.ops and isinstance(job.ops[0], dict) else job.policy or "random"


def _part(info: JsonObject, key: str) -> JsonObject:
    return part if isinstance(part := info.get(key), dict) else {}


def _given(values: JsonObject) -> JsonObject:
    return {key: value for key, value in values.items() if value is not None}
