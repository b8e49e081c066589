"""What a dataset was converted to exclude stays excluded, and its filters touch no other dataset."""

import json
from itertools import islice

import pytest

from tests import helpers
from tests.defaults.corpora import column, rows
from tests.helpers import catalog, export, files, run, stored_samples, valid_keys
from ttsstream import SettingsError, Stages, StateError, TTSDataset, TTSLoader
from ttsstream_shard import convert

KEPT, GONE, OTHERS = ["c0", "c1", "c2"], ["x0"], ["o0", "o1"]
FILTERS = {
    "select.speakers": ["ann", "amy"],
    "select.exclude_speakers": ["withdrawn"],
    "select.keys": KEPT,
    "select.exclude_keys": GONE,
    "select.languages": ["en_US"],
    "select.exclude_emotions": ["Sad"],
    "select.at_least": {"score": 3},
    "select.at_most": {"score": 4.5},
    "select.skip_keys": GONE,
}


def filtered(url, key):
    good = rows(3, speaker="ann", score=4)
    good[2]["speaker"] = "amy"
    score = 5 if key == "select.at_most" else 1
    bad = rows(1, "x", speaker="withdrawn", language="de_DE", emotion="sad", score=score)
    convert(bad + good, url, columns=["score:number"], overrides={key: FILTERS[key]})
    return url


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """It would fail every one of those filters."""
    url = tmp_path_factory.mktemp("other")
    convert(rows(2, "o", speaker="withdrawn", language="de_DE", emotion="sad", score=9), url, columns=["score:number"])
    return url


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    return filtered(tmp_path_factory.mktemp("filtered"), "select.exclude_speakers")


def keys(url, **options):
    return sorted(valid_keys(TTSDataset(url, batch_size=2, **options)))


@pytest.mark.parametrize("key", FILTERS)
def test_a_stored_filter_holds_under_a_config_and_in_a_mix_until_it_is_lifted(tmp_path, other, key):
    url = filtered(tmp_path, key)

    assert keys(url) == keys(url, config="f5", layout="f5") == KEPT
    for mix in [url, other], [other, url], {"a": url, "b": other}, {"a": other, "b": url}:
        assert keys(mix) == keys(mix, config="default") == KEPT + OTHERS
        assert keys(mix, overrides={key: None}) == KEPT + OTHERS + GONE


def test_a_filter_at_load_narrows_a_stored_one_of_the_same_key(url, tmp_path):
    (tmp_path / "recipe.yaml").write_text("select: {exclude_speakers: [amy]}")

    assert keys(url, overrides={"select.exclude_speakers": ["amy"]}) == ["c0", "c1"]
    assert keys(url, config=tmp_path / "recipe.yaml") == ["c0", "c1"]
    with pytest.raises(SettingsError, match=r"select\.exclude_speakers of .* left out 1 of 4"):
        keys(url, config="default", overrides={"select.speakers": ["withdrawn"]})


def test_bounds_on_length_belong_to_the_recipe(tmp_path):
    convert(rows(1) + rows(1, "long", seconds=0.6), tmp_path, overrides={"select.max_seconds": 0.5})

    assert keys(tmp_path) == ["c0"]
    assert keys(tmp_path, config="default") == keys(tmp_path, overrides={"select.max_seconds": 1}) == ["c0", "long0"]


def test_a_table_of_ids_need_not_have_an_excluded_speaker(url):
    overrides = {"speakers.ids": {"a/ann": 1, "a/amy": 0}}

    data = TTSDataset({"a": url}, config="default", batch_size=3, overrides=overrides)

    assert sorted(next(iter(data))["speaker_ids"].tolist()) == [0, 1, 1]


