"""Running a submission against tests. Expected answers never enter its process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Literal, TypeAlias

from rollyard.core.errors import Fault
from rollyard.envs.forge.family import Family
from rollyard.envs.forge.layout import sources_of, unfenced
from rollyard.envs.forge.written import Division, Written, divided
from rollyard.sandbox.python.child.plain import NOT_PLAIN
from rollyard.sandbox.python.launch import Isolation
from rollyard.sandbox.python.sandbox import CodeError, Sandbox

Verdict: TypeAlias = Literal["pass", "fail", "error", "timeout"]
VERDICTS: tuple[Verdict, ...] = ("pass", "fail", "error", "timeout")

_MOST_TIMEOUTS = 3
"""After this many, a submission's remaining tests count as timeouts, and are not run."""
_SLOW_TASK = 4
"""A task whose reference exceeds the time limit has this many times the limit."""


@dataclass(slots=True)
class Record:
    """What is known of one piece of code, so that it never meets the same test twice."""

    verdicts: dict[object, Verdict]
    complaint: str = ""
    """Why it would not load. It had seen no test by then, so this can be shown."""
    load_verdict: Verdict | None = None


class Trial:
    """One submission, in a process of its own that is started only if a test needs it.

    `methods` are those of its objects that tests may call with their own values. None allows all.
    """

    def __init__(
        self,
        sources: Sequence[str],
        record: Record,
        sandbox: Callable[[], Sandbox],
        methods: Sequence[str] | None = (),
    ) -> None:
        self._sources, self.record, self._methods = sources, record, methods
        self._box, self._checker = sandbox(), sandbox()
        self._is_linked = False
        self._timed_out: set[object] = set()
        self.failure = ""
        """What the latest test that did not pass raised. It may quote the test."""

    def close(self) -> None:
        self._box.close()
        self._checker.close()

    def on_input(self, family: Family, arr: list[int]) -> Verdict:
        """Return the verdict on one input, against the family's reference."""

        def test() -> Verdict:
            try:
                return "pass" if self._box.call("solution", arr) == family.answer(arr) else "fail"
            except CodeError as error:
                if not (error.kind == "TypeError" and error.message.endswith(NOT_PLAIN)):
                    raise
            # It may still equal the answer, as a Fraction can.
            return self._assert(f"assert solution({arr}) == {family.answer(arr)!r}", "solution")

        return self._once(tuple(arr), test)

    def on_tests(self, task: Written) -> Iterator[Verdict]:
        """Yield each test's verdict. They run in a second sandbox, which is linked to the first."""
        for number, test in enumerate(task.tests):
            yield self._once(number, partial(self._assert, test, task.entry_point, divided(task)))

    def usage(self) -> tuple[bool, list[str]]:
        """Return whether the tests used the code, and which methods they gave their values."""
        was_used, methods = self._checker.run_checker(self._box, "usage")
        return was_used, methods

    def _assert(self, test: str, entry_point: str, division: Division | None = None) -> Verdict:
        ask, division = partial(self._checker.run_checker, self._box), division or Division()
        if not self._is_linked:
            ask("connect", entry_point, division.twins, self._methods)
            outcome, said = ask("test", division.setup)
            if outcome != "pass":
                if not self.usage()[0]:
                    raise Fault("bad_task", f"the task's setup raised {said}. Mend it.")
                self._box.close()
                raise CodeError("crash", said)
            self._is_linked = True
        outcome, said = ask("test", test)
        self.failure = said or self.failure
        if outcome == "lost":
            self._box.close()
            return "error"
        return outcome

    def _once(self, key: object, test: Callable[[], Verdict]) -> Verdict:
        """Return a test's verdict, and run the test only if that is not known yet."""
        verdicts = self.record.verdicts
        if key not in verdicts:
            if len(self._timed_out) >= _MOST_TIMEOUTS:
                return "timeout"
            verdicts[key] = self._run(test)
        if verdicts[key] == "timeout":
            self._timed_out.add(key)
        return verdicts[key]

    def _run(self, test: Callable[[], Verdict]) -> Verdict:
        """Load the submission if need be, and return the test's verdict."""
        record = self.record
        try:
            for source in () if self._box.is_running or record.load_verdict else self._sources:
                self._is_linked = False
                self._box.run(source)
        except CodeError as error:
            record.complaint, record.load_verdict = str(error), _verdict_of(error)
        try:
            return record.load_verdict or test()
        except CodeError as error:
            self.failure = error.message
            return _verdict_of(error)


def program_of(code: str, task: Written | None) -> list[str]:
    """Return what a submission's process runs, in order."""
    if task is None:
        return sources_of(code)
    return [*filter(None, [divided(task).shared]), *sources_of(code, task.entry_point, task.stub)]


@dataclass(frozen=True, slots=True)
class Limits:
    """What a submission is judged under: the time for each test, and `Trial`'s `methods`."""

    seconds: float
    methods: tuple[str, ...] = ()


def limits_of(task: Written | None, seconds: float, memory_mb: int, isolation: Isolation) -> Limits:
    """Return what the task's reference needs in order to pass. Raises `Fault` if it cannot."""
    if task is None or not task.reference.strip():
        return Limits(seconds)
    if isinstance(found := _measure_reference(task, seconds, memory_mb, isolation), str):
        raise Fault("bad_task", f"task {task.id} is not scored, as {found}")
    return found


@lru_cache(maxsize=4096)
def _measure_reference(
    task: Written, seconds: float, memory_mb: int, isolation: Isolation
) -> Limits | str:
    """Run the reference, and return its limits, or why there are none."""
    sources = program_of(unfenced(task.reference), task)
    for limit in (seconds, seconds * _SLOW_TASK):
        sandbox = partial(Sandbox, limit, memory_mb, isolation)
        with closing(Trial(sources, Record({}), sandbox, methods=None)) as trial:
            try:
                failures = ((n, v) for n, v in enumerate(trial.on_tests(task), 1) if v != "pass")
                number, verdict = next(failures, (0, "pass"))
            except Fault as fault:
                if fault.cause != "bad_task":
                    raise
                return fault.message
            if verdict == "pass":
                was_used, methods = trial.usage()
                idle = "its tests never run the solution. Make them call it."
                return Limits(limit, tuple(methods)) if was_used else idle
        if verdict != "timeout":
            said = trial.record.complaint or trial.failure
            remedy = "Raise memory_mb." if said.startswith("MemoryError") else "Mend or remove it."
            return (
                f"its own reference does not pass test {number} in the sandbox ({said}). {remedy}"
            )
    return f"its own reference takes over {limit:g} s on test {number}. Raise test_seconds."


def _verdict_of(error: CodeError) -> Verdict:
    return "timeout" if error.kind == "timeout" else "error"
