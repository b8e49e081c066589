import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from benchmarks import cleaning
from tests.helpers import catalog, convert, manifest, run, shared
from ttsstream import TTSDataset
from ttsstream.cleaning.copies import find_originals
from ttsstream.cleaning.faults import judge_clips
from ttsstream.cleaning.peers import Peers
from ttsstream.data.keys import encode_key_list
from ttsstream.errors import DataError
from ttsstream.sample_corpus.speech import sentence, speak
from ttsstream_shard import convert as convert_rows
from ttsstream_shard import derive

EXPECTED = {
    "clipped": "clipped",
    "clipped_and_turned_down": "clipped",
    "noise": "noisy",
    "hum": "noisy",
    "telephone": "muffled",
    "quiet": "too quiet",
    "long_pause": "long pause",
    "silence_at_an_end": "silence at the end",
    "no_speech": "noisy",
    "wrong_sample_rate": "wrong speed",
    "cut_audio": "too much text",
    "cut_text": "too little text",
    "swapped_text": "too little text",
    "wrong_speaker": "unusual pitch",
    "duplicate": "duplicate",
}
USUAL = {"seconds": 5, "speaking_rate": 14, "loudness": -22, "clipping": 0, "bandwidth": 11000, "longest_pause": 0.4}
USUAL |= {"leading_silence": 0.1, "trailing_silence": 0.1, "snr": 35, "median_f0": 120, "asr_cer": 0.02}


def check(url, *flags):
    """Return each suspect's faults, in the order that they are listed."""
    entries = json.loads(run("ttsstream", "check", url, "--json", *flags).stdout)
    return {entry["key"]: [reason.partition(":")[0] for reason in entry["reasons"]] for entry in entries}


def judge(*groups):
    """Return the faults of made-up rows, by position. A group is a count of rows, and what is unusual in those."""
    labels = {"speaker": "a", "language": "en", "corpus": "c", "emotion": "neutral"}
    table = pa.Table.from_pylist([USUAL | labels | changes for count, changes in groups for _ in range(count)])
    columns = {name: np.array(table[name].to_pylist(), np.float32) for name in USUAL}
    found = {}
    for fault in judge_clips(columns, Peers(table)):
        for row in np.flatnonzero(fault.excess >= 1):
            found.setdefault(int(row), []).append(fault.name)
    return found


def test_each_planted_fault_is_named_for_what_it_is_without_reading_audio(dirty, dirty_copy):
    for shard in manifest(dirty_copy)["shards"]:
        (dirty_copy / shard["name"]).unlink()
    planted = dict(line.split("|")[:2] for line in (dirty / "planted.txt").read_text().splitlines())

    suspects = check(dirty_copy)

    assert {key: fault for key, fault in planted.items() if EXPECTED[fault] not in suspects.get(key, ())} == {}
    assert len(suspects.keys() - planted.keys()) < 0.05 * 76
    assert planted[next(iter(suspects))] == "no_speech"


def test_the_summary_is_short_and_counts_what_the_json_lists(dirty):
    suspects = check(dirty / "packed")

    summary = run("ttsstream", "check", dirty / "packed", "--limit", 2).stdout

    assert f"{len(suspects)} of 91 clips are suspect" in summary
    assert all(f" {count}  {fault}\n" in summary for fault, count in Counter(sum(suspects.values(), [])).items())  # noqa: RUF017
    assert [key for key in suspects if f" {key} " in summary] == list(suspects)[:2]
    assert f"and {len(suspects) - 2} more" in summary


def test_the_list_removes_just_the_named_clips(dirty_copy, tmp_path):
    suspects = check(dirty_copy, "--only", "noisy", "--only", "duplicate", "--remove-list", tmp_path / "bad.txt")
    before = {row["key"] for row in catalog(dirty_copy)}

    convert(out=dirty_copy, flags=f"--update --remove {tmp_path}/bad.txt")

    assert before - {row["key"] for row in catalog(dirty_copy)} == suspects.keys()
    assert len(suspects) == 5
    assert check(dirty_copy, "--only", "noisy", "--only", "duplicate") == {}


