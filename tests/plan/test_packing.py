import logging
import random
import shutil
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch

from tests.helpers import Cluster, assert_same_batches
from tests.tokens import WEIGHTS, build, convert_tokens, damage, token_rows
from ttsstream import Packing, Sampling, SettingsError, Shapes, StateError, TTSDataset, TTSLoader
from ttsstream.plan.patterns import choose_patterns
from ttsstream_shard import derive

ROWS = {row["id"]: row for row in token_rows()}


def options(function=build, length=2048, extra=2, overrides=None, **others):
    overrides = {"batch.length_of": WEIGHTS} | (overrides or {})
    return {"packing": Packing(function, length=length, extra=extra), "batch_size": 2, "overrides": overrides} | others


def packs_of(batch):
    """Return the keys in each pack that is no filler."""
    return [tuple(batch["keys"][n] for n in row.unique() if n >= 0) for row in batch["sequence_ids"][batch["valid"]]]


def packs_by_step(cluster, limit=None):
    return [sorted(pack for batch in batches for pack in packs_of(batch)) for batches in cluster.batches(limit)]


def keys_in(steps):
    return sorted(key for packs in steps for pack in packs for key in pack)


def with_a_random_token(utterance):
    return {"input_ids": [utterance["idx"], random.getrandbits(30), np.random.randint(2**30), torch.randint(2**30, ())]}


def test_packs_hold_whole_sequences_with_their_positions_and_boundaries(tokens):
    loader = TTSLoader(TTSDataset(tokens, **options()))
    for batch in loader:
        assert batch["input_ids"].shape == batch["labels"].shape == batch["position_ids"].shape == (2, 2048)
        ids, labels, positions, numbers = (
            batch[name].flatten() for name in ("input_ids", "labels", "position_ids", "sequence_ids")
        )
        spans, seen = list(pairwise(batch["cu_seq_lens_q"].tolist())), []
        for start, end in spans:
            [number] = numbers[start:end].unique().tolist()
            if number < 0:
                assert not ids[start:end].any() and not positions[start:end].any() and (labels[start:end] == -100).all()
                continue
            seen.append(batch["keys"][number])
            expected = build(ROWS[seen[-1]])["input_ids"].tolist()
            assert ids[start:end].tolist() == expected
            assert labels[start:end].tolist() == [-100, *expected[1:]]
            assert positions[start:end].tolist() == list(range(len(expected)))
        assert seen == batch["keys"] and batch["corpus"] == ["talk"] * len(seen)
        assert (spans[0][0], spans[-1][1]) == (0, 4096) and batch["cu_seq_lens_q"].dtype == torch.int32
        assert batch["max_length_q"] == max(end - start for start, end in spans)
    assert loader.stats()["utterances"] == 400 and loader.stats()["padding"] < 0.05


def test_each_epoch_has_every_utterance_once_in_as_many_steps_and_in_other_company(tokens):
    cluster = Cluster(tokens, world_size=3, **options())
    first, second = packs_by_step(cluster), packs_by_step(cluster)

    assert keys_in(first) == keys_in(second) == sorted(ROWS)
    assert len(first) == len(second) == len(cluster.loaders[0])
    company = [{frozenset(pack) for packs in epoch for pack in packs} for epoch in (first, second)]
    assert len(company[0] & company[1]) <= 1


def test_a_rank_without_a_pack_gets_only_padding(tokens):
    few = options(overrides={"select.limit": 3})
    [batches] = Cluster(tokens, world_size=3, **few).batches()

    assert [batch["valid"].tolist() for batch in batches] == [[True, False], [False, False], [False, False]]
    filler = batches[2]
    assert filler["keys"] == [] and (filler["labels"] == -100).all() and not filler["input_ids"].any()
    assert filler["cu_seq_lens_q"].tolist() == [0, 2048, 4096]


def test_steps_do_not_depend_on_ranks_workers_or_accumulation(tokens):
    expected = packs_by_step(Cluster(tokens, **options(batch_size=4)))
    assert packs_by_step(Cluster(tokens, world_size=2, num_workers=2, **options())) == expected
    micro_steps = packs_by_step(Cluster(tokens, **options(accumulation=2)))
    assert [sorted(a + b) for a, b in zip(micro_steps[::2], micro_steps[1::2], strict=True)] == expected


