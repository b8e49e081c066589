"""`--remove` erases rows, and keeps them out of later versions."""

import shutil

import numpy as np
import pytest

from tests.defaults.corpora import voice, write_clip
from tests.helpers import call, cases_of, catalog, convert, files, files_with, manifest, rejected, write_tone
from tests.shard.versions.conftest import Clips
from ttsstream import TTSDataset
from ttsstream.cli.main import app
from ttsstream_shard import derive

MARK = np.arange(1000, 1064, dtype=np.int16)


def derive_marks(url):
    """Add an array that is MARK only for the clip c, and the text in capitals."""
    derive(url, {"mark": lambda each: MARK + (each.key != "c") * 500, "loud": lambda each: each.text.upper()})


def epoch(url, *fields):
    batches = TTSDataset(url, batch_size=1, split="all", overrides={"batch.fields": list(fields)})
    return {batch["keys"][0]: [np.asarray(batch[name]).tolist() for name in fields] for batch in batches}


def test_after_a_prune_nothing_of_a_removed_row_is_left_not_even_of_its_earlier_forms(clips):
    first_audio = clips.audio_of("c")[1000:2000]
    derive_marks(clips.url)
    clips.put("c", text="My secret.", hertz=333)
    clips.update()
    derive_marks(clips.url)
    others = epoch(clips.url, "audio", "text_raw", "f0", "mark", "loud")
    del others["c"]
    assert files_with(clips.url, b"MY SECRET.")

    clips.remove("c")
    call(app, "prune", clips.url, "--keep", 1)

    texts = b"Clip c here.", b"CLIP C HERE.", b"My secret.", b"MY SECRET."
    for content in (*texts, first_audio, clips.audio_of("c")[1000:2000], MARK.tobytes()):
        assert files_with(clips.url, content) == []
    assert epoch(clips.url, "audio", "text_raw", "f0", "mark", "loud") == others
    call(app, "verify", clips.url)


def test_a_removal_says_what_is_left(clips):
    said = clips.remove("c").stdout

    assert f"ttsstream prune {clips.url} --keep 1" in said
    assert ("the tars still hold the removed audio" in said) == clips.in_place


def test_the_summary_counts_a_speaker_until_the_speakers_last_row_is_removed(clips):
    assert "speakers    2\n" in clips.remove("e").stdout
    assert "speakers    1\n" in clips.remove("f").stdout


def test_a_removal_deletes_the_unfinished_work_that_has_the_row(clips):
    derive(clips.url, {"loud": lambda each: each.text.upper()}, part=(0, 1))
    results = set(files(clips.url / "work"))

    clips.remove("c")

    assert len(results - set(files(clips.url / "work"))) == 1
    assert "0/1. Run them" in convert(out=clips.url, flags="--finalize", code=1).stderr


def test_a_removal_deletes_the_values_that_parts_compare_and_the_parts_can_run_again(clips):
    shout = {"loud": lambda each: each.text.upper()}
    derive(clips.url, shout, part=(0, 2))
    row = next(row for row in catalog(clips.url) if files_with(clips.url / "work", row["text"].upper().encode()))

    clips.remove(row["key"])

    assert files_with(clips.url / "work", row["text"].upper().encode()) == []
    derive(clips.url, shout, part=(0, 2))
    derive(clips.url, shout, part=(1, 2), finalize=True)
    assert len(epoch(clips.url, "loud")) == 5


@pytest.mark.parametrize("unconverted", ["packed"], indirect=True)
def test_rejected_jsonl_quotes_no_line_once_a_row_was_removed(clips):
    source = clips.write()
    source.write_text(source.read_text() + "c.wav|anna|Clip c here.|again|and again\n")

    convert(source, out=clips.url, flags=f"--update --remove {clips.list_of('c')}")

    assert [row["line"] for row in rejected(clips.url)] == [8]
    assert "Clip c" not in str(rejected(clips.url))


