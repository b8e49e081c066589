"""A model gets its own features, and loses no utterance that it could use."""

import numpy as np
import pytest
import soundfile

from tests import helpers
from tests.defaults.corpora import rows, sample, voice
from tests.helpers import cases_of, catalog, export, run, valid_keys
from ttsstream import DataError, SettingsError, Stages, TTSDataset
from ttsstream.recipe.load import PRESETS, configured
from ttsstream_shard import convert, derive

INSIST = {"audio.resample_again": True}


@pytest.fixture(scope="module")
def resampled(tmp_path_factory):
    url = tmp_path_factory.mktemp("resampled")
    convert(rows(2, rate=24000), url, config="default")
    derive(url, {"codes": lambda utterance: np.zeros(3, np.int16)})
    return url


def test_a_default_conversion_keeps_each_rate_so_that_every_recipe_gets_the_recordings_mel(tmp_path):
    clips = rows(1, rate=24000) + rows(1, "d", rate=44100) + rows(1, "e")
    convert(clips, tmp_path / "any")
    convert(clips, tmp_path / "f5", config="f5")

    default = TTSDataset(tmp_path / "any", batch_size=1)
    got, right = (TTSDataset(tmp_path / name, config="f5", batch_size=1) for name in ("any", "f5"))

    assert [default.utterance(key).audio.shape for key in ("c0", "d0", "e0")] == [(6615,)] * 3
    assert np.array_equal(got.utterance("c0")["mel"], right.utterance("c0")["mel"])
    assert np.abs(got.utterance("d0")["mel"] - right.utterance("d0")["mel"]).mean(axis=1).max() < 0.02


def test_clips_at_the_rate_to_load_at_stay_16_bit_on_the_way_to_a_device(tmp_path):
    convert(rows(2), tmp_path)

    batch = next(iter(TTSDataset(tmp_path, batch_size=2, features="device")))

    assert [value.element_size() for value in batch.values() if getattr(value, "shape", (0,))[-1] > 6000] == [2]


def test_a_fastpitch_export_has_the_recipes_rate(tmp_path):
    convert(rows(1, rate=48000), tmp_path / "data")

    export(tmp_path / "data", tmp_path / "out", "--as fastpitch")

    assert soundfile.info(tmp_path / "out/wavs/c0.wav").samplerate == 22050


@pytest.mark.parametrize("overrides", [{"audio.sample_rate": 24000}, {"audio.resampler": "sinc"}])
def test_resampled_audio_is_refused_for_a_higher_rate_or_another_resampler_unless_the_user_insists(
    resampled, overrides
):
    for url in resampled, {"a": resampled}:
        with pytest.raises(SettingsError, match=r"resampled clips to 22,050 Hz with soxr.*audio\.resample_again"):
            TTSDataset(url, batch_size=2, overrides=overrides)

    assert len(valid_keys(TTSDataset(resampled, batch_size=2, overrides=overrides | INSIST))) == 2
    assert TTSDataset(resampled, batch_size=2, overrides=overrides | {"batch.fields": ["codes"]}).num_utterances == 2


def test_a_lower_rate_is_taken_and_so_is_any_recipe_if_nothing_was_resampled(resampled, tmp_path):
    convert(rows(2), tmp_path, config="default")

    assert TTSDataset(resampled, config="radmmm-16k", batch_size=2).num_utterances == 2
    assert TTSDataset(tmp_path, config="f5", batch_size=2).num_utterances == 2


def test_no_command_resamples_twice_unasked_and_a_copy_remembers(resampled, tmp_path):
    assert "resampled clips" in run("ttsstream", "show", resampled, "--config", "f5", "--out", tmp_path, code=2).stderr
    with pytest.raises(SettingsError, match="resampled clips"):
        derive(resampled, {"peak": lambda utterance: utterance.audio.max()}, config="f5")
    assert "resampled clips" in helpers.convert(resampled, out=tmp_path, flags="--config f5", code=2).stderr

    helpers.convert(resampled, out=tmp_path, flags="--config f5 --set audio.resample_again=true")

    with pytest.raises(SettingsError, match="to 22,050 Hz with soxr"):
        TTSDataset(tmp_path, batch_size=2)