@pytest.mark.parametrize("sampling", [None, Sampling(steps_per_epoch=20)])
def test_a_state_resumes_exactly_and_on_any_number_of_ranks(tokens, sampling):
    settings = options(sampling=sampling)
    two = Cluster(tokens, world_size=2, **settings)
    done = packs_by_step(two, 4)
    state = two.state()

    assert packs_by_step(Cluster(tokens, world_size=2, state=state, **settings)) == packs_by_step(two)
    rest = packs_by_step(Cluster(tokens, world_size=3, state=state, **settings))
    whole = packs_by_step(Cluster(tokens, **options()))
    count = sum(map(len, whole)) - sum(map(len, done))
    assert keys_in(done + rest[: -(-count // 6)]) == sorted(ROWS)
    for other in options(length=1024, sampling=sampling), options(extra=3, sampling=sampling):
        with pytest.raises(StateError, match="packing was length=2048 extra=2"):
            Cluster(tokens, state=state, **other)


def test_build_draws_by_the_seed_the_epoch_and_the_utterance(tokens):
    def draws(epoch, **changes):
        data = TTSDataset(tokens, **options(with_a_random_token, **changes))
        data.set_epoch(epoch)
        return sorted(row for b in data for row in b["input_ids"][b["sequence_ids"] >= 0].view(-1, 4).tolist())

    before = random.getstate(), torch.get_rng_state()
    first = draws(0)
    assert random.getstate() == before[0] and torch.get_rng_state().equal(before[1])
    assert draws(0, length=1024, batch_size=3) == first
    assert (np.array(draws(1)) != np.array(first))[:, 1:].all()


def test_weights_and_drop_last_keep_their_meaning(tokens):
    weights = {"talk-voice0": 3, "talk-voice1": 0}
    data = TTSDataset(tokens, **options(sampling=Sampling(by="speaker", weights=weights)))
    counts = Counter(key for batch in data for key in batch["keys"])
    assert counts == {key: n for key, row in ROWS.items() if (n := weights.get(row["speaker"], 1))}

    halved = TTSDataset(tokens, **options(sampling=Sampling(by="speaker", weights={"talk-voice0": 0.5})))
    speakers = Counter(ROWS[key]["speaker"] for batch in halved for key in batch["keys"])
    assert abs(speakers["talk-voice0"] - 50) <= 3 and 350 <= speakers.total() <= 355

    assert all(batch["valid"].all() for batch in TTSDataset(tokens, **options(batch_size=7, drop_last=True)))


def test_skips_and_damage_leave_every_other_sequence_in_its_pack(tokens, tmp_path, caplog):
    whole = packs_by_step(Cluster(tokens, **options()))
    lost = {*whole[0][0], *whole[0][1], whole[1][0][1]}
    expected = [sorted(filter(None, (tuple(k for k in pack if k not in lost) for pack in packs))) for packs in whole]

    assert packs_by_step(Cluster(tokens, **options(overrides={"select.skip_keys": lost}))) == expected
    url = shutil.copytree(tokens, tmp_path / "copy")
    for key in lost:
        damage(url, key)
    with caplog.at_level(logging.ERROR):
        assert packs_by_step(Cluster(url, **options(on_error="skip"))) == expected


@pytest.mark.parametrize("setting", [{}, {"reference.max_seconds": 1}, {"reference.from": "prompt"}])
def test_sequences_with_a_prompt_fit_in_every_epoch(tokens, setting):
    def with_prompt(utterance):
        return {"codes": np.concatenate([utterance["reference_codes"], utterance["codes"]], axis=1)}

    overrides = {"batch.length_of": {"codes": 1, "reference_codes": 1}, "batch.pad": {"codes": -1}} | setting
    loader = TTSLoader(TTSDataset(tokens, **options(with_prompt, extra=0, overrides=overrides)))
    for _ in range(2):
        batches = list(loader)
        assert sorted(key for batch in batches for key in batch["keys"]) == sorted(ROWS)
        assert all((batch["codes"][:, 0] < 0).equal(batch["sequence_ids"] < 0) for batch in batches)
    assert loader.stats()["padding"] < (0.07 if setting else 0.35)


def test_build_reads_derived_columns_and_text_without_the_audio(copied):
    derive(copied, {"codes": lambda utterance: np.arange(len(utterance.audio) // 441)}, frame_rates={"codes": 50})
    planned = {"batch.length_of": {"text": 1, "codes": 1}}

    def join(utterance):
        return {"input_ids": np.r_[utterance["speaker_ids"], utterance["text"], utterance["codes"]]}

    def with_mel(utterance):
        return {"input_ids": utterance["mel"][0, :3]}

    assert next(iter(TTSDataset(copied, **options(with_mel, overrides=planned | {"batch.fields": ["mel"]}))))
    with pytest.raises(SettingsError, match=r"audio of \S+ was not fetched. Name what needs it in batch.fields"):
        next(iter(TTSDataset(copied, **options(with_mel, overrides=planned))))
    expected = list(TTSDataset(copied, **options(join, extra=1, overrides=planned)))
    shutil.rmtree(copied / "shards")
    assert_same_batches(list(TTSDataset(copied, **options(join, extra=1, overrides=planned))), expected)


def test_a_layout_gets_the_packed_batch(tokens):
    data = TTSDataset(tokens, **options(layout=lambda batch: (batch["input_ids"], batch["cu_seq_lens_q"])))
    assert next(iter(data))[0].equal(TTSDataset(tokens, **options()).largest_batch()["input_ids"])


def test_a_mix_is_packed_together_and_names_each_sequences_corpus(tokens, tmp_path):
    other = convert_tokens(tmp_path, token_rows(50, 1, "read"), "read")
    pairs = [
        pair
        for batch in TTSDataset([tokens, other], **options())
        for pair in zip(batch["keys"], batch["corpus"], strict=True)
    ]
    assert len(set(pairs)) == 450 and all(key.startswith(corpus) for key, corpus in pairs)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"extra": 1}, r"made \d+ tokens of talk\d+ \(talk\d+\), but batch.length_of gives it \d+ and extra is 1"),
        ({"length": 500}, r"Packing.length is 500, which leaves 498 beside extra, but talk\d+ .* has 5\d\d"),
        ({"overrides": {"batch.length_of": None}}, "Packing needs to know each sequence's length"),
        ({"overrides": {"batch.pad": {"label": 0}}}, "batch.pad names 'label', which Packing.build does not return"),
        ({"max_frames": 4096}, "Give batch_size, and neither"),
        ({"shapes": Shapes(frame_multiple=8)}, "Give batch_size, and neither"),
        ({"layout": "vits"}, "trainer's layout"),
        ({"length": 0}, "Packing.length is 0"),
        ({"function": lambda utterance: [1, 2]}, r"returned \[1, 2\] for talk"),
        ({"function": lambda utterance: {"a": []}}, "one or more numbers"),
        ({"function": lambda utterance: {"a": [1], "b": [1, 2]}}, r"a \[1\] and b \[2\] for talk"),
        ({"function": lambda utterance: {"a": [1], "attention_mask": [1]}}, "returns 'attention_mask'"),
        ({"function": lambda utterance: {f"a{utterance['idx']}": [1]}}, "the same names and types"),
        ({"function": lambda utterance: 1 / 0}, r"Packing.build failed on talk\d+ .*ZeroDivisionError"),
        ({"function": lambda utterance: {"a": utterance.audio}}, "converted with --no-audio"),
    ],
)
def test_what_cannot_be_packed_is_refused(tokens, changes, message):
    with pytest.raises(SettingsError, match=message):
        next(iter(TTSDataset(tokens, **options(**changes))))


@pytest.mark.parametrize("seed", range(12))
def test_patterns_use_each_place_once_and_never_overflow(seed):
    generator = np.random.default_rng(seed)
    pack_length = int(generator.choice([7, 100, 4096]))
    lengths = np.unique(generator.integers(1, generator.integers(1, pack_length) + 2, 30))
    counts = generator.integers(1, generator.choice([2, 30, 1000]), len(lengths))
    copies, sizes, slots = choose_patterns(lengths, counts, pack_length)

    assert np.bincount(slots["pattern"], lengths[slots["bucket"]]).max() <= pack_length
    assert np.bincount(slots["pattern"]).tolist() == sizes.tolist()
    for bucket, count in enumerate(counts):
        own = slots[slots["bucket"] == bucket]
        places = np.concatenate([slot["first_place"] + np.arange(copies[slot["pattern"]]) for slot in own])
        assert sorted(places) == list(range(count))
