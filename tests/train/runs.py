"""Runs the trainer, and reads what it left."""

import json

import fsspec
import torch
from typer.testing import CliRunner

from ttsstream_train.cli import app


def train(data, output, flags="", *, code=0, env=None):
    """Run the command in this process, which saves importing torch again, and return what it said."""
    arguments = ["--data", str(data), "--output", str(output), "--model", "tiny", "--workers", "0", *flags.split()]
    result = CliRunner().invoke(app, arguments, env=env, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def rows(output, having="mel_loss"):
    with fsspec.open(f"{output}/log.jsonl") as file:
        return [row for row in map(json.loads, file) if having in row]


def column(output, name):
    return [row[name] for row in rows(output, name)]


def record(output):
    with fsspec.open(f"{output}/run.json") as file:
        return json.load(file)


def saved_steps(output):
    return [int(path.stem.removeprefix("step-")) for path in sorted(output.glob("checkpoints/*"))]


def checkpoint_path(output, step):
    return output / f"checkpoints/step-{step:08d}.pt"


def load(output, step):
    return torch.load(checkpoint_path(output, step), weights_only=True)
