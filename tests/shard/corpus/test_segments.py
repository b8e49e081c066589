"""Rows that are segments of longer recordings, and the formats that need an extra."""

import io
import json
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from tests.helpers import rejected, stored_samples
from tests.shard.corpora import OUT, RATE, rows_in, take, write_files
from tests.shard.samples import audio_of
from ttsstream.audio.decode import decode_audio
from ttsstream_shard.corpus import recordings

NOISE = np.random.default_rng(0).integers(-999, 999, 3 * RATE, np.int16)
CONTAINERS = {"m4a": ("ipod", "aac"), "aac": ("adts", "aac"), "webm": ("webm", "libopus")}


def sweep(seconds, rate):
    time = np.arange(round(seconds * rate)) / rate
    return (0.3 * np.sin(2 * np.pi * (200 + 5 * time) * time)).astype(np.float32)


def write_container(path, audio, rate=24000, **options):
    form, codec = CONTAINERS[path.rpartition(".")[2]]
    with av.open(path, "w", format=form, options=options) as file:
        stream = file.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(audio[None], "fltp", "mono")
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode()])


@pytest.mark.parametrize(
    "content",
    [
        "audio,Start,End,text\na.wav,0.2,1.0,One.\na.wav,2,2.9,Two.",
        "file;start_time;end_time;text\na.wav;0:00:00,200;00:01;One.\na.wav;0:00:02.000;2,9;Two.",
        "audio|Start (ms)|end_ms|text\na.wav|200|1000|One.\na.wav|2000|2900|Two.",
        "audio,start_seconds,duration_seconds,text\na.wav,0.2,0.8,One.\na.wav,2,0.9,Two.",
        "path\toffset\tduration\ttext\na.wav\t0.2\t0.8\tOne.\na.wav\t2\t0.9\tTwo.",
        '{"audio": {"path": "a.wav", "start_time": 0.2, "end_time": 1}, "text": "One."}\n'
        '{"Audio": "a.wav", "Start": 2, "Duration": 0.9, "Text": "Two."}',
        json.dumps([{"audio": "a.wav", "start": a, "end": b, "text": "X."} for a, b in ((0.2, 1), ("0:02", 2.9))]),
    ],
)
def test_a_row_with_times_is_that_segment(here, content):
    soundfile.write("a.wav", NOISE, RATE)
    write_files(here, {"list.txt": content})

    take("list.txt", flags="--strict")

    stored = stored_samples(OUT)
    np.testing.assert_array_equal(audio_of(stored["a_200ms"]), NOISE[4410:22050])
    np.testing.assert_array_equal(audio_of(stored["a_2000ms"]), NOISE[44100:63945])


def test_wrong_times_reject_their_rows_and_a_clip_that_is_cut_already_stays_whole(here):
    times = ["50,50.8", "0.5,0.2", "soon,1", ",0.5", "5,9"]
    files = [f"{name}.wav" for name in "abcde"]
    rows = [f"{file},{span},Hi." for file, span in zip(files, times, strict=True)]
    write_files(here, dict.fromkeys(files, 0) | {"list.csv": "\n".join(["audio,start,end,text", *rows])})

    summary = take("list.csv").stdout

    assert rows_in("key") == [(0, "a")] and "were taken whole" in summary
    assert [row["reason"] for row in rejected(OUT)] == ["malformed row"] * 3 + ["cut short"]


@pytest.mark.parametrize("times", [("0", "0"), ("2021-03-04 10:00:00", "2021-03-04 10:00:02"), ("4.3.2021", "")])
@pytest.mark.parametrize(
    ("header", "form"),
    [("audio,start,end,text\n", "{},{},{},Hi.\n"), ("", '{{"audio":"{}","start":"{}","end":"{}","text":"Hi."}}\n')],
)
def test_dates_and_zeros_are_no_times_unless_rows_share_a_file(here, times, header, form):
    lists = {name: header + "".join(form.format(f"{each}.wav", *times) for each in name) for name in ("ab", "aa")}
    write_files(here, {"a.wav": 0, "b.wav": 1, **lists})

    take("aa", flags="--strict", code=1)
    summary = take("ab", flags="--strict").stdout

    assert rows_in("key") == [(0, "a"), (1, "b")] and "columns were not used" in summary


def test_times_without_a_header_get_the_exact_line_to_paste(here):
    soundfile.write("a.wav", NOISE, RATE)
    write_files(here, {"list.txt": "a.wav|0.2|1.0|ana|It is one.\na.wav|2.0|2.9|ana|It is two."})

    assert "--columns audio,start,end,speaker,text" in take("list.txt", code=2).stderr
    take("list.txt", flags="--columns audio,start,end,speaker,text")

    assert rows_in("speaker") == [(0, "ana"), (2, "ana")]


@pytest.mark.parametrize("name", ["a.mp3", "a.m4a"])
@pytest.mark.parametrize(("short", "decodings"), [(1, 1), (30, 0)])
def test_a_lossy_recording_is_decoded_once_and_its_segments_are_exact(here, name, short, decodings, monkeypatch):
    (soundfile.write if name == "a.mp3" else write_container)(name, sweep(4, RATE), RATE)
    write_files(here, {"list.csv": "audio,start,end,text\n" + "".join(f"{name},{at},{at}.8,Hi.\n" for at in (3, 1, 2))})
    calls, write = [], recordings.write_decoded
    monkeypatch.setattr(recordings, "SHORT_RECORDING", short)
    monkeypatch.setattr(recordings, "KEPT_FREE", 0)
    monkeypatch.setattr(recordings, "write_decoded", lambda *arguments: calls.append(write(*arguments)))

    take("list.csv", flags="--strict")

    whole = decode_audio(Path(name).read_bytes(), name).mono * 32768
    for at, sample in enumerate(dict(sorted(stored_samples(OUT).items())).values(), 1):
        np.testing.assert_allclose(audio_of(sample), whole[at * RATE :][:17640], atol=1)
    assert len(calls) == decodings


def test_m4a_aac_and_webm_are_decoded_and_a_cut_one_is_rejected(here):
    for name in ("a.m4a", "b.aac", "c.webm", "cut.webm"):
        write_container(name, sweep(2, 24000))
    write_container("live.webm", sweep(2, 24000), live="1")  # as a browser records it, without a length
    Path("cut.webm").write_bytes(Path("cut.webm").read_bytes()[:-4000])

    take(".", flags="--no-text --config default")

    assert [(row["audio"], row["reason"]) for row in rejected(OUT)] == [("cut.webm", "cut short")]
    for sample in stored_samples(OUT).values():
        audio = audio_of(sample) / 32768
        assert len(audio) / RATE == pytest.approx(2, abs=0.07) and audio.std() == pytest.approx(0.21, abs=0.02)


def test_without_the_extra_they_are_rejected_with_its_name(here, monkeypatch):
    write_container("a.m4a", sweep(1, 24000))
    monkeypatch.setitem(sys.modules, "av", None)

    assert "pip install 'ttsstream[av]'" in take(".", flags="--no-text", code=1).stderr


def test_an_mp3_that_claims_a_few_frames_too_many_is_kept():
    soundfile.write(file := io.BytesIO(), sweep(1, RATE), RATE, format="MP3")
    data = bytearray(file.getvalue())
    data[data.index(b"Xing") + 11] += 3

    assert len(decode_audio(bytes(data), "a.mp3").mono) >= RATE
