"""Corpora without text, without f0, at their own rates, and in long recordings."""

import io
import json
import tarfile

import numpy as np
import pytest
import soundfile

from tests.helpers import catalog, convert, export, manifest, run, stored_samples, valid_keys, write_tone
from ttsstream import DeviceFeatures, SettingsError, TTSDataset

NAMES = ["a.wav", "b, c.flac", "d/e.wav"]
RATES = {"a": 16000, "b": 24000, "c": 24000, "d": 48000, "e": 22050}


@pytest.fixture
def sources(tmp_path):
    """The same three clips, without a transcript, in each kind of source."""
    for name in NAMES:
        write_tone(tmp_path / "wavs" / name)
    (tmp_path / "paths.txt").write_text("# my clips\r\n" + "".join(f"wavs/{name}\r\n" for name in NAMES), "utf-8-sig")
    (tmp_path / "table.tsv").write_text("path\tspeaker\n" + "".join(f"wavs/{name}\tone\n" for name in NAMES))
    (tmp_path / "nemo.json").write_text("\n".join(json.dumps({"audio_filepath": f"wavs/{name}"}) for name in NAMES))
    with tarfile.open(tmp_path / "shard.tar", "w") as tar:
        tar.add(tmp_path / "wavs", "wavs")
    return tmp_path


def audio_of(sample):
    return soundfile.read(io.BytesIO(sample["wav"]), dtype="int16")


@pytest.mark.parametrize(
    ("source", "code"), [("wavs", 1), ("paths.txt", 1), ("table.tsv", 2), ("nemo.json", 1), ("shard.tar", 1)]
)
def test_a_source_without_transcripts_needs_the_flag_and_names_it(sources, source, code):
    refusal = convert(sources / source, out=sources / "out", code=code).output
    convert(sources / source, out=sources / "out", flags="--no-text --config hifigan --strict --speaker one")

    assert source in refusal and "--no-text" in refusal
    assert [row["audio"].removeprefix("wavs/") for row in catalog(sources / "out")] == NAMES
    assert next(iter(TTSDataset(sources / "out", layout="hifigan", batch_size=3)))[1].shape == (3, 8192)


def test_a_dataset_without_text_has_the_other_features_and_refuses_text(sources):
    convert(sources / "wavs", out=(url := sources / "out"), flags="--speaker one --no-text")

    batch = next(iter(TTSDataset(url, batch_size=3)))

    assert batch["f0"].any() and batch["text"] is batch["attn_prior"] is None
    assert "text" not in manifest(url)["columns"]
    assert "without text" in run("ttsstream", "info", url).stdout and run("ttsstream", "verify", url)
    asking = [{"config": "vits"}, {"config": "f5", "layout": "f5"}, {"layout": "nemo"}, {"tokenizer": str.encode}]
    for options in [*asking, *({"overrides": {key: "text_raw"}} for key in ("batch.fields", "reference.fields"))]:
        with pytest.raises(SettingsError, match="converted with --no-text"):
            TTSDataset(url, batch_size=1, **options)


def test_it_is_updated_converted_again_and_exported_but_never_mixed_with_text(sources, few_clips):
    convert(sources / "wavs", out=(url := sources / "out"), flags="--speaker one --no-text --config vocos")
    write_tone(sources / "wavs/new.wav")

    convert(sources / "wavs", out=url, flags="--no-text --update")
    convert(url, out=sources / "again", flags="--config f5")
    for form in ("filelist", "nemo", "fastpitch"):
        export(url, sources / form, f"--as {form}")
        convert(sources / form / "sources.yaml", out=sources / f"from-{form}", flags="--strict")

    for name in ("out", "again", "from-filelist", "from-nemo", "from-fastpitch"):
        assert [row["text"] for row in catalog(sources / name)] == [""] * 4
    assert "in every row or in none" in convert(few_clips, out=url, flags="--update", code=2).output


def test_long_recordings_are_cut_into_equal_pieces_without_a_gap(tmp_path):
    (tmp_path / "wavs").mkdir()
    long = np.random.default_rng(0).integers(-9999, 9999, 605 * 8000 + 1, np.int16)
    soundfile.write(tmp_path / "wavs/long.flac", long, 8000)
    write_tone(tmp_path / "wavs/short.wav", rate=8000)
    flags = "--no-text --config hifigan --set audio.sample_rate=8000 --set mel.fmax=null --strict"

    assert "--cut" in convert(tmp_path / "wavs", out=tmp_path / "out", flags=flags, code=1).output
    convert(tmp_path / "wavs", out=tmp_path / "out", flags=f"{flags} --cut 100")

    *pieces, short = catalog(tmp_path / "out")
    samples = stored_samples(tmp_path / "out")
    assert short["key"] == "short" and [round(piece["seconds"]) for piece in pieces] == [86] * 7
    assert np.array_equal(np.concatenate([audio_of(samples[piece["key"]])[0] for piece in pieces]), long)


def test_cutting_is_refused_where_it_would_spoil_the_text(few_clips, tmp_path):
    assert "Add --no-text" in convert(few_clips, out=tmp_path / "out", flags="--cut 5", code=2).output


