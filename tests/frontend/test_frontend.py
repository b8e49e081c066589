"""The frontend in a checkpoint, with a new voice, and at inference."""

import json

import numpy as np
import pytest
import torch

import ttsstream_shard
from tests.defaults.corpora import rows, sample, voice, write_tar
from tests.helpers import assert_same_batches, convert, stored_pitch, write_tone
from ttsstream import DataError, Frontend, PromptDataset, SettingsError, Stages, StateError, TTSDataset
from ttsstream.sample_corpus.speech import write_corpus

THREE_COPIES = {"augment.changes": [["none", 1, 1], ["pitch", 1.2, 0], ["formant", 0.9, 0]]}


def opened(url, overrides=None, **options):
    return TTSDataset(url, batch_size=16, overrides=overrides, **options)


def speakers_in(data, corpus):
    pairs = (zip(batch["keys"], batch["speaker_ids"].tolist(), strict=True) for batch in data)
    return {(corpus.details[key]["speaker"], number) for some in pairs for key, number in some}


@pytest.fixture(scope="module")
def new_voice(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new_voice")
    rows = [f"{write_tone(folder / f'{name}.wav')}|ba zo|{name}\n" for name in ("aaron", "bass", "zoe")]
    (folder / "fr_FR.txt").write_text("".join(rows))
    convert(folder / "fr_FR.txt", out=folder / "out", flags="--columns audio,text,speaker")
    return folder / "out"


def test_a_frontend_survives_a_checkpoint_and_needs_no_files(tmp_path):
    (words := tmp_path / "words").write_text("HA  HH AA1\nUNSEEN  AH0 N S IY1 N\n")
    source = write_corpus(tmp_path / "list.txt", 3, syllables=(3, 6))
    convert(source, out=tmp_path / "out", flags=f"--config fastpitch --set text.dictionary={words}")
    words.unlink()
    data = opened(tmp_path / "out")
    torch.save({"frontend": data.frontend.state_dict()}, tmp_path / "checkpoint.pt")

    frontend = Frontend.from_state_dict(torch.load(tmp_path / "checkpoint.pt", weights_only=True)["frontend"])

    assert frontend.decode(frontend.encode("2 Unseen")) == "two {AH0 N S IY1 N}"
    assert frontend.f0_scaling() == (214.72203, 65.72038)
    assert_same_batches(list(opened(tmp_path / "out", frontend=frontend)), list(data))


@pytest.mark.parametrize(("change", "message"), [({"format_version": 3}, "Upgrade"), ({"symbols": 3}, "damaged")])
def test_a_state_that_cannot_be_used_is_named(corpus, change, message):
    with pytest.raises(StateError, match=message):
        Frontend.from_state_dict(opened(corpus.url).frontend.state_dict() | change)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"f0.distance_transform": True, "energy.kind": "norm", "energy.standardize": True},
        {"f0.scale": "hz", "energy.standardize": True},
        {"f0.scale": "standard", "f0.distance_transform": True, "speakers.combine_emotion": True},
        {"f0.scale": "standard", "f0.statistics": "dataset"},
        {"f0.scale": "standard", "speakers.map": {"bass": "soprano", "absent": "alto"}},
    ],
)
def test_the_scalings_are_undone(corpus, overrides):
    data = opened(corpus.url, overrides)
    batch, frontend = next(iter(data)), data.frontend
    voiced = batch["voiced_mask"] > 0
    raw = batch["mel"].norm(dim=1) if "energy.kind" in overrides else batch["mel"].mean(dim=1)

    hertz = frontend.unscale_f0(batch["f0"], batch["speaker_ids"], voiced if len(overrides) == 3 else None)

    for row, key in zip(hertz, batch["keys"], strict=True):
        expected = stored_pitch(corpus.samples[key])[0]
        np.testing.assert_allclose(row[: len(expected)], expected, rtol=1e-5)
    energy = frontend.unscale_energy(batch["energy_avg"], batch["speaker_ids"])
    torch.testing.assert_close(energy[voiced], raw[voiced], rtol=1e-4, atol=1e-4)


