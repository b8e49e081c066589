"""A dataset under another recipe than its conversion's."""

import json
import shlex
import warnings

import numpy as np
import pytest
import soundfile
import torch
import webdataset

from tests.helpers import convert, run, valid_keys, write_tone
from ttsstream import SettingsError, Shapes, Stages, StateError, TTSDataset, TTSLoader
from ttsstream_shard import derive

pytestmark = pytest.mark.filterwarnings("ignore:.*(is not valid for this recipe|upsampled)")


@pytest.fixture
def pair(few_clips, tmp_path):
    """The same clips, converted with the default recipe and with the given one."""

    def pair(flags):
        convert(few_clips, out=tmp_path / "default", flags="--val 0")
        convert(few_clips, out=tmp_path / "own", flags=f"--val 0 {flags}")
        return tmp_path / "default", tmp_path / "own"

    return pair


def said(url, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        TTSDataset(url, batch_size=2, **options)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        ("nemo", {}),
        ("fastpitch", {}),
        ("radmmm", {}),
        (None, {"mel.hop_length": 200, "text.cleaner": "lowercase"}),
        (None, {"mel.center": False, "text.blanks": True, "audio.rms_db": -20}),
        (None, {"text.cleaner": "english", "text.phonemes": "arpabet", "text.phoneme_share": 0.5}),
    ],
)
def test_a_recipe_at_load_gives_what_a_conversion_with_it_would(pair, config, overrides):
    flags = f"--config {config or 'default'} " + " ".join(f"--set {key}={value}" for key, value in overrides.items())
    default, own = pair(flags)

    data, expected = (
        TTSDataset(default, config=config, overrides=overrides, batch_size=6),
        TTSDataset(own, batch_size=6),
    )
    [batch], [other] = data, expected

    assert data.frontend.symbols == expected.frontend.symbols and batch["keys"] == other["keys"]
    for name, value in batch.items():
        torch.testing.assert_close(value, other[name], atol=1e-4, rtol=1e-5) if torch.is_tensor(value) else None
    assert not said(own, config=config, overrides=overrides)


def test_at_another_rate_features_are_those_of_a_conversion_but_for_rounding(pair):
    default, own = pair("--config radmmm-16k")
    [batch], [other] = TTSDataset(default, config="radmmm-16k", batch_size=6), TTSDataset(own, batch_size=6)

    assert batch["output_lengths"].equal(other["output_lengths"])
    assert (batch["mel"] - other["mel"]).abs().median() < 0.01 and (batch["f0"] - other["f0"]).abs().mean() < 0.02
    torch.testing.assert_close(batch["speaker_energy_mean"], other["speaker_energy_mean"], atol=0.01, rtol=0)


def test_f0_follows_frames_that_are_not_centred(tmp_path):
    soundfile.write(
        tmp_path / "a.wav", 0.3 * np.sin(2 * np.pi * np.cumsum(np.geomspace(100, 600, 22050)) / 22050), 22050
    )
    (tmp_path / "list.txt").write_text("a.wav|a\n")
    convert(tmp_path / "list.txt", out=tmp_path / "out")

    centred, shifted = (
        next(iter(TTSDataset(tmp_path / "out", batch_size=1, overrides={"mel.center": center})))["f0"][0]
        for center in (True, False)
    )

    assert len(shifted) == len(centred) - 1
    assert (shifted - centred[:-1])[5:-5].mean() == pytest.approx(np.log(6) * 128 / 22050, rel=0.15)


def test_one_warning_names_what_is_made_afresh_and_a_command_that_ends_it(few_clips, tmp_path):
    convert(few_clips, out=tmp_path / "old")
    options = {"config": "fastpitch", "overrides": {"audio.sample_rate": 24000, "mel.fmax": None}}

    [warning] = said(tmp_path / "old", **options)

    for part in ("upsampled to 24,000 Hz", "f0 is tracked", "the text is cleaned", "statistics are measured"):
        assert part in warning
    source, _, out, *flags = shlex.split(warning.partition("ttsstream-shard ")[2])
    convert(source, out=out, flags=" ".join(flags))
    assert "is not valid for" not in str(said(tmp_path / "old", **options))


