"""The kernels' cache only ever saves time."""

import resource
import signal
import sys
import types
from contextlib import contextmanager

import numba
import pytest

from ttsstream.dsp.jit import kernel


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Import a module with one kernel, as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def load(step=1):
        source, path = f"def add(x):\n    return x + {step}\n", tmp_path / "kernels.py"
        if not path.exists() or path.read_text() != source:
            path.write_text(source)
        monkeypatch.setitem(sys.modules, "kernels", module := types.ModuleType("kernels"))
        exec(compile(source, path, "exec"), vars(module))
        return kernel(module.add)

    return load


@contextmanager
def room_for(size):
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeros": lambda data: bytes(len(data)),
    "a hole": lambda data: data[:200] + bytes(400) + data[600:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_a_damaged_cache_is_compiled_again_and_mended(start, tmp_path, ending, damage):
    start()(1)
    [path] = tmp_path.rglob(f"*.{ending}")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))

    second, third = start(), start()

    assert (second(1), sum(second.stats.cache_hits.values())) == (2, 0)
    assert (third(1), sum(third.stats.cache_hits.values())) == (2, 1)


@pytest.mark.parametrize("room", [0, 3000])  # for nothing, or for the index alone
def test_a_full_disk_neither_stops_a_kernel_nor_brings_back_its_old_code(start, room):
    assert start(1)(1) == 2
    edited = start(1000)

    with room_for(room):
        result = edited(1)

    assert result == start(1000)(1) == 1001
