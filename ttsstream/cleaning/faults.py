"""The faults that a clip can have, and where each begins. benchmarks/cleaning.py measures how well these bounds do."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ttsstream.cleaning.peers import Floats, Peers
from ttsstream.format.measures import ASR_CER, MEASURED

Columns = Mapping[str, Floats]  # "seconds", asr_cer and each measure. One that the dataset lacks is all NaN

# Standard deviations from what is usual.
RATE_DEVIATIONS, PITCH_DEVIATIONS, JOINT_DEVIATIONS, OTHER_DEVIATIONS = 2.6, 3.2, 1.7, 4
SLOWEST, FASTEST = 4, 40  # letters a second, for any speaker
WIDEST_RATE_SPREAD = 0.3  # of the logarithm. A wider one comes from wrong texts among the peers
LONGEST_UNVOICED = 1.5  # seconds. The f0 tracker may miss the voice in a word or two
ABRUPT_END = 0.015  # seconds of silence at the end
MOST_CLIPPING = 0.2  # percent
QUIETEST = -55  # dBFS
LOWEST_SNR, GOOD_SNR = 13, 23  # dB
WIDEBAND, NARROWER = 8000, 0.72  # Hz; the share of the usual bandwidth
LEAST_EXTRA_SILENCE, LONGEST_SILENCE = 1.3, 2.5  # seconds over the usual; seconds, even if that is usual
LEAST_EXTRA_CER, EXCUSED_LETTERS = 0.12, 5  # a recognizer may miss a word in any clip


class Fault(NamedTuple):
    """One kind of fault, judged for every row."""

    name: str
    excess: Floats  # how far each row is off, in units of the bound. From 1 on it has the fault
    explain: Callable[[int], str]  # of a row that has it


def judge_clips(columns: Columns, peers: Peers) -> Iterator[Fault]:
    """Yield each fault that a clip can have by itself."""
    yield from _judge_rate_and_pitch(columns, peers)
    yield from _judge_transcription(columns, peers)
    yield from _judge_loudness(columns["loudness"], peers)
    yield _judge_noise(columns["snr"], peers)
    yield _judge_bandwidth(columns["bandwidth"], peers)
    clipping = columns["clipping"]
    yield Fault("clipped", np.sqrt(clipping / MOST_CLIPPING), lambda row: f"{clipping[row]:.2g}% of the samples")
    yield _judge_silence("long pause", "longest_pause", columns, peers)
    yield _judge_silence("silence at the start", "leading_silence", columns, peers)
    yield _judge_silence("silence at the end", "trailing_silence", columns, peers)


def speech_seconds(columns: Columns) -> Floats:
    """Return each clip's length without the silence at its ends."""
    return columns["seconds"] - columns["leading_silence"] - columns["trailing_silence"]


def _compare(name: str, values: Floats, usual: Floats, digits: int) -> Callable[[int], str]:
    """Return what explains a row by its value of a measure and the usual one."""
    return lambda row: f"{values[row]:,.{digits}f} {MEASURED[name].unit}, where {usual[row]:,.{digits}f} is usual"


def _judge_rate_and_pitch(columns: Columns, peers: Peers) -> Iterator[Fault]:
    """Another clip's text seldom fits the length of the speech, and another speaker's clip often has another pitch."""
    rate, hertz, trailing = columns["speaking_rate"], columns["median_f0"], columns["trailing_silence"]
    seconds = np.maximum(speech_seconds(columns), 0.1)
    usual_rate, faster = _compare_rates(rate, seconds, peers)
    usual_hertz, higher = _compare_pitch(hertz, seconds, peers)
    explain_rate, explain_pitch = (
        _compare("speaking_rate", rate, usual_rate, 1),
        _compare("median_f0", hertz, usual_hertz, 0),
    )
    yield Fault("too much text", faster / RATE_DEVIATIONS, explain_rate)
    yield Fault("too little text", -faster / RATE_DEVIATIONS, explain_rate)
    yield Fault("unusual pitch", np.abs(higher) / PITCH_DEVIATIONS, explain_pitch)
    is_voiceless = (hertz == 0) & (seconds > LONGEST_UNVOICED) & (peers.emotion_median(hertz) != 0)
    yield Fault("no voice", np.float32(3) * is_voiceless, lambda row: "no frame is voiced")

    # The next two each join two weaker signs.
    is_abrupt = (trailing < ABRUPT_END) & (peers.find_usual(trailing, within=0, between=0).value > 3 * ABRUPT_END)
    yield Fault(
        "cut off",
        is_abrupt * faster / JOINT_DEVIATIONS,
        lambda row: "the clip ends in the middle of speech, and its text is too long for the audio",
    )
    yield Fault(
        "wrong speed",
        np.maximum(np.minimum(faster, higher), np.minimum(-faster, -higher)) / JOINT_DEVIATIONS,
        lambda row: f"it is both {'fast and high' if faster[row] > 0 else 'slow and low'}, as at a wrong sample rate",
    )