def test_the_list_spares_the_rows_whose_path_is_a_suspects_key(dirty, tmp_path):
    """Each corpus has an a.wav, and the first lists it twice. So the key `a` is the path of all three rows."""
    rows = [line.split("|") for line in (dirty / "list.txt").read_text().splitlines()]
    said = {Path(path).stem: text for path, text, _ in rows}
    for corpus, clip, texts in (
        ("one", "alto00", ["h", said["alto00"]]),
        ("two", "alto02", [said["alto02"]]),
    ):
        (tmp_path / corpus).mkdir()
        shutil.copy(dirty / "wavs" / f"{clip}.wav", tmp_path / corpus / "a.wav")
        (tmp_path / corpus / f"{corpus}.txt").write_text("".join(f"a.wav|{text}|alto\n" for text in texts))
    lists, url = [tmp_path / "one/one.txt", tmp_path / "two/two.txt"], tmp_path / "out"
    convert(*lists, out=url)
    before = [row["key"] for row in catalog(url)]

    assert list(check(url, "--only", "too little text", "--remove-list", tmp_path / "bad.txt")) == ["a"]
    convert(out=url, flags=f"--update --remove {tmp_path}/bad.txt")
    convert(*lists, out=url, flags=f"--update --remove {tmp_path}/bad.txt")

    assert len(before) == 3
    assert [row["key"] for row in catalog(url)] == [key for key in before if key != "a"]


def test_a_key_that_would_be_read_as_something_else_gets_into_no_list():
    with pytest.raises(DataError, match="no conversion makes such a key"):
        encode_key_list(["a", "b\nspeaker=anna"])


def test_a_wrong_fault_and_a_list_that_exists_are_refused(dirty, tmp_path):
    (tmp_path / "bad.txt").write_text("mine\n")

    misspelt = run("ttsstream", "check", dirty / "packed", "--only", "noise", code=2).stderr
    taken = run("ttsstream", "check", dirty / "packed", "--remove-list", tmp_path / "bad.txt", code=2).stderr

    assert "Did you mean 'noisy'?" in misspelt
    assert "bad.txt exists" in taken
    assert (tmp_path / "bad.txt").read_text() == "mine\n"


@pytest.mark.parametrize("label", ["speaker", "language", "emotion"])
def test_rate_and_pitch_are_judged_among_the_clips_of_one_speaker_language_and_emotion(label):
    quick_and_high = {"speaking_rate": 21, "median_f0": 240}

    found = judge((40, {}), (20, quick_and_high | {label: "other"}), (1, quick_and_high))

    assert found == {60: ["too much text", "unusual pitch", "wrong speed"]}


def test_a_speaker_with_one_clip_is_judged_by_the_corpus_but_not_for_pitch():
    found = judge((40, {}), (1, {"speaker": "b", "median_f0": 300}), (1, {"speaker": "c", "speaking_rate": 5}))

    assert found == {41: ["too little text"]}


def test_wrong_texts_do_not_excuse_each_other():
    found = judge((10, {}), (6, {"speaking_rate": 3}), (6, {"speaking_rate": 50}))

    assert list(found.values()) == [["too much text"]] * 6 + [["too little text"]] * 6


def test_a_whole_speaker_can_be_bad_but_a_corpus_may_be_of_telephone_speech():
    assert judge((40, {}), (5, {"speaker": "b", "bandwidth": 8000})) == {}
    assert judge((40, {"bandwidth": 3900})) == {}
    assert list(judge((40, {}), (5, {"speaker": "b", "bandwidth": 3900})).values()) == [["muffled"]] * 5
    assert list(judge((40, {}), (5, {"speaker": "b", "asr_cer": 0.9})).values()) == [["other words"]] * 5


def test_a_language_that_the_recognizer_is_bad_at_is_not_suspect():
    hard = {"language": "other", "asr_cer": 0.35}

    found = judge((40, {}), (20, hard), (1, {"asr_cer": 0.35}), (1, hard | {"asr_cer": 1}), (1, {"asr_cer": None}))

    assert found == {60: ["other words"], 61: ["other words"]}


def test_a_stored_asr_cer_is_judged_without_any_measures(dirty_copy):
    derive(dirty_copy, {"asr_cer": lambda utterance: 0.8 * (utterance.key == "wavs_alto00")}, drop=["measures"])

    assert check(dirty_copy) == {"wavs_alto00": ["other words"]}


def test_of_a_recordings_copies_the_held_out_one_is_kept_unless_it_is_worse(tmp_path):
    generator, rows = np.random.default_rng(3), []
    for number in range(12):
        text = sentence(generator, 20)
        rows.append({"id": f"c{number}", "audio": speak(text, generator), "sample_rate": 22050, "text": text})
    rows.append(rows[0] | {"id": "quieter", "audio": rows[0]["audio"] * 0.7, "split": "val"})
    rows.append(rows[1] | {"id": "faint", "audio": rows[1]["audio"] * 0.2, "split": "val"})
    rows.append(rows[2] | {"id": "same"})
    rows.append(rows[2] | {"id": "padded", "audio": np.pad(rows[2]["audio"], 5000)})
    convert_rows(rows, tmp_path)

    entries = json.loads(run("ttsstream", "check", tmp_path, "--json", "--only", "duplicate").stdout)

    reasons = [(entry["key"], *reason.split(": ")) for entry in entries for reason in entry["reasons"]]
    copies = {key: why.removeprefix("the same recording as ") for key, fault, why in reasons if fault == "duplicate"}
    assert copies == {
        "c0": "quieter, which is in the val split",
        "faint": "c1, which is in the train split",
        "same": "c2",
        "padded": "c2",
    }


