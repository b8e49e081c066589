"""A list of audio paths alone, one a line, for a corpus without text."""

import re
from collections.abc import Iterator

from ttsstream.errors import InvalidRow
from ttsstream_shard.corpus.columns import is_header, mostly, names_audio
from ttsstream_shard.corpus.entries import SKIPPED_LINES, ListEntry, reject
from ttsstream_shard.corpus.files import locate
from ttsstream_shard.corpus.filesystem import WRONG_KIND
from ttsstream_shard.corpus.lines import COMMENT, Lines, check_line, list_at
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, note
from ttsstream_shard.corpus.spec import Listing, Spec
from ttsstream_shard.formats.base import Source, SourceContext


class PathList(Source):
    """A text file with one audio path on each line, for a corpus without transcripts. Convert it with `--no-text`.

    ```text
    wavs/0001.wav
    wavs/0002.wav
    ```
    """

    @staticmethod
    def matches(spec: Spec) -> bool:
        """Tell whether the list's whole lines are files, whatever commas their names have."""
        try:
            return spec.no_text and _are_paths(_sample_paths(spec), spec)
        except WRONG_KIND:  # it is no text, which a later format may expect
            return False

    def read(self, context: SourceContext) -> Listing:
        spec, labels = self.spec, self.labels(context)
        lines, files = Lines(list_at(spec.path), spec.encoding), locate(_sample_paths(spec), spec, context.scratch)

        def entries(notes: Notes) -> Iterator[ListEntry | Rejection]:
            for number, line in lines:
                path = _unquote(line)
                if (COMMENT.match(path) or is_header([path], ["audio"])) and not files.names_clip(path):
                    note(notes, SKIPPED_LINES, f"{lines.path}:{number}")
                    continue
                try:
                    check_line(path)
                except InvalidRow as error:
                    yield reject(lines.path, number, path, error)
                else:
                    yield ListEntry(number, path, {})

        return self.make_listing(lines.path, entries, kind="a list of paths", labels=labels, files=files)


def _sample_paths(spec: Spec) -> list[str]:
    lines = Lines(list_at(spec.path), spec.encoding).sample()
    return [_unquote(line) for _, line in lines if not COMMENT.match(line)]


def _are_paths(sample: list[str], spec: Spec) -> bool:
    plain = [names_audio(line) and not re.search(r"[|\t,; ]", line) for line in sample]  # they may be found by name
    return (spec.split == "train" and mostly(plain)) or mostly(list(map(locate(sample, spec).find, sample)))


def _unquote(line: str) -> str:
    return line.strip().strip('"')  # as a spreadsheet writes a name with a comma, and as Windows copies a path
