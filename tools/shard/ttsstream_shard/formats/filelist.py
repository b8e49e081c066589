"""File lists: a row per line, with bars, tabs, semicolons or commas between its columns."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow.compute as pc

from ttsstream.errors import DataError, InvalidRow, SettingsError
from ttsstream.format.sample import Sample
from ttsstream.writing import header_seconds
from ttsstream_shard.corpus import columns as reading
from ttsstream_shard.corpus import spreadsheets
from ttsstream_shard.corpus.columns import FIVE_COLUMNS, NUMBER, PRINTED, SENTENCE, mostly
from ttsstream_shard.corpus.dialect import NAMES, Dialect, detect
from ttsstream_shard.corpus.entries import Entry, rows_of
from ttsstream_shard.corpus.files import Files, locate
from ttsstream_shard.corpus.lines import COMMENT, Line, Lines, OneColumn, check_line, list_at
from ttsstream_shard.corpus.places import is_url
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, note, note_unused, storable
from ttsstream_shard.corpus.spec import NO_TEXT, Labels, Listing, Spec
from ttsstream_shard.corpus.times import are_whole_files, in_its_unit, span_of, unread_times
from ttsstream_shard.formats.base import FOR_LISTS, Context, WritableFormat
from ttsstream_shard.formats.unpack import Export, ListLine

AS_NEMO = "Export with --as nemo."
NO_DURATION = re.compile(r"(?i)|[-?]+|n/?a|nan|none|null|unknown|[\d:.,]+ ?(s|sec|ms)?")
CSV_QUOTED = re.compile(r'"[^"]*(""[^"]*)+"')


class FileList(WritableFormat):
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

    def read(self, context: Context) -> Listing:
        lines, whole = Lines(list_at(self.spec.path), self.spec.encoding), context.part_of and context.part_of.layout
        labels = self.labels(context)
        reader = _Reader(lines, self.spec, labels, context, whole if isinstance(whole, _Reader) else None)
        origin, where = self.origin(lines.path, labels, reader.files, reader.sample, reader.extras)
        rows = rows_of(reader.entries, origin, labels, reader.files)
        return Listing(labels=labels, reading=f"{reader}, {where}", rows=rows, layout=reader)

    @staticmethod
    def write(export: Export) -> None:
        def line(entry: dict[str, Any], _: Sample) -> ListLine:
            cells = entry | {"seconds": f"{entry['seconds']:.6f}"}
            return bar_separated(entry, {name: cells[name] for name in FIVE_COLUMNS})

        check_cells(export, labels=("speaker", "emotion"))
        export.write_lists("txt", line)


def check_cells(export: Export, labels: Sequence[str]) -> None:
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


def bar_separated(entry: dict[str, Any], cells: dict[str, str]) -> ListLine:
    """Return the line of these cells and the entry's own columns, and the setting that reads it."""
    if any(re.search("[|\r\n]", value) for value in entry["extras"].values()):
        raise DataError(f"A column of {entry['key']} holds a | or a line break, which a list cannot. {AS_NEMO}")
    cells = cells | {"text": " ".join(cells["text"].splitlines())} | entry["extras"]
    return "|".join(cells.values()), {"columns": ",".join(cells)}


