"""The episodes that a search finds."""

from itertools import islice

from rollyard.cli.output import console, one_line, print_json
from rollyard.store.store import Store

_QUIET_SECONDS = 2.0


def print_hits(store: Store, text: str, run_id: str | None, limit: int, as_json: bool) -> None:
    """Print each episode's id; on a terminal, with where it has the text."""
    out, notes = console(), console(stderr=True)
    if left := store.index_for_search(run_id, _QUIET_SECONDS):
        notes.print(f"Indexing {left:,} more episodes, which later searches need not do.")
    hits, found = store.hits(text, run_id), []
    for hit in islice(hits, limit or None):
        found.append(hit)
        if not as_json:
            where = f"  turn {hit.turn}: {one_line(hit.excerpt)}" if out.is_terminal else ""
            out.print(hit.episode_id + where, no_wrap=True, overflow="ellipsis")
    has_more = next(hits, None) is not None
    if as_json:
        print_json({"hits": [each._asdict() for each in found], "more": has_more})
    elif has_more or not found:
        notes.print(
            "There are more. --limit 0 lists all." if found else "No episode has that text."
        )
