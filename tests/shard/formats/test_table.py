"""A new format is one class and one line in the table."""

from pathlib import Path

from tests.helpers import convert, write_tone
from tests.shard.samples import labels
from ttsstream_shard.corpus.files import Files
from ttsstream_shard.corpus.rows import Origin, Row
from ttsstream_shard.corpus.spec import Listing
from ttsstream_shard.formats.base import CorpusFormat
from ttsstream_shard.formats.table import FORMATS


def test_a_format_in_the_table_gets_labels_splits_and_rejections_like_any_other(tmp_path, monkeypatch):
    class Prompts(CorpusFormat):  # lines of NAME = text
        @staticmethod
        def matches(spec):
            return spec.path.endswith(".prompts")

        def read(self, context):
            path, defaults = Path(self.spec.path), self.labels(context)
            origin = Origin(name=str(path), clips=Files(str(path.parent)))

            def rows(notes):
                for line, (name, text) in enumerate((each.split(" = ") for each in path.read_text().splitlines()), 1):
                    yield Row(origin=origin, line=line, audio=name, text=text, **defaults.of(name, {}))

            return Listing(labels=defaults, reading="prompts", rows=rows)

    monkeypatch.setitem(FORMATS, "prompts", Prompts)
    write_tone(tmp_path / "a.wav"), write_tone(tmp_path / "b.wav", hertz=200)
    (tmp_path / "anna.prompts").write_text("a = One.\ngone = None.")
    (tmp_path / "val.prompts").write_text("b = Two.")

    done = convert(tmp_path / "anna.prompts", out=tmp_path / "out", flags=f"--val {tmp_path / 'val.prompts'}")

    assert labels(tmp_path / "out", "text", "speaker", "split") == [("One.", "anna", "train"), ("Two.", "anna", "val")]
    assert "1 missing audio" in done.stdout
