"""The task app's requests and replies. Fields that are not known here are ignored."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, SecretStr

from rollyard.core.seeds import MAX_SEED
from rollyard.util.json import JsonObject

Seed = Annotated[int, Field(ge=0, le=MAX_SEED)]
Count = Annotated[int, Field(ge=1, le=2**31)]
Name = Annotated[str, Field(max_length=255)]
Weight = Annotated[float, Field(ge=-1e9, le=1e9)]
TraceFormat = Literal["compact", "full", "structured"]

EPISODE_FORMAT = 1
"""The version of `EpisodeMessage`. It is not the store's, as a client refuses a later one."""


class Message(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, hide_input_in_errors=True)


class StepRewards(Message):
    enabled: bool = False
    mode: str = "decision_stepwise"
    step_beta: Weight = 0.0
    indicator_lambda: Weight = 0.0


class EnvConfig(Message):
    """Any further field that names one of the environment's open options sets it."""

    model_config = ConfigDict(extra="allow")

    seed: Seed | None = None
    split: Name | None = None
    max_turns: Count | None = None
    max_steps_per_episode: Count | None = None
    step_rewards: StepRewards | None = None


class PolicyConfig(Message):
    model: Name | None = None
    provider: Name | None = None
    inference_url: Annotated[str, Field(max_length=4096)] | None = None
    api: str | None = None
    api_key: SecretStr | None = None
    extra_headers: dict[str, str] | None = Field(default=None, repr=False)
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    max_llm_calls: Count | None = None
    extra_body: JsonObject | None = None
    history: int | None = None
    tool_style: str | None = None
    pictures: str | None = None
    steer: Name | None = None
    steer_every: int | None = None
    retries: Annotated[int, Field(ge=0, le=10)] = 3
    request_timeout: float | None = None
    repeat: Annotated[int, Field(ge=0, lt=10**9)] | None = None
    """Seeds the policy. Without it a model is sent no seed, so a group's rollouts differ."""
    step_rewards: StepRewards | None = None


class RecordConfig(Message):
    step_rewards: StepRewards | None = None
    episodes: bool = False
    """Ask for each episode in the store's own format."""


class RolloutEnv(Message):
    env_name: Name | None = None
    env_id: Name | None = None
    seed: Seed | None = None
    config: EnvConfig = Field(default_factory=EnvConfig)


class RolloutPolicy(Message):
    policy_id: Name | None = None
    policy_name: Name | None = None
    config: PolicyConfig = Field(default_factory=PolicyConfig)


class Record(Message):
    trajectories: bool = True
    return_trace: bool = False
    trace_format: TraceFormat = "compact"
    logprobs: bool = False
    config: RecordConfig = Field(default_factory=RecordConfig)


class Safety(Message):
    max_ops: Annotated[int, Field(ge=0)] | None = None
    max_time_s: Annotated[float, Field(gt=0, le=1e9)] = 3600.0


class RolloutRequest(Message):
    run_id: Name = ""
    env: RolloutEnv = Field(default_factory=RolloutEnv)
    policy: RolloutPolicy = Field(default_factory=RolloutPolicy)
    ops: list[Any] = Field(default=[], description='"agent" and "env"; or {action: ...}.')
    on_done: Literal["reset", "terminate", "next_seed"] = "reset"
    mode: Name | None = None
    record: Record = Field(default_factory=Record)
    safety: Safety = Field(default_factory=Safety)


class InitializeRequest(Message):
    env_config: EnvConfig = Field(
        default_factory=EnvConfig, validation_alias=AliasChoices("env_config", "config")
    )
    seed: Seed | None = None
    policy: PolicyConfig | None = Field(
        default=None, description="The model server behind the session's `chat_url`."
    )


class SessionRequest(Message):
    env_id: Name


class StepRequest(SessionRequest):
    action: Any = Field(description="An action's name, a tool call, a list of them, or a reply.")


class TurnRequest(SessionRequest):
    """One reply of a model: its calls, or else its plain answer, or else why it had neither.

    An unknown field is refused, as a misnamed one would silently waste the turn.
    """

    model_config = ConfigDict(extra="forbid")

    calls: list[JsonObject] | None = None
    reply: str | None = None
    unusable: str = Field(default="no_call", pattern="^[a-z_]{1,32}$")


class RestoreRequest(SessionRequest):
    snapshot_id: Name | None = Field(default=None, description="By default, the latest.")


class RolloutStep(Message):
    obs: Any
    """What the policy saw before it decided."""
    tool_calls: list[JsonObject] = []
    reward: float | None = None
    done: bool = False
    truncated: bool | None = None
    info: JsonObject | None = None


class Trajectory(Message):
    env_id: str = ""
    policy_id: str = ""
    inference_url: str | None = ""
    length: int = 0
    final: JsonObject | None = None
    steps: list[RolloutStep] = []


class Metrics(Message):
    episode_returns: list[float]
    mean_return: float
    num_steps: int = 0
    num_episodes: int = 0
    outcome_score: float | None = None
    events_score: float | None = None
    details: JsonObject | None = None


class EpisodeMessage(Message):
    """An episode in the store's format. `trace` is in base64."""

    format: int
    result: JsonObject
    trace: str
    pictures: dict[str, str] = {}


class RolloutResponse(Message):
    run_id: str
    trajectories: list[Trajectory]
    branches: JsonObject | None = None
    metrics: Metrics
    aborted: bool = False
    ops_executed: int = 0
    trace: JsonObject | None = None
    trace_correlation_id: str | None = None
    pipeline_metadata: JsonObject | None = None
    episodes: list[EpisodeMessage] = []
