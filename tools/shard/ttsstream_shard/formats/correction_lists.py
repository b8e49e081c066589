"""Tells an update's lists of corrections from its lists of clips, and finds the stored row that each line means."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ttsstream.errors import DataError, InvalidRow, SettingsError, counted, some, suggest
from ttsstream.writing import Snapshot, key_for, without_secrets
from ttsstream_shard.corpus.correction_lists import Correction, JsonCorrections, ListedCorrections, open_corrections
from ttsstream_shard.corpus.files import stem_of
from ttsstream_shard.corpus.rows import Notes, Row, note
from ttsstream_shard.corpus.spec import corpus_name
from ttsstream_shard.corrections import REMOVED
from ttsstream_shard.formats.base import Source, SourceContext
from ttsstream_shard.formats.filelist import FileList
from ttsstream_shard.formats.nemo import NemoManifest
from ttsstream_shard.removals import read_removals
from ttsstream_shard.rows import iterate_rows, key_identity

FILES_TRIED = 50  # to see whether a list's names lead to audio
NEAR_KEYS = 2000  # on each side of an unknown key in the alphabet, among which a similar one is looked for


class StoredName(NamedTuple):
    idx: int
    key: str


class StoredNames:
    """The stored rows that have one of some names as their key, or as their path without its extension."""

    def __init__(self, dataset: Snapshot, names: Iterable[str]) -> None:
        self.by_key: dict[str, StoredName] = {}
        self.by_path: defaultdict[str, list[StoredName]] = defaultdict(list)
        keys = set(names)
        paths = set(map(stem_of, keys))
        for piece in dataset.catalog_pieces("idx", "key", "audio"):
            for idx, key, audio in iterate_rows(piece):
                if key in keys:
                    self.by_key[key] = StoredName(idx, key)
                if (stem := stem_of(audio)) in paths:
                    self.by_path[stem].append(StoredName(idx, key))

    def find_by_path(self, name: str) -> list[StoredName]:
        return self.by_path.get(stem_of(name), [])


class CorrectionLists:
    """A correction file changes the text or the labels of utterances in an existing dataset, without their audio.

    Give the file as a source, together with `--update`. Each line names an utterance by its key, and gives the new
    values. You can correct `text`, `speaker`, `emotion` and `language`. An empty field keeps the stored value.

    The file can be JSON Lines, which preserves any text exactly:

    ```json
    {"key": "wavs_a", "text": "Hello."}
    ```

    The file can also have columns and a header. It is then read like a [file list](#filelist), so spaces around a value
    are removed:

    ```text
    key|text
    wavs_a|Hello.
    ```

    A file with only the two columns `key|text` needs no header. Without the header, a line may also name an utterance
    by its audio path without the extension. The converter stops with an error if a name could then mean several
    utterances. Add the header `key|text` to say that all names are keys.

    A file with columns can look like an ordinary file list. The converter reads it as a file list of clips, and not as
    corrections, in these cases:

    - The file names audio files that exist, and that no key of the dataset accounts for.
    - The file has no header, and either you pass `--corpus` or the file is named after one of the dataset's corpora.
      This case does not apply to a dataset that was indexed in place.
    - You pass `--columns audio=key`, which says that the field `key` names audio files.
    """

    def __init__(self, base: Snapshot, scratch: Path) -> None:
        self._base, self._scratch = base, scratch
        self.sources: list[Source] = []
        self.by_idx: dict[int, Correction] = {}
        self.notes: Notes = {}

    def take(self, source: Source) -> bool:
        """Read a source if it is a list of corrections, and tell whether it is."""
        spec = source.spec
        if not isinstance(source, FileList | NemoManifest) or spec.split != "train":
            return False
        if spec.features or spec.audio_cache or spec.cut or not (reader := open_corrections(spec)):
            return False
        if isinstance(reader, ListedCorrections) and self._lists_clips(source, reader):
            return False
        if spec.speaker or spec.language:
            raise SettingsError(
                f"{without_secrets(spec.path)} corrects rows by key, and --speaker and --language are for lists of "
                "clips. Give the list a column `speaker` or `language`, and leave the flag out."
            )
        self._add(list(reader.read(self.notes)), are_keys=isinstance(reader, JsonCorrections) or reader.has_header)
        self.sources.append(source)
        return True

    def _lists_clips(self, source: Source, reader: ListedCorrections) -> bool:
        """Tell whether a list's names are the ids of audio files, as in LJSpeech's metadata.csv, and no keys."""
        base = self._base
        names_corpus = bool(source.spec.corpus) or corpus_name(source.spec.path) in base.tables.corpora
        if names_corpus and not (reader.has_header or base.is_in_place):
            return True
        names = set(reader.list_names())
        stored = StoredNames(base, names)
        if reader.has_header:
            return self._has_audio_for(source, names if names_corpus else names - stored.by_key.keys())
        if only_keys := {name for name in stored.by_key if not stored.find_by_path(name)}:
            return self._has_audio_for(source, only_keys)
        if base.is_in_place:
            return not stored.by_key and not reader.fits_columns()
        return not reader.fits_columns() or self._has_audio_for(source, names)

    def _has_audio_for(self, source: Source, names: Collection[str]) -> bool:
        """Tell whether one of these names leads to audio, if the source is read as a list of clips."""
        if not names or self._base.is_in_place:
            return False
        with suppress(DataError, SettingsError):  # it is no list of clips at all
            rows = source.read(SourceContext(self._scratch)).rows({})
            for row in islice((row for row in rows if isinstance(row, Row) and row.audio in names), FILES_TRIED):
                with suppress(InvalidRow):
                    row.origin.clips.seconds(row)
                    return True
        return False

    def _add(self, corrections: list[Correction], *, are_keys: bool) -> None:
        """Find each correction's row. Raise DataError for a name that no row has or had."""
        stored = StoredNames(self._base, (correction.name for correction in corrections))
        removed_keys = {removal.key for removal in read_removals(self._base)}
        unknown = []
        for correction in corrections:
            was_removed = key_identity(correction.name) in removed_keys
            rows = {stored.by_key[correction.name]} if correction.name in stored.by_key else set()
            if not are_keys:
                rows.update(stored.find_by_path(correction.name))
                _check_one_row(correction, rows, was_removed=was_removed)
            if rows:
                self._join(rows.pop().idx, correction)
            elif was_removed or (not are_keys and key_identity(key_for(correction.name)) in removed_keys):
                note(self.notes, REMOVED, correction.where)
            else:
                unknown.append(correction)
        if unknown:
            raise DataError(
                f"{unknown[0].where}: the dataset has no row with the key {unknown[0].name!r:.200} "
                f"({counted(len(unknown), 'such line')}), so nothing was changed. "
                f"{' '.join(self._advise(unknown[0], stored))}"
            )

    def _join(self, idx: int, correction: Correction) -> None:
        """Add a row's correction to any earlier one, with which it must agree."""
        earlier = self.by_idx.get(idx, correction)
        for column, value in correction.values.items():
            if earlier.values.get(column, value) != value:
                raise DataError(
                    f"{correction.where}: {correction.name} gets the {column} {value!r:.80}, and in {earlier.where} "
                    f"it gets {earlier.values[column]!r:.80}, so nothing was changed. Keep one of the two."
                )
        self.by_idx[idx] = earlier._replace(values=earlier.values | correction.values)

    def _advise(self, unknown: Correction, stored: StoredNames) -> Iterator[str]:
        if rows := stored.find_by_path(unknown.name):
            yield f"That is the path of {some(row.key for row in rows)}. Give the key."
            return
        keys = sorted(self._base.catalog("key")["key"].to_pylist(), key=str.lower)
        place = bisect_left(keys, unknown.name.lower(), key=str.lower)
        yield suggest(unknown.name, keys[max(0, place - NEAR_KEYS) : place + NEAR_KEYS])
        if not self._base.is_in_place:
            yield "If this file list is meant to add clips, their audio is missing: check --audio-root."


def _check_one_row(correction: Correction, rows: set[StoredName], *, was_removed: bool) -> None:
    """Refuse a name that is one row's key and another's path, or the path of several rows."""
    keys = {row.key for row in rows} | ({correction.name} if was_removed else set())
    if len(keys) > 1:
        raise DataError(
            f"{correction.where}: as a key or a path, {correction.name!r} fits the rows {some(sorted(keys))}, so "
            "nothing was changed. Give keys, and say so with a first line key|text. Or give paths with --corpus."
        )