@pytest.mark.parametrize("change", ["nothing", "its text", "its audio", "its name", "the corpus's place"])
def test_a_removed_row_stays_out_of_later_updates(clips, change):
    clips.remove("c.wav")
    if change == "its text":
        clips.put("c", text="Other words.")
    elif change == "its audio":
        clips.put("c", hertz=333)
    elif change == "its name":
        clips.clips["renamed"] = clips.clips.pop("c")
    elif change == "the corpus's place":
        clips.folder = clips.folder.rename(clips.folder.with_name("moved"))
        clips.update()
        clips.put("c", hertz=333)
    clips.put("g", hertz=444)

    assert cases_of("rows stay out, because", clips.update().stdout) == 1
    assert clips.keys() == "abdefg"


def test_removed_audio_does_not_come_back_under_the_path_of_a_stored_row(clips):
    audio = clips.audio_of("c")[1000:2000]
    clips.remove("c")
    clips.put("d", hertz=clips.clips.pop("c")["hertz"])

    said = clips.update().stdout

    call(app, "prune", clips.url, "--keep", 1)
    assert cases_of("rows stay out, because", said) == 1
    assert files_with(clips.url, audio) == []
    assert clips.keys() == ("abef" if clips.in_place else "abdef")  # a tar no longer has the old audio of d


def test_restore_adds_a_removed_speakers_clips_from_a_tar_that_had_no_removed_row(tmp_path):
    clips = Clips(tmp_path / "corpus", in_place=True, url=tmp_path / "out")
    clips.put("a")
    clips.put("b", speaker="bob")
    clips.convert()
    convert(out=clips.url, flags="--update --remove speaker=bob")
    later = Clips(tmp_path / "later", in_place=True, url=clips.url)
    later.put("c", hertz=333)
    later.put("d", speaker="bob", hertz=444)
    later.update()
    assert clips.keys() == "ac"

    convert(later.folder / "*.tar", out=clips.url, flags="--update --restore")

    assert clips.keys() == "acd"


def test_a_removed_speakers_rows_go_and_their_new_ones_stay_out(clips):
    convert(out=clips.url, flags="--update --remove speaker=bob")
    assert clips.keys() == "abcd"

    clips.put("g", speaker="bob")
    clips.put("h")
    clips.update()

    assert clips.keys() == "abcdh"
    assert "Nothing has changed" in convert(out=clips.url, flags="--update --remove speaker=bob").stdout


@pytest.mark.parametrize("unconverted", ["packed"], indirect=True)
def test_a_list_names_a_speaker_only_in_so_many_words(clips):
    assert "write speaker=bob" in clips.remove("bob", code=1).stderr
    assert "Did you mean 'bob'" in clips.remove("speaker=bobb", code=1).stderr

    clips.remove("a", "speaker=bob")

    assert clips.keys() == "bcd"


@pytest.mark.parametrize("unconverted", ["packed"], indirect=True)
def test_a_list_of_removals_can_grow(clips):
    clips.remove("c")
    clips.remove("c", "d")
    clips.remove("c.wav", "d", "e")

    assert clips.keys() == "abf"


def test_restore_brings_a_row_back_under_its_key_and_it_can_be_removed_again(clips):
    clips.remove("c")

    clips.update("--restore")
    assert clips.keys() == "abcdef"
    assert "Nothing has changed" in clips.update().stdout

    clips.remove("c")
    assert clips.keys() == "abdef"


@pytest.mark.parametrize("unconverted", ["packed"], indirect=True)
def test_another_corpus_may_use_a_removed_rows_path_but_not_its_key(clips, tmp_path):
    clips.remove("c")
    write_tone(tmp_path / "other/c.wav", hertz=333)
    (tmp_path / "other/list.txt").write_text("c.wav|Another clip.\n")

    convert(tmp_path / "other/list.txt", out=clips.url, flags="--update --corpus other")

    assert clips.column("text")["c-2"] == "Another clip."
    assert "Nothing has changed" in clips.remove("c").stdout


