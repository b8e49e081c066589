"""`batch.fields` and `batch.pad`."""

import io
import tarfile

import numpy as np
import pytest
import torch

from tests.helpers import convert, manifest
from ttsstream import Batch, DeviceFeatures, Hooks, SettingsError, Stages, TTSDataset

ALWAYS = {"keys", "valid", "idx"}


def first(url, features="host", fields=None, pad=None, **options):
    overrides = options.pop("overrides", {}) | {"batch.fields": fields, "batch.pad": pad}
    data = TTSDataset(url, batch_size=6, overrides=overrides, features=features, **options)
    return DeviceFeatures(data)(next(iter(data))) if features == "device" else next(iter(data))


@pytest.fixture
def with_columns(few_clips, tmp_path):
    rows = [line.split("|")[:2] for line in few_clips.read_text().splitlines()]
    for number in range(len(rows)):
        np.save(few_clips.parent / f"{number}.npy", np.zeros((2, number + 1), np.uint8))
    few_clips.write_text("".join(f"{audio}|{text}|{n}.npy|calm\n" for n, (audio, text) in enumerate(rows)))
    convert(few_clips, out=tmp_path / "out", flags="--columns audio,text,codes:npy,style:text --val 0")
    return tmp_path / "out"


@pytest.fixture
def forbid(monkeypatch):
    def forbid(*kernels):
        for kernel in kernels:
            monkeypatch.setattr(kernel, lambda *_, kernel=kernel, **__: pytest.fail(f"{kernel} ran"))

    return forbid


@pytest.mark.parametrize("features", ["host", "device"])
def test_each_field_alone_comes_as_in_the_whole_batch_with_its_lengths(corpus, features):
    overrides = {"f0.scale": "standard", "energy.standardize": True, "prior.kind": "radmmm", "mel.noise": 0.1}
    whole = first(corpus.url, features, overrides=overrides | {"batch.audio": True})
    along = dict.fromkeys(["mel", "f0", "voiced_mask", "p_voiced", "energy_avg"], frozenset({"output_lengths"}))
    along |= {"text": {"input_lengths"}, "audio": {"audio_lengths"}, "attn_prior": {"input_lengths", "output_lengths"}}

    assert whole.keys() == Batch.__annotations__.keys() - {"spec", "mel_loss", "text_cleaned", "segment_start"}
    for field in whole:
        batch = first(corpus.url, features, [field], overrides=overrides)
        assert batch.keys() == {field, *ALWAYS, *along.get(field, ())}
        for name, value in batch.items():
            assert value.equal(whole[name]) if torch.is_tensor(value) else value == whole[name], (field, name)


@pytest.mark.parametrize("features", ["host", "device"])
def test_text_and_audio_need_no_fft_and_no_prior(corpus, features, forbid):
    forbid("ttsstream.dsp.mel.write_spectra", "torch.fft.rfft")
    forbid("ttsstream.dsp.prior._write_beta_binomial", "ttsstream.dsp.prior_torch.beta_binomial")

    assert first(corpus.url, features, ["text", "audio"])["audio"].any()
    assert first(corpus.url, features, layout="nemo", overrides={"energy.kind": "none", "prior.kind": "none"})
    with pytest.raises(pytest.fail.Exception):
        first(corpus.url, features, ["energy_avg"])


def test_pitch_is_tracked_only_for_a_field_that_needs_it(corpus, forbid):
    with tarfile.open(corpus.url / manifest(corpus.url)["shards"][0]["name"]) as tar:
        wav = io.BytesIO(tar.extractfile(next(member for member in tar if member.name.endswith(".wav"))).read())
    foreign = {"__key__": "a", "wav": wav.getvalue(), "txt": b"ha"}
    forbid("ttsstream.dsp.pitch.track_pitch")

    assert Stages("fastpitch", overrides={"f0.scale": "none"}).featurize(foreign)["frames"]
    assert first(corpus.url, fields=["mel"], hooks=Hooks(audio=lambda audio: audio[100:]))["mel"].any()
    with pytest.raises(pytest.fail.Exception):
        Stages("fastpitch").featurize(foreign)


@pytest.mark.parametrize("features", ["host", "device"])
def test_columns_and_features_of_ones_own_are_fields_too(with_columns, features):
    hooks = Hooks(features={"one": lambda utterance: 1, "unwanted": lambda utterance: 1 / 0})

    batch = first(with_columns, features, ["codes", "one"], hooks=hooks)

    assert batch.keys() == {"codes", "codes_shape", "one", "one_shape", *ALWAYS}


def test_a_trainers_layout_loses_and_gains_fields(corpus):
    fastpitch = first(corpus.url, fields=["text", "p_voiced"], layout="fastpitch")
    nemo = first(corpus.url, fields=["text", "mel"], layout="nemo")

    assert fastpitch.mel is None and fastpitch.text.shape[0] == fastpitch.p_voiced.shape[0] == 6
    assert nemo.keys() == {"text", "text_lens", "mel", "dataset_names", "keys", "valid"}


@pytest.mark.parametrize("features", ["host", "device"])
def test_padding_takes_the_given_values(with_columns, features):
    pads = {"codes": -100, "text": 7, "mel": -11.5, "attn_prior": -1, "audio": 2, "voiced": 1}
    options = {"overrides": {"batch.audio": True}, "hooks": Hooks(features={"voiced": lambda each: each["f0"] > 0})}
    zeros, padded = first(with_columns, features, **options), first(with_columns, features, pad=pads, **options)

    for row in range(6):
        frames, tokens, samples = (int(zeros[f"{name}_lengths"][row]) for name in ("output", "input", "audio"))
        shapes = {"text": [tokens], "mel": [80, frames], "attn_prior": [frames, tokens], "audio": [1, samples]}
        for name, shape in (shapes | {"codes": zeros["codes_shape"][row].tolist(), "voiced": [frames]}).items():
            expected, own = torch.full_like(zeros[name][row], pads[name]), tuple(map(slice, shape))
            expected[own] = zeros[name][row][own]
            assert padded[name][row].equal(expected), name
    assert padded["f0"].equal(zeros["f0"]) and (padded["codes"] == -100).any()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"batch.fields": ["text", "code"]}, "batch.fields names 'code'.*Did you mean 'codes'"),
        ({"batch.fields": ["_gain"]}, "batch.fields names '_gain'"),
        ({"batch.pad": {"mell": 1}}, "batch.pad names 'mell'.*Did you mean 'mel'"),
        ({"batch.pad": {"idx": 1}}, "no padding"),
        ({"batch.pad": {"text": 0.5}}, "int64, cannot hold"),
    ],
)
def test_a_wrong_name_or_value_is_refused_at_the_start(with_columns, overrides, message):
    with pytest.raises(SettingsError, match=message):
        TTSDataset(with_columns, batch_size=2, overrides=overrides)


def test_fields_that_a_conversion_sets_are_stored(few_clips, tmp_path):
    convert(few_clips, out=tmp_path / "out", flags="--set batch.fields=[text]")

    assert next(iter(TTSDataset(tmp_path / "out", batch_size=2))).keys() == {"text", "input_lengths", *ALWAYS}
