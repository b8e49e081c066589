"""`features="device"` and DeviceFeatures, against the host path: on the CPU, and on a GPU where there is one."""

import copy
import pickle
from itertools import islice

import numpy as np
import pytest
import soundfile
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

from tests.helpers import convert
from ttsstream import DeviceFeatures, Hooks, SettingsError, Shapes, TTSDataset
from ttsstream.sample_corpus.speech import write_corpus

GPU = pytest.param("cuda", marks=pytest.mark.gpu)
# The logarithm magnifies float32's rounding in the quietest bands.
TOLERANCES = {"mel": 5e-3, "energy_avg": 1e-3, "energy": 1e-3, "attn_prior": 2e-6, "align_prior_matrix": 2e-6}
CHOICES = {
    "mel.padding": ["reflect", "zeros"],
    "mel.window": ["periodic", "symmetric"],
    "mel.win_length": [1024, 800],
    "mel.fmax": [8000, None],
    "mel.scale": ["slaney", "htk"],
    "mel.norm": ["slaney", "none"],
    "mel.power": [1, 2],
    "mel.compression": ["log", "log1p", "none"],
    "f0.scale": ["log", "hz", "standard", "none"],
    "f0.statistics": ["speaker", "dataset"],
    "f0.distance_transform": [False, True],
    "energy.kind": ["scaled_mean", "mean", "norm", "none"],
    "prior.kind": ["exact", "radmmm", "fastpitch", "none"],
    "prior.scaling": [0.05, 1, 1e-4, 1e3],
    "batch.audio": [False, True],
    "text.bos_eos": [False, True],
}


def entries(batch):
    return batch if isinstance(batch, dict) else batch._asdict() | batch.audiopaths.more


def assert_like_host(url, *, device="cpu", real_only=None, batches=None, **options):
    options = {"batch_size": 5, "split": "all"} | options
    host, raw = TTSDataset(url, **options), TTSDataset(url, features="device", **options)
    finish = DeviceFeatures(raw, real_only=real_only).to(device)
    pairs = [(host.largest_batch(), raw.largest_batch()), *islice(zip(host, raw, strict=True), batches)]
    for expected, batch in pairs:
        made = finish(batch)
        assert isinstance(expected, type(made)) and entries(made).keys() == entries(expected).keys()
        for name, wanted in entries(expected).items():
            value = entries(made)[name]
            if not torch.is_tensor(wanted):
                assert value == wanted, name
                continue
            assert value.device.type == device and value.is_contiguous(), name
            atol = TOLERANCES.get(name, 1e-5)
            torch.testing.assert_close(value.cpu(), wanted, atol=atol, rtol=1e-5, msg=f"{name}: {{}}".format)
            lengths = entries(expected).get("output_lengths", ())
            if name in ("mel", "f0", "pitch", "energy_avg", "energy"):
                assert not any(row[..., length:].any() for row, length in zip(value, lengths, strict=False)), name
            if name == "attn_prior":
                assert not any(row[length:].any() for row, length in zip(value, lengths, strict=True))


