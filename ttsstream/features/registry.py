"""The built-in features, by name. A new one is a file beside this, and a line here."""

from ttsstream.features import audio, energy, f0, mel, origin, prior, speaker, text
from ttsstream.features.feature import Feature

FEATURES: dict[str, Feature] = {
    feature.name: feature
    for feature in (
        *prior.FEATURES,
        *f0.FEATURES,
        *energy.FEATURES,
        *mel.FEATURES,
        *audio.FEATURES,
        *text.FEATURES,
        *speaker.FEATURES,
        *origin.FEATURES,
    )
}
DEFAULT = tuple(name for name, feature in FEATURES.items() if not (name.startswith("_") or feature.on_request))


def public_features() -> dict[str, Feature]:
    """Return the features that a user can ask for."""
    return {name: feature for name, feature in FEATURES.items() if not name.startswith("_")}
