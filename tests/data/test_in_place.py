"""Somebody's tars, indexed where they lie. The oracle is a packed conversion of the same tars, to 16 bits."""

import gzip
import io
import json
import os
import shlex
import shutil
import tarfile

import numpy as np
import pytest
import torch

from tests import foreign
from tests.fault_proxy import FaultProxy
from tests.helpers import (
    assert_same_batches,
    assert_same_but_for_rounding,
    catalog,
    convert,
    export,
    files,
    manifest,
    rejected,
    run,
    valid_keys,
)
from ttsstream import DataError, DeviceFeatures, SettingsError, Storage, StorageError, TTSDataset, TTSLoader
from ttsstream.format.manifest import Manifest, encode_manifest

pytestmark = pytest.mark.filterwarnings("ignore:.*(is not valid for this recipe|upsampled)")


def one_by_one(url, **options):
    return sorted(TTSDataset(url, batch_size=1, split="all", **options), key=lambda batch: batch["idx"].item())


@pytest.fixture(scope="module")
def motley(speech, tmp_path_factory):
    """Every kind of audio, label and header, and keys that come in both tars."""
    folder, samples = tmp_path_factory.mktemp("motley"), []
    kinds = [
        ("wav", None, 1),
        ("wav", 16000, 2),
        ("flac", 44100, 1),
        ("mp3", 24000, 1),
        ("ogg", 48000, 2),
        ("wav", 24000, 1),
    ]
    for i, ((audio, rate, text, speaker), (kind, new_rate, channels)) in enumerate(
        zip(speech, kinds * 2, strict=False)
    ):
        key = ["a", "deep/" * 30 + "b", "naïve c", "d", "e", "f"][i % 6]
        labels = {"txt": text} if i % 2 else {"json": {"text": text, "speaker": speaker}}
        padded = np.pad(audio, 4000)
        samples.append({"__key__": key, kind: foreign.encoded(padded, rate, kind, new_rate, channels), **labels})
    foreign.write_tar(folder / "part-0.tar", samples[:6])
    foreign.write_tar(folder / "other.tmp", samples[6:])
    with (
        tarfile.open(folder / "other.tmp") as old,
        tarfile.open(folder / "part-1.tar", "w", format=tarfile.GNU_FORMAT) as new,
    ):
        for member in old:
            (link := tarfile.TarInfo(f"link{member.offset}.wav")).type = tarfile.SYMTYPE
            new.addfile(link)
            new.addfile(member, old.extractfile(member))
    return folder / "part-*.tar"


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--config fastpitch --val 0.3",
        "--config vits",
        "--config hifigan --no-text",
        "--set audio.trim_db=40 --set audio.rms_db=-25 --speaker one --language de_DE",
        "--set audio.sample_rate=null",
    ],
)
def test_every_feature_equals_that_of_a_packed_conversion(motley, tmp_path, flags, request):
    if "vits" in flags:
        request.getfixturevalue("espeak")
    flags = f"--speaker unnamed {flags}"
    convert(motley, out=tmp_path / "packed", flags=flags)
    convert(motley, out=tmp_path / "index", flags=f"--in-place {flags}")

    assert catalog(tmp_path / "index") == catalog(tmp_path / "packed") and len(catalog(tmp_path / "index")) == 12
    assert_same_but_for_rounding(one_by_one(tmp_path / "index"), one_by_one(tmp_path / "packed"))
    assert not (tmp_path / "index/shards").exists()
    run("ttsstream", "verify", tmp_path / "index")


@pytest.mark.parametrize("flags", ["--config default", "--set audio.sample_rate=24000"])
def test_another_rate_or_resampler_starts_from_each_clips_own_rate(motley, tmp_path, flags):
    convert(motley, out=tmp_path / "packed", flags="--speaker unnamed --set audio.codec=source")
    convert(motley, out=tmp_path / "index", flags=f"--speaker unnamed --in-place {flags}")

    options = {"config": "f5", "overrides": {"batch.fields": ["mel", "audio"]}}
    assert_same_batches(one_by_one(tmp_path / "index", **options), one_by_one(tmp_path / "packed", **options))


