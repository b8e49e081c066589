"""File lists: a row per line, with bars, tabs, semicolons or commas between its columns."""

import json
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import pyarrow.compute as pc

from ttsstream.errors import DataError, InvalidRow, SettingsError, counted, some
from ttsstream.format.fields import TIMES, FieldMap, Record, bare
from ttsstream.format.sample import Sample
from ttsstream.writing import header_seconds
from ttsstream_shard.corpus import spreadsheets
from ttsstream_shard.corpus.columns import (
    BY_NAME,
    FIVE_COLUMNS,
    NUMBER,
    SENTENCE,
    Columns,
    find_audio_column,
    mostly,
    names_audio,
    usual_count,
)
from ttsstream_shard.corpus.dialect import SEPARATORS, Dialect, detect_dialect
from ttsstream_shard.corpus.entries import SKIPPED_LINES, reject
from ttsstream_shard.corpus.files import AudioFolder, locate
from ttsstream_shard.corpus.filesystem import is_url
from ttsstream_shard.corpus.lines import COMMENT, Line, Lines, OneColumn, check_line, list_at
from ttsstream_shard.corpus.list_formats import PRINTED, match_list_format
from ttsstream_shard.corpus.looks import may_be_name
from ttsstream_shard.corpus.records import RecordReader
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, note, storable
from ttsstream_shard.corpus.spec import NO_TEXT, Listing, Spec
from ttsstream_shard.corpus.stored import Entry
from ttsstream_shard.formats.base import FOR_LISTS, SourceContext, WritableSource
from ttsstream_shard.formats.exporter import Export

AS_NEMO = "Export with --as nemo."
NO_DURATION = re.compile(r"(?i)|[-?]+|n/?a|nan|none|null|unknown|[\d:.,]+ ?(s|sec|ms)?")
NO_TRANSCRIPT = re.compile("(?i)translat|descri|caption|comment|note|prompt|instruct|summary|title")
CSV_QUOTED = re.compile(r'"[^"]*(""[^"]*)+"')


