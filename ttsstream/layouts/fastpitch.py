"""FastPitch's tuple."""

from typing import Any, NamedTuple

from torch import Tensor

from ttsstream.layouts.layout import LAST, Layout, Paths, keep_whole, other_fields
from ttsstream.layouts.marks import Marks

SAME_NAMES = ("text", "input_lengths", "mel", "output_lengths", "attn_prior")
FIELDS = (*SAME_NAMES, "f0", "energy_avg", "speaker_ids", "audiopaths", "idx")


class FastPitchBatch(NamedTuple):
    """The ten items that FastPitch's trainer unpacks."""

    text: Tensor | None
    input_lengths: Tensor | None
    mel: Tensor | None
    output_lengths: Tensor | None
    len_x: Tensor | None
    pitch: Tensor | None
    energy: Tensor | None
    speaker: Tensor | None
    attn_prior: Tensor | None
    audiopaths: Paths

    def __getattr__(self, name: str) -> Any:
        """Give `keys`, `valid`, and any audio, columns and features of the user's."""
        more = getattr(self.audiopaths, "more", {})
        if name in more:
            return more[name]
        if name in LAST and (marks := Marks.of(self)):  # before 2.3, torch drops the paths' attributes
            return getattr(marks, name)
        raise AttributeError(name)


def _arrange(batch: dict[str, Any]) -> FastPitchBatch:
    paths, tokens, f0 = Paths(batch.get("audiopaths", ())), batch.get("input_lengths"), batch.get("f0")
    paths.more = other_fields(batch, FIELDS)
    return FastPitchBatch(
        **{name: batch.get(name) for name in SAME_NAMES},
        len_x=None if tokens is None else Marks(batch["keys"], batch["valid"]).put_on(tokens.float()),
        pitch=None if f0 is None else f0[:, None],
        energy=batch.get("energy_avg"),
        speaker=batch.get("speaker_ids"),
        audiopaths=paths,
    )


keep_whole(FastPitchBatch)
LAYOUT = Layout("fastpitch", FIELDS, _arrange, own_names=dir(FastPitchBatch), aligns=True)
