"""A workspace's file changes as text for people."""

import stat
from collections.abc import Callable, Iterator
from difflib import unified_diff

from rollyard.sandbox.workspace.files import Changes, Entry

LONGEST = 20_000
LARGEST_FILE = 100_000
"""The bytes of a file up to which its lines are compared."""
_MOST_LINES = 4000


def diff_of(changes: Changes, before: Callable[[str], Entry | None]) -> str:
    """Return the changes as a unified diff, cut at `LONGEST` characters."""
    lines, size = [], 0
    for done, path in enumerate(sorted(changes)):
        if size > LONGEST:
            lines.append(f"[... and up to {len(changes) - done:,} more paths]")
            break
        part = "\n".join(_lines(f"/{path}", _present(before(path)), _present(changes[path])))
        lines += [part if len(part) <= LONGEST else f"{part[:LONGEST]}\n[...]"] if part else []
        size += len(part)
    return "\n".join(lines).encode(errors="replace").decode()


def _present(entry: Entry | None) -> Entry | None:
    return None if entry is None or stat.S_ISCHR(entry.mode) else entry


def _lines(path: str, old: Entry | None, new: Entry | None) -> Iterator[str]:
    if not (either := new or old):
        return
    what = "added" if old is None else "removed" if new is None else "changed"
    if stat.S_ISDIR(either.mode):
        yield from [f"{what} folder {path}"] if what != "changed" else []
    elif old and new and old.data == new.data:
        yield from [f"mode {stat.S_IMODE(new.mode):o} {path}"] if old.mode != new.mode else []
    elif stat.S_ISLNK(either.mode):
        yield f"{what} link {path} -> {either.data.decode(errors='replace')}"
    elif not either.data or not all(map(_is_text, (old, new))):
        yield f"{what} {path}" + (f" ({len(new.data):,} bytes)" if new else "")
    else:
        was, now = (
            each.data.decode(errors="replace").splitlines() if each else [] for each in (old, new)
        )
        names = path if old else "/dev/null", path if new else "/dev/null"
        yield from [*unified_diff(was, now, *names, lineterm="")] or [f"changed {path}"]


def _is_text(entry: Entry | None) -> bool:
    data = entry.data if entry else b""
    return len(data) <= LARGEST_FILE and b"\0" not in data and data.count(b"\n") <= _MOST_LINES
