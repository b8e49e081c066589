"""What release 7276951 stored, with the batches that it gave. The files under format-2/ are never made again."""

import json

import pytest

from tests.releases.stored import FOLDER, open_dataset, open_loader, summarize
from ttsstream import Frontend

EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def cases(group):
    return pytest.mark.parametrize("case", EXPECTED[group].values(), ids=list(EXPECTED[group]))


def assert_as_released(batches, expected):
    summaries = [summarize(batch) for batch in batches]
    assert [each["exact"] for each in summaries] == [each["exact"] for each in expected]
    for summary, released in zip(summaries, expected, strict=True):
        close = {name: pytest.approx(means, rel=1e-3, abs=1e-4) for name, means in released["close"].items()}
        assert summary["close"] == close


@cases("readings")
def test_a_dataset_gives_the_same_batches(case):
    assert_as_released(open_dataset(case["options"]), case["batches"])


@cases("resumes")
def test_a_state_is_followed_by_the_same_batches_in_its_epoch_and_the_next(case):
    loader = open_loader(case["options"], case["state"])

    assert_as_released([*loader, *loader], case["batches"])


@cases("frontends")
def test_a_frontend_keeps_its_ids_and_serves_its_dataset(case):
    frontend = Frontend.from_state_dict(case["state"])

    assert frontend.speaker_ids == case["speaker_ids"]
    assert open_dataset(case["options"], frontend=frontend).speaker_ids == case["speaker_ids"]
    if case["a cat"]:
        assert frontend.encode("a cat") == case["a cat"]
