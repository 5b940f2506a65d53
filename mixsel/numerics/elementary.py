"""exp and ln for compiled loops. Unlike the C library's, they vectorise."""

import numpy as np

from mixsel.numerics.compile import compile_inlined_helper


@compile_inlined_helper
def compute_exp(x: float) -> float:
    """exp(x) for x <= 700, accurate to 1e-15; 0 below -100, which avoids subnormal products."""
    y = x if x > -100.0 else -100.0
    n = np.floor(y * 1.4426950408889634 + 0.5)
    r = y - n * 0.6931471805599453
    q = r * r  # the even and odd terms are independent, so the processor pipelines them
    even = 1 / 24 + q * (1 / 720 + q * (1 / 40320 + q * (1 / 3628800 + q / 479001600)))
    odd = 1 + q * (1 / 6 + q * (1 / 120 + q * (1 / 5040 + q * (1 / 362880 + q / 39916800))))
    p = 1 + q * (1 / 2 + q * even) + r * odd
    # Adding 2^52 puts the integer in the low bits; few processors have a vector conversion.
    power = np.int64(np.float64(n + (2.0**52 + 1023)).view(np.int64) << 52).view(np.float64)
    return p * power if x > -100.0 else 0.0


@compile_inlined_helper
def compute_log(x: float) -> float:
    """ln(x) for a normalised float x > 0, accurate to 1e-15, by the series of artanh."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # the bits of sqrt(1/2)
    m = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (m - 1) / (m + 1)
    q = s * s
    p = 1 / 9 + q * (1 / 11 + q * (1 / 13 + q * (1 / 15 + q * (1 / 17))))
    p = 1 + q * (1 / 3 + q * (1 / 5 + q * (1 / 7 + q * p)))
    return 2 * s * p + np.int32(exponent) * 0.6931471805599453
