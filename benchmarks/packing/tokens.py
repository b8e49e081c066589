"""Made-up tokens with a real corpus's lengths, and the sequence that every loader builds of them."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

PACK_LENGTH, PACKS, EXTRA = 4096, 4, 2
BOS, EOS = 1, 2


class Codec(NamedTuple):
    name: str
    frame_rate: float
    codebooks: int


CODECS = (Codec("50 Hz, 1 codebook", 50, 1), Codec("12.5 Hz, 8 codebooks", 12.5, 8), Codec("75 Hz, 2 codebooks", 75, 2))


def token_rows(lengths: Path, codec: Codec) -> Iterator[dict[str, Any]]:
    """Yield a row for each line of seconds and characters, with a text id for each character."""
    generator = np.random.default_rng(0)
    for number, (seconds, characters) in enumerate(np.loadtxt(lengths, skiprows=1)):
        frames = int(np.ceil(seconds * codec.frame_rate))
        yield {
            "id": f"clip{number:06d}",
            "text_ids": generator.integers(3, 256, int(characters), np.int16),
            "codes": generator.integers(256, 2304, (codec.codebooks, frames), np.int16),
        }


def build(row: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    ids = np.concatenate([[BOS], row["text_ids"], row["codes"].T.ravel(), [EOS]])
    return {"input_ids": ids, "labels": ids}


def build_with_prompt(row: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    return build({"text_ids": row["text_ids"], "codes": np.hstack([row["reference_codes"], row["codes"]])})
