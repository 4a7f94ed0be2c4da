"""How the kernel is compiled, and how it reaches memory.

It passes addresses, not arrays, so that one compiled signature serves columns of every width,
read-only or not.
"""

import hashlib
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: it would let results differ with a row's place in a block.
_OPTIONS = {"nogil": True, "error_model": "numpy"}
_INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()


def compiled(function: Function) -> Function:
    """Compile a function that only other compiled functions call."""
    # With `njit`, each constant argument would get a copy of its own.
    return cast(Function, register_jitable(**_INNER)(function))


def inlined(function: Function) -> Function:
    """Compile a function into its caller's loop, which can then be vectorised."""
    return cast(Function, register_jitable(forceinline=True, **_INNER)(function))


def _kept_on_disk(compiler: Callable[..., Any], sources: Iterable[Path]) -> Callable[[Any], Any]:
    """Make a decorator that caches machine code, if any folder is writable, until a source file changes."""
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(sources)))).hexdigest()[:12]

    def decorate(function: Any) -> Any:
        # Numba watches only the function's own file, but names the cache after the function.
        function.__qualname__ = f"{function.__name__}_{digest}"
        try:
            return compiler(cache=True)(function)
        except RuntimeError:
            return compiler()(function)

    return decorate


def entry_points(*sources: Path) -> Callable[[Function], Function]:
    """Make a decorator for functions that Python calls, whose machine code comes from these files."""
    return _kept_on_disk(partial(numba.njit, no_cfunc_wrapper=True, **_OPTIONS), sources)


_KERNEL = list(Path(__file__).parent.glob("*.py"))
entry_point = entry_points(*_KERNEL)
# Compiles a function of one address at once. The result has an `address` for `call`.
routine = _kept_on_disk(partial(numba.cfunc, types.void(types.int64), error_model="numpy"), _KERNEL)


def instruction(result: Any, operands: int, generate: Callable[..., Any]) -> Any:
    """Make an intrinsic with int64 operands, whose code is `generate(builder, *operands)`."""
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

_ROUTINE = ir.FunctionType(ir.VoidType(), [I64]).as_pointer()
call = instruction(types.void, 2, lambda b, at, frame: b.call(b.inttoptr(at, _ROUTINE), [frame]) and None)
as_float = instruction(types.float64, 1, lambda b, bits: b.bitcast(bits, F64))
as_bits = intrinsic(lambda _, x: (types.int64(x), lambda _, b, __, args: b.bitcast(args[0], I64)))
# x * y + z rounded once, on every processor.
fma = intrinsic(lambda _, x, y, z: (x(x, y, z), lambda _, b, __, args: b.fma(*args)))
# Adds to the integer at an address in one step that no other thread can split, and gives what was there.
fetch_add = instruction(
    types.int64,
    2,
    lambda b, at, step: b.atomic_rmw("add", b.inttoptr(at, I64.as_pointer()), step, "monotonic"),
)
lowest_bit = instruction(types.int64, 1, lambda b, word: b.cttz(word, cgutils.true_bit))
product_overflows = instruction(
    types.boolean, 2, lambda b, x, y: b.extract_value(b.smul_with_overflow(x, y), 1)
)
