"""Stops a conversion that would make one speaker of two voices, and shows how to join or to separate them."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ttsstream.errors import InvalidRow, SettingsError
from ttsstream.format.manifest import is_bare_number
from ttsstream.writing import WHY
from ttsstream_shard.corpus.rows import Identity, Row
from ttsstream_shard.corpus.spec import named_corpus_id
from ttsstream_shard.corpus.splits import WORDS

WITHIN = "\n"  # joins the two folders of `folder_of`
ROWS_TRIED = 3  # of a folder, to see that it really has clips


class Voice(NamedTuple):
    """A speaker as one source has it."""

    speaker: str
    corpus: str
    source: str  # for messages
    corpus_ids: tuple[str, ...]  # sources that share one are of the same corpus
    is_made_up: bool

    @property
    def is_local(self) -> bool:
        return self.is_made_up or is_bare_number(self.speaker)


def voice_of(speaker: str, corpus: str, source: str, identity: Identity) -> Voice:
    is_made_up = speaker in identity.made_up or speaker in identity.made_up_before
    return Voice(speaker, corpus, source, identity.corpus_ids, is_made_up)


def check_voices(voices: Iterable[Voice], earlier: Iterable[tuple[str, str]] = ()) -> None:
    """Refuse a local speaker's name in two corpora. `earlier` has the corpora and speakers of a dataset to update."""
    corpora_of: defaultdict[str, set[str]] = defaultdict(set)
    for corpus, speaker in earlier:
        corpora_of[speaker].add(corpus)
    continued = {corpus for corpora in corpora_of.values() for corpus in corpora}
    firsts: dict[str, Voice] = {}
    for voice in voices:
        if known := corpora_of.get(voice.speaker):
            if voice.is_local and voice.corpus not in known:
                raise _two_corpora(voice, f"the dataset's corpus {min(known)!r}", min(known))
            continue
        if voice.corpus in continued:  # an update's rows belong to the dataset's corpus of that name
            voice = voice._replace(corpus_ids=(named_corpus_id([voice.corpus]),))
        first = firsts.setdefault(voice.speaker, voice)
        if (voice.is_local or first.is_local) and set(voice.corpus_ids).isdisjoint(first.corpus_ids):
            raise _two_corpora(voice, first.source, "NAME")


def _two_corpora(voice: Voice, other: str, corpus: str) -> SettingsError:
    apart = "--speaker '{corpus}-{speaker}'"
    if voice.is_made_up:
        apart = "a YAML file of sources with a `speaker` for each"
    return SettingsError(
        f"{voice.source} and {other} both have the speaker {voice.speaker!r}. {WHY} If these are two voices, keep "
        f"them apart with {apart}. If they are one, give --corpus {shlex.quote(corpus)} to make one corpus of them, or "
        "--set speakers.join_by_name=true to keep two."
    )


def check_folders(rows: Iterable[Row], identities: Mapping[str, Identity]) -> None:
    """Refuse a source and split whose clips without a named speaker lie in several folders, since each may be one."""
    if not any(identity.made_up for identity in identities.values()):
        return
    groups: dict[tuple[int, str, type], dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        identity = identities[row.origin.name]
        if row.speaker in identity.made_up:
            kind = type(row.origin.clips)  # audio that a row holds itself lies in no folder beside the files
            first_rows = groups[id(identity), row.split, kind][folder_of(row)]
            if len(first_rows) < ROWS_TRIED:
                first_rows.append(row)
    for folders in groups.values():
        if len(folders) > 1:
            with_clips = (first_rows[0] for first_rows in folders.values() if any(map(_has_audio, first_rows)))
            examples = list(islice(with_clips, 2))
            if len(examples) > 1:
                raise unnamed_folders({folder_of(row): describe_clip(row) for row in examples})


def unnamed_folders(clips: Mapping[str, str]) -> SettingsError:
    """Return the error for clips of several folders. `clips` has the `describe_clip` of one for each `folder_of`."""
    (first, first_clip), (second, second_clip), *_ = clips.items()
    ours, theirs = (folder.rpartition(WITHIN)[2].split("/") for folder in (first, second))
    each = "give a YAML file of sources with a `speaker` for each, or list the speakers in a column"
    if ours[-1] != theirs[-1]:
        each = "add --speaker '{folder}', or --speaker '{top}' for the first folder of each listed path"
    elif ours != theirs:
        each = "add --speaker '{top}' if the listed paths begin with the speakers' folders. Otherwise " + each
    return SettingsError(
        f"No speaker is named, and the clips lie in several folders, such as {first_clip} and {second_clip}. If each "
        f"folder is a speaker, {each}. If all clips are of one speaker, add --speaker NAME."
    )


def folder_of(row: Row) -> str:
    """Return the folder of a row's list or shard, and that of its clip. Parts that name a split are left out."""
    folders = os.path.dirname(row.origin.name), row.origin.clips.folder_of(row)
    kept = ([part for part in folder.split("/") if part.lower() not in WORDS and part != "."] for folder in folders)
    return WITHIN.join("/".join(parts) for parts in kept)


def describe_clip(row: Row) -> str:
    return f"{row.audio!r} in {row.origin.name}"


def _has_audio(row: Row) -> bool:
    with suppress(InvalidRow):
        return row.origin.clips.seconds(row) > 0
    return False
