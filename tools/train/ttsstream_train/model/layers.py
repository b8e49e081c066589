"""Building blocks. A sequence is [batch, length, width], and its mask is [batch, length, 1], False on padding.

Each block masks what it reads, so an utterance's result does not depend on its batch's padding.
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from ttsstream_train.presets import Size


class Layer(nn.Module):
    """Maps a sequence and its mask to a sequence."""

    if TYPE_CHECKING:

        def __call__(self, sequence: Tensor, mask: Tensor) -> Tensor: ...


def length_mask(lengths: Tensor, length: int) -> Tensor:
    return (torch.arange(length, device=lengths.device) < lengths[:, None])[..., None]


class Convolution(Layer):
    def __init__(self, inputs: int, outputs: int, kernel: int = 3) -> None:
        super().__init__()
        self.filter = nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2)

    def forward(self, sequence: Tensor, mask: Tensor) -> Tensor:
        # Unlike contiguous(), this also resets the strides of a single channel, which DDP would warn of.
        filtered: Tensor = self.filter((sequence * mask).mT.clone(memory_format=torch.contiguous_format))
        return filtered.mT


class Block(Layer):
    """Self-attention with one head, then two convolutions: FastSpeech's feed-forward transformer block."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.query_key_value = nn.Linear(size.width, 3 * size.attention_width)
        self.attended = nn.Linear(size.attention_width, size.width, bias=False)
        self.widen = Convolution(size.width, 4 * size.width)
        self.narrow = Convolution(4 * size.width, size.width)
        self.norms = nn.ModuleList(nn.LayerNorm(size.width) for _ in range(2))
        self.dropout = nn.Dropout(size.dropout)

    def forward(self, sequence: Tensor, mask: Tensor) -> Tensor:
        query, key, value = self.query_key_value(sequence)[:, None].chunk(3, dim=-1)
        # Ascend takes [batch, 1, length, length], and does not broadcast a mask along the queries.
        key_mask = mask.mT[:, None].expand(-1, -1, sequence.shape[1], -1)
        attended = functional.scaled_dot_product_attention(query, key, value, attn_mask=key_mask)
        sequence = self.norms[0](sequence + self.dropout(self.attended(attended[:, 0])))
        filtered = self.narrow(self.widen(sequence, mask).relu(), mask)
        output: Tensor = self.norms[1](sequence + self.dropout(filtered))
        return output


class Transformer(Layer):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(size) for _ in range(size.layers))

    def forward(self, sequence: Tensor, mask: Tensor) -> Tensor:
        _, length, width = sequence.shape
        rates = 10_000 ** -(torch.arange(0, width, 2, device=sequence.device) / width)
        angles = torch.arange(length, device=sequence.device)[:, None] * rates
        sequence = sequence + torch.cat([angles.sin(), angles.cos()], dim=-1)
        for block in self.blocks:
            sequence = block(sequence, mask)
        return sequence


class Predictor(Layer):
    """Predicts one number for each token, as [batch, tokens, 1]."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        width = size.predictor_width
        self.convolutions = nn.ModuleList([Convolution(size.width, width), Convolution(width, width)])
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.dropout = nn.Dropout(size.dropout)
        self.output = nn.Linear(width, 1)

    def forward(self, sequence: Tensor, mask: Tensor) -> Tensor:
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            sequence = self.dropout(norm(convolution(sequence, mask).relu()))
        predicted: Tensor = self.output(sequence)
        return predicted.float() * mask
