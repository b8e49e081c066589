"""Other people's WebDataset shards, on any fsspec store."""

import gzip
import io
import lzma
import os
import re
import shlex
import shutil
import tarfile
import tempfile
import uuid
import zlib
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import IO, Any, cast

from ttsstream.errors import DataError, InvalidRow, SettingsError, StorageError, TTSStreamError, counted
from ttsstream.format.fields import FieldMap, Record
from ttsstream.format.foreign import (
    AUDIO_FIELDS,
    TEXT_FIELDS,
    by_clip,
    check_text_has_one_clip,
    field_of,
    fields_ending,
    find_named_members,
    record_of,
)
from ttsstream.writing import MAX_FILE_BYTES, VERSION_DETAILS, cause_of, without_secrets
from ttsstream_shard.corpus.columns import BY_NAME
from ttsstream_shard.corpus.containers import ARCHIVE, ARCHIVE_STARTS, TAR, container_in, container_of
from ttsstream_shard.corpus.embedded import Spool
from ttsstream_shard.corpus.entries import ListEntry, reject, row_of
from ttsstream_shard.corpus.filesystem import details_of, file_stamp, is_url, open_file, read_range
from ttsstream_shard.corpus.recordings import ByteRanges
from ttsstream_shard.corpus.records import RecordReader
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Clips, Notes, Origin, Row, note, note_unused, storable
from ttsstream_shard.corpus.shard_lists import list_files
from ttsstream_shard.corpus.spec import NO_TEXT, Labels, Listing, Spec
from ttsstream_shard.corpus.transcripts import clean_transcript
from ttsstream_shard.formats.base import Source, SourceContext, hash_texts

MAX_TEXT_BYTES = 2**22
MAX_HEADER_BYTES = 2**16  # of long names and PAX records, which tarfile reads whole and parses in quadratic time
EXTENDED_HEADERS = b"xgXLK"
UNVERSIONED = "only a size: "  # begins the stamp of a tar whose store gives no ETag and no time
BLOCK_BYTES = 2**16  # the scan reads headers and text, and jumps over the audio
UNPACK = "Unpack it, and give its folder or its list."
SORT = "Create the tar again with `tar --sort=name`, or unpack it and give its folder."
LEFT_OUT = "voice prompts, or further audio without a text, were left out"
AUDIO_MEMBER = "__audio__"  # the field with its name. What a JSON says of its audio's path is stale
SAMPLE_CLIPS, SAMPLE_BYTES = 32, 2**26  # at a tar's start, which show what its fields mean
MOST_UNPAIRED = 100  # clips without any other member that a tar may begin with
TarMembers = dict[str, tuple[tarfile.TarInfo, bytes]]  # a sample's members, with the content of any that may hold text


@dataclass(frozen=True)
class TarClips(ByteRanges):
    """The audio members of one tar. They get no decoded copies, so a segment is just what a loader cuts in place."""

    version: str
    has_local_paths = True

    def stamp(self, row: Row) -> str:
        return f"{row.origin.name} {self.version} {row.place}"


@dataclass
class TarEntries:
    """Says what each clip of a tar is, as its sample's other members do. It is pickled for the workers."""

    digest: str | None = None  # of what is said of the clips outside the tar, if anything
    has_segments: bool = False  # as far as that tells

    def read(
        self, tar: tarfile.TarFile, name: str, spec: Spec, notes: Notes, copy: IO[bytes] | None
    ) -> Iterator[tuple[TarMembers, ListEntry | Rejection]]:
        """Yield each clip's members, with its audio first, and its entry. `copy` gets the audio of a compressed tar."""
        given = FieldMap.parse(spec.columns, spec.text_field)
        if "pitch" in given.named:
            raise SettingsError("--columns pitch: no pitch files are read from tars. Leave it out to track the f0.")
        clips = _read_clips(tar, spec.no_text, given, notes, copy)
        records = (_read_record(members, given, spec.no_text) for members in clips)
        first: list[tuple[TarMembers, Record | InvalidRow]] = []
        while len(first) < SAMPLE_CLIPS and tar.offset < SAMPLE_BYTES and (each := next(records, None)):
            first.append(each)
        fields = replace(given, named={**given.named, "audio": AUDIO_MEMBER})
        reader = RecordReader(spec, [record for _, record in first if not isinstance(record, InvalidRow)], fields)
        for number, (members, record) in enumerate(chain(first, records), 1):
            audio = storable(next(iter(members.values()))[0].name)
            yield members, reader.read_or_reject(name, number, record, audio)
        unused = [field for field in reader.find_unused() if field != "KEY" and "audio" not in BY_NAME.choose([field])]
        note_unused(notes, unused, name)


