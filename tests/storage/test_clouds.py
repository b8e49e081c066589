"""gs://, az:// and hf:// through their real clients, each behind a proxy that can fail."""

import asyncio
import gc
import ssl
import sys
import time
import weakref
from contextlib import ExitStack
from datetime import datetime, timedelta, timezone
from itertools import count
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from tests.fault_proxy import PASSING_FAULTS, FaultProxy, answer_with, at_random
from tests.foreign import write_tar
from tests.helpers import assert_same_batches, catalog, convert, files, manifest, run, write_tone
from tests.storage import clouds
from tests.storage.hub import running_hub
from tests.storage.reading import SHORT_TIMEOUT, assert_starts_right, by_curl, dataset, in_turn
from ttsstream import SettingsError, Storage, StorageError, TTSDataset, TTSLoader
from ttsstream.errors import DeniedError
from ttsstream.storage.store import Store

AZURE = pytest.param("az", marks=pytest.mark.slow)
everywhere = pytest.mark.parametrize("cloud", ["gs", AZURE, "hf"], indirect=True)
names = count()
NOWHERE = "http://127.0.0.1:9"


class Cloud(NamedTuple):
    url: str  # of a new folder
    server: FaultProxy
    shard_server: FaultProxy


@pytest.fixture(scope="module")
def gcs(tmp_path_factory):
    with clouds.gcs_emulator(tmp_path_factory.mktemp("gcs")) as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    with clouds.azurite(tmp_path_factory.mktemp("azurite")) as endpoint:
        yield endpoint


@pytest.fixture
def cloud(request, monkeypatch, tmp_path):
    with ExitStack() as stack:
        if request.param == "hf":
            hub = stack.enter_context(running_hub(tmp_path, monkeypatch))
            root, server, shard_server = hub.url, hub.server, hub.cdn
        else:
            fixture, point_at = {"gs": ("gcs", clouds.point_at_gcs), "az": ("azurite", clouds.point_at_azure)}[
                request.param
            ]
            server = shard_server = stack.enter_context(FaultProxy(request.getfixturevalue(fixture)))
            root = point_at(server.endpoint, monkeypatch)
        if request.param != "az":  # the Hub has no conditional writes, and Google's emulator ignores the condition
            monkeypatch.setenv("TTSSTREAM_SINGLE_WRITER", "1")
        yield Cloud(f"{root}/folder-{next(names)}", server, shard_server)


@pytest.fixture
def filled(cloud, corpus):
    """The same, with the corpus's dataset in it."""
    store = Store(cloud.url)
    for name, data in files(corpus.url).items():
        store.write(name, data)
    cloud.server.requests.clear()
    return cloud


@everywhere
def test_forked_workers_read_the_same_batches_and_no_byte_more(filled, clean):
    data = dataset(filled.url, hedge_share=0, connections=2)  # Google's emulator queues only five
    loader = TTSLoader(data, num_workers=2, multiprocessing_context="fork", timeout=60)
    data.utterance(clean[0]["keys"][0])  # so that this process has its connections before the fork
    before = filled.shard_server.bytes_sent

    assert_same_batches(list(loader), clean)
    assert by_curl(filled.shard_server) and filled.shard_server.bytes_sent - before == loader.stats()["bytes"]


@everywhere
def test_all_faults_at_once_change_no_batch(filled, clean):
    data, choose = dataset(filled.url, **SHORT_TIMEOUT), at_random(0.04)
    # The first requests of a loop would be put to the cloud's own client too, which pauses for seconds.
    filled.shard_server.choose = lambda request: choose(request) if "PycURL" in request.headers["User-Agent"] else None

    assert_same_batches(list(data), clean)
    assert filled.shard_server.faults.keys() == set(PASSING_FAULTS)


@everywhere
def test_the_clients_own_path_reads_no_byte_more_either(filled, clean):
    loader = TTSLoader(dataset(filled.url, "test", hedge_share=0, connections=2))
    filled.shard_server.choose = lambda request: "denied" if "PycURL" in request.headers["User-Agent"] else None
    before = filled.shard_server.bytes_sent

    assert sum(len(batch["keys"]) for batch in loader) == loader.dataset.num_utterances
    assert filled.shard_server.bytes_sent - before == loader.stats()["bytes"]


@everywhere
def test_a_dataset_is_converted_overwritten_and_verified(cloud, few_clips, tmp_path):
    """The workers write shards that this process has not listed."""
    convert(few_clips, out=cloud.url)
    said = convert(few_clips, out=cloud.url, flags="--overwrite --set audio.codec=flac --shard-size 30KB").stdout
    convert(few_clips, out=tmp_path / "folder", flags="--set audio.codec=flac --shard-size 30KB")

    assert "Published" in said and "6 samples" in run("ttsstream", "verify", cloud.url).stdout
    assert_same_batches(*(list(TTSDataset(url, batch_size=3)) for url in (cloud.url, tmp_path / "folder")))


