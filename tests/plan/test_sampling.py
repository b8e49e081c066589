import math
from collections import Counter

import numpy as np
import pytest

from tests.helpers import Cluster, flat
from ttsstream import Sampling, SettingsError, TTSDataset


def cluster(corpus, batch_size=8, **sampling):
    return Cluster(corpus.url, batch_size=batch_size, sampling=Sampling(**sampling), overrides={"prior.kind": "none"})


def by_group(corpus, keys, column):
    return Counter(corpus.details[key][column] for key in keys)


@pytest.mark.slow_after(3)
@pytest.mark.parametrize(("by", "name"), [("speaker", "soprano"), ("language", "de_DE"), ("corpus", "en_US")])
@pytest.mark.parametrize("run_length", [1, 2])
def test_a_whole_weight_repeats_a_group_exactly_and_never_in_one_batch(corpus, by, name, run_length):
    loaders = cluster(corpus, by=by, weights={name: 4}, run_length=run_length)

    for _ in range(3):
        steps = loaders.steps()
        assert Counter(flat(steps)) == {key: 4 if corpus.details[key][by] == name else 1 for key in corpus.keys_where()}
        assert all(len(set(step)) == len(step) for step in steps)


def test_a_fractional_weight_holds_in_each_epoch_and_leaves_nobody_out_for_good(corpus):
    loaders, sizes = (
        cluster(corpus, by="speaker", weights={"alto": 0.5, "bass": 1.5}),
        by_group(corpus, corpus.keys_where(), "speaker"),
    )
    epochs = [loaders.steps() for _ in range(14)]

    assert {len(steps) for steps in epochs} == {len(loaders.loaders[0])}
    for keys in map(flat, epochs):
        counts = by_group(corpus, keys, "speaker")
        assert counts["soprano"] == sizes["soprano"]
        assert counts["alto"] == pytest.approx(sizes["alto"] * 0.5, abs=4)
        assert counts["bass"] == pytest.approx(sizes["bass"] * 1.5, abs=4)
        assert {count for key, count in Counter(keys).items() if corpus.details[key]["speaker"] == "bass"} == {1, 2}
    assert {key for steps in epochs for key in flat(steps)} == set(corpus.keys_where())


@pytest.mark.parametrize("temperature", [0.5, 2, math.inf])
def test_a_temperature_sets_the_shares_and_keeps_the_epochs_size(corpus, temperature):
    sizes = by_group(corpus, corpus.keys_where(), "speaker")
    shares = {name: size ** (1 / temperature) for name, size in sizes.items()}

    counts = by_group(
        corpus, flat(cluster(corpus, by="speaker", temperature=temperature, bucket_width=None).steps()), "speaker"
    )

    for name, share in shares.items():
        assert counts[name] == pytest.approx(sizes.total() * share / sum(shares.values()), abs=2)


def test_a_thinned_group_is_spread_over_the_whole_epoch(corpus):
    loaders = cluster(corpus, 4, by="speaker", weights={"alto": 0.5}, bucket_width=None)
    shares = [[by_group(corpus, step, "speaker")["alto"] for step in loaders.steps()] for _ in range(6)]
    early, late = (half.mean() for half in np.array_split(np.array(shares), 2, axis=1))

    assert early == pytest.approx(late, rel=0.25)


def test_weights_of_one_change_nothing(corpus):
    assert cluster(corpus, by="speaker", weights={"bass": 1}).steps() == cluster(corpus).steps()


def test_windows_are_the_true_epochs_cut_elsewhere(corpus):
    whole, windows = cluster(corpus), cluster(corpus, steps_per_epoch=7)
    expected = [step for _ in range(3) for step in whole.steps()]

    assert [windows.steps() for _ in range(9)] == [expected[start : start + 7] for start in range(0, 63, 7)]
    windows.loaders[0].set_epoch(5)
    assert windows.steps() == expected[35:42]
    assert cluster(corpus, steps_per_epoch=60).steps() == expected[:60]


@pytest.mark.parametrize(
    ("sampling", "message"),
    [
        ({"by": "speakers"}, "Did you mean 'speaker'"),
        ({"weights": {"bass": 2}}, "no groups"),
        ({"by": "speaker", "weights": {"base": 2}}, "Sampling.weights names the unknown speaker 'base'"),
        ({"by": "speaker", "weights": {"bass": -1}}, "from 0 to 10,000"),
        ({"by": "speaker", "temperature": 0}, "above 0"),
        ({"steps_per_epoch": 0}, "from 1 to"),
        ({"by": "speaker", "weights": {"bass": "2"}}, r"weights\['bass'\] is '2'"),
        ({"by": "speaker", "weights": None}, "Give a dict"),
        ({"by": "speaker", "temperature": None}, "temperature is None"),
        ({"run_length": 65}, "from 1 to 64"),
        ({"bucket_width": -1}, "bucket_width"),
    ],
)
def test_wrong_sampling_is_named(corpus, sampling, message):
    with pytest.raises(SettingsError, match=message):
        TTSDataset(corpus.url, batch_size=4, sampling=Sampling(**sampling))


def test_a_weight_that_costs_much_padding_is_logged(corpus, caplog):
    cluster(corpus, by="speaker", weights={"soprano": 2})
    assert not caplog.text

    cluster(corpus, by="speaker", weights={"soprano": 30})
    assert "the speaker 'soprano' 30 times" in caplog.text
