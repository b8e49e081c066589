"""What all commands share: exit codes, and printing users' text as text."""

import functools
import json
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ParamSpec, TextIO

import typer

from ttsstream.errors import SettingsError, TTSStreamError, counted, message_of
from ttsstream.storage.failures import without_secrets
from ttsstream.utils.terminal import as_text

if TYPE_CHECKING:
    from ttsstream.data.mix import Mix
    from ttsstream.storage.settings import Storage

Arguments = ParamSpec("Arguments")
Url = Annotated[
    str, typer.Argument(metavar="URL", help="The dataset to read. Give a folder, or a URL such as s3://bucket/name.")
]
Urls = Annotated[
    list[str],
    typer.Argument(
        metavar="URL...",
        help="The dataset to read. Give a folder, or a URL such as s3://bucket/name. If you give several "
        "datasets, they are mixed. To name the datasets of a mix, write each one as NAME=URL.",
    ),
]
NAMED = re.compile(r"([\w.-]+)=(.+)")
Version = Annotated[
    str | None,
    typer.Option(metavar="HASH", help="Read this version of the dataset. The default is the latest version."),
]
SingleWriter = Annotated[
    bool,
    typer.Option(
        "--single-writer",
        help="Promise that no other command changes this dataset at the same time. The parts of one job count "
        "as one command. A store without conditional writes needs this promise. You can also make it with "
        "the environment variable TTSSTREAM_SINGLE_WRITER.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
LOG_INTERVAL = 10  # seconds
PATIENCE = 10  # seconds that a person at a terminal waits for a store


def reporting_errors(command: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Turn our errors into one message and an exit code: 2 for wrong settings, 1 for bad data or a failed check.

    A message is one line. An error that needs more has them as its `__notes__`.
    """

    @functools.wraps(command)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        logging.getLogger("ttsstream").addHandler(logging.NullHandler())  # commands report what the library logs
        print_warnings()
        try:
            command(*args, **kwargs)
        except TTSStreamError as error:
            say(f"error: {message_of(error)}", *getattr(error, "__notes__", ()))
            raise typer.Exit(2 if isinstance(error, SettingsError) else 1) from None

    return run


def print_warnings() -> None:
    """Print the logged warnings that no command reports itself: a wait for a store, and a checkpoint's trouble."""
    logging.getLogger("ttsstream.storage").handlers = [_Warnings()]
    logging.getLogger("ttsstream.checkpoints").handlers = [_Warnings()]


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"warning: {record.getMessage()}")


def quick_storage(**settings: Any) -> "Storage":
    """Return the Storage for a command, which does not sit out an outage as a job would."""
    from ttsstream.storage.settings import RETRY_VARIABLE, Storage, seconds_from

    return Storage(retry_seconds=seconds_from(RETRY_VARIABLE, PATIENCE), **settings)


def require_local(folder: Path) -> None:
    """Refuse a URL for a command that writes plain files, since a folder named "s3:" would be made in its place."""
    if re.match(r"[A-Za-z][\w+:]+:/", str(folder)):  # a Path has lost one of the two slashes
        raise SettingsError("This command writes to a local folder, and not to a URL. Give the folder's path.")


def urls_in(arguments: Sequence[str]) -> list[str] | dict[str, str]:
    """Read URLs, or NAME=URL for each, as `TTSDataset` takes them."""
    pairs = [None if os.path.exists(each) else NAMED.fullmatch(each) for each in arguments]
    if not any(pairs):
        return list(arguments)
    named = {pair[1]: pair[2] for pair in pairs if pair}
    if len(named) < len(arguments):
        raise SettingsError("Give each dataset a name of its own, as NAME=URL, or none of them.")
    return named


def open_source(urls: Sequence[str], version: str | None) -> "Mix":
    from ttsstream.data.open import open_dataset

    return open_dataset(urls_in(urls), quick_storage(), version)


@contextmanager
def progress(verb: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, and a line now and then in a log. Any thread may advance it. `unit` is plural."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    columns = TextColumn(verb), BarColumn(), MofNCompleteColumn(), TextColumn("ETA"), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, logged = bar.add_task("", total=total), time.monotonic()

        def advance(count: int) -> None:
            nonlocal logged
            bar.advance(task, count)
            state = bar.tasks[0]
            if not console.is_terminal and (state.finished or time.monotonic() - logged > LOG_INTERVAL):
                logged = time.monotonic()
                left = "unknown" if state.time_remaining is None else timedelta(seconds=state.time_remaining)
                say(f"{verb}: {state.completed:,.0f}/{counted(total, unit.removesuffix('s'))}, ETA {left}")

        yield advance


def say(*lines: str) -> None:
    _write(lines, sys.stderr)


def show(lines: Iterable[str]) -> None:
    _write(lines, sys.stdout)


def show_report(report: dict[str, Any], lines: Iterable[str], as_json: bool) -> None:
    """Print a command's result as JSON, or else as these lines."""
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        show(lines)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 3600 else f"{seconds / 3600:,.1f} h"


def size(count: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if count < 1000:
            return f"{count:.3g} {unit}" if count < 100 else f"{count:.0f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def printable(line: str) -> str:
    """Remove passwords from a line, and spell out its line breaks and terminal codes."""
    return as_text(without_secrets(line))


def _write(lines: Iterable[str], stream: TextIO) -> None:
    text = "\n".join(map(printable, lines))
    encoding = stream.encoding or "utf-8"  # a name must not fail on a terminal that cannot show it
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
