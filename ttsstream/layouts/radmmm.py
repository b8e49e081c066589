"""RAD-MMM's dict, which is the default."""

from typing import Any, TypedDict

from torch import Tensor

from ttsstream.features.registry import DEFAULT
from ttsstream.layouts.layout import LAST, Layout, WholeBatch, other_fields


class Batch(TypedDict, total=False):
    """A batch in the default layout. At run time a batch is a plain dict, and this class is its type annotation.

    In the shapes below, B is the number of rows, T is the number of mel frames and P is the number of tokens. Each row
    is one utterance. The rows are sorted by their number of tokens, longest first, and are padded on the right.

    A feature that the recipe turns off is None. A key that `batch.fields` leaves out is absent. Your own columns, your
    `Hooks.features` and the fields of reference clips are additional keys.

    Tensors of the same dtype share one buffer. If you keep a small tensor for a long time, clone it, so that the rest
    of the batch can be freed.

    Attributes:
        mel: float32 [B, n_mels, T]. The log-mel spectrogram.
        f0: float32 [B, T]. The pitch of each frame, on the scale that `f0.scale` chooses.
        voiced_mask: float32 [B, T]. The value is 1 for a voiced frame and 0 for an unvoiced frame.
        p_voiced: float32 [B, T]. The probability that each frame is voiced.
        energy_avg: float32 [B, T]. The energy of each frame, as `energy.kind` defines it.
        attn_prior: float32 [B, T, P]. The alignment prior: how likely each frame is to belong to each token.
        text: int64 [B, P]. The token ids.
        audio: float32 [B, 1, samples]. The waveform, with full scale at 1. The key is present only if `batch.audio` is
            true or `batch.fields` names it. The audio is padded to the longest row. With `Shapes`, it is padded to the
            largest number of samples that gives T frames.
        spec: float32 [B, n_fft // 2 + 1, T]. The linear spectrogram. It is present only if `batch.fields` names it.
        mel_loss: float32 [B, n_mels, T]. A second mel for a vocoder's loss, whose bands reach up to `mel.loss_fmax`. It
            is present only if `batch.fields` names it.
        text_cleaned: A list of B strings. Each is the cleaned text that the row's token ids stand for. The key is
            present only if `batch.fields` names it.
        segment_start: int64 [B]. The sample of the clip at which each row's segment starts. The key is present only if
            `segment.samples` is set.
        input_lengths: int64 [B]. The number of tokens in each row, without padding.
        output_lengths: int64 [B]. The number of mel frames in each row, without padding.
        audio_lengths: int64 [B]. The number of audio samples in each row, without padding.
        speaker_ids: int64 [B]. The id of each row's speaker.
        accent_ids: int64 [B]. The id of each row's language.
        speaker_f0_mean, speaker_f0_std: float32 [B]. The mean and the standard deviation of the speaker's f0.
            `speakers.f0_stats` chooses between log f0 and Hz.
        speaker_energy_mean, speaker_energy_std: float32 [B]. The mean and the standard deviation of the speaker's
            energy. If the recipe has no energy, they may be 0 unless `batch.fields` names them.
        idx: int64 [B]. Each utterance's row number in the converter's input, from 0. Rejected rows leave gaps in the
            numbering.
        valid: bool [B]. The value is False for a filler. A filler is an extra row that only keeps the ranks in step or
            the shapes fixed, so leave it out of your metrics.
        corpus: A list of B strings. Each is the name of the row's corpus, as `Sampling.weights` and `select.corpora`
            expect it.
        keys: A list of B strings. Each is the key that names the utterance in the dataset.
        text_raw, language, audiopaths: Lists of B strings. They hold each row's text, language and audio path, as the
            source listed them.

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
