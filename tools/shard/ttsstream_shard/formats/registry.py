"""The registry of the kinds of source. A source is of the first kind that matches it."""

import re

from ttsstream.errors import SettingsError
from ttsstream.writing import refuse_sas_token, without_secrets
from ttsstream_shard.corpus.containers import container_named
from ttsstream_shard.corpus.files import is_audio
from ttsstream_shard.corpus.filesystem import is_folder
from ttsstream_shard.corpus.shard_lists import list_files
from ttsstream_shard.corpus.spec import Spec
from ttsstream_shard.formats.arrow import Arrow
from ttsstream_shard.formats.base import Source, WritableSource
from ttsstream_shard.formats.fastpitch import FastPitchList
from ttsstream_shard.formats.filelist import FileList
from ttsstream_shard.formats.folder import AnyFolder, ClipFolder
from ttsstream_shard.formats.kaldi import Kaldi
from ttsstream_shard.formats.lhotse import Lhotse
from ttsstream_shard.formats.nemo import NemoManifest
from ttsstream_shard.formats.nemo_tars import NemoTars
from ttsstream_shard.formats.packed import Packed
from ttsstream_shard.formats.parquet import Parquet
from ttsstream_shard.formats.paths import PathList
from ttsstream_shard.formats.prompts import Prompts
from ttsstream_shard.formats.split_folders import SplitFolders
from ttsstream_shard.formats.subtitles import SubtitleFiles
from ttsstream_shard.formats.tars import Tars

NEMO_BRACES = re.compile(r"_OP_(\d+\.\.\d+)_CL_")
FORMATS: dict[str, type[Source]] = {
    "nemo tars": NemoTars,
    "tars": Tars,
    "packed": Packed,
    "folder": ClipFolder,
    "subtitles": SubtitleFiles,
    "kaldi": Kaldi,
    "lhotse": Lhotse,
    "split folders": SplitFolders,
    "parquet": Parquet,
    "arrow": Arrow,
    "any folder": AnyFolder,
    "nemo": NemoManifest,
    "paths": PathList,
    "id and text": Prompts,
    "fastpitch": FastPitchList,
    "filelist": FileList,
}


def source_for(spec: Spec) -> Source:
    """Return the source at a path. What no kind claims is taken for a file list, whose errors say what is wrong."""
    return next((kind for kind in FORMATS.values() if kind.matches(spec)), FileList)(spec)


def sources_for(spec: Spec, *, in_place: bool = False) -> list[Source]:
    """Return the sources at a path or a pattern. A pattern's files make one source, or else a source each."""
    if spec.path.startswith("pipe:"):  # not shown, since a command may hold a secret in any form
        raise SettingsError("pipe: would run a shell. Give the shards' URL, such as s3://bucket/a-{0..9}.tar.")
    refuse_sas_token(spec.path)
    spec = spec.model_copy(update={"path": NEMO_BRACES.sub(r"{\1}", spec.path)})
    paths = list_files(spec)
    if in_place and container_named(paths[0]) and not NemoTars.takes_all(paths):
        return [Tars(spec)]  # each tar is read just once, and its content is checked then
    if paths == [spec.path]:
        if is_audio(spec.path) and not is_folder(spec.path):  # as when a shell has expanded *.wav
            raise SettingsError(
                f"{without_secrets(spec.path)} is a single audio file, which cannot be a source. Give its folder, a "
                "file list, or a pattern in quotes, such as 'wavs/*.wav'."
            )
        return [source_for(spec)]
    if spec.audio_root and NemoTars.matches(spec):
        return [NemoTars(spec)]
    if kind := next((kind for kind in FORMATS.values() if kind.takes_all(paths)), None):
        return [kind(spec)]
    return [source_for(spec.model_copy(update={"path": path})) for path in paths]


def writable() -> dict[str, type[WritableSource]]:
    return {name: kind for name, kind in sorted(FORMATS.items()) if issubclass(kind, WritableSource)}
