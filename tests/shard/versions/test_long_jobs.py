"""Runs that are killed, divided into parts, or raced by another writer."""

import os
import resource
import shutil
import subprocess
import time

import fsspec
import pytest

from tests.helpers import BIN, catalog, convert, files, manifest, write_tone
from ttsstream.sample_corpus.speech import write_corpus
from ttsstream.storage.store import Store

FLAGS = "--val 0.2 --shard-size 100KB"


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = write_corpus(tmp_path_factory.mktemp("long") / "list.txt", 16, syllables=(1, 4))
    path.write_text(path.read_text() + "gone.wav|ha|alto|neutral|1\nmalformed\n")
    return path


@pytest.fixture(scope="module")
def unbroken(source):
    convert(source, out=source.parent / "unbroken", flags=FLAGS)
    return files(source.parent / "unbroken")


def stored(url):
    client = fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False)
    return {path.removeprefix(url[5:] + "/"): data for path, data in client.cat(client.find(url)).items()}


def die_at(monkeypatch, step, then=None):
    """Stop the run before its `step`th change to the store, or call `then` there."""
    changes = []

    def counted(original):
        def change(store, name, *content):
            changes.append(name)
            if len(changes) - 1 == step or (isinstance(step, str) and name.startswith(step)):
                monkeypatch.undo()
                if then is None:
                    raise Killed
                then()
            return original(store, name, *content)

        return change

    for method in ("write", "create", "remove"):
        monkeypatch.setattr(Store, method, counted(getattr(Store, method)))
    return changes


def test_after_a_stop_at_any_write_the_same_command_ends_with_the_same_bytes(source, unbroken, tmp_path, monkeypatch):
    steps = die_at(monkeypatch, -1)
    convert(source, out=tmp_path / "counted", flags=FLAGS)
    monkeypatch.undo()
    assert len(steps) > 15

    for step in range(len(steps)):
        die_at(monkeypatch, step)
        with pytest.raises(Killed):
            convert(source, out=tmp_path / str(step), flags=FLAGS)
        finished = len(list((tmp_path / str(step)).glob("work/*.result")))
        again = die_at(monkeypatch, -1)
        convert(source, out=tmp_path / str(step), flags=FLAGS)
        monkeypatch.undo()

        assert files(tmp_path / str(step)) == unbroken
        written = [name for name in again if name.startswith("shards/")]
        assert len(written) <= len(manifest(tmp_path / "counted")["shards"]) - finished


@pytest.mark.slow
def test_a_run_that_is_killed_goes_on_from_its_finished_shards_on_s3(s3, proxy, corpus):
    url, flags = f"{s3}/killed", "--val 0.1 --test 0.05 --shard-size 1MB"
    command = [BIN / "ttsstream-shard", *corpus.sources, "--out", url, *flags.split(), "--workers", "1"]
    # So that the run cannot end before it is killed.
    proxy.choose = lambda request: "stall" if request.method == "PUT" and "/index-" in request.path else None
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as job:
        while len(Store(url).sizes("work")) < 2:
            assert job.poll() is None
            time.sleep(0.01)
        job.kill()
    proxy.choose = lambda request: None

    assert "Resuming: " in convert(*corpus.sources, out=url, flags=flags).stderr
    assert stored(url) == files(corpus.url)


@pytest.mark.parametrize("change", ["audio", "text", "setting", "lost shard", "damaged result"])
def test_a_change_since_the_kill_is_noticed(source, tmp_path, monkeypatch, change):
    copy, flags = shutil.copytree(source.parent / "wavs", tmp_path / "in/wavs").parent / "list.txt", FLAGS
    shutil.copy(source, copy)
    die_at(monkeypatch, "index-")
    with pytest.raises(Killed):
        convert(copy, out=tmp_path / "out", flags=flags)
    if change == "audio":
        clip = tmp_path / "in/wavs/list0003.wav"
        clip.write_bytes(clip.read_bytes()[:-2000] + bytes(2000))
    elif change == "text":
        copy.write_text(copy.read_text().replace("a|", "e|"))
    elif change == "setting":
        flags += " --set f0.fmin=70"
    elif change == "lost shard":
        next(tmp_path.glob("out/shards/*")).unlink()
    else:
        (result := next(tmp_path.glob("out/work/*.result"))).write_bytes(result.read_bytes()[:-9])
    (tmp_path / "out/shards/.000001-0.tar.0123456789abcdef0123456789abcdef.tmp").touch()

    assert "changed" in convert(copy, out=tmp_path / "out", flags=flags).stderr

    convert(copy, out=tmp_path / "fresh", flags=flags)
    assert files(tmp_path / "fresh").items() <= files(tmp_path / "out").items()
    assert not [*tmp_path.glob("out/work/*"), *tmp_path.glob("out/shards/.*")]


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("parts", [["2/3", "0/3", "1/3", "1/3"], ["1/2", "2/2"], [f"{i}/9" for i in range(9)]])
def test_parts_and_finalize_equal_one_run_on_s3(s3, source, unbroken, parts):
    url = f"{s3}/parts-{len(parts)}"
    for number, part in enumerate(parts):
        if number == 1:
            assert f" {parts[-1]}" in convert(out=url, flags="--finalize", code=1).stderr
        convert(source, out=url, flags=f"{FLAGS} --part {part}")
    assert "manifest.json" not in stored(url)

    assert "2 of 18 rows" in convert(out=url, flags="--finalize").stdout

    convert(source, out=url, flags=f"{FLAGS} --part {parts[0]}")  # a scheduler may run one twice
    convert(source, out=url, flags=f"{FLAGS} --finalize")
    assert stored(url) == unbroken


