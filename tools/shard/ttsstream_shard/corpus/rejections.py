"""The rows that cannot be used, and how they are shown."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ttsstream.errors import DataError

SHOWN = 10


class Rejection(NamedTuple):
    list_path: str
    line: int
    audio: str
    reason: str  # a few words, the same for every row with this fault
    detail: str  # the cause and the cure

    def __str__(self) -> str:
        return f"{self.list_path}:{self.line}: {self.reason}: {self.detail}"


def encode_rejections(rejections: Iterable[Rejection]) -> bytes:
    """Return JSON Lines in ASCII, in which no character of a path or a transcript can end a line early."""
    names = ("list", "line", "audio", "reason", "detail")
    return "".join(json.dumps(dict(zip(names, each, strict=True))) + "\n" for each in rejections).encode()


def listed(rejections: Sequence[Rejection]) -> list[str]:
    """Return the lines for a run that stores no rejected.jsonl."""
    counts = ", ".join(f"{count:,} {reason}" for reason, count in Counter(r.reason for r in rejections).most_common())
    lines = [f"Rejected: {counts or 'none'}.", *map(str, rejections[:SHOWN])]
    if len(rejections) > SHOWN:  # not under --out, where it would replace a published version's file
        with tempfile.NamedTemporaryFile(prefix="rejected-", suffix=".jsonl", delete=False) as file:
            file.write(encode_rejections(rejections))
        lines.append(f"and {len(rejections) - SHOWN:,} more; all are in {file.name}")
    return [f"  {line}" for line in lines]


def failure(message: str, rejections: Sequence[Rejection]) -> DataError:
    error = DataError(message)
    error.__notes__ = listed(rejections)
    return error


def check_strict(rejections: Sequence[Rejection], strict: bool) -> None:
    if strict and rejections:
        raise failure("--strict stopped at a bad row, and nothing was published.", rejections)