class FileList(WritableSource):
    """A file list: a text file with one clip on each line, whose columns are separated by `|` or as in CSV.

    ```text
    wavs/0001.wav|Hello there.|ann
    wavs/0002.wav|Good morning.|bob
    ```

    The converter must know what each column means. It uses `--columns` if you pass that flag, as in
    `--columns audio,text,speaker`. Otherwise it uses the file's header line. Without a header, it recognizes the format
    from the content.

    **With a header.** The header must name the audio column and the text column, with the usual [names of
    fields](#names-of-fields). If one of the two is missing and the header has exactly one unknown name, the converter
    uses that column in its place. But a column with a name such as `caption` or `translation` is never assumed to be
    the text.

    **Without a header.** The file list must match exactly one of the formats below. Otherwise the converter stops with
    an error that suggests a value for `--columns`. In this table, "a common emotion" is a word such as `neutral`,
    `happy` or `angry`.

    Formats:
        Tacotron 2: `audio|text`. The orders `text|audio` and `audio|seconds|text` are recognized too.
        LibriTTS and StyleTTS 2: `audio|text|speaker`. The text may be followed by any of a speaker, a language, a
            common emotion and a duration in seconds, in any order.
        LJSpeech and CSS10: `id|printed text|spoken text`. One more column may hold a speaker, a language, a common
            emotion or a duration in seconds. The converter stores the spoken text, or the printed text where the spoken
            text is empty.
        VITS and Piper: `audio|speaker|text`. One more column may hold a language, a common emotion or a duration in
            seconds. The order `speaker|audio|text` is recognized too.
        Bert-VITS2 and GPT-SoVITS: `audio|speaker|language|text`. The speaker may be left out.
        FastPitch: `audio|pitch|text`. One more column may hold a speaker.
        RAD-MMM: `audio|text|speaker|emotion|seconds`. The emotion may have any name.

    When it matches the formats, the converter ignores a column that carries no information. Such a column is empty,
    holds a placeholder or the sample rate, numbers the rows, or repeats the clips' names. A column of single words
    counts as the text only if the words vary, and no other column has words or digits.

    **How the file is saved.** The converter accepts file lists from many editors and spreadsheets, by these rules:

    - The separator may be `|`, a tab, a semicolon or a comma. A row with too many separators is rejected, so that its
      text is never cut short. If the separating commas of a file have no space after them, a comma before a space is
      part of the text.
    - With commas or semicolons, quote marks work as in CSV. With `|` or tabs, quote marks are part of the text, unless
      the paths are quoted too or the whole file follows CSV's quoting.
    - Blank lines, a title line, a header, and comments that start with `#` or `//` are skipped. If each row has an
      indented second line, those lines are skipped too.
    - A path may have backslashes, and may lack its extension. Its accents may be composed or decomposed Unicode.
    - A duration may have a decimal point or a decimal comma. It is only a hint, because the converter measures the
      audio.
    - The converter refuses a file that a spreadsheet has damaged, with stray commas or semicolons, or with letters
      replaced by `?`. If it only suspects such damage, passing `--columns` makes it read the file anyway. An error
      value such as `#NAME?` rejects only its own row.
    """

    settings = FOR_LISTS | {"columns"}

    @staticmethod
    def matches(spec: Spec) -> bool:
        return False  # it has no mark of its own, and gets what no other format claims

    def read(self, context: SourceContext) -> Listing:
        spec, labels = self.spec, self.labels(context)
        lines = Lines(list_at(spec.path), spec.encoding)
        reader = _ListReader(lines, spec, context)
        if spec.text_field and spec.text_field == reader.fields.named.get("text"):
            labels.used.add("text_field")
        listing = self.list_records(
            lines.path, reader.read_records, reader.records, kind=str(reader), labels=labels, files=reader.files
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
            raise DataError(f"A file list cannot hold the {column} of {key}, {bad[0]!r:.80}, as it is. {AS_NEMO}")


def join_with_bars(cells: Sequence[str], sample: Sample) -> str:
    """Return a list's line: these cells, in which a line break becomes a space, and then the user's own columns."""
    own = {name: value if isinstance(value, str) else json.dumps(value) for name, value in sample.columns.items()}
    for name, cell in own.items():
        if re.search("[|\r\n]", cell) or cell != cell.strip():
            raise DataError(f"A file list cannot hold the {name} of {sample.key}, {cell!r:.80}, as it is. {AS_NEMO}")
    return "|".join([*(" ".join(cell.splitlines()) for cell in cells), *own.values()])


class _ListReader:
    """Reads one file list. A sample of its lines tells its dialect, its header, its audio folder and its columns."""

    def __init__(self, lines: Lines, spec: Spec, context: SourceContext) -> None:
        self._lines, self._spec = lines, spec
        self._given = FieldMap.parse(spec.columns, spec.text_field)
        sample = lines.sample()
        self._has_second_lines = _has_second_lines(sample)
        if self._has_second_lines:
            sample = [(number, line) for number, line in sample if not line.startswith("\t")]
        self._dialect = self._find_dialect(sample)
        sample = [(number, line) for number, line in self._dialect.join_lines(sample) if any(self._dialect.split(line))]
        self._first_line, self.header = self._find_header(sample)
        rows = self._split_rows(sample)

        parent = context.part_of.reader if context.part_of else None
        if not isinstance(parent, _ListReader):
            parent = None
        self._is_matched = False  # no header and no flag names the columns
        self.names, self.fields = self._name_columns(rows, parent)
        full_rows = [cells for cells in rows if len(cells) == len(self.names)] or rows[:1]
        self.records = RecordReader(spec, list(map(self._make_record, full_rows)), self.fields)
        roles = self.records.find_roles(self.names)
        self.columns = tuple(roles.get(name, PRINTED if name == PRINTED else "skip") for name in self.names)
        self.files: AudioFolder = locate(
            self.records.sample_paths, spec, context.scratch, parent.files if parent else None
        )
        if not spec.no_text:
            self._check_has_columns(rows)
            texts = [values.get("text", "") for values in self.records.sample_labels]
            spreadsheets.check_texts(lines.path, texts, trusted=bool(spec.columns or spec.phonemized))

    def __str__(self) -> str:
        words, separator = f"rows of {'|'.join(self.columns)}", self._dialect.separator
        return words if separator == "|" else f"{words} between {SEPARATORS[separator]}"

    def read_records(self, notes: Notes) -> Iterator[tuple[int, Record] | Rejection]:
        """Yield a record or a rejection for each row, and note the lines that are skipped."""
        path = self._lines.path
        for number, line in self._dialect.join_lines(self._lines):
            cells = self._dialect.split(line, len(self.columns))
            if not any(cells):
                continue
            if self._has_second_lines and line.startswith("\t"):
                note(notes, "indented second lines were skipped", f"{path}:{number}")
                continue
            if self._is_no_row(number, line, cells):
                note(notes, SKIPPED_LINES, f"{path}:{number}")
                continue
            try:
                check_line(line)
                filled = self._fit_to_columns(line, cells)
                values = dict(zip(self.columns, filled, strict=True))
                self._check_values(line, values)
            except InvalidRow as error:
                yield reject(path, number, cells[0], error)
                continue
            if not self._dialect.quoted and CSV_QUOTED.fullmatch(values.get("text", "")):
                note(notes, "texts look quoted as CSV, and keep those quote marks", f"{path}:{number}")
            yield number, self._make_record(filled)

    def _make_record(self, cells: Sequence[str]) -> Record:
        record = {name: cell for name, cell in zip(self.names, cells, strict=False) if name}
        if printed := record.pop(PRINTED, ""):  # many such lists give the spoken form only where it differs
            record["text"] = record.get("text") or printed
        return record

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
        """Return the line on which the rows start, and the header's cells if we know some of its names."""
        rows = {number: self._dialect.split(line) for number, line in sample if not COMMENT.match(line)}
        for number, cells in list(rows.items())[:10]:
            above = [other for other in rows if other < number]
            roles = {*self._given.choose(cells), *BY_NAME.choose(cells)}
            is_first = not any(sum(map(bool, rows[other])) > 1 for other in above)
            if {"audio", "text"} <= roles or (is_first and roles & {"audio", "text"} and _may_be_names(cells, roles)):
                rows_above = [other for other in above if any(map(names_audio, rows[other]))]
                return min([*rows_above, number + 1]), cells
        return _find_first_row(rows), []

    def _split_rows(self, sample: Sequence[Line]) -> list[list[str]]:
        """Return the cells of the sample's lines that are no title, header or comment."""
        below = [(line, self._dialect.split(line)) for number, line in sample if number >= self._first_line]
        rows = [fields for line, fields in below if not COMMENT.match(line) and fields != self.header]
        rows = rows or [fields for _, fields in below if names_audio(fields[0])]  # names may start with #
        if not rows:
            raise DataError(f"{self._lines.path} has no rows below its header or comments. Write one clip a line.")
        return rows

    def _name_columns(self, rows: list[list[str]], parent: "_ListReader | None") -> tuple[Columns, FieldMap]:
        """Return a name for each column, which is empty if it is skipped, and what those names mean."""
        given, path = self._given, self._lines.path
        if "audio" in given.order:
            if "text" not in given.order and not self._spec.no_text:
                raise SettingsError(f"--columns {self._spec.columns}: name audio and text. {NO_TEXT}")
            if "end" in given.order and "start" not in given.order:
                raise SettingsError(f"--columns {self._spec.columns}: a segment with an end needs a start. Name it.")
            return self._name_in_order(given.order)
        if self.header:
            names = tuple("" if name in self.header[:at] else name for at, name in enumerate(self.header))
            return names, self._complete_header(rows)
        if self._spec.columns:
            raise SettingsError(
                f"{path} has no header with the names of --columns {self._spec.columns}. Add one, or name audio and "
                "text and all other columns in their order, as in --columns audio,skip,text."
            )
        count = usual_count(rows)
        audio = find_audio_column([cells for cells in rows if len(cells) == count] or rows[:1])
        if parent and len(parent.columns) == count and parent.columns[audio] == "audio":
            return parent.names, parent.fields  # a few held-out rows say less than the whole list
        self._is_matched = True
        return self._name_in_order(match_list_format(rows, path, self._measure_clips))

    def _name_in_order(self, columns: Columns) -> tuple[Columns, FieldMap]:
        """Name each column after its role. A header may still give the units."""
        header = dict(zip(columns, self.header, strict=False))
        units = {role: self._given.unit_of(role, header.get(role, "")) for role in TIMES}
        named = {column: column for column in columns if column not in ("skip", PRINTED)}
        names = tuple("" if column == "skip" else column for column in columns)
        return names, FieldMap(named, units, self._given.own)

    def _complete_header(self, rows: list[list[str]]) -> FieldMap:
        """Return what a header's names mean. Its only unknown name is the audio or the text, if it lacks just that."""
        named = dict(self._given.named)
        chosen = self._given.choose(self.header)
        if "text" not in chosen and named.get("text") == self._spec.text_field:  # it may be another source's
            named.pop("text", None)
            chosen = replace(self._given, named=named).choose(self.header)
        for name in self.header:
            if bare(name) in ("pitch", "pitchpath"):  # in other sources, that may be any measure of the pitch
                named.setdefault("pitch", name)
        known = {*named.values(), *chain.from_iterable(chosen.values())}
        unknown = [name for name in self.header if name and name not in known]
        if len(unknown) == 1 and "audio" not in chosen:
            named.setdefault("audio", unknown[0])
        elif len(unknown) == 1 and "text" not in chosen and not NO_TRANSCRIPT.search(unknown[0]):
            at = self.header.index(unknown[0])
            if mostly([SENTENCE.fullmatch(cells[at]) for cells in rows if at < len(cells)]):
                named.setdefault("text", unknown[0])
        return replace(self._given, named=named)

    def _check_has_columns(self, rows: list[list[str]]) -> None:
        """Refuse a header without the audio or the text, and suggest the unused column with the most to say."""
        for role in ("audio", "text"):
            if role not in self.columns and f"{role} file" not in self.columns and role not in self.fields.named:
                sizes = {name: len(cell) for name, cell in zip(self.names, rows[0], strict=False)}
                likely = max(self.records.find_unused(), key=lambda name: sizes.get(name, 0), default="NAME")
                raise SettingsError(
                    f"{self._lines.path}: its header names {some(self.header, 30)}, and no {role} by a name that we "
                    f"know. Name that column, as in --columns {shlex.quote(f'{role}={likely}')}. {NO_TEXT}"
                )

    def _measure_clips(self, listed: Sequence[str]) -> list[float | None]:
        files = locate(listed, self._spec)
        lengths: list[float | None] = [None] * len(listed)
        for at, name in enumerate(listed):
            if not is_url(files.folder) and (path := files.find(name)):
                with suppress(InvalidRow):
                    lengths[at] = header_seconds(path, path)
        return lengths

    def _is_no_row(self, number: int, line: str, fields: list[str]) -> bool:
        """Tell whether a line is a title, a header or a comment. A clip's name and `#NAME?` only look so."""
        looks_so = number < self._first_line or fields == self.header or bool(COMMENT.match(line))
        return looks_so and not self.files.names_clip(fields[0]) and not spreadsheets.ERROR_VALUE.fullmatch(fields[0])

    def _fit_to_columns(self, line: str, fields: list[str]) -> list[str]:
        """Return a cell for each column. Spreadsheets add empty cells at the end, and other programs leave them out."""
        columns, mark = self.columns, self._dialect.separator
        missing = set(columns[len(fields) :])
        has_second_text = PRINTED in columns or len(self.fields.choose(self.names).get("text", ())) > 1
        optional = {"text"} if has_second_text else set()
        if self.header:
            optional.add("skip")
        if missing <= optional and not any(fields[len(columns) :]):
            return fields[: len(columns)] + [""] * (len(columns) - len(fields))
        fix = "Take any | out of the text" if mark == "|" else f"Put a text that has {SEPARATORS[mark]} in quote marks"
        raise InvalidRow(
            "malformed row",
            f"{line!r:.200} has {counted(len(fields), 'column')}, but the file list is read as {'|'.join(columns)}. "
            f"{fix}, or give --columns.",
        )

    def _check_values(self, line: str, values: dict[str, str]) -> None:
        """Raise InvalidRow for a row whose cells have shifted, or that a spreadsheet has damaged."""
        text, speaker = values.get("text", ""), values.get("speaker", "")
        printed = values.get(PRINTED, text)
        if text and printed != text and _differs_in_words(printed, text):
            raise InvalidRow(
                "malformed row",
                f"{line!r:.200} should hold one text twice, as printed and as spoken. "
                "Take any | out of the text, or give --columns audio,skip,text to use the last column as it is.",
            )
        for name in ("audio", "speaker"):
            if values.get(name) == "":
                raise InvalidRow("malformed row", f"{line!r:.200} has an empty {name} column. Fill it in.")
        if self._is_matched and " " in speaker and SENTENCE.fullmatch(speaker) and not may_be_name(speaker):
            raise InvalidRow("malformed row", f"its speaker, {speaker!r:.80}, reads like text. Check its columns.")
        spreadsheets.check_cells("", (values.get(name, "") for name in ("audio", "speaker", "emotion", "language")))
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


def _may_be_names(cells: Sequence[str], roles: Collection[str]) -> bool:
    """Tell whether a line with a name that we know is a header. A row would have a path, a sentence or a number."""
    if len(cells) < 2 or any(names_audio(cell) or SENTENCE.fullmatch(cell) or NUMBER.fullmatch(cell) for cell in cells):
        return False
    return len(roles) > 1 or not any(map(str.isdigit, "".join(cells)))


def _differs_in_words(printed: str, spoken: str) -> bool:
    """Tell whether two texts differ by more than spelling out numbers and abbreviations would explain."""
    printed = printed.removesuffix(".") if printed.count(" ") > 1 else printed  # other dots end abbreviations
    words = re.findall(r"[\u3040-\u9fff]|\b[^\W\d]{2,}\b(?!\.)", re.sub(r"\b[A-Z]{2,}\b", "", printed).lower())
    least = 2 if re.search(r"\d", printed) else 1
    return len(words) >= least and sum(word in spoken.lower() for word in words) < 0.4 * len(words)
