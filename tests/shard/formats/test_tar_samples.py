"""Which members of a tar make a clip, copied and in place."""

import bz2
import gzip
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import webdataset

from tests.helpers import cases_of, catalog, convert, manifest, rejected, stored_samples
from tests.shard.corpora import OUT, QUICK, TEXTS, rows_in, take
from tests.shard.samples import audio_of
from tests.shard.tars import assert_in_place_equals_copied, loaded, one_by_one, pack, recording
from ttsstream import DataError, Stages, TTSDataset
from ttsstream.format.manifest import Manifest, encode_manifest

both_ways = pytest.mark.parametrize("way", ["", "--in-place"])


@both_ways
def test_a_samples_own_json_is_read_beside_a_second_one(here, way):
    words = {"text": "one", "start": 0.1, "end": 0.4}
    members = {"a.words.json": words, "a.json": {"text": "First"}, "a.wav": 0}
    members |= {"b.json": {"text": "Second"}, "b.wav": 1, "b.words.json": [words]}
    members |= {"c.meta.json": {"text": "Third"}, "c.wav": 2}
    members |= {"d.align.json": words, "d.meta.json": {"text": "Fourth"}, "d.wav": 3}

    take(pack(members), flags=f"--strict {way}")

    assert rows_in("text") == loaded() == list(enumerate(["First", "Second", "Third", "Fourth"]))


@both_ways
def test_a_voice_prompt_never_gets_the_clips_text_nor_gives_it_its_own(here, way):
    members = {"a.json": {"text": "First"}, "a.prompt.wav": 9, "a.wav": 0}
    members |= {"b.noisy.wav": 9, "b.normalized.txt": "Second", "b.wav": 1}
    members |= {"c.json": {"text": "Third"}, "c.ref.txt": "Other", "c.ref.wav": 9, "c.wav": 2}
    members |= {"d.reference_1.wav": 9, "d.target.wav": 3, "d.txt": "Fourth"}
    members |= {"e.prompt.wav": 9, "e.txt": "Its clip is missing"}

    said = take(pack(members), flags=way).stdout

    assert rows_in("text") == loaded() == list(enumerate(["First", "Second", "Third", "Fourth"]))
    assert cases_of("voice prompts, or further audio without a text, were left out", said) == 5
    assert [row["reason"] for row in rejected(OUT)] == ["missing audio"]


@both_ways
def test_a_clip_beside_a_plain_one_is_a_row_if_it_has_a_text_of_its_own(here, way):
    take(pack({"a.txt": "First", "a.wav": 0, "a.2.txt": "Second", "a.2.wav": 1}), flags=f"--strict {way}")

    assert rows_in("text") == loaded() == [(0, "First"), (1, "Second")]


@both_ways
@pytest.mark.parametrize("late", ["txt", "json", "wav"])
def test_one_member_that_lies_apart_stops_the_conversion(here, way, late):
    members = {}
    for number, text in enumerate(TEXTS):
        members |= {f"{number}.wav": number, f"{number}.txt": text, f"{number}.json": {"speaker": "ana"}}
    members[f"1.{late}"] = members.pop(f"1.{late}")

    said = take(pack(members), flags=way, code=1).stderr

    assert f"a.tar: 1.{late} lies apart from the other members of its sample" in said
    assert "tar --sort=name" in said


@pytest.mark.parametrize(("name", "compress"), [("LJSpeech-1.1.tar.bz2", bz2.compress), ("dev.tar.gz", gzip.compress)])
def test_a_corpus_in_its_own_archive_is_to_be_unpacked(here, name, compress):
    members = {"LJ/README": "Read me", "LJ/metadata.csv": "0|One\n1|Two\n", "LJ/wavs/0.wav": 0, "LJ/wavs/1.wav": 1}

    said = take(pack(members, name, compress), code=1).stderr

    assert "a corpus's own archive" in said
    assert "Unpack it, and give its folder or its list" in said


def test_a_large_archive_is_refused_from_its_start(here):
    path = Path(pack({f"wavs/{number}.wav": "" for number in range(1000)}))
    path.write_bytes(path.read_bytes()[:200_000])  # reading to its end would show that it is cut

    assert "a corpus's own archive" in take(path, code=1).stderr


SEGMENTS = {
    "a.json": {"text": "Offset", "offset": 1.0, "duration": 0.8},
    "a.wav": recording(3),
    "b.json": {"text": "Bounds", "start_ms": 500, "end_ms": 1350},
    "b.flac": recording(3, "FLAC", 16000),
    "c.json": {"text": "Cut already", "start": 83.0, "end": 83.9, "wav": "talk.wav"},
    "c.wav": 2,
    "d.json": {"text": "To the end", "offset": 1.05},
    "d.wav": recording(2),
    "e.json": {"text": "Long", "start": "0:30.5", "end": "0:31.5"},
    "e.mp3": recording(32, "MP3"),
}