def test_a_new_voice_keeps_the_old_ids_and_scalings_and_adds_at_the_end(corpus, new_voice):
    old = opened(corpus.url, {"f0.scale": "hz", "text.bos_eos": True}).frontend

    data = opened(new_voice, frontend=old)

    [batch], new = data, data.frontend
    assert new.symbols == (*old.symbols, "b", "z")
    assert data.speaker_ids == {"alto": 0, "bass": 1, "soprano": 2, "aaron": 3, "zoe": 4} and new.num_speakers == 5
    assert data.accent_ids == {"de_DE": 0, "en_US": 1, "fr_FR": 2}
    assert sorted(batch["speaker_ids"].tolist()) == [1, 3, 4] and batch["f0"].max() > 100
    assert batch["text"][0].tolist() == new.encode("ba zo") and new.encode("ha") == old.encode("ha")
    assert new.statistics["bass"] == old.statistics["bass"]


def test_new_speakers_never_take_the_id_of_an_augmented_copy(corpus, new_voice, tmp_path):
    old = opened(corpus.url, THREE_COPIES).frontend
    new = opened(new_voice, THREE_COPIES, frontend=old).frontend
    convert(corpus.url, out=tmp_path, flags="--set select.limit=1")
    convert(new_voice, out=tmp_path, flags="--update --corpus added")

    assert (old.num_speakers, new.num_speakers) == (9, 17)
    assert new.speaker_ids == {"alto": 0, "bass": 1, "soprano": 2, "aaron": 9, "zoe": 10}
    assert opened(tmp_path, THREE_COPIES).speaker_ids == new.speaker_ids


def test_a_frontend_of_another_mel_is_refused(corpus, few_clips, tmp_path):
    convert(few_clips, out=tmp_path / "out", flags="--set mel.n_mels=40")

    with pytest.raises(SettingsError, match=r"mel\.n_mels was 80 and is 40.*--set mel\.n_mels=80"):
        opened(tmp_path / "out", frontend=opened(corpus.url).frontend)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"speakers.ids": {"alto": 7, "bass": 0, "soprano": 7, "other": 1}}, {"alto": 7, "bass": 0, "soprano": 7}),
        ({"speakers.map": {"soprano": "alto", "bass": "low"}}, {"alto": 0, "bass": 1, "soprano": 0}),
        ({"speakers.ids": {"x": 4}, "speakers.map": {"bass": "x"}, "select.speakers": "bass"}, {"bass": 4}),
    ],
)
def test_given_tables_and_renamings_decide_the_ids(corpus, overrides, expected):
    assert speakers_in(opened(corpus.url, overrides), corpus) == set(expected.items())


def test_tables_come_from_files_and_must_be_whole(few_clips, corpus, tmp_path):
    (tmp_path / "ids.json").write_text('{\n\t"alto": 5, "bass": 3, "soprano": 1}')
    accents = '--set speakers.accent_ids={"en":2} --set speakers.accent_map={"en_US":"en"}'
    convert(few_clips, out=tmp_path / "out", flags=f"--set speakers.ids={tmp_path}/ids.json {accents}")
    (tmp_path / "ids.json").unlink()
    [batch] = data = opened(tmp_path / "out")

    assert (
        data.speaker_ids["alto"] == 5 and data.frontend.num_speakers == 6 and set(batch["accent_ids"].tolist()) == {2}
    )
    with pytest.raises(SettingsError, match="no id for 'bass', 'soprano'"):
        opened(corpus.url, {"speakers.ids": {"alto": 0}})
    with pytest.raises(SettingsError, match="no id for 'bass'"):
        opened(corpus.url, {"speakers.ids": {"alto": 0}, "select.speakers": ["bass-excited"]})
    with pytest.raises(SettingsError, match="Did you mean 'bass'"):
        opened(corpus.url, {"speakers.map": {"base": "alto"}})


