"""Compressed files, each of which may be a concatenation of members."""

import bz2
import io
import lzma
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

# xopen would trust a file's suffix over its content, and take any text that starts "BZh" for bzip2.
SIGNATURE = re.compile(
    rb"(?P<gz>\x1f\x8b)|(?P<bz2>BZh[1-9](?:1AY|\x17rE))|(?P<xz>\xfd7zXZ|\x5d\0\0)"
    rb"|(?P<zst>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)
"""The name of the matching group is the format. pzstd starts a file with a skippable frame."""
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "bz2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
}
_BLOCK_BYTES = 2**16


class _MemberReader(io.RawIOBase):
    """Reads every member. `bz2.open` and `lzma.open` stop silently at padding or a corrupt one."""

    def __init__(self, file: BinaryIO, create_decompressor: Callable[[], Any]) -> None:
        self._file = file
        self._create_decompressor = create_decompressor
        self._decompressor = create_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        output = b""
        while len(buffer) and not output:
            block = b""
            if self._decompressor.eof:
                block = self._decompressor.unused_data
                while not (block := block.lstrip(b"\0")):
                    if not (block := self._file.read(_BLOCK_BYTES)):
                        return 0
                self._decompressor = self._create_decompressor()
            elif self._decompressor.needs_input and not (block := self._file.read(_BLOCK_BYTES)):
                raise EOFError("Compressed file ended before the end-of-stream marker was reached")
            output = self._decompressor.decompress(block, len(buffer))
        buffer[: len(output)] = output
        return len(output)

    def close(self) -> None:
        self._file.close()
        super().close()


def open_compressed(stored: Path | bytes, compression: Any) -> BinaryIO:
    """The decompressed content of a file or its bytes. `compression` is a group of SIGNATURE."""
    if compression in _DECOMPRESSORS:
        file = io.BytesIO(stored) if isinstance(stored, bytes) else stored.open("rb")
        return io.BufferedReader(_MemberReader(file, _DECOMPRESSORS[compression]), _BLOCK_BYTES)
    from xopen import xopen

    source = io.BytesIO(stored) if isinstance(stored, bytes) else stored
    # With threads, xopen starts a subprocess or a thread for every file.
    return xopen(source, "rb", format=compression, threads=0)
