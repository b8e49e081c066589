"""Lines of an id and its text without columns: `id text`, `ID:text`, and Festvox's `( id "text" )`."""

import os
import re
from collections.abc import Iterator, Sequence

from ttsstream.errors import DataError, InvalidRow
from ttsstream_shard.corpus import spreadsheets
from ttsstream_shard.corpus.columns import from_header, mostly, names_audio
from ttsstream_shard.corpus.entries import Entry, rows_of
from ttsstream_shard.corpus.files import locate
from ttsstream_shard.corpus.lines import COMMENT, Lines, check_line, first_lines, list_at
from ttsstream_shard.corpus.places import absolute, is_folder, parent_of
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, note, storable
from ttsstream_shard.corpus.spec import Listing, Spec
from ttsstream_shard.formats.base import Context, CorpusFormat

FORMS = {
    '( id "text" )': re.compile(r'\(\s*([^\s"]+)\s*"(.*)"\s*\)'),
    "ID:text": re.compile(r'([^\s:：|,;"]{2,}|\d) ?[:：](?![\\/])(.*)'),
    "id text": re.compile(r'([^\s|,;"]+)(?:\s(?! *[|,;=])(.*))?'),
}
TIMED = re.compile(r"(\d+[.:][\d.:]+\s+){2}")
FESTVOX = next(iter(FORMS))


class Prompts(CorpusFormat):
    """Lines of `id text`, `ID:text` or Festvox's `( id "text" )`. A list in `etc/` has its audio beside that."""

    @staticmethod
    def matches(spec: Spec) -> bool:
        return _form_of(first_lines(spec.path, spec.encoding, 50), spec) is not None

    def read(self, context: Context) -> Listing:
        spec, lines = self.spec, Lines(list_at(self.spec.path), self.spec.encoding)
        form = _form_of(first_lines(spec.path, spec.encoding, 50), spec) or FESTVOX
        texts = [line.strip() for _, line in lines.sample()]
        sample = [(found[1], _text(found, form)) for found in map(FORMS[form].fullmatch, texts) if found]
        spreadsheets.check_lines(lines.path, texts, "", trusted=bool(spec.columns))
        spreadsheets.check_texts(
            lines.path, [text for _, text in sample], trusted=bool(spec.columns or spec.phonemized)
        )
        if mostly([TIMED.match(text) for _, text in sample]):
            raise DataError(
                f"{lines.path}: its texts start with times, as in {sample[0][1]!r:.80}. "
                "Put a | between the columns, and the line audio|start|end|text above them."
            )
        home = os.path.dirname(absolute(list_at(spec.path)))
        is_voice = os.path.basename(home) == "etc"  # Festvox keeps its prompts there, beside wav/
        home = parent_of(home) if is_voice else home
        is_usual = is_voice or os.path.basename(lines.path).lower() == "text"
        labels = self.labels(context, os.path.basename(home) if is_usual else None)
        home = f"{home}/wav" if is_voice and is_folder(f"{home}/wav") else home
        files = locate([name for name, _ in sample], spec, context.scratch, home=home)
        origin, where = self.origin(lines.path, labels, files, [{"text": text} for _, text in sample])
        have_digits = mostly([_is_id(name) for name, _ in sample])

        def entries(notes: Notes) -> Iterator[Entry | Rejection]:
            is_above = True  # the first row
            for number, line in lines:
                found = FORMS[form].fullmatch(line := line.strip())
                name = found[1] if found else line
                is_title = is_above and (
                    (have_digits and not (found and _is_id(name))) or from_header(line.split()[:2])
                )
                is_aside = is_title or COMMENT.match(line) or line.startswith(";")
                if is_aside and not files.names_clip(name):
                    note(notes, "header, title or comment lines were skipped", f"{lines.path}:{number}")
                    continue
                is_above = False
                try:
                    check_line(line)
                    if not found:
                        raise InvalidRow("malformed row", f"{line!r:.200} is not like the others, {form}. Correct it.")
                    spreadsheets.check_cells(text := _text(found, form))
                except InvalidRow as error:
                    yield Rejection(lines.path, number, storable(name[:1000]), *error.args)
                else:
                    yield Entry(number, name, {"text": text})

        return Listing(labels=labels, reading=f"lines of {form}, {where}", rows=rows_of(entries, origin, labels, files))


def _text(found: re.Match[str], form: str) -> str:
    text = (found[2] or "").strip()
    return re.sub(r'\\(["\\])', r"\1", text) if form == FESTVOX else text


def _is_id(name: str) -> bool:
    return names_audio(name) or any(map(str.isdigit, name))


def _form_of(lines: Sequence[str], spec: Spec) -> str | None:
    """A file list's paths may have spaces too, so whatever can be read as one is left to that format."""
    if mostly(["|" in line or "\t" in line.strip() for line in lines]) and not mostly(
        [each[:1] == "(" for each in lines]
    ):
        return None
    for form, pattern in FORMS.items():
        matches = [found if found and found[2] else None for found in map(pattern.fullmatch, map(str.strip, lines))]
        if not mostly(matches):
            continue
        ids, cells = [found[1] for found in matches if found], [re.split("[,;]", line.strip()) for line in lines]
        if form == FESTVOX:
            return form
        firsts = [each[0].strip() for each in cells]
        if any(map(from_header, cells[:3])) or mostly([any(map(names_audio, each)) for each in cells]):
            return None
        if 2 * len(set(ids)) <= len(ids) or locate(firsts, spec).fits:
            return None
        return form if mostly(list(map(_is_id, ids))) or locate(ids, spec).fits else None
    return None
