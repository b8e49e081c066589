import json

import numpy as np
import pytest

from tests.helpers import Cluster, convert, flat, run, valid_keys
from tests.tokens import convert_tokens, token_rows
from ttsstream import Hooks, Sampling, SettingsError, Shapes, StateError, TTSDataset, TTSLoader
from ttsstream_shard import derive

KEYS = [row["id"] for row in token_rows()]
WEIGHTS = {"text_ids": 1, "codes": 7, "reference_codes": 7}


def cost(batch, weights=WEIGHTS):
    return len(batch["keys"]) * sum(weight * batch[name].shape[-1] for name, weight in weights.items())


@pytest.mark.parametrize("setting", [{}, {"reference.max_seconds": 1.3}, {"reference.from": "prompt"}])
@pytest.mark.parametrize("shapes", [Shapes(), Shapes(frame_multiple=16), Shapes(max_shapes=4, frame_multiple=8)])
def test_no_batch_exceeds_the_budget_in_any_epoch(tokens, setting, shapes):
    data = TTSDataset(tokens, max_frames=30_000, shapes=shapes, overrides={"batch.length_of": WEIGHTS} | setting)
    loader = TTSLoader(data)
    for _ in range(2):
        batches = list(loader)
        costs = list(map(cost, batches))
        assert sorted(valid_keys(batches)) == KEYS and len(batches) == len(data)
        assert max(costs) <= 30_000 and np.mean(costs) > 0.7 * 30_000
        assert all(batch[name].shape[-1] % shapes.frame_multiple == 0 for batch in batches for name in WEIGHTS)
    if shapes.max_shapes:
        assert len({tuple(batch[name].shape for name in (*WEIGHTS, "text")) for batch in batches}) <= 4
        assert {(len(b["keys"]), cost(b) // len(b["keys"]), b["text"].shape[1]) for b in batches} <= set(
            data.batch_shapes
        )


def test_our_own_tokens_and_fractions_can_be_counted(tokens):
    weights = {"text": 2, "reference_text": 1, "codes": 1 / 7}
    options = {"max_frames": 1000, "overrides": {"batch.length_of": weights, "batch.fields": ["text", "codes"]}}
    for shapes in Shapes(token_multiple=16), Shapes(max_shapes=2, max_tokens=50):
        batches = list(TTSDataset(tokens, shapes=shapes, **options))
        assert 800 < max(cost(batch, weights) for batch in batches) <= 1000
    with pytest.raises(StateError, match=r"batch\.length_of"):
        Cluster(tokens, shapes=shapes, state=Cluster(tokens, **options).state(), **options)
    with pytest.raises(SettingsError, match="has no counts of these tokens"):
        TTSDataset(tokens, tokenizer=str.encode, **options)


def test_fixed_shapes_fix_the_mel_too(copied):
    derive(copied, {"codes": lambda utterance: np.zeros(5 + utterance["idx"] * 37 % 200, np.uint8)})
    batches = list(
        TTSDataset(copied, max_frames=900, shapes=Shapes(max_shapes=3), overrides={"batch.length_of": "codes"})
    )
    assert len({(batch["mel"].shape, batch["codes"].shape) for batch in batches}) <= 3
    assert max(batch["codes"].numel() for batch in batches) <= 900


def test_a_state_resumes_on_other_ranks_and_only_under_its_weights(tokens):
    options = {"max_frames": 30_000, "overrides": {"batch.length_of": WEIGHTS}}
    two = Cluster(tokens, world_size=2, **options)
    done = two.steps(3)
    assert flat(done + Cluster(tokens, world_size=3, state=two.state(), **options).steps()) == KEYS
    with pytest.raises(StateError, match=r"batch\.length_of"):
        Cluster(tokens, state=two.state(), max_frames=30_000, overrides={"batch.length_of": WEIGHTS | {"codes": 6}})


def test_rows_that_fit_only_alone_come_alone(tmp_path):
    rows = list(token_rows(2))
    for row, (text, frames) in zip(rows, [(90, 10), (10, 90)], strict=True):
        row |= {"text_ids": np.arange(text), "codes": np.full((2, frames), text)}
    options = {"max_frames": 100, "overrides": {"batch.length_of": {"text_ids": 1, "codes": 1}}}
    url = convert_tokens(tmp_path, rows)

    assert [len(batch["keys"]) for batch in TTSDataset(url, **options)] == [1, 1]
    with pytest.raises(SettingsError, match=r"largest fixed shape .* makes 180"):
        TTSDataset(url, shapes=Shapes(max_shapes=1), **options)


def test_the_plan_command_counts_as_the_budget_does(tokens):
    setting = "batch.length_of={text_ids: 1, codes: 7, reference_codes: 7}"
    report = json.loads(run("ttsstream", "plan", tokens, "--max-frames", 30_000, "--set", setting, "--json").stdout)
    assert report["steps"] == len(TTSDataset(tokens, max_frames=30_000, overrides={"batch.length_of": WEIGHTS}))
    assert 25_000 < report["largest_shape"][0] * report["largest_shape"][1] <= 30_000


@pytest.mark.parametrize(
    ("length_of", "options", "message"),
    [
        ({"code": 1}, {}, "names 'code', which is neither text nor an array.*'codes'"),
        ("session", {}, "neither text nor an array"),
        ({"codes": 0}, {}, "not all 0"),
        ({"codes": -1}, {}, "weights from 0 to 1024"),
        (WEIGHTS, {"max_frames": 3000}, r"max_frames is 3,000, but talk\d+ .*reference.max_seconds shortens"),
        ("codes", {"shapes": Shapes(max_shapes=2)}, "cannot fix the shape of 'text_ids'"),
    ],
)
def test_a_budget_that_cannot_be_kept_is_refused(tokens, length_of, options, message):
    with pytest.raises(SettingsError, match=message):
        TTSDataset(tokens, batch_size=4, overrides={"batch.length_of": length_of}, **options)


@pytest.mark.parametrize("scale", [0.8, 1.25])
def test_speed_changes_length_and_pitch_within_the_budget(corpus, scale):
    overrides = {"augment.changes": [["none", 1, 0], ["speed", scale, 1]], "select.limit": 12}
    plain = TTSDataset(corpus.url, batch_size=1)
    data = TTSDataset(corpus.url, max_frames=400, overrides=overrides)
    for batch in data:
        assert batch["mel"][:, 0].numel() <= 400
        before, after = plain.utterance(batch["keys"][0]), data.utterance(batch["keys"][0])
        assert len(after.audio) == pytest.approx(len(before.audio) / scale, abs=1)
        pitches = [np.median(each["f0"][each["voiced_mask"] > 0]) for each in (before, after)]
        assert np.exp(pitches[1] - pitches[0]) == pytest.approx(scale, rel=0.04)


def test_a_weight_of_0_leaves_a_corpus_out_also_as_references(tokens, tmp_path):
    other = convert_tokens(tmp_path, (row | {"id": "x" + row["id"]} for row in token_rows(50, 1)), "read")
    sampling = Sampling(by="corpus", weights={"talk": 0, "read": 2})
    with pytest.warns(UserWarning, match="each counts as one speaker"):
        data = TTSDataset([tokens, other], batch_size=4, sampling=sampling, overrides={"reference.fields": ["corpus"]})
    batches = list(data)
    assert len(valid_keys(batches)) == 100
    assert {name for batch in batches for name in batch["corpus"] + batch["reference_corpus"]} == {"read"}
    with pytest.raises(SettingsError, match="Give some group a weight above 0"):
        TTSDataset(tokens, batch_size=4, sampling=Sampling(by="corpus", weights={"talk": 0}))


def test_a_feature_or_a_column_of_the_users_may_be_called_corpus(tokens, tmp_path):
    derive(url := convert_tokens(tmp_path, token_rows(4)), {"corpus": lambda utterance: 5})
    assert next(iter(TTSDataset(url, batch_size=2)))["corpus"].tolist() == [5, 5]
    hooks = Hooks(features={"corpus": lambda utterance: 7})
    assert next(iter(TTSDataset(tokens, batch_size=2, hooks=hooks)))["corpus"].tolist() == [7, 7]


def test_a_stored_recipe_may_count_a_column_that_is_derived_later(few_clips, tmp_path):
    url, weights = tmp_path / "out", {"codes": 2, "reference_codes": 2}
    convert(few_clips, out=url, flags="--set batch.length_of=" + json.dumps(weights, separators=(",", ":")))
    run("ttsstream", "verify", url)
    with pytest.raises(SettingsError, match="names 'codes'"):
        TTSDataset(url, max_frames=100)
    derive(url, {"codes": lambda utterance: np.arange(5 + utterance["idx"])})
    assert 50 < max(cost(batch, weights) for batch in TTSDataset(url, max_frames=100)) <= 100
