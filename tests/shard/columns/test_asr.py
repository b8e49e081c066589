"""`--derive asr`, with the smallest Whisper on sentences that espeak-ng speaks."""

import io
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr
import torch

from tests import helpers
from tests.shard.columns.datasets import QUICK, read_column
from ttsstream import TTSDataset
from ttsstream.cleaning.transcripts import character_error_rate, normalize
from ttsstream.errors import SettingsError
from ttsstream_shard import convert, derive

transformers = pytest.importorskip("transformers")
pytest.importorskip("rapidfuzz")

from ttsstream_shard.derived import whisper  # noqa: E402

TINY = "openai/whisper-tiny"
THANKS, REQUEST = "Thank you very much for your help.", "Please open the window."
GERMAN = "Guten Morgen, ich habe heute keine Zeit."


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def speak(text, voice="en-us"):
    if not shutil.which("espeak-ng"):
        unavailable("espeak-ng is not installed")
    wav = subprocess.run(["espeak-ng", "--stdout", "-s", "150", "-v", voice, text], capture_output=True, check=True)
    return soundfile.read(io.BytesIO(wav.stdout), dtype="float32")[0]


def whisper_rate(audio):
    return soxr.resample(audio, 22050, 16000)


def row(key, audio, text, **labels):
    return {"id": key, "audio": audio, "sample_rate": 22050, "text": text, **labels}


def values(url, name):
    catalog = TTSDataset(url, split="all", batch_size=1).catalog
    return dict(zip(catalog["key"].to_pylist(), catalog[name].to_pylist(), strict=True))


def correct_the_swapped_text(url):
    convert([row("swapped", speak(REQUEST), REQUEST)], url, update=True)


def forbid_loading(monkeypatch):
    monkeypatch.setattr(whisper, "Whisper", lambda *_: pytest.fail("The model was loaded."))


