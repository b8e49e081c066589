"""Keeps users' names, paths and texts from acting on a terminal, or from forging lines in a log."""

import logging
import re

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
LOGGERS = ("ttsstream", "ttsstream.checkpoints", "ttsstream.storage")  # a logger's filter does not reach its children


def as_text(line: str) -> str:
    r"""Spell out whatever would end the line, act as a terminal code or turn the writing around.

    So `print(as_text("a\nb\x1b[2J"))` shows `a\nb\x1b[2J`.
    """
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], line)


def guard_loggers() -> None:
    """Make each of the library's log records one plain line, whichever handler gets it."""
    for name in LOGGERS:
        logging.getLogger(name).addFilter(_as_one_line)


def _as_one_line(record: logging.LogRecord) -> bool:
    record.msg, record.args = as_text(record.getMessage()), ()
    return True
