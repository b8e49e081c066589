"""Corrections that name rows by key, of packed datasets and of tars in place."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import call, cases_of, catalog, convert, files, files_with, manifest, run, stored_samples
from tests.shard.corpora import OUT, QUICK, encoded, take, write_files
from tests.shard.tars import pack
from ttsstream import TTSDataset
from ttsstream_shard import cli, derive

NEW = "Two zebras ran by."


def write_json(folder, *records, name="corrections.jsonl"):
    path = Path(folder) / name
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))
    return path


def correct(url, *records, flags="", code=0):
    return convert(write_json(url.parent, *records), out=url, flags=f"--update {flags}", code=code)


def correct_from(url, content, *, name="fixes.txt", code=0):
    (path := url.parent / name).write_text(content)
    return convert(path, out=url, flags="--update", code=code)


def load(url, **options):
    return TTSDataset(
        url, batch_size=1, split="all", overrides={"batch.fields": ["text"], "f0.scale": "none"}, **options
    )


def texts(url):
    """Return each key's text, which must be the same in the catalog and for a loader."""
    data = load(url)
    listed = {entry["key"]: entry["text"] for entry in catalog(url)}
    assert {key: data.utterance(key).text for key in listed} == listed
    return listed


def values(url, name):
    table = load(url).catalog
    return dict(zip(table["key"].to_pylist(), table[name].to_pylist(), strict=True))


def count_tokens(url):
    """Return each row's tokens as the index has them, which is what the plan goes by."""
    index = pq.read_table(url / manifest(url)["index"]["name"])
    return index.sort_by("idx")["tokens"].to_pylist()


def describe_row(url, key):
    """Return a row's symbols, mel and f0. The ids of symbols depend on the order that a dataset has met them in."""
    data = load(url)
    utterance = data.utterance(key)
    symbols = [data.frontend.symbols[token] for token in utterance["text"]]
    return symbols, utterance["mel"].tolist(), utterance.sample.pitch.tolist()


def test_one_run_corrects_and_removes_and_a_second_changes_nothing(clips):
    records, removed = [{"key": "b", "text": NEW}, {"key": "c", "text": "Gone."}], clips.list_of("c")
    expected = texts(clips.url) | {"b": NEW}
    del expected["c"]
    sources = files(clips.folder)

    first = correct(clips.url, *records, flags=f"--remove {removed}")
    second = correct(clips.url, *records, flags=f"--remove {removed}")

    assert texts(clips.url) == expected
    assert "corrected   1 row\n" in first.stdout
    assert "Nothing has changed" in second.stdout
    assert cases_of("corrections name rows that are removed", second.stdout) == 1
    assert files(clips.folder) == sources
    run("ttsstream", "verify", clips.url)


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    "settings", ["", "--set text.phonemes=ipa", "--set text.phonemes=arpabet", "--set audio.trim_db=20"]
)
def test_a_corrected_dataset_loads_as_if_its_source_had_been_right(unconverted, settings, espeak):
    clips = unconverted
    flags = f"--measures --val 0.3 {settings}"
    clips.convert(flags)
    correct(clips.url, {"key": "b", "text": NEW}, {"key": "e", "emotion": "sad"})
    corrected = clips.url
    clips.url, clips.folder = corrected.with_name("right"), corrected.with_name("other") / clips.folder.name
    clips.put("b", NEW)
    clips.convert(flags)

    for name in ("text", "cleaned", "split", "speaking_rate", "snr", "median_f0"):
        assert values(corrected, name) == values(clips.url, name)
    ours, theirs = (describe_row(url, "b") for url in (corrected, clips.url))
    assert ours == theirs
    assert count_tokens(corrected) == count_tokens(clips.url)
    assert values(corrected, "emotion")["e"] == "sad"


def test_derived_values_stay_unless_they_read_the_text_and_their_entries_repeat_the_new_text(clips):
    derive(clips.url, {"codes": lambda each: each.audio[:4], "letters": lambda each: len(each.text)})

    done = correct(clips.url, {"key": "b", "text": NEW})

    assert [key for key, count in values(clips.url, "letters").items() if count is None] == ["b"]
    assert cases_of("rows lack letters", done.stdout) == 1
    assert "lack codes" not in done.stdout
    only_b = {"batch.fields": ["text", "codes"], "select.keys": ["b"]}
    [batch] = TTSDataset(clips.url, batch_size=1, overrides=only_b)
    assert batch["input_lengths"].tolist() == [len(NEW)]


