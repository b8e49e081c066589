from collections import Counter

import numpy as np
import pytest

from tests.helpers import convert, run, valid_keys
from tests.tokens import convert_tokens, token_rows
from ttsstream import Hooks, SettingsError, Shapes, TTSDataset
from ttsstream_shard import derive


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
    with pytest.raises(SettingsError, match="max_frames counts mel frames"):
        TTSDataset(url, max_frames=1000)


def test_labels_are_padded_with_what_a_loss_ignores_and_stay_as_long_as_their_inputs(tmp_path):
    rows = [{"input_ids": list(range(1, n)), "labels": list(range(1, n))} for n in (4, 8)]
    url = convert_tokens(tmp_path, rows, columns=["input_ids:npy", "labels:npy"], frame_rates=None)
    options = {"shapes": Shapes(frame_multiple=8), "overrides": {"batch.length_of": "input_ids"}}
    [batch] = TTSDataset(url, batch_size=2, **options)
    assert batch["labels"].shape == (2, 8) and (batch["labels"] == -100).equal(batch["input_ids"] == 0)


def test_one_recording_with_two_spellings_stays_in_one_split(tmp_path):
    rows = [
        row | {"id": row["id"] + mark, "text_ids": ids}
        for row in token_rows(30)
        for mark, ids in [("a", [1]), ("b", [2])]
    ]
    catalog = TTSDataset(convert_tokens(tmp_path, rows, val=0.3), split="val", batch_size=1).catalog
    assert set(Counter(key[:-1] for key in catalog["key"].to_pylist()).values()) == {2}


def test_a_copy_drops_the_settings_that_need_audio(few_clips, tmp_path):
    convert(
        few_clips, out=tmp_path / "audio", flags="--config hifigan --set augment.changes=[[none,1,1],[speed,1.1,1]]"
    )
    derive(tmp_path / "audio", {"codes": lambda utterance: np.arange(3 + utterance["idx"])})
    convert(tmp_path / "audio", out=tmp_path / "tokens", flags="--no-audio")
    assert next(iter(TTSDataset(tmp_path / "tokens", batch_size=6)))["codes"].shape == (6, 8)
