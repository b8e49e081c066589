"""English text, from a sentence to the ids in a batch."""

import json
import logging

import pytest

from tests.helpers import cases_of, convert, manifest, shared, write_tone
from ttsstream import SettingsError, Shapes, Stages, TTSDataset
from ttsstream.frontend.text.symbols import FASTPITCH

SENTENCE = "The quick brown fox jumps over the lazy dog near seven green trees."


@pytest.fixture(scope="module")
def letters():
    return Stages("fastpitch", overrides={"text.phonemes": "none"}).frontend


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("english")
    rows = [f'{write_tone(folder / f"{n}.wav", 1, 100 + n)}|"{SENTENCE}"\n' for n in range(8)]
    (folder / "list.txt").write_text("".join(rows))
    summary = convert(folder / "list.txt", out=folder / "out", flags="--config fastpitch").stdout
    assert cases_of("the symbol '\"' was dropped", summary) == 16
    return folder / "out"


def texts(url, epoch=0, batch_size=8, **overrides):
    data = TTSDataset(url, batch_size=batch_size, overrides={f"text.{key}": value for key, value in overrides.items()})
    data.set_epoch(epoch)
    return {key: data.frontend.decode(ids) for b in data for key, ids in zip(b["keys"], b["text"], strict=True)}


def test_a_thousand_sentences_get_fastpitchs_ids():
    reference = shared("reference/fastpitch")
    files = {"text.dictionary": reference / "cmudict-0.7b", "text.heteronyms": reference / "heteronyms"}
    frontend = Stages("fastpitch", overrides=files).frontend
    rows = [json.loads(line) for line in (reference / "text.jsonl").read_text("utf-8").splitlines()]

    assert list(frontend.symbols) == json.loads((reference / "symbols.json").read_text())
    assert len(rows) == 1000 and [row["text"] for row in rows if frontend.encode(row["text"]) != row["ids"]] == []


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("$1.5 million, €3m or £1", "one point five million dollars, three million euros or one pound"),
        ("$0.01 and $2,500.20", "one cent and twenty-five hundred dollars, twenty cents"),
        ("at 5pm or 10:30AM", "at five p.m. or ten thirty a.m."),
        ("3GB, 1mm, 44kHz, 2x4in", "three gigabytes, one millimeter, forty four kilohertz, two by four inch"),
        ("R2D2, an A380, B505", "r two d two, an a three eighty, b five zero five"),
        ("the 1920s, the 90's, 2005, 2010", "the nineteen twenties, the nineties, two thousand five, twenty ten"),
        ("the 101st, Henry VIII, XIX, DC", "the one hundred and first, henry eight, nineteen, d.c."),
        ("50% of AT&T's CDs and/or email", "fifty percent of a.t. and t's c.d.'s and or e-mail"),
        ("Capt. Zoë’s café@x.com", "captain zoe's cafe at x dot com"),
        ("Say {HH AH0 L OW1}, Dr.  No", "say {HH AH0 L OW1}, doctor no"),
        ("7" * 5000, "seven " * 4999 + "seven"),
    ],
    ids=lambda text: text[:20],
)
def test_the_cleaner_spells_out(letters, written, spoken):
    assert letters.decode(letters.encode(written)) == spoken


def test_the_users_dictionary_decides_and_doubtful_words_stay_letters(tmp_path):
    (tmp_path / "words").write_bytes(
        b";;; \xe9\nCAT  K AE1 T\r\nREAD  R IY1 D\nREAD(1)  R EH1 D\nBOW  B AW1\ndog D AO1 G # a\n"
    )
    (tmp_path / "heteronyms").write_text("bow\n")
    files = {"text.dictionary": tmp_path / "words", "text.heteronyms": tmp_path / "heteronyms"}
    frontend = Stages("fastpitch", overrides=files).frontend

    assert frontend.decode(frontend.encode("Cats read dog's bows, cat-like")) == (
        "{K AE1 T Z} read {D AO1 G Z} bows, {K AE1 T}-like"
    )


def test_phonemes_and_letters_mix_word_by_word_anew_in_each_epoch(url):
    [phones], [plain] = ({*texts(url, phoneme_share=share).values()} for share in (1, 0))
    mixed = [text for epoch in range(6) for text in texts(url, epoch, phoneme_share=0.3).values()]

    assert plain == SENTENCE.lower() and phones.startswith("the {K W IH1 K} {B R AW1 N}")
    assert sum(text.count("{") for text in mixed) / len(mixed) / phones.count("{") == pytest.approx(0.3, abs=0.06)
    assert len(set(mixed)) > 30
    assert texts(url, 3, phoneme_share=0.3) == texts(url, 3, batch_size=3, phoneme_share=0.3)
    with pytest.raises(SettingsError, match="mixed phonemes"):
        TTSDataset(url, batch_size=2, overrides={"text.phoneme_share": 0.5}, shapes=Shapes(max_shapes=2))


def test_the_ends_reach_the_batch_the_shapes_and_the_frontend(url):
    ends = dict.fromkeys(("text.prepend_space", "text.append_space", "text.bos_eos"), True)
    bare, data = (TTSDataset(url, batch_size=8, overrides=o, shapes=Shapes(max_shapes=1)) for o in ({}, ends))
    symbols = data.frontend.symbols

    assert symbols[:148] == bare.frontend.symbols and len(symbols) == 150
    before, after = [symbols.index("<bos>"), 11], [11, symbols.index("<eos>")]
    assert next(iter(data))["text"][0].tolist() == before + next(iter(bare))["text"][0].tolist() + after
    assert data.frontend.encode(SENTENCE) == next(iter(data))["text"][0].tolist()


def test_a_dropped_symbol_is_named_wherever_it_is_dropped(url, tmp_path, caplog):
    (tmp_path / "table").write_text("\n".join(symbol for symbol in FASTPITCH if symbol != "h"))

    with caplog.at_level(logging.WARNING, "ttsstream"):
        TTSDataset(url, batch_size=1).frontend.encode("a*b*c")
        assert "h" not in texts(url, symbols=tmp_path / "table").popitem()[1]

    assert "'*', which the symbol table lacks: 2 in 'a*b*c'" in caplog.text.replace("{B IY1}", "b").replace(
        "{S IY1}", "c"
    )
    assert "text.symbols lacks 2 of" in caplog.text
    assert manifest(url)["tables"]["dropped_symbols"] == {'"': 16}
