"""The frame rate of an array column: reading it from the user, checking it against rows, and cutting by it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ttsstream.errors import SettingsError
from ttsstream.format.columns import Column
from ttsstream.writing import MAX_FRAME_STEP, MAX_RATE, shared_frame_step

FrameRates = dict[str, float | None]  # in Hz, by column. None says that no axis is time
# A model pads a clip, or leaves out the frames at its edges, so its output may be this much longer or shorter.
SLACK_FRAMES, SLACK_SECONDS = 2, 0.05
USUAL_RATES = ("12.5", "25", "40", "50", "62.5", "75", "80", "100", "150", "22050/1024", "22050/256", "24000/256")


def parse_frame_rates(given: Mapping[str, Any] | Iterable[str] | None) -> FrameRates:
    """Return the rates of a mapping, or of flags such as codes=75, mel=22050/256 and embedding=none."""
    if isinstance(given, Mapping):
        return {name: _parse_rate(name, value) for name, value in given.items()}
    if isinstance(given, str) or not isinstance(given, Iterable | None):
        raise SettingsError(f'frame_rates is {given!r:.80}. Give a dict, such as {{"codes": 75}}.')
    pairs = (str(flag).partition("=") for flag in given or ())
    return {name: _parse_rate(name, value) for name, _, value in pairs}


def _parse_rate(name: str, value: Any) -> float | None:
    if str(value).strip().lower() == "none":
        return None
    with suppress(ValueError, ZeroDivisionError):
        terms = [float(term) for term in str(value).split("/", 1)]
        rate = terms[0] / terms[1] if len(terms) > 1 else terms[0]
        if 0.01 <= rate <= MAX_RATE:
            return rate
    raise SettingsError(
        f"The frame rate of {name} is {value!r:.80}. Give its frames a second, as in --frame-rate {name}=75 or "
        f"{name}=22050/256, or {name}=none if none of its axes is time."
    )


def declare_frame_rate(name: str, column: Column, rate: float | None) -> Column:
    """Return a column's declaration with this rate, or with the word that no axis is time."""
    if column.kind == "array":
        return column.model_copy(update={"frame_rate": rate, "is_timeless": rate is None})
    if rate is not None:
        raise SettingsError(f"The column {name} holds a {column.kind}, and only an array can have a frame rate.")
    return column


def _fits_rate(frames: ArrayLike, seconds: ArrayLike, rate: float) -> NDArray[np.bool_]:
    """Tell for each clip whether this many frames at this rate cover it."""
    return np.asarray(np.abs(frames - np.multiply(seconds, rate)) <= SLACK_FRAMES + SLACK_SECONDS * rate)


def check_frame_rate(
    name: str, rate: float, axes: Sequence[ArrayLike], seconds: ArrayLike, name_row: Callable[[int], str]
) -> None:
    """Refuse a rate that rows contradict. `axes` has each row's size on each axis, and `seconds` each clip's length."""
    if not len(axes):
        raise SettingsError(f"The column {name} has no axes, so it can have no frame rate.")
    sizes, seconds = np.asarray(axes), np.asarray(seconds, float)
    wrong = np.flatnonzero(~_fits_rate(sizes[-1], seconds, rate))
    if not len(wrong):
        return
    row = int(wrong[np.argmax(seconds[wrong])])
    if any(_fits_rate(other, seconds, rate).all() for other in sizes):
        fix = "Another axis has that rate. Time must be the last axis, so transpose the arrays."
    elif suggested := _suggest_rate(sizes[-1], seconds):
        fix = f"The lengths suggest {suggested}, as in --frame-rate {name}={suggested}."
    else:
        fix = f"Correct the rows that differ, or give --frame-rate {name}=none if its last axis is not time."
    raise SettingsError(
        f"The column {name} cannot have {rate:g} frames a second: {name_row(row)} has the shape "
        f"{sizes[:, row].tolist()} for {seconds[row]:.2f} s, which takes {seconds[row] * rate:.0f} frames. {fix}"
    )


def _suggest_rate(frames: NDArray[Any], seconds: NDArray[Any]) -> str | None:
    """Return the usual rate that gives these lengths, or else their own, or None if no one rate gives them."""

    def count_error(rate: str) -> float:
        return float(np.abs(frames - 0.5 - seconds * float(Fraction(rate))).max())  # a last frame is rounded up

    usual = min(USUAL_RATES, key=count_error)
    if count_error(usual) <= SLACK_FRAMES:
        return usual
    measured = frames.sum() / seconds.sum()
    return f"{float(f'{measured:.3g}'):g}" if measured and _fits_rate(frames, seconds, measured).all() else None


def find_frame_step(rates: Mapping[str, float], sample_rate: int, cutter: str) -> int:
    """Return the samples between the places where the frames of all these columns start. Refuse too many."""
    step = shared_frame_step(sample_rate, rates.values())
    if step > MAX_FRAME_STEP * sample_rate:
        columns = " and ".join(f"{name} at {rate:g} Hz" for name, rate in rates.items())
        raise SettingsError(
            f"{cutter} cuts the audio, but at {sample_rate:,} Hz the frames of {columns} start together only every "
            f"{step / sample_rate:,.2f} s, and the limit is {MAX_FRAME_STEP} s. Leave one of them out, and derive it "
            "after the conversion."
        )
    return step


def check_arrays_follow_cut(columns: Mapping[str, Column], cut_row: str) -> None:
    """Refuse an array that may run along time and has no rate, since the audio of `cut_row` was cut without it."""
    for name, column in columns.items():
        if column.may_follow_time and not column.frame_rate:
            raise SettingsError(
                f"The audio of {cut_row} is trimmed or cut from a recording, but the array {name!r} has no frame rate "
                f"to be cut by, so nothing was published. Declare its frames a second, as in --frame-rate {name}=75, "
                f"or with {name}=none that it has no time axis."
            )
