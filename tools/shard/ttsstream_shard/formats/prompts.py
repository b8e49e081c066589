"""Lines of an id and its text without columns: `id text`, `ID:text`, and Festvox's `( id "text" )`."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import partial

from ttsstream.errors import DataError, InvalidRow
from ttsstream.format.fields import FieldMap, Record
from ttsstream_shard.corpus import spreadsheets
from ttsstream_shard.corpus.columns import has_repeats, is_header, mostly, names_audio
from ttsstream_shard.corpus.entries import SKIPPED_LINES, reject
from ttsstream_shard.corpus.files import AudioFolder, locate
from ttsstream_shard.corpus.filesystem import absolute, is_folder, parent_of
from ttsstream_shard.corpus.lines import COMMENT, Lines, check_line, first_lines, list_at
from ttsstream_shard.corpus.records import RecordReader
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, note
from ttsstream_shard.corpus.spec import Listing, Spec
from ttsstream_shard.formats.base import Source, SourceContext

FORMS = {
    '( id "text" )': re.compile(r'\(\s*([^\s"]+)\s*"(.*)"\s*\)'),
    "ID:text": re.compile(r'([^\s:：|,;"]{2,}|\d) ?[:：](?![\\/])(.*)'),
    "id text": re.compile(r'([^\s|,;"]+)(?:\s(?! *[|,;=])(.*))?'),
}
MORE_COLUMNS = re.compile(r"(\d+[.:][\d.:]+\s+){2}|\S+\.(wav|flac|mp3|ogg|opus)\s")  # times or a path
FESTVOX = next(iter(FORMS))


class Prompts(Source):
    """A text file in which each line has a clip's id and then its text, without a column separator such as `|`.

    A file uses one of these three forms. The last form is Festvox's:

    ```text
    clip_0001 Hello there.
    clip_0001:Hello there.
    ( clip_0001 "Hello there." )
    ```

    The id is the name of the audio file. If the text file is in a folder `etc/`, as in Festvox, the converter looks for
    the audio in the folder `wav/` beside `etc/`, or else in the parent of `etc/`.
    """

    @staticmethod
    def matches(spec: Spec) -> bool:
        return _find_form(first_lines(spec.path, spec.encoding, 50), spec) is not None

    def read(self, context: SourceContext) -> Listing:
        spec, lines = self.spec, Lines(list_at(self.spec.path), self.spec.encoding)
        form = _find_form(first_lines(spec.path, spec.encoding, 50), spec) or FESTVOX
        texts = [line.strip() for _, line in lines.sample()]
        pairs = list(filter(None, (_split_line(line, form) for line in texts)))
        ids, transcripts = [name for name, _ in pairs], [text for _, text in pairs]
        spreadsheets.check_lines(lines.path, texts, "", trusted=bool(spec.columns))
        spreadsheets.check_texts(lines.path, transcripts, trusted=bool(spec.columns or spec.phonemized))
        if mostly(list(map(MORE_COLUMNS.match, transcripts))):
            raise DataError(
                f"{lines.path}: its texts start with times or paths, as in {transcripts[0]!r:.80}. "
                "Put a | between the columns, and a line such as audio|start|end|text above them."
            )
        home, corpus = _find_home(absolute(list_at(spec.path)))
        labels, files = self.labels(context, corpus), locate(ids, spec, context.scratch, home=home)
        records = partial(_read_records, lines, form, files, mostly(list(map(_is_id, ids))))
        reader = RecordReader(spec, [{"audio": name, "text": text} for name, text in pairs], FieldMap())
        return self.list_records(lines.path, records, reader, kind=f"lines of {form}", labels=labels, files=files)


def _find_home(path: str) -> tuple[str, str | None]:
    """Return the folder with a list's audio, and its corpus's name if the list's own name is one that all have."""
    folder, name = os.path.split(path)
    if os.path.basename(folder) == "etc":  # Festvox keeps its prompts there, beside wav/
        voice = parent_of(folder)
        return f"{voice}/wav" if is_folder(f"{voice}/wav") else voice, os.path.basename(voice)
    return folder, os.path.basename(folder) if name.lower() == "text" else None


def _read_records(
    lines: Lines, form: str, files: AudioFolder, ids_have_digits: bool, notes: Notes
) -> Iterator[tuple[int, Record] | Rejection]:
    """Yield a record or a rejection for each line that is no title or comment."""
    is_above_rows = True
    for number, line in lines:
        line = line.strip()
        pair = _split_line(line, form)
        name = pair[0] if pair else line
        is_title = ids_have_digits and not (pair and _is_id(name))
        is_heading = is_above_rows and (is_title or is_header(line.split()[:2]))
        if (is_heading or COMMENT.match(line) or line.startswith(";")) and not files.names_clip(name):
            note(notes, SKIPPED_LINES, f"{lines.path}:{number}")
            continue
        is_above_rows = False
        try:
            check_line(line)
            if not pair:
                raise InvalidRow("malformed row", f"{line!r:.200} is not like the others, {form}. Correct it.")
            yield number, {"audio": name, "text": pair[1]}
        except InvalidRow as error:
            yield reject(lines.path, number, name, error)


def _split_line(line: str, form: str) -> tuple[str, str] | None:
    """Return the id and the text of a line, if it has this form."""
    if not (found := FORMS[form].fullmatch(line)):
        return None
    text = (found[2] or "").strip()
    return found[1], re.sub(r'\\(["\\])', r"\1", text) if form == FESTVOX else text


def _is_id(name: str) -> bool:
    return names_audio(name) or any(map(str.isdigit, name))


def _find_form(lines: Sequence[str], spec: Spec) -> str | None:
    """Return the form that most of these lines have, or None if they have none or may be a file list's."""
    has_columns = mostly(["|" in line or "\t" in line.strip() for line in lines])
    if has_columns and not mostly([line.startswith("(") for line in lines]):
        return None
    for form, pattern in FORMS.items():
        ids = [found[1] for found in map(pattern.fullmatch, map(str.strip, lines)) if found and found[2]]
        if ids and 2 * len(ids) >= len(lines):
            return form if form == FESTVOX or _are_clip_ids(ids, lines, spec) else None
    return None


def _are_clip_ids(ids: Sequence[str], lines: Sequence[str], spec: Spec) -> bool:
    """Tell whether the lines' first words name clips. They may as well begin the paths or the cells of a CSV file."""
    rows = [re.split("[,;]", line.strip()) for line in lines]
    if any(map(is_header, rows[:3])) or mostly([any(map(names_audio, cells)) for cells in rows]):
        return False
    if has_repeats(ids) or locate([cells[0].strip() for cells in rows], spec).fits:
        return False
    return mostly(list(map(_is_id, ids))) or locate(ids, spec).fits
