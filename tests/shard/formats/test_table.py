"""A new format is one class and one line in the table."""

from tests.helpers import convert, write_tone
from tests.shard.samples import labels
from ttsstream_shard.corpus.entries import ListEntry
from ttsstream_shard.corpus.files import locate
from ttsstream_shard.corpus.lines import Lines
from ttsstream_shard.formats.base import Source
from ttsstream_shard.formats.registry import FORMATS


class Equations(Source):
    """Lines of NAME = text. This is all that a new kind of source has to write."""

    @staticmethod
    def matches(spec):
        return spec.path.endswith(".prompts")

    def read(self, context):
        lines = Lines(self.spec.path, self.spec.encoding)
        files = locate([line.partition(" = ")[0] for _, line in lines.sample()], self.spec, context.scratch)

        def entries(notes):
            for number, line in lines:
                name, _, text = line.partition(" = ")
                yield ListEntry(number, name, {"text": text})

        return self.make_listing(lines.path, entries, kind="equations", labels=self.labels(context), files=files)


def test_a_format_in_the_table_gets_labels_splits_and_rejections_like_any_other(tmp_path, monkeypatch):
    monkeypatch.setitem(FORMATS, "equations", Equations)
    write_tone(tmp_path / "wavs/a.wav")
    write_tone(tmp_path / "wavs/b.wav", hertz=200)
    (tmp_path / "anna.prompts").write_text("a = One.\ngone = None.")
    (tmp_path / "val.prompts").write_text("b = Two.")

    done = convert(tmp_path / "anna.prompts", out=tmp_path / "out", flags=f"--val {tmp_path / 'val.prompts'}")

    assert labels(tmp_path / "out", "text", "speaker", "split") == [("One.", "anna", "train"), ("Two.", "anna", "val")]
    assert "1 missing audio" in done.stdout
