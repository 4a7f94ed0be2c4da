"""How the kernel is compiled, and how it reaches memory.

It passes addresses, not arrays, so that one compiled signature serves columns of every width,
read-only or not.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: it would let results differ with a row's place in a block.
_OPTIONS = {"nogil": True, "error_model": "numpy"}
I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()


def compiled(function: Function) -> Function:
    """A function that only other compiled functions call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A function that becomes part of its caller's loop, which can then be vectorised."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


def entry_points(*sources: Path) -> Callable[[Function], Function]:
    """A decorator for functions that Python calls, whose machine code comes from these files.

    That code is kept on disk if any folder is writable.
    """
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(sources)))).hexdigest()[:12]

    def decorate(function: Function) -> Function:
        # Numba watches only the function's own file, but names the cache after the function.
        function.__qualname__ += f"_{digest}"
        try:
            return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
        except RuntimeError:
            return cast(Function, numba.njit(**_OPTIONS)(function))

    return decorate


entry_point = entry_points(*Path(__file__).parent.glob("*.py"))


def instruction(result: Any, operands: int, generate: Callable[..., Any]) -> Any:
    """An intrinsic of int64 operands, whose code is `generate(builder, *operands)`."""
    typed = result(*[types.int64] * operands), lambda _, builder, __, args: generate(builder, *args)
    definitions = {
        1: lambda _, a: typed,
        2: lambda _, a, b: typed,
        3: lambda _, a, b, c: typed,
        4: lambda _, a, b, c, d: typed,
        5: lambda _, a, b, c, d, e: typed,
    }
    return intrinsic(definitions[operands])


def _pointer(element: Any, llvm_type: Any) -> Any:
    return instruction(types.CPointer(element), 1, lambda b, at: b.inttoptr(at, llvm_type.as_pointer()))


ints8, ints16 = _pointer(types.int8, I8), _pointer(types.int16, I16)
ints32, ints = _pointer(types.int32, I32), _pointer(types.int64, I64)
floats32, floats = _pointer(types.float32, F32), _pointer(types.float64, F64)

as_float = instruction(types.float64, 1, lambda b, bits: b.bitcast(bits, F64))
as_bits = intrinsic(lambda _, x: (types.int64(x), lambda _, b, __, args: b.bitcast(args[0], I64)))
# x * y + z rounded once, on every processor.
fma = intrinsic(lambda _, x, y, z: (x(x, y, z), lambda _, b, __, args: b.fma(*args)))
lowest_bit = instruction(types.int64, 1, lambda b, word: b.cttz(word, cgutils.true_bit))
product_overflows = instruction(
    types.boolean, 2, lambda b, x, y: b.extract_value(b.smul_with_overflow(x, y), 1)
)
