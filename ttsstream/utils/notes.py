"""Log messages that can be kept with a result, for the processes that take the result without doing the work."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Note = tuple[int, str]  # a level and a message
_kept: ContextVar[list[Note]] = ContextVar("kept")


def log_note(level: int, message: str) -> None:
    """Log a message. Under `keeping_notes` it is kept too, even if this process's logger would drop it."""
    _kept.get([]).append((level, message))
    logging.getLogger("ttsstream").log(level, message)


@contextmanager
def keeping_notes() -> Iterator[list[Note]]:
    """Give a list, to which the notes of this block are added."""
    token = _kept.set([])
    try:
        yield _kept.get()
    finally:
        _kept.reset(token)


def repeat_notes(notes: Iterable[Note]) -> None:
    for level, message in notes:
        log_note(level, message)
