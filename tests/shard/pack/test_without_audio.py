"""Rows without audio: tokens from Python, Parquet and JSON, and a copy of a dataset that has only its columns."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import ttsstream_shard
from tests import foreign
from tests.helpers import call, catalog, convert, export, manifest, rejected, write_tone
from tests.shard.corpora import encoded
from tests.shard.samples import write_lines
from ttsstream import TTSDataset
from ttsstream.cli.main import app
from ttsstream.errors import SettingsError

pytestmark = pytest.mark.usefixtures("here")
OUT, WHOLE, COPY, TIMED = map(Path, ("out", "whole", "copy", "timed"))
TOKENS = {"no_audio": True, "columns": ["text_ids:npy", "codes:npy"], "frame_rates": {"codes": 50}}
FLAGS = "--no-audio --columns text_ids:npy,codes:npy --frame-rate codes=50"


def row(number, **fields):
    codes = np.random.default_rng(number).integers(0, 1024, (2, 50 + 10 * number))
    return {"id": f"r{number}", "text_ids": [number, 128_000], "codes": codes.tolist(), "speaker": "ida"} | fields


def without(name, rows):
    return [{field: value for field, value in each.items() if field != name} for each in rows]


def loaded(url, name="codes"):
    """Return each key's value of a column."""
    dataset = TTSDataset(url, split="all", batch_size=1, overrides={"batch.fields": [name]})
    return {batch["keys"][0]: batch[name][0].tolist() for batch in dataset}


def by_key(url, name):
    return {entry["key"]: entry[name] for entry in catalog(url)}


def write_table(path, rows, writer=pq.write_table):
    writer(pa.Table.from_pylist(rows), path)
    return path


