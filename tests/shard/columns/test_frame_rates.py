"""An array with a frame rate is cut with its audio, and one that may run along time needs a declaration."""

import numpy as np
import pytest
import soundfile

from tests.helpers import convert, files, manifest
from tests.shard.columns.datasets import QUICK, RATE, make_rows, read_column, tone
from ttsstream import SettingsError, TTSDataset
from ttsstream_shard import convert as convert_rows
from ttsstream_shard import derive

TRIM = QUICK | {"audio.trim_db": 40, "audio.trim_margin": 0}


def first_samples(audio, hop):
    """Return a column whose frames are the samples that they begin with, so that it shows any shift."""
    return np.round(audio[None, ::hop] * 32768).astype(np.int16)


def codes(utterance):
    return first_samples(utterance.audio, 294)  # 75 a second


def sound(number, seconds):
    """Return noise between two silences, in 16 bits."""
    noise = np.random.default_rng(number).integers(-9000, 9000, round(seconds * RATE))
    return (np.pad(noise, (9000 + 777 * number, 7000)) / 32768).astype(np.float32)


def padded_rows(**hops):
    rows = [row | {"audio": sound(n, 0.5 + n / 4)} for n, row in enumerate(make_rows(range(3)))]
    return [row | {name: first_samples(row["audio"], hop) for name, hop in hops.items()} for row in rows]


def assert_lined_up(url, name="codes", hop=294):
    data = TTSDataset(url, split="all", batch_size=1, overrides={"batch.fields": [name]})
    for key in data.catalog["key"].to_pylist():
        utterance = data.utterance(key)
        expected = first_samples(utterance.audio, hop)
        assert utterance[name][:, : expected.shape[1]].tolist() == expected.tolist()
        assert utterance[name].shape[1] - expected.shape[1] in (0, 1)


def declared(url, name="codes"):
    column = manifest(url)["columns"][name]
    return column["frame_rate"], column["is_timeless"]


def test_a_derived_column_is_cut_with_the_segments_of_a_batch(url):
    derive(url, {"codes": codes}, frame_rates={"codes": 75})

    overrides = {"segment.samples": 2940, "batch.fields": ["audio", "codes"]}
    batch = next(iter(TTSDataset(url, batch_size=8, overrides=overrides)))
    assert batch["codes"].tolist() == (batch["audio"][..., ::294] * 32768).round().tolist()


@pytest.mark.parametrize(
    ("given", "expected"), [("75", (75, False)), ("22050/294", (75, False)), ("none", (None, True))]
)
@pytest.mark.parametrize("how", ["derived", "packed"])
def test_a_stored_column_is_declared_by_a_new_manifest_alone(url, how, given, expected):
    if how == "derived":
        derive(url, {"codes": codes})
    else:
        convert_rows(padded_rows(codes=294), url, columns=["codes:npy"], overrides=QUICK, overwrite=True)
    before = files(url)

    convert(url, out=url, flags=f"--frame-rate codes={given}")

    assert declared(url) == expected
    assert {name.partition("/")[0] for name in files(url).keys() - before.keys()} == {"history", "versions"}
    assert "Nothing has changed" in convert(out=url, flags=f"--frame-rate codes={given}").stdout


def test_a_wrong_rate_is_refused_with_the_right_one_and_costs_no_work(url):
    seen = []

    def counting(utterance):
        seen.append(utterance.key)
        return codes(utterance)

    with pytest.raises(SettingsError, match=r"cannot have 50 frames a second: c\d .* --frame-rate codes=75\."):
        derive(url, {"codes": counting}, frame_rates={"codes": 50})
    assert len(seen) < 8
    assert "codes" not in manifest(url)["columns"]

    derive(url, {"codes": counting}, frame_rates={"codes": 75}, keep_work=True)
    assert len(seen) == 8


