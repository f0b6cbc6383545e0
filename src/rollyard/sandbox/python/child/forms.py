"""The standard library's values and classes that cross a link as copies, and how each is rebuilt.

Classes are listed by name, so that a module is imported only once one of its values is met.
"""

import sys
import types
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from importlib import import_module
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

Name = tuple[str, str]
"""A module, and a qualified name in it."""


def _construct(base: Any, kind: type, *parts: object) -> object:
    """Build a value with the standard class's constructor, as a subclass's may differ."""
    made = base.__new__(kind, *parts)
    if base.__init__ is not object.__init__:
        base.__init__(made, *parts)
    return made


class Form(NamedTuple):
    """How to copy the instances of one standard class, `base`, and those of its subclasses."""

    parts: Callable[[Any, Any], Iterable[object]] = lambda base, value: ()
    """Gives what never changes in a value."""
    make: Callable[..., object] = _construct
    """Takes the base, the class to make, and the parts."""
    contents: Callable[[Any, Any], Iterable[object]] | None = None
    """Gives what may change."""
    fill: Callable[[Any, Any, list[Any]], object] | None = None
    has_attributes: bool = False


def pairs(items: Sequence[Any]) -> Iterable[tuple[Any, Any]]:
    return zip(items[::2], items[1::2], strict=True)


def _fields(*names: str) -> Callable[[Any, Any], list[object]]:
    return lambda base, value: [getattr(base, name).__get__(value) for name in names]


def _each(base: Any, value: object) -> Iterable[object]:
    return base.__iter__(value)


def _items(base: Any, value: object) -> Iterable[object]:
    return chain.from_iterable(base.items(value))


def _refill(method: str) -> Callable[[Any, Any, list[Any]], object]:
    return lambda base, value, items: (base.clear(value), getattr(base, method)(value, items))


def _refill_mapping(base: Any, value: object, items: list[Any]) -> None:
    base.clear(value)
    for key, item in pairs(items):
        base.__setitem__(value, key, item)


def _refill_array(base: Any, value: object, items: list[Any]) -> None:
    base.__delitem__(value, slice(None))
    base.frombytes(value, *items)


def _timed(base: Any, kind: type, fold: int, *parts: object) -> object:
    return base.__new__(kind, *parts, fold=fold)


def _exception(base: Any, kind: type, *arguments: object) -> object:
    made = base.__new__(kind, *arguments)
    try:
        base.__init__(made, *arguments)
    except TypeError:  # A subclass of UnicodeError, say, that never gave it its five arguments.
        BaseException.__init__(made, *arguments)
    return made


_CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo")
_SEQUENCE = Form(_each, lambda base, kind, *items: base.__new__(kind, items))
_MAPPING = Form(contents=_items, fill=_refill_mapping)
_TEXT = Form(lambda base, value: [base.__str__(value)])
_SPAN = Form(_fields("start", "stop", "step"))
_EXCEPTION = Form(lambda base, value: base.__reduce__(value)[1], _exception, has_attributes=True)
RECORD = Form(make=lambda base, kind: base.__new__(kind), has_attributes=True)
"""A value that is its attributes."""
_FORMS = {
    "builtins.int": Form(
        lambda base, value: [base.__format__(value, "x")],
        lambda base, kind, digits: base.__new__(kind, digits, 16),
    ),
    "builtins.float": Form(lambda base, value: [base.__repr__(value)]),
    "builtins.complex": Form(_fields("real", "imag")),
    "builtins.str": _TEXT,
    "builtins.bytes": Form(
        lambda base, value: [base.decode(value, "latin-1"), "latin-1"],
    ),
    "builtins.bytearray": Form(
        contents=lambda base, value: [bytes(memoryview(value))],
        fill=lambda base, value, items: base.__init__(value, *items),
    ),
    "builtins.memoryview": Form(
        lambda base, value: [value.tobytes(), value.format],
        lambda base, kind, data, code: base(data).cast(code),
    ),
    "builtins.tuple": _SEQUENCE,
    "builtins.frozenset": _SEQUENCE,
    "builtins.list": Form(contents=_each, fill=_refill("extend")),
    "builtins.set": Form(contents=_each, fill=_refill("update")),
    "builtins.dict": _MAPPING,
    "builtins.range": _SPAN,
    "builtins.slice": _SPAN,
    "builtins.dict_keys": Form(_each, lambda base, kind, *keys: dict.fromkeys(keys).keys()),
    "builtins.dict_values": Form(_each, lambda base, kind, *each: dict(enumerate(each)).values()),
    "builtins.dict_items": Form(_each, lambda base, kind, *items: dict(items).items()),
    "builtins.mappingproxy": Form(lambda base, value: [dict(value)]),
    "array.array": Form(
        _fields("typecode"),
        contents=lambda base, value: [base.tobytes(value)],
        fill=_refill_array,
    ),
    "collections.ChainMap": RECORD,
    "collections.Counter": _MAPPING._replace(make=RECORD.make),
    "collections.OrderedDict": _MAPPING,
    "collections.UserDict": RECORD,
    "collections.UserList": RECORD,
    "collections.UserString": RECORD,
    "collections.defaultdict": _MAPPING._replace(parts=_fields("default_factory")),
    "collections.deque": Form(
        lambda base, value: [(), base.maxlen.__get__(value)], contents=_each, fill=_refill("extend")
    ),
    "datetime.date": Form(_fields("year", "month", "day")),
    "datetime.datetime": Form(_fields("fold", "year", "month", "day", *_CLOCK), _timed),
    "datetime.time": Form(_fields("fold", *_CLOCK), _timed),
    "datetime.timedelta": Form(_fields("days", "seconds", "microseconds")),
    "datetime.timezone": Form(lambda base, value: value.__getinitargs__()),
    "datetime.tzinfo": Form(),
    "decimal.Decimal": _TEXT,
    "fractions.Fraction": Form(_fields("numerator", "denominator")),
    **{
        f"ipaddress.IPv{version}{kind}": _TEXT
        for version in "46"
        for kind in ("Address", "Interface", "Network")
    },
    **{f"pathlib.{kind}Path": _TEXT for kind in ("Posix", "PurePosix", "PureWindows")},
    "re.Pattern": Form(
        _fields("pattern", "flags"), lambda base, kind, *parts: import_module("re").compile(*parts)
    ),
    "types.SimpleNamespace": RECORD,
    "uuid.UUID": _TEXT,
    "zoneinfo.ZoneInfo": Form(_fields("key")),
}
_UNLISTED: dict[str, type] = {
    "NoneType": types.NoneType,
    "builtin_function_or_method": types.BuiltinFunctionType,
    "dict_items": type({}.items()),
    "dict_keys": type({}.keys()),
    "dict_values": type({}.values()),
    "function": types.FunctionType,
    "generator": types.GeneratorType,
    "mappingproxy": types.MappingProxyType,
    "method": types.MethodType,
}
"""Classes that say they are of `builtins`, which has no name for them."""
_CONSTANTS = (
    ("builtins", "Ellipsis"),
    ("builtins", "NotImplemented"),
    ("math", "nan"),
    ("dataclasses", "MISSING"),
    ("dataclasses", "_FIELD"),
)
"""Values that are compared by identity."""
_NAMED = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType)


def form_of(kind: type) -> tuple[type, Form] | None:
    """Return the nearest standard class of `kind` that can be copied, and how."""
    for base in kind.__mro__:
        if form := own_form(base):
            return base, form
    return None


def own_form(kind: type) -> Form | None:
    """Return how this very class is copied, or None if it is not a listed standard class."""
    if (name := name_of(kind)) is None:
        return None
    if name[0] == "builtins" and issubclass(kind, BaseException):
        return _EXCEPTION
    return _FORMS.get(f"{name[0].partition('.')[0]}.{name[1]}")


def name_of(value: Any) -> Name | None:
    """Return where the standard library has this class, function or constant, if it does."""
    kind = type(value)
    if not issubclass(kind, _NAMED):
        known = (n for n in _CONSTANTS if getattr(sys.modules.get(n[0]), n[1], kind) is value)
        return next(known, None)
    owner = value.__objclass__ if kind is types.MethodDescriptorType else value
    name = owner.__module__, value.__qualname__
    try:
        return name if name[0] in sys.modules and named(*name) is value else None
    except (AttributeError, LookupError):
        return None


def named(module: str, name: str) -> Any:
    """Return what the standard library has under a name, and import its module if need be."""
    if module.partition(".")[0] not in sys.stdlib_module_names or "__main__" in module:
        raise LookupError(f"{module} is not of the standard library")
    if module == "builtins" and name in _UNLISTED:
        return _UNLISTED[name]
    return attrgetter(name)(sys.modules.get(module) or import_module(module))


def is_harmless(value: Any) -> bool:
    """Return whether tests may be given their own copy of something that the other side names.

    Anything else could run code among the tests, or be equal to everything, as `mock.ANY` is.
    """
    if (name := name_of(value)) is None or name in _CONSTANTS:
        return name is not None
    return isinstance(value, type) and (
        name[0] in ("builtins", "collections.abc")
        or own_form(value) is not None
        # unittest takes some of its own exceptions to mean that a test is skipped.
        or (issubclass(value, BaseException | Enum) and not name[0].startswith("unittest"))
    )