def test_what_is_not_wanted_is_not_warned_of(corpus):
    assert not said(corpus.url, config="hifigan", layout="hifigan") and not said(corpus.url, config="default")
    [warning] = said(corpus.url, config="f5", layout="f5")
    assert "upsampled" in warning and "is not valid for" not in warning


@pytest.mark.filterwarnings("ignore:.*is not valid for this recipe")
@pytest.mark.parametrize("repacked", [False, True])
def test_a_level_that_the_conversion_has_set_is_undone_for_a_recipe_without_one(tmp_path, repacked):
    write_tone(tmp_path / "a.wav", rate=44100)  # which peaks at 0.3, and is levelled before it is rounded
    (tmp_path / "list.txt").write_text("a.wav|a\n")
    convert(tmp_path / "list.txt", out=(url := tmp_path / "out"), flags="--config nemo")
    if repacked:
        convert(url, out=(url := tmp_path / "again"), flags="--config default")

    for config, peak in ("default", 0.3), ("nemo", 0.95):
        audio = TTSDataset(url, config=config, batch_size=1).utterance("a").audio
        assert audio[500:-500].max() == pytest.approx(peak, rel=0.01)


@pytest.mark.parametrize("config", ["f5", "vits", "radmmm-16k", "nemo-44k"])
def test_the_plans_frames_are_the_batches(corpus, config, espeak):
    flags = "--config", config, "--max-frames", 700, "--split", "val", "--json"
    planned = json.loads(run("ttsstream", "plan", corpus.url, *flags).stdout)
    overrides = {"batch.fields": ["mel"], "f0.scale": "none", "energy.kind": "none", "energy.standardize": False}
    loader = TTSLoader(TTSDataset(corpus.url, config=config, split="val", max_frames=700, overrides=overrides))

    sizes = [batch["mel"].shape[0] * batch["mel"].shape[2] for batch in loader]

    assert len(sizes) == planned["steps"] and max(sizes) == np.prod(planned["largest_shape"][:2]) <= 700
    assert loader.stats()["padding"] == pytest.approx(planned["padding"])


@pytest.mark.parametrize(
    "overrides",
    [
        {"audio.sample_rate": 16000},
        {"mel.hop_length": 200},
        {"mel.center": False},
        {"segment.samples": 4096},
        {"text.blanks": True},
    ],
)
def test_a_state_knows_what_changes_the_plan(corpus, overrides):
    def loader(**changes):
        return TTSLoader(
            TTSDataset(corpus.url, batch_size=4, overrides={"f0.scale": "none", "energy.kind": "none"} | changes)
        )

    loader(**overrides).load_state_dict(loader(**overrides).state_dict())
    for saved, loading in ((loader(), loader(**overrides)), (loader(**overrides), loader())):
        with pytest.raises(StateError, match="recipe was"):
            loading.load_state_dict(saved.state_dict())


