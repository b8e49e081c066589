"""RAD-MMM's dict, which is the default."""

from typing import Any, TypedDict

from torch import Tensor

from ttsstream.features.registry import DEFAULT
from ttsstream.layouts.layout import LAST, Layout, WholeBatch, other_fields


class Batch(TypedDict, total=False):
    """The type of the default layout's batch, which is a plain dict. Columns, features and references are further keys.

    B is the number of rows, T of mel frames and P of tokens. Rows are sorted by their tokens, the most first, and
    padded on the right. What the recipe turns off is None, and what `batch.fields` leaves out is absent. Audio is
    padded to its longest row, or with `Shapes` to the most that gives T frames. Tensors of one type share a buffer, so
    clone a small one that you keep for long.

    Attributes:
        mel: float32 [B, n_mels, T], the log-mel spectrogram.
        f0: float32 [B, T], on the scale of `f0.scale`.
        voiced_mask: float32 [B, T], 1 where voiced.
        p_voiced: float32 [B, T], the probability of that.
        energy_avg: float32 [B, T], as `energy.kind` says.
        attn_prior: float32 [B, T, P], how likely each frame is to belong to each token.
        text: int64 [B, P], token ids.
        audio: float32 [B, 1, samples], with full scale at 1. Only with `batch.audio` or in `batch.fields`.
        spec: float32 [B, n_fft // 2 + 1, T], the linear spectrogram. Only in `batch.fields`, as are the next two.
        mel_loss: float32 [B, n_mels, T], the mel up to `mel.loss_fmax`.
        text_cleaned: The text that the ids stand for.
        segment_start: int64 [B], a segment's first sample in its clip. Only with `segment.samples`.
        input_lengths, output_lengths, audio_lengths: int64 [B], each row's tokens, frames and samples.
        speaker_ids, accent_ids: int64 [B], the speaker and the language.
        speaker_f0_mean, speaker_f0_std: float32 [B], of log f0 or in Hz, as `speakers.f0_stats` says.
        speaker_energy_mean, speaker_energy_std: float32 [B]. Under a recipe without energy they may be 0, unless
            `batch.fields` names them.
        idx: int64 [B], the row in the converter's input, from 0; rejected rows leave gaps.
        valid: bool [B], False for a filler, which only keeps ranks or shapes equal.
        corpus: The name of each row's corpus, as `Sampling.weights` and `select.corpora` know it.
        keys, text_raw, language, audiopaths: The sample's key, and the text, language and path as listed.

    Example:
        >>> def pair(batch: Batch):
        ...     return batch["text"], batch["mel"]
        >>> text, mel = next(iter(TTSDataset("data/multi", batch_size=8, layout=pair)))
    """

    attn_prior: Tensor | None
    f0: Tensor | None
    voiced_mask: Tensor | None
    p_voiced: Tensor | None
    energy_avg: Tensor | None
    speaker_f0_mean: Tensor
    speaker_f0_std: Tensor
    speaker_energy_mean: Tensor
    speaker_energy_std: Tensor
    input_lengths: Tensor
    output_lengths: Tensor
    speaker_ids: Tensor
    accent_ids: Tensor
    idx: Tensor
    text_raw: list[str]
    language: list[str]
    corpus: list[str]
    audiopaths: list[str]
    audio_lengths: Tensor
    mel: Tensor
    audio: Tensor
    text: Tensor
    spec: Tensor
    mel_loss: Tensor
    text_cleaned: list[str]
    segment_start: Tensor
    keys: list[str]
    valid: Tensor


def _arrange(batch: dict[str, Any]) -> WholeBatch:
    known = {name: batch[name] for name in Batch.__annotations__ if name in batch and name not in LAST}
    return WholeBatch(known | other_fields(batch, known))


LAYOUT = Layout("radmmm", DEFAULT, _arrange)