class Tars(Source):
    """WebDataset shards: tars in which the members of each sample share a name, here called KEY.

    In this example, a text member's content is shown beside its name:

    ```text
    shard-000.tar
      0001.wav
      0001.txt      Hello there.
      0001.json     {"speaker": "ann", "language": "en_US"}
      0002.wav
      ...
    ```

    As the source, give the path of one tar, a pattern in quotes such as `'shard-{000..099}.tar'` or `'*.tar'`, or a
    `.list` file with the paths of the tars. WebDataset's `pipe:` commands are refused.

    **Text and labels.** A sample's JSON can give the text, the labels, the split, the times of a segment and your own
    columns, under the usual [names of fields](#names-of-fields). If a sample has several JSON members, `KEY.json` is
    preferred.

    A text member in UTF-8 counts as one more field, which is named by the middle part of the member's name. For
    example, `KEY.speaker.txt` gives the speaker. For the transcript, the converter prefers `KEY.normalized.txt`, then
    `KEY.txt`, and then any other text. It removes a clip id from the start of those two members. If nothing else gives
    the transcript, a single text member with an unknown name is used. Any other member is read only if you name it, as
    in `--columns speaker=spk`.

    **Several clips in a sample.** Each audio member becomes an utterance, with two exceptions. A voice prompt, such as
    `KEY.prompt.wav` or `KEY.ref.wav`, is left out. Further audio beside `KEY.wav` is left out if it has no text of its
    own. If members such as `KEY.source.wav` and `KEY.target.wav` share one text, the converter stops with an error.
    Choose one of them, as in `--columns audio=target.wav`.

    **Damaged and compressed tars.** The converter stops with an error if a tar is truncated, or if the members of a
    sample are not next to each other. A tar that is compressed with gzip, bzip2 or xz cannot be read at an offset, so
    its audio is first extracted into `TMPDIR`.
    """

    settings = frozenset({"columns", "text_field", "phonemized"})

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.urls = [url.removeprefix("file://") for url in list_files(spec)]

    @staticmethod
    def matches(spec: Spec) -> bool:
        return Tars.takes_all([spec.path])

    @staticmethod
    def takes_all(paths: Sequence[str]) -> bool:
        return container_of(paths) in (TAR, ARCHIVE)

    def read(self, context: SourceContext) -> Listing:
        labels = self.labels(context, _shared_name(without_secrets(self.spec.path)))
        shards = counted(len(self.urls), "WebDataset shard")
        return self.list_tars(labels, shards, context.scratch)

    def list_tars(self, labels: Labels, kind: str, scratch: Path) -> Listing:
        def rows(notes: Notes) -> Iterator[Row | Rejection]:
            for url in self.urls:
                yield from _read_tar(url, self.entries_of(url), labels, scratch, notes)

        defaults = labels.describe().removeprefix(", ")
        return Listing(labels=labels, reading=f"{kind}. A sample without labels of its own gets: {defaults}", rows=rows)

    def entries_of(self, url: str) -> TarEntries:
        return TarEntries()

    def fingerprint(self) -> str:
        return hash_texts([" ".join(url.rpartition("/")[2] for url in self.urls)])


@contextmanager
def reading_tar(secret_url: str) -> Iterator[None]:
    """Name the tar in whatever goes wrong."""
    url = without_secrets(secret_url)
    try:
        yield
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, UnicodeError) as error:
        cause = str(error).partition(":\n")[0]  # without tarfile's word on each compression that it tried
        raise DataError(f"{url} is cut short, or is no tar: {cause}. Copy it again.") from None
    except DataError as error:
        raise DataError(f"{url}: {error}") from None
    except TTSStreamError:
        raise
    except Exception as error:  # each store has errors of its own
        if str(error) == "Invalid data stream":  # bz2 has no type of its own for that
            raise DataError(f"{url} is damaged: it cannot be decompressed. Copy it again.") from None
        cause = "it does not exist" if isinstance(error, FileNotFoundError) else cause_of(error)
        raise StorageError(f"Cannot read the shard {url}: {cause}. Check the URL.") from None


def check_is_tar(start: bytes) -> None:
    """Refuse a file whose first bytes are those of another container."""
    if (kind := container_in(start)) not in (TAR, None):
        raise DataError(f"it is {kind}, and no tar. Leave --in-place out, and give it apart from any tars.")
    if not kind and start.startswith(ARCHIVE_STARTS):
        raise DataError(f"it is an archive of a kind that is not read. {UNPACK}")


