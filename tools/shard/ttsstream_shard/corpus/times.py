"""Where a segment lies in its recording."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ttsstream.errors import InvalidRow
from ttsstream_shard.corpus.columns import mostly

CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):([0-5]?\d(?:\.\d+)?)")
TIME_NAME = re.compile(r"(?i)start|begin|end|stop|onset|offset|time|^(from|to|in|out|t\d|[tx]_?m(in|ax))(\b|_)")
DATE = re.compile(r"\d{4}([-/.])\d\d?\1\d\d?\b|\d\d?([-/.])\d\d?\2\d{4}\b")
TO_THE_END = re.compile(r"-1([.,]0*)?")  # as Kaldi writes it
Times = tuple[float | None, float | None]  # a segment's offset and its seconds


def seconds_in(value: Any) -> float | None:
    """Read seconds, with a decimal point or comma, or h:mm:ss.fff. Return None for anything else."""
    if hasattr(value, "total_seconds"):
        return seconds_in(value.total_seconds())
    text = value.strip().replace(",", ".") if isinstance(value, str) else value
    if isinstance(text, str) and (clock := CLOCK.fullmatch(text)):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3])
    try:
        return number if 0 <= (number := float(text)) < math.inf else None
    except (TypeError, ValueError, OverflowError):
        return None


def in_its_unit(name: str, value: Any) -> Any:
    """Return the value of a column such as start_ms in seconds, and any other as it is."""
    is_ms = name.lower().rstrip(")] ").endswith("ms")
    return number / 1000 if is_ms and (number := seconds_in(value)) is not None else value


def span_of(start: Any, end: Any = None, duration: Any = None) -> Times:
    """Return a row's offset and seconds. Without a start or an end it is a whole file, and its duration a hint."""
    if start in (None, "") and end in (None, ""):
        return None, seconds_in(duration)
    offset = _require_seconds("start", start)
    if TO_THE_END.fullmatch(str(end)):
        return offset or None, None
    if end in (None, ""):
        return offset, None if duration in (None, "") else _require_seconds("duration", duration)
    if (seconds := round(_require_seconds("end", end) - offset, 9)) <= 0:
        raise InvalidRow("malformed row", f"its end, {end!r:.80}, is not after its start, {start!r:.80}. Correct them.")
    return offset, seconds


def are_whole_files(rows: Sequence[tuple[str, Any, Any]]) -> bool:
    """Tell whether rows of a file, a start and an end have a file each, and only dates or zeros for times."""
    return len({audio for audio, _, _ in rows}) == len(rows) > 0 and all(
        DATE.match(str(start)) or seconds_in(start) == seconds_in(end) == 0 for _, start, end in rows
    )


def share_files(rows: Sequence[tuple[str, Any]]) -> bool:
    """Tell whether most rows are segments of files that other rows use too. Each row is a file and a start."""
    counts = Counter(audio for audio, _ in {(audio, str(start)) for audio, start in rows})
    return mostly([counts[audio] > 1 for audio, _ in rows])


def find_unread_times(
    clips: Sequence[tuple[str, str]], records: Sequence[Mapping[str, Any]], unused: Iterable[str]
) -> list[str]:
    """Return the unused fields that seem to be times, if most of these pairs of a file and a text share their files."""
    clips, records = clips[:20], records[:20]  # the rest of a sample is spread over the list
    files = {audio for audio, _ in clips}
    if 2 * len(set(clips)) < 3 * len(files):
        return []
    values = {name: [seconds_in(each.get(name)) for each in records] for name in unused if TIME_NAME.search(name)}
    return [name for name, times in values.items() if len(set(times) - {None}) > len(files)]


def _require_seconds(name: str, value: Any) -> float:
    if (seconds := seconds_in(value)) is None:
        raise InvalidRow(
            "malformed row", f"its {name}, {value!r:.80}, is no number of seconds or h:mm:ss.fff. Correct it."
        )
    return seconds
