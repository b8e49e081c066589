"""Damage that stays, as the loader and `ttsstream verify` see it."""

import json
import re
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch

from tests.fault_proxy import at_random, on_shards
from tests.helpers import Cluster, assert_same_batches, convert, files, manifest, run, valid_keys
from ttsstream import DataError, SettingsError, Shapes, Storage, StorageError, TTSDataset, TTSLoader
from ttsstream.storage import checked

pytestmark = pytest.mark.usefixtures("retry_clock")


def dataset(url, on_error="skip", batch_size=8, shapes=None, **storage):
    storage = Storage(**{"retry_seconds": 5} | storage)
    return TTSDataset(url, split="all", batch_size=batch_size, on_error=on_error, shapes=shapes, storage=storage)


def rows_of(url):
    """Each sample's entries in the index and the catalog, and its shard's name."""
    document = manifest(url)
    index, catalog = (pq.read_table(url / document[name]["name"]).to_pylist() for name in ("index", "catalog"))
    named = {entry["idx"]: entry for entry in catalog}
    return [named[row["idx"]] | row | {"file": document["shards"][row["shard"]]["name"]} for row in index]


def flip(url, *rows):
    for row in rows:
        data = bytearray((url / row["file"]).read_bytes())
        data[row["offset"] + row["size"] // 2] ^= 1
        (url / row["file"]).write_bytes(data)
    return list(rows)


def flip_a_byte(url, rows):
    return flip(url, rows[3])


def cut_short(url, rows):
    with (url / rows[0]["file"]).open("r+b") as file:
        file.truncate(rows[-3]["offset"] + 1000)
    return rows[-3:]


def delete(url, rows):
    (url / rows[0]["file"]).unlink()
    return rows


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("damage", "error", "cause"),
    [(flip_a_byte, DataError, "SHA-256"), (cut_short, DataError, "cut short"), (delete, StorageError, "missing")],
)
def test_damage_in_a_bucket_is_found_by_verify_and_under_both_policies(
    s3, seaweed, copied, corpus, caplog, damage, error, cause
):
    bad = damage(copied, [row for row in rows_of(copied) if row["shard"] == 1])
    url, shard, keys = f"{s3}/{damage.__name__}", bad[0]["file"], {row["key"] for row in bad}
    seaweed.client().pipe({f"{url}/{name}": data for name, data in files(copied).items()})
    named = "|".join(re.escape(f"{row['key']} (from {row['audio']})") for row in bad)

    report = json.loads(run("ttsstream", "verify", url, "--json", code=1).stdout)
    with pytest.raises(error, match=f"{url}/{shard}: .*({named})"):
        list(dataset(url, "raise", retry_seconds=30))
    batches = list(loader := TTSLoader(dataset(url, retry_seconds=30)))

    assert [(entry["name"], cause in entry["cause"]) for entry in report["bad_files"]] == [(shard, True)]
    assert [(e["key"], e["audio"], e["shard"]) for e in report["bad_samples"]] == [
        (r["key"], r["audio"], shard) for r in bad
    ]
    assert sorted(valid_keys(batches)) == sorted(set(corpus.details) - keys)
    assert len(batches) == len(loader)
    assert sorted(re.findall(r"the sample (\S+) .* It is skipped", caplog.text)) == sorted(keys)
    assert loader.stats()["skips"] == len(keys)


def test_verify_passes_sound_data_however_it_suffers_on_the_way(web):
    web.choose = at_random(0.1, ["flip", "short", "error"])

    done = run("ttsstream", "verify", web.endpoint, "--workers", 1)

    assert "240 samples" in done.stdout and "Nothing is damaged" in done.stdout
    assert "240/240" in done.stderr
    assert web.faults.keys() == {"flip", "short", "error"}


