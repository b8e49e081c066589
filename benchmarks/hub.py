"""Counts what loading and converting take from the Hugging Face Hub's quotas, on the tests' mock of the Hub.

Run `python -m benchmarks.hub`. The counts hardly depend on the machine.
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ttsstream import TTSDataset, TTSLoader

foreign, helpers, mock = map(import_module, ("tests.foreign", "tests.helpers", "tests.storage.hub"))
Hub = Any  # the mock
CLIPS, TARS, PARQUET_FILES, WORKERS = 400, 8, 4, 4


@contextmanager
def counting(hub: Hub, job: str) -> Iterator[None]:
    hub.counts.clear()
    hub.start_window()
    yield
    print(f"| {job} | {hub.counts['resolvers']:,} | {hub.counts['api']:,} |", flush=True)


def fill_repository(folder: Path) -> int:
    """Write the same clips as loose files, as tars, as Parquet and packed. Return the number of shards of audio."""
    speech = foreign.clips(folder / "loose", CLIPS)
    foreign.emilia(folder / "tars", speech, TARS)
    rows = [
        {
            "audio": {"bytes": foreign.encoded(audio, rate, "WAV"), "path": f"{number}.wav"},
            "text": text,
            "speaker": speaker,
        }
        for number, (audio, rate, text, speaker) in enumerate(speech)
    ]
    (folder / "parquet").mkdir()
    for number in range(PARQUET_FILES):
        table = pa.Table.from_pylist(rows[number::PARQUET_FILES])
        pq.write_table(table, folder / "parquet" / f"{number}.parquet", row_group_size=20)
    helpers.convert(folder / "loose/list.txt", out=folder / "packed", flags="--shard-size 1MB")
    return len(list((folder / "packed/shards").iterdir()))


def count_conversions(hub: Hub, scratch: Path) -> None:
    jobs = {
        f"packing {TARS} tars": ("tars/*.tar", ""),
        f"indexing {TARS} tars in place": ("tars/*.tar", "--in-place"),
        f"packing {PARQUET_FILES} Parquet files": ("parquet/*.parquet", ""),
        f"packing {CLIPS} loose files": ("loose/list.txt", ""),
    }
    for number, (job, (source, flags)) in enumerate(jobs.items()):
        with counting(hub, f"{job}, with 2 workers"):
            helpers.convert(f"{hub.url}/{source}", out=scratch / str(number), flags=f"{flags} --workers 2")


def count_epochs(hub: Hub, job: str, url: str, epochs: int, context: str = "fork") -> None:
    with counting(hub, job):
        loader = TTSLoader(TTSDataset(url, batch_size=8), num_workers=WORKERS, multiprocessing_context=context)
        for _ in range(epochs):
            for _ in loader:
                pass


def count_an_hour(hub: Hub, job: str) -> None:
    """Read an epoch in every fifth minute, by a clock that jumps."""
    real_clock, minutes = time.monotonic, 0
    with counting(hub, job), pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: real_clock() + 60 * minutes)
        data = TTSDataset(f"{hub.url}/packed", batch_size=8)
        while minutes < 60:
            list(data)
            minutes += 5


def main() -> None:
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        scratch = Path(name)
        with mock.running_hub(scratch, patch) as hub:
            shards = f"{fill_repository(hub.folder)} shards"
            print("| job | resolves | API calls |\n| --- | --- | --- |")
            count_conversions(hub, scratch)
            packed, forked = f"{hub.url}/packed", f"{WORKERS} forked workers"
            count_epochs(hub, f"opening a dataset of {shards}", packed, 0)
            count_epochs(hub, f"1 epoch of {shards}, {forked}", packed, 1)
            count_epochs(hub, f"3 epochs of {shards}, {forked}", packed, 3)
            count_epochs(hub, "the same under the repository's former name", f"hf://{mock.FORMER_NAME}/packed", 3)
            count_epochs(hub, f"1 epoch of {shards}, {WORKERS} spawned workers", packed, 1, "spawn")
            count_epochs(hub, f"3 epochs of {TARS} tars in place, {forked}", str(scratch / "1"), 3)
            count_an_hour(hub, f"an hour of {shards}, without workers")


if __name__ == "__main__":
    main()
