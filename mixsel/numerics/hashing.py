"""The hashes of `model.sampling.hash_rows`, compiled for large tables."""

import numpy as np

from mixsel.model import Array
from mixsel.model.block import map_spans
from mixsel.model.sampling import hash_rows, update_hash
from mixsel.numerics.compile import compile_inlined_helper, compile_kernel

MIN_COMPILED_CELLS = 2**19
"""With fewer, NumPy takes under 3 ms, which does not justify compiling a kernel."""
TILE_ROWS = 16
"""The number of independent chains of multiplications that the CPU overlaps."""

_update_scalar_hash = compile_inlined_helper(update_hash)
_NAN_BITS = np.float64(np.nan).view(np.uint64)


def hash_many_rows(rows: Array, seed: int) -> Array:
    """`hash_rows(rows, seed)`."""
    if rows.size < MIN_COMPILED_CELLS or not rows.flags.forc:
        return hash_rows(rows, seed)
    hashes = hash_rows(rows[:1, :0], seed).repeat(len(rows))
    # A flat read-only view gives the kernel one signature for either memory order.
    cells = rows.ravel("K").view()
    cells.flags.writeable = False
    row_stride, column_stride = (stride // rows.itemsize for stride in rows.strides)

    def hash_span(span: slice) -> None:
        span_cells = cells[span.start * row_stride :]
        _hash_cells(span_cells, rows.shape[1], row_stride, column_stride, hashes[span])

    map_spans(hash_span, rows)
    return hashes


@compile_kernel
def _hash_cells(cells: Array, d: int, row_stride: int, column_stride: int, hashes: Array) -> None:
    n = len(hashes)
    for start in range(0, n, TILE_ROWS):
        for a in range(d):
            for i in range(start, start + TILE_ROWS if n - start > TILE_ROWS else n):
                value = cells[np.uint64(i * row_stride + a * column_stride)]
                bits = np.float64(value).view(np.uint64)
                if not abs(value) > 0:  # -0 becomes 0, and NaN has many bit patterns
                    bits = np.uint64(0) if value == 0 else _NAN_BITS
                hashes[np.uint64(i)] = _update_scalar_hash(hashes[np.uint64(i)], bits)
