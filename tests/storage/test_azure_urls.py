"""URLs that name a container and its account, as `abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH` does."""

import re

import pytest

from tests.foreign import clips, emilia
from tests.helpers import assert_same_batches, catalog, convert, files, run
from tests.storage import clouds
from ttsstream import SettingsError, Storage, TTSDataset
from ttsstream.storage.failures import without_secrets
from ttsstream.storage.store import Store

HOST = f"{clouds.ACCOUNT}.dfs.core.windows.net"
CONTAINER = f"abfss://speech@{HOST}"
NOWHERE = "http://127.0.0.1:9"


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """A folder with tars, and with the same clips as files."""
    folder = tmp_path_factory.mktemp("local")
    emilia(folder / "tars", clips(folder / "loose", 6))
    return folder


@pytest.fixture(scope="module")
def account(tmp_path_factory, local):
    """Azurite, with that folder in its container. Only the URL names the account."""
    from adlfs import spec

    with clouds.azurite(tmp_path_factory.mktemp("azurite")) as endpoint, pytest.MonkeyPatch.context() as patch:
        make_client = spec.AIOBlobServiceClient.__init__

        def connect_to_azurite(client, account_url, *arguments, **options):
            name = re.fullmatch(r"https://(\w+)\.blob\.core\.windows\.net", account_url)[1]
            make_client(client, f"{endpoint}/{name}", *arguments, **options)

        patch.setattr(spec.AIOBlobServiceClient, "__init__", connect_to_azurite)
        patch.setenv("AZURE_STORAGE_ACCOUNT_KEY", clouds.ACCOUNT_KEY)
        for name in ("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_CONNECTION_STRING"):
            patch.delenv(name, raising=False)
        for name, content in files(local).items():
            Store(CONTAINER).write(name, content)
        yield


def batches(url, **storage):
    return list(TTSDataset(url, batch_size=3, storage=Storage(retry_seconds=1, **storage)))


def as_earlier_release(monkeypatch):
    """Take the container for a user."""
    monkeypatch.setattr("ttsstream.storage.failures.AZURE_CONTAINER", re.compile("(?!)"))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (f"{CONTAINER}/a@b/0.tar", f"{CONTAINER}/a@b/0.tar"),
        (f"simplecache::abfs://$web@{HOST}/?.tar", f"simplecache::abfs://$web@{HOST}/?.tar"),
        (f"az://speech:hun/ter@2@{HOST}/lj", f"az://speech@{HOST}/lj"),
        (f"abfss://{'hunter2+' * 11}==@{HOST}/lj", f"abfss://{HOST}/lj"),
        (f"{CONTAINER}/lj?sv=2024&st=2026-01-01T00:00:00Z&sig=hun/ter2&sp=r", f"{CONTAINER}/lj"),
        ("az://speech/lj?sig=hunter2", "az://speech/lj"),
        (f"https://hunter2@{HOST}/lj", f"https://{HOST}/lj"),
        ("topaz://hunter2@host/lj", "topaz://host/lj"),
    ],
)
def test_a_container_is_shown_and_a_password_or_a_sas_token_is_not(url, shown):
    assert without_secrets(f"Cannot read {url} now") == f"Cannot read {shown} now"


@pytest.mark.parametrize("path", ["lj", "0.tar", "*.tar", "list.txt"])
def test_a_sas_token_in_a_url_is_refused_with_the_place_for_it(path, monkeypatch, tmp_path):
    clouds.point_at_azure(NOWHERE, monkeypatch)
    monkeypatch.setenv("TTSSTREAM_RETRY_SECONDS", "0")
    url = f"{CONTAINER}/{path}?sv=2024&sig=hunter2"

    for done in (run("ttsstream", "info", url, code=2), convert(url, out=tmp_path, code=2)):
        assert "AZURE_STORAGE_SAS_TOKEN" in done.output
        assert "hunter2" not in done.output


def test_a_connection_string_never_puts_its_account_in_place_of_the_urls(monkeypatch):
    clouds.point_at_azure(NOWHERE, monkeypatch)

    assert Store(f"{CONTAINER}/lj").url == f"{CONTAINER}/lj"
    with pytest.raises(SettingsError, match=f"names the account other, .* is for {clouds.ACCOUNT}"):
        Store("abfss://speech@other.dfs.core.windows.net/lj")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["tars/*.tar", "t*/EN-B{000000..000002}.tar", "**/*.tar", "lo*/list.txt"])
def test_a_pattern_keeps_its_account(account, local, source, tmp_path):
    convert(f"{CONTAINER}/{source}", out=tmp_path / "remote", flags="--strict --corpus one")
    convert(local / source, out=tmp_path / "local", flags="--corpus one")

    assert_same_batches(batches(tmp_path / "remote"), batches(tmp_path / "local"))


@pytest.mark.slow
def test_an_index_in_place_keeps_its_container(account, local, tmp_path):
    url = f"{CONTAINER}/indexed"
    convert(f"{CONTAINER}/tars/*.tar", out=url, flags="--in-place")
    convert(local / "tars/*.tar", out=tmp_path, flags="--in-place")

    assert_same_batches(batches(url), batches(tmp_path))
    assert_same_batches(batches(url, mirrors={f"{CONTAINER}/tars": local / "tars"}), batches(tmp_path))
    assert "0 tars are new, 0 changed, 0 moved" in convert(f"{CONTAINER}/tars/*.tar", out=url, flags="--update").output


@pytest.mark.slow
def test_an_update_gives_an_earlier_releases_index_its_container_back(account, local, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        as_earlier_release(patch)
        convert(f"{CONTAINER}/tars/*.tar", out=tmp_path, flags="--in-place")
    expected = batches(tmp_path, mirrors={f"abfss://{HOST}": CONTAINER})

    said = convert(f"{CONTAINER}/tars/*.tar", out=tmp_path, flags="--update").output

    assert "0 tars are new, 0 changed, 3 moved" in said
    assert_same_batches(batches(tmp_path), expected)


@pytest.mark.slow
def test_an_update_knows_the_clips_that_an_earlier_release_stored_without_their_container(
    account, local, tmp_path, monkeypatch
):
    lines = (local / "loose/list.txt").read_text().splitlines()
    Store(CONTAINER).write("loose/urls.txt", "".join(f"{CONTAINER}/loose/{line}\n" for line in lines).encode())
    with monkeypatch.context() as patch:
        as_earlier_release(patch)
        convert(f"{CONTAINER}/loose/urls.txt", out=tmp_path / "out")
    assert catalog(tmp_path / "out")[0]["audio"].startswith(f"abfss://{HOST}/loose/")

    convert(f"{CONTAINER}/loose/urls.txt", out=tmp_path / "out", flags="--update")

    assert len(catalog(tmp_path / "out")) == len(lines)


@pytest.mark.slow
def test_tars_in_several_containers_are_indexed_together(account, local, tmp_path):
    Store(CONTAINER).backend.file_system.mkdir("second")
    Store(f"abfss://second@{HOST}").write("tars/EN-B000002.tar", local / "tars/EN-B000002.tar")
    pattern = f"abfss://{{speech@{HOST}/tars/EN-B00000{{0,1}}.tar,second@{HOST}/tars/*.tar}}"

    convert(pattern, out=tmp_path / "remote", flags="--in-place --corpus one")
    convert(local / "tars/*.tar", out=tmp_path / "local", flags="--in-place --corpus one")

    assert_same_batches(batches(tmp_path / "remote"), batches(tmp_path / "local"))