def test_a_removed_segment_stays_out_and_the_recordings_other_segments_come_in(tmp_path):
    url, source = tmp_path / "out", tmp_path / "list.csv"
    write_tone(tmp_path / "talk.wav", 2, 133.3)
    source.write_text("audio,start,end,text\ntalk.wav,0,0.4,One.\ntalk.wav,0.5,0.9,Two.\n")
    convert(source, out=url)
    (tmp_path / "names.txt").write_text("talk_500ms")
    convert(out=url, flags=f"--update --remove {tmp_path / 'names.txt'}")

    source.write_text("audio,start,end,text\ntalk.wav,0.5,0.8,Two.\ntalk.wav,1.1,1.5,Three.\n")
    convert(source, out=url, flags="--update")

    assert TTSDataset(url, batch_size=1).catalog["text"].to_pylist() == ["One.", "Three."]


def test_removed_rows_and_speakers_stay_out_through_overwrites_and_the_updates_after_them(clips):
    clips.remove("c", "d", "speaker=bob")
    clips.put("c", hertz=333)
    clips.clips["renamed"] = clips.clips.pop("d")
    clips.put("g", speaker="bob", hertz=444)

    for _ in range(2):
        assert cases_of("rows stay out, because", clips.convert("--overwrite").stdout) == 5
    clips.update()

    assert clips.keys() == "ab"


def test_removed_rows_stay_out_when_an_overwrite_changes_between_packed_and_in_place(clips):
    clips.remove("c")
    clips.in_place = not clips.in_place

    clips.convert("--overwrite")

    assert clips.keys() == "abdef"


def test_a_row_that_is_restored_under_another_corpus_or_tar_can_be_removed_again(clips):
    clips.remove("c.wav")
    clips.folder = clips.folder.rename(clips.folder.with_name("moved"))
    clips.convert("--overwrite --corpus other")
    clips.update("--corpus other --restore")
    assert "c.wav" in clips.column("audio").values()

    clips.remove("c.wav")

    assert clips.keys() == "abdef"


def test_an_overwrite_with_restore_forgets_the_removals(clips):
    clips.remove("c", "speaker=bob")

    clips.convert("--overwrite --restore")

    assert clips.keys() == "abcdef"
    assert not manifest(clips.url).get("removals")


def test_an_overwrite_that_lists_only_removed_rows_names_restore(clips):
    clips.remove("speaker=bob")
    clips.clips = {name: clips.clips[name] for name in "ef"}

    assert "--restore" in clips.convert("--overwrite", code=1).stderr


def test_an_overwrite_keeps_a_stored_row_that_has_a_removed_rows_audio(unconverted):
    unconverted.put("g", hertz=unconverted.clips["c"]["hertz"])
    unconverted.convert()
    unconverted.remove("c")

    unconverted.convert("--overwrite")

    assert unconverted.keys() == "abdefg"


def test_a_dataset_that_overwrites_itself_keeps_the_segments_beside_a_removed_one(tmp_path):
    url = tmp_path / "out"
    convert_talk(tmp_path, "talk.wav", ["One.", "Two.", "Three."])
    remove_line(tmp_path, "talk")
    record = manifest(url)["removals"]

    convert(url, out=url, flags="--overwrite")

    assert [entry["key"] for entry in catalog(url)] == ["talk_500ms", "talk_1000ms"]
    assert manifest(url)["removals"] == record


@pytest.mark.parametrize("table", ["index", "catalog", "speakers"])
def test_a_damaged_dataset_is_overwritten_without_its_removed_rows(clips, table):
    clips.remove("c")
    (clips.url / manifest(clips.url)[table]["name"]).write_bytes(b"damaged")

    clips.convert("--overwrite")

    assert clips.keys() == "abdef"


@pytest.mark.parametrize("damaged", ["record", "manifest"])
def test_a_dataset_whose_removals_are_unreadable_is_overwritten_only_with_restore(clips, damaged):
    clips.remove("c")
    document = manifest(clips.url)
    names = {"record": document["removals"]["name"], "manifest": f"versions/{document['version']}.json"}
    (clips.url / names[damaged]).write_bytes(b"damaged")

    assert "add --restore" in clips.convert("--overwrite", code=1).stderr
    clips.convert("--overwrite --restore")

    assert clips.keys() == "abcdef"