def write_arrow(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


def fake_codes(utterance):
    return np.arange(round(len(utterance.audio) / utterance.sample_rate * 50))


def first_code(utterance):
    return int(utterance["codes"][0, 0])


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_tokens_from_python_come_back_with_durations_from_their_frame_rate(kind):
    rows = [row(number) for number in range(4)]

    summary = ttsstream_shard.convert([each | {"codes": kind(each["codes"])} for each in rows], OUT, **TOKENS)

    assert loaded(OUT) == {each["id"]: each["codes"] for each in rows}
    assert loaded(OUT, "text_ids") == {each["id"]: each["text_ids"] for each in rows}
    assert by_key(OUT, "seconds") == {"r0": 1, "r1": 1.2, "r2": 1.4, "r3": 1.6}
    assert summary.seconds == 5.2
    assert manifest(OUT)["columns"]["codes"]["dtype"] == "int16"
    assert not manifest(OUT)["columns"].keys() & {"audio", "text", "f0-0"}
    call(app, "verify", OUT)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.jsonl", "a.json"])
def test_files_give_the_same_rows_and_their_audio_is_not_needed(name, here):
    rows = [row(number, text="Hello.", language="de_DE") for number in range(3)]
    rows[2]["split"], rows[0]["split"], rows[1]["split"] = "test", "train", "train"
    with_audio = [each | {"audio": {"bytes": b"no audio", "path": "audio.wav"}} for each in rows]
    write_table("a.parquet", with_audio)
    write_table("a.arrow", with_audio, write_arrow)
    write_lines(here / "a.jsonl", [each | {"audio_filepath": "missing.wav"} for each in rows])
    (here / "a.json").write_text(json.dumps(rows))

    convert(name, out=OUT, flags=FLAGS)

    assert loaded(OUT) == {each["id"]: each["codes"] for each in rows}
    assert by_key(OUT, "split") == {"r0": "train", "r1": "train", "r2": "test"}
    assert {(entry["text"], entry["speaker"], entry["language"]) for entry in catalog(OUT)} == {
        ("Hello.", "ida", "de_DE")
    }


def test_parquets_audio_is_not_read_and_its_path_gives_the_key(here):
    audio = [{"bytes": bytes([n]) + b"SOUND" * 100, "path": f"clip{n}.wav"} for n in range(2)]
    table = pa.Table.from_pylist(without("id", [row(n, audio=audio[n]) for n in range(2)]))
    pq.write_table(table, "a.parquet", compression="none", write_page_checksum=True, write_statistics=False)
    (here / "a.parquet").write_bytes((here / "a.parquet").read_bytes().replace(b"SOUND", b"NOISE"))

    convert("a.parquet", out=OUT, flags=FLAGS)

    assert loaded(OUT).keys() == {"clip0", "clip1"}


def test_rows_without_a_name_get_keys_that_do_not_depend_on_their_order_or_source():
    rows = without("id", map(row, range(4)))
    version = ttsstream_shard.convert(rows, OUT, corpus="c", **TOKENS).version

    convert(write_table("a.parquet", rows[::-1]), out=OUT, flags=f"{FLAGS} --update --corpus c")

    assert manifest(OUT)["version"] == version
    assert len(catalog(OUT)) == 4


def test_only_rows_with_the_same_codes_share_a_split():
    rows = [row(0, split="val"), row(0, id="twin"), row(0, id="other", text_ids=[7]), row(1, id="r0")]

    ttsstream_shard.convert(rows, OUT, **TOKENS)

    assert [entry["split"] for entry in catalog(OUT)] == ["val", "val", "val", "train"]


def test_an_update_adds_corrects_and_removes_rows_and_widens_the_type(here):
    ttsstream_shard.convert(map(row, range(3)), OUT, **TOKENS)
    large = [[70_000] * 25, [2**40] * 25]

    ttsstream_shard.convert([row(0, speaker="bo"), row(1, codes=large), row(3)], OUT, update=True, **TOKENS)
    (here / "names.txt").write_text("r2")
    convert(out=OUT, flags="--update --remove names.txt")

    assert loaded(OUT) == {"r0": row(0)["codes"], "r1": large, "r3": row(3)["codes"]}
    assert by_key(OUT, "speaker") == {"r0": "bo", "r1": "ida", "r3": "ida"}
    assert by_key(OUT, "seconds") == {"r0": 1, "r1": 0.5, "r3": 1.6}
    call(app, "verify", OUT)


def test_rows_that_are_stored_in_different_types_share_the_default_batch():
    ttsstream_shard.convert([row(0, text_ids=[]), row(1, text_ids=[3]), row(2, text_ids=[2**40, 5])], OUT, **TOKENS)

    [batch] = TTSDataset(OUT, batch_size=3)

    assert dict(zip(batch["keys"], batch["text_ids"].tolist(), strict=True)) == {
        "r0": [0, 0],
        "r1": [3, 0],
        "r2": [2**40, 5],
    }


def test_a_text_that_only_late_rows_have_is_not_dropped_silently():
    rows = [*map(row, range(16)), row(16, text="Hello.")]

    with pytest.raises(SettingsError, match="rows:17: this row has a text, but the first rows have none"):
        ttsstream_shard.convert(rows, OUT, **TOKENS)
    summary = ttsstream_shard.convert(rows, OUT, no_text=True, **TOKENS)

    assert "1 case: 'text' in rows" in str(summary)


def test_a_row_whose_listed_duration_contradicts_its_frame_rate_is_rejected():
    ttsstream_shard.convert([row(0, duration=1), row(5, duration=4)], OUT, **TOKENS)

    assert by_key(OUT, "seconds") == {"r0": 1}
    assert [each["reason"] for each in rejected(OUT)] == ["wrong duration"]


def test_parts_a_dry_run_and_held_out_lists_work(here):
    write_lines(here / "a.jsonl", map(row, range(12)))
    write_lines(here / "val.jsonl", [row(20)])
    (here / "test.txt").write_text("r3\n")
    flags = f"{FLAGS} --shard-size 20KB --val val.jsonl --test test.txt"

    assert "13, " in convert("a.jsonl", out=OUT, flags=f"{flags} --dry-run").stdout
    for part in range(2):
        convert("a.jsonl", out=OUT, flags=f"{flags} --part {part}/2 --finalize")

    assert len(manifest(OUT)["shards"]) > 1
    assert {key: split for key, split in by_key(OUT, "split").items() if split != "train"} == {
        "r20": "val",
        "r3": "test",
    }


def test_bad_rows_are_rejected():
    rows = [row(0), row(1, codes=[[], []]), row(2, codes=[[1], [1, 2]]), *without("codes", [row(3)]), row(0)]

    ttsstream_shard.convert(rows, OUT, **TOKENS)

    assert [each["reason"] for each in rejected(OUT)] == [
        "too short",
        "unusable array",
        "malformed row",
        "repeated row",
    ]


def test_a_listed_duration_counts_without_a_frame_rate():
    rows = [row(0, duration=2), row(1, duration=0.0001), row(2)]

    ttsstream_shard.convert(rows, OUT, no_audio=True, columns=["codes:npy"])

    assert loaded(OUT).keys() == {"r0", "r1"}
    assert by_key(OUT, "seconds")["r0"] == 2
    assert [each["reason"] for each in rejected(OUT)] == ["no duration"]


def test_rows_without_any_duration_show_none_until_a_copy_declares_a_frame_rate():
    summary = ttsstream_shard.convert([row(n, length=60) for n in range(2)], OUT, no_audio=True, columns="codes:npy")

    assert summary.seconds == 0
    assert "without durations" in str(summary)
    assert "without durations" in call(app, "info", OUT).stdout
    assert by_key(OUT, "seconds") == {"r0": None, "r1": None}
    assert loaded(OUT).keys() == {"r0", "r1"}
    assert "no durations" in convert(out=OUT, flags="--frame-rate codes=50", code=2).stderr

    convert(OUT, out=TIMED, flags="--frame-rate codes=50")
    assert by_key(TIMED, "seconds") == {"r0": 1, "r1": 1.2}


def test_arrays_with_time_on_the_first_axis_are_refused():
    rows = [row(number, codes=np.zeros((50 + number, 8), int)) for number in range(2)]

    with pytest.raises(SettingsError, match="transpose"):
        ttsstream_shard.convert(rows, OUT, **TOKENS)


@pytest.mark.parametrize("flags", ["", "--in-place"])
def test_a_copy_has_all_but_the_audio_and_does_not_fetch_that(flags, here):
    clips = [{"__key__": f"r{n}", "wav": encoded(n), "txt": f"Number {n}."} for n in range(8)]
    convert(foreign.write_tar(here / "a.tar", clips), out=WHOLE, flags=f"--val 0.4 {flags}")
    ttsstream_shard.derive(WHOLE, {"codes": fake_codes, "score": lambda each: 3.5}, frame_rates={"codes": 50})
    codes = loaded(WHOLE)
    for tar in [here / "a.tar", *(WHOLE / "shards").glob("*")]:
        tar.unlink()

    convert(WHOLE, out=COPY, flags="--no-audio")

    assert catalog(COPY) == catalog(WHOLE)
    assert loaded(COPY) == codes
    assert set(loaded(COPY, "score").values()) == {3.5}
    assert manifest(COPY)["columns"]["codes"]["frame_rate"] == 50
    call(app, "verify", COPY)


def test_a_copy_takes_packed_columns_along_and_can_be_mixed_with_its_source():
    rows = [row(0, audio=write_tone(Path(f"{n}.wav"), 1, 150 + n), id=n, text="Hello.") for n in range(2)]
    ttsstream_shard.convert(rows, WHOLE, **TOKENS | {"no_audio": False})

    convert(WHOLE, out=COPY, flags="--no-audio")

    assert loaded(COPY) == loaded(WHOLE)
    assert (
        len(list(TTSDataset({"a": COPY, "b": WHOLE}, batch_size=1, overrides={"batch.fields": ["text", "codes"]}))) == 4
    )
    assert "not in every dataset" in call(app, "info", WHOLE, COPY).stdout
    assert "audio in every row or in none" in convert(WHOLE, COPY, out="both", code=2).stderr


def test_columns_can_be_derived_from_columns_and_what_needs_audio_is_refused():
    ttsstream_shard.convert(map(row, range(2)), OUT, **TOKENS)

    ttsstream_shard.derive(OUT, {"first": first_code})

    assert loaded(OUT, "first") == {f"r{number}": row(number)["codes"][0][0] for number in range(2)}
    assert "--no-audio" in convert(out=OUT, flags="--derive f0", code=2).stderr
    assert "--no-audio" in export(OUT, "exported", code=2).stderr
    assert "--no-audio" in call(app, "show", OUT, code=2).stderr


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        ("a.jsonl", "--no-audio", "Name one, as in --columns codes:npy"),
        ("a.jsonl", f"{FLAGS} --in-place", "Give one of them"),
        ("a.txt", FLAGS, "reads Parquet, Arrow, JSON"),
    ],
)
def test_a_wrong_request_is_refused_with_its_fix(source, flags, message, here):
    write_lines(here / "a.jsonl", [row(0)])
    (here / "a.txt").write_text("a.wav|Hello.\n")

    assert message in convert(source, out=OUT, flags=flags, code=2).stderr


@pytest.mark.parametrize("source", ["a.parquet", "a.jsonl"])
def test_tokens_without_the_flag_are_answered_with_it(source, here):
    write_lines(here / "a.jsonl", [row(0, text="Hello.")])
    write_table("a.parquet", [row(0, text="Hello.")])

    assert "--no-audio" in convert(source, out=OUT, flags="--columns codes:npy", code=1).stderr
