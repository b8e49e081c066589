"""The converter as a command: what it publishes, what it refuses, and what it leaves behind."""

import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
import soundfile

from tests.conftest import Corpus
from tests.fault_proxy import FaultProxy
from tests.helpers import BIN, cases_of, convert, files, manifest, rejected, run, shared, stored_samples, valid_keys
from ttsstream import TTSDataset
from ttsstream.sample_corpus.speech import write_corpus
from ttsstream_shard.build.scratch import scratch_folder


def test_ljspeech_is_stored_sample_for_sample_with_its_spoken_text(ljspeech):
    [source] = ljspeech.sources
    rows = [line.split("|") for line in source.read_text("utf-8").splitlines()]

    assert sorted(ljspeech.samples) == [name for name, _, _ in rows]
    for idx, (name, _, spoken) in enumerate(rows):
        sample, original = ljspeech.samples[name], soundfile.read(source.parent / f"wavs/{name}.wav", dtype="int16")[0]
        assert (sample["txt"].decode(), ljspeech.details[name]["idx"]) == (spoken, idx)
        np.testing.assert_array_equal(soundfile.read(io.BytesIO(sample["wav"]), dtype="int16")[0], original)
    assert next(iter(TTSDataset(ljspeech.url, batch_size=8)))["mel"].shape[:2] == (8, 80)


def test_real_lists_at_many_rates_become_one_dataset(tmp_path):
    lists = [shared("speech/multi/en_US.txt"), shared("speech/multi/de_DE.txt")]
    rows = {
        f[0]: (f, path.stem) for path in lists for f in (x.split("|") for x in path.read_text("utf-8").splitlines())
    }

    assert "upsampled from 16,000 Hz" in convert(*lists, out=tmp_path).stdout

    details = Corpus(tmp_path, lists).details.values()
    assert {entry["audio"] for entry in details} == rows.keys()
    for entry in details:
        (_, text, speaker, emotion, seconds), language = rows[entry["audio"]]
        assert [entry[name] for name in ("cleaned", "speaker", "emotion", "language")] == [
            text,
            speaker,
            emotion,
            language,
        ]
        assert entry["samples"] / entry["sample_rate"] == pytest.approx(float(seconds), abs=1e-3)
    assert len(valid_keys(TTSDataset(tmp_path, batch_size=8))) == len(rows)


def test_one_worker_and_two_write_the_same_bytes(corpus, tmp_path):
    convert(*corpus.sources, out=tmp_path, flags="--val 0.1 --test 0.05 --shard-size 1MB --workers 1")

    assert len(manifest(tmp_path)["shards"]) > 4
    assert files(tmp_path) == files(corpus.url)


def test_shards_have_about_the_size_asked_for(corpus):
    assert np.mean([shard["bytes"] for shard in manifest(corpus.url)["shards"]]) == pytest.approx(1e6, rel=0.2)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_number_of_workers_respects_affinity(few_clips, tmp_path):
    one_core = {min(os.sched_getaffinity(0))}

    done = convert(few_clips, out=tmp_path / "out", preexec_fn=lambda: os.sched_setaffinity(0, one_core))

    assert "with --workers 1," in done.stdout
    assert "6/6 rows, ETA" in done.stderr


