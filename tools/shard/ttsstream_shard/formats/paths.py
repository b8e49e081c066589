"""A list of audio paths alone, one a line, for a corpus without text."""

from collections.abc import Iterator

from ttsstream.errors import TTSStreamError
from ttsstream.format.unusable import Unusable
from ttsstream_shard.corpus.columns import from_header, mostly
from ttsstream_shard.corpus.files import Files, locate
from ttsstream_shard.corpus.lines import COMMENT, Lines, check_line, list_at
from ttsstream_shard.corpus.precomputed import clips_and_tracks
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, Origin, Row, note, storable
from ttsstream_shard.corpus.spec import Listing, Spec
from ttsstream_shard.formats.base import Context, CorpusFormat


class PathList(CorpusFormat):
    @staticmethod
    def matches(spec: Spec) -> bool:
        """Its whole lines are files, whatever commas their names have."""
        try:
            return spec.no_text and mostly(list(map(_files(spec).find, _sample(spec))))
        except TTSStreamError:  # it is no text, which a later format may expect
            return False

    def read(self, context: Context) -> Listing:
        spec, labels, files = self.spec, self.labels(context), _files(self.spec)
        lines, (clips, tracks) = Lines(list_at(spec.path), spec.encoding), clips_and_tracks(spec, files)
        origin = Origin(name=lines.path, clips=clips, tracks=tracks, assumed=labels.assumed(()))

        def rows(notes: Notes) -> Iterator[Row | Rejection]:
            for number, line in lines:
                path = _unquoted(line)
                if (COMMENT.match(path) or from_header([path], needs_text=False)) and not files.find(path):
                    note(notes, "header, title or comment lines were skipped", f"{origin.name}:{number}")
                    continue
                try:
                    check_line(path)
                except Unusable as error:
                    yield Rejection(origin.name, number, storable(path[:1000]), *error.args)
                else:
                    yield Row(origin=origin, line=number, audio=path, text="", **labels.of(path, {}))

        return Listing(labels=labels, reading=f"a list of paths, audio in {files}{labels.describe(())}", rows=rows)


def _sample(spec: Spec) -> list[str]:
    lines = Lines(list_at(spec.path), spec.encoding).sample()
    return [_unquoted(line) for _, line in lines if not COMMENT.match(line)]


def _files(spec: Spec) -> Files:
    return locate(_sample(spec), spec)


def _unquoted(line: str) -> str:
    return line.strip().strip('"')  # as a spreadsheet writes a name with a comma, and as Windows copies a path
