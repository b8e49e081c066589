"""The writing interface: all that the converter takes from the library, beside `format`, `errors` and the console."""

from ttsstream.audio.decode import (
    MAX_FILE_BYTES,
    MAX_HOURS,
    SEGMENT_SLACK,
    DecodedAudio,
    Header,
    check_limits,
    checked_audio,
    decode_audio,
    decode_segment,
    header_seconds,
    read_header,
    unreadable,
    write_decoded,
)
from ttsstream.audio.level import sounding
from ttsstream.audio.segment import MAX_FRAME_STEP, load_clip, samples_per_frame, shared_frame_step
from ttsstream.audio.storing import GAIN, Stored, as_stored, storable_rate
from ttsstream.audio.user_code import as_array, imported, seeded
from ttsstream.data.commit import (
    PRUNABLE_NAME,
    LostRaceError,
    check_can_append,
    commit,
    file_sizes,
    is_sealed,
    sealed,
    update_copy,
)
from ttsstream.data.duplicates import (
    MovedClips,
    deciding_rows,
    identify_audio,
    rows_sharing_held_out_audio,
    split_numbers,
)
from ttsstream.data.history import Head, read_head
from ttsstream.data.keys import key_for
from ttsstream.data.open import open_snapshot
from ttsstream.data.retokenize import count_symbols
from ttsstream.data.selection import idx_passing_stored_filters
from ttsstream.data.snapshot import Snapshot
from ttsstream.data.statistics import Sums, Tally, frame_sums
from ttsstream.data.view import View, check_resampling
from ttsstream.data.voices import WHY
from ttsstream.dsp.mel import energy, filterbank, log_mel
from ttsstream.dsp.pitch import fit_frames, pitch_of
from ttsstream.dsp.resample import at_recipes_rate
from ttsstream.dsp.waveform import Waveform, to_float, to_int16
from ttsstream.features.cached import cached_settings, declare_cached, declare_own_columns, find_derived
from ttsstream.features.f0 import PITCH
from ttsstream.features.registry import public_features
from ttsstream.features.resolve import BatchRequest, Reads, Resolution, resolve
from ttsstream.features.text import SPELLING
from ttsstream.features.utterance import Utterance
from ttsstream.frontend.build import as_numbers, id_tables, voices_of
from ttsstream.frontend.frontend import Frontend
from ttsstream.frontend.given_statistics import read_given_statistics
from ttsstream.frontend.text.arpabet import build_lexicon
from ttsstream.frontend.text.ipa import espeak
from ttsstream.frontend.text.spelling import PHONEMES, Spelling, spell
from ttsstream.frontend.text.symbols import PAD, extended, fitted, loses_most, named_table, split_symbols
from ttsstream.plan.hashing import key_of
from ttsstream.plan.options import whole_number
from ttsstream.plan.selection import check_names
from ttsstream.plan.sizing import round_up
from ttsstream.recipe.load import (
    CONSENT_KEYS,
    CORPUS_FILTERS,
    PRESETS,
    STORAGE_KEYS,
    SYMBOL_PRESETS,
    changed,
    check_pitch_range,
    configured,
    corpus_filters,
    differences,
    dotted,
    explain,
    flat,
    given_settings,
    parse_assignments,
    read_yaml,
)
from ttsstream.recipe.model import MAX_RATE, Audio, Recipe, Section, Segment, Text
from ttsstream.storage.backends.protocol import Details
from ttsstream.storage.failures import USER, Failure, cause_of, classify, without_secrets
from ttsstream.storage.foreign import ForeignFile, ForeignStore
from ttsstream.storage.retries import Attempts
from ttsstream.storage.samples import read_run
from ttsstream.storage.settings import MIRRORS_VARIABLE, Storage
from ttsstream.storage.store import Store
from ttsstream.storage.threads import Threads
from ttsstream.storage.trust import REMOTE
from ttsstream.utils.documents import parse_json
from ttsstream.utils.text_files import MAX_TEXT_BYTES, decode_text, open_text

__all__ = [
    "CONSENT_KEYS",
    "CORPUS_FILTERS",
    "GAIN",
    "MAX_FILE_BYTES",
    "MAX_FRAME_STEP",
    "MAX_HOURS",
    "MAX_RATE",
    "MAX_TEXT_BYTES",
    "MIRRORS_VARIABLE",
    "PAD",
    "PHONEMES",
    "PITCH",
    "PRESETS",
    "PRUNABLE_NAME",
    "REMOTE",
    "SEGMENT_SLACK",
    "SPELLING",
    "STORAGE_KEYS",
    "SYMBOL_PRESETS",
    "USER",
    "WHY",
    "Attempts",
    "Audio",
    "BatchRequest",
    "DecodedAudio",
    "Details",
    "Failure",
    "ForeignFile",
    "ForeignStore",
    "Frontend",
    "Head",
    "Header",
    "LostRaceError",
    "MovedClips",
    "Reads",
    "Recipe",
    "Resolution",
    "Section",
    "Segment",
    "Snapshot",
    "Spelling",
    "Storage",
    "Store",
    "Stored",
    "Sums",
    "Tally",
    "Text",
    "Threads",
    "Utterance",
    "View",
    "Waveform",
    "as_array",
    "as_numbers",
    "as_stored",
    "at_recipes_rate",
    "build_lexicon",
    "cached_settings",
    "cause_of",
    "changed",
    "check_can_append",
    "check_limits",
    "check_names",
    "check_pitch_range",
    "check_resampling",
    "checked_audio",
    "classify",
    "commit",
    "configured",
    "corpus_filters",
    "count_symbols",
    "deciding_rows",
    "declare_cached",
    "declare_own_columns",
    "decode_audio",
    "decode_segment",
    "decode_text",
    "differences",
    "dotted",
    "energy",
    "espeak",
    "explain",
    "extended",
    "file_sizes",
    "filterbank",
    "find_derived",
    "fit_frames",
    "fitted",
    "flat",
    "frame_sums",
    "given_settings",
    "header_seconds",
    "id_tables",
    "identify_audio",
    "idx_passing_stored_filters",
    "imported",
    "is_sealed",
    "key_for",
    "key_of",
    "load_clip",
    "log_mel",
    "loses_most",
    "named_table",
    "open_snapshot",
    "open_text",
    "parse_assignments",
    "parse_json",
    "pitch_of",
    "public_features",
    "read_given_statistics",
    "read_head",
    "read_header",
    "read_run",
    "read_yaml",
    "resolve",
    "round_up",
    "rows_sharing_held_out_audio",
    "samples_per_frame",
    "sealed",
    "seeded",
    "shared_frame_step",
    "sounding",
    "spell",
    "split_numbers",
    "split_symbols",
    "storable_rate",
    "to_float",
    "to_int16",
    "unreadable",
    "update_copy",
    "voices_of",
    "whole_number",
    "without_secrets",
    "write_decoded",
]