@pytest.fixture
def bad_list(few_clips):
    """Good rows on lines 1 to 6, and then one for each reason."""
    folder, good = few_clips.parent, few_clips.read_text().splitlines()
    tone, clip = 0.3 * np.sin(np.arange(9000) / 20), good[0].split("|")[0]
    clips = {"empty": tone[:0], "nan": tone * np.nan, "loud": tone * 32768, "silent": tone * 0, "short": tone[:1000]}
    for name, audio in clips.items():
        soundfile.write(folder / f"{name}.wav", audio, 22050, "FLOAT")
    soundfile.write(folder / "long.flac", np.zeros(601 * 4000, np.int16), 4000)
    (folder / "cut.wav").write_bytes((folder / clip).read_bytes()[:9000])
    (folder / "junk.wav").write_text("no audio")
    rows = {
        "missing audio": "gone.wav|ha",
        "unreadable audio": "junk.wav|ha",
        "cut short": "cut.wav|ha",
        "empty audio": "empty.wav|ha",
        "not finite": "nan.wav|ha",
        "out of range": "loud.wav|ha",
        "digital silence": "silent.wav|ha",
        "too short": "short.wav|ha",
        "too long": "long.flac|ha",
        "empty text": f"{clip}| ",
        "unknown symbols": f"{clip}|Привет, ha",
        "malformed row": f"{clip}|either|or",
        "not UTF-8": f"{clip}|caf\udce9",
    }
    lines = [*good, *(f"{row}|alto|neutral|1.0" for row in rows.values()), good[1], "", f"{clip}|so|zoe|neutral|1"]
    few_clips.write_text("\n".join(lines), errors="surrogateescape")
    return few_clips, [*rows, "repeated row"]


def test_every_bad_row_is_named_and_counted_and_the_run_goes_on(bad_list, tmp_path):
    (path, reasons), url = bad_list, tmp_path / "out"

    summary = convert(path, out=url, flags="--set text.symbols=fastpitch --max-rejected 0.7").stdout

    assert [(row["list"], row["line"], row["reason"]) for row in rejected(url)] == [
        (str(path), line, reason) for line, reason in enumerate(reasons, 7)
    ]
    assert rejected(url)[0]["audio"] == "gone.wav"
    assert "14 of 21 rows" in summary
    assert all(f" 1 {reason}, at " in summary for reason in reasons)
    [batch] = TTSDataset(url, batch_size=9)
    assert sorted(batch["idx"].tolist()) == [0, 1, 2, 3, 4, 5, 20]


@pytest.mark.parametrize("row", ["gone.wav|ha|alto|neutral|1", "one column"])
def test_strict_fails_and_publishes_nothing(few_clips, tmp_path, row):
    few_clips.write_text(few_clips.read_text() + row)

    assert f"{few_clips}:7" in convert(few_clips, out=tmp_path / "out", flags="--strict", code=1).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_run_without_a_usable_row_fails_publishes_nothing_and_loses_no_row(tmp_path):
    (tmp_path / "list.txt").write_text("".join(f"{number}.wav|Some text.\n" for number in range(30)))

    done = convert(tmp_path / "list.txt", out=tmp_path / "out", code=1, env=os.environ | {"TMPDIR": str(tmp_path)})

    assert "30 missing audio" in done.stderr and "--audio-root" in done.stderr
    assert len((tmp_path / done.stderr.split()[-1]).read_text().splitlines()) == 30
    assert not (tmp_path / "out").exists()


def test_an_existing_dataset_is_untouched_without_overwrite_and_kept_with_it(few_clips, tmp_path):
    url = tmp_path / "out"
    convert(few_clips, out=url)
    before = files(url)

    assert "--overwrite" in convert(few_clips, out=url, flags="--config radmmm", code=2).stderr
    assert files(url) == before
    convert(few_clips, out=url, flags="--config radmmm --overwrite")
    assert manifest(url)["recipe"]["f0"]["flavor"] == "0.8"
    assert {name for name in before if files(url)[name] != before[name]} == {"manifest.json"}


def test_a_held_out_list_moves_its_rows_out_of_train_or_adds_them(few_clips, tmp_path):
    lines = few_clips.read_text().splitlines(keepends=True)
    few_clips.write_text("".join(lines[:5]))
    (tmp_path / "val.txt").write_text("".join(lines[4:]).replace(lines[4].split("|")[1], "corrected"))

    summary = convert(few_clips, out=tmp_path / "out", flags=f"--val {tmp_path / 'val.txt'}").stdout

    details = sorted(Corpus(tmp_path / "out", []).details.values(), key=lambda entry: entry["idx"])
    assert [(d["idx"], d["split"], d["corpus"]) for d in details] == [
        (n, "val" if n > 3 else "train", "few") for n in range(6)
    ]
    assert details[4]["cleaned"] == "corrected"
    assert cases_of("listed for both train and val", summary) == 1


