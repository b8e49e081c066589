"""How long the comparison runs, and how it says where it is."""

import sys
import time
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Effort:
    copies: int  # of the clips
    rounds: int  # of the loaders' turns, and of pYIN
    turn_seconds: float
    starts: int  # rounds of first batches and resumes
    conversions: int  # rounds
    librosa_clips: int  # that librosa tracks in each round of the conversion; it is too slow for the whole corpus


FULL = Effort(copies=34, rounds=5, turn_seconds=0.8, starts=3, conversions=3, librosa_clips=6)
QUICK = Effort(copies=4, rounds=1, turn_seconds=0.2, starts=1, conversions=1, librosa_clips=2)


def progress(step: str) -> None:
    print(f"{time.strftime('%X')} {step}", file=sys.stderr, flush=True)
