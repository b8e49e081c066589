"""What an update notices, and what it keeps of the rows that it changes."""

import os

import numpy as np
import pytest
import torch

from tests.defaults.corpora import sample, voice, write_clip, write_tar
from tests.helpers import call, cases_of, catalog, convert, manifest, stored_pitch, stored_samples, write_tone
from tests.shard.samples import RAMP
from ttsstream import TTSDataset
from ttsstream.cli.main import app
from ttsstream_shard import derive, matching

packed_only = pytest.mark.parametrize("unconverted", ["packed"], indirect=True)
in_place_only = pytest.mark.parametrize("unconverted", ["in place"], indirect=True)


def rows_with(url, column):
    table = TTSDataset(url, batch_size=1, split="all", overrides={"batch.fields": ["text"]}).catalog
    return "".join(sorted(table["key"].filter(table[f"has_{column}"]).to_pylist()))


def identities(url):
    names = "idx", "split", "corpus", "speaker", "emotion", "language"
    return {entry["key"]: [entry[name] for name in names] for entry in catalog(url)}


def test_a_changed_source_keeps_every_idx_key_split_and_label(unconverted):
    unconverted.convert("--val 0.5 --language de_DE --corpus mine")
    before = identities(unconverted.url)
    unconverted.clips = {"new": unconverted.clips["a"] | {"hertz": 333}} | unconverted.clips
    unconverted.put("b", text="Other words.")
    unconverted.put("c", hertz=444)

    unconverted.update("--val 0.01")

    after = identities(unconverted.url)
    assert after.pop("new")[2:] == ["mine", "anna", "neutral", "de_DE"]
    assert after == before


def test_a_held_out_tar_that_has_grown_stays_held_out_and_keeps_its_suffixes(clips_in_two_tars):
    clips = clips_in_two_tars
    convert(clips.folder / "first.tar", out=clips.url, flags=f"--in-place --val {clips.folder / 'part-0.tar'}")
    clips.put("d", hertz=555)

    clips.update()

    data = TTSDataset(clips.url, batch_size=4, split="val")
    assert sorted(next(iter(data))["keys"]) == ["a-2", "b-2", "c-2", "d"]


@in_place_only
def test_a_tar_that_changed_at_the_same_size_is_indexed_again(clips):
    size = (clips.folder / "part-0.tar").stat().st_size
    clips.put("c", text="Clip c hear.", speaker="carl")

    assert "1 changed" in clips.update().stderr

    assert (clips.folder / "part-0.tar").stat().st_size == size
    assert clips.column("text")["c"] == "Clip c hear."
    assert clips.column("speaker")["c"] == "carl"
    call(app, "verify", clips.url)


@in_place_only
def test_a_tar_with_a_new_time_is_compared_once_and_then_not_read_again(clips):
    tar = clips.folder / "part-0.tar"
    os.utime(tar, (1, 1))
    assert "Nothing has changed" in convert(tar, out=clips.url, flags="--update").stdout

    tar.write_bytes(bytes(tar.stat().st_size))  # so that reading it would show
    os.utime(tar, (1, 1))

    assert "Nothing has changed" in convert(tar, out=clips.url, flags="--update").stdout


@in_place_only
def test_an_update_says_how_many_rows_a_tar_has_lost(clips):
    del clips.clips["c"]

    assert cases_of("rows are no longer in their tars", clips.update().stdout) == 1
    assert clips.keys() == "abdef"


@in_place_only
def test_a_changed_tar_keeps_the_speakers_that_a_pattern_has_named(unconverted):
    unconverted.convert("--speaker x-{speaker}")
    unconverted.put("e", text="Other words.")
    unconverted.put("g", speaker="bob")

    unconverted.update()

    assert [unconverted.column("speaker")[key] for key in "aeg"] == ["x-anna", "x-bob", "x-bob"]


def test_a_changed_pitch_file_is_imported_again(tmp_path):
    url, source = tmp_path / "out", tmp_path / "list.txt"
    (tmp_path / "pitch").mkdir()
    for number, name in enumerate("ab"):
        write_tone(tmp_path / f"wavs/{name}.wav", hertz=150 + number)
        torch.save(torch.tensor(RAMP)[None], tmp_path / f"pitch/{name}.pt")
    source.write_text("".join(f"wavs/{name}.wav|pitch/{name}.pt|Some text.\n" for name in "ab"))
    convert(source, out=url)
    assert "Nothing has changed" in convert(source, out=url, flags="--update").stdout

    torch.save(torch.tensor(RAMP)[None] + 10, tmp_path / "pitch/b.pt")

    assert "0 rows are new, 1 changed" in convert(source, out=url, flags="--update").stderr
    np.testing.assert_array_equal(stored_pitch(stored_samples(url)["wavs_b"])[0], RAMP + 10)


