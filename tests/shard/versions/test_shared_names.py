"""Updates with clips that bring their audio along under one file name."""

import pytest

from tests import helpers
from tests.helpers import catalog
from tests.shard.corpora import encoded, rows_in
from ttsstream_shard import convert


def records(numbers):
    return [
        {"audio": {"path": "audio.wav", "bytes": encoded(n)}, "text": f"Clip {n}.", "speaker": "a"} for n in numbers
    ]


@pytest.mark.parametrize("corpus", [None, "voices"])
@pytest.mark.parametrize(
    ("first", "second"),
    [([0, 1, 2], [2, 1, 0]), ([0, 1], [3, 4]), ([0, 1], [3]), ([0, 1], [3, 1]), ([0, 1], [3, 1, 0]), ([0], [3, 4])],
)
def test_each_clip_is_there_once_and_keeps_its_key_in_any_order(tmp_path, first, second, corpus):
    url = tmp_path / "out"
    convert(records(first), url, corpus=corpus)
    keys = set(rows_in("key", url=url))

    convert(records(second), url, corpus=corpus, update=True)

    assert sorted(rows_in("text", url=url)) == [(number, f"Clip {number}.") for number in sorted({*first, *second})]
    assert keys <= set(rows_in("key", url=url))


@pytest.mark.parametrize("how", ["update", "overwrite"])
@pytest.mark.parametrize("listed", [[3, 0, 1, 2], [0, 3, 1, 2]])
def test_a_removed_clip_stays_out_but_does_not_keep_out_another_of_its_name(tmp_path, how, listed):
    url = tmp_path / "out"
    convert(records([0, 1, 2]), url)
    (tmp_path / "remove.txt").write_text("audio")
    helpers.convert(out=url, flags=f"--update --remove {tmp_path / 'remove.txt'}")

    convert(records(listed), url, **{how: True})

    assert sorted(rows_in(url=url)) == [(1,), (2,), (3,)]


def test_a_clip_with_a_name_of_its_own_is_replaced(tmp_path):
    url = tmp_path / "out"
    convert(records([0]), url, corpus="voices")

    convert(records([1]), url, corpus="voices", update=True)

    assert [entry["text"] for entry in catalog(url)] == ["Clip 1."]
