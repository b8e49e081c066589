"""The built-in formats. A source is of the first that matches it."""

from ttsstream_shard.corpus.spec import Spec
from ttsstream_shard.formats.base import CorpusFormat, WritableFormat
from ttsstream_shard.formats.fastpitch import FastPitchList
from ttsstream_shard.formats.filelist import FileList
from ttsstream_shard.formats.folder import Folder
from ttsstream_shard.formats.nemo import NemoManifest
from ttsstream_shard.formats.packed import Packed
from ttsstream_shard.formats.paths import PathList
from ttsstream_shard.formats.tars import Tars

FORMATS: dict[str, type[CorpusFormat]] = {
    "tars": Tars,
    "packed": Packed,
    "folder": Folder,
    "nemo": NemoManifest,
    "paths": PathList,
    "fastpitch": FastPitchList,
    "filelist": FileList,
}


def source_for(spec: Spec) -> CorpusFormat:
    """What no format claims is taken for a file list, whose errors say what is wrong with it."""
    return next((kind for kind in FORMATS.values() if kind.matches(spec)), FileList)(spec)


def writable() -> dict[str, type[WritableFormat]]:
    return {name: kind for name, kind in sorted(FORMATS.items()) if issubclass(kind, WritableFormat)}
