"""Where a request goes, and which key may go with it."""

import base64
import re
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast
from urllib.parse import parse_qsl, unquote, urlsplit

from rollyard.core.errors import UsageError
from rollyard.core.model import Dialect
from rollyard.models.dialects import DIALECTS, messages
from rollyard.models.dialects.chat import PATH as _CHAT_PATH
from rollyard.models.providers import FIRST_PROVIDERS, PROVIDERS, Provider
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
_WHOLE_BASE = re.compile(r"/v\d+([a-z]+\d*)?(/openai)?$|/openai/deployments/[^/]+$")
"""How a base address ends if it needs no `/v1`: in a version, or as Gemini's or Azure's does."""
_OTHER_DIALECT = re.compile(r"/v1/(responses|messages)$")


class Flags(NamedTuple):
    """The names under which the user gives a model's key and its address."""

    key: str
    url: str = "--inference-url"
    trusted: bool = True
    """False for a task app's caller, who may use only the keys that its proxies offer."""


POLICY_FLAGS = Flags("--inference-api-key")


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
    provider: Provider | None = None
    """The one that was named, or whose address this is."""
    key: str | None = field(default=None, repr=False)
    dialect: Dialect = "chat"

    @property
    def is_home(self) -> bool:
        """Whether it is its provider's own host, and not one that stands in for it."""
        return self.provider is not None and origin(self.url) == origin(self.provider.home)

    @property
    def base(self) -> str:
        """The address that its dialects share, without the query."""
        return self.shown.partition("?")[0].removesuffix(DIALECTS[self.dialect].PATH)

    def speaking(self, dialect: Dialect) -> "Endpoint":
        """Return a chat endpoint's counterpart in a dialect."""

        def moved(url: str) -> str:
            address, mark, query = url.partition("?")
            return address.removesuffix(_CHAT_PATH) + DIALECTS[dialect].PATH + mark + query

        headers = dict(self.headers)
        if dialect == "messages":
            headers.setdefault("anthropic-version", messages.VERSION)
            if self.key:
                headers.setdefault("x-api-key", self.key)
                if self.provider == PROVIDERS["anthropic"]:  # To it, a bearer is an OAuth token.
                    del headers["authorization"]
        shown, url = moved(self.shown), moved(self.url)
        return replace(self, shown=shown, url=url, headers=headers, dialect=dialect)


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
    path = _OTHER_DIALECT.sub("/v1", parts.path.rstrip("/"))
    if not path.endswith(_CHAT_PATH):
        path += _CHAT_PATH if _WHOLE_BASE.search(path) else f"/v1{_CHAT_PATH}"
    return parts._replace(scheme=scheme, path=path, fragment="").geturl()


def dialect_in(address: str | None) -> Dialect | None:
    """Return the dialect that an address names by ending in `/v1/responses` or `/v1/messages`."""
    found = _OTHER_DIALECT.search((address or "").strip().partition("?")[0].rstrip("/"))
    return cast(Dialect, found[1]) if found else None


def owns(provider: Provider, url: str) -> bool:
    """Return whether a provider's key may go to this chat completions address."""
    if origin(url) == origin(provider.home):
        return True
    try:
        ours = completions_url(provider.address())
    except UsageError:
        return False
    # The path counts too, as one gateway may front several parties.
    return origin(url) == origin(ours) and urlsplit(url).path == urlsplit(ours).path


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
    """Return where the settings send a chat request, with the headers and the key that go along."""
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
        at_home = owner.name in FIRST_PROVIDERS and origin(url) == origin(owner.home)
        if not key and owner.needs_key and (settings.provider or at_home):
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
        provider=PROVIDERS.get(settings.provider or "") or _host_of(url),
        key=key,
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
        offered = [p for p in PROVIDERS.values() if flags.trusted or p.name in FIRST_PROVIDERS]
        return url, next(
            (each for each in ([named] if named else offered) if owns(each, url)), None
        )
    if named is None:
        raise UsageError(
            f"say where '{settings.model}' runs: give {flags.url}, "
            "or name it as --policy openai:MODEL, anthropic:MODEL or hf:MODEL"
        )
    return completions_url(named.address(), named.url_variable), named


def _host_of(url: str) -> Provider | None:
    return next((each for each in PROVIDERS.values() if origin(each.home) == origin(url)), None)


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


def origin(url: str) -> tuple[str, str | None, int]:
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
