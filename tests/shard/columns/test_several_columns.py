"""What a derivation computes: several columns from one function, their types, their inputs and their names."""

from pathlib import Path

import numpy as np
import pytest

from tests.helpers import convert, manifest, write_tone
from tests.shard.columns.datasets import make_dataset, make_rows, read_column
from ttsstream import DataError, SettingsError, TTSDataset
from ttsstream_shard import convert as convert_rows
from ttsstream_shard import derive

KEYS = [f"c{n}" for n in range(8)]


def measure(utterance):
    number = int(utterance.key[1:])
    return {"snr": number + 0.5, "words": f"clip {number}", "codes": np.full(number + 1, number, np.int16)}


def list_of_dicts(utterances):
    return list(map(measure, utterances))


def dict_of_lists(utterances):
    return {name: [measure(each)[name] for each in utterances] for name in ("snr", "words", "codes")}


def assert_measured(url, count=8):
    assert read_column(url, "snr") == {f"c{n}": n + 0.5 for n in range(count)}
    assert read_column(url, "words") == {f"c{n}": f"clip {n}" for n in range(count)}
    assert read_column(url, "codes") == {f"c{n}": [n] * (n + 1) for n in range(count)}


def test_a_function_that_returns_a_dict_gives_its_columns_and_runs_once_for_each_row(url):
    seen = []

    derive(url, lambda utterance: seen.append(utterance.key) or measure(utterance))

    assert sorted(seen) == KEYS
    assert_measured(url)


@pytest.mark.parametrize("function", ["list_of_dicts", "dict_of_lists"])
def test_it_may_take_lists_and_be_named_on_the_command_line(url, function):
    convert(url, out=url, flags=f"--derive {__name__}:{function} --batch-size 3")

    assert_measured(url)


def test_parts_of_it_are_published_by_finalize_alone(url):
    derive(url, measure, part=(0, 2))
    derive(url, measure, part=(1, 2))

    convert(out=url, flags="--finalize")

    assert_measured(url)


def test_an_update_fills_in_all_its_columns_without_computing_every_row(url):
    seen = []

    def counting(utterance):
        seen.append(utterance.key)
        return measure(utterance)

    derive(url, counting)
    make_dataset(url, [8], update=True)
    seen.clear()

    derive(url, counting, update=True)

    assert_measured(url, 9)
    assert len(set(seen)) < 8


def test_a_row_may_lack_some_of_the_columns_or_all(url):
    def sparse(utterance):
        return {"c0": None, "c1": {"one": 1}, "c2": {"one": None, "two": 2}}.get(utterance.key, {"one": 1, "two": 2})

    derive(url, sparse)

    catalog = TTSDataset(url, batch_size=1, overrides={"batch.fields": ["mel"]}).catalog
    assert catalog["has_one"].to_pylist()[:4] == [False, True, False, True]
    assert catalog["has_two"].to_pylist()[:4] == [False, False, True, True]


def test_numbers_have_no_shards_and_texts_are_in_the_catalog(url):
    derive(url, measure)

    catalog = TTSDataset(url, batch_size=1).catalog
    assert not list(url.glob("sides/snr*"))
    assert catalog["snr"].to_pylist() == [n + 0.5 for n in range(8)]
    assert catalog["words"].to_pylist() == [f"clip {n}" for n in range(8)]


@pytest.mark.parametrize(
    ("first", "others", "dtype"), [(0, 3.75, "float32"), (True, 2**40 + 1, "int64"), (True, False, "bool")]
)
def test_a_numbers_type_is_that_of_all_its_rows(url, first, others, dtype):
    derive(url, {"score": lambda utterance: first if utterance.key == "c0" else others})

    assert manifest(url)["columns"]["score"]["dtype"] == dtype
    assert read_column(url, "score") == {"c0": first} | dict.fromkeys(KEYS[1:], others)


def test_a_column_records_what_its_function_has_read_in_any_row(url):
    derive(url, {"loud": lambda each: abs(each.audio).max(), "letters": lambda each: len(each.text)})
    derive(url, {"rare": lambda each: each["letters"] if each.key == "c7" else len(each.speaker)})

    inputs = {name: manifest(url)["columns"][name]["inputs"] for name in ("loud", "letters", "rare")}
    assert inputs == {"loud": ["audio"], "letters": ["text"], "rare": ["letters", "speaker", "text"]}


def test_correcting_a_text_keeps_the_columns_that_did_not_read_it(url):
    derive(url, {"loud": lambda each: abs(each.audio).max(), "letters": lambda each: len(each.text)})

    convert_rows([make_rows([1])[0] | {"text": "Say it once more."}], url, update=True)

    catalog = TTSDataset(url, batch_size=1, overrides={"batch.fields": ["mel"]}).catalog
    assert all(catalog["has_loud"].to_pylist())
    assert catalog["has_letters"].to_pylist() == [key != "c1" for key in KEYS]


@pytest.mark.parametrize(
    ("columns", "error", "words"),
    [
        (lambda utterance: 1, SettingsError, "no dict of columns"),
        ({"both": measure}, SettingsError, "returns a dict of columns without a name"),
        (lambda utterance: {"mel": 1}, SettingsError, "'mel' cannot name a column"),
        (lambda utterance: {"Two Words": 1}, SettingsError, "cannot name a column"),
        ([measure, lambda utterance: {"snr": 1}], SettingsError, "so does another function"),
        ([measure, measure], SettingsError, "twice"),
        (lambda utterance: None, DataError, "No utterance got a value"),
    ],
)
def test_what_a_dict_cannot_hold_is_named_and_publishes_nothing(url, columns, error, words):
    version = manifest(url)["version"]

    with pytest.raises(error, match=words):
        derive(url, columns)

    assert manifest(url)["version"] == version


@pytest.mark.parametrize("name", ["spec", "mel", "speaker_ids", "codes_shape"])
def test_one_rule_refuses_a_reserved_name_for_packing_and_for_deriving(url, tmp_path, name):
    with pytest.raises(SettingsError, match=f"{name!r} cannot name a column"):
        derive(url, {name: lambda utterance: 1})
    with pytest.raises(SettingsError, match=f"{name!r} cannot name a column"):
        convert_rows([row | {name: 1} for row in make_rows([0])], tmp_path / "new", columns=[f"{name}:number"])


@pytest.fixture
def twins(here):
    """The key of a/1.wav is a_1, which is the path of the other row without its extension."""
    write_tone(here / "a/1.wav")
    write_tone(here / "a_1.wav", hertz=200)
    Path("list.txt").write_text("a/1.wav|One two.\na_1.wav|Three four.\n")
    convert("list.txt", out="data", flags="--speaker one --set f0.track=false")
    return here / "data"


@pytest.mark.parametrize("names", [("a/1", "a_1"), ("a_1", "a_1-2"), ("a/1.wav", "a_1.wav")])
def test_a_ready_made_array_goes_to_its_own_row_by_key_or_by_path(twins, names):
    derive(twins, {"x": {names[0]: np.array([1]), names[1]: np.array([2])}})

    assert read_column(twins, "x") == {"a_1": [1], "a_1-2": [2]}


def test_a_ready_made_array_that_two_rows_could_have_is_refused(twins):
    with pytest.raises(SettingsError, match=r"may be that of a/1.wav or that of a_1.wav"):
        derive(twins, {"x": {"a_1": np.array([1])}})
