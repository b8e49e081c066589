"""Decides when a wrong answer is what the store holds, and no accident on the way."""

import time
from collections import Counter

SAME_ANSWERS = 6
STREAK_SECONDS = 1
Wrong = int | None  # the checksum of bytes that are not sound, or None for a file that is missing


class Verdicts:
    """The wrong answers of a store that came often enough to be believed.

    Pausing between them takes a second or two. That is spent once on a file, and not on the heels of another verdict:
    a loop that looks for a good sample among many bad ones would stand still.
    """

    def __init__(self, needed: int) -> None:
        self._needed = needed  # equal answers
        self._believed: dict[str, set[Wrong]] = {}
        self._streak_ends = 0.0

    def is_believed(self, name: str, answer: Wrong, answers: Counter[Wrong]) -> bool:
        """Add the answer to those of one read, and tell whether it stands."""
        answers[answer] += 1
        if answers[answer] < self._needed and answer not in self._believed.get(name, ()):
            return False
        self._believed.setdefault(name, set()).add(answer)
        self._streak_ends = time.monotonic() + STREAK_SECONDS
        return True

    def needs_pause(self, name: str, answers: Counter[Wrong]) -> bool:
        """Tell whether to wait before asking again. Answers that differ are always worth it."""
        return len(answers) > 1 or (name not in self._believed and time.monotonic() > self._streak_ends)

    def note_found(self, name: str) -> None:
        self._believed.get(name, set()).discard(None)
