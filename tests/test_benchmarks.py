import json
import subprocess
import sys

import pytest

from tests.helpers import ROOT, shared


def compare(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.compare", *arguments], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_comparison_says_why_it_skips(tmp_path):
    assert "has no metadata.csv" in compare(tmp_path)


@pytest.mark.slow
def test_the_comparison_runs_and_the_peers_give_our_features(tmp_path, seaweed):
    """The command fails if a contender's batch differs from the host path's. Without a server, `seaweed` skips."""
    ratios = compare(shared("speech/ljspeech"), "--quick", "--out", tmp_path).split("\n\n")[1].splitlines()[2:]
    results = json.loads((tmp_path / "results.json").read_text())

    assert len(ratios) == 15
    assert results["pitch"]["identical_frames"] >= 0.999 * results["pitch"]["frames"]
    cached = [each for each in results["loaders"]["paths"].values() if each["source"] == "cache"]
    assert [each["turns"][0]["requests"] for each in cached] == [0, 0]
    assert "Lhotse Shar</text>" in (tmp_path / "loaders.svg").read_text()
    assert (tmp_path / "loaders.svg").stat().st_size < 40_000
