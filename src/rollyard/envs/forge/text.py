"""Forge's state in words."""

from rollyard.envs.forge.coach import in_brief
from rollyard.util.json import JsonObject


def opening(state: JsonObject, submissions: int, charges_unused: bool) -> str:
    """Return the text of the first observation."""
    lines = [state["problem_description"]]
    if state["public_example"]:
        lines.append(f"Example: {state['public_example']}")
    if state["episode"] > 1:
        lines.append(f"Coach: {state['coach_memory_summary']}")
    warning = " Use them all: one that is left counts as broken." if charges_unused else ""
    return "\n".join([*lines, f"Submissions: {submissions}.{warning}"])


def verdict(step: JsonObject, complaint: str, left: int) -> str:
    """Return the text that answers a submission."""
    coder = step["coder_reward"]
    counts = {kind: coder[f"{kind}_count"] for kind in ("pass", "fail", "error", "timeout")}
    lines = [f"Hidden tests: {', '.join(f'{n} {kind}' for kind, n in counts.items() if n)}."]
    if len(step["candidate_rankings"]) > 1:
        lines.append(
            f"Candidate {step['selected_candidate_index']} was used: {step['selection_reason']}."
        )
    if complaint:
        lines.append(f"The code did not load. {complaint}")
    if case := step["recent_breaker_case"]:
        lines.append(
            f"The breaker ({step['breaker_tier_name']}) found: {case['verdict']} on "
            f"{in_brief(case['input'])}, where the answer is {in_brief(case['expected'])}."
        )
    lines.append(f"Coach: {step['coach_memory_summary']}")
    return "\n".join(
        [*lines, "The episode is over." if step["done"] else f"Submissions left: {left}."]
    )
