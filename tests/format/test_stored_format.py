"""The files, as other programs see them, and as the loader sees damaged ones."""

import hashlib
import json
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset
import xxhash

from tests.helpers import manifest, stored_ids
from ttsstream import DataError, Storage, StorageError, TTSDataset


def table(corpus, name):
    return pq.read_table(corpus.url / manifest(corpus.url)[name]["name"]).to_pylist()


def shard_paths(url):
    return [url / shard["name"] for shard in manifest(url)["shards"]]


@pytest.mark.parametrize(("name", "audio"), [("corpus", "wav"), ("one_shard", "flac"), ("ljspeech", "wav")])
def test_stock_webdataset_and_tar_read_every_sample(request, name, audio):
    corpus = request.getfixturevalue(name)
    paths, catalog = shard_paths(corpus.url), {row["key"]: row for row in table(corpus, "catalog")}

    samples = list(webdataset.WebDataset(list(map(str, paths)), shardshuffle=False).decode())
    listings = [subprocess.run(["tar", "-tf", path], capture_output=True, text=True, check=True) for path in paths]

    assert sorted(sample["__key__"] for sample in samples) == sorted(catalog)
    for sample in samples:
        entry = catalog[sample["__key__"]]
        assert sample["json"]["source_checksum"] == entry["source_checksum"]
        assert (sample["txt"], sample["json"]["speaker"]) == (entry["text"], entry["speaker"])
        assert sample["f0.npy"].shape == (2, 1 + round(entry["seconds"] * 22050) // 256)
        assert sample[audio][:4] in (b"RIFF", b"fLaC")
    assert [name for listing in listings for name in listing.stdout.split()] == [
        f"{sample['__key__']}.{field}" for sample in samples for field in ("f0.npy", "json", "txt", audio)
    ]
    assert not any(listing.stderr for listing in listings)


def test_the_manifest_and_the_index_are_as_specified(corpus):
    document, by_idx = manifest(corpus.url), {entry["idx"]: entry for entry in corpus.details.values()}
    shards, version = [path.read_bytes() for path in shard_paths(corpus.url)], document.pop("version")

    assert version == version_hash(document)
    assert (corpus.url / f"versions/{version}.json").read_bytes() == (corpus.url / "manifest.json").read_bytes()
    for entry in [*document["shards"], document["index"], document["catalog"]]:
        data = (corpus.url / entry["name"]).read_bytes()
        assert (len(data), hashlib.sha256(data).hexdigest()) == (entry["bytes"], entry["sha256"])
    index, ids = table(corpus, "index"), stored_ids(corpus.url)
    assert sorted(row["idx"] for row in index) == list(range(240))
    for row in index:
        entry, data = by_idx[row["idx"]], shards[row["shard"]][row["offset"] : row["offset"] + row["size"]]
        assert xxhash.xxh3_64_intdigest(data) == row["checksum"]
        assert (row["samples"], row["tokens"]) == (entry["samples"], len(entry["cleaned"]))
        assert ["train", "val", "test"][row["split"]] == entry["split"]
        for column, names in {
            "speaker": "speakers",
            "emotion": "emotions",
            "language": "languages",
            "corpus": "corpora",
        }.items():
            assert row[column] == ids[names][entry[column]]


def test_a_shard_keeps_splits_apart_in_shuffled_groups_of_like_length(one_shard):
    index = table(one_shard, "index")
    lengths = np.array([row["samples"] for row in index if row["split"] == 0])
    jumps = np.diff(np.argsort(np.argsort(lengths, kind="stable"))) != 1

    assert [row["split"] for row in index] == sorted(row["split"] for row in index)
    assert 2 <= jumps.sum() <= len(lengths) / 32


def flip(path, at=700):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def version_hash(document):
    content = {name: value for name, value in document.items() if name != "version"}
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:16]


def edit(url, rehash=False, **changes):
    document = manifest(url) | changes
    (url / "manifest.json").write_text(json.dumps(document | ({"version": version_hash(document)} if rehash else {})))


