"""Validation is held out: from the train split's audio, from the trainer's log, and from its own prompts."""

from collections import defaultdict

import pytest

from tests import helpers
from tests.defaults.corpora import column, rows, sample, voice, write_clip, write_tar
from tests.helpers import catalog, valid_keys
from tests.train import runs
from ttsstream import Shapes, TTSDataset, TTSLoader
from ttsstream_shard import convert


def splits(url):
    return {row["key"]: row["split"] for row in catalog(url)}


@pytest.mark.parametrize("in_place", ["", "--in-place"])
def test_copies_in_any_format_take_the_first_ones_split_and_other_clips_keep_theirs(tmp_path, in_place):
    originals = [sample(f"a{n}", voice(n)) for n in range(24)]
    copies = [sample(f"b{n}", voice(n), "flac", score=n) for n in range(16)]
    write_tar(tmp_path / "0.tar", originals)
    write_tar(tmp_path / "1.tar", copies)
    flags = f"--val 0.3 --test 0.2 --config hifigan {in_place}"

    helpers.convert(tmp_path / "0.tar", out=tmp_path / "alone", flags=flags)
    said = helpers.convert(tmp_path / "*.tar", out=tmp_path / "both", flags=flags).stdout

    alone = splits(tmp_path / "alone")
    assert set(alone.values()) == {"train", "val", "test"}
    assert splits(tmp_path / "both") == alone | {f"b{n}": alone[f"a{n}"] for n in range(16)}
    assert "were moved to that split" in said
    for split in "train", "val", "test":
        data = TTSDataset(tmp_path / "both", split=split, batch_size=1)
        assert sorted(valid_keys(data)) == sorted(key for key, own in splits(tmp_path / "both").items() if own == split)
        assert {each["audio"].shape[2] == 8192 for each in data} == {split == "train"}  # only train clips are cut


def test_a_clip_that_follows_its_duplicate_out_of_train_is_not_in_the_statistics(tmp_path):
    [held_out] = rows(1, "high", hertz=300, split="val")
    copy = held_out | {"id": "copy", "split": "train"}

    convert([*rows(1, "low", hertz=110), held_out, copy], tmp_path / "out", speaker="anna")

    statistics = TTSDataset(tmp_path / "out", batch_size=1).frontend.statistics
    assert statistics["anna"].f0_mean == pytest.approx(110, abs=3)


def test_what_a_list_holds_out_stays_held_out(tmp_path):
    for name, sound in {"a": 0, "b": 1, "copy": 1}.items():
        write_clip(tmp_path / f"{name}.wav", voice(sound))
    (tmp_path / "train.txt").write_text("a.wav|Say it.\nb.wav|Say it.\n")
    (tmp_path / "val.txt").write_text("copy.wav|Say it so.\n")

    helpers.convert(tmp_path / "train.txt", out=tmp_path / "out", flags=f"--val {tmp_path}/val.txt")

    assert splits(tmp_path / "out") == {"a": "train", "b": "val", "copy": "val"}


def test_an_updates_copy_joins_the_published_clip(tmp_path):
    first = [*rows(1), *rows(1, "v", split="val")]
    convert(first, tmp_path)

    convert([first[0] | {"id": "d0", "split": "val"}, first[1] | {"id": "d1", "split": "train"}], tmp_path, update=True)

    assert splits(tmp_path) == {"c0": "train", "v0": "val", "d0": "train", "d1": "val"}


@pytest.mark.parametrize("order", [1, -1])
def test_a_mix_holds_out_what_any_of_its_datasets_does_whatever_their_recipes(tmp_path, order):
    clips = rows(4, speaker="ann", rate=24000)
    convert([clips[0] | {"split": "val"}, clips[1] | {"split": "test"}, clips[2]], tmp_path / "a")
    convert([clip | {"id": f"copy{n}"} for n, clip in enumerate(clips)], tmp_path / "b", config="default")
    mix = [tmp_path / "a", tmp_path / "b"][::order]

    loaded = {split: TTSDataset(mix, split=split, batch_size=4) for split in ("train", "val", "test")}

    found = {split: sorted(valid_keys(data)) for split, data in loaded.items()}
    assert found == {"train": ["c2", "copy2", "copy3"], "val": ["c0", "copy0"], "test": ["c1", "copy1"]}
    assert column(loaded["val"], "split") == ["val", "val"]


def test_the_trainer_reports_no_validation_loss_without_a_val_split(tmp_path):
    convert(rows(3), tmp_path / "data")

    said = runs.train(tmp_path / "data", tmp_path / "run", "--steps 1")

    assert "no validation loss" in said
    assert runs.rows(tmp_path / "run", "val_mel_loss") == []
    assert len(list(tmp_path.glob("run/alignments/*.png"))) == 1


@pytest.fixture(scope="module")
def prompts(tmp_path_factory):
    """One val clip for ann, two for bob, and for eve one that is listed twice."""
    url, twice = tmp_path_factory.mktemp("prompts"), rows(1, "ev", speaker="eve", split="val")
    train = rows(3, "a", speaker="ann", seconds=0.5) + rows(1, "b", speaker="bob") + rows(1, "e", speaker="eve")
    val = rows(1, "av", speaker="ann", split="val") + rows(2, "bv", speaker="bob", split="val")
    convert([*train, *val, *twice, twice[0] | {"id": "ev1"}], url, overrides={"select.exclude_keys": ["a2"]})
    return url


def references(url, split="val", **overrides):
    found = defaultdict(set)
    loader = TTSLoader(TTSDataset(url, split=split, batch_size=8, overrides={"reference.fields": ["mel"]} | overrides))
    for batch in (batch for _ in range(12) for batch in loader):
        for key, other in zip(batch["keys"], batch["reference_keys"], strict=True):
            found[key].add(other)
    return found


def test_a_val_clip_without_another_recording_there_takes_its_reference_from_train(prompts):
    expected = {"av0": {"a0", "a1"}, "bv0": {"bv1"}, "bv1": {"bv0"}, "ev0": {"e0"}, "ev1": {"e0"}}

    assert references(prompts) == expected
    assert expected.items() <= references(prompts, "all").items()


def test_a_skipped_clip_is_replaced_as_a_reference_by_another(prompts):
    found = references(prompts, **{"select.skip_keys": ["a0", "bv1"]})

    assert (found["av0"], found["bv0"]) == ({"a1"}, {"b0"})


def test_a_reference_from_train_is_treated_as_held_out_and_fits_fixed_shapes(prompts):
    overrides = {"reference.fields": ["audio"], "audio.random_peak_db": [-40, -30], "select.speakers": ["ann"]}

    [batch] = TTSDataset(prompts, split="val", batch_size=1, overrides=overrides, shapes=Shapes(max_shapes=1))

    assert batch["reference_audio_lengths"].item() == 11025
    assert batch["reference_audio"].max() > 0.2
