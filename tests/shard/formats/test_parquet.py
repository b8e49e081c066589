"""Parquet and audio folders as Hugging Face has them."""

import io
import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from tests.helpers import export, rejected, stored_samples
from tests.shard.corpora import OUT, TEXTS, encoded, rows_in, take, write_files

SPEAKERS = {"info": {"features": {"speaker_id": {"names": ["ana", "ben"], "_type": "ClassLabel"}}}}
EXPECTED = [(0, TEXTS[0], "ana", "train"), (1, TEXTS[1], "ben", "train"), (2, TEXTS[2], "ana", "val")]


def write_parquet(path, numbers, **columns):
    sounds = [{"bytes": encoded(number, "FLAC"), "path": f"{number}.flac"} for number in numbers]
    table = {"audio": sounds, "Sentence": [TEXTS[n] for n in numbers], "speaker_id": [n % 2 for n in numbers]}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table | columns, metadata={"huggingface": json.dumps(SPEAKERS)}), path, row_group_size=1)


@pytest.mark.parametrize("sources", [["talks"], ["talks/data/*.parquet"]])
def test_its_files_give_the_audio_the_names_of_classes_and_the_splits(here, sources):
    write_parquet("talks/data/train-00000-of-00001.parquet", [0, 1], votes=[1, 2])
    write_parquet("talks/data/validation-00000-of-00001.parquet", [2], votes=[1])

    summary = take(*sources, flags="--strict").stdout

    assert rows_in("text", "speaker", "split") == EXPECTED
    assert rows_in("key", "corpus")[0] == (0, "0", "talks")
    assert "named columns were not used" in summary and "'votes'" in summary


def test_times_cut_a_recording_but_not_a_clip_that_is_cut_already(here):
    write_parquet("a.parquet", [3, 1], begin_time=[0.1, 100.0], end_time=[0.9, 100.85])

    take("a.parquet", flags="--strict")

    assert rows_in("key") == [(0, "3_100ms"), (1, "1")]


def test_an_audio_folder_may_list_its_files_in_parquet(here):
    write_files(here, {"ds/test/x/a.wav": 1, "ds/train/a.wav": 0})
    for split, name in ("train", "a.wav"), ("test", "x/a.wav"):
        pq.write_table(pa.table({"file_name": [name], "text": [split]}), f"ds/{split}/metadata.parquet")

    take("ds", flags="--strict")

    assert rows_in("text", "split", "speaker") == [(0, "train", "train", "ds"), (1, "test", "test", "ds")]


def test_a_bad_cell_rejects_its_row_and_clips_of_one_name_get_keys_of_their_own(here):
    sounds = [encoded(0), b"no audio", None, encoded(3)]
    write_parquet("a.parquet", range(4), audio=[sound and {"bytes": sound, "path": "x.wav"} for sound in sounds])

    take("a.parquet")

    assert [row["reason"] for row in rejected(OUT)] == ["unreadable audio", "missing audio"]
    assert [(number, len(key)) for number, key in rows_in("key")] == [(0, 1), (3, 18)]


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: data[:4] + bytes(200) + data[204:]])
def test_a_damaged_file_is_named(here, damage):
    write_parquet(path := Path("a.parquet"), [0])
    path.write_bytes(damage(path.read_bytes()))

    assert "a.parquet is cut short or damaged" in take(path, code=1).stderr


@pytest.mark.slow
def test_a_small_file_that_unpacks_to_a_huge_one_is_refused_by_its_footer(here):
    pq.write_table(
        pa.table({"audio": [bytes(2**29)], "text": ["A."]}), "a.parquet", compression="zstd", write_statistics=False
    )

    assert "bytes for 1 row, over the limit" in take("a.parquet", code=1).stderr


def test_an_export_converts_again_with_its_keys_splits_and_columns(here):
    codes = [np.arange(6, dtype=np.int16).reshape(2, 3).tolist()] * 2
    write_parquet(
        "a.parquet", [0, 1], split=["train", "dev"], mos=[3.5, 4], codes=pa.array(codes, pa.list_(pa.list_(pa.int16())))
    )
    take("a.parquet", flags="--columns mos:number,codes:npy")
    before, samples = rows_in("key", "text", "speaker", "split", "corpus"), stored_samples(OUT)

    export(OUT, "exported", "--as parquet")
    take("exported/sources.yaml", flags="--strict")

    assert rows_in("key", "text", "speaker", "split", "corpus") == before and before[1][4] == "val"
    for key, sample in stored_samples(OUT).items():
        assert all(sample[field] == samples[key][field] for field in sample if field != "json")
        assert json.loads(sample["json"])["extras"] == json.loads(samples[key]["json"])["extras"]


