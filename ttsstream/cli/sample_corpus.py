"""`ttsstream sample-corpus`: write a small made-up corpus to try the other commands on."""

import filecmp
import shutil
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ttsstream.cli.console import require_local, show
from ttsstream.errors import SettingsError, StorageError


def sample_corpus(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="The folder to write the corpus to.")],
    *,
    faults: Annotated[
        bool,
        Option(
            "--faults",
            help="Write a corpus in which 15 clips are spoiled, so that you can practise cleaning a dataset.",
        ),
    ] = False,
) -> None:
    """Write a small made-up speech corpus to try the other commands on.

    Examples:
        # Write the corpus that the examples in the manual and in --help read.
        ttsstream sample-corpus data/corpus
        # Write a corpus with bad clips for `ttsstream check` to find.
        ttsstream sample-corpus data/spoiled --faults

    In the corpus, three synthetic voices say nonsense syllables. The command downloads nothing, and it never replaces a
    file.
    """
    from ttsstream.sample_corpus.faults import write_spoiled_corpus
    from ttsstream.sample_corpus.forms import write_all_forms

    require_local(folder)
    with tempfile.TemporaryDirectory() as scratch:
        if faults:
            contents = write_spoiled_corpus(Path(scratch))
        else:
            contents = write_all_forms(Path(scratch))
        try:
            _copy_missing_files(Path(scratch), folder)
        except OSError as error:
            raise StorageError(f"The corpus cannot be written to {folder}: {error}. Choose another folder.") from None
    show([f"Wrote a made-up corpus to {folder}", *(f"  {name:<13} {meaning}" for name, meaning in contents.items())])


def _copy_missing_files(source: Path, folder: Path) -> None:
    """Copy the corpus, unless that would replace a file. A real corpus has names such as metadata.csv too."""
    targets = {file: folder / file.relative_to(source) for file in sorted(source.rglob("*")) if file.is_file()}
    for file, target in targets.items():
        if target.exists() and not filecmp.cmp(file, target, shallow=False):
            raise SettingsError(f"{target} exists and has other content, so nothing was written. Choose a new folder.")
    for file, target in targets.items():
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
