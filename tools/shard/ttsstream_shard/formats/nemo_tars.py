"""NeMo's tarred sets: tars of audio alone, and a manifest that holds the text."""

import hashlib
import os
import pickle
import re
import tarfile
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import IO, Any

from ttsstream.errors import DataError, DeniedError, InvalidRow, counted
from ttsstream.format.foreign import field_of
from ttsstream.writing import without_secrets
from ttsstream_shard.corpus.entries import ListEntry, reject
from ttsstream_shard.corpus.filesystem import absolute, is_file, is_folder, is_web, names_in, parent_of
from ttsstream_shard.corpus.json_lines import JsonRecords, first_record
from ttsstream_shard.corpus.lines import sha256_of
from ttsstream_shard.corpus.records import RecordReader
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, note, storable
from ttsstream_shard.corpus.shard_lists import list_files
from ttsstream_shard.corpus.spec import Listing, Spec
from ttsstream_shard.corpus.splits import corpus_of
from ttsstream_shard.formats.base import SourceContext, hash_texts
from ttsstream_shard.formats.tars import TarEntries, TarMembers, Tars, copy_audio, open_tar, read_members

TAR = re.compile(r"audio_(\d{1,9})\.tar")
RENAMED_TAR = re.compile(r"(?:.*\D)?(\d{1,9})\.tar")  # such as shard_0.tar
MANIFEST = re.compile(r"(?i).*\.jsonl?(\.gz)?")
WHOLE_MANIFEST = re.compile(r"tarred_audio_manifest(?:_version_(\d{1,9}))?\.jsonl?(\.gz)?")
USUAL_MANIFEST, SHARDED = "tarred_audio_manifest.json", "sharded_manifests"
FURTHER_ENTRY = re.compile(r"-sub\d+(?=\.\w+$)")  # of a file that is packed once and listed several times
BUCKET = re.compile(r"/bucket\d+$")  # a folder of clips of similar length


@dataclass
class ManifestEntries(TarEntries):
    """What a manifest says of one tar. The entries wait in a file, since a manifest may have millions."""

    spool: str = ""
    starts: "array[int]" = field(default_factory=lambda: array("q"))

    def add(self, spool: IO[bytes], manifest: str, entry: ListEntry | Rejection) -> None:
        self.spool = spool.name
        self.starts.append(spool.tell())
        pickle.dump((manifest, entry), spool)
        self.has_segments |= isinstance(entry, ListEntry) and entry.span[0] is not None
        # Where an entry stands in its manifest is no news to an update.
        said = (entry.audio, entry.reason) if isinstance(entry, Rejection) else replace(entry, line=0)
        self.digest = hashlib.sha256(ascii((self.digest, said)).encode()).hexdigest()[:16]

    def read(
        self, tar: tarfile.TarFile, name: str, spec: Spec, notes: Notes, copy: IO[bytes] | None
    ) -> Iterator[tuple[TarMembers, ListEntry | Rejection]]:
        listed, positions = list(self._read_spool()), defaultdict(list)
        for position, (_, entry) in enumerate(listed):
            for key in _list_member_keys(entry.audio):
                positions[key].append(position)
        taken_by: dict[int, str] = {}
        for member in read_members(tar, copy):
            own, stem = _own_keys(member.name)
            if not (found := positions.get(own) or positions.get(stem)):
                note(notes, "members of tars have no entry in the manifest, and were left out", storable(own))
                continue
            copy_audio(tar, member, copy)
            for position in found:
                manifest, entry = listed[position]
                if position not in taken_by:
                    taken_by[position] = own
                    own_entry = entry if isinstance(entry, Rejection) else replace(entry, audio=storable(member.name))
                    yield {field_of(own): (member, b"")}, own_entry
                elif own == _own_keys(entry.audio)[0]:
                    raise DataError(
                        f"the entry at {manifest}:{entry.line} fits two members, {taken_by[position]} and {own}. "
                        "Create the tars again, with other names."
                    )
        for position, (manifest, entry) in enumerate(listed):
            if position not in taken_by:
                detail = f"{name} has no member for {entry.audio}. Check its shard_id, or remove the entry."
                missing = reject(manifest, entry.line, entry.audio, InvalidRow("missing audio", detail))
                yield {}, entry if isinstance(entry, Rejection) else missing

    def _read_spool(self) -> Iterator[tuple[str, ListEntry | Rejection]]:
        if self.starts:
            with open(self.spool, "rb") as spool:
                for start in self.starts:
                    spool.seek(start)
                    yield pickle.load(spool)


