"""What release 7276951 stored, with the batches that it gave. The files under format-2/ are never made again."""

import json
import shutil

import pytest

from tests import helpers
from tests.defaults.corpora import rows
from tests.releases.stored import FOLDER, open_dataset, open_loader, summarize
from ttsstream import Frontend, SettingsError, StateError, TTSDataset
from ttsstream.recipe.load import flat
from ttsstream_shard import convert

EXPECTED = json.loads((FOLDER / "expected.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore:.*(is not valid for this recipe|upsampled)")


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


@cases("restarts")
def test_a_state_whose_selection_was_corrected_starts_its_epoch_afresh_and_says_so(case, caplog):
    fresh = open_loader(case["options"])
    fresh.set_epoch(case["state"]["epoch"])

    loader = open_loader(case["options"], case["state"])

    assert loader.dataset.catalog["key"].to_pylist() != case["selected"]
    assert "epoch 1 starts afresh" in caplog.text
    assert [batch["keys"] for batch in loader] == [batch["keys"] for batch in fresh]


def test_such_a_state_goes_on_once_the_stored_filter_is_lifted(caplog):
    case = EXPECTED["restarts"]["an exclusion of a later member"]
    overrides = case["options"]["overrides"] | {"select.exclude_speakers": None}

    loader = open_loader(case["options"], case["state"], overrides=overrides)

    assert len(list(loader)) == len(loader) - 1
    assert "afresh" not in caplog.text


@pytest.mark.parametrize("group", ["resumes", "restarts"])
def test_a_state_is_still_refused_under_settings_that_the_user_has_changed(group):
    case = next(iter(EXPECTED[group].values()))

    with pytest.raises(StateError, match="seed was 0 and is now 5"):
        open_loader(case["options"], case["state"], seed=5)


def test_a_released_frontend_does_not_take_another_corpus_for_its_own(tmp_path):
    frontend = Frontend.from_state_dict(EXPECTED["frontends"]["a made-up name"]["state"])
    small = {key: value for key, value in flat(frontend.recipe).items() if key.startswith(("mel.", "audio.sample"))}
    convert(rows(2, hertz=240), tmp_path, no_text=True, overrides=small)

    with pytest.raises(SettingsError, match="'rows', and the frontend has them from another corpus"):
        TTSDataset(tmp_path, batch_size=1, frontend=frontend)


def test_a_released_dataset_is_updated_and_a_new_copy_of_a_held_out_clip_joins_it(tmp_path):
    url, clip = shutil.copytree(FOLDER / "leaky", tmp_path / "data"), rows(1, speaker="alto")[0]

    convert([clip | {"id": "held", "split": "val"}], url, update=True)
    convert([clip | {"id": "again"}], url, update=True)

    val = TTSDataset(url, split="val", batch_size=1).catalog["key"].to_pylist()
    assert val == ["f0", "copy", "held", "again"]


@cases("frontends")
def test_a_frontend_keeps_its_ids_and_serves_its_dataset(case):
    frontend = Frontend.from_state_dict(case["state"])

    assert frontend.speaker_ids == case["speaker_ids"]
    assert open_dataset(case["options"], frontend=frontend).speaker_ids == case["speaker_ids"]
    if case["a cat"]:
        assert frontend.encode("a cat") == case["a cat"]


def test_a_released_dataset_that_is_converted_again_still_shares_its_splits_with_its_recordings(tmp_path):
    helpers.convert(FOLDER / "leaky", out=tmp_path, flags="--set audio.sample_rate=4000")
    mix = {"again": tmp_path, "filtered": FOLDER / "filtered"}  # which has f0's recording too

    val = TTSDataset(mix, split="val", batch_size=1, overrides={"batch.fields": ["text"]})

    assert val.catalog["key"].to_pylist() == ["f0", "copy", "f0"]