def _shared_name(pattern: str) -> str:
    """Return what the shards' names share, or else their folder's name."""
    *_, folder, name = ["", *(pattern if "://" in pattern else os.path.abspath(pattern)).split("/")]
    stem = re.sub(r"[-_.]*(\{.*|\*.*|\d*\.t(ar|gz).*|\.list)$", "", name)
    return folder if stem.lower() in ("", "shard", "shards", "data", "train") else stem


class CheckedTarInfo(tarfile.TarInfo):
    """A tar header that refuses the sizes on which tarfile would hang."""

    def _proc_member(self, tar: tarfile.TarFile) -> Any:  # tarfile's place for a subclass to step in
        if self.type in EXTENDED_HEADERS and not 0 <= self.size <= MAX_HEADER_BYTES:
            raise DataError(
                f"the header at byte {self.offset:,} claims {self.size:,} bytes, and the limit is "
                f"{MAX_HEADER_BYTES:,}. Copy the shard again, or create it without extended attributes."
            )
        member = super()._proc_member(tar)  # type: ignore[misc]
        if member.size < 0:  # tarfile would go round in circles
            raise DataError(f"the header at byte {self.offset:,} gives a negative size. Copy the shard again.")
        if member.issparse():  # its bytes do not lie at its offset
            raise DataError(f"{member.name} is a sparse member. Create the shard again, without --sparse.")
        return member


@contextmanager
def open_tar(url: str) -> Iterator[tarfile.TarFile]:
    """Open a tar, plain or compressed, to go through its headers."""
    with reading_tar(url), open_file(url, BLOCK_BYTES) as file:
        check_is_tar(cast(io.BufferedReader, file).peek(tarfile.BLOCKSIZE))
        with tarfile.open(fileobj=file, tarinfo=CheckedTarInfo) as tar:
            yield tar


def _read_tar(url: str, entries: TarEntries, labels: Labels, scratch: Path, notes: Notes) -> Iterator[Row | Rejection]:
    with open_tar(url) as tar, ExitStack() as stack:
        copy, spool = None, Spool(f"{scratch}/{uuid.uuid4().hex}.spool")
        if not isinstance(tar.fileobj, io.BufferedReader):  # it is compressed, and so cannot be read at an offset
            copy = stack.enter_context(tempfile.NamedTemporaryFile(dir=scratch, delete=False))
        read = partial(read_range, copy.name if copy else url)
        origin = origin_of(url, TarClips(read, read_size_and_stamp(url)[1]), labels, spool)
        yield from (row for _, row in rows_in(tar, entries, origin, labels, notes, copy))


def read_size_and_stamp(url: str) -> tuple[int, str]:
    """Return a tar's size, and what changes when it does."""
    with reading_tar(url):
        details = details_of(url)
    size = details["size"]
    if not is_url(url):
        return size, file_stamp(url)
    versions = [str(details[key]) for key in VERSION_DETAILS if details.get(key)]
    return size, " ".join([str(size), *versions]) if versions else f"{UNVERSIONED}{size}"


def origin_of(url: str, clips: Clips, labels: Labels, spool: Spool | None = None) -> Origin:
    return Origin(
        name=without_secrets(url),
        clips=clips,
        phonemized=bool(labels.spec.phonemized),
        extras=FieldMap.parse(labels.spec.columns).own,
        spool=spool,
        given=labels.given,
        names_language=labels.names_language,
    )


def rows_in(
    tar: tarfile.TarFile, entries: TarEntries, origin: Origin, labels: Labels, notes: Notes, copy: IO[bytes] | None
) -> Iterator[tuple[TarMembers, Row | Rejection]]:
    """Yield the members of each of an open tar's clips, with its row. Its line is its place among the clips."""
    for number, (members, entry) in enumerate(entries.read(tar, origin.name, labels.spec, notes, copy), 1):
        if isinstance(entry, Rejection):
            yield members, entry
            continue
        member, _ = next(iter(members.values()))
        entry.line, entry.place = number, (member.offset_data, member.size, None)
        try:
            yield members, row_of(entry, origin, labels, notes)
        except InvalidRow as error:
            yield members, reject(origin.name, number, entry.audio, error)


