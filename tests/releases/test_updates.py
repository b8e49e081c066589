"""Rows of datasets that earlier releases stored can be removed and corrected."""

import json
import shutil

import pytest

from tests import foreign
from tests.helpers import call, catalog, convert, manifest, write_tone
from tests.releases.stored import FOLDER, TARS_WERE_AT, summarize
from ttsstream import TTSDataset
from ttsstream.cli.main import app

pytestmark = pytest.mark.filterwarnings("ignore:.*(is not valid for this recipe|upsampled|batches will have no)")


def by_key(url):
    return {batch["keys"][0]: summarize(batch) for batch in TTSDataset(url, split="all", batch_size=1)}


def count_stored_texts(url):
    return sum(tar.read_bytes().count(b".txt\0") for tar in url.rglob("*.tar"))


def count_indexed_texts(url):
    """Each packed sample has the text, and so has each entry of a sidecar."""
    samples = 0 if manifest(url)["sources"] else len(catalog(url))
    return samples + sum(column["utterances"] for column in manifest(url)["columns"].values() if column.get("shards"))


@pytest.mark.parametrize("name", ["../format-1/dataset", "sidecars", "typed-columns", "own-rates", "leaky", "in-place"])
def test_a_removal_leaves_the_other_rows_as_they_were(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TTSSTREAM_MIRRORS", f"{TARS_WERE_AT}={FOLDER / 'tars'}")
    url = shutil.copytree(FOLDER / name, tmp_path / "data")
    before, key = by_key(url), catalog(url)[0]["key"]
    (tmp_path / "names.txt").write_text(key)

    convert(out=url, flags=f"--update --remove {tmp_path / 'names.txt'}")
    call(app, "prune", url, "--keep", 1)

    del before[key]
    assert by_key(url) == before
    assert count_stored_texts(url) == count_indexed_texts(url)
    call(app, "verify", url)


def test_a_tar_can_be_added_to_tars_that_a_release_has_indexed_with_f0(tmp_path, monkeypatch):
    monkeypatch.setenv("TTSSTREAM_MIRRORS", f"{TARS_WERE_AT}={FOLDER / 'tars'}")
    url = shutil.copytree(FOLDER / "in-place", tmp_path / "data")
    before, wav = by_key(url), write_tone(tmp_path / "new.wav", seconds=1).read_bytes()
    known = catalog(url)[0]
    labels = {"text": known["text"], "speaker": known["speaker"], "score": 3}
    tar = foreign.write_tar(tmp_path / "new.tar", [{"__key__": "new", "wav": wav, "json": labels}])

    convert(tar, out=url, flags="--update")

    after = by_key(url)
    assert after.keys() == {*before, "new"}
    assert {key: after[key] for key in before} == before
    call(app, "verify", url)


def test_a_corrected_text_loses_the_values_of_unknown_inputs_and_keeps_f0(tmp_path):
    url = shutil.copytree(FOLDER / "sidecars", tmp_path / "data")
    first, count = catalog(url)[0], len(catalog(url))
    (tmp_path / "fix.json").write_text(json.dumps({"audio_filepath": first["audio"], "text": "A cat."}))

    convert(tmp_path / "fix.json", out=url, flags=f"--update --corpus {first['corpus']}")

    derived = [column for column in manifest(url)["columns"].values() if column.get("index")]
    counts = {column["kind"]: column["utterances"] for column in derived}
    assert counts["array"] == count - 1
    assert counts["f0"] == count