@pytest.mark.slow
@everywhere
def test_two_workers_convert_under_faults(cloud, few_clips):
    convert(few_clips, out=cloud.url)
    faults = iter(["throttle", None, "too_many", None, "reset", None, "lost_answer"])
    cloud.server.choose = lambda request: next(faults, None) if request.method in ("PUT", "POST") else None

    convert(few_clips, out=cloud.url, flags="--overwrite --shard-size 30KB --workers 2")

    assert len(cloud.server.faults) == 4 and "6 samples" in run("ttsstream", "verify", cloud.url).stdout


@everywhere
def test_what_another_client_wrote_is_listed_and_read(cloud):
    ours, theirs = Store(cloud.url), Store(cloud.url, Storage(connections=3))
    ours.write("a/first", b"1")
    assert (ours.sizes("a"), ours.read("a/first")) == ({"a/first": 1}, b"1")

    theirs.write("a/first", b"one")
    theirs.write("a/second", b"22")

    assert (ours.read("a/first"), ours.sizes("a")) == (b"one", {"a/first": 3, "a/second": 2})
    for _ in range(2):
        ours.remove("a/first")
    assert (theirs.sizes("a"), theirs.sizes("nothing")) == ({"a/second": 2}, {})


@pytest.mark.parametrize("cloud", [AZURE, "hf"], indirect=True)
def test_a_file_is_created_once(cloud):
    store = Store(cloud.url, Storage(retry_seconds=5))

    assert [store.create("once", content) for content in (b"first", b"second")] == [True, False]


@pytest.mark.parametrize("cloud", ["gs", "hf"], indirect=True)
def test_a_cloud_that_cannot_guard_a_write_is_refused_by_default(cloud):
    with pytest.raises(SettingsError, match="no conditional writes"):
        Store(cloud.url, Storage(single_writer=False)).check_writes_are_guarded("history")


@everywhere
def test_a_source_is_found_by_a_pattern_and_read(cloud, tmp_path):
    store, clip = Store(cloud.url), write_tone(tmp_path / "a.wav")
    store.write("corpus/list.txt", b"a|It is one.")
    store.write("corpus/wavs/a.wav", clip)
    store.write(
        "tars/0.tar", write_tar(tmp_path / "0.tar", [{"__key__": "b", "wav": clip.read_bytes(), "txt": "Two."}])
    )

    convert(f"{cloud.url}/c*/*.txt", f"{cloud.url}/tars/*.tar", out=tmp_path / "out", flags="--strict --speaker ann")

    assert [entry["text"] for entry in catalog(tmp_path / "out")] == ["It is one.", "Two."]


@everywhere
def test_an_empty_file_is_read_as_empty(cloud):
    store = Store(cloud.url)
    store.write("log", b"")
    if cloud.url.startswith("gs"):  # the emulator is more lenient than Google
        cloud.server.choose = lambda request: (416, {}, b"Request range not satisfiable")

    assert store.read("log") == b""


@pytest.fixture
def no_pauses(monkeypatch):
    """The clouds' clients retry by themselves, for up to a minute, before they raise their own errors."""
    pause, sleep = asyncio.sleep, time.sleep
    monkeypatch.setattr("ttsstream.storage.retries.PAUSE", lambda state: 0)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds, *rest: pause(min(seconds, 0.001), *rest))
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(min(seconds, 0.001)))


@everywhere
@pytest.mark.parametrize(
    "fault", ["throttle", *(pytest.param(each, marks=pytest.mark.slow) for each in ("too_many", "reset"))]
)
def test_an_error_that_the_client_gives_up_on_is_retried(cloud, no_pauses, fault):
    store = Store(cloud.url, Storage(retry_seconds=30))

    for step, expected in (lambda: store.write("file", b"some"), None), (lambda: store.read("file"), b"some"):
        cloud.server.choose = in_turn(*[fault] * 14)
        assert step() == expected
    assert cloud.server.faults[fault] == 28


@everywhere
def test_refused_credentials_and_a_missing_dataset_are_named_at_once(cloud):
    with pytest.raises(StorageError, match=f"There is no dataset at {cloud.url}"):
        dataset(cloud.url)
    cloud.server.choose = lambda request: "denied"

    with pytest.raises(DeniedError, match=f"Cannot [a-z]+ {cloud.url}.*Check the .*rights"):
        dataset(cloud.url)


@pytest.mark.parametrize(("scheme", "module"), [("gs", "gcsfs.core"), ("az", "adlfs"), ("hf", "huggingface_hub")])
def test_a_missing_extra_is_named(monkeypatch, scheme, module):
    monkeypatch.setitem(sys.modules, module, None)

    with pytest.raises(SettingsError, match=rf"pip install 'ttsstream\[{scheme}\]'"):
        Store(f"{scheme}://speech/lj")


