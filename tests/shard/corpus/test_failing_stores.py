"""A source on a store that fails. A passing fault changes nothing, and a lasting one publishes nothing."""

import errno
import io
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.fault_proxy import FaultProxy, answer_with
from tests.foreign import write_tar
from tests.helpers import catalog, convert, files, rejected, stored_samples
from tests.shard.corpora import OUT, QUICK, encoded, rows_in, take, write_files
from ttsstream.errors import OutageError
from ttsstream_shard.corpus.files import locate
from ttsstream_shard.corpus.filesystem import forget_stores
from ttsstream_shard.corpus.spec import Spec
from ttsstream_shard.workers import worker_pool

TEXTS = ["It is one.", "It is two.", "It is three."]
ALL = list(enumerate(TEXTS))
LIST = "".join(f"c{number}|{text}\n" for number, text in ALL)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.fixture
def corpus(here, monkeypatch):
    monkeypatch.setenv("TTSSTREAM_RETRY_SECONDS", "5")
    folder = write_files(here.absolute() / "corpus", {"list.txt": LIST})
    for number, text in ALL:
        write_files(folder, {f"wavs/c{number}.wav": number})
        write_files(folder, {f"folder/c{number}.wav": number, f"folder/c{number}.txt": text})
        write_tar(folder / f"tars/{number}.tar", [{"__key__": f"c{number}", "wav": encoded(number), "txt": text}])
    audio = [{"bytes": encoded(number), "path": f"c{number}.wav"} for number, _ in ALL]
    pq.write_table(pa.table({"audio": audio, "text": TEXTS}), folder / "rows.parquet")
    return folder


@pytest.fixture
def server(corpus):
    with FaultProxy(corpus) as running:
        yield running


def each_request_fails(fault, times=2):
    """Fail the first tries of every distinct request."""
    tries = Counter()

    def choose(request):
        key = request.method, request.path.partition("X-Amz")[0], request.headers.get("Range")
        tries[key] += 1
        return fault if tries[key] <= times else None

    return choose


@pytest.mark.parametrize("fault", ["throttle", "short"])
@pytest.mark.parametrize(
    ("source", "flags"),
    [("list.txt", ""), ("tars/{0..2}.tar", ""), ("tars/{0..2}.tar", "--in-place"), ("rows.parquet", "")],
)
def test_a_blip_in_each_request_to_a_web_server_changes_nothing(server, retry_clock, source, flags, fault):
    server.choose = each_request_fails(fault)

    take(f"{server.endpoint}/{source}", flags=f"--strict {flags}")

    assert rows_in("text") == ALL
    assert server.faults[fault] >= 4


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("fault", ["short", "error"])
@pytest.mark.parametrize("source", ["folder", "t*/*.tar", "list.txt", "**/*.parquet"])
def test_a_blip_in_each_request_to_a_bucket_changes_nothing(
    corpus, s3, seaweed, proxy, retry_clock, tmp_path, source, fault
):
    url = f"{s3}/{tmp_path.name}"
    seaweed.client().pipe({f"{url}/{name}": data for name, data in files(corpus).items()})
    proxy.choose = each_request_fails(fault, times=1)

    take(f"{url}/{source}", flags="--strict")

    assert rows_in("text") == ALL
    assert proxy.faults[fault] >= 4


@pytest.mark.parametrize("fault", ["not_found", "denied", "error_page"])
def test_an_outage_that_looks_like_a_bad_clip_is_waited_out(server, retry_clock, fault):
    def choose(request):
        has_begun = "c1.wav" in request.path or server.faults
        return fault if has_begun and server.faults[fault] < 10 else None

    server.choose = choose

    take(f"{server.endpoint}/list.txt", flags=f"--audio-root {server.endpoint}/wavs")

    assert rows_in("text") == ALL
    assert server.faults[fault] == 10


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("fault", ["error", "denied", "reset", "short"])
def test_a_clip_that_keeps_failing_ends_a_conversion_and_an_update(server, monkeypatch, fault):
    monkeypatch.setenv("TTSSTREAM_RETRY_SECONDS", "0.2")
    take(source := f"{server.endpoint}/list.txt")
    before = files(OUT)
    server.choose = lambda request: fault if "c1.wav" in request.path else None

    assert "c1.wav" in convert(source, out="new", flags=QUICK, code=1).stderr
    assert "c1.wav" in convert(source, out=OUT, flags="--update", code=1).stderr

    assert not Path("new/manifest.json").exists()
    assert files(OUT) == before


def test_a_folder_of_clips_that_is_forbidden_keeps_no_stored_audio(server, monkeypatch):
    take(source := f"{server.endpoint}/list.txt")
    server.choose = lambda request: "denied" if "/wavs/" in request.path else None

    assert "403" in convert(source, out=OUT, flags="--update", code=1).stderr


