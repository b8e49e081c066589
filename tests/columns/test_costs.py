"""A batch costs only the columns that it holds."""

import numpy as np
import pytest
import torch

from tests.defaults.corpora import rows
from ttsstream import TTSDataset, TTSLoader
from ttsstream.data.snapshot import Snapshot
from ttsstream_shard import convert, derive


@pytest.fixture
def url(tmp_path):
    convert(rows(4), tmp_path / "data")
    return tmp_path / "data"


def epoch_costs(url, **options):
    loader = TTSLoader(TTSDataset(url, batch_size=1, **options))
    list(loader)
    return loader.stats()["requests"], loader.stats()["bytes"]


def test_derived_numbers_cost_no_request_and_keep_their_types(url):
    before = epoch_costs(url)

    derive(
        url, {"score": lambda utterance: 3.75, "serial": lambda utterance: 2**40 + 1, "good": lambda utterance: True}
    )

    assert epoch_costs(url) == before
    [batch] = TTSDataset(url, batch_size=4)
    assert batch["score"].equal(torch.full([4], 3.75))
    assert batch["serial"].tolist() == [2**40 + 1] * 4
    assert batch["good"].dtype == torch.bool


def test_a_mix_gives_a_number_the_type_that_fits_all_its_datasets(url, tmp_path):
    convert(rows(2, "d", hertz=200), tmp_path / "other")
    derive(url, {"score": lambda utterance: 3})
    derive(tmp_path / "other", {"score": lambda utterance: 3.75})
    data = TTSDataset({"a": url, "b": tmp_path / "other"}, batch_size=6)

    [batch] = data

    assert sorted(batch["score"].tolist()) == [3] * 4 + [3.75] * 2
    assert data.catalog["score"].to_pylist() == [3] * 4 + [3.75] * 2


@pytest.mark.parametrize("layout", ["hifigan", "vits", "fastpitch", "nemo", "f5", "matcha"])
def test_an_array_that_the_layout_does_not_use_is_not_fetched(url, layout):
    before = epoch_costs(url, layout=layout)

    derive(url, {"codes": lambda utterance: np.zeros(1000, np.int16)})

    assert epoch_costs(url, layout=layout) == before


def test_a_trainers_layout_has_numbers_unasked_and_an_array_on_request(url):
    derive(url, {"codes": lambda utterance: np.zeros(1000, np.int16), "score": lambda utterance: 3.5})

    [usual] = TTSDataset(url, batch_size=4, layout="fastpitch")
    [asked] = TTSDataset(url, batch_size=4, layout="fastpitch", overrides={"batch.fields": ["text", "mel", "codes"]})

    assert usual.score.tolist() == [3.5] * 4
    assert asked.codes.shape == (4, 1000)


def test_derived_text_is_in_the_catalog(url):
    derive(url, {"shouted": lambda utterance: None if utterance.key == "c1" else utterance.key.upper()})

    catalog = TTSDataset(url, batch_size=1, overrides={"batch.fields": ["text"]}).catalog

    assert catalog["shouted"].to_pylist() == ["C0", None, "C2", "C3"]
    assert catalog["has_shouted"].to_pylist() == [True, False, True, True]


def test_utterances_of_two_datasets_in_turn_read_their_tables_once(url, monkeypatch):
    datasets = [TTSDataset(url, batch_size=1), TTSDataset(url, batch_size=2)]
    for data in datasets:
        data.utterance("c0")
    monkeypatch.delattr(Snapshot, "read_file")

    assert [data.utterance(key).key for key in ("c1", "c2") for data in datasets] == ["c1", "c1", "c2", "c2"]
