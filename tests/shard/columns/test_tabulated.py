"""The shapes of packed arrays and the values of packed texts can be read without the samples."""

import shutil

import numpy as np
import pytest

import ttsstream_shard
from tests import foreign
from tests.helpers import call, convert
from tests.releases.stored import FOLDER
from tests.shard.corpora import encoded
from ttsstream import SettingsError, TTSDataset
from ttsstream.cli.main import app
from ttsstream.format.tables import axis_fields
from ttsstream.writing import Store, open_snapshot

COLUMNS = ["codes:npy", "session:text"]


def row(number, frames, session):
    clip = {"id": f"r{number}", "audio": encoded(number), "text": "Hello there."}
    return clip | {"codes": np.zeros((2, frames), int), "session": session}


def tabulated(url):
    """Return each key's shape of `codes` and its `session`, as the tables have them."""
    snapshot, catalog = open_snapshot(Store(url)), TTSDataset(url, split="all", batch_size=1).catalog.to_pylist()
    idx, *axes = snapshot.index_columns("idx", *axis_fields("codes", snapshot.columns["codes"])).values()
    shapes = dict(zip(idx.tolist(), np.transpose(axes).tolist(), strict=True))
    return {entry["key"]: (shapes[entry["idx"]], entry["session"]) for entry in catalog}


def test_shapes_and_texts_follow_updates_and_removals(tmp_path):
    url = tmp_path / "data"
    ttsstream_shard.convert([row(0, 5, "a"), row(1, 6, "b"), row(2, 7, "c")], url, columns=COLUMNS)
    assert tabulated(url) == {"r0": ([2, 5], "a"), "r1": ([2, 6], "b"), "r2": ([2, 7], "c")}

    ttsstream_shard.convert([row(1, 9, "x"), row(3, 8, "d")], url, columns=COLUMNS, update=True)
    (tmp_path / "names.txt").write_text("r0")
    convert(out=url, flags=f"--update --remove {tmp_path / 'names.txt'}")

    assert tabulated(url) == {"r1": ([2, 9], "x"), "r2": ([2, 7], "c"), "r3": ([2, 8], "d")}
    call(app, "verify", url)


def test_texts_of_tars_in_place_are_in_the_catalog(tmp_path):
    clips = [{"__key__": f"r{n}", "wav": encoded(n), "json": {"text": "Hello.", "session": f"s{n}"}} for n in range(2)]
    tar = foreign.write_tar(tmp_path / "a.tar", clips)

    convert(tar, out=tmp_path / "data", flags="--in-place --columns session:text")

    assert TTSDataset(tmp_path / "data", batch_size=1).catalog["session"].to_pylist() == ["s0", "s1"]


@pytest.mark.filterwarnings("ignore:.*(is not valid for this recipe|upsampled)")
def test_an_earlier_releases_dataset_gains_them_by_a_repack_and_not_by_an_update(tmp_path):
    url = shutil.copytree(FOLDER / "typed-columns", tmp_path / "old")
    (tmp_path / "names.txt").write_text(open_snapshot(Store(url)).catalog("key")["key"][0].as_py())

    convert(out=url, flags=f"--update --remove {tmp_path / 'names.txt'}")
    convert(url, out=tmp_path / "new")

    old, new = open_snapshot(Store(url)), open_snapshot(Store(tmp_path / "new"))
    kinds = {column.kind: name for name, column in old.stored.packed_columns.items()}
    lengths = {"batch_size": 1, "overrides": {"batch.length_of": kinds["array"], "batch.fields": ["keys"]}}
    with pytest.raises(SettingsError, match="has its lengths only in the samples"):
        TTSDataset(old.url, **lengths)
    assert not old.has_values(kinds["text"])
    assert len(TTSDataset(new.url, split="all", **lengths)) == new.stored.utterances
    assert new.has_values(kinds["text"])
