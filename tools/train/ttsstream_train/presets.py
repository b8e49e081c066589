"""The models, with the training settings that suit each."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Size:
    width: int
    layers: int  # in the encoder, and in the decoder
    attention_width: int
    predictor_width: int
    dropout: float


@dataclass(frozen=True, kw_only=True)
class Preset:
    size: Size
    batch_size: int
    global_batch: int | None  # None takes whatever the ranks add up to
    epochs: int
    warmup_steps: int


PRESETS = {
    "full": Preset(
        size=Size(width=384, layers=6, attention_width=64, predictor_width=256, dropout=0.1),
        batch_size=32,
        global_batch=256,
        epochs=1000,
        warmup_steps=1000,
    ),
    "small": Preset(
        size=Size(width=128, layers=2, attention_width=32, predictor_width=128, dropout=0.0),
        batch_size=4,
        global_batch=None,
        epochs=1000,
        warmup_steps=300,
    ),
    "tiny": Preset(
        size=Size(width=48, layers=1, attention_width=16, predictor_width=32, dropout=0.0),
        batch_size=4,
        global_batch=None,
        epochs=100,
        warmup_steps=20,
    ),
}