def test_a_bound_on_a_mix_needs_the_column_everywhere_or_names_one_dataset(other, tmp_path):
    convert(rows(2, "u", speaker="bob"), tmp_path)
    mix = {"scored": other, "plain": tmp_path}

    with pytest.raises(SettingsError, match=r"lacks, so nothing says.*NAME:score"):
        keys(mix, overrides={"select.at_most": {"score": 5}})
    with pytest.raises(SettingsError, match="Did you mean 'scored:score'"):
        keys(mix, overrides={"select.at_most": {"scord:score": 5}})
    only_mel = {"batch.fields": ["mel"]}
    assert keys(mix, overrides=only_mel | {"select.at_most": {"scored:score": 5}}) == ["u0", "u1"]
    assert keys([tmp_path, other], overrides=only_mel | {"select.at_least": {"1:score": 5}}) == [*OTHERS, "u0", "u1"]


@pytest.mark.parametrize("form", ["filelist", "fastpitch", "nemo", "lhotse", "parquet"])
def test_an_export_holds_nothing_of_an_excluded_speaker(url, tmp_path, form):
    said = export(url, tmp_path / "out", f"--as {form}").stdout
    helpers.convert(tmp_path / "out/sources.yaml", out=tmp_path / "again")

    assert "left out 1 more" in said
    assert [name for name, content in files(tmp_path / "out").items() if b"withdrawn" in content or "x0" in name] == []
    assert len(keys(tmp_path / "again")) == 3


def test_an_export_lifts_a_filter_on_request(url, tmp_path):
    export(url, tmp_path / "out", "--set select.exclude_speakers=null")

    assert (tmp_path / "out/wavs/x0.wav").exists()
    assert "can only lift" in export(url, tmp_path / "other", "--set mel.n_mels=3", code=2).stderr


def test_show_obeys_the_filters(url, tmp_path):
    def show(*arguments, code=0):
        return run("ttsstream", "show", url, *arguments, "--out", tmp_path, "--json", code=code)

    assert json.loads(show("--config", "hifigan").stdout)["utterances"][0]["key"] == "c0"
    assert "select.exclude_speakers to null" in show("x0", "--config", "hifigan", code=2).stderr
    assert json.loads(show("x0", "--set", "select.exclude_speakers=null").stdout)["utterances"][0]["key"] == "x0"


def test_converting_or_updating_under_a_config_keeps_the_filter_and_the_rows(url, tmp_path):
    helpers.convert(url, out=tmp_path, flags="--config nemo")
    convert(rows(1, "new", speaker="withdrawn", score=4), tmp_path, config="nemo", columns="score:number", update=True)

    assert keys(tmp_path) == KEPT
    assert len(catalog(tmp_path)) == 5


@pytest.mark.parametrize("first", [True, False])
def test_a_dataset_among_other_sources_gives_only_what_its_filters_keep(url, other, tmp_path, first):
    helpers.convert(*([url, other] if first else [other, url]), out=tmp_path)

    assert sorted(column(TTSDataset(tmp_path, batch_size=1))) == KEPT + OTHERS


def test_a_state_is_refused_once_a_stored_filter_is_lifted(url):
    saved = TTSLoader(TTSDataset(url, config="default", batch_size=1))
    list(islice(saved, 2))
    lifted = TTSDataset(url, config="default", batch_size=1, overrides={"select.exclude_speakers": None})

    with pytest.raises(StateError, match="other utterances are selected now"):
        TTSLoader(lifted).load_state_dict(saved.state_dict())


def test_another_exclusion_at_conversion_adds_to_the_stored_one(url, tmp_path):
    helpers.convert(url, out=tmp_path, flags="--set select.exclude_speakers=amy")

    assert keys(tmp_path) == ["c0", "c1"]


def test_a_new_name_for_all_speakers_does_not_bring_an_excluded_one_back(url, tmp_path):
    helpers.convert(url, out=tmp_path, flags="--speaker ann")

    assert keys(tmp_path) == KEPT


@pytest.mark.parametrize("key", FILTERS)
def test_a_stream_of_a_datasets_shards_obeys_its_frontends_filters(tmp_path, key):
    stages = Stages(TTSDataset(filtered(tmp_path, key), batch_size=1).frontend)

    items = [stages.featurize({"__key__": name, **sample}) for name, sample in stored_samples(tmp_path).items()]

    assert sorted(item["__key__"] for item in items if item) == KEPT
