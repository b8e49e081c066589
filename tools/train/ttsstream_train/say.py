"""The `ttsstream-say` command."""

from collections.abc import Mapping
from typing import Annotated

from typer import Argument, Option

from ttsstream.cli.console import command_line, duration, reporting_errors, show
from ttsstream.cli.vocoders import CHOICES, GRIFFIN_LIM, Vocoder
from ttsstream.errors import SettingsError, suggest

MAX_CHARACTERS = 2000
app = command_line()


@app.command()
@reporting_errors
def speak(
    run: Annotated[
        str, Argument(metavar="RUN", help="A run's folder or URL, for its newest checkpoint, or a .pt file.")
    ],
    text: Annotated[str, Argument(metavar="TEXT", help=f"A sentence, of up to {MAX_CHARACTERS:,} characters.")],
    *,
    out: Annotated[str, Option(metavar="URL", help="The WAV file to write.")] = "speech.wav",
    speaker: Annotated[str | None, Option(metavar="NAME", help="Needed if the model has several.")] = None,
    language: Annotated[
        str | None, Option(metavar="NAME", help="Such as de_DE. It chooses the phonemes, so only IPA needs it.")
    ] = None,
    vocoder: Annotated[str, Option(metavar="NAME", help=f"Make the sound through {CHOICES}")] = GRIFFIN_LIM,
) -> None:
    """Speak a text with a model of ttsstream-train. It runs on the CPU, and needs no dataset."""
    if len(text) > MAX_CHARACTERS:
        raise SettingsError(f"The text has {len(text):,} characters. Split it into parts of up to {MAX_CHARACTERS:,}.")
    if not out.lower().endswith(".wav"):
        raise SettingsError(f"--out {out}: the result is a WAV file. Give a name that ends in .wav.")
    import torch

    from ttsstream.runs.files import store_and_name
    from ttsstream_train.checkpoints import load_model

    model, frontend = load_model(run)
    voice = Vocoder(vocoder, frontend.recipe)
    speaker_id = _id_of("--speaker", speaker, frontend.speaker_ids)
    if language is not None:
        _id_of("--language", language, frontend.accent_ids)
    if not (text.strip() and (tokens := frontend.encode(text, language))):
        raise SettingsError(f"The text {text!r:.80} has nothing that this model can speak. Give a sentence.")
    mel = model.synthesize(torch.tensor(tokens), speaker_id).numpy()
    store, name = store_and_name(out)
    store.write(name, voice.wav(mel))
    show([f"{out}  {duration(mel.shape[1] * frontend.recipe.mel.hop_length / voice.sample_rate)}"])


def _id_of(flag: str, name: str | None, ids: Mapping[str, int]) -> int:
    if name is None and len(ids) > 1:
        raise SettingsError(f"{flag} is missing, and the model has {len(ids):,}. {suggest('', ids)}")
    if name is not None and name not in ids:
        raise SettingsError(f"{flag} {name}: the model does not know that one. {suggest(name, ids)}")
    return next(iter(ids.values())) if name is None else ids[name]


if __name__ == "__main__":
    app()