class NemoTars(Tars):
    """A tarred dataset of NeMo: tars that hold the audio, and a manifest that holds the texts.

    ```text
    tarred/
      audio_0.tar
      audio_1.tar
      tarred_audio_manifest.json
    ```

    As the source, give the folder, the manifest or some of the tars. In a folder, the converter reads the latest
    version of `tarred_audio_manifest.json`, or else the files in `sharded_manifests/`. If the manifest is not in the
    folder of its tars, give the manifest, and name the folder of the tars with `--audio-root`.

    Each entry of the manifest becomes one utterance, and its `audio_filepath` names a member of a tar. An entry such as
    `NAME-sub1.wav` is a further segment of the member `NAME.wav`. An entry with `_skipme` is left out, and so is a
    member that has no entry. An entry whose member is missing is rejected.

    Tars with other names, such as `shard_N.tar`, are found if you give the folder, or a manifest whose entries have a
    `shard_id`. In a pattern, you can write NeMo's `_OP_` and `_CL_` in place of braces.
    """

    settings = Tars.settings | {"encoding", "audio_root"}

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._given, self._entries = self.urls, dict[str, ManifestEntries]()

    @staticmethod
    def matches(spec: Spec) -> bool:
        if not spec.audio_root:
            return NemoTars.takes_all([spec.path])
        with suppress(DeniedError, OSError):
            path = list_files(spec)[0]
            return bool(MANIFEST.fullmatch(without_secrets(path))) and _is_tarred_manifest(path, spec.audio_root)
        return False

    @staticmethod
    def takes_all(paths: Sequence[str]) -> bool:
        with suppress(DeniedError, OSError):
            if all(TAR.fullmatch(os.path.basename(path)) for path in paths):
                return bool(_find_manifests(_folder_of(paths[0])))
            if all(MANIFEST.fullmatch(without_secrets(path)) for path in paths):
                return _is_tarred_manifest(paths[0])
            return all(is_folder(path) and _find_tars(path) and _find_manifests(path) for path in paths)
        return False

    def read(self, context: SourceContext) -> Listing:
        with tempfile.NamedTemporaryFile(dir=context.scratch, delete=False) as spool:
            for folder, manifests in self._manifests.items():
                self._read_set(folder, manifests, spool)
        self.urls = list(self._entries)
        labels = self.labels(context, corpus_of(BUCKET.sub("", next(iter(self._manifests)))))
        tars = counted(len(self.urls), "NeMo tar with its manifest", "NeMo tars with their manifest")
        return self.list_tars(labels, tars, context.scratch)

    def entries_of(self, url: str) -> TarEntries:
        return self._entries[url]

    def fingerprint(self) -> str:
        return hash_texts(sha256_of(path) for manifests in self._manifests.values() for path in manifests)

    @cached_property
    def _manifests(self) -> dict[str, list[str]]:
        """The manifests of each folder of tars."""
        manifests: dict[str, list[str]] = {}
        for path in self._given:
            folder = _folder_of(path)
            if MANIFEST.fullmatch(without_secrets(path)):
                folder = absolute(self.spec.audio_root or folder)
                manifests.setdefault(folder, []).append(path)
            elif folder not in manifests:
                manifests[folder] = _find_manifests(folder)
            if not manifests[folder]:
                raise DataError(f"{without_secrets(folder)} has no {USUAL_MANIFEST}. Copy it there, or leave it out.")
        return manifests

    def _read_set(self, folder: str, manifests: list[str], spool: IO[bytes]) -> None:
        """Sort the entries of one folder's manifests by their tars. If tars were given, only those are wanted."""
        names = (os.path.basename(path) for path in self._given if _folder_of(path) == folder)
        given = {int(tar[1]): f"{folder}/{tar[0]}" for tar in map(TAR.fullmatch, names) if tar}
        tars = _TarFinder(folder, given)
        own = defaultdict(ManifestEntries, {number: ManifestEntries() for number in given})
        if folder in map(absolute, self._given):
            own.update((number, ManifestEntries()) for number in tars.urls)
        for path in manifests:
            records = JsonRecords(path, self.spec.encoding)
            reader = RecordReader(self.spec.model_copy(update={"path": path}), records.sample())
            number = min(tars.urls, default=0)  # a line that names no tar is reported with the one before it
            for line, record in records:
                audio = "" if isinstance(record, InvalidRow) else reader.path(record)
                if not isinstance(record, InvalidRow):
                    if record.get("_skipme"):
                        continue
                    number = tars.find_number(record.get("shard_id"), audio, number)
                if number in given or not given:
                    own[number].add(spool, records.path, reader.read_or_reject(records.path, line, record, audio))
        self._entries |= {tars.url_of(number): own[number] for number in sorted(own)}


