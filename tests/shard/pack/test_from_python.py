"""`ttsstream_shard.convert`."""

import doctest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.helpers import rejected
from tests.shard.corpora import OUT, RATE, encoded, rows_in, samples, write_clip
from ttsstream import DataError, SettingsError, TTSDataset
from ttsstream_shard import api, convert

QUICK = {"overrides": {"f0.track": False}}


def every_kind():
    decoded = SimpleNamespace(data=torch.tensor(samples(7))[None], sample_rate=RATE)
    return [
        {"audio": write_clip(Path("a.wav"), 0)},
        {"audio": encoded(1, "FLAC")},
        {"audio": samples(2).astype(np.float64), "sample_rate": np.int64(RATE)},
        {"audio": (samples(3) * 32768).astype(np.int16), "sample_rate": RATE},
        {"audio": torch.tensor(samples(4)).expand(2, -1), "sample_rate": RATE},
        {"audio": {"array": samples(5).tolist(), "sampling_rate": RATE, "path": None}},
        {"audio": {"bytes": encoded(6), "path": "six.wav"}},
        {"audio": SimpleNamespace(get_all_samples=lambda: decoded)},
    ]


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_audio_may_be_a_path_bytes_or_an_array(here, capsys, workers):
    rows = (row | {"text": "Hello.", "speaker": np.int64(n % 2)} for n, row in enumerate(every_kind()))

    with ThreadPoolExecutor(1) as pool:  # as in a notebook, it needs no main thread
        summary = pool.submit(convert, rows, OUT, strict=True, workers=workers, **QUICK).result()

    assert rows_in("speaker") == [(n, str(n % 2)) for n in range(8)]
    assert (summary.utterances, summary.seconds, summary.rejected) == (8, pytest.approx(7.8, abs=0.01), {})
    assert f"version {summary.version}" in str(summary) and "all from -13 to -13" in str(summary)
    assert "Converting: 8/8" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*is not valid for this recipe")
def test_keys_do_not_depend_on_the_order_and_an_update_adds_only_what_is_new(here):
    rows = [{"audio": samples(n), "sample_rate": RATE, "text": "Hi.", "codes": np.arange(n + 1)} for n in range(3)]
    convert(rows[:2], OUT, columns=["codes:npy"], **QUICK)
    keys = rows_in("key")

    convert(reversed(rows), OUT, columns=["codes:npy"], update=True)

    assert rows_in("key")[:2] == keys and len(rows_in()) == 3
    assert next(iter(TTSDataset(OUT, batch_size=3, overrides={"batch.fields": ["codes"]})))["codes"].sum() == 4


def test_a_bad_row_is_rejected_with_its_number_and_its_cause(here):
    rows = [{"audio": encoded(0)}, {"audio": samples(1)}, {"audio": object()}, {}, {"audio": "gone.wav"}]
    rows = [row | {"text": "Hi."} for row in rows] + [{"audio": encoded(1), "said": "Hi."}]

    summary = convert(rows, OUT, **QUICK)

    causes = ["sample_rate is None", "array of numbers", "no audio", "gone.wav", "Its fields are 'audio', 'said'"]
    assert all(cause in row["detail"] for cause, row in zip(causes, rejected(OUT), strict=True))
    assert [row["line"] for row in rejected(OUT)] == [2, 3, 4, 5, 6] and sum(summary.rejected.values()) == 5


@pytest.mark.parametrize(
    ("rows", "options", "error", "message"),
    [
        ("list.txt", {}, SettingsError, "is a path"),
        ({"train": []}, {}, SettingsError, "one split"),
        ([], {"overrides": {"mel.bands": 3}}, SettingsError, "not a recipe key"),
        ([], QUICK, DataError, "No row is usable"),
        ([("a.wav", "Hi.")], QUICK, DataError, "Row 1 is a tuple"),
        (map(open, ["gone"]), QUICK, DataError, "failed at row 1.*FileNotFoundError"),
    ],
)
def test_what_is_wrong_raises_our_errors(here, rows, options, error, message):
    with pytest.raises(error, match=message):
        convert(rows, OUT, **options)


def test_the_docstrings_examples_run(here):
    assert doctest.testmod(api) == (0, 6)
