"""Turns a row into the sample to store, in a worker: it decodes the audio, tracks f0 and cleans the text."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.errors import InvalidRow, SettingsError, counted, some
from ttsstream.format.columns import Column
from ttsstream.format.records import LEVEL_FIELDS, samples_at
from ttsstream.format.sample import IS_SOURCE, NO_AUDIO, NO_PITCH, Sample, checksum, encode_sample
from ttsstream.format.tables import AUDIO_HASH, NUMBER, PACKED_TEXT, axis_fields
from ttsstream.writing import (
    Recipe,
    Spelling,
    Sums,
    cached_settings,
    differences,
    fit_frames,
    fit_to_table,
    frame_sums,
    load_clip,
    log_mel,
    loses_most,
    measure_sample,
    pitch_of,
    spell,
    split_symbols,
)
from ttsstream_shard.build.columns import RowColumns
from ttsstream_shard.build.lengths import count_samples, find_seconds
from ttsstream_shard.build.stored_audio import CUT_KEYS, StoredAudio, store_audio
from ttsstream_shard.corpus.extras import checksum_with, packed_among, read_extras
from ttsstream_shard.corpus.precomputed import bad_track
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Recording, Row
from ttsstream_shard.corpus.spec import NO_TEXT
from ttsstream_shard.corpus.without_audio import NO_WAVEFORM, hash_arrays

TRACKER_KEYS = (*CUT_KEYS, "f0.track", *cached_settings("f0"))
EDGE, EDGE_SHARE = 2 ** (2 / 12), 0.25  # two semitones; of the voiced frames


@dataclass(frozen=True)
class Resources:
    """The recipe, with the content of the files that it names."""

    recipe: Recipe
    symbols: tuple[str, ...] | None  # None while the table is being built from the corpus
    lexicon: bytes | None
    has_text: bool
    has_audio: bool = True
    has_durations: bool = True  # which only rows without audio may lack
    is_in_place: bool = False
    takes_measures: bool = False
    measures_energy: bool = True  # for the speakers' statistics, which takes a mel
    columns: Mapping[str, Column] = field(default_factory=dict)  # the user's, from `declare_columns`


class Tokenized(NamedTuple):
    """A row's cleaned text, its count of tokens, and the symbols that the table has and lacks."""

    spelling: Spelling
    tokens: int
    kept: set[str]
    dropped: Counter[str]


class Measurements(NamedTuple):
    """The fields of a Prepared that come from the audio."""

    sums: Sums
    resampled_to: int | None
    level: int | None
    measures: dict[str, float]


UNMEASURED = Measurements(frame_sums(NO_WAVEFORM, None), None, None, {})


@dataclass(frozen=True, slots=True)
class Prepared:
    """What is known of a sample whose bytes lie in a spool file, followed by any values of derived columns."""

    entry: dict[str, Any]  # for the tables
    where: str
    words: Tokenized
    columns: dict[str, Column]  # the user's
    is_cut: bool  # its audio is trimmed, or a segment
    notes: list[str]
    sums: Sums
    resampled_to: int | None  # the rate that it is stored at, if that is not its own
    level: int | None  # RMS of any stored samples, in dB below full scale
    measures: dict[str, float]  # empty if the dataset has none
    spool: Path = Path()
    start: int = 0
    derived_size: int = 0

    @property
    def seconds(self) -> float:
        return float(self.entry["samples"] / self.entry["sample_rate"])


