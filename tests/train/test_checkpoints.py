"""Resuming, fine-tuning and synthesis."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from tests.helpers import ROOT, convert, manifest, run
from tests.train.runs import checkpoint_path, column, load, record, saved_steps, train
from ttsstream import Frontend
from ttsstream.sample_corpus.speech import write_corpus
from ttsstream.storage.store import Store
from ttsstream_train import synthesize
from ttsstream_train.lamb import BETAS
from ttsstream_train.presets import PRESETS

RELEASES = ROOT / "tests/releases"


@pytest.fixture(scope="module")
def trained(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    train(corpus.url, folder, "--steps 4 --steps-per-checkpoint 2")
    return folder


@pytest.fixture
def output(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture(scope="module")
def updated(corpus, tmp_path_factory):
    """A copy of the corpus with a newer version, in which a new speaker comes first and says a new letter."""
    folder = tmp_path_factory.mktemp("updated")
    clips = write_corpus(folder / "new.txt", 8, syllables=(3, 6))
    clips.write_text(clips.read_text().replace("|alto|", "|aaron|").replace("k", "b"))
    convert(clips, out=shutil.copytree(corpus.url, folder / "shards"), flags="--overwrite --workers 1")
    return folder / "shards"


def mels(checkpoint, prompts, folder, code=0):
    (folder / "prompts.json").write_text(json.dumps(prompts))
    arguments = [str(checkpoint), str(folder / "prompts.json"), "--out", str(folder / "mels")]
    result = CliRunner().invoke(synthesize.app, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output if code else [np.load(path) for path in sorted(folder.glob("mels/*"))]


def test_a_resumed_run_ends_with_the_very_weights_of_an_unbroken_one(corpus, tmp_path, monkeypatch):
    monkeypatch.setitem(PRESETS, "tiny", replace(PRESETS["tiny"], size=replace(PRESETS["tiny"].size, dropout=0.1)))
    whole, broken, few = tmp_path / "whole", tmp_path / "broken", "--set select.limit=10"

    train(corpus.url, whole, f"{few} --steps 7")
    for steps in 2, 3, 7, 7:  # within an epoch, at its end, and when there is nothing left to do
        train(corpus.url, broken, f"{few} --steps {steps}")

    torch.testing.assert_close(load(broken, 7)["weights"], load(whole, 7)["weights"], rtol=0, atol=0)
    assert column(broken, "loss") == column(whole, "loss")
    assert [start["step"] for start in record(broken)["earlier"]] == [2, 3, 7]


def test_a_resume_names_what_changed_and_stays_on_its_version_of_the_data(output, trained, updated):
    said = train(updated, output, "--steps 5 --steps-per-checkpoint 2 --learning-rate 0.05")

    assert "steps from 4 to 5; learning_rate from 0.1 to 0.05." in said
    assert record(output)["dataset"] == record(trained)["dataset"]


def test_a_run_moves_on_to_newer_data_with_its_optimizer_and_stays_there(output, trained, updated):
    said = train(updated, output, "--steps 5 --data-version latest")

    old, new, version = load(trained, 4), load(output, 5), manifest(updated)["version"]
    assert f"Moving from version {old['loader']['version']} of the data to {version}" in said
    assert (new["loader"]["version"], new["loader"]["epoch"], new["loader"]["step"]) == (version, 0, 1)
    assert len(new["weights"]["speakers.weight"]) == len(old["weights"]["speakers.weight"]) + 1
    # None of the known speakers is in the new version, so their moments only decay.
    decay = torch.tensor(BETAS)[:, None, None]
    alto = Frontend.from_state_dict(old["frontend"]).speaker_ids["alto"]
    before, after = (saved["moments"]["speakers.weight"][:, alto : alto + 1] for saved in (old, new))
    assert before.abs().sum() > 0
    torch.testing.assert_close(after, before * decay, rtol=1e-4, atol=0)

    for steps, flags in (6, ""), (7, "--data-version latest"):  # neither starts the epoch afresh once more
        assert "Moving" not in train(updated, output, f"--steps {steps} {flags}")
    assert load(output, 7)["loader"]["version"] == version
    assert load(output, 7)["loader"]["epoch"] == 1  # an epoch has two steps


def test_a_run_whose_version_was_pruned_is_told_how_to_move_on(corpus, updated, tmp_path):
    data, output = shutil.copytree(updated, tmp_path / "data"), tmp_path / "run"
    train(data, output, f"--steps 4 --data-version {manifest(corpus.url)['version']}")
    assert record(output)["dataset"]["version"] == manifest(corpus.url)["version"] != manifest(data)["version"]
    run("ttsstream", "prune", data, "--keep", 1)

    assert "move on with --data-version latest" in train(data, output, "--steps 5", code=2)
    assert "Resuming after step 4" in train(data, output, "--steps 5 --data-version latest")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--seed 1", "seed was 0 and is now 1. Use its own --data, --seed and --set, or fine-tune"),
        ("--model full", "was trained with --model tiny --energy"),
        ("--no-resume", "has checkpoints"),
        (f"--data {ROOT}/tests/releases/format-1/dataset", "cannot go on with this data"),
        (f"--data {ROOT}/tests/releases/format-1/dataset --data-version latest", "cannot go on with this data"),
    ],
)
def test_another_run_does_not_go_on_in_the_folder(corpus, output, flags, message):
    assert message in train(corpus.url, output, f"--steps 6 {flags}", code=2)
    assert saved_steps(output) == [2, 4] and record(output)["exit_code"] == 0


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[content.index(torch.load(path, weights_only=True)["weights"]["to_mel.weight"].numpy().tobytes())] ^= 1
    path.write_bytes(content)


def plant_code(path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(path.parents[1] / "planted"),)

    torch.save(torch.load(path, weights_only=True) | {"settings": Planted()}, path)


@pytest.mark.parametrize("damage", [flip_a_bit, plant_code, lambda path: os.truncate(path, 100_000)])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(corpus, output, trained, damage):
    damage(checkpoint_path(output, 4))

    said = train(corpus.url, output, "--steps 4")

    assert "step-00000004.pt is damaged" in said and "Resuming after step 2" in said
    assert column(output, "loss") == column(trained, "loss") and not (output / "planted").exists()


def test_a_run_with_only_damaged_checkpoints_does_not_start_over(corpus, output):
    for step in 2, 4:
        os.truncate(checkpoint_path(output, step), 0)

    assert "holds only damaged files" in train(corpus.url, output, code=1)


def test_a_newer_format_is_not_taken_for_damage(corpus, output):
    torch.save({"format_version": 2}, checkpoint_path(output, 4))

    assert "Upgrade ttsstream" in train(corpus.url, output, code=2)


def test_old_checkpoints_make_room_for_sound_ones_only(corpus, output):
    checkpoint_path(output, 99).write_text("damaged")

    train(corpus.url, output, "--steps 5 --keep-checkpoints 2")

    assert saved_steps(output) == [4, 5, 99]


def test_fine_tuning_keeps_what_was_learned_and_grows_the_embeddings(trained, updated, tmp_path):
    flags = f"--init-from {trained} --learning-rate 1e-9"

    train(updated, tmp_path, f"{flags} --steps 1")

    old, new = load(trained, 4), load(tmp_path, 1)
    before, after = (Frontend.from_state_dict(saved["frontend"]) for saved in (old, new))
    assert after.speaker_ids == before.speaker_ids | {"aaron": 3} and after.symbols == (*before.symbols, "b")
    for name, weight in old["weights"].items():
        torch.testing.assert_close(new["weights"][name][: len(weight)], weight)
    torch.testing.assert_close(new["weights"]["speakers.weight"][3], old["weights"]["speakers.weight"].mean(0))
    assert "Resuming after step 1" in train(updated, tmp_path, f"{flags} --steps 2")
    assert len(mels(tmp_path, [{"script": "ba", "spk_id": "aaron", "language": "en_US"}], tmp_path)) == 1


def test_fine_tuning_refuses_another_mel(corpus, trained, tmp_path):
    said = train(corpus.url, tmp_path, f"--init-from {checkpoint_path(trained, 2)} --set mel.fmax=7600", code=2)

    assert "mel.fmax was 8000.0 and is 7600.0" in said


def test_each_of_a_prompts_speakers_has_its_say(trained, tmp_path):
    prompt = {"script": "sa ko tifu", "spk_id": "alto", "language": "en_US"}
    others = [prompt | {f"{part}_spk_id": "bass"} for part in ("decoder", "f0", "energy")]

    first, again, *changed = mels(trained, [prompt, prompt, *others], tmp_path)

    assert first.dtype == np.float32 and first.shape[0] == 80 and np.array_equal(first, again)
    assert [mel.shape == first.shape and not np.allclose(mel, first) for mel in changed] == [True] * 3
    assert "Did you mean 'alto'" in mels(trained, [prompt | {"spk_id": "altos"}], tmp_path, code=1)


@pytest.mark.parametrize(
    ("release", "data", "flags"),
    [
        ("format-1", "format-1/dataset", ""),
        ("format-2", "format-2/filtered", f"--mix {RELEASES}/format-2/parquet-speakers"),
    ],
    ids=["format-1", "format-2"],
)
def test_a_released_checkpoint_still_speaks_and_resumes(tmp_path, release, data, flags):
    """Never regenerate these files. The models are smaller than any preset, which a checkpoint allows."""
    released = Path(__file__).parent / release
    expected, output = json.loads((released / "expected.json").read_text()), tmp_path / "run"
    shutil.copytree(released, output)

    [mel] = mels(checkpoint_path(output, 2), [expected["prompt"]], tmp_path)
    train(RELEASES / data, output, f"--steps 5 --batch-size 2 {flags}")

    assert mel.mean(axis=0) == pytest.approx(expected["mean_of_each_frame"], abs=1e-4)
    assert column(output, "mel_loss") == pytest.approx(expected["mel_losses_after"], rel=1e-3)


def test_a_resumed_run_removes_what_killed_writes_left_and_nothing_else(corpus, output, monkeypatch):
    with monkeypatch.context() as killed:  # each write stops short of its rename, and tidies nothing
        killed.setattr(os, "replace", lambda *_: None)
        killed.setattr(Path, "replace", lambda *_: None)
        killed.setattr(Path, "unlink", lambda *_, **__: None)
        for name in ("checkpoints/step-00000005.pt", "run.json", "log.jsonl", "checkpoints/mine.pt"):
            Store(output).write(name, b"half")
    assert len(list(output.rglob("*.tmp"))) == 4

    train(corpus.url, output, "--steps 5")

    assert [path.name.split(".")[1] for path in output.rglob("*.tmp")] == ["mine"]
