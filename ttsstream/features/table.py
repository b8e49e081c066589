"""The built-in features, by name."""

from ttsstream.features import audio, energy, f0, mel, origin, prior, speaker, text

FEATURES = {
    feature.name: feature
    for module in (prior, f0, energy, mel, audio, text, speaker, origin)
    for feature in module.FEATURES
}
PUBLIC = tuple(name for name in FEATURES if not name.startswith("_"))
