"""A vectorised logarithm, accurate to 2 units in the last place and identical on every machine."""

import math

from daskholdout._engine.kernel import machine as mc
from daskholdout._engine.kernel.machine import floats, fma
from daskholdout._engine.kernel.opcodes import BLOCK

_PIECE = 256

_ONE_BITS, _ROOT_HALF_BITS, _TWO_52_BITS = 0x3FF << 52, 0x3FE6A09E667F3BCD, 0x433 << 52
_LN2 = 0.6931471805599453
# mpmath's Chebyshev fit of (2 atanh(s) / s - 2) / z in z = s * s, up to s = 3 - sqrt(8).
_Z0, _Z1, _Z2, _Z3 = 0.666666666666667, 0.39999999999899505, 0.28571428625975487, 0.2222221113479508
_Z4, _Z5, _Z6 = 0.18182889125261723, 0.15331721600556042, 0.14616449685043406


@mc.compiled
def quick_log(out_at: int, x_at: int, scratch: int) -> None:
    fs, quotients = floats(scratch), floats(scratch + 8 * _PIECE)
    for start in range(0, 8 * BLOCK, 8 * _PIECE):
        out, xs = floats(out_at + start), floats(x_at + start)
        # Two short loops keep more rows in flight than one long one.
        for i in range(_PIECE):
            x = xs[i]
            tiny = x < 2.0**-1022
            # x = 2**power * (1 + f), with 1 + f between the roots of 1/2 and 2.
            bits = mc.as_bits(x * 2.0**54 if tiny else x) + (_ONE_BITS - _ROOT_HALF_BITS)
            power = mc.as_float(bits >> 52 & 0xFFF | _TWO_52_BITS) - (
                2.0**52 + (1023 + 54) if tiny else 2.0**52 + 1023
            )
            f = mc.as_float((bits & (2**52 - 1)) + _ROOT_HALF_BITS) - 1
            # Zero times infinity is NaN.
            out[i], fs[i], quotients[i] = fma(x if x > 0 else math.nan, 0.0, power), f, f / (2 + f)
        for i in range(_PIECE):
            f, s = fs[i], quotients[i]
            z = s * s
            series = fma(fma(fma(fma(fma(fma(_Z6, z, _Z5), z, _Z4), z, _Z3), z, _Z2), z, _Z1), z, _Z0)
            # ln(1 + f) = 2 atanh(s) = f + s (z series - f), in which the exact f dominates.
            out[i] = fma(out[i], _LN2, fma(s, fma(z, series, -f), f))
