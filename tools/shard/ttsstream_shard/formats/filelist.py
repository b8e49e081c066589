"""File lists: a row per line, with bars, tabs, semicolons or commas between its columns."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow.compute as pc

from ttsstream.errors import DataError, InvalidRow, SettingsError
from ttsstream.format.sample import Sample
from ttsstream.writing import header_seconds
from ttsstream_shard.corpus import spreadsheets
from ttsstream_shard.corpus.classifier import classify_columns
from ttsstream_shard.corpus.columns import (
    FIVE_COLUMNS,
    ID_NAMES,
    NUMBER,
    PRINTED,
    SENTENCE,
    Columns,
    bare,
    find_audio_beside_id,
    find_audio_column,
    mostly,
    names_audio,
    parse_columns,
    parse_header,
    skip_times,
    usual_count,
)
from ttsstream_shard.corpus.dialect import SEPARATORS, Dialect, detect_dialect
from ttsstream_shard.corpus.entries import SKIPPED_LINES, ListEntry, reject
from ttsstream_shard.corpus.files import AudioFolder, locate
from ttsstream_shard.corpus.filesystem import is_url
from ttsstream_shard.corpus.lines import COMMENT, Line, Lines, OneColumn, check_line, list_at
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, note, note_unused, storable
from ttsstream_shard.corpus.spec import NO_TEXT, Listing, Spec
from ttsstream_shard.corpus.stored import Entry
from ttsstream_shard.corpus.times import are_whole_files, find_unread_times, in_its_unit, share_files, span_of
from ttsstream_shard.formats.base import FOR_LISTS, SourceContext, WritableSource
from ttsstream_shard.formats.exporter import Export

AS_NEMO = "Export with --as nemo."
NO_DURATION = re.compile(r"(?i)|[-?]+|n/?a|nan|none|null|unknown|[\d:.,]+ ?(s|sec|ms)?")
CSV_QUOTED = re.compile(r'"[^"]*(""[^"]*)+"')


class FileList(WritableSource):
    """A clip on each line. The columns come from `--columns`, else from a header, else from their content.

    Content tells Tacotron 2's audio and text; LJSpeech's id, printed text and spoken text; RAD-MMM's audio, text,
    speaker, emotion and seconds; and audio and text with a speaker, emotion, language or duration in any order.
    LJSpeech's spoken text is stored, or the printed one where that is empty. Under a header, `normalized_text` is
    preferred and then `text`, and an `id` means the audio only if no other column names files. Where two readings fit,
    the converter asks, and prints the likely `--columns`: when a whole number matches the clips' lengths, when no
    column looks like sentences, or when two do.

    As saved:
        separator: A bar, tab, semicolon or comma. A row with one too many is rejected, never cut. In a list without
            spaces after its commas, a comma before a space is text.
        quote marks: CSV's, between commas and semicolons. Between bars or tabs, only if the paths are quoted too or the
            whole file bears it out.
        other lines: Blank ones, a title, a header, comments after `#` or `//`, and an indented second line under each
            row are skipped.
        paths: May have backslashes, composed or decomposed accents, and no extension.
        durations: Only hints, with a decimal point or comma. The audio is measured.
        a spreadsheet's damage: Stray commas or semicolons, or letters turned to `?`, refuse the list; `--columns`
            overrules a mere suspicion. A cell such as `#NAME?` rejects its row.
    """

    settings = FOR_LISTS | {"columns"}

    @staticmethod
    def matches(spec: Spec) -> bool:
        return False  # it has no mark of its own, and gets what no other format claims

    def read(self, context: SourceContext) -> Listing:
        spec, labels = self.spec, self.labels(context)
        lines = Lines(list_at(spec.path), spec.encoding)
        reader = _ListReader(lines, spec, context)
        if not spec.columns and spec.text_field and bare(spec.text_field) in map(bare, reader.header):
            labels.used.add("text_field")
        listing = self.make_listing(
            lines.path,
            reader.read_entries,
            kind=str(reader),
            labels=labels,
            files=reader.files,
            sample=reader.sample,
            extras=reader.extras,
        )
        return replace(listing, reader=reader)

    @staticmethod
    def write(export: Export) -> None:
        def make_line(row: Entry, sample: Sample) -> str:
            cells = row | {"seconds": f"{row['seconds']:.6f}"}
            return join_with_bars([cells[name] for name in FIVE_COLUMNS], sample)

        check_fits_list(export, labels=("speaker", "emotion"))
        export.write_lists("txt", make_line, FIVE_COLUMNS)


def check_fits_list(export: Export, labels: Sequence[str]) -> None:
    """Refuse what a list would cut, or read back as another name, before anything is written."""
    for column in ("text", *labels):
        values = export.contents[column]
        if column == "text":
            bad = values.filter(pc.match_substring(values, "|"))[:1].to_pylist()
        else:
            bad = [name for name in values.unique().to_pylist() if "|" in name or name.strip().splitlines() != [name]]
        if bad:
            key = export.contents["key"][pc.index(values, bad[0]).as_py()]
            raise DataError(f"A list cannot hold the {column} of {key}, {bad[0]!r:.80}, as it is. {AS_NEMO}")


def join_with_bars(cells: Sequence[str], sample: Sample) -> str:
    """Return a list's line: these cells, in which a line break becomes a space, and then the user's own columns."""
    own = {name: value if isinstance(value, str) else json.dumps(value) for name, value in sample.columns.items()}
    for name, cell in own.items():
        if re.search("[|\r\n]", cell) or cell != cell.strip():
            raise DataError(f"A list cannot hold the {name} of {sample.key}, {cell!r:.80}, as it is. {AS_NEMO}")
    return "|".join([*(" ".join(cell.splitlines()) for cell in cells), *own.values()])


class _ListReader:
    """Reads one file list. A sample of its lines tells its dialect, its header, its audio folder and its columns."""

    def __init__(self, lines: Lines, spec: Spec, context: SourceContext) -> None:
        self._lines, self._spec = lines, spec
        sample = lines.sample()
        self._has_second_lines = _has_second_lines(sample)
        if self._has_second_lines:
            sample = [(number, line) for number, line in sample if not line.startswith("\t")]
        self._dialect = self._find_dialect(sample)
        sample = [(number, line) for number, line in self._dialect.join_lines(sample) if any(self._dialect.split(line))]
        self._first_line, self.header = self._find_header(sample)
        rows = self._split_rows(sample)

        named = self._find_named_columns(rows)
        count = len(named) if named else usual_count(rows)
        full_rows = [fields for fields in rows if len(fields) == count] or rows[:1]
        audio = named.index("audio") if named else find_audio_column(full_rows)
        paths = [fields[audio] for fields in full_rows if audio < len(fields)]
        parent = context.part_of.reader if context.part_of else None
        if not isinstance(parent, _ListReader):
            parent = None
        self.files: AudioFolder = locate(paths, spec, context.scratch, parent.files if parent else None)

        if not named and parent and len(parent.columns) == count and parent.columns.index("audio") == audio:
            named = parent.columns  # a few held-out rows say less than the whole list
        if named and not spec.columns and _has_false_times(named, full_rows):
            named = skip_times(named)
        self._is_guessed = not named
        self.columns: Columns = named or classify_columns(rows, lines.path, self._measure_clip)
        self.extras = tuple(name for name in self.columns if ":" in name)
        empty_row = dict.fromkeys(self.columns, "")
        self.sample = [empty_row | dict(zip(self.columns, fields, strict=False)) for fields in full_rows]
        self._may_be_cut = not share_files([(values["audio"], values.get("start")) for values in self.sample])
        if not spec.no_text:
            texts = [values["text"] for values in self.sample]
            spreadsheets.check_texts(lines.path, texts, trusted=bool(spec.columns or spec.phonemized))
            self._check_whole_files(full_rows)

    def __str__(self) -> str:
        words, separator = f"rows of {'|'.join(self.columns)}", self._dialect.separator
        return words if separator == "|" else f"{words} between {SEPARATORS[separator]}"

    def read_entries(self, notes: Notes) -> Iterator[ListEntry | Rejection]:
        """Yield an entry or a rejection for each row, and note the lines that are skipped."""
        path = self._lines.path
        note_unused(notes, self._find_unused(), path)
        for number, line in self._dialect.join_lines(self._lines):
            fields = self._dialect.split(line, len(self.columns))
            if not any(fields):
                continue
            if self._has_second_lines and line.startswith("\t"):
                note(notes, "indented second lines were skipped", f"{path}:{number}")
                continue
            if self._is_no_row(number, line, fields):
                note(notes, SKIPPED_LINES, f"{path}:{number}")
                continue
            try:
                entry = self._read_entry(number, line, fields)
            except InvalidRow as error:
                yield reject(path, number, fields[0], error)
                continue
            if not self._dialect.quoted and CSV_QUOTED.fullmatch(entry.values["text"]):
                note(notes, "texts look quoted as CSV, and keep those quote marks", f"{path}:{number}")
            yield entry

    def _find_dialect(self, sample: Sequence[Line]) -> Dialect:
        path = self._lines.path
        texts = [line for _, line in sample if not COMMENT.match(line)] or [line for _, line in sample]
        dialect = detect_dialect(self._lines, texts) if texts else None
        if dialect is None:
            example = storable(texts[0]) if texts else "a line over the limit"
            hint = "Or check --audio-root: its lines are no files." if self._spec.no_text else NO_TEXT
            raise OneColumn(f"{path}: {example!r:.200} has no |. Separate the columns with it: audio|text. {hint}")
        spreadsheets.check_lines(path, texts, dialect.separator, trusted=bool(self._spec.columns))
        return dialect

    def _find_header(self, sample: Sequence[Line]) -> tuple[int, list[str]]:
        """Return the line on which the rows start, and the header's cells if the list has a header that we know."""
        spec = self._spec
        rows = {number: self._dialect.split(line) for number, line in sample if not COMMENT.match(line)}
        for number, _ in sample[:10]:
            if number in rows and parse_header(rows[number], not spec.no_text, spec.text_field):
                rows_above = [other for other in rows if other < number and any(map(names_audio, rows[other]))]
                return min([*rows_above, number + 1]), rows[number]
        if sample and not (spec.no_text or spec.columns):
            columns = parse_header(self._dialect.split(sample[0][1]), needs_text=False)
            if columns and "skip" not in columns and "text" not in columns:
                raise SettingsError(
                    f"{self._lines.path}: its header names {', '.join(columns)}, and no text. {NO_TEXT}"
                )
        return _find_first_row(rows), []

    def _split_rows(self, sample: Sequence[Line]) -> list[list[str]]:
        """Return the cells of the sample's lines that are no title, header or comment."""
        below = [(line, self._dialect.split(line)) for number, line in sample if number >= self._first_line]
        rows = [fields for line, fields in below if not COMMENT.match(line) and fields != self.header]
        rows = rows or [fields for _, fields in below if names_audio(fields[0])]  # names may start with #
        if not rows:
            raise DataError(f"{self._lines.path} has no rows below its header or comments. Write one clip a line.")
        return rows

    def _find_named_columns(self, rows: list[list[str]]) -> Columns | None:
        """Return the columns that `--columns` names, or else those that the header does."""
        spec, header = self._spec, self.header
        if spec.columns:
            return parse_columns(spec.columns, ("audio",) if spec.no_text else ("audio", "text"))
        columns = parse_header(header, not spec.no_text, spec.text_field)
        if not columns or bare(header[columns.index("audio")]) not in map(bare, ID_NAMES):
            return columns
        ids = columns.index("audio")
        cells = [[row[at] for row in rows if len(row) == len(header)] for at in range(len(header))]
        others = {header[at]: cells[at] for at, column in enumerate(columns) if column == "skip"}
        audio = find_audio_beside_id(cells[ids], others, spec)
        if audio is None:
            return columns
        roles = {ids: "skip", header.index(audio): "audio"}
        return tuple(roles.get(at, column) for at, column in enumerate(columns))

    def _find_unused(self) -> list[str]:
        """Return the header's names that nothing is taken from, unless the user has chosen the columns."""
        if self._spec.columns:
            return []
        return [name for name, column in zip(self.header, self.columns, strict=False) if name and column == "skip"]

    def _check_whole_files(self, rows: list[list[str]]) -> None:
        """Refuse segments whose times have names that we do not know, since each would get its whole recording."""
        cells = [dict(zip(self.header, row, strict=False)) for row in rows]
        clips = [(values["audio"], values["text"]) for values in self.sample]
        if "start" not in self.columns and (times := find_unread_times(clips, cells, self._find_unused())):
            columns = ["skip" if column == PRINTED else column for column in self.columns]
            roles = dict(zip(map(self.header.index, times), ("start", "end"), strict=False))
            as_segments = shlex.quote(",".join(roles.get(at, name) for at, name in enumerate(columns)))
            as_files = shlex.quote(",".join(columns))
            raise SettingsError(
                f"{self._lines.path}: rows share a file, and seem to be its segments by {', '.join(times)}. If those "
                f"are seconds, give --columns {as_segments}; "
                f"convert any other unit first. For the whole file in each row, give --columns {as_files}."
            )

    def _measure_clip(self, listed: str) -> float | None:
        if not is_url(self.files.folder) and (path := self.files.find(listed)):
            with suppress(InvalidRow):
                return header_seconds(path, path)
        return None

    def _is_no_row(self, number: int, line: str, fields: list[str]) -> bool:
        """Tell whether a line is a title, a header or a comment. A clip's name and `#NAME?` only look so."""
        looks_so = number < self._first_line or fields == self.header or bool(COMMENT.match(line))
        return looks_so and not self.files.names_clip(fields[0]) and not spreadsheets.ERROR_VALUE.fullmatch(fields[0])

    def _read_entry(self, number: int, line: str, fields: list[str]) -> ListEntry:
        check_line(line)
        values = {"text": ""} | dict(zip(self.columns, self._fit_to_columns(line, fields), strict=True))
        if PRINTED in values and not values["text"]:  # many such lists give the spoken form only where it differs
            values["text"] = values[PRINTED]
        self._check_values(line, values)
        names = dict(zip(self.columns, self.header, strict=False))
        span = span_of(*(in_its_unit(names.get(role, ""), values.get(role)) for role in ("start", "end", "seconds")))
        extras = tuple(values[name] for name in self.extras)
        return ListEntry(
            number, values["audio"], values, span, may_be_cut=self._may_be_cut, place=values.get("pitch"), extras=extras
        )

    def _fit_to_columns(self, line: str, fields: list[str]) -> list[str]:
        """Return a cell for each column. Spreadsheets add empty cells at the end, and other programs leave them out."""
        columns, mark = self.columns, self._dialect.separator
        missing = set(columns[len(fields) :])
        optional = {"text"} if PRINTED in columns else set()
        if self.header:
            optional.add("skip")
        if missing <= optional and not any(fields[len(columns) :]):
            return fields[: len(columns)] + [""] * (len(columns) - len(fields))
        fix = "Take any | out of the text" if mark == "|" else f"Put a text that has {SEPARATORS[mark]} in quote marks"
        raise InvalidRow(
            "malformed row",
            f"{line!r:.200} has {len(fields)} columns, but the list is read as {'|'.join(columns)}. "
            f"{fix}, or give --columns.",
        )

    def _check_values(self, line: str, values: dict[str, str]) -> None:
        """Raise InvalidRow for a row whose cells have shifted, or that a spreadsheet has damaged."""
        text, speaker = values["text"], values.get("speaker", "")
        printed = values.get(PRINTED, text)
        if not self.header and printed != text and _differs_in_words(printed, text):
            raise InvalidRow(
                "malformed row",
                f"{line!r:.200} should hold one text twice, as printed and as spoken. "
                "Take any | out of the text, or give --columns audio,skip,text to use the last column as it is.",
            )
        for name in ("audio", "speaker"):
            if values.get(name) == "":
                raise InvalidRow("malformed row", f"{line!r:.200} has an empty {name} column. Fill it in.")
        if self._is_guessed and " " in speaker and SENTENCE.fullmatch(speaker):
            raise InvalidRow("malformed row", f"its speaker, {speaker!r:.80}, reads like text. Check its columns.")
        labels = (values.get(name, "") for name in ("audio", "speaker", "emotion", "language"))
        spreadsheets.check_cells("" if self._spec.no_text else text, labels)
        seconds = values.get("seconds", "")
        is_duration = any(pattern.fullmatch(seconds) for pattern in (NUMBER, NO_DURATION, spreadsheets.ERROR_VALUE))
        if not self.header and not is_duration:
            raise InvalidRow("malformed row", f"its duration, {seconds!r:.80}, is no number. Check its columns.")


