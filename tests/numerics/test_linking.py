"""Calls between kernels through lazily bound pointers."""

import pytest

from mixsel.numerics.compile import compile_kernel
from mixsel.numerics.linking import call_kernel


@compile_kernel
def divide_even_value(value: int) -> int:
    if value % 2:
        raise ValueError("value is odd")
    return value // 2


@compile_kernel
def compute_float_half(value: int) -> int:
    return value / 2


@compile_kernel
def dispatch_call(value: int) -> int:
    return (
        call_kernel(compute_float_half, value)
        if value < 0
        else call_kernel(divide_even_value, value)
    )


def test_callee_is_compiled_when_reached_and_errors_propagate():
    assert dispatch_call(6) == 3
    assert not compute_float_half.signatures
    with pytest.raises(ValueError, match="value is odd"):
        dispatch_call(3)
    with pytest.raises(TypeError, match="compute_float_half returns float64"):
        dispatch_call(-1)