def test_a_removal_in_parts_equals_one_run(clips, tmp_path):
    derive_marks(clips.url)
    copy, flags = shutil.copytree(clips.url, tmp_path / "copy"), f"--update --remove {clips.list_of('a', 'c', 'f')}"
    convert(out=copy, flags=flags)

    for part in ("0/2", "1/2"):
        convert(out=clips.url, flags=f"{flags} --part {part} --finalize")

    assert files(clips.url) == files(copy)


def test_a_removal_says_if_another_row_has_the_same_audio(unconverted):
    unconverted.put("g", hertz=unconverted.clips["c"]["hertz"])
    unconverted.convert()

    assert (
        "copies of removed clips are still in the dataset, as is expected if you removed duplicates; 1 case: g"
        in unconverted.remove("c").stdout
    )
    unconverted.put("g", text="It is still here.")
    unconverted.update()
    assert unconverted.column("text")["g"] == "It is still here."


@pytest.mark.parametrize("flags", ["--in-place", ""])
def test_a_key_takes_only_its_own_row_where_two_tars_have_a_member_of_that_name(clips_in_two_tars, flags):
    clips = clips_in_two_tars
    convert(clips.folder / "*.tar", out=clips.url, flags=flags)

    assert "Give key=KEY" in clips.remove("c.wav", code=1).stderr
    clips.remove("c")

    assert "c" not in clips.column("key")
    assert "c-2" in clips.column("key")


def convert_talk(folder, path, texts, flags=""):
    """Convert a segment of one recording for each text."""
    write_clip(folder / path, voice("talk", seconds=2))
    lines = [f"{path},{number / 2},{number / 2 + 0.4},{text}\n" for number, text in enumerate(texts)]
    (folder / "list.csv").write_text("audio,start,end,text\n" + "".join(lines))
    convert(folder / "list.csv", out=folder / "out", flags=flags)


def remove_line(folder, line, code=0):
    """Return the keys that are left."""
    (folder / "names.txt").write_text(line)
    convert(out=folder / "out", flags=f"--update --remove {folder / 'names.txt'}", code=code)
    return [entry["key"] for entry in catalog(folder / "out")]


@pytest.mark.parametrize(
    ("line", "code", "left"),
    [
        ("talk", 0, ["talk_500ms", "talk_1000ms"]),
        ("talk.wav,0,0.4,One.", 0, ["talk_500ms", "talk_1000ms"]),
        ("talk.wav,0.5,0.9,Yes.", 1, ["talk", "talk_500ms", "talk_1000ms"]),
    ],
)
def test_a_key_or_a_whole_row_takes_no_other_segment_of_its_recording(tmp_path, line, code, left):
    convert_talk(tmp_path, "talk.wav", ["One.", "Yes.", "Yes."])

    assert remove_line(tmp_path, line, code) == left


def test_a_removed_first_segment_keeps_only_itself_out(tmp_path):
    convert_talk(tmp_path, "w/talk.wav", ["One.", "Two."])
    remove_line(tmp_path, "w_talk")

    convert_talk(tmp_path, "w/talk.wav", ["One.", "Two.", "Three."], "--update")

    assert [entry["text"] for entry in catalog(tmp_path / "out")] == ["Two.", "Three."]


def test_a_dataset_loads_after_a_row_that_it_excludes_is_removed(unconverted):
    unconverted.convert("--set select.exclude_keys=[a,c.wav]")

    unconverted.remove("c")

    assert sorted(epoch(unconverted.url, "text")) == list("bdef")


def test_removing_the_only_selected_row_does_not_select_all_others(unconverted):
    unconverted.convert("--set select.keys=[c]")

    assert "select.keys names" in unconverted.remove("c", code=2).stderr


@pytest.mark.parametrize("unconverted", ["packed"], indirect=True)
def test_joined_datasets_keep_the_removals_of_each(clips, tmp_path):
    clips.remove("c")
    convert_talk(tmp_path / "talk", "talk.wav", ["One."])
    convert(tmp_path / "talk/out", clips.url, out=tmp_path / "joined")

    convert(clips.write(), out=tmp_path / "joined", flags="--update")

    assert "c" not in [entry["key"] for entry in catalog(tmp_path / "joined")]
