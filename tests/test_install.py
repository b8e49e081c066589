"""The built package, away from the checkout."""

import os
import subprocess
import sys

from tests.helpers import ROOT

LOAD = (
    "import ttsstream; print(ttsstream.__file__);"
    "print(next(iter(ttsstream.TTSDataset('out', batch_size=3, overrides={'prior.kind': 'exact'})))['mel'].shape[:2])"
)


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_a_wheel_works_where_neither_the_install_nor_the_home_is_writable(few_clips, tmp_path):
    site, scratch, nowhere = tmp_path / "site", tmp_path / "scratch", str(few_clips / "nowhere")
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)  # an sdist, and from it a wheel
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile"]
    call(*pip, "--target", site, *tmp_path.glob("*.whl"))
    (site / "ttsstream/features/__pycache__").touch()  # a file in its place stops even root
    scratch.mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"PYTHONPATH": str(site), "HOME": nowhere, "XDG_CACHE_HOME": nowhere, "TMPDIR": str(scratch)}
    options = {"cwd": tmp_path, "env": environment}

    call(site / "bin/ttsstream-shard", few_clips, "--out", "out", "--config", "radmmm", **options)
    assert "utterances  6" in call(site / "bin/ttsstream", "info", "out", **options)
    assert call(sys.executable, "-c", LOAD, **options) == f"{site}/ttsstream/__init__.py\ntorch.Size([3, 80])\n"

    [cache] = scratch.glob("ttsstream-kernels-*")
    compiled = {path: path.stat().st_mtime_ns for path in cache.rglob("*.nbc")}
    call(sys.executable, "-c", LOAD, **options)
    assert compiled and compiled == {path: path.stat().st_mtime_ns for path in cache.rglob("*.nbc")}

    cache.chmod(0o777)  # others could plant code there now, so it must be left alone
    for path in compiled:
        path.write_bytes(b"planted")
    assert "[3, 80]" in call(sys.executable, "-c", LOAD, **options)


def test_the_demo_runs():
    said = call(sys.executable, "-m", "examples.demo", 40, 2, cwd=ROOT)

    assert "38 utterances in 3 batches" in said and "on 2 x cpu" in said and "Finished after step 2." in said
