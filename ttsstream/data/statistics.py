"""Sums over each utterance's frames, and the speaker statistics that follow from them."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ttsstream.dsp.mel import energy
from ttsstream.format.manifest import speaker_emotion
from ttsstream.format.sidecars import SUMS_SCHEMA
from ttsstream.format.statistics import ByName, GivenStatistics, Measured, Statistics

Sums = NDArray[np.float64]  # [the fields of Measured, (count, sum, sum of squares)]
SERIES = tuple(Measured.model_fields)
SpeakerAndEmotion = tuple[str, str]  # a speaker and an emotion


def frame_sums(hertz: NDArray[np.float32], log_mel: NDArray[np.float32] | None) -> Sums:
    """Return the sums of one utterance, from its f0 [frames] and its log-mel [n_mels, frames], if it has one."""
    voiced = hertz > 0
    series = {"f0": hertz[voiced], "log_f0": np.log(hertz[voiced])} if voiced.any() else {}
    if log_mel is not None:
        series |= {"energy_mean": energy(log_mel, "mean"), "energy_norm": energy(log_mel, "norm")}
        series |= {f"voiced_{name}": series[name][voiced] for name in ("energy_mean", "energy_norm")}
    sums = np.zeros((len(SERIES), 3))
    for name, values in series.items():
        doubles = values.astype(np.float64)
        sums[SERIES.index(name)] = len(doubles), doubles.sum(), np.square(doubles).sum()
    return sums


class Tally:
    """Adds up utterances. They must come in an order that does not depend on the workers: float sums would differ."""

    def __init__(self) -> None:
        self._train: dict[SpeakerAndEmotion, Sums] = {}
        self._held_out: dict[SpeakerAndEmotion, Sums] = {}

    def add(self, voice: SpeakerAndEmotion, split: str, sums: Sums) -> None:
        totals = self._train if split == "train" else self._held_out
        totals[voice] = totals.get(voice, 0) + sums

    def add_table(self, table: pa.Table) -> None:
        """Add the sums of another tally's `table`."""
        sums = np.stack([table[name].to_numpy() for name in SUMS_SCHEMA.names[3:]], axis=1)
        for speaker, emotion, split, own in zip(*table.select(range(3)).to_pydict().values(), sums, strict=True):
            self.add((speaker, emotion), split, own.reshape(-1, 3))

    def table(self) -> pa.Table:
        """Return the sums as derived statistics store them."""
        by_split = {"train": self._train, "val": self._held_out}
        groups = [(*voice, split, sums) for split, totals in by_split.items() for voice, sums in sorted(totals.items())]
        rows = [dict(zip(SUMS_SCHEMA.names, [*names, *sums.ravel()], strict=True)) for *names, sums in groups]
        return pa.Table.from_pylist(rows, SUMS_SCHEMA)

    def statistics(self, given: dict[str, GivenStatistics] | None, frozen: Statistics | None = None) -> Statistics:
        """Return the statistics. What an earlier version has measured stays `frozen`, since models have learned it."""
        totals = self._train if self._train or frozen else self._held_out  # a first version may have no train split
        speakers = _moments_by_name(totals, lambda speaker, _: speaker)
        voices = _moments_by_name(totals, speaker_emotion)
        if frozen:
            dataset, speakers, voices = frozen.dataset, speakers | frozen.speakers, voices | frozen.speaker_emotions
        else:
            dataset = _moments_by_name(totals, lambda *_: "")[""]
        figures = None if given is None else ByName.of(GivenStatistics, given)
        return Statistics(dataset=dataset, speakers=speakers, speaker_emotions=voices, given=figures)


def _moments_by_name(totals: dict[SpeakerAndEmotion, Sums], name_of: Callable[[str, str], str]) -> ByName[Measured]:
    voices = sorted(totals)
    names = [name_of(*voice) for voice in voices]
    rows = {name: row for row, name in enumerate(sorted(set(names)))}
    sums = np.zeros((len(rows), len(Measured.model_fields), 3))
    for name, voice in zip(names, voices, strict=True):
        sums[rows[name]] += totals[voice]
    return moments_of(rows, sums)


def moments_of(rows: dict[str, int], sums: NDArray[np.float64]) -> ByName[Measured]:
    """Return each name's counts, means and deviations. `sums` has the Sums of each row."""
    count, total, squares = sums.transpose(2, 0, 1)
    mean = total / count.clip(min=1)
    std = np.sqrt((squares / count.clip(min=1) - mean**2).clip(min=0))
    moments = np.stack([count, mean.round(6), std.round(6)], axis=2)
    return ByName(Measured, rows, moments.reshape(-1, len(Measured.columns())))
