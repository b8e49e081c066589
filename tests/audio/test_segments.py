"""Segments and reference clips, and the guarantees of an epoch under both."""

import io
import logging
from collections import Counter

import numpy as np
import pytest
import soundfile
import torch

from tests import oracles
from tests.helpers import Cluster, assert_same_batches, convert, manifest, stored_pitch
from ttsstream import DataError, DeviceFeatures, Hooks, SettingsError, Shapes, Storage, TTSDataset, TTSLoader

SEGMENTS = {"segment.samples": 4096, "batch.fields": ["audio", "segment_start"]}
REFERENCES = {"reference.fields": ["audio", "segment_start"], "reference.max_seconds": 0.2, "batch.fields": ["text"]}


def clip(corpus, key):
    return soundfile.read(io.BytesIO(corpus.samples[key]["wav"]), dtype="float32")[0]


def rows(batches):
    return [
        {name: value[row] for name, value in batch.items() if value is not None}
        for batch in batches
        for row in range(len(batch["keys"]))
        if batch["valid"][row]
    ]


def drawn(micro_steps):
    """Each step's rows, with all that was drawn for them."""

    def draws(row):
        audio = row["audio"] if "audio" in row else row["reference_audio"][:, : row["reference_audio_lengths"]]
        return row["keys"], row.get("reference_keys"), float(audio.double().sum())

    return [sorted(map(draws, rows(batches))) for batches in micro_steps]


@pytest.mark.parametrize("overrides", [SEGMENTS, REFERENCES], ids=["segments", "references"])
class TestGuarantees:
    def test_any_world_size_has_a_true_epoch_in_equal_steps_with_the_same_draws(self, corpus, overrides):
        alone = drawn(Cluster(corpus.url, batch_size=12, overrides=overrides).batches())

        assert sorted(key for step in alone for key, *_ in step) == corpus.keys_where()
        for world_size, workers in ((2, 1), (3, 0), (12, 0)):
            cluster = Cluster(
                corpus.url, batch_size=12 // world_size, world_size=world_size, num_workers=workers, overrides=overrides
            )
            assert drawn(cluster.batches()) == alone and {len(loader) for loader in cluster.loaders} == {len(alone)}

    def test_a_resume_on_another_world_size_draws_the_same_and_the_next_epoch_anew(self, corpus, overrides):
        unbroken, interrupted = (Cluster(corpus.url, batch_size=6, world_size=2, overrides=overrides) for _ in range(2))
        first, second = drawn(unbroken.batches()), drawn(unbroken.batches())
        interrupted.batches(5)

        resumed = Cluster(corpus.url, batch_size=4, world_size=3, overrides=overrides, state=interrupted.state())

        assert drawn(resumed.batches()) == first[5:] and drawn(resumed.batches()) == second
        assert (
            len({row for step in first for row in step} & {row for step in second for row in step}) < 40
        )  # some are too short

    def test_little_is_padding_and_nothing_is_written_or_made_in_vain(self, corpus, overrides, monkeypatch):
        before = {path: path.stat().st_mtime_ns for path in corpus.url.rglob("*")}
        monkeypatch.setattr("ttsstream.dsp.mel.write_spectra", None)
        loader = TTSLoader(TTSDataset(corpus.url, batch_size=4, overrides=overrides))

        fetched = sum(len({*batch["keys"], *batch.get("reference_keys", ())}) for batch in loader)

        assert loader.stats()["padding"] <= (0 if overrides is SEGMENTS else 0.12)
        assert loader.stats()["requests"] <= fetched
        assert before == {path: path.stat().st_mtime_ns for path in corpus.url.rglob("*")}

    def test_damage_is_named_or_counted_and_steps_stay_equal(self, copied, overrides, caplog):
        (copied / manifest(copied)["shards"][1]["name"]).write_bytes(bytes(2**20))
        options = {"batch_size": 8, "world_size": 2, "overrides": overrides, "storage": Storage(retry_seconds=0)}
        cluster = Cluster(copied, on_error="skip", **options)

        steps = drawn(cluster.batches())

        lost = cluster.loaders[0].dataset.num_utterances - sum(map(len, steps))
        assert len(steps) == len(cluster.loaders[0]) and 0 < lost == caplog.text.count("It is skipped")
        assert sum(loader.stats()["skips"] for loader in cluster.loaders) == lost
        itself = sum(key == other for step in steps for key, other, _ in step)
        assert sum(loader.stats()["self_references"] for loader in cluster.loaders) == itself
        assert (itself > 0) == (overrides is REFERENCES) == ("gets itself instead" in caplog.text)
        with pytest.raises(DataError, match="checksum"):
            Cluster(copied, **options).batches()


