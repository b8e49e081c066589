"""A run in one process: its settings, its folder, and how it fails."""

import os
import signal
import subprocess
import sys

import pytest
import torch

from tests.helpers import call, manifest, run
from tests.train.runs import column, load, record, rows, saved_steps, train
from ttsstream import TTSDataset
from ttsstream_train.cli import app
from ttsstream_train.model.fastpitch import FastPitch
from ttsstream_train.settings import Settings

FEW = "--set select.limit=10"  # three steps in an epoch, the last of them short


def test_the_folder_tells_the_whole_run(corpus, tmp_path):
    train(corpus.url, tmp_path, f"{FEW} --epochs 3 --epochs-per-checkpoint 2 --steps-per-checkpoint 4")

    steps, told = rows(tmp_path), record(tmp_path)
    assert [(row["step"], row["epoch"]) for row in steps] == [(step + 1, step // 3) for step in range(9)]
    assert sum(column(tmp_path, "utterances")) == 30
    assert all(row["frames_per_second"] > 0 and 0 < row["data_wait"] < 1 for row in steps)
    assert saved_steps(tmp_path) == [row["step"] for row in rows(tmp_path, "val_mel_loss")] == [4, 6, 8, 9]
    assert [path.read_bytes()[1:4] for path in tmp_path.glob("alignments/*")] == [b"PNG"] * 4
    assert (told["exit_code"], told["step"], told["settings"]["global_batch"]) == (0, 9, 4)
    assert told["dataset"]["version"] == manifest(corpus.url)["version"]
    assert torch.__version__.startswith(told["versions"]["torch"]) and told["peak_memory_bytes"]["host"] > 10**8


def test_the_command_the_commit_and_only_the_trainers_uncommitted_changes_are_recorded(corpus, tmp_path, monkeypatch):
    def git(*arguments):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.strip()

    own, others = ["copy/__init__.py", "copy/model/layers.py"], ["keys.py", "copy/env.sh"]
    (tmp_path / "copy/model").mkdir(parents=True)
    for name in own + others:
        (tmp_path / name).touch()
    for command in "init", "add .", "commit --no-gpg-sign -m Copy":
        git(*command.split())
    for name in own:
        (tmp_path / name).write_text(f"# my own idea for {name}\n")
    for name in others:
        (tmp_path / name).write_text("TOKEN = 'sesame'\n")
    monkeypatch.setattr("ttsstream_train.report.__file__", str(tmp_path / "copy/report.py"))  # a user's copy
    monkeypatch.setattr(sys, "argv", ["/bin/ttsstream-train", "--data", "sftp://me:secret@example.com/lj"])

    train(corpus.url, tmp_path / "run", f"{FEW} --steps 1")

    told = record(tmp_path / "run")
    assert told["command"] == ["ttsstream-train", "--data", "sftp://example.com/lj"]
    assert told["git_commit"] == git("rev-parse", "HEAD")
    diff = (tmp_path / "run" / told["git_diff"]).read_text()
    assert all(f"+# my own idea for {name}" in diff for name in own)
    assert "sesame" not in diff


def test_features_made_on_the_device_train_alike_and_need_no_workers(corpus, tmp_path):
    train(corpus.url, tmp_path / "host", f"{FEW} --steps 2")
    flags = f"--data {corpus.url} --output {tmp_path}/device --model tiny {FEW} --steps 2 --device-features"
    call(app, *flags.split())

    for name in ("mel_loss", "val_mel_loss"):
        assert column(tmp_path / "device", name) == pytest.approx(column(tmp_path / "host", name), rel=1e-3)
    assert [record(tmp_path / run)["settings"]["device_features"] for run in ("host", "device")] == [False, True]
    assert record(tmp_path / "device")["settings"]["workers"] == 0


def test_a_password_in_a_url_is_not_recorded():
    settings = Settings(data="sftp://me:secret@example.com/lj", output="run").resolve(8, print)

    assert settings.as_record()["data"] == "sftp://example.com/lj"


def test_fastpitchs_variables_work_like_flags(corpus, tmp_path):
    variables = (
        "BATCH_SIZE=3 GRAD_ACCUMULATION=2 AMP=true SEED=5 LEARNING_RATE=0.2 EPOCHS=2 EPOCHS_PER_CHECKPOINT=1 "
        "WARMUP_STEPS=4 KL_LOSS_WARMUP=1 PHONE=false ENERGY=false APPEND_SPACES=true SAMPLING_RATE=22050"
    )
    environment = dict(pair.split("=") for pair in variables.split()) | {"LOG_FILE": f"{tmp_path}/other/log.jsonl"}

    train(corpus.url, tmp_path, FEW, env=environment)

    steps, told = rows(tmp_path / "other"), record(tmp_path)
    assert sorted(row["utterances"] for row in steps) == [4, 4, 6, 6] and saved_steps(tmp_path) == [2, 4]
    assert [row["learning_rate"] for row in steps] == [0.025, 0.05, 0.075, 0.1]
    assert [row["kl_weight"] for row in steps] == [0.5, 1, 1, 1]
    assert "energy_loss" not in steps[0] and told["settings"]["amp"] and told["settings"]["seed"] == 5
    assert told["dataset"]["recipe"]["text"]["prepend_space"] and told["dataset"]["recipe"]["text"]["append_space"]


@pytest.mark.parametrize(
    ("given", "world_size", "layout", "warns"),
    [
        ({}, 8, (32, 1), False),
        ({}, 1, (32, 8), False),
        ({}, 16, (16, 1), False),
        ({"batch_size": 16}, 4, (16, 4), False),
        ({"accumulation": 4}, 8, (8, 4), False),
        ({"global_batch": 120}, 3, (20, 2), False),
        ({"model": "tiny"}, 3, (4, 1), False),
        ({}, 3, (28, 3), True),
        ({}, 24, (11, 1), True),
        ({}, 7, (18, 2), True),
        ({"batch_size": 32}, 6, (32, 1), True),
        ({"batch_size": 32, "accumulation": 2}, 8, (32, 2), True),
    ],
)
def test_the_global_batch_is_shared_among_the_ranks(given, world_size, layout, warns):
    warnings = []

    settings = Settings(data="data", output="run", **given).resolve(world_size, warnings.append)

    assert (settings.batch_size, settings.accumulation) == layout
    assert [f"is {settings.global_batch} " in warning and "not 256" in warning for warning in warnings] == [
        True
    ] * warns


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("--model tinny", 2, "Did you mean 'tiny'"),
        ("--learning-rate nan", 2, "give a number above 0"),
        ("--batch-size 0", 2, "--batch-size"),
        ("--set mel.nmels=80", 2, "Did you mean 'mel.n_mels'"),
        ("--set f0.scale=hz", 2, "scales f0 and energy itself"),
        ("--set energy.kind=none", 2, "--no-energy"),
        ("--set text.symbols=none", 2, "--set text.symbols=corpus"),
        ("--set segment.samples=8192", 2, "--set segment.samples=null"),
        ("--set batch.fields=[mel]", 2, "chooses its batch's fields itself"),
        ("--sampling-rate 44100", 2, "audio.sample_rate was fixed at 22050"),
        ("--device gpu", 2, "Choose from 'auto', 'npu', 'cuda', 'cpu'"),
        ("--max-frames 900 --global-batch 8", 2, "leave --global-batch out"),
        ("--set sampling.temprature=2", 2, "Did you mean 'temperature'"),
        ("--mix b=nowhere", 2, "Give each dataset a name"),
        ("--init-from nowhere.pt", 2, "There is no checkpoint at nowhere.pt"),
        ("--data nowhere", 1, "There is no dataset at nowhere"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(corpus, tmp_path, flags, code, message):
    assert message in train(corpus.url, tmp_path / "run", flags, code=code)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("module", ["ttsstream_train", "ttsstream_train.say", "ttsstream_train.synthesize"])
def test_help_needs_no_torch(module):
    imported = run("python", "-X", "importtime", "-m", module, "--help").stderr

    assert " typer\n" in imported and " torch\n" not in imported


def test_without_matplotlib_only_the_pictures_are_missing(corpus, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)

    said = train(corpus.url, tmp_path, f"{FEW} --steps 2 --steps-per-checkpoint 1")

    assert said.count("pip install 'ttsstream[plot]'") == 1 and saved_steps(tmp_path) == [1, 2]


def before_each_batch(monkeypatch, act):
    forward = FastPitch.forward
    monkeypatch.setattr(FastPitch, "forward", lambda model, batch: (act(model, batch), forward(model, batch))[1])


def test_a_passing_nan_is_skipped(corpus, tmp_path, monkeypatch):
    [first] = next(iter(TTSDataset(corpus.url, batch_size=1)))["keys"]
    before_each_batch(monkeypatch, lambda _, batch: first in batch["keys"] and batch["mel"].fill_(torch.nan))

    said = train(corpus.url, tmp_path, "--batch-size 1 --steps 3 --steps-per-checkpoint 1")

    assert f"Step 1 is skipped: it is not finite for {first!r}" in said
    assert [loss is None for loss in column(tmp_path, "mel_loss")] == [True, False, False]
    assert saved_steps(tmp_path) == [2, 3]
    assert all(weight.isfinite().all() for weight in load(tmp_path, 3)["weights"].values())


@pytest.mark.parametrize(
    ("flags", "when"), [("", "in the 10 steps up to step 13"), ("--steps-per-checkpoint 1", "validation after step 3")]
)
def test_a_run_that_diverges_stops_unsaved_and_can_go_on_from_before(corpus, tmp_path, flags, when):
    train(corpus.url, tmp_path, "--steps 2")

    said = train(corpus.url, tmp_path, f"--steps 50 --learning-rate 1e30 {flags}", code=1)

    error = said.splitlines()[-1]
    assert when in error and any(repr(key) in error for key in corpus.details)
    assert saved_steps(tmp_path) == [2] and record(tmp_path)["exit_code"] == 1
    train(corpus.url, tmp_path, "--steps 4")
    assert len(column(tmp_path, "mel_loss")) == 4 and None not in column(tmp_path, "mel_loss")


def test_a_signal_cuts_a_validation_short_and_saves(corpus, tmp_path, monkeypatch):
    validated = []

    def signal_in_validation(model, batch):
        if not model.training:
            validated.append(batch)
            os.kill(os.getpid(), signal.SIGTERM)

    before_each_batch(monkeypatch, signal_in_validation)

    said = train(corpus.url, tmp_path, "--steps 9 --steps-per-checkpoint 2", code=75)

    assert "Stopped by a signal after step 2. Run the same command again" in said
    assert (len(validated), saved_steps(tmp_path), rows(tmp_path, "val_mel_loss")) == (1, [2], [])
    assert record(tmp_path)["exit_code"] == 75


def test_a_skipped_step_leaves_the_weights_alone(corpus, tmp_path):
    train(corpus.url, tmp_path, f"{FEW} --epochs 1 --steps-per-checkpoint 1 --set select.skip_steps=1")

    first, second, third = (load(tmp_path, step)["weights"] for step in (1, 2, 3))
    assert [count > 0 for count in column(tmp_path, "utterances")] == [True, False, True]
    assert all(first[name].equal(second[name]) for name in first)
    assert not all(second[name].equal(third[name]) for name in first)
