"""Which language model to use, and how. Light enough for `--help` to import."""

import json
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator

from rollyard.core.model import Dialect
from rollyard.models.providers import PREFIXES
from rollyard.util.json import JsonObject
from rollyard.util.redaction import keys_in

_OURS = ("model", "messages", "tools", "stream")


class ModelSettings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True
    )

    model: str = Field(min_length=1, description="The model's name, or for hf a folder.")
    provider: str | None = Field(
        default=None, description="Who runs the model; none for a server at inference_url."
    )
    api: Dialect | None = Field(
        default=None, description="The API to speak; by default the provider and model decide."
    )
    inference_url: str | None = Field(
        default=None, repr=False, description="The address of a model server."
    )
    api_key: SecretStr | None = Field(default=None, description="The key for that server.")
    headers: dict[str, str] = Field(
        default_factory=dict, repr=False, description="Further HTTP headers for each request."
    )
    temperature: float | None = Field(
        default=None, ge=0, le=2, description="Sampling temperature; 0 takes the likeliest token."
    )
    top_p: float | None = Field(
        default=None, gt=0, le=1, description="Sample from this share of the probability."
    )
    max_tokens: int | None = Field(default=None, ge=1, description="The most tokens in one reply.")
    extra_body: JsonObject = Field(
        default_factory=dict, description="Further fields for each request; null removes a field."
    )
    history: int | None = Field(
        default=None, ge=0, description="Past turns to keep; by default the environment decides."
    )
    tool_style: Literal["auto", "native", "prompt"] = Field(
        default="auto", description="Send tools as function tools, or describe them in the prompt."
    )
    pictures: Literal["auto", "on", "off"] = Field(
        default="auto", description="Send pictures; auto stops if the model refuses them."
    )
    steer: str | None = Field(
        default=None, min_length=1, description="A policy that acts, while the model directs it."
    )
    steer_every: int = Field(default=16, ge=1, description="The turns between its directives.")
    logprobs: bool = Field(default=False, description="Ask for each token's log probability.")
    request_timeout: float = Field(
        default=600, gt=0, description="Seconds to wait for one reply from a server."
    )
    retries: int | None = Field(
        default=None, ge=0, le=100, description="Further attempts, in place of waiting out a fault."
    )

    @field_validator("provider")
    @classmethod
    def _is_known(cls, provider: str | None) -> str | None:
        if provider not in (None, *PREFIXES):
            raise ValueError(f"it must be one of {', '.join(PREFIXES)}")
        return provider

    @field_validator("extra_body")
    @classmethod
    def _is_json_and_leaves_our_fields(cls, body: JsonObject) -> JsonObject:
        for name in _OURS:
            if name in body:
                raise ValueError(f"'{name}' is rollyard's to set, so leave it out")
        if any(keys_in(body)):
            raise ValueError("requests are stored, so give its key as the API key or in a header")
        try:
            json.dumps(body, allow_nan=False, ensure_ascii=False).encode()
        except (TypeError, ValueError) as error:
            raise ValueError(f"it must be plain JSON ({error})") from None
        return body