def _read_record(members: TarMembers, fields: FieldMap, no_text: bool) -> tuple[TarMembers, Record | InvalidRow]:
    """Return a clip's members with its audio first, and its record or what is wrong with it."""
    if not (sounds := fields_ending(members, AUDIO_FIELDS)):
        audio = fields.named.get("audio", "audio")
        return members, InvalidRow("missing audio", f"the sample has only {', '.join(members)}. Add its {audio}.")
    contents, members = {field: members[field][1] for field in members}, {sounds[0]: members[sounds[0]]} | members
    audio = members[sounds[0]][0].name
    offered = dict.fromkeys(f"KEY.{field}" for field in members if field not in sounds)  # by an error, as fields
    try:
        record = record_of(contents, fields, str if no_text else partial(clean_transcript, clip=audio))
    except InvalidRow as error:
        return members, error
    return members, {**offered, **record, AUDIO_MEMBER: audio}


def _read_clips(
    tar: tarfile.TarFile, no_text: bool, given: FieldMap, notes: Notes, copy: IO[bytes] | None
) -> Iterator[TarMembers]:
    """Yield each clip's members. Refuse a tar whose clips do not lie beside their texts."""
    needed = (*AUDIO_FIELDS, *TEXT_FIELDS, "json")
    earlier: dict[str, set[str]] = {}  # each key's fields among those
    unpaired, has_pairs = list[str](), no_text
    for key, sample in _read_samples(tar, set(find_named_members(given).values()), copy):
        fields, sounds = set(fields_ending(sample, needed)), fields_ending(sample, AUDIO_FIELDS)
        if fields and earlier.get(key) and fields.isdisjoint(earlier[key]):
            raise DataError(f"{sample[min(fields)][0].name} lies apart from the other members of its sample. {SORT}")
        earlier[key] = fields or earlier.get(key, fields)
        has_pairs = has_pairs or 0 < len(sounds) < len(sample)
        if not has_pairs:
            unpaired += [sample[field][0].name for field in sounds]
            if len(unpaired) >= MOST_UNPAIRED:
                break
        clips = by_clip(sample, given.named.get("audio"))
        try:
            check_text_has_one_clip([] if no_text else clips)
        except ValueError as error:
            flags = " or ".join(f"--columns {shlex.quote(f'audio={field}')}" for field in sounds)
            raise DataError(f"{error}. Choose the clip with {flags}.") from None
        for field in sorted(set(sounds).difference(*clips)):
            note(notes, LEFT_OUT, storable(sample[field][0].name))
        yield from filter(None, clips)
    if not has_pairs and len(unpaired) > 1:
        raise DataError(
            f"its clips, such as {unpaired[0]}, have no KEY.txt or KEY.json next to them, as a WebDataset shard's do. "
            f"Is it a corpus's own archive? {UNPACK} Are its members apart? {SORT} "
            f"Is it NeMo's? Give its manifest, with --audio-root for the folder of the tars. {NO_TEXT}"
        )


def _read_samples(
    tar: tarfile.TarFile, named: Container[str], copy: IO[bytes] | None
) -> Iterator[tuple[str, TarMembers]]:
    """Yield each sample's key and its members by field, with the content of text, JSON and the `named` ones."""

    def key_of(member: tarfile.TarInfo) -> str:
        folder, _, name = member.name.rpartition("/")
        return f"{folder}/{name.partition('.')[0]}"

    files = (member for member in read_members(tar, copy) if field_of(member.name))
    for key, group in groupby(files, key_of):
        sample = {}
        for member in group:
            field = field_of(member.name)
            if field in sample:
                raise DataError(f"it holds {member.name} twice. Create the tar again, with distinct names.")
            ending, content = field.rpartition(".")[2], b""
            if (field in named or ending in ("json", *TEXT_FIELDS)) and member.size <= MAX_TEXT_BYTES:
                content = cast(IO[bytes], tar.extractfile(member)).read()
            if ending in AUDIO_FIELDS:
                copy_audio(tar, member, copy)
            sample[field] = member, content
        yield key, sample


def copy_audio(tar: tarfile.TarFile, member: tarfile.TarInfo, copy: IO[bytes] | None) -> None:
    """Write a member of a compressed tar into `copy`, at its own offset."""
    if copy and member.size <= MAX_FILE_BYTES:
        copy.seek(member.offset_data)
        shutil.copyfileobj(cast(IO[bytes], tar.extractfile(member)), copy)
        copy.flush()


def read_members(tar: tarfile.TarFile, copy: IO[bytes] | None) -> Iterator[tarfile.TarInfo]:
    """Yield a tar's files, and check its end."""
    yield from (member for member in tar if member.isreg())
    stream = cast(IO[bytes], tar.fileobj)
    stream.seek(tar.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile ends silently at a cut
        raise EOFError(f"it has no end mark at byte {tar.offset:,}")
    if copy:
        stream.seek(0, os.SEEK_END)  # where the compression's checksum is