def test_verify_sees_what_lies_outside_the_samples(copied, monkeypatch):
    monkeypatch.setenv("TTSSTREAM_RETRY_SECONDS", "5")
    document, [bad] = manifest(copied), flip(copied, rows_of(copied)[-1])
    longer, other_end = (copied / shard["name"] for shard in document["shards"][:2])
    longer.write_bytes(longer.read_bytes() + b"\0")
    other_end.write_bytes(other_end.read_bytes()[:-1] + b"\1")
    (copied / document["catalog"]["name"]).write_bytes(b"PAR1")
    shutil.rmtree(copied / "versions")

    text = run("ttsstream", "verify", copied, code=1).stdout

    assert f"{longer.name}: it is longer" in text and f"{other_end.name}: its SHA-256" in text
    assert "parquet: the table is damaged" in text and f"{document['version']}.json: it is missing" in text
    assert f"row {bad['idx']} " in text and "Bad samples: 1." in text


def test_the_rows_beside_a_skipped_one_stay_as_they_were(copied, corpus):
    expected = next(iter(dataset(corpus.url)))
    flip(copied, *(row for row in rows_of(copied) if row["key"] == expected["keys"][2]))

    batch, kept = next(iter(dataset(copied))), [0, 1, 3, 4, 5, 6, 7]

    assert batch["keys"] == [expected["keys"][i] for i in kept] and batch["valid"].all()
    assert torch.equal(batch["mel"], expected["mel"][kept, :, : batch["mel"].shape[2]])


@pytest.mark.parametrize("shapes", [None, Shapes(max_shapes=3)])
def test_ranks_keep_equal_steps_when_a_whole_batch_is_lost(copied, corpus, shapes):
    options = {
        "batch_size": 4,
        "world_size": 2,
        "on_error": "skip",
        "shapes": shapes,
        "storage": Storage(retry_seconds=5),
    }
    expected = Cluster(corpus.url, **options).batches()
    lost = {*expected[5][1]["keys"], expected[7][0]["keys"][0]}
    flip(copied, *(row for row in rows_of(copied) if row["key"] in lost))

    steps = Cluster(copied, **options).batches()

    assert len(steps) == len(expected)
    assert not steps[5][1]["valid"].any() and not lost & set(steps[5][1]["keys"])
    for step, planned in zip(steps, expected, strict=True):
        assert set(valid_keys(step)) == set(valid_keys(planned)) - lost
        assert not shapes or [batch["attn_prior"].shape for batch in step] == [b["attn_prior"].shape for b in planned]
    assert_same_batches(
        *([step[1] for step in run] for run in (Cluster(copied, num_workers=2, **options).batches(), steps))
    )


def test_the_budget_holds_for_each_epoch(copied):
    flip(copied, *rows_of(copied)[::80])
    loader = TTSLoader(dataset(copied, max_skips=3))

    assert [len(valid_keys(loader)) for _ in range(2)] == [237, 237]
    with pytest.raises(DataError, match=r"the sample .*more than the 2 bad samples.*Storage\.max_skips"):
        list(dataset(copied, max_skips=2))


def test_a_dataset_without_a_good_sample_is_not_skipped(copied):
    shutil.rmtree(copied / "shards")

    with pytest.raises(DataError, match=r"a whole batch is bad, and so is every utterance .* \(32 in all"):
        next(iter(dataset(copied, retry_seconds=0)))


@pytest.mark.parametrize("fault", ["error", "reset", "stall", "denied", "not_found", "error_page", "flip"])
def test_an_outage_is_never_skipped(web, caplog, retry_clock, fault):
    timeout = 0.3 if fault == "stall" else 60
    data = dataset(web.endpoint, retry_seconds=60, timeout_seconds=timeout, read_ahead_bytes=0, connections=1)
    web.choose = on_shards(fault) if fault in ("error", "reset", "stall", "denied") else lambda request: fault
    if fault == "stall":  # each try takes real time, so let the second be the last
        retry_clock.after_pause = lambda: retry_clock.advance(60)

    with pytest.raises(StorageError, match=r"Cannot read \S+/shards/\S+ after \d+ tr(y|ies)"):
        next(iter(data))
    assert "skipped" not in caplog.text


