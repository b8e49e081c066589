"""Batches of text and derived arrays are made a batch at a time. The oracle is the same batch, made row by row."""

import shutil

import pytest

from tests import foreign
from tests.helpers import assert_same_batches, convert, valid_keys
from ttsstream import DataError, Shapes, TTSDataset, TTSLoader
from ttsstream.loading.stream import BatchStream
from ttsstream.loading.token_batches import TokenBatches
from ttsstream_shard import derive

pytestmark = pytest.mark.filterwarnings("ignore:.*is not valid for this recipe")
TOKENS = {"batch.fields": ["text", "codes"]}


def more_columns(utterance):
    return {"pitches": utterance["f0"][::4], "size": len(utterance.audio)}


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokens")
    foreign.emilia(folder / "tars", foreign.clips(folder, 14), tars=2)
    for name, flags in ("packed", ""), ("in place", "--in-place"):
        convert(folder / "tars/*.tar", out=folder / name, flags=flags)
        derive(folder / name, {"codes": foreign.codes}, frame_rates={"codes": 50})
        derive(folder / name, more_columns)
    return {"packed": folder / "packed", "in place": folder / "in place"}


def load(url, overrides, **options):
    loader = TTSLoader(TTSDataset(url, **{"batch_size": 4} | options, overrides=TOKENS | overrides))
    batches, stats = list(loader), loader.stats()
    del stats["wait_seconds"]
    return batches, stats


@pytest.mark.parametrize("kind", ["packed", "in place", "both"])
@pytest.mark.parametrize(
    ("overrides", "options"),
    [
        ({}, {}),
        ({"batch.fields": ["codes"], "batch.length_of": "codes"}, {"batch_size": None, "max_frames": 400}),
        ({"batch.fields": ["text_raw", "codes", "pitches", "size", "output_lengths", "audio_lengths"]}, {}),
        ({"batch.fields": ["text", "codes", "speaker_ids", "language", "speaker_f0_mean"]}, {}),
        ({"batch.pad": {"text": -1, "codes": -100}}, {"shapes": Shapes(token_multiple=16)}),
        ({"text.cleaner": "english", "text.symbols": "fastpitch", "text.prepend_space": True, "text.blanks": True}, {}),
        ({}, {"batch_size": 1, "world_size": 13, "rank": 12}),  # whose last batch is a filler
    ],
)
def test_a_batch_at_a_time_equals_a_row_at_a_time(urls, kind, overrides, options, monkeypatch):
    url = {"a": urls["packed"], "b": urls["in place"]} if kind == "both" else urls[kind]
    with monkeypatch.context() as patch:
        patch.setattr(TokenBatches, "compute", lambda *_: None)
        expected, expected_stats = load(url, overrides, **options)
    monkeypatch.setattr(BatchStream, "_make_from_utterances", None)

    batches, stats = load(url, overrides, **options)

    assert_same_batches(batches, expected)
    assert [getattr(value, "dtype", 0) for value in batches[0].values()] == [
        getattr(value, "dtype", 0) for value in expected[0].values()
    ]
    assert stats == expected_stats


def test_a_damaged_entry_is_skipped_or_named(urls, tmp_path):
    url = shutil.copytree(urls["packed"], tmp_path / "data")
    [sidecar] = url.glob("sides/codes-*")
    data = bytearray(sidecar.read_bytes())
    data[2700] ^= 1
    sidecar.write_bytes(data)

    batches, stats = load(url, {}, on_error="skip")

    assert (len(valid_keys(batches)), stats["skips"]) == (13, 1)
    with pytest.raises(DataError, match="its checksum does not match"):
        load(url, {})
