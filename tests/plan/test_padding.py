"""The plan on realistic numbers of utterances, from made-up indexes."""

import json
from itertools import combinations

import numpy as np
import pytest
import xxhash

from benchmarks.made_up import made_up_index, publish_made_up
from tests.helpers import run, shared
from ttsstream import Sampling, TTSDataset, TTSLoader
from ttsstream.format.records import ranges_of
from ttsstream.plan.buckets import Population
from ttsstream.plan.epochs import Plan
from ttsstream.plan.options import PlanOptions, Shapes
from ttsstream.plan.state import RECIPE_LENGTH, RUNS_BY_LENGTH, WHOLE_BUCKETS, Position, encode_state
from ttsstream.plan.weights import Weights
from ttsstream.recipe.model import Recipe


def plan_for(index, batch_size=None, max_frames=None, **options):
    options = PlanOptions(batch_size=batch_size, max_frames=max_frames, **options)
    return Plan(Population(index, Recipe(), None), options)


def epoch(plan, number=0):
    return [batch.records for batch in plan.batches(Position(epoch=number), 0)]


def padding(batches):
    frames = [1 + batch["samples"] // 256 for batch in batches]
    return 1 - sum(each.sum() for each in frames) / sum(each.max() * len(each) for each in frames)


@pytest.fixture(scope="module")
def lj_index():
    return made_up_index(np.loadtxt(shared("speech/ljspeech_lengths.tsv"), skiprows=1, usecols=0))


@pytest.mark.parametrize(("batch_size", "most_padding", "most_repeats"), [(32, 0.025, 0.10), (256, 0.055, 0.25)])
def test_ljspeech_is_padded_little_and_mixed_well(lj_index, batch_size, most_padding, most_repeats):
    plan = plan_for(lj_index, batch_size)
    epochs = [epoch(plan, number) for number in range(3)]
    pairs = [{pair for batch in each for pair in combinations(sorted(batch["idx"].tolist()), 2)} for each in epochs]
    print(f"padding {[padding(each) for each in epochs]}, pairs {len(pairs[0] & pairs[1]) / len(pairs[0])}")

    assert max(map(padding, epochs)) <= most_padding
    assert max(len(pairs[n] & pairs[n + 1]) / len(pairs[n]) for n in range(2)) <= most_repeats


def test_buckets_can_be_widened_or_turned_off(lj_index):
    narrow, wide, off = (
        padding(epoch(plan_for(lj_index, 32, sampling=Sampling(bucket_width=w)))) for w in (0.045, 0.3, None)
    )

    assert narrow < 0.025 < wide < 0.15 < 0.3 < off


def test_a_frame_budget_is_well_used(lj_index):
    batches = epoch(plan_for(lj_index, max_frames=20_000))

    assert (1 + lj_index["samples"] // 256).sum() > 0.92 * 20_000 * len(batches)


def test_fixed_shapes_are_the_best_lengths_there_are():
    index = made_up_index(np.random.default_rng(0).choice([1, 1.3, 2, 2.2, 3, 4.5, 5, 7, 9], 300))
    frames = 1 + index["samples"] // 256

    def cost(rungs):
        return np.array(rungs)[np.searchsorted(rungs, frames)].sum()

    chosen = [shape.frames for shape in plan_for(index, 4, shapes=Shapes(max_shapes=4)).shapes]

    assert cost(chosen) == min(cost([*lower, frames.max()]) for lower in combinations(np.unique(frames)[:-1], 3))


def test_a_large_dataset_is_read_in_runs_and_still_exactly_once():
    index = made_up_index(np.random.default_rng(0).uniform(2, 10, 210_000))
    batches = epoch(plan_for(index, 32))

    assert np.array_equal(np.sort(np.concatenate(batches)["idx"]), np.arange(len(index)))
    assert len(index) / sum(len(ranges_of(batch)) for batch in batches) > 5


@pytest.mark.slow
def test_an_epoch_survives_hundreds_of_changes_of_batch_size():
    generator = np.random.default_rng(0)
    index, position, seen = made_up_index(generator.uniform(1, 10, 3000)), Position(), []
    while len(seen) < len(index):
        plan = plan_for(index, int(generator.integers(1, 25)))
        position = plan.adopt(position)
        seen += next(plan.batches(position, 0)).records["idx"].tolist()
        position = plan.after(position, 1)

    assert position.step > 200
    assert sorted(seen) == list(range(len(index)))


# No state has both: only those of earlier releases have whole buckets, and a restored run keeps its state's runs.
@pytest.mark.parametrize("order", [WHOLE_BUCKETS, RUNS_BY_LENGTH])
def test_the_state_stays_under_a_kilobyte_with_64_buckets_and_long_settings(tmp_path, order):
    publish_made_up(tmp_path, index := made_up_index(np.geomspace(0.1, 100, 20_000)))
    settings = {"select.speakers": ["one"], "select.min_seconds": 0.0123456789, "select.max_tokens": 123456789}
    sampling = Sampling(by="speaker", weights={"one": 1}, steps_per_epoch=10**6, bucket_width=0.0123456789)
    data = TTSDataset(tmp_path, batch_size=4, seed=2**64, overrides=settings, sampling=sampling)
    old, new = plan_for(index, 4, sampling=sampling), plan_for(index, 512, 10**6, world_size=4096, sampling=sampling)
    position = new.adopt(old.after(old.adopt(Position(epoch=1000)), 99_999))
    worst = position.model_copy(update={"origin": position.origin.model_copy(update={"cursors": (10**7,) * 64})})

    assert 56 <= len(position.origin.cursors) <= 64
    saved = TTSLoader(data).state_dict()["settings"] | order | {"recipe": "x" * RECIPE_LENGTH}
    assert len(json.dumps(encode_state(worst, data.version, saved))) < 1000


def test_the_plan_command_needs_no_audio(lj_index, tmp_path):
    publish_made_up(tmp_path, lj_index)

    report = json.loads(run("ttsstream", "plan", tmp_path, "--batch-size", 32, "--world-size", 8, "--json").stdout)

    assert report["steps"] == 49
    assert report["step_padding"] == pytest.approx(padding(epoch(plan_for(lj_index, 256))))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batch_size": 32}, "6aba706deee7edaf"),
        ({"batch_size": 32, "seed": 7, "drop_last": True, "sampling": Sampling(run_length=8)}, "589477bd10a9bc46"),
        ({"max_frames": 9000, "drop_last": True, "shapes": Shapes(max_shapes=5, frame_multiple=8)}, "1c1dac98983f099b"),
    ],
)
def test_the_order_is_pinned(options, expected):
    """Saved states rely on the order, so it may never change. The index here owes nothing to NumPy's generators."""
    index = made_up_index(np.ones(60_000))
    index["idx"], index["shard"] = np.arange(len(index)), 0
    index["samples"] = 20_000 + (np.arange(len(index)) // 24 * 7919) % 200_000
    index["offset"] = np.cumsum(index["size"]) - index["size"]

    assert (
        xxhash.xxh64_hexdigest(np.concatenate(epoch(plan_for(index, **options), 3))["idx"].astype("<i8").tobytes())
        == expected
    )


def weighted_plan(rare, rate):
    """13,000 utterances, of which the first `rare` in the index are a second speaker's."""
    index = made_up_index(np.random.default_rng(0).uniform(1, 10, 13_000))
    index["speaker"] = index["idx"] < rare
    population = Population(index, Recipe(), Weights("speaker", np.array([1, rate], float)))
    return Plan(population, PlanOptions(batch_size=32, max_frames=None))


def test_a_small_group_with_a_small_weight_comes_as_rarely_as_asked():
    plan = weighted_plan(100, 1 / 16)
    epochs = [np.concatenate(epoch(plan, number)) for number in range(30)]

    assert np.mean([each["speaker"].sum() for each in epochs]) == pytest.approx(100 / 16, rel=0.2)
    assert {len(np.unique(each["idx"][each["speaker"] == 0])) for each in epochs} == {12_900}


def test_a_much_repeated_utterance_widens_only_its_own_bucket():
    batches = epoch(weighted_plan(1, 30))

    assert sum(batch["speaker"].sum() for batch in batches) == 30
    assert all(len(np.unique(batch["idx"])) == len(batch) for batch in batches)
    assert padding(batches) < 0.06