def test_val_moves_the_named_clips_and_their_duplicates_and_rewrites_no_shard(unconverted):
    unconverted.put("g", hertz=unconverted.clips["c"]["hertz"])
    unconverted.convert()
    shards = manifest(unconverted.url)["shards"]

    convert(out=unconverted.url, flags=f"--update --val {unconverted.list_of('c', 'e.wav')}")

    data = TTSDataset(unconverted.url, batch_size=3, split="val")
    assert sorted(next(iter(data))["keys"]) == ["c", "e", "g"]
    assert manifest(unconverted.url)["shards"] == shards
    assert "Nothing has changed" in unconverted.update().stdout
    assert "no source has the clip" in unconverted.update(f"--val {unconverted.list_of('x')}", code=1).stderr


@packed_only
def test_val_moves_the_rows_of_a_whole_list(clips):
    (clips.folder / "val.txt").write_text("audio|speaker|text\nb.wav|anna|Clip b here.\nc.wav|anna|Other words.\n")

    assert "2 rows to val" in clips.update(f"--val {clips.folder / 'val.txt'}").stdout

    assert [key for key, split in clips.column("split").items() if split == "val"] == ["b", "c"]


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        ({"text": "Other words."}, {"letters", "twice"}),
        ({"speaker": "carl"}, {"name"}),
        ({"hertz": 333}, {"codes", "peak"}),
    ],
)
def test_a_correction_keeps_the_values_that_were_made_without_reading_it(clips, change, lost):
    functions = {
        "codes": lambda each: np.int16(each.audio[::441] * 512),
        "peak": lambda each: each.audio.max(),
        "letters": lambda each: len(each.text),
        "name": lambda each: each.speaker.upper(),
    }
    derive(clips.url, functions)
    derive(clips.url, {"twice": lambda each: 2 * each["letters"]})
    clips.put("c", **change)

    clips.update()

    for name in (*functions, "twice"):
        assert rows_with(clips.url, name) == ("abdef" if name in lost else "abcdef")
    call(app, "verify", clips.url)


def test_a_kept_value_comes_with_the_corrected_text_and_speaker_where_no_audio_is_read(clips):
    derive(clips.url, {"codes": lambda each: np.int16(each.audio[::441] * 512)})
    clips.put("c", text="Other words.", speaker="bob")
    clips.update()

    def batch_of(*fields):
        overrides = {"batch.fields": ["codes", "text", "text_raw", "speaker_ids", *fields], "select.keys": ["c"]}
        return next(iter(TTSDataset(clips.url, batch_size=1, overrides=overrides)))

    without_audio, whole = batch_of(), batch_of("audio")

    assert without_audio["text_raw"] == ["Other words."]
    for name in ("codes", "text", "speaker_ids"):
        assert torch.equal(without_audio[name], whole[name])


@packed_only
def test_a_corrected_text_keeps_the_f0_and_statistics_of_another_recipe(clips):
    derive(clips.url, ["f0"], overrides={"mel.hop_length": 128})
    before = manifest(clips.url)["columns"]
    clips.put("c", text="Other words.")

    clips.update()

    after = manifest(clips.url)["columns"]
    assert after["f0-1"]["utterances"] == 6
    assert after["statistics-1"] == before["statistics-1"]


def test_matching_new_segments_of_a_known_recording_takes_linear_work(tmp_path, monkeypatch):
    def write_segments(start):
        times = (start + number / 5 for number in range(50))
        rows = "".join(f"talk.wav,{time:.1f},{time + 0.1:.1f},Ah.\n" for time in times)
        (tmp_path / "list.csv").write_text("audio,start,end,text\n" + rows)
        return tmp_path / "list.csv"

    write_tone(tmp_path / "talk.wav", 11, 133.337)
    convert(write_segments(0), out=tmp_path / "out", flags="--corpus talks --set f0.track=false")
    keys_made, plain_key = [], matching.plain_key
    monkeypatch.setattr(matching, "plain_key", lambda row: keys_made.append(row) or plain_key(row))

    convert(write_segments(0.1), out=tmp_path / "out", flags="--corpus talks --update")

    assert len(catalog(tmp_path / "out")) == 100
    assert len(keys_made) <= 2 * 50


def test_keys_that_collide_get_the_same_suffixes_packed_and_in_place(unconverted):
    unconverted.clips.clear()
    for name in ("a_b", "a b", "a_b-2", "A_B", "a+b"):
        unconverted.put(name)

    unconverted.convert()

    assert [entry["key"] for entry in catalog(unconverted.url)] == ["a_b", "a_b-2", "a_b-2-2", "A_B-3", "a_b-4"]


def test_parts_of_a_derivation_that_disagree_fail(clips):
    def one(utterance):
        return 1

    def two(utterance):
        return 2

    derive(clips.url, {"score": one}, part=(0, 2))
    derive(clips.url, {"score": two}, part=(1, 2))

    assert "0/2 differ from 1/2" in convert(out=clips.url, flags="--finalize", code=1).stderr


