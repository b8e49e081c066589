"""Sums over each utterance's frames, and the speaker statistics that follow from them."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.contours import energy
from ttsstream.format.manifest import speaker_emotion
from ttsstream.format.statistics import ByName, GivenStatistics, Measured, Moments, Statistics

Sums = NDArray[np.float64]  # [the fields of Measured, (count, sum, sum of squares)]
Voice = tuple[str, str]  # a speaker and an emotion


def frame_sums(hertz: NDArray[np.float32], log_mel: NDArray[np.float32]) -> Sums:
    voiced = hertz > 0
    series = {"f0": hertz[voiced], "log_f0": np.log(hertz[voiced])}
    series |= {"energy_mean": energy(log_mel, "mean"), "energy_norm": energy(log_mel, "norm")}
    series |= {f"voiced_{name}": series[name][voiced] for name in ("energy_mean", "energy_norm")}
    ordered = [series[name].astype(np.float64) for name in Measured.model_fields]
    return np.array([(len(values), values.sum(), np.square(values).sum()) for values in ordered])


class Tally:
    """Adds up utterances. They must come in an order that does not depend on the workers: float sums would differ."""

    def __init__(self) -> None:
        self._train: dict[Voice, Sums] = {}
        self._held_out: dict[Voice, Sums] = {}

    def add(self, voice: Voice, split: str, sums: Sums) -> None:
        totals = self._train if split == "train" else self._held_out
        totals[voice] = totals.get(voice, 0) + sums

    def statistics(self, given: dict[str, GivenStatistics] | None, frozen: Statistics | None = None) -> Statistics:
        """What an earlier version has measured stays `frozen`: a model has learned with those figures."""
        totals = self._train if self._train or frozen else self._held_out
        speakers, voices = self._grouped(totals, lambda speaker, _: speaker), self._grouped(totals, speaker_emotion)
        return Statistics(
            dataset=frozen.dataset if frozen else self._grouped(totals, lambda *_: "")[""],
            speakers=speakers | frozen.speakers if frozen else speakers,
            speaker_emotions=voices | frozen.speaker_emotions if frozen else voices,
            given=given,
        )

    def _grouped(self, totals: dict[Voice, Sums], name_of: Callable[[str, str], str]) -> ByName[Measured]:
        groups: defaultdict[str, list[Sums]] = defaultdict(list)
        for voice, sums in sorted(totals.items()):
            groups[name_of(*voice)].append(sums)
        return ByName.of(Measured, {name: _measured(np.sum(groups[name], axis=0)) for name in sorted(groups)})


def _measured(sums: Sums) -> Measured:
    moments = {}
    for name, (count, total, squares) in zip(Measured.model_fields, sums, strict=True):
        mean = total / max(count, 1)
        std = np.sqrt(max(squares / max(count, 1) - mean**2, 0))
        moments[name] = Moments(count=int(count), mean=round(mean, 6), std=round(std, 6))
    return Measured(**moments)