def test_the_cache_the_device_path_and_the_commands_work_on_it(emilia, tmp_path):
    host = list(TTSDataset(emilia.url, batch_size=6))
    raw = TTSDataset(emilia.url, batch_size=6, features="device")
    loader = TTSLoader(TTSDataset(emilia.url, batch_size=6, storage=Storage(cache_dir=tmp_path / "cache")))

    assert_same_batches(list(loader), host)
    assert loader.stats(reset=True)["requests"] and list(loader) and not loader.stats()["requests"]
    for made, expected in zip(map(DeviceFeatures(raw), raw), host, strict=True):
        torch.testing.assert_close(made["mel"], expected["mel"], atol=0.02, rtol=0)
    assert f"in place    {emilia.tars}" in run("ttsstream", "info", emilia.url).stdout
    run("ttsstream", "doctor", emilia.url)
    export(emilia.url, tmp_path / "export")
    convert(tmp_path / "export/sources.yaml", out=tmp_path / "again")
    assert convert(emilia.url, out=tmp_path / "packed")
    assert manifest(tmp_path / "again")["columns"]["dnsmos"]["kind"] == "number"
    assert_same_but_for_rounding(one_by_one(tmp_path / "packed"), one_by_one(emilia.url))


@pytest.mark.parametrize("flags", ["--in-place", ""])
def test_numbers_are_columns_and_filters(emilia, tmp_path, flags):
    convert(emilia.tars / "*.tar", out=tmp_path, flags=f"{flags} --columns dnsmos:number --set f0.track=false")
    bounds = {"select.at_least": {"dnsmos": 3.2}, "select.at_most": {"dnsmos": 3.7}, "batch.fields": ["dnsmos"]}
    data = TTSDataset(tmp_path, batch_size=4, overrides=bounds)

    scores = {key: each["dnsmos"] for key, each in emilia.documents.items() if 3.2 <= each["dnsmos"] <= 3.7}
    found = {key: value for batch in data for key, value in zip(batch["keys"], batch["dnsmos"].tolist(), strict=True)}
    assert (
        found
        == pytest.approx(scores)
        == dict(zip(*data.catalog.select(["key", "dnsmos"]).to_pydict().values(), strict=True))
    )
    with pytest.raises(SettingsError, match=r"'mos', which is no numeric column.*Did you mean 'dnsmos'"):
        TTSDataset(tmp_path, batch_size=4, overrides={"select.at_least": {"mos": 3}})


def test_a_list_has_numbers_too_and_an_update_changes_them(few_clips, tmp_path):
    rows = [line.split("|")[:2] for line in few_clips.read_text().splitlines()]
    few_clips.write_text(
        "".join(f"{a}|{b}|{n}\n" for (a, b), n in zip(rows, [1, "2,5", 3, "high", "nan", 6], strict=True))
    )
    flags = "--columns audio,text,score:number"
    convert(few_clips, out=tmp_path / "data", flags=flags)
    assert [entry["line"] for entry in rejected(tmp_path / "data")] == [4, 5]

    few_clips.write_text(f"{rows[0][0]}|{rows[0][1]}|9\n")
    convert(few_clips, out=tmp_path / "data", flags=f"{flags} --update")
    data = TTSDataset(tmp_path / "data", batch_size=1, overrides={"select.at_least": {"score": 2.5}})
    assert data.catalog["score"].to_pylist() == [9, 2.5, 3, 6]


def test_parts_and_a_resumed_run_give_the_same_version_and_read_each_tar_once(emilia, tmp_path):
    with FaultProxy(emilia.tars) as server:
        tars, flags = f"{server.endpoint}/EN-B{{000000..000002}}.tar", "--in-place --columns dnsmos:number"
        convert(tars, out=tmp_path / "whole", flags=flags)
        assert server.bytes_sent == sum(map(len, files(emilia.tars).values()))

        for out in ("parts", "resumed"):
            convert(tars, out=tmp_path / out, flags=f"{flags} --part 0/2")
        assert "1/2" in convert(out=tmp_path / "parts", flags="--finalize", code=1).stderr
        convert(tars, out=tmp_path / "parts", flags=f"{flags} --part 1/2")
        assert "Resuming: 2 of 3" in convert(tars, out=tmp_path / "resumed", flags=flags).stderr
    convert(out=tmp_path / "parts", flags="--finalize")

    assert files(tmp_path / "whole") == files(tmp_path / "parts") == files(tmp_path / "resumed")


