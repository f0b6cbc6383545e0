"""Running a submission against tests. Expected answers never enter its process."""

import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from rollyard.core.errors import Fault
from rollyard.envs.forge.family import Family
from rollyard.envs.forge.tasks import Written
from rollyard.sandbox.sandbox import CodeError, Sandbox

Verdict: TypeAlias = Literal["pass", "fail", "error", "timeout"]
VERDICTS: tuple[Verdict, ...] = ("pass", "fail", "error", "timeout")

_MOST_TIMEOUTS = 3
"""After this many, a submission's remaining tests count as timeouts, and are not run."""
_PROXY = """\
def candidate(*arguments, **keywords):
    [value] = _relay(*arguments, **keywords)
    return value
{name} = candidate
"""
_DEFINITION = re.compile(r"^[ \t]*(def|import|from|class) ", re.M)
_FENCE = re.compile(
    r"^[ \t]*```[ \t]*+([\w+-]*+)[^\n]*+\n(.*?)(?:^[ \t]*```|```\s*\Z|\Z)", re.M | re.S
)


def unfenced(text: str) -> str:
    """The code in a Markdown reply: its Python blocks that define something, or else the first."""
    text = text.replace("\r\n", "\n").lstrip("\N{BYTE ORDER MARK}")
    if re.match(r"\s*(def|import|from|class) ", text):
        # A model whose prompt opened the fence writes only the end of it.
        if len(parts := re.split(r"^```[ \t]*$", text, flags=re.M)) == 2 and "```" not in parts[0]:
            return parts[0]
        if not text.rstrip().endswith("```"):
            return text
    blocks = [
        code
        for kind, code in _FENCE.findall(text)
        if kind.lower() in ("", "py", "python", "python3")
    ]
    defining = [code for code in blocks if _DEFINITION.search(code) and not _is_usage(code)]
    return "\n".join(defining or blocks[:1]) if blocks else text


def _is_usage(code: str) -> bool:
    """It imports and calls, and defines no function."""
    lines = [line for line in code.splitlines() if line.strip()]
    only_imports = all(line.startswith(("import ", "from ")) for line in lines)
    return not only_imports and not any(line.lstrip().startswith("def ") for line in lines)


@dataclass(slots=True)
class Record:
    """What is known of one piece of code, so that it never meets the same test twice."""

    verdicts: dict[object, Verdict]
    complaint: str = ""
    """Why it would not load. It had seen no test by then, so this can be shown."""
    stillborn: Verdict | None = None


class Trial:
    """One submission, in a process of its own that is started only if a test needs it."""

    def __init__(
        self, sources: Sequence[str], record: Record, sandbox: Callable[[], Sandbox]
    ) -> None:
        self._sources, self.record, self._new_sandbox = sources, record, sandbox
        self._box = sandbox()
        self._timed_out: set[object] = set()

    def close(self) -> None:
        self._box.close()

    def on_input(self, family: Family, arr: list[int]) -> Verdict:
        def test() -> Verdict:
            return "pass" if self._box.call("solution", arr) == family.answer(arr) else "fail"

        return self._once(tuple(arr), test)

    def on_tests(self, task: Written) -> list[Verdict]:
        """The assertions run in a second sandbox, whose calls are relayed to the first."""
        with self._new_sandbox() as checker:
            return [
                self._once(number, lambda test=test: self._assert(task, test, checker))  # type: ignore[misc]
                for number, test in enumerate(task.tests)
            ]

    def _assert(self, task: Written, test: str, checker: Sandbox) -> Verdict:
        def candidate(*arguments: object, **keywords: object) -> object:
            try:
                return [self._box.call(task.entry_point, *arguments, **keywords)]
            except CodeError as error:
                failures.append(error)
                return []  # It stops the test, and the checker keeps what earlier ones defined.

        failures: list[CodeError] = []
        if not checker.is_running:
            try:
                checker.run(task.setup)
            except CodeError as error:
                raise Fault("bad_task", f"the setup of task {task.id} failed: {error}") from None
        try:
            with self._box.one_limit():
                checker.run(_PROXY.format(name=task.entry_point) + test, {"_relay": candidate})
        except CodeError as error:
            if failures or error.kind != "AssertionError":
                raise (failures or [error])[0] from None
            return "fail"
        except (ValueError, RecursionError):
            raise CodeError("crash", "a value is too large or deep to pass on") from None
        if failures:
            raise failures[0]
        return "pass"

    def _once(self, key: object, test: Callable[[], Verdict]) -> Verdict:
        verdicts = self.record.verdicts
        if key not in verdicts:
            if len(self._timed_out) >= _MOST_TIMEOUTS:
                return "timeout"
            verdicts[key] = self._run(test)
        if verdicts[key] == "timeout":
            self._timed_out.add(key)
        return verdicts[key]

    def _run(self, test: Callable[[], Verdict]) -> Verdict:
        record = self.record
        try:
            for source in () if self._box.is_running or record.stillborn else self._sources:
                self._box.run(source)
        except CodeError as error:
            record.complaint, record.stillborn = str(error), _verdict_of(error)
        try:
            return record.stillborn or test()
        except CodeError as error:
            return _verdict_of(error)


def sources_of(code: str, task: Written | None) -> list[str]:
    """With a stub, the code may be the whole function or only its body."""
    if task is None or not task.stub:
        return [textwrap.dedent(code)]
    if re.search(
        rf"^(def {task.entry_point}\b|{task.entry_point} *=)", textwrap.dedent(code), re.M
    ):
        return [task.stub, textwrap.dedent(code)]
    return [f"{task.stub.rstrip()}\n{_indented(code)}"]


def _indented(body: str) -> str:
    """A reply that was stripped has lost the indent of its first line alone."""
    first, second, *_ = [*filter(str.strip, body.splitlines()), " ", ""]
    if first[0].isspace():
        return body
    opens, depth = first.rstrip().endswith(":"), len(second) - len(second.lstrip())
    stripped = depth == 4 + 4 * opens and first.rstrip()[-1] not in "([{,\\"
    return f"    {body.lstrip()}" if stripped else textwrap.indent(body, "    ")


def _verdict_of(error: CodeError) -> Verdict:
    return "timeout" if error.kind == "timeout" else "error"