@pytest.fixture(scope="module")
def tiny():
    try:
        return transformers.WhisperForConditionalGeneration.from_pretrained(TINY)
    except OSError as error:
        return unavailable(f"{TINY} cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def transcribed(tiny, tmp_path_factory):
    url = tmp_path_factory.mktemp("asr") / "data"
    rows = [
        row("quiet", speak(THANKS) / 100, THANKS),
        row("swapped", speak(REQUEST), THANKS),
        row("german", speak(GERMAN, "de"), GERMAN, language="de_DE"),
    ]
    convert(rows, url, overrides=QUICK)
    done = helpers.convert(url, out=url, flags=f"--derive asr --asr-model {TINY}")
    return url, done


@pytest.fixture
def heard(transcribed, tmp_path):
    """A copy of the transcribed dataset, to change."""
    return shutil.copytree(transcribed[0], tmp_path / "heard")


@pytest.fixture
def folder(tiny, tmp_path):
    tiny.save_pretrained(tmp_path / "private" / "tuned")
    transformers.WhisperProcessor.from_pretrained(TINY).save_pretrained(tmp_path / "private" / "tuned")
    return tmp_path / "private" / "tuned"


def test_each_clip_is_heard_in_its_language_and_a_swapped_text_stands_out(transcribed):
    url, done = transcribed
    rates = values(url, "asr_cer")

    assert rates["quiet"] < 0.2
    assert rates["german"] < 0.3
    assert rates["swapped"] > 0.6
    assert "window" in values(url, "asr_text")["swapped"]
    assert TINY in done.stdout
    assert TINY in helpers.manifest(url)["columns"]["asr_text"]["made_by"]


def test_a_batch_holds_the_transcription_only_on_request(heard):
    assert read_column(heard, "asr_text") == values(heard, "asr_text")
    shutil.rmtree(heard / "sides")

    [batch] = TTSDataset(heard, batch_size=3)

    assert not {"asr_text", "asr_cer"} & batch.keys()
    assert batch["valid"].all()


def test_a_corrected_text_gets_its_new_rate_without_the_model(heard, monkeypatch):
    texts = values(heard, "asr_text")
    correct_the_swapped_text(heard)
    assert values(heard, "asr_cer")["swapped"] is None

    forbid_loading(monkeypatch)
    helpers.convert(heard, out=heard, flags="--update --derive asr")

    assert values(heard, "asr_text") == texts
    assert values(heard, "asr_cer")["swapped"] < 0.2


def test_an_update_refuses_another_model(heard):
    with pytest.raises(SettingsError, match=f"made by {TINY}, and one column must not hold"):
        derive(heard, ["asr"], update=True, asr_model="openai/whisper-base")


@pytest.mark.slow
def test_an_update_transcribes_new_rows_with_the_columns_own_model(heard):
    convert([row("new", speak(REQUEST + " " + THANKS), REQUEST + " " + THANKS, language="en_US")], heard, update=True)

    derive(heard, ["asr"], update=True)

    assert values(heard, "asr_cer")["new"] < 0.2
    assert TINY in helpers.manifest(heard)["columns"]["asr_text"]["made_by"]


@pytest.mark.slow
def test_a_folders_path_is_not_recorded_and_other_weights_in_it_are_refused(heard, folder):
    derive(heard, ["asr"], asr_model=folder)
    assert not helpers.files_with(heard, b"private")
    convert([row("new", speak(THANKS), THANKS, language="en_US")], heard, update=True)

    with pytest.raises(SettingsError, match=r"the folder tuned, .* Give it to --asr-model"):
        derive(heard, ["asr"], update=True)
    derive(heard, ["asr"], update=True, asr_model=folder)
    assert values(heard, "asr_cer")["new"] < 0.2

    with (folder / "model.safetensors").open("ab") as weights:
        weights.write(b"\0")
    with pytest.raises(SettingsError, match="one column must not hold"):
        derive(heard, ["asr"], update=True, asr_model=folder)


@pytest.mark.slow
def test_parts_and_workers_give_the_same_texts_and_leave_the_terminal_quiet(tiny, tmp_path):
    url, texts = tmp_path / "data", [THANKS, REQUEST] * 3
    convert([row(f"c{n}", speak(text), text) for n, text in enumerate(texts)], url, overrides=QUICK, shard_size=100_000)
    whole = shutil.copytree(url, tmp_path / "whole")
    derive(whole, ["asr"], asr_model=TINY)

    done = helpers.convert(url, out=url, flags=f"--derive asr --asr-model {TINY} --part 0/2 --workers 2")
    derive(url, ["asr"], asr_model=TINY, part=(1, 2))
    derive(url, ["asr"], finalize=True)

    assert values(url, "asr_text") == values(whole, "asr_text")
    assert all(line.startswith(("Deriving", "Loading the")) for line in done.stderr.splitlines())


@pytest.mark.slow
def test_a_clip_of_over_thirty_seconds_is_heard_to_its_end(tiny, tmp_path):
    audio = np.concatenate([speak(THANKS), np.zeros(31 * 22050, np.float32), speak(REQUEST)])
    convert([row("long", audio, f"{THANKS} {REQUEST}")], tmp_path / "data", overrides=QUICK)

    derive(tmp_path / "data", ["asr"], asr_model=TINY)

    assert values(tmp_path / "data", "asr_cer")["long"] < 0.2
    assert normalize(values(tmp_path / "data", "asr_text")["long"], "en").endswith("window")


@pytest.mark.slow
def test_a_window_with_more_tokens_than_the_decoder_holds_is_heard_in_halves(tiny):
    model = whisper.Whisper(TINY, batch_size=2)
    model._most_tokens = 10
    audio = np.concatenate([speak(THANKS), speak(REQUEST)])

    [text] = model.transcribe([whisper_rate(audio)], ["en"])

    assert character_error_rate(THANKS + REQUEST, text, "en") < 0.2


@pytest.mark.slow
def test_phonemes_have_no_rate_and_an_unknown_language_is_detected(tiny, tmp_path):
    url = tmp_path / "data"
    convert([row("accent", speak(THANKS), THANKS, language="robot")], url, overrides=QUICK)
    convert([row("ipa", speak(REQUEST), "plˈiːz ˈoʊpən ðə wˈɪndoʊ")], url, update=True, corpus="ipa", phonemized=True)

    done = helpers.convert(url, out=url, flags=f"--derive asr --asr-model {TINY} --strict")

    assert values(url, "asr_cer")["accent"] < 0.2
    assert values(url, "asr_cer")["ipa"] is None
    assert "Whisper has no language 'robot'" in done.stdout
    assert "NaN where the text is phonemes" in done.stdout


@pytest.mark.slow
def test_a_dataset_without_text_gets_only_the_transcription(tiny, tmp_path):
    convert([{"id": "a", "audio": speak(THANKS), "sample_rate": 22050}], tmp_path, config="hifigan", no_text=True)

    derive(tmp_path, ["asr"], asr_model=TINY)

    assert "help" in values(tmp_path, "asr_text")["a"]
    assert "asr_cer" not in helpers.manifest(tmp_path)["columns"]


@pytest.mark.slow
def test_a_copy_of_the_dataset_keeps_the_columns_out_of_batches(heard, tmp_path):
    helpers.convert(heard, out=tmp_path / "copy")

    [batch] = TTSDataset(tmp_path / "copy", batch_size=3)

    assert values(tmp_path / "copy", "asr_text") == values(heard, "asr_text")
    assert not {"asr_text", "asr_cer"} & batch.keys()


@pytest.mark.slow
def test_an_english_only_model_is_refused_for_german(heard, folder):
    config = transformers.WhisperConfig.from_pretrained(folder, vocab_size=51_864)
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)

    with pytest.raises(SettingsError, match="knows only English, and the dataset has rows in 'de_DE'"):
        derive(heard, ["asr"], asr_model=folder)