def test_speaker_and_emotion_together_have_ids_and_statistics(corpus):
    data = opened(
        corpus.url, {"speakers.combine_emotion": True, "select.speakers": "bass", "select.emotions": "excited"}
    )
    batches = list(data)
    log_f0 = torch.cat([batch["f0"][batch["f0"] > 0] for batch in batches])

    assert list(data.speaker_ids) == [f"{s}-{e}" for s in ("alto", "bass", "soprano") for e in ("excited", "neutral")]
    assert speakers_in(batches, corpus) == {("bass", 2)}
    assert batches[0]["speaker_f0_std"][0].item() == pytest.approx(log_f0.numpy().std(), rel=1e-3)


@pytest.mark.parametrize(("config", "ids"), [("fastpitch", [2, 10, 0]), ("radmmm", [2, 1, 0])])
def test_fastpitchs_speaker_numbers_stay_the_ids(tmp_path, config, ids):
    (tmp_path / "list.txt").write_text(
        "".join(f"{write_tone(tmp_path / f'{n}.wav', 5)}|Some text.|{n}\n" for n in (2, 10, 0))
    )
    convert(tmp_path / "list.txt", out=tmp_path / "out", flags=f"--config {config}")

    [batch] = opened(tmp_path / "out")

    assert batch["speaker_ids"][batch["idx"].argsort()].tolist() == ids


def test_prompts_become_ids_and_statistics(corpus, tmp_path):
    prompts = [{"script": "ha so", "spk_id": "bass", "language": "en_US", "emotion": "excited", "f0_spk_id": "soprano"}]
    (tmp_path / "prompts.json").write_text(json.dumps(prompts))
    frontend = opened(corpus.url).frontend
    combined = opened(corpus.url, {"speakers.combine_emotion": True}).frontend

    [item] = PromptDataset(tmp_path / "prompts.json", frontend)

    assert item.pop("text_encoded").tolist() == frontend.encode("ha so")
    assert item == {
        "script": "ha so",
        "language": "en_US",
        "idx": 0,
        "accent_id": 1,
        "f0_spk_id": 2,
        **dict.fromkeys(("spk_id", "decoder_spk_id", "duration_spk_id", "energy_spk_id"), 1),
        "speaker_f0_mean": pytest.approx(np.log(105), abs=0.05),
        "speaker_f0_std": frontend.statistics["bass"].log_f0_std,
    }
    [item] = PromptDataset(tmp_path / "prompts.json", combined, tokenizer=str.encode)
    assert (item["spk_id"], item["f0_spk_id"], bytes(item["text_encoded"].tolist())) == (2, 4, b"ha so")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"spk_id": "tenor"}, "prompt 0: The speaker 'tenor' is unknown.*'alto', 'bass', 'soprano'"),
        ({"language": "fr"}, "'de_DE', 'en_US'"),
        ({"script": None}, "script is None"),
        ({"script": " "}, "script is empty"),
    ],
)
def test_a_wrong_prompt_is_named_with_what_is_known(corpus, tmp_path, change, message):
    (tmp_path / "prompts.json").write_text(
        json.dumps([{"script": "ha", "spk_id": "bass", "language": "en_US"} | change])
    )

    with pytest.raises(DataError, match=message):
        PromptDataset(tmp_path / "prompts.json", opened(corpus.url).frontend)


@pytest.mark.parametrize("in_place", ["", "--in-place"])
@pytest.mark.parametrize("file", ["words", "other-words"])
def test_a_dataset_with_another_dictionary_is_spelled_with_the_models(tmp_path, in_place, file):
    tar = write_tar(tmp_path / "0.tar", [sample("a", voice(0), text="ha")])
    for name, path, words in ("old", "words", "HA  HH AA1"), ("new", file, "HA  HH AE1 AH0"):
        (tmp_path / path).write_text(words)
        convert(
            tar, out=tmp_path / name, flags=f"{in_place} --config fastpitch --set text.dictionary={tmp_path / path}"
        )
    model = opened(tmp_path / "old").frontend

    with pytest.warns(UserWarning, match="another dictionary than the one in use"):
        data = opened(tmp_path / "new", frontend=model)

    [batch] = data
    assert data.frontend.decode(data.frontend.encode("ha")) == "{HH AA1}"
    assert batch["text"].tolist() == [model.encode("ha")]


