import json
import os
import resource

import pytest

from tests.fault_proxy import on_shards
from tests.helpers import files, run
from ttsstream.cli import doctor
from ttsstream.decoders import opus, registry


def checks(*arguments, code=0, **options):
    report = json.loads(run("ttsstream", "doctor", *arguments, "--json", code=code, **options).stdout)
    assert report["ok"] == (code == 0)
    return {check["name"]: f"{check['status']}: {check['detail']}" for check in report["checks"]}


@pytest.fixture
def broken_torch(tmp_path):
    """An environment whose torch fails as with a wrong driver. It also saves these tests the time of loading it."""
    (tmp_path / "torch.py").write_text("raise OSError('the driver is too old')")
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}


def test_a_sound_setup_passes(web, tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "SLOW_SECONDS", 60)

    found = checks(web.endpoint, "--cache-dir", tmp_path / "new/cache", "--workers", 0)

    assert {name for name, result in found.items() if not result.startswith("ok")} <= {"decoders", "device"}
    assert found["read path"].startswith("ok: signed HTTP")
    assert len(found) == 10 and "torch 2" in found["device"]
    assert len(web.shard_requests) == 16 and not (tmp_path / "new").exists()


def test_a_missing_decoder_is_named_with_its_fix(web, monkeypatch):
    monkeypatch.setattr(registry, "DECODERS", [opus.DECODER._replace(is_installed=False)])

    found = checks(web.endpoint, "--workers", 0)

    assert found["decoders"].startswith("warning: without libopus, opus files load more slowly. On Debian")


def test_each_trouble_is_named_with_its_cure(web, tmp_path, broken_torch):
    web.choose = on_shards("ignore_range")
    (tmp_path / "file").touch()

    found = checks(
        *(web.endpoint, "--cache-dir", tmp_path / "file/cache", "--workers", 10**6),
        code=1,
        env=broken_torch,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200)),
    )

    assert found["ranged reads"].startswith("failed") and "ignores the Range header" in found["ranged reads"]
    assert found["/dev/shm"].startswith("warning") and "--shm-size" in found["/dev/shm"]
    assert found["open files"].startswith("warning: the limit is 200. Raise it: ulimit -n")
    assert found["cache"].startswith(f"failed: {tmp_path / 'file'} is not a folder")
    assert found["device"].startswith("failed: OSError: the driver is too old")


@pytest.mark.slow
def test_a_slow_and_flaky_store_is_a_warning(web, broken_torch):
    web.delay, web.choose = 0.11, lambda request: "throttle" if len(web.requests) == 5 else None

    found = checks(web.endpoint, code=1, env=broken_torch)

    assert found["latency"].startswith("warning") and "Storage.connections" in found["latency"]
    assert found["ranged reads"].startswith("warning") and "after 1 retry" in found["ranged reads"]


def test_refused_credentials_do_not_stop_the_other_checks(s3, broken_torch):
    wrong = broken_torch | {"AWS_SECRET_ACCESS_KEY": "not-this-one"}

    text = run("ttsstream", "doctor", f"{s3}/any", code=1, env=wrong).stdout

    assert "failed   credentials" in text and "AWS_SECRET_ACCESS_KEY" in text and "not-this-one" not in text
    assert "open files" in text


def test_a_bucket_that_refuses_signed_links_is_a_warning_that_shows_none(s3, seaweed, proxy, corpus, broken_torch):
    seaweed.client().pipe({f"{s3}/doctor/{name}": data for name, data in files(corpus.url).items()})
    proxy.choose = lambda request: "denied" if request.is_signed_link else None

    found = checks(f"{s3}/doctor", code=1, env=broken_torch)

    assert found["ranged reads"].startswith("ok") and "X-Amz" not in str(found)
    assert found["read path"].startswith("warning: fsspec's S3FileSystem, because signed links fail")
    assert "HTTP 403 AccessDenied" in found["read path"]
