"""What would run on Modal and what it would cost, for people and as JSON."""

import shlex
from collections.abc import Sequence

from rollyard.cli.output import console, number, one_line, print_json, table
from rollyard.util.json import JsonObject


def print_deployment(plan: JsonObject, as_json: bool) -> None:
    if as_json:
        print_json(plan)
        return
    rows = [("app", plan["name"])]
    for env in plan["envs"]:
        options = (f"{name}={value}" for name, value in env["options"].items())
        rows += [("serves", " ".join([env["name"], *options])), ("files", ", ".join(env["files"]))]
    rows += [("split", plan["split"]), *_shared(plan), ("timeout", f"{plan['timeout']:,} s")]
    cost = f"${number(plan['price_per_hour'])} an hour while it is awake"
    if more := plan["scale_out"]:
        cost += f", and ${number(plan['most_per_hour'])} with all {more} more for rollouts"
    rows += [("cost", f"{cost}, at Modal's prices of {plan['prices_of']}")]
    _print([*rows, ("address", plan.get("url")), ("rollouts", plan.get("rollout_url"))])
    if "url" in plan:
        base_url = plan["rollout_url"] or plan["url"]
        playing = shlex.join(["rollyard", "eval", plan["envs"][0]["name"], "--base-url", base_url])
        console().print(one_line(f"To play on it: {playing}"), soft_wrap=True)


def print_remote_training(plan: JsonObject, /, as_json: bool) -> None:
    if as_json:
        print_json(plan)
        return
    found, dated = plan["estimate"], plan["prices_of"]
    source = f"Modal's price of {dated}" if dated else "your price"
    _print(
        [
            ("recipe", f"{plan['recipe']}: {found['steps']:,} steps"),
            ("networks", ", ".join(plan["members"])),
            ("files", ", ".join(plan["files"])),
            *_shared(plan),
            ("time", f"{number(found['hours'])} hours"),
            ("cost", f"${number(found['cost'])}, at ${number(plan['price_per_hour'])} an hour"),
        ]
    )
    console().print(
        f"\nThat is {source}. The time was measured here, on {plan['measured_on']}, and not on "
        "Modal, where it may be shorter or longer."
    )


def _shared(plan: JsonObject) -> list[tuple[str, str]]:
    """Return the rows that a deployment's plan and a training's have in common."""
    image, machine = plan["image"], plan["machine"]
    extras = f"[{','.join(image['extras'])}]" if image["extras"] else ""
    size = f"{machine['cpu']:g} CPU, {machine['memory']:,} MiB, {machine['gpu'] or 'no GPU'}"
    return [
        ("image", f"Python {image['python']}, and this rollyard{extras} {image['rollyard']}"),
        ("packages", " ".join(image["packages"])),
        ("secrets", ", ".join(plan["secrets"])),
        ("volume", plan["volume"]),
        ("container", size),
    ]


def _print(rows: Sequence[tuple[str, str | None]]) -> None:
    shown = table("", "")
    for name, value in rows:
        if value:
            shown.add_row(name, one_line(value))
    console().print(shown)
