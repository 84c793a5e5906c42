import bz2
import gzip
import json
import lzma
import subprocess
import sys
from compression import zstd

import numpy as np
import polars as pl
import pytest

from stream_tsc.errors import InputError
from stream_tsc.recordings.loader import read_recording_chunks
from stream_tsc.recordings.read_options import ReadOptions
from stream_tsc.recordings.readers import files, table_formats
from tests.support.cli import invoke_cli
from tests.support.models import make_random_model

PLAIN_CSV = "time,x,y,label\n0.0,1.5,-2,a\n0.5,2.5,3,b\n1.0,4,5.25,a\n"
VALUES = [[1.5, -2], [2.5, 3], [4, 5.25]]
HEADER, BODY = PLAIN_CSV.split("\n", 1)


def make_indexed_csv(header, row):
    return header + "\n" + "".join(row.format(n + 1, line) for n, line in enumerate(BODY.split()))


TABLE_VARIANTS = {
    **{f"separator {mark!r}": PLAIN_CSV.replace(",", mark) for mark in [";", "\t", "|", " ", ", "]},
    "aligned": "  " + PLAIN_CSV.replace(",", "   ").replace("\n", " \n  "),
    "decimal commas": PLAIN_CSV.replace(",", ";").replace(".", ","),
    "windows": "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
    "sep line": "sep=;\n" + PLAIN_CSV.replace(",", ";"),
    "titles": "Pump 7, north hall\nRate,50,,\n\n" + PLAIN_CSV,
    "empty rows": PLAIN_CSV.replace("b\n", "b\n\n,,,\n  \n") + "\n",
    "case and units": "Time (s),X [g],Y (g),LABEL\n" + BODY,
    "units row": HEADER + "\ns,g,m/s2,\n" + BODY,
    "remarks": make_indexed_csv(HEADER + ",Remarks", "{1},checked\n"),
    "no units": HEADER + "\n,-,-,\n" + BODY,
    "trailing separator": PLAIN_CSV.replace("\n", ",\n"),
    "pandas index": make_indexed_csv("," + HEADER, "{},{}\n"),
    "R index": make_indexed_csv(HEADER, '"{}",{}\n'),
    "quoted": '"' + PLAIN_CSV.strip().replace(",", '", "').replace("\n", '"\n"') + '"',
    "json lines": pl.read_csv(PLAIN_CSV.encode()).write_ndjson(),
}


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
@pytest.mark.parametrize("model", [None, ["x", "y"]])
def test_table_variants_produce_identical_recordings(read_content, variant, model):
    recording = read_content(TABLE_VARIANTS[variant], model=model)
    assert recording.samples.values.tolist() == VALUES
    assert recording.samples.time.tolist() == [0, 500_000, 1_000_000]
    assert (recording.classes, recording.label.tolist()) == (("a", "b"), [0, 1, 0])


@pytest.mark.parametrize(
    ("suffix", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)]
)
def test_compressed_file_is_fully_read_or_rejected_when_truncated(read_content, suffix, library):
    content = library.compress(HEADER.encode() + b"\n") + library.compress(BODY.encode())
    recording = read_content(content, f"pump.csv.{suffix}")
    assert (recording.samples.values.tolist(), recording.samples.names) == (VALUES, ["pump"])
    with pytest.raises(InputError, match="not a readable"):
        read_content(content[:-5], f"pump.csv.{suffix}")


def test_headerless_columns_are_named_by_index(read_content):
    recording = read_content(BODY, time="0", label="3")
    assert (recording.channels, recording.samples.values.tolist()) == (("1", "2"), VALUES)


def test_options_resolve_ambiguous_formats(read_content):
    assert read_content("x;y\n1,234;2\n", decimal="comma").samples.values[0, 0] == np.float32(1.234)
    assert read_content("x;y\n1,234;2\n", decimal="point").samples.values[0, 0] == 1234
    assert read_content("x;y\n1.234,5;2\n").samples.values[0, 0] == 1234.5
    assert read_content("x\n1,5\n", separator=";").samples.values.tolist() == [[1.5]]
    assert read_content("Run 7\n5,6\n", skip_rows=1).samples.values.tolist() == [[5, 6]]
    assert read_content(b"x,label\n1,caf\xe9\n", encoding="cp1252").classes == ("café",)


def test_column_with_different_unit_does_not_match_channel(read_content):
    with pytest.raises(InputError, match="no channel"):
        read_content("x (m/s2)\n1\n", model=["x (g)"])


def test_missing_value_tokens_parse_as_null(read_content):
    recording = read_content("x,y,label\nNA,1,1.0\n2,n/a,NA\n3,4,1\n?,NULL,None\n")
    np.testing.assert_array_equal(recording.samples.values[:, 0], [np.nan, 2, 3, np.nan])
    assert (recording.classes, recording.label.tolist()) == (("1", "None"), [0, -1, 0, 1])


@pytest.mark.parametrize("kind", ["csv", "ndjson", "parquet"])
def test_predictions_are_independent_of_chunk_boundaries(tmp_path, monkeypatch, kind):
    rng = np.random.default_rng(0)
    model, path = tmp_path / "model.stsc", tmp_path / f"data.{kind}"
    make_random_model(channels=2).save(model)
    table = pl.DataFrame(rng.normal(size=(300, 2)), ["C0", "C1"], orient="row")
    table = table.with_columns(device=pl.Series(rng.choice(["a", "two\nlines"], 300)))
    getattr(table, f"write_{kind}")(path)
    expected = invoke_cli("classify", model, path).stdout
    assert {json.loads(line)["device"] for line in expected.splitlines()} == {"a", "two\nlines"}
    if kind == "csv":
        command = [sys.executable, "-c", "from stream_tsc.cli import main; main()", "classify"]
        assert (
            subprocess.check_output([*command, model, "-"], input=path.read_bytes()).decode()
            == expected
        )

    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 333)
    for name in "HEAD_ROWS", "DIALECT_LINE_COUNT", "SCHEMA_LINE_COUNT", "PARQUET_CHUNK_ROWS":
        monkeypatch.setattr(table_formats, name, 17)
    assert len(list(read_recording_chunks([path], ReadOptions()))) > 10
    assert invoke_cli("classify", model, path).stdout == expected


def test_json_lines_accepts_missing_keys_and_nan(read_content):
    recording = read_content('{"x": NaN, "y": "1.5"}\n\n{"x": 2, "label": "NaN pump"}\n')
    np.testing.assert_array_equal(recording.samples.values, [[np.nan, 1.5], [2, np.nan]])
    assert (recording.classes, recording.label.tolist()) == (("NaN pump",), [-1, 0])