def test_of_copies_with_other_words_both_are_named_and_neither_as_a_plain_duplicate(tmp_path):
    generator = np.random.default_rng(3)
    texts = [sentence(generator, 20) for _ in range(3)]
    rows = [{"id": f"c{n}", "audio": speak(text, generator), "sample_rate": 22050} for n, text in enumerate(texts)]
    rows = [row | {"text": text} for row, text in zip(rows, texts, strict=True)]
    rows.insert(0, rows[0] | {"id": "wrong", "text": texts[0][::-1]})
    rows.append(rows[2] | {"id": "shouted", "text": f"{texts[1].upper()}!"})
    convert_rows(rows, tmp_path)

    assert check(tmp_path, "--only", "conflicting duplicate").keys() == {"wrong", "c0"}
    assert check(tmp_path, "--only", "duplicate").keys() == {"shouted"}


def test_silence_that_the_whole_corpus_has_is_reported_and_leaves_the_pitch_alone(tmp_path):
    generator = np.random.default_rng(0)
    hum = 3e-4 * np.sin(2 * np.pi * 60 * np.arange(3 * 22050) / 22050)
    texts = [sentence(generator, 10) for _ in range(4)]
    clips = [np.concatenate([hum, speak(text, generator, hertz=190)]) for text in texts]
    rows = [{"audio": audio, "sample_rate": 22050, "text": text} for audio, text in zip(clips, texts, strict=True)]
    convert_rows(rows, tmp_path)

    summary = run("ttsstream", "check", tmp_path).stdout

    assert "4  silence at the start" in summary
    assert "--set audio.trim_db=40" in summary
    assert TTSDataset(tmp_path, batch_size=1).catalog["median_f0"].to_pylist() == pytest.approx([190] * 4, rel=0.06)


def test_copies_are_found_among_many_clips_of_one_length_and_nothing_else_is():
    generator, rows = np.random.default_rng(0), 100_000
    fingerprints = generator.integers(2**64, size=rows, dtype=np.uint64)
    flips = np.uint64(1) << generator.integers(64, size=(3, 500), dtype=np.uint64)
    fingerprints[-500:] = fingerprints[:500] ^ np.bitwise_or.reduce(flips)
    fingerprints[1000:1100] = 0  # steady sounds
    columns = {name: np.full(rows, value, np.float32) for name, value in USUAL.items()}

    originals = find_originals(np.zeros(rows, np.uint64), fingerprints, columns, np.arange(rows))

    assert originals.tolist() == [-1] * (rows - 500) + list(range(500))


def test_rows_that_a_stored_filter_leaves_out_are_not_judged(dirty, tmp_path):
    (tmp_path / "recipe.yaml").write_text("select: {at_least: {snr: 12}}")
    convert(dirty / "list.txt", out=tmp_path / "out", flags=f"--config {tmp_path}/recipe.yaml")

    summary = run("ttsstream", "check", tmp_path / "out").stdout

    assert "filters leave out 4 clips" in summary
    assert "noisy" not in summary


def test_a_dataset_without_audio_is_searched_for_exact_duplicates(tmp_path):
    rows = [{"id": name, "text": "ha", "codes": np.arange(length)} for name, length in (("a", 9), ("b", 8), ("c", 9))]
    convert_rows(rows, tmp_path, no_audio=True, columns=["codes:npy"])

    assert check(tmp_path) == {"c": ["duplicate"]}


@pytest.mark.slow
def test_most_faults_in_real_speech_are_found_and_few_clean_clips_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(cleaning, "SPEECH", shared("speech"))
    clips, verdicts = cleaning.split_speakers()["tuning speakers"], Counter()
    for seed in range(6):
        cleaning.publish_spoiled(clips, seed, tmp_path / str(seed))
        verdicts.update(
            (fault != "clean", is_named) for fault, is_named in cleaning.list_verdicts(tmp_path / str(seed))
        )

    assert verdicts[True, True] > 4 * verdicts[True, False]
    assert verdicts[False, True] < verdicts[False, False] / 19
