"""Right code is found however a model lays it out, and broken code is not mended."""

import time

import pytest

from rollyard.envs.forge.layout import unfenced
from tests.envs.forge.plainly import own, passes

F = "def f(x):\n    return 2 * x\n"
TWICE = own(F, "assert f(3) == 6")


def fenced(code, kind="python"):
    return f"```{kind}\n{code}\n```\n"


LAYOUTS = {
    "prose with no fence": f"Here is the function:\n\n{F}\nIt doubles x, as you asked.",
    "prose that starts like code": f"from the task, we double x.\n{fenced(F)}That is all.",
    "a fence after words": f"Here it is: {fenced(F)}",
    "a fence that ends a line": f"```python\n{F.strip()}``` Done.",
    "tildes": f"~~~python\n{F}~~~",
    "four backticks": f"````py3\n{F}````",
    "a title on the fence": fenced(F, 'python title="a.py"'),
    "one line in backticks": "`f = lambda x: 2 * x`",
    "tags": f"<code>\n{F}</code>",
    "brackets": f"[PYTHON]\n{F}[/PYTHON]",
    "thinking": f"<think>\n{fenced('def f(x): return g(')}\n</think>\n{F}",
    "a comment before a fence in a docstring": f"# Doubles.\n{F}    '''\n{fenced('f(1)')}'''",
    "a fence in a fenced docstring": fenced(f"{F}'''\n{fenced('f(1)')}'''\nassert f"),
    "a class in its own block": fenced("class K:\n    k = 2") + fenced("def f(x): return K.k * x"),
    "a constant in its own block": fenced("K = 2") + "Then:\n" + fenced("def f(x): return K * x"),
    "blocks in a list": "1. So:\n   ```\n   K = 2\n   ```\n" + fenced("def f(x): return K * x"),
    "a sketch first": fenced("def f(x):\n    for each x do ...") + fenced(F),
    "a signature first": fenced("def f(x):") + fenced(F),
    "a draft first": fenced("def f(x): return x") + "No, rather:\n" + fenced(F),
    "a shell block first": fenced("python a.py", "bash") + fenced(F),
    "a session after": fenced(F) + fenced(">>> f(3)\n6"),
    "its output after": fenced(F) + fenced("The answer is 6", ""),
    "tests after": fenced(F) + fenced("import pytest\nfrom a import f\ndef test_f(): assert f(1)"),
    "a main block": f"{F}if __name__ == '__main__':\n    print(f(int(input())))",
    "prints": f"print('a')\n{F}print(f(1), file=__import__('sys').stderr)",
    "a future import": f"from __future__ import annotations\n{F}",
    "indented as a whole": "    def f(x):\n        return 2 * x",
    "the end of a fence": f"# Doubles.\n{F}```\nUse it so:\n{fenced('f(1)')}",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_right_code_passes_in_any_layout(layout):
    assert passes(TWICE, LAYOUTS[layout])


@pytest.mark.parametrize(
    "code",
    [
        f"{F}print(f(3)",
        f"{F}    retrun x y",
        f"{F}assert f(1) == 3",
        f"import numpy\n{F}",
        fenced(F) + "No, rather:\n" + fenced("def f(x): return x"),
    ],
)
def test_code_that_fails_plainly_is_not_mended(code):
    assert not passes(TWICE, code)


@pytest.mark.parametrize(
    ("stub", "code"),
    [
        ("def f(x):\n", "return 2 * x"),
        ("def f(x):\n", F),
        ("def f(x):\n  'Double.'\n", "y = 2 * x\nreturn y"),
        ("def f(x):\n\t'Double.'\n", "    return 2 * x"),
        ("def f(x):\n    'Double.'\n", "    def f(y): return 2 * y\n    return f(x)"),
        ("def f(x):\n    'Double.'\n", "    return g(x)\n\ndef g(x): return 2 * x"),
        ("def f(x):\n    'Double.'\n", "f: object = lambda x: 2 * x"),
    ],
)
def test_a_stub_takes_a_body_or_a_whole_function(stub, code):
    assert passes(TWICE | {"stub": stub}, code)


@pytest.mark.parametrize("piece", ["```\n", "`", " ", "```\ndef f(\n```\n", "A b c\ndef f(\n", "("])
def test_no_text_takes_long_to_search(piece):
    began = time.process_time()
    unfenced("a b\n" + piece * (20_000 // len(piece)))
    assert time.process_time() - began < 2
