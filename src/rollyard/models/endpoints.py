"""Where a request goes, and which key may go with it."""

import base64
import os
import re
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from rollyard.core.errors import UsageError
from rollyard.models.settings import ModelSettings
from rollyard.util.machine import is_loopback
from rollyard.util.redaction import HIDDEN, keys_in

_HOST = re.compile(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-f.]*:[0-9a-f:.]*(%\w+)?")
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[\t -~]*")
_SECRET_NAME = re.compile(r"key|token|secret|auth|pass|sig|cookie|credential|code", re.I)
_SECRET_LENGTH = 20
"""A header or query value this long is treated as a key, whatever its name."""
_OPEN_QUERY = ("api-version", "cid")


@dataclass(frozen=True, slots=True)
class Provider:
    """A hosted model API, with the environment variables for its key and its address."""

    home: str
    """Empty if it has no address but the one that the operator sets."""
    key_variable: str
    url_variable: str

    def url(self) -> str:
        """Return its chat completions address: the operator's if one is set, or else its own."""
        chosen = os.environ.get(self.url_variable, "").strip()
        return completions_url(chosen or self.home, self.url_variable)

    def key(self) -> str | None:
        return os.environ.get(self.key_variable, "").strip() or None

    def owns(self, url: str) -> bool:
        """Return whether its key may go to this chat completions address."""
        if _origin(url) == _origin(self.home):
            return True
        if not (self.home or os.environ.get(self.url_variable, "").strip()):
            return False
        # The path counts too, as one gateway may front several parties.
        ours = self.url()
        return _origin(url) == _origin(ours) and urlsplit(url).path == urlsplit(ours).path


class Flags(NamedTuple):
    """The names under which the user gives a model's key and its address."""

    key: str
    url: str = "--inference-url"


POLICY_FLAGS = Flags("--inference-api-key")
PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "groq": Provider("https://api.groq.com/openai/v1", "GROQ_API_KEY", "GROQ_BASE_URL"),
    "synth": Provider("", "SYNTH_API_KEY", "SYNTH_BASE_URL"),
}


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A checked address, with all that goes there. Only `shown` is fit for a message or a store."""

    shown: str
    key_source: str
    """Where the user sets the key: a variable or a flag."""
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    proxy: str | None = field(repr=False)


def completions_url(address: str, source: str = "the inference URL") -> str:
    """Return the chat completions URL for a bare host, a base such as `/v1`, or a whole path."""
    address = address.strip()
    bad = UsageError(f"{source} must be an http or https address, such as http://localhost:8000/v1")
    if re.search(r"[\s\\]", address) or not address.isprintable():
        raise bad
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname or "", parts.port
    except ValueError:
        raise bad from None
    if parts.scheme not in ("", "http", "https") or not _HOST.fullmatch(host) or port == 0:
        raise bad
    local = is_loopback(host) or port not in (None, 443)
    scheme = parts.scheme or ("http" if local else "https")
    path = parts.path.rstrip("/")
    if not path.endswith("/chat/completions"):
        path += "/chat/completions" if path.endswith("/v1") else "/v1/chat/completions"
    return parts._replace(scheme=scheme, path=path, fragment="").geturl()


def shown_url(url: str, *, to_its_giver: bool = False) -> str:
    """Return the URL without its login, and with any query value that may be a key hidden.

    Whoever gave it gets back every value but those that are named as keys.
    """

    def is_open(name: str) -> bool:
        return name in _OPEN_QUERY or (to_its_giver and not _SECRET_NAME.search(name))

    parts = urlsplit(url)
    pairs = (pair.partition("=") for pair in parts.query.split("&") if pair)
    query = "&".join(
        f"{name}={value if is_open(name) else HIDDEN}" if equals else HIDDEN
        for name, equals, value in pairs
    )
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query=query).geturl()


def endpoint_for(settings: ModelSettings, flags: Flags = POLICY_FLAGS) -> Endpoint:
    """Return where the settings send a request, with the headers and the key that go along."""
    (url, owner), key_source = _address(settings, flags), flags.key
    parts = urlsplit(url)
    headers = _checked(settings.headers)
    secrets = secrets_of(settings, url)

    key = settings.api_key.get_secret_value().strip() if settings.api_key else None
    if sum(map(bool, (key, parts.username or parts.password, "authorization" in headers))) > 1:
        raise UsageError(
            "give only one of an API key, an Authorization header, and a user in the inference URL"
        )
    if parts.username or parts.password:
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        login = base64.b64encode(f"{user}:{password}".encode()).decode()
        headers["authorization"] = f"Basic {login}"
        secrets += [password or user, login]
    elif owner and not key and "authorization" not in headers:
        key, key_source = owner.key(), owner.key_variable
        if not key and (settings.provider or _origin(url) == _origin(owner.home)):
            raise UsageError(f"{key_source} is not set. Export it, or put it in a .env file.")
    if key:
        if not _HEADER_VALUE.fullmatch(key):
            raise UsageError(f"{key_source} holds a line break or a character outside ASCII")
        headers["authorization"] = f"Bearer {key}"
        secrets.append(key)

    return Endpoint(
        shown=shown_url(url),
        key_source=key_source,
        url=parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(),
        headers={"content-type": "application/json", **headers},
        secrets=tuple(filter(None, secrets)),
        proxy=_proxy(parts.scheme, parts.hostname or ""),
    )


def secrets_of(settings: ModelSettings, url: str) -> list[str]:
    """Return all that may be a key, among the settings and in the URL."""
    parts = urlsplit(url)
    named = [*settings.headers.items(), *parse_qsl(parts.query)]
    found = [
        re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip())
        for name, value in named
        if _SECRET_NAME.search(name) or (len(value) >= _SECRET_LENGTH and name not in _OPEN_QUERY)
    ]
    return [*filter(None, (*found, *keys_in(settings.api_key), unquote(parts.password or "")))]


def _address(settings: ModelSettings, flags: Flags) -> tuple[str, Provider | None]:
    """Return the URL, and the provider whose key may go there."""
    named = PROVIDERS.get(settings.provider or "")
    if settings.inference_url is not None:
        url = completions_url(settings.inference_url)
        candidates = [named] if named else PROVIDERS.values()
        return url, next((each for each in candidates if each.owns(url)), None)
    if named is None:
        raise UsageError(
            f"say where '{settings.model}' runs: give {flags.url}, "
            "or name it as --policy openai:MODEL, groq:MODEL or hf:MODEL"
        )
    return named.url(), named


def _checked(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the headers with lower-case names, and reject any that cannot be sent."""
    for name, value in headers.items():
        # A malformed name may be a key in the wrong place, so it is not quoted.
        if not _HEADER_NAME.fullmatch(name):
            raise UsageError("a header's name is malformed. Write --header 'Name: value'.")
        if name.lower() in ("content-length", "transfer-encoding"):
            raise UsageError(f"the header '{name}' is rollyard's to set, so leave it out")
        if not _HEADER_VALUE.fullmatch(value.strip()):
            raise UsageError(f"the header '{name}' holds a line break or a character outside ASCII")
    return {name.lower(): value.strip() for name, value in headers.items()}


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _proxy(scheme: str, host: str) -> str | None:
    """Return the HTTP proxy for a host, if any.

    It is looked up once, as aiohttp's `trust_env` costs two trips to a thread on every request.
    """
    if is_loopback(host) or urllib.request.proxy_bypass(host):
        return None
    proxy = urllib.request.getproxies().get(scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
