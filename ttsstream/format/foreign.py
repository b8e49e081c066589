"""A sample of anybody's WebDataset shard: where its audio, text and labels are. Nothing in it is unpickled."""

import math
import re
import shlex
from collections.abc import Callable, Container, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from ttsstream.decoders.registry import AUDIO_EXTENSIONS
from ttsstream.errors import InvalidRow
from ttsstream.format.fields import FieldMap, Record, as_text, flatten
from ttsstream.format.sample import BLOCK
from ttsstream.utils.documents import parse_json

Member = TypeVar("Member")
TAR_NAME = re.compile(r"(?i).*\.(tar(\.(gz|bz2|xz))?|tgz|tbz2?|txz)")
PAX_RECORD = re.compile(rb"([1-9]\d{0,8}) (path=)?")  # its length, which counts these digits too
# The kinds of tar header, by their type flags. Links, folders and devices have no content.
FILES, WITHOUT_CONTENT, GNU_LONG_NAME, PAX_HEADERS, OTHER_EXTENSIONS = b"0\x007", b"123456", b"L", b"xX", b"gK"
AUDIO_FIELDS = AUDIO_EXTENSIONS
TEXT_FIELDS = ("txt", "text", "lab", "transcript")
MAIN_TEXTS = ("normalized", "normalized_text", "text_normalized", "")  # middle parts that beat the JSON, in this order
PROMPTS = {"prompt", "ref", "reference", "context", "cond", "conditioning", "enroll", "enrollment", "enrolment"}
BESIDE_PROMPTS = {"audio", "wav", "speech", "voice", "speaker", "spk", "text", "style"}  # as in prompt_audio.wav


class ForeignClip(NamedTuple):
    """What a loader takes from a sample's members."""

    audio_field: str
    text: str
    columns: dict[str, Any]  # the user's


def fields_ending(fields: Mapping[str, Any], endings: tuple[str, ...]) -> list[str]:
    """Return the fields with these endings, in their order: `mic1.flac` is a field too."""
    found = [field for field in fields if field.rpartition(".")[2] in endings]
    return found if len(found) < 2 else sorted(found, key=lambda field: endings.index(field.rpartition(".")[2]))


def record_of(members: Mapping[str, Any], fields: FieldMap, clean: Callable[[str], str] = str) -> Record:
    """Return a clip's JSON, its text members and the members that the user has named, as one flat record.

    KEY.speaker.txt is the field `speaker`. A plain KEY.txt takes the place of any other text. The members are bytes or
    decoded already, and `clean` is applied to one that is the text. Raise InvalidRow if they are no JSON or no UTF-8.
    """
    own_prefix = next(map(_prefix_of, fields_ending(members, AUDIO_FIELDS)), "")
    record = dict(flatten(_choose_document(members, own_prefix)))
    sources: dict[str, str] = {}  # the member of each further field
    for member in sorted(fields_ending(members, TEXT_FIELDS), key=lambda member: not member.startswith(own_prefix)):
        middle = member.removeprefix(own_prefix).rpartition(".")[0]
        sources.setdefault("" if middle in AUDIO_FIELDS else middle, member)  # KEY.wav.txt is a plain one
    sources |= {name: member for name, member in find_named_members(fields).items() if member in members}
    record |= dict.fromkeys(sources)
    unknown = sources.keys() - {*fields.skipped, *chain(*fields.choose(record).values())}
    main = [middle for middle in MAIN_TEXTS if middle in sources]
    if len(unknown) == 1 and not main and "text" not in fields.choose(record):
        main = list(unknown)
    if main and "text" not in fields.named:
        if main[0] in unknown:  # or it would count as unused
            del record[main[0]]
        record, sources["txt"] = fields.replace_text(record, None), sources[main[0]]

    for column, (name, *_) in fields.choose(record).items():
        if name in sources:
            value = _decode_member(members, sources[name])
            record[name] = clean(as_text(value)) if column == "text" else value
    return record