@pytest.mark.parametrize(
    ("damage", "error", "message"),
    [
        (
            lambda url: flip(shard_paths(url)[1]),
            DataError,
            r"000001-\w+\.tar: the sample wavs_\w+ \(from wavs/.*checksum",
        ),
        (lambda url: shard_paths(url)[1].write_bytes(b"x" * 99), DataError, r"000001-.*only \d+ of its"),
        (lambda url: shard_paths(url)[1].unlink(), StorageError, r"000001-\w+\.tar: it does not exist"),
        (lambda url: flip(next(url.glob("index-*"))), DataError, r"index-\w+\.parquet: the table is damaged"),
        (lambda url: (url / "manifest.json").unlink(), StorageError, "There is no dataset at"),
        (lambda url: (url / "manifest.json").write_text("{"), DataError, "not JSON"),
        (lambda url: (url / "manifest.json").write_text("[]"), DataError, "not a ttsstream manifest"),
        (lambda url: edit(url, format_version=4, novelty=1), DataError, "format version 4.*Upgrade"),
        (lambda url: edit(url, True, recipe={"audio": {"novelty": 1}}), DataError, "audio.novelty.*upgrade"),
        (lambda url: edit(url, provenance={}), DataError, "does not match its version hash"),
        (
            lambda url: edit(url, True, index={"name": "../x.parquet", "bytes": 1, "sha256": ""}),
            DataError,
            "index.name",
        ),
    ],
)
def test_damage_is_an_error_that_names_the_place(copied, retry_clock, damage, error, message):
    damage(copied)

    with pytest.raises(error, match=message):
        list(TTSDataset(copied, split="all", batch_size=16, storage=Storage(retry_seconds=5)))


def forge(url, name, change, **options):
    """Replace a table as somebody would who also mends the hashes."""
    path = url / manifest(url)[name]["name"]
    pq.write_table(change(pq.read_table(path)), path, compression="zstd", **options)
    entry = {"name": path.name, "bytes": path.stat().st_size, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    edit(url, True, **{name: entry})


def filled(column, value):
    def change(table):
        field = table.field(column)
        return table.set_column(
            table.column_names.index(column), field, pa.repeat(pa.scalar(value, field.type), len(table))
        )

    return change


@pytest.mark.parametrize(
    ("name", "change", "options", "message"),
    [
        ("index", filled("size", 2**31 - 1), {}, "column size"),
        ("index", filled("size", 0), {}, "column size"),
        ("index", filled("samples", 2**31 - 1), {}, "column samples"),
        ("index", filled("tokens", 10**8), {}, "too small for a sample and its text"),
        ("index", filled("shard", 1000), {}, "column shard"),
        ("index", filled("speaker", None), {}, "column speaker"),
        ("index", filled("offset", 0), {}, "samples overlap"),
        ("index", lambda table: pa.concat_tables([table] * 1000), {}, "claims 240,000 rows"),
        ("index", lambda table: table.drop_columns("checksum"), {}, "lacks the column checksum"),
        ("catalog", filled("key", "../../outside"), {}, "no plain name"),
        ("catalog", filled("audio", "x" * 400_000), {}, "unpacks to far more"),
        ("catalog", filled("audio", "x" * 400_000), {"use_dictionary": False}, "unpacks to far more"),
    ],
)
def test_a_forged_table_is_refused(copied, corpus, name, change, options, message):
    forge(copied, name, change, **options)

    with pytest.raises(DataError, match=rf"{name}-\w+\.parquet: the table is damaged: .*{message}"):
        TTSDataset(copied, batch_size=4, overrides={"select.exclude_keys": corpus.keys_where()[:1]})


def test_sizes_in_a_manifest_are_not_allocated_on_its_word(copied):
    edit(copied, True, index=manifest(copied)["index"] | {"bytes": 10**400})

    assert TTSDataset(copied, split="all", batch_size=4).num_utterances == 240
