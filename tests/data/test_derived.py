"""Columns, f0, phonemes and statistics that are added to a published dataset, in side shards."""

import shlex
import shutil
import warnings
from functools import partial

import numpy as np
import pytest
import torch
import webdataset

from tests.foreign import codes
from tests.helpers import (
    Cluster,
    assert_same_batches,
    catalog,
    convert,
    derived_columns,
    files,
    flat,
    manifest,
    run,
    valid_keys,
    write_tone,
)
from ttsstream import DataError, DeviceFeatures, Hooks, SettingsError, StateError, Storage, TTSDataset, TTSLoader
from ttsstream_shard import derive

ONLY = {"batch.fields": ["text", "codes"]}


def columns(url, name="codes", **options):
    """Return each utterance's value without its padding."""
    return {
        key: value[tuple(map(slice, shape))].tolist()
        for batch in TTSDataset(url, batch_size=4, split="all", **options)
        for key, value, shape in zip(batch["keys"], batch[name], batch[f"{name}_shape"], strict=True)
    }


def made_by(function, url):
    return columns(url, "made", hooks=Hooks(features={"made": function}))


@pytest.fixture(params=["packed", "in place"])
def either(request):
    return request.getfixturevalue("small") if request.param == "packed" else request.getfixturevalue("own").url


def test_a_column_has_the_functions_values_in_plain_side_shards_and_nothing_is_rewritten(either):
    before, expected = files(either), made_by(codes, either)

    convert(either, out=either, flags="--derive codes=tests.foreign:codes")

    assert columns(either) == columns(either, overrides=ONLY) == expected
    assert {name for name, data in before.items() if files(either)[name] != data} == {"manifest.json"}
    stock = list(
        webdataset.WebDataset([f"pipe:cat {tar}" for tar in either.glob("sides/codes-*")], shardshuffle=False).decode()
    )
    assert {sample["__key__"]: sample["codes.npy"].tolist() for sample in stock} == expected
    assert {sample["codes.npy"].dtype for sample in stock} == {np.dtype("int16")}
    assert "derived     codes (tests.foreign:codes)" in run("ttsstream", "info", either).stdout
    run("ttsstream", "verify", either)


def test_text_and_codes_fetch_no_audio_and_come_in_the_order_of_any_other_fields(copied):
    derive(copied, {"codes": codes})
    wanted = ["text", "codes", "f0", "speaker_ids", "output_lengths"]
    whole, with_f0 = (
        list(TTSDataset(copied, batch_size=8)),
        list(TTSDataset(copied, batch_size=8, overrides={"batch.fields": wanted})),
    )
    for shard in (copied / "shards").iterdir():
        shard.unlink()

    raw = TTSDataset(copied, batch_size=8, overrides=ONLY, features="device")
    for batches in with_f0, list(TTSDataset(copied, batch_size=8, overrides=ONLY)), list(map(DeviceFeatures(raw), raw)):
        assert_same_batches(batches, [{name: batch[name] for name in batches[0]} for batch in whole])
    planned = run(
        "ttsstream", "plan", copied, "--batch-size", 8, "--split", "all", "--set", "batch.fields=[codes]", "--json"
    )
    assert f'"bytes": {sum(len(data) - 1024 for data in files(copied / "sides").values())},' in planned.stdout


def test_batches_are_bucketed_and_budgeted_by_a_columns_length(copied, corpus):
    derive(copied, {"codes": lambda utterance: np.zeros((5 + utterance["idx"] * 37 % 200, 3), np.uint8)})
    options = {"max_frames": 900, "overrides": ONLY | {"batch.length_of": "codes"}}
    batches = list(TTSDataset(copied, **options))

    padded, real = (
        sum(map(count, batches))
        for count in (lambda b: b["codes"][..., 0].numel(), lambda b: b["codes_shape"][:, 0].sum())
    )
    assert max(batch["codes"][..., 0].numel() for batch in batches) <= 900 and real > 0.75 * padded
    assert sorted(valid_keys(batches)) == corpus.keys_where()
    two = Cluster(copied, world_size=2, **options)
    done = two.steps(3)
    assert flat(done + Cluster(copied, world_size=3, state=two.state(), **options).steps()) == corpus.keys_where()
    with pytest.raises(StateError, match="by codes"):
        Cluster(copied, state=two.state(), max_frames=900)
    with pytest.raises(SettingsError, match="'mel', which is neither text nor an array"):
        TTSDataset(copied, batch_size=4, overrides={"batch.length_of": "mel"})


