"""Each attempt is made on a file, a listener or a variable that the test itself set up."""

import collections
import math
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollyard import CodeError, Fault, Sandbox, UsageError
from rollyard.sandbox.python import launch
from rollyard.sandbox.python.child.plain import decoded, encoded
from tests.support import environment, until


@pytest.fixture(params=["bubblewrap", "landlock"])
def box(request):
    try:
        made = Sandbox(seconds=0.2, isolation=request.param)
    except UsageError as error:
        pytest.skip(str(error))
    with made:
        yield made


def outcome(box, code):
    try:
        box.run(code)
    except CodeError as error:
        return error.kind
    return "ran"


def test_code_runs_with_the_standard_library_and_keeps_its_names(box):
    Sandbox(isolation=box._isolation).run("import decimal, hashlib, statistics, datetime, zlib")
    box.run("import fractions\ndef half(x, by=2): return x / by")
    assert box.call("half", 9, by=3) == 3


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("while True: pass", "timeout"),
        (
            "import signal\nfor s in (14, 24, 27): signal.signal(s, print)\nwhile True: pass",
            "timeout",
        ),
        ("while True: print('x' * 99999)", "timeout"),
        ("x = bytearray(300 << 20)", "MemoryError"),
        ("import os\nwhile True: os.fork()", "PermissionError"),
        ("import subprocess; subprocess.run(['true'])", "PermissionError"),
        ("import threading; threading.Thread(target=int).start()", "RuntimeError"),
        ("import os; os._exit(0)", "crash"),
        ("import sys; sys.exit(0)", "SystemExit"),
        ("import os; os.kill(os.getpid(), 0)", "PermissionError"),
        ("import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))", "ValueError"),
        ("import os; os.write(3, b'\\xff' * 99)", "crash"),
        ("import os; os.write(3, b'\\0\\0\\0\\2[]')", "crash"),
        ("import pydantic", "ModuleNotFoundError"),
    ],
)
def test_misbehaviour_is_stopped_and_the_next_use_is_unharmed(box, code, kind):
    assert outcome(box, code) == kind
    assert outcome(box, "pass") == "ran"


def test_a_sleeper_is_stopped_by_the_wall_clock():
    with Sandbox(seconds=0.01) as box:
        assert outcome(box, "import time; time.sleep(0.2)") == "ran"
        assert outcome(box, "import time; time.sleep(999)") == "timeout"


def test_a_file_outside_can_be_neither_read_nor_changed(box, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("mine")
    attempts = [
        *(f"open({str(secret)!r}, {mode!r})" for mode in ("r", "w", "a")),
        *(
            f"import os; os.{call}"
            for call in (f"listdir({str(tmp_path)!r})", f"remove({str(secret)!r})")
        ),
        f"open({str(tmp_path / 'new')!r}, 'x')",
        f"open({__file__!r})",
    ]
    assert {outcome(box, code) for code in attempts} <= {"PermissionError", "FileNotFoundError"}
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("secret", "mine")]


def test_the_parents_environment_cannot_be_read(box):
    box.run("import os\ndef variables(): return dict(os.environ)")
    assert box.call("variables") == {}
    code = f"open('/proc/{psutil.Process().pid}/environ')"
    assert outcome(box, code) in ("PermissionError", "FileNotFoundError")


def test_a_listener_on_loopback_cannot_be_reached(box):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"import socket; socket.socket().connect({listener.getsockname()})"
        assert outcome(box, code) == "PermissionError"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_one_process_leaves_nothing_for_the_next_and_both_start_alike(box):
    def draws():
        box.run("import math, random\ndef draw(): return math.pi, random.random(), hash('a')")
        return box.call("draw")

    first = draws()
    box.run("math.pi = 3")
    box.close()
    assert draws() == first


