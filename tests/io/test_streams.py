"""Streamed files, directories and memory-mapped arrays, compared with the same rows in memory."""

import gzip
import tracemalloc

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import mixsel
from mixsel.cli import main
from mixsel.config.procedures import resolve_procedure
from mixsel.io.sources import open_rows, paths, shards, text
from mixsel.io.tables import read_table
from mixsel.io.writers.labels import write_labels
from mixsel.preprocessing import datasets, row_scan
from mixsel.preprocessing.pipeline import prepare_dataset
from support import get_note_fields, make_blobs, raises_code

FAST_OPTIONS = {"procedure": "em", "k": range(2, 4), "options": {"search.starts": 1}}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(shards, "CHUNK_CELLS", 20_000)
    monkeypatch.setattr(shards, "SHARD_CELLS", 40_000)
    monkeypatch.setattr(row_scan, "MAX_SUBSAMPLE_CELLS", 10_000)
    monkeypatch.setattr(shards, "SINGLE_CHUNK_BYTES", 2**10)
    monkeypatch.setattr(text, "CHUNK_CHARACTERS", 2**17)


def make_frame(n=30_000):
    """Sorted by cluster, with an identifier, text, weights and missing values."""
    rows, labels = make_blobs(3, 3, n)
    rng = np.random.default_rng(1)
    order = np.argsort(labels, kind="stable")
    rows = rows[order].round(5)
    rows[rng.random(rows.shape) < 0.01] = np.nan
    rows[17] = np.nan
    frame = pl.DataFrame(rows, ["a", "b", "c"], orient="row").fill_nan(None)
    kinds = np.array(["x", "=y", "z"])[labels[order]]
    return frame.with_columns(id=np.arange(n), kind=kinds, w=rng.integers(0, 4, n))


def write_files(frame, path, parts=1):
    if parts > 1:
        path.parent.mkdir()
        (path.parent / "_SUCCESS").touch()
    size = -(-len(frame) // parts)
    for i, part in enumerate(frame.iter_slices(size)):
        file = path.with_name(f"{i}-{path.name}") if parts > 1 else path
        if path.suffix == ".parquet":
            part.write_parquet(file, row_group_size=4000, use_pyarrow=True)
        else:
            content = part.write_csv().encode()
            file.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)
    return path.parent if parts > 1 else path


def assert_same(streamed, in_memory):
    assert not streamed.source.in_memory
    assert (streamed.n_clusters, streamed.columns) == (in_memory.n_clusters, in_memory.columns)
    assert (streamed.data.rows, streamed.data.rows_used) == (
        in_memory.data.rows,
        in_memory.data.rows_used,
    )
    assert streamed.data.set_aside == in_memory.data.set_aside
    assert streamed.log_likelihood == pytest.approx(in_memory.log_likelihood, rel=1e-10)
    assert streamed.partition.sizes == pytest.approx(in_memory.partition.sizes)
    assert streamed.n_outliers == in_memory.n_outliers
    assert np.array_equal(streamed.labels, in_memory.labels)


@pytest.fixture(scope="module")
def in_memory():
    return mixsel.select(make_frame(), weights="w", truth="kind", **FAST_OPTIONS)


@pytest.mark.parametrize(
    ("name", "parts"),
    [("t.parquet", 1), ("in/t.parquet", 12), ("t.csv", 1), ("in/t.csv", 3), ("t.csv.gz", 1)],
)
def test_stream_equals_memory(name, parts, in_memory, tmp_path):
    data = write_files(make_frame(), tmp_path / name, parts)
    streamed = mixsel.select(data, weights="w", truth="kind", stream=True, **FAST_OPTIONS)
    assert_same(streamed, in_memory)
    assert streamed.notes == in_memory.notes
    assert np.array_equal(streamed.agreement.counts, in_memory.agreement.counts)


def test_streamed_result_reports_saves_and_takes(in_memory, tmp_path):
    data = write_files(make_frame(), tmp_path / "t.parquet")
    streamed = mixsel.select(data, weights="w", truth="kind", stream=True, **FAST_OPTIONS)
    assert "30,000" in streamed.report()
    streamed.save(tmp_path / "fit.json")
    loaded = mixsel.load(tmp_path / "fit.json")
    assert np.array_equal(loaded.predict(data, stream=True), in_memory.labels)
    assert streamed.take(k=2).agreement.misplaced == in_memory.take(k=2).agreement.misplaced
    assert np.allclose(streamed.probabilities, in_memory.probabilities, equal_nan=True)


