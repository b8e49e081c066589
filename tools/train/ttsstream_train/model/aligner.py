"""Learns which token each mel frame belongs to, after Badlani et al. 2021, arXiv:2108.10447."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ttsstream.dsp.jit import kernel
from ttsstream_train.model.layers import Convolution

IMPOSSIBLE = -1e4  # a log-probability; minus infinity would make NaN gradients
BLANK = -1.0  # the log-probability of CTC's blank, which no token stands for


class Aligner(nn.Module):
    def __init__(self, width: int, n_mels: int) -> None:
        super().__init__()
        self.token_context = Convolution(width, 2 * width, kernel=5)
        self.keys = nn.Linear(2 * width, width)
        self.frame_context = Convolution(n_mels, 2 * width, kernel=5)
        self.queries = nn.Linear(2 * width, width)

    def forward(self, tokens: Tensor, token_mask: Tensor, mel: Tensor, frame_mask: Tensor) -> Tensor:
        """Return each token's log-probability at each frame, [batch, frames, tokens], without any prior."""
        mel = mel - (mel * frame_mask).sum(1, keepdim=True) / frame_mask.sum(1, keepdim=True)  # level and channel
        keys: Tensor = self.keys(self.token_context(tokens, token_mask).relu())
        queries: Tensor = self.queries(self.frame_context(mel, frame_mask).relu())
        # Minus the squared distance, less the query's own norm, which the softmax cancels.
        scores: Tensor = (2 * queries @ keys.mT - keys.square().sum(-1)[:, None]) / keys.shape[-1] ** 0.5
        return scores.masked_fill(~token_mask.mT, IMPOSSIBLE).log_softmax(-1)


def forward_sum_loss(scores: Tensor, tokens: Tensor, frames: Tensor) -> Tensor:
    """Return [batch]: minus the log-likelihood of all monotonic alignments together, per token."""
    with_blank = functional.pad(scores, (1, 0), value=BLANK).log_softmax(-1)
    in_order = torch.arange(1, scores.shape[2] + 1, device=scores.device).repeat(len(scores), 1)
    # A clip with fewer frames than tokens has no alignment, and teaches nothing.
    loss = functional.ctc_loss(
        with_blank.transpose(0, 1), in_order, frames, tokens, reduction="none", zero_infinity=True
    )
    return loss / tokens


def monotonic_search(scores: Tensor, tokens: Tensor, frames: Tensor) -> Tensor:
    """Return each frame's token on the likeliest monotonic alignment, as [batch, frames, 1], with 0 on padding."""
    paths = np.zeros(scores.shape[:2], np.int64)
    rows = zip(paths, scores.detach().cpu().numpy(), frames.tolist(), tokens.tolist(), strict=True)
    for path, row, frame_count, token_count in rows:
        path[:frame_count] = _best_path(row[:frame_count, :token_count].copy())
    return torch.from_numpy(paths)[..., None].to(scores.device)


@kernel
def _best_path(total: NDArray[np.float32]) -> NDArray[np.int64]:
    """Viterbi from the first token to the last, where a frame stays or moves on by one. It overwrites its input."""
    frames, tokens = total.shape
    total[0, 1:] = -np.inf
    for frame in range(1, frames):
        total[frame, 0] += total[frame - 1, 0]
        for token in range(1, tokens):
            total[frame, token] += max(total[frame - 1, token], total[frame - 1, token - 1])
    path, token = np.zeros(frames, np.int64), tokens - 1
    for frame in range(frames - 1, 0, -1):
        path[frame] = token
        if token > 0 and total[frame - 1, token - 1] >= total[frame - 1, token]:
            token -= 1
    return path
