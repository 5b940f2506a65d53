"""The built-in readers. This module is imported at every start, so each imports its code lazily."""

import io
import re
import zipfile
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from attrs import frozen

from mixsel.errors import MixselError, Note
from mixsel.io.readers import dispatch, files
from mixsel.io.settings import ReaderSettings
from mixsel.plugin import Reader, ReaderInput, hookimpl

_OFFICE_MEMBERS = {
    "word/document.xml": "Word",
    "ppt/presentation.xml": "PowerPoint",
    "Index/Document.iwa": "Apple Numbers",
}


@frozen
class ObjectReader(Reader):
    """Arrays, lists, mappings of columns, and pandas, polars and pyarrow frames."""

    name = "object"

    def can_read(self, source: ReaderInput) -> bool:
        return source.open_content is None

    def read_columns(self, source: ReaderInput) -> Any:
        return source.value


@frozen
class DelimitedReader(Reader):
    """Text whose cells are separated by commas, semicolons, tabs, bars or aligned spaces."""

    name = dispatch.FALLBACK_READER

    def can_read(self, source: ReaderInput) -> bool:
        return source.open_content is not None

    def read_columns(self, source: ReaderInput) -> Any:
        from mixsel.io.readers.delimited import read_delimited

        return read_delimited(source, ReaderSettings.from_keywords(source.settings))


class _BinaryReader(Reader):
    signature: ClassVar[bytes]
    """A regular expression for the first bytes of the format."""

    def can_read(self, source: ReaderInput) -> bool:
        return re.match(self.signature, source.head, re.DOTALL) is not None


@frozen
class WorkbookReader(_BinaryReader):
    """Workbooks (xlsx, xls, xlsb and ods), and zip archives that hold one table."""

    name = "workbook"
    signature = rb"PK\x03\x04|\xd0\xcf\x11\xe0"

    def read_columns(self, source: ReaderInput) -> Any:
        content = source.read_content()
        if content.startswith(b"PK"):
            with files.report_corruption("zip"):
                members = files.list_zip_members(content)
            for member, file_format in _OFFICE_MEMBERS.items():
                if member in members:
                    raise MixselError(Note("reader.unsupported_format", format=file_format))
            if _is_archive(members):
                return _read_zip_member(content, members, source.settings)
        from mixsel.io.readers.workbook import read_workbook

        with files.report_corruption("workbook"):
            return read_workbook(content, ReaderSettings.from_keywords(source.settings))


def _read_zip_member(content: bytes, members: list[str], settings: Mapping[str, Any]) -> Any:
    if len(members) != 1:
        raise MixselError(Note("reader.archive_members", count=len(members)))
    with files.report_corruption("zip"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        member = archive.read(members[0])
        if member.startswith(b"PK\x03\x04") and _is_archive(files.list_zip_members(member)):
            raise MixselError(Note("reader.unsupported_format", format="nested zip"))
    return dispatch.run_reader(files.wrap_content(member, members[0], settings))


def _is_archive(members: list[str]) -> bool:
    """Whether a zip file with these `members` is not a workbook."""
    return {"[Content_Types].xml", "content.xml"}.isdisjoint(members)


@frozen
class ParquetReader(_BinaryReader):
    """Parquet files."""

    name = "parquet"
    signature = rb"PAR1.*\0"

    def read_columns(self, source: ReaderInput) -> Any:
        from mixsel.io.readers.frames import read_parquet

        with files.report_corruption("Parquet"):
            return read_parquet(source.path or io.BytesIO(source.read_content()))


@frozen
class NumpyReader(_BinaryReader):
    """NumPy's .npy files. Pickled objects are never loaded."""

    name = "npy"
    signature = rb"\x93NUMPY"

    def read_columns(self, source: ReaderInput) -> Any:
        with files.report_corruption("NumPy"):
            return np.load(source.path or io.BytesIO(source.read_content()), allow_pickle=False)


@frozen
class StatisticalReader(_BinaryReader):
    """SPSS (.sav) and Stata (.dta) files. Needs the extra mixsel[spss]."""

    name = "spss-stata"
    signature = rb"\$FL[23]|<stata_dta>|[\x71-\x73][\x01\x02]\x01\0"

    def read_columns(self, source: ReaderInput) -> Any:
        from mixsel.io.readers.statistical import read_statistical

        with files.report_corruption("SPSS or Stata"):
            return read_statistical(source.read_content(), source.settings.get("encoding"))


@hookimpl
def mixsel_readers() -> list[Reader]:
    return [
        ObjectReader(),
        DelimitedReader(),
        WorkbookReader(),
        ParquetReader(),
        NumpyReader(),
        StatisticalReader(),
    ]