def test_thread_count_does_not_change_result(tmp_path):
    data = write_files(make_frame(), tmp_path / "in" / "t.parquet", 12)
    serial, threaded = (mixsel.select(data, stream=True, threads=n, **FAST_OPTIONS) for n in (1, 3))
    assert serial.log_likelihood == threaded.log_likelihood


def test_memory_is_constant_in_row_count(tmp_path):
    peaks = []
    for n in (100_000, 100_000, 600_000):  # the first run loads kernels
        np.save(tmp_path / f"{n}.npy", make_blobs(2, 2, n)[0])
        tracemalloc.start()
        mixsel.select(tmp_path / f"{n}.npy", "em", k=2, stream=True, threads=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]


def make_repeated_rows(kind, rng):
    if kind == "spread":  # every chunk repeats the common rows
        common = rng.normal(size=(300, 2))
        return np.vstack([np.vstack([common, rng.normal(size=(3700, 2))]) for _ in range(25)])
    if kind == "counts":
        return rng.poisson([40, 50, 3, 9], size=(90_000, 4)).astype(float)
    return np.where(rng.random((60_000, 1)) < 0.3, 0.0, rng.normal(size=(60_000, 2)))


@pytest.mark.parametrize("kind", ["spread", "counts", "point mass"])
def test_pilot_is_independent_of_partitioning(kind, monkeypatch):
    monkeypatch.setattr(row_scan, "SKETCH_SIZE", 45_000)
    monkeypatch.setattr(shards, "CHUNK_CELLS", 8000)
    rows = make_repeated_rows(kind, np.random.default_rng(0))
    recipe = resolve_procedure("em")
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    expected = prepare_dataset(read_table(distinct, weights=counts), recipe).data
    streamed = prepare_dataset(open_rows(rows, {}, stream=True), recipe).data
    assert len(streamed.pilot.rows) < len(distinct)
    assert np.allclose(streamed.pilot.rows, expected.pilot.rows, rtol=1e-12)
    assert np.allclose(streamed.pilot.weights, expected.pilot.weights, rtol=1e-12)


def test_few_distinct_rows_are_loaded_in_one_pass():
    rows = np.random.default_rng(0).integers(1, 6, (50_000, 3))
    data = prepare_dataset(open_rows(rows, {}, stream=True), resolve_procedure("em")).data
    assert (data.n, len(data.rows().rows)) == (50_000, 125)


def test_large_memory_maps_stream_by_default(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "MAX_MEMORY_CELLS", 1000)
    rows = np.exp(make_blobs(3, 2, 25_000)[0] / 5)
    rows = np.column_stack([rows[:, 0], np.ones(len(rows)), rows[:, 1]]).astype(np.float32)
    np.save(tmp_path / "t.npy", rows)
    weights = np.arange(len(rows)) % 3
    options = {"transform": "log", **FAST_OPTIONS}
    in_memory = mixsel.select(rows, **options)
    assert in_memory.source.in_memory
    assert in_memory.data.set_aside == {"x2": "constant"}
    assert_same(mixsel.select(tmp_path / "t.npy", **options), in_memory)
    mapped = np.load(tmp_path / "t.npy", mmap_mode="r")
    assert np.array_equal(in_memory.predict(mapped), in_memory.labels)
    weighted = (mixsel.select(data, weights=weights, **options) for data in (mapped, rows))
    assert_same(*weighted)


def test_copy_on_write_map_keeps_changes(tmp_path):
    np.save(tmp_path / "t.npy", make_blobs(2, 2, 30_000)[0])
    mapped = np.load(tmp_path / "t.npy", mmap_mode="c")
    mapped += 100
    assert mixsel.select(mapped, "em", k=2, stream=True).means.min() > 90


@pytest.mark.parametrize("stream", [False, True])
def test_directory_or_pattern_is_one_table(stream, tmp_path):
    frame = make_frame(600)
    directory = write_files(frame, tmp_path / "in" / "t.csv", 12)
    pl.read_csv(directory / "3-t.csv").select(frame.columns[::-1]).write_csv(directory / "3-t.csv")
    (directory / "README.md").write_text("About these files.")
    expected = mixsel.select(frame, weights="w", **FAST_OPTIONS)
    for data in (directory, str(directory / "*.csv")):
        result = mixsel.select(data, weights="w", stream=stream, **FAST_OPTIONS)
        assert np.array_equal(result.labels, expected.labels)
    result.write_labels(tmp_path / "out.csv")
    written = pl.read_csv(tmp_path / "out.csv")
    assert written.select("id", "a").equals(frame.select("id", "a"))


