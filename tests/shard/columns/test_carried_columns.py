"""A repack, and an export that is converted again, keep each column's name, type, role and frame rate."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.helpers import catalog, convert, export, manifest
from tests.shard.columns.datasets import QUICK, make_rows, read_column
from ttsstream import TTSDataset
from ttsstream_shard import convert as convert_rows
from ttsstream_shard import derive

FORMS = ["filelist", "fastpitch", "nemo", "lhotse", "parquet"]
# Each of these is a field that some format or other reads as its own.
FORMATS_OWN = ("duration", "offset", "end", "normalized_text", "id", "split", "emotion", "lang", "path", "sr", "clip")
FACTS = ("kind", "stored_in", "dtype", "shape", "frame_rate", "is_timeless", "made_by", "inputs")


def measure(utterance):
    number = utterance.idx
    return {
        "mos": 3.75 if number else 0,
        "big": 2**40 + number,
        "is_odd": number % 2 == 1,
        "snr": float("inf") if number else -0.1,
        "words": ["007", "", "Grüße, \"so\""][number],
        "codes": np.full((2, len(utterance.audio) // 294), number, np.int16),
        "mask": np.arange(number + 1) > 0,
        "half": np.full(3, 0.1, np.float16),
    } | dict.fromkeys(FORMATS_OWN[:3], 99.0) | dict.fromkeys(FORMATS_OWN[3:], "something else")  # fmt: skip


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    url = tmp_path_factory.mktemp("carried") / "data"
    rows = [
        row | {"style": "calm", "grade": n / 2, "ids": np.arange(n + 1)} for n, row in enumerate(make_rows(range(3)))
    ]
    convert_rows(rows, url, columns=["style:text", "grade:number", "ids:npy"], frame_rates={"ids": None})
    derive(url, measure, frame_rates={"codes": 75})
    return url


def declarations(url):
    columns = manifest(url)["columns"]
    own = [name for name in columns if columns[name]["kind"] in ("number", "text", "array")]
    return {name: [columns[name][fact] for fact in FACTS] for name in own}


def values(url):
    data, names = TTSDataset(url, batch_size=1), declarations(url)
    utterances = map(data.utterance, data.catalog["key"].to_pylist())
    return [{name: np.asarray(utterance[name]).tolist() for name in names} for utterance in utterances]


def own_fields(url):
    return [[row[name] for name in ("text", "seconds", "split", "emotion", "language")] for row in catalog(url)]


@pytest.mark.parametrize("form", ["repack", *FORMS])
def test_every_column_comes_back_as_it_was_and_no_field_is_replaced(original, tmp_path, form):
    source = original
    if form != "repack":
        export(original, tmp_path / "files", f"--as {form}")
        source = tmp_path / "files/sources.yaml"

    summary = convert(source, out=tmp_path / "again", flags="--strict").stdout

    assert declarations(tmp_path / "again") == declarations(original)
    assert values(tmp_path / "again") == values(original)
    assert own_fields(tmp_path / "again") == own_fields(original)
    assert "not used" not in summary


def test_a_repacked_score_can_be_filtered_by_filled_in_and_dropped(original, tmp_path):
    convert(original, out=(url := tmp_path / "again"))
    assert TTSDataset(url, batch_size=1, overrides={"select.at_least": {"mos": 2}}).num_utterances == 2

    row = make_rows([3])[0] | {"style": "loud", "grade": 1, "ids": np.arange(2)}
    convert_rows([row], url, columns=["style:text", "grade:number", "ids:npy"], update=True)
    derive(url, {"mos": lambda each: 3.75 if each.idx else 0}, update=True)
    assert read_column(url, "mos")["c3"] == 3.75

    derive(url, drop=["mos"])
    assert "mos" not in manifest(url)["columns"]


def test_a_repack_onto_itself_keeps_the_derived_columns_and_warns_of_none(url):
    derive(url, {"letters": count_letters})

    said = convert(url, out=url, flags="--overwrite").stderr

    assert "will lack" not in said
    assert manifest(url)["columns"]["letters"]["utterances"] == 8


def test_a_dataset_with_a_derived_column_can_be_added_to_another_that_has_it(url, tmp_path):
    convert_rows(make_rows([8]), other := tmp_path / "other", overrides=QUICK)
    for each in url, other:
        derive(each, {"letters": count_letters})

    convert(other, out=url, flags="--update")

    assert read_column(url, "letters") == {f"c{n}": 6 for n in range(9)}


def count_letters(utterance):
    return len(utterance.text)


def test_other_programs_get_the_columns_types_and_the_real_fields(original, tmp_path):
    export(original, tmp_path / "parquet", "--as parquet")
    export(original, tmp_path / "nemo", "--as nemo")

    table = pq.read_table(next((tmp_path / "parquet/data").iterdir()))
    assert table["mos"].to_pylist() == [0, 3.75, 3.75]
    assert str(table["big"].type) == "int64"
    record = json.loads((tmp_path / "nemo/train.json").read_text("utf-8").splitlines()[1])
    assert record["mos"] == 3.75
    assert record["duration"] == 0.7
    assert record["user-duration"] == 99
    assert not record.keys() & {"normalized_text", "offset"}


def test_a_list_refuses_a_text_column_that_it_would_change(url, tmp_path):
    derive(url, {"heard": lambda utterance: " with a space before"})

    assert "--as nemo" in export(url, tmp_path / "files", code=1).stderr


def test_a_field_that_is_kept_as_a_column_is_the_text_only_if_there_is_no_other(tmp_path):
    both, alone = (row | {"normalized_text": "Said."} for row in make_rows([0, 1]))
    del alone["text"]

    convert_rows([both, alone], tmp_path, columns=["normalized_text:text"], overrides=QUICK)

    assert [row["text"] for row in catalog(tmp_path)] == ["Say 0.", "Said."]


def test_a_stored_column_whose_name_is_reserved_now_is_updated_repacked_and_exported(tmp_path, monkeypatch):
    rows, url = [row | {"spec": 2.5} for row in make_rows([0, 1])], tmp_path / "data"
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("ttsstream_shard.corpus.columns.public_features", dict)
        convert_rows(rows[:1], url, columns=["spec:number"], overrides=QUICK)

    convert_rows(rows, url, columns=["spec:number"], update=True)
    convert(url, out=tmp_path / "repacked")
    export(tmp_path / "repacked", tmp_path / "files")
    shutil.rmtree(url)
    convert(tmp_path / "files/sources.yaml", out=url)

    assert read_column(url, "spec") == {"wavs_c0": 2.5, "wavs_c1": 2.5}