class _Reader:
    """One list, with the reading that a sample of its rows suggests."""

    def __init__(self, lines: Lines, spec: Spec, labels: Labels, context: Context, part_of: "_Reader | None") -> None:
        self._lines, sample = lines, lines.sample()
        indented = [line.startswith("\t") for _, line in sample[:20]]
        self._has_second_lines = len(indented) > 1 and all(each == at % 2 for at, each in enumerate(indented))
        if self._has_second_lines:  # as a pronunciation under each text
            sample = [(number, line) for number, line in sample if not line.startswith("\t")]
        texts = [line for _, line in sample if not COMMENT.match(line)] or [line for _, line in sample]
        if not texts or not (dialect := detect(lines, texts)):
            example = storable(texts[0]) if texts else "a line over the limit"
            raise OneColumn(
                f"{lines.path}: {example!r:.200} has no |. Separate the columns with it: audio|text. "
                + ("Or check --audio-root: its lines are no files." if spec.no_text else NO_TEXT)
            )
        spreadsheets.check_lines(lines.path, texts, dialect.separator, trusted=bool(spec.columns))
        self._dialect = dialect
        records = [(number, line) for number, line in dialect.records(sample) if any(dialect.split(line))]
        self._start, self._header = _preamble(records, dialect, spec)
        if not (spec.no_text or spec.columns or self._header):
            without_text = reading.from_header(dialect.split(records[0][1]) if records else (), needs_text=False)
            if without_text and not {"skip", "text"} & {*without_text}:
                raise SettingsError(f"{lines.path}: its header names {', '.join(without_text)}, and no text. {NO_TEXT}")
        below = [(line, dialect.split(line)) for number, line in records if number >= self._start]
        rows = [fields for line, fields in below if not COMMENT.match(line) and fields != self._header]
        rows = rows or [fields for _, fields in below if reading.names_audio(fields[0])]  # names may start with #
        if not rows:
            raise DataError(f"{lines.path} has no rows below its header or comments. Write one clip a line.")

        needed = ("audio",) if spec.no_text else ("audio", "text")
        named = reading.parse_columns(spec.columns, needed) if spec.columns else self._headed(rows, spec)
        count = len(named) if named else reading.usual_count(rows)
        whole = [fields for fields in rows if len(fields) == count] or rows[:1]
        at = named.index("audio") if named else reading.audio_column(whole)
        listed = [fields[at] for fields in whole if at < len(fields)]
        self.files: Files = locate(listed, spec, context.scratch, part_of.files if part_of else None)
        if not named and part_of and len(part_of.columns) == count and part_of.columns.index("audio") == at:
            named = part_of.columns  # a few held-out rows say less than the whole list
        if named and not spec.columns:
            named = _without_false_times(named, whole)
        self._is_guessed = not named
        self.columns: reading.Columns = named or reading.recognize(rows, lines.path, self._measure)
        self.extras = tuple(name for name in self.columns if ":" in name)
        self.sample = [dict.fromkeys(self.columns, "") | dict(zip(self.columns, row, strict=False)) for row in whole]
        if not spec.columns and spec.text_field and reading.bare(spec.text_field) in map(reading.bare, self._header):
            labels.used.add("text_field")
        self._has_text = not spec.no_text
        if self._has_text:
            trusted = bool(spec.columns or spec.phonemized)
            spreadsheets.check_texts(lines.path, [values["text"] for values in self.sample], trusted=trusted)
        skipped = zip(self._header, () if spec.columns else self.columns, strict=False)
        self._unused = [name for name, column in skipped if name and column == "skip"]
        if self._has_text and "start" not in self.columns:
            self._check_whole_files(whole)

    def __str__(self) -> str:
        separator = self._dialect.separator
        return f"rows of {'|'.join(self.columns)}" + (f" between {NAMES[separator]}" if separator != "|" else "")

    def _check_whole_files(self, rows: list[list[str]]) -> None:
        cells = [dict(zip(self._header, row, strict=False)) for row in rows]
        pairs = [(values["audio"], values["text"]) for values in self.sample]
        if times := unread_times(pairs, cells, self._unused):
            columns = ["skip" if column == PRINTED else column for column in self.columns]
            roles = dict(zip(map(self._header.index, times), ("start", "end"), strict=False))
            as_segments = shlex.quote(",".join(roles.get(at, name) for at, name in enumerate(columns)))
            as_files = shlex.quote(",".join(columns))
            raise SettingsError(
                f"{self._lines.path}: rows share a file, and seem to be its segments by {', '.join(times)}. If those "
                f"are seconds, give --columns {as_segments}; "
                f"convert any other unit first. For the whole file in each row, give --columns {as_files}."
            )

    def _headed(self, rows: list[list[str]], spec: Spec) -> reading.Columns | None:
        header = self._header
        if not (columns := reading.from_header(header, not spec.no_text, spec.text_field)):
            return None
        at = columns.index("audio")
        if reading.bare(header[at]) in map(reading.bare, reading.ID_NAMES):
            cells = [[row[i] for row in rows if len(row) == len(header)] for i in range(len(header))]
            others = {header[i]: cells[i] for i, column in enumerate(columns) if column == "skip"}
            if (name := reading.audio_beside_id(cells[at], others, spec)) is not None:
                roles = {at: "skip", header.index(name): "audio"}
                return tuple(roles.get(i, column) for i, column in enumerate(columns))
        return columns

    def entries(self, notes: Notes) -> Iterator[Entry | Rejection]:
        path, named = self._lines.path, dict(zip(self.columns, self._header, strict=False))
        note_unused(notes, self._unused, path)
        for number, line in self._dialect.records(self._lines):
            fields = self._dialect.split(line, len(self.columns))
            if not any(fields):
                continue
            if self._has_second_lines and line.startswith("\t"):
                note(notes, "indented second lines were skipped", f"{path}:{number}")
                continue
            is_aside = number < self._start or fields == self._header or COMMENT.match(line)
            if is_aside and not self.files.names_clip(fields[0]) and not spreadsheets.ERROR_VALUE.fullmatch(fields[0]):
                note(notes, "header, title or comment lines were skipped", f"{path}:{number}")
                continue
            try:
                check_line(line)
                values = self._values(line, fields)
                span = span_of(*(in_its_unit(named.get(at, ""), values.get(at)) for at in ("start", "end", "seconds")))
            except InvalidRow as error:
                yield Rejection(path, number, storable(fields[0][:1000]), *error.args)
                continue
            if CSV_QUOTED.fullmatch(values["text"]) and not self._dialect.quoted:
                note(notes, "texts look quoted as CSV, and keep those quote marks", f"{path}:{number}")
            extras = tuple(values[name] for name in self.extras)
            yield Entry(
                number, values["audio"], values, span, may_be_cut=True, place=values.get("pitch"), extras=extras
            )

    def _values(self, line: str, fields: list[str]) -> dict[str, str]:
        columns, mark = self.columns, self._dialect.separator
        if not any(fields[len(columns) :]):  # spreadsheets add empty cells, and other programs leave them out
            fields = fields[: len(columns)]
        optional = {"skip", "text"} if PRINTED in columns else {"skip"}
        if (self._header and set(columns[len(fields) :]) <= optional) or (
            columns[len(fields) :] == ("text",) and PRINTED in columns
        ):
            fields += [""] * (len(columns) - len(fields))
        if len(fields) != len(columns):
            cure = "Take any | out of the text" if mark == "|" else f"Put a text that has {NAMES[mark]} in quote marks"
            raise InvalidRow(
                "malformed row",
                f"{line!r:.200} has {len(fields)} columns, but the list is read as {'|'.join(columns)}. "
                f"{cure}, or give --columns.",
            )
        values = {"text": ""} | dict(zip(columns, fields, strict=True))
        if PRINTED in values:  # many such lists give the spoken form only where it differs
            values["text"] = values["text"] or values[PRINTED]
            if (
                not self._header
                and values[PRINTED] != values["text"]
                and _differs_in_words(values[PRINTED], values["text"])
            ):
                raise InvalidRow(
                    "malformed row",
                    f"{line!r:.200} should hold one text twice, as printed and as spoken. "
                    "Take any | out of the text, or give --columns audio,skip,text to use the last column as it is.",
                )
        for name in ("audio", "speaker"):
            if values.get(name) == "":
                raise InvalidRow("malformed row", f"{line!r:.200} has an empty {name} column. Fill it in.")
        if self._is_guessed and " " in (speaker := values.get("speaker", "")) and SENTENCE.fullmatch(speaker):
            raise InvalidRow("malformed row", f"its speaker, {speaker!r:.80}, reads like text. Check its columns.")
        labels = (values.get(name, "") for name in ("audio", "speaker", "emotion", "language"))
        spreadsheets.check_cells(values["text"] * self._has_text, labels)
        seconds = "" if self._header else values.get("seconds", "")  # without a header it may show shifted columns
        if not any(pattern.fullmatch(seconds) for pattern in (NUMBER, NO_DURATION, spreadsheets.ERROR_VALUE)):
            raise InvalidRow("malformed row", f"its duration, {seconds!r:.80}, is no number. Check its columns.")
        return values

    def _measure(self, listed: str) -> float | None:
        if not is_url(self.files.folder) and (path := self.files.find(listed)):
            with suppress(InvalidRow):
                return header_seconds(path, path)
        return None


