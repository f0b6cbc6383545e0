"""The hosted model APIs: where each is, which key it takes, and how it departs from the rest."""

import os
from dataclasses import dataclass, field

from rollyard.core.model import Dialect
from rollyard.models.quirks import Quirks


@dataclass(frozen=True, slots=True)
class Provider:
    """A model API. Its key is in `NAME_API_KEY`, and `NAME_BASE_URL` overrides its address."""

    name: str
    home: str
    """Empty if it has no address but the one that the operator sets."""
    dialects: tuple[Dialect, ...] = ("chat",)
    """Those that it speaks, its default first."""
    priced_as: str | None = None
    """Its id in `genai-prices`."""
    quirks: Quirks = field(default_factory=Quirks)
    needs_key: bool = True
    reports_cost: bool = False

    @property
    def key_variable(self) -> str:
        return f"{self.name.upper()}_API_KEY"

    @property
    def url_variable(self) -> str:
        return f"{self.name.upper()}_BASE_URL"

    def key(self) -> str | None:
        return os.environ.get(self.key_variable, "").strip() or None

    def address(self) -> str:
        """Return the operator's address for it if one is set, or else its own."""
        return os.environ.get(self.url_variable, "").strip() or self.home


_ALL: tuple[Dialect, ...] = ("chat", "responses", "messages")
_TABLE = (
    Provider("openai", "https://api.openai.com/v1", ("chat", "responses"), "openai"),
    Provider("groq", "https://api.groq.com/openai/v1", ("chat", "responses"), "groq"),
    Provider("synth", ""),
    Provider("anthropic", "https://api.anthropic.com", ("messages", "chat"), "anthropic"),
    Provider(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        priced_as="google",
        quirks=Quirks(dropped=frozenset({"seed"})),
    ),
    Provider("openrouter", "https://openrouter.ai/api/v1", _ALL, "openrouter", reports_cost=True),
    Provider(
        "deepseek",
        "https://api.deepseek.com/v1",
        priced_as="deepseek",
        quirks=Quirks(reasoning_everywhere=True),
    ),
    Provider(
        "mistral",
        "https://api.mistral.ai/v1",
        priced_as="mistral",
        quirks=Quirks(random_seed=True, no_user_after_tool=True),
    ),
    Provider("together", "https://api.together.xyz/v1", priced_as="together"),
    Provider("ollama", "http://localhost:11434/v1", _ALL, needs_key=False),
)
PROVIDERS = {provider.name: provider for provider in _TABLE}
PREFIXES = (*(name for name, provider in PROVIDERS.items() if provider.home), "hf")
"""What may stand before the colon in a model's name."""
FIRST_PROVIDERS = ("openai", "groq", "synth")
"""Those of 0.1.0. Only their prefixes count beside an `inference_url`, as `mistral:7b` is also a
name on Ollama; and only their keys serve a task app's callers."""
