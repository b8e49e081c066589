"""Users' text files, however they were saved. `open_text` is the one place where bytes become text."""

import codecs
import io
import json
import os
import re
from typing import BinaryIO, TextIO

from ttsstream.errors import SettingsError

MAX_TEXT_BYTES = 2**28
UNDECODED = re.compile("[\udc80-\udcff]")  # what the error handler "surrogateescape" makes of a bad byte


def open_text(file: BinaryIO, encoding: str | None = None, *, rows: bool = False) -> TextIO:
    """Return a seekable binary file as text, with "\\n" for every line end and a surrogate for each bad byte.

    It is UTF-8, UTF-16 or UTF-32. `encoding` is for a file that is none of them, so one flag can serve many files.
    In a file of `rows` a few damaged ones do not count against UTF-8.

        with open_text(open("list.txt", "rb"), "cp1252", rows=True) as lines: ...
    """
    start = file.read(4096)
    found: str = json.detect_encoding(start)
    if found in ("utf-8", "utf-16-le", "utf-16-be"):  # there is no byte order mark
        found = _without_mark(file, start, encoding, rows)
    file.seek(0)
    return io.TextIOWrapper(file, found, "surrogateescape")


def read_text(path: str | os.PathLike[str], encoding: str | None = None) -> str:
    """Return a whole file, as `open_text` reads it. Raise ValueError with the cause, for the caller to place.

    So `read_text("cmudict-0.7b", "latin-1")` reads that dictionary as it was published, or saved again as Unicode.
    """
    try:
        with open(path, "rb") as file:  # it may be a pipe
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise ValueError(error.strerror) from None
    if len(data) > MAX_TEXT_BYTES:
        raise ValueError("it is over the limit of 256 MiB")
    text = open_text(io.BytesIO(data), encoding).read()
    if bad := UNDECODED.search(text):
        line = text.count("\n", 0, bad.start()) + 1
        raise ValueError(f"line {line} is not UTF-8, so save the file as that")
    return text


def _without_mark(file: BinaryIO, start: bytes, encoding: str | None, rows: bool) -> str:
    is_wide = re.match("(?i)utf.?(16|32)", encoding or "")
    even, odd = start[::2].count(0), start[1::2].count(0)
    if not is_wide and max(even, odd) > 10 * min(even, odd) + len(start) // 40:
        return "utf-16-be" if even > odd else "utf-16-le"
    if not encoding:
        return "utf-8"
    file.seek(0)
    text, good, bad = io.TextIOWrapper(file, "utf-8", "surrogateescape"), 0, 0
    while line := text.readline(2**20):
        if not line.isascii():
            good, bad = (good, bad + 1) if UNDECODED.search(line) else (good + 1, bad)
    text.detach()
    return "utf-8" if good > bad and (rows or not bad) else _codec(encoding)


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)  # refuses codecs that are not for text
        return codecs.lookup(encoding).name
    except LookupError:
        raise SettingsError(f"--encoding {encoding} is unknown. Give one such as cp1252, gbk or cp932.") from None