@pytest.fixture(scope="module", params=["radmmm-16k", "fastpitch", "nemo-44k"])
def preset(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    convert(
        write_corpus(folder / "list.txt", 7, syllables=(2, 9)), out=folder / "out", flags=f"--config {request.param}"
    )
    return folder / "out"


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("real_only", [False, True])
@pytest.mark.parametrize("layout", ["radmmm", "fastpitch", "nemo"])
def test_every_preset_and_layout_gives_the_hosts_batch(preset, layout, real_only, device):
    assert_like_host(preset, layout=layout, real_only=real_only, device=device)


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize(("prior", "real_only"), [("exact", False), ("radmmm", True), ("fastpitch", False)])
def test_real_speech_gives_the_hosts_batch(ljspeech, prior, real_only, device):
    assert_like_host(ljspeech.url, overrides={"prior.kind": prior}, real_only=real_only, device=device, batch_size=8)


@pytest.fixture(scope="module")
def odd_clips(tmp_path_factory):
    """Silence, noise, one token, and lengths on and just off a multiple of the hop; with columns of the user's."""
    folder, noise = tmp_path_factory.mktemp("odd"), np.random.default_rng(0).uniform(-1, 1, 29000)
    soundfile.write(folder / "0.wav", noise[:1024] * 1e-3, 22050)
    soundfile.write(folder / "1.wav", noise[:5120], 22050)
    soundfile.write(folder / "2.wav", np.r_[np.zeros(3000), noise[:2119]], 22050)
    for n, hertz, samples in (3, 80, 11025), (4, 300, 29000):  # a pure tone would leave only rounding in most bands
        tone = 0.3 * np.sin(2 * np.pi * hertz * np.arange(samples) / 22050)
        soundfile.write(folder / f"{n}.wav", tone + 1e-3 * noise[:samples], 22050)
    for n in range(5):
        np.save(folder / f"{n}.npy", np.arange(n + 1))
    texts = ["a", "ab", "abc def", "a tone", "a longer tone with many more tokens"]
    (folder / "list.txt").write_text("".join(f"{n}.wav|{text}|s{n % 2}|calm|{n}.npy\n" for n, text in enumerate(texts)))
    flags = "--columns audio,text,speaker,style:text,codes:npy --set audio.rms_db=-20 --strict"
    convert(folder / "list.txt", out=folder / "out", flags=flags)
    return folder / "out"


@pytest.mark.parametrize("seed", range(16))
def test_any_recipe_gives_the_hosts_batch(odd_clips, seed, tmp_path):
    draw = np.random.default_rng(seed)
    overrides = {key: choices[draw.integers(len(choices))] for key, choices in CHOICES.items()}
    figures = '{"f0_mean": 150, "f0_std": 20, "log_f0_mean": 5, "log_f0_std": 1, "energy_mean": 1, "energy_std": %d}'
    (tmp_path / "stats.json").write_text(f'{{"s0": {figures % 0}, "s1": {figures % 3}}}')
    overrides |= {"speakers.stats": tmp_path / "stats.json", "energy.standardize": seed % 2 == 0}
    shapes = [Shapes(), Shapes(frame_multiple=64, token_multiple=16), Shapes(max_shapes=2)][seed % 3]
    layout = ["radmmm", "fastpitch", "nemo"][draw.integers(3)]
    assert_like_host(odd_clips, overrides=overrides, shapes=shapes, layout=layout, batch_size=3, real_only=seed >= 8)


@pytest.mark.parametrize(
    "options",
    [
        {"overrides": {"augment.changes": [["none", 1, 0.3], ["duration", 1.2, 0.7]]}, "layout": "nemo"},
        {"hooks": Hooks(audio=lambda audio: audio * torch.rand(())), "tokenizer": str.encode},
        {"hooks": Hooks(audio=lambda audio: audio[2000:2300])},  # shorter than its own reflection
    ],
)
def test_audio_that_the_host_changes_gives_the_hosts_batch(corpus, options):
    assert_like_host(corpus.url, batches=1, **options)


def test_the_host_sends_int16_and_no_features_in_fixed_shapes(corpus):
    data = TTSDataset(corpus.url, batch_size=8, features="device", shapes=Shapes(max_shapes=3))
    batches = list(data)

    assert not any({"mel", "attn_prior", "f0"} & batch.keys() for batch in batches)
    assert {batch["audio"].dtype for batch in batches} == {torch.int16}
    shapes = {(*batch["audio"].shape, batch["text"].shape[1]) for batch in batches}
    assert shapes <= {(rows, frames * 256 - 1, tokens) for rows, frames, tokens in data.batch_shapes}


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_noise_has_its_level_and_follows_the_utterance_and_the_epoch(corpus, device):
    def mels(noise, batch_size, epoch=0):
        overrides = {"mel.noise": noise, "select.limit": 6}
        data = TTSDataset(corpus.url, batch_size=batch_size, features="device", overrides=overrides)
        data.set_epoch(epoch)
        batches = list(map(finish, data))
        assert not any(b["mel"][i, :, n:].any() for b in batches for i, n in enumerate(b["output_lengths"]))
        rows = {key: b["mel"][i, :, : b["output_lengths"][i]] for b in batches for i, key in enumerate(b["keys"])}
        return torch.cat([rows[key] for key in sorted(rows)], dim=1)

    finish = DeviceFeatures(TTSDataset(corpus.url, batch_size=1, features="device")).to(device)
    state, noisy = torch.get_rng_state(), mels(0.5, 6)

    assert float((noisy - mels(0, 6)).std()) == pytest.approx(0.5, rel=0.05)
    torch.testing.assert_close(mels(0.5, 2), noisy, atol=5e-3, rtol=0)
    assert float((mels(0.5, 6, epoch=1) - noisy).std()) > 0.6
    assert torch.equal(torch.get_rng_state(), state)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.types, self.names, self.precisions = set(), set(), set()

    def __torch_dispatch__(self, operation, _types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        self.types |= {value.dtype for value in tree_flatten((arguments, result))[0] if torch.is_tensor(value)}
        self.names.add(operation.overloadpacket.__name__)
        if operation.overloadpacket.__name__ in ("mm", "bmm") and hasattr(torch.backends, "fp32_precision"):
            self.precisions.add(torch.backends.cuda.matmul.fp32_precision)
        return result


def hardest(corpus, prior="exact", **options):
    overrides = {"prior.kind": prior, "f0.distance_transform": True, "energy.standardize": True}
    return TTSDataset(corpus.url, batch_size=3, features="device", overrides=overrides, **options)


@pytest.mark.parametrize("prior", ["exact", "radmmm", "fastpitch"])
@pytest.mark.parametrize("layout", ["radmmm", "fastpitch", "nemo"])
def test_another_device_gets_real_float32_operations_and_no_request_for_a_value(corpus, prior, layout):
    """The meta device holds no values, so whatever would wait for one raises."""
    data = hardest(corpus, prior, layout=layout)
    batch = next(iter(data))
    with Operations() as seen:
        made = DeviceFeatures(data).to("meta")(batch)

    assert all(value.is_meta for value in entries(made).values() if torch.is_tensor(value))
    assert seen.types <= {torch.float32, torch.int16, torch.int32, torch.int64, torch.bool}
    assert not [name for name in seen.names if "fft" in name or "gamma" in name]


@pytest.mark.parametrize("device", [GPU])
@pytest.mark.parametrize("prior", ["exact", "fastpitch"])
def test_a_gpu_is_never_waited_for(corpus, prior, device):
    data = hardest(corpus, prior)
    finish, batch = DeviceFeatures(data).to(device), next(iter(data))
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert finish(batch)["mel"].is_cuda
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("real_only", [False, True])
def test_a_trainers_low_precision_does_not_reach_the_features(corpus, real_only, device):
    data = hardest(corpus)
    batch, model = next(iter(data)), torch.nn.Sequential(DeviceFeatures(data, real_only=real_only)).to(device)
    expected = model(batch)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device, torch.bfloat16), Operations() as seen:
            made = pickle.loads(pickle.dumps(copy.deepcopy(model))).bfloat16()(batch)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")

    assert "tf32" not in seen.precisions and not model.state_dict() and not list(model.buffers())
    for name in ("mel", "energy_avg", "f0", "attn_prior"):
        torch.testing.assert_close(made[name], expected[name], atol=0, rtol=0)


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs torch 2.9")
def test_nor_does_tf32_that_the_backends_inherit(corpus):
    data, matmul = hardest(corpus), torch.backends.cuda.matmul
    matmul.fp32_precision, torch.backends.fp32_precision = "none", "tf32"
    try:
        with Operations() as seen:
            DeviceFeatures(data)(next(iter(data)))
        assert (seen.precisions, matmul.fp32_precision) == ({"ieee"}, "tf32")
    finally:
        torch.backends.fp32_precision = "none"
    assert matmul.fp32_precision == "none"


def test_mistakes_are_explained(corpus):
    data = hardest(corpus)
    finish, batch = DeviceFeatures(data), next(iter(data))
    mistakes = {
        "Did you mean 'device'": lambda: TTSDataset(corpus.url, batch_size=1, features="devcie"),
        "Hooks.mel runs in the loader": lambda: hardest(corpus, hooks=Hooks(mel=abs)),
        "Give it a TTSDataset": lambda: DeviceFeatures(TTSDataset(corpus.url, batch_size=1)),
        "finished already": lambda: finish(finish(batch)),
        "other features": lambda: finish(next(iter(hardest(corpus, "radmmm")))),
        "cast to torch.float16": lambda: finish(batch | {"_gain": batch["_gain"].half()}),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(SettingsError, match=message):
            mistake()
