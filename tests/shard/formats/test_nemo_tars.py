"""NeMo's tarred sets, copied and in place, and lists of shards."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.fault_proxy import FaultProxy
from tests.helpers import assert_same_batches, catalog, convert, export, files, files_with, manifest, rejected, run
from tests.shard.corpora import OUT, QUICK, encoded, rows_in, take
from tests.shard.samples import write_lines
from tests.shard.tars import assert_in_place_equals_copied, loaded, one_by_one, pack, recording
from ttsstream import DataError, TTSDataset
from ttsstream_shard import derive

MANIFEST = Path("talks/tarred_audio_manifest.json")
ROWS = [(0, "Zero"), (1, "First"), (2, "Second"), (3, "Third"), (4, "Fourth")]
both_ways = pytest.mark.parametrize("way", ["", "--in-place"])


@pytest.fixture
def entries(here):
    pack({"_data_v1.0_a.wav": 0, "_data_v1.0_b.flac": encoded(1, "FLAC")}, "talks/audio_0.tar")
    pack({"_data_long.wav": recording(4), "_data_c.wav": 4}, "talks/audio_1.tar")
    entries = [
        {"audio_filepath": "_data_v1.0_a.wav", "duration": 0.8, "shard_id": 0},
        {"audio_filepath": "_data_v1.0_b.wav", "duration": 0.85, "shard_id": 0},  # packed in another codec
        {"audio_filepath": "_data_long.wav", "offset": 0.0, "duration": 0.9, "shard_id": 1},
        {"audio_filepath": "_data_long-sub1.wav", "offset": 2.0, "duration": 0.95, "shard_id": 1},
        {"audio_filepath": "_data_c.wav", "duration": 1.0, "shard_id": 1},
    ]
    for entry, (number, text) in zip(entries, ROWS, strict=True):
        entry.update(text=text, speaker=f"s{number % 2}", mos=number / 2)
    write_lines(MANIFEST, entries)
    return entries


@both_ways
@pytest.mark.parametrize("source", [MANIFEST, "talks", "talks/audio__OP_0..1_CL_.tar"])
def test_the_manifest_the_folder_and_the_tars_give_the_same_rows(entries, source, way):
    take(source, flags=f"--strict {way}")

    assert rows_in("text") == ROWS
    assert rows_in("key", "corpus")[3] == (3, "data_long_2000ms", "talks")


@pytest.mark.parametrize("source", ["talks", "talks/sharded_manifests/manifest__OP_0..1_CL_.json"])
def test_sharded_manifests_are_read(entries, source):
    MANIFEST.unlink()
    Path("talks/sharded_manifests").mkdir()
    for number, own in enumerate([entries[:2], entries[2:]]):
        write_lines(Path(f"talks/sharded_manifests/manifest_{number}.json"), own)

    take(source, flags="--strict")

    assert rows_in("text") == ROWS


def test_entries_without_a_shard_id_find_their_tars(entries):
    write_lines(MANIFEST, [{name: entry[name] for name in entry if name != "shard_id"} for entry in entries])

    take(MANIFEST, flags="--strict --in-place")

    assert loaded() == ROWS


def test_a_first_segment_may_leave_its_offset_out(entries):
    del entries[2]["offset"]
    write_lines(MANIFEST, entries)

    assert_in_place_equals_copied(MANIFEST, flags="--strict")

    assert rows_in("text") == ROWS


def test_in_place_it_gives_the_batches_of_a_copy_also_when_it_is_repacked_or_exported(entries):
    assert_in_place_equals_copied(MANIFEST, flags="--strict --columns mos:number")

    convert("index", out="repacked", flags="--strict")
    export("index", "exported")

    assert_same_batches(one_by_one("repacked"), one_by_one(OUT))
    assert all(text in "".join(path.read_text() for path in Path("exported").glob("*.txt")) for _, text in ROWS)


@both_ways
def test_members_without_an_entry_and_entries_without_a_member_are_reported(entries, way):
    write_lines(MANIFEST, [*entries[1:], entries[0] | {"audio_filepath": "gone.wav"}])

    said = take(MANIFEST, flags=way).stdout

    assert rows_in("text") == ROWS[1:]
    assert "members of tars have no entry in the manifest, and were left out; 1 case: _data_v1.0_a.wav" in said
    assert [(row["line"], row["audio"], row["reason"]) for row in rejected(OUT)] == [(5, "gone.wav", "missing audio")]


def test_a_missing_tar_is_refused_unless_the_others_are_given(entries):
    Path("talks/audio_1.tar").unlink()

    assert "audio_1.tar is missing" in take("talks", code=1).stderr
    take("talks/audio_*.tar", flags="--strict")
    assert rows_in("text") == ROWS[:2]


def test_an_entry_that_fits_two_members_is_refused(entries):
    pack({"_data_long.wav": recording(4), "_data_long-sub1.wav": recording(5), "_data_c.wav": 4}, "talks/audio_1.tar")

    assert "fits two members" in take("talks", code=1).stderr


def test_an_update_in_place_follows_the_manifest_and_reads_only_the_tars_that_it_changes(entries):
    convert("talks", out=OUT, flags="--in-place")
    before = catalog(OUT)
    assert "Nothing has changed" in convert(MANIFEST, out=OUT, flags="--update").stdout
    entries[3] |= {"text": "Corrected", "speaker": "ana"}
    write_lines(MANIFEST, entries)

    said = convert("talks", out=OUT, flags="--update").stderr

    assert "0 tars are new, 1 changed" in said
    assert loaded()[3] == (3, "Corrected")
    assert catalog(OUT)[3]["speaker"] == "ana"
    assert [(row["idx"], row["key"]) for row in catalog(OUT)] == [(row["idx"], row["key"]) for row in before]


def test_a_removed_segment_is_erased_from_our_files_and_stays_out(entries):
    take("talks", flags="--in-place")
    Path("out.txt").write_text("data_long_2000ms")

    convert(out=OUT, flags="--update --remove out.txt")
    run("ttsstream", "prune", OUT, "--keep", 1)

    assert files_with(OUT, b"Third") == []
    entries[4]["text"] = "Corrected"
    write_lines(MANIFEST, entries)
    convert("talks", out=OUT, flags="--update")
    assert loaded() == [*ROWS[:3], (4, "Corrected")]


def test_parts_give_the_same_version(entries):
    convert("talks", out="whole", flags=f"{QUICK} --in-place")

    for part in ("0/2", "1/2"):
        convert("talks", out="parts", flags=f"{QUICK} --in-place --part {part}")
    convert(out="parts", flags="--finalize")

    assert files("parts") == files("whole")


def test_a_set_on_a_web_server_is_indexed_and_loaded(entries):
    with FaultProxy(Path("talks").absolute()) as server:
        take(f"{server.endpoint}/{MANIFEST.name}", flags="--in-place --strict")

        [batch] = TTSDataset(OUT, batch_size=5, overrides={"batch.fields": ["audio", "text_raw"]})

    assert sorted(batch["text_raw"]) == sorted(text for _, text in ROWS)


@both_ways
def test_a_field_of_the_manifest_holds_entries_out(entries, way):
    write_lines(MANIFEST, [entry | {"split": "dev" if entry["text"] == "Third" else "train"} for entry in entries])

    take("talks", flags=way)

    assert [split for _, split in rows_in("split")] == ["train", "train", "train", "val", "train"]


def count_letters(utterance):
    return len(utterance.text) + 0 * len(utterance.audio)


def test_the_stored_texts_reach_a_derivation_and_are_never_dropped_or_passed_over(entries):
    take("talks", flags="--in-place")

    derive(OUT, {"letters": count_letters})

    assert TTSDataset(OUT, batch_size=1).catalog["letters"].to_pylist() == [len(text) for _, text in ROWS]
    assert "Only --update changes those" in convert(out=OUT, flags="--drop transcript-1", code=2).stderr
    (OUT / manifest(OUT)["columns"]["transcript-1"]["shards"][0]["name"]).unlink()
    with pytest.raises(DataError, match="transcript"):
        derive(OUT, {"again": count_letters})


def test_in_a_mix_each_dataset_keeps_its_texts_and_segments(entries):
    convert("talks", out="first", flags=f"{QUICK} --in-place")
    convert(pack({"x.txt": "Fifth", "x.wav": 5}), out="second", flags=f"{QUICK} --in-place")

    assert loaded(["second", "first"]) == [(5, "Fifth"), *ROWS]


def test_in_place_two_manifests_cannot_share_a_tar(entries):
    write_lines(Path("talks/dev.json"), entries[:1])

    assert "Two manifests describe" in take(MANIFEST, flags="--in-place --val talks/dev.json", code=2).stderr


def test_a_manifest_whose_files_are_there_is_no_tarred_one(entries):
    Path("talks/a.wav").write_bytes(encoded(2))
    MANIFEST.write_text(json.dumps({"audio_filepath": "a.wav", "text": "Plain"}))

    take(MANIFEST, flags="--strict")

    assert rows_in("text") == [(2, "Plain")]


@pytest.mark.parametrize("listed", ["data/train/parquet/{}", "/another/machine/{}"])
def test_a_list_of_shards_stands_for_them(here, listed):
    Path(folder := "recipe/data/train/parquet").mkdir(parents=True)
    for number, text in ROWS[:3]:
        table = {"utt": [f"u{number}"], "wav": [f"gone/u{number}.wav"], "audio_data": [encoded(number)], "text": [text]}
        pq.write_table(pa.table(table), f"{folder}/parquet_{number}.tar")
    Path(folder, "data.list").write_text("".join(listed.format(f"parquet_{n}.tar\n") for n in range(2)))

    take(f"{folder}/data.list", flags="--strict")

    assert rows_in("text") == ROWS[:2]
    shutil.move(f"{folder}/parquet_1.tar", ".")
    assert "data.list:2: there is no shard" in take(f"{folder}/data.list", code=1).stderr


@both_ways
def test_a_list_may_name_webdataset_shards(here, way):
    Path("data.list").write_text(str(Path(pack({"a.txt": "One", "a.wav": 1}, "shards/0.tar")).absolute()))

    take("data.list", flags=f"--strict {way}")

    assert loaded() == [(1, "One")]


@both_ways
def test_audio_root_leads_manifests_to_their_tars(entries, way):
    MANIFEST.unlink()
    write_lines(Path("part_0.json"), entries[:2])
    write_lines(Path("part_1.json"), entries[2:])

    take("part_*.json", flags=f"--strict --audio-root talks {way}")

    assert rows_in("text") == ROWS


@pytest.mark.parametrize("source", [MANIFEST, "talks"])
def test_tars_with_another_name_are_found_by_their_numbers(entries, source):
    for number in range(2):
        Path(f"talks/audio_{number}.tar").rename(f"talks/shard-00{number}.tar")

    take(source, flags="--strict")

    assert rows_in("text") == ROWS


def test_the_summary_of_an_update_counts_each_row_once(entries):
    take(MANIFEST, flags="--in-place")
    entries[0]["text"] = "Changed"
    write_lines(MANIFEST, entries)

    assert "0 of 5 rows" in convert(MANIFEST, out=OUT, flags="--update").stdout