def _compare_rates(rate: Floats, seconds: Floats, peers: Peers) -> tuple[Floats, Floats]:
    """Return the usual speaking rate, and the standard deviations by which each clip is faster."""
    log_rate = np.log(np.maximum(rate, 0.1))
    usual = peers.find_usual(log_rate, within=0.06, between=0.13)
    expected = np.exp(usual.value).clip(SLOWEST, FASTEST)
    letters = expected * seconds  # in a short clip, a single long or silent letter changes the rate
    spread = np.sqrt(np.minimum(usual.spread, WIDEST_RATE_SPREAD) ** 2 + 0.2 / letters)
    return expected, (log_rate - np.log(expected)) / spread


def _compare_pitch(hertz: Floats, seconds: Floats, peers: Peers) -> tuple[Floats, Floats]:
    """Return the speaker's usual f0, and the standard deviations by which each clip is higher."""
    semitones = 12 * np.log2(np.where(hertz > 0, hertz, np.float32("nan")))
    usual = peers.find_speakers_own(semitones, within=1.4)
    spread = np.sqrt(usual.spread**2 + 1 / seconds)  # a single word may be stressed, or creak
    return np.exp2(usual.value / 12), (semitones - usual.value) / spread


def _judge_transcription(columns: Columns, peers: Peers) -> Iterator[Fault]:
    """A recognizer is better at some speakers and languages than at others, so its errors are relative too."""
    errors = columns[ASR_CER]
    usual = peers.find_usual(errors, within=0, between=0)
    letters = 12 * columns["seconds"]  # roughly, since the dataset may lack the measures
    allowed = np.maximum(OTHER_DEVIATIONS * usual.spread, LEAST_EXTRA_CER + EXCUSED_LETTERS / letters)
    # If most of a speaker's texts are wrong, their median is no excuse. The corpus tells what the recognizer can do.
    expected = np.minimum(usual.value, 2 * peers.corpus_median(errors) + LEAST_EXTRA_CER)
    yield Fault(
        "other words",
        (errors - expected) / np.minimum(allowed, 0.5),
        lambda row: (
            f"the transcription differs in {errors[row]:.0%} of the letters, where {expected[row]:.0%} is usual"
        ),
    )


def _judge_loudness(loudness: Floats, peers: Peers) -> Iterator[Fault]:
    usual = peers.find_usual(loudness, within=2, between=4.5)
    excess = (loudness - usual.value) / (OTHER_DEVIATIONS * usual.spread)
    explain = _compare("loudness", loudness, usual.value, 0)
    yield Fault("too loud", excess, explain)
    yield Fault("too quiet", np.where(loudness < QUIETEST, np.maximum(-excess, 1), -excess), explain)


def _judge_noise(snr: Floats, peers: Peers) -> Fault:
    usual = peers.find_usual(snr, within=2.5, between=4)
    least = (usual.value - OTHER_DEVIATIONS * usual.spread).clip(LOWEST_SNR, GOOD_SNR)
    explain = _compare("snr", snr, usual.value, 0)
    return Fault("noisy", 1 + (least - snr) / 10, lambda row: f"an SNR of {explain(row)}")


def _judge_bandwidth(hertz: Floats, peers: Peers) -> Fault:
    """A corpus may mix rates from 16 kHz up, so only less than that counts against a whole speaker."""
    usual = peers.find_usual(hertz, within=0, between=0)
    overall = np.minimum(peers.corpus_median(hertz), WIDEBAND)
    speakers = peers.find_speakers_own(hertz, within=0)
    least = NARROWER * np.fmax(overall, speakers.value - OTHER_DEVIATIONS * speakers.spread)
    explain = _compare("bandwidth", hertz, np.maximum(usual.value, overall), 0)
    return Fault("muffled", least / np.maximum(hertz, 100), explain)


def _judge_silence(fault: str, name: str, columns: Columns, peers: Peers) -> Fault:
    seconds = columns[name]
    usual = peers.find_usual(seconds, within=0, between=0)
    excess = (seconds - usual.value) / np.maximum(OTHER_DEVIATIONS * usual.spread, LEAST_EXTRA_SILENCE)
    return Fault(fault, np.maximum(excess, seconds / LONGEST_SILENCE), _compare(name, seconds, usual.value, 1))