def test_a_correction_outlasts_its_source_until_that_row_changes(clips):
    correct(clips.url, *({"key": key, "text": NEW} for key in "abc"))
    clips.put("b", "The source has changed.")
    clips.put("c", hertz=300)

    done = clips.update()

    assert [texts(clips.url)[key] for key in "abc"] == [NEW, "The source has changed.", "Clip c here."]
    assert cases_of("rows keep your corrections", done.stdout) == 1
    assert cases_of("rows lose their corrections", done.stdout) == 2
    assert "new texts   2 stored rows" in done.stdout


@pytest.mark.slow
def test_corrections_of_corrections_outlast_a_restore_and_a_prune(clips):
    correct(clips.url, {"key": "a", "text": "First.", "speaker": "cleo"}, flags=f"--remove {clips.list_of('f')}")
    correct(clips.url, {"key": "a", "text": "Second."})
    run("ttsstream", "prune", clips.url, "--keep", 1)

    clips.put("a", "First.")
    clips.update("--restore")

    assert (texts(clips.url)["a"], clips.column("speaker")["a"], clips.keys()) == ("Second.", "cleo", "abcdef")
    assert len(list(clips.url.glob("corrected-*"))) == 1


@pytest.mark.slow
def test_a_correction_wins_over_a_changed_source_in_the_same_run(clips):
    clips.put("a", "The source has changed.")
    clips.put("g")
    fixes = write_json(clips.url.parent, {"key": "a", "text": NEW})

    convert(clips.write(), fixes, out=clips.url, flags="--update")

    assert (texts(clips.url)["a"], clips.keys()) == (NEW, "abcdefg")


@pytest.mark.slow
def test_a_new_speaker_gets_an_id_and_statistics_and_the_text_stays(clips):
    before = texts(clips.url)

    done = correct_from(clips.url, "key,speaker,text\na,cleo,\nb,,Two.\n", name="fixes.csv")

    data = TTSDataset(clips.url, batch_size=1, split="all")
    assert texts(clips.url) == before | {"b": "Two."}
    assert [data.utterance(key).speaker for key in "ab"] == ["cleo", "anna"]
    assert data.utterance("a")["speaker_ids"] == 2
    assert "no voiced frame" not in done.stdout


@pytest.mark.slow
def test_removing_a_corrected_row_erases_its_correction(clips):
    correct(clips.url, {"key": "a", "text": NEW}, {"key": "b", "text": "Stays."})

    clips.remove("a")
    run("ttsstream", "prune", clips.url, "--keep", 1)

    assert not files_with(clips.url, b"zebras")
    assert pq.read_table(clips.url / manifest(clips.url)["corrections"]["name"])["idx"].to_pylist() == [1]


@pytest.mark.slow
def test_a_row_is_corrected_although_its_duplicate_is_removed(unconverted):
    unconverted.put("twin", hertz=unconverted.clips["a"]["hertz"])
    unconverted.convert()

    correct(unconverted.url, {"key": "a", "text": NEW}, flags=f"--remove {unconverted.list_of('twin')}")

    assert texts(unconverted.url)["a"] == NEW


@pytest.mark.slow
def test_parts_and_workers_publish_the_same_version_and_a_dry_run_none(clips):
    records = [{"key": key, "text": NEW} for key in "ace"]
    whole, before = shutil.copytree(clips.url, clips.url.with_name("whole")), files(clips.url)
    correct(whole, *records, flags="--workers 2")
    correct(clips.url, *records, flags="--dry-run")
    assert files(clips.url) == before

    for part in ("0/2", "1/2"):
        correct(clips.url, *records, flags=f"--part {part}")
    convert(out=clips.url, flags="--update --finalize")

    assert manifest(clips.url) == manifest(whole)


def test_an_overwrite_is_refused_until_the_source_has_the_correction(clips):
    correct(clips.url, {"key": "a", "text": NEW})
    before = manifest(clips.url)

    assert "would undo the corrections of 'a'" in clips.convert("--overwrite", code=1).stderr
    assert manifest(clips.url) == before

    clips.put("a", NEW)
    clips.convert("--overwrite")
    assert texts(clips.url)["a"] == NEW
    assert manifest(clips.url) != before


