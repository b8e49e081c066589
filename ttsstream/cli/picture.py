"""Draws utterances, one under the other on one time axis: the mel with f0, the energy, the prior and the text."""

import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ttsstream.errors import counted
from ttsstream.features.utterance import Utterance
from ttsstream.frontend.frontend import Frontend
from ttsstream.utils.terminal import as_text

WIDTH, ROW_HEIGHT = 14, 3.2  # inches
LINE_LENGTH, MAX_LINES = 150, 3


def draw(utterances: Sequence[Utterance], frontend: Frontend, path: Path) -> None:
    figure = Figure(figsize=(WIDTH, ROW_HEIGHT * len(utterances)))
    hop = frontend.recipe.mel.hop_length / frontend.recipe.audio.sample_rate
    longest = max(utterance["output_lengths"] for utterance in utterances) * hop
    for row, utterance in enumerate(utterances):
        bottom, top = 1 - (row + 0.85) / len(utterances), 1 - (row + 0.25) / len(utterances)
        grid = figure.add_gridspec(
            2, 2, left=0.05, right=0.99, bottom=bottom, top=top, width_ratios=(4, 1), height_ratios=(3, 1), hspace=0.1
        )
        mel, energy, prior = (figure.add_subplot(place) for place in (grid[0, 0], grid[1, 0], grid[:, 1]))
        times = np.arange(utterance["output_lengths"]) * hop
        mel.imshow(
            utterance["mel"], origin="lower", aspect="auto", extent=(0, len(times) * hop, 0, len(utterance["mel"]))
        )
        mel.set(xlim=(0, longest), xticks=[], ylabel="mel")
        mel.set_title(_caption(utterance, frontend), loc="left", fontsize=10, parse_math=False)
        _draw_f0(mel, times, utterance, frontend)
        energy.set(xlim=(0, longest), xlabel="seconds", ylabel="energy")
        if utterance["energy_avg"] is not None:
            energy.plot(times, utterance["energy_avg"], linewidth=1)
        if utterance["attn_prior"] is None:
            prior.set_axis_off()
        else:
            peak = np.median(utterance["attn_prior"].max(axis=1))  # the corners would outshine the rest
            prior.imshow(utterance["attn_prior"].T, origin="lower", aspect="auto", vmax=peak)
            prior.set(xlabel="frames", ylabel="prior over tokens")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")  # the terminal gets it all
        figure.savefig(path)


def _draw_f0(mel: Axes, times: np.ndarray, utterance: Utterance, frontend: Frontend) -> None:
    if utterance["f0"] is not None:
        voiced = utterance["voiced_mask"]
        hertz = frontend.unscale_f0(utterance["f0"], utterance["speaker_ids"], voiced)
        axes = mel.twinx()
        axes.plot(times, np.where(voiced, hertz, np.nan), color="red", linewidth=1.5)
        axes.set(ylim=(0, min(frontend.recipe.f0.fmax, max(400, 1.1 * hertz.max()))), ylabel="f0 in Hz")


def _caption(utterance: Utterance, frontend: Frontend) -> str:
    speaker = frontend.speaker_table.names.get(utterance["speaker_ids"], utterance["speaker_ids"])
    facts = f"{utterance.key}, {speaker}, {utterance.language}: {counted(utterance['output_lengths'], 'frame')}, "
    facts += counted(utterance["input_lengths"], "token") if utterance["input_lengths"] else "no tokens"
    return "\n".join([as_text(facts), *textwrap.wrap(as_text(utterance.text), LINE_LENGTH, max_lines=MAX_LINES)])