def _has_second_lines(sample: Sequence[Line]) -> bool:
    """Tell whether each row has an indented line under it, such as its pronunciation."""
    indented = [line.startswith("\t") for _, line in sample[:20]]
    return len(indented) > 1 and not any(indented[::2]) and all(indented[1::2])


def _find_first_row(rows: dict[int, list[str]]) -> int:
    """Return the first line that is neither a title nor a header in words that we do not know.

    A title has no columns. Among rows whose names have digits, such a header has no path, digit or sentence.
    """
    later_rows = list(rows.values())[1:]
    names_have_digits = mostly([re.search(r"\d", row[0]) or any(map(names_audio, row)) for row in later_rows])
    for number, fields in list(rows.items())[:10]:
        if any(map(names_audio, fields)) or re.fullmatch(r"[^\s=\d]*\d\S*", fields[0]):
            return number
        has_columns = sum(map(bool, fields)) > 1
        if has_columns and (not names_have_digits or any(map(SENTENCE.fullmatch, fields[1:]))):
            return number
    return 1


def _has_false_times(columns: Columns, rows: list[list[str]]) -> bool:
    cells = [dict(zip(columns, row, strict=False)) for row in rows]
    return are_whole_files([(each.get("audio", ""), each.get("start"), each.get("end")) for each in cells])


def _differs_in_words(printed: str, spoken: str) -> bool:
    """Tell whether two texts differ by more than spelling out numbers and abbreviations would explain."""
    printed = printed.removesuffix(".") if printed.count(" ") > 1 else printed  # other dots end abbreviations
    words = re.findall(r"[\u3040-\u9fff]|\b[^\W\d]{2,}\b(?!\.)", re.sub(r"\b[A-Z]{2,}\b", "", printed).lower())
    least = 2 if re.search(r"\d", printed) else 1
    return len(words) >= least and sum(word in spoken.lower() for word in words) < 0.4 * len(words)