@pytest.mark.slow
def test_what_datasets_writes_converts_and_it_opens_our_export(here, monkeypatch):
    python = Path(sys.executable) if find_spec("datasets") else Path(sys.prefix).parent / ".tools/peers/bin/python"
    if not python.exists():
        pytest.skip("needs the package datasets, which `make peers` installs")
    for name, value in {
        "HF_HOME": str(here.absolute() / "hf"),
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_OFFLINE": "1",
    }.items():
        monkeypatch.setenv(name, value)

    def run(program):
        done = subprocess.run([python, "-c", f"from datasets import *\n{program}"], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    write_files(here, {f"{number}.wav": number for number in range(3)})
    run(f"""
for split, numbers in ("train", [0, 1]), ("validation", [2]):
    rows = [dict(audio=open(f"{{n}}.wav", "rb").read(), text={TEXTS!a}[n], speaker=n % 2) for n in numbers]
    data = Dataset.from_list(rows).cast_column("audio", Audio(decode=False))
    data.cast_column("speaker", ClassLabel(names=["ana", "ben"])).to_parquet(f"talks/data/{{split}}-00000.parquet")
""")

    take("talks", flags="--strict")
    export(OUT, "exported", "--as parquet")

    assert rows_in("text", "speaker", "split") == EXPECTED
    opened = run(
        'for k, v in load_dataset("exported").items(): print(k, type(v.features["audio"]).__name__, *v["speaker"])'
    )
    assert opened.splitlines() == ["train Audio ana ben", "validation Audio ana"]


def _hub_copy(numbers):
    """The Hub's copy of a WebDataset."""
    labels = [{"text": f" {TEXTS[n]}", "speaker": f"s{n}", "wav": f"gone/{n}.mp3", "dnsmos": n / 2} for n in numbers]
    sounds = [{"bytes": encoded(number, "FLAC"), "path": f"u{number}.flac"} for number in numbers]
    return {"json": labels, "flac": sounds, "__key__": [f"u{n}" for n in numbers], "__url__": ["a.tar"] * len(numbers)}


def _plain(numbers):
    return {"text": [TEXTS[n] for n in numbers], "spk": [f"s{n}" for n in numbers], "dnsmos": [n / 2 for n in numbers]}


LAYOUTS = {
    "the Hub's copy of a WebDataset": _hub_copy,
    "that with a txt": lambda numbers: (
        _hub_copy(numbers)
        | {"txt": [TEXTS[n] for n in numbers], "json": [{"speaker": f"s{n}", "dnsmos": n / 2} for n in numbers]}
    ),
    "flattened": lambda numbers: (
        _plain(numbers) | {"audio.bytes": list(map(encoded, numbers)), "audio.path": [f"u{n}.wav" for n in numbers]}
    ),
    "CosyVoice": lambda numbers: (
        _plain(numbers) | {"wav": [f"/u{n}.wav" for n in numbers], "audio_data": list(map(encoded, numbers))}
    ),
    "paths": lambda numbers: _plain(numbers) | {"audio": [f"u{n}.wav" for n in numbers]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("write", [pq.write_table, feather.write_feather], ids=["parquet", "arrow"])
def test_the_audio_the_labels_and_inline_codes_are_found_in_each_usual_layout(here, layout, write):
    codes = [[list(range(4 + number))] * 2 for number in range(3)]
    write(pa.table(LAYOUTS[layout](range(3)) | {"codes": codes}), "table")
    if layout == "paths":
        write_files(here, {f"u{number}.wav": number for number in range(3)})

    take("table", flags="--strict --columns mos:number=dnsmos,codes:npy")

    assert rows_in("key", "text", "speaker") == [(n, f"u{n}", TEXTS[n], f"s{n}") for n in range(3)]
    assert json.loads(stored_samples(OUT)["u1"]["json"])["extras"] == {"mos": 0.5}
    assert np.load(io.BytesIO(stored_samples(OUT)["u2"]["codes.npy"])).tolist() == codes[2]


def test_a_file_without_a_known_text_column_gets_one_error_that_offers_its_columns(here):
    pq.write_table(pa.table({"audio": [encoded(0)], "said": ["One"]}), "a.parquet")

    said = take("a.parquet", code=1).stderr

    assert "a.parquet has no text by a name that we know among 'said'" in said
