"""The plain options of a run, each declared once: for `evaluate`, for `eval` and for TOML files.

`--help` loads this file, so it imports nothing heavy.
"""

from typing import Annotated, Any, NamedTuple, TypedDict, get_args, get_type_hints


class Flag(NamedTuple):
    """How an option appears on the command line. By default its flag is its name."""

    help: str
    names: str | None = None
    metavar: str | None = None


class RunOptions(TypedDict, total=False):
    """An option that is left out, or None, has its default. docs/api.md describes each."""

    repeats: Annotated[int | None, Flag("Episodes for each seed. [default: 1]")]
    split: Annotated[str | None, Flag("Use only the tasks of this split.")]
    instructions: Annotated[
        str | None, Flag("The system prompt, in place of the environment's.", metavar="TEXT|@FILE")
    ]
    max_turns: Annotated[int | None, Flag("Truncate episodes after this many turns.")]
    max_llm_calls: Annotated[int | None, Flag("Truncate episodes after this many model calls.")]
    max_episode_tokens: Annotated[int | None, Flag("Truncate episodes after this many tokens.")]
    max_episode_cost: Annotated[
        float | None, Flag("Truncate episodes at this cost.", metavar="DOLLARS")
    ]
    timeout: Annotated[
        float | None,
        Flag("Seconds for an episode. [default: 3600 for a program, or on a task app]"),
    ]
    parallel: Annotated[int | None, Flag("Episodes to play at once.")]
    tool_timeout: Annotated[
        float | None, Flag("Seconds until a tool counts as hung. [default: 60]")
    ]
    isolation: Annotated[
        str | None,
        Flag("Where the environment runs. [default: its own]", metavar="inline|thread|process"),
    ]
    trials: Annotated[
        bool | None,
        Flag(
            "Play the further episodes of the environment's own evaluation. "
            "[default: unless a language model plays]",
            "--trials/--no-trials",
        ),
    ]
    api: Annotated[
        str | None,
        Flag(
            "The API of each model that names none. [default: its provider's]",
            metavar="chat|responses|messages",
        ),
    ]
    price: Annotated[
        list[str] | None,
        Flag("Dollars for a million tokens of the policy, or a role.", metavar="[ROLE=]IN/OUT"),
    ]
    max_cost: Annotated[
        float | None, Flag("Stop once the run has cost this much.", metavar="DOLLARS")
    ]
    run_id: Annotated[str | None, Flag("Name the run; or resume the run of this name.")]


RUN_OPTIONS: dict[str, tuple[Any, Flag]] = {
    name: get_args(hint) for name, hint in get_type_hints(RunOptions, include_extras=True).items()
}
"""Each option's type and flag, by its name."""
