"""What changes an utterance on its way: augmentation, the user's hooks, and columns of the user's own."""

import sys

import numpy as np
import pytest
import soundfile
import torch

from tests import oracles
from tests.helpers import Cluster, assert_same_batches, convert, export, rejected
from ttsstream import Hooks, SettingsError, Shapes, StateError, TTSDataset, TTSLoader
from ttsstream.sample_corpus.speech import speak

AUDIO = {"batch.audio": True, "f0.scale": "hz"}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("changes"), np.random.default_rng(0)
    for number in range(12):
        soundfile.write(folder / f"{number}.wav", speak("saaa" * (2 + number % 3), generator, hertz=150), 22050)
    soundfile.write(folder / "hiss.wav", generator.normal(0, 0.05, 20_000), 22050)
    rows = [f"{n}.wav|sa sa|{'ab'[n % 2]}\n" for n in range(12)] + ["hiss.wav|sss|c\n"]
    (folder / "list.txt").write_text("".join(rows))
    (folder / "val.txt").write_text("11.wav\n")
    convert(folder / "list.txt", out=folder / "out", flags=f"--columns audio,text,speaker --val {folder}/val.txt")
    return folder / "out"


def singly(url, overrides=None, **options):
    data = TTSDataset(url, batch_size=1, overrides=AUDIO | (overrides or {}), **options)
    return {batch["keys"][0]: batch for batch in data}


def always(kind, scale):
    return {"augment.changes": [["none", 1, 0], [kind, scale, 1]]}


def measures(batch):
    power = np.abs(np.fft.rfft(batch["audio"][0, 0].numpy())) ** 2
    hertz = np.fft.rfftfreq(batch["audio"].shape[2], 1 / 22050)
    band = (hertz > 400) & (hertz < 2000)
    formant = np.average(hertz[band], weights=power[band])
    return {"pitch": batch["f0"][batch["f0"] > 0].median(), "duration": batch["output_lengths"][0], "formant": formant}


@pytest.mark.parametrize(("kind", "scale"), [("pitch", 1.2), ("duration", 1.3), ("duration", 0.8), ("formant", 1.2)])
def test_a_change_scales_its_own_measure_and_no_other(url, kind, scale):
    old, new = singly(url)["2"], singly(url, always(kind, scale) | {"select.keys": "2"})["2"]

    ratios = {name: float(value / measures(old)[name]) for name, value in measures(new).items()}

    for name, ratio in ratios.items():
        assert ratio == pytest.approx(scale if name == kind else 1, rel=0.07 if name == "formant" else 0.03), name
    assert new["speaker_ids"] == old["speaker_ids"] + 3
    assert new["audio"].abs().max() == pytest.approx(old["audio"].abs().max())
    np.testing.assert_allclose(new["mel"][0], oracles.log_mel(new["audio"][0, 0].numpy(), 22050), atol=5e-3)
    assert new["attn_prior"].shape[1] == new["f0"].shape[1] == new["mel"].shape[2]


