"""The built package, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import soundfile

from tests.helpers import ROOT

LOAD = (
    "import ttsstream; print(ttsstream.__file__);"
    "print(next(iter(ttsstream.TTSDataset('out', batch_size=3, overrides={'prior.kind': 'exact'})))['mel'].shape[:2])"
)


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)  # an sdist, and from it a wheel
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile"]
    call(*pip, "--target", folder / "site", *folder.glob("*.whl"))
    (folder / "site/ttsstream/dsp/__pycache__").touch()  # a file in its place stops even root
    return folder / "site"


@pytest.fixture
def options(site, few_clips, tmp_path):
    """For a process that has the installed package, a temporary folder, and no home."""
    nowhere = str(few_clips / "nowhere")
    (tmp_path / "scratch").mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"PYTHONPATH": str(site), "HOME": nowhere, "XDG_CACHE_HOME": nowhere}
    return {"cwd": tmp_path, "env": environment | {"TMPDIR": str(tmp_path / "scratch")}}


@pytest.mark.slow
def test_a_wheel_works_where_neither_the_install_nor_the_home_is_writable(site, options, few_clips, tmp_path):
    call(site / "bin/ttsstream-shard", few_clips, "--out", "out", "--config", "radmmm", **options)
    assert "utterances  6" in call(site / "bin/ttsstream", "info", "out", **options)
    assert call(sys.executable, "-c", LOAD, **options) == f"{site}/ttsstream/__init__.py\ntorch.Size([3, 80])\n"

    [cache] = tmp_path.glob("scratch/ttsstream-kernels-*")
    compiled = {path: path.stat().st_mtime_ns for path in cache.rglob("*.nbc")}
    call(sys.executable, "-c", LOAD, **options)
    assert compiled and compiled == {path: path.stat().st_mtime_ns for path in cache.rglob("*.nbc")}

    cache.chmod(0o777)  # others could plant code there now, so it must be left alone
    for path in compiled:
        path.write_bytes(b"planted")
    assert "[3, 80]" in call(sys.executable, "-c", LOAD, **options)


@pytest.mark.slow
def test_the_images_entrypoint_finds_every_kernel_compiled(site, options, few_clips, tmp_path):
    """The Dockerfile's last steps, and a container's first."""
    image = shutil.copytree(ROOT / "k8s/image", tmp_path / "image")
    call("env", f"NUMBA_CACHE_DIR={image}/kernels", sys.executable, image / "warm_up.py", **options)
    container = ["env", "NUMBA_DEBUG_CACHE=1", "bash", image / "entrypoint.sh"]

    said = call(*container, site / "bin/ttsstream-shard", few_clips, "--out", "out", "--workers", 1, **options)

    assert "data loaded" in said and "data saved" not in said
    kernels = [
        name for path in site.rglob("*.py") for name in re.findall(r"@kernel\ndef (\w+)", path.read_text("utf-8"))
    ]
    assert "_best_path" in kernels
    assert [name for name in kernels if not any(image.glob(f"kernels/*/*.{name}-*.nbc"))] == []


def test_the_demo_ends_with_a_sound_and_a_picture(tmp_path):
    said = call(sys.executable, "-m", "examples.demo", 40, 2, tmp_path, cwd=ROOT)

    assert soundfile.info(tmp_path / "spoken.wav").frames and len(list(tmp_path.glob("*.png"))) == 1
    assert "38 utterances in 3 batches" in said and "on 2 x cpu" in said and "Finished after step 2." in said
