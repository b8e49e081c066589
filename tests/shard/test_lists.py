"""The kinds of list and folder that fill other toolkits' bug trackers. Each folder of lists/ says what is right."""

import json
import shutil
from pathlib import Path

import pytest

from tests.helpers import catalog
from tests.shard.corpora import take, write_files

CASES = sorted(path.parent for path in Path(__file__).parent.glob("lists/*/expected.json"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_list_as_people_have_it_gives_the_right_rows_or_names_the_cause(case, tmp_path, monkeypatch):
    expected = json.loads((case / "expected.json").read_text("utf-8"))
    monkeypatch.chdir(write_files(shutil.copytree(case, tmp_path / "case"), expected["audio"]))

    done = take(expected["source"], flags=" ".join(expected["flags"]), code=int("error" in expected))

    if "error" in expected:
        assert all(word in done.stderr for word in expected["error"])
        return
    found = catalog(Path("out"))
    assert [
        {name: entry[name] for name in row} for entry, row in zip(found, expected["rows"], strict=True)
    ] == expected["rows"]
    assert [entry["seconds"] for entry in found] == sorted({entry["seconds"] for entry in found})