def prepare_rows(rows: list[Row], resources: Resources, spool: Path) -> list[Prepared | Rejection]:
    """Prepare each row, and write the samples to the file `spool`."""
    results: list[Prepared | Rejection] = []
    codec = resources.recipe.audio.codec if resources.has_audio else None
    with spool.open("wb") as file:
        for row in rows:
            try:
                sample, prepared = prepare(row, resources)
            except InvalidRow as error:
                results.append(row.rejected(*error.args))
                continue
            derived = {
                name: sample.columns.pop(name)
                for name, column in prepared.columns.items()
                if column.stored_in != "samples"
            }
            data, derived_data = encode_sample(sample, codec), b""
            if derived:  # as a repack or an export brings along, for `pack_shard` to store beside the shard
                derived_data = encode_sample(replace(sample, audio=NO_AUDIO, pitch=NO_PITCH, columns=derived))
            prepared.entry.update(size=len(data), checksum=checksum(data))
            results.append(replace(prepared, spool=spool, start=file.tell(), derived_size=len(derived_data)))
            file.write(data + derived_data)
    return results


def prepare(row: Row, resources: Resources) -> tuple[Sample, Prepared]:
    """Decode one row's audio, clean its text, and return the sample to store. Raise InvalidRow for a bad row."""
    recipe, notes = resources.recipe, list[str]()
    if not row.text.strip():
        tokenize(row, resources, True)  # refuses it before the audio is read
    recording, values, phonemized = _read_row(row)
    words = tokenize(row, resources, phonemized)
    own_columns = RowColumns(row, values, resources.columns, recipe)
    if resources.has_audio:
        sample, measured = _prepare_audio(row, recording, own_columns, words, resources, notes)
    else:
        sample, measured = _prepare_without_audio(row, recording, own_columns, resources), UNMEASURED
    sample.columns = own_columns.values
    sample.details |= {"phonemized": phonemized, "cleaned": words.spelling.cleaned}
    if words.spelling.letters:
        sample.details["letters"] = words.spelling.letters

    entry = sample.details | {"key": row.key, "text": row.text, "tokens": words.tokens, "is_drawn": row.is_drawn}
    entry[AUDIO_HASH] = int(sample.details[AUDIO_HASH], 16)
    columns = own_columns.declare()
    entry |= _tabulate_columns(sample.columns, columns)
    where = f"{row.where} ({row.audio})"
    return sample, Prepared(entry, where, words, columns, own_columns.is_cut, notes, *measured)


def _prepare_audio(
    row: Row, recording: Recording, own_columns: RowColumns, words: Tokenized, resources: Resources, notes: list[str]
) -> tuple[Sample, Measurements]:
    """Return a row's sample with its audio and f0, and cut its arrays to fit. Any warnings go into `notes`."""
    recipe = resources.recipe
    notes += [*recording.notes, *find_duration_warnings(row, len(recording.audio) / recording.sample_rate)]
    recording = own_columns.match_recording(recording)
    stored = store_audio(row, recording, recipe, resources.is_in_place, own_columns.find_trimming_step(), notes)
    own_columns.match_trimming(stored.clip)
    sample = _make_sample(row, recording, stored, recipe, notes)

    audio = load_clip(sample, recipe)
    hertz = sample.pitch[0] if recipe.f0.track else np.zeros(recipe.frames(len(audio)), np.float32)
    if _is_at_edge_of_range(hertz, recipe):
        notes.append("clips have a pitch at the edge of the f0 range (lower f0.fmin or raise f0.fmax, with --set)")
    if words.tokens > len(hertz) and recipe.text.symbols != "none":
        notes.append("rows have more tokens than frames, so batches that align the two leave them out")
    sums = frame_sums(
        hertz, log_mel(audio, recipe.audio.sample_rate, recipe.mel) if resources.measures_energy else None
    )
    resampled_to = None if stored.file or stored.clip.rate == recording.sample_rate else stored.clip.rate
    level = round(20 * math.log10(max(stored.level.rms, 1e-6)))
    measures = measure_sample(sample, has_text=resources.has_text) if resources.takes_measures else {}
    return sample, Measurements(sums, resampled_to, level, measures)