def test_a_fraction_is_decided_by_the_key_alone(corpus, tmp_path):
    convert(corpus.sources[1], out=tmp_path, flags="--val 0.1 --test 0.05")

    assert all(corpus.details[key]["split"] == entry["split"] for key, entry in Corpus(tmp_path, []).details.items())
    assert 12 < len(corpus.keys_where(split="val")) < 36


def test_awkward_paths_get_distinct_valid_keys_and_text_stays_as_written(few_clips, tmp_path):
    names = [
        "a.mic1.wav",
        "a.mic2.wav",
        "a mic1.wav",
        "A_mic1.wav",
        "x/a.wav",
        "y/a.wav",
        "语音.wav",
        "音语.wav",
        "n" * 200 + ".wav",
    ]
    text = '"Ünclosed  [red]\x1b[2J \u2028 e\u0301'
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(tmp_path / name, np.sin(np.arange(20_000) / 20) / 3, 22050)
    (tmp_path / "list.txt").write_text("".join(f"{name}|{text}\n" for name in names), "utf-8")

    convert(tmp_path / "list.txt", out=tmp_path / "out", flags="--speaker one")

    [batch] = TTSDataset(tmp_path / "out", batch_size=9)
    assert sorted(batch["audiopaths"]) == sorted(names)
    assert set(batch["text_raw"]) == {text}
    assert set(batch["keys"]) == stored_samples(tmp_path / "out").keys()
    assert len({key.lower() for key in batch["keys"]}) == len(names)
    assert "\x1b" not in run("ttsstream", "plan", tmp_path / "out", "--batch-size", 9, "--step", 0).stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--workers 0", "-1 for all cores"),
        ("--config radmm", "Did you mean 'radmmm'"),
        ("--set mel.nmels=40", "Did you mean 'mel.n_mels'"),
        ("--config radmmm --set audio.sample_rate=48000", "too short to track f0 below 94 Hz"),
        ("--set f0.fmin=15", "f0.fmin above 43"),
        ("--set speakers.stats=gone.json", "cannot use gone.json"),
        ("--set select.speakers=nobody", "unknown speaker 'nobody'"),
        ("--out s3:/speech/x", "s3://bucket/name"),
        ("--shard-size big", "such as 256MB"),
        ("--val 5", "fraction"),
        ("--val 0.5 --test 0.5", "nothing to train on"),
        ("--columns audio,txt", "Did you mean 'text'"),
        ("--audio-root nowhere", "not a folder"),
        ("gone.txt", "Cannot read the list gone.txt"),
    ],
)
def test_a_wrong_setting_exits_with_2_and_names_the_cure(few_clips, tmp_path, flags, message):
    assert message in convert(few_clips, out=tmp_path / "out", flags=flags, code=2).stderr
    assert not (tmp_path / "out").exists()


def test_given_statistics_must_cover_every_speaker(few_clips, tmp_path):
    (tmp_path / "stats.json").write_text("{}")

    done = convert(few_clips, out=tmp_path / "out", flags=f"--set speakers.stats={tmp_path}/stats.json", code=2)

    assert "has no entry for 'alto'" in done.stderr


