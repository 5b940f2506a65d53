"""Detected encodings, truncated text, and compressed files of several members."""

import bz2
import gzip
import io
import lzma
import struct
import tarfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from xopen import xopen

from mixsel.io.readers.delimited import decode_text
from mixsel.io.sources import read_all_rows
from mixsel.io.tables import read_table
from support import get_note_fields, raises_code

VALUES = np.random.default_rng(0).normal(50, 9, (300, 2)).round(2)


def format_table(word="x", name="note"):
    return f"a,b,{name}\n" + "".join(f"{a},{b},{word}\n" for a, b in VALUES)


def compress_zstd(content):
    buffer = io.BytesIO()
    with xopen(buffer, "wb", format="zst", threads=0) as stream:
        stream.write(content)
    return buffer.getvalue()


CONTENT = format_table().encode()
COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, compress_zstd]


@pytest.fixture
def read(tmp_path):
    def read_content(content, **reading):
        (tmp_path / "t.csv").write_bytes(content)
        return read_table(tmp_path / "t.csv", **reading)

    return read_content


def test_valid_utf_8_is_always_read_as_utf_8():
    rng = np.random.default_rng(0)
    words = list("£°€µ▲×±²\u00a0")
    for stop in (0x100, 0x500, 0xD800):
        for length in rng.integers(1, 6, 100):
            code_points = rng.choice([*b"az", *rng.integers(0xA0, stop, 3)], length)
            words.append("".join(map(chr, code_points)))
    for word in words:
        for text in (format_table(word), word, f"a\n1{word}"):
            assert decode_text(text.encode(), None) == (text, "utf-8")


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "£12 25°C São país år população d’achat Málaga 2019–2020"),
        ("cp932", "東京 男 髙橋 翔 顧客ID ｷﾝｶﾞｸ ▲3 ①"),
    ],
)
def test_legacy_encoding_is_detected_in_cells_and_named(read, encoding, words):
    for word in words.split():
        table = read(format_table(word).encode(encoding), exclude="note")
        assert table.source.cells.frame["note"][0] == word
        assert get_note_fields(table, "reader.encoding") == {"encoding": encoding}


@pytest.mark.parametrize("name", ["note", "名前"])
@pytest.mark.parametrize("word", ["é", "東京", "café"])
def test_utf_8_truncated_inside_character_names_line(read, name, word):
    content = (format_table(name=name) + f"1,2,{word}").encode()
    with raises_code("reader.decoding_failed", encoding="utf-8", line=302):
        read(content[:-1])


def test_cp1252_appended_to_utf_8_names_line(read):
    with raises_code("reader.decoding_failed", encoding="utf-8", line=302):
        read(format_table("Köln").encode() + "1,2,Köln\n".encode("cp1252"))


@pytest.mark.parametrize("name", ["windows-31j", "WINDOWS-932", "MS932"])
def test_iconv_encoding_names(read, name):
    assert read("値\n1.5\n".encode("cp932"), encoding=name).columns == ("値",)


def test_each_file_of_directory_has_its_own_encoding(tmp_path):
    words = {"cp1252": "Köln", "cp932": "東京", "utf-16": "Łódź", "utf-8": "£"}
    for encoding, word in words.items():
        (tmp_path / f"{encoding}.csv").write_bytes(format_table(word).encode(encoding))
    assert set(read_all_rows(tmp_path, {"truth": "note"}).truth) == set(words.values())


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_every_member_is_read_or_reported(read, compress):
    first = compress(CONTENT[:2000])
    second = compress(CONTENT[2000:])
    assert_array_equal(read(compress(b"") + first + second).values, VALUES)
    for damaged in (second[:200], second[:-3], second[:20] + bytes(50) + second[70:]):
        with raises_code("reader.corrupt"):
            read(first + damaged)


@pytest.mark.parametrize("compress", COMPRESSORS[:3])
def test_zero_padding_after_members(read, compress):
    content = compress(CONTENT[:2000]) + bytes(8) + compress(CONTENT[2000:]) + bytes(512)
    assert_array_equal(read(content).values, VALUES)


def test_pzstd_and_lzma_files(read):
    skippable_frame = struct.pack("<3I", 0x184D2A50, 4, 0)
    assert_array_equal(read(skippable_frame + compress_zstd(CONTENT)).values, VALUES)
    assert_array_equal(read(lzma.compress(CONTENT, lzma.FORMAT_ALONE)).values, VALUES)


def test_tar_and_nested_compression_are_named(read):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("t.csv"))
    with raises_code("reader.unsupported_format", format="tar"):
        read(buffer.getvalue())
    with raises_code("reader.unsupported_format", format="nested compression"):
        read(gzip.compress(bz2.compress(CONTENT)))
