"""Decides how a row's audio is stored: as 16-bit samples, or as the file that it came in."""

from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from ttsstream.errors import InvalidRow
from ttsstream.format.sample import EncodedFile
from ttsstream.writing import (
    GAIN,
    SEGMENT_SLACK,
    Level,
    Recipe,
    Stored,
    as_stored,
    decode_audio,
    differences,
    full_scale_gain,
    measure_peak,
    measure_rms,
    scale_for,
)
from ttsstream_shard.corpus.recordings import recording_of
from ttsstream_shard.corpus.rows import Recording, Row

CUT_KEYS = ("audio.sample_rate", "audio.own_rates", "audio.trim")


class StoredAudio(NamedTuple):
    """A clip as a loader will get it."""

    clip: Stored
    level: Level  # of what is written or left in place, and so before a loader scales a file down
    tells_level: bool  # to the loader, which can then decode a segment alone
    file: EncodedFile | None = None  # that is packed in place of the samples


def store_audio(
    row: Row, recording: Recording, recipe: Recipe, is_in_place: bool, frame_step: Fraction | None, notes: list[str]
) -> StoredAudio:
    """Return a recording as the dataset holds it. Trimmed audio begins on a multiple of `frame_step` seconds."""
    if recording.sample_rate < recipe.audio.sample_rate:
        notes.append(f"clips are upsampled from {recording.sample_rate:,} Hz, so the top of the spectrum is empty")
    if is_in_place:
        return _as_file(recording, recipe, frame_step)
    if recipe.audio.codec == "source":
        if whole := _find_whole_file(row, recording):
            audio = _as_file(whole, recipe, frame_step)
            if not audio.clip.was_trimmed:
                return audio._replace(file=whole.file)
        notes.append("clips are stored as FLAC, because they are not a whole audio file of their own")
    return _as_16_bits(recording, recipe, frame_step)


def level_of_file(clip: Stored) -> Level:
    """Return the level of a clip that was not rounded, as it was before any scaling down."""
    return Level(clip.peak, measure_rms(clip.samples) / scale_for(clip.peak))


def _as_file(recording: Recording, recipe: Recipe, frame_step: Fraction | None) -> StoredAudio:
    clip = _apply_recipe(recording, recipe, frame_step, rounds=False)
    return StoredAudio(clip, level_of_file(clip), tells_level=not recording.has_inverted_channel)


def _as_16_bits(recording: Recording, recipe: Recipe, frame_step: Fraction | None) -> StoredAudio:
    clip = _apply_recipe(recording, recipe, frame_step, rounds=True)
    if recording.stored:  # whose audio may have been levelled already
        clip = clip._replace(gain=clip.gain * recording.stored[0].details.get(GAIN, 1))
    scale = full_scale_gain(clip.samples)
    level = Level(measure_peak(clip.samples) * scale, measure_rms(clip.samples) * scale)
    return StoredAudio(clip, level, tells_level=recipe.audio.codec != "wav")


def _apply_recipe(recording: Recording, recipe: Recipe, frame_step: Fraction | None, *, rounds: bool) -> Stored:
    """Resample and trim a recording. One of our own is trimmed again only under other settings."""
    return as_stored(
        recording.audio,
        recording.sample_rate,
        recipe.audio,
        at_own_rate=recipe.audio.own_rates,
        trims=not recording.stored or bool(differences(recipe, recording.stored[1], CUT_KEYS)),
        rounds=rounds,
        frame_step=frame_step,
    )


def _find_whole_file(row: Row, recording: Recording) -> Recording | None:
    """Return the recording with its `file`, if the clip is all of one."""
    whole, seconds, slack = recording, len(recording.audio) / recording.sample_rate, SEGMENT_SLACK
    with suppress(InvalidRow):
        if recording.stored:  # which may have been resampled from its file, or cut out of it
            sample, _ = recording.stored
            slack = 1 / recording.sample_rate
            if sample.file and GAIN not in sample.details:
                data = bytes(sample.file.content)
                whole = recording_of(decode_audio(data, row.audio), data)._replace(stored=recording.stored)
        elif row.offset == 0 and row.origin.clips.file_seconds(row) - seconds <= slack:  # as NeMo lists whole files
            whole = row.origin.clips.read(replace(row, offset=None))
    if whole.file is None or abs(len(whole.audio) / whole.sample_rate - seconds) > slack:
        return None
    may_be_an_array = row.origin.is_embedded and whole.file.extension == "wav"  # which waits as a WAV of floats
    return None if may_be_an_array else whole
