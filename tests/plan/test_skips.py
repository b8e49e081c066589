"""Going on without given utterances or steps."""

import json

import pytest

from tests.helpers import Cluster, run
from ttsstream import Sampling, SettingsError, Shapes, StateError, TTSDataset, TTSLoader

CHEAP = {"batch.fields": ["text"]}


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 8},
        {"batch_size": 1, "world_size": 4, "accumulation": 2},
        {"max_frames": 600, "world_size": 2, "shapes": Shapes(max_shapes=3)},
        {"batch_size": 4, "world_size": 2, "sampling": Sampling(steps_per_epoch=12)},
    ],
)
def test_a_resume_leaves_out_just_those_and_keeps_all_other_steps(corpus, options):
    unbroken, interrupted = (Cluster(corpus.url, overrides=CHEAP, **options) for _ in range(2))
    expected = unbroken.steps() + unbroken.steps()
    per_epoch = len(expected) // 2
    interrupted.steps(2)
    keys, steps = [expected[3][0], *expected[4]], [6, 7, per_epoch + 1]
    skips = {"select.skip_keys": keys, "select.skip_steps": ["6-7", per_epoch + 1]}

    resumed = Cluster(corpus.url, state=interrupted.state(), overrides=CHEAP | skips, **options)
    got = resumed.steps() + resumed.steps()

    kept = [[key for key in step if key not in keys and n not in steps] for n, step in enumerate(expected)]
    assert got == kept[2:]
    assert sum(loader.stats()["skips"] for loader in resumed.loaders) == sum(map(len, expected[2:])) - sum(
        map(len, got)
    )
    assert resumed.state() == unbroken.state()


def test_not_even_a_filler_is_one_of_them(corpus):
    before = list(TTSDataset(corpus.url, batch_size=4, overrides=CHEAP))
    skipped = corpus.keys_where()[::2] + before[1]["keys"]
    skips = {"select.skip_keys": skipped, "select.skip_steps": range(3, 20)}

    after = list(TTSDataset(corpus.url, batch_size=4, overrides=CHEAP | skips))

    assert len(after) == len(before) and {key for batch in after for key in batch["keys"]}.isdisjoint(skipped)
    for old, new in zip(before[3:20], after[3:20], strict=True):
        assert new["valid"].tolist() == [False] and new["keys"][0] not in old["keys"]


def test_a_validation_that_shares_the_overrides_loses_no_step(corpus):
    data = TTSDataset(corpus.url, split="val", batch_size=4, overrides=CHEAP | {"select.skip_steps": [0]})

    assert all(batch["valid"].all() for batch in data)


def test_the_plan_command_counts_steps_in_the_same_way(corpus):
    def valid(step):
        flags = "--batch-size", 4, "--step", step, "--set", "select.skip_steps=[70]", "--json"
        [batch] = json.loads(run("ttsstream", "plan", corpus.url, *flags).stdout)["batches"]
        return sum(entry["valid"] for entry in batch["utterances"])

    assert valid(70) == 0 < valid(69)


def test_a_state_that_a_new_filter_does_not_fit_points_to_them(corpus):
    state = TTSLoader(TTSDataset(corpus.url, batch_size=4)).state_dict()
    data = TTSDataset(corpus.url, batch_size=4, overrides={"select.exclude_keys": corpus.keys_where()[:1]})

    with pytest.raises(StateError, match=r"select\.skip_keys"):
        TTSLoader(data).load_state_dict(state)


@pytest.mark.parametrize(
    "skips", [{"skip_steps": ["9-3"]}, {"skip_steps": [-1]}, {"skip_steps": "x"}, {"skip_keys": "x"}]
)
def test_a_wrong_step_or_key_is_refused(corpus, skips):
    with pytest.raises(SettingsError, match=r"select\.skip_"):
        TTSDataset(corpus.url, batch_size=4, overrides={"select": skips})
