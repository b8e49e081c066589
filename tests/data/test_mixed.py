"""Several datasets as one. The oracle is each of them, loaded alone under the same recipe."""

import json
from collections import Counter

import numpy as np
import pytest
import torch

from tests import foreign
from tests.fault_proxy import FaultProxy
from tests.helpers import Cluster, catalog, convert, flat, manifest, run, valid_keys
from ttsstream import DataError, Sampling, SettingsError, StateError, Storage, TTSDataset, TTSLoader
from ttsstream_shard import derive

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(is not valid for this recipe|upsampled|several of the datasets|have no 'dnsmos')"
)


@pytest.fixture(scope="module")
def other(speech, tmp_path_factory):
    """Packed for 16 kHz under another recipe, with new speakers and symbols, and with the keys of `emilia`."""
    folder = tmp_path_factory.mktemp("other")
    foreign.emilia(folder / "tars", [(a, r, f"Ü {text}", f"other {s}") for a, r, text, s in speech[:12]], tars=1)
    flags = "--set audio.sample_rate=16000 --set audio.own_rates=true"
    flags += " --set text.cleaner=lowercase --set text.blanks=true --corpus other"
    convert(folder / "tars/*.tar", out=folder / "data", flags=flags)
    return folder / "data"


def by_idx(data):
    return sorted(data, key=lambda batch: batch["idx"].item())


def test_each_utterance_is_what_its_own_dataset_gives_under_the_first_ones_recipe(corpus, emilia, other):
    urls, options = (
        [corpus.url, emilia.url, other],
        {"batch_size": 1, "split": "all", "overrides": {"select.max_seconds": 1.2}},
    )
    mix = TTSDataset(dict(zip("abc", urls, strict=True)), **options)
    alone = [TTSDataset(url, config="default", **options) for url in urls]

    expected = [(name, data.frontend, batch) for name, data in zip("abc", alone, strict=True) for batch in by_idx(data)]
    speakers = {number: name for name, number in mix.speaker_ids.items()}
    for batch, (name, frontend, own) in zip(by_idx(mix), expected, strict=True):
        assert batch["keys"] == own["keys"] and mix.frontend.decode(batch["text"][0]) == frontend.decode(own["text"][0])
        assert (
            frontend.speaker_ids[speakers[batch["speaker_ids"].item()].removeprefix(f"{name}/")] == own["speaker_ids"]
        )
        for feature in ("mel", "f0", "attn_prior", "speaker_f0_mean", "speaker_energy_std"):
            torch.testing.assert_close(batch[feature], own[feature])
    assert {name for name, _, _ in expected} == {"a", "b", "c"}
    assert (
        mix.frontend.symbols[: len(alone[0].frontend.symbols)] == alone[0].frontend.symbols
        and "Ü" in mix.frontend.symbols
    )
    assert {f"a/{name}": n for name, n in alone[0].speaker_ids.items()}.items() < mix.speaker_ids.items()
    assert set(mix.catalog["corpus"].to_pylist()) == {"a/en_US", "a/de_DE", "b", "c"}


def test_a_speaker_in_two_is_one_speaker_with_a_warning_and_the_figures_of_both(corpus, emilia):
    with pytest.warns(UserWarning, match="The speakers 'alto'.* are in several of the datasets"):
        mix = TTSDataset([corpus.url, emilia.url], batch_size=1)

    assert mix.speaker_ids == TTSDataset(corpus.url, batch_size=1).speaker_ids
    own = [batch for batch in mix if batch["speaker_ids"] == mix.speaker_ids["alto"]]
    log_f0 = torch.cat([batch["f0"][batch["voiced_mask"] > 0] for batch in own]).numpy()
    figures = mix.frontend.statistics["alto"]
    assert (figures.log_f0_mean, figures.log_f0_std) == pytest.approx((log_f0.mean(), log_f0.std()), abs=1e-4)


def test_equal_keys_stay_two_utterances_with_draws_of_their_own(emilia):
    mix = TTSDataset([emilia.url, emilia.url], batch_size=8, config="hifigan", overrides={"segment.samples": 2048})
    key, starts = next(iter(emilia.documents)), {}
    for batch in mix:
        for name, start in zip(batch["keys"], batch["segment_start"].tolist(), strict=True):
            starts.setdefault(name, []).append(start)

    assert {name: len(both) for name, both in starts.items()} == dict.fromkeys(emilia.documents, 2)
    assert sum(first != second for first, second in starts.values()) > 30
    assert [mix.utterance(f"{n}:{key}")["idx"] for n in (0, 1)] == [0, 36]
    with pytest.raises(SettingsError, match="as in 0:KEY"):
        mix.utterance(key)
    assert (
        TTSDataset([emilia.url] * 2, batch_size=8, overrides={"select.exclude_keys": f"1:{key}"}).num_utterances == 71
    )


