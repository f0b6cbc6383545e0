"""The fields that programs written for synth-ai's Emerald task app read in a reply."""

from collections.abc import Iterable, Sequence

from rollyard.core.record import Result
from rollyard.core.step import Call, Step
from rollyard.core.tasks import Task
from rollyard.envs.emerald.macros import frames_for
from rollyard.envs.emerald.observation import badges_in
from rollyard.envs.emerald.scenarios import Scenario
from rollyard.taskapp.additions import Additions
from rollyard.util.json import JsonObject


class EmeraldAdditions(Additions):
    """The extra fields in the task app's replies for Emerald."""

    def observation(self, shown: JsonObject) -> JsonObject:
        if not isinstance(player := shown.get("player_state"), dict):
            return shown
        return shown | {"player_state": player | {"badge_names": badges_in(shown["text"])}}

    def step_info(self, calls: Sequence[Call], steps: Sequence[Step]) -> JsonObject:
        """Return the last macro that the turn played, and its frames. A wasted turn plays noop."""
        played = [call for call, step in zip(calls, steps, strict=False) if not step.refused]
        call = played[-1] if played else Call("emerald_macro", {"macro": "noop"})
        tool = next((each for each in self.spec.cls._tools if each.name == call.tool), None)
        if tool is None or tool.name != "emerald_macro":
            return {}
        # A call is recorded as it was written, which may be in another letter case, or as text.
        taken = tool.signature.validate(call.arguments)
        frames = frames_for(taken.get("frames"), self.spec.options.get("frames_per_step"))
        return {"macro": taken.get("macro"), "frames": frames}

    def details(self, result: Result, tasks: Iterable[Task], *, seeded: bool) -> JsonObject:
        told: JsonObject = {"scenario": result.task_id, "seed": result.seed}
        seeds = {each.seed: each.id for each in tasks if isinstance(each, Scenario)}
        seeds.pop(None, None)
        if self.spec.options.get("scenario") or (seeded and result.seed in seeds):
            return told
        where = f" of the split {self.spec.split}" if self.spec.split else ""
        cause = f"seed {result.seed} names no scenario{where}" if seeded else "no seed was given"
        known = ", ".join(f"{seed} ({name})" for seed, name in seeds.items()) or "none"
        remedy = f"Set the option scenario, or give a scenario's seed: {known}."
        return told | {"warning": f"{cause}, so '{result.task_id}' is played. {remedy}"}
