"""A conversion that loses too many of its rows publishes nothing."""

import pytest

from tests import helpers
from tests.defaults.corpora import rows, sample, voice, write_clip, write_tar
from tests.fault_proxy import FaultProxy
from tests.helpers import catalog
from ttsstream import DataError
from ttsstream_shard import convert

QUICK = {"config": "hifigan"}


def missing(count):
    return [{"audio": f"gone{number}.wav", "text": "a ha"} for number in range(count)]


@pytest.mark.parametrize(("good", "bad", "publishes"), [(1, 10, True), (1, 11, False), (99, 11, True), (98, 11, False)])
def test_more_than_a_tenth_and_more_than_ten_is_too_many(tmp_path, good, bad, publishes):
    clips = rows(good, seconds=0.05) + missing(bad)
    if not publishes:
        with pytest.raises(DataError, match=rf"{bad} of {good + bad} rows are rejected.*max_rejected="):
            convert(clips, tmp_path, **QUICK)
        assert not (tmp_path / "manifest.json").exists()

    assert convert(clips, tmp_path, **QUICK, **({} if publishes else {"max_rejected": 1})).utterances == good


@pytest.mark.parametrize("how", ["update", "overwrite"])
def test_a_published_version_stays_the_latest(tmp_path, how):
    convert(rows(3), tmp_path, **QUICK)

    with pytest.raises(DataError, match="nothing was published"):
        convert(rows(1, "new") + missing(12), tmp_path, **QUICK, **{how: True})

    assert len(catalog(tmp_path)) == 3


@pytest.mark.parametrize("flags", ["--in-place", "--part 0/1 --finalize", "--dry-run"])
def test_every_way_to_convert_stops_and_says_what_would_go_on(tmp_path, flags):
    junk = [sample(f"bad{number}", voice(0)) | {"wav": b"no audio"} for number in range(12)]
    tar = write_tar(tmp_path / "a.tar", [sample("good", voice(0)), *junk])

    assert "--max-rejected 0.93" in helpers.convert(tar, out=tmp_path / "out", flags=flags, code=1).stderr
    assert not (tmp_path / "out/manifest.json").exists()
    helpers.convert(tar, out=tmp_path / "out", flags=f"{flags} --max-rejected 0.93")


def test_finalize_allows_the_share_that_the_parts_were_given(tmp_path):
    junk = [sample(f"bad{number}", voice(0)) | {"wav": b"no audio"} for number in range(12)]
    tar = write_tar(tmp_path / "a.tar", [sample("good", voice(0)), *junk])

    helpers.convert(tar, out=tmp_path / "out", flags="--part 0/1 --max-rejected 1")
    helpers.convert(out=tmp_path / "out", flags="--finalize")

    assert len(catalog(tmp_path / "out")) == 1


def test_a_password_in_a_listed_clips_url_reaches_no_file(tmp_path):
    write_clip(tmp_path / "served/a.wav", voice(0))
    with FaultProxy(tmp_path / "served") as server:
        root = server.endpoint.replace("://", "://me:hunter2@")
        (tmp_path / "list.txt").write_text(f"{root}/a.wav|Say it again.\n{root}/gone.wav|Say it again.\n")
        said = helpers.convert(tmp_path / "list.txt", out=tmp_path / "out", flags=f"--audio-root {root}").output

    assert len(catalog(tmp_path / "out")) == len(helpers.rejected(tmp_path / "out")) == 1
    assert "hunter2" not in said + str(catalog(tmp_path / "out")) + str(helpers.files(tmp_path / "out"))
