"""An array column follows every cut of its audio, or the batch is refused."""

import numpy as np
import pytest
import torch

from tests.defaults.corpora import rows, voice
from ttsstream import Hooks, SettingsError, TTSDataset, TTSLoader
from ttsstream_shard import convert, derive

RATE, HOP = 24000, 256
HOPS = {"codes": 320, "units": 480, "slow": 1920, "odd": 1001}
SECONDS = (0.2, 1.0, 1.3, 1.7)
SEGMENT = 7680


def first_samples(hop):
    """Return a column whose every frame says at which sample it starts."""
    return lambda utterance: np.stack([np.arange(0, len(utterance.audio), hop, dtype=np.int32)] * 2)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    url = tmp_path_factory.mktemp("cuts") / "data"
    clips = [voice(number, 150, seconds, RATE) for number, seconds in enumerate(SECONDS)]
    listed = [{"id": f"c{n}", "audio": clip, "sample_rate": RATE, "text": "a ha"} for n, clip in enumerate(clips)]
    convert(listed, url, overrides={"audio.sample_rate": RATE})
    columns = {name: first_samples(hop) for name, hop in HOPS.items()}
    columns["predicted"] = lambda utterance: utterance["mel"]
    columns["embedding"] = lambda utterance: np.ones(5, np.float32)
    columns["words"] = lambda utterance: np.ones(len(utterance.audio) // 4000, np.int16)
    derive(url, columns, frame_rates={name: RATE / hop for name, hop in HOPS.items()} | {"predicted": RATE / HOP})
    return url


def segments(url, *fields, seed=0, options=None, **overrides):
    overrides = {"segment.samples": SEGMENT, "batch.fields": ["segment_start", *fields], **overrides}
    return TTSDataset(url, batch_size=4, seed=seed, overrides=overrides, **(options or {}))


def long_rows(batch):
    return [row for row, key in enumerate(batch["keys"]) if key != "c0"]


@pytest.mark.parametrize("features", ["host", "device"])
def test_a_segment_has_its_own_frames_of_each_column(url, features):
    starts = set()
    for seed in range(4):
        [batch] = TTSLoader(segments(url, "audio", "codes", "units", seed=seed, options={"features": features}))
        for row in long_rows(batch):
            start = int(batch["segment_start"][row])
            starts.add(start)
            assert batch["codes"][row, 1].tolist() == list(range(start, start + SEGMENT, 320))
            assert batch["units"][row, 1].tolist() == list(range(start, start + SEGMENT, 480))
    assert len(starts) > 4


def test_stored_f0_shares_the_frames_too(url):
    [batch] = segments(url, "f0", "codes")

    assert (batch["segment_start"] % 1280 == 0).all()
    assert batch["segment_start"].any()


def test_a_predicted_mel_lines_up_with_the_segments_own(url):
    [batch] = segments(url, "mel", "predicted")

    long, inner = long_rows(batch), slice(2, -2)  # the segment's edges are padded anew
    assert batch["predicted"].shape == batch["mel"].shape
    assert torch.allclose(batch["predicted"][long, :, inner], batch["mel"][long, :, inner], atol=1e-3)


@pytest.mark.parametrize(
    ("short", "expected"),
    [("zeros", range(0, 4800, 320)), ("keep", range(0, 4800, 320)), ("repeat", [*range(0, 4800, 320)] * 2)],
)
def test_a_short_clip_has_the_frames_of_its_audio(url, short, expected):
    [batch] = segments(url, "audio", "codes", **{"segment.short": short, "select.keys": ["c0"]})

    assert batch["codes"][0, 0].tolist() == list(expected)[: SEGMENT // 320]


def test_a_cropped_reference_has_its_own_frames_and_no_audio_is_read(url):
    overrides = {
        "batch.fields": ["codes"],
        "reference.fields": ["codes", "segment_start"],
        "reference.max_seconds": 0.4,
    }
    loader = TTSLoader(TTSDataset(url, batch_size=3, overrides=overrides | {"select.min_seconds": 0.5}))

    [batch] = loader

    starts = batch["reference_segment_start"].tolist()
    assert batch["reference_codes"][:, 0].tolist() == [list(range(start, start + 9600, 320)) for start in starts]
    assert loader.stats()["bytes"] < RATE  # half a second of audio


def test_a_feature_of_the_users_gets_the_column_cut(url):
    hooks = Hooks(features={"first": lambda utterance: utterance["codes"][0, 0]})
    data = segments(url, "first", "f0", "codes", options={"hooks": hooks})

    [batch] = data

    assert batch["first"].equal(batch["segment_start"])


def test_frames_that_start_together_too_seldom_are_refused(url):
    assert next(iter(segments(url, "slow", "f0")))["slow"].shape == (4, 2, 4)
    with pytest.raises(SettingsError, match=r"codes at 75 Hz and odd at 23\.976 Hz start together only every 13\.35 s"):
        segments(url, "codes", "odd")


def test_an_array_of_varying_length_needs_a_declaration_and_one_of_one_shape_does_not(url):
    assert next(iter(segments(url, "mel", "embedding")))["embedding"].shape == (4, 5)
    with pytest.raises(SettingsError, match=r"'words' has no frame rate.*--frame-rate words=75"):
        segments(url, "mel", "words")


@pytest.mark.parametrize("column", ["codes", "words"])
def test_no_array_along_time_goes_with_a_change_of_speed(url, column):
    overrides = {"augment.changes": [["none", 1, 0.5], ["duration", 1.2, 0.5]], "batch.fields": ["mel", column]}

    with pytest.raises(SettingsError, match=f"'{column}', which cannot follow a change of duration"):
        TTSDataset(url, batch_size=2, overrides=overrides)


@pytest.mark.parametrize("column", ["codes", "words"])
def test_no_array_along_time_goes_with_a_hook_that_changes_the_length(url, column):
    hooks = Hooks(audio=lambda audio: audio[::2])
    data = TTSDataset(url, batch_size=2, hooks=hooks, overrides={"batch.fields": ["mel", column]})

    with pytest.raises(SettingsError, match=f"'{column}' would not line up"):
        next(iter(data))


def test_a_state_is_refused_where_segments_would_start_elsewhere(url):
    state = TTSLoader(segments(url, "codes")).state_dict()

    with pytest.raises(SettingsError, match="was every 320"):
        TTSLoader(segments(url, "units")).load_state_dict(state)


@pytest.mark.parametrize("length", ["audio_lengths", "output_lengths"])
def test_a_value_that_was_made_from_a_length_goes_when_the_audio_changes(tmp_path, length):
    convert(rows(2), tmp_path)
    derive(tmp_path, {"size": lambda utterance: utterance[length]})

    convert(rows(1, seconds=1.0), tmp_path, update=True, corpus="rows")

    data = TTSDataset(tmp_path, batch_size=1, overrides={"batch.fields": ["text"]})
    assert data.catalog["has_size"].to_pylist() == [False, True]
