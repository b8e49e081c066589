"""Other languages: phonemized at conversion, or in the list already."""

import json
import subprocess
import sys

import pytest
import torch

from tests.helpers import catalog, convert, shared, write_tone
from ttsstream import DataError, Frontend, SettingsError, TTSDataset


def dataset(tmp_path, texts, flags="", code=0):
    rows = [f"{write_tone(tmp_path / f'{n}.wav', 1)}|{text}\n" for n, text in enumerate(texts)]
    (tmp_path / "list.txt").write_text("".join(rows), "utf-8")
    done = convert(tmp_path / "list.txt", out=tmp_path / "out", flags=flags, code=code)
    return done if code else TTSDataset(tmp_path / "out", batch_size=8)


def symbols_in(data):
    batch = next(iter(data))
    rows = zip(batch["idx"].tolist(), batch["text"].tolist(), strict=True)
    return [[data.frontend.symbols[n] for n in ids if n] for _, ids in sorted(rows)]


def test_real_german_and_english_train_as_one_phonemized_dataset(tmp_path, espeak):
    lists = [shared("speech/multi/en_US.txt"), shared("speech/multi/de_DE.txt")]
    convert(*lists, out=tmp_path, flags="--set text.phonemes=ipa --strict")
    data = TTSDataset(tmp_path, batch_size=16)
    frontend = Frontend.from_state_dict(json.loads(json.dumps(data.frontend.state_dict())))
    batches = list(data)

    assert {"ç", "ð", "ˈ", "aɪ"} <= set(frontend.symbols) and not {"{", "A", "ü"} & set(frontend.symbols)
    for batch in batches:
        for text, language, ids, length in zip(
            *map(batch.get, ("text_raw", "language", "text", "input_lengths")), strict=True
        ):
            assert frontend.encode(text, language) == ids[:length].tolist()
    with pytest.raises(SettingsError, match="'de_DE', 'en_US'"):
        frontend.encode("Hallo")

    torch.manual_seed(0)  # the prior spreads each phone's embedding over its frames
    phones, accents = torch.nn.Embedding(len(frontend.symbols), 80), torch.nn.Embedding(2, 80)
    optimizer, losses = torch.optim.Adam([phones.weight, accents.weight], 0.2), []
    for batch in batches * 8:
        guess = batch["attn_prior"] @ (phones(batch["text"]) + accents(batch["accent_ids"])[:, None])
        optimizer.zero_grad()
        (loss := (guess.mT - batch["mel"]).square().mean()).backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[len(batches) - 1] / 2 and accents.weight.grad is not None


def test_espeaks_phones_are_stored_without_its_language_flags(tmp_path, espeak):
    text = "Das ist ein Download der Software"
    direct = subprocess.run(
        ["espeak-ng", "-q", "--ipa", "-v", "de", text], capture_output=True, encoding="utf-8"
    ).stdout
    assert "(en)" in direct

    data = dataset(tmp_path, [text, "{h a l oː}, du"], "--set text.phonemes=ipa --language de_DE")

    assert "".join(symbols_in(data)[0]) == direct.strip().replace("(en)", "").replace("(de)", "")
    assert symbols_in(data)[1][:6] == ["h", "a", "l", "oː", ",", " "]
    assert catalog(tmp_path / "out")[0]["text"] == text


def test_an_unknown_language_and_a_missing_extra_are_named(tmp_path, espeak, monkeypatch):
    assert "language 'xx_XX'" in dataset(tmp_path, ["Ha."], "--set text.phonemes=ipa --language xx_XX", 2).stderr
    monkeypatch.setitem(sys.modules, "phonemizer.backend", None)
    assert (
        "pip install 'ttsstream[phonemes]'"
        in dataset(tmp_path, ["Ha."], "--set text.phonemes=ipa --language it", 2).stderr
    )


@pytest.mark.parametrize(
    ("text", "symbols"),
    [
        ("{h ɐ z} {j ˈuː z d,}", ["h", "ɐ", "z", " ", "j", "ˈ", "uː", "z", "d", ","]),
        ("hɐz jˈuːzd ,", list("hɐz jˈuːzd ,")),
        ("ɪt wʌz ðə", list("ɪt wʌz ðə")),
        ("{HH AE1 Z} {B IY1}.", ["@HH", "@AE1", "@Z", " ", "@B", "@IY1", "."]),
    ],
)
def test_a_phonemized_list_is_taken_as_it_is(tmp_path, text, symbols):
    data = dataset(tmp_path, [text], "--set text.cleaner=english")

    class Processor:
        def encode_text(self, text, language, is_phonemized):
            return [int(is_phonemized)]

    assert symbols_in(data) == [symbols]
    assert data.frontend.encode(text) == next(iter(data))["text"][0].tolist()
    assert next(iter(TTSDataset(tmp_path / "out", batch_size=1, tokenizer=Processor())))["text"] == 1


def test_braces_in_plain_text_stay_characters(tmp_path):
    data = dataset(tmp_path, ["Use {a b} here."])

    assert symbols_in(data) == [list("Use {a b} here.")]
    assert data.frontend.decode(data.frontend.encode("{a b}")) == "{a b}"


def test_a_symbol_file_numbers_the_phones_and_goes_with_the_dataset(tmp_path):
    (table := tmp_path / "table.json").write_text(json.dumps(["$", "ː", "u", "j", "z"]))
    dataset(tmp_path, ["{j ˈuː z}"], f"--set text.symbols={table}")
    table.unlink()

    assert next(iter(TTSDataset(tmp_path / "out", batch_size=1)))["text"].tolist() == [[3, 2, 1, 4]]


def test_a_phone_that_the_corpus_never_had_is_an_error(tmp_path):
    with pytest.raises(DataError, match="'ʒ'"):
        dataset(tmp_path, ["{j ˈuː z}"]).frontend.encode("{ʒ uː}")
