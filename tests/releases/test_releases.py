"""What a release stored must open, whole, in every later one. The folders here are never made again."""

import json
from pathlib import Path

import pytest

from tests.helpers import Cluster
from ttsstream import Sampling, TTSDataset

pytestmark = pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("format-*")), ids=lambda p: p.name)
SUMMED = ("idx", "speaker_ids", "text", "mel", "f0", "p_voiced", "energy_avg", "speaker_f0_mean", "speaker_energy_std")


def cluster(folder, options, state=None):
    return Cluster(folder / "dataset", state=state, **options | {"sampling": Sampling(**options.get("sampling", {}))})


def fingerprint(folder):
    batches = TTSDataset(folder / "dataset", split="all", batch_size=1)
    return {batch["keys"][0]: [round(float(batch[name].sum()), 3) for name in SUMMED] for batch in batches}


def test_the_dataset_gives_the_same_utterances(folder):
    expected = json.loads((folder / "expected.json").read_text())["utterances"]

    assert fingerprint(folder) == {key: pytest.approx(sums, rel=1e-4, abs=2e-3) for key, sums in expected.items()}


def test_its_states_are_followed_by_the_same_steps(folder):
    for resume in json.loads((folder / "expected.json").read_text())["resumes"]:
        resumed = cluster(folder, resume["options"], resume["state"])

        assert [[" ".join(step) for step in resumed.steps()] for _ in resume["epochs"]] == resume["epochs"]