def test_an_unwritable_target_is_one_message(few_clips, tmp_path):
    assert "Check the path" in convert(few_clips, out=few_clips / "out", code=1).stderr


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("victim", "how"), [("worker", signal.SIGKILL), ("parent", signal.SIGKILL), ("parent", signal.SIGTERM)]
)
def test_a_killed_run_publishes_nothing_leaves_no_process_and_the_next_removes_its_scratch(
    corpus, few_clips, tmp_path, monkeypatch, victim, how
):
    def hold_the_workers(request):
        """Keep the run from ending before its signal."""
        if list(scratch.rglob("*.spool")):
            is_packing.set()
            is_signalled.wait(120)

    source, is_packing, is_signalled = corpus.sources[1], threading.Event(), threading.Event()
    (scratch := tmp_path / "scratch").mkdir()
    with ExitStack() as stack:
        server = stack.enter_context(FaultProxy(source.parent))
        server.choose = hold_the_workers
        command = [BIN / "ttsstream-shard", f"{server.endpoint}/{source.name}", "--out", tmp_path / "out"]
        options = {"stderr": subprocess.PIPE, "text": True, "env": os.environ | {"TMPDIR": str(scratch)}}
        job = stack.enter_context(subprocess.Popen([*command, "--workers", "2"], **options))
        assert is_packing.wait(120)
        workers = [child for child in psutil.Process(job.pid).children() if "spawn_main" in " ".join(child.cmdline())]
        (workers[0] if victim == "worker" else job).send_signal(how)
        is_signalled.set()
        message = job.communicate(timeout=60)[1]  # returns once every process has closed stderr

    assert job.returncode != 0
    assert not (tmp_path / "out" / "manifest.json").exists()
    assert ("A worker process died" in message) == (victim == "worker")
    assert bool(list(scratch.iterdir())) == ((victim, how) == ("parent", signal.SIGKILL))

    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with scratch_folder() as living:  # of another run
        convert(few_clips, out=tmp_path / "next")
        assert list(scratch.iterdir()) == [living]


@pytest.mark.parametrize("command", ["ttsstream", "ttsstream-shard"])
def test_help_imports_nothing_heavy(command):
    done = subprocess.run([sys.executable, "-X", "importtime", BIN / command, "--help"], capture_output=True, text=True)

    assert "Usage" in done.stdout
    assert not {"torch", "numpy"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_lists_of_one_name_stay_two_speakers_whose_splits_ignore_the_order(tmp_path):
    lists = [tmp_path / name / "tr\udce9in.txt" for name in ("alice", "bob")]
    for path in lists:
        rows = write_corpus(path.with_name("all.txt"), 12, syllables=(1, 2)).read_text().splitlines()
        path.write_text("".join("|".join(row.split("|")[:2]) + "\n" for row in rows))

    def splits(*sources):
        convert(*sources, out=tmp_path / "out", flags="--val 0.4 --overwrite")
        return {(d["speaker"], d["audio"]): d["split"] for d in Corpus(tmp_path / "out", []).details.values()}

    assert splits(*lists) == (found := splits(*lists[::-1]))
    assert len(found) == 24 and set(found.values()) == {"train", "val"}


def test_doubtful_settings_are_warned_of(few_clips, tmp_path):
    flags = "--set audio.sample_rate=48000 --set mel.n_mels=300"

    warnings = convert(few_clips, out=tmp_path / "out", flags=flags).stderr

    assert "mel bands are narrower than an FFT bin" in warnings


def test_given_statistics_are_copied_in_and_read_again_only_when_overridden(few_clips, tmp_path):
    path, url = tmp_path / "stats.json", tmp_path / "out"
    entry = dict.fromkeys(("f0_mean", "f0_std", "log_f0_mean", "log_f0_std", "energy_mean", "energy_std"), 5)
    path.write_text(json.dumps({"default": entry}))
    convert(few_clips, out=url, flags=f"--set speakers.stats={path}")
    path.write_text(json.dumps({"default": entry | {"log_f0_mean": 9}}))

    for overrides, expected in ({}, 5), ({"speakers.stats": str(path)}, 9):
        assert next(iter(TTSDataset(url, batch_size=1, overrides=overrides)))["speaker_f0_mean"] == expected
