"""What rank 0 tells of a run, on the terminal and in the run's folder."""

import io
import json
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ttsstream import SettingsError, TTSDataset
from ttsstream.cli.console import say
from ttsstream.errors import counted, import_extra
from ttsstream.runs.files import remove_unfinished
from ttsstream.storage.failures import without_secrets
from ttsstream.storage.store import Store
from ttsstream_train.events import Events
from ttsstream_train.folder import RECORD, Log, read_record
from ttsstream_train.measures import Example, Measures
from ttsstream_train.settings import ResolvedSettings

PROGRESS_SECONDS = 10
PACKAGES = ("ttsstream", "torch", "torch_npu", "numpy", "scipy", "numba", "fsspec", "s3fs")


class Report:
    def __init__(self, settings: ResolvedSettings, data: TTSDataset, step: int) -> None:
        self.store = Store(settings.output)
        wants_events = settings.tensorboard
        if wants_events is None:  # an older tensorboard comes without Pillow, which its pictures need
            wants_events = all(map(find_spec, ("tensorboard", "PIL")))
        self.events = Events(settings.output, step, data.frontend) if wants_events else None
        self.log = Log(settings.log_file or f"{settings.output.rstrip('/')}/log.jsonl", step)
        self._draws, self._next_progress = True, 0.0
        remove_unfinished(self.store, "", re.escape(RECORD))
        before = read_record(self.store)
        earlier = [*before.pop("earlier", []), before] if before else []
        origin, diff = provenance()
        if diff:
            origin["git_diff"] = f"diffs/start-{len(earlier) + 1}.diff"
            self.store.write(origin["git_diff"], diff)
        recipe = data.frontend.recipe.model_dump(mode="json")
        self._record = {
            "started": _now(),
            "resumed_after_step": step or None,
            "settings": settings.as_record(),
            **origin,
            "dataset": {"version": data.version, "utterances": data.num_utterances, "recipe": recipe},
            "earlier": earlier,
        }
        self._write_record({"exit_code": None})
        steps = len(data) // settings.accumulation
        size = settings.global_batch or f"up to {settings.max_frames:,} frames a batch"
        say(
            f"Training the {settings.model} model on {settings.world_size} x {settings.device}; "
            f"an epoch has {counted(data.num_utterances, 'utterance')} in {counted(steps, 'step')} of {size}"
        )

    def step(self, row: dict[str, Any], measures: Measures, seconds: float, waited: float) -> None:
        row = row | measures.means() | {"utterances": len(measures.keys), "keys_digest": measures.digest()}
        row |= {"frames_per_second": measures.sums.get("frames", 0) / seconds, "data_wait": waited / seconds}
        self._add(row | {"seconds": seconds})
        if measures.keys and time.monotonic() >= self._next_progress:
            self._next_progress = time.monotonic() + PROGRESS_SECONDS
            say(
                f"step {row['step']:,}, epoch {row['epoch']}: mel loss {row['mel_loss']:.3f}, "
                f"{row['frames_per_second']:,.0f} frames a second, {row['data_wait']:.0%} waiting for data"
            )

    def validation(self, step: int, measures: Measures) -> None:
        means = measures.means()
        self._add({"step": step} | {f"val_{name}": mean for name, mean in means.items()})
        say(f"step {step:,}: validation mel loss {means['mel_loss']:.3f}, alignment focus {means['focus']:.2f}")

    def example(self, step: int, example: Example) -> None:
        """Record an utterance's alignment, and for TensorBoard its mel and audio."""
        if self.events:
            self.events.example(step, example)
        try:
            if self._draws:
                picture = _picture(example.alignment, f"{example.key} at step {step}, without the prior")
                self.store.write(f"alignments/step-{step:08d}.png", picture)
        except SettingsError as error:
            say(f"warning: {error}")
            self._draws = False

    def flush(self) -> None:
        self.log.flush()
        if self.events:
            self.events.flush()

    def end(self, outcome: Mapping[str, Any]) -> None:
        self.flush()
        self._write_record({**outcome, "ended": _now()})

    def _add(self, row: Mapping[str, Any]) -> None:
        self.log.add(row)
        if self.events:
            self.events.add(row)

    def _write_record(self, outcome: Mapping[str, Any]) -> None:
        self.store.write(RECORD, json.dumps({**outcome, **self._record}, indent=1).encode() + b"\n")


def _picture(alignment: Any, title: str) -> bytes:
    figure = import_extra("matplotlib.figure", "plot", "The alignment's picture").Figure(layout="tight")
    axes = figure.add_subplot(title=title, xlabel="frame", ylabel="token")
    figure.colorbar(axes.imshow(alignment.T, origin="lower", aspect="auto", interpolation="none", vmin=0))
    figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def provenance() -> tuple[dict[str, Any], bytes]:
    """Return the command, the versions and the trainer's commit; and the uncommitted diff of its modules."""
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    commit, diff = os.environ.get("TTSSTREAM_GIT_COMMIT") or None, b""  # an image has no repository
    with suppress(OSError, subprocess.CalledProcessError):
        _git("ls-files", "--error-unmatch", "__init__.py")  # an install may lie inside somebody else's repository
        commit = _git("rev-parse", "HEAD").decode().strip()
        # Only the Python files in this folder and below: any other file of the repository may hold a secret.
        diff = _git("diff", "--no-ext-diff", "--no-color", "HEAD", "--", "*.py")
    command = ["ttsstream-train", *map(without_secrets, sys.argv[1:])]
    return {"command": command, "versions": versions, "git_commit": commit}, diff


def _git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=Path(__file__).parent, capture_output=True, check=True).stdout
