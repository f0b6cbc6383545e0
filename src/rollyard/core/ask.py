"""An environment's own use of a model, such as an opponent or a judge."""

from dataclasses import dataclass, field

from rollyard.core.json import JsonObject


@dataclass(frozen=True, slots=True)
class Ask:
    """A tool yields this, and is sent the text of the reply.

    The episode loop makes the call and records it under `role`; a replay feeds it back. `model`
    and `settings` are as for `language_model`, and a setting that is None is left out.
    """

    role: str
    model: str
    messages: list[JsonObject]
    settings: JsonObject = field(default_factory=dict)
    may_overflow: bool = False
    """If so, messages that are too long for the model get an empty reply, and are no fault.

    Set it if they hold the policy's text, or a policy could pad its way out of a loss.
    """