def test_a_clip_that_is_really_missing_is_a_rejected_row(server, corpus):
    (corpus / "wavs/c1.wav").unlink()

    take(f"{server.endpoint}/list.txt")

    assert [row["reason"] for row in rejected(OUT)] == ["missing audio"]


def test_a_worker_that_starts_in_an_outage_calls_no_clip_missing(server, monkeypatch):
    monkeypatch.setenv("TTSSTREAM_RETRY_SECONDS", "0.2")
    forget_stores()
    folder = locate(["c0"], Spec(path=f"{server.endpoint}/list.txt"))
    server.choose = lambda _: "not_found"

    with worker_pool(2) as pool, pytest.raises(OutageError, match="the store is down"):
        pool.submit(folder.find, "c1").result()


def test_a_server_that_refuses_head_and_forbids_what_it_lacks_is_read(server, corpus):
    """As a bucket behind a CDN, or a signed URL."""

    def answer(request, _):
        status, headers, body = answer_with(corpus / request.path.lstrip("/"), request)
        return (403, {}, b"") if status == 404 or request.method == "HEAD" else (status, headers, body)

    write_files(corpus, {"list.txt": f"# Three clips\n{LIST}"})
    server.behind = answer

    take(f"{server.endpoint}/list.txt")

    assert rows_in("text") == ALL


@pytest.mark.slow
def test_a_bucket_that_may_not_be_listed_is_read(corpus, s3, seaweed, proxy, tmp_path):
    url = f"{s3}/{tmp_path.name}"
    seaweed.client().pipe(f"{url}/rows.parquet", (corpus / "rows.parquet").read_bytes())
    proxy.choose = lambda request: "denied" if "list-type" in request.path else None

    take(f"{url}/rows.parquet")

    assert rows_in("text") == ALL


def test_a_pattern_passes_over_no_index_page_that_fails(server, corpus, monkeypatch):
    pages = {"/": "<a href='a/'></a><a href='b/'></a>", "/a/": "<a href='0.tar'></a>", "/b/": "<a href='1.tar'></a>"}

    def answer(request, _):
        if request.path in pages:
            return 200, {"Content-Type": "text/html"}, pages[request.path].encode()
        return answer_with(corpus / "tars" / request.path.rpartition("/")[2], request)

    server.behind = answer
    take(f"{server.endpoint}/*/*.tar", flags="--speaker one")
    assert rows_in("text") == ALL[:2]

    monkeypatch.setenv("TTSSTREAM_RETRY_SECONDS", "0.2")
    server.choose = lambda request: "reset" if request.path == "/b/" else None
    take(f"{server.endpoint}/*/*.tar", code=1)


def test_arrays_and_pitch_files_beside_a_remote_list_are_read_whole(server, corpus, retry_clock):
    pitch = npy(np.full((1, 69), 123, np.float32))
    write_files(corpus, {"more.txt": "wavs/c0.wav|p.npy|It is one.|a.npy", "p.npy": pitch, "a.npy": npy(np.arange(9))})
    server.choose = each_request_fails("short")

    convert(f"{server.endpoint}/more.txt", out=OUT, flags="--strict --columns audio,pitch,text,codes:npy")

    [sample] = stored_samples(OUT).values()
    assert np.load(io.BytesIO(sample["codes.npy"])).tolist() == list(range(9))
    assert set(np.load(io.BytesIO(sample["f0.npy"]))[0]) == {123}


def test_a_token_in_a_sources_url_reaches_no_message(server, monkeypatch):
    monkeypatch.setenv("TTSSTREAM_RETRY_SECONDS", "0.2")
    server.choose = lambda _: "error"

    said = take(f"{server.endpoint}/list.txt?token=sesame", code=1).stderr

    assert "list.txt" in said
    assert "sesame" not in said


def test_a_network_file_systems_passing_error_makes_no_clip_missing(corpus, retry_clock, monkeypatch):
    errors, stat = [errno.ESTALE, errno.EIO] * 3, os.stat

    def flaky(path, **options):
        if errors and str(path).endswith("c1.wav"):
            raise OSError(errors.pop(), "The mount is away")
        return stat(path, **options)

    monkeypatch.setattr(os, "stat", flaky)

    said = take(corpus / "list.txt", flags="--strict")

    assert len(catalog(OUT)) == 3
    assert not errors
    assert "found by their names" not in said.stdout


def test_a_local_clip_that_may_not_be_read_ends_the_run(corpus, monkeypatch):
    real = open

    def guarded(path, *arguments, **options):
        if str(path).endswith("c1.wav"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path, *arguments, **options)

    monkeypatch.setattr("builtins.open", guarded)

    assert "c1.wav: Permission denied" in take(corpus / "list.txt", code=1).stderr
