"""A column that few rows have never mixes two sets of weights either."""

import pytest

from tests.defaults.corpora import rows
from tests.helpers import derived_columns, stored_samples
from ttsstream.errors import DataError, SettingsError
from ttsstream_shard import convert, derive


class Model:
    """Gives every row a constant, and its weight to the rows that say "rare"."""

    def __init__(self, weight, fails_at=None):
        self.weight, self.fails_at = weight, fails_at

    def __call__(self, given):
        if isinstance(given, list):
            return list(map(self, given))
        assert given.key != self.fails_at
        return {"common": 1, "rare": self.weight if given.text == "rare" else None}


@pytest.fixture
def url(tmp_path):
    corpus = rows(60, seconds=0.1)
    for row in corpus[14::15]:
        row["text"] = "rare"
    convert(corpus, tmp_path / "data", overrides={"f0.track": False}, shard_size=200_000)
    return tmp_path / "data"


@pytest.mark.parametrize("batch_size", [None, 16])
def test_a_resume_compares_a_column_that_few_rows_have(url, batch_size):
    with pytest.raises(SettingsError):
        derive(url, Model(1, fails_at=list(stored_samples(url))[-1]), batch_size=batch_size)

    with pytest.raises(DataError, match="values of rare differ"):
        derive(url, Model(2), batch_size=batch_size)

    derive(url, Model(1), batch_size=batch_size)
    assert derived_columns(url)["rare"]["utterances"] == 4


def test_an_update_compares_a_column_that_few_rows_have_also_when_it_is_run_again(url):
    derive(url, Model(1))
    convert(rows(1, "new", text="rare"), url, update=True)

    for _ in range(2):
        with pytest.raises(DataError, match="values of rare differ"):
            derive(url, Model(2), update=True)

    derive(url, Model(2), update=True, keep_work=True)
    assert derived_columns(url)["rare"]["utterances"] == 5


@pytest.mark.parametrize("batch_size", [None, 16])
def test_parts_compare_a_column_that_few_rows_have(url, batch_size):
    derive(url, Model(1), batch_size=batch_size, part=(0, 2))

    with pytest.raises(DataError, match="values of rare differ"):
        derive(url, Model(2), batch_size=batch_size, part=(1, 2))

    derive(url, Model(1), batch_size=batch_size, part=(1, 2), finalize=True)
    assert derived_columns(url)["rare"]["utterances"] == 4