def test_times_in_the_json_make_segments_that_are_the_same_in_place(here):
    assert_in_place_equals_copied(pack(SEGMENTS), flags="--strict")

    assert rows_in("key") == [(0, "a_1000ms"), (1, "b_500ms"), (2, "c"), (3, "d_1050ms"), (4, "e_30500ms")]
    expected = soundfile.read(io.BytesIO(SEGMENTS["a.wav"]), dtype="int16")[0][22050:39690]
    np.testing.assert_array_equal(audio_of(stored_samples(OUT)["a_1000ms"]), expected)


def test_a_stream_cuts_the_same_segments(here):
    take(pack(SEGMENTS))
    data = TTSDataset(OUT, batch_size=1)

    items = webdataset.WebDataset("a.tar", shardshuffle=False).map(Stages(data.frontend).featurize)

    assert [item["frames"] for item in items] == [data.utterance(row["key"]).frames for row in catalog(OUT)]


@both_ways
def test_our_own_shards_are_not_cut_twice(here, way):
    convert(pack(SEGMENTS), out="first", flags=QUICK)

    take("first/shards/*.tar", flags=f"--strict {way}")

    assert sorted(loaded()) == sorted(loaded("first"))


@both_ways
def test_times_in_another_unit_are_refused_with_that_unit(here, way):
    pack({"a.json": {"text": "One", "start": 500, "end": 1350}, "a.wav": recording(3)})

    assert "--columns start:ms" in take("a.tar", flags=way, code=1).stderr
    take("a.tar", flags=f"--columns start:ms,end:ms {way}")
    assert loaded() == [(1, "One")]


def test_any_field_can_be_named_and_a_loader_reads_what_was_indexed(here):
    members = {}
    for number, score in enumerate([3.5, "1,230", "2,5"]):
        fields = {"Source": f"s{number % 2}", "said": TEXTS[number], "text": "Other", "DNSMOS": score, "tags": ["x"]}
        members |= {f"{number}.json": fields, f"{number}.wav": number}
    flags = "--strict --columns speaker=source,text=said,mos:number=dnsmos,tags:text"

    assert_in_place_equals_copied(pack(members), flags=flags)

    assert rows_in("text", "speaker") == [(0, TEXTS[0], "s0"), (1, TEXTS[1], "s1"), (2, TEXTS[2], "s0")]
    assert [batch["mos"].item() for batch in one_by_one("index")] == pytest.approx([3.5, 1.23, 2.5])


def test_an_update_in_place_goes_on_with_the_named_fields_and_may_bring_the_first_segments(here):
    pack({"a.json": {"said": "One", "who": "ana"}, "a.wav": 0})
    take("a.tar", flags="--in-place --columns speaker=who,text=said")
    pack({"b.json": {"said": "Two", "who": "ben", "offset": 1, "duration": 0.85}, "b.wav": recording(3)}, "b.tar")

    convert("b.tar", out=OUT, flags="--update")

    assert rows_in("speaker") == [(0, "ana"), (1, "ben")]
    assert loaded() == [(0, "One"), (1, "Two")]


def test_arrays_in_the_json_are_copied_but_not_indexed(here):
    pack({"a.json": {"text": "One", "codes": [[1, 2, 3], [4, 5, 6]]}, "a.wav": 0})

    take("a.tar", flags="--strict --columns codes:npy")

    assert np.load(io.BytesIO(stored_samples(OUT)["a"]["codes.npy"])).tolist() == [[1, 2, 3], [4, 5, 6]]
    assert "add arrays with --derive" in take("a.tar", flags="--in-place --columns codes:npy", code=2).stderr


def test_tars_that_a_release_indexed_are_read_by_its_rules(here):
    members = {"a.words.json": {"text": "Early"}, "a.json": {"text": "Own"}, "a.wav": 0}
    members |= {"b.json": {"Normalized Text": "Spelled", "transcript": "Known"}, "b.wav": 1}
    members |= {"c.json": {"text": "Whole"}, "c.prompt.wav": 2, "c.wav": 3}
    take(pack(members), flags="--in-place")
    document = manifest(OUT)
    del document["sources"][0]["rules"]
    (OUT / "manifest.json").write_bytes(encode_manifest(Manifest.model_validate(document)))
    shutil.rmtree(OUT / "history")
    data = TTSDataset(OUT, batch_size=1)

    assert data.utterance("a").sample.text == "Early"
    assert data.utterance("b").sample.text == "Known"
    with pytest.raises(DataError, match="its length"):  # a release would have indexed the prompt
        data.utterance("c")


