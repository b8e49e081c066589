"""A released dataset with phonemes, own columns and an update, and its frontend. These files are never made again."""

import json
import shutil
from pathlib import Path

import pytest

from tests.helpers import convert, write_tone
from ttsstream import Frontend, TTSDataset

FOLDER = Path(__file__).parent / "phonemes-1"
NAMES = ("text", "speaker_ids", "codes", "f0", "energy_avg")


def contents(url):
    batches = TTSDataset(url, batch_size=1)
    return {b["keys"][0]: [*b["style"], *(round(float(b[name].sum()), 2) for name in NAMES)] for b in batches}


def test_the_dataset_gives_the_same_utterances():
    expected = json.loads((FOLDER / "expected.json").read_text())["utterances"]

    assert contents(FOLDER / "dataset") == {key: pytest.approx(sums, abs=0.05) for key, sums in expected.items()}


def test_the_frontend_gives_the_same_ids():
    expected = json.loads((FOLDER / "expected.json").read_text())
    frontend = Frontend.from_state_dict(expected["frontend"])

    assert {text: frontend.encode(text) for text in expected["ids"]} == expected["ids"]
    assert TTSDataset(FOLDER / "dataset", batch_size=1, frontend=frontend).speaker_ids == {"3": 3, "7": 7}


def test_the_first_releases_dataset_can_be_updated(tmp_path):
    url = shutil.copytree(FOLDER.with_name("format-1") / "dataset", tmp_path / "dataset")
    before = TTSDataset(url, split="all", batch_size=1)
    (tmp_path / "new.txt").write_text(f"{write_tone(tmp_path / 'new.wav')}|Quiz")

    convert(tmp_path / "new.txt", out=url, flags="--update")

    after = TTSDataset(url, split="all", batch_size=1)
    assert {batch["keys"][0] for batch in before} < {batch["keys"][0] for batch in after}
    assert before.speaker_ids.items() < after.speaker_ids.items()