def test_keys_of_every_form_need_no_audio_file(here):
    clips = {"one/wavs/a.wav": 0, "two/wavs/a.wav": 1, "one/wavs/ü.wav": 2, "one/long.wav": 60}
    segments = [{"audio_filepath": "long.wav", "offset": at, "duration": 1, "text": "Old."} for at in (0, 1.2)]
    lists = {"one/x.txt": "wavs/a.wav|Old.\nwavs/ü.wav|Old.\n", "two/y.txt": "wavs/a.wav|Old.\n"}
    write_files(here / "corpus", clips | lists)
    write_json("corpus/one", *segments, name="cut.json")
    pq.write_table(pa.table({"audio": [{"bytes": encoded(3), "path": "p.wav"}], "text": ["Old."]}), "corpus/z.parquet")
    tar = pack({"t.wav": 4, "t.txt": "Old."}, "corpus/w.tar")
    take("corpus/one/x.txt", "corpus/two/y.txt", "corpus/one/cut.json", "corpus/z.parquet", tar)
    shutil.rmtree("corpus")
    before = stored_samples(OUT)
    assert {"wavs_a", "wavs_a-2", "long", "long_1200ms", "p", "t"} < before.keys()

    correct(OUT, *({"key": key, "text": f"New {key}."} for key in before))

    assert texts(OUT) == {key: f"New {key}." for key in before}
    assert {key: sample["wav"] for key, sample in stored_samples(OUT).items()} == {
        key: sample["wav"] for key, sample in before.items()
    }
    for content, message in (
        ("long|Ha.", "fits the rows 'long', 'long_1200ms'"),
        ("wavs/a|Ha.", "'wavs_a', 'wavs_a-2'"),
    ):
        assert message in correct_from(OUT, content, code=1).stderr
    correct_from(OUT, "key|text\nlong|Ha.\n")
    correct_from(OUT, "wavs_a-2|Ho.\nwavs/ü|Hu.\n")
    assert sorted(text for text in texts(OUT).values() if len(text) == 3) == ["Ha.", "Ho.", "Hu."]


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "--set audio.codec=flac --config nemo",
        "--set audio.codec=source",
        "--set audio.rms_db=-23 --set audio.sample_rate=16000",
    ],
)
def test_audio_f0_and_packed_columns_keep_their_bytes(here, flags, espeak):
    np.save("codes.npy", np.arange(6).reshape(2, 3))
    write_files(here, {"a.flac": 0, "list.txt": "a.flac|Old.|3.5|codes.npy\n"})
    convert("list.txt", out=OUT, flags=f"--columns audio,text,mos:number,codes:npy {flags}")
    [before] = stored_samples(OUT).values()

    correct(OUT, {"key": "a", "text": NEW})

    [after] = stored_samples(OUT).values()
    assert {member for member in before if before[member] != after[member]} <= {"txt", "json", "__url__"}
    assert values(OUT, "mos") == {"a": 3.5}


@pytest.mark.slow
def test_rows_without_audio_are_corrected(tokens, tmp_path):
    url = shutil.copytree(tokens, tmp_path / "tokens")
    key = catalog(url)[3]["key"]
    codes = TTSDataset(url, batch_size=1).utterance(key)["codes"]

    correct(url, {"key": key, "text": NEW})

    utterance = TTSDataset(url, batch_size=1).utterance(key)
    assert utterance.text == NEW
    assert np.array_equal(utterance["codes"], codes)


def test_in_place_only_the_corrected_samples_are_read(here):
    first = pack({"a.wav": 0, "a.json": {"text": "One.", "mos": 3}})
    second = pack(
        {"a.wav": 1, "a.json": {"text": "Two.", "mos": 4}, "b.wav": 2, "b.json": {"text": "Three.", "mos": 5}}, "b.tar"
    )
    take("*.tar", flags="--in-place --columns mos:number --speaker anna")
    tars = files(here)
    Path(first).unlink()
    Path(second).write_bytes(Path(second).read_bytes().replace(b"Three.", b"Broken"))

    correct(OUT, {"key": "a-2", "text": NEW})

    for name in (first, second):
        Path(name).write_bytes(tars[name])
    assert texts(OUT) == {"a": "One.", "a-2": NEW, "b": "Three."}
    assert [load(OUT).utterance(key)["mos"] for key in ("a", "a-2", "b")] == [3, 4, 5]


