import pytest

from tests.helpers import run, valid_keys
from tests.tokens import convert_tokens, token_rows
from ttsstream import Hooks, SettingsError, TTSDataset


@pytest.mark.parametrize(
    "options",
    [
        {"overrides": {"batch.fields": ["mel"]}},
        {"overrides": {"batch.fields": ["speaker_f0_mean"]}},
        {"overrides": {"batch.audio": True}},
        {"overrides": {"reference.fields": ["audio"]}},
        {"overrides": {"augment.changes": [["none", 1, 1], ["speed", 1.1, 1]], "batch.fields": ["text"]}},
        {"layout": "vocos"},
        {"hooks": Hooks(audio=abs)},
    ],
)
def test_rows_without_audio_refuse_a_batch_that_needs_it(tokens, options):
    with pytest.raises(SettingsError, match=r"needs audio, and \S+ was converted with --no-audio"):
        TTSDataset(tokens, batch_size=2, **options)


def test_a_mix_with_some_audio_must_name_its_fields(tokens, corpus):
    with pytest.raises(SettingsError, match="--no-audio"):
        TTSDataset([corpus.url, tokens], batch_size=2)
    data = TTSDataset([corpus.url, tokens], batch_size=64, overrides={"batch.fields": ["text"]})
    assert len(valid_keys(data)) == 400 + len(corpus.keys_where())


def test_rows_without_a_duration_refuse_a_bound_in_seconds(tmp_path):
    url = convert_tokens(tmp_path, token_rows(4), frame_rates=None)
    assert "talk0003" in run("ttsstream", "plan", url, "--batch-size", 4, "--step", 0).stdout
    with pytest.raises(SettingsError, match="neither audio nor a duration"):
        TTSDataset(url, batch_size=2, overrides={"select.max_seconds": 3})
