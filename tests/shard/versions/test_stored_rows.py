"""An update reads the base's rows in batches, and its result must not depend on their size."""

import shutil

import pytest

from tests.helpers import convert, files
from ttsstream.format import tables
from ttsstream_shard import stored_rows


@pytest.mark.parametrize(("piece_rows", "batch_rows"), [(1, 1), (4, 3)])
def test_an_update_gives_the_same_bytes_however_the_stored_rows_are_batched(
    clips, tmp_path, monkeypatch, piece_rows, batch_rows
):
    clips.put("b", text="Other words.")
    clips.put("f", hertz=333)
    clips.put("g", hertz=444)
    clips.clips = dict(reversed(clips.clips.items()))
    source, flags = clips.write(), f"--update --remove {clips.list_of('d')}"
    expected = shutil.copytree(clips.url, tmp_path / "expected")
    convert(source, out=expected, flags=flags)
    monkeypatch.setattr(tables, "TEXT_GROUP_ROWS", piece_rows)
    monkeypatch.setattr(stored_rows, "BATCH_ROWS", batch_rows)

    convert(source, out=clips.url, flags=flags)

    assert clips.keys() == "abcefg"
    assert files(clips.url) == files(expected)