@pytest.mark.parametrize("cloud", ["gs"], indirect=True)
def test_google_gets_the_token_and_the_payer_and_no_grpc(filled, clean):
    from gcsfs.core import GCSFileSystem
    from google.oauth2.credentials import Credentials

    options = {"token": Credentials("sesame"), "requester_pays": "ours"}

    assert_starts_right(filled.url, clean, options=options)
    assert by_curl(filled.server) and type(Store(filled.url).backend.file_system) is GCSFileSystem
    for request in filled.server.requests:
        assert request.headers["authorization"] == "Bearer sesame" and "userProject=ours" in request.path


@pytest.mark.parametrize("cloud", ["gs"], indirect=True)
def test_google_is_asked_to_create_only_what_is_not_there(cloud):
    store = Store(cloud.url, Storage(retry_seconds=5))
    assert store.create("once", b"first")
    cloud.server.choose = lambda request: (412, {}, b"") if "ifGenerationMatch=0" in request.path else None

    assert not store.create("once", b"second") and store.read("once") == b"first"


@pytest.mark.slow
@pytest.mark.parametrize("cloud", ["az"], indirect=True)
def test_a_sas_token_opens_azure(filled, clean, monkeypatch):
    from azure.storage.blob import generate_container_sas

    expiry = datetime.now(timezone.utc) + timedelta(hours=1)
    sas = generate_container_sas(clouds.ACCOUNT, "speech", clouds.ACCOUNT_KEY, permission="r", expiry=expiry)
    secret = clouds.connection_string(filled.server.endpoint, f"SharedAccessSignature={sas}")
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", secret)

    assert_starts_right(filled.url, clean)
    assert by_curl(filled.server)


def test_an_azure_identity_sends_its_token(corpus, clean, certificate, monkeypatch):
    """Its client sends a token only over TLS."""
    pytest.importorskip("aiohttp", "3.10.6")  # which has the context that is replaced below

    asked = []

    class Identity:
        async def get_token(self, *scopes, **options):
            asked.append(scopes)
            return SimpleNamespace(token="sesame", expires_on=time.time() + 3600)

        async def close(self):
            pass

    def blob(request, sent):
        path = corpus.url / request.path.removeprefix("/speech/")
        if not path.is_file():
            return 404, {"x-ms-error-code": "BlobNotFound"}, b""
        wanted = request.headers.get("x-ms-range") or request.headers["Range"]
        status, _, body = answer_with(path, request._replace(headers={"Range": wanted}))
        return status, {"Content-Range": f"bytes 0-{len(body) - 1}/{path.stat().st_size}"}, body

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate.path))
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", ssl.create_default_context())  # made at its import
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING", raising=False)
    with FaultProxy(blob, certificate) as server:
        options = {"account_name": "tests", "account_host": server.endpoint.removeprefix("https://")}

        assert_starts_right("az://speech", clean, options=options | {"credential": Identity()})

    assert by_curl(server) and {request.headers["Authorization"] for request in server.requests} == {"Bearer sesame"}
    assert len(asked) <= 2 < len({request.path for request in server.shard_requests})  # the client's, and the links'


@pytest.mark.parametrize("cloud", ["hf"], indirect=True)
def test_the_hubs_own_client_is_given_up_on_logs_no_signature_and_lists_shards_once(filled, corpus, caplog):
    store = Store(filled.url, Storage(timeout_seconds=15))
    name = manifest(corpus.url)["shards"][0]["name"]
    filled.shard_server.choose = lambda request: "denied" if "PycURL" in request.headers["User-Agent"] else None
    with caplog.at_level("DEBUG"):
        assert {store.read(name, 0, 100) for _ in range(5)} == {(corpus.url / name).read_bytes()[:100]}

    logged = " ".join(record.getMessage() for record in caplog.records if record.name != "aiohttp.access")
    assert name in logged and "sesame" not in logged
    assert sum("/tree/" in request.path for request in filled.server.requests) <= 2
    filled.server.choose = lambda request: "stall"
    impatient = Store(filled.url, Storage(timeout_seconds=0.1, retry_seconds=0))
    for ask in (lambda: impatient.read("manifest.json", 0, 10), lambda: impatient.sizes("history")):
        with pytest.raises(StorageError, match=r"no whole answer came|timed out"):
            ask()


def test_a_discarded_azure_client_is_let_go():
    backend = Store("az://speech", Storage(options={"connection_string": clouds.connection_string(NOWHERE)})).backend
    client = weakref.ref(backend.file_system)

    backend.disconnect(client())
    gc.collect()

    assert client() is None