def test_a_function_can_get_lists_of_like_length(one_shard, tmp_path):
    convert(one_shard.url, out=tmp_path, flags="--set audio.codec=wav")
    lists = []

    def on_a_model(utterances):
        lists.append([len(each.audio) for each in utterances])
        return torch.tensor(lists[-1])

    derive(tmp_path, {"samples": on_a_model}, batch_size=32)

    assert list(map(len, lists)) == [32] * 7 + [16] and flat(lists) == [n for each in lists for n in each]
    assert columns(tmp_path, "samples") == {key: each["samples"] for key, each in one_shard.details.items()}
    short = TTSDataset(tmp_path, batch_size=1, split="all", overrides={"select.at_most": {"samples": lists[0][-1]}})
    assert short.num_utterances == sum(n <= lists[0][-1] for n in flat(lists))


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("workers", ["", "--workers 2"])
def test_a_failed_run_goes_on_and_parts_and_workers_give_the_same_bytes(few_clips, tmp_path, workers):
    urls, seen = [tmp_path / name for name in ("whole", "resumed", "parts")], []
    for url in urls:
        convert(few_clips, out=url, flags="--shard-size 60KB")

    def failing_once(utterance):
        seen.append(utterance.key)
        return codes(utterance) if len(seen) != 6 else 1 / 0

    with pytest.raises(SettingsError, match=r"codes failed on .*ZeroDivisionError") as failure:
        derive(urls[1], {"codes": failing_once})
    assert seen[-1] in str(failure.value) and "sides" not in manifest(urls[1])
    derive(urls[1], {"codes": failing_once})
    convert(urls[0], out=urls[0], flags=f"--derive codes=tests.foreign:codes {workers}")
    convert(urls[2], out=urls[2], flags="--derive codes=tests.foreign:codes --part 0/2 --finalize")
    assert "1/2" in convert(out=urls[2], flags="--finalize", code=1).stderr
    derive(urls[2], {"codes": "tests.foreign:codes"}, part=(1, 2))
    convert(out=urls[2], flags="--finalize")

    assert len(seen) < 12 and files(urls[0]) == files(urls[2]) and files(urls[0] / "sides") == files(urls[1] / "sides")


def test_a_part_without_a_shard_is_awaited_and_leaves_nothing_behind(small):
    flags = "--derive codes=tests.foreign:codes --finalize --part"
    count = len(manifest(small)["shards"]) + 1

    said = [convert(small, out=small, flags=f"{flags} {number}/{count}").stdout for number in range(count)]

    assert "Published" in said[-1] and not (small / "work").exists()


def test_the_last_part_fails_if_an_update_has_outdated_an_earlier_one(small):
    def part(number, code=0):
        flags = f"--derive codes=tests.foreign:codes --finalize --part {number}/2"
        return convert(small, out=small, flags=flags, code=code)

    part(0)
    (small.parent / "gone.txt").write_text(catalog(small)[0]["key"])
    convert(out=small, flags=f"--update --remove {small.parent / 'gone.txt'}")

    assert "0/2. Run them" in part(1, code=1).stderr and "Published" in part(0).stdout


def test_what_others_publish_meanwhile_is_kept_and_costs_no_work_twice(small, few_clips):
    seen, path = [], few_clips.read_text().partition("|")[0]

    def slow(utterance):
        seen.append(utterance.key)
        if len(seen) == 1:
            derive(small, {"letters": lambda other: len(other.text)})
            few_clips.write_text(f"{path}|ha ha\n")
            convert(few_clips, out=small, flags="--update")
        return utterance.text.upper()

    derive(small, {"loud": slow})

    data = TTSDataset(small, batch_size=6, overrides={"batch.fields": ["loud", "text_raw"]})
    assert all(batch["loud"] == [text.upper() for text in batch["text_raw"]] for batch in data) and len(seen) < 12
    assert data.catalog["has_letters"].to_pylist() == [False] + [True] * 5


def test_an_update_says_which_rows_lack_a_column_and_only_those_are_filled_in(small, few_clips):
    derive(small, {"codes": codes})
    path, seen = few_clips.read_text().partition("|")[0], []
    write_tone(few_clips.parent / path)
    key = catalog(small)[0]["key"]

    assert (
        "rows lack codes, because they are new or its inputs have changed "
        f"(--update --derive codes=MODULE:FUNCTION fills it in); 1 case: {key}"
        in convert(few_clips, out=small, flags="--update").stdout
    )
    with pytest.raises(
        SettingsError, match=r"1 of the 6 selected utterances lacks the column 'codes'.*--update --derive"
    ):
        columns(small, overrides=ONLY)
    with pytest.warns(UserWarning, match="The batches will have no 'codes'"):
        assert not any("codes" in batch for batch in TTSDataset(small, batch_size=1))
    assert len(columns(small, overrides=ONLY | {"select.exclude_keys": key})) == 5
    assert "is missing for 1 utterance" in convert(small, out=small.parent / "copy", code=2).stderr

    derive(small, {"codes": lambda utterance: seen.append(utterance.key) or codes(utterance)}, update=True)
    convert(small, out=small.parent / "copy")
    assert key in seen
    assert len(seen) == 4  # and three kept rows are compared
    assert columns(small) == columns(small.parent / "copy") == made_by(codes, small)


