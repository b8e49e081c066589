"""Seeded property tests of the epoch's guarantees, through real loaders."""

import random
from collections import Counter

import pytest

from tests.helpers import Cluster, assert_same_batches, flat, valid_keys
from ttsstream import Sampling, SettingsError, Shapes, TTSDataset

CASES = range(40)


class Case:
    """A random dataset size, shard count, batch mode and layout."""

    def __init__(self, seed, corpora, **sampling):
        self.random = draw = random.Random(seed)
        self.url = draw.choice(corpora).url
        self.size = draw.choice([1, 2, 3, 5, 16, 37, 64, 101, 200])
        sampling |= {"run_length": draw.choice([None, 3]), "bucket_width": draw.choice([0.05, 0.05, 0.5, None])}
        self.options = {
            "overrides": {"select.limit": self.size, "prior.kind": "none"},
            "seed": draw.randrange(-5, 2**40),
            "shuffle": draw.random() < 0.85,
            "sampling": Sampling(**sampling),
        }
        self.keys = sorted(valid_keys(TTSDataset(self.url, batch_size=50, overrides=self.options["overrides"])))

    def layout(self):
        draw = self.random
        batch_size, max_frames = draw.choice([1, 2, 3, 8]), draw.choice([160, 250, 600])
        return {
            "world_size": draw.choice([1, 2, 3, 7]),
            "accumulation": draw.choice([1, 1, 2, 3]),
            "num_workers": draw.choice([0] * 10 + [1, 3]),
            "shapes": draw.choice([None, None, Shapes(frame_multiple=16), Shapes(max_shapes=3)]),
            **draw.choice(
                [{"batch_size": batch_size}, {"max_frames": max_frames}, {"batch_size": batch_size, "max_frames": 300}]
            ),
        }

    def equivalent(self, layout):
        """Another layout with the same global batch."""
        sized = "max_frames" not in layout
        total = layout["world_size"] * layout["accumulation"] * (layout["batch_size"] if sized else 1)
        world_size = self.random.choice([n for n in range(1, 9) if total % n == 0])
        rest = total // world_size
        batch_size = self.random.choice([n for n in range(1, rest + 1) if rest % n == 0]) if sized else 1
        changes = {"world_size": world_size, "accumulation": rest // batch_size, "num_workers": 0}
        return layout | changes | ({"batch_size": batch_size} if sized else {})

    def cluster(self, layout, state=None):
        return Cluster(self.url, state=state, **self.options, **layout)


@pytest.fixture
def corpora(corpus, one_shard):
    return [corpus, corpus, one_shard]


def varied_sampling(seed):
    weighted = {"by": "speaker", "weights": {"bass": 2.5}, "temperature": 1.5}
    return [{}, {}, weighted, {"steps_per_epoch": 5}, weighted | {"steps_per_epoch": 9}][seed % 5]


@pytest.mark.slow_after(8)
@pytest.mark.parametrize("seed", CASES)
def test_an_epoch_holds_each_utterance_once_in_equal_steps(corpora, seed):
    case = Case(seed, corpora)
    layout = case.layout()
    cluster = case.cluster(layout)

    assert len(set(case.keys)) == case.size
    for _ in range(2):
        micro_steps = cluster.batches()
        batches = [batch for micro_step in micro_steps for batch in micro_step]
        assert sorted(valid_keys(batches)) == case.keys
        assert {len(loader) for loader in cluster.loaders} == {len(micro_steps)}
        assert len(micro_steps) % layout["accumulation"] == 0
        assert all(0 < len(batch["keys"]) <= layout.get("batch_size", 999) for batch in batches)
        assert all(batch["f0"].numel() <= layout.get("max_frames", 9999) for batch in batches)


@pytest.mark.slow_after(5)
@pytest.mark.parametrize("seed", CASES)
def test_the_layout_does_not_change_the_global_batches(corpora, seed):
    case = Case(100 + seed, corpora, **varied_sampling(seed))
    layout = case.layout()
    one, other = case.cluster(layout), case.cluster(case.equivalent(layout))

    for _ in range(2):
        assert one.steps() == other.steps()


@pytest.mark.slow_after(5)
@pytest.mark.parametrize("seed", CASES)
def test_resumes_with_the_same_global_batch_go_on_identically(corpora, seed):
    case = Case(200 + seed, corpora, **varied_sampling(seed))
    layout = case.layout()
    unbroken = case.cluster(layout | {"num_workers": 0})
    epochs = [unbroken.steps() for _ in range(3)]
    per_epoch, seen, state = len(epochs[0]), [], None

    for _ in range(3):  # a resume of a resume; some stop at once, and some at the epoch's last batch
        cluster, left = case.cluster(layout, state), per_epoch - len(seen) % per_epoch
        assert cluster.loaders[0].epoch == len(seen) // per_epoch
        seen += cluster.steps(case.random.choice([0, left, case.random.randint(1, left)]))
        state, layout = cluster.state(), case.equivalent(layout)
    cluster = case.cluster(layout, state)
    while len(seen) < 3 * per_epoch:
        seen += cluster.steps()

    assert seen == [step for epoch in epochs for step in epoch]


@pytest.mark.slow_after(5)
@pytest.mark.parametrize("seed", CASES)
def test_resumes_with_other_global_batches_finish_the_epoch_exactly_once(corpora, seed):
    weights = {"bass": 3} if seed % 3 == 0 else {}
    case = Case(300 + seed, corpora, by="speaker", weights=weights)
    expected = sorted(key for key in case.keys for _ in range(weights.get(corpora[0].details[key]["speaker"], 1)))
    seen, state = [], None

    for limit in [*(case.random.randint(0, 4) for _ in range(4)), None]:
        layout = case.layout()
        cluster = case.cluster(layout, state)
        seen += cluster.steps(limit)
        state = cluster.state()
        if cluster.loaders[0].epoch == 1:
            break

    assert flat(seen) == expected
    fresh = case.cluster(layout)
    for loader in fresh.loaders:
        loader.set_epoch(1)
    assert cluster.steps() == fresh.steps()


@pytest.mark.slow_after(5)
@pytest.mark.parametrize("seed", range(20))
def test_windows_walk_on_through_the_data_over_changes_of_global_batch(corpora, seed):
    case = Case(400 + seed, corpora, steps_per_epoch=4)
    counts, state = Counter(dict.fromkeys(case.keys, 0)), None

    while min(counts.values()) < 2:
        cluster = case.cluster(case.layout(), state)
        assert len(cluster.loaders[0]) == 4 * cluster.accumulation
        for step in cluster.steps() + cluster.steps(case.random.randint(0, 3)):
            counts.update(step)
            assert max(counts.values()) - min(counts.values()) <= 1
        state = cluster.state()


@pytest.mark.slow_after(6)
@pytest.mark.parametrize("seed", range(20))
def test_drop_last_gives_whole_steps_and_the_same_number_in_each_epoch(corpora, seed):
    case = Case(500 + seed, corpora)
    layout = case.layout() | {"drop_last": True, "shapes": None}
    whole = len(case.cluster(layout | {"drop_last": False}).loaders[0]) // layout["accumulation"]
    try:
        cluster = case.cluster(layout)
    except SettingsError as error:
        assert whole == 1
        assert "no steps" in str(error)
        return

    for _ in range(3):
        micro_steps = cluster.batches()
        keys = [key for micro_step in micro_steps for batch in micro_step for key in batch["keys"]]
        assert len(micro_steps) == len(cluster.loaders[0]) >= (whole - 1) * layout["accumulation"]
        assert len(keys) == len(set(keys))
        assert all(len({len(batch["keys"]) for batch in micro_step}) == 1 for micro_step in micro_steps)
        if "max_frames" not in layout:
            assert len(keys) == case.size - case.size % (
                layout["batch_size"] * cluster.accumulation * len(cluster.loaders)
            )


@pytest.mark.parametrize("size", [{"batch_size": 12}, {"max_frames": 1000}])
def test_drop_last_drops_other_utterances_of_all_lengths_in_each_epoch(corpus, size):
    cluster, keys = Cluster(corpus.url, drop_last=True, overrides={"select.limit": 199}, **size), set()
    epochs = [set(flat(cluster.steps())) for _ in range(12)]
    keys = set.union(*epochs)
    by_length = sorted(keys, key=lambda key: corpus.details[key]["samples"])
    ranks = [by_length.index(key) for epoch in epochs for key in keys - epoch]

    assert len(keys) == 199
    assert min(ranks) < 40 and max(ranks) > 160
    assert 50 < sum(ranks) / len(ranks) < 140


def test_one_shard_serves_64_ranks(one_shard):
    cluster = Cluster(one_shard.url, batch_size=2, world_size=64)

    assert flat(cluster.steps()) == one_shard.keys_where()
    assert len(cluster.loaders[63]) == 2


def test_validation_marks_its_fillers_and_keeps_its_order(corpus):
    keys = corpus.keys_where(split="val")
    cluster = Cluster(corpus.url, split="val", batch_size=1, world_size=len(keys) - 2)
    first, second = ([batch for step in cluster.batches() for batch in step] for _ in range(2))

    assert sorted(valid_keys(first)) == keys
    assert sum(int((~batch["valid"]).sum()) for batch in first) == len(keys) - 4
    assert_same_batches(second, first)


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_workers_give_the_same_batches_from_any_resume_point(corpus, workers):
    options = {"batch_size": 8, "accumulation": 2, "overrides": {"mel.noise": 0.1}}
    expected = [batch for (batch,) in Cluster(corpus.url, **options).batches()]
    first = Cluster(corpus.url, num_workers=workers, **options)
    seen = first.batches(7)  # between a step's micro-steps, and behind what the workers have prefetched
    seen += Cluster(corpus.url, num_workers=3, state=first.state(), **options).batches()

    assert_same_batches([batch for (batch,) in seen], expected)


def test_a_step_cut_between_micro_steps_starts_again_on_another_layout(corpus):
    expected = Cluster(corpus.url, batch_size=12).steps()
    first = Cluster(corpus.url, batch_size=4, accumulation=3)
    first.batches(3 * 2 + 1)

    assert Cluster(corpus.url, batch_size=4, world_size=3, state=first.state()).steps() == expected[2:]


def test_seeds_and_epochs_give_unrelated_orders(corpus):
    clusters = [Cluster(corpus.url, batch_size=8, seed=seed) for seed in (0, 1)]
    steps = [tuple(step) for cluster in clusters for _ in range(2) for step in cluster.steps()]

    assert len(set(steps)) == len(steps)
