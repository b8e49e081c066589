"""FastPitch, after Łańcucki 2021, arXiv:2006.06873, with a learned alignment.

The speaker joins after the encoder, not before it, so a prompt can take timing, pitch and voice from different ones.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ttsstream_train.model.aligner import Aligner, forward_sum_loss, monotonic_search
from ttsstream_train.model.layers import Convolution, Predictor, Transformer, length_mask
from ttsstream_train.presets import Size

LONGEST_TOKEN = 75  # frames, in synthesis


class Result(NamedTuple):
    losses: dict[str, Tensor]  # each is [batch]
    alignment: Tensor  # [batch, frames, tokens]: probabilities, without the prior
    focus: Tensor  # [batch]: how much of that lies on the monotonic path, from 0 to 1


class FastPitch(nn.Module):
    def __init__(self, size: Size, *, symbols: int, speakers: int, n_mels: int, energy: bool) -> None:
        super().__init__()
        self.size = size
        contours = ["f0", "energy"] if energy else ["f0"]
        self.symbols = nn.Embedding(symbols, size.width)
        self.speakers = nn.Embedding(speakers, size.width)
        self.encoder = Transformer(size)
        self.aligner = Aligner(size.width, n_mels)
        self.predictors = nn.ModuleDict({name: Predictor(size) for name in ["duration", *contours]})
        self.contours = nn.ModuleDict({name: Convolution(1, size.width) for name in contours})
        self.decoder = Transformer(size)
        self.to_mel = nn.Linear(size.width, n_mels)

    def forward(self, batch: Mapping[str, Any]) -> Result:
        """Return the losses of a ttsstream batch, for each utterance."""
        mel, tokens, frames = batch["mel"].mT, batch["input_lengths"], batch["output_lengths"]
        token_mask, frame_mask = length_mask(tokens, batch["text"].shape[1]), length_mask(frames, mel.shape[1])
        embedded = self.symbols(batch["text"])

        # 1. Align. The prior steers the search while the aligner knows nothing yet.
        with torch.autocast(mel.device.type, enabled=False):
            alignment = self.aligner(embedded, token_mask, mel, frame_mask)
            scores = alignment if batch["attn_prior"] is None else alignment + (batch["attn_prior"] + 1e-8).log()
            path = monotonic_search(scores, tokens, frames)
            losses = {
                "alignment_loss": forward_sum_loss(scores, tokens, frames),
                "kl_loss": _mean(-scores.log_softmax(-1).gather(2, path), frame_mask),
            }

        # 2. Predict each token's duration, pitch and energy.
        targets = _token_targets(batch, path, token_mask, frame_mask)
        encoded = self.encoder(embedded, token_mask) + self.speakers(batch["speaker_ids"])[:, None]
        for name, predictor in self.predictors.items():
            losses[f"{name}_loss"] = _mean((predictor(encoded, token_mask) - targets[name]).square(), token_mask)

        # 3. Decode from the true ones.
        predicted = self._decode(encoded, targets, token_mask, path, frame_mask)
        losses = {"mel_loss": _mean((predicted - mel).square(), frame_mask)} | losses
        alignment = alignment.detach().exp()
        return Result(losses, alignment, _mean(alignment.gather(2, path), frame_mask))

    @torch.no_grad()
    def synthesize(self, text: Tensor, speaker: int, others: Mapping[str, int] | None = None) -> Tensor:
        """Return the mel [n_mels, frames] of `text` [tokens]. `others` gives a predictor another speaker."""
        speakers = dict.fromkeys(["decoder", *self.predictors], speaker) | dict(others or {})
        token_mask = torch.ones(1, len(text), 1, dtype=torch.bool, device=text.device)
        encoded = self.encoder(self.symbols(text[None]), token_mask)
        voiced = {part: encoded + self.speakers.weight[speaker] for part, speaker in speakers.items()}
        predicted = {name: predictor(voiced[name], token_mask) for name, predictor in self.predictors.items()}
        durations = predicted["duration"].flatten().nan_to_num().expm1().round().clamp(1, LONGEST_TOKEN)
        path = torch.repeat_interleave(durations.long())[None, :, None]
        return self._decode(voiced["decoder"], predicted, token_mask, path, path >= 0)[0].mT

    def _decode(
        self, encoded: Tensor, values: Mapping[str, Tensor], token_mask: Tensor, path: Tensor, frame_mask: Tensor
    ) -> Tensor:
        for name, embed in self.contours.items():
            encoded = encoded + embed(values[name], token_mask)
        decoded = self.decoder(encoded.gather(1, path.expand(-1, -1, encoded.shape[2])), frame_mask)
        with torch.autocast(decoded.device.type, enabled=False):  # bfloat16 is too coarse for a log-mel
            mel: Tensor = self.to_mel(decoded.float())
        return mel


def total_loss(losses: Mapping[str, Tensor], kl_weight: float) -> Tensor:
    weights = {"duration_loss": 0.1, "f0_loss": 0.1, "energy_loss": 0.1, "kl_loss": kl_weight}
    return torch.stack([weights.get(name, 1.0) * loss for name, loss in losses.items()]).sum(0)


def _token_targets(batch: Mapping[str, Any], path: Tensor, token_mask: Tensor, frame_mask: Tensor) -> dict[str, Tensor]:
    """Return each token's log duration, and its mean pitch and energy in the speaker's standard deviations."""

    def per_token(values: Tensor) -> Tensor:
        return torch.zeros(token_mask.shape, device=path.device).scatter_add(1, path, values.float())

    def standardize(contour: Tensor, name: str, counted: Tensor) -> Tensor:
        mean, std = batch[f"speaker_{name}_mean"][:, None], batch[f"speaker_{name}_std"][:, None]
        total = per_token(((contour - mean) / std.clamp(min=1e-3))[..., None] * counted)
        return total / per_token(counted).clamp(min=1)

    targets = {"duration": per_token(frame_mask).log1p()}
    targets["f0"] = standardize(batch["f0"], "f0", batch["f0"][..., None] > 0)
    if batch.get("energy_avg") is not None:
        targets["energy"] = standardize(batch["energy_avg"], "energy", frame_mask)
    return targets


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return [batch]: the mean of [batch, length, width] without the padding."""
    return (values * mask).mean(2).sum(1) / mask.sum((1, 2))