def test_a_column_is_replaced_and_dropped_and_pruning_takes_only_what_no_version_needs(small):
    before, first = files(small), derive(small, {"codes": codes})
    expected, second = columns(small), derive(small, {"codes": lambda utterance: utterance["codes"] + 1})

    assert columns(small) == {key: (np.array(value) + 1).tolist() for key, value in expected.items()}
    assert columns(small, version=first) == expected
    run("ttsstream", "prune", small, first)
    run("ttsstream", "verify", small)
    convert(small, out=small, flags="--drop codes")
    run("ttsstream", "prune", small, second)
    assert "sides" not in manifest(small)
    assert {
        name for name in files(small).keys() - before.keys() if not name.startswith(("history", "versions"))
    } == set()


@pytest.mark.parametrize("form", ["dict", "folder", "npz"])
def test_ready_made_arrays_are_attached_by_key_without_reading_audio(small, tmp_path, form):
    arrays = {entry["key"]: np.arange(entry["idx"] + 1, dtype=np.uint8) for entry in catalog(small)[1:]}
    (tmp_path / "folder").mkdir()
    np.savez(tmp_path / "npz.npz", **arrays)
    for key, array in arrays.items():
        np.save(tmp_path / "folder" / key, array)
    texts = {batch["keys"][0]: batch["text"].tolist() for batch in TTSDataset(small, batch_size=1)}
    for shard in list((small / "shards").iterdir())[1:]:
        shard.write_bytes(bytes(shard.stat().st_size))

    quick = {"storage": Storage(retry_seconds=0)}
    derive(
        small, {"codes": {"dict": arrays, "folder": tmp_path / "folder", "npz": tmp_path / "npz.npz"}[form]}, **quick
    )

    options = {"overrides": ONLY | {"select.keys": list(arrays)}, **quick}
    assert columns(small, **options) == {key: array.tolist() for key, array in arrays.items()}
    assert all(
        batch["text"].tolist() == texts[batch["keys"][0]] for batch in TTSDataset(small, batch_size=1, **options)
    )


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("config", ["fastpitch", "nemo-44k"])
def test_the_command_that_the_warning_names_stores_what_is_made_afresh(either, config):
    with pytest.warns(UserWarning, match="is not valid for this recipe") as caught:
        afresh = TTSDataset(either, batch_size=4, config=config)
    command = shlex.split(str(caught[0].message).partition("To store that: ")[2])

    assert "Published" in convert(*command[1:2], out=command[3], flags=" ".join(command[4:])).stdout
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "^Clips at [^.]*upsampled[^.]*.$")
        warnings.filterwarnings("error", ".*is not valid for")
        stored = TTSDataset(either, batch_size=4, config=config)

    assert_same_batches(list(stored), list(afresh))
    assert "Nothing has changed" in convert(either, out=either, flags=" ".join(command[4:])).stdout
    run("ttsstream", "verify", either)


def test_a_damaged_entry_is_named_with_its_side_shard(small):
    derive(small, {"codes": codes})
    tar = min((small / "sides").iterdir())
    tar.write_bytes(b"x" + tar.read_bytes()[1:])
    quick = {"batch_size": 2, "storage": Storage(retry_seconds=0)}

    with pytest.raises(DataError, match=f"{tar.name}: the sample .* at byte 0 is damaged"):
        list(TTSDataset(small, **quick))
    assert len(valid_keys(TTSLoader(TTSDataset(small, on_error="skip", **quick)))) == 5


@pytest.mark.parametrize(
    ("wanted", "options", "words"),
    [
        ({"mel": codes}, {}, "'mel' cannot name a column"),
        ({"codes": "no.such:thing"}, {}, "Cannot import no.such:thing"),
        ({"codes": "nowhere"}, {}, "Give a function"),
        (["codes"], {}, "Nothing says how to derive 'codes'"),
        ({"codes": lambda utterance: {}}, {}, "got {} for"),
        ({"codes": lambda utterance: np.zeros([1] * (utterance["idx"] % 2))}, {}, "(axis|number) for .* but .* for"),
        ({"codes": lambda utterance: "\ud800"}, {}, "Give a number, a text"),
        ({"codes": lambda utterances: torch.tensor(1)}, {"batch_size": 2}, "a value for each"),
        ({"codes": lambda utterance: 1}, {"workers": 2}, "cannot be sent to workers"),
        ({"codes": {"other": 1}}, {}, "No utterance got a value"),
        ((), {"drop": "codes"}, "no derived column 'codes'"),
    ],
)
def test_what_cannot_be_derived_is_named_and_publishes_nothing(copied, wanted, options, words):
    version = manifest(copied)["version"]

    with pytest.raises((SettingsError, DataError), match=words):
        derive(copied, wanted, **options)

    assert manifest(copied)["version"] == version


