"""A dataset of any size whose index is made up, and whose shards hold only the samples that somebody will read."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ttsstream.data.statistics import Tally
from ttsstream.features.cached import declare_own_columns
from ttsstream.format.columns import Column
from ttsstream.format.files import Shard
from ttsstream.format.manifest import LATEST, Amount, Manifest, Tables, Totals, encode_manifest, speaker_emotion
from ttsstream.format.records import RECORD, Index
from ttsstream.format.sample import BLOCK, WAV_HEADER, Sample, checksum, encode_sample
from ttsstream.format.speakers import split_off
from ttsstream.format.tables import AUDIO_HASH, CATALOG_SCHEMA, RECORD_FIELDS, axis_fields, encode_table, index_schema
from ttsstream.frontend.text.symbols import PAD, extend_table
from ttsstream.plan.options import round_up
from ttsstream.recipe.model import Recipe
from ttsstream.storage.store import Store
from ttsstream_shard.build.pack import GROUP_SIZE

RECIPE, TEXT, SHARD_BYTES, NPY_HEADER = Recipe(), "made up", 256_000_000, 128


def made_up_index(seconds: NDArray[np.float64], *, is_grouped: bool = True, audio_rate: int | None = None) -> Index:
    """Lay clips of these lengths out as the converter would: random shards, each in shuffled groups of similar length.

    Unless it `is_grouped`, a shard has no order of length, as in others' tars. With an `audio_rate`, in bytes a second,
    the samples have the size of compressed audio without f0.
    """
    generator = np.random.default_rng(0)
    index = np.zeros(len(seconds), RECORD)
    index["idx"] = generator.permutation(len(index))
    index["samples"] = samples = np.rint(seconds[index["idx"]] * RECIPE.audio.sample_rate).astype(np.int64)
    pitch_bytes, audio_bytes = NPY_HEADER + 8 * RECIPE.frames(samples), WAV_HEADER + 2 * samples
    if audio_rate:
        pitch_bytes, audio_bytes = 0, samples * audio_rate // RECIPE.audio.sample_rate
    index["size"] = 6 * BLOCK + round_up(pitch_bytes, BLOCK) + round_up(audio_bytes, BLOCK)
    index["tokens"], index["checksum"] = len(TEXT), generator.integers(2**64, size=len(index), dtype=np.uint64)
    for number, shard in enumerate(np.array_split(index, -(-index["size"].sum() // SHARD_BYTES))):
        if is_grouped:
            groups = generator.permutation(len(shard))[np.arange(len(shard)) // GROUP_SIZE]
            shard[:] = shard[np.argsort(shard["samples"])[np.argsort(groups, kind="stable")]]
        shard["shard"], shard["offset"] = number, np.cumsum(shard["size"]) - shard["size"]
    return index


def publish_made_up(
    folder: Path,
    index: Index,
    real: Iterable[int] = (),
    speakers: int = 1,
    arrays: Mapping[str, NDArray[np.int32]] | None = None,
) -> None:
    """Write the index and a manifest, and real samples into sparse shards for the idx values in `real`.

    `arrays` has each record's length in further columns, which can be planned by but not read.
    """
    store, names = Store(folder), [f"shards/{number:06d}.tar" for number in range(index["shard"][-1] + 1)]
    (folder / "shards").mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).touch()
    voices = ["one", *(f"speaker {number:07d}" for number in range(1, speakers))]
    index["speaker"] = index["idx"] % speakers
    details = {"audio": "", "language": "one", "cleaned": TEXT, "sample_rate": 22050}
    for row in np.flatnonzero(np.isin(index["idx"], list(real))):
        record = index[row]
        audio = np.random.default_rng(row).integers(-999, 999, record["samples"], np.int16)
        pitch = np.full((2, RECIPE.frames(len(audio))), 100, np.float32)
        data = encode_sample(
            Sample(str(record["idx"]), audio, pitch, TEXT, details | {"speaker": voices[record["speaker"]]}), "wav"
        )
        index["checksum"][row] = checksum(data)
        with (folder / names[record["shard"]]).open("r+b") as file:
            file.seek(record["offset"])
            file.write(data)

    audio_hashes = np.random.default_rng(1).integers(1, 2**64, size=len(index), dtype=np.uint64)
    columns = {name: index[name] for name in RECORD_FIELDS} | {AUDIO_HASH: audio_hashes}
    array = Column(kind="array", stored_in="samples", dtype="int16", shape=(None,), is_tabulated=True)
    packed = dict.fromkeys(arrays or (), array)
    columns |= {axis_fields(name, array)[0]: lengths for name, lengths in sorted((arrays or {}).items())}
    schema = index_schema(packed=packed)
    index_file, index_bytes = encode_table("index", [pa.table(columns, schema)], schema)
    tally, ids = Tally(), {"one": 0}
    for voice, sums in zip(
        voices, np.random.default_rng(0).uniform(1, 2, (speakers, 6, 3)) * [500, 1e5, 1e8], strict=True
    ):
        tally.add((voice, "one"), "train", sums.round())
    labels: dict[str, Any] = dict.fromkeys(("emotions", "languages", "corpora"), ids)
    labels["speakers"] = {voice: number for number, voice in enumerate(voices)}
    labels["speaker_emotions"] = {speaker_emotion(voice, "one"): number for number, voice in enumerate(voices)}
    amount = Amount(utterances=len(index), seconds=index["samples"].sum() / RECIPE.audio.sample_rate)
    manifest = Manifest(
        recipe=RECIPE,
        shards=tuple(Shard(name=name, bytes=0, sha256="", samples=0) for name in names),
        index=index_file,
        catalog=encode_table("catalog", [], CATALOG_SCHEMA)[0],
        columns=declare_own_columns(RECIPE, (), has_text=True, in_place=False) | packed,
        tables=Tables(**labels, speaker_stride=speakers, symbols=extend_table([PAD], TEXT)),
        statistics=tally.statistics(None),
        totals=Totals(rows=len(index), splits={"train": amount}, rejected={}),
        has_audio_hashes=True,
        provenance={},
    )
    manifest, files = split_off(manifest)
    for name, data in (files | {index_file.name: index_bytes}).items():
        store.write(name, data)
    store.write(LATEST, encode_manifest(manifest))
