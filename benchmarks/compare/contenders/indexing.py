"""`ttsstream-shard --in-place` on a workload's tars, again and again. Each run counts as one batch of all the clips."""

import io
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.compare.setups import Corpus, Setup
from ttsstream_shard.cli import app


def loader(setup: Setup, endless: bool) -> Iterator[dict[str, Any]]:
    corpus = setup.corpus
    frames = np.resize([frames for frames, _ in corpus.shapes], len(corpus.rows))
    while True:
        convert_tars(corpus, corpus.folder / "indexed again", "--in-place", "--config", "f5", "--overwrite")
        yield {"output_lengths": frames}


def convert_tars(corpus: Corpus, out: Path, *flags: str) -> None:
    """Run the command in this process, and show what it printed only if it fails."""
    arguments = [str(corpus.folder / "tars" / "*.tar"), "--out", str(out), "--workers", "1", *flags]
    with redirect_stdout(printed := io.StringIO()), redirect_stderr(printed):
        status = app(arguments, standalone_mode=False)
    if status:
        raise SystemExit(f"This failed: ttsstream-shard {' '.join(arguments)}\n{printed.getvalue()}")