def always(value, utterance):
    return value


def test_only_the_latest_parts_of_a_column_are_published(small):
    for factor, name in (1, "c"), (2, "c"), (5, "d"):
        for part in (0, 2), (1, 2):
            derive(small, {name: partial(always, factor)}, part=part)
    derive(small, ["c"], finalize=True)
    assert set(columns(small, "c").values()) == {2}
    assert derived_columns(small).keys() == {"c", "measures-1"}

    derive(small, {"d": partial(always, 3)})
    with pytest.raises(DataError, match="No part of a derivation waits"):
        derive(small, finalize=True)
    assert set(columns(small, "d").values()) == {3}


@pytest.mark.parametrize("change", ["an argument", "a column that it reads"])
def test_a_resumed_run_keeps_nothing_that_is_outdated(small, change):
    seen = []

    def failing_once(factor, utterance):
        seen.append(utterance.key)
        return factor * utterance["base"] if len(seen) != 6 else 1 / 0

    derive(small, {"base": lambda _: 1})
    with pytest.raises(SettingsError):
        derive(small, {"made": partial(failing_once, 1)})
    derive(small, {"base": lambda _: 1 if change == "an argument" else 2})
    derive(small, {"made": partial(failing_once, 2 if change == "an argument" else 1)})

    assert set(columns(small, "made").values()) == {2}


@pytest.mark.filterwarnings("ignore:.*upsampled")
def test_what_an_update_outdates_is_filled_in_under_its_own_recipe(small, few_clips):
    rate = {"rate": lambda utterance: utterance.sample_rate}
    derive(small, rate | {"f0": None}, overrides={"audio.sample_rate": 16000})
    write_tone(few_clips.parent / few_clips.read_text().partition("|")[0])
    said = convert(few_clips, out=small, flags="--update").stdout
    assert "(--derive f0-1 fills it in)" in said and "statistics-1" not in derived_columns(small)

    with pytest.raises(SettingsError, match=r"rate was derived with .*audio.sample_rate=16000"):
        derive(small, rate, update=True, config="vocos")
    derive(small, rate, update=True)
    convert(small, out=small, flags="--derive f0-1")

    assert set(columns(small, "rate", overrides={"audio.sample_rate": 16000}).values()) == {16000}
    assert {name: side["utterances"] for name, side in derived_columns(small).items()} == dict.fromkeys(
        ["f0-1", "measures-1", "rate", "statistics-1"], 6
    )


def test_a_lost_side_shard_can_be_derived_again(small):
    derive(small, {"codes": codes})
    expected = columns(small)
    min((small / "sides").iterdir()).unlink()

    derive(small, {"codes": codes}, storage=Storage(retry_seconds=0))

    assert columns(small) == expected


def test_an_array_never_goes_to_a_namesake_and_equal_lengths_are_still_lengths(emilia, tmp_path):
    first = emilia.tars / "EN-B000000.tar"
    convert(first, shutil.copy(first, tmp_path / "again.tar"), out=tmp_path / "data", flags="--in-place --config f5")
    keys = list(emilia.documents)[:12]

    derive(tmp_path / "data", {"codes": dict.fromkeys(keys, np.zeros((100, 4), np.int16))})

    overrides = {
        "batch.fields": ["codes"],
        "reference.fields": ["codes"],
        "batch.length_of": "codes",
        "select.keys": keys,
    }
    data = TTSDataset(tmp_path / "data", max_frames=200, overrides=overrides)
    assert derived_columns(tmp_path / "data")["codes"]["utterances"] == 12 and len(data) == 6


def test_one_utterance_has_every_column_and_its_reference_whatever_batches_have(small):
    derive(small, {"codes": codes})
    data = TTSDataset(small, batch_size=6, overrides={"batch.fields": ["mel"], "reference.fields": ["mel"]})
    batch = next(iter(data))

    utterance = data.utterance(batch["keys"][0])

    assert utterance["reference_keys"] == batch["reference_keys"][0] and np.array_equal(
        utterance["codes"], codes(utterance)
    )