def test_in_place_a_first_segment_without_an_offset_never_gets_its_whole_recording(here):
    members = {"a.json": {"text": "First", "duration": 0.8}, "a.wav": recording(2)}
    for number in range(20):
        members |= {f"{number}.txt": "Whole", f"{number}.wav": 0}
    members |= {"z.json": {"text": "Last", "offset": 1, "duration": 0.8}, "z.wav": recording(2)}

    assert "Give it an offset of 0" in take(pack(members), flags="--in-place", code=1).stderr


@both_ways
def test_a_text_member_is_a_field_that_is_named_by_its_middle_part(here, way):
    members = {"a.json": {"text": "First"}, "a.lang.txt": "de", "a.speaker.txt": "ana", "a.wav": 0}
    members |= {"b.speaker.txt": "ben", "b.text.txt": "Second", "b.wav": 1}
    members |= {"c.phonemes.txt": b"\xff", "c.transcript.txt": "Third", "c.wav": 2, "c.words.txt": "0.1 0.2 Third"}
    members |= {"d.json": {"text": "Other"}, "d.wav": 3, "d.wav.txt": "Fourth"}
    members |= {"e.said.txt": "Fifth", "e.speaker.txt": "eva", "e.wav": 4}
    members |= {"f.raw.txt": "Either", "f.said.txt": "Or", "f.wav": 5}

    take(pack(members), flags=f"--speaker x {way}")

    assert rows_in("text") == loaded() == list(enumerate(["First", "Second", "Third", "Fourth", "Fifth"]))
    assert [row["speaker"] for row in catalog(OUT)] == ["ana", "ben", "x", "x", "eva"]
    assert rows_in("language")[0] == (0, "de")
    assert "--columns text=FIELD" in rejected(OUT)[0]["detail"]


@pytest.mark.parametrize("prefix", ["", "KEY."])
def test_any_member_can_be_named(here, prefix):
    pack({"a.cls": "3", "a.said": "One", "a.spk": "ana\n", "a.txt": "Other", "a.wav": 0})

    assert_in_place_equals_copied(
        "a.tar", flags=f"--columns speaker={prefix}spk,text={prefix}said,n:number={prefix}cls"
    )

    assert rows_in("text", "speaker") == [(0, "One", "ana")]
    assert one_by_one("index")[0]["n"].item() == 3


@pytest.mark.parametrize("columns", ["speaker=wav", "speaker=KEY.wav", "audio=flac"])
def test_a_member_that_cannot_have_its_role_is_refused(here, columns):
    said = take(pack({"a.txt": "One", "a.wav": 0}), flags=f"--columns {columns}", code=1).stderr

    assert columns.partition("=")[2] in said


@both_ways
def test_a_source_and_a_target_with_one_text_need_the_clip_named(here, way):
    pack({"a.target.wav": 1, "a.source.wav": 0, "a.txt": "One"})
    pack({"b.source.txt": "Other", "b.source.wav": 0, "b.json": {"text": "Two"}, "b.target.wav": 2}, "b.tar")

    assert "--columns audio=target.wav" in take("a.tar", flags=way, code=1).stderr
    take("*.tar", flags=f"--strict --columns audio=target.wav {way}")
    assert loaded() == [(1, "One"), (2, "Two")]


def test_a_stream_does_not_guess_which_clip_says_the_text():
    sample = {"__key__": "a", "source.wav": recording(1), "target.wav": recording(1), "txt": b"One"}

    with pytest.raises(DataError, match="have only one text"):
        Stages("fastpitch").featurize(sample)


@both_ways
def test_unused_fields_are_named(here, way):
    said = take(pack({"a.json": {"text": "One", "wav": "old.wav", "dnsmos": 3}, "a.wav": 0}), flags=way).stdout

    assert "1 case: 'dnsmos' in" in " ".join(said.split())


@both_ways
def test_a_transcript_loses_its_id_and_its_word_times(here, way):
    take(pack({"utt_0.txt": "utt_0 One, two.\n[[0.1, 0.3], [0.4, 0.7]]\n", "utt_0.wav": 0}), flags=way)

    assert loaded() == [(0, "One, two.")]


def test_an_update_in_place_keeps_the_decimal_mark(here):
    pack({"a.json": {"text": "One", "n": "1,230"}, "a.wav": 0})
    take("a.tar", flags="--in-place --columns n:number --decimal-mark point")

    convert(pack({"b.json": {"text": "Two", "n": "4,560"}, "b.wav": 1}, "b.tar"), out=OUT, flags="--update")

    assert [batch["n"].item() for batch in one_by_one(OUT)] == [1230, 4560]
