"""Size limits, which reject an input before it exhausts memory."""

from mixsel.errors import MixselError, Note

MAX_COLUMNS = 50_000
MAX_CELLS = 500_000_000
MAX_DECOMPRESSED_BYTES = 4 * 2**30
MAX_COMPRESSION_RATIO = 200
"""Tables compress 3 to 30 times. The limit applies above `RATIO_EXEMPT_BYTES`."""
RATIO_EXEMPT_BYTES = 2**27


def check_shape(row_count: int, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise MixselError(Note("reader.too_many_columns", count=column_count, limit=MAX_COLUMNS))
    if (cell_count := row_count * column_count) > MAX_CELLS:
        raise MixselError(Note("reader.too_many_cells", count=cell_count, limit=MAX_CELLS))


def check_decompressed_size(size: int, compressed_size: int) -> None:
    limit = max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * compressed_size)
    limit = min(limit, MAX_DECOMPRESSED_BYTES)
    if size > limit:
        raise MixselError(Note("reader.decompression_limit", mebibytes=limit / 2**20))
