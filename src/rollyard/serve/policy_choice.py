"""The policy, or the model server, that a caller's `policy.config` asks for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from rollyard.core.policy import Policy
from rollyard.core.spec import EnvSpec
from rollyard.core.tools import players_of
from rollyard.models.endpoints import Flags, completions_url, dialect_in, owns, shown_url
from rollyard.models.open import open_model
from rollyard.models.providers import PROVIDERS
from rollyard.models.settings import ModelSettings
from rollyard.policies.find import find_policy
from rollyard.policies.language import LanguagePolicy
from rollyard.policies.steered import SteeredPolicy
from rollyard.serve.auth import Keys
from rollyard.serve.errors import ApiError
from rollyard.serve.proxy import without_trainers_fields
from rollyard.serve.url_policy import GuardedResolver, check_inference_url
from rollyard.taskapp.messages import PolicyConfig, RolloutRequest
from rollyard.util.json import JsonObject
from rollyard.util.machine import is_loopback

_PROXIES = {
    "/proxy/v1/chat/completions": "openai",
    "/proxy/groq/v1/chat/completions": "groq",
}
CALLERS_FLAGS = Flags("policy.config.api_key", "policy.config.inference_url", trusted=False)
_AS_GIVEN = {
    *("api", "api_key", "temperature", "top_p", "history", "tool_style", "pictures"),
    *("retries", "request_timeout", "steer", "steer_every"),
}


@dataclass(frozen=True, slots=True)
class RequestContext:
    """Where a caller may send the server, and the address at which it found the server itself."""

    allowed_hosts: Collection[str]
    own_url: str
    keys: Keys
    policies: Mapping[str, Policy]
    """The checkpoints that the operator offers, by name."""


@dataclass(frozen=True, slots=True)
class ResolvedPolicy:
    """The policy that a request asked for, with its model's address if it has one."""

    policy: Policy
    inference_url: str = ""
    provider: str | None = None

    @property
    def correlation_id(self) -> str | None:
        return parse_qs(urlsplit(self.inference_url).query).get("cid", [None])[0]

    def settings(self) -> JsonObject:
        """Return the policy's settings less the URL's query, which differs for each rollout."""
        settings = self.policy.settings()
        if "inference_url" in settings:
            settings["inference_url"] = settings["inference_url"].partition("?")[0]
        return settings


def choose_policy(
    request: RolloutRequest, spec: EnvSpec, context: RequestContext
) -> ResolvedPolicy:
    """Return the language model or the named policy that a rollout request asks for."""
    config = request.policy.config
    if config.model or config.inference_url:
        settings, url = model_settings(config, context, logprobs=request.record.logprobs)
        policy = LanguagePolicy(
            settings, open_model(settings, CALLERS_FLAGS, resolver=GuardedResolver())
        )
        if settings.steer:
            steered = SteeredPolicy(policy, _named(settings.steer, spec, context))
            return ResolvedPolicy(steered, url, settings.provider)
        return ResolvedPolicy(policy, url, settings.provider)
    return ResolvedPolicy(
        _named(request.policy.policy_name or request.policy.policy_id or "", spec, context)
    )


def _named(given: str, spec: EnvSpec, context: RequestContext) -> Policy:
    """Return the served policy of that name. A caller's name is never taken as a path."""
    name = given.lower()
    if name in context.policies:
        return context.policies[name]
    known = ("random", *players_of(spec.cls), *context.policies)
    if name not in map(str.lower, known):
        remedy = f"Give policy.config.model, or a policy_name from: {', '.join(known)}."
        raise ApiError(422, "unknown_policy", f"there is no policy '{name}'. {remedy}")
    return find_policy(name, spec, {})


def model_settings(
    config: PolicyConfig, context: RequestContext, *, logprobs: bool = False
) -> tuple[ModelSettings, str]:
    """Return the settings, and the URL to report.

    The model's name is only ever sent to a server.
    """
    model, provider = config.model or "default", (config.provider or "").lower()
    prefix, _, rest = model.partition(":")
    named = prefix if rest and prefix in _PROXIES.values() else None
    url, proxied = _address(config.inference_url, named or provider, context)
    given = {name: value for name in _AS_GIVEN if (value := getattr(config, name)) is not None}
    if api := dialect_in(config.inference_url):
        given.setdefault("api", api)
    headers, extra = config.extra_headers or {}, dict(config.extra_body or {})
    if any(name.lower() == "host" for name in headers):
        raise ApiError(422, "invalid_request", "extra_headers cannot set Host.")
    if proxied or any(owns(each, url) for each in PROVIDERS.values()):
        # A caller sends our key along for our proxy's sake. No provider may see it.
        if config.api_key and context.keys.is_in(config.api_key.get_secret_value()):
            del given["api_key"]
        headers = {name: value for name, value in headers.items() if not context.keys.is_in(value)}
    authorization = {k: v for k, v in headers.items() if k.lower() == "authorization"}
    if config.api_key and "api_key" in given and authorization:
        # synth-ai's scripts send both. The header wins, unless it is blank or holds our own key.
        if all(value.strip() and not context.keys.is_in(value) for value in authorization.values()):
            del given["api_key"]
        else:
            headers = {name: value for name, value in headers.items() if name not in authorization}
    if proxied:
        model, extra = rest if named == proxied else model, without_trainers_fields(extra)
        if not ("api_key" in given or authorization or PROVIDERS[proxied].key()):
            raise no_provider_key(proxied)
    if config.repeat is None:
        extra.setdefault("seed", None)
    if config.max_completion_tokens and not config.max_tokens:
        extra.setdefault("max_completion_tokens", config.max_completion_tokens)
    settings = ModelSettings.model_validate(
        given
        | {"model": model, "provider": proxied, "inference_url": None if proxied else url}
        | {"headers": headers, "max_tokens": config.max_tokens, "logprobs": logprobs}
        | {"extra_body": extra}
    )
    shown = shown_url(url, to_its_giver=True)
    return settings, context.keys.redact(shown) if context.keys.is_in(shown) else shown


def no_provider_key(provider: str) -> ApiError:
    variable = PROVIDERS[provider].key_variable
    return ApiError(503, "missing_provider_key", f"the server has no {variable}. Set it there.")


def _address(given: str | None, provider: str, context: RequestContext) -> tuple[str, str | None]:
    """Return the URL; and the provider, if it is one that this server's own key pays for."""
    own = context.own_url.rstrip("/")
    if not given:
        for path, name in _PROXIES.items():
            if name == provider:
                return own + path, name
        remedy = "Give policy.config.inference_url, or a provider: openai or groq."
        raise ApiError(422, "inference_url_needed", f"where does the model run? {remedy}")
    relative = given.startswith("/")
    url = completions_url(own + given if relative else given, "inference_url")
    ours, theirs = urlsplit(own), urlsplit(url)
    both_local = is_loopback(ours.hostname or "") and is_loopback(theirs.hostname or "")
    if theirs.netloc.lower() == ours.netloc.lower() or (both_local and theirs.port == ours.port):
        if proxied := _PROXIES.get(theirs.path.removeprefix(ours.path)):
            return url, proxied
        if relative:
            message = "a relative inference_url must be /proxy or /proxy/groq."
            raise ApiError(422, "bad_inference_url", message)
    check_inference_url(url, context.allowed_hosts)
    return url, None