def test_what_a_recipe_leaves_too_few_frames_is_left_out_and_counted(corpus, caplog):
    overrides = {"mel.hop_length": 800, "text.blanks": True, "f0.scale": "none", "energy.kind": "none"}
    batches = list(TTSDataset(corpus.url, batch_size=8, overrides=overrides))

    kept = corpus.keys_where(lambda each: 2 * len(each["cleaned"]) + 1 <= 1 + each["samples"] // 800)
    assert sorted(valid_keys(batches)) == kept
    assert f"align the tokens with left out {len(corpus.keys_where()) - len(kept)} of" in caplog.text


def test_token_filters_and_fixed_shapes_count_by_the_new_text_path(corpus):
    overrides = {"text.cleaner": "english", "text.phonemes": "arpabet", "select.max_tokens": 9, "batch.fields": "text"}
    data = TTSDataset(corpus.url, batch_size=8, overrides=overrides, shapes=Shapes(max_shapes=1))

    assert sorted(valid_keys(data)) == corpus.keys_where(lambda each: len(data.frontend.encode(each["cleaned"])) <= 9)


def test_a_table_that_starts_with_a_real_symbol_is_not_padded_with_it_unnoticed(corpus, tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(TTSDataset(corpus.url, batch_size=1).frontend.symbols[1:]), "utf-8")
    overrides = {"text.symbols": str(tmp_path / "vocab.txt")}

    assert "starts with ' '" in said(corpus.url, overrides=overrides)[0]
    data = TTSDataset(corpus.url, batch_size=32, overrides=overrides | {"batch.pad": {"text": -1}})
    batch = next(iter(data))
    assert list(map(data.frontend.decode, batch["text"])) == batch["text_raw"] and (batch["text"] == 0).any()


def test_a_models_frontend_goes_with_its_config(corpus):
    frontend = TTSDataset(corpus.url, config="f5", batch_size=1).frontend

    assert (
        TTSDataset(corpus.url, config="f5", batch_size=1, frontend=frontend).frontend.state_dict()
        == frontend.state_dict()
    )
    with pytest.raises(SettingsError, match="the model's config"):
        TTSDataset(corpus.url, batch_size=1, frontend=frontend)


def test_a_recipe_without_symbols_has_tokens_only_from_a_tokenizer(corpus):
    with pytest.raises(SettingsError, match=r"text\.symbols is none"):
        TTSDataset(corpus.url, config="f5", layout="matcha", batch_size=1)
    batch = next(iter(TTSDataset(corpus.url, config="f5", batch_size=1, tokenizer=str.encode)))
    assert bytes(batch["text"][0].tolist()).decode() == batch["text_raw"][0]


@pytest.mark.parametrize("config", ["hifigan", "f5"])
def test_the_commands_and_stages_take_the_same_recipes(corpus, tmp_path, config):
    shown = json.loads(run("ttsstream", "show", corpus.url, "--config", config, "--out", tmp_path, "--json").stdout)
    timed = json.loads(run("ttsstream", "bench", corpus.url, "--config", config, "--seconds", 0.01, "--json").stdout)
    stages, key = Stages(config), shown["utterances"][0]["key"]
    shards = webdataset.WebDataset([f"pipe:cat {path}" for path in corpus.url.glob("shards/*.tar")], shardshuffle=False)

    batch = stages.collate([stages.featurize(next(sample for sample in shards if sample["__key__"] == key))])

    expected = TTSDataset(corpus.url, config=config, batch_size=1).utterance(key)
    np.testing.assert_allclose(batch["mel"][0], expected["mel"], atol=1e-4)
    assert soundfile.info(shown["utterances"][0]["audio"]).frames == len(expected.audio)
    assert timed["frames_per_audio_second"] == expected.sample_rate / 256


def listed(tmp_path, rows, flags="", columns="audio,text"):
    lines = (
        f"{write_tone(tmp_path / f'{name}.wav', hertz=100 + 20 * n)}|{rest}\n" for n, (name, rest) in enumerate(rows)
    )
    (tmp_path / "list.txt").write_text("".join(lines), "utf-8")
    convert(tmp_path / "list.txt", out=tmp_path / "out", flags=f"--columns {columns} {flags}")
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("first", "expected"),
    [(["bob", "zed"], {"bob": 0, "zed": 1, "anna": 2}), (["3", "7"], {"3": 3, "7": 7, "anna": 8})],
)
def test_an_update_moves_no_id_of_a_recipe_that_numbers_speakers(tmp_path, first, expected):
    def ids(names, flags=""):
        url = listed(tmp_path, [(name, f"a|{name}") for name in names], flags, "audio,text,speaker")
        return TTSDataset(url, batch_size=1, overrides={"speakers.numbered": True}).speaker_ids

    assert ids(first).items() < expected.items() and ids([*first, "anna"], "--update") == expected