def _preamble(records: Sequence[Line], dialect: Dialect, spec: Spec) -> tuple[int, list[str]]:
    """Return the line on which the rows start, and the header if there is one."""
    rows = [(number, dialect.split(line)) for number, line in records if not COMMENT.match(line)]
    for number, line in records[:10]:
        if reading.from_header(fields := dialect.split(line), not spec.no_text, spec.text_field) and not COMMENT.match(
            line
        ):
            earlier = [n for n, other in rows if n < number and any(map(reading.names_audio, other))]
            return min([*earlier, number + 1]), fields

    def is_row(fields: list[str]) -> bool:
        """A title has words but no columns, and a header in another language has no path, digit or sentence."""
        if any(map(reading.names_audio, fields)) or re.fullmatch(r"[^\s=\d]*\d\S*", fields[0]):
            return True
        return sum(map(bool, fields)) > 1 and (not names_have_digits or any(map(SENTENCE.fullmatch, fields[1:])))

    names_have_digits = mostly([re.search(r"\d", f[0]) or any(map(reading.names_audio, f)) for _, f in rows[1:]])
    return next((number for number, fields in rows[:10] if is_row(fields)), 1), []


def _without_false_times(columns: reading.Columns, rows: list[list[str]]) -> reading.Columns:
    cells = [dict(zip(columns, row, strict=False)) for row in rows]
    is_whole = are_whole_files([(each.get("audio", ""), each.get("start"), each.get("end")) for each in cells])
    return tuple("skip" if is_whole and column in ("start", "end") else column for column in columns)


def _differs_in_words(printed: str, spoken: str) -> bool:
    """Spelling out numbers and abbreviations leaves most words of a text as they are."""
    printed = printed.removesuffix(".") if printed.count(" ") > 1 else printed  # other dots end abbreviations
    words = re.findall(r"[\u3040-\u9fff]|\b[^\W\d]{2,}\b(?!\.)", re.sub(r"\b[A-Z]{2,}\b", "", printed).lower())
    least = 2 if re.search(r"\d", printed) else 1
    return len(words) >= least and sum(word in spoken.lower() for word in words) < 0.4 * len(words)
