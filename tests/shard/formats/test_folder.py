"""Folders of audio with transcripts."""

import json

import av
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from tests.helpers import convert, rejected, write_tone
from tests.shard.corpora import OUT, RATE, encoded, rows_in, samples, take, write_files
from tests.shard.samples import labels, tar_of
from ttsstream import TTSDataset


def test_a_folder_names_the_clips_that_lack_a_transcript(tmp_path):
    for name in ("a.wav", "b.flac", "c.wav", "._a.wav"):
        write_tone(tmp_path / "voice" / name, format="wav")
    (tmp_path / "voice/a.txt").write_text("Either | or.\n")
    (tmp_path / "voice/c.lab").write_text("0 100 sil\n100 900 a\n")

    convert(tmp_path / "voice", out=tmp_path / "out")

    assert labels(tmp_path / "out", "text", "speaker") == [("Either | or.", "voice")]
    assert [(row["audio"], row["reason"]) for row in rejected(tmp_path / "out")] == [
        ("b.flac", "empty text"),
        ("c.wav", "malformed row"),
    ]


def write_video(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("alac", rate=RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples(number)[None], "fltp", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        file.mux([*stream.encode(frame), *stream.encode()])


def test_videos_are_clips_and_whatever_is_left_out_is_named(here):
    for number, name in enumerate(["a.mp4", "b.MOV", "c.mkv", "d.mp4"]):
        write_video(here / "c" / name, number)
    write_files(here / "c", {"d.wav": 9, "e.wma": b"0&", "f.xyz": b"?"} | {f"{n}.txt": "Hi." for n in "abcdef"})

    summary = take("c").stdout

    assert rows_in() == [(0,), (1,), (2,), (9,)]
    assert [row["audio"] for row in rejected(OUT)] == ["e.wma", "f.xyz"]
    assert "d.mp4" in summary
    assert "2 unreadable audio" in summary


def test_a_video_in_a_folder_beside_its_wavs_is_no_second_clip(here):
    write_video(here / "c/video/a.mp4", 0)
    write_files(here / "c", {"wav/a.wav": 1, "txt/a.txt": "Hi."})

    take("c", flags="--strict")

    assert rows_in() == [(1,)]


def write_records(folder, **records):
    for number, (name, record) in enumerate(records.items()):
        write_files(folder, {f"{name}.wav": number, f"{name}.json": json.dumps(record)})


def test_json_beside_each_clip_gives_its_text_labels_and_columns(here):
    emilia = {"wav": "EN/x.mp3", "text": " One.", "speaker": "S0", "language": "en", "dnsmos": 3.5, "duration": 0.8}
    write_records(here / "c", a=emilia, b=emilia | {"text": "Two.", "speaker": "S1"}, c={"dnsmos": 1}, d=[])

    take("c", flags="--columns mos:number=dnsmos")

    assert rows_in("text", "speaker", "language") == [(0, "One.", "S0", "en"), (1, "Two.", "S1", "en")]
    assert TTSDataset(OUT, batch_size=1).catalog["mos"].to_pylist() == [3.5, 3.5]
    assert [row["detail"][:6] for row in rejected(OUT)] == ["c.json", "d.json"]


def test_a_transcript_wins_over_the_json_unless_its_field_is_named(here):
    write_records(here / "c", a={"normalized_text": "Other.", "raw": "Raw.", "spk": "ana"}, b=[[0, 1]])
    write_files(here / "c", {"a.txt": "One.", "b.txt": "Two."})

    take("c", flags="--strict")
    by_default = rows_in("text", "speaker")
    take("c", flags="--text-field raw")

    assert by_default == [(0, "One.", "ana"), (1, "Two.", "c")]
    assert rows_in("text") == [(0, "Raw.")]


def test_json_beside_a_clip_may_name_a_segment_or_where_the_clip_was_cut_from(here):
    source = {"text": "Hi.", "audio": "talk.mp3"}
    write_records(here / "c", a=source | {"start": 83, "end": 83.8}, b=source | {"start": 0.5, "end": 1.4})
    write_files(here / "c", {"b.wav": 40})

    take("c", flags="--strict")

    assert rows_in() == [(0,), (2,)]


def test_a_clip_without_json_is_rejected_if_a_column_is_asked_for(here):
    write_files(here / "c", {"a.wav": 0, "a.txt": "One.", "a.json": '{"mos": 3}', "b.wav": 1, "b.txt": "Two."})

    take("c", flags="--columns mos:number")

    assert rows_in("text") == [(0, "One.")]
    assert "b.wav has no JSON file" in rejected(OUT)[0]["detail"]


@pytest.mark.parametrize("flags", ["", "--no-text"])
def test_json_without_labels_leaves_a_clip_with_a_transcript_as_it_is(here, flags):
    mark = '{"time": 6, "type": "word", "start": 4, "end": 9, "value": "The"}\n'
    others = ["", "{'a': 1}", mark, mark * 2, '{"start": 0.2, "end": 0.6, "text": "No."}', b"\xff\xd8\xff"]
    for number, other in enumerate(others):
        write_files(here / "c", {f"u{number}.wav": number, f"u{number}.txt": "Hi.", f"u{number}.json": other})

    summary = take("c", flags=f"--strict {flags}").stdout

    assert rows_in() == [(number,) for number in range(len(others))]
    assert "u0.json" in summary


def test_broken_json_rejects_its_clip_where_the_others_give_labels(here):
    write_records(here / "c", a={"speaker": "ana"}, b={})
    write_files(here / "c", {"a.txt": "One.", "b.txt": "Two.", "b.json": '{"speaker": "be'})

    take("c")

    assert rows_in("speaker") == [(0, "ana")]


@pytest.mark.parametrize("line", ["wavs/b.wav|Two.", "b Two.", '{"audio": "wavs/b.wav", "text": "Two."}'])
def test_a_list_that_contradicts_the_json_is_shown_as_an_option(here, line):
    write_records(here / "c/wavs", a={"text": "One."}, b={"text": "Too."})
    write_files(here / "c", {"train.txt": line})

    message = take("c", code=2).stderr
    take("c/**/*.wav")

    assert "give c/train.txt as" in message
    assert "give 'c/**/*.wav'" in message
    assert rows_in("text") == [(0, "One."), (1, "Too.")]


def test_a_list_of_durations_contradicts_no_json(here):
    write_records(here / "c", a={"text": "One."})
    write_files(here / "c", {"durations.csv": "wavs/a.wav,0.8"})

    take("c")

    assert rows_in("text") == [(0, "One.")]


def test_a_folder_is_read_beside_its_own_tar_and_a_list_that_agrees(here):
    records = {name: {"wav": f"S0/{name}.wav", "text": f'Grüß "{name}".'} for name in "ab"}
    write_records(here / "c/S0", **records)
    beside = {"all.jsonl": "\n".join(map(json.dumps, records.values())), "S0/a.info.json": '{"id": "a"}'}
    write_files(here / "c", beside | {"all.tar": tar_of({"a.wav": encoded(0)}), "names.txt": "a.wav\nb.wav\n"})
    pq.write_table(pa.table({"file_name": ["S0/a.wav"], "snr": [9]}), "c/scores.parquet")
    write_files(here / "c", {"S0/a.txt": records["a"]["text"]})

    take("c", flags="--strict")

    assert rows_in() == [(0,), (1,)]


@pytest.mark.parametrize("ending", ["parquet", "arrow", "tar"])
def test_a_demo_clip_hides_no_dataset_in_its_folder(here, ending):
    write_files(here / "c", {"demo/a.wav": 0, "demo/a.txt": "Demo."})
    table, path = pa.table({"audio": [encoded(1)], "text": ["One."]}), here / f"c/train.{ending}"
    if ending == "tar":
        path.write_bytes(tar_of({"b.wav": encoded(1), "b.txt": b"One."}))
    elif ending == "arrow":
        feather.write_feather(table, path)
    else:
        pq.write_table(table, path)

    message = take("c", code=2).stderr
    take(f"c/**/*.{ending}")

    assert f"give 'c/**/*.{ending}' as" in message
    assert rows_in("text") == [(1, "One.")]


def test_a_speakers_folders_may_be_named_after_what_they_hold(here):
    write_files(here / "c", {"wav/ana_wav/a.wav": 0, "txt/ana_txt/a.txt": "One."})

    take("c", flags="--strict")

    assert rows_in("text") == [(0, "One.")]


def test_a_transcribed_file_of_an_unknown_ending_is_a_rejected_row(tmp_path):
    for name in ("a.wav", "b.xyz", "pitch/a.f0"):
        write_tone(tmp_path / "voice" / name, format="wav")
    write_files(tmp_path / "voice", {"a.txt": "One.", "b.txt": "Two."})

    convert(tmp_path / "voice", out=tmp_path / "out")

    assert labels(tmp_path / "out", "text") == [("One.",)]
    lines = (tmp_path / "out/rejected.jsonl").read_text().splitlines()
    assert [(row["audio"], row["reason"]) for row in map(json.loads, lines)] == [("b.xyz", "unreadable audio")]


def test_a_single_audio_file_is_refused_with_the_sources_that_would_work(few_clips, tmp_path):
    clips = sorted(few_clips.parent.glob("wavs/*.wav"))  # as a shell passes a pattern without quotes

    said = convert(*clips, out=tmp_path / "out", flags="--no-text", code=2).stderr

    assert f"{clips[0]} is a single audio file" in said
    assert "a pattern in quotes" in said
