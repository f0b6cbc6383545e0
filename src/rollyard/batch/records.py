"""Typed declarations of the NumPy records that compiled code keeps its state in."""

from typing import Annotated, Any, ClassVar, get_args, get_type_hints

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Bool = Annotated[bool, np.bool_]
Int8 = Annotated[int, np.int8]
Int16 = Annotated[int, np.int16]
Int64 = Annotated[int, np.int64]
UInt64 = Annotated[int, np.uint64]
Float64 = Annotated[float, np.float64]
Array = np.ndarray[Any, np.dtype[Any]]


class Record:
    """A structured `dtype`, declared as a class's fields. A subclass is never instantiated.

    A field is a scalar from above, another record, or `Annotated[Array, dtype, shape]`. Compiled
    code reads an element of an array of that dtype as if it were an instance. A subclass's fields
    come after its parent's.
    """

    dtype: ClassVar[np.dtype[np.void]]

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls, include_extras=True)
        del hints["dtype"]
        fields = [(name, *(get_args(hint)[1:] or [hint.dtype])) for name, hint in hints.items()]
        cls.dtype = np.dtype(fields, align=True)


def _overwrite(_context: Any, target: Any, source: Any) -> Any:
    """Copy a record to the start of a larger one, and zero the rest."""
    if not (isinstance(source, types.Record) and source.size <= target.size):
        return None

    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        to, start = (builder.bitcast(each, cgutils.voidptr_t) for each in arguments)
        copied = cgutils.intp_t(source.size)
        rest = cgutils.intp_t(target.size - source.size)
        cgutils.raw_memcpy(builder, to, start, copied, 1)  # type: ignore[no-untyped-call]
        cgutils.memset(builder, builder.gep(to, [copied]), rest, 0)  # type: ignore[no-untyped-call]
        return context.get_dummy_value()

    return types.none(target, source), build


def _clear(_context: Any, target: Any) -> Any:
    """Zero a record."""

    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        start = builder.bitcast(arguments[0], cgutils.voidptr_t)
        cgutils.memset(builder, start, cgutils.intp_t(target.size), 0)  # type: ignore[no-untyped-call]
        return context.get_dummy_value()

    return types.none(target), build


def _copy_bytes(_context: Any, target: Any, source: Any) -> Any:
    """Copy all of one contiguous array to the start of another, faster than a loop would."""
    if not (target.layout == source.layout == "C"):
        return None

    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        to = context.make_array(target)(context, builder, arguments[0])
        start = context.make_array(source)(context, builder, arguments[1])
        cgutils.raw_memcpy(builder, to.data, start.data, start.nitems, start.itemsize)  # type: ignore[no-untyped-call]
        return context.get_dummy_value()

    return types.none(target, source), build


def _prefetch(_context: Any, array: Any, _offset: Any) -> Any:
    """Ask for the byte at an offset from an array's start to be cached. Any offset is safe."""

    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        start = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.gep(builder.bitcast(start, cgutils.voidptr_t), [arguments[1]])
        hints = [cgutils.int32_t(each) for each in (0, 3, 1)]  # To read, and to keep, as data.
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(hint.type for hint in hints)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, *hints])
        return context.get_dummy_value()

    return types.none(array, types.int64), build


def _stack(_context: Any, count: Any, dtype: Any) -> Any:
    """Make an unset array of a constant length, which lasts until the calling rule returns."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = types.Array(dtype.dtype, 1, "C")

    def build(context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        item = context.get_data_type(dtype.dtype)
        size, length = map(cgutils.intp_t, (context.get_abi_sizeof(item), count.literal_value))
        data = cgutils.alloca_once(builder, item, count.literal_value)  # type: ignore[no-untyped-call]
        array = context.make_array(kind)(context, builder)
        layout = {"shape": [length], "strides": [size], "itemsize": size}
        context.populate_array(array, data=data, meminfo=None, **layout)
        return array._getvalue()

    return kind(count, dtype), build


stack: Any = intrinsic(prefer_literal=True)(_stack)
prefetch: Any = intrinsic(_prefetch)
overwrite: Any = intrinsic(_overwrite)
clear: Any = intrinsic(_clear)
copy_bytes: Any = intrinsic(_copy_bytes)
