"""Refuses audio whose resampling at conversion would show in a recipe's features."""

from collections.abc import Iterable

from ttsstream.errors import SettingsError
from ttsstream.format.manifest import Resampling
from ttsstream.recipe.model import Audio


def check_resampling(url: str, resampled: Iterable[Resampling], wanted: Audio) -> None:
    """Refuse a higher rate or another resampler than a dataset's clips were resampled with, unless the user insists."""
    if wanted.resample_again:
        return
    for done in resampled:
        if wanted.sample_rate > done.sample_rate or wanted.resampler != done.resampler:
            raise SettingsError(
                f"The conversion of {url} resampled clips to {done.sample_rate:,} Hz with {done.resampler}, and this "
                f"recipe wants {wanted.sample_rate:,} Hz by {wanted.resampler}, so the top mel bands would not be the "
                "recordings'. Convert the original corpus with this recipe, or with neither --config nor a rate. To "
                'use these clips anyway, pass overrides={"audio.resample_again": True}, or to a command '
                "--set audio.resample_again=true."
            )
