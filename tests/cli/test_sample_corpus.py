import pytest

from tests.helpers import catalog, convert, run


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("source", ["metadata.csv", "train.json", "tars/*.tar"])
@pytest.mark.slow_after(1)
def test_each_form_holds_the_texts_of_the_english_list(tmp_path, source):
    run("ttsstream", "sample-corpus", tmp_path / "corpus")
    listed = [line.split("|")[1] for line in (tmp_path / "corpus/en_US.txt").read_text().splitlines()]

    convert(tmp_path / "corpus" / source, out=tmp_path / "out", flags="--set f0.track=false")

    assert sorted(row["text"] for row in catalog(tmp_path / "out")) == sorted(listed)


def test_a_second_run_restores_missing_files_and_keeps_the_users_own(tmp_path):
    run("ttsstream", "sample-corpus", tmp_path)
    (tmp_path / "fixes.txt").write_text("mine")
    before = contents(tmp_path)
    (tmp_path / "tars/0.tar").unlink()

    run("ttsstream", "sample-corpus", tmp_path)

    assert contents(tmp_path) == before


def test_a_real_corpus_in_the_folder_is_left_as_it_is(tmp_path):
    (tmp_path / "metadata.csv").write_text("LJ001-0001|Printing")
    before = contents(tmp_path)

    said = run("ttsstream", "sample-corpus", tmp_path, code=2).stderr

    assert "metadata.csv exists and has other content" in said
    assert contents(tmp_path) == before


def test_a_folder_that_cannot_be_made_is_explained(tmp_path):
    (tmp_path / "file").touch()

    assert "cannot be written" in run("ttsstream", "sample-corpus", tmp_path / "file", code=1).stderr


@pytest.mark.parametrize("command", ["sample-corpus", "show data --out"])
def test_a_url_is_not_taken_for_a_local_folder(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert "local folder" in run("ttsstream", *command.split(), "s3://speech/corpus", code=2).stderr
    assert list(tmp_path.iterdir()) == []