class _TarFinder:
    """Tells which of a folder's tars an entry belongs to.

    Attributes:
        urls: By their numbers. On a web server, only those that were given are known.
    """

    def __init__(self, folder: str, given: dict[int, str]) -> None:
        self._folder, self.urls = folder, _find_tars(folder) | given

    def find_number(self, shard_id: Any, audio: str, default: int) -> int:
        if re.fullmatch(r"[0-9]{1,9}", str(shard_id)):
            return int(shard_id)
        return next((self._numbers[key] for key in _list_member_keys(audio) if key in self._numbers), default)

    def url_of(self, number: int) -> str:
        url = self.urls.get(number, f"{self._folder}/audio_{number}.tar")
        if number not in self.urls and not is_file(url):
            raise DataError(
                f"{without_secrets(url)} is missing, although the manifest has entries for it. Copy it there, or "
                "give the tars that you have by a pattern, such as 'audio_*.tar'."
            )
        return url

    @cached_property
    def _numbers(self) -> dict[str, int]:
        """The tar of each member. Only a manifest without `shard_id` needs this further pass over their headers."""
        numbers: dict[str, int] = {}
        for number, url in self.urls.items():
            with open_tar(url) as tar:
                for member in read_members(tar, None):
                    numbers |= dict.fromkeys(_own_keys(member.name), number)
        return numbers


def _own_keys(name: str) -> tuple[str, str]:
    """Return a name, and its stem with the dot. NeMo may pack a clip in another codec than its entry names."""
    name = name.removeprefix("./")
    return name, os.path.splitext(name)[0] + "."


def _list_member_keys(audio: str) -> list[str]:
    """Return the `_own_keys` of the members that an entry may mean, the likeliest first."""
    return list(dict.fromkeys([*_own_keys(audio), *_own_keys(FURTHER_ENTRY.sub("", audio))]))


def _folder_of(path: str) -> str:
    """Return the folder with the tars, given that folder, a tar or a manifest."""
    is_a_file = TAR.fullmatch(os.path.basename(path)) or MANIFEST.fullmatch(without_secrets(path))
    return (parent_of(absolute(path)) if is_a_file else absolute(path)).removesuffix(f"/{SHARDED}")


def _find_tars(folder: str) -> dict[int, str]:
    """Return a folder's tars by their numbers. Other names than NeMo's count unless two have the same number."""
    names = names_in(folder)[1]
    tars = list(filter(None, map(TAR.fullmatch, names))) or list(filter(None, map(RENAMED_TAR.fullmatch, names)))
    urls = {int(tar[1]): f"{folder}/{tar[0]}" for tar in tars}
    return urls if len(urls) == len(tars) else {}


def _find_manifests(folder: str) -> list[str]:
    """Return the manifests that describe a folder's tars, if it is clear which."""
    if is_web(folder):
        return list(filter(is_file, [f"{folder}/{USUAL_MANIFEST}"]))
    folders, names = names_in(folder)
    if versions := {int(match[1] or 0): match[0] for match in map(WHOLE_MANIFEST.fullmatch, names) if match}:
        return [f"{folder}/{versions[max(versions)]}"]
    if SHARDED in folders:
        sharded = sorted(filter(MANIFEST.fullmatch, names_in(f"{folder}/{SHARDED}")[1]), key=lambda n: (len(n), n))
        return [f"{folder}/{SHARDED}/{name}" for name in sharded]
    others = list(filter(_is_tarred_manifest, (f"{folder}/{name}" for name in names if MANIFEST.fullmatch(name))))
    return others if len(others) == 1 else []


def _is_tarred_manifest(path: str, audio_root: str | None = None) -> bool:
    """Tell whether a manifest's folder has tars, and its first entry names a shard or else a file that is not there."""
    folder = absolute(audio_root) if audio_root else _folder_of(path)
    if is_web(folder):
        record = first_record(path)
        return "shard_id" in record and is_file(f"{folder}/audio_{record['shard_id']!s:.9}.tar")
    if not (tars := _find_tars(folder)):
        return False
    record = first_record(path)
    if not isinstance(audio := record.get("audio_filepath"), str):  # then only its name can tell
        return bool(WHOLE_MANIFEST.fullmatch(os.path.basename(path)))
    signs = "shard_id" in record, "/" not in audio.removeprefix("./") and not is_file(f"{folder}/{audio}")
    return any(signs) if TAR.fullmatch(os.path.basename(tars[min(tars)])) else all(signs)
