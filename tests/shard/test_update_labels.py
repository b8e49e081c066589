"""An update takes the labels that a source states, and keeps the stored ones where it states none."""

import pytest

import ttsstream_shard
from tests.defaults.corpora import rows, sample, voice, write_clip, write_tar
from tests.helpers import catalog, convert

packed_and_in_place = pytest.mark.parametrize("mode", ["", "--in-place"])


def column(url, name):
    return {entry["key"]: entry[name] for entry in catalog(url)}


@packed_and_in_place
def test_a_new_tar_keeps_its_language(tmp_path, mode):
    write_tar(tmp_path / "part-0.tar", [sample("a", voice("a"), speaker="anna", language="en_US")])
    convert(tmp_path / "part-*.tar", out=tmp_path / "out", flags=mode)
    write_tar(tmp_path / "part-1.tar", [sample("b", voice("b"), speaker="bob", language="de_DE")])

    convert(tmp_path / "part-*.tar", out=tmp_path / "out", flags="--update")

    assert column(tmp_path / "out", "language") == {"a": "en_US", "b": "de_DE"}


@packed_and_in_place
def test_a_tar_without_speakers_keeps_the_speaker_that_was_given(tmp_path, mode):
    write_tar(tmp_path / "part-0.tar", [sample("a", voice("a"))])
    convert(tmp_path / "part-*.tar", out=tmp_path / "out", flags=f"{mode} --speaker anna")
    write_tar(tmp_path / "part-1.tar", [sample("b", voice("b"))])

    convert(tmp_path / "part-*.tar", out=tmp_path / "out", flags="--update")

    assert column(tmp_path / "out", "speaker") == {"a": "anna", "b": "anna"}


@packed_and_in_place
@pytest.mark.parametrize(("label", "wrong", "right"), [("language", "de_DE", "en_US"), ("emotion", "sad", "neutral")])
def test_a_tar_corrects_a_label_even_to_the_default(tmp_path, mode, label, wrong, right):
    tar = write_tar(tmp_path / "part-0.tar", [sample("a", voice("a"), **{label: wrong})])
    convert(tar, out=tmp_path / "out", flags=mode)
    write_tar(tar, [sample("a", voice("a"), **{label: right})])

    convert(tar, out=tmp_path / "out", flags="--update")

    assert column(tmp_path / "out", label) == {"a": right}


def test_a_late_row_has_labels_that_the_first_rows_lack(tmp_path):
    first = rows(16)
    ttsstream_shard.convert(first, tmp_path / "out")

    ttsstream_shard.convert(first + rows(1, "late", speaker="bob", language="de_DE"), tmp_path / "out", update=True)

    assert column(tmp_path / "out", "speaker")["late0"] == "bob"
    assert column(tmp_path / "out", "language")["late0"] == "de_DE"


@pytest.mark.parametrize("kind", ["folder", "tar", "tar in place"])
def test_a_folder_or_a_tar_that_is_named_after_a_language_has_that_language(tmp_path, kind):
    first_flags = "--in-place" if kind == "tar in place" else ""
    for language, flags in ("en_US", first_flags), ("de_DE", "--update"):
        if kind == "folder":
            source = tmp_path / language
            write_clip(source / f"{language}.wav", voice(language))
            (source / f"{language}.txt").write_text("Say it again.")
        else:
            source = write_tar(tmp_path / f"{language}.tar", [sample(language, voice(language))])
        convert(source, out=tmp_path / "out", flags=f"--corpus voices --speaker anna {flags}")

    assert column(tmp_path / "out", "language") == {"en_US": "en_US", "de_DE": "de_DE"}


def test_a_list_that_is_named_after_a_language_has_that_language(tmp_path):
    for language, update in ("en_US", ""), ("de_DE", "--update"):
        write_clip(tmp_path / f"{language}.wav", voice(language))
        (tmp_path / f"{language}.txt").write_text(f"{language}.wav|Say it again.")
        convert(tmp_path / f"{language}.txt", out=tmp_path / "out", flags=f"--corpus voices --speaker anna {update}")

    assert column(tmp_path / "out", "language") == {"en_US": "en_US", "de_DE": "de_DE"}
