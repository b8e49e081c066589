"""The speakers lie in tables beside the manifest."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.made_up import made_up_index, publish_made_up
from tests.format.test_stored_format import filled, flip, forge
from tests.helpers import convert, manifest, run
from ttsstream import DataError, TTSDataset, TTSLoader

GIVEN = {"default": {"pitch_mean": 200, "pitch_std": 20, "energy_mean": 1, "energy_std": 2}}


@pytest.fixture
def write(few_clips, tmp_path):
    rows = [line.split("|")[:2] for line in few_clips.read_text().splitlines()]
    (tmp_path / "given.json").write_text(json.dumps(GIVEN))

    def write(name, labels="a|calm a|sad b|calm ç|calm ç|calm d|calm", flags=""):
        few_clips.write_text(
            "".join(f"{a}|{b}|{c}\n" for (a, b), c in zip(rows, labels.split(), strict=False)), "utf-8"
        )
        convert(few_clips, out=tmp_path / name, flags=f"--columns audio,text,speaker,emotion {flags}")
        return tmp_path / name

    return write


def test_the_table_is_as_specified(write):
    url = write("out")
    frontend = TTSDataset(url, batch_size=1).frontend

    rows = pq.read_table(url / manifest(url)["speakers"]["name"]).to_pylist()

    assert manifest(url)["tables"]["speakers"] == {}
    assert {row["name"]: row["id"] for row in rows} == frontend.speaker_ids == {"a": 0, "b": 1, "d": 2, "ç": 3}
    assert [row["f0_mean"] for row in rows] == [frontend.statistics[row["name"]].f0_mean for row in rows]


def test_given_figures_have_a_table_of_their_own(write, tmp_path):
    url = write("out", flags=f"--set speakers.stats={tmp_path}/given.json")
    (tmp_path / "given.json").unlink()

    assert pq.read_table(url / manifest(url)["given"]["name"])["f0_mean"].to_pylist() == [200] * 4
    assert TTSDataset(url, batch_size=1).frontend.statistics["ç"].f0_mean == 200


def test_an_update_adds_speakers_and_a_prune_keeps_the_tables_that_are_used(write):
    url = write("out", "b|calm b|calm")
    old = TTSDataset(url, split="all", batch_size=1)
    write("out", "b|calm b|calm a|calm", "--update")
    middle = manifest(url)
    write("out", "b|calm b|calm a|calm c|sad", "--update")

    run("ttsstream", "prune", url, middle["version"], "--unused")

    new = TTSDataset(url, split="all", batch_size=1)
    assert new.speaker_ids == {"b": 0, "a": 1, "c": 2} and new.frontend.statistics["b"] == old.frontend.statistics["b"]
    assert not (url / middle["speakers"]["name"]).exists() and not (url / middle["speaker_emotions"]["name"]).exists()
    assert run("ttsstream", "verify", url) and len(list(old)) == 2


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (filled("id", -1), {"use_dictionary": False}, "out of range"),
        (filled("f0_std", np.inf), {"use_dictionary": False}, "out of range"),
        (filled("f0_mean", None), {"use_dictionary": False}, "missing"),
        (filled("name", "a"), {"use_dictionary": False}, "comes twice"),
        (filled("name", "a" * 10**6), {}, "far more"),
        (lambda table: table.drop_columns("id"), {}, "lacks the column id"),
        (lambda table: pa.concat_tables([table.slice(0, 0)]), {"use_dictionary": False}, "column speaker"),
    ],
)
def test_a_forged_table_is_refused(write, change, options, message):
    forge(url := write("out"), "speakers", change, **options)

    with pytest.raises(DataError, match=rf"\.parquet: the table is damaged: .*{message}"):
        TTSDataset(url, batch_size=1)


def test_a_loader_reads_the_emotions_table_only_if_it_combines_them(write):
    url = write("out")
    flip(url / manifest(url)["speaker_emotions"]["name"])

    assert TTSDataset(url, batch_size=1).speaker_ids
    with pytest.raises(DataError, match=r"speaker-emotions-\w+\.parquet: the table is damaged"):
        TTSDataset(url, batch_size=1, overrides={"speakers.combine_emotion": True})
    assert "speaker-emotions-" in run("ttsstream", "verify", url, code=1).output


@pytest.mark.slow
def test_thousands_of_speakers_leave_the_manifest_small(tmp_path):
    index = made_up_index(np.full(20_000, 0.1))
    publish_made_up(tmp_path, index, range(19_990, 20_000), speakers=20_000)
    data = TTSDataset(tmp_path, batch_size=1, overrides={"select.speakers": "speaker 0019999"})

    [batch] = TTSLoader(data, num_workers=1, multiprocessing_context="spawn")

    assert (tmp_path / "manifest.json").stat().st_size < 10_000
    assert batch["speaker_ids"].tolist() == [19_999]
    assert batch["speaker_f0_mean"].item() == pytest.approx(data.frontend.statistics["speaker 0019999"].log_f0_mean)