def find_named_members(fields: FieldMap) -> dict[str, str]:
    """Return the member that each of the user's names would mean, as `spk` and `KEY.spk` both mean the member spk."""
    names = [*(column.partition(":")[0] for column in fields.own), *fields.named.values()]
    members = {name: _member_of(name) for name in names}
    return {name: member for name, member in members.items() if member.rpartition(".")[2] not in AUDIO_FIELDS}


def _member_of(name: str) -> str:
    return name.lower().removeprefix("key.")


def _decode_member(members: Mapping[str, Any], field: str) -> Any:
    try:
        return members[field].decode("utf-8-sig") if isinstance(members[field], bytes) else members[field]
    except UnicodeError:
        raise InvalidRow("not UTF-8", f"its KEY.{field} has bytes that are no text. Pack it again, as UTF-8.") from None


def _choose_document(fields: Mapping[str, Any], own_prefix: str) -> dict[str, Any]:
    """Return a clip's JSON object. KEY.json comes before KEY.meta.json, and that before such as KEY.words.json."""
    names = fields_ending(fields, ("json",))
    for name in sorted(names, key=lambda name: (name != f"{own_prefix}json", name != "json", "meta" not in name)):
        try:
            document = parse_json(fields[name]) if isinstance(fields[name], bytes) else fields[name]
        except ValueError as error:
            raise InvalidRow("malformed row", f"its JSON cannot be read: {error}. Correct it.") from None
        if isinstance(document, dict):
            return document
    return {}


def as_number(name: str, value: str | float) -> float:
    """Return what a float32 can hold, or raise ValueError."""
    try:
        number = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (ValueError, OverflowError):
        number = math.nan
    if not abs(number) < 3e38:
        raise ValueError(f"its {name} is {value!r:.80}, which is no number")
    return number


def field_of(name: str) -> str:
    """Return what follows the key in a member's name. It is empty for a file that is of no sample."""
    key, _, field = name.rpartition("/")[2].partition(".")
    return field.lower() if key else ""


def by_clip(sample: Mapping[str, Member], audio: str | None = None) -> list[dict[str, Member]]:
    """Split a sample into the members of each of its clips. A sample without audio stays whole.

    A WebDataset key ends at the first dot, so book.1.wav and book.2.wav are one sample. Each clip gets the members with
    its own middle part, and those that have none. A voice prompt is no clip, and neither is audio that stands beside
    KEY.wav without a text of its own. If the user has named the `audio` member, no other is a clip.
    """
    fields = _keep_named_audio(sample, _member_of(audio)) if audio else _drop_prompts(sample)
    clips: dict[str, dict[str, Member]] = {_prefix_of(field): {} for field in fields_ending(fields, AUDIO_FIELDS)}
    if len(clips) < 2:  # audio.wav goes with text.txt, but 2.wav does not go with 1.txt
        prefix = next(iter(clips), "")
        return [{field: member for field, member in fields.items() if not _has_other_number(field, prefix)}]
    for field, member in fields.items():
        if (owner := _find_owner(field, clips)) is not None:
            clips[owner][field] = member
    shared = {field: member for field, member in fields.items() if "." not in field}
    found = []
    for prefix in sorted(clips, key=lambda prefix: prefix.count(".")):
        if not prefix or _find_owner(prefix[:-1], clips) is None:
            found.append(clips[prefix] | shared)
        elif fields_ending(clips[prefix], (*TEXT_FIELDS, "json")):
            found.append(clips[prefix])
    return found


def check_text_has_one_clip(clips: Sequence[Mapping[str, Any]]) -> None:
    """Raise ValueError if such as KEY.source.wav and KEY.target.wav share a text. Numbered microphones may do that."""
    sharing = []
    for clip in clips:
        texts = fields_ending(clip, (*TEXT_FIELDS, "json"))
        if texts and not any(map(_prefix_of, texts)):
            sharing += fields_ending(clip, AUDIO_FIELDS)[:1]
    if len({re.sub(r"\d+", "", _prefix_of(field)) for field in sharing}) > 1:
        raise ValueError(f"KEY.{sharing[0]} and KEY.{sharing[-1]} have only one text, which may be of either")


