"""Log messages that can be kept with a result, for the processes that take the result without doing the work."""

import logging
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TypeVar

Result = TypeVar("Result")
Note = tuple[int, str]  # a level and a message
_held: ContextVar[list[Note] | None] = ContextVar("held", default=None)


def log_note(level: int, message: str) -> None:
    """Log a message, unless `hold_notes` holds it back."""
    if (held := _held.get()) is None:
        logging.getLogger("ttsstream").log(level, message)
    else:
        held.append((level, message))


def hold_notes(work: Callable[[], Result]) -> tuple[Result, list[Note]]:
    """Return the result of some work, and its notes instead of logging them. If it fails, they are logged."""
    notes: list[Note] = []
    token = _held.set(notes)
    try:
        return work(), notes
    except Exception:
        log_notes(notes)
        raise
    finally:
        _held.reset(token)


def log_notes(notes: Iterable[Note]) -> None:
    for level, message in notes:
        logging.getLogger("ttsstream").log(level, message)
