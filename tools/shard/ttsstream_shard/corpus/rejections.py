"""The rows that cannot be used, and how they are shown."""

import json
import math
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ttsstream.errors import DataError

SHOWN = 10
MAX_REJECTED = 0.1  # the share of its rows that a conversion may reject, unless it is told another
ALWAYS_TOLERATED = 10  # rows, so that a small list may have a few bad ones


class Rejection(NamedTuple):
    """A row that cannot be used.

    The converter rejects a row that it cannot use, and continues with the other rows. It writes the rejected rows to
    `rejected.jsonl` in the dataset's folder. Each entry has the source (`list`), the `line`, the `audio` path, one of
    the reasons below (`reason`), and a `detail` that gives the cause and the fix.

    Reasons:
        malformed row: The row cannot be parsed. It may have the wrong number of columns, often because its text
            contains the separator. It may lack its audio or its speaker, have invalid times, or hold a spreadsheet's
            error value. Or a line, a word or a JSON entry exceeds its size limit.
        not UTF-8: The line is in another encoding. If that is true of more than one line in 20, the converter refuses
            the whole file list. Name the encoding with `--encoding`.
        repeated row: An earlier row has the same clip, text, speaker and emotion.
        empty text: The row has no transcript, or none of the transcript's symbols is in the symbol table.
        unknown symbols: Most of the text's symbols are not in the symbol table. Spaces are not counted.
        missing audio: The audio file was not found.
        empty audio: The audio file has no samples.
        ambiguous audio: The row's path matches two files, or the paths of two rows match the same file.
        unreadable audio: The decoder cannot read the file, or reads only a part of it, as with a chained Ogg file. Some
            formats need the extra `av`. The `detail` gives an ffmpeg command that converts the file.
        cut short: The file holds less audio than its header says, or it ends before the row's segment ends. An MP3
            without a Xing header counts as cut short if it ends inside a frame. Two harmless cases are accepted: a WAV
            whose header has a placeholder for the length, and an MP3 that claims up to five frames too many.
        not finite: The audio has float samples that are NaN or infinite.
        out of range: The audio has float samples above 4, where full scale is 1.
        digital silence: Every sample is zero.
        too short: The clip is shorter than one FFT window, which is `mel.n_fft` samples.
        too long: The file's header shows that the clip exceeds a limit, such as 600 seconds or 2 GiB.
        unusable pitch file: An imported f0 track is not in Hz, or its length is wrong by more than one frame.
        unusable array: The file for one of your `npy` columns cannot be used.
        overlapping members: The clip shares tar members with an earlier clip, as the recording of a second microphone
            may. This reason occurs only with `--in-place`, where each sample needs its own range of bytes in the tar.
            Without `--in-place`, the converter accepts the clip.
    """

    list_path: str
    line: int
    audio: str
    reason: str  # a few words, the same for every row with this fault
    detail: str  # the cause and the fix

    def __str__(self) -> str:
        return f"{self.list_path}:{self.line}: {self.reason}: {self.detail}"


def encode_rejections(rejections: Iterable[Rejection]) -> bytes:
    """Return JSON Lines in ASCII, in which no character of a path or a transcript can end a line early."""
    names = ("list", "line", "audio", "reason", "detail")
    return "".join(json.dumps(dict(zip(names, each, strict=True))) + "\n" for each in rejections).encode()


def without_quotes(rejections: Iterable[Rejection]) -> list[Rejection]:
    """Take the words of unreadable lines out of their rejections. Nobody can tell whether those were removed."""
    detail = "it is not quoted here, because it may be a removed row's. --dry-run shows what is wrong with it."
    return [
        each._replace(audio="", detail=detail) if each.reason in ("malformed row", "not UTF-8") else each
        for each in rejections
    ]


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


def check_share(rejections: Sequence[Rejection], rows: int, max_rejected: float) -> None:
    """Refuse to publish what is left of a half-copied corpus, or of one that was read with the wrong settings."""
    if len(rejections) > max(ALWAYS_TOLERATED, max_rejected * rows):
        share = math.ceil(100 * len(rejections) / rows) / 100
        raise failure(
            f"{len(rejections):,} of {rows:,} rows are rejected, so nothing was published. Fix the cause shown "
            f"below, or publish the other rows with --max-rejected {share:g} (in Python, max_rejected={share:g}).",
            rejections,
        )


def check_strict(rejections: Sequence[Rejection], strict: bool) -> None:
    if strict and rejections:
        raise failure("--strict stopped at a bad row, and nothing was published.", rejections)
