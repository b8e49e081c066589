"""How a list's lines are cut into fields: the separator, and whether quote marks are text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from ttsstream_shard.corpus.columns import from_header
from ttsstream_shard.corpus.lines import Line, Lines

QUOTED = r'"(?:[^"]|"")*"'
MAX_CELL_LINES = 10
NAMES = {"|": "|", "\t": "tabs", ";": "semicolons", ",": "commas"}


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoted: bool = False  # as CSV quotes
    tight: bool = False  # a comma or a semicolon before a space is punctuation

    def split(self, line: str, expected: int | None = None) -> list[str]:
        if self.separator == "|" and not self.quoted:
            if re.fullmatch(QUOTED, line) and line.count('"', 0, line.find("|")) == 1:  # a spreadsheet's only cell
                line = _unquoted(line)
            return [field.strip() for field in line.split("|")]
        fields = [_unquoted(field.strip()) if self.quoted else field.strip() for field in self.raw(line)]
        if self.tight and expected not in (None, len(fields)):  # a stray space after a real separator
            loose = replace(self, tight=False).split(line)
            return loose if len(loose) == expected else fields
        return fields

    def raw(self, line: str) -> list[str]:
        return self._field.findall(self.separator + line)

    def records(self, lines: Iterable[Line]) -> Iterator[Line]:
        """Join the lines of a quoted cell that holds line breaks. What looks like a row of its own is never joined."""
        held: list[Line] = []
        starts_row = re.compile(rf'([^\s"]+|"[^"]+"){re.escape(self.separator)}')
        for number, line in lines:
            if held and (starts_row.match(line) or len(held) == MAX_CELL_LINES):
                yield from held
                held = []
            if not held and not (self.quoted and self._is_open(line)):
                yield number, line
                continue
            held.append((number, line))
            if not self._is_open(joined := "\n".join(text for _, text in held)):
                yield held[0][0], joined
                held = []
        yield from held

    def _is_open(self, line: str) -> bool:
        return line.count('"') % 2 == 1 and any(
            field.startswith('"') and field.count('"') % 2 for field in self.raw(line)
        )

    @cached_property
    def _field(self) -> re.Pattern[str]:
        mark = re.escape(self.separator)
        plain = rf"(?:[^{mark}]|{mark}(?= ))*" if self.tight else rf"[^{mark}]*"
        return re.compile(rf"{mark}( *{QUOTED} *(?={mark}|$)|{plain})" if self.quoted else rf"{mark}({plain})")


def detect(lines: Lines, sample: Sequence[str]) -> Dialect | None:
    """Return None for a list of one column."""
    headed = [mark for mark in NAMES if any(from_header(line.split(mark)) for line in sample[:3])]
    present = headed[:1] or [mark for mark in NAMES if 2 * sum(mark in line for line in sample) >= len(sample)]
    present = present or [mark for mark in "|\t" if any(mark in line for line in sample)]
    if not present:
        return None
    if present[0] in "|\t":
        if (
            present[:2] == ["|", "\t"]
            and _first_comes(sample, "\t|") == "\t"
            and _regular(sample, "\t")
            and not _regular(sample, "|")
        ):
            present = present[1:]
        return Dialect(present[0], quoted=_is_quoted(lines, sample, present[0]))
    # The first separator follows a path or an id, before any punctuation of the text.
    mark = _first_comes(sample, "".join(present))
    spaced = sum(line.partition(mark)[2].startswith(" ") for line in sample)
    return Dialect(mark, quoted=True, tight=2 * spaced < len(sample))


def _first_comes(sample: Sequence[str], marks: str) -> str:
    unquoted = (re.sub(QUOTED, "", line) for line in sample)
    firsts = Counter(
        found[0] for line in unquoted if (found := re.search(f"[{marks}](?! )", line) or re.search(f"[{marks}]", line))
    )
    return max(marks, key=firsts.__getitem__)


def _regular(sample: Sequence[str], mark: str) -> bool:
    return len({line.count(mark) for line in sample}) == 1


def _is_quoted(lines: Lines, sample: Sequence[str], mark: str) -> bool:
    """Between bars or tabs a quote mark is text, unless the paths are quoted, or each one stands as CSV needs it."""
    as_csv = Dialect(mark, quoted=True)
    firsts = [as_csv.raw(line) for line in sample]
    if all(len(fields) > 1 and re.fullmatch(QUOTED, fields[0]) for fields in firsts[len(firsts) // 2 :]):
        return True
    records = (as_csv.raw(line) for _, line in as_csv.records(lines) if '"' in line)
    with_quotes = ((field, len(fields)) for fields in records for field in fields if '"' in field)
    cause, doubled = re.compile('["|\n]' if mark == "|" else '[",\t\n]'), False
    for field, count in islice(with_quotes, 10_000):
        if not (re.fullmatch(QUOTED, field) and cause.search(field[1:-1])) or (mark == "|" and count == 1):
            return False
        doubled = doubled or mark != "|" or '"' in field[1:-1]
    return doubled


def _unquoted(field: str) -> str:
    return field[1:-1].replace('""', '"').strip() if re.fullmatch(QUOTED, field) else field