def test_an_update_reads_only_new_and_changed_tars(own, speech):
    before, old = catalog(own.url), own.tars / "EN-B000000.tar"
    content, status = old.read_bytes(), old.stat()
    old.write_bytes(bytes(len(content)))  # so that reading it would show
    os.utime(old, ns=(status.st_atime_ns, status.st_mtime_ns))
    added = foreign.emilia(own.tars, speech[:4], tars=1, first=3) | foreign.emilia(
        own.tars, speech[:5], tars=1, first=2
    )

    done = convert(own.tars / "*.tar", out=own.url, flags="--update")
    old.write_bytes(content)

    assert "1 tar is new, 1 changed, 0 moved" in done.stderr and catalog(own.url)[:24] == before[:24]
    assert sorted(valid_keys(TTSDataset(own.url, batch_size=5))) == sorted([*list(own.documents)[:24], *added])
    assert "Nothing has changed" in convert(own.tars / "*.tar", out=own.url, flags="--update --in-place").stdout
    (own.tars / "out.txt").write_text(before[0]["key"])
    convert(out=own.url, flags=f"--update --remove {own.tars / 'out.txt'}")
    assert catalog(own.url)[0] == before[1] and run("ttsstream", "verify", own.url)


def test_pruning_and_overwriting_leave_the_tars_alone_even_in_the_datasets_own_folder(emilia, tmp_path):
    (tmp_path / "shards").mkdir()
    tar = shutil.copy(emilia.tars / "EN-B000000.tar", tmp_path / "shards/000000-0123456789abcdef.tar")
    assert "prune would delete" in convert(tar, out=tmp_path, flags="--in-place", code=2).stderr
    tar = tar.rename(tmp_path / "shards/000000.tar")
    convert(tar, out=tmp_path, flags="--in-place")
    first = manifest(tmp_path)["version"]
    run("ttsstream", "prune", tmp_path, "--unused")
    convert(emilia.tars / "EN-B000001.tar", out=tmp_path, flags="--in-place --overwrite")
    run("ttsstream", "prune", tmp_path, first, "--unused")
    run("ttsstream", "prune", tmp_path, "--unused")

    assert tar.read_bytes() == (emilia.tars / "EN-B000000.tar").read_bytes() and len(files(tmp_path / "sides")) == 1


def test_a_tar_that_changed_or_vanished_is_named_as_that(own):
    quick = {"batch_size": 4, "storage": Storage(retry_seconds=0)}
    changed, gone = own.tars / "EN-B000000.tar", own.tars / "EN-B000001.tar"
    changed.write_bytes(bytes(512) + changed.read_bytes())
    with pytest.raises(DataError, match=r"EN-B000000.tar: the tar has changed since it was indexed"):
        list(TTSDataset(own.url, **quick))
    gone.unlink()
    with pytest.raises(StorageError, match=r"EN-B000001.tar: the tar has vanished since it was indexed.*mirrors"):
        list(TTSDataset(own.url, overrides={"select.keys": list(own.documents)[12:24]}, **quick))

    assert sorted(valid_keys(TTSDataset(own.url, on_error="skip", **quick))) == list(own.documents)[24:]


def test_tars_can_be_mirrored_or_moved_without_indexing_again(own, tmp_path, monkeypatch):
    expected, moved = list(TTSDataset(own.url, batch_size=6)), own.tars.rename(tmp_path / "moved")

    assert_same_batches(list(TTSDataset(own.url, batch_size=6, storage=Storage(mirrors={own.tars: moved}))), expected)
    with monkeypatch.context() as patch:
        patch.setenv("TTSSTREAM_MIRRORS", f"{own.tars}={moved}")
        run("ttsstream", "verify", own.url)
    assert "0 tars are new, 0 changed, 3 moved" in convert(moved / "*.tar", out=own.url, flags="--update").stderr
    assert_same_batches(list(TTSDataset(own.url, batch_size=6)), expected)


def pointed_at(url, root=None, name=None):
    document = manifest(url)
    document["sources"][0]["root"] = root or document["sources"][0]["root"]
    stored = Manifest.model_validate(document)
    shards = [stored.shards[0].model_copy(update={"name": name or stored.shards[0].name}), *stored.shards[1:]]
    (url / "manifest.json").write_bytes(encode_manifest(stored.model_copy(update={"shards": tuple(shards)})))
    shutil.rmtree(url / "history", ignore_errors=True)