def _keep_named_audio(sample: Mapping[str, Member], named: str) -> dict[str, Member]:
    """Return a sample without its other audio, and without the members of that."""
    others = {field for field in fields_ending(sample, AUDIO_FIELDS) if named not in (field, _prefix_of(field)[:-1])}
    prefixes = set(map(_prefix_of, others)) - {"", _prefix_of(named)}
    return {field: sample[field] for field in sample if field not in others and _prefix_of(field) not in prefixes}


def _drop_prompts(sample: Mapping[str, Member]) -> dict[str, Member]:
    has_prompt = any(map(_names_prompt, fields_ending(sample, AUDIO_FIELDS)))
    kept = {field: member for field, member in sample.items() if not (has_prompt and _names_prompt(field))}
    return kept or dict(sample)  # with nothing beside it, it is a clip that only has such a name


def _names_prompt(field: str) -> bool:
    """Tell whether a member is of a voice prompt, as prompt.wav, ref_2.flac and prompt.txt are."""
    if "." not in field:
        return False
    words = set(re.findall(r"[^\W\d_]+", field.rsplit(".", 2)[-2])) - BESIDE_PROMPTS
    return bool(words) and words <= PROMPTS


def _find_owner(field: str, prefixes: Container[str]) -> str | None:
    """Return the longest of the prefixes that a field begins with."""
    prefix = _prefix_of(field)
    while prefix and prefix not in prefixes:
        prefix = _prefix_of(prefix[:-1])
    return prefix if prefix in prefixes else None


def _prefix_of(field: str) -> str:
    """Return "1." for the field 1.wav, and nothing for the field wav."""
    return field[: field.rfind(".") + 1]


def _has_other_number(field: str, prefix: str) -> bool:
    """Tell whether a member belongs to a clip with another number, as 1.txt does beside the prefix "2."."""
    return not field.startswith(prefix) and re.sub(r"\d+", "0", field).startswith(re.sub(r"\d+", "0", prefix))


def members_in(data: memoryview) -> tuple[dict[str, str], dict[str, memoryview]]:
    """Return the names and the contents of the members in a byte range of a tar, by field, or raise ValueError.

    By hand, because tarfile would take half as long as the utterance's features.
    """
    names, contents, at, long_name = {}, {}, 0, b""
    while at < len(data):
        header = data[at : at + BLOCK].tobytes()
        size, kind = int(header[124:136].rstrip(b"\0 ") or b"0", 8), header[156:157]
        if size < 0:
            raise ValueError("a member has a negative size")
        content = data[at + BLOCK : at + BLOCK + size]
        at += BLOCK
        if kind not in WITHOUT_CONTENT:
            at += size + -size % BLOCK
        if kind == GNU_LONG_NAME:
            long_name = long_name or content.tobytes().partition(b"\0")[0]
        elif kind in PAX_HEADERS:
            long_name = long_name or _find_pax_path(content)
        elif kind not in OTHER_EXTENSIONS:
            name = (long_name or _name_in(header)).decode(errors="surrogateescape").encode(errors="replace").decode()
            long_name = b""
            if kind in FILES and (field := field_of(name)):
                names[field], contents[field] = name, content
    return names, contents


def _find_pax_path(records: memoryview) -> bytes:
    path, at = b"", 0
    while record := PAX_RECORD.match(records, at):  # a value may hold what looks like a record
        at += int(record[1])
        if record[2]:
            path = bytes(records[record.end() : at - 1])
    return path


def _name_in(header: bytes) -> bytes:
    """Return the path in a tar header. USTAR keeps the folders of a long one in a field of their own."""
    name = header[:100].partition(b"\0")[0]
    folder = header[345:500].partition(b"\0")[0] if header[257:263] == b"ustar\0" else b""
    return folder + b"/" + name if folder else name


def how_to_take(tars: str) -> str:
    return (
        f"To stream the WebDataset shards there, index them once: ttsstream-shard {shlex.quote(tars)} --out URL "
        "--in-place. Without --in-place their audio is copied into new shards."
    )
