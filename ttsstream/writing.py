"""The writing interface: all that the converter takes from the library, beside the stored format and the errors.

An import contract holds the converter to it, so the library can change whatever is not named here.
"""

# Recipes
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

# Files, in a folder or a bucket
from ttsstream.storage.backends.backend import VERSION_DETAILS, Details
from ttsstream.storage.backends.azure import refuse_sas_token
from ttsstream.storage.failures import USER, Failure, cause_of, classify, without_secrets
from ttsstream.storage.foreign import ForeignFile, ForeignStore
from ttsstream.storage.retries import Attempts, end_retries
from ttsstream.storage.samples import read_run
from ttsstream.storage.settings import MIRRORS_VARIABLE, Storage
from ttsstream.storage.store import Store
from ttsstream.storage.threads import Threads
from ttsstream.storage.store import REMOTE
from ttsstream.utils.documents import parse_json
from ttsstream.utils.text_files import MAX_TEXT_BYTES, decode_text, open_text

# Decoding audio, and bringing it into the stored form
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
    inverted_channels,
    read_header,
    unreadable,
    write_decoded,
)
from ttsstream.audio.level import Level, full_scale_gain, measure_peak, measure_rms
from ttsstream.audio.measuring import measure_sample
from ttsstream.audio.segment import MAX_FRAME_STEP, load_clip, samples_per_frame, shared_frame_step
from ttsstream.audio.storing import GAIN, Stored, as_stored, scale_for, storable_rate
from ttsstream.dsp.mel import energy, filterbank, log_mel
from ttsstream.dsp.pitch import fit_frames, pitch_of
from ttsstream.dsp.resample import at_recipes_rate
from ttsstream.dsp.waveform import to_float, to_int16

# Text, ids and statistics
from ttsstream.data.retokenize import count_symbols
from ttsstream.data.statistics import Sums, Tally, frame_sums
from ttsstream.data.voices import WHY
from ttsstream.frontend.ids import as_numbers, id_tables, voices_of
from ttsstream.frontend.frontend import Frontend
from ttsstream.frontend.build import read_given_statistics
from ttsstream.frontend.text.arpabet import build_lexicon
from ttsstream.frontend.text.ipa import espeak
from ttsstream.frontend.text.spelling import PHONEMES, Spelling, spell
from ttsstream.frontend.text.symbols import PAD, extend_table, fit_to_table, loses_most, named_table, split_symbols

# Keys and splits
from ttsstream.data.duplicates import (
    MovedClips,
    deciding_rows,
    identify_audio,
    rows_sharing_held_out_audio,
    split_numbers,
)
from ttsstream.data.keys import KEY_LINE, key_for
from ttsstream.plan.hashing import key_of
from ttsstream.plan.options import round_up, whole_number
from ttsstream.plan.selection import check_names
from ttsstream.utils.notes import hold_notes

# Reading a published version, and running functions on its utterances
from ttsstream.audio.user_code import as_array, imported, seeded
from ttsstream.data.in_place import read_clip
from ttsstream.data.open import open_snapshot
from ttsstream.data.selection import idx_passing_stored_filters
from ttsstream.data.snapshot import Snapshot
from ttsstream.data.view import View, check_resampling
from ttsstream.features.cached import cached_settings, declare_cached, declare_own_columns, find_derived
from ttsstream.features.f0 import PITCH
from ttsstream.features.registry import public_features
from ttsstream.features.resolve import Reads, resolve
from ttsstream.features.text import SPELLING
from ttsstream.features.utterance import Utterance

# Publishing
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
from ttsstream.data.history import Head, read_head

# Transcribing
from ttsstream.cleaning.transcripts import base_language, character_error_rate
from ttsstream.dsp.waveform import resample
