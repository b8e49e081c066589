"""Forked workers inherit the kernels that their batches need.

The cases run one after another in a new process, because this one has loaded kernels for other tests.
"""

import json
import subprocess
import sys
import warnings

import pytest
from numba.core.dispatcher import Dispatcher
from torch.utils.data import DataLoader

from tests.foreign import clips, emilia
from tests.helpers import ROOT, convert
from ttsstream import Hooks, TTSDataset, TTSLoader
from ttsstream.loading import reader

SINC = {"audio.resampler": "sinc", "audio.sample_rate": 16000, "energy.kind": "none", "f0.scale": "none"}


def load_plainly(data, **options):
    data.set_epoch(0)
    return DataLoader(data, batch_size=None, **options)


def list_loaded_kernels(_batch=None):
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("ttsstream")]
    kernels = {value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)}
    return sorted(f"{each.py_func.__module__} {each.__name__} {types}" for each in kernels for types in each.signatures)


def run_cases(packed, in_place):
    """Return for each case the kernels that this process has afterwards, and those that its worker has."""
    hooked = []
    hooks = Hooks(audio=lambda audio, *_: hooked.append(1) or audio, track_f0=True)
    cases = {
        "tokens": (TTSLoader, packed, {"overrides": {"batch.fields": ["text"]}}),
        "device": (load_plainly, packed, {"features": "device"}),
        "resampling": (load_plainly, packed, {"features": "device", "overrides": SINC}),
        "mel": (TTSLoader, packed, {"overrides": {"batch.fields": ["mel"]}}),
        "default": (load_plainly, packed, {}),
        "in place": (TTSLoader, in_place, {"overrides": {"batch.fields": ["mel", "mel_loss", "spec"]}}),
        "hooks": (load_plainly, packed, {"hooks": hooks}),
    }
    warnings.simplefilter("ignore")
    TTSLoader(TTSDataset(packed, batch_size=4))
    results = {"no workers": list_loaded_kernels()}
    for name, (load, url, options) in cases.items():
        data = TTSDataset(url, batch_size=2, **options)
        *_, in_worker = load(data, num_workers=1, collate_fn=list_loaded_kernels, multiprocessing_context="fork")
        results[name] = {"parent": list_loaded_kernels(), "worker": in_worker}
    return results | {"hooked": hooked}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    emilia(folder / "tars", clips(folder, 4), tars=1)
    convert(folder / "list.txt", out=folder / "packed")
    flags = "--in-place --config f5 --set audio.sample_rate=22050 --set audio.resampler=sinc"
    convert(folder / "tars" / "EN-B000000.tar", out=folder / "in-place", flags=flags)
    command = [sys.executable, "-m", "tests.loading.test_kernels", folder / "packed", folder / "in-place"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "Exception ignored" not in done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("case", ["resampling", "mel", "default", "in place", "hooks"])
def test_a_forked_worker_loads_no_kernel(results, case):
    assert results[case]["worker"]
    assert results[case]["worker"] == results[case]["parent"]


def test_nothing_is_loaded_that_the_batch_does_not_need(results):
    def list_modules(case):
        return {kernel.split()[0].rpartition(".")[2] for kernel in results[case]["parent"]}

    assert results["no workers"] == []
    assert results["tokens"] == {"parent": [], "worker": []}
    assert results["device"] == {"parent": [], "worker": []}
    assert "spectrum" not in list_modules("resampling")
    assert "prior" not in list_modules("mel")
    assert "yin" not in list_modules("default")


def test_loading_kernels_runs_no_hook(results):
    assert results["hooked"] == []


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("load", [load_plainly, TTSLoader])
def test_ctrl_c_while_kernels_load_ends_the_loop(copied, monkeypatch, load):
    data = TTSDataset(copied, batch_size=4)
    monkeypatch.setattr(reader, "load_kernels", interrupt)

    with pytest.raises(KeyboardInterrupt):
        next(iter(load(data, num_workers=1, multiprocessing_context="fork")))


def test_another_dataloader_loads_no_kernel(copied, monkeypatch):
    data, loaded = TTSDataset(copied, batch_size=4), []
    monkeypatch.setattr(reader, "load_kernels", lambda *_: loaded.append(data))
    list(DataLoader(range(2), num_workers=1, multiprocessing_context="fork"))

    assert not loaded


if __name__ == "__main__":
    print(json.dumps(run_cases(*sys.argv[1:])))
