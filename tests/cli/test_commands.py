import json
from collections import Counter

import pytest

from tests.helpers import Cluster, run
from ttsstream import Sampling, Shapes, Storage, TTSDataset


def report(*arguments):
    return json.loads(run("ttsstream", *arguments, "--json").stdout)


def test_info_counts_what_the_shards_hold(corpus):
    info, details = report("info", corpus.url), corpus.details.values()

    assert info["utterances"] == sum(info["lengths"]["utterances"]) == 240
    assert info["seconds"] == pytest.approx(sum(entry["samples"] for entry in details) / 22050, abs=1e-3)
    for table, column in {"splits": "split", "speakers": "speaker", "languages": "language"}.items():
        assert {name: entry["utterances"] for name, entry in info[table].items()} == Counter(d[column] for d in details)
    assert info["speaker_ids"] == TTSDataset(corpus.url, batch_size=1).speaker_ids
    text = run("ttsstream", "info", corpus.url).stdout
    assert info["version"] in text and "de_DE (60," in text and "flavor=0.11" in text


def test_plan_foretells_what_the_loaders_do(web):
    flags = ["--batch-size", 5, "--world-size", 3, "--accumulation", 2, "--seed", 4, "--set", "sampling.run_length=4"]
    planned = report("plan", web.endpoint, *flags)
    options = {"sampling": Sampling(run_length=4), "storage": Storage(hedge_share=0)}
    cluster = Cluster(web.endpoint, batch_size=5, world_size=3, accumulation=2, seed=4, **options)
    before = web.bytes_sent

    batches = [batch for step in cluster.batches() for batch in step]

    frames, padded = (
        sum(b["output_lengths"][b["valid"]].sum().item() for b in batches),
        sum(b["f0"].numel() for b in batches),
    )
    assert planned["batches_per_rank"] == 2 * planned["steps"] == len(batches) / 3
    assert planned["padding"] == pytest.approx(1 - frames / padded)
    assert planned["distinct_shapes"] == len({batch["attn_prior"].shape for batch in batches})
    assert planned["speakers_per_batch"] == pytest.approx(
        sum(len(b["speaker_ids"].unique()) for b in batches) / len(batches)
    )
    assert (planned["requests"], planned["bytes"]) == (len(web.shard_requests), web.bytes_sent - before)
    assert planned["mean_run"] > 2
    assert f"{planned['requests']} requests" in run("ttsstream", "plan", web.endpoint, *flags).stdout


def test_plan_lists_a_steps_utterances_by_rank_counting_on_over_epochs(corpus):
    sampling = Sampling(by="speaker", weights={"bass": 2})
    cluster = Cluster(
        corpus.url, max_frames=500, world_size=2, accumulation=2, sampling=sampling, shapes=Shapes(max_shapes=3)
    )
    steps, second_epoch = len(cluster.steps()), cluster.batches()
    flags = "--max-frames 500 --world-size 2 --accumulation 2 --set shapes.max_shapes=3 --set sampling.by=speaker"

    listed = report("plan", corpus.url, *flags.split(), "--set", "sampling.weights.bass=2", "--step", steps + 3)

    assert (listed["epoch"], listed["step"], len(listed["batches"])) == (1, 3, 4)
    for entry in listed["batches"]:
        batch = second_epoch[3 * 2 + entry["micro_step"]][entry["rank"]]
        expected = sorted(zip(batch["keys"], batch["valid"].tolist(), strict=True))
        assert sorted((utterance["key"], utterance["valid"]) for utterance in entry["utterances"]) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Give the size of a batch"),
        ("--batch-size 4 --set sampling.temprature=2", "Did you mean 'temperature'"),
        ("--batch-size 4 --set sampling.temperature=2", "no groups"),
        ("--batch-size 4 --set shapes.max_shapes=many", "max_shapes is 'many'"),
        ("--batch-size 4 --set select.speakers=nobody", "unknown speaker"),
    ],
)
def test_wrong_usage_exits_with_2(corpus, flags, message):
    assert message in run("ttsstream", "plan", corpus.url, *flags.split(), code=2).stderr


def test_a_missing_dataset_exits_with_1(tmp_path):
    assert f"There is no dataset at {tmp_path}" in run("ttsstream", "info", tmp_path, code=1).stderr
