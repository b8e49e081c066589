import logging
import re

import pytest

from tests.helpers import valid_keys
from ttsstream import SettingsError, TTSDataset

RATE = 22050


def selected(corpus, select, **options):
    data = TTSDataset(corpus.url, batch_size=64, overrides={"select": select}, **options)
    keys = sorted(valid_keys(data))
    assert data.num_utterances == len(keys)
    return keys


@pytest.mark.parametrize("split", ["train", "val", "test", "all"])
def test_a_split_gives_its_own_utterances(corpus, split):
    assert selected(corpus, {}, split=split) == corpus.keys_where(split=split) != []


@pytest.mark.parametrize(
    ("select", "passes"),
    [
        ({"speakers": ["bass", "soprano"]}, lambda d: d["speaker"] != "alto"),
        ({"exclude_speakers": "bass"}, lambda d: d["speaker"] != "bass"),
        ({"speakers": ["bass-excited"]}, lambda d: (d["speaker"], d["emotion"]) == ("bass", "excited")),
        (
            {"exclude_speakers": ["alto", "bass-excited"]},
            lambda d: d["speaker"] != "alto" and (d["speaker"], d["emotion"]) != ("bass", "excited"),
        ),
        ({"emotions": ["EXCITED"]}, lambda d: d["emotion"] == "excited"),
        ({"exclude_emotions": {"Excited"}}, lambda d: d["emotion"] != "excited"),
        ({"languages": ["de_DE"], "speakers": ["alto"]}, lambda d: (d["language"], d["speaker"]) == ("de_DE", "alto")),
        ({"exclude_languages": ["de_DE"]}, lambda d: d["language"] != "de_DE"),
        ({"corpora": ["en_US"]}, lambda d: d["corpus"] == "en_US"),
        ({"exclude_corpora": ["en_US"]}, lambda d: d["corpus"] != "en_US"),
        ({"min_seconds": 0.4, "max_seconds": 0.9}, lambda d: 0.4 <= d["samples"] / RATE <= 0.9),
        ({"min_tokens": 4, "max_tokens": 9}, lambda d: 4 <= len(d["cleaned"]) <= 9),
    ],
)
def test_a_filter_keeps_what_it_says(corpus, select, passes):
    assert selected(corpus, select) == corpus.keys_where(passes) != corpus.keys_where()


def test_duration_bounds_are_inclusive(corpus):
    key = corpus.keys_where()[0]
    seconds = corpus.details[key]["samples"] / RATE

    assert key in selected(corpus, {"min_seconds": seconds, "max_seconds": seconds})


def test_utterances_are_named_by_key_or_by_listed_path(corpus):
    first, second, *rest = corpus.keys_where()
    names = [first, corpus.details[second]["audio"]]

    assert selected(corpus, {"keys": names}) == [first, second]
    assert selected(corpus, {"exclude_keys": names}) == rest


def test_a_limit_takes_a_fixed_sample_of_what_the_filters_leave(corpus):
    keys = selected(corpus, {"limit": 20, "speakers": ["alto"]})

    assert len(keys) == 20
    assert {(corpus.details[key]["speaker"], corpus.details[key]["corpus"]) for key in keys} == {
        ("alto", "de_DE"),
        ("alto", "en_US"),
    }
    assert selected(corpus, {"limit": 20, "speakers": ["alto"]}, seed=5) == keys


def test_filters_never_renumber_and_are_logged(corpus, caplog):
    with caplog.at_level(logging.INFO, "ttsstream"):
        data = TTSDataset(corpus.url, batch_size=4, overrides={"select.speakers": "soprano", "select.max_seconds": 99})
    total, kept = len(corpus.keys_where()), data.num_utterances

    assert data.speaker_ids == {"alto": 0, "bass": 1, "soprano": 2}
    assert data.accent_ids == {"de_DE": 0, "en_US": 1}
    assert next(iter(data))["speaker_ids"].unique().tolist() == [2]
    assert f"select.speakers left out {total - kept} of {total} utterances" in caplog.text
    assert f"select.max_seconds left out 0 of {kept} utterances" in caplog.text


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ({"speakers": ["Bas"]}, "unknown speaker 'Bas'. Did you mean 'bass'?"),
        ({"exclude_speakers": [7]}, "select.exclude_speakers names the unknown speaker '7'"),
        ({"languages": ["fr"]}, "Choose from 'de_DE', 'en_US'"),
        ({"exclude_keys": ["nobody"]}, "'nobody', which the dataset does not have"),
        ({"speakers": []}, "leave no utterances"),
        ({"keys": []}, "leave no utterances"),
        ({"speakers": ["bass"], "min_seconds": 60}, "Loosen select.min_seconds"),
    ],
)
def test_a_filter_that_is_unknown_or_leaves_nothing_says_so(corpus, select, message):
    with pytest.raises(SettingsError, match=re.escape(message)):
        selected(corpus, select)