@pytest.mark.slow
def test_a_correction_of_a_tarred_set_outlasts_a_change_of_another_entry(here):
    def write_manifest(last_text):
        entries = [("a.wav", 0, "One."), ("a-sub1.wav", 1.2, "Two."), ("b.wav", 0, last_text)]
        records = [{"audio_filepath": name, "offset": at, "duration": 0.8, "text": text} for name, at, text in entries]
        return write_json("set", *({**each, "shard_id": 0} for each in records), name="tarred_audio_manifest.json")

    pack({"a.wav": 40, "b.wav": 1}, "set/audio_0.tar")
    take(write_manifest("Three."), flags="--in-place")
    correct(OUT, {"key": "a_1200ms", "text": NEW}, {"key": "a", "emotion": "sad"})
    assert list(texts(OUT).values()) == ["One.", NEW, "Three."]

    convert(write_manifest("Four."), out=OUT, flags="--update")

    assert list(texts(OUT).values()) == ["One.", NEW, "Four."]
    assert values(OUT, "emotion")["a"] == "sad"


@pytest.fixture(scope="module")
def original_pair(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("pair"), {"wavs/a.wav": 0, "wavs/b.wav": 1})
    (folder / "list.txt").write_text("wavs/a.wav|One.\nwavs/b.wav|Two.\n")
    convert(folder / "list.txt", out=folder / "out", flags=QUICK)
    return folder / "out"


@pytest.fixture
def pair(original_pair, tmp_path):
    """A dataset of the rows wavs_a and wavs_b."""
    return shutil.copytree(original_pair, tmp_path / "out")


def test_json_holds_any_text_exactly(pair):
    odd = {"wavs_a": ' =A|B, "C"\n\n{D} \\ \t\u2028#', "wavs_b": "həlˈoʊ wˈɜːld"}

    correct(pair, *({"key": key, "text": text} for key, text in odd.items()))

    assert texts(pair) == odd