@pytest.mark.parametrize(
    ("function", "rates", "words"),
    [
        (lambda each: each["mel"], {"x": 75}, "x=22050/256"),
        (lambda each: np.zeros(len(each.audio) // 100), {"x": 75}, "x=220"),
        (lambda each: codes(each).T, {"x": 75}, "transpose"),
        (lambda each: np.zeros(192), {"x": 75}, "x=none"),
        (lambda each: 1.5, {"x": 75}, "only an array"),
        (codes, {"y": 75}, "no column 'y'"),
        (codes, {"x": "fast"}, "Give its frames a second"),
        (codes, {"x": 0}, "Give its frames a second"),
        (codes, 75, "Give a dict"),
    ],
)
def test_a_rate_that_cannot_be_a_stored_columns_is_refused(url, function, rates, words):
    version = derive(url, {"x": function})

    with pytest.raises(SettingsError, match=words):
        derive(url, frame_rates=rates)

    assert manifest(url)["version"] == version


def test_a_packed_columns_wrong_rate_is_refused_at_conversion_and_afterwards(tmp_path):
    options = {"columns": ["codes:npy"], "overrides": QUICK}
    with pytest.raises(SettingsError, match="codes=75"):
        convert_rows(padded_rows(codes=294), tmp_path, frame_rates={"codes": 50}, **options)
    convert_rows(padded_rows(codes=294), tmp_path, **options)

    with pytest.raises(SettingsError, match="codes=75"):
        derive(tmp_path, frame_rates={"codes": 50})


def test_an_update_keeps_the_rate_checks_new_rows_by_it_and_cannot_change_it(tmp_path):
    first, second, _ = padded_rows(codes=294)
    convert_rows([first], tmp_path, columns=["codes:npy"], overrides=TRIM, frame_rates={"codes": 75})
    options = {"columns": ["codes:npy"], "update": True}

    with pytest.raises(SettingsError, match="cannot have 75"):
        convert_rows([second | {"codes": second["codes"][:, ::2]}], tmp_path, **options)
    with pytest.raises(SettingsError, match="cannot change the frame rate"):
        convert_rows([second], tmp_path, frame_rates={"codes": None}, **options)
    convert_rows([second], tmp_path, **options)

    assert declared(tmp_path) == (75, False)
    assert_lined_up(tmp_path)


def test_trimming_cuts_columns_on_a_frame_that_they_share(tmp_path):
    rows, rates = padded_rows(codes=294, coarse=441), {"codes": 75, "coarse": 50}

    convert_rows(rows, tmp_path, columns=["codes:npy", "coarse:npy"], overrides=TRIM, frame_rates=rates)

    assert len(read_column(tmp_path, "codes")["c0"][0]) < rows[0]["codes"].shape[1] - 40
    assert_lined_up(tmp_path, "codes", 294)
    assert_lined_up(tmp_path, "coarse", 441)


def test_a_trimmed_column_at_the_mels_rate_has_the_mels_frames(tmp_path):
    rows = padded_rows(codes=256)

    convert_rows(rows, tmp_path, columns=["codes:npy"], overrides=TRIM, frame_rates={"codes": "22050/256"})

    for batch in TTSDataset(tmp_path, batch_size=1):
        assert batch["codes"].shape[2] == batch["mel"].shape[2]
    assert_lined_up(tmp_path, hop=256)


def test_trimming_is_refused_where_the_columns_share_too_few_frames(tmp_path):
    rows, rates = padded_rows(codes=294, fine=256), {"codes": 75, "fine": 22050 / 256}

    with pytest.raises(SettingsError, match=r"start together only every 1\.71 s"):
        convert_rows(rows, tmp_path, columns=["codes:npy", "fine:npy"], overrides=TRIM, frame_rates=rates)


@pytest.mark.parametrize("how", ["derived", "packed"])
def test_a_repack_that_trims_cuts_a_declared_column_and_refuses_another(tmp_path, how):
    url, trim = tmp_path / "data", "--set audio.trim_db=40"
    convert_rows(padded_rows(codes=294), url, columns=["codes:npy"] if how == "packed" else [], overrides=QUICK)
    if how == "derived":
        derive(url, {"codes": codes})

    for flags in trim, f"{trim} --dry-run":
        assert "--frame-rate codes=75" in convert(url, out=tmp_path / "new", flags=flags, code=2).stderr
    convert(url, out=tmp_path / "new", flags=f"{trim} --frame-rate codes=75")

    assert len(read_column(tmp_path / "new", "codes")["c0"][0]) < len(read_column(url, "codes")["c0"][0]) - 30
    assert_lined_up(tmp_path / "new")


def test_trimming_refuses_an_array_of_one_shape_only_if_the_recordings_are_equally_long(tmp_path):
    unequal = [row | {"voice_print": np.ones(8)} for row in padded_rows()]
    equal = [row | {"audio": np.pad(tone(0, 1 + n), (0, (3 - n) * RATE))} for n, row in enumerate(unequal)]
    options = {"columns": ["voice_print:npy"], "overrides": TRIM}

    convert_rows(unequal, tmp_path / "a", **options)
    with pytest.raises(SettingsError, match="voice_print=none"):
        convert_rows(equal, tmp_path / "b", **options)
    convert_rows(equal, tmp_path / "b", frame_rates={"voice_print": None}, **options)

    assert read_column(tmp_path / "b", "voice_print")["c0"] == [1] * 8


@pytest.fixture
def recording(here):
    """Returns the row of a recording of 3.7 s that has a column for all of it."""
    soundfile.write("talk.wav", audio := sound(0, 3), RATE, "FLOAT")
    return {"audio": "talk.wav", "codes": first_samples(audio, 294)}


def test_cut_divides_a_column_among_the_pieces_without_a_gap(recording):
    options = {"columns": ["codes:npy"], "overrides": QUICK, "no_text": True, "cut": 1}
    with pytest.raises(SettingsError, match="has no frame rate"):
        convert_rows([recording], "out", **options)

    convert_rows([recording], "out", frame_rates={"codes": 75}, **options)

    catalog, pieces = TTSDataset("out", batch_size=1).catalog, read_column("out", "codes")
    assert [code for key in catalog["key"].to_pylist() for code in pieces[key][0]] == recording["codes"][0].tolist()
    assert max(catalog["seconds"].to_pylist()) <= 1
    assert_lined_up("out")


def test_a_segment_takes_its_frames_from_the_recordings_column(recording):
    rows = [recording | {"start": start, "end": 2 * start, "text": "Hi."} for start in (0.505, 1.23)]
    options = {"columns": ["codes:npy"], "overrides": QUICK}
    with pytest.raises(SettingsError, match="has no frame rate"):
        convert_rows(rows, "out", **options)

    version = convert_rows(rows, "out", frame_rates={"codes": 75}, **options).version

    assert_lined_up("out")
    assert convert_rows(rows, "out", columns=["codes:npy"], update=True).version == version


def test_a_segment_may_have_a_column_of_its_own(recording):
    rows = [{"audio": "talk.wav", "start": 0.505, "end": 1.505, "text": "Hi.", "codes": np.arange(75)}]

    convert_rows(rows, "out", columns=["codes:npy"], overrides=QUICK, frame_rates={"codes": 75})

    assert read_column("out", "codes") == {"talk_505ms": list(range(75))}
