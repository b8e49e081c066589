"""A list of audio paths alone, one a line, for a corpus without text."""

import re
from collections.abc import Iterator

from ttsstream.errors import InvalidRow
from ttsstream_shard.corpus.columns import from_header, mostly, names_audio
from ttsstream_shard.corpus.entries import Entry, rows_of
from ttsstream_shard.corpus.files import locate
from ttsstream_shard.corpus.lines import COMMENT, Lines, check_line, list_at
from ttsstream_shard.corpus.places import WRONG_KIND
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, note, storable
from ttsstream_shard.corpus.spec import Listing, Spec
from ttsstream_shard.formats.base import Context, CorpusFormat


class PathList(CorpusFormat):
    """Audio paths alone, one a line, with `--no-text`."""

    @staticmethod
    def matches(spec: Spec) -> bool:
        """Its whole lines are files, whatever commas their names have."""
        try:
            return spec.no_text and _are_paths(_sample(spec), spec)
        except WRONG_KIND:  # it is no text, which a later format may expect
            return False

    def read(self, context: Context) -> Listing:
        spec, labels, files = self.spec, self.labels(context), locate(_sample(self.spec), self.spec, context.scratch)
        lines = Lines(list_at(spec.path), spec.encoding)
        origin, where = self.origin(lines.path, labels, files, ())

        def entries(notes: Notes) -> Iterator[Entry | Rejection]:
            for number, line in lines:
                path = _unquoted(line)
                if (COMMENT.match(path) or from_header([path], needs_text=False)) and not files.names_clip(path):
                    note(notes, "header, title or comment lines were skipped", f"{origin.name}:{number}")
                    continue
                try:
                    check_line(path)
                except InvalidRow as error:
                    yield Rejection(origin.name, number, storable(path[:1000]), *error.args)
                else:
                    yield Entry(number, path, {})

        return Listing(labels=labels, reading=f"a list of paths, {where}", rows=rows_of(entries, origin, labels, files))


def _sample(spec: Spec) -> list[str]:
    lines = Lines(list_at(spec.path), spec.encoding).sample()
    return [_unquoted(line) for _, line in lines if not COMMENT.match(line)]


def _are_paths(sample: list[str], spec: Spec) -> bool:
    plain = [names_audio(line) and not re.search(r"[|\t,; ]", line) for line in sample]  # they may be found by name
    return (spec.split == "train" and mostly(plain)) or mostly(list(map(locate(sample, spec).find, sample)))


def _unquoted(line: str) -> str:
    return line.strip().strip('"')  # as a spreadsheet writes a name with a comma, and as Windows copies a path
