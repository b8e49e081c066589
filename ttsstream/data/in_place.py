"""A dataset whose audio lies in somebody else's tars. Each reading makes the sample that a conversion would store."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import xxhash

from ttsstream.audio.decode import decode_audio
from ttsstream.audio.storing import Stored, as_stored, storable_rate
from ttsstream.data.keys import key_for
from ttsstream.data.stored import Snapshot
from ttsstream.format.damage import Part
from ttsstream.format.foreign import AUDIO_FIELDS, columns_from, describe, fields_ending, first_clip_in
from ttsstream.format.manifest import Resampling, Shard
from ttsstream.format.records import Index, widened
from ttsstream.format.sample import NO_PITCH, WAV_HEADER, Sample
from ttsstream.recipe.model import Audio
from ttsstream.storage.samples import Location
from ttsstream.storage.store import Store
from ttsstream.storage.trust import store_for

PLAIN_WAV = struct.Struct("<8x16sI8x4sI")  # the rate and the length, between what is always the same
MONO_PCM = b"WAVEfmt \x10\0\0\0\x01\0\x01\0"
PEERS = 8


class InPlaceDataset(Snapshot):
    keeps_f0 = False

    def known_columns(self) -> dict[str, str]:
        columns = (column.partition(":") for column in self.stored.sources[0].columns)
        return {name: "text" if kind == "text" else "0 axes" for name, _, kind in columns}

    @property
    def resampled(self) -> Sequence[Resampling]:
        return ()  # the tars still have the recordings

    def reads_own_rates(self, rate: int) -> bool:
        """A detour through the conversion's rate or resampler would change the top of the spectrum."""
        settings = self.recipe.audio
        has_other_resampler = bool(self.stored.resampled) and self._wanted.audio.resampler != settings.resampler
        return settings.own_rates or rate != settings.sample_rate or has_other_resampler

    def location_of(self, shard: Shard) -> Location:
        if shard.source is None:
            return super().location_of(shard)
        store = self._stores[shard.source]
        return Location(store, shard.name, "", self._peers[store])

    def decode_whole(self, record: np.void, part: Part, data: memoryview, rate: int) -> Sample:
        source, settings = self.stored.sources[self.shards[part.shard].source or 0], self.recipe.audio
        members = first_clip_in(data)
        name, content = members.pop(fields_ending(members, AUDIO_FIELDS)[0])
        fields = {field: content.tobytes() for field, (_, content) in members.items()}
        labels, document = describe(fields, source.text_field, self.has_text)
        stored = _audio(content, name, settings, self.reads_own_rates(rate))
        details = {"audio": name, "sample_rate": stored.rate, "phonemized": source.phonemized, **stored.details}
        details |= {"source_bytes": len(content), "source_checksum": xxhash.xxh3_64_hexdigest(content)}
        details |= {"extras": columns_from(document, source.columns)}
        return Sample("", stored.samples, NO_PITCH, labels["text"] if self.has_text else "", details)

    def labelled(self, sample: Sample, record: np.void, labels: dict[str, str] | None) -> Sample:
        """Only the index knows the labels that flags gave, and which of several samples of one name this is."""
        namesake = record["namesake"] if "namesake" in (record.dtype.names or ()) else 0
        key = key_for(sample.details["audio"]) + f"-{namesake}" * bool(namesake)
        return replace(sample, key=key, details=sample.details | (labels or self.labels_of(record)))

    def _records(self, rate: int) -> Index:
        index = super()._records(rate)
        if self.stored.has_namesakes:
            index = widened(index, {"namesake": np.int32})
            index["namesake"] = self.index_columns("namesake")["namesake"]
        return index

    @cached_property
    def _stores(self) -> list[Store]:
        stores = {root: store_for(root, self.store) for root in {source.root for source in self.stored.sources}}
        return [stores[source.root] for source in self.stored.sources]

    @cached_property
    def _peers(self) -> dict[Store, tuple[str, ...]]:
        """A few tars from all over each store. The index may lie elsewhere, so only they can show that it is up."""
        tars: dict[Store, list[str]] = {}
        for shard in self.stored.shards:
            if shard.source is not None:
                tars.setdefault(self._stores[shard.source], []).append(shard.name)
        return {store: (*names[:: 1 + len(names) // PEERS], names[-1]) for store, names in tars.items()}


def _audio(content: memoryview, name: str, settings: Audio, at_own_rate: bool) -> Stored:
    if len(content) > WAV_HEADER and not settings.trim_db:  # a 16-bit mono WAV is what would be stored: no copy
        start, rate, chunk, size = PLAIN_WAV.unpack_from(content)
        is_plain = (start, bytes(content[32:36]), chunk, size) == (
            MONO_PCM,
            b"\2\0\x10\0",
            b"data",
            len(content) - WAV_HEADER,
        )
        if is_plain and size % 2 == 0 and rate == (storable_rate(rate) if at_own_rate else settings.sample_rate):
            return Stored(np.frombuffer(content, "<i2", offset=WAV_HEADER), rate)
    audio = decode_audio(content.tobytes(), name)
    return as_stored(audio.mono, audio.sample_rate, settings, at_own_rate=at_own_rate)
