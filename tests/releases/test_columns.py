"""The columns of format 2, which its manifests do not declare. Release 7276951 made the datasets and the batches."""

import json
import shutil

import numpy as np
import pytest

from tests.helpers import convert, export, manifest
from tests.releases.stored import FOLDER, open_dataset
from tests.releases.test_format_2 import assert_as_released
from tests.shard.columns.datasets import make_rows, read_column
from ttsstream import SettingsError, TTSDataset, TTSLoader
from ttsstream_shard import convert as convert_rows
from ttsstream_shard import derive

EXPECTED = json.loads((FOLDER / "typed-columns.json").read_text())


def test_each_column_keeps_its_values_and_its_type():
    assert_as_released(open_dataset(EXPECTED["options"]), EXPECTED["batches"])


def test_a_derived_number_costs_no_request():
    def requests(*fields):
        loader = TTSLoader(open_dataset(EXPECTED["options"], overrides={"batch.fields": ["mel", *fields]}))
        list(loader)
        return loader.stats()["requests"]

    assert requests("letters", "short", "mixed") == requests()


def test_segments_take_an_array_of_one_shape_and_refuse_one_that_varies():
    def segments_with(column):
        return open_dataset(EXPECTED["options"], overrides={"segment.samples": 800, "batch.fields": ["mel", column]})

    assert next(iter(segments_with("voiceprint")))["voiceprint"].shape == (4, 3)
    with pytest.raises(SettingsError, match="'frames' has no frame rate"):
        segments_with("frames")


def test_columns_with_the_names_of_later_features_keep_loading():
    options = {"data": "later-names", "batch_size": 2}

    [batch] = open_dataset(options, shuffle=False)

    assert batch["spec"].tolist() == [[0, 0], [1, 1]]
    assert batch["reference_text"] == ["x", "x"]
    with pytest.raises(SettingsError, match="would add reference_text"):
        next(iter(open_dataset(options, overrides={"reference.fields": "text"})))


def test_the_next_version_declares_them_in_format_3(tmp_path):
    url = shutil.copytree(FOLDER / "typed-columns", tmp_path / "data")

    derive(url, {"one": lambda utterance: 1})

    assert manifest(url)["format_version"] == 3
    assert manifest(url)["columns"]["frames"]["shape"] == [None]
    [batch] = TTSDataset(url, batch_size=4)
    assert batch.pop("one").tolist() == [1] * 4
    del batch["one_shape"]
    assert_as_released([batch], EXPECTED["batches"])


@pytest.mark.parametrize("how", ["repack", "export"])
def test_converting_them_again_keeps_their_values_and_types(tmp_path, how):
    source = FOLDER / "typed-columns"
    if how == "export":
        export(source, tmp_path / "files", "--as parquet")
        source = tmp_path / "files/sources.yaml"

    convert(source, out=tmp_path / "again")

    for name in ("huge", "letters", "mixed", "short", "style", "frames", "voiceprint"):
        old, new = (list(read_column(url, name).values()) for url in (FOLDER / "typed-columns", tmp_path / "again"))
        assert sorted(map(repr, new)) == sorted(map(repr, old))


def test_a_column_of_large_integers_is_filled_in(tmp_path):
    url = shutil.copytree(FOLDER / "typed-columns", tmp_path / "data")
    before = read_column(url, "huge")
    row = make_rows([0])[0] | {"id": "new", "style": "calm", "frames": np.ones(5), "voiceprint": np.ones(3)}
    convert_rows([row], url, columns=["style:text", "frames:npy", "voiceprint:npy"], update=True, speaker="new")

    derive(url, {"huge": lambda utterance: before.get(utterance.key, 2**40 + 1)}, update=True)

    assert read_column(url, "huge") == before | {"new": 2**40 + 1}