def test_a_remote_dataset_reads_no_local_file_and_sends_its_credentials_nowhere_else(own):
    secret = {"options": {"headers": {"Authorization": "Bearer sesame"}}}
    with FaultProxy(own.url) as home, FaultProxy(own.tars) as other:
        for root in (str(own.tars), f"file://{own.tars}", f"simplecache::file://{own.tars}"):
            pointed_at(own.url, root)
            with pytest.raises(SettingsError, match="only you can choose that place"):
                TTSDataset(home.endpoint, batch_size=6)
        pointed_at(own.url, other.endpoint)
        for url in (home.endpoint, own.url):
            assert len(list(TTSDataset(url, batch_size=6, storage=Storage(**secret)))) == 6
        assert "sesame" in str(home.requests[-1]) and "sesame" not in str(other.requests)
        pointed_at(own.url, name="../index/manifest.json")
        with pytest.raises(DataError, match="no shard's name"):
            TTSDataset(home.endpoint, batch_size=6)


def test_bare_tars_are_answered_with_a_command_that_works(emilia, tmp_path):
    for url in (emilia.tars, emilia.tars / "*.tar", emilia.tars / "EN-B000000.tar"):
        with pytest.raises(StorageError, match=r"ttsstream-shard \S+tar'? --out URL --in-place"):
            TTSDataset(url, batch_size=4)
    advice = convert(emilia.tars, out=tmp_path, code=1).stderr.partition("ttsstream-shard ")[2]

    assert "tars        3" in convert(shlex.split(advice)[0], out=tmp_path, flags="--in-place --dry-run").stdout


@pytest.mark.parametrize("name", ["a.tar.gz", "a.tar"])
def test_a_compressed_tar_is_refused_with_the_way_out(emilia, tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress((emilia.tars / "EN-B000000.tar").read_bytes()))

    done = convert(tmp_path / name, out=tmp_path / "out", flags="--in-place", code=2 if "gz" in name else 1)

    assert "is compressed" in done.stderr and "Decompress it, or leave --in-place out" in done.stderr


def test_a_bad_sample_is_a_rejected_row(speech, tmp_path):
    audio, rate, text, _ = speech[0]
    wav, labels = foreign.encoded(audio, rate, "WAV"), json.dumps({"text": text, "mos": 4}).encode()
    members = {"a.wav": wav, "a.json": labels, "b.wav": wav[:999], "b.json": labels, "c.json": labels, "d.wav": wav}
    members |= {"e.wav": wav, "e.json": b'{"text": "ha"}', "f.mic1.wav": wav, "f.mic2.wav": wav, "f.json": labels}
    members |= {"g.1.wav": wav, "g.1.json": labels, "g.2.wav": wav, "g.2.json": labels}
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name, content in members.items():
            (header := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(header, io.BytesIO(content))

    convert(tmp_path / "a.tar", out=tmp_path / "strict", flags="--in-place --columns mos:number --strict", code=1)
    convert(tmp_path / "a.tar", out=tmp_path / "data", flags="--in-place --columns mos:number")

    reasons = ["cut short", "missing audio", "malformed row", "malformed row", "overlapping members"]
    assert [entry["reason"] for entry in rejected(tmp_path / "data")] == reasons
    assert sorted(valid_keys(TTSDataset(tmp_path / "data", batch_size=2))) == ["a", "f_mic1", "g_1", "g_2"]


def test_removed_rows_stay_out_when_their_tar_is_indexed_again_and_a_copy_changes_nothing(own, speech, tmp_path):
    first, second, *_ = own.documents
    for key, count in (first, 12), (second, 14):
        (tmp_path / "out.txt").write_text(key)
        keys = foreign.emilia(own.tars, speech[:count], tars=1).keys()
        convert(own.tars / "*.tar", out=own.url, flags=f"--update --remove {tmp_path / 'out.txt'}")

    assert {entry["key"] for entry in catalog(own.url)} == {*own.documents, *keys} - {first, second}
    copy = shutil.copytree(own.tars, tmp_path / "copy")
    assert "Nothing has changed" in convert(own.tars / "*.tar", copy / "*.tar", out=own.url, flags="--update").stdout


def test_val_in_an_update_moves_a_known_tars_rows(own):
    convert(out=own.url, flags=f"--update --val {own.tars}/*1.tar")

    assert [entry["key"] for entry in catalog(own.url) if entry["split"] == "val"] == list(own.documents)[12:24]
