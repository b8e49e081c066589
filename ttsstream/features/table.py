"""The built-in features, by name."""

from ttsstream.features import audio, energy, f0, mel, origin, prior, speaker, spectra, text

FEATURES = {
    feature.name: feature
    for module in (prior, f0, energy, mel, spectra, audio, text, speaker, origin)
    for feature in module.FEATURES
}
PUBLIC = tuple(name for name in FEATURES if not name.startswith("_"))
DEFAULT = tuple(name for name in PUBLIC if not FEATURES[name].on_request)
OF_PITCH = tuple(feature.name for feature in f0.FEATURES)
OF_TOKENS = (*(name for name, feature in FEATURES.items() if "tokens" in feature.axes), "input_lengths")
OF_TEXT = (*OF_TOKENS, *(feature.name for feature in text.FEATURES if feature.name in PUBLIC))
OF_STATISTICS = {name for name in PUBLIC if name.startswith(("speaker_f0", "speaker_energy"))}
# These take only the audio's length from it, as long as any f0 is stored.
WITHOUT_AUDIO = {each.name for module in (prior, f0, text, speaker, origin) for each in module.FEATURES}
WITHOUT_AUDIO |= {"output_lengths", "audio_lengths"}