@pytest.mark.slow_after(3)
@pytest.mark.parametrize(
    ("content", "text"),
    [
        ('wavs_a|"Yes," he said.\n', '"Yes," he said.'),
        ('key,text\nwavs_a,"=A|B, ""C""\nD"\n', '=A|B, "C"\nD'),
        ("Text\tKey\nA|B {C}\twavs_a\n", "A|B {C}"),
        ("\ufeffMy fixes\r\nkey;text;note\r\n\r\nwavs_a;Ja, so.;heard\r\n;;\r\n", "Ja, so."),
        ("# fixes\nwavs_a\tYes.\nwavs_a\tYes.\n", "Yes."),
        ('[{"Key": "wavs_a", "transcript": "Yes.", "speaker": null}]', "Yes."),
    ],
)
def test_lists_that_people_write_correct_rows(pair, content, text):
    correct_from(pair, content)

    assert texts(pair) == {"wavs_a": text, "wavs_b": "Two."}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("wavs_a|Yes.\nwav_b|No.\n", "fixes.txt:2: the dataset has no row with the key 'wav_b' (1 such line)"),
        ("wavs-b|No.\n", "Did you mean 'wavs_b'?"),
        ('{"key": "wavs/a.wav", "text": "Yes."}', "That is the path of 'wavs_a'"),
        ("wavs_a|Yes.\nwavs_a|No.\n", "gets the text 'No.', and in"),
        ("wavs_a|Yes|no.\n", "does not have the 2 columns"),
        ("key,text\nwavs_a,Yes,no.\n", "does not have the 2 columns"),
        ('key,text\nwavs_a,"Yes\n\nno."\n', "has a blank line"),
        ('key,text\nwavs_a,"Yes\nwavs_b,No.\n', "opens a quote that does not end"),
        ("key,text\nwavs_a,#NAME?\n", "is a spreadsheet's error"),
        ('{"key": "wavs_a", "text": ""}', "To take the row out, use --remove"),
        ('{"key": "wavs_a", "text": ["a", "b"]}', "its text is ['a', 'b']"),
        ('{"key": "wavs_a", "text": "a\\u0000"}', "has a NUL character"),
        ('{"key": "wavs_a", "text": "Yes."}\n{"key": "wavs_b", "text": "No}\n', "is not JSON"),
    ],
)
def test_a_list_with_a_fault_changes_nothing(pair, content, message):
    before = files(pair)

    assert message in correct_from(pair, content, code=1).stderr
    assert files(pair) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "flags", "new", "message"),
    [
        ("One.", "--config fastpitch", "həlˈoʊ", "its correction has IPA's"),
        ("wˈʌn", "", "This is written in letters.", "looks like letters"),
        ("One.", "--set text.symbols=fastpitch", "你好", "no symbol that text.symbols knows"),
        ("One.", "--no-text", "Two.", "only labels can be corrected"),
    ],
)
def test_a_text_that_would_give_wrong_tokens_is_refused(here, old, flags, new, message):
    write_files(here, {"a.wav": 0, "list.txt": f"a.wav|{old}\n"})
    take("list.txt", flags=flags)

    assert message in correct(OUT, {"key": "a", "text": new}, code=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("header", ["", "key|text\n"])
def test_a_list_whose_ids_lead_to_new_audio_still_adds_rows(here, header):
    write_files(
        here, {"wavs/a.wav": 0, "wavs/b.wav": 1, "first.txt": "a|One.\n", "more.txt": f"{header}a|Un.\nb|Deux.\n"}
    )
    take("first.txt")

    convert("more.txt", out=OUT, flags="--update")

    assert texts(OUT) == {"a": "Un.", "b": "Deux."}


# Filters.


def store(url, *settings, flags=(), code=0):
    assignments = [word for setting in settings for word in ("--set", setting)]
    return call(cli.app, *flags, "--out", url, "--update", "--workers", 1, *assignments, code=code)


def selected(url):
    return "".join(sorted(key for batch in TTSDataset(url, batch_size=1) for key in batch["keys"]))


def test_an_update_stores_a_filter_on_a_measure_and_null_lifts_it(unconverted):
    unconverted.convert("--measures")
    url, bound = unconverted.url, values(unconverted.url, "median_f0")["c"]

    done = store(url, f"select.at_least={{median_f0: {bound}}}")
    assert selected(url) == "cdef"
    assert "leave out 2 of 6 utterances when loading (2 by select.at_least.median_f0)" in done.stdout

    assert "filters     none" in store(url, "select.at_least=null").stdout
    assert selected(url) == "abcdef"


@pytest.mark.slow
def test_a_filter_is_tried_on_the_corrected_rows_that_stay(unconverted):
    unconverted.convert("--measures")
    fixes = write_json(unconverted.url.parent, {"key": "a", "text": NEW})
    bound = max(values(unconverted.url, "speaking_rate").values())

    flags = fixes, "--remove", unconverted.list_of("b")
    done = store(unconverted.url, f"select.at_most={{speaking_rate: {bound}}}", "select.min_seconds=0.1", flags=flags)

    assert "leave out 1 of 5 utterances" in done.stdout
    assert selected(unconverted.url) == "cdef"


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("select.at_least={snrr: 15}", "Did you mean 'snr'?"),
        ("select.min_seconds=60", "leave no utterance in the split train"),
        ("select.at_least={loudness: 0}", "leave no utterance in the split train"),
        ("select.speakers=[nobody]", "unknown speaker 'nobody'"),
        ("select.exclude_keys=[nothing]", "names 'nothing'"),
    ],
)
def test_a_filter_that_a_loader_would_refuse_is_not_stored(pair, setting, message):
    before = manifest(pair)

    assert message in store(pair, setting, code=2).stderr
    assert manifest(pair) == before


@pytest.mark.slow
def test_a_bound_on_a_column_with_gaps_is_refused_but_an_old_one_holds_up_no_update(clips):
    derive(clips.url, {"letters": lambda each: len(each.text)})
    store(clips.url, "select.at_most={letters: 99}")

    assert "leave out 1 of 6" in correct(clips.url, {"key": "a", "text": NEW}).stdout
    assert (
        "which 1 row of the new version would lack" in store(clips.url, "select.at_least={letters: 1}", code=2).stderr
    )
    done = correct(clips.url, *({"key": key, "text": NEW} for key in "bcdef"))
    assert "a loader will refuse the stored filters" in done.stdout
