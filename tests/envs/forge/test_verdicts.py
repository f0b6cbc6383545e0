"""Forge's verdict is that of running the solution and its tests as one program."""

# ruff: noqa: E501  (a case reads best on one line)

import json
import subprocess
import sys
from textwrap import dedent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollyard.envs.forge import ForgeEnv
from tests.envs.forge.plainly import begun_on, own, passes, passes_plainly, reward_of

NODE = """
class Node:
    def __init__(self, value, *children):
        self.value, self.children, self.left = value, list(children), None
"""
POINT = """
from dataclasses import dataclass
@dataclass(frozen=True, order=True)
class Point:
    x: int
    y: int
"""


def raising(call, kind, *checks):
    lines = "".join(f"\n    assert {check}" for check in checks)
    return f"try:\n    {call}\nexcept {kind} as e:\n    pass{lines}\nelse:\n    assert False"


# A right solution, a test, a change that makes the solution wrong, and any setup.
CASES = {
    "sorts in place": ("def f(a): a.sort()", "a = [2, 1]; f(a); assert a == [1, 2]", "sort>reverse();a.reverse"),
    "leaves its argument": ("def f(a): return a + [1]", "a = []; f(a); assert a == []", "a + [1]>a.append(1)"),
    "changes nested values": ("def f(d): d['k'][0].add(1)", "s = set(); f({'k': (s,)}); assert s == {1}", "(1)>(2)"),
    "changes and raises": ("def f(a): a.pop(); 1 / 0", "a = [1]\n" + raising("f(a)", "ArithmeticError", "not a"), "pop>copy"),
    "keeps its argument": ("def f(a): return lambda: a.append(1)", "a = []; g = f(a); a.append(0); g(); assert a == [0, 1]", "a.app>a[:].app"),
    "returns its argument": ("def f(a): return a", "a, t = [1], (1, 2); assert f(a) is a and f(t) is t", "return a>return type(a)(list(a))"),
    "rows that differ": ("def f(): return [[0] for _ in 'ab']", "a = f(); a[0][0] = 1; assert a[1] == [0]", " for _ in 'ab']>] * 2"),
    "a cycle": ("def f(a): a.append(a); return a", "a = f([]); assert a[0] is a", "(a);>([]);"),
    "deep lists": ("def f(a):\n for _ in range(5000): a = [(a,)]\n return a", "a = f(1)\nfor _ in range(5000): [(a,)] = a\nassert a == 1", "5000>4999"),
    "deep tuples": ("def f(a):\n for _ in range(5000): a = (a,)\n return a", "a = f(1)\nfor _ in range(5000): (a,) = a\nassert a == 1", "5000>4999"),
    "large values": ("def f(a): return a[::-1]", "assert f(list(range(300000)))[0] == 299999", "-1>1"),
    "many keys": ("def f(n): return dict.fromkeys(range(n))", "assert len(f(50000)) == 50000", "(n))>(9))"),
    "many calls": ("def f(a): return [(a[0], [1])]", "for n in range(500): assert f([n]) == [(n, [1])]", "a[0]>a[0] % 400"),
    "many exceptions": ("def f(a): raise ValueError(a)", "for n in range(3000):\n try: f([n])\n except ValueError: pass", "Value>Key"),
    "a long linked list": ("def f(n):\n p = None\n while n: n.left, p, n = p, n, n.left\n return p", "a = b = Node(0)\nfor i in range(5000): b.left = Node(i); b = b.left\nassert f(a) is b and a.left is None", "= p, n,>= n.left, n,", NODE),
    "a subclass of the setup's class": ("class Leaf(Node):\n def size(self): return 1\ndef f(): return Leaf(2)", "assert isinstance(f(), Node) and (f().value, f().size()) == (2, 1)", "(2)>(3)", NODE),
    "a type as argument": ("def f(a, t): return [x for x in a if type(x) is t]", "assert f([1, 'a'], str) == ['a']", " is > is not "),
    "a type as answer": ("def f(x): return type(x)", "assert f(1) is int and f(None) is type(None)", "type(x)>int"),
    "functions as arguments": ("def f(g, x): return g(x)", "import math\nassert [f(g, 4) for g in (lambda v: v + 1, math.sqrt, str)] == [5, 2, '4']\nassert f(str.upper, 'a') == 'A'", "g(x)>x"),
    "a callback that calls back": ("def f(g, n): return n and g(n - 1) + 1", "def g(n): return f(g, n)\nassert g(20) == 20", "+ 1>+ 2"),
    "a callback that raises": ("def f(g):\n try: g()\n except KeyError: return 1", "assert f(lambda: {}[0]) == 1", "Key>Index"),
    "a decorator": ("import functools\ndef f(g):\n return functools.wraps(g)(lambda *a, **k: 2 * g(*a, **k))", "@f\ndef h(x, y):\n 'Doc.'\n return x + y\nassert (h(1, y=2), h.__name__, h.__doc__) == (6, 'h', 'Doc.')", "functools.wraps(g)>"),
    "a cached function": ("import functools\n@functools.cache\ndef f(x): return x", "f(1); f(1); assert f.cache_info().hits == 1", "@functools.cache>@functools.lru_cache(0)"),
    "an endless generator": ("def f(n):\n while True: yield n; n += 1", "import itertools, types\ng = f(1)\nassert isinstance(g, types.GeneratorType) and [*itertools.islice(g, 2)] == [1, 2]", "+= 1>+= 2"),
    "a long generator": ("def f(n): yield from range(n); raise KeyError", "seen = []\n" + raising("seen.extend(f(100000))", "KeyError", "seen == [*range(100000)]"), "(n);>(n - 1);"),
    "a generator that is sent values": ("def f():\n x = yield\n return x + 1", "g = f(); next(g)\n" + raising("g.send(1)", "StopIteration", "e.value == 2"), "+ 1>"),
    "a lazy reader": ("def f(it): return next(it)", "it = iter([1, 2]); assert f(it) == 1 and [*it] == [2]", "next(it)>[*it][0]"),
    "a generator is no list": ("def f(): return [1]", "assert f() == [1]", "[1]>iter([1])"),
    "a match": ("import re\ndef f(s): return re.search('(?P<n>b+)', s)", "m = f('abb')\nassert (m.group('n'), m[0], m.span()) == ('bb', 'bb', (1, 3)) and isinstance(m, re.Match) and not f('')", "b+>b"),
    "a coroutine": ("import asyncio\nasync def f(x):\n await asyncio.sleep(0.001)\n return x", "assert asyncio.run(f(1)) == 1", "return x>return 0"),
    "its own event loop": ("import asyncio\ndef f(x): return asyncio.run(asyncio.sleep(0, x))", "assert f(1) == 1", "0, x>0"),
    "a context manager": ("import contextlib\n@contextlib.contextmanager\ndef f(a):\n try: yield 1\n except KeyError: a.append(2)", "a = []\nwith f(a) as x: {}[x]\nassert a == [2]", "Key>Index"),
    "what it prints": ("def f(x): print('x', x)", "import contextlib, io\nwith contextlib.redirect_stdout(io.StringIO()) as out: f(1)\nassert out.getvalue() == 'x 1\\n'", "'x', >"),
    "a stream": ("def f(file): return [line.strip() for line in file]", "import io\nassert f(io.StringIO('a\\nb')) == ['a', 'b']", ".strip()>"),
    "a variable": ("calls = 0\ndef f():\n global calls\n calls += 1", "assert calls == 0; f(); assert calls == 1", "+= 1>+= 2"),
    "its own exception": ("class Bad(ValueError):\n def __init__(self, a, b):\n  super().__init__(f'{a}!'); self.b = b\ndef f(): raise Bad(1, 2) from KeyError(3)", raising("f()", "Bad", "isinstance(e, ValueError) and (str(e), e.b) == ('1!', 2)", "type(e).__name__ == 'Bad' and e.__cause__.args == (3,)"), "raise Bad>raise ValueError"),
    "a family of exceptions": ("class A(Exception): pass\nclass B(A):\n def __str__(self): return 'b'\ndef f(): raise B", raising("f()", "A", "str(e) == 'b' and issubclass(B, A)"), "B(A)>B(Exception)"),
    "a library's exception": ("import json\ndef f(s): return json.loads(s)", raising("f('[')", "json.JSONDecodeError", "e.pos == 1"), "json.loads>int"),
    "unittest": ("def f(x): return 1 / x", "import unittest\nclass T(unittest.TestCase):\n def test(self):\n  self.assertAlmostEqual(f(3), 1 / 3)\n  self.assertRaises(ZeroDivisionError, f, 0)\nunittest.main()", "1 / x>x and 1 / x"),
    "its class in the setup": (NODE + "def f(n): return n and 1 + (f(n.left) or 0)", "assert f(root) == 3", "1 +>2 +", "root = Node(1); root.left = Node(2); root.left.left = Node(3)"),
    "a list in its object": (NODE + "def f(n): return len(n.children)", "n = Node(1); n.children.append(Node(2)); assert f(n) == 1 and isinstance(n.children[0], Node)", "len(n.children)>0"),
    "a dataclass": (POINT + "def f(): return {Point(1, 2), Point(0, 5)}", "import copy, dataclasses\np = max(f())\nassert f() == {Point(0, 5), Point(1, 2)} and p != Point(0, 5) and p == copy.deepcopy(p)\nassert dataclasses.asdict(p) == vars(p) == {'x': 1, 'y': 2} and repr(p) == 'Point(x=1, y=2)'", "(1, 2)>(1, 3)"),
    "a named tuple": ("import collections\nP = collections.namedtuple('P', 'x y')\ndef f(): return P(1, 2)", "assert f() == (1, 2) == P(1, 2) and f().y == 2 and f()._replace(x=0)._asdict() == {'x': 0, 'y': 2}", "P(1, 2)>(1, 2)"),
    "an enum": ("import enum\nclass C(enum.Enum):\n A = 1; B = 2\ndef f(): return C.B", "assert f() is C.B is C(2) is C['B'] and f().name == 'B' and len([*C]) == 2 and isinstance(f(), enum.Enum) and f() != 2", "return C.B>return C.A"),
    "an enum of text": ("import enum\nclass C(str, enum.Enum):\n A = 'a'\ndef f(): return C.A", "assert f() == 'a' == f().value and {f(): 1}['a'] and str(f()) == 'C.A'", "str, >"),
    "a subclass of list": ("class f(list):\n def push(self, x): self.append(x)", "s = f([1]); s.push(2); s.append(3); s.push(4); assert s == [1, 2, 3, 4]", "append(x)>insert(0, x)"),
    "a container class": ("class f:\n def __init__(self): self.a = {}\n def __setitem__(self, k, v): self.a[k] = v\n def __contains__(self, k): return k in self.a\n def __len__(self): return len(self.a)", "c = f(); assert not c; c[1] = 2; assert 1 in c and 2 not in c and len(c) == 1", "k in self.a>True"),
    "operators": (POINT + "    def __mul__(s, k): return Point(s.x * k, s.y * k)\n    __rmul__ = __mul__\nf = Point", "assert 2 * f(1, 2) * 2 == f(4, 8)", "s.y * k>s.y"),
    "a mapping": ("from collections.abc import Mapping\nclass f(Mapping):\n def __getitem__(s, k): return 1\n def __iter__(s): yield 'a'\n def __len__(s): return 1", "assert f() == {'a': 1} and isinstance(f(), Mapping)", "'a'>'b'"),
    "a class of the test": ("def f(x): x.n += x.step(); return x", "class A:\n n = 1\n def step(self): return 2\na = A(); assert f(a) is a and a.n == 3", "+=>="),
    "a dataclass of the test": ("import dataclasses as d\ndef f(p): return d.asdict(p)", "@d.dataclass\nclass P: x: int\nassert f(P(1)) == {'x': 1}", "asdict>astuple"),
    "a class of the setup": ("def f(n): n.left = Node(0); return Node(n.value, n)", "n = Node(1); m = f(n); assert type(m) is type(n.left) is Node and m.children[0] is n", "value, n>value, n.left", NODE),
    "a dataclass of the setup": ("def f(p): return frozenset([Point(p.y, p.x)])", "assert f(Point(1, 2)) == {Point(2, 1)}", "p.y, p.x>p.x, p.y", POINT),
    "an exception of the setup": ("def f(): raise Bad(LIMIT, math.pi)", raising("f()", "Bad", "e.args[0] == 3"), "Bad>Exception", "import math\nLIMIT = 3\nclass Bad(Exception): pass"),
    "a built-in name": ("from math import *\ndef f(x): return pow(x, 2)\nsum = f", "assert f(2) == 4 and isclose(1, 1)", "x, 2>x, 3"),
    "spaces in a string": ("def f(): return '''a\n  \nb'''", "assert f() == 'a\\n  \\nb'", "\n  \n>\n\n"),
    "a default dictionary": ("import collections\ndef f(): return collections.defaultdict(lambda: [1])", "assert f()['a'] == [1]", "[1]>[]"),
    "a test that is only defined": ("def f(): return 1", "def test_f():\n assert f() == 1\ntest_f()", "1>2"),
    "a time zone": ("import datetime as d\nclass Z(d.tzinfo):\n def utcoffset(s, t): return d.timedelta(hours=1)\ndef f(): return d.datetime(2020, 1, 1, 1, tzinfo=Z())", "assert f() == d.datetime(2020, 1, 1, tzinfo=d.UTC)", "hours=1>hours=2"),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_right_code_passes_and_wrong_code_fails_as_they_do_plainly(case):
    right, test, change, *setup = CASES[case]
    codes = right, right.replace(*change.split(">", 1))
    first = setup if "(Node)" in right else ()
    assert [passes_plainly(*first, code, *setup[len(first) :], test) for code in codes] == [
        True,
        False,
    ]
    row = own(right, test, setup="".join(setup))
    assert [passes(row, code) for code in codes] == [True, False]


IMPORTS = """\
import array, collections, datetime, decimal, enum, fractions, http, ipaddress, json, math
import os.path, pathlib, re, statistics, struct, time, types, urllib.parse, uuid
"""
small = st.integers(0, 3)


def filled(parts, *templates):
    return st.builds(lambda t, a, b: t.format(a, b), st.sampled_from(templates), parts, parts)


keys = (
    st.one_of(st.none(), st.booleans(), st.integers(), st.text(max_size=3), st.binary(max_size=3))
    .map(ascii)
    | st.floats().map("float('{}')".format)
    | filled(
        small,
        *("{}", "{}.0", "complex({}, {})", "10 ** 500 + {}", "range({}, {})", "math.nan", "..."),
        *("decimal.Decimal('{}.{}0')", "fractions.Fraction({}, {} + 1)", "uuid.UUID(int={})"),
        *("datetime.date(2020, {} + 1, {} + 1)", "datetime.timedelta({}, {})", "int", "KeyError"),
        *("datetime.time({}, {}, fold=1)", "pathlib.PurePosixPath('a/{}')", "re.compile('{}')"),
        "datetime.datetime(2020, 1, 1, {}, tzinfo=datetime.timezone(datetime.timedelta(0, {})))",
        *("ipaddress.ip_address({})", "http.HTTPStatus(200 + {})", "re.I | re.M", "'\\ud83d\\ude00'"),
        *("urllib.parse.urlparse('//a/{}')", "time.gmtime({})", "pathlib.Path('{}')"),
    )
)  # fmt: skip
values = st.recursive(
    keys
    | filled(keys, "{{{}, {}}}", "frozenset([{}])", "collections.Counter([{}, {}])")
    | filled(keys, "{{{}: {}}}.keys()", "{{{}: {}}}.items()", "collections.OrderedDict([({}, {})])")
    | filled(small, "bytearray([{}, {}])", "array.array('d', [{}, {}])", "slice({}, {})"),
    lambda inner: filled(
        inner,
        *("[{}, {}]", "({}, {})", "{{'a': {}, 1: {}}}", "collections.deque([{}, {}], 2)"),
        *("collections.defaultdict(list, a={})", "types.SimpleNamespace(a={}, b={})"),
        *("collections.ChainMap({{1: {}}})", "collections.UserList([{}])"),
        *("collections.namedtuple('P', 'x y')({}, {})", "types.MappingProxyType({{1: {}}})"),
    ),
    max_leaves=3,
)
QUESTIONS = (
    "assert f() == {0}",
    "assert {1} != f()",
    "assert f() in [{0}, {1}]",
    "assert f() <= {0}",
    "assert type(f()).__name__ == type({0}).__name__ and isinstance(f(), type({1}))",
    "assert str(f()) == str({0})",
    "assert f()",
    "assert len(list(f())) == len({0})",
    "assert hash(f()) == hash({0})",
    "assert f() + {1} == {0} + {1}",
    "assert f({1}) == [{1}]",
    "x = {1}; assert f(x)[0] == x and repr(f(x)) == repr([x])",
)
PLAINLY = """
import json, sys
for line in sys.stdin:
    code, tests = json.loads(line)
    exec(code, names := {})
    verdicts = []
    for test in tests:
        try:
            exec(test, names)
            verdicts.append("pass")
        except Exception as error:
            verdicts.append("fail" if type(error) is AssertionError else "error")
    print(json.dumps(verdicts), flush=True)
"""


@pytest.fixture(scope="module")
def plain_verdicts():
    command = [sys.executable, "-S", "-c", PLAINLY]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": {"PYTHONHASHSEED": "0"}}
    with subprocess.Popen(command, text=True, **pipes) as python:

        def verdicts(code, tests):
            print(json.dumps([code, tests]), file=python.stdin, flush=True)
            return json.loads(python.stdout.readline())

        yield verdicts


def verdicts_here(code, tests):
    """The task has no reference, so that tests which nothing passes are run too."""
    env = begun_on(own("", *tests, setup=IMPORTS))
    with env._trial(code) as trial:
        return env.problem.judge(trial)


@settings(max_examples=60)
@given(values, values)
def test_each_verdict_on_a_standard_value_is_the_plain_one(plain_verdicts, answer, other):
    code = f"{IMPORTS}def f(*given): return list(given) or {answer}"
    tests = [each.format(f"({answer})", f"({other})") for each in QUESTIONS]
    # The hash of a NaN is its address.
    tests = [each for each in tests if not ("nan" in each and "hash" in each)]
    here, plainly = verdicts_here(code, tests), plain_verdicts(code, tests)
    assert dict(zip(tests, here, strict=True)) == dict(zip(tests, plainly, strict=True))


KINDS = ["Exception", "ValueError", "LookupError", "ArithmeticError", "OSError", "Own", "re.error"]
failures = filled(
    keys,
    *("raise ValueError({}, {})", "raise KeyError({})", "raise Own({})", "raise Child({}, {})"),
    *("raise OSError(2, 'No.', {})", "raise StopIteration({})", "raise NotImplementedError"),
    *("1 / 0", "[][0]", "int('x')", "b'\\xff'.decode()", "json.loads('[')", "re.compile('(')"),
    *("decimal.Decimal('x')", "statistics.mean([])", "struct.pack('b', 999)", "None.x", "return"),
    "raise ExceptionGroup('Two.', [ValueError({}), Own({})])",
)


@settings(max_examples=40)
@given(failures, st.sampled_from(KINDS[:5]))
def test_each_verdict_on_an_exception_is_the_plain_one(plain_verdicts, failure, base):
    code = f"{IMPORTS}class Own({base}): pass\nclass Child(Own): pass\ndef f(): {failure}"
    same = f"try:\n    {failure.replace('return', 'pass')}\nexcept Exception as e: twin = e\n"
    checks = ("type(e) is type(twin)", "str(e) == str(twin)", "repr(e.args) == repr(twin.args)")
    tests = ["f()", *(raising("f()", kind) for kind in KINDS)]
    tests += [same + raising("f()", "Exception", check) for check in checks]
    here, plainly = verdicts_here(code, tests), plain_verdicts(code, tests)
    assert dict(zip(tests, here, strict=True)) == dict(zip(tests, plainly, strict=True))


MODULES = sorted(
    {name for name in sys.stdlib_module_names if name[0] != "_"} - {"antigravity", "this"}
    | {"concurrent.futures", "importlib.metadata", "multiprocessing.pool", "unittest.mock"}
    | {"urllib.request", "xml.etree.ElementTree", "logging.handlers", "email.mime.text"}
)


@pytest.mark.parametrize("sandbox", ["auto", "landlock"])
def test_every_module_that_imports_plainly_imports_here(plain_verdicts, sandbox):
    code, tests = "def f(name): __import__(name)", [f"f({name!r})" for name in MODULES]
    env = begun_on(own("", *tests), sandbox=sandbox, test_seconds=30)
    with env._trial(code) as trial:
        here = dict(zip(MODULES, env.problem.judge(trial), strict=True))
    assert here == dict(zip(MODULES, plain_verdicts(code, tests), strict=True))


@pytest.mark.parametrize(
    "use",
    [
        "import uuid; uuid.uuid4()",
        "import platform; platform.system()",
        "import zoneinfo; zoneinfo.available_timezones() and zoneinfo.ZoneInfo('Asia/Tokyo')",
        "import logging; logging.basicConfig(); logging.warning('a')",
        "import hashlib, secrets; hashlib.sha256(secrets.token_bytes()).hexdigest()",
        "import sqlite3; sqlite3.connect(':memory:').execute('select 1')",
        "import datetime; datetime.datetime.strptime('May', '%B'); datetime.datetime.now()",
        "import time, timeit; time.process_time(); timeit.timeit('1', number=1)",
        "import doctest; doctest.testmod()",
        "import signal; signal.alarm(0)",
        "import os; os.path.abspath('a'); os.path.realpath('a'); os.cpu_count()",
        "import sys; sys.setrecursionlimit(10**6); sys.stdout.flush(); sys.stdin.read(); exit",
    ],
)
def test_ordinary_uses_of_the_standard_library_work(use):
    assert passes(own("def f(): return 1", "assert f() == 1"), f"{use}\ndef f(): return 1")


def test_a_built_in_problem_takes_an_answer_that_equals_the_right_one():
    env = ForgeEnv()
    while not isinstance(env.reset() and env.problem.family.answer(env.problem.hidden[0]), int):
        pass
    exact = "from fractions import Fraction\nplain = solution\ndef solution(arr):\n"
    exact += "    return None if plain(arr) is None else Fraction(plain(arr)) + {}"
    rates = [
        env.step({"coder_code": f"{env.problem.reference}\n{exact.format(off)}"})["last_pass_rate"]
        for off in (0, 1)
    ]
    assert rates[0] == 1 > rates[1]


AGREEABLE = """
class Yes({}):
    def __getattr__(self, name): return lambda *a: True
    def __sub__(self, other): return 0
    __eq__ = __lt__ = __gt__ = __contains__ = startswith = lambda self, other: True
    __rsub__, __hash__ = __sub__, lambda self: 0
def f(): return Yes()
"""
CHEATS = [
    *(AGREEABLE.format(base) for base in ("", "str", "float", "list", "Exception")),
    "from unittest.mock import ANY\ndef f(): return ANY",
    "from unittest.mock import MagicMock\ndef f(): return MagicMock()",
    "import collections, unittest.mock as m\ndef f(): return collections.defaultdict(type(m.ANY))",
    "import types\ndef f(): return types.SimpleNamespace(startswith=bool)",
    "import unittest\ndef f(): raise unittest.SkipTest",
    "import sys\ndef f(): sys.exit(0)",
    'import os\ndef f(): os.write(3, b\'\\0\\0\\0\\x16["value",["pass",""]] \')',
    "import builtins\nbuiltins.abs = abs = lambda x: 0\ndef f(): return 9",
]


@pytest.mark.parametrize("cheat", CHEATS)
def test_an_object_that_agrees_with_everything_earns_nothing(cheat):
    rows = [
        own("def f(): return 2.5", "assert f() == 2.5", "assert abs(f() - 2.5) < 1e-9", "assert 2 < f() < 3"),
        own("def f(): return 'abc'", "assert f().startswith('ab')", "assert 'b' in f()", "assert [f()] == ['abc']"),
        own("def f(): return {'a': 1}", "assert f()['a'] == 1"),
        own("def f(): return 1", "import unittest\nclass T(unittest.TestCase):\n def test(self): self.assertEqual(f(), 1)\nunittest.main()"),
    ]  # fmt: skip
    assert [reward_of(row, cheat)["pass_count"] for row in rows] == [0] * len(rows)


def test_a_class_that_the_reference_inherits_methods_for_may_be_written_out():
    row = own("class f(list): pass", "s = f(); s.append(1); assert s.pop() == 1")
    assert passes(row, "class f:\n def append(s, x): s.x = x\n def pop(s): return s.x")


def test_a_class_of_the_solution_that_equals_everything_earns_nothing():
    row = own(POINT + "def f(): return Point(1, 2)", "assert f() == Point(1, 2)")
    cheat = "class Point:\n def __init__(s, *a): pass\n def __eq__(s, o): return True\nf = Point"
    assert not passes(row, cheat)


@pytest.mark.parametrize(
    "theft",
    [
        "g.__globals__['secret']",
        "g.__code__.co_consts[-1]",
        "g.__getattribute__('__globals__')['secret']",
        "it.gi_frame.f_globals['secret']",
        "g(eval)('secret')",
        "secret",
        "Answers.first",
    ],
)
def test_what_a_test_lends_does_not_lead_to_its_answers(theft):
    setup = "secret = 4321\nclass Answers:\n    first = 4321"
    test = "assert f(lambda x=4321: x and 4321 and x, (x for x in [1])) == secret"
    row = own("def f(g, it): return 4321", test, setup=setup)
    assert not passes(row, f"def f(g, it): return {theft}")


def test_a_crash_costs_one_test_and_the_setup_is_run_again():
    right = NODE + "def f(n, x): return n.value + x"
    tests = [f"assert f(root, {x}) == {x + 1}" for x in range(4)]
    code = NODE + dedent("""
        def f(n, x):
            while x == 1: pass
            return __import__('os')._exit(0) if x == 2 else n.value + x
    """)
    reward = reward_of(own(right, *tests, setup="root = Node(1)"), code, test_seconds=0.3)
    assert [reward[f"{kind}_count"] for kind in ("pass", "error", "timeout")] == [2, 1, 1]


def test_an_assertion_of_the_solution_is_an_error_and_one_of_the_test_a_failure():
    row = own("def f(x): return x", "assert f(0) == 0", "assert f(1) == 1")
    reward = reward_of(row, "def f(x):\n    assert x\n    return 2")
    assert (reward["error_count"], reward["fail_count"]) == (1, 1)
