"""Name the format of a file that no reader accepts."""

import re
from pathlib import PurePath

from mixsel.errors import MixselError, Note
from mixsel.io.readers import compression

_SIGNATURES = {
    "PDF": rb"%PDF",
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "GIF": rb"GIF8[79]a",
    "TIFF": rb"II\*\0|MM\0\*",
    "RTF": rb"\{\\rtf",
    "R data": rb"RD[XA]\d\n|X\n\0\0",
    "MATLAB": rb"MATLAB \d\.\d MAT-file",
    "Matrix Market": rb"%%MatrixMarket",
    "Python pickle": rb"\x80[\x02-\x05]",
    "Arrow or Feather": rb"ARROW1\0|FEA1.*\0",
    "ORC": rb"ORC[\0-\x08\x11]",
    "Avro": rb"Obj\x01",
    "NetCDF": rb"CDF[\x01\x02\x05]",
    "HDF5": rb"\x89HDF",
    "FITS": rb"SIMPLE  = ",
    "SQLite": rb"SQLite format",
    "DuckDB": rb".{8}DUCK[\0-\x7f]\0",
    "Access": rb".{4}Standard (?:Jet|ACE) DB",
    "SPSS portable": rb".{40}ASCII SPSS PORT FILE",
    "SAS CPORT": rb"\*\*COMPRESSED\*\*",
    "7z": rb"7z\xbc\xaf",
    "RAR": rb"Rar!\x1a",
    "tar": rb"(?=.{0,256}\0).{257}ustar[\0 ]",
    "HTML": rb"(?:\xef\xbb\xbf)?\s*<(?i:!doctype|html|table)",
    "XML": rb"(?:\xef\xbb\xbf)?<\?xml",
    "JSON": rb'(?:\xef\xbb\xbf)?(?:\{ ?["\n\r]|\[[{\[\n\r])',
}


def reject_unsupported(head: bytes, name: str, has_encoding: bool) -> None:
    """Raise MixselError if the file `name`, which starts with `head`, is not delimited text."""
    formats = [key for key, pattern in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL)]
    if compression.SIGNATURE.match(head):
        formats.append("nested compression")
    # UTF-16 has NUL bytes too, but never three in a row, and few other control codes.
    control_count = len(re.findall(rb"[\x01-\x08\x0e-\x19]|\0\0\0[^\0]", head))
    is_unicode = has_encoding or head.startswith((b"\xff\xfe", b"\xfe\xff"))
    if not is_unicode and control_count > max(2, len(head) / 100):
        formats.append(f"binary {PurePath(name).suffix}".strip())
    if formats:
        raise MixselError(Note("reader.unsupported_format", format=formats[0]))