def test_a_folder_that_is_away_for_a_while_loses_nothing(copied, corpus, retry_clock):
    def come_back_late():
        if retry_clock.monotonic() > 10:  # which is after many more answers than it takes to believe one
            with suppress(FileNotFoundError):  # another thread has brought it back
                away.rename(copied)

    data, away = dataset(copied, retry_seconds=30), copied.with_name("away")
    copied.rename(away)
    retry_clock.after_pause = come_back_late

    assert_same_batches(list(data), list(dataset(corpus.url)))


def test_an_unknown_policy_is_named(corpus):
    with pytest.raises(SettingsError, match=r"on_error is 'skipp'. Did you mean 'skip'"):
        dataset(corpus.url, "skipp")


def zero_out(path):
    path.write_bytes(bytes(path.stat().st_size))


@pytest.mark.parametrize("damage", [Path.unlink, zero_out, lambda path: path.write_bytes(b"")])
def test_the_search_for_a_stand_in_does_not_pause_for_each_bad_candidate(copied, retry_clock, monkeypatch, damage):
    monkeypatch.setattr(checked, "STREAK_SECONDS", 3600)  # so that each candidate comes right after the one before
    for shard in manifest(copied)["shards"][:-1]:
        damage(copied / shard["name"])
    storage = Storage(retry_seconds=300, read_ahead_bytes=0, connections=1)

    batch = next(iter(TTSDataset(copied, batch_size=4, shuffle=False, on_error="skip", storage=storage)))

    assert not batch["valid"].any()
    assert len(retry_clock.pauses) == 5  # between the six answers about the first bad read


def test_a_shard_that_was_missing_is_asked_for_once_a_read_and_is_used_when_it_is_back(web, copied, corpus):
    name, data = manifest(copied)["shards"][1]["name"], dataset(web.endpoint, hedge_share=0)
    (copied / name).unlink()
    kept = valid_keys(data)
    web.requests.clear()

    assert valid_keys(data) == kept and len(kept) < 240
    assert set(Counter(each.headers["Range"] for each in web.requests if name in each.path).values()) == {1}
    shutil.copy(corpus.url / name, copied / name)
    assert len(valid_keys(data)) == 240


def test_known_damage_makes_no_sample_bad_that_only_suffered_on_the_way(web, copied):
    flip(copied, *rows_of(copied)[::40])
    web.choose = at_random(0.1, ["short", "not_found"])

    assert len(valid_keys(dataset(web.endpoint, retry_seconds=30))) == 234


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_job_whose_version_was_pruned_is_told_so(few_clips, tmp_path, caplog, on_error):
    convert(few_clips, out=(url := tmp_path / "out"))
    data = dataset(url, on_error, retry_seconds=30)
    convert(few_clips, out=url, flags="--overwrite --set audio.codec=flac")
    run("ttsstream", "prune", url, data.version)

    with pytest.raises(StorageError, match=r"shards/\S+: this job's version has been pruned.*keep_version") as caught:
        list(data)

    assert "store is down" not in f"{caught.value} {caplog.text}" and "skipped" not in caplog.text


def test_a_latest_version_that_lost_its_files_is_not_called_pruned(copied):
    data = dataset(copied, retry_seconds=0.5)
    shutil.rmtree(copied / "shards")
    (copied / manifest(copied)["index"]["name"]).unlink()

    with pytest.raises(StorageError, match="the store is down or the dataset was deleted"):
        list(data)


def test_a_lost_batch_gets_no_skipped_utterance_as_its_filler(copied, corpus):
    options = {"batch_size": 1, "shuffle": False, "on_error": "skip"}
    cheap = {"batch.fields": ["text"]}
    lost, *skipped, sound = (batch["keys"][0] for batch in TTSDataset(corpus.url, overrides=cheap, **options))
    flip(copied, *(row for row in rows_of(copied) if row["key"] == lost))

    batch = next(iter(TTSDataset(copied, overrides=cheap | {"select.skip_keys": skipped}, **options)))

    assert batch["keys"] == [sound]
