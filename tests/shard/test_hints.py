"""What a message offers for pasting reaches the command as one word, whatever a name holds."""

import shlex

from tests.foreign import write_tar
from tests.helpers import call, convert
from tests.shard.corpora import OUT, QUICK, encoded, write_files
from ttsstream_shard.cli import app

ODD = "my corpus; $(date)"


def test_the_name_of_a_corpus_is_quoted(here):
    write_files(here, {"old/list.txt": "a.wav|One.", "old/a.wav": 0, "new/other.txt": "a.wav|Two.", "new/a.wav": 1})
    call(app, "old/list.txt", "--out", OUT, "--corpus", ODD, "--workers", 1, *QUICK.split())

    said = convert("new/other.txt", out=OUT, flags="--update", code=2).stderr

    assert shlex.split(said.partition("Give ")[2])[:2] == ["--corpus", ODD]


def test_the_folder_for_a_mirror_is_quoted(here):
    tar = write_tar(here.absolute() / ODD / "0.tar", [{"__key__": "a", "wav": encoded(0), "txt": "One."}])

    said = convert(tar, out="memory://hints", flags=f"--in-place --dry-run {QUICK}").stderr

    assert shlex.split(said.partition("so set ")[2].splitlines()[0]) == [f"TTSSTREAM_MIRRORS={tar.parent}=PLACE"]
