"""What all commands share: exit codes, and printing users' text as text."""

import functools
import json
import logging
import re
import sys
from collections.abc import Callable, Iterable
from typing import Annotated, Any, ParamSpec, TextIO

import typer

from ttsstream.errors import SettingsError, TTSStreamError

Arguments = ParamSpec("Arguments")
Url = Annotated[str, typer.Argument(metavar="URL", help="The dataset: a folder, or a URL such as s3://bucket/name.")]
Version = Annotated[str | None, typer.Option(metavar="HASH", help="The dataset's version. Default: the latest.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def command_line(description: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=description,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )


def reporting_errors(command: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Turn our errors into one message and an exit code: 2 for wrong settings, 1 for bad data or a failed check."""

    @functools.wraps(command)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        logging.getLogger("ttsstream").addHandler(logging.NullHandler())  # commands report what the library logs
        try:
            command(*args, **kwargs)
        except TTSStreamError as error:
            say(f"error: {error}")
            raise typer.Exit(2 if isinstance(error, SettingsError) else 1) from None

    return run


def say(message: str) -> None:
    _write(message, sys.stderr)


def show(lines: Iterable[str]) -> None:
    _write("\n".join(lines), sys.stdout)


def show_json(report: dict[str, Any]) -> None:
    print(json.dumps(report, indent=2))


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


def _write(text: str, stream: TextIO) -> None:
    # A name or a transcript must not act as terminal codes, or fail on a terminal that cannot show it.
    text = CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
