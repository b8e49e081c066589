"""One small corpus, as a file list that is packed and as tars that are indexed in place."""

import io
import json
import tarfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.helpers import catalog, convert, write_tone


@dataclass
class Clips:
    """Clips that a test changes, and converts again. Each is a tone, with a text and a speaker."""

    folder: Path
    in_place: bool
    url: Path
    clips: dict = field(default_factory=dict)

    def put(self, name, text=None, speaker=None, hertz=None):
        number = len(self.clips)
        old = self.clips.get(name, {"text": f"Clip {name} here.", "speaker": "anna", "hertz": 120 + 7 * number})
        new = {"text": text, "speaker": speaker, "hertz": hertz}
        self.clips[name] = old | {key: value for key, value in new.items() if value}

    def audio_of(self, name):
        return write_tone(self.folder / f"{name}.wav", 0.2, self.clips[name]["hertz"]).read_bytes()

    def write(self):
        """Return the source."""
        sounds = {name: self.audio_of(name) for name in self.clips}
        if not self.in_place:
            rows = [f"{name}.wav|{clip['speaker']}|{clip['text']}\n" for name, clip in self.clips.items()]
            (self.folder / "list.txt").write_text("audio|speaker|text\n" + "".join(rows))
            return self.folder / "list.txt"
        with tarfile.open(self.folder / "part-0.tar", "w") as tar:
            for name, clip in self.clips.items():
                for ending, data in ("wav", sounds[name]), ("json", json.dumps(clip).encode()):
                    member = tarfile.TarInfo(f"{name}.{ending}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
        return self.folder / "*.tar"

    def convert(self, flags="", code=0):
        kind = "--in-place" if self.in_place else "--shard-size 50KB"
        return convert(self.write(), out=self.url, flags=f"{kind} {flags}", code=code)

    def update(self, flags="", code=0):
        return convert(self.write(), out=self.url, flags=f"--update {flags}", code=code)

    def list_of(self, *lines):
        path = self.url.with_name("names.txt")
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    def remove(self, *lines, code=0):
        return convert(out=self.url, flags=f"--update --remove {self.list_of(*lines)}", code=code)

    def column(self, name):
        return {entry["key"]: entry[name] for entry in catalog(self.url)}

    def keys(self):
        return "".join(sorted(self.column("key")))


@pytest.fixture(params=["packed", "in place"])
def unconverted(request, tmp_path):
    """Anna has the clips a, b, c and d, and Bob has e and f."""
    clips = Clips(tmp_path / "corpus", request.param == "in place", tmp_path / "out")
    for name in "abcdef":
        clips.put(name, speaker="bob" if name in "ef" else "anna")
    return clips


@pytest.fixture
def clips_in_two_tars(tmp_path):
    """first.tar and part-0.tar have other audio under the same names."""
    clips = Clips(tmp_path / "corpus", in_place=True, url=tmp_path / "out")
    for name in "abc":
        clips.put(name)
    clips.write()
    (clips.folder / "part-0.tar").rename(clips.folder / "first.tar")
    for name in "abc":
        clips.put(name, hertz=clips.clips[name]["hertz"] + 200)
    clips.write()
    return clips


@pytest.fixture
def clips(unconverted):
    unconverted.convert()
    return unconverted