def test_changes_are_drawn_by_their_probabilities_alike_on_any_layout(url):
    overrides = {"augment.changes": [["none", 1, 0.5], ["pitch", 1.5, 0.5]], "augment.random_scale": True}
    overrides |= {"f0.scale": "hz", "select.speakers": ["a", "b"]}

    def draws(epoch, **layout):
        cluster = Cluster(url, overrides=overrides, **layout)
        for loader in cluster.loaders:
            loader.set_epoch(epoch)
        rows = (
            zip(b["keys"], b["speaker_ids"], b["f0"], b["mel"], b["output_lengths"], strict=True)
            for s in cluster.batches()
            for b in s
        )
        return {
            k: (int(s) // 3, float(f[f > 0].median()), m[:, :n].numpy().tobytes()) for r in rows for k, s, f, m, n in r
        }

    epochs = [draws(epoch, batch_size=6) for epoch in range(4)]

    assert draws(1, batch_size=2, world_size=2, num_workers=1) == epochs[1] != epochs[0]
    changed = [hertz / 150 for epoch in epochs for copy, hertz, _ in epoch.values() if copy]
    assert 12 <= len(changed) <= 32 and 0.95 < min(changed) < 1.15 and 1.35 < max(changed) < 1.56


@pytest.mark.parametrize("shapes", [Shapes(), Shapes(max_shapes=2)])
def test_a_longer_clip_stays_within_the_frame_budget(url, shapes):
    data = TTSDataset(url, max_frames=420, overrides=always("duration", 1.5), shapes=shapes)

    assert 300 < max(batch["f0"].numel() for batch in data) <= 420
    with pytest.raises(StateError, match="longest stretch"):
        TTSLoader(TTSDataset(url, max_frames=420, shapes=shapes)).load_state_dict(TTSLoader(data).state_dict())


def test_a_failed_change_gives_the_whole_original_and_is_counted(url):
    loader = TTSLoader(TTSDataset(url, batch_size=1, overrides=AUDIO | always("pitch", 1.2) | {"select.keys": "hiss"}))

    assert_same_batches(list(loader), [singly(url)["hiss"]])
    assert loader.stats()["failed_augmentations"] == 1


def test_held_out_clips_are_never_changed(url):
    assert_same_batches(*(list(singly(url, each, split="val").values()) for each in (always("pitch", 1.2), {})))


def test_a_missing_extra_gives_its_install_command(url, monkeypatch):
    monkeypatch.setitem(sys.modules, "parselmouth", None)

    with pytest.raises(SettingsError, match=r"pip install 'ttsstream\[augment\]'"):
        singly(url, always("pitch", 1.2))


def test_hooks_change_the_audio_and_the_mel_with_seeded_draws(url):
    hooks = Hooks(audio=lambda audio: audio.mul_(0.5).numpy(), mel=torch.nn.Dropout(0.5))
    old, state = singly(url)["2"], torch.get_rng_state()

    new = singly(url, hooks=hooks)["2"]

    kept = new["mel"] != 0
    assert 0.4 < kept.float().mean() < 0.6 and torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(new["mel"][kept] / 2, old["mel"][kept] + np.log(0.5), atol=1e-3, rtol=0)
    torch.testing.assert_close(new["energy_avg"], old["energy_avg"] + np.log(0.5) / 20, atol=1e-4, rtol=0)
    assert torch.equal(new["f0"], old["f0"]) and torch.equal(new["mel"], singly(url, hooks=hooks)["2"]["mel"])


def test_a_hook_may_fill_one_buffer_again_and_again(url):
    buffer, options = torch.empty(10**6), {"batch_size": 4, "overrides": {"batch.fields": ["audio"]}}
    reusing = Hooks(audio=lambda audio: buffer[: len(audio)].copy_(audio))

    batches = list(TTSDataset(url, hooks=reusing, **options))

    assert_same_batches(batches, list(TTSDataset(url, hooks=Hooks(audio=torch.clone), **options)))


@pytest.mark.parametrize(
    "hooks",
    [
        Hooks(audio=lambda audio: audio[::2]),
        Hooks(audio=lambda audio: audio[::2].repeat(3)[: len(audio)], track_f0=True),
    ],
)
def test_f0_follows_a_hook_that_changes_it(url, hooks):
    assert measures(singly(url, {"select.keys": "2"}, hooks=hooks)["2"])["pitch"] == pytest.approx(300, rel=0.05)


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        (Hooks(mel=lambda mel: mel[:, 1:]), "Hooks.mel returned"),
        (Hooks(audio=lambda audio: None), "Hooks.audio returned"),
        (Hooks(audio=lambda audio: audio / 0), "finite"),
        (Hooks(audio=lambda audio: audio.repeat(3)), "has room for"),
    ],
)
def test_a_hooks_wrong_result_is_named(url, hooks, message):
    with pytest.raises(SettingsError, match=message):
        list(TTSDataset(url, max_frames=300, hooks=hooks))


def test_own_columns_reach_the_padded_batch_and_survive_export_and_update(few_clips, tmp_path):
    home, rows, generator = few_clips.parent, [], np.random.default_rng(0)
    codes = [generator.integers(1, 99, (2, 3 + n), np.int16) for n in range(6)]
    for n, row in enumerate(few_clips.read_text().splitlines()):
        np.save(home / f"codes{n}.npy", np.asfortranarray(codes[n]) if n < 5 else np.array([{}]))
        np.save(home / f"voice{n}.npy", np.full(4, n / 2))
        rows.append(f"{row}|codes{n}.npy|voice{n}.npy|calm, 00{n}\n")
    few_clips.write_text("".join(rows))
    flags = "--columns audio,text,speaker,emotion,seconds,codes:npy,speaker_embedding:npy,style:text"
    convert(few_clips, out=tmp_path / "out", flags=flags)
    assert [row["reason"] for row in rejected(tmp_path / "out")] == ["unusable array"]
    np.save(home / "codes1.npy", codes[1] + 1)
    codes[1] += 1
    convert(few_clips, out=tmp_path / "out", flags=f"{flags} --update")
    export(tmp_path / "out", tmp_path / "files", "--as nemo")
    convert(tmp_path / "files/sources.yaml", out=tmp_path / "again")

    for name in ("out", "again"):
        [batch] = TTSDataset(tmp_path / name, batch_size=8)
        assert (batch["codes"].dtype, batch["codes"].shape) == (torch.int64, (5, 2, 7))
        for i, n in enumerate(batch["idx"].tolist()):
            np.testing.assert_array_equal(batch["codes"][i], np.pad(codes[n], [(0, 0), (0, 4 - n)]))
            assert (batch["codes_shape"][i].tolist(), batch["style"][i]) == ([2, 3 + n], f"calm, 00{n}")
            assert batch["speaker_embedding"][i].tolist() == [n / 2] * 4
    assert next(iter(TTSDataset(tmp_path / "out", batch_size=8, layout="fastpitch"))).style == batch["style"]

    np.save(home / "codes5.npy", np.zeros(3))
    assert "codes:npy with 1 axis" in convert(few_clips, out=tmp_path / "out", flags=f"{flags} --update", code=1).stderr
