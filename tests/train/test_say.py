"""Hearing a run: ttsstream-say and TensorBoard."""

import io
import sys
from pathlib import Path

import fsspec
import numpy as np
import pytest
import soundfile
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers import call
from tests.train.runs import checkpoint_path, column, load, train
from tests.train.test_checkpoints import mels
from ttsstream import Frontend
from ttsstream_train import events, say

VOCODERS = """
import torch

def frame_means(mel): return (mel.mean(1) / 100).repeat_interleave(256, dim=1)[:, None]
def loud(mel): return torch.tensor([4.0, -2.0, 1.0])
def stereo(mel): return torch.zeros(2, 100)
def whole_numbers(mel): return torch.ones(100, dtype=torch.int16)
def other_bands(mel): return torch.nn.Conv1d(100, 1, 1)(mel)
"""

FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.fixture(scope="module")
def trained(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    train(corpus.url, folder, "--steps 2")
    return folder


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "my_vocoders.py").write_text(VOCODERS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def spoken(run, flags):
    call(say.app, run, "ha so", "--out", "said/hello.wav", *flags.split())
    return soundfile.read("said/hello.wav")


def test_the_sound_has_the_mel_that_the_model_made(trained, tmp_path):
    [mel] = mels(trained, [{"script": "ha so", "spk_id": "bass", "language": "de_DE"}], tmp_path)

    audio, rate = spoken(trained, "--speaker bass --language de_DE")

    assert (len(audio), rate) == (256 * mel.shape[1], 22050) and audio.any()
    through_mine, _ = spoken(trained, "--speaker bass --vocoder my_vocoders:frame_means")
    np.testing.assert_allclose(through_mine[::256], mel.mean(0) / 100, atol=1 / 32768)
    assert not np.array_equal(spoken(trained, "--speaker alto --vocoder my_vocoders:frame_means")[0], through_mine)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_vocoder_may_be_torchscript_and_what_would_clip_is_turned_down(trained):
    import my_vocoders

    torch.jit.save(torch.jit.trace(my_vocoders.frame_means, torch.zeros(1, 80, 3)), "vocoder.pt")

    traced, plain, loud = (
        spoken(trained, f"--speaker alto --vocoder {name}")[0]
        for name in ("vocoder.pt", "my_vocoders:frame_means", "my_vocoders:loud")
    )

    assert np.array_equal(traced, plain)
    np.testing.assert_allclose(loud, [1, -0.5, 0.25], atol=1e-4)


def test_a_checkpoint_of_the_first_format_can_be_heard():
    speaker = next(iter(load(FORMAT_1, 2)["frontend"]["speaker_ids"]))

    assert spoken(FORMAT_1, f"--speaker {speaker}")[0].any()


@pytest.mark.parametrize(
    ("text", "flags", "code", "message"),
    [
        ("ha", "", 2, "--speaker is missing, and the model has 3. Choose from 'alto'"),
        ("ha", "--speaker Altos", 2, "Did you mean 'alto'"),
        ("ha", "--speaker alto --language fr", 2, "'de_DE', 'en_US'"),
        ("Hello", "--speaker alto", 1, "characters that the corpus never had"),
        (" ", "--speaker alto", 2, "nothing that this model can speak"),
        pytest.param("ha " * 1000, "--speaker alto", 2, "Split it", id="long"),
        ("ha", "--speaker alto --out a.mp3", 2, "ends in .wav"),
        ("ha", "--speaker alto --vocoder hifigan.pt", 2, "no such local file"),
        ("ha", "--speaker alto --vocoder my_vocoders.py", 2, "is no TorchScript file"),
        ("ha", "--speaker alto --vocoder my_vocoders:nothing", 2, "Cannot import"),
        ("ha", "--speaker alto --vocoder my_vocoders:stereo", 2, "returned torch.float32 [2, 100]"),
        ("ha", "--speaker alto --vocoder my_vocoders:whole_numbers", 2, "finite floats"),
        ("ha", "--speaker alto --vocoder my_vocoders:other_bands", 2, "failed on a mel of [1, 80,"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(trained, tmp_path, text, flags, code, message):
    assert message in call(say.app, trained, text, *flags.split(), code=code).output
    assert not list(tmp_path.glob("*.wav"))


def test_without_librosa_the_extra_is_named(trained, monkeypatch):
    monkeypatch.setitem(sys.modules, "librosa", None)

    assert "pip install 'ttsstream[librosa]'" in call(say.app, trained, "ha", code=2).output


def read_events(folder):
    return EventAccumulator(str(folder)).Reload()


def test_tensorboard_shows_each_step_once_after_a_resume(corpus, tmp_path, monkeypatch):
    monkeypatch.delenv("TENSORBOARD")
    train(corpus.url, tmp_path, "--steps 3 --steps-per-checkpoint 2")
    checkpoint_path(tmp_path, 3).unlink()
    train(corpus.url, tmp_path, "--steps 4")

    shown = read_events(tmp_path / "tensorboard")

    for tag, name in ("train/loss", "loss"), ("train/data_wait", "data_wait"), ("val/mel_loss", "val_mel_loss"):
        np.testing.assert_allclose([each.value for each in shown.Scalars(tag)], column(tmp_path, name), rtol=1e-4)
    assert [each.step for each in shown.Scalars("train/loss")] == [1, 2, 3, 4]
    assert sorted(shown.Tags()["images"]) == ["alignment", "mel/spoken", "mel/true"]
    assert [each.step for each in shown.Audio("audio/spoken")] == [2, 4]
    picture, sound = shown.Images("mel/true")[0], shown.Audio("audio/true")[0]
    audio, rate = soundfile.read(io.BytesIO(sound.encoded_audio_string), dtype="float32")
    mel = Frontend.from_state_dict(load(tmp_path, 4)["frontend"]).mel(torch.tensor(audio[:-1]))
    assert (picture.height, picture.width, rate) == (*mel.shape, 22050) and audio.std() > 0.01


def test_events_reach_a_bucket_in_files_of_a_bounded_size(corpus, s3, tmp_path, monkeypatch):
    monkeypatch.setattr(events, "FILE_BYTES", 1000)
    train(corpus.url, f"{s3}/events", "--steps 5 --tensorboard")

    fsspec.filesystem("s3", skip_instance_cache=True).get(
        f"{s3}/events/tensorboard/", f"{tmp_path}/copy/", recursive=True
    )

    shown = read_events(tmp_path / "copy")
    assert [each.step for each in shown.Scalars("train/loss")] == [1, 2, 3, 4, 5] and shown.Audio("audio/spoken")
    assert len(list(tmp_path.glob("copy/*"))) > 1


def test_a_run_in_a_bucket_speaks_into_a_bucket(trained, s3):
    bucket = fsspec.filesystem("s3", skip_instance_cache=True)
    bucket.put(str(checkpoint_path(trained, 2)), f"{s3}/speaks/checkpoints/step-00000002.pt")

    call(say.app, f"{s3}/speaks", "ha so", "--speaker", "alto", "--out", f"{s3}/speaks/hello.wav")

    assert np.array_equal(
        soundfile.read(bucket.open(f"{s3}/speaks/hello.wav"))[0], spoken(trained, "--speaker alto")[0]
    )


def test_a_mel_that_is_far_too_loud_neither_ends_a_run_nor_its_speaking(corpus, trained, tmp_path):
    saved = load(trained, 2)
    saved["weights"]["to_mel.bias"] += 1000
    torch.save(saved, "loud.pt")

    train(corpus.url, tmp_path / "run", "--steps 1 --init-from loud.pt --tensorboard")

    assert spoken(tmp_path / "run", "--speaker alto")[0].any()


def test_tensorboard_without_pillow_is_not_the_extra(corpus, tmp_path, monkeypatch):
    monkeypatch.delenv("TENSORBOARD")
    for name in ("PIL", "PIL.Image", "matplotlib.figure"):
        monkeypatch.setitem(sys.modules, name, None)

    train(corpus.url, tmp_path, "--steps 1")

    assert not (tmp_path / "tensorboard").exists()
    assert "pip install 'ttsstream[tensorboard]'" in train(corpus.url, tmp_path, "--steps 2 --tensorboard", code=2)