@pytest.mark.parametrize("hertz", [55, 72])
def test_a_deep_voice_gets_its_own_f0(tmp_path, hertz):
    convert(rows(1, hertz=hertz, seconds=1), tmp_path)

    [batch] = TTSDataset(tmp_path, batch_size=1, overrides={"f0.scale": "hz"})

    assert ((batch["f0"] - hertz).abs() < 2).float().mean() > 0.9


def test_the_models_presets_keep_their_ranges():
    lowest = {name: round(configured(name).f0.fmin) for name in PRESETS}

    assert {name: hertz for name, hertz in lowest.items() if hertz != 80} == {
        "default": 50,
        "fastpitch": 65,
        "fastpitch-44k": 65,
        "nemo": 60,
        "nemo-44k": 60,
    }


def test_a_dataset_gets_the_level_and_the_tracker_of_the_model_that_it_fine_tunes(tmp_path):
    convert(rows(1, speaker="ann"), tmp_path / "old", overrides={"audio.peak": 0.5, "f0.fmin": 80, "f0.flavor": "0.9"})
    convert(rows(1, speaker="ann"), tmp_path / "new")
    old = TTSDataset(tmp_path / "old", batch_size=1)

    helpers.assert_same_batches(list(TTSDataset(tmp_path / "new", batch_size=1, frontend=old.frontend)), list(old))


def test_a_stream_and_a_frontend_refuse_a_text_that_the_table_lacks_most_of():
    stages = Stages(overrides={"text.symbols": "fastpitch"})

    with pytest.raises(DataError, match="lacks most of the text"):
        stages.featurize(sample("a", voice(0), text="Привет, как дела?"))
    with pytest.raises(DataError, match="lacks most of the text"):
        stages.frontend.encode("Привет, как дела?")


@pytest.fixture(scope="module")
def wordy(tmp_path_factory):
    """At a hop of 1,024 each clip has 7 frames. One text has 4 letters, and the other 15 in 4 words."""
    url, long_frames = tmp_path_factory.mktemp("wordy"), {"mel.hop_length": 1024}
    summary = convert(rows(1) + rows(1, "wordy", text="aha aha aha aha"), url, overrides=long_frames)
    assert cases_of("more tokens than frames", summary) == 1
    assert len(catalog(url)) == 2
    return url


def word_lengths(text):
    return [len(word) for word in text.split()]


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({}, 1),
        ({"layout": "vits"}, 1),
        ({"layout": "fastpitch", "overrides": {"prior.kind": "none"}}, 1),
        ({"tokenizer": str.encode}, 1),
        ({"tokenizer": word_lengths}, 2),
        ({"overrides": {"batch.fields": ["text", "audio"]}}, 2),
        ({"overrides": {"batch.fields": ["mel"]}}, 2),
        ({"overrides": {"prior.kind": "none"}}, 2),
        ({"layout": "f5"}, 2),
    ],
)
def test_more_tokens_than_frames_leave_an_utterance_out_only_where_they_are_aligned(wordy, options, count):
    assert len(list(TTSDataset(wordy, batch_size=1, **options))) == count


def test_mixing_letters_in_never_makes_a_text_too_long_to_align(tmp_path):
    overrides = {"text.cleaner": "english", "text.phonemes": "arpabet", "text.phoneme_share": 0, "mel.hop_length": 1024}
    convert(rows(1, text="thought thought"), tmp_path, overrides=overrides)

    [batch] = TTSDataset(tmp_path, batch_size=1)

    assert batch["input_lengths"] == batch["output_lengths"] == 7


def test_a_text_that_only_a_tokenizer_makes_too_long_to_align_is_named(wordy):
    with pytest.raises(DataError, match="gives c0 12 tokens, more than its 7 frames"):
        list(TTSDataset(wordy, batch_size=1, tokenizer=lambda text: text.encode() * 3))


def test_an_export_remembers_that_its_clips_were_resampled(resampled, tmp_path):
    export(resampled, tmp_path / "export")
    helpers.convert(tmp_path / "export/sources.yaml", out=tmp_path / "again")

    with pytest.raises(SettingsError, match="resampled clips"):
        TTSDataset(tmp_path / "again", config="f5", batch_size=2)
