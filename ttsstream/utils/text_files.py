"""Turns users' text files into text: by the byte order mark, else by the encoding that they name, else as UTF-8."""

import codecs
import io
import os
import re
from typing import BinaryIO, TextIO

from ttsstream.errors import SettingsError

MAX_TEXT_BYTES = 2**28
UNDECODED = re.compile("[\udc80-\udcff]")  # what the error handler "surrogateescape" makes of a bad byte
MARKS = {  # UTF-32's come first, because one of them begins like UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def open_text(file: BinaryIO, encoding: str | None = None) -> TextIO:
    """Return a seekable binary file as text, with "\\n" for every line end and a surrogate for each bad byte."""
    start = file.read(4)
    file.seek(0)
    marked = next((name for mark, name in MARKS.items() if start.startswith(mark)), None)
    try:
        return io.TextIOWrapper(file, marked or encoding or "utf-8", "surrogateescape")
    except LookupError:
        raise SettingsError(f"--encoding {encoding} is unknown. Give one such as cp1252, gbk or cp932.") from None


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """Return a whole file's text. Raise UnicodeError with the cause, for the caller to place."""
    text = open_text(io.BytesIO(data), encoding).read()
    if bad := UNDECODED.search(text):
        line = text.count("\n", 0, bad.start()) + 1
        raise UnicodeError(f"line {line} is not {encoding or 'UTF-8'}, so save the file as that")
    return text


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """Return a text file's bytes. Raise ValueError with the cause if it cannot be read or is too large."""
    try:
        with open(path, "rb") as file:  # it may be a pipe
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise ValueError(error.strerror) from None
    if len(data) > MAX_TEXT_BYTES:
        raise ValueError("it is over the limit of 256 MiB")
    return data


def read_text(path: str | os.PathLike[str]) -> str:
    """Return the text of a file in Unicode. Raise ValueError with the cause, for the caller to place."""
    return decode_text(read_bytes(path))