def _prepare_without_audio(row: Row, recording: Recording, own_columns: RowColumns, resources: Resources) -> Sample:
    """Return a row's sample with only the length that its audio would have."""
    values, rate, seconds = own_columns.values, resources.recipe.audio.sample_rate, None
    if resources.has_durations:
        seconds = find_seconds(row, values, own_columns.rates, is_stored=bool(recording.stored))
        if any(find_duration_warnings(row, seconds)):  # no audio can show which of the two is right
            raise InvalidRow(
                "wrong duration",
                f"{row.audio} is listed with {row.seconds:g} s, but its frames last {seconds:g} s. Correct "
                "--frame-rate, or the listed duration.",
            )
    samples = count_samples(row, values, seconds, resources.recipe)
    own_columns.match_seconds(seconds or samples / rate)
    if not recording.stored:  # a copy has the duplicates that its source has
        # Arrays along time stand for the recording, which may come with several spellings of its text.
        identifying = {name: values[name] for name in own_columns.rates} or values
        recording = recording._replace(known_hash=hash_arrays(identifying))
    return Sample(row.key, NO_AUDIO, NO_PITCH, row.text, _describe_row(row, recording, samples, rate))


def _describe_row(row: Row, recording: Recording, samples: int, rate: int) -> dict[str, Any]:
    """Return the fields that every sample's JSON has."""
    labels = ("idx", "audio", "split", "corpus", "speaker", "emotion", "language")
    details = {name: getattr(row, name) for name in labels} | {"samples": samples, "sample_rate": rate}
    details |= {"source_bytes": recording.source_bytes, "source_checksum": recording.source_checksum}
    return details | {AUDIO_HASH: recording.audio_hash()}


def warm_up(recipe: Recipe) -> None:
    """Compile the kernels once, before the workers would each do it, and find wrong f0 settings early."""
    silence = np.zeros(recipe.mel.n_fft, np.float32)
    if recipe.f0.track:
        pitch_of(silence, recipe)
    log_mel(silence, recipe.audio.sample_rate, recipe.mel)


def tokenize(row: Row, resources: Resources, phonemized: bool) -> Tokenized:
    """Clean and spell a row's text. Raise InvalidRow if little or nothing of it is left."""
    settings = resources.recipe.text
    if not resources.has_text:
        return Tokenized(Spelling("", None), 0, set(), Counter())
    try:
        spelling = spell(row.text, settings, row.language, resources.lexicon, phonemized=phonemized)
    except SettingsError as error:
        raise SettingsError(f"{row.where}: {error}") from None

    def symbols_of(text: str) -> tuple[list[str], list[str]]:
        symbols = split_symbols(text, phonemized or settings.reads_braces)
        return fit_to_table(symbols, set(resources.symbols)) if resources.symbols else (symbols, [])

    kept, dropped = symbols_of(spelling.cleaned)
    if not "".join(kept).strip():
        cause = "no symbol that text.symbols knows" if dropped else "no transcript"
        detail = f"{row.audio} has {cause}. Give it one, or remove the row."
        raise InvalidRow("empty text", detail if row.text.strip() else f"{detail} {NO_TEXT}")
    if loses_most(kept, dropped):
        raise InvalidRow(
            "unknown symbols",
            f"text.symbols lacks most of the text of {row.audio}: {some(sorted(set(dropped)))}. Choose a table or a "
            "text.cleaner that suits its language, or remove the row.",
        )
    symbols = {*kept, *symbols_of(spelling.letters or "")[0]}
    return Tokenized(spelling, settings.tokens(len(kept)), symbols, Counter(dropped))


def check_length(row: Row, samples: int, recipe: Recipe) -> None:
    if samples < recipe.mel.n_fft:
        raise InvalidRow(
            "too short",
            f"{row.audio} has {counted(samples, 'sample')}, less than a window of {recipe.mel.n_fft}. Remove the row.",
        )


def _tabulate_columns(values: Mapping[str, Any], columns: Mapping[str, Column]) -> dict[str, Any]:
    """Return what the index and the catalog have of a row's packed columns."""
    fields: dict[str, Any] = {}
    for name, column in packed_among(columns).items():
        if column.kind == "number":
            fields[NUMBER + name] = float(values[name])
        elif column.kind == "text":
            fields[PACKED_TEXT + name] = values[name]
        else:
            fields.update(zip(axis_fields(name, column), values[name].shape, strict=True))
    return fields