def test_a_stray_brace_in_one_transcript_does_not_change_how_others_are_encoded(tmp_path):
    whole = "{h ɐ z} {n ɛ v ɚ}"
    corpus = rows(1, "whole", text=whole) + rows(1, "stray", text="{h ɐ z} {n ɛ v")
    ttsstream_shard.convert(corpus, tmp_path / "out", phonemized=True)

    data = opened(tmp_path / "out")

    assert data.frontend.encode(whole) == data.utterance("whole0")["text"].tolist()


@pytest.mark.parametrize("is_derived", [False, True])
def test_a_dictionary_that_was_edited_in_its_place_is_obeyed(tmp_path, is_derived):
    url, words = tmp_path / "out", tmp_path / "words"
    words.write_text("HA  HH AA1")
    arpabet = {"text.phonemes": "arpabet", "text.dictionary": str(words)}
    ttsstream_shard.convert(rows(1, text="ha"), url, overrides={} if is_derived else arpabet)
    if is_derived:
        ttsstream_shard.derive(url, "phonemes", overrides=arpabet)

    def spell():
        data = opened(url, arpabet)
        return data.frontend.decode(next(iter(data))["text"][0]).strip()

    assert spell() == "{HH AA1}"
    words.write_text("HA  HH AE1")
    with pytest.warns(UserWarning, match="in every epoch"):
        assert spell() == "{HH AE1}"


@pytest.mark.parametrize("recipe", ["text.cleaner=lowercase", "text.cleaner=english", "text.phonemes=arpabet"])
@pytest.mark.parametrize("flag", ["--no-phonemized", "--phonemized"])
def test_a_text_is_phonemes_if_its_list_was_whatever_it_looks_like(tmp_path, recipe, flag):
    texts = ["Say Aː Now", "ðə ˈkæt", "{HH AY1}"] + ["No Sign"] * ("cleaner" in recipe or flag == "--no-phonemized")
    write_tone(tmp_path / "a.wav")
    (tmp_path / "list.txt").write_text("".join(f"a.wav|{text}\n" for text in texts), "utf-8")
    convert(tmp_path / "list.txt", out=tmp_path / "out", flags=f"--set {recipe} {flag} --columns audio,text")
    data = TTSDataset(tmp_path / "out", split="all", batch_size=1)

    frontend = Frontend.from_state_dict(json.loads(json.dumps(data.frontend.state_dict())))

    assert {text: frontend.encode(text) for text in texts} == {b["text_raw"][0]: b["text"][0].tolist() for b in data}


def test_the_caller_can_say_that_a_text_is_phonemes():
    frontend = Stages("fastpitch", overrides={"text.phonemes": "none"}).frontend

    assert frontend.decode(frontend.encode("Say Aː Now")) == "say a: now"
    assert frontend.decode(frontend.encode("Say Now", phonemized=True)) == "Say Now"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_prompts_and_statistics_are_read_like_any_text_file(corpus, tmp_path, encoding):
    figures = {"default": {"f0_mean": 123, "f0_std": 1, "energy_mean": 1, "energy_std": 1}}
    (tmp_path / "stats.json").write_text(json.dumps(figures), encoding)
    (tmp_path / "prompts.json").write_text('[{"script": "ha", "spk_id": "alto", "language": "en_US"}]', encoding)
    (tmp_path / "deep.json").write_text("[" * 5000 + "]" * 5000, encoding)

    def frontend(name):
        return TTSDataset(corpus.url, batch_size=1, overrides={"speakers.stats": tmp_path / name}).frontend

    assert frontend("stats.json").statistics["alto"].f0_mean == 123
    assert PromptDataset(tmp_path / "prompts.json", frontend("stats.json"))[0]["script"] == "ha"
    for read in (lambda: frontend("deep.json"), lambda: PromptDataset(tmp_path / "deep.json", frontend("stats.json"))):
        with pytest.raises(SettingsError, match=r"deep\.json.*nested deeper"):
            read()