def test_without_tracking_no_f0_is_stored_and_a_recipe_that_wants_it_gets_the_same(few_clips, tmp_path, monkeypatch):
    convert(few_clips, out=tmp_path / "with")
    with monkeypatch.context() as patch:
        patch.setattr("ttsstream.dsp.pitch.track_pitch", None)
        convert(few_clips, out=tmp_path / "without", flags="--set f0.track=false")

    with pytest.warns(UserWarning, match=r"f0 is tracked in every epoch.*--derive f0"):
        [batch] = TTSDataset(tmp_path / "without", batch_size=6)

    [expected] = TTSDataset(tmp_path / "with", batch_size=6)
    assert all("f0.npy" not in sample for sample in stored_samples(tmp_path / "without").values())
    assert batch["f0"].equal(expected["f0"]) and batch["speaker_f0_mean"].allclose(expected["speaker_f0_mean"])


@pytest.fixture
def own_rates(tmp_path):
    for name, rate in RATES.items():
        write_tone(tmp_path / f"{name}.wav", 0.7001, rate=rate)
    (tmp_path / "list.txt").write_text("".join(f"{name}.wav|{name * 3} a\n" for name in list(RATES)[:4]))
    convert(tmp_path / "list.txt", out=tmp_path / "out", flags="--set audio.sample_rate=null")
    return tmp_path / "out"


def assert_untouched(url, names):
    samples = stored_samples(url)
    for name in names:
        (stored, rate), source = audio_of(samples[name]), soundfile.read(url.parent / f"{name}.wav", dtype="int16")[0]
        assert rate == RATES[name] and np.array_equal(stored, source)
    assert [row["seconds"] for row in catalog(url)] == pytest.approx([0.7001] * len(names), abs=1e-4)
    assert manifest(url)["totals"]["splits"]["train"]["seconds"] == pytest.approx(0.7001 * len(names), abs=2e-3)
    assert run("ttsstream", "verify", url)


@pytest.mark.filterwarnings("ignore:.*(is not valid for this recipe|upsampled)")
@pytest.mark.parametrize("rate", [None, 16000, 44100])
def test_clips_keep_their_own_rates_and_load_at_the_commonest_or_any_other(own_rates, rate):
    overrides = {"audio.sample_rate": rate, "batch.audio": True, "f0.scale": "hz"}
    [batch], raw = (TTSDataset(own_rates, batch_size=4, overrides=overrides, features=f) for f in ("host", "device"))
    [finished], rate = map(DeviceFeatures(raw), raw), rate or 24000

    assert_untouched(own_rates, "abcd")
    assert raw.frontend.recipe.audio.sample_rate == rate and finished["audio"].allclose(batch["audio"])
    for row, key in enumerate(batch["keys"]):
        assert batch["audio_lengths"][row] == np.ceil(round(0.7001 * RATES[key]) * rate / RATES[key])
        tone = 0.3 * np.sin(2 * np.pi * 150 * np.arange(5000) / rate)
        np.testing.assert_allclose(batch["audio"][row, 0, 500:5000], tone[500:], atol=1e-3)
        assert batch["f0"][row].median() == pytest.approx(150, abs=2)


def test_own_rates_survive_an_update_and_an_export_and_their_f0_is_stored(own_rates, tmp_path, monkeypatch):
    (tmp_path / "list.txt").write_text("a.wav|other words\ne.wav|eee a\n")
    convert(tmp_path / "list.txt", out=own_rates, flags="--update --set audio.sample_rate=null")
    export(own_rates, tmp_path / "exported")
    convert(own_rates, out=tmp_path / "one", flags="--set audio.sample_rate=16000")
    monkeypatch.setattr("ttsstream.dsp.pitch.track_pitch", None)

    assert_untouched(own_rates, "abcde")
    assert sorted(valid_keys(TTSDataset(own_rates, batch_size=2))) == list(RATES)
    assert {path.stem: soundfile.info(path).samplerate for path in tmp_path.glob("exported/wavs/*")} == RATES
    assert {audio_of(sample)[1] for sample in stored_samples(tmp_path / "one").values()} == {16000}
    assert manifest(own_rates)["rates"] == [16000, 22050, 24000, 48000]
    assert manifest(tmp_path / "one")["rates"] == []


@pytest.mark.parametrize(
    ("seconds", "flags", "pieces"), [(4.9, "--cut 3", 2), (9.7, "--cut 5", 2), (2, "--cut 3", 1), (9.7, "", 1)]
)
def test_an_update_replaces_all_the_pieces_of_a_recording(tmp_path, seconds, flags, pieces):
    write_tone(tmp_path / "wavs/long.wav", 9.7), write_tone(tmp_path / "wavs/other.wav", 4)
    convert(tmp_path / "wavs", out=tmp_path / "out", flags="--no-text --config hifigan --cut 3")
    (tmp_path / "wavs/other.wav").unlink()
    write_tone(tmp_path / "wavs/long.wav", seconds)

    convert(tmp_path / "wavs", out=tmp_path / "out", flags=f"--no-text --update --corpus wavs {flags}")

    lengths = [row["seconds"] for row in catalog(tmp_path / "out") if row["audio"] == "long.wav"]
    assert (
        lengths == pytest.approx([seconds / pieces] * pieces, abs=1e-3) and len(catalog(tmp_path / "out")) == pieces + 2
    )