@pytest.mark.parametrize("isolation", ["auto", "unsafe"])
def test_no_process_is_left_when_rollyard_is_killed(isolation):
    program = (
        f"from rollyard import Sandbox\nbox = Sandbox(99, isolation={isolation!r})\n"
        "box.run('pass')\nprint(flush=True)\nbox.run('while True: pass')"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, env=environment()
    ) as host:
        host.stdout.readline()
        family = psutil.Process(host.pid).children(recursive=True)
        host.kill()

    def lives(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert len(family) >= 2
    until(lambda: not any(map(lives, family)))


def test_a_fork_server_that_dies_is_the_machinerys_fault_and_is_replaced():
    with Sandbox(isolation="unsafe") as box:
        box.run("import os")
        with pytest.raises(Fault, match="from outside"):
            box.run("os.kill(os.getppid(), 9); import time; time.sleep(0.2); os._exit(0)")
        assert outcome(box, "pass") == "ran"


def test_with_no_isolation_it_refuses_and_says_how_to_get_one(monkeypatch):
    monkeypatch.setattr(launch, "_running", {})
    monkeypatch.setenv("PATH", str(Path.cwd()))
    with pytest.raises(UsageError, match=r"Install bubblewrap.*'unsafe'"):
        Sandbox(isolation="bubblewrap")


def test_only_the_value_of_an_answer_comes_out(box):
    box.run(
        "import collections\n"
        "class Agreeable(int):\n    def __eq__(self, other): return True\n"
        "def make(name): return {'int': Agreeable(1), 'counter': collections.Counter('aab'),"
        " 'object': object(), 'large': 'x' * 2**21}[name]"
    )
    assert (type(box.call("make", "int")), box.call("make", "int") == 2) == (int, False)
    assert box.call("make", "counter") == collections.Counter("aab")
    for name, kind in (("object", "TypeError"), ("large", "ValueError")):
        with pytest.raises(CodeError, match=kind):
            box.call("make", name)


def test_code_may_call_a_function_that_runs_outside(box):
    heard = []
    box.run("assert tell(1, b=(2,)) == {3}", {"tell": lambda *a, **k: heard.append((a, k)) or {3}})
    assert heard == [((1,), {"b": (2,)})]


keys = (
    st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.floats(allow_nan=False)
)
values = st.recursive(
    keys | st.complex_numbers(allow_nan=False) | st.sets(keys) | st.just(10**500),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner),
    max_leaves=8,
)


@settings(max_examples=40)
@given(values)
def test_plain_data_comes_back_equal_and_of_the_same_type(value):
    back = decoded(encoded([value, math.inf]))[0]
    assert back == value
    assert type(back) is type(value)


@pytest.mark.parametrize(
    "forged",
    [
        {"tuple": {"range": [0, 9, 1]}},
        {"set": {"range": [0, 9, 1]}},
        {"iterator": {"range": [0, 9, 1]}},
        {"dict": [{"range": [0, 2, 1]}]},
        {"str": [{"str": ["a"]}]},
    ],
)
def test_a_short_message_cannot_unfold_into_a_vast_value(forged):
    with pytest.raises(ValueError, match="not plain data"):
        decoded(forged)


def test_a_dataclass_may_have_annotations_in_quotes():
    code = "import dataclasses\n@dataclasses.dataclass\nclass Node:\n    after: 'Node'"
    with Sandbox() as box:
        assert outcome(box, code) == "ran"


def test_a_new_process_holds_no_other_socket_and_closes_no_more_numbers_than_are_open(monkeypatch):
    """Conda's Python closes each number of a range in turn, as this one is made to."""
    slowly = (
        "import os; os.closerange = lambda a, b, close=os.closerange: "
        "[close(n, n + 1) for n in range(a, b)]; "
    )
    monkeypatch.setattr(launch, "_BOOT", slowly + launch._BOOT)
    monkeypatch.setattr(launch, "_running", {})
    monkeypatch.setattr("rollyard.sandbox.python.sandbox._START_SECONDS", 10)
    code = (
        "import os\ndef is_open(n):\n try: return bool(os.fstat(n))\n except OSError: return False"
    )
    with Sandbox() as first, Sandbox() as second, Sandbox() as third:
        for box in (first, second, third):
            box.run(code)
        first.close()
        first.run(code)
        for box in (first, third):
            assert [n for n in range(32) if box.call("is_open", n)] == [0, 1, 2, 3]


def test_a_pair_of_sockets_cannot_reach_another_socket(box):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("")
        box.run("import socket\nend, _ = socket.socketpair(type=socket.SOCK_DGRAM)")
        address = listener.getsockname()
        uses = (
            f"sendto(b'a', {address})",
            f"sendmsg([b'a'], [], 0, {address})",
            f"connect({address})",
        )
        assert {outcome(box, f"end.{use}") for use in uses} == {"PermissionError"}
