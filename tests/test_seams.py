"""A new feature, transform or decoder is its own code and one line in a registry. Each test here adds one."""

import ast
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch

import ttsstream
import ttsstream_shard
from tests.defaults.corpora import RATE, rows, voice
from ttsstream import DeviceFeatures, TTSDataset, TTSLoader
from ttsstream.decoders.decoder import AudioFile, Decoder, OtherFormatError
from ttsstream.decoders.registry import DECODERS
from ttsstream.features.f0 import PITCH
from ttsstream.features.feature import Feature
from ttsstream.features.registry import FEATURES
from ttsstream.features.transforms import TRANSFORMS, Transform
from ttsstream_shard import convert, derive


@pytest.fixture
def url(tmp_path):
    convert(rows(3), tmp_path / "data")
    return tmp_path / "data"


@pytest.fixture
def add_to():
    added = []

    def add(registry, entry):
        registry.append(entry)
        added.append(registry)

    yield add
    for registry in added:
        registry.pop()


OCTAVES = Feature(
    "octaves",
    lambda utterance: np.log2(utterance.compute(PITCH)[0].clip(min=1)),
    inputs=(PITCH,),
    axes=("frames",),
    on_device=lambda batch: batch.compute(PITCH)[:, 0].clamp(min=1).log2(),
    on_request=True,
)


def test_a_new_feature_reaches_batches_on_the_host_and_on_a_device(url, monkeypatch):
    monkeypatch.setitem(FEATURES, OCTAVES.name, OCTAVES)
    overrides = {"batch.fields": ["octaves", "f0"], "f0.scale": "hz"}
    raw = TTSDataset(url, batch_size=3, overrides=overrides, features="device")

    [batch] = TTSDataset(url, batch_size=3, overrides=overrides)

    assert torch.allclose(batch["octaves"], batch["f0"].clamp(min=1).log2())
    assert torch.allclose(DeviceFeatures(raw)(next(iter(raw)))["octaves"], batch["octaves"])


@pytest.mark.filterwarnings("ignore:.*is not valid for this recipe")
def test_its_inputs_alone_decide_what_is_fetched_for_it(url, monkeypatch):
    monkeypatch.setitem(FEATURES, OCTAVES.name, OCTAVES)
    derive(url, ["f0"], overrides={"f0.fmax": 500})
    loader = TTSLoader(TTSDataset(url, batch_size=3, overrides={"batch.fields": ["octaves"], "f0.fmax": 500}))

    [batch] = loader

    assert batch["octaves"].max() == pytest.approx(np.log2(150), abs=0.3)
    assert loader.stats()["bytes"] < 2 * 3 * 0.3 * RATE / 2  # the sidecars of f0, and not the audio


def test_a_new_transform_changes_what_features_are_made_of(url, add_to):
    def reverse(signal, utterance):
        return signal._replace(audio=signal.audio[::-1].copy(), has_new_pitch=True)

    [before] = TTSDataset(url, batch_size=3, overrides={"batch.audio": True})
    add_to(TRANSFORMS, Transform(reverse, is_on=lambda recipe: recipe.batch.audio))

    [after] = TTSDataset(url, batch_size=3, overrides={"batch.audio": True})

    assert after["audio"].equal(before["audio"].flip(-1))
    assert not after["f0"].equal(before["f0"])


class FloatFile(AudioFile):
    """A made-up format: four letters, and then floats."""

    def __init__(self, data):
        self._left = np.frombuffer(data, np.float32)[:, None]
        self.frames, self.sample_rate, self.channels = len(self._left), RATE, 1

    def read(self, frames):
        block, self._left = self._left[:frames], self._left[frames:]
        return block


@contextmanager
def open_floats(source):
    data = Path(source).read_bytes() if isinstance(source, str) else source.read()
    if not data.startswith(b"FLTS"):
        raise OtherFormatError("it does not start with FLTS")
    yield FloatFile(data[4:])


def test_a_new_decoder_reads_clips_and_segments(tmp_path, add_to):
    add_to(DECODERS, Decoder("floats", ("floats",), open_floats))
    audio = voice("a", 150, 1.0, RATE).astype(np.float32) / 32768
    (tmp_path / "a.floats").write_bytes(b"FLTS" + audio.tobytes())
    whole = {"audio": str(tmp_path / "a.floats"), "text": "a ha"}

    convert([whole | {"duration": 1}, whole | {"start": 0.2, "end": 0.6}], tmp_path / "data", strict=True)

    data = TTSDataset(tmp_path / "data", batch_size=2)
    first, second = data.catalog["key"].to_pylist()
    assert data.utterance(first).audio == pytest.approx(audio, abs=1e-4)
    assert data.utterance(second).audio == pytest.approx(audio[RATE // 5 : 3 * RATE // 5], abs=1e-4)


def test_the_writing_interface_names_only_what_the_converter_uses():
    def imported_names(path, module=None):
        imports = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom))
        return {alias.name for node in imports if module in (None, node.module) for alias in node.names}

    converter = Path(ttsstream_shard.__file__).parent.rglob("*.py")

    used = {name for path in converter for name in imported_names(path, "ttsstream.writing")}

    assert imported_names(Path(ttsstream.__file__).with_name("writing.py")) == used
