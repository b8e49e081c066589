"""What the tests share that is not a fixture."""

import io
import json
import re
import signal
import socket
import subprocess
import sys
import tarfile
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
from typer.testing import CliRunner

from ttsstream import TTSDataset, TTSLoader
from ttsstream.cli import main as main_cli
from ttsstream_shard import cli as shard_cli
from ttsstream_shard import export as export_cli

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent


def shared(relative):
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"needs the recordings and reference outputs in ../shared ({relative})")
    return path


def run(command, *arguments, code=0, **options):
    """Run one of the installed commands as a user would, and check its exit code."""
    if command == "ttsstream" and not options:  # test_install.py starts the real one
        return call(main_cli.app, *arguments, code=code)
    done = subprocess.run(
        [BIN / command, *map(str, arguments)], capture_output=True, encoding="utf-8", timeout=300, **options
    )
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def torchrun(ranks):
    """Return the arguments with which Python starts a job on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return f"-m torch.distributed.run --nproc-per-node={ranks} --master-addr=127.0.0.1 --master-port={port}".split()


def call(app, *arguments, code=0):
    """Run a command in this process, which saves the seconds that its start would take."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    finally:
        signal.signal(signal.SIGTERM, handler)
    assert done.exit_code == code, done.output
    return done


def convert(*sources, out, flags="", code=0, **options):
    """A run that chooses its workers or its environment is a real process."""
    arguments = [*sources, "--out", out, *flags.split()]
    if options or "--workers" in flags:
        return run("ttsstream-shard", *arguments, code=code, **options)
    return call(shard_cli.app, *arguments, "--workers", 1, code=code)


def export(url, out, flags="", code=0):
    return call(export_cli.app, url, "--out", out, *flags.split(), code=code)


def cases_of(topic, summary):
    """Return how many cases a conversion's summary counts for the warning that has these words, or 0."""
    found = re.search(rf"^  warning .*{re.escape(topic)}.*?; (\d+) cases?\b", str(summary), re.MULTILINE)
    return int(found[1]) if found else 0


def catalog(url):
    return pyarrow.parquet.read_table(url / manifest(url)["catalog"]["name"]).to_pylist()


def rejected(url):
    return [json.loads(line) for line in (url / "rejected.jsonl").read_text().splitlines()]


def write_tone(path, seconds=0.5, hertz=150, rate=22050, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, 0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate), rate, **options)
    return path


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def files_with(url, content):
    """Return the files of a dataset that hold these bytes, also in the compressed values of a table."""
    stored = files(url)
    for name in stored:
        if name.endswith(".parquet"):
            stored[name] = str(pq.read_table(io.BytesIO(stored[name])).to_pydict()).encode()
    return [name for name, data in stored.items() if content in data]


def manifest(folder):
    return json.loads((folder / "manifest.json").read_bytes())


def stored_ids(folder):
    """Read the tables of names and ids as docs/format.md describes them."""
    document = manifest(folder)
    tables = dict(document["tables"])
    for name in ("speakers", "speaker_emotions"):
        rows = pq.read_table(folder / document[name]["name"]).to_pylist()
        tables[name] = {row["name"]: row["id"] for row in rows}
    return tables


def derived_columns(folder):
    return {name: column for name, column in manifest(folder)["columns"].items() if column["index"]}


def stored_samples(folder):
    """Read the shards with tarfile alone: {key: {field: bytes}}."""
    samples = {}
    for shard in manifest(folder)["shards"]:
        with tarfile.open(folder / shard["name"]) as tar:
            for member in tar:
                key, field = member.name.split(".", 1)
                samples.setdefault(key, {})[field] = tar.extractfile(member).read()
    return samples


def stored_pitch(sample):
    return np.load(io.BytesIO(sample["f0.npy"]))


def valid_keys(batches):
    return [key for batch in batches for key in compress(batch["keys"], batch["valid"])]


def assert_same_batches(batches, expected):
    assert [batch["keys"] for batch in batches] == [batch["keys"] for batch in expected]
    for batch, other in zip(batches, expected, strict=True):
        assert batch.keys() == other.keys()
        for name, value in batch.items():
            assert torch.equal(value, other[name]) if torch.is_tensor(value) else value == other[name], name


def assert_same_but_for_rounding(batches, expected):
    """Compare batches of audio in place with those of a conversion, which has rounded it to 16 bits."""
    for batch, other in zip(batches, expected, strict=True):
        assert batch.keys() == other.keys()
        for name, value in batch.items():
            if not torch.is_tensor(value):
                assert value == other[name], name
            elif name == "mel":  # where a band is nearly empty, its logarithm shows the rounding
                torch.testing.assert_close(value.exp(), other[name].exp(), rtol=0, atol=1e-3)
            elif name == "audio":
                torch.testing.assert_close(value, other[name], rtol=0, atol=1e-4)
            elif name in ("f0", "voiced_mask", "p_voiced"):
                assert torch.isclose(value, other[name], atol=0.05).float().mean() > 0.8, name
            elif "energy" in name or "speaker_f0" in name:
                assert torch.allclose(value, other[name], rtol=0.2, atol=0.2), name
            else:
                assert torch.equal(value, other[name]), name


class Cluster:
    """Every rank's loader in one process, stepped together."""

    def __init__(self, url, *, world_size=1, num_workers=0, state=None, **options):
        self.accumulation = options.get("accumulation", 1)
        self.loaders = [
            TTSLoader(TTSDataset(url, rank=rank, world_size=world_size, **options), num_workers=num_workers)
            for rank in range(world_size)
        ]
        for loader in self.loaders if state else ():
            loader.load_state_dict(json.loads(json.dumps(state)))

    def batches(self, limit=None):
        """Return [micro-step][rank], for the rest of the epoch or `limit` micro-steps of it."""
        taken = []
        for batches in zip(*self.loaders, strict=True) if limit != 0 else ():
            taken.append(batches)
            if len(taken) == limit:
                break
        return taken

    def steps(self, limit=None):
        """Return each optimizer step's keys, sorted."""
        batches = self.batches(None if limit is None else limit * self.accumulation)
        groups = [batches[start : start + self.accumulation] for start in range(0, len(batches), self.accumulation)]
        return [sorted(key for micro_step in group for key in valid_keys(micro_step)) for group in groups]

    def state(self):
        first, *others = (loader.state_dict() for loader in self.loaders)
        assert all(other == first for other in others)
        assert len(json.dumps(first)) < 1000
        return first


def flat(steps):
    return sorted(key for step in steps for key in step)