def _read_row(row: Row) -> tuple[Recording, dict[str, Any], bool]:
    """Return a row's recording, whose checksum covers the user's columns, those, and whether its text is phonemes."""
    recording = row.origin.clips.read(row)
    texts, arrays = read_extras(row)
    recording = recording._replace(source_checksum=checksum_with(recording.source_checksum, texts, arrays))
    if not recording.stored:
        return recording, texts | arrays, row.origin.phonemized
    sample, _ = recording.stored
    return recording, sample.columns, row.origin.phonemized or sample.details["phonemized"]


def _make_sample(row: Row, recording: Recording, audio: StoredAudio, recipe: Recipe, notes: list[str]) -> Sample:
    """Return the sample with its audio and f0 as they are stored. Any warnings go into `notes`."""
    clip = audio.clip
    loaded = samples_at(len(clip.samples), clip.rate, recipe.audio.sample_rate)
    if len(clip.samples) >= recipe.mel.n_fft and audio.level.peak <= 0.5 / 32768:  # which rounds to zero
        raise InvalidRow("digital silence", f"every sample of {row.audio} is zero. Replace it, or remove the row.")
    check_length(row, loaded, recipe)
    if clip.was_scaled_down:
        notes.append("clips go over full scale, so the loader delivers them scaled down")

    details = _describe_row(row, recording, len(clip.samples), clip.rate) | clip.details
    if audio.tells_level:
        details.update(zip(LEVEL_FIELDS, audio.level, strict=True))
    if audio.file:
        details[IS_SOURCE] = True
    sample = Sample(row.key, clip.samples, NO_PITCH, row.text, details, file=audio.file)
    if recipe.f0.track:
        pitch = _find_earlier_pitch(row, recording, recipe, recipe.frames(loaded), clip.was_trimmed, notes)
        if pitch is None:  # tracked on the stored samples, so that anyone can get the same f0 from the shard alone
            pitch = pitch_of(load_clip(sample, recipe), recipe)
        sample.pitch = pitch
    return sample


def _find_earlier_pitch(
    row: Row, recording: Recording, recipe: Recipe, frames: int, trimmed: bool, notes: list[str]
) -> NDArray[np.float32] | None:
    """Return the f0 of a stored sample or of a pitch file, or None if it must be tracked."""
    if recording.stored:
        sample, old_recipe = recording.stored
        if keys := differences(recipe, old_recipe, TRACKER_KEYS):
            notes.append(f"clips had f0 tracked again, because {keys[0]} changed")
            return None
        return sample.pitch if sample.pitch.size else None
    if row.origin.tracks is None:
        return None
    found = None if trimmed else row.origin.tracks.read(row, recipe, frames)
    if found is None:
        cause = "they were trimmed" if trimmed else "their pitch file is missing"
        notes.append(f"clips had f0 tracked, because {cause}")
        return None
    name, track = found
    if abs(track.shape[1] - frames) > 1:
        raise bad_track(
            name, f"its length is {counted(track.shape[1], 'frame')} and the clip's {frames:,}; check mel.hop_length"
        )
    return fit_frames(track, frames)


def find_duration_warnings(row: Row, seconds: float) -> Iterator[str]:
    if row.seconds is not None and abs(row.seconds - seconds) > max(0.25, 0.1 * seconds):
        yield "rows have a listed duration that is far off the audio's"


def _is_at_edge_of_range(hertz: NDArray[np.float32], recipe: Recipe) -> bool:
    """Tell whether the recipe's f0 range is probably too narrow for a clip's voice."""
    voiced = hertz[hertz > 0]
    is_at_edge = (voiced < recipe.f0.fmin * EDGE) | (voiced > recipe.f0.fmax / EDGE)
    return bool(is_at_edge.sum() > EDGE_SHARE * len(voiced))
