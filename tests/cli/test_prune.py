"""`ttsstream prune` knows the order of a dataset's versions."""

import json
import shutil

import pytest

from tests.helpers import convert, files, manifest, run, write_tone
from ttsstream import TTSDataset

ORPHAN = "shards/000007-0123456789abcdef.tar"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder, versions = tmp_path_factory.mktemp("prune"), []
    for number, flag in enumerate(["", "--overwrite", "--update", "--update", "--update"]):
        (folder / "list.txt").write_text(f"{write_tone(folder / f'{number}.wav', hertz=100 + number)}|Take {number}.")
        convert(folder / "list.txt", out=folder / "out", flags=f"--set f0.track=false {flag}")
        versions.append(manifest(folder / "out")["version"])
    return folder / "out", versions


@pytest.fixture
def dataset(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "out"), original[1]


def report(url, *flags):
    return json.loads(run("ttsstream", "prune", url, "--json", *flags).stdout)


def test_versions_are_listed_in_order_of_publication(dataset):
    url, versions = dataset

    lines = run("ttsstream", "prune", url).stdout.splitlines()

    assert [line.split()[0] for line in lines[1:]] == versions
    assert report(url)["remaining"] == versions


@pytest.mark.parametrize("count", [1, 3, 9])
def test_keep_leaves_the_newest_versions_whole(dataset, count):
    url, versions = dataset
    before = files(url)
    planned = report(url, "--keep", count, "--dry-run")
    assert files(url) == before

    done = report(url, "--keep", count)

    assert done["versions"] == planned["versions"] == versions[:-count]
    assert report(url)["remaining"] == versions[-count:]
    for version in versions[-count:]:
        assert list(TTSDataset(url, version=version, batch_size=4, overrides={"batch.fields": ["audio"]}))


def test_keep_deletes_what_dead_jobs_left_unless_one_is_unfinished(dataset):
    url, _ = dataset
    (url / ORPHAN).write_text("of no version")
    (url / "work").mkdir(exist_ok=True)
    (url / "work/0123456789abcdef-7.receipt").write_text("of a running job")

    assert "unfinished job stay" in run("ttsstream", "prune", url, "--keep", 1).stdout
    assert (url / ORPHAN).exists()

    shutil.rmtree(url / "work")
    assert report(url, "--keep", 1)["files"] == [ORPHAN]


def test_without_a_history_updates_tell_the_order_and_no_other_is_guessed(dataset):
    url, versions = dataset
    shutil.rmtree(url / "history")
    assert report(url)["remaining"] == versions

    (url / f"versions/{versions[2]}.json").unlink()

    assert "does not tell which" in run("ttsstream", "prune", url, "--keep", 3, code=2).stderr
    assert report(url, "--keep", 2)["remaining"] == versions[-2:]


def test_keep_and_named_versions_exclude_each_other(dataset):
    url, versions = dataset

    assert "not both" in run("ttsstream", "prune", url, versions[0], "--keep", 1, code=2).stderr