def test_a_config_that_drops_the_datasets_own_tables_says_so(tmp_path):
    (tmp_path / "ids.json").write_text('{"list": 7}')
    url = listed(tmp_path, [("a", "a")], f"--set speakers.ids={tmp_path}/ids.json")

    assert "own 'speakers.ids'" in said(url, config="default")[0]


@pytest.mark.parametrize(
    ("flags", "config"), [("", "matcha"), ("--set text.symbols=none", "default"), ("", "fastpitch")]
)
def test_a_text_that_comes_out_too_long_or_empty_reaches_no_batch(tmp_path, flags, config, espeak):
    bad = {"matcha": "seven and seven are fourteen", "default": "ha " * 30, "fastpitch": "\u200d#"}[config]
    url = listed(tmp_path, [("good", "ha"), ("bad", bad)], flags)

    assert [batch["text_raw"] for batch in TTSDataset(url, config=config, batch_size=2)] == [["ha"]]


@pytest.mark.parametrize("cleaner", ["basic", "lowercase"])
def test_a_text_that_loses_most_symbols_to_another_table_is_left_out(tmp_path, cleaner, caplog):
    url = listed(tmp_path, [("a", "Привет, ok?"), ("b", "a naïve one")])

    data = TTSDataset(url, batch_size=2, overrides={"text.symbols": "fastpitch", "text.cleaner": cleaner})

    assert [batch["text_raw"] for batch in data] == [["a naïve one"]]
    assert "losing most symbols to text.symbols left out 1 of 2" in caplog.text


@pytest.mark.parametrize(
    ("base", "change"),
    [
        ({"text.cleaner": "english"}, {"text.symbols": "fastpitch"}),
        ({"mel.hop_length": 512}, {"text.bos_eos": True}),
        ({"segment.samples": 8192, "batch.fields": ["mel"]}, {"batch.fields": ["mel", "f0"]}),
    ],
)
def test_a_state_refuses_whatever_else_then_changes_its_utterances_or_segments(few_clips, tmp_path, base, change):
    convert(few_clips, out=tmp_path / "out")
    saved, other = (
        TTSLoader(TTSDataset(tmp_path / "out", batch_size=4, overrides=base | each)) for each in ({}, change)
    )

    with pytest.raises(StateError, match="recipe was"):
        other.load_state_dict(saved.state_dict())


def test_statistics_are_measured_for_a_frontend_that_had_none_and_for_fields_that_ask(pair):
    default, without = pair("--set f0.track=false --set f0.scale=none --set energy.kind=none")
    earlier, [expected] = TTSDataset(without, batch_size=6).frontend, TTSDataset(default, batch_size=6)

    for options in (
        {"frontend": earlier, "overrides": {"f0.scale": "standard"}},
        {"overrides": {"batch.fields": "speaker_f0_mean"}},
    ):
        [batch] = TTSDataset(without, batch_size=6, **options)
        torch.testing.assert_close(batch["speaker_f0_mean"], expected["speaker_f0_mean"])


def test_only_a_batch_that_reads_audio_warns_of_upsampling(few_clips, tmp_path):
    url = tmp_path / "out"
    convert(few_clips, out=url)
    derive(url, {"codes": lambda utterance: utterance.audio[:4]}, frame_rates={"codes": None})

    def warnings_for(field):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            TTSDataset(url, batch_size=2, overrides={"audio.sample_rate": 24000, "batch.fields": [field]})
        return " ".join(str(warning.message) for warning in caught)

    assert "upsampled" in warnings_for("audio")
    assert "upsampled" in warnings_for("f0")  # which is tracked from the audio
    assert "upsampled" not in warnings_for("codes")