@pytest.mark.parametrize("stream", [False, True])
def test_split_file_has_header_in_first_part(stream, tmp_path):
    frame = make_frame(600)
    (tmp_path / "in").mkdir()
    for i, part in enumerate(frame.iter_slices(300)):
        part.write_csv(tmp_path / "in" / f"{i}.csv", include_header=not i)
    result = mixsel.select(tmp_path / "in", weights="w", stream=stream, **FAST_OPTIONS)
    assert get_note_fields(result, "reader.no_header") is None
    result.write_labels(tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv").select("id", "a").equals(frame.select("id", "a"))


def test_large_text_keeps_layout(tmp_path):
    frame = make_frame(8000).with_columns(kind=pl.lit('two\nlinés; "quoted"'))
    body = frame.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n")
    path = tmp_path / "t.csv"
    path.write_bytes(f"Messungen\r\n\r\n{body}\r\nSource: ours\r\n".encode("cp1252"))
    streamed = mixsel.select(path, weights="w", stream=True, **FAST_OPTIONS)
    assert_same(streamed, mixsel.select(frame, weights="w", **FAST_OPTIONS))
    assert get_note_fields(streamed, "reader.footnote")
    assert mixsel.select(path, last_row=7003, stream=True, **FAST_OPTIONS).data.rows == 7000


@pytest.mark.parametrize("source", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("target", ["out.csv", "out.parquet"])
def test_labels_are_written_beside_rows(source, target, in_memory, tmp_path):
    frame = make_frame()
    out = tmp_path / target
    in_memory.write_labels(out, write_files(frame, tmp_path / source), stream=True)
    written = pl.read_csv(out) if target == "out.csv" else pl.read_parquet(out)
    assert written.columns == [*frame.columns, *in_memory.build_label_columns()]
    assert written["a"].equals(frame["a"])
    assert np.array_equal(written["cluster"], in_memory.labels)
    assert written["kind"][15_000] == ("'=y" if target == "out.csv" else "=y")


def test_commands_stream(in_memory, tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "MAX_MEMORY_CELLS", 1000)
    monkeypatch.chdir(tmp_path)
    write_files(make_frame(), tmp_path / "in" / "t.parquet", 3)

    def run_command(line):
        return CliRunner().invoke(main, line.split())

    fit = run_command("fit in -p em -k 3 --weights w --truth kind --labels a.csv --save fit.json")
    assert fit.exit_code == 0, fit.output
    assert "30,000 rows" in run_command("predict fit.json in --labels b.csv").output
    assert (
        f"{(in_memory.labels == 0).sum():,} rows"
        in run_command("predict fit.json in/*.parquet").output
    )
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()
    assert "CSV or Parquet" in run_command("fit in --labels a.xlsx").output
    assert "is an input" in run_command("fit in --labels in/1-t.parquet").output


def test_interrupt_leaves_no_partial_labels(tmp_path):
    data = write_files(make_frame(), tmp_path / "t.parquet")
    out = tmp_path / "out.csv"
    out.write_text("earlier")
    calls = []

    def compute_columns(chunk):
        calls.append(len(chunk.values))
        if len(calls) == 4:
            raise KeyboardInterrupt
        return {"cluster": np.zeros(len(chunk.values))}

    with pytest.raises(KeyboardInterrupt):
        write_labels(out, open_rows(data, {}, stream=True), compute_columns)
    assert sorted(tmp_path.iterdir()) == [out, data]
    assert out.read_text() == "earlier"


@pytest.mark.parametrize("arguments", [{"procedure": "agglomerative"}, {"bootstrap": 100}])
def test_needs_rows_error_precedes_reading(arguments, tmp_path):
    (tmp_path / "t.parquet").write_bytes(b"PAR1 and nothing that could be read")
    with pytest.raises(mixsel.MixselError, match=r"all rows.*--no-stream"):
        mixsel.select(tmp_path / "t.parquet", stream=True, **arguments)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_column_mismatch_names_file(name, stream, tmp_path):
    directory = write_files(make_frame(1200), tmp_path / "in" / name, 12)
    write_files(make_frame(100).rename({"b": "beta"}), directory / f"4-{name}")
    files = {"origin": str(directory / f"4-{name}"), "reference": str(directory / f"0-{name}")}
    with raises_code("stream.column_mismatch", absent=["b"], extra=["beta"], **files):
        mixsel.select(directory, stream=stream, **FAST_OPTIONS)


@pytest.mark.parametrize("stream", [False, True, None])
@pytest.mark.parametrize(
    ("name", "corruption"), [("t.parquet", "cut"), ("t.parquet", "zeroed"), ("t.csv.gz", "cut")]
)
def test_corrupt_file_is_named(name, corruption, stream, tmp_path):
    directory = write_files(make_frame(2400), tmp_path / "in" / name, 12)
    content = (directory / f"4-{name}").read_bytes()
    corrupted = content[:-300] if corruption == "cut" else content[:4] + bytes(400) + content[404:]
    (directory / f"4-{name}").write_bytes(corrupted)
    with raises_code("reader.corrupt", origin=str(directory / f"4-{name}")):
        mixsel.select(directory, stream=stream, **FAST_OPTIONS)


@pytest.mark.parametrize(
    ("name", "column", "cell", "code", "fields"),
    [
        ("t.csv", "a", "1.2.3", "not_a_number", {"cell": "1.2.3", "location": "line 27002"}),
        ("t.parquet", "a", np.inf, "infinite", {"column": "a", "location": "row 27001"}),
        ("t.parquet", "w", -1, "invalid_weight", {"location": "row 27001"}),
    ],
)
def test_late_invalid_cell_is_located(name, column, cell, code, fields, tmp_path):
    frame = make_frame().cast({column: pl.String}) if isinstance(cell, str) else make_frame()
    frame[27_000, column] = cell
    path = write_files(frame, tmp_path / name)
    with raises_code(f"reader.{code}", origin=str(path), **fields):
        mixsel.select(path, weights="w", stream=True, **FAST_OPTIONS)


def test_transform_error_names_chunk(tmp_path):
    frame = make_frame().with_columns(pl.col("a") + 50)
    frame[27_000, "a"] = -1.0
    path = write_files(frame, tmp_path / "t.parquet")
    with raises_code("stream.error_in_chunk", origin=str(path), first_row=24_001) as caught:
        mixsel.select(path, weights="w", stream=True, transform="a=log", **FAST_OPTIONS)
    assert caught.value.fields["cause"].fields["row"] == 3001


def test_late_censoring_is_noted(tmp_path):
    frame = make_frame().with_columns(pl.col("a").cast(str))
    frame[27_000, "a"] = "<0.5"
    stream = open_rows(write_files(frame, tmp_path / "t.csv"), {"weights": "w"}, stream=True)
    stream.reduce_tables(lambda table: 1, max)
    notes = [(note.code, note.fields["columns"]) for note in stream.get_notes()]
    assert notes == [("reader.censored_at_limit", ["a"])]


def test_late_thousands_separator_is_error(tmp_path):
    frame = make_frame().with_columns((pl.col("a") * 100 + 9000).round().cast(int).cast(str))
    frame[27_000, "a"] = "8.217"
    with raises_code("reader.suspected_thousands", column="a", cell="8.217", location="line 27002"):
        mixsel.select(
            write_files(frame, tmp_path / "t.csv"), weights="w", stream=True, **FAST_OPTIONS
        )


def test_fractional_weights_agreement_equals_memory(tmp_path):
    frame = make_frame().with_columns(pl.col("w") / 7000)
    arguments = {"weights": "w", "truth": "kind"}
    streamed = mixsel.select(
        write_files(frame, tmp_path / "t.parquet"), stream=True, **arguments, **FAST_OPTIONS
    )
    in_memory = mixsel.select(frame, **arguments, **FAST_OPTIONS)
    np.testing.assert_allclose(streamed.agreement.counts, in_memory.agreement.counts)
    assert 0.9 < streamed.agreement.adjusted_rand <= 1


def test_late_sentinel_is_error(tmp_path):
    frame = make_frame()
    frame[list(range(28_000, 28_200)), "a"] = -999.0
    data = write_files(frame, tmp_path / "t.parquet")
    with raises_code("reader.repeated_sentinel", na_flags="--na a=-999"):
        mixsel.select(data, weights="w", stream=True, **FAST_OPTIONS)
    streamed = mixsel.select(data, weights="w", stream=True, na=-999, **FAST_OPTIONS)
    assert_same(streamed, mixsel.select(frame, weights="w", na=-999, **FAST_OPTIONS))


def test_empty_input_errors(tmp_path):
    with raises_code("stream.empty_directory"):
        mixsel.select(tmp_path)
    with raises_code("stream.no_matches"):
        mixsel.select(tmp_path / "*.csv")
    make_frame(100).clear().write_parquet(tmp_path / "t.parquet")
    with raises_code("reader.no_rows"):
        mixsel.select(tmp_path / "t.parquet", stream=True)


def test_file_changed_between_passes(tmp_path):
    data = write_files(make_frame(600), tmp_path / "t.csv")
    result = mixsel.select(data, stream=True, **FAST_OPTIONS)
    write_files(make_frame(700), data)
    with raises_code("reader.file_changed", path=str(data)):
        _ = result.labels
    with raises_code("reader.file_changed", path=str(data)):
        result.write_labels(tmp_path / "out.csv")
    assert list(tmp_path.iterdir()) == [data]


@pytest.mark.parametrize("stream", [False, True])
def test_pandas_index_is_excluded(stream, tmp_path):
    frame = make_frame(600).select("a", "b").to_pandas()
    frame.set_axis(np.random.default_rng(0).random(600)).to_parquet(tmp_path / "t.parquet")
    assert mixsel.select(tmp_path / "t.parquet", "em", k=1, stream=stream).columns == ("a", "b")


def test_rare_sentinel_is_found_as_in_memory(tmp_path):
    frame = make_frame().select("a", "b")
    frame[27_000, "a"] = -999.0
    path = write_files(frame, tmp_path / "t.parquet")
    recipe = resolve_procedure("em")
    for stream in (False, True):
        prepared = prepare_dataset(open_rows(path, {}, stream=stream), recipe)
        assert get_note_fields(prepared, "reader.sentinel")["flags"] == "--na a=-999"
    frame[[9000, 15_000, 21_000], "a"] = -999.0
    write_files(frame, path)
    for stream in (False, True):
        with raises_code("reader.repeated_sentinel", count=4, na_flags="--na a=-999"):
            mixsel.select(path, stream=stream, **FAST_OPTIONS)


@pytest.mark.parametrize("name", ["t.parquet", "t.csv.gz"])
def test_sorted_rows_do_not_change_inferred_columns(name, tmp_path):
    is_early = pl.col("id") < 7000
    frame = make_frame().with_columns(
        late=pl.when(~is_early).then(pl.col("a") ** 2),
        steps=pl.when(is_early).then(pl.col("id") % 2).otherwise(pl.col("id") * 37 % 101),
        early=pl.when(is_early).then(pl.col("b") ** 2),
    )
    path = write_files(frame, tmp_path / name)
    streamed, in_memory = (open_rows(path, {}, stream=stream).head for stream in (True, False))
    assert streamed.columns == in_memory.columns
    assert {"late", "steps"} <= set(streamed.columns)
    assert list(streamed.set_aside) == list(in_memory.set_aside)


@pytest.mark.parametrize("code", ["mostly_missing", "running_number"])
def test_column_that_only_a_full_pass_excludes_is_error(code, tmp_path):
    frame = make_frame().select("a", "b")
    values = np.random.default_rng(0).permutation(len(frame)).astype(float)
    if code == "mostly_missing":
        values[3000:] = np.nan
    path = write_files(frame.with_columns(c=values), tmp_path / "t.parquet")
    assert "c" in read_table(path).set_aside
    with raises_code(f"stream.{code}", column="c"):
        mixsel.select(path, stream=True, **FAST_OPTIONS)


@pytest.mark.parametrize(("row_count", "is_large"), [(90, False), (110, True)])
def test_short_text_cells_are_counted(tmp_path, monkeypatch, row_count, is_large):
    monkeypatch.setattr(paths, "MAX_MEMORY_CELLS", 1000)
    np.savetxt(tmp_path / "t.csv", np.ones((row_count, 10)), "%d", ",")
    assert paths.is_large([tmp_path / "t.csv"]) == is_large


def test_subsample_does_not_depend_on_partitions(monkeypatch):
    monkeypatch.setattr(datasets, "MIN_SUBSAMPLED_ROWS", 0)
    monkeypatch.setattr(row_scan, "MAX_SUBSAMPLE_CELLS", 2000)
    rows = np.random.default_rng(0).normal(size=(60_000, 2))
    sources = open_rows(rows, {}), open_rows(rows[::-1], {}, stream=True)
    subsamples = [prepare_dataset(s, resolve_procedure("em")).data.subsample for s in sources]
    in_memory, streamed = (np.vstack([block.rows for block in blocks]) for blocks in subsamples)
    assert len(list(subsamples[1])) > 1
    assert len(in_memory) == pytest.approx(60_000 / 64, rel=0.15)
    np.testing.assert_allclose(in_memory, streamed[::-1])