def test_weights_filters_and_references_work_across_them(corpus, emilia):
    urls = {"big": corpus.url, "small": emilia.url}
    weighted = TTSDataset(urls, batch_size=8, sampling=Sampling(by="corpus", weights={"small": 2}))
    overrides = {"select.at_least": {"small:dnsmos": 3.5}, "reference.fields": ["speaker_ids"]}
    scored = list(TTSDataset(urls, batch_size=8, overrides=overrides))

    assert Counter(valid_keys(weighted)) == dict.fromkeys(corpus.keys_where(), 1) | dict.fromkeys(emilia.documents, 2)
    good = [key for key, each in emilia.documents.items() if each["dnsmos"] >= 3.5]
    assert sorted(valid_keys(scored)) == sorted([*good, *corpus.keys_where()])
    assert all(batch["reference_speaker_ids"].equal(batch["speaker_ids"]) for batch in scored)


def test_a_state_pins_every_version_and_resumes_on_other_ranks(small, own):
    urls = [small, own.url]
    two = Cluster(urls, world_size=2, batch_size=3)
    done, state, keys = two.steps(2), two.state(), sorted([*own.documents, *(entry["key"] for entry in catalog(small))])
    for url in urls:
        (url.parent / "out.txt").write_text(catalog(url)[0]["key"])
        convert(out=url, flags=f"--update --remove {url.parent / 'out.txt'}")

    assert flat(done + Cluster(urls, world_size=3, batch_size=2, state=state).steps()) == keys
    assert TTSDataset(urls, batch_size=1, version=state["version"]).num_utterances == 42
    for wrong, words in (
        (urls[::-1], "other data"),
        (urls[:1], "other data"),
        ({"a": small, "b": own.url}, "other settings"),
    ):
        with pytest.raises(StateError, match=words):
            Cluster(wrong, batch_size=6, state=state)


def test_a_column_comes_if_all_have_it_whether_packed_or_derived(small, own, tmp_path):
    derive(own.url, {"codes": foreign.codes})
    only = {"batch_size": 4, "overrides": {"batch.fields": ["text", "codes"]}}
    with pytest.raises(SettingsError, match=f"6 of the 42 selected utterances lack the column 'codes', in '{small}'"):
        TTSDataset([own.url, small], **only)
    with pytest.warns(UserWarning, match="will have no 'codes'"):
        assert not any({"codes", "dnsmos"} & batch.keys() for batch in TTSDataset([own.url, small], batch_size=1))

    derive(small, {"codes": foreign.codes})
    convert(small, out=tmp_path / "packed")
    mix = TTSDataset([tmp_path / "packed", own.url, small], **only | {"batch_size": 1})
    for batch, place in zip(by_idx(mix), [0] * 6 + [1] * 36 + [2] * 6, strict=True):
        assert np.array_equal(batch["codes"][0], foreign.codes(mix.utterance(f"{place}:{batch['keys'][0]}")))


def test_each_store_gets_its_own_credentials_and_names_its_own_damage(small, corpus):
    with FaultProxy(small) as first, FaultProxy(corpus.url) as second:
        urls, storages = (
            [second.endpoint, first.endpoint],
            [Storage(options={"headers": {"Key": n}}, retry_seconds=0) for n in "21"],
        )
        with pytest.raises(SettingsError, match="a Storage for each"):
            TTSDataset(urls, batch_size=8, storage=storages[0])
        (gone := min((small / "shards").iterdir())).write_bytes(b"x" + gone.read_bytes()[1:])
        with pytest.raises(DataError, match=f"{first.endpoint}/shards/{gone.name}: the sample"):
            list(TTSLoader(TTSDataset(urls, batch_size=8, storage=storages)))

    assert [{request.headers["Key"] for request in server.requests} for server in (first, second)] == [{"1"}, {"2"}]


def test_the_commands_take_several_urls(emilia, other, tmp_path):
    named, key = [f"a={emilia.url}", f"b={other}"], next(iter(emilia.documents))

    info = json.loads(run("ttsstream", "info", *named, "--json").stdout)
    assert info["version"] == f"{manifest(emilia.url)['version']}+{manifest(other)['version']}"
    assert {name: each["utterances"] for name, each in info["corpora"].items()} == {"a": 36, "b": 12}
    assert "48 from 48 selected" in run("ttsstream", "plan", *named, "--batch-size", 4).stdout
    assert run("ttsstream", "verify", emilia.url, other).stdout.count("Nothing is damaged") == 2
    assert "48 utterances" in run("ttsstream", "doctor", *named).stdout
    run("ttsstream", "bench", *named, "--seconds", 0.01, "--batch-size", 2)
    run("ttsstream", "show", *named, key, "--out", tmp_path)
    assert len(list(tmp_path.glob("*.wav"))) == 2


def test_columns_are_known_without_the_first_tar_and_must_be_alike(own, emilia, small):
    (own.tars / "EN-B000000.tar").unlink()
    options = {"batch_size": 8, "on_error": "skip", "storage": Storage(retry_seconds=0)}
    batches = list(TTSDataset([own.url, emilia.url], **options))
    assert len(valid_keys(batches)) == 60 and all("dnsmos" in batch for batch in batches)

    derive(small, {"dnsmos": lambda utterance: "good"})
    with pytest.raises(SettingsError, match=f"'dnsmos' has a single number in {emilia.url} but text in {small}"):
        TTSDataset([emilia.url, small], **options)
