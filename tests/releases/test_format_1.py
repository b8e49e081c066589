"""What release 256bf73 stored must open, whole, in every later one. Its files are never made again."""

import json
from pathlib import Path

import pytest

from tests.helpers import Cluster
from ttsstream import Sampling, TTSDataset

FOLDER = Path(__file__).parent / "format-1"
SUMMED = ("idx", "speaker_ids", "text", "mel", "f0", "p_voiced", "energy_avg", "speaker_f0_mean", "speaker_energy_std")


def cluster(options, state=None):
    return Cluster(FOLDER / "dataset", state=state, **options | {"sampling": Sampling(**options.get("sampling", {}))})


def fingerprint():
    batches = TTSDataset(FOLDER / "dataset", split="all", batch_size=1)
    return {batch["keys"][0]: [round(float(batch[name].sum()), 3) for name in SUMMED] for batch in batches}


def test_the_dataset_gives_the_same_utterances():
    expected = json.loads((FOLDER / "expected.json").read_text())["utterances"]

    assert fingerprint() == {key: pytest.approx(sums, rel=1e-4, abs=2e-3) for key, sums in expected.items()}


def test_its_states_are_followed_by_the_same_steps():
    for resume in json.loads((FOLDER / "expected.json").read_text())["resumes"]:
        resumed = cluster(resume["options"], resume["state"])

        assert [[" ".join(step) for step in resumed.steps()] for _ in resume["epochs"]] == resume["epochs"]