def test_an_update_without_text_keeps_another_tars_clips_of_the_same_names(tmp_path):
    for tar in "pq":
        write_tar(tmp_path / f"tars/{tar}.tar", [sample(key, voice(tar + key)) for key in "ab"])
    convert(tmp_path / "tars/*.tar", out=tmp_path / "out", flags="--no-text")

    convert(tmp_path / "tars/q.tar", out=tmp_path / "out", flags="--no-text --update")

    assert len(catalog(tmp_path / "out")) == 4


@pytest.mark.parametrize("fate", [os.remove, lambda path: path.write_bytes(b"junk")], ids=["missing", "unreadable"])
def test_a_recording_that_cannot_be_read_keeps_its_pieces(tmp_path, fate):
    source, flags = tmp_path / "list.txt", "--no-text --cut 1 --corpus talks"
    write_clip(tmp_path / "a.wav", voice("a", seconds=3))
    source.write_text("audio|speaker\na.wav|anna\n")
    convert(source, out=tmp_path / "out", flags=flags)
    fate(tmp_path / "a.wav")

    convert(source, out=tmp_path / "out", flags=f"{flags} --update")

    assert len(catalog(tmp_path / "out")) == 3


def test_an_update_that_only_sets_a_filter_stores_it(clips):
    clips.update("--set select.exclude_keys=[c]")

    assert TTSDataset(clips.url, batch_size=1).catalog["key"].to_pylist() == list("abdef")
    assert "Nothing has changed" in clips.update("--set select.exclude_keys=[c]").stdout


def test_a_kept_value_comes_with_the_new_path_of_a_clip_that_was_only_encoded_anew(tmp_path):
    url, source = tmp_path / "out", tmp_path / "list.txt"
    for name in ("a.wav", "a.flac"):
        write_clip(tmp_path / name, voice("a"))
    source.write_text("a.wav|Say it.\n")
    convert(source, out=url)
    derive(url, {"codes": lambda each: each.audio[:4]})
    source.write_text("a.flac|Say it.\n")

    convert(source, out=url, flags="--update")

    [batch] = TTSDataset(url, batch_size=1, overrides={"batch.fields": ["codes", "audiopaths"]})
    assert batch["audiopaths"] == ["a.flac"]


def test_the_last_part_of_a_derivation_to_finalize_publishes_it(clips):
    for part in (0, 2), (1, 2):
        derive(clips.url, {"loud": lambda each: each.text.upper()}, part=part, finalize=True)

    assert rows_with(clips.url, "loud") == "abcdef"


def test_a_corrected_row_keeps_its_split_when_another_row_takes_its_audio(clips):
    convert(out=clips.url, flags=f"--update --val {clips.list_of('d')}")
    clips.put("d", text="Other words.")
    clips.put("a", hertz=clips.clips["d"]["hertz"])

    clips.update()

    splits = clips.column("split")
    assert (splits["a"], splits["d"]) == ("val", "val")


def test_a_second_tar_with_the_same_member_names_replaces_no_packed_row(clips_in_two_tars):
    clips, flags = clips_in_two_tars, "--update --corpus voices"
    convert(clips.folder / "first.tar", out=clips.url, flags="--corpus voices")
    first = clips.column("source_checksum")

    refusal = convert(clips.folder / "part-0.tar", out=clips.url, flags=flags, code=2).stderr
    convert(clips.folder / "*.tar", out=clips.url, flags=flags)

    assert "list the corpus's earlier tars too" in refusal
    assert len(clips.column("key")) == 6
    assert first.items() <= clips.column("source_checksum").items()


def test_a_second_tar_with_the_same_member_names_is_added_if_its_speakers_and_texts_differ(clips_in_two_tars):
    clips = clips_in_two_tars
    convert(clips.folder / "first.tar", out=clips.url, flags="--corpus voices")
    for name in "abc":
        clips.put(name, text=f"Other words of {name}.", speaker="bob")
    clips.write()

    convert(clips.folder / "part-0.tar", out=clips.url, flags="--update --corpus voices")

    assert list(clips.column("speaker").values()) == ["anna"] * 3 + ["bob"] * 3


def test_new_audio_in_one_of_two_packed_tars_replaces_that_tars_row(clips_in_two_tars):
    clips = clips_in_two_tars
    clips.put("c", text="Other words.")
    convert(clips.write(), out=clips.url, flags="--corpus voices")
    before = clips.column("source_checksum")
    clips.put("c", hertz=555)
    clips.write()

    convert(clips.folder / "part-0.tar", out=clips.url, flags="--update --corpus voices")

    assert [key for key, checksum in clips.column("source_checksum").items() if checksum != before[key]] == ["c-2"]