def test_a_segment_is_that_stretch_of_its_clip_with_its_own_mel(corpus):
    overrides = {"segment.samples": 8192, "batch.fields": ["audio", "spec", "segment_start"]}
    taken = rows(TTSDataset(corpus.url, config="hifigan", batch_size=16, overrides=overrides))

    for row in taken:
        whole, start = clip(corpus, row["keys"]), int(row["segment_start"])
        expected = np.pad(whole * 0.95 / abs(whole).max(), (0, 8192))[start : start + 8192]
        assert start <= max(0, len(whole) - 8192)
        np.testing.assert_allclose(row["audio"][0], expected, atol=1e-6)
        torch.testing.assert_close(
            row["spec"], oracles.torch_spectrogram(row["audio"][0], 384, 1e-9), atol=1e-3, rtol=0
        )
    places = [row["segment_start"] / spare for row in taken if (spare := len(clip(corpus, row["keys"])) - 8192) > 999]
    assert np.histogram(places, 4, (0, 1))[0].min() > len(places) / 8
    assert len({int(row["segment_start"]) % 256 for row in taken}) > 50


@pytest.mark.filterwarnings("ignore:.*upsampled")
def test_vocos_draws_each_clips_peak_before_it_resamples(corpus):
    overrides, decibels = {"select.limit": 12, "segment.samples": 1024, "batch.fields": ["audio", "segment_start"]}, []

    for row in rows(TTSDataset(corpus.url, config="vocos", batch_size=4, overrides=overrides)):
        whole, start = clip(corpus, row["keys"]), int(row["segment_start"])
        first = start // 160 * 160  # where both rates have a sample
        part = oracles.windowed_sinc(whole[max(0, first - 160) // 160 * 147 :][:1500] / abs(whole).max(), 22050, 24000)
        expected = part[start - max(0, first - 160) :][:1024]
        gain = float(row["audio"][0].double() @ torch.from_numpy(expected) / (expected @ expected))
        np.testing.assert_allclose(row["audio"][0], gain * expected, atol=1e-5)
        decibels.append(20 * np.log10(gain))

    assert -6.001 < min(decibels) < -4 and -3 < max(decibels) < -0.999
    np.testing.assert_allclose(decibels, np.round(decibels, 2), atol=1e-3)


@pytest.mark.parametrize("path", ["host", "device"])
def test_with_f0_a_segment_starts_on_a_frame_and_has_no_text(corpus, path):
    data = TTSDataset(corpus.url, batch_size=16, features=path, overrides={"segment.samples": 8192, "f0.scale": "hz"})
    batches = list(map(DeviceFeatures(data), data) if path == "device" else data)

    assert all(batches[0][name] is None for name in ("text", "input_lengths", "attn_prior", "text_raw"))
    for row in rows(batches):
        first, rest = divmod(int(row["segment_start"]), 256)
        stored = np.pad(stored_pitch(corpus.samples[row["keys"]])[0], (0, 33))
        assert rest == 0 and row["mel"].shape == (80, 33) and np.array_equal(row["f0"], stored[first : first + 33])


def test_a_feature_that_asks_for_f0_off_the_frames_gets_the_segments_own(corpus):
    hooks = Hooks(features={"own": lambda utterance: utterance["f0"]})
    overrides = {"segment.samples": 8192, "f0.scale": "hz", "batch.fields": ["audio", "own"]}
    batch = next(iter(TTSDataset(corpus.url, batch_size=4, overrides=overrides, hooks=hooks)))

    for audio, f0 in zip(batch["audio"][:, 0], batch["own"], strict=True):
        assert np.isclose(f0, oracles.pyin(audio.numpy(), 22050)[0], rtol=1e-5).mean() > 0.9


@pytest.mark.parametrize("size", [{"batch_size": 8}, {"max_frames": 300, "shapes": Shapes(max_shapes=2)}])
def test_held_out_clips_can_stay_whole_and_the_plan_knows(corpus, size):
    overrides = SEGMENTS | {"segment.held_out": "whole"}
    batches = list(TTSDataset(corpus.url, split="all", overrides=overrides, **size))

    for row in rows(batches):
        details = corpus.details[row["keys"]]
        assert row["audio_lengths"] == (4096 if details["split"] == "train" else details["samples"])
    assert all(
        len(batch["keys"]) * (1 + batch["audio"].shape[2] // 256) <= size.get("max_frames", 9999) for batch in batches
    )


@pytest.mark.parametrize(
    "options",
    [
        {"overrides": {"segment.samples": 4096, "batch.fields": ["audio", "text"]}},
        {"overrides": {"segment.samples": 4096, "batch.fields": ["attn_prior"]}},
        {"overrides": {"segment.samples": 4096}, "layout": "fastpitch"},
        {"config": "hifigan", "layout": "f5"},
        {"overrides": {"reference.fields": ["text"], "reference.max_seconds": 1}},
    ],
)
def test_text_for_a_cut_clip_is_refused(corpus, options):
    with pytest.raises(SettingsError, match="nothing says which words are left"):
        TTSDataset(corpus.url, batch_size=1, **options)


@pytest.fixture
def with_columns(few_clips, tmp_path):
    lines = [line.split("|")[:2] for line in few_clips.read_text().splitlines()]
    for number in range(len(lines)):
        np.save(few_clips.parent / f"{number}.npy", np.full(number + 1, number))
    few_clips.write_text("".join(f"{a}|{b}|{'aaabbc'[n]}|{n}.npy\n" for n, (a, b) in enumerate(lines)))
    columns = "audio,text,speaker,codes:npy"
    convert(few_clips, out=tmp_path / "out", flags=f"--columns {columns} --val 0")
    return tmp_path / "out"


def test_columns_are_never_cut_unnoticed(with_columns):
    with pytest.raises(SettingsError, match=r"segment\.samples cuts the audio, but the array 'codes' has no frame"):
        TTSDataset(with_columns, batch_size=1, overrides={"segment.samples": 4096})
    with pytest.raises(SettingsError, match=r"reference\.max_seconds cuts the audio, but the array 'codes'"):
        TTSDataset(with_columns, batch_size=1, overrides={"reference.fields": "codes", "reference.max_seconds": 1})
    assert len(next(iter(TTSDataset(with_columns, batch_size=1, config="hifigan", layout="hifigan")))) == 4


def test_a_speakers_only_clip_refers_to_itself_and_is_counted(with_columns):
    overrides = {"batch.fields": ["text", "codes"], "reference.fields": ["codes"], "batch.pad": {"codes": -100}}
    loader = TTSLoader(TTSDataset(with_columns, batch_size=6, overrides=overrides))

    [batch] = loader

    others = dict(zip(batch["idx"].tolist(), batch["reference_codes"][:, 0].tolist(), strict=True))
    assert {name for name in batch if "ref" in name} == {"reference_keys", "reference_codes", "reference_codes_shape"}
    assert all(others[row] in {0, 1, 2} - {row} for row in range(3)) and [others[row] for row in (3, 4, 5)] == [4, 3, 5]
    assert loader.stats()["self_references"] == 1 and (batch["reference_codes"] == -100).any()


def test_a_reference_is_any_other_selected_clip_of_the_speaker_in_its_split_or_else_in_train(corpus, caplog):
    overrides = {"reference.fields": "idx", "batch.fields": "idx", "select.languages": "de_DE"}
    with caplog.at_level(logging.ERROR):
        loader = TTSLoader(TTSDataset(corpus.url, split="all", batch_size=64, overrides=overrides))

    pairs = Counter(
        pair for _ in range(60) for b in loader for pair in zip(b["keys"], b["reference_keys"], strict=True)
    )

    def group(key):
        return [corpus.details[key][label] for label in ("speaker", "split", "language")]

    for key in {key for key, _ in pairs}:
        others = [other for other in corpus.details if group(other) == group(key) and other != key]
        speaker, _, language = group(key)
        others = others or [other for other in corpus.details if group(other) == [speaker, "train", language]]
        own = {other: count for (one, other), count in pairs.items() if one == key}
        assert own.keys() <= set(others) and len(own) >= 0.7 * len(others)


@pytest.mark.parametrize("path", ["host", "device"])
def test_a_references_fields_are_that_clips_own(corpus, path):
    fields = ["text", "mel", "f0", "attn_prior", "audio"]
    data = TTSDataset(corpus.url, batch_size=6, features=path, overrides={"reference.fields": fields})
    batch, plain = (next(iter(each)) for each in (data, TTSDataset(corpus.url, batch_size=6)))
    batch = DeviceFeatures(data)(batch) if path == "device" else batch

    assert batch["keys"] == plain["keys"] and batch["text"].equal(plain["text"])
    for row in rows([batch]):
        expected, own = data.utterance(row["reference_keys"]), data.utterance(row["keys"])
        assert own["reference_keys"] == expected.key and row["reference_output_lengths"] == expected["output_lengths"]
        for name in fields:
            part = row[f"reference_{name}"][tuple(map(slice, expected[name].shape))]
            assert np.quantile(abs(part.numpy() - expected[name]), 0.9) < 1e-3
            assert np.count_nonzero(part) == np.count_nonzero(row[f"reference_{name}"])


def test_a_reference_is_at_most_its_seconds_and_fits_fixed_shapes(corpus):
    overrides = {"reference.fields": ["audio", "mel", "segment_start"], "reference.max_seconds": 0.5}
    data = TTSDataset(corpus.url, batch_size=8, overrides=overrides, shapes=Shapes(max_shapes=2))
    batches = list(data)

    assert {batch["reference_mel"].shape for batch in batches} == {(8, 80, 44)}
    for row in rows(batches):
        expected = clip(corpus, row["reference_keys"])[row["reference_segment_start"] :][:11025]
        assert row["reference_audio_lengths"] == len(expected) == min(11025, len(clip(corpus, row["reference_keys"])))
        assert np.array_equal(row["reference_audio"][0, : len(expected)], expected)
    data.set_epoch(0)
    assert_same_batches(list(TTSLoader(data, num_workers=1, multiprocessing_context="spawn")), batches)