def test_of_parts_that_also_finalize_the_last_publishes(source, unbroken, tmp_path):
    def part(number, out=tmp_path / "out", flags=FLAGS, code=0):
        return convert(source, out=out, flags=f"{flags} --part {number}/2 --finalize", code=code)

    assert "Another part will publish" in part(1).stdout and not (tmp_path / "out/manifest.json").exists()
    assert "2 of 18 rows" in part(0).stdout
    assert "Nothing is left to do" in part(1).stdout and files(tmp_path / "out") == unbroken

    part(0, tmp_path / "other")
    assert "0/2 differ from 1/2" in part(1, tmp_path / "other", f"{FLAGS} --set audio.codec=flac", code=1).stderr

    part(0, tmp_path / "lost")
    next(tmp_path.glob("lost/shards/*")).unlink()
    assert "nothing was published: 0/2" in part(1, tmp_path / "lost", code=1).stderr


def test_finalize_refuses_parts_that_differ_and_a_list_that_changed(source, tmp_path):
    copy, flags = shutil.copy(source, tmp_path), f"{FLAGS} --audio-root {source.parent}"
    assert "all parts are missing" in convert(out=tmp_path / "out", flags="--finalize", code=1).stderr
    convert(copy, out=tmp_path / "out", flags=f"{flags} --part 0/2")
    convert(copy, out=tmp_path / "out", flags=f"{flags} --part 1/2 --config radmmm")
    assert "0/2 differ from 1/2" in convert(out=tmp_path / "out", flags="--finalize", code=1).stderr
    convert(copy, out=tmp_path / "out", flags=f"{flags} --part 1/2")
    (tmp_path / "list.txt").write_text("other.wav|Text.")

    assert "has changed" in convert(copy, out=tmp_path / "out", flags="--finalize", code=1).stderr
    assert not (tmp_path / "out/manifest.json").exists()


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("moment", ["shards/", "history/"])
@pytest.mark.parametrize("place", ["disk", "s3"])
def test_of_two_writers_the_later_fails_and_loses_nobodys_rows(
    few_clips, tmp_path, monkeypatch, request, place, moment
):
    url = f"{request.getfixturevalue('s3')}/race-{moment}" if place == "s3" else tmp_path / "out"
    convert(few_clips, out=url)
    for name, hertz in ("first", 120), ("second", 130):
        (tmp_path / f"{name}.txt").write_text(f"{write_tone(tmp_path / f'{name}.wav', hertz=hertz)}|Some text.")
    with pytest.MonkeyPatch.context() as patch:
        die_at(patch, moment, then=lambda: convert(tmp_path / "first.txt", out=url, flags="--update"))

        assert "Another writer" in convert(tmp_path / "second.txt", out=url, flags="--update", code=1).stderr

    assert "utterances  8" in convert(tmp_path / "second.txt", out=url, flags="--update").stdout


@pytest.mark.slow
def test_a_full_disk_is_an_error_and_the_run_can_go_on(source, unbroken, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    done = convert(source, out=tmp_path, flags=f"{FLAGS} --workers 2", code=1, preexec_fn=small_disk)

    assert "File too large" in done.stderr and "TMPDIR" in done.stderr
    convert(source, out=tmp_path, flags=FLAGS)
    assert files(tmp_path) == unbroken


def test_a_dry_run_names_bad_rows_estimates_the_size_and_writes_nothing(source, unbroken, tmp_path):
    report = convert(source, out=tmp_path / "out", flags=f"{FLAGS} --dry-run").stdout

    size = sum(len(data) for name, data in unbroken.items() if name.startswith("shards/"))
    assert float(report.split("about ")[1].split(" KB")[0]) == pytest.approx(size / 1000, rel=0.1)
    assert f"utterances  {len(catalog(source.parent / 'unbroken'))}," in report
    assert f"{source}:17: missing audio" in report and f"{source}:18: malformed row" in report
    convert(source, out=tmp_path / "out", flags="--dry-run --strict", code=1)
    assert not os.listdir(tmp_path)