@pytest.mark.gpu
def test_a_gpu_transcribes_in_half_precision(tiny):
    model = whisper.Whisper(TINY, batch_size=2)

    texts = model.transcribe([whisper_rate(speak(THANKS)), whisper_rate(speak(REQUEST))], ["en_US", "unknown"])

    assert (model._model.device.type, model._model.dtype) == ("cuda", torch.float16)
    assert character_error_rate(THANKS + REQUEST, "".join(texts), "en") < 0.2


def test_silence_has_no_words_and_a_loop_is_cut_to_one_phrase(tiny, monkeypatch):
    model = whisper.Whisper(TINY, batch_size=2)
    start, phrase = (model._processor.tokenizer.encode(text, add_special_tokens=False) for text in ("So", " and then"))
    monkeypatch.setattr(model, "_generate", lambda windows: [start + phrase * 30] * len(windows))

    texts = model.transcribe([np.zeros(16000, np.float32), np.ones(16000, np.float32)], ["en", "en"])

    assert texts == ["", "So and then"]
    assert whisper.find_loop(start + phrase * 6) == 0


def test_windows_hold_all_of_a_long_clip_and_end_in_its_pauses():
    clip = np.ones(70 * 16000, np.float32)
    for second in (22, 47):
        clip[second * 16000 : second * 16000 + 4000] = 0

    ends = np.cumsum([len(window) for window in whisper.split_into_windows(clip)]) / 16000

    assert ends.round().tolist() == [22, 47, 70]


def test_usual_names_of_languages_have_whispers_codes():
    codes = {"en_US": "en", "de_DE": "de", "zh-CN": "zh", "yue": "yue", "zh_HK": "yue", "nb_NO": "no", "French": "fr"}

    assert {name: whisper.find_language_code(name) for name in codes} == codes
    assert whisper.find_language_code("tlh") is None


@pytest.mark.parametrize(
    ("model", "message"),
    [("./missing", "neither a folder nor a name"), ("", "cannot be loaded: .* give its folder to --asr-model")],
)
def test_a_model_that_cannot_be_loaded_is_refused_with_the_fix(url, tmp_path, model, message):
    with pytest.raises(SettingsError, match=message):
        derive(url, ["asr"], asr_model=model or tmp_path)


@pytest.mark.parametrize("module", ["transformers", "rapidfuzz"])
def test_a_missing_extra_is_named(url, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)

    with pytest.raises(SettingsError, match=r"needs the extra `asr`"):
        derive(url, ["asr"])


def test_a_dataset_without_audio_is_refused(tokens):
    with pytest.raises(SettingsError, match=r"--derive asr.* audio"):
        derive(tokens, ["asr"])


def test_a_users_own_columns_may_have_these_names_and_are_not_replaced(url):
    derive(url, {"asr": lambda utterance: "mine", "asr_cer": lambda utterance: 0.5})

    with pytest.raises(SettingsError, match="a column asr_cer of your own"):
        derive(url, ["asr"])

    batch = next(iter(TTSDataset(url, batch_size=1)))
    assert (batch["asr"], batch["asr_cer"].tolist()) == (["mine"], [0.5])
